"""Weighted sums, means and scatter matrices over observed values."""

import numpy as np

from duckclust.distances.blocks import Block, load_rows
from duckclust.distances.points import BATCH_SIZE, Points
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.jit import inner_kernel, kernel
from duckclust.simd.lanes import LANES
from duckclust.simd.registers import load_lanes, select_lanes, store_lanes


def compute_cluster_sums(points: Points, labels: Array | None, k: int, context: ExecutionContext) -> Array:
    """Return sums[2, cluster, column]: Σ weight × value, then Σ weight. `labels` of None means one cluster."""

    def sum_block(block_and_slice: tuple[Block, slice]) -> Array:
        block, block_slice = block_and_slice
        sums = np.zeros((2, k, points.column_count))
        _add_block(block, np.zeros(len(block.weights), np.int32) if labels is None else labels[block_slice], sums)
        return sums

    return sum(context.map_lazily(sum_block, points.block_slices), np.zeros((2, k, points.column_count)))


def compute_means(sums: Array, fill_value: Array | float) -> Array:
    """Return means[cluster, column], with `fill_value` where a cluster has no observed value."""
    observed_mask = sums[1] > 1e-14 * sums[1].max()  # ignore the rounding residue of incremental updates
    return np.where(observed_mask, sums[0] / np.where(observed_mask, sums[1], 1.0), fill_value)


def compute_grand_mean(points: Points, context: ExecutionContext) -> Array:
    return compute_means(compute_cluster_sums(points, None, 1, context), 0.0)[0]


def compute_scatter_matrix(
    blocks: list[Block], center: Array | float, context: ExecutionContext, has_missing: bool = False
) -> Array:
    """Return Σ weight × (row − center)(row − center)'. With `has_missing`, scale each entry to the total weight."""
    width = len(blocks[0].shift)
    context.memory.require(80 * context.executor.thread_count * width**2, "the covariance matrix", "Use fewer columns")

    def compute_products(block: Block) -> Array:
        rows = block.load_coordinates()
        rows -= center
        rows *= (root_weights := np.sqrt(block.weights)[:, None])
        matrices = [np.nan_to_num(rows), (rows == rows) * root_weights] if has_missing else [rows]
        return np.array([matrix.T @ matrix for matrix in matrices])

    sums = sum(context.map_lazily(compute_products, blocks), np.zeros((1 + has_missing, width, width)))
    if has_missing:
        sums[0] *= sum(block.weights.sum() for block in blocks) / np.maximum(sums[1], 1e-300)
    return sums[0]


@inner_kernel
def add_row(sums: Array, cluster: int, row: Array, weight: float) -> None:
    """Add row[column] to float64 sums[2, cluster, column]. A negative `weight` removes it."""
    c = np.uintp(cluster)
    for j in range(0, len(row), LANES):
        x = load_lanes(row, j, np.nan)
        store_lanes(sums[0, c], j, load_lanes(sums[0, c], j, 0.0) + select_lanes(x == x, weight * x, 0.0))
        store_lanes(sums[1, c], j, load_lanes(sums[1, c], j, 0.0) + select_lanes(x == x, weight, 0.0))


@kernel
def _add_block(block: Block, labels: Array, sums: Array) -> None:
    rows = np.empty((BATCH_SIZE, len(block.shift)))
    for start in range(0, len(labels), BATCH_SIZE):
        row_count = load_rows(block, start, rows)
        for i in range(row_count):
            add_row(sums, labels[start + i], rows[i], block.weights[start + i])
