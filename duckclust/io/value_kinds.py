"""Decides a column's SQL type from the kinds of its text values."""

import re
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from duckclust.preprocessing import number_formats
from duckclust.runtime.errors import ClusterError

_INTEGER = r"[-+]?(?:0|[1-9]\d*)"
_DATE = (
    r"(?:[12]\d{3}-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
    r"|(?:(?:19|20)(?:0[48]|[2468][048]|[13579][26])|2000)-02-29)"
)
_TIME = r"(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d+)?"
# A trimmed value has the first kind that it matches. The patterns are valid in both `re` and RE2.
_KIND_PATTERNS = {
    "nan": "(?i:nan)",
    "marker": rf"(?i:{number_formats.MISSING_MARKER_PATTERN}|#N/A|#NULL!|#DIV/0!|#VALUE!)",
    "integer": r"[-+]?(?:0|[1-9]\d{0,17}|[1-8]\d{18})",
    "huge": r"[-+]?[1-9]\d{18,37}",
    "three_decimals": r"[-+]?[1-9]\d{0,2}\.\d{3}",  # Among decimal commas, its point separates thousands.
    "decimal": rf"(?:{_INTEGER}\.\d*|[-+]?\.\d+)(?:[eE][-+]?\d{{1,3}})?",
    "exponent": rf"{_INTEGER}[eE][-+]?\d{{1,3}}|[-+]?(?i:inf|infinity)",
    "yes": "(?i:yes)",
    "boolean": "(?i:true|false|no)",
    "date": _DATE,
    "timestamp": f"{_DATE}[ T]{_TIME}",
    "zoned": rf"{_DATE}[ T]{_TIME}(?:Z|[-+][01]\d(?::[0-5]\d)?)",
    "time": _TIME,
}
_KIND_REGEX = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _KIND_PATTERNS.items()), re.ASCII)
_MISSING_KINDS = {"nan", "marker"}
_NUMBER_KINDS = {"integer", "huge", "three_decimals", "decimal", "exponent"}
_KINDS_BY_TYPE = {
    "BIGINT": {"integer"},
    "HUGEINT": {"integer", "huge"},
    "DOUBLE": _NUMBER_KINDS,
    "BOOLEAN": {"yes", "boolean"},
    "DATE": {"date"},
    "TIMESTAMP": {"date", "timestamp"},
    "TIMESTAMPTZ": {"zoned"},
    "TIME": {"time"},
}
_NUMBER_LIKE = re.compile(r"[-+−(]?[^\w\s]?\s?-?\d[\d.,'’\s]*(?:[eE][-+]?\d+)?\s?[^\w\s]?\)?|-?\.\d+")
_MAX_PYTHON_VALUES = 64


def is_missing_text(text: str) -> bool:
    return not text or _classify_text(text) in _MISSING_KINDS


def is_number_text(text: str) -> bool:
    """Whether trimmed `text` resembles a number in any format."""
    return bool(_NUMBER_LIKE.fullmatch(text))


def is_typed_text(text: str) -> bool:
    """Whether trimmed `text` is a number, boolean, date or time, and so an unlikely column name."""
    return is_number_text(text) or _classify_text(text) not in (None, *_MISSING_KINDS)


@lru_cache(4096)
def _classify_text(text: str) -> str | None:
    match = _KIND_REGEX.fullmatch(text)
    return match and match.lastgroup


class ColumnProfile:
    """One example of each kind of value in a column."""

    def __init__(self) -> None:
        self.examples: dict[str, str] = {}
        self.formatted_examples: set[str] = set()  # Values with a digit, but of no kind.
        self.has_words = self.has_spaces = False

    def add_values(self, values: pa.Array) -> None:
        if self.has_words:
            return
        values = values.unique().drop_null()
        self._add_texts(values[:_MAX_PYTHON_VALUES].to_pylist())
        if len(values) > _MAX_PYTHON_VALUES and not self.has_words:
            values = values.filter(pc.invert(pc.match_substring_regex(values, f"^{self.build_pattern()}$")))
            if len(values) > _MAX_PYTHON_VALUES:  # Keep one value per arrangement of digits.
                shapes = pc.replace_substring_regex(values, "[1-9]", "1")
                values = values.take(pc.index_in(shapes.unique(), shapes))
            self._add_texts(values.to_pylist())

    def merge(self, other: ColumnProfile) -> None:
        self.examples |= other.examples
        self.formatted_examples |= other.formatted_examples
        self.has_words |= other.has_words
        self.has_spaces |= other.has_spaces

    def build_pattern(self) -> str:
        """The RE2 pattern of the values that would leave this profile unchanged."""
        pattern = f"(?:{'|'.join(_KIND_PATTERNS[kind] for kind in self.examples)})?"
        return f" *{pattern} *" if self.has_spaces else pattern

    @property
    def plain_type(self) -> str:
        """The type that a cast gives every value that is not missing."""
        kinds = self.examples.keys() - _MISSING_KINDS
        # A column of only Yes and blanks is a tick box, which column typing reads from the text.
        if self.has_words or self.formatted_examples or kinds <= {"yes"}:
            return "VARCHAR"
        return next((name for name, allowed_kinds in _KINDS_BY_TYPE.items() if kinds <= allowed_kinds), "VARCHAR")

    @property
    def is_plain_number(self) -> bool:
        """Whether DuckDB's CSV parser can convert every value itself."""
        is_clean = not self.has_spaces and _MISSING_KINDS.isdisjoint(self.examples)
        return is_clean and self.plain_type in ("BIGINT", "DOUBLE")

    def build_value_sql(self, name: str, text_sql: str, is_strict: bool) -> str:
        """SQL that types the column's text. An ambiguous number format raises if `is_strict`, or else stays text."""
        if self.formatted_examples and not self.has_words:
            texts = [text for kind, text in self.examples.items() if kind not in _MISSING_KINDS]
            try:
                number_format = number_formats.detect_number_format(name, pa.array([*texts, *self.formatted_examples]))
            except ClusterError:
                if is_strict:
                    raise
                return text_sql
            return number_formats.build_formatted_number_sql(text_sql, number_format) if number_format else text_sql
        if self.plain_type == "VARCHAR":
            return text_sql
        if self.has_spaces:
            text_sql = f"trim({text_sql}, ' ' || chr(9) || chr(160))"
        value_sql = f"TRY_CAST({text_sql} AS {self.plain_type})"
        return f"nullif({value_sql}, 'nan')" if "nan" in self.examples and self.plain_type == "DOUBLE" else value_sql

    def _add_texts(self, texts: list[str]) -> None:
        formatted_count = len(self.formatted_examples)
        for text in texts:
            trimmed = text.strip(" \t\xa0")
            self.has_spaces |= trimmed != text
            if kind := _classify_text(trimmed):
                self.examples.setdefault(kind, trimmed)
            elif any(map(str.isdigit, trimmed)):
                self.formatted_examples.add(trimmed)
            elif trimmed:
                self.has_words = True
                return
        if len(self.formatted_examples) > formatted_count:
            try:
                self.has_words = not number_formats.detect_number_format("", pa.array(list(self.formatted_examples)))
            except ClusterError:
                return  # Ambiguous so far; later values may settle the format.
