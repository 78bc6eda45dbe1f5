from itertools import combinations

import numpy as np
import pytest

import naive
from helpers import add_missing_values, generate_answers, generate_blobs, is_same_partition

ROW_COUNTS = [400, 40_000, 150_000]  # no sample, one sample, two


@pytest.mark.parametrize("k", range(2, 7))
def test_cost_matches_best_of_200_starts_in_r(db, r, k):
    actual = db.fetch_value(f"SELECT sum(cluster_distance ** 2) FROM kmeans(smooth, {k}, columns := '^x')")
    assert actual == pytest.approx(r["kmeans"][k - 2], rel=1e-9)


@pytest.mark.parametrize("row_count", ROW_COUNTS)
@pytest.mark.parametrize("missing_fraction", [0, 0.2])
def test_converges_on_all_rows(db, row_count, missing_fraction):
    rows = add_missing_values(generate_blobs(row_count, 6, 5, spread=1.0)[0], missing_fraction)
    weights = np.random.default_rng(2).lognormal(size=row_count)
    db.create_table("t", rows, w=weights)
    labels, distance = db.fetch_array(
        "SELECT cluster - 1, cluster_distance FROM kmeans(t, 5, scale := 'none', weights := 'w')"
    ).T
    squared_distances = np.nanmean((rows[:, None] - naive.compute_centers(rows, labels, weights)) ** 2, axis=2) * 6
    assert (squared_distances.argmin(axis=1) == labels).all()
    assert distance == pytest.approx(np.sqrt(squared_distances.min(axis=1)))
    assert (np.diff(np.bincount(labels.astype(int), weights)) < 0).all()


@pytest.mark.parametrize("row_count", ROW_COUNTS[:2])
@pytest.mark.parametrize("kind", ["continuous", "answers"])
def test_manhattan_uses_medians(db, row_count, kind):
    rows = (
        generate_answers(row_count, 9, missing_fraction=0.1)
        if kind == "answers"
        else add_missing_values(generate_blobs(row_count, 9)[0], 0.1)
    )
    db.create_table("t", rows)
    fit = "kmeans(t, 3, metric := 'manhattan', scale := 'none')"
    labels, distance = db.fetch_array(f"SELECT cluster - 1, cluster_distance FROM {fit}").T
    medians = np.array([np.nanmedian(rows[labels == c], axis=0) for c in range(3)])
    costs = np.nanmean(np.abs(rows[:, None] - medians), axis=2) * 9
    assert distance == pytest.approx(costs.min(axis=1))
    assert distance == pytest.approx(costs[np.arange(row_count), labels.astype(int)])


@pytest.mark.parametrize("row_count", ROW_COUNTS[:2])
@pytest.mark.parametrize("metric", ["cosine", "correlation"])
def test_angular_metrics_use_mean_directions(db, row_count, metric):
    rows = generate_blobs(row_count, 6)[0]
    db.create_table("t", rows)
    labels, distance = db.fetch_array(f"SELECT cluster - 1, cluster_distance FROM kmeans(t, 3, metric := '{metric}')").T
    unit_rows = rows - rows.mean(axis=1, keepdims=True) * (metric == "correlation")
    unit_rows /= np.linalg.norm(unit_rows, axis=1, keepdims=True)
    centers = naive.compute_centers(unit_rows, labels)
    cosines = unit_rows @ (centers / np.linalg.norm(centers, axis=1, keepdims=True)).T
    assert (cosines.argmax(axis=1) == labels).all()
    assert distance == pytest.approx(1 - cosines.max(axis=1))


def test_correlation_recovers_clusters_with_missing_values(db):
    rows, truth = generate_blobs(300, 10, spread=8.0)
    db.create_table("t", add_missing_values(rows, 0.2))
    assert is_same_partition(db.fetch_column("SELECT cluster FROM kmeans(t, 3, metric := 'correlation')"), truth)


def test_mahalanobis_is_kmeans_on_whitened_rows(db):
    rows = generate_blobs(300, 3)[0]
    db.create_table("t", np.column_stack([rows, rows[:, 0] - 2 * rows[:, 1]]))
    db.create_table("white", rows @ np.linalg.inv(np.linalg.cholesky(np.cov(rows.T))).T)
    actual = db.fetch_array("SELECT cluster_distance FROM kmeans(t, 3, metric := 'mahalanobis')")
    assert actual == pytest.approx(db.fetch_array("SELECT cluster_distance FROM kmeans(white, 3, scale := 'none')"))


@pytest.mark.parametrize("method", ["kmeans", "clara"])
def test_tiny_distant_clusters_survive_sampling(db, method):
    rows = np.random.default_rng(0).random((200_000, 2))
    rows[:3] += 1e8
    rows[3:8] += 2e4
    db.create_table("t", rows)
    sizes = db.fetch_column(f"SELECT count(*) FROM {method}(t, 3, scale := 'none') GROUP BY cluster ORDER BY cluster")
    assert sizes == [199_992, 5, 3]


def test_large_table_converges_and_preserves_tiny_cluster_under_memory_limit(db, tmp_path):
    db(f"SET temp_directory = '{tmp_path}'")
    db("CREATE VIEW t AS SELECT if(i < 3, 1e6 + i, sqrt(i / 4.3e6)) x FROM range(4300000) r(i)")
    query = """
        SELECT count(*), min(x), avg(x), max(x), max(cluster_distance)
        FROM kmeans(t, 4, scale := 'none') GROUP BY cluster ORDER BY 2 ASC
    """
    size, minimum, mean, maximum, max_distance = db.fetch_array(query).T
    midpoints = (mean[:2] + mean[1:3]) / 2
    assert size[3] == 3
    assert (maximum[:2] < midpoints).all() and (midpoints < minimum[1:3]).all()
    db("SET memory_limit = '200MB'")
    assert db.fetch_array(query)[:, 4].tolist() == max_distance.tolist()


def test_k_equal_to_distinct_row_count_gives_zero_distances(db):
    db.create_table("t", generate_answers(300, 2))
    k = db.fetch_value("SELECT count(*) FROM (SELECT DISTINCT * FROM t)")
    assert db(f"SELECT count(DISTINCT cluster), max(cluster_distance) < 1e-12 FROM kmeans(t, {k})") == [(k, True)]


def test_rows_that_coincide_under_the_metric_are_not_distinct(db):
    db.assert_query_error("FROM kmeans('VALUES (1, 0), (2, 0), (0, 1)', 3, metric := 'cosine')", "only 2 distinct")


def test_equal_size_clusters_are_numbered_by_center(db):
    assert db.fetch_column("SELECT cluster FROM kmeans('SELECT unnest([9, 0, 5]) x', 3)") == [3, 1, 2]


def test_large_offset_preserves_precision(db):
    db.create_table("t", generate_answers(50_000, 8))
    query = "SELECT cluster_distance FROM kmeans('SELECT COLUMNS(*) + {} FROM t', 1, scale := 'none')"
    assert db.fetch_array(query.format(1.8e12)) == pytest.approx(db.fetch_array(query.format(0)), rel=1e-11)


@pytest.mark.parametrize("missing_fraction", [0, 0.05])
@pytest.mark.parametrize(("row_count", "column_count", "k"), [(60_000, 70, 40), (20_000, 130, 120)])
def test_converges_with_many_centers_and_columns(db, missing_fraction, row_count, column_count, k):
    rows = add_missing_values(generate_blobs(row_count, column_count, 50, spread=0.4)[0], missing_fraction)
    db.create_table("t", rows)
    labels, distance = db.fetch_array(
        f"SELECT cluster - 1, cluster_distance FROM kmeans(t, {k}, nstart := 1, scale := 'none')"
    ).T
    assigned_centers = naive.compute_centers(rows, labels)[labels.astype(int)]
    assert distance == pytest.approx(np.sqrt(np.nanmean((rows - assigned_centers) ** 2, axis=1) * column_count))


@pytest.mark.parametrize("method", ["kmeans", "clara"])
def test_many_separate_clusters_of_very_unequal_size_are_all_found(db, method):
    rng = np.random.default_rng(0)
    truth = np.arange(40).repeat(np.geomspace(5, 15_000, 40).astype(int))
    db.create_table("t", rng.normal(0, 300, (40, 10))[truth] + rng.normal(size=(len(truth), 10)))
    assert is_same_partition(db.fetch_column(f"SELECT cluster FROM {method}(t, 40, scale := 'none')"), truth)


@pytest.mark.parametrize("seed", range(4))
def test_optima_within_sampling_error_are_distinguished(db, seed):
    """Merging the nearer pair of clusters costs 0.4% less than merging the other."""
    truth = np.arange(200_000) % 4
    centers = np.array([[0, 0], [0, 5], [60, 0], [60, 5.03]])
    noise = np.random.default_rng(0).normal(size=(50_000, 2)).repeat(4, axis=0)
    db.create_table("t", centers[truth] + noise, truth_id=truth)
    query = f"SELECT count(DISTINCT cluster) FROM kmeans(t, 3, scale := 'none', seed := {seed}) WHERE truth_id < 2"
    assert db.fetch_value(query) == 1


@pytest.mark.parametrize("row_count", [2000, 40_000])
def test_kmedians_does_not_stall_on_five_point_scales(db, row_count):
    rows, truth = generate_blobs(row_count, 30, 6, spread=0.4)
    rows = np.clip(np.rint(3 + rows), 1, 5)
    db.create_table("t", rows)
    true_medians = np.array([np.median(rows[truth == c], axis=0) for c in range(6)])
    reference_cost = np.abs(rows[:, None] - true_medians).sum(axis=2).min(axis=1).mean()
    fit = "kmeans(t, 6, metric := 'manhattan', scale := 'none')"
    assert db.fetch_value(f"SELECT avg(cluster_distance) FROM {fit}") <= reference_cost * 1.001


@pytest.mark.parametrize("seed", range(5))
def test_medians_reach_the_best_weighted_split_of_a_line(db, seed):
    rng = np.random.default_rng(seed)
    x, weights = rng.lognormal(0, 1.5, 30), rng.integers(1, 6, 30)
    db.create_table("t", x[:, None], w=weights)
    distances = np.abs(x[:, None] - x)
    expected = min(distances[list(medoids)].min(axis=0) @ weights for medoids in combinations(range(30), 3))
    fit = "kmeans(t, 3, metric := 'manhattan', scale := 'none', weights := 'w')"
    assert db.fetch_value(f"SELECT sum(w * cluster_distance) FROM {fit}") == pytest.approx(expected)


def test_directions_that_differ_only_by_rounding_are_not_distinct(db):
    db.create_table("t", generate_blobs(50, 2, 1, spread=0.0)[0])
    db.assert_query_error("FROM kmeans(t, 3, metric := 'correlation')", "only 2 distinct")
