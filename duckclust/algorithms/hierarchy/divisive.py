"""DIANA: split each cluster by growing a splinter group (Macnaughton-Smith and others 1964).

Every point keeps its weighted sum of distances within its cluster, and its farthest point there.
A split then measures only the rows that move, and nothing is stored for pairs.
"""

from typing import NamedTuple

import numpy as np

from duckclust.distances.points import PackedPoints
from duckclust.distances.tiles import DistanceKernel, fill_distances, pack_panels, pad_to_lanes
from duckclust.runtime.arrays import Array, split_range
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.jit import kernel, reduction_kernel
from duckclust.simd.minima import find_argmin

_FIELD_COUNT = 6
_POINT_ID, _WEIGHT, _ROW_COUNT, _DISTANCE_SUM, _MAX_DISTANCE, _FARTHEST = range(_FIELD_COUNT)
_BATCH_SIZE = 8


class _SplitState(NamedTuple):
    """Points ordered so that every cluster is a contiguous range."""

    distance_kernel: DistanceKernel
    rows: Array
    fields: Array  # float64[field, point]. Where _FARTHEST is −1 (split off), _MAX_DISTANCE is an upper bound.
    heights: Array  # of the split between each point and the next
    sizes: Array


def build_divisive_tree(packed: PackedPoints, row_counts: Array, context: ExecutionContext) -> tuple[Array, Array]:
    """(point pairs [n − 1, 2], heights [n − 1]) by ascending height, which is the split cluster's diameter."""
    n = len(row_counts)
    fields = np.zeros((_FIELD_COUNT, n))
    fields[_POINT_ID], fields[_WEIGHT], fields[_ROW_COUNT] = np.arange(n), packed.weights, row_counts
    state = _SplitState(packed.distance_kernel, packed.rows.copy(), fields, np.zeros(n - 1), np.zeros(n - 1))
    context.map(
        lambda span: _compute_point_statistics(state, packed.panels, 0, n, np.arange(*span)),
        split_range(n, 256),
        "measuring distances",
    )
    runs = [(0, n)]
    # Large ranges return after a partial split, so that their parts can run on different threads.
    while runs:
        context.report_progress("splitting", np.count_nonzero(state.sizes) / n)
        parts = context.map(
            lambda run: _split_range(
                state, *run, (run[1] - run[0]) * 3 // 4 * (run[1] - run[0] > 256), context.cancellation.flag
            ),
            runs,
        )
        runs = [(start, end) for part in parts for start, end in part.tolist()]
    point_ids = fields[_POINT_ID].astype(np.int64)
    order = np.lexsort((state.sizes, state.heights))
    return np.column_stack([point_ids[:-1], point_ids[1:]])[order], state.heights[order]


@kernel
def _split_range(state: _SplitState, start: int, end: int, max_size: int, cancel_flag: Array) -> Array:
    """Split a range until its parts have at most `max_size` points. Returns the unfinished ranges, int64[r, 2]."""
    stack, pending = np.empty((end - start, 2), np.int64), np.empty((end - start, 2), np.int64)
    stack[0, 0], stack[0, 1], depth, count = start, end, 1, 0
    while depth and not cancel_flag[0]:
        depth -= 1
        start, end = stack[depth, 0], stack[depth, 1]
        if end - start > max(max_size, 1):
            boundary = _split_cluster(state, start, end, cancel_flag)
            stack[depth, 1], stack[depth + 1, 0], stack[depth + 1, 1] = boundary, boundary, end
            depth += 2
        elif end - start > 1:
            pending[count, 0], pending[count, 1] = start, end
            count += 1
    return pending[:count]


@kernel
def _split_cluster(state: _SplitState, start: int, end: int, cancel_flag: Array) -> int:
    """Move the splinter group to the front of the range. Returns its end index."""
    m, fields = end - start, state.fields
    panels = pack_panels(state.rows[start:end])
    diameter = _compute_diameter(state, panels, start, end, cancel_flag)
    weight = fields[_WEIGHT, start:end]
    row_counts = fields[_ROW_COUNT, start:end]
    within_sums = fields[_DISTANCE_SUM, start:end]
    splinter_sums, loss, in_splinter = np.zeros(m), np.empty(m), np.zeros(m, np.bool_)
    remaining_weight = remaining_rows = splinter_weight = 0.0
    for i in range(m):
        remaining_weight += weight[i]
        remaining_rows += row_counts[i]
    tile, count = np.empty((1, pad_to_lanes(m))), 0
    while count < m - 1 and not cancel_flag[0]:
        remaining_factor = remaining_rows / ((remaining_rows - 1) * remaining_weight)
        splinter_factor = 1 / splinter_weight if count else 0.0
        for i in range(m):
            loss[i] = (
                np.inf
                if in_splinter[i]
                else splinter_sums[i] * splinter_factor - (within_sums[i] - splinter_sums[i]) * remaining_factor
            )
        best = find_argmin(loss)
        if count and loss[best] >= -1e-12 * diameter:
            break
        fill_distances(state.distance_kernel, state.rows[start + best : start + best + 1], panels, tile)
        for i in range(m):
            splinter_sums[i] += weight[best] * tile[0, i]
        in_splinter[best], count = True, count + 1
        remaining_weight, remaining_rows = remaining_weight - weight[best], remaining_rows - row_counts[best]
        splinter_weight += weight[best]
    count = max(count, 1)
    for i in range(m):
        within_sums[i] = splinter_sums[i] if in_splinter[i] else within_sums[i] - splinter_sums[i]
    _partition_points(state, start, in_splinter, count)
    state.heights[start + count - 1], state.sizes[start + count - 1] = diameter, m
    return start + count


@kernel
def _partition_points(state: _SplitState, start: int, in_splinter: Array, count: int) -> None:
    m, fields = len(in_splinter), state.fields
    destinations, front, back = np.empty(m, np.int64), start, start + count
    for i in range(m):
        destinations[i] = front if in_splinter[i] else min(back, start + m - 1)
        front, back = front + in_splinter[i], back + (not in_splinter[i])
    for i in range(m):
        farthest_index = int(fields[_FARTHEST, start + i]) - start
        fields[_FARTHEST, start + i] = (
            destinations[farthest_index]
            if farthest_index >= 0 and in_splinter[farthest_index] == in_splinter[i]
            else -1
        )
    rows, old_fields = state.rows[start : start + m].copy(), fields[:, start : start + m].copy()
    for i in range(m):
        destination = np.uintp(destinations[i])
        for j in range(rows.shape[1]):
            state.rows[destination, j] = rows[i, j]
        for field in range(_FIELD_COUNT):
            fields[field, destination] = old_fields[field, i]


@kernel
def _compute_diameter(state: _SplitState, panels: Array, start: int, end: int, cancel_flag: Array) -> float:
    """The exact diameter, recomputing only points whose upper bound exceeds the maximum so far."""
    max_distance, farthest = state.fields[_MAX_DISTANCE, start:end], state.fields[_FARTHEST, start:end]
    diameter, indices = 0.0, np.empty(_BATCH_SIZE, np.int64)
    for i in range(end - start):
        diameter = max(diameter, max_distance[i]) if farthest[i] >= 0 else diameter
    cursor = 0
    while cursor < end - start and not cancel_flag[0]:
        count = 0
        while cursor < end - start and count < _BATCH_SIZE:
            indices[count] = start + cursor
            count += farthest[cursor] < 0 and max_distance[cursor] > diameter
            cursor += 1
        _compute_point_statistics(state, panels, start, end, indices[:count])
        for i in indices[:count]:
            diameter = max(diameter, max_distance[i - start])
    return diameter


@reduction_kernel
def _compute_point_statistics(state: _SplitState, panels: Array, start: int, end: int, indices: Array) -> None:
    """Recompute the distance sums and farthest points of `indices` int64[c] within start..end."""
    fields, weight = state.fields, state.fields[_WEIGHT, start:end]
    rows, tile = np.empty((_BATCH_SIZE, state.rows.shape[1])), np.empty((_BATCH_SIZE, pad_to_lanes(end - start)))
    for offset in range(0, len(indices), _BATCH_SIZE):
        batch = indices[offset : offset + _BATCH_SIZE]
        for batch_index, i in enumerate(batch):
            for j in range(rows.shape[1]):
                rows[batch_index, j] = state.rows[i, j]
        fill_distances(state.distance_kernel, rows[: len(batch)], panels, tile)
        for batch_index, i in enumerate(batch):
            distances, total = tile[batch_index, : end - start], 0.0
            for j in range(len(distances)):
                total += weight[j] * distances[j]
                distances[j] = -distances[j]
            farthest_index = find_argmin(distances)
            fields[_DISTANCE_SUM, i], fields[_MAX_DISTANCE, i], fields[_FARTHEST, i] = (
                total,
                -distances[farthest_index],
                start + farthest_index,
            )
