"""Weighted statistics of each column, over its observed values, for all rows or by cluster."""

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np

from duckclust.distances.blocks import Block
from duckclust.distances.tiles import allocate_aligned, pad_to_lanes
from duckclust.runtime.arrays import Array, compute_offsets
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.jit import inner_kernel, kernel, view_memory
from duckclust.simd.lanes import LANES
from duckclust.simd.registers import load_lanes, mask_to_bits, max_lanes, min_lanes, select_lanes, store_lanes

# Field offsets in the accumulator state, in the order of Moments, and its size.
_ROW_COUNT, _WEIGHT, _SUMS, _SQUARES, _MIN, _MAX, _PIVOT, _STATE_SIZE = range(0, 8 * LANES, LANES)


class Moments(NamedTuple):
    """Each field has shape [cluster, column], or [column] for all rows."""

    row_count: Array
    weight: Array
    mean: Array  # NaN where nothing is observed
    sum_of_squares: Array  # about the mean
    minimum: Array
    maximum: Array

    @classmethod
    def from_values(cls, values: Array, weights: Array, row_counts: Array, labels: Array, k: int) -> Moments:
        """Summarize values[point, column]. Empty `labels` means one cluster; label −1 or weight 0 skips a row."""
        states = _compute_states(values, weights, row_counts, labels, k).reshape(k, -1, _STATE_SIZE // LANES, LANES)
        return cls(*states.transpose(2, 0, 1, 3)[:6].reshape(6, k, -1)[:, :, : values.shape[1]])

    @property
    def sd(self) -> Array:
        """As R's `sd`, with n counting rows. NaN with fewer than two."""
        with np.errstate(all="ignore"):
            variance = self.sum_of_squares / self.weight * self.row_count / (self.row_count - 1)
            return np.where(self.row_count > 1, np.sqrt(variance), np.nan)

    def take_clusters(self, selection: int | slice | Array) -> Moments:
        return Moments(*(statistic[selection] for statistic in self))

    def pool_clusters(self) -> Moments:
        """Pool over the first axis (Chan, Golub and LeVeque 1983)."""
        weight, minimum, maximum = self.weight.sum(axis=0), self.minimum.min(axis=0), self.maximum.max(axis=0)
        means = np.where(self.weight > 0, self.mean, 0.0)
        with np.errstate(invalid="ignore"):
            mean = np.where(minimum == maximum, minimum, (self.weight * means).sum(axis=0) / weight)
        sum_of_squares = (self.sum_of_squares + self.weight * (means - mean) ** 2).sum(axis=0)
        return Moments(
            self.row_count.sum(axis=0), weight, mean, np.where(minimum < maximum, sum_of_squares, 0.0), minimum, maximum
        )


def merge_moments(parts: Iterable[Moments]) -> Moments:
    return reduce(lambda a, b: Moments(*np.stack([a, b], axis=1)).pool_clusters(), parts)


def compute_cluster_moments(blocks: list[Block], labels: Array, k: int, context: ExecutionContext) -> Moments:
    """Return the moments of the stored values, before `shift` and `factor` are applied."""
    offsets = compute_offsets([len(block.weights) for block in blocks])

    def compute_block_moments(i: int) -> Moments:
        block = blocks[i]
        return Moments.from_values(
            block.values, block.weights, block.row_counts, labels[offsets[i] : offsets[i + 1]], k
        )

    return merge_moments(context.map_lazily(compute_block_moments, range(len(blocks))))


def compute_moments(blocks: list[Block], context: ExecutionContext) -> Moments:
    return compute_cluster_moments(blocks, np.empty(0, np.int32), 1, context).take_clusters(0)


@kernel
def _compute_states(values: Array, weights: Array, row_counts: Array, labels: Array, k: int) -> Array:
    """Return float64[cluster × column group, _STATE_SIZE], with LANES columns in each group."""
    states = allocate_aligned(k * pad_to_lanes(values.shape[1]) // LANES, np.intp(_STATE_SIZE))
    for state in states:
        for index in range(_STATE_SIZE):
            state[index] = np.inf if _MIN <= index < _MAX else -np.inf if _MAX <= index < _PIVOT else 0.0
    _accumulate_rows(values, weights, row_counts, labels, states)
    for state in states:
        for j in range(LANES):
            offset = state[_SUMS + j] / state[_WEIGHT + j]
            sum_of_squares = max(state[_SQUARES + j] - offset * state[_SUMS + j], 0.0)
            state[_SQUARES + j] = sum_of_squares if offset == offset else 0.0
            state[_SUMS + j] = state[_PIVOT + j] + offset
    return states


@inner_kernel
def _accumulate_rows(values: Array, weights: Array, row_counts: Array, labels: Array, states: Array) -> None:
    vectors_per_row = pad_to_lanes(values.shape[1]) // LANES
    for i in range(len(values)):
        cluster, weight, row_count = labels[i] if len(labels) else 0, weights[i], np.float64(row_counts[i])
        for j in range(vectors_per_row if cluster >= 0 and weight != 0 else 0):
            # A view of constant length lets LLVM remove the tail checks of loads and stores.
            state = view_memory(
                np.intp(states[np.uintp(cluster * vectors_per_row + j)].ctypes.data), _STATE_SIZE, np.float64
            )
            x, total_weight = load_lanes(values[i], j * LANES, np.nan), load_lanes(state, _WEIGHT, 0.0)
            minimum, maximum, observed_mask = load_lanes(state, _MIN, 0.0), load_lanes(state, _MAX, 0.0), x == x
            if mask_to_bits((x < minimum) | (x > maximum)):
                store_lanes(state, _MIN, min_lanes(x, minimum))
                store_lanes(state, _MAX, max_lanes(x, maximum))
                # Sums are about a cluster's first value, which keeps the squares small.
                store_lanes(state, _PIVOT, select_lanes(total_weight == 0.0, x, load_lanes(state, _PIVOT, 0.0)))
            deviation = select_lanes(observed_mask, x - load_lanes(state, _PIVOT, 0.0), 0.0)
            store_lanes(
                state, _ROW_COUNT, load_lanes(state, _ROW_COUNT, 0.0) + select_lanes(observed_mask, row_count, 0.0)
            )
            store_lanes(state, _WEIGHT, total_weight + select_lanes(observed_mask, weight, 0.0))
            store_lanes(state, _SUMS, load_lanes(state, _SUMS, 0.0) + weight * deviation)
            store_lanes(state, _SQUARES, load_lanes(state, _SQUARES, 0.0) + weight * deviation * deviation)
