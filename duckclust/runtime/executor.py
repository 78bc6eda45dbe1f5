"""The worker threads of one function call.

`ThreadPoolExecutor` does not serve here: Python joins its threads before any `atexit` handler can
cancel their work, so a fit on a daemon thread would delay exit until it ends.
"""

import itertools
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any

from duckclust.runtime.errors import CancelledError


class Executor:
    """Runs tasks on the calling thread and `thread_count` − 1 daemon threads, started on demand."""

    def __init__(self, thread_count: int) -> None:
        self.thread_count = thread_count
        self._workers: list[threading.Thread] = []
        self._queue: SimpleQueue[tuple[Callable[[], None], Future[None]] | None] = SimpleQueue()
        self._background: list[Future[None]] = []
        self._lock, self._is_closed = threading.RLock(), False
        self._thread_state = threading.local()

    @property
    def is_in_task(self) -> bool:
        """Whether the calling thread is running a task of `map`."""
        return getattr(self._thread_state, "is_in_task", False)

    def map[Result](self, task: Callable[[int], Result], count: int, serial: bool = False) -> list[Result]:
        """Return [task(0), ..., task(count − 1)], or raise the error of the lowest index that failed.

        A nested map runs on the thread of the enclosing task.
        """
        if count < 2 or self.is_in_task:
            return [task(index) for index in range(count)]
        results: list[Any] = [None] * count
        errors: dict[int, BaseException] = {}
        indices = itertools.count()

        def run_tasks() -> None:
            self._thread_state.is_in_task = True
            while not errors and (index := next(indices)) < count:
                try:
                    results[index] = task(index)
                except BaseException as error:
                    errors[index] = error
            self._thread_state.is_in_task = False

        futures = [self._submit(run_tasks) for _ in range(0 if serial else min(self.thread_count, count) - 1)]
        run_tasks()
        for future in futures:
            future.result()
        try:
            if errors:
                raise errors[min(errors)]
        finally:
            errors.clear()  # Their tracebacks reference the tasks' arrays.
        return results

    def run_in_background(self, task: Callable[[], None]) -> None:
        """Run `task` on an idle worker, or on the calling thread if all workers are busy."""
        with self._lock:
            self._background = [future for future in self._background if not future.done() or future.exception()]
            if len(self._background) < self.thread_count - 1:
                self._background.append(self._submit(task))
                return
        task()

    def wait_for_background(self) -> None:
        """Wait for all background tasks, and raise the first error among them."""
        futures, self._background = self._background, []
        wait(futures)
        for future in futures:
            future.result()

    def close(self) -> None:
        with self._lock:
            workers, self._workers, self._is_closed = self._workers, [], True
        for _ in workers:
            self._queue.put(None)
        for worker in workers:
            if worker is not threading.current_thread():  # A finalizer can run on any thread.
                worker.join()

    def _submit(self, task: Callable[[], None]) -> Future[None]:
        with self._lock:
            if self._is_closed:
                raise CancelledError
            if len(self._workers) < self.thread_count - 1:
                self._workers.append(threading.Thread(target=self._run_worker, name="duckclust", daemon=True))
                self._workers[-1].start()
            self._queue.put((task, future := Future[None]()))
            return future

    def _run_worker(self) -> None:
        while entry := self._queue.get():
            task, future = entry
            try:
                task()
            except BaseException as error:
                future.set_exception(error)
            else:
                del entry, task  # The closure references the results.
                future.set_result(None)
            del future
