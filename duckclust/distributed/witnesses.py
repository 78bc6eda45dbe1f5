"""Selects witness rows: those with a value that column typing must see, however rare it is.

For numbers these are the values of a small set, the extremes and a missing value. For text they are the distinct
strings or, if those are too many, the distinct forms. A value gets two rows if it repeats, because some rules ask
whether it does. Selecting again among the witnesses of several chunks gives witnesses of their union.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from duckclust.distances.blocks import widen_value
from duckclust.ingest.columns import DictionaryChunk
from duckclust.preprocessing.text import parse_plain_values
from duckclust.runtime.arrays import Array
from duckclust.runtime.jit import kernel

MAX_NUMBER_LEVELS = 64  # Above every limit on the values of a scale and its missing codes.
_MAX_TEXT_LEVELS = 1024  # Above every limit on the words of a scale and the levels of a nominal question.


def mark_text_witnesses(chunk: DictionaryChunk, is_complete: bool, mask: Array) -> None:
    """Set bool mask[row] at the first and last row of NULL and of the selected values: all if `is_complete`."""
    level_count, rows = len(chunk.dictionary), np.arange(len(chunk.codes))
    level_mask = np.ones(level_count + 1, bool)  # The last entry is for NULL.
    if not is_complete and level_count > _MAX_TEXT_LEVELS:
        level_mask[_MAX_TEXT_LEVELS:-1] = False
        if pa.types.is_large_string(chunk.dictionary.type):
            _mark_text_forms(chunk.dictionary, level_mask[:-1])
    for order in (slice(None), slice(None, None, -1)):
        level_rows = np.full(level_count + 1, -1)
        level_rows[chunk.codes[order]] = rows[order]  # The last assignment wins.
        mask[level_rows[level_mask & (level_rows >= 0)]] = True


def _mark_text_forms(strings: pa.Array, mask: Array) -> None:
    """Mark the extreme numbers, each pattern of digits and other characters, and each option between semicolons."""
    mark_number_witnesses(np.ascontiguousarray(parse_plain_values(strings)[0][:, None]), mask)
    mask[_find_first_indices(pc.replace_substring_regex(strings, r"[1-9]\d{3,}|[1-9]|\B0", "9"))] = True
    if pc.any(pc.match_substring(strings, ";")).as_py():
        options = pc.split_pattern(strings, ";")
        mask[pc.list_parent_indices(options).to_numpy()[_find_first_indices(options.flatten())]] = True


def _find_first_indices(strings: pa.Array) -> Array:
    return pc.index_in(pc.unique(strings)[:_MAX_TEXT_LEVELS], strings).to_numpy()


@kernel
def mark_number_witnesses(values: Array, mask: Array) -> None:
    """Set bool mask[row] at the witnesses of each column of values[row, column], of any stored dtype."""
    width = values.shape[1]
    levels, level_counts = np.empty((width, MAX_NUMBER_LEVELS + 1)), np.zeros(width, np.int64)
    repeated = np.full((width, 32), np.nan)  # A direct-mapped cache of the levels that have two witnesses.
    low, second, high = np.full(width, np.inf), np.full(width, np.inf), np.full(width, -np.inf)
    extreme_rows = np.full((width, 5), -1)  # Of low, its repeat, second, high and a missing value.
    is_repeated = np.zeros((width, MAX_NUMBER_LEVELS + 1), np.bool_)
    for i in range(len(values)):
        for j in range(width):
            value, count = widen_value(values[i, j]), level_counts[j]
            if value != value:
                extreme_rows[j, 4] = i
                continue
            if count > MAX_NUMBER_LEVELS:
                if second[j] <= value <= high[j]:
                    continue
            else:
                slot = np.uintp(np.int64(min(abs(value), 1e9)) & 31)
                if repeated[j, slot] == value:
                    continue
                index = 0
                while index < count and levels[j, index] != value:
                    index += 1
                if index == count:
                    levels[j, index], level_counts[j], mask[i] = value, count + 1, True
                else:
                    mask[i] |= not is_repeated[j, index]
                    repeated[j, slot], is_repeated[j, index] = value, True
            if value < low[j]:
                second[j], low[j], extreme_rows[j, 2] = low[j], value, extreme_rows[j, 0]
                extreme_rows[j, 0], extreme_rows[j, 1] = i, -1
            elif value == low[j]:
                extreme_rows[j, 1] = i
            elif value < second[j]:
                second[j], extreme_rows[j, 2] = value, i
            if value > high[j]:
                high[j], extreme_rows[j, 3] = value, i
    for row in extreme_rows.ravel():
        if row >= 0:
            mask[row] = True
