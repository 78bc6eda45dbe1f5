"""Gower and Hamming distances with a weight for each column: Σ weight × term / Σ weight (Gower 1971)."""

from functools import cache
from typing import Any

import numpy as np
from numba import carray

from duckclust.distances.codegen import POWER_INDEX, TABLE_OFFSET, TILE_SIGNATURE, UNDEFINED_INDEX, compile_tile
from duckclust.distances.tiles import DistanceKernel, invoke_tile
from duckclust.runtime.arrays import Array
from duckclust.runtime.jit import compile_callback
from duckclust.simd.lanes import LANES


def make_weighted_mean_kernel(formula: str, weights: Array) -> DistanceKernel:
    """`formula` has one term. Undefined pairs have distance NaN."""
    params = np.concatenate([np.zeros(TABLE_OFFSET), weights])
    # The formula has no power, so that slot holds the address of its partial tile, which is below 2^53.
    params[UNDEFINED_INDEX], params[POWER_INDEX] = np.nan, compile_tile(formula, True, partial=True).address
    return DistanceKernel(_compile_weighted_mean_tile().address, params)


@cache
def _compile_weighted_mean_tile() -> Any:
    return compile_callback(_compute_weighted_mean_tile, TILE_SIGNATURE)


def _compute_weighted_mean_tile(
    rows: Any, row_count: int, panels: Any, panel_count: int, width: int, params: Any, out: Any, stride: int
) -> None:
    """The arguments are those of TILE_SIGNATURE."""
    partial_kernel = DistanceKernel(int(params[POWER_INDEX]), carray(params, TABLE_OFFSET + width))
    sums = np.empty((2 * row_count, panel_count * LANES))  # The weighted terms, then the observed weights.
    invoke_tile(partial_kernel, carray(rows, (row_count, width)), carray(panels, (panel_count, width, LANES)), sums, 0)
    undefined_distance = params[UNDEFINED_INDEX]
    for i in range(row_count):
        for j in range(panel_count * LANES):
            weight = sums[row_count + i, j]
            out[i * stride + j] = sums[i, j] / weight if weight > 0 else undefined_distance
