"""Recognizes, by their values, the columns that automatic selection must not use as features."""

import re

import numpy as np

from duckclust.ingest.columns import DictionaryColumn, NumericColumn
from duckclust.preprocessing import text
from duckclust.preprocessing.column_spec import ColumnSpec
from duckclust.preprocessing.indicators import MAX_INDICATOR_LEVELS
from duckclust.preprocessing.typed_column import TypedColumn
from duckclust.runtime.errors import ClusterError, format_names
from duckclust.schema.fields import Field
from duckclust.schema.selection import Exclusion

MAX_LISTED_LEVELS = 30  # With more levels, text that seldom repeats is free text.
_MIN_FREE_TEXT_LEVELS = 10
_MIN_ROW_NUMBER_ROWS = 50
_MIN_IDENTIFIER_ROWS = 10
_MIN_IDENTIFIER_DIGITS = 5
_MIN_NOMINAL_QUESTIONS = 3
_MAX_WEIGHT_MEAN_RATIO = 1.25
_IDENTIFIER_NAME_PATTERN = re.compile(
    r"(?i)(id|(^|[\W_])(respondent|serial|record|phone|key|no|nr|timestamp|date)|[\W_](number|at))$"
)
_WORD_ENDING_PATTERN = re.compile(r"(?i)(paid|(^|[\W_])(aid|bid)|acid|lipid|liquid|fluid|solid|valid|covid)$")
_WEIGHT_NAME_PATTERN = re.compile(r"(?i)weight|wgt|wght|(^|[^a-z])wt|wt($|[^a-z])")
_MASS_NAME_PATTERN = re.compile(r"(?i)(^|[^a-z])(kgs?|g|grams?|lbs?|oz|tons?|tonnes?|carats?)($|[^a-z])")
_TIMESTAMP_PATTERN = r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4})(?:[ T,]+\d\d?:\d\d.*)?"


def is_row_number(column: TypedColumn, row_count: int) -> bool:
    """Whether the values are distinct integers that fill at least half of their range."""
    if not can_number_rows(column.spec):
        return False
    numbers = column.values
    count, (low, high) = numbers.observed_count, numbers.value_range
    if not is_dense_range(count, low, high, row_count):
        return False
    present_mask = np.zeros(int(high - low) + 1, bool)
    for values in map(numbers.load_chunk, range(len(numbers.chunks))):
        values = values[~np.isnan(values)]
        if (values != np.floor(values)).any():
            return False
        present_mask[(values - low).astype(np.int64)] = True
    return np.count_nonzero(present_mask) == count


def can_number_rows(spec: ColumnSpec) -> bool:
    field = Field(spec.name, spec.sql_type)
    return spec.role == "number" and (field.is_integer or field.kind == "text")


def is_dense_range(count: int, low: float, high: float, row_count: int) -> bool:
    """Whether `count` values cover half of the rows and, if distinct, half of the integers from `low` to `high`."""
    return count >= max(_MIN_ROW_NUMBER_ROWS, row_count / 2) and count <= high - low + 1 <= 2 * count


def is_identifier(column: TypedColumn) -> bool:
    """Whether a name such as CUSTID has integers that are all distinct, or long and of one length."""
    spec, numbers = column
    if not _IDENTIFIER_NAME_PATTERN.search(spec.name) or _WORD_ENDING_PATTERN.search(spec.name):
        return False
    low, high = numbers.value_range
    if spec.role != "number" or spec.number_format or not 0 <= low <= high:
        return False
    values = numbers.all_values
    values = values[~np.isnan(values)]
    if (values != np.floor(values)).any():
        return False
    is_fixed_width = len(f"{low:.0f}") == len(f"{high:.0f}") >= _MIN_IDENTIFIER_DIGITS
    return is_fixed_width or _MIN_IDENTIFIER_ROWS <= len(values) == len(np.unique(values))


def is_sampling_weight(column: TypedColumn) -> bool:
    spec, numbers = column
    if not _WEIGHT_NAME_PATTERN.search(spec.name) or _MASS_NAME_PATTERN.search(spec.name):
        return False
    if spec.role != "number" or numbers.fits_int8 or numbers.value_range[0] < 0:
        return False
    return 1 / _MAX_WEIGHT_MEAN_RATIO <= _compute_mean(numbers) <= _MAX_WEIGHT_MEAN_RATIO


def find_text_exclusion(column: DictionaryColumn) -> str | None:
    """Return the reason if the text is timestamps, or identifiers, names or free text: it seldom repeats."""
    strings = column.distinct_values
    if len(strings) > MAX_INDICATOR_LEVELS + MAX_LISTED_LEVELS:  # Too many, even without missing markers.
        return Exclusion.FREE_TEXT.format(len(strings))
    strings = strings.filter(~text.is_missing(strings))
    if len(strings) and text.match_pattern(strings, _TIMESTAMP_PATTERN).all():
        return Exclusion.TIMESTAMP
    if (level_count := len(strings)) < _MIN_FREE_TEXT_LEVELS:
        return None
    masks = (chunk.map_codes(~text.is_missing(chunk.dictionary), False) for chunk in column.chunks)
    distinct_fraction = level_count / sum(map(np.count_nonzero, masks))
    max_fraction = 0.5 if level_count > MAX_LISTED_LEVELS else 0.8
    is_free_text = level_count > MAX_INDICATOR_LEVELS or distinct_fraction > max_fraction
    return Exclusion.FREE_TEXT.format(level_count) if is_free_text else None


def check_selection(columns: list[TypedColumn], has_weights: bool) -> None:
    """Raise if automatic selection has found sampling weights, or would drop most of the questions."""

    def list_names(reason: str | None) -> list[str]:
        return [spec.name for spec, _ in columns if spec.exclusion_reason == reason]

    if not has_weights and (names := list_names(Exclusion.UNDECLARED_WEIGHTS)):
        raise ClusterError(
            f"column {names[0]} looks like a sampling weight: it is positive, with a mean near 1. Pass "
            f"weights := '{names[0]}', leave it out with exclude, or name it in columns to make it a feature."
        )
    nominal_names, used_count = list_names(Exclusion.CATEGORIES), len(list_names(None))
    if len(nominal_names) > used_count and len(nominal_names) >= _MIN_NOMINAL_QUESTIONS:
        raise ClusterError(
            f"{len(nominal_names)} of {len(nominal_names) + used_count} questions hold categories and would be left "
            f"out: {format_names(nominal_names, 4)}. Name the features in columns, give ordered words their levels, "
            "or use latent_class, or pam with metric := 'gower'."
        )


def _compute_mean(numbers: NumericColumn) -> float:
    return sum(np.nansum(numbers.load_chunk(i)) for i in range(len(numbers.chunks))) / numbers.observed_count
