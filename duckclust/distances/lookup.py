"""Distances that are read from a square matrix. A point is its index in the matrix."""

from functools import cache
from typing import Any

import numpy as np

from duckclust.distances.blocks import Block
from duckclust.distances.codegen import POWER_INDEX, TABLE_OFFSET, TILE_SIGNATURE
from duckclust.distances.points import BATCH_SIZE, Points
from duckclust.distances.tiles import DistanceKernel
from duckclust.runtime.arrays import Array, split_range
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.jit import compile_callback
from duckclust.simd.lanes import LANES

_MIN_LOOKUP_COLUMNS = 256  # column count from which a lookup is faster than recomputing the distance


def allocate_lookup_kernel(point_count: int) -> tuple[DistanceKernel, Array]:
    """Return a lookup kernel and the square matrix that it reads, for the caller to fill."""
    params = np.zeros(TABLE_OFFSET + point_count * point_count)
    params[POWER_INDEX] = point_count
    matrix = params[TABLE_OFFSET:].reshape(point_count, point_count)
    return DistanceKernel(_compile_lookup_tile().address, params), matrix


def make_lookup_kernel(matrix: Array) -> DistanceKernel:
    distance_kernel, table = allocate_lookup_kernel(len(matrix))
    table[:] = matrix
    return distance_kernel


def tabulate_distances(points: Points, context: ExecutionContext) -> Points:
    """Return `points` backed by a precomputed matrix, if the rows are wide and the matrix fits in memory."""
    point_count, column_count = points.point_count, points.column_count
    if column_count < _MIN_LOOKUP_COLUMNS or not context.memory.fits(
        16 * point_count * (point_count + 2 * column_count)
    ):
        return points
    packed, (distance_kernel, table) = points.pack_rows(context), allocate_lookup_kernel(point_count)

    def fill_strip(row_range: tuple[int, int]) -> None:
        start, stop = row_range
        table[start:stop, start:] = packed.compute_strip(start, stop)
        table[stop:, start:stop] = table[start:stop, stop:].T

    context.map(fill_strip, split_range(point_count, BATCH_SIZE), "measuring distances")
    index_rows = make_index_rows(point_count)
    blocks = [
        Block.from_values(index_rows[block_slice], block.weights, block.row_counts)
        for block, block_slice in points.block_slices
    ]
    return Points(blocks, distance_kernel, "precomputed", "precomputed", False)


def make_index_rows(point_count: int) -> Array:
    """Return float64[point, 1] rows that hold each point's index in the matrix."""
    return np.arange(point_count, dtype=np.float64)[:, None]


@cache
def _compile_lookup_tile() -> Any:
    return compile_callback(_look_up_tile, TILE_SIGNATURE)


def _look_up_tile(
    rows: Any, row_count: int, panels: Any, panel_count: int, width: int, params: Any, out: Any, stride: int
) -> None:
    for i in range(row_count):
        start = TABLE_OFFSET + int(rows[i]) * int(params[POWER_INDEX])
        for j in range(panel_count * LANES):
            out[i * stride + j] = params[start + int(panels[j])]
