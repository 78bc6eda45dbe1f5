"""A per-client thread for DuckDB calls, so that they do not block the event loop."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import duckdb

from duckclust.serve.errors import QUERY_CANCELED, PostgresError
from duckclust.serve.session import Session


@contextlib.asynccontextmanager
async def cancel_after(seconds: float | None, reason: str) -> AsyncIterator[None]:
    """Cancel the block after `seconds`, unless that is None, and raise SQLSTATE 57014."""
    error = PostgresError(QUERY_CANCELED, f"canceling statement due to {reason}")
    if seconds is not None and seconds <= 0:
        raise error
    try:
        async with asyncio.timeout(seconds) as timeout:
            yield
    except TimeoutError:
        if timeout.expired():
            raise error from None
        raise


class TimeBudget:
    """The worker time that one query may use over all its fetches.

    Waiting for the client is not charged. DuckDB computes ahead during a wait, and never pauses if it finds
    no more rows, so a single wait that exceeds the limit also ends the query.
    """

    def __init__(self, limit: float) -> None:
        self._limit, self._used_seconds = limit, 0.0  # A limit of 0 is none.
        self._wait_timer: asyncio.TimerHandle | None = None
        self._has_wait_expired = False

    def start_wait(self, interrupt_query: Callable[[], None]) -> None:
        def expire_wait() -> None:
            self._has_wait_expired = True
            interrupt_query()

        if self._limit:
            self._wait_timer = asyncio.get_running_loop().call_later(self._limit, expire_wait)

    def stop_wait(self) -> None:
        if self._wait_timer:
            self._wait_timer.cancel()

    @contextlib.asynccontextmanager
    async def charge_time(self) -> AsyncIterator[None]:
        self.stop_wait()
        if self._has_wait_expired:
            message = f"the query was canceled because its rows were not read for {self._limit:g} s (--query-timeout)."
            raise PostgresError(QUERY_CANCELED, message)
        start, remaining_seconds = time.monotonic(), self._limit - self._used_seconds if self._limit else None
        reason = f"the server's time limit of {self._limit:g} s per query. Only --query-timeout can raise it."
        try:
            async with cancel_after(remaining_seconds, reason):
                yield
        finally:
            self._used_seconds += time.monotonic() - start


class Worker:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="duckclust-client")

    async def call[Value](
        self, function: Callable[..., Value], *arguments: Any, budget: TimeBudget | None = None
    ) -> Value:
        """If the task is cancelled or `budget` runs out, the query is interrupted, and has stopped when this raises."""
        async with budget.charge_time() if budget else contextlib.nullcontext():
            future = asyncio.get_running_loop().run_in_executor(self._executor, function, *arguments)
            try:
                return await asyncio.shield(future)
            except duckdb.Error as error:
                raise PostgresError.from_duckdb(error) from None
            except asyncio.CancelledError:
                while not future.done():  # an interrupt is lost if it comes before the query starts
                    self._session.interrupt()
                    with contextlib.suppress(asyncio.CancelledError):
                        await asyncio.wait([future], timeout=0.02)
                future.exception()
                raise

    async def close(self) -> None:
        await self.call(self._session.close)
        self._executor.shutdown()
