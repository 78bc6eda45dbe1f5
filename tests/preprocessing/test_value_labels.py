"""The labels of numbers, from an SPSS file or from `levels`, decide a column's type."""

import duckdb
import numpy as np
import pandas as pd
import pyreadstat
import pytest

AGREEMENT = ["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"]
REGIONS = ["North", "South", "East", "West"]


@pytest.fixture
def path(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "a.sav"
    frame = pd.DataFrame({"q1": rng.integers(1, 6, 80), "q2": rng.choice([1, 2, 3, 4, 5, 8], 80)})
    frame["region"] = rng.integers(1, 5, 80)
    scale = dict(enumerate(AGREEMENT, 1))
    labels = {"q1": scale, "q2": scale | {8: "Don't know"}, "region": dict(enumerate(REGIONS, 1))}
    pyreadstat.write_sav(frame, path, variable_value_labels=labels, variable_measure=dict.fromkeys(frame, "nominal"))
    return path


def test_value_labels_give_scales_missing_codes_and_categories(db, path):
    first, second, region = db(f"SELECT used, levels, missing_values FROM cluster_columns('{path}')")
    assert first[:2] == second[:2] == (True, AGREEMENT)
    assert list(map(float, second[2])) == [8]
    assert region[:2] == (False, REGIONS)


@pytest.mark.parametrize("arguments", ["columns := ['q1', 'q2', 'region']", "metric := 'gower'"])
def test_later_steps_read_a_declared_nominal_variable_as_the_fit_did(db, path, arguments):
    db(f"CREATE TABLE fitted AS FROM pam('{path}', 3, {arguments})")
    db(f"CREATE TABLE model AS FROM cluster_fit('{path}', 3, method := 'pam', {arguments})")
    db(f"CREATE TABLE predicted AS FROM cluster_predict('{path}', model)")
    expected = db.fetch_column("SELECT silhouette FROM silhouette(fitted, categorical := ['region'])")
    assert db.fetch_column("SELECT silhouette FROM silhouette(fitted)") == expected
    assert db.fetch_column("SELECT silhouette FROM silhouette(predicted)") == expected


def test_levels_label_a_numeric_column(db):
    db("CREATE TABLE t AS SELECT i % 3 + 1 AS x, i % 4 AS y FROM range(12) r(i)")
    levels = ["Cold", "Mild", "Warm"]
    assert db.fetch_column(f"SELECT levels FROM cluster_columns(t, levels := {{'x': {levels}}})")[0] == levels
    for argument in [{"y": levels}, {"x": ["3", "1", "2"]}]:
        with pytest.raises(duckdb.Error, match="labels of 1 to 3"):
            db(f"FROM kmeans(t, 2, levels := {argument})")
