import numpy as np
import pytest
from scipy.spatial.distance import cdist

import naive
from helpers import generate_answers, generate_blobs, is_same_partition


@pytest.mark.parametrize("k", range(2, 7))
def test_pam_is_never_worse_than_r(db, r, k):
    actual = db.fetch_value(f"SELECT avg(cluster_distance) FROM pam(smooth, {k}, columns := '^x')")
    assert actual <= r["pam"][k - 2] + 1e-10


@pytest.mark.parametrize(("row_count", "k"), [(40, 1), (40, 39), (300, 7), (2500, 12)])
@pytest.mark.parametrize("weighted", [False, True])
def test_no_single_swap_improves_pam(db, row_count, k, weighted):
    rows = generate_blobs(row_count, 5, spread=1.0)[0]
    weights = np.random.default_rng(1).lognormal(size=row_count) if weighted else np.ones(row_count)
    db.create_table("t", rows, w=weights)
    fit = f"pam(t, {k}, scale := 'none', metric := 'manhattan', weights := 'w')"
    distance, is_medoid = db.fetch_array(f"SELECT cluster_distance, cluster_medoid FROM {fit}").T
    matrix, medoids = cdist(rows, rows, "cityblock"), np.flatnonzero(is_medoid)
    assert len(medoids) == k
    assert distance == pytest.approx(matrix[medoids].min(axis=0))
    assert naive.compute_best_swap_cost(matrix, medoids, weights) >= distance @ weights * (1 - 1e-10)


@pytest.mark.parametrize("method", ["pam", "clara"])
def test_one_row_of_each_cluster_is_its_medoid(db, method):
    db.create_table("t", generate_answers(3000, 2))
    medoids = db(f"SELECT cluster, cluster_distance FROM {method}(t, 4) WHERE cluster_medoid ORDER BY 1")
    assert medoids == [(1, 0), (2, 0), (3, 0), (4, 0)]


@pytest.mark.parametrize("arguments", ["", ", samples := 2, sample_size := 50"])
def test_clara_cost_is_within_one_percent_of_pam(db, arguments):
    db.create_table("t", generate_answers(6000, 20, k=5))
    cost = "SELECT sum(cluster_distance) FROM "
    assert db.fetch_value(f"{cost} clara(t, 5{arguments})") < 1.01 * db.fetch_value(f"{cost} pam(t, 5)")


@pytest.mark.parametrize("method", ["pam", "clara", "hclust", "diana"])
@pytest.mark.parametrize(
    ("metric", "rows"),
    [
        ("cosine", [[1, 0, 0], [2, 0, 0], [3, 0, 0], [0, 1, 0]]),
        ("correlation", [[1, 2, 4], [0.1, 0.2, 0.4], [0.7, 1.4, 2.8], [3, 1, 2]]),
        ("abscorrelation", [[1, 2, 4], [-0.1, -0.2, -0.4], [-0.7, -1.4, -2.8], [3, 1, 2]]),
        ("kendall", [[1, 2, 4], [1, 3, 4], [0, 1, 9], [3, 1, 2]]),
        ("binary", [[1, 0, 0], [2, 0, 0], [3, 0, 0], [0, 1, 0]]),
        ("euclidean", [[1, 2, 3], [1, 2, np.nan], [np.nan, 2, 3], [5, 5, 5]]),
    ],
)
def test_rows_at_distance_zero_are_not_split(db, method, metric, rows):
    db.create_table("t", np.array(rows, float), g=["a"] * 4)
    arguments = f"columns := '^x', metric := '{metric}'"
    db.assert_query_error(f"FROM {method}(t, 3, {arguments})", "k is 3.*only 2 distinct")
    assert db.fetch_column(f"SELECT cluster FROM {method}(t, 3, {arguments}, by := 'g')") == [1, 1, 1, 2]
    if method == "hclust":
        db(f"CREATE TABLE tree AS FROM hclust_tree(t, {arguments})")
        db.assert_query_error("FROM cutree(tree, 3)", "k is 3.*only 2 distinct")


@pytest.mark.parametrize("method", ["pam", "clara"])
def test_distance_table_does_not_change_medoids(db, monkeypatch, method):
    db.create_table("t", generate_blobs(2100, 260, 4, spread=0.2)[0])
    query = f"SELECT cluster, cluster_distance, cluster_medoid FROM {method}(t, 6)"
    expected = db(query)
    monkeypatch.setattr("duckclust.distances.lookup._MIN_LOOKUP_COLUMNS", 10**6)
    assert db(query) == expected


def test_clara_keeps_tiny_groups_among_separate_clusters(db):
    rng = np.random.default_rng(0)
    truth = np.arange(20).repeat(np.geomspace(10, 8000, 20).astype(int))
    db.create_table("t", rng.normal(0, 20, (20, 10))[truth] + rng.normal(size=(len(truth), 10)))
    assert is_same_partition(db.fetch_column("SELECT cluster FROM clara(t, 20, scale := 'none')"), truth)


def test_clara_gives_no_medoid_to_outliers_beside_overlapping_segments(db):
    rows = generate_blobs(30_000, 10, 4, spread=1.0)[0]
    rows[:8] += 25
    db.create_table("t", rows)
    assert (
        db.fetch_value("SELECT min(n) FROM (SELECT count(*) n FROM clara(t, 4, scale := 'none') GROUP BY cluster)")
        > 1000
    )


def compute_ari(db, source):
    return db.fetch_value(f"WITH s AS (FROM {source}) SELECT ari FROM cluster_compare(s, b := 'truth')")


@pytest.mark.parametrize(("method", "row_count"), [("pam", 600), ("pam", 2400), ("clara", 2400)])
@pytest.mark.parametrize("missing_rate", [0.05, 0.3])
@pytest.mark.parametrize("per_respondent", [False, True])
def test_segments_are_recovered_with_missing_values(db, method, row_count, missing_rate, per_respondent):
    rng = np.random.default_rng(0)
    rows, truth = generate_blobs(row_count, 12, 4, spread=0.9)
    rates = rng.beta(1, 1 / missing_rate - 1, (row_count, 1)) if per_respondent else missing_rate
    missing_mask = rng.random(rows.shape) < rates
    db.create_table("complete", rows, truth=truth)
    db.create_table("t", np.where(missing_mask, np.nan, rows), truth=truth)
    source = f"{method}(t, 4, columns := '^x')"
    is_medoid = db.fetch_array(f"SELECT cluster_medoid FROM {source}") == 1
    missing_count = missing_mask.sum(axis=1)
    assert missing_count[is_medoid].max() <= np.quantile(missing_count, 0.25)
    db(f"CREATE TABLE m AS FROM cluster_fit(complete, 4, method := '{method}', columns := '^x')")
    assert compute_ari(db, source) > 0.6 * compute_ari(db, "cluster_predict(t, m)")


@pytest.mark.parametrize("method", ["pam", "clara"])
def test_segment_with_missing_columns_gets_a_medoid(db, method):
    rows, truth = generate_blobs(1500, 8, spread=6.0)
    rows[truth == 0, :3] = np.nan
    db.create_table("t", rows)
    assert is_same_partition(db.fetch_column(f"SELECT cluster FROM {method}(t, 3)"), truth)


def test_tree_clusters_are_represented_by_complete_rows(db):
    rows = generate_blobs(400, 10)[0]
    rows[::2][np.random.default_rng(0).random((200, 10)) < 0.4] = np.nan
    db.create_table("t", rows)
    model = "cluster_fit(t, 3, method := 'hclust', metric := 'manhattan')"
    assert db.fetch_column(f"SELECT list_count(map_values(center)) FROM {model}") == [10, 10, 10]
