"""The samples that workers send to the client. Their sizes do not grow with the rows.

Each block draws its own sensitivity sample, which keeps its small, distant clusters. A union of such samples is one
of the whole table, and is sampled again when it grows too large (merge and reduce, Har-Peled and Mazumdar 2004).
"""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from duckclust.algorithms.sampling import Sampler
from duckclust.distances.blocks import Block
from duckclust.distributed.backend import DaskBackend, open_task_context
from duckclust.distributed.space import BlockPair, PointSpace, prepare_block
from duckclust.ingest.columns import widen_values
from duckclust.preprocessing.rows import hash_values
from duckclust.runtime.arrays import Array
from duckclust.runtime.backend import Backend
from duckclust.runtime.context import ExecutionContext

UNIFORM_SAMPLE_SIZE = 1 << 15  # For column typing, validity indices and the reference statistics of drift.
START_SAMPLE_SIZE = 1 << 16  # For the starts of a method.
_MAX_SAMPLE_CELLS, _MIN_WIDE_SAMPLE_SIZE = 1 << 22, 4096
_MIN_BLOCK_ROWS_PER_CLUSTER, _MIN_ROWS_PER_CLUSTER = 48, 64


def choose_sample_size(size: int, width: int) -> int:
    """Lower `size` for a wide table."""
    return min(size, max(_MAX_SAMPLE_CELLS // width, _MIN_WIDE_SAMPLE_SIZE))


def draw_uniform_indices(row_count: int, fraction: float, seed: Sequence[int]) -> Array:
    """Return ascending indices, each drawn with probability `fraction`, at a cost that follows their count."""
    rng = np.random.default_rng(seed)
    return np.sort(rng.choice(row_count, rng.binomial(row_count, min(fraction, 1.0)), replace=False, shuffle=False))


def draw_uniform_sample(blocks: Backend[Block], fraction: float, seed: int) -> Block:
    return blocks.map_reduce(partial(_draw_uniform_rows, fraction, seed), _concatenate_blocks, "sampling rows")


def draw_start_sample(
    pairs: DaskBackend[BlockPair],
    space: PointSpace,
    row_count: int,
    k: int,
    seed: int,
    context: ExecutionContext,
    fill_values: Array | None = None,
    size_factor: int = 1,
) -> BlockPair:
    """Return distinct rows in canonical order, with weights whose sums estimate those of all `row_count` rows."""
    size = max(
        choose_sample_size(size_factor * START_SAMPLE_SIZE, len(space.preprocessor.shift)), _MIN_ROWS_PER_CLUSTER * k
    )
    sampler = _StartSampler(space, k, size, row_count, seed, fill_values)
    sample = replace(pairs, returns_samples=True).map_reduce(
        sampler.sample_block, sampler.merge_samples, "sampling rows"
    )
    pair = prepare_block(space.preprocessor, _merge_duplicates(sample), context)
    assert pair
    return pair


@dataclass(frozen=True)
class _StartSampler:
    space: PointSpace
    k: int
    size: int
    row_count: int
    seed: int
    fill_values: Array | None

    def sample_block(self, pair: BlockPair, context: ExecutionContext) -> Block:
        size = round(self.size * pair.raw.weights.sum() / self.row_count)
        return self._draw_rows(pair, max(size, _MIN_BLOCK_ROWS_PER_CLUSTER * self.k), context)

    def merge_samples(self, samples: Iterable[Block]) -> Block:
        sample = _concatenate_blocks(samples)
        if len(sample.values) <= 2 * self.size:
            return sample
        with open_task_context() as context:
            pair = prepare_block(self.space.preprocessor, _merge_duplicates(sample), context)
            assert pair
            return self._draw_rows(pair, self.size, context)

    def _draw_rows(self, pair: BlockPair, size: int, context: ExecutionContext) -> Block:
        if size >= len(pair.raw.values):
            return pair.raw
        points = self.space.make_points([pair.prepared])
        rng = np.random.default_rng([self.seed, _hash_block(pair.raw)])
        indices, sample = Sampler.from_seed_clustering(points, self.k, rng, context, self.fill_values).draw_sample(size)
        return pair.raw.take_rows(indices)._replace(weights=sample.weights)


def _draw_uniform_rows(fraction: float, seed: int, block: Block, context: ExecutionContext) -> Block:
    return block.take_rows(draw_uniform_indices(len(block.values), fraction, [seed, _hash_block(block)]))


def _hash_block(block: Block) -> int:
    """A seed that differs between blocks, from up to 64 of their rows."""
    return zlib.crc32(block.values[:: -(-len(block.values) // 64)].tobytes())


def _concatenate_blocks(blocks: Iterable[Block]) -> Block:
    values, _, _, weights, row_counts = zip(*blocks, strict=True)
    if len({part.dtype for part in values}) > 1:
        values = tuple(map(widen_values, values))
    return Block.from_values(np.concatenate(values), np.concatenate(weights), np.concatenate(row_counts))


def _merge_duplicates(block: Block) -> Block:
    """Order the rows by their 64-bit hashes, and merge those with equal ones."""
    _, first_indices, inverse = np.unique(hash_values(block.values), return_index=True, return_inverse=True)
    row_counts = np.bincount(inverse, block.row_counts).astype(np.int64)
    return Block.from_values(block.values[first_indices], np.bincount(inverse, block.weights), row_counts)
