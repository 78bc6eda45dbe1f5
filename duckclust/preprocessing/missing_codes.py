"""Finds the numbers that stand for a missing answer, such as 99 beside a scale of 1 to 5.

A clean column costs no pass over its rows: its minimum and maximum, or a counterexample among its first rows,
rule codes out. Neither makes the result depend on the row order.
"""

from collections.abc import Sequence

import numpy as np

from duckclust.ingest.chunk_matrix import make_column_chunk
from duckclust.ingest.columns import NumericColumn, widen_values
from duckclust.runtime.arrays import Array
from duckclust.runtime.memory import MemoryBudget

_CONVENTIONAL_CODES = (-999.0, -99.0, -98.0, -9.0, -8.0, -7.0, -1.0, 77.0, 88.0, 97.0, 98.0, 99.0, 998.0, 999.0, 9999.0)
_MIN_SCALE_POINT, _MAX_SCALE_POINT = -5, 11
_CONVENTIONAL_SENTINELS = {-99999, -9999, -999, -200, -99, -98, -9, -8, -7, -1}
_MAX_OTHER_SENTINEL = -50
_MIN_MEASUREMENT_VALUES = 8
_TAIL_FRACTION = 0.05
_HEAD_ROWS = 256


def list_scale_codes(min_point: float) -> tuple[float, ...]:
    """Return the conventional codes that are detached from a scale that starts at `min_point`."""
    return tuple(code for code in _CONVENTIONAL_CODES if code != -1 or min_point > 0)


def find_missing_codes(column: NumericColumn) -> tuple[float, ...]:
    """Return the column's codes. A short scale gets all conventional ones, since a later wave may use them."""
    low, high = column.value_range
    if not low < high:
        return ()
    is_short = low >= _MIN_SCALE_POINT and high <= _MAX_SCALE_POINT and column.fits_int8
    if is_short and low != -1:
        return list_scale_codes(low)
    if _is_scale_value(low) and _is_scale_value(high):
        head = _load_head(column)
        if is_short and 0 in head:
            return list_scale_codes(low)
        if all(map(_is_scale_value, head.tolist())) and (codes := _find_scale_codes(column)):
            return codes
    if is_short:
        return list_scale_codes(low)
    return (low,) if _is_sentinel(column, low, high) else ()


def mask_codes(column: NumericColumn, codes: Sequence[float], memory: MemoryBudget) -> NumericColumn:
    """Return the column with `codes` as missing values."""
    low, high = column.value_range
    chunks, masked_codes = list(column.chunks), set()
    if not (codes := [code for code in codes if low <= code <= high]):
        return column
    for i in range(len(chunks)):
        values = column.load_chunk(i)
        if (code_mask := np.isin(values, codes)).any():
            masked_codes.update(np.unique(values[code_mask]).tolist())
            chunks[i] = make_column_chunk(np.where(code_mask, np.nan, values), memory)
    return NumericColumn(chunks, tuple(sorted(masked_codes)))


def _is_scale_value(value: float) -> bool:
    return value in _CONVENTIONAL_CODES or (value.is_integer() and _MIN_SCALE_POINT <= value <= _MAX_SCALE_POINT)


def _load_head(column: NumericColumn) -> Array:
    """Return the distinct values of the first rows."""
    values = widen_values(column.chunks[0].values[:_HEAD_ROWS])
    return np.unique(values[~np.isnan(values)])


def _find_scale_codes(column: NumericColumn) -> tuple[float, ...]:
    """Return the codes if the other values are two or more points of a short scale, and fill most of its range."""
    values = column.list_distinct_values(len(_CONVENTIONAL_CODES) + _MAX_SCALE_POINT - _MIN_SCALE_POINT + 1)
    if values is None or not all(map(_is_scale_value, values)):
        return ()
    points = [value for value in values if value not in _CONVENTIONAL_CODES]
    if points and points[0] <= 0 and -1 in values:
        points = sorted([*points, -1.0])
    is_scale = len(points) > 1 and 2 * len(points) > points[-1] - points[0] + 1
    return list_scale_codes(points[0]) if is_scale else ()


def _is_sentinel(column: NumericColumn, low: float, high: float) -> bool:
    """Whether the minimum `low` repeats, and lies further below the other values than their whole range.

    A conventional sentinel that is the only negative value needs a smaller gap: wider than their lowest 5%.
    """
    is_conventional = low in _CONVENTIONAL_SENTINELS
    if not (is_conventional or (low <= _MAX_OTHER_SENTINEL and low.is_integer())):
        return False

    def is_far(value: float) -> bool:
        return value - low > max(high - value, 1)

    def is_detached(value: float) -> bool:
        return is_far(value) or (is_conventional and value >= 0 and value - low > 1)

    head = _load_head(column)
    if not is_detached(head[head > low].min(initial=high)):
        return False
    chunk_indices = range(len(column.chunks))

    def count_rows(max_value: float) -> int:
        return sum(int(np.count_nonzero(column.load_chunk(i) <= max_value)) for i in chunk_indices)

    next_value = min(values[values > low].min(initial=high) for values in map(column.load_chunk, chunk_indices))
    if not is_detached(next_value) or (sentinel_count := count_rows(low)) < 2:
        return False
    if column.list_distinct_values(_MIN_MEASUREMENT_VALUES) is not None:
        return False
    tail_count = count_rows(2 * next_value - low) - sentinel_count
    return is_far(next_value) or tail_count > _TAIL_FRACTION * (column.observed_count - sentinel_count)
