"""A job is one execution of one call: its incoming rows, its fit thread and its result."""

import atexit
import contextlib
import itertools
import threading
import time
from queue import Empty, SimpleQueue
from typing import Any

import pyarrow as pa

from duckclust.bridge import signals, threads
from duckclust.bridge.progress import ProgressBar
from duckclust.bridge.request import ADDRESSES_PER_JOB, Request
from duckclust.functions.framework.specs import FunctionCall
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import CancelledError, format_error
from duckclust.runtime.memory import release_mapped_pages
from duckclust.schema.transfer import Batch
lazy from duckclust.functions.framework.output import ResultTable
lazy from duckclust.ingest.collector import BatchCollector
lazy from duckclust.runtime.blas import limit_blas_threads

_POLL_SECONDS = 0.01
_LONG_READ_BATCHES = 100
_WATCHDOG_TICK_SECONDS, _MAX_TICKS_WITHOUT_POLL = 0.02, 25

_jobs: dict[int, Job] = {}
_job_counter = itertools.count()
_exiting = threading.Event()


class Job:
    def __init__(
        self,
        request: Request,
        call: FunctionCall,
        execution_id: str,
        context: ExecutionContext,
        progress_bar: ProgressBar,
    ) -> None:
        self.request, self.call, self.execution_id = request, call, execution_id
        self.context, self.progress_bar = context, progress_bar
        self.columns = call.resolve_columns()
        self.output: ResultTable | None = None
        self.error: str | None = None
        self.thread: threading.Thread | None = None
        self._predictor: Any = None
        self._collector: BatchCollector | None = None
        # Not an Event: a KeyboardInterrupt during Event.wait can leave its lock held.
        self._is_finished, self._finish_events = False, SimpleQueue[None]()
        self._lock = threading.RLock()
        self._batch_count, self._poll_count, self._next_signal_check = 0, 0, 0.0
        if request.on_main_thread:
            signals.consume_sigint()  # Discard a SIGINT that preceded this query.

    def add_batch(self, first_row: int, numbers: pa.Array, others: pa.Array) -> None:
        self._record_batch()
        if collector := self._get_collector():
            collector.add_batch(Batch(first_row, numbers, others))
            self.progress_bar.show(f"reading row {first_row:,}", None)

    def predict_batch(self, numbers: pa.Array, others: pa.Array) -> list[pa.Array]:
        self._record_batch()
        return self.get_predictor()(Batch(0, numbers, others))

    def get_predictor(self) -> Any:
        with self._lock:
            self._predictor = self._predictor or self.call.function.run(self.call, self.context)
        return self._predictor

    def poll(self) -> bool:
        """Start the fit on the first call, wait up to _POLL_SECONDS, and return whether it has finished."""
        with self._lock:
            if self.thread is None and self.error is None:
                self.thread = threading.Thread(target=self._run_fit, name="duckclust", daemon=True)
                self.thread.start()
                threading.Thread(target=self._run_watchdog, name="duckclust", daemon=True).start()
        self._poll_count += 1
        self._check_signals()
        if self.error is None and not self._wait_for_finish(_POLL_SECONDS):
            self.progress_bar.show(*self.context.progress)
            return False
        self.progress_bar.close()
        return True

    def fail(self, error: BaseException) -> None:
        """Cancel the job and release its data. The first error message is retained."""
        with self._lock:
            self.error = self.error or format_error(self.request.function, error)
            self._collector = self.output = None
            self.context.cancellation.cancel()
            if self.thread is None:
                self.context.close()
        self.progress_bar.close()

    def _get_collector(self) -> BatchCollector | None:
        with self._lock:
            if self._collector is None and self.error is None:
                self._collector = BatchCollector(self.call.schema, self.call.transfer_plan, self.context)
            return self._collector

    def _record_batch(self) -> None:
        self._batch_count += 1
        if self._batch_count > _LONG_READ_BATCHES:
            threads.retain_thread_state()
        self._check_signals()

    def _check_signals(self) -> None:
        if (now := time.monotonic()) < self._next_signal_check:  # Rate-limited: each check is a system call.
            return
        self._next_signal_check = now + _POLL_SECONDS / 2
        if _exiting.is_set() or (self.request.on_main_thread and signals.consume_sigint()):
            self.fail(KeyboardInterrupt())

    def _run_fit(self) -> None:
        try:
            function, collector = self.call.function, self._get_collector()
            self._collector = None
            if collector:
                with limit_blas_threads():
                    if function.run_on_dask and self.call.paths:
                        output = function.run_on_dask(self.call, self.context)
                    else:
                        output = function.run(self.call, collector.build_table(), self.context)
                with self._lock:
                    self.context.cancellation.raise_if_cancelled()
                    # An empty result has no last row to close the job, so release its data now.
                    self.output = output if output.row_count else type(output)(0, {})
        except BaseException as error:
            self.fail(error)
        finally:
            self.context.close()
            self._is_finished = True
            for _ in ("poll", "watchdog"):
                self._finish_events.put(None)

    def _wait_for_finish(self, timeout: float) -> bool:
        with contextlib.suppress(Empty):
            if not self._is_finished:
                self._finish_events.get(timeout=timeout)
        return self._is_finished

    def _run_watchdog(self) -> None:
        """Cancel the fit when DuckDB stops polling, which is the only sign of an interrupted query.

        Counts ticks instead of seconds, so that a suspended process does not time out.
        """
        last_poll_count = missed_ticks = 0
        while not self._wait_for_finish(_WATCHDOG_TICK_SECONDS):
            release_mapped_pages()  # For steps that scan all spilled rows in one call.
            last_poll_count, missed_ticks = (
                self._poll_count,
                0 if self._poll_count != last_poll_count else missed_ticks + 1,
            )
            if missed_ticks >= _MAX_TICKS_WITHOUT_POLL:
                self.fail(CancelledError())
                return


def add_job(job: Job) -> int:
    """Register `job` and close its connection's earlier jobs: a connection runs one query at a time."""
    close_owner_jobs(job.request.owner_id, job.execution_id)
    while True:
        job_id = 1 + next(_job_counter) % ((1 << 62) // ADDRESSES_PER_JOB)
        if _jobs.setdefault(job_id, job) is job:
            return job_id


def find_job(job_id: int) -> Job | None:
    return _jobs.get(job_id)


def close_job(job_id: int) -> None:
    if job := _jobs.pop(job_id, None):
        job.fail(CancelledError())


def close_owner_jobs(owner_id: str, except_execution_id: str | None = None) -> None:
    for job_id, job in list(_jobs.items()):
        if job.request.owner_id == owner_id and job.execution_id != except_execution_id:
            close_job(job_id)


@atexit.register
def _stop_all_jobs() -> None:
    """A thread that is still in a query when Python finalises aborts the process."""
    _exiting.set()
    running_jobs = [
        job for job in list(_jobs.values()) if not (job.output or job.error or job.call.function.is_streaming)
    ]
    for job in running_jobs:
        job.fail(KeyboardInterrupt())
    for job in running_jobs:
        with contextlib.suppress(RuntimeError):
            if job.thread:
                job.thread.join(2.0)
    if running_jobs:
        time.sleep(20 * _POLL_SECONDS)  # Let their queries receive the error.
