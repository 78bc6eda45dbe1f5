"""Registers the SQL functions. UDFs are scoped to the database, and macros to one connection."""

import threading
from typing import Any

import duckdb

from duckclust.bridge import connections, jobs, udfs
from duckclust.functions import catalog
from duckclust.functions.duckclust_help import HELP_FUNCTION
from duckclust.io.cursors import open_plain_cursor
from duckclust.runtime.quoting import quote_identifier, quote_literal
from duckclust.runtime.templates import render_template

_lock = threading.Lock()


class _RegisteredConnection(duckdb.DuckDBPyConnection):
    """Registers each of its cursors, since tools such as JupySQL and polars open their own.

    Ordinary macros would also reach every cursor, but a file would store them, and so would EXPORT DATABASE.
    """

    __slots__ = ()
    __module__ = duckdb.DuckDBPyConnection.__module__  # polars selects its Arrow reader by it.

    def cursor(self) -> duckdb.DuckDBPyConnection:
        return register(super().cursor())

    duplicate = cursor


def connect(*args: Any, **kwargs: Any) -> duckdb.DuckDBPyConnection:
    """`duckdb.connect`, with the functions registered."""
    return register(duckdb.connect(*args, **kwargs))


def register(connection: duckdb.DuckDBPyConnection | None = None) -> duckdb.DuckDBPyConnection:
    """Add the functions to a connection or cursor (by default DuckDB's own), and return it.

    Nothing is written to the database. Cursors that it opens later get the functions too.
    """
    connection = connection or duckdb.default_connection()
    with _lock:
        with open_plain_cursor(connection) as cursor:
            if not udfs.has_udfs(cursor):
                # An open transaction would not see what another cursor adds.
                udfs.create_udfs(connection if _is_in_transaction(connection) else cursor)
        owner_id = connections.assign_owner_id(connection, jobs.close_owner_jobs)
    macros = [_build_macro(HELP_FUNCTION, owner_id, [], ["name"])]
    for function in catalog.FUNCTIONS.values():
        macros.append(
            _build_macro(function.name, owner_id, [function.source_argument], list(function.arguments_by_name))
        )
    connection.execute(";\n".join(macros)).fetchall()
    if type(connection) is duckdb.DuckDBPyConnection:
        connection.__class__ = _RegisteredConnection
    return connection


def _is_in_transaction(connection: duckdb.DuckDBPyConnection) -> bool:
    transaction_ids = [connection.execute("SELECT current_transaction_id()").fetchall() for _ in range(2)]
    return transaction_ids[0] == transaction_ids[1]


def _build_macro(name: str, owner_id: str, required: list[str], optional: list[str]) -> str:
    return render_template(
        "macro",
        name=name,
        function=quote_literal(name),
        owner=quote_literal(owner_id),
        parameters=", ".join(required + [f"{quote_identifier(argument)} := NULL" for argument in optional]),
        arguments=", ".join(
            f"{quote_literal(argument)}: {quote_identifier(argument)}" for argument in required + optional
        ),
    )
