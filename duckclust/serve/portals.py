"""A connection's prepared statements and portals, and their limits. A named cursor is a portal."""

from dataclasses import dataclass
from typing import Any

from duckclust.serve.commands import Command, Copy, Declare
from duckclust.serve.errors import LIMIT_EXCEEDED, PostgresError
from duckclust.serve.rows import RowEncoder
from duckclust.serve.session import Query, Result, Session
from duckclust.serve.types import Column
from duckclust.serve.worker import TimeBudget, Worker

_MAX_OBJECT_COUNT = 1000  # prepared statements and portals per connection
_MAX_OBJECT_BYTES = 64 << 20  # total size of their Parse and Bind messages


@dataclass
class Statement:
    command: Command
    oids: list[int]  # of the parameters
    query: Query | None  # None for a command that does not reach DuckDB
    byte_count: int
    described_columns: list[Column] | None = None  # as last sent in reply to Describe


@dataclass
class Portal:
    statement: Statement
    values: list[Any]
    columns: list[Column] | None
    binary: list[bool]
    budget: TimeBudget
    byte_count: int
    is_holdable: bool = False
    is_held: bool = False  # Holdable, and its transaction has committed.
    result: Result | None = None
    encoder: RowEncoder | None = None
    position: int = 0  # rows sent or skipped
    has_sent_rows: bool = False
    is_exhausted: bool = False
    has_failed: bool = False

    def get_row_columns(self) -> list[Column] | None:
        """Return the columns of the portal's DataRow messages, or None if it sends none."""
        return None if isinstance(self.statement.command, Copy | Declare) else self.columns


class Registry:
    def __init__(self, session: Session, worker: Worker) -> None:
        self._session, self._worker = session, worker
        self.statements: dict[str, Statement] = {}
        self.portals: dict[str, Portal] = {}

    def get_statement(self, name: str) -> Statement:
        if name not in self.statements:
            raise PostgresError("26000", f'prepared statement "{name}" does not exist')
        return self.statements[name]

    def get_portal(self, name: str, noun: str = "portal") -> Portal:
        if name not in self.portals:
            raise PostgresError("34000", f'{noun} "{name}" does not exist')
        return self.portals[name]

    def check_capacity(self, byte_count: int) -> None:
        sizes = [statement.byte_count for statement in self.statements.values()]
        sizes += [portal.byte_count for portal in self.portals.values()]
        if len(sizes) >= _MAX_OBJECT_COUNT or sum(sizes) + byte_count > _MAX_OBJECT_BYTES:
            raise PostgresError(
                LIMIT_EXCEEDED,
                f"this connection has too many statements, portals and cursors: the limit is {_MAX_OBJECT_COUNT:,}, "
                f"or {_MAX_OBJECT_BYTES:,} bytes. Send DEALLOCATE ALL or CLOSE ALL.",
            )

    async def close_result(self, portal: Portal) -> None:
        portal.budget.stop_wait()
        result, portal.result = portal.result, None
        if result and result.cursor:
            await self._worker.call(self._session.close_result, result)

    async def close_portals(self, *names: str) -> None:
        for name in names:
            if portal := self.portals.pop(name, None):
                await self.close_result(portal)

    async def end_transaction(self, is_commit: bool) -> None:
        """Close every portal but the cursors WITH HOLD of committed transactions."""
        for portal in self.portals.values():
            portal.is_held |= is_commit and portal.is_holdable
        await self.close_portals(*(name for name, portal in self.portals.items() if not portal.is_held))
