"""The delimiter and the escape character of a CSV file."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from duckclust.io.value_kinds import is_number_text

_DELIMITERS = "\t;|,"  # A tie goes to the earlier: commas also occur in numbers and phrases.
_SAMPLE_RECORD_COUNT = 100
_MAX_FIELD_LENGTH = 2**31 - 1
_BACKSLASH_QUOTE = re.compile(r'\\"[^",;\t|\r\n]')


class Dialect(NamedTuple):
    delimiter: str
    escape: str = '"'

    def parse_lines(self, lines: Iterable[str], is_strict: bool = False) -> Any:
        """Return a `csv.reader`."""
        csv.field_size_limit(_MAX_FIELD_LENGTH)  # A stored model's spec exceeds the default.
        escape = None if self.escape == '"' else self.escape
        return csv.reader(lines, delimiter=self.delimiter, escapechar=escape, skipinitialspace=True, strict=is_strict)


def detect_dialect(lines: Sequence[str]) -> Dialect:
    """Choose the delimiter that splits most of the first records into the same number of fields."""
    scores = {delimiter: _score_dialect(Dialect(delimiter), lines) for delimiter in _DELIMITERS}
    dialect = Dialect(max(scores, key=scores.__getitem__))
    if not scores[dialect.delimiter] and _is_space_separated(lines):
        return Dialect(" ")
    if any(map(_BACKSLASH_QUOTE.search, lines)) and not _parses_strictly(dialect, lines):
        return dialect._replace(escape="\\")
    return dialect


def _parse_sample(dialect: Dialect, lines: Sequence[str], is_strict: bool = False) -> list[list[str]]:
    records = (record for record in dialect.parse_lines(lines, is_strict) if any(map(str.strip, record)))
    return list(itertools.islice(records, _SAMPLE_RECORD_COUNT))


def _score_dialect(dialect: Dialect, lines: Sequence[str]) -> float:
    records = _parse_sample(dialect, lines)
    field_counts = Counter(len(record) for record in records if len(record) > 1)
    if not field_counts:
        return 0
    # Split records count too, so that a file with uneven rows gets an error instead of a single column.
    return (max(field_counts.values()) + field_counts.total()) / len(records)


def _is_space_separated(lines: Sequence[str]) -> bool:
    header, *records = _parse_sample(Dialect(" "), lines) or [[]]
    cells = [cell for record in records for cell in record]
    is_rectangular = len(header) > 1 and all(len(record) == len(header) for record in records)
    return is_rectangular and 2 * sum(map(is_number_text, cells)) >= len(cells) > 0


def _parses_strictly(dialect: Dialect, lines: Sequence[str]) -> bool:
    try:
        _parse_sample(dialect, lines, is_strict=True)
    except csv.Error:
        return False
    return True
