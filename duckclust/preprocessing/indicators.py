"""Columns with a 0 or 1 for each level: one-hot categories, and options joined by `;`."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from duckclust.preprocessing import text
from duckclust.preprocessing.list_sql import bind_variable
from duckclust.runtime.arrays import Array
from duckclust.runtime.quoting import quote_literal

MAX_INDICATOR_LEVELS = 200


def find_options(strings: pa.Array) -> list[str] | None:
    """Return the sorted options of a multi-select column, from its distinct `strings`, or None for other text.

    Options recur in different combinations, which the clauses of free text do not.
    """
    if not pc.any(pc.match_substring(strings, ";")).as_py():
        return None
    options = _split_options(strings)[1]
    counts = pc.value_counts(options.filter(pc.not_equal(options, "")))
    if len(counts) > MAX_INDICATOR_LEVELS:
        return None
    counts = counts.filter(~text.is_missing(counts.field("values")))
    occurrences = counts.field("counts").to_numpy()
    # Written-in answers occur once, so they may be many, but not most of the occurrences.
    is_recurring = np.count_nonzero(occurrences > 1) > 1 and 3 * occurrences[occurrences > 1].sum() >= 2 * sum(
        occurrences
    )
    return sorted(counts.field("values").to_pylist()) if is_recurring else None


def encode_options(strings: pa.Array, levels: Sequence[str]) -> Array:
    """Return float32[string, level], with NaN for a blank. An option outside `levels` is ignored."""
    string_indices, options = _split_options(strings)
    level_indices = pc.index_in(options, pa.array(levels, options.type)).fill_null(-1).to_numpy()
    indicators = np.zeros((len(strings), len(levels)), np.float32)
    indicators[string_indices[level_indices >= 0], level_indices[level_indices >= 0]] = 1
    indicators[text.is_missing(strings)] = np.nan
    return indicators


def has_unknown_option(strings: pa.Array, levels: Sequence[str]) -> Array:
    """Return bool[string]: whether it has an option that `encode_options` ignores."""
    string_indices, options = _split_options(strings)
    known_mask = pc.is_in(options, pa.array(levels, options.type)).to_numpy(zero_copy_only=False)
    return np.bincount(string_indices[~known_mask & ~text.is_missing(options)], minlength=len(strings)) > 0


def build_options_sql(text_sql: str, levels: Sequence[str]) -> str:
    options = f"list_transform(string_split({text_sql}, ';'), lambda __t: {text.build_trim_sql('__t')})"
    indicators = f"list_transform({quote_literal(list(levels))}, lambda __l: list_contains(__o, __l)::DOUBLE)"
    return bind_variable("__o", f"CASE WHEN NOT {text.build_missing_sql(text_sql)} THEN {options} END", indicators)


def encode_one_hot(codes: Array, level_count: int) -> Array:
    """Level indices float64[row] -> float32[row, level], with NaN for a missing index."""
    indicators = (codes[:, None] == np.arange(level_count)).astype(np.float32)
    indicators[np.isnan(codes)] = np.nan
    return indicators


def build_one_hot_sql(code_sql: str, level_count: int) -> str:
    return bind_variable("__c", code_sql, f"list_transform(range({level_count}), lambda __l: (__c = __l)::DOUBLE)")


def _split_options(strings: pa.Array) -> tuple[Array, pa.Array]:
    """Return the index of each option's string, and the trimmed options."""
    lists = pc.split_pattern(strings, ";")
    return pc.list_parent_indices(lists).to_numpy(), pc.utf8_trim_whitespace(lists.flatten())
