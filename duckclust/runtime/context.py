"""The resources of one function call: threads, memory budget, progress and cancellation."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from duckclust.runtime.errors import CancelledError
from duckclust.runtime.executor import Executor
from duckclust.runtime.memory import MemoryBudget, release_mapped_pages

_MAX_TASK_BYTES = 100 << 20  # The scratch memory that one task may hold outside the budget.


class Cancellation:
    def __init__(self) -> None:
        self.flag = np.zeros(1, np.uint8)  # Long-running kernels poll flag[0].

    def cancel(self) -> None:
        self.flag[0] = 1

    def raise_if_cancelled(self) -> None:
        if self.flag[0]:
            raise CancelledError


class ExecutionContext:
    def __init__(self, thread_count: int, memory_limit: int, temp_directory: str) -> None:
        self.executor = Executor(max(1, min(thread_count, memory_limit // (2 * _MAX_TASK_BYTES))))
        self.memory = MemoryBudget(memory_limit, temp_directory)
        self.cancellation = Cancellation()
        self.progress = ("reading", 0.0)  # The current stage, and its completed fraction.

    def report_progress(self, stage: str, fraction: float = 0.0) -> None:
        """Also a cancellation point. Inside a task, the enclosing `map` reports instead."""
        self.cancellation.raise_if_cancelled()
        if not self.executor.is_in_task:
            self.progress = stage, fraction

    def map[Item, Result](
        self, task: Callable[[Item], Result], items: Iterable[Item], stage: str | None = None, serial: bool = False
    ) -> list[Result]:
        """Run `task` on every item, in parallel unless `serial`. Results are in the order of `items`."""
        item_list, reports_progress = list(items), not self.executor.is_in_task

        def run_task(index: int) -> Result:
            self.cancellation.raise_if_cancelled()
            if stage and reports_progress:
                self.progress = stage, index / len(item_list)
            result = task(item_list[index])
            release_mapped_pages()
            self.cancellation.raise_if_cancelled()  # A cancelled kernel returns an incomplete result.
            return result

        return self.executor.map(run_task, len(item_list), serial)

    def map_lazily[Item, Result](
        self, task: Callable[[Item], Result], items: Iterable[Item], stage: str | None = None
    ) -> Iterator[Result]:
        """Like `map`, but hold only 8 results per thread at a time."""
        item_list, batch_size = list(items), 8 * self.executor.thread_count
        for start in range(0, len(item_list), batch_size):
            if stage:
                self.report_progress(stage, start / len(item_list))
            yield from self.map(task, item_list[start : start + batch_size])

    def close(self) -> None:
        self.executor.close()
        self.memory.close()
