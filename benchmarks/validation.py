"""Validation and profiling."""

import os

import numpy as np

from benchmarks import data, peers
from benchmarks.harness import Case, make_r_peer

FIT_SETUP = "CREATE OR REPLACE TABLE t AS FROM kmeans(t, 8)"


def _make_ten_fit_peer(name):
    return lambda x, extra_columns: [peers.make_kmeans_peers(k, 1)[name](x, extra_columns) for k in range(1, 11)]


def _generate_small_groups():
    row_indices = np.arange(30_000)
    return data.generate_survey(30_000, 5)[0], {"g": row_indices // 30, "cluster": row_indices % 3}


def generate_cases():
    small = data.make_generator(data.generate_survey, 2000)
    choose_k_query = "SELECT value FROM choose_k(t)"
    fits = {f"ten {name} fits": _make_ten_fit_peer(name) for name in ("scikit-learn", "scikit-learn-intelex")}
    yield Case("choose_k, 1M", data.make_generator(data.generate_survey, 10**6), choose_k_query, fits)
    nbclust = "capture.output(NbClust(x, min.nc = 2, max.nc = 10, method = 'kmeans')); 0"
    rscript = os.environ.get("NBCLUST_RSCRIPT", "Rscript")
    yield Case("choose_k, 2,000", small, choose_k_query, {"NbClust": make_r_peer(nbclust, "NbClust", rscript)})
    yield Case(
        "gap, 2,000, 20 reference sets (mean gap)",
        small,
        "SELECT value FROM choose_k(t, indices := ['gap']) WHERE index = 'gap'",
        {
            "clusGap": make_r_peer(
                "clusGap(x, kmeans, 10, B = 20, d.power = 2, nstart = 10, iter.max = 300)$Tab[, 'gap']"
            )
        },
        peers.compute_mean,
    )
    yield Case(
        "stability, 2,000, k = 8 (mean Jaccard)",
        small,
        "SELECT jaccard FROM cluster_stability(t, 8)",
        {
            "clusterboot": make_r_peer(
                "clusterboot(x, clustermethod = kmeansCBI, krange = 8, runs = 10, count = FALSE)$bootmean", "fpc"
            )
        },
        peers.compute_mean,
    )
    grouped_query = "SELECT value FROM cluster_validity(t, by := 'g')"
    yield Case("cluster_validity, 1,000 groups of 30 × 5, k = 3", _generate_small_groups, grouped_query, {})
    group_by_query = "SELECT cluster, count(COLUMNS('^q')), avg(COLUMNS('^q')), stddev(COLUMNS('^q')) FROM t GROUP BY 1"
    labelled = data.make_generator(data.generate_survey, 10**6, label_column="cluster")
    for name, setup in (("", ""), (", with cluster_settings", FIT_SETUP)):
        yield Case(
            f"cluster_profile, 1M{name}", labelled, "FROM cluster_profile(t)", {"GROUP BY": group_by_query}, setup=setup
        )
