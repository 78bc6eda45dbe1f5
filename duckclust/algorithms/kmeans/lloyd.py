"""Lloyd's iteration as passes over blocks, for tables of any size."""

from collections.abc import Callable
from functools import partial

import numpy as np

from duckclust.algorithms.kmeans.hamerly import (
    CenterState,
    ClusterDeltas,
    Shard,
    reassign_among_candidates,
    reassign_rows,
)
from duckclust.algorithms.result import sum_by_cluster
from duckclust.distances.points import Points
from duckclust.distances.tiles import pack_panels
from duckclust.runtime.arrays import Array, split_range
from duckclust.runtime.context import ExecutionContext

_ACTIVE_SET_THRESHOLD = 50_000  # Above this, rows near a cluster boundary are copied to an active set.
_CANDIDATE_COUNT = 11
_TASK_SIZE = 1 << 23  # rows × columns × k


def run_alternating(
    points: Points,
    centers: Array,
    update_centers: Callable[[Array, Array], Array],
    max_iter: int,
    context: ExecutionContext,
    tolerance: float = 0.0,
) -> Array:
    """Alternate assignment and `update_centers(labels, centers)`, for any metric.

    Stop when at most the fraction `tolerance` of the points changes cluster.
    """
    iteration, previous_labels = _MomentumIteration(centers, max_iter, tolerance * points.point_count), None
    while iteration.pass_count < max_iter:
        labels, _ = points.find_nearest(iteration.centers, context)
        move_count = (
            points.point_count if previous_labels is None else _count_moves(points, previous_labels, labels, context)
        )
        empty_mask = sum_by_cluster(points, labels, len(centers), context) == 0
        means = _refill_empty_clusters(points, update_centers(labels, iteration.means), empty_mask.copy(), context)
        if np.array_equal(means, iteration.centers) or (tolerance and move_count <= iteration.max_moves):
            return means
        iteration.advance_centers(means, move_count, empty_mask.any())
        previous_labels = labels
    return iteration.means


def _count_moves(points: Points, previous_labels: Array, labels: Array, context: ExecutionContext) -> int:
    return sum(
        context.map(
            lambda block_slice: int((previous_labels[block_slice[1]] != labels[block_slice[1]]).sum()),
            points.block_slices,
        )
    )


def run_lloyd(
    points: Points,
    centers: Array,
    update_centers: Callable[[Array], Array],
    max_iter: int,
    context: ExecutionContext,
    tolerance: float = 0.0,
    refill_empty: bool = True,
) -> Array:
    """Like `run_alternating`, for squared distances. `update_centers` maps cluster sums to centers."""
    n, k = points.point_count, len(centers)
    iteration = _MomentumIteration(centers, max_iter, tolerance * n)
    state = _LloydState(points, iteration, update_centers, refill_empty, context)
    uses_candidates = k >= 32 and k * (points.column_count + 8) >= 16_384  # Otherwise a full scan is faster.
    shards = Shard.allocate_all(points.block_slices, _CANDIDATE_COUNT * uses_candidates, context)
    while state.run_pass(shards):
        # Late passes move only rows near a boundary. Iterate on a copy of those rows until the drift
        # from reference_centers reaches `margin` and can affect the other rows.
        margins = (
            np.sort(state.compute_margins(shards[0])[:4096])
            if n > _ACTIVE_SET_THRESHOLD and not uses_candidates
            else [0.0]
        )
        margin = margins[len(margins) // 12]
        if margin <= 3 * state.max_bound_decrease:
            continue
        reference_centers = iteration.centers
        active_indices = context.map(lambda shard: np.flatnonzero(state.compute_margins(shard) < margin), shards)  # noqa: B023
        active_shards = _copy_active_rows(shards, active_indices, context)
        while _compute_drift(iteration.centers, reference_centers)[1].max() < margin:
            if not state.run_pass(active_shards):
                return iteration.means
        context.map(lambda task: task[0].write_back(*task[1:]), zip(shards, active_indices, active_shards, strict=True))
        del active_shards, active_indices
    return iteration.means


def _copy_active_rows(shards: list[Shard], active_indices: list[Array], context: ExecutionContext) -> list[Shard]:
    """Copy the active rows. Many passes read them, so they stay in RAM if three times their size fits."""
    byte_count = sum(map(len, active_indices)) * (shards[0].block.values.strides[0] + 40)
    retain = np.asarray if context.memory.fits(3 * byte_count) else context.memory.retain
    return context.map(lambda pair: pair[0].take_rows(pair[1], retain), zip(shards, active_indices, strict=True))


class _MomentumIteration:
    """Nesterov momentum with restarts (O'Donoghue and Candès 2015), because overlapping clusters otherwise need
    hundreds of passes. The last passes use no momentum.
    """

    def __init__(self, centers: Array, max_iter: int, max_moves: float) -> None:
        self.centers = self.means = centers  # The next pass's input, and the last pass's output.
        self.pass_count, self.max_iter, self.max_moves = 0, max_iter, max_moves
        self._streak = np.zeros(len(centers))

    def advance_centers(self, means: Array, move_count: int, was_refilled: bool) -> None:
        self.pass_count += 1
        is_aligned = ((means - self.centers) * (means - self.means)).sum(axis=1) > 0
        use_momentum = move_count > max(self.max_moves, 2 * len(means)) and self.pass_count < 0.7 * self.max_iter
        self._streak = (self._streak + 1) * (is_aligned & (use_momentum and not was_refilled))
        momentum = np.maximum(self._streak - 1, 0) / (self._streak + 2)
        self.centers = means + np.minimum(momentum, 0.9)[:, None] * (means - self.means)
        self.means = means


class _LloydState:
    """The running cluster sums and the cumulative drift of the centers."""

    def __init__(
        self,
        points: Points,
        iteration: _MomentumIteration,
        update_centers: Callable[[Array], Array],
        refill_empty: bool,
        context: ExecutionContext,
    ) -> None:
        k = len(iteration.centers)
        self._points, self._update_centers, self._refill_empty, self._context = (
            points,
            update_centers,
            refill_empty,
            context,
        )
        self._iteration, self.max_bound_decrease = iteration, 0.0
        self._sums, self._member_counts = np.zeros((2, k, points.column_count)), np.zeros(k + 1, np.int64)
        self._bound_decrease, self._center_drift = np.zeros(k + 1), np.zeros(k)
        self._next_full_pass = 1  # Then passes 4, 16, ..., and whenever a partial pass converges.

    def compute_margins(self, shard: Shard) -> Array:
        return shard.recheck_threshold - self._bound_decrease.take(shard.labels)

    def run_pass(self, shards: list[Shard]) -> bool:
        """Run one pass. Return whether another is needed."""
        iteration = self._iteration
        pass_number, previous_centers = iteration.pass_count + 1, iteration.centers
        self._context.report_progress(f"k-means pass {pass_number}", 1 - 0.97**pass_number)
        is_full_pass = not shards[0].candidate_centers.shape[1] or pass_number >= self._next_full_pass
        move_count, is_unaccelerated = (
            self._reassign_shards(shards, is_full_pass),
            np.array_equal(previous_centers, iteration.means),
        )
        has_converged = move_count <= iteration.max_moves and (is_unaccelerated or iteration.max_moves > 0)
        if is_full_pass or has_converged:
            self._next_full_pass = 4 * pass_number if is_full_pass else 0
        empty_mask = (self._member_counts[1:] == 0) & self._refill_empty
        means = _refill_empty_clusters(self._points, self._update_centers(self._sums), empty_mask.copy(), self._context)
        iteration.advance_centers(means, move_count, empty_mask.any())
        drift, decrease = _compute_drift(iteration.centers, previous_centers)
        self._center_drift += drift
        self._bound_decrease[1:] += decrease
        self.max_bound_decrease = decrease.max()
        return pass_number < iteration.max_iter and not (has_converged and is_full_pass)

    def _reassign_shards(self, shards: list[Shard], is_full_pass: bool) -> int:
        centers = self._iteration.centers
        center_state = CenterState(
            self._points.distance_kernel, centers, pack_panels(centers), self._bound_decrease, self._center_drift
        )
        reassign_shard = (
            partial(reassign_among_candidates, is_full_pass=is_full_pass)
            if shards[0].candidate_centers.shape[1]
            else reassign_rows
        )

        def reassign_batch(batch: list[Shard]) -> tuple[int, ClusterDeltas]:
            deltas = ClusterDeltas(np.zeros(self._sums.shape), np.zeros(len(self._bound_decrease), np.int64))
            return sum(
                reassign_shard(center_state, shard, deltas, self._context.cancellation.flag) for shard in batch
            ), deltas

        # Each task allocates and merges its own sums, so small shards are batched.
        row_count, sum_count = len(shards[0].labels), self._sums.size
        min_batch_size = max(_TASK_SIZE // max(row_count * sum_count, 1), sum_count // (2 * row_count + 1), 1)
        batch_size = min(min_batch_size, -(-len(shards) // 6))
        move_count = 0
        for batch_moves, (sum_changes, count_changes) in self._context.map_lazily(
            reassign_batch, [shards[begin:end] for begin, end in split_range(len(shards), batch_size)]
        ):
            if batch_moves:
                move_count += batch_moves
                self._sums += sum_changes
                self._member_counts += count_changes
        return move_count


def _compute_drift(centers: Array, previous_centers: Array) -> tuple[Array, Array]:
    """Return each center's drift, and the maximum decrease of its rows' margins."""
    drift = np.sqrt(((centers - previous_centers) ** 2).sum(axis=1))
    second_largest, largest = np.sort(np.append(drift, 0.0))[-2:]
    return drift, drift + np.where(drift == largest, second_largest, largest)


def _refill_empty_clusters(points: Points, centers: Array, empty_mask: Array, context: ExecutionContext) -> Array:
    """Move the center of each empty cluster to the row farthest from the other centers."""
    for c in np.flatnonzero(empty_mask):
        _, distance = points.find_nearest(centers[~empty_mask], context)
        row = points.load_coordinates(np.array([distance.argmax()]))[0]
        centers[c], empty_mask[c] = np.where(np.isnan(row), centers[c], row), False
    return centers
