"""Cursors for internal queries."""

import duckdb


def open_plain_cursor(connection: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyConnection:
    """Return a cursor without the functions, whose registration costs more than a small query."""
    return duckdb.DuckDBPyConnection.cursor(connection)
