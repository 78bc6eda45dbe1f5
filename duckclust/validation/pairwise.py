"""Pairwise distance statistics for several labellings, from one pass over all pairs."""

from functools import reduce
from operator import iadd
from typing import NamedTuple

import numpy as np

from duckclust.distances.points import BATCH_SIZE, PackedPoints, Points
from duckclust.distances.tiles import compute_distances, fill_distances
from duckclust.runtime.arrays import Array, compute_offsets, split_range
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.jit import kernel
from duckclust.simd.lanes import LANES
from duckclust.validation.silhouette import MeanDistances

_BIN_COUNT = 1 << 15
_STRIP_SIZE = 64


class DistanceDistribution(NamedTuple):
    """The distribution of all distances. Each ordered pair is weighted by the product of its points' weights."""

    weight: float
    total: float
    sum_of_squares: float
    cumulative_sums: Array  # [weight or distance sum, nonempty bin], from 0, by increasing distance

    def sum_smallest(self, weight: float) -> float:
        """Sum the smallest distances up to a total pair weight of `weight`, interpolating in the last bin."""
        return float(np.interp(weight, self.cumulative_sums[0], self.cumulative_sums[1]))


class PairStatistics(NamedTuple):
    """Statistics of one labelling. Each array has one entry per point."""

    points: Points
    labels: Array
    k: int
    within_sums: Array  # weighted sum of distances within its cluster
    max_within: Array
    min_between: Array
    width: Array  # silhouette
    center_cross_product: float  # Σ over pairs of distance × distance between their cluster centers
    within: tuple[float, float]  # the weight of the pairs that share a cluster, and their total distance
    distribution: DistanceDistribution

    @property
    def between(self) -> tuple[float, float]:
        weight, total = self.within
        return self.distribution.weight - weight, self.distribution.total - total


def compute_pair_statistics(
    points: Points, labels: list[Array], ks: list[int], centers: list[Array | None], context: ExecutionContext
) -> list[PairStatistics]:
    packed, n, offsets = points.pack_rows(context), points.point_count, compute_offsets(ks)
    cluster_indices = np.array(
        [labelling + offset for labelling, offset in zip(labels, offsets, strict=False)], np.uintp
    )
    sizes = [np.bincount(labelling, packed.weights, k) for labelling, k in zip(labels, ks, strict=True)]
    center_distances = [
        np.empty((0, 0)) if matrix is None else compute_distances(packed.distance_kernel, matrix, matrix).copy()
        for matrix in centers
    ]
    means = [MeanDistances(labelling) for labelling in labels]
    per_point, sums_of_squares = np.zeros((len(labels), 4, n)), np.zeros(-(-n // _STRIP_SIZE))
    # By the triangle inequality, no distance exceeds twice the largest from point 0. Other formulas may violate it,
    # so they get a factor of 4, and larger distances fall in the last bin.
    max_distance = compute_distances(packed.distance_kernel, packed.rows[:1], packed.rows).max()
    bin_scale = _BIN_COUNT / (max_distance * (4 if points.formula != "euclidean" else 2) or 1)

    def process_range(span: tuple[int, int]) -> Array:
        histogram = np.zeros((_BIN_COUNT, 2))
        for start, stop in split_range(span[1], _STRIP_SIZE, span[0]):
            context.cancellation.raise_if_cancelled()
            table, sums_of_squares[start // _STRIP_SIZE] = _aggregate_distances(
                packed, start, stop, cluster_indices, offsets[-1], bin_scale, histogram
            )
            for i, labelling in enumerate(labels):
                strip_means = _reduce_over_clusters(
                    table, offsets[i], start, labelling[start:stop], sizes[i], center_distances[i], per_point[i]
                )
                means[i].update(start, 0, strip_means)
        return histogram

    histogram = reduce(iadd, context.map_lazily(process_range, split_range(n, 4 * _STRIP_SIZE), "measuring distances"))
    self_pair_weight = (packed.weights**2 / points.row_counts).sum()  # of the pairs of a row with itself
    histogram[0, 0] += packed.weights @ packed.weights - self_pair_weight  # between identical rows
    cumulative_sums, results = _accumulate_nonempty_bins(histogram), []
    distribution = DistanceDistribution(
        cumulative_sums[0, -1], cumulative_sums[1, -1], sums_of_squares.sum(), cumulative_sums
    )
    for i, (labelling, k) in enumerate(zip(labels, ks, strict=True)):
        sums, maxima, minima, cross_products = per_point[i]
        widths = means[i].compute_widths(np.bincount(labelling, points.row_counts, k)).width
        cross_sum = packed.weights @ cross_products
        within = float(sizes[i] @ sizes[i] - self_pair_weight), float(packed.weights @ sums)
        results.append(
            PairStatistics(points, labelling, k, sums, maxima, minima, widths, cross_sum, within, distribution)
        )
    return results


@kernel
def _aggregate_distances(
    packed: PackedPoints,
    start: int,
    stop: int,
    cluster_indices: Array,
    cluster_count: int,
    bin_scale: float,
    histogram: Array,
) -> tuple[Array, float]:
    """Return float64 (3, cluster_count, _STRIP_SIZE): the weighted sum, maximum and minimum of the distances from
    points start..stop to each cluster. Also return the weighted sum of squares of their distances to later points.

    cluster_indices: uintp (labellings, n), numbered across all labellings. histogram: float64 (_BIN_COUNT, 2),
    accumulates pair weights and distance sums.
    """
    n, weights, total_sum_of_squares = len(packed.rows), packed.weights, 0.0
    sums = np.zeros((cluster_count, _STRIP_SIZE))
    maxima = np.zeros((cluster_count, _STRIP_SIZE))
    minima = np.full((cluster_count, _STRIP_SIZE), np.inf)
    panels, tile = packed.panels[start // LANES : (stop + LANES - 1) // LANES], np.zeros((BATCH_SIZE, _STRIP_SIZE))
    for batch_start in range(0, n, BATCH_SIZE):
        fill_distances(packed.distance_kernel, packed.rows[batch_start : batch_start + BATCH_SIZE], panels, tile)
        for row in range(min(BATCH_SIZE, n - batch_start)):
            j = np.uintp(batch_start + row)
            for labelling in range(len(cluster_indices)):
                c, weight = cluster_indices[labelling, j], weights[j]
                for i in range(_STRIP_SIZE):
                    distance = tile[row, i]
                    sums[c, i] += weight * distance
                    maxima[c, i] = distance if distance > maxima[c, i] else maxima[c, i]
                    minima[c, i] = distance if distance < minima[c, i] else minima[c, i]
            sum_of_squares = 0.0
            for i in range(min(stop, batch_start + row) - start):  # each unordered pair once, with double weight
                distance, weight = tile[row, i], 2 * weights[j] * weights[np.uintp(start + i)]
                bin_index = np.uintp(min(distance * bin_scale, _BIN_COUNT - 1))
                histogram[bin_index, 0] += weight
                histogram[bin_index, 1] += weight * distance
                sum_of_squares += weight * distance * distance
            total_sum_of_squares += sum_of_squares
    result = np.empty((3, cluster_count, _STRIP_SIZE))
    for c in range(np.uintp(cluster_count)):
        for i in range(_STRIP_SIZE):
            result[0, c, i], result[1, c, i], result[2, c, i] = sums[c, i], maxima[c, i], minima[c, i]
    return result, total_sum_of_squares


@kernel
def _reduce_over_clusters(
    table: Array, first_cluster: int, start: int, labels: Array, sizes: Array, center_distances: Array, out: Array
) -> Array:
    """Return float64 (m, k): the mean distance from each point of a strip to each cluster, NaN if that is empty.

    table: from `_aggregate_distances`, with this labelling's clusters from `first_cluster`. labels: integer (m,).
    sizes: float64 (k,). center_distances: float64 (k, k) or empty. out: float64 (4, n), receives from column `start`
    the within-cluster sum and maximum, the between-cluster minimum, and Σ distance × center distance.
    """
    means = np.empty((len(labels), len(sizes)))
    for i in range(len(labels)):
        min_between, cross_product = np.inf, 0.0
        for c in range(len(sizes)):
            distance_sum = table[0, first_cluster + c, i]
            means[i, c] = distance_sum / sizes[c]
            if c == labels[i]:
                out[0, start + i], out[1, start + i] = distance_sum, table[1, first_cluster + c, i]
            else:
                min_between = min(min_between, table[2, first_cluster + c, i])
            if len(center_distances):
                cross_product += distance_sum * center_distances[labels[i], c]
        out[2, start + i], out[3, start + i] = min_between, cross_product
    return means


@kernel
def _accumulate_nonempty_bins(histogram: Array) -> Array:
    """Return float64 (2, nonempty bins + 1): the prefix sums of float64 (bins, 2) `histogram`, which is overwritten."""
    bin_count = 0
    for i in range(len(histogram)):
        if histogram[i, 0] != 0:
            histogram[bin_count, 0], histogram[bin_count, 1] = histogram[i, 0], histogram[i, 1]
            bin_count += 1
    sums = np.zeros((2, bin_count + 1))
    for i in range(bin_count):
        sums[0, i + 1], sums[1, i + 1] = sums[0, i] + histogram[i, 0], sums[1, i] + histogram[i, 1]
    return sums
