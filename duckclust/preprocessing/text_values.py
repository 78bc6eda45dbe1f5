"""Reads text as the numbers that a `ColumnSpec` gives it: in Arrow for fits and predictions, and as SQL.

The first rule that applies wins: the spec's words, its number format, a plain number or boolean, a blank or
non-answer, and a labelled point of a scale.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from duckclust.preprocessing import text, words
from duckclust.preprocessing.column_spec import ColumnSpec
from duckclust.preprocessing.labelled_numbers import build_labelled_number_sql, split_labelled_numbers
from duckclust.preprocessing.matching import build_lookup_sql
from duckclust.preprocessing.number_formats import build_formatted_number_sql, parse_formatted_numbers
from duckclust.runtime.arrays import Array


def read_text_values(spec: ColumnSpec, strings: pa.Array) -> tuple[Array, Array]:
    """Return float64[string] with NaN for a missing value, and bool[string] of the strings that no rule reads."""
    values, unread_mask = text.parse_plain_values(strings)

    def apply_rule(numbers: Array) -> None:
        match_mask = ~np.isnan(numbers)
        values[match_mask], unread_mask[match_mask] = numbers[match_mask], False

    if spec.number_format:
        apply_rule(parse_formatted_numbers(strings, spec.number_format).to_numpy(zero_copy_only=False))
    if spec.words:
        indices = pc.index_in(words.normalize_strings(strings), pa.array(list(spec.words), strings.type))
        apply_rule(np.array([*spec.words.values(), np.nan])[indices.fill_null(-1).to_numpy()])
    if spec.typing_version > 1 and unread_mask.any():
        unread_mask[unread_mask] = ~words.is_non_answer(words.normalize_strings(strings.filter(unread_mask)))
    if spec.notation == "scale" and unread_mask.any():
        numbers = np.full(len(strings), np.nan)
        parts = split_labelled_numbers(strings.filter(unread_mask))
        numbers[unread_mask] = [part[0] if part else np.nan for part in parts]
        apply_rule(numbers)
    return values, unread_mask


def build_text_value_sql(spec: ColumnSpec, text_sql: str, error_sql: str) -> str:
    """Return SQL for the DOUBLE of `read_text_values`. Text that no rule reads evaluates `error_sql`."""
    normalized, number = words.build_normalize_sql(text_sql), text.build_number_sql(text_sql)
    rules = []
    if spec.words:
        rules.append(build_lookup_sql(spec.words, normalized))
    if spec.number_format:
        rules.append(build_formatted_number_sql(text_sql, spec.number_format))
    is_missing = f"{text_sql} IS NULL OR {text.build_missing_sql(text_sql)}"
    if spec.typing_version > 1:
        is_missing += f" OR {words.build_non_answer_sql(normalized)}"
    if spec.notation == "scale":
        error_sql = f"coalesce({build_labelled_number_sql(text_sql)}, {error_sql})"
    rules.append(
        f"CASE WHEN regexp_full_match({number}, '(?i){text.NUMBER_PATTERN}') THEN TRY_CAST({number} AS DOUBLE) "
        f"WHEN {is_missing} THEN NULL ELSE {error_sql} END"
    )
    return f"coalesce({', '.join(rules)})"
