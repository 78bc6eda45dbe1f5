"""`cluster_stability` and `choose_k` with the methods that take no k."""

import numpy as np
import pytest

from duckclust.algorithms.result import FitResult
from duckclust.functions import dbscan
from duckclust.validation.stability import _compare_with_refit

from helpers import generate_answers


def create_rings(db, row_count):
    """Two concentric rings of equal density, and 2% outliers."""
    rng = np.random.default_rng(0)
    angles, radii = rng.uniform(0, 2 * np.pi, row_count), rng.choice([1, 2], row_count, p=[1 / 3, 2 / 3])
    rows = radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)]) + rng.normal(0, 0.05, (row_count, 2))
    rows[: row_count // 50] = rng.uniform(-6, 6, (row_count // 50, 2))
    db.create_table("t", rows, id=np.arange(row_count), g=np.arange(row_count) % 2)


@pytest.mark.parametrize(
    ("row_count", "arguments"),
    [
        (600, "method := 'dbscan', eps := 0.35"),
        (1000, "method := 'hdbscan', min_size := 15"),
        (25_000, "method := 'dbscan', eps := 0.05, sample := 300"),
        (25_000, "method := 'hdbscan', min_size := 50, sample := 300"),
    ],
)
def test_clear_clusters_are_stable_at_any_size(db, row_count, arguments):
    create_rings(db, row_count)
    rows = db(f"""SELECT jaccard, ari, p_value, parent_shares[1]
        FROM cluster_stability(t, {arguments}, columns := '^x', resamples := 4) WHERE cluster <= 2""")
    assert len(rows) == 2 and 0.95 < rows[0][3] + rows[1][3] < 1
    assert all(jaccard > 0.95 and ari > 0.95 and p_value is None for jaccard, ari, p_value, _ in rows)


@pytest.mark.parametrize(
    "arguments", ["method := 'dbscan', eps := 0.13", "method := 'hdbscan', min_size := 5, min_points := 3"]
)
def test_clusters_of_uniform_rows_are_unstable(db, arguments):
    db.create_table("t", np.random.default_rng(0).random((600, 2)))
    assert db.fetch_value(f"SELECT median(jaccard) FROM cluster_stability(t, {arguments}, resamples := 10)") < 0.75


@pytest.mark.parametrize("method", ["dbscan", "hdbscan"])
def test_labelled_rows_match_a_new_fit_in_any_row_order(db, method):
    db.create_table("t", generate_answers(300, 4, missing_fraction=0.05), id=np.arange(300))
    db(f"CREATE TABLE s AS FROM {method}(t, columns := '^x') ORDER BY hash(id)")
    expected = db(f"FROM cluster_stability(t, method := '{method}', columns := '^x', resamples := 5)")
    assert [row[0] for row in expected] == list(range(1, db.fetch_value("SELECT max(cluster) FROM s") + 1))
    db("SET threads = 1")
    assert db(f"FROM cluster_stability(s, method := '{method}', resamples := 5)") == expected
    assert db.fetch_column("SELECT cluster FROM cluster_stability(s, resamples := 5)") == [row[0] for row in expected]


def test_default_eps_is_resolved_once_per_group(db, monkeypatch):
    create_rings(db, 400)
    db("CREATE TABLE s AS FROM dbscan(t, columns := '^x', by := 'g')")
    radii, fit_dbscan = [], dbscan.fit_dbscan
    monkeypatch.setattr(
        dbscan, "fit_dbscan", lambda points, eps, *rest: radii.append(eps) or fit_dbscan(points, eps, *rest)
    )
    db("FROM cluster_stability(s, by := 'g', resamples := 3)")
    assert sorted(map(radii.count, set(radii))) == [2, 3, 3] and radii.count(None) == 2


def test_noise_is_no_match_for_a_cluster(db):
    create_rings(db, 300)
    db("CREATE TABLE s AS FROM dbscan(t, 0.5, columns := '^x')")
    rows = db("SELECT DISTINCT jaccard, dissolved, ari FROM cluster_stability(s, eps := 1e-6, resamples := 3)")
    assert rows == [(0.0, 3, 0.0)]


def test_noise_counts_in_the_union_only():
    refit = FitResult(2, np.array([0, 0, 2, 1, 1, 1, 2]), has_noise=True)
    jaccard, ari = _compare_with_refit(np.array([0, 0, 0, 1, 1, 2, 2]), 2, refit, np.ones(7))
    assert jaccard.tolist() == [2 / 3, 2 / 3] and ari == 1


@pytest.mark.parametrize("method", ["dbscan", "hdbscan"])
def test_single_row_has_no_cluster(db, method):
    assert db(f"SELECT cluster, k, jaccard FROM cluster_stability('SELECT 1.5 x', method := '{method}')") == [
        (None, 0, None)
    ]


@pytest.mark.parametrize(
    "call",
    [
        "cluster_stability(t, 3, method := 'dbscan')",
        "cluster_stability(s, 3)",
        "choose_k(t, method := 'dbscan', eps := 0.5)",
        "choose_k(t, method := 'hdbscan')",
        "choose_k(s)",
    ],
)
def test_k_with_a_density_method_is_rejected(db, call):
    create_rings(db, 100)
    db("CREATE TABLE s AS FROM dbscan(t, 0.5, columns := '^x')")
    db.assert_query_error(f"FROM {call}", "finds the number of clusters itself", "method := 'kmeans'")


def test_choose_k_on_density_labels_accepts_another_method(db):
    create_rings(db, 100)
    db("CREATE TABLE s AS FROM dbscan(t, 0.5, columns := '^x')")
    query = "FROM choose_k({}, 3, method := 'kmeans', indices := 'silhouette', columns := '^x')"
    assert db(query.format("s")) == db(query.format("t"))
