"""Prepare, describe, bind and execute one client's statements, whichever protocol they arrive in."""

import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from typing import Any

from duckclust.serve import commands, wire
from duckclust.serve.command_parser import parse_command
from duckclust.serve.copy_options import build_copy_format
from duckclust.serve.errors import FEATURE_NOT_SUPPORTED, PROTOCOL_VIOLATION, PostgresError
from duckclust.serve.portals import Portal, Registry, Statement
from duckclust.serve.session import Session
from duckclust.serve.session_state import FAILED, IDLE, OPEN
from duckclust.serve.setting_table import BOOLEANS, INVALID_PARAMETER_VALUE, SETTINGS
from duckclust.serve.streaming import RowStreamer
from duckclust.serve.types import Column
from duckclust.serve.wire import messages
from duckclust.serve.worker import TimeBudget, Worker, cancel_after

_NO_ACTIVE_TRANSACTION = "25P01"


class Executor:
    def __init__(self, stream: wire.Stream, session: Session, query_timeout: float) -> None:
        self._stream, self._session, self._state = stream, session, session.state
        self._query_timeout = query_timeout
        self._statement_start: float | None = None
        self.worker = Worker(session)
        self.registry = Registry(session, self.worker)
        self._streamer = RowStreamer(stream, session, self.worker, self.registry)

    def reset_statement_timer(self) -> None:
        self._statement_start = None

    async def prepare_statement(self, text: str, declared_oids: list[int]) -> Statement:
        command = await self.worker.call(parse_command, text, self._state.get_values())
        self._check_transaction_status(command)
        query, oids = None, declared_oids
        if isinstance(command, commands.Select | commands.Copy | commands.Declare):
            query = await self._call_session(self._create_budget(), self._session.prepare, command.query, declared_oids)
            oids = [parameter.oid for parameter in query.parameters]
        elif isinstance(command, commands.SelectSettings):
            oids = command.resolve_parameter_oids(declared_oids)
        return Statement(command, oids, query, len(text))

    async def describe_statement(self, statement: Statement) -> list[Column] | None:
        if statement.query and isinstance(statement.command, commands.Select):
            describe, budget = self._session.describe_unbound, self._create_budget()
            statement.described_columns = await self._call_session(budget, describe, statement.query)
            return statement.described_columns
        return self._describe_command(statement.command)

    async def open_portal(
        self, name: str, statement: Statement, values: list[Any], formats: list[int] | None, byte_count: int = 0
    ) -> Portal:
        """`formats` are Bind's result format codes, or None in the simple protocol."""
        command, budget = statement.command, self._create_budget()
        self._check_transaction_status(command)
        check_parameter_count(statement, len(values))
        await self.registry.close_portals(name)
        columns: list[Column] | None
        if statement.query:
            columns = await self._call_session(budget, self._session.describe, statement.query, values)
        else:
            columns = self._describe_command(command)
        if isinstance(command, commands.Declare):
            formats = [command.is_binary]
        elif isinstance(command, commands.Fetch) and formats is None and columns:
            formats = list(map(int, self.registry.portals[command.name].binary))
        binary = wire.expand_format_codes(formats or [], len(columns)) if columns else []
        _check_described_columns(statement.described_columns, columns or [], binary)
        self.registry.portals[name] = Portal(statement, values, columns, binary, budget, byte_count)
        return self.registry.portals[name]

    async def execute_portal(self, portal: Portal, max_rows: int | None, is_in_block: bool = False) -> None:
        """`is_in_block` is true if the statement is one of several in a Query message."""
        command = portal.statement.command
        self._check_transaction_status(command)
        if not isinstance(command, commands.Select):
            tag = await self._run_command(portal, is_in_block or self._state.status != IDLE)
            self._stream.write(messages.make_command_complete(tag) if tag else messages.make_empty_query_response())
            return
        async with self._enforce_statement_timeout():
            row_count = await self._streamer.send_rows(portal, max_rows)
        if portal.is_exhausted:
            self._stream.write(messages.make_command_complete(f"SELECT {row_count}"))
        else:
            self._stream.write(messages.make_portal_suspended())

    async def end_transaction(self, is_commit: bool) -> None:
        self._state.end_transaction(is_commit)
        await self.registry.end_transaction(is_commit)

    async def recover_from_error(self) -> None:
        if self._state.status == IDLE:
            await self.end_transaction(is_commit=False)
        else:
            self._state.status = FAILED
        for portal in self.registry.portals.values():
            if portal.has_failed:
                await self.registry.close_result(portal)
        await self.worker.call(self._session.recover_from_error)

    def _describe_command(self, command: commands.Command) -> list[Column] | None:
        match command:
            case commands.Show(name):
                return [Column(SETTINGS[name].name if name in SETTINGS else name)]
            case commands.SelectSettings(calls):
                return [Column(call.column_name) for call in calls]
            case commands.Fetch(name, is_move=False) if name in self.registry.portals:
                return self._get_cursor(name).columns
        return None

    async def _run_command(self, portal: Portal, is_in_block: bool) -> str:
        """Return the command tag."""
        state, registry = self._state, self.registry
        match command := portal.statement.command:
            case commands.Copy(_, options):
                async with self._enforce_statement_timeout():
                    return f"COPY {await self._streamer.send_copy_data(portal, build_copy_format(options))}"
            case commands.Declare():
                self._declare_cursor(command, portal, is_in_block)
                return "DECLARE CURSOR"
            case commands.Fetch(name, is_move=is_move):
                cursor = self._get_cursor(name)
                if not is_move and portal.columns != cursor.columns:
                    raise PostgresError("55000", f'cursor "{name}" was declared after this FETCH was bound.')
                async with self._enforce_statement_timeout():
                    row_count = await self._streamer.fetch_rows(cursor, command, portal.binary)
                return f"{'MOVE' if is_move else 'FETCH'} {row_count}"
            case commands.Close(None):
                await registry.close_portals(*registry.portals)
                return "CLOSE CURSOR ALL"
            case commands.Close(str(name)):
                registry.get_portal(name, "cursor")
                await registry.close_portals(name)
                return "CLOSE CURSOR"
            case commands.Deallocate(None):
                registry.statements.clear()
                return "DEALLOCATE ALL"
            case commands.Deallocate(str(name)):
                registry.get_statement(name)
                del registry.statements[name]
                return "DEALLOCATE"
            case commands.DiscardAll():
                if state.status != IDLE:
                    raise PostgresError("25001", "DISCARD ALL cannot run inside a transaction block. End it first.")
                await registry.close_portals(*registry.portals)
                registry.statements.clear()
                state.reset_values()
                return "DISCARD ALL"
            case commands.Begin() | commands.EndTransaction() | commands.Savepoint():
                return await self._run_transaction_command(command)
            case commands.Set(tag, settings, is_local):
                for name, value in settings.items():
                    state.set_value(name, value, is_local)
                return tag
            case commands.ResetAll():
                state.reset_values()
                return "RESET"
            case commands.Show(name):
                self._stream.write(messages.make_data_row([state.get_value(name).encode()]))
                return "SHOW"
            case commands.SelectSettings(calls):
                row = [self._call_setting_function(call, portal.values).encode() for call in calls]
                self._stream.write(messages.make_data_row([*row]))
                return "SELECT 1"
        assert isinstance(command, commands.NoOp)
        return command.tag

    async def _run_transaction_command(
        self, command: commands.Begin | commands.EndTransaction | commands.Savepoint
    ) -> str:
        state = self._state
        if isinstance(command, commands.Begin):
            state.status = OPEN
            for name, value in command.settings.items():
                state.set_value(name, value)
            return command.tag
        if isinstance(command, commands.EndTransaction):
            is_commit = command.is_commit and state.status != FAILED
            await self.end_transaction(is_commit)
            state.status = OPEN if command.is_chained else IDLE
            return "COMMIT" if is_commit else "ROLLBACK"
        if state.status == IDLE:
            raise PostgresError(_NO_ACTIVE_TRANSACTION, "a savepoint needs a transaction block. Send BEGIN first.")
        if command.tag == "SAVEPOINT":
            state.add_savepoint(command.name)
        elif command.tag == "RELEASE":
            state.release_savepoint(command.name)
        else:
            state.restore_savepoint(command.name)
        return command.tag

    def _declare_cursor(self, command: commands.Declare, portal: Portal, is_in_block: bool) -> None:
        if not is_in_block and not command.is_holdable:
            message = "DECLARE CURSOR needs a transaction block. Send BEGIN first, or add WITH HOLD."
            raise PostgresError(_NO_ACTIVE_TRANSACTION, message)
        if command.name in self.registry.portals:
            raise PostgresError("42P03", f'cursor "{command.name}" already exists')
        byte_count = portal.byte_count + portal.statement.byte_count
        self.registry.check_capacity(byte_count)
        statement = replace(portal.statement, command=commands.Select(command.query))
        cursor = replace(portal, statement=statement, byte_count=byte_count, is_holdable=command.is_holdable)
        self.registry.portals[command.name] = cursor

    def _get_cursor(self, name: str) -> Portal:
        cursor = self.registry.get_portal(name, "cursor")
        if not isinstance(cursor.statement.command, commands.Select):
            raise PostgresError("55000", f'portal "{name}" is not a query, so it cannot be fetched.')
        return cursor

    def _call_setting_function(self, call: commands.SettingCall, values: list[Any]) -> str:
        arguments = [values[argument] if isinstance(argument, int) else argument for argument in call.arguments]
        name, *others = (None if argument is None else str(argument) for argument in arguments)
        if others:
            value, is_local = others[0], BOOLEANS.get((others[1] or "off").lower())
            if is_local is None:
                raise PostgresError(
                    INVALID_PARAMETER_VALUE, f'set_config: is_local is "{others[1]}". Use true or false.'
                )
            self._state.set_value(name or "", value, is_local == "on")
        return self._state.get_value(name or "")

    def _check_transaction_status(self, command: commands.Command) -> None:
        is_rollback_to = isinstance(command, commands.Savepoint) and command.tag == "ROLLBACK"
        if self._state.status == FAILED and not is_rollback_to and not isinstance(command, commands.EndTransaction):
            raise PostgresError("25P02", "an earlier error ended this transaction. Send ROLLBACK.")

    def _enforce_statement_timeout(self) -> AbstractAsyncContextManager[None]:
        """Only work that reaches DuckDB is limited, so a short timeout cannot cancel the SET that undoes it."""
        self._statement_start = self._statement_start or time.monotonic()
        timeout = self._state.get_statement_timeout()
        return cancel_after(timeout and self._statement_start + timeout - time.monotonic(), "statement timeout")

    async def _call_session[Value](self, budget: TimeBudget, method: Callable[..., Value], *arguments: Any) -> Value:
        async with self._enforce_statement_timeout():
            return await self.worker.call(method, *arguments, budget=budget)

    def _create_budget(self) -> TimeBudget:
        return TimeBudget(self._query_timeout)


def check_parameter_count(statement: Statement, count: int) -> None:
    if count != len(statement.oids):
        raise PostgresError(PROTOCOL_VIOLATION, f"the statement takes {len(statement.oids)} values, not {count}.")


def _check_described_columns(described: list[Column] | None, actual: list[Column], binary: list[bool]) -> None:
    """A client decodes rows by the statement's description, which an argument such as `by := $1` can invalidate."""
    if described is not None and (
        len(described) != len(actual)
        or any(is_binary and a.oid != b.oid for a, b, is_binary in zip(described, actual, binary, strict=True))
    ):
        raise PostgresError(
            FEATURE_NOT_SUPPORTED,
            "the result's columns depend on a parameter's value, and differ from the statement's description. "
            "Cast the parameter, or write its value in the SQL.",
        )
