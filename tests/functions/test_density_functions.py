"""`k_distance` and `hdbscan_tree` against R, a distance matrix and the fits that they explain."""

from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import squareform

UNSCALED = "columns := '^x', scale := 'none'"


@pytest.fixture(params=["rings", "uneven", "wide"])
def frozen(db, request):
    db(f"CREATE TABLE t AS FROM '{Path(__file__).parent.parent / 'r' / 'density' / request.param}.csv'")
    return db


def test_k_distance_matches_r(frozen):
    actual, expected = frozen.fetch_array(f"SELECT k_distance, r_core_distance FROM k_distance(t, 8, {UNSCALED})").T
    assert actual == pytest.approx(expected, rel=1e-8)


def test_k_distance_counts_weights_as_rows_and_is_exact_for_zero_weights(frozen):
    frozen("UPDATE t SET w = 0 WHERE rowid % 7 = 0")
    matrix = squareform(frozen.fetch_array(f"SELECT distance FROM dist(t, {UNSCALED})"))
    order, weights = matrix.argsort(axis=1), frozen.fetch_array("SELECT w FROM t")
    ranks = (weights[order].cumsum(axis=1) >= 6).argmax(axis=1)
    actual = frozen.fetch_array(f"SELECT k_distance FROM k_distance(t, 6, {UNSCALED}, weights := 'w')")
    assert actual == pytest.approx(np.sort(matrix, axis=1)[np.arange(len(ranks)), ranks])


def test_k_distance_inherits_the_fit_and_gives_its_knee_and_core_rows(frozen):
    frozen(f"CREATE TABLE fit AS FROM dbscan(t, min_points := 7, {UNSCALED}, weights := 'w')")
    query = """
        SELECT DISTINCT cluster_core = (k_distance <= k_distance_knee),
            regexp_extract(cluster_settings, 'eps=([^;]+)', 1)::DOUBLE = k_distance_knee
        FROM k_distance(fit)"""
    assert frozen(query) == [(True, True)]


def test_functions_inherit_the_parameters_of_hdbscan(frozen):
    frozen(f"CREATE TABLE fit AS FROM hdbscan(t, 8, {UNSCALED})")
    assert frozen.fetch_value("SELECT max(abs(k_distance - r_core_distance)) FROM k_distance(fit)") < 1e-7
    assert frozen("FROM hdbscan_tree(fit)") == frozen(f"FROM hdbscan_tree(t, 8, {UNSCALED})")
    assert frozen("FROM hdbscan_tree(fit, 20)") == frozen(f"FROM hdbscan_tree(t, 20, {UNSCALED})")


def test_selected_nodes_are_the_clusters_of_hdbscan(frozen):
    frozen(f"CREATE TABLE fit AS FROM hdbscan(t, 6, min_points := 3, {UNSCALED}, weights := 'w')")
    frozen("CREATE TABLE tree AS FROM hdbscan_tree(fit)")
    expected = frozen.fetch_array("SELECT cluster, sum(w) FROM fit WHERE cluster > 0 GROUP BY 1 ORDER BY 1")
    assert frozen.fetch_array("SELECT cluster, size FROM tree WHERE selected ORDER BY 1") == pytest.approx(expected)
    root = frozen("SELECT node, round(size, 6), birth_level, cluster FROM tree WHERE parent IS NULL")
    assert root == [(1, frozen.fetch_value("SELECT sum(w) FROM t"), None, None)]
    query = """
        SELECT bool_and(
            child.node > parent.node AND child.birth_level = parent.death_level AND child.size < parent.size
            AND (child.selected OR child.cluster IS NOT DISTINCT FROM parent.cluster)
        ) FROM tree child JOIN tree parent ON child.parent = parent.node"""
    assert frozen.fetch_value(query)


def test_stability_is_the_integral_of_size_over_density(db):
    db("CREATE TABLE t AS SELECT unnest([0.0, 1, 2, 12, 14, 16]) AS x, 2 AS w")
    query = f"SELECT size, birth_level, death_level, stability FROM hdbscan_tree(t, 6, min_points := 2, {UNSCALED}, weights := 'w')"
    expected = [[6, 10, 1, 6 * (1 - 0.1)], [6, 10, 2, 6 * (0.5 - 0.1)]]
    assert db.fetch_array(query + " WHERE selected ORDER BY cluster") == pytest.approx(np.array(expected))


@pytest.mark.parametrize("name", ["k_distance", "hdbscan_tree"])
def test_rows_over_max_rows_are_rejected(db, name):
    db.assert_query_error(f"FROM {name}(smooth, metric := 'manhattan', max_rows := 10)", "over the limit of 10")
