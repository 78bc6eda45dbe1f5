"""Resolves a source's text to the query that reads it."""

import re
from typing import NamedTuple

from duckclust.runtime.quoting import quote_identifier, quote_literal
lazy from duckclust.io.readers import find_reader

_LEAD = r"(?:\s|\(|--[^\n]*\n|/\*.*?\*/)*"
# The lookaheads exclude table names that start with a keyword, such as "with gaps" or "from 2020".
_KEYWORD = (
    r"(?:select(?!(?: (?!from\b)[a-z]\w*)+$)|with(?=.*\bas\b.*\()|values(?!\s+\w)"
    r"|(?:un)?pivot(?=.*\b(?:on|using|group)\b)|(?:from|table|summarize|describe)(?! \d))"
)
_QUERY = re.compile(rf"{_LEAD}{_KEYWORD}(?:[\s(*'\"]|/\*)", re.IGNORECASE | re.DOTALL)
_READER = re.compile(r"\s*\w+\(.*\)\s*;?\s*", re.DOTALL)
_LITERAL = r"'(?:[^']|'')*'"
_SURVEY_OPTION = rf"\s*,\s*(encoding|sheet)\s*(?::=|=>)\s*({_LITERAL}|\d+)"
_SURVEY_CALL = re.compile(
    rf"\s*(?:(?:select\s+\*\s+)?from\s+)?read_survey\(\s*({_LITERAL})((?:{_SURVEY_OPTION})*)\s*\)[\s;]*", re.IGNORECASE
)
_SELF_DESCRIBING_FILE = re.compile(r".*\.(?:parquet|n?d?jsonl?)(?:\.(?:gz|zst))?", re.IGNORECASE)
_FILE = re.compile(r".*(?:[/\\*].*|\.(?:parquet|n?d?jsonl?|gz|zst))", re.IGNORECASE)
_NAME_PART = r'(?:"(?:[^"]|"")+"|[^".]+)'
_QUALIFIED_NAME = re.compile(rf"{_NAME_PART}(?:\.{_NAME_PART})*")
# A dot between digits, before a space or at the end belongs to the name, as in "wave 1.2".
_QUALIFIER_DOT = re.compile(r"(?<!\d)\.(?=\S)|\.(?=[^\d\s])")


class SurveySource(NamedTuple):
    path: str
    encoding: str | None = None
    sheet: str | int | None = None


def build_source_query(text: str) -> str:
    """The query that reads a source: a query's text, a call of a reader, a file or a name."""
    if _QUERY.match(text):
        return f"FROM query({quote_literal(text)})"
    if _READER.fullmatch(text) and "'" in text:
        return f"FROM query({quote_literal('FROM ' + text)})"
    if '"' in text and _QUALIFIED_NAME.fullmatch(text):
        return f"FROM query_table({quote_literal(text)})"
    if "." in text and find_reader(text):
        return f"FROM read_survey({quote_literal(text)})"
    if _FILE.fullmatch(text):  # query_table would split a path at its dots
        return f"FROM {quote_identifier(text)}"
    # DuckDB passes an identifier to a table macro without its quotes.
    name = ".".join(map(quote_identifier, _QUALIFIER_DOT.split(text)))
    return f"FROM query_table({quote_literal(name)})"


def parse_survey_arguments(text: str) -> dict[str, str | int] | None:
    """Return the arguments of `read_survey` if a source is a survey file, or only a call with literal arguments."""
    match = _SURVEY_CALL.fullmatch(text) or _SURVEY_CALL.fullmatch(build_source_query(text))
    if not match:
        return None
    literals = [("path", match[1]), *re.findall(_SURVEY_OPTION, match[2], re.IGNORECASE)]
    return {name.lower(): int(value) if value.isdigit() else value[1:-1].replace("''", "'") for name, value in literals}


def is_self_describing(path: str) -> bool:
    """Whether the format stores its own names and types, so that DuckDB reads it unaided."""
    return bool(_SELF_DESCRIBING_FILE.fullmatch(path))
