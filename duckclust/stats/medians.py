"""Weighted medians per cluster and column, in memory independent of the row count.

Each pass builds a weighted histogram over a bracket around each median. The minimum and maximum of the bin that
contains the median become the next bracket, so small integers take one pass and continuous values a few.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from duckclust.distances.blocks import Block, load_rows
from duckclust.distances.points import BATCH_SIZE
from duckclust.distances.tiles import pad_to_lanes
from duckclust.runtime.arrays import Array, compute_offsets, split_range
from duckclust.runtime.backend import Backend, Task, ThreadBackend
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.jit import inner_kernel, kernel
from duckclust.simd.lanes import LANES
from duckclust.simd.registers import load_lanes, mask_to_bits, max_lanes, min_lanes, select_lanes, store_lanes

WEIGHT_TOLERANCE = 1e-12  # relative difference below which two weights are equal
_WEIGHT, _MIN, _MAX = 0, 1, 2


type LabeledBlocks = list[tuple[Block, Array | None]]  # int32 labels[point], or None for one cluster.


class _Brackets(NamedTuple):
    origin: Array  # float64[column] to take absolute deviations from, or empty.
    lower: Array  # float64[cluster, column]
    scale: Array  # Bins per unit.
    upper: Array


def compute_medians(
    blocks: list[Block],
    labels: Array | None,
    k: int,
    context: ExecutionContext,
    deviations_from: Array | None = None,
    initial_bounds: tuple[Array, Array] | None = None,
) -> Array:
    """Return medians[cluster, column] of the values or of abs(value − deviations_from); NaN if none is observed.

    `initial_bounds` gives (lower, upper) brackets. It affects only the run time, not the result.
    """
    offsets = compute_offsets([len(block.weights) for block in blocks])
    labeled_blocks: LabeledBlocks = [
        (block, None if labels is None else labels[offsets[i] : offsets[i + 1]]) for i, block in enumerate(blocks)
    ]
    if initial_bounds is None:  # estimate the initial brackets from the first block
        zeros = np.zeros((k, len(blocks[0].shift)))
        brackets = _Brackets(np.empty(0) if deviations_from is None else deviations_from, zeros, zeros, zeros)
        histogram = _build_histogram(_get_batch, brackets, 1, labeled_blocks[:1], context)
        initial_bounds = histogram[..., _MIN].min(axis=2), histogram[..., _MAX].max(axis=2)
    block_ranges = split_range(len(blocks), -(-len(blocks) // 6) if offsets[-1] < 1 << 20 else 1)
    batches = ThreadBackend([labeled_blocks[start:stop] for start, stop in block_ranges], context)
    return search_medians(batches, _get_batch, int(offsets[-1]), initial_bounds, deviations_from)


def search_medians[Item](
    backend: Backend[Item],
    label_blocks: Task[Item, LabeledBlocks],
    point_count: int,
    initial_bounds: tuple[Array, Array],
    deviations_from: Array | None = None,
) -> Array:
    """Like `compute_medians`, over any backend. `label_blocks` runs in every pass."""
    lower, upper = initial_bounds[0].copy(), initial_bounds[1].copy()
    bin_count = int(np.clip(min(point_count // (16 * len(lower)), (1 << 15) // lower.size), 16, 256))
    origin, result = np.empty(0) if deviations_from is None else deviations_from, np.empty(lower.shape)
    while True:
        with np.errstate(all="ignore"):
            scale = np.where(upper > lower, np.minimum(bin_count / (upper - lower), 1e300), 0.0)
        task = partial(_build_histogram, label_blocks, _Brackets(origin, lower, scale, upper), bin_count)
        if _narrow_brackets(backend.map_reduce(task, _merge_histograms), lower, upper, result):
            return result


def _get_batch(batch: LabeledBlocks, context: ExecutionContext) -> LabeledBlocks:
    return batch


def _build_histogram[Item](
    label_blocks: Task[Item, LabeledBlocks], brackets: _Brackets, bin_count: int, item: Item, context: ExecutionContext
) -> Array:
    histogram = _allocate_histogram(*brackets.lower.shape, bin_count + 2)
    for block, labels in label_blocks(item, context):
        _add_block(block, np.zeros(len(block.weights), np.int32) if labels is None else labels, *brackets, histogram)
    return histogram


def _merge_histograms(histograms: Iterable[Array]) -> Array:
    iterator = iter(histograms)
    total = next(iterator).copy()  # A backend may merge the same results again.
    for other in iterator:
        _merge_bins(total.reshape(-1, 3), other.reshape(-1, 3))
    return total


@kernel
def _allocate_histogram(k: int, width: int, bin_count: int) -> Array:
    histogram = np.empty((k * width * bin_count, 3))
    for bin_stats in histogram:
        bin_stats[_WEIGHT], bin_stats[_MIN], bin_stats[_MAX] = 0.0, np.inf, -np.inf
    return histogram.reshape((k, width, bin_count, 3))


@inner_kernel
def _update_bin(bin_stats: Array, weight: float, min_value: float, max_value: float) -> None:
    bin_stats[_WEIGHT] += weight
    bin_stats[_MIN] = min_value if min_value < bin_stats[_MIN] else bin_stats[_MIN]
    bin_stats[_MAX] = max_value if max_value > bin_stats[_MAX] else bin_stats[_MAX]


@kernel
def _merge_bins(bins: Array, other_bins: Array) -> None:
    for i in range(len(bins)):
        _update_bin(bins[i], other_bins[i, _WEIGHT], other_bins[i, _MIN], other_bins[i, _MAX])


@kernel
def _add_block(
    block: Block, labels: Array, origin: Array, lower: Array, scale: Array, upper: Array, histogram: Array
) -> None:
    """Add to histogram[cluster, column, bin, 3]. The first and last bins are the tails, which hold most values."""
    k, width = lower.shape
    rows, tails = np.empty((BATCH_SIZE, width)), np.zeros((k, 2, 3, pad_to_lanes(width)))
    tails[:, :, _MIN], tails[:, :, _MAX] = np.inf, -np.inf
    for start in range(0, len(labels), BATCH_SIZE):
        for i in range(load_rows(block, start, rows)):
            for j in range(len(origin)):
                rows[i, j] = abs(rows[i, j] - origin[j])
            c = np.uintp(labels[start + i])
            _add_row(rows[i], block.weights[start + i], lower[c], scale[c], upper[c], tails[c], histogram[c])
    for cluster in range(k):
        for j in range(width):
            for side in range(2):
                tail = tails[cluster, side, :, j]
                _update_bin(histogram[cluster, j, -side], tail[_WEIGHT], tail[_MIN], tail[_MAX])


@inner_kernel
def _add_row(
    row: Array, weight: float, lower: Array, scale: Array, upper: Array, tails: Array, histogram: Array
) -> None:
    bin_count = histogram.shape[1] - 2
    for start in range(0, len(row), LANES):
        x = load_lanes(row, start, np.nan)
        lower_bound = load_lanes(lower, start, 0.0)  # exceeds upper if the first block had no observed value
        below, above = x < lower_bound, (x > load_lanes(upper, start, 0.0)) & (lower_bound <= x)
        _add_to_tail(tails[0], start, x, below, weight)
        _add_to_tail(tails[1], start, x, above, weight)
        inside_bits = mask_to_bits(x == x) & ~mask_to_bits(below | above)
        while inside_bits:
            j = np.uintp(start + trailing_zeros(inside_bits))
            inside_bits &= inside_bits - 1
            bin_index = (row[j] - lower[j]) * scale[j] + 1.0
            bin_index = bin_index if bin_index < bin_count and row[j] < upper[j] else bin_count
            _update_bin(histogram[j, np.uintp(bin_index)], weight, row[j], row[j])


@inner_kernel
def _add_to_tail(tail: Array, start: int, x: Any, mask: Any, weight: float) -> None:
    x = select_lanes(mask, x, np.nan)
    store_lanes(tail[_WEIGHT], start, load_lanes(tail[_WEIGHT], start, 0.0) + select_lanes(mask, weight, 0.0))
    store_lanes(tail[_MIN], start, min_lanes(x, load_lanes(tail[_MIN], start, 0.0)))
    store_lanes(tail[_MAX], start, max_lanes(x, load_lanes(tail[_MAX], start, 0.0)))


@kernel
def _narrow_brackets(histogram: Array, lower: Array, upper: Array, result: Array) -> bool:
    """Shrink lower, upper[cluster, column] to the bin of each median. Return whether all medians are exact."""
    converged = True
    for c in range(histogram.shape[0]):
        for j in range(histogram.shape[1]):
            bins = histogram[c, j]
            half_weight = 0.0
            for bin_index in range(len(bins)):
                half_weight += bins[bin_index, _WEIGHT] / 2
            if half_weight == 0:
                result[c, j] = np.nan
                continue
            bin_index, cumulative_weight = 0, bins[0, _WEIGHT]
            while cumulative_weight < half_weight * (1 - WEIGHT_TOLERANCE):
                bin_index += 1
                cumulative_weight += bins[bin_index, _WEIGHT]
            lower[c, j], upper[c, j] = bins[bin_index, _MIN], bins[bin_index, _MAX]
            result[c, j] = upper[c, j]
            if cumulative_weight <= half_weight * (
                1 + WEIGHT_TOLERANCE
            ):  # exactly half the weight: average with the next value
                bin_index += 1
                while bins[bin_index, _WEIGHT] == 0:
                    bin_index += 1
                result[c, j] = (upper[c, j] + bins[bin_index, _MIN]) / 2
            elif lower[c, j] < upper[c, j]:
                converged = False
    return converged
