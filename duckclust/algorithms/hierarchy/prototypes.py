"""Weighted prototypes that replace the rows of a large table when its tree is built."""

import numpy as np

from duckclust.algorithms.kmeans.lloyd import run_lloyd
from duckclust.algorithms.result import sum_by_cluster
from duckclust.algorithms.sampling import Sampler
from duckclust.distances.catalog import METRICS
from duckclust.distances.metrics import embed_rows
from duckclust.distances.points import Points
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
from duckclust.stats.cluster_sums import compute_cluster_sums, compute_grand_mean, compute_means

_LLOYD_ITERATIONS = 6  # on a sample: prototypes need to be close together, not optimal


def compute_prototypes(points: Points, m: int, seed: int, context: ExecutionContext) -> tuple[Points, Array]:
    """At most m prototypes, and each point's prototype index.

    They are k-means centers where rows can be averaged, and otherwise sampled rows.
    """
    on_sphere = points.formula == "sphere"
    can_average = on_sphere or points.formula == "euclidean" or METRICS[points.metric].standardizes
    search_points = points.replace_formula("squares") if can_average else points
    fill_values = compute_grand_mean(points, context) if can_average else np.full(points.column_count, np.nan)

    def compute_centers(sums: Array) -> Array:
        means = compute_means(sums, fill_values)
        return embed_rows("cosine", means, False) if on_sphere else means

    sampler = Sampler.from_seed_clustering(search_points, min(m, 64), np.random.default_rng(seed), context, fill_values)
    sample = sampler.draw_sample(m + 3 * int(np.sqrt(m)), m)
    # Reduce the oversampled rows to m by dropping those in the densest regions.
    density = sample.points.weights / points.take_rows(sample.indices).weights
    centers = points.load_coordinates(sample.indices[np.sort(np.argsort(density, kind="stable")[:m])])
    centers = np.where(np.isnan(centers), fill_values, centers)
    if can_average:
        centers = run_lloyd(
            sampler.draw_sample(12 * m).points, centers, compute_centers, _LLOYD_ITERATIONS, context, refill_empty=False
        )
    del sampler
    label, _ = search_points.find_nearest(centers, context)
    if can_average:
        centers = compute_centers(compute_cluster_sums(points, label, m, context))
    weight = sum_by_cluster(points, label, m, context)
    nonempty_mask = weight > 0
    row_counts = np.bincount(label, points.row_counts, m).astype(np.int64)
    return points.replace_rows(centers[nonempty_mask], weight[nonempty_mask], row_counts[nonempty_mask]), (
        np.cumsum(nonempty_mask) - 1
    ).astype(np.int32)[label]
