"""Clustering of columns: each column is a point, and each row a weighted dimension.

Distances are accumulated block by block, without transposing the table in memory. Only rank metrics,
and k-means with missing values or medians, load entire columns.
"""

import numpy as np

from duckclust.algorithms.mds.classical import embed_distance_matrix
from duckclust.dataset.precomputed import find_first_duplicates
from duckclust.distances import lookup, metrics
from duckclust.distances.blocks import Block, gather_rows
from duckclust.distances.codegen import POWER_INDEX, TABLE_OFFSET, compile_tile
from duckclust.distances.formulas import FORMULAS, PairTotals, add_rescaled, select_stable_formula
from duckclust.distances.points import Points
from duckclust.distances.tiles import DistanceKernel, compute_distances, invoke_tile, pad_to_lanes
from duckclust.preprocessing.preprocessor import Preprocessor
from duckclust.preprocessing.rounding import is_rounding_error
from duckclust.runtime.arrays import Array, concatenate_arrays, split_range
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.jit import kernel
from duckclust.simd.lanes import LANES
from duckclust.stats.moments import compute_moments

_BATCH_ROWS = 256


def build_column_points(
    blocks: list[Block],
    preprocessor: Preprocessor,
    label: Array | None,
    needs_coordinates: bool,
    context: ExecutionContext,
) -> tuple[Points, Array] | None:
    """The columns as points, and each column's point index or −1. None if no column is usable.

    `needs_coordinates` is for methods that compute means.
    """
    options, moments = preprocessor.options, compute_moments(blocks, context)
    usable_mask = moments.row_count > 0
    if options.metric_traits.is_centered:
        usable_mask &= ~is_rounding_error(moments.minimum, moments.maximum) & (preprocessor.factor > 0)
        blocks = [block._replace(shift=np.nan_to_num(moments.mean)) for block in blocks]
    elif options.metric_traits.is_angular:
        usable_mask &= ((moments.minimum != preprocessor.shift) | (moments.maximum != preprocessor.shift)) & (
            preprocessor.factor > 0
        )
    columns = np.flatnonzero(usable_mask if label is None else usable_mask & (label >= 0))
    if not len(columns):
        return None
    column_count = len(columns)
    context.memory.require(
        80 * context.executor.thread_count * column_count**2, f"comparing {column_count:,} columns", "Use fewer columns"
    )
    compute_matrix = _compute_rank_distances if options.metric_traits.is_ranked else _compute_summed_distances
    matrix = compute_matrix(blocks, columns, preprocessor, context)
    np.fill_diagonal(matrix, 0.0)
    defined_distances = matrix[np.tri(column_count, k=-1, dtype=bool) & ~np.isnan(matrix)]
    matrix = np.nan_to_num(matrix, nan=defined_distances.mean() if len(defined_distances) else 1.0)

    duplicate_keys = find_first_duplicates(matrix) * (1 if label is None else label.max() + 1)
    _, first_indices, inverse, row_counts = np.unique(
        duplicate_keys if label is None else duplicate_keys + label[columns], True, True, True
    )
    point_indices = np.full(len(usable_mask), -1)
    point_indices[columns] = inverse
    matrix, weight = matrix[np.ix_(first_indices, first_indices)], row_counts.astype(np.float64)
    if not needs_coordinates:
        block = Block.from_values(lookup.make_index_rows(len(first_indices)), weight, row_counts)
        return Points([block], lookup.make_lookup_kernel(matrix), "precomputed", "precomputed", False), point_indices
    values, metric = _compute_coordinates(blocks, columns[first_indices], matrix, preprocessor, context)
    formula = metrics.select_formula(metric, preprocessor.has_missing)
    distance_kernel = metrics.set_undefined_distance(
        metrics.make_distance_kernel(formula, preprocessor.has_missing, values.shape[1]), 1.0
    )
    block = Block.from_values(metrics.embed_rows(metric, values, preprocessor.has_missing), weight, row_counts)
    return Points([block], distance_kernel, metric, formula, preprocessor.has_missing), point_indices


def _compute_summed_distances(
    blocks: list[Block], columns: Array, preprocessor: Preprocessor, context: ExecutionContext
) -> Array:
    p, column_count = preprocessor.options.p, len(columns)
    formula_name = select_stable_formula(preprocessor.options.metric, p)
    if not preprocessor.has_missing and preprocessor.options.metric_traits.is_angular:
        # Without missing values, the inner products of the (centered) columns suffice.
        products = _compute_pair_sums("products", blocks, columns, preprocessor, context)[0]
        norms = np.sqrt(products.diagonal())
        similarity = np.clip(products / np.outer(norms, norms), -1.0, 1.0)
        return 1.0 - (np.abs(similarity) if formula_name == "abscorrelation" else similarity)
    *sums, observed_weight = _compute_pair_sums(formula_name, blocks, columns, preprocessor, context)
    total_weight = sum(block.weights.sum() for block in blocks)
    with np.errstate(all="ignore"):
        matrix = FORMULAS[formula_name].compute_distance(
            PairTotals(tuple(sums), observed_weight, total_weight / observed_weight, total_weight, p)
        )
    matrix = np.where(observed_weight > 0, matrix, np.nan)
    return np.where(np.tri(column_count, dtype=bool), matrix, matrix.T)


def _compute_pair_sums(
    formula_name: str, blocks: list[Block], columns: Array, preprocessor: Preprocessor, context: ExecutionContext
) -> Array:
    """float64[sums + 1, columns, columns]: a formula's sums over all rows, then the observed weight."""
    formula, column_count = FORMULAS[formula_name], len(columns)
    address = compile_tile(formula_name, preprocessor.has_missing, partial=True).address
    plane_count = len(formula.compute_terms(*np.ones(3))) + 1
    max_plane_count = plane_count - 1 if formula.reduces_by_max else 0
    p, rescaled = preprocessor.options.p, formula.is_rescaled

    def sum_block(block: Block) -> Array:
        total = np.zeros((plane_count, column_count, pad_to_lanes(column_count)))
        _accumulate_pair_sums(address, p, block, columns, max_plane_count, rescaled, total, context.cancellation.flag)
        return total

    total = np.zeros((plane_count, column_count, pad_to_lanes(column_count)))
    for block_total in context.map_lazily(sum_block, blocks, "comparing columns"):
        if rescaled:
            with np.errstate(invalid="ignore"):
                total[:2] = add_rescaled(total[0], total[1], block_total[0], block_total[1], p)
            total[2] += block_total[2]
            continue
        np.maximum(total[:max_plane_count], block_total[:max_plane_count], out=total[:max_plane_count])
        total[max_plane_count:] += block_total[max_plane_count:]
    total = total[:, :, :column_count]
    if not preprocessor.has_missing:
        total[-1] = sum(block.weights.sum() for block in blocks)
    return np.where(np.tri(column_count, dtype=bool), total, total.transpose(0, 2, 1))


@kernel
def _accumulate_pair_sums(
    address: int, p: float, block: Block, columns: Array, max_plane_count: int, rescaled: bool,
    total: Array, cancel_flag: Array,
) -> None:  # fmt: skip
    """Add a block's sums to `total`, float64[planes, columns, padded columns], for the pairs a ≥ b."""
    plane_count, column_count, stride = total.shape
    params = np.zeros(TABLE_OFFSET + _BATCH_ROWS)
    params[POWER_INDEX] = p
    row_indices, loaded = np.empty(_BATCH_ROWS, np.int64), np.empty((_BATCH_ROWS, len(block.shift)))
    rows, panels = (np.zeros((stride, _BATCH_ROWS)), np.zeros((stride // LANES, _BATCH_ROWS, LANES)))
    out = np.zeros((plane_count * LANES, stride))
    for start in range(0, len(block.weights), _BATCH_ROWS):
        if cancel_flag[0]:
            return
        batch_size = min(_BATCH_ROWS, len(block.weights) - start)
        for i in range(_BATCH_ROWS):  # Pad the last batch by repeating a row with weight 0.
            row_indices[i] = start + min(i, batch_size - 1)
            params[TABLE_OFFSET + i] = block.weights[start + i] if i < batch_size else 0.0
        gather_rows(block, row_indices, loaded)
        for a in range(column_count):
            j, panel, lane = np.uintp(columns[a]), np.uintp(a // LANES), np.uintp(a % LANES)
            for i in range(_BATCH_ROWS):
                rows[a, i] = panels[panel, i, lane] = loaded[i, j]
        for tile_start in range(0, column_count, LANES):
            invoke_tile(
                DistanceKernel(address, params),
                rows[tile_start : tile_start + LANES],
                panels[: tile_start // LANES + 1],
                out,
                0,
            )
            for a in range(tile_start, min(tile_start + LANES, column_count) if rescaled else tile_start):
                for b in range(a + 1):  # `add_rescaled`, for one pair
                    old, new = total[0, a, b], out[a - tile_start, b]
                    total[0, a, b] = largest = max(old, new)
                    if largest > 0:
                        total[1, a, b] *= (old / largest) ** p
                        total[1, a, b] += out[LANES + a - tile_start, b] * (new / largest) ** p
            for plane in range(2 if rescaled else 0, plane_count):
                for a in range(tile_start, min(tile_start + LANES, column_count)):
                    for b in range(a + 1):
                        old, new = total[plane, a, b], out[plane * LANES + a - tile_start, b]
                        total[plane, a, b] = max(old, new) if plane < max_plane_count else old + new


def _load_transposed(blocks: list[Block], columns: Array, context: ExecutionContext, repeat: bool = False) -> Array:
    """float64[columns, rows]. With `repeat`, merged duplicate rows are expanded."""
    row_count = sum(int(block.row_counts.sum()) if repeat else len(block.row_counts) for block in blocks)
    context.memory.require(
        (24 + 8 * context.executor.thread_count) * row_count * len(columns),
        f"loading {len(columns):,} columns of {row_count:,} rows into memory",
        "Use hclust or pam with metric := 'correlation'",
    )
    parts = [block.load_coordinates()[:, columns] for block in blocks]
    if repeat:
        parts = [part.repeat(block.row_counts, axis=0) for part, block in zip(parts, blocks, strict=True)]
    return np.ascontiguousarray(concatenate_arrays(parts).T)


def _compute_rank_distances(
    blocks: list[Block], columns: Array, preprocessor: Preprocessor, context: ExecutionContext
) -> Array:
    rows, metric = _load_transposed(blocks, columns, context), preprocessor.options.metric
    context.map(lambda i: metrics.embed_rows(metric, rows[i : i + 1], True), range(len(rows)))
    distance_kernel = metrics.make_distance_kernel(metric, True, rows.shape[1])
    distance_kernel.params[TABLE_OFFSET:] = concatenate_arrays([block.weights for block in blocks])
    matrix = np.zeros((len(rows), len(rows)))

    def compute_strip(task: tuple[int, int, int]) -> None:
        a, start, stop = task
        matrix[a, start:stop] = matrix[start:stop, a] = compute_distances(
            distance_kernel, rows[a : a + 1], rows[start:stop]
        )[0]

    step = max(LANES, (1 << 20) // rows.shape[1])
    context.map(
        compute_strip, [(a, *span) for a in range(len(rows)) for span in split_range(a, step)], "comparing columns"
    )
    return matrix


def _compute_coordinates(
    blocks: list[Block], columns: Array, matrix: Array, preprocessor: Preprocessor, context: ExecutionContext
) -> tuple[Array, str]:
    """Coordinates of the columns, and the metric under which they reproduce `matrix`."""
    options = preprocessor.options
    if preprocessor.has_missing or options.metric == "manhattan":
        rows = _load_transposed(blocks, columns, context, repeat=True)
        weight = concatenate_arrays([np.repeat(block.weights / block.row_counts, block.row_counts) for block in blocks])
        rows *= weight if options.metric == "manhattan" else np.sqrt(weight)
        return rows, "cosine" if options.weights and options.metric_traits.is_centered else options.metric
    if options.metric_traits.is_angular:
        variances, axes = np.linalg.eigh(1.0 - matrix)
        return np.ascontiguousarray(axes * np.sqrt(np.maximum(variances, 0.0))), "cosine"
    return embed_distance_matrix(matrix, np.ones(len(matrix)), len(matrix)), "euclidean"
