"""One Lloyd pass over a block, visiting only rows whose nearest center can have changed.

A row's margin is its second-nearest minus its nearest center distance. It decreases by at most the drift of the
row's center plus the largest other drift (Hamerly 2010), so the row is rechecked when those sum to the margin. With
large k that is too frequent. Each row then stores a few candidate centers, a margin for each and one for all other
centers (Drake and Hamerly 2012), which only full passes check. Labels are 1-based here: 0 is unassigned.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from duckclust.distances.blocks import Block, gather_rows
from duckclust.distances.points import BATCH_SIZE
from duckclust.distances.tiles import DistanceKernel, compute_squared_distance, fill_distances, pad_to_lanes
from duckclust.runtime.arrays import Array, Index
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.jit import inner_kernel, kernel
from duckclust.simd.minima import find_first_at_most, find_k_smallest, find_two_smallest, insert_sorted
from duckclust.stats.cluster_sums import add_row


class Shard(NamedTuple):
    """A block and its bounds. Margins are stored plus the cumulative drift, so passes need not update them."""

    block: Block
    labels: Array
    recheck_threshold: Array  # float64[row]: the margin to the second-nearest center or candidate
    candidate_centers: Array  # int32[row, candidate], 0-based; may have no columns
    margins: Array  # float64[row, candidate + 1]: the last column is for all other centers

    @classmethod
    def allocate_all(
        cls, block_slices: list[tuple[Block, slice]], candidate_count: int, context: ExecutionContext
    ) -> list[Shard]:
        n, allocate_zeros = block_slices[-1][1].stop, context.memory.allocate_zeros
        columns = (
            allocate_zeros(n, np.int32),
            allocate_zeros(n, np.float64),
            allocate_zeros((n, candidate_count), np.int32),
        )
        margins = allocate_zeros((n, candidate_count and candidate_count + 1), np.float64)
        return [cls(block, *(column[rows] for column in (*columns, margins))) for block, rows in block_slices]

    def take_rows(self, index: Array, retain: Callable[[Array], Array]) -> Shard:
        block = self.block.take_rows(index)
        columns = (retain(column.take(index, axis=0)) for column in self[1:])
        return Shard(block._replace(values=retain(block.values)), *columns)

    def write_back(self, index: Array, subset: Shard) -> None:
        self.labels[index], self.recheck_threshold[index] = subset.labels, subset.recheck_threshold


class CenterState(NamedTuple):
    """The centers and their cumulative drift."""

    distance_kernel: DistanceKernel
    centers: Array
    panels: Array
    bound_decrease: Array  # float64[k + 1], by label: the center's drift plus the largest other drift
    center_drift: Array  # float64[k]: the cumulative distance moved


class ClusterDeltas(NamedTuple):
    """The changes that one pass makes to the cluster sums and sizes."""

    sums: Array  # float64[2, k, column]: weighted sums, then weights
    count_changes: Array  # int64[k + 1], by label


@kernel
def reassign_rows(state: CenterState, shard: Shard, deltas: ClusterDeltas, cancel_flag: Array) -> int:
    """Assign rows with expired bounds to their nearest center. Return the number that changed cluster."""
    block, labels, recheck_threshold, _, _ = shard
    k, bound_decrease = len(state.centers), state.bound_decrease
    rows, tile = np.empty((BATCH_SIZE, len(block.shift))), np.empty((BATCH_SIZE, pad_to_lanes(k)))
    index, move_count, next_row = np.empty(BATCH_SIZE, np.int64), 0, 0
    while next_row < len(labels) and not cancel_flag[0]:
        batch_count = 0
        while next_row < len(labels) and batch_count < BATCH_SIZE:
            i = np.uintp(next_row)
            index[np.uintp(batch_count)] = next_row
            batch_count += recheck_threshold[i] <= bound_decrease[np.uint32(labels[i])]
            next_row += 1
        gather_rows(block, index[:batch_count], rows)
        fill_distances(state.distance_kernel, rows[:batch_count], state.panels, tile)
        for offset in range(batch_count):
            i = np.uintp(index[offset])
            nearest_dist, second_dist = find_two_smallest(tile[offset, :k])
            new_cluster = find_first_at_most(tile[offset, :k], nearest_dist)
            recheck_threshold[i] = bound_decrease[new_cluster + 1] + np.sqrt(second_dist) - np.sqrt(nearest_dist)
            move_count += _move_row(shard, i, new_cluster, rows[offset], deltas)
    return move_count


@kernel
def reassign_among_candidates(
    state: CenterState, shard: Shard, deltas: ClusterDeltas, cancel_flag: Array, is_full_pass: bool
) -> int:
    """Like `reassign_rows`, among each row's candidate centers, or among all centers if `is_full_pass`."""
    block, labels, recheck_threshold, candidate_centers, margins = shard
    k, candidate_count = len(state.centers), candidate_centers.shape[1]
    rows, tile = np.empty((BATCH_SIZE, len(block.shift))), np.empty((BATCH_SIZE, pad_to_lanes(k)))
    nearest_centers, squared_distances = np.empty(candidate_count + 2, np.int32), np.empty(candidate_count + 2)
    expired, uncertain, move_count, next_row = np.empty(BATCH_SIZE, np.int64), np.empty(BATCH_SIZE, np.int64), 0, 0
    while next_row < len(labels) and not cancel_flag[0]:
        batch_count = uncertain_count = 0
        while next_row < len(labels) and max(batch_count, uncertain_count) < BATCH_SIZE:
            i, bound_decrease = np.uintp(next_row), state.bound_decrease[np.uint32(labels[next_row])]
            if is_full_pass and margins[i, candidate_count] <= bound_decrease:
                expired[batch_count], batch_count = next_row, batch_count + 1
            elif recheck_threshold[i] <= bound_decrease and not _refresh_threshold(state, shard, i):
                uncertain[uncertain_count], uncertain_count = next_row, uncertain_count + 1
            next_row += 1
        gather_rows(block, uncertain[:uncertain_count], rows)
        for offset in range(uncertain_count):
            i = np.uintp(uncertain[offset])
            if not _tighten_margins(state, shard, i, rows[offset]):
                squared_distances.fill(np.inf)
                for r in range(candidate_count + 1):
                    c = np.int64(candidate_centers[i, r - 1] if r else labels[i] - 1)
                    insert_sorted(
                        nearest_centers[: r + 1],
                        squared_distances[: r + 1],
                        c,
                        compute_squared_distance(rows[offset], state.centers[c]),
                    )
                _store_candidates(
                    state,
                    shard,
                    i,
                    nearest_centers,
                    squared_distances,
                    margins[i, candidate_count] - state.bound_decrease[labels[i]],
                )
                move_count += _move_row(shard, i, nearest_centers[0], rows[offset], deltas)
        gather_rows(block, expired[:batch_count], rows)
        fill_distances(state.distance_kernel, rows[:batch_count], state.panels, tile)
        for offset in range(batch_count):
            i = np.uintp(expired[offset])
            find_k_smallest(tile[offset, :k], nearest_centers, squared_distances)
            _store_candidates(
                state,
                shard,
                i,
                nearest_centers,
                squared_distances,
                np.sqrt(squared_distances[-1]) - np.sqrt(squared_distances[0]),
            )
            move_count += _move_row(shard, i, nearest_centers[0], rows[offset], deltas)
    return move_count


@inner_kernel
def _move_row(shard: Shard, i: Index, new_cluster: int, row: Array, deltas: ClusterDeltas) -> bool:
    old_label, weight = shard.labels[i], shard.block.weights[i]
    if old_label == new_cluster + 1:
        return False
    if old_label:
        add_row(deltas.sums, old_label - 1, row, -weight)
    add_row(deltas.sums, new_cluster, row, weight)
    deltas.count_changes[old_label] -= 1
    deltas.count_changes[new_cluster + 1] += 1
    shard.labels[i] = new_cluster + 1
    return True


@inner_kernel
def _refresh_threshold(state: CenterState, shard: Shard, i: Index) -> bool:
    """Update row i's `recheck_threshold`. Return whether its center is provably nearer than its candidates."""
    margin = np.inf
    for r in range(shard.candidate_centers.shape[1]):
        margin = min(margin, shard.margins[i, r] - state.center_drift[np.uint32(shard.candidate_centers[i, r])])
    margin -= state.center_drift[shard.labels[i] - 1]
    shard.recheck_threshold[i] = state.bound_decrease[shard.labels[i]] + margin
    return margin > 0


@inner_kernel
def _tighten_margins(state: CenterState, shard: Shard, i: Index, row: Array) -> bool:
    """Recompute row i's expired margins. Return whether its center is still the nearest."""
    cluster = shard.labels[i] - 1
    nearest_dist = np.sqrt(compute_squared_distance(row, state.centers[cluster]))
    for r, candidate in enumerate(shard.candidate_centers[i]):
        center_drift = state.center_drift[candidate] + state.center_drift[cluster]
        if shard.margins[i, r] <= center_drift:
            shard.margins[i, r] = (
                np.sqrt(compute_squared_distance(row, state.centers[candidate])) - nearest_dist + center_drift
            )
    return _refresh_threshold(state, shard, i)


@inner_kernel
def _store_candidates(
    state: CenterState, shard: Shard, i: Index, nearest_centers: Array, squared_distances: Array, outer_margin: float
) -> None:
    """Store row i's candidates and margins from `nearest_centers` and `squared_distances`, both ascending."""
    nearest_dist, candidate_count = np.sqrt(squared_distances[0]), shard.candidate_centers.shape[1]
    for r in range(candidate_count):
        shard.candidate_centers[i, r] = candidate = nearest_centers[r + 1]
        center_drift = state.center_drift[candidate] + state.center_drift[nearest_centers[0]]
        shard.margins[i, r] = np.sqrt(squared_distances[r + 1]) - nearest_dist + center_drift
    shard.margins[i, candidate_count] = outer_margin + state.bound_decrease[nearest_centers[0] + 1]
    shard.recheck_threshold[i] = (
        np.sqrt(squared_distances[1]) - nearest_dist + state.bound_decrease[nearest_centers[0] + 1]
    )
