"""Other table shapes."""

import numpy as np

from benchmarks import data, peers
from benchmarks.harness import Case


def _generate_embeddings():
    """Unit vectors near a 32-dimensional subspace, around 1,000 topics."""
    rng, row_count = np.random.default_rng(0), 200_000
    latent = rng.normal(size=(1000, 32))[rng.integers(1000, size=row_count)] + 0.7 * rng.normal(size=(row_count, 32))
    vectors = latent @ rng.normal(size=(32, 384)) / 32**0.5 + 0.5 * rng.normal(size=(row_count, 384))
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32), {}


def _run_faiss(x, extra_columns):
    import faiss

    model = faiss.Kmeans(x.shape[1], 256, max_points_per_centroid=len(x))
    model.train(x)
    return model.index.search(x, 1)[1].ravel()


def _format_case_name(call, kind, row_count, column_count, k):
    return f"{call}, {row_count:,} × {column_count} {kind}, k = {k}"


def generate_cases():
    yield Case(
        "kmeans, 200k × 384 embeddings, k = 256, one start",
        _generate_embeddings,
        "SELECT cluster FROM kmeans(v, 256, nstart := 1)",
        {"faiss": _run_faiss},
        peers.compute_sum_of_squares,
        preprocess=lambda matrix: matrix,
        setup="CREATE TABLE v AS SELECT [*COLUMNS(*)]::FLOAT[384] AS embedding FROM t",
    )
    for shape in [
        ("continuous", 100, 5, 3), ("continuous", 10**4, 10, 5), ("continuous", 10**7, 2, 2),
        ("continuous", 10**4, 1000, 8), ("continuous", 10_000, 10, 500), ("binary", 200_000, 30, 8),
        ("duplicated", 10**6, 10, 8), ("sorted", 500_000, 10, 8), ("unclustered", 50_000, 20, 8),
    ]:  # fmt: skip
        sql = f"SELECT cluster FROM kmeans(t, {shape[3]})"
        yield Case(
            _format_case_name("kmeans", *shape),
            data.make_shaped_generator(*shape),
            sql,
            peers.make_kmeans_peers(shape[3], 10),
            peers.compute_sum_of_squares,
        )
    for shape in [
        ("continuous", 100, 5, 3),
        ("continuous", 10**4, 2, 8),
        ("continuous", 3000, 1000, 8),
        ("continuous", 5000, 10, 500),
        ("binary", 10**4, 30, 8),
        ("duplicated", 10**4, 10, 8),
        ("sorted", 10**4, 10, 2),
        ("unclustered", 10**4, 20, 8),
    ]:
        generate_data, k = data.make_shaped_generator(*shape), shape[3]
        yield Case(
            _format_case_name("pam", *shape),
            generate_data,
            f"SELECT cluster_medoid FROM pam(t, {k})",
            peers.make_fasterpam_peers(k),
            peers.compute_medoid_cost,
        )
        sql = f"SELECT cluster FROM hclust(t, {k}, linkage := 'average')"
        yield Case(
            _format_case_name("hclust average", *shape),
            generate_data,
            sql,
            peers.make_linkage_peers("average", k),
            peers.compute_sum_of_squares,
        )
        sql = "SELECT silhouette FROM silhouette(t)"
        yield Case(
            _format_case_name("silhouette", *shape),
            generate_data,
            sql,
            peers.make_silhouette_peers("euclidean"),
            peers.compute_mean,
        )
    for shape in [
        ("continuous", 10**5, 2, 8),
        ("continuous", 50_000, 10, 200),
        ("continuous", 10**4, 1000, 8),
        ("binary", 10**5, 30, 8),
        ("unclustered", 10**5, 20, 2),
    ]:
        sql = f"SELECT cluster_medoid FROM clara(t, {shape[3]})"
        yield Case(
            _format_case_name("clara", *shape),
            data.make_shaped_generator(*shape),
            sql,
            peers.make_onebatch_peers(shape[3]),
            peers.compute_medoid_cost,
        )
