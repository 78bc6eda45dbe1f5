"""The rows that a mixture is fitted to, and the map-reduce pass over them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial, reduce

from duckclust.algorithms.mixture.chunks import Chunk, encode_chunk, split_chunks
from duckclust.algorithms.mixture.layout import ColumnLayout
from duckclust.distances.blocks import Block
from duckclust.distances.points import Points
from duckclust.runtime.backend import Backend
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.memory import release_mapped_pages

_MAX_CACHED_BYTES = 64 << 20  # A larger table is encoded again in every pass.


class MixtureRows(ABC):
    """All that EM needs of its rows."""

    context: ExecutionContext
    total_weight: float
    point_count: int
    pass_overhead = 0.0  # The nanoseconds that a pass takes besides those of its rows.

    @abstractmethod
    def reduce_chunks[Result](
        self, task: Callable[[Chunk], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        """Merge the results of `task` in chunk order within each block, then in block order."""


class BackendRows(MixtureRows):
    """Rows on any backend. They are encoded again in every pass, and `task` and `merge` must be picklable."""

    def __init__(self, blocks: Backend[Block], row_count: int, layout: ColumnLayout, context: ExecutionContext) -> None:
        """The weights of the `row_count` rows have a mean of 1."""
        self._blocks, self._layout, self.context = blocks, layout, context
        self.total_weight, self.point_count, self.pass_overhead = float(row_count), row_count, blocks.pass_overhead

    def reduce_chunks[Result](
        self, task: Callable[[Chunk], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        return self._blocks.map_reduce(partial(_reduce_block, self._layout, task, merge), partial(reduce, merge))


class EncodedRows(MixtureRows):
    """Rows in this process, which the search can also sample and iterate over."""

    def __init__(self, points: Points, layout: ColumnLayout, context: ExecutionContext) -> None:
        self.points, self.layout, self.context, self.point_count = points, layout, context, points.point_count
        self.total_weight = sum(context.map(lambda block: float(block.weights.sum()), points.blocks))
        self._cache: list[list[Chunk]] = []
        byte_count = points.point_count * (16 + 8 * layout.dimension_count + 4 * len(layout.categorical_columns))
        if byte_count <= _MAX_CACHED_BYTES and context.memory.fits(2 * byte_count):
            self._cache = context.map(self._retain_chunks, range(len(points.blocks)))

    def iterate_chunks(self) -> Iterator[Chunk]:
        for block_index in range(len(self.points.blocks)):
            yield from self._iterate_block(block_index)

    def reduce_chunks[Result](
        self, task: Callable[[Chunk], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        def reduce_block(block_index: int) -> Result:
            return reduce(merge, map(task, self._iterate_block(block_index)))

        block_indices = [i for i, block in enumerate(self.points.blocks) if len(block.values)]
        return reduce(merge, self.context.map_lazily(reduce_block, block_indices))

    def _retain_chunks(self, block_index: int) -> list[Chunk]:
        return [Chunk(*map(self.context.memory.retain, chunk)) for chunk in self._iterate_block(block_index)]

    def _iterate_block(self, block_index: int) -> Iterator[Chunk]:
        if not self._cache:
            yield from _encode_block(self.layout, self.points.blocks[block_index], self.context)
            return
        for chunk in self._cache[block_index]:
            self.context.cancellation.raise_if_cancelled()
            yield chunk


def _encode_block(layout: ColumnLayout, block: Block, context: ExecutionContext) -> Iterator[Chunk]:
    for rows in split_chunks(*block.values.shape):
        context.cancellation.raise_if_cancelled()
        yield encode_chunk(layout, block.values[rows], block.weights[rows])
        release_mapped_pages()


def _reduce_block[Result](
    layout: ColumnLayout,
    task: Callable[[Chunk], Result],
    merge: Callable[[Result, Result], Result],
    block: Block,
    context: ExecutionContext,
) -> Result:
    return reduce(merge, map(task, _encode_block(layout, block, context)))
