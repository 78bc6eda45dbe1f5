"""Silhouette widths (Rousseeuw 1987), exact and weighted.

A point's distance to a cluster is the weighted mean over the cluster's points. The within-cluster mean includes the
point itself, at distance 0, and is multiplied by n / (n − 1), where n is the cluster's row count.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from duckclust.distances.points import BATCH_SIZE, TIE_TOLERANCE, PackedPoints, Points
from duckclust.distances.tiles import DistanceKernel, compute_distances, fill_distances
from duckclust.runtime.arrays import Array, compute_offsets, split_range
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.jit import kernel, reduction_kernel
from duckclust.simd.lanes import LANES

_TILE_WIDTH = 512
_MAX_TABLE_SIZE = 1 << 22  # the maximum size of a points × clusters table


class SilhouetteWidths(NamedTuple):
    width: Array
    neighbor: Array  # −1 where there is no other cluster


class MeanDistances:
    """Each point's mean distance to its cluster, and to the nearest other cluster processed so far."""

    def __init__(self, labels: Array) -> None:
        self.labels = labels
        self.within_mean, self.neighbor_mean = np.zeros(len(labels)), np.full(len(labels), np.inf)
        self.neighbor = np.full(len(labels), -1, np.int32)

    def update(self, start: int, first_cluster: int, means: Array) -> None:
        """Record means[i, c] for point start + i and cluster first_cluster + c. Pass clusters in increasing order."""
        point_slice = slice(start, start + len(means))
        _update_means(
            means,
            first_cluster,
            self.labels[point_slice],
            self.within_mean[point_slice],
            self.neighbor_mean[point_slice],
            self.neighbor[point_slice],
        )

    def compute_widths(self, row_counts: Array) -> SilhouetteWidths:
        cluster_row_counts = row_counts[self.labels].astype(np.float64, copy=False)
        return SilhouetteWidths(
            _compute_widths(self.within_mean, self.neighbor_mean, cluster_row_counts), self.neighbor
        )


def has_linear_time_formula(points: Points, k: int) -> bool:
    """Whether the widths can be computed without visiting every pair."""
    summable = points.formula in ("sqeuclidean", "sphere", "manhattan")
    return summable and not points.has_missing and 16 * k <= points.point_count


def compute_silhouette(points: Points, labels: Array, k: int, context: ExecutionContext) -> SilhouetteWidths:
    """Labels run from 0 to k − 1. Some may be unused."""
    order = np.argsort(labels, kind="stable")
    packed, means = points.pack_rows(context, copy_count=2).take_rows(order), MeanDistances(labels[order])
    offsets = compute_offsets(np.bincount(labels, minlength=k))
    fractions = packed.weights / np.bincount(labels, points.weights, k)[means.labels]
    if not has_linear_time_formula(points, k):
        _compute_means_from_pairs(packed, fractions, offsets, means, context)
    elif points.formula == "manhattan":
        _compute_means_from_sorted_columns(packed.rows, fractions, offsets, means, context)
    else:
        _compute_means_from_centers(packed, fractions, offsets, means, context)
    width, neighbor = np.empty(len(labels)), np.empty(len(labels), np.int32)
    width[order], neighbor[order] = means.compute_widths(np.bincount(labels, points.row_counts, k))
    return SilhouetteWidths(width, neighbor)


def compute_reference_silhouette(
    reference: Points,
    reference_labels: Array,
    points: Points,
    labels: Array,
    row_counts: Array,
    context: ExecutionContext,
) -> SilhouetteWidths:
    """Widths of `points` from their distances to `reference`. `row_counts` has one entry per cluster."""
    k, order = len(row_counts), np.argsort(reference_labels, kind="stable")
    packed, means = reference.pack_rows(context, copy_count=2).take_rows(order), MeanDistances(labels)
    offsets = compute_offsets(np.bincount(reference_labels, minlength=k))
    fractions = packed.weights / np.bincount(reference_labels, reference.weights, k)[reference_labels[order]]

    def process_range(span: tuple[int, int]) -> None:
        coordinates = points.load_coordinates(np.arange(*span))
        table = np.where(np.diff(offsets) > 0, np.zeros((len(coordinates), k)), np.nan)
        empty = np.empty(0)
        _add_distance_sums(
            packed.distance_kernel,
            coordinates,
            empty,
            packed.panels,
            fractions,
            offsets,
            table,
            empty,
            context.cancellation.flag,
        )
        means.update(span[0], 0, table)

    context.map(process_range, split_range(points.point_count, 4 * BATCH_SIZE), "measuring distances")
    return means.compute_widths(row_counts)


def _compute_means_from_pairs(
    packed: PackedPoints, fractions: Array, offsets: Array, means: MeanDistances, context: ExecutionContext
) -> None:
    """Visit each pair once: each strip of a cluster against itself and all later points."""
    n, k = len(fractions), len(offsets) - 1
    strip_size = int(np.clip((1 << 18) // k, 8, 4 * BATCH_SIZE))
    strips = [(c, start, stop) for c in range(k) for start, stop in split_range(offsets[c + 1], strip_size, offsets[c])]

    def process_strip(strip: tuple[int, int, int]) -> tuple[Array, Array]:
        c, start, stop = strip
        boundaries = np.maximum(offsets[c:], start)
        table = np.where(np.diff(boundaries) > 0, np.zeros((stop - start, k - c)), np.nan)
        column_sums = np.zeros(n - start)
        rows = packed.rows[start:stop]
        _add_distance_sums(
            packed.distance_kernel,
            rows,
            fractions[start:stop],
            packed.panels,
            fractions,
            boundaries,
            table,
            column_sums,
            context.cancellation.flag,
        )
        return table, column_sums

    pending_sums = np.zeros(n)  # column sums of the current cluster's earlier strips
    results: Iterator[tuple[Array, Array]] = context.map_lazily(process_strip, strips, "measuring distances")
    for (c, start, stop), (table, column_sums) in zip(strips, results, strict=True):
        table[:, 0] += pending_sums[start:stop]
        means.update(start, c, table)
        pending_sums[stop:] += column_sums[stop - start :]
        if stop == offsets[c + 1]:
            means.update(stop, c, pending_sums[stop:, None])
            pending_sums[stop:] = 0.0


def _compute_means_from_centers(
    packed: PackedPoints, fractions: Array, offsets: Array, means: MeanDistances, context: ExecutionContext
) -> None:
    """The mean squared distance to a cluster is the squared distance to its center plus its dispersion."""
    k = len(offsets) - 1
    centers, dispersions = np.zeros((k, packed.rows.shape[1])), np.full(k, np.nan)
    for c in np.flatnonzero(np.diff(offsets)):
        members = slice(offsets[c], offsets[c + 1])
        centers[c] = fractions[members] @ packed.rows[members]
        dispersions[c] = (
            fractions[members]
            @ compute_distances(packed.distance_kernel, packed.rows[members], centers[c : c + 1])[:, 0]
        )

    def process_range(span: tuple[int, int]) -> None:
        means.update(
            span[0], 0, compute_distances(packed.distance_kernel, packed.rows[slice(*span)], centers) + dispersions
        )

    context.map(process_range, split_range(len(fractions), max(BATCH_SIZE, (1 << 17) // k)), "measuring distances")


def _compute_means_from_sorted_columns(
    rows: Array, fractions: Array, offsets: Array, means: MeanDistances, context: ExecutionContext
) -> None:
    """In a sorted column, the sum of abs(x − y) over a cluster follows from prefix sums."""
    n, k = len(rows), len(offsets) - 1
    column_ranges = split_range(rows.shape[1], -(-rows.shape[1] // 4))

    def sum_columns(columns: tuple[int, int], first_cluster: int, end_cluster: int) -> Array:
        table = np.zeros((n, end_cluster - first_cluster))
        for j in range(*columns):
            context.cancellation.raise_if_cancelled()
            column = np.ascontiguousarray(rows[:, j])
            _add_column_distances(column, np.argsort(column), fractions, means.labels, first_cluster, table)
        return table

    for first_cluster, end_cluster in split_range(k, max(1, _MAX_TABLE_SIZE // n)):
        context.report_progress("measuring distances", first_cluster / k)
        table = sum(context.map(lambda columns: sum_columns(columns, first_cluster, end_cluster), column_ranges))  # noqa: B023
        means.update(0, first_cluster, np.where(np.diff(offsets[first_cluster : end_cluster + 1]) > 0, table, np.nan))


@kernel
def _add_column_distances(
    column: Array, order: Array, fractions: Array, labels: Array, first_cluster: int, table: Array
) -> None:
    """table[i, c] += weighted mean of abs(column[i] − column[j]) over points j of cluster first_cluster + c.

    column, fractions: float64 (n,). order (sorts column), labels: integer (n,). table: float64 (n,
    clusters).
    """
    n, cluster_count = table.shape
    for is_reversed in range(2):
        cumulative_weights, distance_sums = np.zeros(cluster_count), np.zeros(cluster_count)
        previous = column[order[n - 1 if is_reversed else 0]]
        for step in range(n):
            i = np.uintp(order[n - 1 - step if is_reversed else step])
            increment, previous = abs(column[i] - previous), column[i]
            for c in range(cluster_count):
                distance_sums[c] += increment * cumulative_weights[c]
                table[i, c] += distance_sums[c]
            if 0 <= labels[i] - first_cluster < cluster_count:
                cumulative_weights[labels[i] - first_cluster] += fractions[i]


@reduction_kernel
def _add_distance_sums(
    distance_kernel: DistanceKernel,
    rows: Array,
    row_fractions: Array,
    panels: Array,
    fractions: Array,
    boundaries: Array,
    table: Array,
    column_sums: Array,
    cancel_flag: Array,
) -> None:
    """table[i, c] += Σ fractions[j] × distance(rows[i], j) over points j in boundaries[c]..boundaries[c +
    1].

    Unless `row_fractions` is empty, column_sums[j] += Σ row_fractions[i] × distance(rows[i], boundaries[0] + j).
    rows: float64 (m, p). boundaries: integer (clusters + 1,). table: float64 (m, clusters).
    """
    tile, first_cluster = np.empty((BATCH_SIZE // 2, _TILE_WIDTH)), 0
    for tile_start in range(boundaries[0] // LANES * LANES, boundaries[-1], _TILE_WIDTH):
        if cancel_flag[0]:
            return
        start, stop = max(tile_start, boundaries[0]), min(tile_start + _TILE_WIDTH, boundaries[-1])
        while boundaries[first_cluster + 1] <= start:
            first_cluster += 1
        for row_start in range(0, len(rows), len(tile)):
            batch = rows[row_start : row_start + len(tile)]
            fill_distances(
                distance_kernel, batch, panels[tile_start // LANES : (tile_start + _TILE_WIDTH) // LANES], tile
            )
            c = first_cluster
            while c < len(boundaries) - 1 and boundaries[c] < stop:
                segment_start, segment_stop = max(boundaries[c], start), min(boundaries[c + 1], stop)
                weights, offset = fractions[segment_start:segment_stop], np.uintp(segment_start - tile_start)
                for i in range(len(batch)):
                    total = 0.0
                    for j in range(len(weights)):
                        total += weights[j] * tile[i, offset + np.uintp(j)]
                    table[row_start + i, c] += total
                c += 1
            if len(row_fractions):
                tile_sums = column_sums[start - boundaries[0] : stop - boundaries[0]]
                offset = np.uintp(start - tile_start)
                for i in range(len(batch)):
                    weight = row_fractions[row_start + i]
                    for j in range(len(tile_sums)):
                        tile_sums[j] += weight * tile[i, offset + np.uintp(j)]


@kernel
def _compute_widths(within_mean: Array, neighbor_mean: Array, cluster_row_counts: Array) -> Array:
    """All arrays are float64 (m,). The width is NaN where there is no other cluster."""
    widths = np.zeros(len(within_mean))
    for i in range(len(widths)):
        n = cluster_row_counts[i]
        within = within_mean[i] * n / max(n - 1, 1.0)
        denominator = max(within, neighbor_mean[i])
        if neighbor_mean[i] == np.inf:
            widths[i] = np.nan
        elif n > 1 and denominator > 0:
            widths[i] = (neighbor_mean[i] - within) / denominator
    return widths


@kernel
def _update_means(
    means: Array, first_cluster: int, labels: Array, within_mean: Array, neighbor_mean: Array, neighbor: Array
) -> None:
    """means: float64 (m, clusters). within_mean, neighbor_mean: float64 (m,). labels, neighbor: integer (m,)."""
    for i in range(len(labels)):
        for c in range(means.shape[1]):
            if first_cluster + c == labels[i]:
                within_mean[i] = means[i, c]
            elif means[i, c] < neighbor_mean[i] * (1.0 - TIE_TOLERANCE):
                neighbor_mean[i], neighbor[i] = means[i, c], first_cluster + c
