"""Missing values, weights, groups and metrics."""

import numpy as np

from benchmarks import data, peers
from benchmarks.harness import Case, make_r_peer

CALLS = {
    "kmeans, 1M": (10**6, "SELECT cluster FROM kmeans({}, 8, {})"),
    "clara, 200k": (200_000, "SELECT cluster FROM clara({}, 8, {})"),
    "pam, 20k": (20_000, "SELECT cluster FROM pam({}, 8, {})"),
    "hclust average, 20k": (20_000, "SELECT cluster FROM hclust({}, 8, linkage := 'average', {})"),
    "hclust ward, 20k": (20_000, "SELECT cluster FROM hclust({}, 8, linkage := 'ward', {})"),
    "silhouette, 50k": (50_000, "SELECT silhouette FROM silhouette({}, {})"),
}
CREATE_RANDOM_MISSING = (
    "CREATE TABLE incomplete AS SELECT if(random() < 0.05, NULL, COLUMNS('^(q.*)')) AS '\\1', cluster FROM t"
)
CREATE_BLOCK_MISSING = """CREATE TABLE incomplete AS SELECT if(skips, NULL, COLUMNS('^(q[1-6])$')) AS '\\1',
    COLUMNS('^q([7-9]|..)$'), cluster FROM (SELECT *, random() < 0.37 AS skips FROM t)"""
SCIPY_METRICS = {
    "euclidean": "euclidean", "sqeuclidean": "sqeuclidean", "manhattan": "cityblock",
    "maximum": "chebyshev", "minkowski": "minkowski", "canberra": "canberra", "binary": "jaccard",
    "bray": "braycurtis", "hamming": "hamming", "cosine": "cosine", "correlation": "correlation",
    "mahalanobis": "mahalanobis",
}  # fmt: skip


def _make_weighted_generator(row_count):
    def generate_data():
        matrix, labels = data.generate_survey(row_count)
        return matrix, {"cluster": labels, "w": np.random.default_rng(2).lognormal(0, 0.5, row_count)}

    return generate_data


def _make_grouped_case(group_count, group_size, columns, k):
    def fit_groups(x, extra_columns):
        import pandas as pd
        from sklearn.cluster import KMeans

        labels = np.empty(len(x), int)
        for _, rows in pd.DataFrame(x).groupby(extra_columns["g"]):
            scaled = data.standardize(rows.to_numpy())
            labels[rows.index] = KMeans(k, n_init=10, random_state=0).fit(scaled).labels_
        return labels

    def compute_mean_withinss(x, extra_columns, labels):
        groups = (extra_columns["g"] == g for g in range(0, group_count, 10))
        return np.mean([peers.compute_sum_of_squares(data.standardize(x[mask]), {}, labels[mask]) for mask in groups])

    return Case(
        f"kmeans, {group_count:,} groups of {group_size:,} × {columns}, k = {k}",
        lambda: (
            data.generate_survey(group_count * group_size, columns)[0],
            {"g": np.arange(group_count * group_size) % group_count},
        ),
        f"SELECT cluster FROM kmeans(t, {k}, by := 'g')",
        {"pandas and scikit-learn": fit_groups},
        compute_mean_withinss,
    )


def _fit_group_medoids(x, extra_columns):
    import pandas as pd

    [fit] = peers.make_fasterpam_peers(3).values()
    groups = (data.standardize(rows.to_numpy()) for _, rows in pd.DataFrame(x).groupby(extra_columns["g"]))
    return [peers.compute_medoid_cost(rows, {}, fit(rows, {})) for rows in groups]


def _make_pdist_peers(metric):
    def run_peer(x, extra_columns):
        from scipy.spatial.distance import pdist

        options = {"p": 2.5} if metric == "minkowski" else {}
        return pdist(x != 0 if metric == "jaccard" else x, metric, **options)

    return {"SciPy pdist": run_peer}


def _generate_mixed():
    matrix, _ = data.generate_survey(10_000)
    categories = np.array(["a", "b", "c", "d", "e"])
    return matrix[:, :30], {f"c{j}": categories[matrix[:, j] - 1] for j in range(30, 44)}


def generate_cases():
    for name, (row_count, sql) in CALLS.items():
        incomplete_query = sql.format("incomplete", "columns := '^q'")
        weighted_query = sql.format("t", "weights := 'w'")
        yield Case(
            f"5% missing: {name}",
            _make_weighted_generator(row_count),
            incomplete_query,
            {},
            setup=CREATE_RANDOM_MISSING,
        )
        if "ward" in name:
            title = f"5% missing, all in one skipped block: {name}"
            yield Case(title, _make_weighted_generator(row_count), incomplete_query, {}, setup=CREATE_BLOCK_MISSING)
        yield Case(f"weights: {name}", _make_weighted_generator(row_count), weighted_query, {})
    yield _make_grouped_case(1000, 1000, 44, 8)
    yield (small_groups := _make_grouped_case(3000, 30, 5, 3))
    yield Case(
        small_groups.name.replace("kmeans", "pam"),
        small_groups.generate_data,
        "SELECT cluster_distance FROM pam(t, 3, by := 'g')",
        {"pandas and kmedoids": _fit_group_medoids},
        objective=peers.compute_mean,
    )
    # Single linkage computes every distance at least once, which dominates its time.
    for metric, scipy_metric in SCIPY_METRICS.items():
        yield Case(
            f"all pairs, {metric}, 10k",
            lambda: (data.generate_survey(10_000)[0] - 1, {}),
            f"SELECT max(cluster) FROM hclust(t, 2, linkage := 'single', scale := 'none', metric := '{metric}'"
            + (", p := 2.5)" if metric == "minkowski" else ")"),
            _make_pdist_peers(scipy_metric),
            preprocess=lambda matrix: matrix.astype(float),
        )
    yield Case(
        "pam gower, 10k mixed",
        _generate_mixed,
        "SELECT avg(cluster_distance) FROM pam(t, 8, metric := 'gower')",
        {"R daisy and pam": make_r_peer("pam(daisy(x, 'gower'), 8, variant = 'faster')$objective[['swap']]")},
        peers.compute_mean,
    )
    for method, metric in (("hclust", "correlation"), ("hclust", "euclidean"), ("kmeans", "euclidean")):
        yield Case(
            f"transposed {method} {metric}, 1M",
            data.make_generator(data.generate_survey, 10**6),
            f"SELECT cluster FROM {method}(t, 5, transpose := true, metric := '{metric}')",
            {},
        )
