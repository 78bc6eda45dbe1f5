"""Where blocks of rows are stored and processed: on this process's threads, or on a cluster's workers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from duckclust.runtime.context import ExecutionContext

# A task gets the context of the process that runs it. It must be pure and picklable: a module-level function, or a
# `partial` of one whose arguments hold no `DistanceKernel`, since an address is valid in one process only.
type Task[Item, Result] = Callable[[Item, ExecutionContext], Result]
type Merge[Result] = Callable[[Iterable[Result]], Result]


class Backend[Item](ABC):
    """A sequence of blocks whose boundaries depend on the data alone."""

    pass_overhead = 0.0  # The nanoseconds that one `map_reduce` takes besides its tasks.

    @abstractmethod
    def map_reduce[Result](self, task: Task[Item, Result], merge: Merge[Result], stage: str | None = None) -> Result:
        """Run `task` on every block, and merge the results in block order. `merge` must accept its own results."""

    @abstractmethod
    def map_blocks[Result](self, task: Task[Item, Result], stage: str | None = None) -> Backend[Result]:
        """Return the blocks that `task` computes from these. It may run now, or within each later `map_reduce`."""


@dataclass(frozen=True)
class ThreadBackend[Item](Backend[Item]):
    blocks: Sequence[Item]
    context: ExecutionContext

    def map_reduce[Result](self, task: Task[Item, Result], merge: Merge[Result], stage: str | None = None) -> Result:
        return merge(self.context.map_lazily(lambda block: task(block, self.context), self.blocks, stage))

    def map_blocks[Result](self, task: Task[Item, Result], stage: str | None = None) -> ThreadBackend[Result]:
        results = self.context.map(lambda block: task(block, self.context), self.blocks, stage)
        return ThreadBackend(results, self.context)


def add_results(results: Iterable[Any]) -> Any:
    """Merge numbers or arrays by addition."""
    return sum(results)


def add_fields[Result: tuple[Any, ...]](results: Iterable[Result]) -> Result:
    """Merge named tuples by adding each field."""
    first, *others = results
    fields: list[Any] = [sum(values) for values in zip(first, *others, strict=True)]
    return type(first)(*fields)
