"""Peer libraries, and the objectives that all implementations are evaluated by.

Each library is imported on call, inside the process that times it.
"""

import numpy as np


def make_kmeans_peers(k, start_count, **options):
    def run_sklearn(x, extra_columns):
        from sklearn.cluster import KMeans

        return KMeans(k, n_init=start_count, random_state=0, **options).fit(x).labels_

    def run_intelex(x, extra_columns):
        from sklearnex.cluster import KMeans

        return KMeans(k, n_init=start_count, random_state=0, **options).fit(x).labels_

    return {"scikit-learn": run_sklearn, "scikit-learn-intelex": run_intelex}


def make_linkage_peers(method, k):
    def make_peer(function_name):
        def cut_tree(x, extra_columns):
            import fastcluster
            from scipy.cluster.hierarchy import fcluster

            tree = getattr(fastcluster, function_name)(x, method)
            tree[:, 2] = np.arange(len(tree))  # cut by order of merging, as duckclust does
            return fcluster(tree, k, "maxclust")

        return cut_tree

    peers = {"fastcluster": make_peer("linkage")}
    if method in ("single", "ward", "centroid", "median"):
        peers["fastcluster (vector)"] = make_peer("linkage_vector")
    return peers


def make_fasterpam_peers(k):
    def run_peer(x, extra_columns):
        import kmedoids
        from sklearn.metrics import pairwise_distances

        return kmedoids.fasterpam(pairwise_distances(x.astype(np.float32)), k, random_state=0).medoids

    return {"kmedoids": run_peer}


def make_onebatch_peers(k):
    def run_peer(x, extra_columns):
        from onebatch import OneBatchPAM

        return OneBatchPAM(k, distance="euclidean", random_state=0).fit(x.astype(np.float32)).medoid_indices_

    return {"OneBatchPAM": run_peer}


def make_silhouette_peers(metric):
    def run_peer(x, extra_columns):
        from sklearn.metrics import silhouette_samples

        return silhouette_samples(x, extra_columns["cluster"], metric=metric)

    return {"scikit-learn": run_peer}


def compute_sum_of_squares(x, extra_columns, labels):
    labels = np.unique(labels, return_inverse=True)[1]
    sizes = np.bincount(labels)
    between = sum((np.bincount(labels, column) ** 2 / sizes).sum() for column in x.T)
    return np.einsum("ij,ij->", x, x, dtype=np.float64) - between


def compute_medoid_cost(x, extra_columns, medoids):
    from scipy.spatial.distance import cdist

    return cdist(x, x[np.asarray(medoids)]).min(axis=1).mean()


def compute_mean(x, extra_columns, values):
    return np.mean(values)
