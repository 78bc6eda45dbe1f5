"""Distances between clusters, computed from their points without a distance matrix.

Complete linkage is the maximum point distance. Average linkage is the mean, weighted by each point's
fraction of its cluster. Ward's is that mean minus both clusters' spreads, times 2 wa wb / (wa + wb).
These equal the Lance–Williams recurrence for any dissimilarity.
"""

from typing import NamedTuple

import numpy as np

from duckclust.algorithms.hierarchy.linkages import COMPLETE, WARD, LinkageRule
from duckclust.distances.points import BATCH_SIZE, PackedPoints
from duckclust.distances.tiles import DistanceKernel, fill_distances, pad_to_lanes
from duckclust.runtime.arrays import Array
from duckclust.runtime.jit import inner_kernel
from duckclust.simd.lanes import LANES
from duckclust.simd.registers import broadcast_scalar, load_lanes, max_lanes, multiply_add, store_lanes

TILE_WIDTH = 512  # points per distance tile


class Clusters(NamedTuple):
    """Points in cluster order."""

    distance_kernel: DistanceKernel
    rows: Array
    panels: Array
    fractions: Array  # per point
    labels: Array  # per point
    starts: Array  # offsets into the points, [cluster count + 1]
    weight: Array  # per cluster
    spread: Array  # per cluster: half the mean distance within it

    @classmethod
    def from_singletons(cls, packed: PackedPoints) -> Clusters:
        n = len(packed.rows)
        layout = np.ones(n), np.arange(n), np.arange(n + 1)
        return cls(packed.distance_kernel, packed.rows, packed.panels, *layout, packed.weights, np.zeros(n))

    def split_batches(self) -> list[tuple[int, int]]:
        """Cluster index ranges of about BATCH_SIZE points each."""
        boundaries = [*np.unique(self.labels[::BATCH_SIZE]).tolist(), len(self.weight)]
        return [(boundaries[i], boundaries[i + 1]) for i in range(len(boundaries) - 1)]


@inner_kernel
def find_block_end(clusters: Clusters, first: int) -> int:
    """The end of the cluster range that starts at `first` and has about TILE_WIDTH points."""
    point = clusters.starts[first] // LANES * LANES + TILE_WIDTH
    if point >= len(clusters.labels):
        return len(clusters.weight)
    return max(first + 1, clusters.labels[point])


@inner_kernel
def compute_linkage_distances(
    rule: LinkageRule, a: Clusters, a0: int, a1: int, b: Clusters, b0: int, b1: int, out: Array, tile: Array
) -> None:
    """out[i, j] = the distance between clusters a0 + i of `a` and b0 + j of `b`.

    `tile` is scratch, of any size. Only `a` needs rows, and only `b` panels.
    """
    reduce_point_distances(rule, a, a0, a1, b, b0, b1, out, tile)
    weights, spreads = b.weight[b0:b1], b.spread[b0:b1]
    for i in range(a1 - a0 if rule.family == WARD else 0):
        w, s = a.weight[a0 + i], a.spread[a0 + i]
        for j in range(b1 - b0):
            out[i, j] = compute_ward_distance(out[i, j], s + spreads[j], w, weights[j])


@inner_kernel
def compute_ward_distance(mean: float, spreads: float, wa: float, wb: float) -> float:
    return (mean - spreads if mean > spreads else 0.0) * (2 * (wa * wb) / (wa + wb))


@inner_kernel
def reduce_point_distances(
    rule: LinkageRule, a: Clusters, a0: int, a1: int, b: Clusters, b0: int, b1: int, out: Array, tile: Array
) -> None:
    """Like `compute_linkage_distances`, but Ward's distances are left as means."""
    use_max = rule.family == COMPLETE
    first_point, end_point = b.starts[b0], b.starts[b1]
    all_singletons = end_point - first_point == b1 - b0
    points = a.rows[a.starts[a0] : a.starts[a1]]
    aligned = first_point % LANES == 0 and pad_to_lanes(b1 - b0) <= out.shape[1]
    if all_singletons and aligned and len(points) == a1 - a0 and not rule.squared:
        fill_distances(
            a.distance_kernel, points, b.panels[first_point // LANES : pad_to_lanes(end_point) // LANES], out
        )
        return
    for i in range(0 if all_singletons else a1 - a0):
        out[i, : b1 - b0].fill(0.0)
    for p0 in range(first_point // LANES * LANES, end_point, tile.shape[1]):
        start, end = max(p0, first_point), min(p0 + tile.shape[1], end_point)
        panels = b.panels[p0 // LANES : (end + LANES - 1) // LANES]
        fractions, labels = b.fractions[start:end], b.labels[start:end]
        for r0 in range(a.starts[a0], a.starts[a1], len(tile)):
            r1 = min(r0 + len(tile), a.starts[a1])
            fill_distances(a.distance_kernel, a.rows[r0:r1], panels, tile)
            for r in range(r0, r1):
                cluster, distances = a.labels[r], tile[r - r0, start - p0 : end - p0]
                if all_singletons:
                    sums = out[cluster - a0, start - first_point : end - first_point]
                    _accumulate_row(rule, sums, distances, a.fractions[r], r == a.starts[cluster])
                    continue
                first_row = max(a.starts[cluster], r0)
                sums = tile[first_row - r0, start - p0 : end - p0]
                _accumulate_row(rule, sums, distances, a.fractions[r], r == first_row)
                if r + 1 == min(a.starts[cluster + 1], r1):
                    _scatter_to_clusters(out[cluster - a0], sums, fractions, labels, b0, use_max)


@inner_kernel
def _accumulate_row(rule: LinkageRule, sums: Array, distances: Array, fraction: float, overwrite: bool) -> None:
    for j in range(0, len(distances), LANES):
        x, previous = load_lanes(distances, j, 0.0), broadcast_scalar(0.0) if overwrite else load_lanes(sums, j, 0.0)
        x = x * x if rule.squared else x
        store_lanes(sums, j, max_lanes(x, previous) if rule.family == COMPLETE else multiply_add(previous, fraction, x))


@inner_kernel
def _scatter_to_clusters(out: Array, distances: Array, fractions: Array, labels: Array, b0: int, use_max: bool) -> None:
    if use_max:
        for j in range(len(distances)):
            c = np.uintp(labels[j] - b0)
            out[c] = distances[j] if distances[j] > out[c] else out[c]
    else:
        for j in range(len(distances)):
            out[np.uintp(labels[j] - b0)] += fractions[j] * distances[j]
