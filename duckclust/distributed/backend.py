"""The Dask backend: one future for each partition's blocks, and one task for each partition and pass.

Tasks are pure, so Dask can spill their results, and recompute those of a worker that has exited.
"""

import pickle
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched, chain
from typing import Any

from distributed import Client, Future

from duckclust.distributed.client import gather_results
from duckclust.runtime.backend import Backend, Merge, Task
from duckclust.runtime.blas import limit_blas_threads
from duckclust.runtime.context import ExecutionContext

# With more partitions than this, workers merge the results in a tree, and the client receives one.
_MERGE_FAN_IN, _SAMPLE_MERGE_FAN_IN = 80, 8


class _BlockList:
    """One partition's blocks. Dask reads `__sizeof__` to decide when to spill."""

    def __init__(self, blocks: Iterable[Any]) -> None:
        self.blocks = list(blocks)
        buffers: list[pickle.PickleBuffer] = []
        header = pickle.dumps(self.blocks, 5, buffer_callback=buffers.append)  # It copies no array.
        self._byte_count = len(header) + sum(buffer.raw().nbytes for buffer in buffers)

    def __sizeof__(self) -> int:
        return self._byte_count


@dataclass(frozen=True)
class DaskBackend[Item](Backend[Item]):
    pass_overhead = 2e7

    client: Client
    futures: list[Future]  # Of `_BlockList`.
    context: ExecutionContext
    steps: tuple[Task[Any, Any], ...] = ()  # Applied to each stored block in every task.
    returns_samples: bool = False  # Whether results are so large that no process should hold many.

    @classmethod
    def load_partitions[Source](
        cls, client: Client, load: Task[Source, list[Item]], sources: Sequence[Source], context: ExecutionContext
    ) -> DaskBackend[Item]:
        """Start loading the blocks of each source. The caller must `release` the result."""
        payloads = [pickle.dumps(partial(load, source)) for source in sources]
        return cls(client, client.map(_load_partition, payloads, key="duckclust-read", pure=False), context)

    def map_blocks[Result](self, task: Task[Item, Result | None], stage: str | None = None) -> DaskBackend[Result]:
        """`task` runs within each later pass. A block for which it returns None is dropped."""
        return DaskBackend(self.client, self.futures, self.context, (*self.steps, task))

    def persist_blocks(self) -> DaskBackend[Item]:
        """Start storing the results of the pending steps. The caller must `release` the result."""
        futures = self._submit_tasks(_store_partition, self.steps, self.futures, "duckclust-store")
        return replace(self, futures=futures, steps=())

    def map_reduce[Result](self, task: Task[Item, Result], merge: Merge[Result], stage: str | None = None) -> Result:
        """There must be at least one block."""
        self.context.report_progress(*(self.context.progress if stage is None else (stage, 0.0)))
        futures = self._submit_tasks(_reduce_partition, ((*self.steps, task), merge), self.futures, "duckclust-pass")
        fan_in = _SAMPLE_MERGE_FAN_IN if self.returns_samples else _MERGE_FAN_IN
        try:
            while len(self.futures) > fan_in and len(futures) > 1:
                groups = list(map(list, batched(futures, fan_in, strict=False)))
                futures = self._submit_tasks(_merge_partitions, merge, groups, "duckclust-merge")
                del groups  # Dask frees each result once it is merged.
            results = gather_results(self.client, futures, self.context, stage)
        finally:
            _release_futures(futures)
        return merge(chain.from_iterable(results))

    def release(self) -> None:
        """Cancel the unfinished tasks, and free the blocks once no other task needs them."""
        _release_futures(self.futures)

    def _submit_tasks(self, function: Callable[..., Any], argument: Any, items: list[Any], key: str) -> list[Future]:
        """Dask would traverse `argument` for each task, so it is pickled once. Plain pickle rejects closures."""
        return self.client.map(partial(function, pickle.dumps(argument)), items, key=key, pure=False)


@contextmanager
def open_task_context() -> Iterator[ExecutionContext]:
    """One thread and no memory limit: Dask owns the worker's threads and memory."""
    context = ExecutionContext(1, sys.maxsize, tempfile.gettempdir())
    try:
        with limit_blas_threads():
            yield context
    finally:
        context.close()


def _release_futures(futures: list[Future]) -> None:
    for future in futures:
        future.release()


def _apply_steps(steps: Sequence[Task[Any, Any]], partition: _BlockList, context: ExecutionContext) -> Iterator[Any]:
    for block in partition.blocks:
        for step in steps:
            if (block := step(block, context)) is None:
                break
        else:
            yield block


def _load_partition(payload: bytes) -> _BlockList:
    with open_task_context() as context:
        return _BlockList(pickle.loads(payload)(context))


def _store_partition(payload: bytes, partition: _BlockList) -> _BlockList:
    with open_task_context() as context:
        return _BlockList(_apply_steps(pickle.loads(payload), partition, context))


def _reduce_partition(payload: bytes, partition: _BlockList) -> list[Any]:
    steps, merge = pickle.loads(payload)
    with open_task_context() as context:
        return _merge_results(merge, _apply_steps(steps, partition, context))


def _merge_partitions(payload: bytes, results: list[list[Any]]) -> list[Any]:
    return _merge_results(pickle.loads(payload), chain.from_iterable(results))


def _merge_results(merge: Merge[Any], results: Iterator[Any]) -> list[Any]:
    """Return a list of the merged result, which is empty if there are no `results`."""
    first = next(results, None)
    return [] if first is None else [merge(chain([first], results))]
