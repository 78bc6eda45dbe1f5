"""The rules that read text as numbers, booleans or missing values, for Arrow arrays and as SQL."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from duckclust.ingest.chunk_matrix import make_column_chunk
from duckclust.ingest.columns import DictionaryColumn, NumericColumn
from duckclust.preprocessing.number_formats import MISSING_MARKER_PATTERN
from duckclust.runtime.arrays import Array
from duckclust.runtime.errors import ClusterError
from duckclust.runtime.memory import MemoryBudget
from duckclust.runtime.quoting import quote_literal

NUMBER_PATTERN = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf(?:inity)?)"
_TRUE_PATTERN, _FALSE_PATTERN = "true|yes", "false|no"
_MAX_PADDED_FRACTION = 0.02
_MIN_CODE_WIDTH = 4
_SIGN = "[-+−]?"
_CURRENCY = r"(?:[$€£¥][\s\x{a0}]?)?"
_UNIT = r"(?:[-%$€£¥]|[mck]?m|[mk]?g|lbs?|oz|m?l|ms|sec|min|hr?s?|°[CF]?|k|EUR|USD|GBP|y(?:ea)?rs?)?"
_GROUPED_DIGITS = r"\d{1,3}(?:[,.'’ \x{a0}\x{202f}]\d{3})+"
# A string's kind is that of the first pattern that it matches, or _WORD.
_BLANK, _MARKER, _PADDED, _NUMBER, _BOOLEAN, _DECIMAL_COMMA, _FORMATTED, _WORD = range(8)
_PATTERNS = {
    _BLANK: "",
    _MARKER: MISSING_MARKER_PATTERN,
    _PADDED: r"0\d+",
    _NUMBER: NUMBER_PATTERN,
    _BOOLEAN: f"{_TRUE_PATTERN}|{_FALSE_PATTERN}",
    _DECIMAL_COMMA: r"[-+]?\d*,\d+(?:e[-+]?\d+)?",
    _FORMATTED: rf"\(?{_SIGN}{_CURRENCY}{_SIGN}(?:{_GROUPED_DIGITS}|\d+)(?:[.,]\d+)?[\s\x{{a0}}]?{_UNIT}\)?",
}


def is_missing(strings: pa.Array) -> Array:
    return match_pattern(pc.utf8_trim_whitespace(strings), f"{MISSING_MARKER_PATTERN}|")


def is_plain_number(strings: pa.Array) -> Array:
    return _classify_strings(strings) == _NUMBER


def contains_booleans(strings: pa.Array) -> bool:
    return bool((_classify_strings(strings) == _BOOLEAN).any())


def parse_numeric_column(
    name: str,
    column: DictionaryColumn,
    memory: MemoryBudget,
    is_strict: bool = True,
    parses_booleans: bool = False,
    allows_padding: bool = True,
) -> NumericColumn | None:
    """Return the column's numbers, or None if it holds words.

    If `is_strict`, a mix of both is an error, and `allows_padding` makes occasional zero-padded values numbers.
    """
    chunk_kinds = [_classify_strings(chunk.dictionary) for chunk in column.chunks]
    row_counts: Counter[int] = Counter()
    for chunk, kinds in zip(column.chunks, chunk_kinds, strict=True):
        row_counts.update(dict(enumerate(np.bincount(chunk.map_codes(kinds, _BLANK)).tolist())))
    if is_strict and allows_padding and row_counts[_PADDED] and not _is_code_column(column, chunk_kinds, row_counts):
        chunk_kinds = [np.where(kinds == _PADDED, _NUMBER, kinds) for kinds in chunk_kinds]
        row_counts[_NUMBER] += row_counts.pop(_PADDED)
    classified_chunks = list(zip(column.chunks, chunk_kinds, strict=True))
    present_kinds = {kind for kind, count in row_counts.items() if count} - {_BLANK, _MARKER}
    # A CSV column of TRUE, FALSE and NA would have been BOOLEAN without the NA.
    if present_kinds <= {_NUMBER} or (present_kinds == {_BOOLEAN} and (parses_booleans or row_counts[_MARKER])):
        values = (
            chunk.map_codes(_convert_strings(chunk.dictionary, kinds), np.nan) for chunk, kinds in classified_chunks
        )
        return NumericColumn([make_column_chunk(chunk_values, memory) for chunk_values in values])
    numeric_count = row_counts[_NUMBER] + row_counts[_DECIMAL_COMMA] + row_counts[_FORMATTED]
    if is_strict and not row_counts[_PADDED] and numeric_count >= max(row_counts[_WORD] + row_counts[_BOOLEAN], 1):
        invalid_kind = min(present_kinds - {_NUMBER}, key=lambda kind: (kind < _DECIMAL_COMMA, kind))
        examples = [chunk.dictionary.filter(kinds == invalid_kind) for chunk, kinds in classified_chunks]
        raise _make_mixed_text_error(name, invalid_kind, pc.min(pa.chunked_array(examples)).as_py())
    return None


def parse_plain_values(strings: pa.Array) -> tuple[Array, Array]:
    """Parse numbers (zero-padded or not), booleans and missing markers. Also return the mask of other strings."""
    kinds = _classify_strings(strings)
    return _convert_strings(strings, np.where(kinds == _PADDED, _NUMBER, kinds)), kinds > _BOOLEAN


def build_missing_sql(text_sql: str) -> str:
    return f"regexp_full_match({build_trim_sql(text_sql)}, {quote_literal(f'(?i){MISSING_MARKER_PATTERN}|')})"


def build_number_sql(text_sql: str) -> str:
    """Return SQL for the trimmed text, with booleans replaced by 1 and 0."""
    true_as_one = f"regexp_replace({build_trim_sql(text_sql)}, '(?i)^({_TRUE_PATTERN})$', '1')"
    return f"regexp_replace({true_as_one}, '(?i)^({_FALSE_PATTERN})$', '0')"


def build_trim_sql(text_sql: str) -> str:
    return rf"regexp_replace({text_sql}, '^[\s\pZ]+|[\s\pZ]+$', '', 'g')"


def match_pattern(strings: pa.Array, pattern: str) -> Array:
    return pc.match_substring_regex(strings, rf"^(?i:{pattern})$").to_numpy(zero_copy_only=False)


def _classify_strings(strings: pa.Array) -> Array:
    strings = pc.utf8_trim_whitespace(strings)
    kinds = np.full(len(strings), _WORD, np.int8)
    pending = np.flatnonzero(match_pattern(strings, "|".join(_PATTERNS.values())))
    for kind, pattern in _PATTERNS.items():
        if len(pending):
            match_mask = match_pattern(strings.take(pending), pattern)
            kinds[pending[match_mask]], pending = kind, pending[~match_mask]
    return kinds


def _is_code_column(column: DictionaryColumn, chunk_kinds: list[Array], row_counts: Counter[int]) -> bool:
    """Whether zero padding is systematic: frequent, or to one width as in postal codes."""
    padded_count, number_count = row_counts[_PADDED], row_counts[_NUMBER]
    if padded_count >= number_count or padded_count > max(1, _MAX_PADDED_FRACTION * number_count):
        return True
    widths: set[int] = set()
    for chunk, kinds in zip(column.chunks, chunk_kinds, strict=True):
        digits = chunk.dictionary.filter(np.isin(kinds, (_PADDED, _NUMBER)))
        widths.update(pc.utf8_length(pc.utf8_trim_whitespace(digits)).unique().to_pylist())
    return len(widths) == 1 and widths.pop() >= _MIN_CODE_WIDTH


def _convert_strings(strings: pa.Array, kinds: Array) -> Array:
    strings = pc.utf8_lower(pc.utf8_trim_whitespace(strings))
    values = np.full(len(strings), np.nan)
    number_mask, boolean_mask = kinds == _NUMBER, kinds == _BOOLEAN
    values[number_mask] = pc.utf8_ltrim(strings.filter(number_mask), "+").cast(pa.float64()).to_numpy()
    if boolean_mask.any():
        values[boolean_mask] = match_pattern(strings.filter(boolean_mask), _TRUE_PATTERN)
    return values


def _make_mixed_text_error(name: str, kind: int, value: str) -> ClusterError:
    example = repr(value[:40])
    if kind == _DECIMAL_COMMA:
        return ClusterError(
            f"column {name} is text with numbers such as {example}. For decimal commas give read_csv "
            "decimal_separator = ',' (and nullstr for any NA); for thousands, thousands = ','. "
            "Or leave it out with exclude."
        )
    if kind == _FORMATTED:
        return ClusterError(
            f"column {name} is text with numbers such as {example}. Strip signs and units with replace() "
            "and cast it (read_csv has thousands and decimal_separator), or leave it out with exclude."
        )
    if name.startswith("column"):
        return ClusterError(
            f"column {name} is mostly numbers but holds {example}. If that is the file's header, give "
            "read_csv header = true and skip for the lines above it; otherwise use TRY_CAST."
        )
    return ClusterError(
        f"column {name} is mostly numbers but holds {example}. Make that NULL with TRY_CAST or "
        "read_csv's nullstr (for a title above the header, use skip), or leave it out with exclude."
    )
