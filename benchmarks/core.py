"""Core methods."""

from benchmarks import data, peers
from benchmarks.harness import Case


def generate_cases():
    for kind, generate in data.GENERATORS.items():
        yield Case(
            f"kmeans, 1M {kind}",
            data.make_generator(generate, 10**6),
            "SELECT cluster FROM kmeans(t, 8)",
            peers.make_kmeans_peers(8, 10),
            peers.compute_sum_of_squares,
        )
        for linkage in ("ward", "complete", "average"):
            yield Case(
                f"hclust {linkage}, 20k {kind}",
                data.make_generator(generate, 20_000),
                f"SELECT cluster FROM hclust(t, 8, linkage := '{linkage}')",
                peers.make_linkage_peers(linkage, 8),
                peers.compute_sum_of_squares,
            )
        for method, thousands, make_peers in (
            ("pam", 20, peers.make_fasterpam_peers),
            ("clara", 200, peers.make_onebatch_peers),
        ):
            yield Case(
                f"{method}, {thousands}k {kind}",
                data.make_generator(generate, thousands * 1000),
                f"SELECT cluster_medoid FROM {method}(t, 8)",
                make_peers(8),
                peers.compute_medoid_cost,
            )
        for metric in ("euclidean", "manhattan"):
            yield Case(
                f"silhouette {metric}, 50k {kind}",
                data.make_generator(generate, 50_000, label_column="cluster"),
                f"SELECT silhouette FROM silhouette(t, metric := '{metric}')",
                peers.make_silhouette_peers(metric),
                peers.compute_mean,
            )
