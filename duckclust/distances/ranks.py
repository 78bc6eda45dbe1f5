"""Spearman's and Kendall's distances, over the columns observed in both rows of each pair.

Rows hold zero-based dense ranks, and the table in params holds a weight per column.
"""

from functools import cache
from typing import Any

import numpy as np
from numba import carray

from duckclust.distances.codegen import TABLE_OFFSET, TILE_SIGNATURE, UNDEFINED_INDEX
from duckclust.distances.formulas import PERFECT_CORRELATION
from duckclust.distances.kendall import fill_kendall_tau
from duckclust.runtime.arrays import Array
from duckclust.runtime.jit import compile_callback, inner_kernel, kernel
from duckclust.simd.lanes import LANES

_MAX_BITSET_COLUMNS = 150  # up to this width, SIMD over all column pairs is faster than sorting


@cache
def compile_rank_tile(formula_name: str) -> Any:
    function = _compute_kendall_tile if formula_name == "kendall" else _compute_spearman_tile
    return compile_callback(function, TILE_SIGNATURE)


def _compute_spearman_tile(
    row_data: Any, row_count: int, panel_data: Any, panel_count: int, width: int, params: Any, out: Any, stride: int
) -> None:
    rows, panels = carray(row_data, (row_count, width)), carray(panel_data, (panel_count, width, LANES))
    _fill_rank_distances(False, rows, panels, carray(params, TABLE_OFFSET + width), carray(out, (row_count, stride)))


def _compute_kendall_tile(
    row_data: Any, row_count: int, panel_data: Any, panel_count: int, width: int, params: Any, out: Any, stride: int
) -> None:
    rows, panels = carray(row_data, (row_count, width)), carray(panel_data, (panel_count, width, LANES))
    _fill_rank_distances(True, rows, panels, carray(params, TABLE_OFFSET + width), carray(out, (row_count, stride)))


@kernel
def _fill_rank_distances(is_kendall: bool, rows: Array, panels: Array, params: Array, out: Array) -> None:
    """Set out[i, j] to 1 − the correlation of rows[i, column] and packed row j of panels[panel, column, lane]."""
    weights = params[TABLE_OFFSET:]
    if is_kendall and len(weights) <= _MAX_BITSET_COLUMNS and weights.min() == weights.max():
        fill_kendall_tau(rows, panels, out)
    else:
        _correlate_by_sorting(is_kendall, rows, panels, weights, out)
    for i in range(len(rows)):
        for j in range(len(panels) * LANES):
            r = np.sign(out[i, j]) if abs(out[i, j]) > PERFECT_CORRELATION else out[i, j]
            out[i, j] = params[UNDEFINED_INDEX] if np.isnan(r) else 1.0 - r


@kernel
def _correlate_by_sorting(is_kendall: bool, rows: Array, panels: Array, weights: Array, out: Array) -> None:
    width = rows.shape[1]
    codes_b = np.empty((len(panels) * LANES, width), np.int32)
    level_counts_b = np.empty(len(codes_b), np.int64)
    for j in range(len(codes_b)):
        level_counts_b[j] = _encode_ranks(panels[j // LANES, :, j % LANES], codes_b[j])
    codes_a, order = np.empty(width, np.int32), np.empty(width, np.int32)
    scratch_a, scratch_b = np.empty(width + 2), np.empty(width + 2)
    for i in range(len(rows)):
        level_count_a = _encode_ranks(rows[i, :], codes_a)
        column_order = _argsort_observed(codes_a, level_count_a, order)
        for j in range(len(codes_b)):
            if is_kendall:
                r = _compute_tau(
                    codes_a, codes_b[j], column_order, weights, scratch_a, scratch_b[: level_counts_b[j] + 1]
                )
            else:
                r = _compute_rho(
                    codes_a,
                    codes_b[j],
                    column_order,
                    weights,
                    scratch_a[:level_count_a],
                    scratch_b[: level_counts_b[j]],
                )
            out[i, j] = r


@inner_kernel
def _encode_ranks(row: Array, codes: Array) -> int:
    """Convert row[column] to int32 codes[column], with −1 for missing. Return the number of levels."""
    level_count = 0
    for j in range(len(row)):
        codes[j] = -1 if np.isnan(row[j]) else int(row[j])
        level_count = max(level_count, codes[j] + 1)
    return level_count


@kernel
def _argsort_observed(codes: Array, level_count: int, order: Array) -> Array:
    """Return the observed columns by ascending rank, as a prefix of int32 order[column] (counting sort)."""
    offsets = np.zeros(level_count + 2, np.int64)
    for code in codes:
        offsets[code + 2] += code >= 0
    for level in range(1, level_count + 2):
        offsets[level] += offsets[level - 1]
    for j in range(len(codes)):
        if codes[j] >= 0:
            order[offsets[codes[j] + 1]] = j
            offsets[codes[j] + 1] += 1
    return order[: offsets[level_count + 1]]


@inner_kernel
def _compute_rho(a: Array, b: Array, column_order: Array, weights: Array, rank_a: Array, rank_b: Array) -> float:
    rank_a.fill(0.0)
    rank_b.fill(0.0)
    total = 0.0
    for j in column_order:
        if b[j] >= 0:
            rank_a[a[j]] += weights[j]
            rank_b[b[j]] += weights[j]
            total += weights[j]
    squares = _compute_midranks(rank_a, total) * _compute_midranks(rank_b, total)
    product = 0.0
    for j in column_order:
        if b[j] >= 0:
            product += weights[j] * (rank_a[a[j]] * rank_b[b[j]])
    return product / np.sqrt(squares) if squares > 0 else np.nan


@inner_kernel
def _compute_midranks(level_weights: Array, total: float) -> float:
    """Replace level_weights[level] by centered mid-ranks. Return their weighted sum of squares."""
    weight_below = squares = 0.0
    for level in range(len(level_weights)):
        level_weight = level_weights[level]
        level_weights[level] = weight_below + (level_weight - total) / 2
        squares += level_weight * level_weights[level] ** 2
        weight_below += level_weight
    return squares


@inner_kernel
def _compute_tau(a: Array, b: Array, column_order: Array, weights: Array, level_weights: Array, tree: Array) -> float:
    """Return tau-b in O(width log width): scan by the ranks of `a`, with a Fenwick tree over the ranks of `b`."""
    level_weights[: len(tree)].fill(0.0)
    tree.fill(0.0)
    inserted_weight = net_concordance = untied_a = 0.0
    start = 0
    for position in range(len(column_order) + 1):
        if position == len(column_order) or a[column_order[position]] != a[column_order[start]]:
            for j in column_order[start:position]:
                if b[j] >= 0:
                    inserted_weight += weights[j]
                    level_weights[b[j]] += weights[j]
                    node = b[j] + 1
                    while node < len(tree):
                        tree[node] += weights[j]
                        node += node & -node
            start = position
        if position < len(column_order) and b[column_order[position]] >= 0:
            j = column_order[position]
            weight_below, node = 0.0, np.int64(b[j])
            while node > 0:
                weight_below += tree[node]
                node -= node & -node
            net_concordance += weights[j] * (2 * weight_below + level_weights[b[j]] - inserted_weight)
            untied_a += weights[j] * inserted_weight
    untied_b = weight_below = 0.0
    for level in range(len(tree) - 1):
        untied_b += level_weights[level] * weight_below
        weight_below += level_weights[level]
    return net_concordance / np.sqrt(untied_a * untied_b) if untied_a * untied_b > 0 else np.nan
