"""Decides which columns of a mixture are Gaussian and which are categorical."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from duckclust.distances.blocks import Block, widen_value
from duckclust.distances.points import Points
from duckclust.runtime.arrays import Array, compute_offsets
from duckclust.runtime.backend import Backend, ThreadBackend
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import ClusterError
from duckclust.runtime.jit import kernel
from duckclust.stats.moments import Moments, compute_moments, merge_moments

MAX_NOMINAL_LEVELS = 100
_MAX_SCALE_RANGE = 10  # Of a short integer scale, such as 0 to 10.
_MAX_SCALE_LEVELS = 12  # Those of 0 to 10, and an imputed mean.
_MIN_ROWS_PER_LEVEL = 5  # For other values, such as the logarithms of a scale, to count as a scale.
_MIN_VARIANCE = 1e-10  # As a fraction of the column's variance. It only keeps covariances invertible.


@dataclass(frozen=True)
class ColumnLayout:
    """Values are in the units of `Block.values`. A constant column is in neither list of columns."""

    column_count: int
    gaussian_columns: Array  # int64[dimension]
    centers: Array  # float64[dimension]. The EM works on z-scores: (value − center) / scale.
    scales: Array  # float64[dimension]
    rounding_variances: Array  # float64[dimension], of z-scores: step² / 12, or nearly 0 if continuous
    variance_floors: Array  # float64[dimension]: `rounding_variances`, unless the search raised them
    spherical_variances: Array  # float64[dimension]: the variance of z-scores that is 1 under the argument `scale`
    categorical_columns: Array  # int64[item]
    level_offsets: Array  # int64[item + 1]: each item's range in `levels`
    levels: Array  # float64[level]: the observed values, ascending within each item
    has_short_scales: bool  # Whether any Gaussian column is a short discrete scale.

    @property
    def dimension_count(self) -> int:
        return len(self.gaussian_columns)

    @property
    def level_counts(self) -> Array:
        return np.diff(self.level_offsets)


class _ColumnSummary(NamedTuple):
    levels: Array  # float64[column, level]: distinct values, incomplete beyond a limit, padded with NaN
    integer_mask: Array  # bool[column]
    moments: Moments


def infer_layout(
    points: Points,
    context: ExecutionContext,
    allow_categorical: bool,
    nominal_names: Sequence[str | None] = (),
    blocks: Backend[Block] | None = None,
) -> ColumnLayout:
    """With `allow_categorical`, nominal columns and short scales are categorical. Other columns are Gaussian.

    `nominal_names` has, for each column, its name if it holds the codes of unordered levels. If `points` are
    a sample, `blocks` has all rows.
    """
    nominal_mask = np.zeros(points.column_count, bool)
    if allow_categorical and nominal_names:
        nominal_mask[:] = [name is not None for name in nominal_names]
    max_counts = np.where(nominal_mask, MAX_NOMINAL_LEVELS, _MAX_SCALE_LEVELS)
    blocks = blocks or ThreadBackend(points.blocks, context)
    summary = blocks.map_reduce(partial(_summarize_block, max_counts), _merge_summaries, "finding levels")
    column_levels = [np.sort(levels[~np.isnan(levels)]) for levels in summary.levels]
    integer_mask, moments, factors = summary.integer_mask, summary.moments, points.blocks[0].factor
    nominal_mask &= integer_mask  # The reference samples of the gap statistic are continuous in every column.
    steps, scale_mask = integer_mask.astype(np.float64), np.zeros(points.column_count, bool)
    varying_mask = (moments.sum_of_squares > 0) & (factors > 0)
    for j in np.flatnonzero(varying_mask).tolist():
        levels = column_levels[j]
        if nominal_mask[j] and len(levels) > MAX_NOMINAL_LEVELS:
            raise ClusterError(
                f"column {nominal_names[j]} has more than {MAX_NOMINAL_LEVELS} levels, the limit for a categorical "
                "column. Merge its rare levels, or leave it out with exclude."
            )
        is_short_integer = integer_mask[j] and levels[-1] - levels[0] <= _MAX_SCALE_RANGE
        is_repeated = len(levels) == 2 or moments.row_count[j] >= _MIN_ROWS_PER_LEVEL * len(levels)
        if 2 <= len(levels) <= _MAX_SCALE_LEVELS and (is_short_integer or is_repeated):
            scale_mask[j], steps[j] = True, np.sort(np.diff(levels))[len(levels) // 2 - 1]
    categorical_mask = varying_mask & (nominal_mask | scale_mask) & allow_categorical
    gaussian, categorical = np.flatnonzero(varying_mask & ~categorical_mask), np.flatnonzero(categorical_mask)
    scales = np.sqrt(moments.sum_of_squares[gaussian] / moments.weight[gaussian])
    rounding_variances = np.maximum((steps[gaussian] / scales) ** 2 / 12, _MIN_VARIANCE)
    return ColumnLayout(
        points.column_count,
        gaussian,
        moments.mean[gaussian],
        scales,
        rounding_variances,
        rounding_variances,
        (scales * factors[gaussian]) ** -2.0,
        categorical,
        compute_offsets([len(column_levels[j]) for j in categorical]),
        np.concatenate([np.empty(0), *(column_levels[j] for j in categorical)]),
        bool(scale_mask[gaussian].any()),
    )


def _summarize_block(max_counts: Array, block: Block, context: ExecutionContext) -> _ColumnSummary:
    levels, integer_mask = np.full((len(max_counts), max_counts.max() + 1), np.nan), np.ones(len(max_counts), bool)
    _scan_levels(block.values, max_counts, levels, integer_mask)
    return _ColumnSummary(levels, integer_mask, compute_moments([block], context))


def _merge_summaries(summaries: Iterable[_ColumnSummary]) -> _ColumnSummary:
    block_levels, integer_masks, moments = zip(*summaries, strict=True)
    levels = np.sort(np.hstack(block_levels), axis=1)
    levels[:, 1:][levels[:, 1:] == levels[:, :-1]] = np.nan
    levels = np.sort(levels, axis=1)[:, : block_levels[0].shape[1]]
    return _ColumnSummary(levels, np.all(integer_masks, axis=0), merge_moments(moments))


@kernel
def _scan_levels(values: Array, max_counts: Array, levels: Array, integer_mask: Array) -> None:
    """Write up to max_counts[column] + 1 distinct values[point, column] to float64 levels[column, level].

    Clears bool integer_mask[column] where a value has a fractional part.
    """
    counts = np.zeros(len(max_counts), np.int64)
    recent_values = np.full((len(max_counts), 16), np.nan)  # A direct-mapped cache of each column's levels.
    for i in range(len(values)):
        for j in range(len(max_counts)):
            value = widen_value(values[i, j])
            if np.isnan(value):
                continue
            if value != np.floor(value):
                integer_mask[j] = False
            slot = np.int64(min(abs(value), 1e9)) & 15
            if counts[j] > max_counts[j] or recent_values[j, slot] == value:
                continue
            recent_values[j, slot], index = value, 0
            while index < counts[j] and levels[j, index] != value:
                index += 1
            levels[j, index], counts[j] = value, max(counts[j], index + 1)
