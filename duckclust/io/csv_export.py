"""Writes a query's rows as CSV, with the text that a spreadsheet would evaluate as a formula escaped.

The rule is that of OWASP's "CSV Injection": prefix an apostrophe to a cell that starts with =, +, -, @, one of their
full-width forms, a tab, a carriage return or a line feed. Leading spaces do not count, since an import can trim them.
"""

import re
from pathlib import Path

import duckdb
import pyarrow as pa
from duckdb.func import PythonUDFType

from duckclust.runtime.quoting import quote_identifier, quote_literal
from duckclust.runtime.templates import render_template

_COUNT_FUNCTION = "__duckclust_count_cells"
_TRIGGER_CHARACTERS = "-=+@\t\r\n\uff1d\uff0b\uff0d\uff20"
_FORMULA_PATTERN = f"^ *[{_TRIGGER_CHARACTERS}]"
_NUMBER_PATTERN = r" *[-+]([0-9][0-9.,]*|[.,][0-9]+)([eE][-+]?[0-9]+)?%? *"
# The types whose text can start with any character. That of a list, struct or map starts with a bracket.
_TEXT_TYPE_IDS = ("varchar", "enum", "blob", "union", "variant")


def write_escaped_csv(con: duckdb.DuckDBPyConnection, relation: duckdb.DuckDBPyRelation, path: Path) -> int:
    """Return the number of escaped cells, headers included. The query runs once."""
    headers = list(map(_escape_header, relation.columns))
    counts = [sum(header != name for header, name in zip(headers, relation.columns, strict=True))]

    def count_cells(texts: pa.ChunkedArray) -> pa.ChunkedArray:
        counts.append(len(texts))
        return texts

    # It receives only the escaped cells. Counting them with nextval would make the whole query single-threaded.
    con.create_function(
        _COUNT_FUNCTION, count_cells, ["VARCHAR"], "VARCHAR", type=PythonUDFType.ARROW, side_effects=True
    )
    expressions = [
        _build_escape_sql(f"#{position}::VARCHAR") if sql_type.id in _TEXT_TYPE_IDS else f"#{position}"
        for position, sql_type in enumerate(relation.types, 1)
    ]
    select_list = (f"{sql} AS {quote_identifier(header)}" for sql, header in zip(expressions, headers, strict=True))
    relation.project(", ".join(select_list)).write_csv(str(path))
    return sum(counts)


def _escape_header(name: str) -> str:
    return "'" + name if re.match(_FORMULA_PATTERN, name) and not re.fullmatch(_NUMBER_PATTERN, name) else name


def _build_escape_sql(text_sql: str) -> str:
    return render_template(
        "io/escape_formula",
        text=text_sql,
        code_points=", ".join(str(ord(character)) for character in " " + _TRIGGER_CHARACTERS),
        formula_pattern=quote_literal(_FORMULA_PATTERN),
        number_pattern=quote_literal(_NUMBER_PATTERN),
        count_function=_COUNT_FUNCTION,
    )
