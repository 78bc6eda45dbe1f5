"""Hierarchical and fuzzy clustering."""

import numpy as np

from benchmarks import data, peers
from benchmarks.harness import Case, make_r_peer


def _compute_mst_weights(x, extra_columns):
    import quitefastmst

    return quitefastmst.mst_euclid(x)[0]


def _sum_heights(x, extra_columns, heights):
    return np.sum(heights)


def _compute_ari(x, extra_columns, labels):
    from sklearn.metrics import adjusted_rand_score

    return adjusted_rand_score(extra_columns["truth"], labels)


def generate_cases():
    survey = data.make_generator(data.generate_survey, 20_000)
    for linkage in ("single", "weighted", "centroid", "median"):
        sql = f"SELECT cluster FROM hclust(t, 8, linkage := '{linkage}')"
        yield Case(
            f"hclust {linkage}, 20k", survey, sql, peers.make_linkage_peers(linkage, 8), peers.compute_sum_of_squares
        )
    heights = "SELECT height FROM hclust_tree(t, 'single')"
    mst_peers = {"quitefastmst": _compute_mst_weights}
    yield Case("single linkage tree, 20k", survey, heights, mst_peers, _sum_heights)
    yield Case(
        "single linkage tree, 200k × 3",
        data.make_generator(data.generate_continuous, 200_000, 3),
        heights,
        mst_peers,
        _sum_heights,
    )
    yield Case(
        "diana, 2,000",
        data.make_generator(data.generate_continuous, 2000),
        "SELECT sum(height) FROM hclust_tree(t, 'diana')",
        {"R": make_r_peer("sum(diana(x)$height)")},
        _sum_heights,
    )
    yield Case("diana, 20k", survey, "SELECT cluster FROM diana(t, 8)", {})
    yield Case(
        "fanny, 2,000, k = 3, fuzziness 1.05 (partition coefficient)",
        data.make_generator(data.generate_survey, 2000),
        "SELECT list_dot_product(cluster_membership, cluster_membership) FROM fanny(t, 3, fuzziness := 1.05)",
        {"R": make_r_peer("fanny(x, 3, memb.exp = 1.05)$coeff[[1]]")},
        peers.compute_mean,
    )
    yield Case(
        "hclust ward, 5,000 prototypes, 1M (adjusted Rand index with the true labels)",
        data.make_generator(data.generate_survey, 10**6, label_column="truth"),
        "SELECT cluster FROM hclust(t, 8, linkage := 'ward', prototypes := 5000, columns := '^q')",
        {},
        objective=_compute_ari,
    )
