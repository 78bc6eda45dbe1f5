"""Importance sampling that preserves small, distant clusters.

A point's probability is its sensitivity to an approximate clustering (Bachem, Lucic and Krause 2017): equal parts of
its fraction of the total weight, of the total cost and of its cluster's weight. Its sample weight is weight /
probability, so that sample sums estimate table sums.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from duckclust.algorithms.result import sum_by_cluster
from duckclust.algorithms.seeding import select_seeds
from duckclust.distances.blocks import Block
from duckclust.distances.points import Points, split_blocks
from duckclust.runtime.arrays import Array, concatenate_arrays
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.jit import kernel


class Sample(NamedTuple):
    indices: Array
    points: Points


class Sampler:
    def __init__(
        self,
        points: Points,
        labels: Array,
        k: int,
        rng: np.random.Generator,
        context: ExecutionContext,
        cost: Array | None = None,
    ) -> None:
        """Without `cost` (one per point), draw half by weight and half uniformly over clusters."""
        self._points, self._labels, self._rng, self._context = points, labels, rng, context
        self._cost = context.memory.allocate_zeros(points.point_count, np.float64) if cost is None else cost
        sizes = sum_by_cluster(points, labels, k, context)
        total_cost = 0.0 if cost is None else sum_by_cluster(points, labels, k, context, cost).sum()
        term_count = 3 if total_cost > 0 else 2
        self._weight_rates = (1 / sizes.sum() + 1 / (k * np.where(sizes > 0, sizes, 1.0))) / term_count
        self._cost_rate = 1 / (term_count * total_cost) if total_cost > 0 else 0.0

    @property
    def labels(self) -> Array:
        """Each point's cluster."""
        return self._labels

    @classmethod
    def from_seed_clustering(
        cls,
        points: Points,
        k: int,
        rng: np.random.Generator,
        context: ExecutionContext,
        fill_values: Array | None = None,
    ) -> Sampler:
        """Build a sampler from the clusters around k-means++ seeds."""
        size = max(2048, 8 * k)
        pilot = points.take_rows(np.arange(min(points.point_count, size)))
        for _ in range(4):
            packed = pilot.pack_rows(context)
            centers = packed.rows[select_seeds(packed, k, rng, context, fill_values)[0]]
            if fill_values is not None:
                centers = np.where(np.isnan(centers), fill_values, centers)
            labels, cost = points.find_nearest(centers, context)
            sampler = cls(points, labels, len(centers), rng, context, cost)
            pilot = sampler.draw_sample(size).points
            # A small sample means that a few distant points dominate the cost and may mask nearer clusters.
            if pilot.point_count > 0.9 * min(points.point_count, size):
                break
        return sampler

    def draw_sample(self, size: int, min_size: int = 1) -> Sample:
        """Draw about `size` points, and at least `min_size`."""
        points = self._points
        if size >= points.point_count:
            return Sample(np.arange(points.point_count), points)
        selections = self._draw_per_block(size)
        index = concatenate_arrays(
            [indices + rows.start for (indices, _), (_, rows) in zip(selections, points.block_slices, strict=True)]
        )
        if len(index) < min_size:
            return self.draw_sample(2 * size, min_size)
        return Sample(index, points.take_rows(index, concatenate_arrays([weights for _, weights in selections])))

    def draw_large_sample(self, size: int) -> Points:
        """Draw about `size` points into memory-budgeted blocks, for samples that grow with the table."""
        retain = self._context.memory.retain

        def take_selection(block_selection: tuple[Block, tuple[Array, Array]]) -> Block:
            block, (index, weights) = block_selection
            block = block.take_rows(index)
            return block._replace(
                values=retain(block.values), weights=retain(weights), row_counts=retain(block.row_counts)
            )

        blocks = self._context.map(take_selection, zip(self._points.blocks, self._draw_per_block(size), strict=True))
        return replace(self._points, blocks=split_blocks(blocks))

    def _draw_per_block(self, size: int) -> list[tuple[Array, Array]]:
        """Return the indices and sample weights of the drawn points in each block."""
        base_seed = int(self._rng.integers(1 << 62))

        def draw_block(i: int) -> tuple[Array, Array]:
            block, rows = self._points.block_slices[i]
            draws = np.random.default_rng([base_seed, i]).random(len(block.weights))
            rates = size * self._weight_rates, size * self._cost_rate
            _compute_sample_weights(block.weights, self._labels[rows], self._cost[rows], *rates, draws)
            index = np.flatnonzero(draws > 0)
            return index, draws[index]

        return self._context.map(draw_block, range(len(self._points.blocks)))


@kernel
def _compute_sample_weights(
    weights: Array, labels: Array, cost: Array, weight_rates: Array, cost_rate: float, draws: Array
) -> None:
    """Overwrite the uniform `draws` with sample weights, 0 if not drawn.

    `labels` is int32[point], `weight_rates` float64[cluster], and the other arrays float64[point].
    """
    for i in range(len(weights)):
        probability = min(1.0, weights[i] * (weight_rates[labels[i]] + cost_rate * cost[i]))
        draws[i] = weights[i] / probability if draws[i] < probability else 0.0
