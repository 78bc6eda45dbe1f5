"""Send a portal's rows with backpressure from the client: as a result, for FETCH and MOVE, or as COPY data."""

import contextlib
import struct
from collections.abc import Callable, Iterator
from typing import Any

from duckclust.serve import commands, wire
from duckclust.serve.batches import BATCH_ROWS
from duckclust.serve.errors import FEATURE_NOT_SUPPORTED, PostgresError
from duckclust.serve.portals import Portal, Registry
from duckclust.serve.rows import CopyFormat, RowEncoder
from duckclust.serve.session import Session
from duckclust.serve.types import TEXT, Column
from duckclust.serve.worker import Worker

_COPY_DONE = b"c" + struct.pack("!i", 4)
_LOCAL_TIMESTAMP = TEXT._replace(text_sql=r"regexp_replace(CAST({0} AS VARCHAR), ' \(BC\)(.*)', '\1 BC')")


def _localize_column(column: Column, is_binary: bool) -> Column:
    """The encoder writes a timestamptz in UTC, so DuckDB formats it for any other time zone."""
    return column._replace(type=_LOCAL_TIMESTAMP) if column.type.name == "timestamptz" and not is_binary else column


class RowStreamer:
    """Each method returns the number of rows for the command tag."""

    def __init__(self, stream: wire.Stream, session: Session, worker: Worker, registry: Registry) -> None:
        self._stream, self._session, self._worker, self._registry = stream, session, worker, registry

    async def send_rows(self, portal: Portal, max_rows: int | None) -> int:
        with _track_failure(portal):
            await self._start_query(portal)
            return await self._read_rows(portal, max_rows)

    async def send_copy_data(self, portal: Portal, copy_format: CopyFormat) -> int:
        with _track_failure(portal):
            encoder = await self._start_query(portal, copy_format)
            is_binary, count = copy_format.name == "binary", len(portal.columns or [])
            copy_out_response = struct.pack(
                f"!cibh{count}h", b"H", 7 + 2 * count, is_binary, count, *[is_binary] * count
            )
            self._stream.write(copy_out_response + encoder.header)
            row_count = await self._read_rows(portal, None)
            self._stream.write(encoder.trailer + _COPY_DONE)
            return row_count

    async def fetch_rows(self, cursor: Portal, fetch: commands.Fetch, binary: list[bool]) -> int:
        """Run FETCH, in the formats `binary`, or MOVE. Rows are not kept, so the cursor cannot go back."""
        skip_count, count = 0, fetch.count
        if fetch.direction != "FORWARD" and count:
            skip_count, count = count - 1 - (cursor.position if fetch.direction == "ABSOLUTE" else 0), 1
        is_on_row = cursor.position > 0 and not cursor.is_exhausted
        is_rewind = count == 0 and fetch.direction == "ABSOLUTE" and cursor.position > 0
        is_refetch = count == 0 and is_on_row and not fetch.is_move
        if skip_count < 0 or (count or 0) < 0 or is_rewind or is_refetch:
            raise PostgresError("55000", f'cursor "{fetch.name}" can only scan forward. Declare it again to go back.')
        if count == 0:
            return int(is_on_row)
        if not fetch.is_move and binary != cursor.binary:
            if cursor.has_sent_rows:
                message = f'cursor "{fetch.name}" has sent rows in another format. Fetch all in text, or all in binary.'
                raise PostgresError(FEATURE_NOT_SUPPORTED, message)
            # The query's SELECT list depends on the format, so it restarts if MOVE has started it.
            await self._registry.close_result(cursor)
            skip_count += cursor.position
            cursor.binary, cursor.position, cursor.is_exhausted = binary, 0, False
        with _track_failure(cursor):
            await self._start_query(cursor)
            await self._read_rows(cursor, skip_count, is_skipped=True)
            return await self._read_rows(cursor, count, is_skipped=fetch.is_move)

    async def _start_query(self, portal: Portal, copy_format: CopyFormat | None = None) -> RowEncoder:
        if portal.result and portal.encoder:
            return portal.encoder
        query, columns = portal.statement.query, portal.columns or []
        if self._session.state.get_value("timezone") != "UTC":
            binary = [copy_format.name == "binary"] * len(columns) if copy_format else portal.binary
            columns = list(map(_localize_column, columns, binary, strict=True))
        encoder = portal.encoder = RowEncoder(columns, portal.binary, copy_format)
        assert query

        def start_query() -> None:  # Stores the result itself, since a cancellation discards a return value.
            portal.result = self._session.start(query, portal.values, encoder.build_expressions())

        await self._call_worker(portal, start_query)
        return encoder

    async def _read_rows(self, portal: Portal, max_rows: int | None, is_skipped: bool = False) -> int:
        result, encoder, start = portal.result, portal.encoder, portal.position
        assert result and encoder

        def fetch_encoded_rows(row_count: int) -> tuple[int, bytes]:
            rows = self._session.fetch(result, row_count)
            return len(rows), b"" if is_skipped else encoder.encode_rows(rows)

        while not portal.is_exhausted and portal.position - start != max_rows:
            requested_count = min(BATCH_ROWS, start + max_rows - portal.position) if max_rows else BATCH_ROWS
            row_count, data = await self._call_worker(portal, fetch_encoded_rows, requested_count)
            portal.position += row_count
            portal.has_sent_rows |= bool(data)
            portal.is_exhausted = row_count < requested_count
            await self._stream.drain()  # The previous batch was being sent while this one was encoded.
            self._stream.write(data)
        return portal.position - start

    async def _call_worker[Value](self, portal: Portal, function: Callable[..., Value], *arguments: Any) -> Value:
        self._session.running_result = portal.result
        try:
            value = await self._worker.call(function, *arguments, budget=portal.budget)
        finally:
            self._session.running_result = None
        if portal.result and portal.result.cursor:
            portal.budget.start_wait(portal.result.interrupt)
        return value


@contextlib.contextmanager
def _track_failure(portal: Portal) -> Iterator[None]:
    """An error or a cancellation loses the rows in flight, so the portal cannot be read again."""
    if portal.has_failed:
        raise PostgresError("55000", "the cursor or portal failed in an earlier statement. Close it.")
    portal.has_failed = True
    yield
    portal.has_failed = False
