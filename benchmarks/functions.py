"""Other functions and metrics."""

import numpy as np
import pandas as pd
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform

from benchmarks import data, peers
from benchmarks.harness import Case

CREATE_TREE = "CREATE TABLE tree AS FROM hclust_tree(t, 'ward')"


def _make_survey_generator(row_count, columns=44):
    return data.make_generator(data.generate_survey, row_count, columns, label_column="cluster")


def _make_incomplete_generator(row_count):
    def generate_data():
        matrix = data.generate_survey(row_count)[0]
        return np.where(np.random.default_rng(2).random(matrix.shape) < 0.05, np.nan, matrix), {}

    return generate_data


def _build_ward_tree(matrix):
    return hierarchy.linkage(data.standardize(matrix), "ward")


def _run_pca(x, extra_columns):
    from sklearn.decomposition import PCA

    return PCA(2).fit_transform(x)


def _run_nonmetric_mds(x, extra_columns):
    from sklearn.manifold import MDS

    return MDS(2, metric_mds=False, init="classical_mds", n_init=1).fit(x).stress_


def _compute_validity_scores(x, extra_columns):
    from sklearn.metrics import calinski_harabasz_score, davies_bouldin_score

    return [score(x, extra_columns["cluster"]) for score in (calinski_harabasz_score, davies_bouldin_score)]


def _compute_agreement(x, extra_columns):
    from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

    return [score(extra_columns["cluster"], x[:, 0]) for score in (adjusted_rand_score, normalized_mutual_info_score)]


def _make_correlation_peers(method):
    def run_peer(x, extra_columns):
        if method != "kendall" and not np.isnan(x).any():
            return np.corrcoef(pd.DataFrame(x).rank(axis=1) if method == "spearman" else x)
        return pd.DataFrame(x.T).corr(method)

    return {"pandas or NumPy": run_peer}


def _return_unchanged(matrix):
    return matrix


def _normalize_rows(matrix):
    return matrix / np.linalg.norm(matrix, axis=1, keepdims=True)


def _center_and_normalize_rows(matrix):
    return _normalize_rows(matrix - matrix.mean(axis=1, keepdims=True))


def _compute_cosine_cost(x, extra_columns, labels):
    """Σ (1 − cosine) to the clusters' mean directions."""
    return len(x) - sum(np.linalg.norm(x[labels == c].sum(axis=0)) for c in np.unique(labels))


def _whiten(matrix):
    return np.linalg.svd(matrix - matrix.mean(axis=0), full_matrices=False)[0] * len(matrix) ** 0.5


def _generate_distance_matrix():
    return squareform(pdist(data.generate_survey(2000)[0])), {}


def _run_precomputed_pam(x, extra_columns):
    import kmedoids

    return kmedoids.fasterpam(x, 8, random_state=0).labels


def _run_precomputed_linkage(x, extra_columns):
    return peers.make_linkage_peers("average", 8)["fastcluster"](squareform(x), extra_columns)


def generate_cases():
    million_rows, sklearn = _make_survey_generator(10**6), "scikit-learn"
    yield Case("mds, 1M", million_rows, "SELECT mds1, mds2 FROM mds(t)", {"scikit-learn PCA": _run_pca})
    nonmetric = "SELECT mds_stress FROM mds(t, method := 'nonmetric')"
    yield Case(
        "mds nonmetric, 1,000 (stress)",
        _make_survey_generator(1000),
        nonmetric,
        {sklearn: _run_nonmetric_mds},
        objective=peers.compute_mean,
    )
    indices = "SELECT value FROM cluster_validity(t, indices := ['calinski_harabasz', 'davies_bouldin'])"
    yield Case("cluster_validity, two indices, 1M", million_rows, indices, {sklearn: _compute_validity_scores})
    yield Case("cluster_validity, all indices, 1M", million_rows, "FROM cluster_validity(t)", {})
    yield Case("cluster_summary, 1M", million_rows, "FROM cluster_summary(t)", {})
    compare = "SELECT ari, nmi FROM cluster_compare(t, 'cluster', b := 'q1')"
    yield Case(
        "cluster_compare, 1M", million_rows, compare, {sklearn: _compute_agreement}, preprocess=_return_unchanged
    )
    fit_setup = "CREATE OR REPLACE TABLE t AS FROM kmeans(t, 8)"
    name = "cluster_compare, 1M with cluster_settings"
    yield Case(
        name, million_rows, compare, {sklearn: _compute_agreement}, preprocess=_return_unchanged, setup=fit_setup
    )
    fit = "SELECT n FROM cluster_fit(t, 8)"
    yield Case("cluster_fit, 200k", _make_survey_generator(200_000), fit, peers.make_kmeans_peers(8, 10))
    yield Case(
        "dist, 5,000",
        _make_survey_generator(5000),
        "SELECT distance FROM dist(t)",
        {"SciPy": lambda x, extra_columns: pdist(x)},
    )
    for call, column, peer in (
        ("cophenetic(tree)", "distance", lambda tree, extra_columns: hierarchy.cophenet(tree)),
        ("cutree(tree, 8)", "cluster", lambda tree, extra_columns: hierarchy.fcluster(tree, 8, "maxclust")),
        ("tree_summary(tree)", "newick", None),
    ):
        name, sql = f"{call.split('(')[0]}, 5,000", f"SELECT {column} FROM {call}"
        yield Case(
            name,
            _make_survey_generator(5000),
            sql,
            {"SciPy": peer} if peer else {},
            preprocess=_build_ward_tree,
            setup=CREATE_TREE,
        )
    continuous = data.make_generator(data.generate_continuous, 200_000)
    for metric, preprocess in (
        ("cosine", _normalize_rows),
        ("correlation", _center_and_normalize_rows),
        ("mahalanobis", _whiten),
    ):
        sql = f"SELECT cluster FROM kmeans(t, 8, metric := '{metric}')"
        yield Case(
            f"kmeans {metric}, 200k continuous",
            continuous,
            sql,
            peers.make_kmeans_peers(8, 10),
            peers.compute_sum_of_squares if metric == "mahalanobis" else _compute_cosine_cost,
            preprocess,
        )
    sql = "SELECT cluster FROM kmeans(t, 8, metric := 'manhattan')"
    yield Case("kmeans manhattan, 200k continuous", continuous, sql, {})
    for metric, method, row_count, has_missing in (
        ("abscorrelation", "pearson", 10_000, False),
        ("spearman", "spearman", 10_000, False),
        ("kendall", "kendall", 200, False),
        ("correlation", "pearson", 3000, True),
        ("spearman", "spearman", 1000, True),
    ):
        yield Case(
            f"all pairs, {metric}, {row_count:,}{' with 5% missing' * has_missing}",
            _make_incomplete_generator(row_count) if has_missing else _make_survey_generator(row_count),
            f"SELECT max(cluster) FROM hclust(t, 2, linkage := 'single', metric := '{metric}')",
            _make_correlation_peers(method),
            preprocess=_return_unchanged,
        )
    kendall = "SELECT max(cluster) FROM hclust(t, 2, linkage := 'single', metric := 'kendall')"
    yield Case("all pairs, kendall, 10,000", _make_survey_generator(10_000), kendall, {})
    for call, peer in (
        ("pam(t, 8", {"kmedoids": _run_precomputed_pam}),
        ("hclust(t, 8, linkage := 'average'", {"fastcluster": _run_precomputed_linkage}),
    ):
        sql = f"SELECT cluster FROM {call}, metric := 'precomputed')"
        yield Case(
            f"{call.split('(')[0]} precomputed, 2,000",
            _generate_distance_matrix,
            sql,
            peer,
            preprocess=_return_unchanged,
        )
