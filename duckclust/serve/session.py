"""One client's queries. Every method except `interrupt` runs on that client's worker thread."""

import contextlib
import re
from dataclasses import dataclass
from typing import Any

import duckdb
import pyarrow as pa

from duckclust.runtime.quoting import quote_literal
from duckclust.runtime.templates import render_template
from duckclust.serve import catalog
from duckclust.serve.batches import BatchReader
from duckclust.serve.database import Database
from duckclust.serve.errors import LIMIT_EXCEEDED, PostgresError
from duckclust.serve.inference import infer_parameter_types
from duckclust.serve.parameters import ParameterizedText
from duckclust.serve.session_state import SessionState
from duckclust.serve.types import Column

_MAX_OPEN_RESULTS = 16  # partially fetched results per connection
_EXPLAIN = re.compile(r"EXPLAIN\s+(?:ANALYZE\s+)?", re.IGNORECASE)

Row = tuple[Any, ...]


@dataclass
class _Cursor:
    connection: duckdb.DuckDBPyConnection
    time_zone: str = "UTC"
    published_settings: dict[str, str] | None = None


class Query:
    """A statement that has passed the guard."""

    def __init__(self, database: Database, statement: str, oids: list[int]) -> None:
        explain = _EXPLAIN.match(statement)
        self.explain = explain[0] if explain else ""
        self._database, self.template = database, ParameterizedText(statement.removeprefix(self.explain), oids)
        self.parameters = self.template.parameters
        self.set_text(self.template.render_with_casts())

    def set_text(self, text: str) -> None:
        """`text` is a rendering of `template`."""
        translated_text = self._database.catalog.translate_query(text)
        self._database.guard.check_query(translated_text or text)
        self.text, self.reads_catalog = translated_text or text, translated_text is not None

    def convert_parameters(self, values: list[Any]) -> list[Any]:
        """DuckDB rejects values for parameters that the client declared and the query does not use."""
        return values[: self.template.used_count]


@dataclass
class Result:
    """Unsent rows: text in `rows`, or still to be fetched from `cursor` through `reader`."""

    rows: list[Row]
    cursor: _Cursor | None = None
    reader: BatchReader | None = None

    def interrupt(self) -> None:
        _interrupt_cursor(self.cursor)


def _interrupt_cursor(cursor: _Cursor | None) -> None:
    if cursor:
        with contextlib.suppress(duckdb.ConnectionException):  # closed concurrently by the worker
            cursor.connection.interrupt()


class Session:
    """DuckDB streams one result per connection, so each open result has its own cursor."""

    def __init__(self, database: Database, user: str, state: SessionState) -> None:
        self._database, self._user, self.state = database, user, state
        self.running_result: Result | None = None  # the one being fetched, which `interrupt` stops
        self._idle_cursor: _Cursor | None = None
        self._cursors: list[_Cursor] = []

    def prepare(self, statement: str, oids: list[int]) -> Query:
        query = Query(self._database, statement, oids)

        def bind_query(text: str) -> str:
            query.set_text(text)
            connection = self._get_idle_cursor(query).connection
            return str(connection.execute(render_template("serve/plan"), [query.text]).fetchall()[0][0])

        if not all(parameter.oid for parameter in query.parameters):
            infer_parameter_types(query.template, bind_query)
            query.set_text(query.template.render_with_casts())
        return query

    def describe(self, query: Query, values: list[Any]) -> list[Column]:
        if query.explain:
            return [Column("QUERY PLAN")]
        text = render_template("serve/describe", query=query.text)
        rows = self._get_idle_cursor(query).connection.execute(text, query.convert_parameters(values)).fetchall()
        describe_column = catalog.describe_catalog_column if query.reads_catalog else Column.from_duckdb_type
        return [describe_column(name, type_name) for name, type_name, *_ in rows]

    def describe_unbound(self, query: Query) -> list[Column]:
        """Describe with a sample value of each parameter's type, or else with NULL."""
        try:
            return self.describe(query, [parameter.get_sample() for parameter in query.parameters])
        except duckdb.Error:
            return self.describe(query, [parameter.placeholder for parameter in query.parameters])

    def start(self, query: Query, values: list[Any], expressions: list[str]) -> Result:
        cursor, values = self._get_idle_cursor(query), query.convert_parameters(values)
        if query.explain:
            plans = cursor.connection.execute(query.explain + query.text, values).fetchall()
            return Result([(line,) for _, plan in plans for line in plan.splitlines()])
        text = render_template("serve/select", columns=", ".join(expressions), query=query.text)
        # Unlike a relation, the result of `execute` is materialized when it is read as Arrow.
        reader = BatchReader(cursor.connection.sql(text, params=values))
        self._idle_cursor = None
        return Result([], cursor, reader)

    def fetch(self, result: Result, count: int) -> pa.RecordBatch:
        """Return up to `count` rows. Fewer than `count` means that the result is exhausted."""
        if result.reader is None:
            rows, result.rows = result.rows[:count], result.rows[count:]
            columns = [pa.array(column, pa.string()) for column in zip(*rows, strict=True)]
            return pa.record_batch(columns, names=[""] * len(columns))
        rows = result.reader.read_rows(count)
        if len(rows) < count and self._idle_cursor is None:
            self._idle_cursor, result.cursor, result.reader = result.cursor, None, None
        elif len(rows) < count:
            self.close_result(result)
        return rows

    def close_result(self, result: Result) -> None:
        if result.cursor:
            self._close_cursor(result.cursor)
        result.reader = None
        result.rows, result.cursor = [], None

    def recover_from_error(self) -> None:
        """Close a failed query's cursor, which releases its jobs."""
        if self._idle_cursor:
            self._close_cursor(self._idle_cursor)
        self._idle_cursor = None

    def interrupt(self) -> None:
        """Other open results are left to be fetched later."""
        _interrupt_cursor(self._idle_cursor)
        if result := self.running_result:
            result.interrupt()

    def close(self) -> None:
        self._idle_cursor = None
        while self._cursors:
            self._close_cursor(self._cursors[-1])

    def _close_cursor(self, cursor: _Cursor) -> None:
        self._cursors.remove(cursor)
        cursor.connection.interrupt()  # Closing waits for DuckDB's threads, which may be computing the next batch.
        cursor.connection.close()

    def _get_idle_cursor(self, query: Query) -> _Cursor:
        if self._idle_cursor is None:
            if len(self._cursors) >= _MAX_OPEN_RESULTS:
                raise PostgresError(
                    LIMIT_EXCEEDED, f"{_MAX_OPEN_RESULTS} results are partially fetched. Finish or close one first."
                )
            connection = self._database.create_cursor()
            catalog.create_identity_macros(connection, self._user)
            self._idle_cursor = _Cursor(connection)
            self._cursors.append(self._idle_cursor)
        cursor, values = self._idle_cursor, self.state.get_values()
        if values["timezone"] != cursor.time_zone:
            cursor.connection.execute(f"SET SESSION TimeZone = {quote_literal(values['timezone'])}")
            cursor.time_zone = values["timezone"]
        if query.reads_catalog and values != cursor.published_settings:
            catalog.publish_settings(cursor.connection, values)
            cursor.published_settings = values
        return cursor
