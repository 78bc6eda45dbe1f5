"""`transform` and `column_weights`."""

import numpy as np
import pytest

from helpers import generate_answers, is_close


@pytest.fixture
def rows(db):
    rows = generate_answers(45, 4, missing_fraction=0.15)
    db.create_table("t", rows, flag=np.arange(45) % 3 == 0)
    return rows


@pytest.mark.usefixtures("rows")
@pytest.mark.parametrize("arguments", ["scale := 'none'", "missing := 'mean'", "row_scale := 'center'"])
@pytest.mark.parametrize(("transform", "names"), [("'log'", "x1 x2 x3 x4"), ("{'X3': 'log', 'x1': 'none'}", "x3")])
def test_log_equals_transforming_the_source(db, arguments, transform, names):
    logarithms = ", ".join(f"ln(1 + {name}) AS {name}" for name in names.split())
    db(f"CREATE TABLE u AS SELECT * REPLACE ({logarithms}) FROM t")
    assert is_close(db(f"FROM dist(t, transform := {transform}, {arguments})"), db(f"FROM dist(u, {arguments})"))


@pytest.mark.usefixtures("rows")
def test_log_rejects_levels_and_values_outside_its_domain(db):
    db.assert_query_error("FROM kmeans(t, 2, transform := {'flag': 'log'})", "transform names flag")
    db("CREATE TABLE m AS FROM cluster_fit(t, 2, transform := 'log'); UPDATE t SET x2 = -1.5 WHERE flag")
    db.assert_query_error("FROM kmeans(t, 2, transform := 'log')", "above -1, but x2 has -1.5")
    db.assert_query_error("FROM cluster_predict(t, m)", "above -1, but x2 has -1.5")
    db.assert_query_error(f"SELECT {db.fetch_value('FROM cluster_sql(m)')} FROM t", "above -1 in column x2")


def test_column_weights_multiply_the_scaled_values(db, rows):
    db.create_table("u", (rows - np.nanmean(rows, 0)) / np.nanstd(rows, 0, ddof=1) * [3, 1, 0.5, 1])
    actual = db("FROM dist(t, columns := '^x', column_weights := {'x1': 3, 'x3': 0.5})")
    assert is_close(actual, db("FROM dist(u, scale := 'none')"))


@pytest.mark.parametrize("metric", ["gower", "hamming"])
def test_column_weights_give_a_weighted_mean_of_the_observed_terms(db, rows, metric):
    first, second = np.triu_indices(len(rows), 1)
    differences, weights = np.abs(rows[first] - rows[second]), np.array([3, 1, 0.5, 1])
    terms = differences / (np.nanmax(rows, 0) - np.nanmin(rows, 0)) if metric == "gower" else np.sign(differences)
    expected = np.nansum(terms * weights, 1) / (~np.isnan(terms) @ weights)
    call = f"dist(t, columns := '^x', metric := '{metric}', column_weights := {{'x1': 3, 'x3': 0.5}})"
    np.testing.assert_allclose(db.fetch_array(f"SELECT distance FROM {call} ORDER BY a, b"), expected)


@pytest.mark.usefixtures("rows")
def test_later_steps_and_warm_starts_keep_both_arguments(db):
    arguments = "transform := 'log', column_weights := {'x1': 3}"
    db(f"CREATE TABLE s AS FROM kmeans(t, 3, {arguments}); CREATE TABLE m AS FROM cluster_fit(t, 3, {arguments})")
    explicit_call = f"silhouette('SELECT * EXCLUDE (cluster_settings) FROM s', {arguments})"
    assert db("SELECT silhouette FROM silhouette(s)") == db(f"SELECT silhouette FROM {explicit_call}")
    for call in ("kmeans(t, init := m)", "cluster_predict(t, m)"):
        query = "SELECT cluster, cluster_distance, cluster_settings FROM {}"
        assert is_close(db(query.format(call)), db(query.format("s")))
