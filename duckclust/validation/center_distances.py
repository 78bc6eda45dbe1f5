"""Statistics of the distances from points to cluster centers."""

import numpy as np

from duckclust.distances.blocks import Block, load_rows
from duckclust.distances.points import BATCH_SIZE, Points
from duckclust.distances.tiles import DistanceKernel, fill_distances, pack_panels, pad_to_lanes
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.jit import kernel


def aggregate_center_distances(points: Points, labels: Array, centers: Array, context: ExecutionContext) -> Array:
    """(2, k): per cluster, the weighted sum and the maximum of its points' distances to its center."""
    panels = pack_panels(np.ascontiguousarray(centers))

    def process_block(span: tuple[Block, slice]) -> Array:
        return _aggregate_block_distances(points.distance_kernel, span[0], labels[span[1]], panels, len(centers))

    block_results = np.array(context.map(process_block, points.block_slices))
    return np.array([block_results[:, 0].sum(axis=0), block_results[:, 1].max(axis=0)])


@kernel
def _aggregate_block_distances(
    distance_kernel: DistanceKernel, block: Block, labels: Array, panels: Array, k: int
) -> Array:
    """labels: integer (block rows,). panels: the k packed centers. Returns float64 (2, k): sums and maxima."""
    result = np.zeros((2, k))
    rows, tile = np.empty((BATCH_SIZE, len(block.shift))), np.empty((BATCH_SIZE, pad_to_lanes(k)))
    for start in range(0, len(labels), BATCH_SIZE):
        row_count = load_rows(block, start, rows)
        fill_distances(distance_kernel, rows[:row_count], panels, tile)
        for i in range(row_count):
            c = np.uintp(labels[start + i])
            result[0, c] += block.weights[start + i] * tile[i, c]
            result[1, c] = max(result[1, c], tile[i, c])
    return result


@kernel
def compute_densities(
    distance_kernel: DistanceKernel, rows: Array, weights: Array, labels: Array, centers: Array, radius: float
) -> Array:
    """Return float64 (k, 2k): the weight of cluster c's rows within `radius` of center d at [c, d], and of the
    midpoint of centers c and d at [c, k + d].

    rows: float64 (n, p). weights: float64 (n,). labels: integer (n,). centers: float64 (k, p).
    """
    k, column_count = centers.shape
    densities, targets = np.zeros((k, 2 * k)), np.empty((2 * k, column_count))
    tile = np.empty((1, pad_to_lanes(2 * k)))
    for c in range(k):
        for d in range(k):
            for j in range(column_count):
                targets[d, j], targets[k + d, j] = centers[d, j], (centers[d, j] + centers[c, j]) / 2
        panels = pack_panels(targets)
        for i in range(len(rows)):
            if labels[i] == c:
                fill_distances(distance_kernel, rows[i : i + 1], panels, tile)
                for target in range(2 * k):
                    densities[c, target] += weights[i] if tile[0, target] <= radius else 0.0
    return densities
