"""Each cluster's dispersion and separation."""

import contextlib

import numpy as np

from duckclust.distances.tiles import compute_distances
from duckclust.runtime.arrays import Array, split_range
from duckclust.validation.center_distances import aggregate_center_distances
from duckclust.validation.statistics import PartitionStatistics, UndefinedError


def summarize_clusters(stats: PartitionStatistics) -> dict[str, Array]:
    """A cluster's medoid is the sampled point with the minimum within-cluster distance sum."""
    validation, pairs, k = stats.validation, stats.pairs, stats.k
    labels, weights = pairs.labels, pairs.points.weights
    sampled_mask = np.bincount(labels, minlength=k) > 0
    order = np.lexsort((pairs.within_sums, labels))
    medoids = pairs.points.load_coordinates(
        order[np.searchsorted(labels[order], np.arange(k)).clip(max=len(order) - 1)]
    )
    distance_sums, max_distances = aggregate_center_distances(
        validation.points, stats.partition.labels, medoids, validation.context
    )
    nearest_medoid_distances, diameter, separation = np.empty(k), np.zeros(k), np.full(k, np.inf)
    for start, stop in split_range(k, 256):
        distances = compute_distances(validation.points.distance_kernel, medoids[start:stop], medoids)
        distances[np.arange(stop - start), np.arange(start, stop)] = np.inf
        nearest_medoid_distances[start:stop] = distances[:, sampled_mask].min(axis=1)
    np.maximum.at(diameter, labels, pairs.max_within)
    np.minimum.at(separation, labels, pairs.min_between)
    with np.errstate(all="ignore"):
        distance_columns = {
            "max_diss": max_distances,
            "avg_diss": distance_sums / stats.sizes,
            "isolation": np.where(np.isinf(nearest_medoid_distances), np.nan, max_distances / nearest_medoid_distances),
            "diameter": diameter,
            "separation": separation,
            "silhouette": np.bincount(labels, weights * pairs.width, k) / np.bincount(labels, weights, k),
        }
    columns = {
        name: np.where(sampled_mask & np.isfinite(values), values, np.nan) for name, values in distance_columns.items()
    }
    with contextlib.suppress(UndefinedError):
        columns["withinss"] = stats.moments.sum_of_squares.sum(axis=1)
    return columns
