"""Stored models of DBSCAN and HDBSCAN."""

import json
from unittest.mock import Mock

import numpy as np
import pytest

from duckclust.algorithms.neighbors.index import NeighborIndex
from duckclust.distances.catalog import METRICS

from helpers import generate_answers, generate_blobs

OUTPUTS = {"dbscan": "cluster, cluster_core", "hdbscan": "cluster, cluster_probability, cluster_outlier"}
parametrize_by_method = pytest.mark.parametrize("method", OUTPUTS)


def assert_prediction_equals_fit(db, method, arguments, model="m"):
    """Return the fit's output columns."""
    expected = db.fetch_array(f"SELECT {OUTPUTS[method]} FROM {method}(t, {arguments})")
    predicted = db.fetch_array(f"SELECT {OUTPUTS[method]} FROM cluster_predict(t, {model})")
    np.testing.assert_array_equal(predicted, expected, arguments)
    return expected


def fit_model(db, method, arguments="columns := '^x'"):
    db(f"CREATE OR REPLACE TABLE m AS FROM cluster_fit(t, method := '{method}', {arguments})")


def create_blobs(db, name="t", row_count=300, seed=0, **extra_columns):
    """Two distant blobs, then three outliers."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(row_count, 2)) + 20 * (np.arange(row_count) % 3 == 0)[:, None]
    rows[-3:] = [[-30, 60], [60, -30], [70, 70]]
    db.create_table(name, rows, **extra_columns)
    return rows


def get_blob_arguments(method):
    return "columns := '^x', scale := 'none', " + ("eps := 2.5" if method == "dbscan" else "min_size := 30")


@pytest.mark.parametrize("metric", [metric for metric in METRICS if metric != "precomputed"])
def test_prediction_equals_fit_on_tied_answers(db, metric):
    """Rows 100 and up repeat the first rows with weight 0."""
    for seed in range(4):
        rng, method = np.random.default_rng([seed, len(metric)]), list(OUTPUTS)[seed % 2]
        rows = generate_answers(100, 4 + seed // 2, seed=seed) - 1
        rows = rows // 3 if metric == "binary" else rows
        rows[rng.random(rows.shape) < 0.25 * (seed > 1)] = np.nan
        weights, groups = rng.choice([0.0, 0.5, 1.0, 3.0], 100), rng.integers(2, size=100)
        db.create_table("t", np.vstack([rows, rows]), w=np.append(weights, 0 * weights), g=np.tile(groups, 2))
        arguments = f"columns := '^x', metric := '{metric}', weights := 'w'"
        arguments += rng.choice(["", ", by := 'g'", ", transform := 'log'", ", ordinal := 'x1'"])
        arguments += ", missing := 'mean'" * (metric == "mahalanobis") + ", p := 3" * (metric == "minkowski")
        if method == "dbscan":
            query = f"FROM dist(t, columns := '^x', metric := '{metric}', missing := 'mean') WHERE distance > 1e-9"
            arguments += f", eps := {db.fetch_value(f'SELECT quantile_disc(distance, 0.02) {query}')}::DOUBLE"
        fit_model(db, method, arguments)
        outputs = assert_prediction_equals_fit(db, method, arguments)
        np.testing.assert_array_equal(outputs[100:], outputs[:100], arguments)
        assert db.fetch_value("SELECT sum(n) FROM m") == np.isfinite(outputs[:, 0]).sum()


@parametrize_by_method
@pytest.mark.parametrize("metric", ["euclidean", "gower"])
def test_survey_model_survives_files(db, tmp_path, method, metric):
    words = np.array(["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"])
    rng, rows = np.random.default_rng(0), generate_answers(200, missing_fraction=0.1)
    brands = rng.choice(["Acme", "Bolt", "Core"], 200, p=[0.15, 0.15, 0.7])
    db.create_table("t", rows[:, 1:], xword=words[rows[:, 0].astype(int) - 1], xbrand=brands, g=np.arange(200) % 2)
    arguments = f"columns := '^x', categorical := 'xbrand', by := 'g', metric := '{metric}', min_points := 3"
    fit_model(db, method, arguments)
    for suffix in ("parquet", "csv"):
        db(f"COPY (FROM m ORDER BY hash(spec)) TO '{tmp_path}/m.{suffix}'")
        assert_prediction_equals_fit(db, method, arguments, f"'{tmp_path}/m.{suffix}'")
    if metric == "gower":
        assert db.fetch_column("SELECT DISTINCT center['xbrand'] FROM m WHERE cluster = 1") == ["Core"]


@parametrize_by_method
def test_prediction_equals_fit_through_kd_tree_on_several_threads(db, method):
    """A lattice makes border rows tie. DBSCAN's core points alone are too few for a k-d tree."""
    db.create_table("t", np.random.default_rng(0).integers(28, size=(6000, 3)))
    arguments = "columns := '^x', min_points := 6" + ", eps := 0.18" * (method == "dbscan")
    fit_model(db, method, arguments)
    assert assert_prediction_equals_fit(db, method, arguments)[:, 0].max() > 20
    assert db.fetch_value("SELECT max(length(spec)) FROM m WHERE cluster > 0") < 1500


@parametrize_by_method
def test_table_and_new_rows(db, method):
    rows = create_blobs(db)
    fit_model(db, method, get_blob_arguments(method))
    assert db("SELECT cluster, n, noise FROM m") == [(0, 3, True), (1, 198, False), (2, 99, False)]
    expected = [rows[-3:, 0].mean(), rows[:-3][rows[:-3, 0] < 10, 0].mean(), rows[:-3:3, 0].mean()]
    np.testing.assert_allclose(db.fetch_array("SELECT center['x1'] FROM m"), expected)
    estimates = db.fetch_array("SELECT cluster, value FROM cluster_parameters(m) WHERE variable = 'x1'")
    np.testing.assert_allclose(estimates, np.column_stack([range(3), expected]))
    db("UPDATE m SET name = ['Other', 'Low', 'High'][cluster + 1]")
    db.create_table("wave", [[0.1, 0], [20, 20], [-500, 1e90], [np.nan, 20], [np.nan, -900], [np.nan, np.nan]])
    predicted = db("SELECT cluster, cluster_name FROM cluster_predict(wave, m)")
    assert predicted == [(1, "Low"), (2, "High"), (0, "Other"), (2, "High"), (0, "Other"), (None, None)]
    assert set(db(f"SELECT {OUTPUTS[method]} FROM cluster_predict(wave, m)")[-1]) == {None}
    call = f"{method}(t, {get_blob_arguments(method)})"
    assert db("FROM cluster_predict(t, m) SELECT * EXCLUDE (cluster_name)") == db(f"FROM {call}")
    assert db("DESCRIBE FROM cluster_predict(t, m) SELECT * EXCLUDE (cluster_name)") == db(f"DESCRIBE FROM {call}")


@pytest.mark.parametrize(
    ("method", "argument", "sizes"),
    [("dbscan", "eps := 1e-9", [300]), ("dbscan", "eps := 100", [0, 300]), ("hdbscan", "min_size := 200", [300])],
)
def test_everything_or_nothing_is_noise(db, method, argument, sizes):
    create_blobs(db)
    fit_model(db, method, argument)
    assert db("SELECT cluster, n FROM m") == list(enumerate(sizes))
    assert_prediction_equals_fit(db, method, argument)
    assert not db("FROM cluster_drift(t, m) WHERE drifted")
    assert len(db("FROM cluster_parameters(m)")) == 2 * len(sizes)


def test_dbscan_stores_only_core_points_in_one_row(db):
    db.create_table("t", generate_answers(300))
    fit_model(db, "dbscan", "eps := 1")
    specs = list(map(json.loads, db.fetch_column("SELECT spec FROM m")))
    core_count = len(db("SELECT DISTINCT COLUMNS('^x') FROM dbscan(t, 1) WHERE cluster_core"))
    assert 0 < core_count < 250 and specs[0]["points"]["values"]["shape"] == [core_count, 6]
    assert not any("points" in spec for spec in specs[1:])


@parametrize_by_method
def test_drift_reports_the_noise_share(db, method):
    create_blobs(db)
    fit_model(db, method, get_blob_arguments(method))
    rows = create_blobs(db, "wave", seed=1)
    variables = ["x1", "x2", "(cluster shares)", "(unassigned rows)"]
    assert db("SELECT variable, drifted FROM cluster_drift(wave, m)") == [(name, False) for name in variables]
    rows[:90, 1] = np.roll(rows[:90, 1], 1) + 45 * (np.arange(90) % 3 < 2)
    db.create_table("wave", rows)
    reason = db.fetch_value("SELECT reason FROM cluster_drift(wave, m) WHERE variable = '(cluster shares)'")
    assert reason.startswith("Noise has")


@pytest.mark.parametrize(
    ("method", "argument", "width"), [("dbscan", "min_points := 2, eps := 0.9", 6), ("hdbscan", "min_size := 25", 20)]
)
def test_drift_allows_for_the_noise_share_of_new_rows(db, method, argument, width):
    rows = generate_answers(4000, width, seed=3)
    db.create_table("t", rows[:2000])
    db.create_table("wave", rows[2000:])
    fit_model(db, method, argument)
    query = "SELECT avg((cluster = 0)::INTEGER) FROM cluster_predict({}, m)"
    change = db.fetch_value(query.format("wave")) - db.fetch_value(query.format("t"))
    assert change > 0.1 if method == "dbscan" else abs(change) < 0.05  # Under hdbscan, a new row has a core distance.
    assert not db("FROM cluster_drift(wave, m) WHERE drifted") + db("FROM cluster_drift(t, m) WHERE drifted")


@parametrize_by_method
def test_index_is_built_once_for_all_batches_and_threads(db, monkeypatch, method):
    create_blobs(db)
    fit_model(db, method, get_blob_arguments(method))
    db("CREATE TABLE wave AS SELECT t.* FROM t, range(500)")
    build_index = Mock(wraps=NeighborIndex)
    monkeypatch.setattr("duckclust.models.density.NeighborIndex", build_index)
    sizes = db("SELECT cluster, count(*) FROM cluster_predict(wave, m) GROUP BY ALL ORDER BY ALL")
    assert sizes == db("SELECT cluster, 500 * n FROM m") and build_index.call_count == 1


@pytest.mark.parametrize("names", [["noise"], ["noise", "eps"], ["noise", "split_distance"]])
def test_group_columns_do_not_change_the_output_layout(db, names):
    db.create_table("t", generate_blobs(60)[0], **{name: np.arange(60) % 2 for name in names})
    db(f"CREATE TABLE m AS FROM cluster_fit(t, 2, columns := '^x', by := {names})")
    assert db.fetch_value("SELECT count(cluster_distance) FROM cluster_predict(t, m)") == 60
    assert db("SELECT DISTINCT noise FROM cluster_parameters(m) ORDER BY ALL") == [(0,), (1,)]


def test_group_column_named_after_the_other_method(db):
    create_blobs(db, eps=np.arange(300) % 2)
    fit_model(db, "hdbscan", "by := 'eps'")
    assert assert_prediction_equals_fit(db, "hdbscan", "by := 'eps'")[:, 0].max() >= 2


@parametrize_by_method
def test_errors(db, monkeypatch, method):
    create_blobs(db)
    fit_model(db, method)
    db.assert_query_error(f"FROM cluster_fit(t, 3, method := '{method}')", "k is 3", "Leave k out")
    db.assert_query_error("FROM cluster_sql(m)", "cluster_predict", "cluster_typing")
    db.assert_query_error("FROM kmeans(t, init := m)", "no centroids")
    db.assert_query_error("FROM cluster_predict(t, 'FROM m WHERE cluster > 0')", "each of clusters 0 to")
    db.assert_query_error("FROM cluster_predict(t, 'SELECT * EXCLUDE (noise) FROM m')", "column noise is gone")
    db.assert_query_error("FROM cluster_predict(t, 'SELECT noise, * EXCLUDE (noise) FROM m')", "reordered")
    monkeypatch.setattr("duckclust.models.density._MAX_STORED_BYTES", 1000)
    db.assert_query_error(f"FROM cluster_fit(t, method := '{method}')", "these 300 take", "Fit a sample")
