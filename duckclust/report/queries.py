"""Runs the report's queries."""

from typing import Any

import duckdb

from duckclust.runtime.templates import render_template
from duckclust.schema import settings
from duckclust.schema.fields import Field, Schema

Row = dict[str, Any]


class Script:
    """Runs the statements that make the report's tables, and records them so that the report can show them."""

    def __init__(self, con: duckdb.DuckDBPyConnection, statements: tuple[str, ...] = ()) -> None:
        self.con, self.statements = con, list(statements)

    def run_template(self, template: str, /, **fragments: str) -> None:
        statement = render_template(f"report/{template}", **fragments)
        self.con.execute(statement).fetchall()
        self.statements.append(statement)

    def copy(self) -> Script:
        return Script(self.con, tuple(self.statements))


def read_schema(con: duckdb.DuckDBPyConnection, table: str) -> Schema:
    return Schema(Field(*row[:2]) for row in con.execute(f"DESCRIBE {table}").fetchall())


def count_rows(con: duckdb.DuckDBPyConnection, table: str) -> int:
    return con.execute(f"SELECT count(*) FROM {table}").fetchall()[0][0]


def fetch_rows(con: duckdb.DuckDBPyConnection, table: str) -> list[Row]:
    result = con.execute(f"FROM {table}")
    names = [column[0] for column in result.description]
    return [dict(zip(names, row, strict=True)) for row in result.fetchall()]


def fetch_settings_texts(con: duckdb.DuckDBPyConnection, table: str) -> list[str]:
    """Return the distinct values of `cluster_settings`, which `table` need not have."""
    if settings.SETTINGS_COLUMN not in read_schema(con, table):
        return []
    rows = con.execute(f"SELECT DISTINCT {settings.SETTINGS_COLUMN}::VARCHAR FROM {table}").fetchall()
    return [text for (text,) in rows if text]


def sample_rows(script: Script, table: str, max_rows: int) -> str:
    """Return the name of a table with about `max_rows` rows of `table`, or `table` if it has no more."""
    if (row_count := count_rows(script.con, table)) <= max_rows:
        return table
    script.run_template("sample", rows=table, bound=str(2**32 * max_rows // row_count))
    return "sample_rows"


def is_interrupt(error: BaseException) -> bool:
    """Whether a function failed because its query was interrupted."""
    return ": interrupted." in str(error) or "KeyboardInterrupt" in str(error)
