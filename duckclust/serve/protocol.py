"""The messages of the simple and extended query protocols, for an authenticated client."""

import asyncio
import struct
from collections.abc import Callable, Coroutine
from typing import Any

from duckclust.serve import tokens, types, wire
from duckclust.serve.errors import PROTOCOL_VIOLATION, QUERY_CANCELED, SYNTAX_ERROR, PostgresError
from duckclust.serve.executor import Executor, check_parameter_count
from duckclust.serve.parameters import Parameter
from duckclust.serve.session import Session
from duckclust.serve.session_state import IDLE
from duckclust.serve.wire import messages


class ProtocolHandler:
    def __init__(self, stream: wire.Stream, session: Session, query_timeout: float) -> None:
        self._stream, self._state = stream, session.state
        self._executor = Executor(stream, session, query_timeout)
        self._registry, self._worker = self._executor.registry, self._executor.worker
        self._current_task: asyncio.Task[None] | None = None
        self._handlers: dict[bytes, Callable[[bytes], Coroutine[Any, Any, None]]] = {
            b"Q": self._handle_query,
            b"P": self._handle_parse,
            b"B": self._handle_bind,
            b"D": self._handle_describe,
            b"E": self._handle_execute,
            b"C": self._handle_close,
        }

    def cancel(self) -> None:
        if self._current_task:
            self._current_task.cancel()

    async def run(self, disconnected: asyncio.Event) -> None:
        disconnect_waiter = asyncio.ensure_future(disconnected.wait())
        disconnect_waiter.add_done_callback(lambda _: self.cancel())
        skip_until_sync = False  # after an error, until the next Sync
        try:
            await self._send_ready_for_query()
            while True:
                await self._stream.drain()
                tag, payload = await self._stream.read_message()
                if tag == b"X" or disconnected.is_set():
                    return
                if tag not in b"SH" and not skip_until_sync:
                    skip_until_sync = not await self._dispatch_message(tag, payload)
                elif tag == b"Q":
                    continue
                if tag in b"QESH":
                    self._executor.reset_statement_timer()
                if tag in b"QS":
                    skip_until_sync = False
                    await self._send_ready_for_query()
        finally:
            disconnect_waiter.cancel()
            await self._registry.close_portals(*self._registry.portals)
            await self._worker.close()

    async def _send_ready_for_query(self) -> None:
        if self._state.status == IDLE:
            await self._executor.end_transaction(is_commit=True)
        for name, value in self._state.collect_changed_reports().items():
            self._stream.write(messages.make_parameter_status(name, value))
        self._stream.write(messages.make_ready_for_query(self._state.status))

    async def _dispatch_message(self, tag: bytes, payload: bytes) -> bool:
        if tag not in self._handlers:
            raise PostgresError(PROTOCOL_VIOLATION, f"messages of type {tag!r} are not supported.")
        self._current_task = asyncio.create_task(self._handlers[tag](payload))
        try:
            await self._current_task
            return True
        except asyncio.CancelledError:
            client_error = PostgresError(QUERY_CANCELED, "canceling statement due to user request")
        except PostgresError as error:
            client_error = PostgresError(error.code, str(error))  # Drop the traceback, which references cursors.
        except (ValueError, LookupError, ArithmeticError, struct.error) as error:
            client_error = PostgresError(
                PROTOCOL_VIOLATION, f"a message of type {tag!r} or a value in it is malformed ({error})."
            )
        finally:
            self._current_task = None
        self._stream.write_error(client_error)
        await self._executor.recover_from_error()
        return False

    async def _handle_query(self, payload: bytes) -> None:
        texts = await self._worker.call(tokens.split_statements, messages.parse_query(payload))
        for text in texts or [""]:
            self._executor.reset_statement_timer()
            statement = await self._executor.prepare_statement(text, [])
            portal = await self._executor.open_portal("", statement, [], None)
            if (columns := portal.get_row_columns()) is not None:
                self._stream.write(wire.encode_row_description(columns, portal.binary))
            await self._executor.execute_portal(portal, None, is_in_block=len(texts) > 1)

    async def _handle_parse(self, payload: bytes) -> None:
        request = messages.parse_parse(payload)
        self._registry.statements.pop(request.statement_name, None)
        self._registry.check_capacity(len(payload))
        text, *extra_statements = await self._worker.call(tokens.split_statements, request.sql) or [""]
        if extra_statements:
            raise PostgresError(
                SYNTAX_ERROR, "a prepared statement contains several commands. Prepare each separately."
            )
        statement = await self._executor.prepare_statement(text, request.param_oids)
        statement.byte_count = len(payload)
        self._registry.statements[request.statement_name] = statement
        self._stream.write(messages.make_parse_complete())

    async def _handle_bind(self, payload: bytes) -> None:
        request = messages.parse_bind(payload)
        self._registry.check_capacity(len(payload))
        statement = self._registry.get_statement(request.statement_name)
        check_parameter_count(statement, len(request.params))
        binary = wire.expand_format_codes(request.param_format_codes, len(request.params))
        parameters = statement.query.parameters if statement.query else [Parameter(oid, True) for oid in statement.oids]
        values = list(map(Parameter.decode_value, parameters, request.params, binary, strict=True))
        formats = request.result_format_codes
        await self._executor.open_portal(request.portal_name, statement, values, formats, len(payload))
        self._stream.write(messages.make_bind_complete())

    async def _handle_describe(self, payload: bytes) -> None:
        request = messages.parse_describe(payload)
        if request.kind != messages.TARGET_STATEMENT:
            portal = self._registry.get_portal(request.name)
            self._stream.write(wire.encode_row_description(portal.get_row_columns(), portal.binary))
            return
        statement = self._registry.get_statement(request.name)
        columns = await self._executor.describe_statement(statement)
        self._stream.write(messages.make_parameter_description([oid or types.TEXT.oid for oid in statement.oids]))
        self._stream.write(wire.encode_row_description(columns, [False] * len(columns or [])))

    async def _handle_execute(self, payload: bytes) -> None:
        request = messages.parse_execute(payload)
        portal = self._registry.get_portal(request.portal_name)
        await self._executor.execute_portal(portal, request.max_rows if request.max_rows > 0 else None)

    async def _handle_close(self, payload: bytes) -> None:
        request = messages.parse_close(payload)
        if request.kind == messages.TARGET_STATEMENT:
            self._registry.statements.pop(request.name, None)
        else:
            await self._registry.close_portals(request.name)
        self._stream.write(messages.make_close_complete())
