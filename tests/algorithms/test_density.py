"""DBSCAN and HDBSCAN against R, scikit-learn and naive versions."""

from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import squareform

from duckclust.distances.catalog import METRICS

import naive
from helpers import add_missing_values, generate_answers, generate_blobs, is_same_partition

UNSCALED = "columns := '^x', scale := 'none'"
parametrize_by_table = pytest.mark.parametrize("name", ["rings", "uneven", "wide"])


def load_frozen_table(db, name):
    """Create the table t, and return its eps."""
    db(f"CREATE TABLE t AS FROM '{Path(__file__).parent.parent / 'r' / 'density' / name}.csv'")
    return db.fetch_value("SELECT any_value(eps) FROM t")


def assert_same_clusters(actual, expected):
    assert ((actual == 0) == (expected == 0)).all()
    assert is_same_partition(actual, expected)


def fetch_matrix(db, source, arguments):
    return squareform(db.fetch_array(f"SELECT distance FROM dist({source}, {arguments})"))


def assert_dbscan_is_exact(db, matrix, eps, min_points, arguments, weights):
    call = f"dbscan(t, {eps}::DOUBLE, min_points := {min_points}, {arguments})"
    labels, core_mask = db.fetch_array(f"SELECT cluster, cluster_core FROM {call}").T
    expected_core_mask, may_join = naive.compute_dbscan(matrix, eps, min_points, weights)
    assert (core_mask == expected_core_mask).all()
    assert ((labels > 0) == may_join.any(axis=1)).all()
    is_joined = (labels[:, None] == labels) & expected_core_mask
    assert is_joined[labels > 0].any(axis=1).all()
    assert (is_joined <= may_join).all() and (is_joined == may_join)[expected_core_mask].all()


@parametrize_by_table
def test_dbscan_matches_r_and_scikit_learn(db, name):
    eps = load_frozen_table(db, name)
    query = f"SELECT cluster, cluster_core, r_dbscan, r_core FROM dbscan(t, {eps}, {UNSCALED})"
    labels, core_mask, r_labels, r_core_mask = db.fetch_array(query).T
    assert (core_mask == r_core_mask).all() and ((labels == 0) == (r_labels == 0)).all()
    assert labels.max() > 1
    assert_same_clusters(labels * core_mask, r_labels * core_mask)  # R gives a border row to its first cluster.
    query = f"SELECT cluster, cluster_core, r_weighted_dbscan, sklearn_weighted_core FROM dbscan(t, {eps}, {UNSCALED}, weights := 'w')"
    labels, core_mask, r_labels, sklearn_core_mask = db.fetch_array(query).T
    assert (core_mask == sklearn_core_mask).all()
    assert_same_clusters(labels * core_mask, r_labels)


@parametrize_by_table
def test_hdbscan_matches_r_and_scikit_learn(db, name):
    load_frozen_table(db, name)
    query = f"SELECT cluster, cluster_probability, sklearn_hdbscan, sklearn_probability FROM hdbscan(t, 10, min_points := 2, {UNSCALED})"
    labels, probabilities, sklearn_labels, sklearn_probabilities = db.fetch_array(query).T
    assert_same_clusters(labels, sklearn_labels)
    assert probabilities == pytest.approx(sklearn_probabilities, abs=1e-7)
    labels, r_labels = db.fetch_array(f"SELECT cluster, r_hdbscan FROM hdbscan(t, 8, {UNSCALED})").T
    # R removes tied edges one at a time, which leaves in a cluster some rows that fall out as it is born.
    assert labels.max() == r_labels.max() and ((labels == 0) != (r_labels == 0)).sum() <= labels.max()
    assert_same_clusters(labels, r_labels * (labels > 0))


@pytest.mark.parametrize("metric", [metric for metric in METRICS if metric != "precomputed"])
def test_every_metric_matches_the_naive_versions(db, metric):
    for missing_fraction in (0.0, 0.1):
        rows = generate_answers(300, 7, 4, seed=len(metric), missing_fraction=missing_fraction)
        rows[:, :2] = np.sort(rows[:, :2], axis=1) + np.array([0, 1])  # No row is constant.
        db.create_table("t", 1.0 * (rows > 3) if metric == "binary" else rows)
        arguments = f"metric := '{metric}'" + ", missing := 'mean'" * (metric == "mahalanobis")
        arguments += ", p := 3" * (metric == "minkowski")
        matrix = fetch_matrix(db, "t", arguments)
        eps = np.quantile(np.sort(matrix, axis=1)[:, 4], 0.5, method="lower")
        assert_dbscan_is_exact(db, matrix, eps, 5, arguments, np.ones(len(rows)))
        labels = db.fetch_array(f"SELECT cluster FROM hdbscan(t, 6, min_points := 4, {arguments})")
        assert_same_clusters(labels, naive.compute_hdbscan(np.where(matrix > 1e-20, matrix, 0.0), 6, 4)[0])


@pytest.mark.parametrize("use_kdtree", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_weights_count_as_repeated_rows(db, monkeypatch, seed, use_kdtree):
    monkeypatch.setattr("duckclust.algorithms.neighbors.kdtree.is_faster_than_all_pairs", lambda n, width: use_kdtree)
    rng = np.random.default_rng(seed)
    rows = generate_blobs(256, 2 + seed % 3, 5, seed)[0].round(seed % 3)
    weights, min_size, min_points = rng.choice([1, 1, 1, 2, 7], len(rows)), 3 + 3 * seed, [1, 4, 12][seed // 2]
    db.create_table("t", rows, w=weights)
    matrix, arguments = naive.compute_distances(rows), f"{UNSCALED}, weights := 'w', missing_values := []"
    assert_dbscan_is_exact(db, matrix, 1.0, min_points + 3, arguments, weights)
    query = f"SELECT cluster, cluster_outlier FROM hdbscan(t, {min_size}, min_points := {min_points}, {arguments})"
    labels, scores = db.fetch_array(query).repeat(weights, axis=0).T
    expected_labels, expected_scores = naive.compute_hdbscan(
        matrix.repeat(weights, 0).repeat(weights, 1), min_size, min_points
    )
    assert_same_clusters(labels, expected_labels)
    assert scores == pytest.approx(expected_scores, abs=1e-9)
    assert (np.diff(np.bincount(labels.astype(int))[1:]) <= 0).all()


@pytest.mark.parametrize("call", ["dbscan(t, 0.08", "dbscan(t, min_points := 30", "hdbscan(t, 40"])
def test_kdtree_and_pivots_give_the_same_bits(db, monkeypatch, call):
    rng = np.random.default_rng(0)
    db.create_table("t", generate_blobs(6000, 3, 8, spread=6.0)[0], w=rng.lognormal(size=6000))
    expected = db(f"FROM {call}, weights := 'w')")
    assert len({row[4] for row in expected}) > 3
    monkeypatch.setattr("duckclust.algorithms.neighbors.kdtree.is_faster_than_all_pairs", lambda n, width: False)
    assert db(f"FROM {call}, weights := 'w')") == expected


@pytest.mark.parametrize("call", ["dbscan({}, 1, min_points := 40", "hdbscan({}, 15"])
@pytest.mark.parametrize("missing_fraction", [0.0, 0.05])
def test_tied_answers_do_not_depend_on_row_order_or_threads(db, call, missing_fraction):
    db.create_table("t", generate_answers(7000, 6, 5, missing_fraction=missing_fraction), id=np.arange(7000))
    query = f"SELECT * EXCLUDE (cluster_settings) FROM {call}, {UNSCALED}) ORDER BY id"
    expected = db(query.format("t"))
    db("SET threads = 1")
    assert db(query.format("'FROM t ORDER BY hash(id)'")) == expected


def test_border_row_joins_its_nearest_core_row(db):
    for border, expected in ((1.15, 1), (1.25, 2)):
        db.create_table("t", np.array([[0.0, 0.05, 0.1, 0.15, 0.4, border, 2.0, 2.25, 2.3, 2.35]]).T)
        rows = db("SELECT cluster, cluster_core FROM dbscan(t, 0.9, min_points := 4, scale := 'none')")
        assert rows[5] == (rows[0 if expected == 1 else -1][0], False) and rows[0][0] != rows[-1][0]


def test_distance_equal_to_eps_is_within_it(db):
    db("CREATE TABLE t AS SELECT i x1, i x2, i x3 FROM range(9) r(i)")
    assert db(f"SELECT DISTINCT cluster FROM dbscan(t, sqrt(3), min_points := 3, {UNSCALED})") == [(1,)]


def test_duplicates_have_a_finite_density(db):
    rows = generate_blobs(400, 2, 2, spread=15.0)[0]
    db.create_table("t", np.vstack([rows, rows[:3].repeat(20, axis=0)]))
    labels, probabilities, scores = db.fetch_array(
        "SELECT cluster, cluster_probability, cluster_outlier FROM hdbscan(t, 40, min_points := 5)"
    ).T
    assert labels.max() == 2 and (labels > 0).all()
    assert (probabilities > 0).all() and (scores < 1).all()
    db("CREATE TABLE pair AS SELECT i % 2 x FROM range(100) r(i)")
    assert db("SELECT DISTINCT cluster, cluster_probability FROM hdbscan(pair) ORDER BY 1") == [(1, 1.0), (2, 1.0)]


def test_any_eps_runs_in_linear_memory(db):
    db("SET memory_limit = '100MB'; CREATE TABLE t AS SELECT sin(i) x1, cos(3 * i) x2 FROM range(100000) r(i)")
    assert db("SELECT DISTINCT cluster, cluster_core FROM dbscan(t, 1e300)") == [(1, True)]


def test_default_eps_is_recorded_and_separates_noise(db):
    rng = np.random.default_rng(0)
    centers = np.array([[0, 0], [20, 0], [0, 20]]).repeat(300, axis=0)
    db.create_table("t", np.vstack([centers + rng.normal(size=(900, 2)), rng.uniform(-10, 30, (30, 2))]))
    labels = db.fetch_array("SELECT cluster FROM dbscan(t)")
    assert labels.max() == 3 and (labels[:900] > 0).mean() > 0.97 and (labels[900:] == 0).mean() > 0.7
    eps = db.fetch_value("SELECT DISTINCT regexp_extract(cluster_settings, 'eps=([^;]+)', 1) FROM dbscan(t)")
    assert (db.fetch_array(f"SELECT cluster FROM dbscan(t, {eps})") == labels).all()


@pytest.mark.parametrize("call", ["dbscan({}, 0.9, min_points := 4", "hdbscan({}, 8"])
def test_precomputed_distances_give_the_same_result(db, call):
    rows = add_missing_values(generate_blobs(150, 4, spread=4.0)[0] / 2, 0.05)
    db.create_table("t", rows)
    db.create_table("d", naive.compute_distances(rows))
    expected = db.fetch_array(f"SELECT cluster FROM {call.format('t')}, scale := 'none')")
    assert expected.max() > 1
    assert_same_clusters(db.fetch_array(f"SELECT cluster FROM {call.format('d')}, metric := 'precomputed')"), expected)


@pytest.mark.parametrize("name", ["dbscan", "hdbscan"])
def test_too_few_rows_are_noise(db, name):
    for row_count in (1, 2, 4):
        assert db(f"SELECT DISTINCT cluster FROM {name}('SELECT i / 2 x FROM range({row_count}) r(i)')") == [(0,)]


@pytest.mark.parametrize("name", ["dbscan", "hdbscan"])
def test_only_quadratic_searches_have_a_row_limit(db, name):
    db.create_table("t", generate_blobs(5000, 2)[0], w=np.full(5000, 1 / 5000))
    assert db.fetch_value(f"SELECT count(cluster) FROM {name}(t, columns := '^x', max_rows := 100)") == 5000
    db.assert_query_error(
        f"FROM {name}(t, columns := '^x', metric := 'manhattan', max_rows := 100)",
        "5,000 distinct rows.*limit of 100.*max_rows := 5000",
    )
    db.assert_query_error(f"FROM {name}(t, weights := 'w')", "is 5, but the weights sum to only 1,")
