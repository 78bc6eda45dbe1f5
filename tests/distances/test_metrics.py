from itertools import combinations

import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform
from scipy.stats import kendalltau

from duckclust.distances.catalog import METRICS

import naive
from helpers import generate_answers, generate_blobs

R_METRICS = ["euclidean", "sqeuclidean", "manhattan", "maximum", "minkowski", "canberra", "binary", "bray",
        "correlation", "abscorrelation", "spearman", "kendall", "gower"]  # fmt: skip
COMPUTED_METRICS = [metric for metric in METRICS if metric != "precomputed"]


def build_dist_query(source, metric, extra_arguments=""):
    power = ", p := 2.5" * (metric == "minkowski")
    return f"SELECT distance FROM dist({source}, metric := '{metric}', scale := 'none'{power}{extra_arguments})"


@pytest.mark.parametrize("metric", R_METRICS)
@pytest.mark.parametrize("source", ["counts", "counts_missing"])
def test_distances_match_r(db, r, metric, source):
    assert db.fetch_array(build_dist_query(source, metric)) == pytest.approx(r["dist"][source][metric], abs=1e-10)


@pytest.mark.parametrize("metric", R_METRICS[:-1])
@pytest.mark.parametrize("source", ["counts", "counts_missing"])
def test_transposed_distances_match_r(db, r, metric, source):
    actual = db.fetch_array(build_dist_query(source, metric, ", transpose := true"))
    assert actual == pytest.approx(r["transposed"][source][metric], rel=1e-10, abs=1e-10)


@pytest.mark.parametrize("metric", ["cosine", "hamming", "cityblock", "chebyshev", "braycurtis"])
def test_distances_match_scipy_at_any_size(db, metric):
    for n, width in [(2, 1), (9, 3), (700, 33)]:
        rows = generate_answers(n, width)
        db.create_table("t", rows)
        assert db.fetch_array(build_dist_query("t", metric)) == pytest.approx(pdist(rows, metric), abs=1e-12)


@pytest.mark.parametrize("width", [3, 63, 64, 65, 200, 8300])
@pytest.mark.parametrize(("metric", "power"), [("euclidean", 2), ("manhattan", 1)])
def test_missing_values_match_naive_distances_at_any_width(db, metric, power, width):
    rows = generate_answers(43, width, missing_fraction=0.2)
    db.create_table("t", rows[:, :0], v=list(rows))
    actual = squareform(db.fetch_array(build_dist_query("t", metric)))
    assert actual == pytest.approx(naive.compute_distances(rows, power), rel=1e-12)


def test_gower_and_mahalanobis_match_r(db, r):
    mixed = "dist(mixed, metric := 'gower', ordinal := ['grade'], categorical := ['brand'])"
    assert db.fetch_array(f"SELECT distance FROM {mixed}") == pytest.approx(r["gower"])
    assert db.fetch_array(build_dist_query("smooth", "mahalanobis", ", columns := '^x'")) == pytest.approx(
        r["mahalanobis"]
    )


@pytest.mark.parametrize("metric", COMPUTED_METRICS)
@pytest.mark.parametrize("missing_fraction", [0, 0.15])
def test_distances_satisfy_metric_axioms(db, metric, missing_fraction):
    """Distances are non-negative, 0 between duplicates and bitwise symmetric; true metrics are subadditive."""
    rows = (
        generate_answers(60, 8, seed=4, missing_fraction=missing_fraction * (metric != "mahalanobis"))
        + np.eye(8)[0] / 2
    )
    rows[-1] = rows[0]
    db.create_table("t", rows)
    db.create_table("reversed_rows", rows[::-1])
    matrix = squareform(db.fetch_array(build_dist_query("t", metric)))
    assert (matrix >= 0).all()
    assert matrix[0, -1] < 1e-15
    assert (squareform(db.fetch_array(build_dist_query("reversed_rows", metric))) == matrix[::-1, ::-1]).all()
    if not missing_fraction and metric in (
        "euclidean",
        "manhattan",
        "maximum",
        "minkowski",
        "hamming",
        "gower",
        "mahalanobis",
    ):
        assert (matrix[:, None] <= matrix[:, :, None] + matrix[None] + 1e-12).all()


@pytest.mark.parametrize("metric", COMPUTED_METRICS)
def test_methods_use_the_same_distances_as_dist(db, metric):
    db.create_table(
        "t",
        np.abs(generate_blobs(50, 7)[0]).round(metric not in ("binary", "hamming") and 6),
        cluster=np.arange(50) % 3,
    )
    matrix = squareform(db.fetch_array(f"SELECT distance FROM dist(t, metric := '{metric}')"))
    db.create_table("square", matrix, cluster=np.arange(50) % 3)
    query = "SELECT silhouette FROM silhouette({}, metric := '{}')"
    assert db.fetch_array(query.format("t", metric)) == pytest.approx(
        db.fetch_array(query.format("square", "precomputed"))
    )
    for method in ("pam", "clara"):
        distance, medoid = db.fetch_array(
            f"SELECT cluster_distance, cluster_medoid FROM {method}(t, 3, metric := '{metric}')"
        ).T
        assert distance == pytest.approx(matrix[medoid == 1].min(axis=0), abs=1e-12)
    labels = db.fetch_array(f"SELECT cluster FROM hclust(t, height := {np.median(matrix)}, metric := '{metric}')")
    assert matrix[labels[:, None] == labels].max() <= np.median(matrix) + 1e-9


@pytest.mark.parametrize("metric", ["bray", "binary", "canberra"])
def test_distance_between_zero_rows_is_zero(db, metric):
    assert db.fetch_column(build_dist_query("'VALUES (0, 0), (0, 0), (1, 3)'", metric))[0] == 0


def test_rows_without_shared_columns_get_the_mean_distance(db):
    source = "'VALUES (1, NULL), (NULL, 1), (2, 4)'"
    assert db.fetch_column(build_dist_query(source, "manhattan")) == [4, 2, 6]


def test_undefined_pair_distance_is_independent_of_labels(db):
    rng = np.random.default_rng(0)
    rows, labels = rng.normal(size=(600, 2)), np.arange(600) % 2
    rows[np.arange(400), rng.integers(2, size=400)] = np.nan
    db.create_table("t", rows, cluster=labels)
    distances = np.zeros((600, 600))
    distances[np.triu_indices(600, 1)] = db.fetch_array("SELECT distance FROM dist(t) ORDER BY a, b")
    sums = (distances + distances.T) @ np.eye(2)[labels]
    within, between = sums[np.arange(600), labels] / 299, sums[np.arange(600), 1 - labels] / 300
    silhouettes = db.fetch_array("SELECT silhouette FROM silhouette(t)")
    assert silhouettes == pytest.approx((between - within) / np.maximum(within, between))


def test_zero_norm_rows_are_unassigned_under_angular_metrics(db):
    source = "VALUES (0.1, 0.1, 0.1), (0, 0, 0), (1, 2, 3), (3, 2, 1)"
    query = "SELECT cluster IS NOT NULL FROM pam('{}', 2, metric := '{}')"
    assert db.fetch_column(query.format(source, "spearman")) == [False, False, True, True]
    assert db.fetch_column(query.format(source, "cosine")) == [True, False, True, True]


def test_input_outside_the_metric_domain_is_rejected(db):
    db.assert_query_error("FROM dist('SELECT unnest([1, -2]) loss', metric := 'bray')", "loss has the negative -2")
    db.assert_query_error("FROM dist(smooth_missing, metric := 'mahalanobis')", "missing := 'drop'")
    db.assert_query_error("FROM dist('SELECT unnest([1, 2]) x', metric := 'correlation')", "vary within a row")


def test_dist_returns_row_identifiers_and_streams_pairs(db):
    source = "SELECT unnest([DATE ''2020-01-02'', NULL, DATE ''2020-01-01'']) d, unnest([0, 1, 3]) x"
    pairs = db(f"SELECT a::VARCHAR, b::VARCHAR, distance FROM dist('{source}', 'd', scale := 'none')")
    assert pairs == [("2020-01-02", None, 1), ("2020-01-02", "2020-01-01", 3), (None, "2020-01-01", 2)]
    assert db("SELECT a, b FROM dist('SELECT random() x FROM range(300000)') LIMIT 2") == [(1, 2), (1, 3)]
    assert db("FROM dist('SELECT 1 x')") == []


@pytest.mark.parametrize("width", [12, 44, 160])
def test_kendall_on_wide_rows_matches_scipy(db, width):
    rows = generate_answers(13, width, missing_fraction=0.1)
    db.create_table("t", rows)
    expected = [1 - kendalltau(a, b, nan_policy="omit").statistic for a, b in combinations(rows, 2)]
    assert db.fetch_array("SELECT distance FROM dist(t, metric := 'kendall')") == pytest.approx(expected)
