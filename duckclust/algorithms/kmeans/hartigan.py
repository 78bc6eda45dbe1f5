"""In-memory k-means by Hartigan's single-row moves.

A row moves when that lowers the sum of squares, including the shift of both centers. This escapes many of Lloyd's
fixed points (Telgarsky and Vattani 2010). Batches of rows are screened against all centers by bounds, and only the
moves that pass are evaluated exactly. In the formulas, d is a squared distance, w a row weight and m a cluster
weight.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from duckclust.distances.points import BATCH_SIZE, PackedPoints
from duckclust.distances.tiles import fill_distances, pad_to_lanes
from duckclust.runtime.arrays import Array, Index
from duckclust.runtime.jit import inner_kernel, kernel
from duckclust.simd.lanes import LANES
from duckclust.simd.registers import (
    broadcast_scalar,
    load_lanes,
    mask_to_bits,
    min_lanes,
    multiply_add,
    reduce_min,
    reduce_sum,
    select_lanes,
    store_lanes,
)
from duckclust.stats.cluster_sums import add_row

_WEIGHT_EPSILON = 1e-9  # A remaining weight below this fraction is rounding error.


class _ClusterState(NamedTuple):
    has_missing: bool
    centers: Array
    column_weights: Array  # float64[cluster, column]; updated by moves only if has_missing
    min_weights: Array  # float64[cluster]: the minimum over columns
    member_counts: Array
    labels: Array  # float64[row], to share SIMD registers with distances
    tile: Array  # [cluster, row of the batch]
    targets: Array  # float64[row of the batch]: the cluster with the lowest insertion bound


@kernel
def run_hartigan(
    packed: PackedPoints, has_missing: bool, starts: Array, max_sweeps: int, max_moves: int, cancel_flag: Array
) -> Array:
    """Optimize float64[start, k, column] `starts` in place, until a sweep moves at most `max_moves` rows.

    Return the costs, float64[start]. `packed` must compute squared distances over observed values.
    """
    start_count, k, column_count = starts.shape
    costs, sums = np.zeros(start_count), np.empty((2, k, pad_to_lanes(column_count)))
    min_weights, member_counts, labels = np.empty(k), np.empty(k, np.int64), np.empty(len(packed.rows))
    scratch = min_weights, member_counts, labels, np.empty((k, BATCH_SIZE)), np.empty(BATCH_SIZE)
    for start in range(start_count):
        state = _ClusterState(has_missing, starts[start], sums[1], *scratch)
        _initialize_clusters(packed, state, sums)
        for _ in range(max_sweeps):
            move_count, costs[start] = _run_sweep(packed, state, cancel_flag)
            if move_count <= max_moves:
                break
    return costs


@inner_kernel
def _initialize_clusters(packed: PackedPoints, state: _ClusterState, sums: Array) -> None:
    """Assign each row to its nearest center, and set the centers to the cluster means."""
    has_missing, centers, column_weights, min_weights, member_counts, labels, tile, _ = state
    sums.fill(0.0)
    member_counts.fill(0)
    for begin in range(0, len(labels), BATCH_SIZE):
        fill_distances(
            packed.distance_kernel, centers, packed.panels[begin // LANES : (begin + BATCH_SIZE) // LANES], tile
        )
        end = min(begin + BATCH_SIZE, len(labels))
        for offset in range(0, end - begin, LANES):
            nearest, nearest_dist = broadcast_scalar(0.0), broadcast_scalar(np.inf)
            for c in range(len(centers)):
                d = load_lanes(tile[c], offset, 0.0)
                nearest, nearest_dist = select_lanes(d < nearest_dist, c, nearest), min_lanes(d, nearest_dist)
            store_lanes(labels, begin + offset, nearest)
        for i in range(begin, end):
            cluster, row, w = np.uintp(labels[i]), packed.rows[i], packed.weights[i]
            member_counts[cluster] += 1
            if has_missing:
                add_row(sums, np.intp(cluster), row, w)
                continue
            column_weights[cluster, 0] += w
            for j in range(0, len(row), LANES):
                store_lanes(
                    sums[0, cluster], j, multiply_add(load_lanes(sums[0, cluster], j, 0.0), load_lanes(row, j, 0.0), w)
                )
    for c in range(len(centers)):
        min_weights[c] = np.inf
        for j in range(centers.shape[1]):
            m = column_weights[c, j * has_missing]
            centers[c, j] = sums[0, c, j] / m if m > 0 else centers[c, j]
            min_weights[c] = min(min_weights[c], m)


@inner_kernel
def _run_sweep(packed: PackedPoints, state: _ClusterState, cancel_flag: Array) -> tuple[int, float]:
    """Try the best move of every row. Return the move count and the cost accumulated during the sweep."""
    _, centers, _, min_weights, _, labels, tile, targets = state
    move_count, cost = 0, broadcast_scalar(0.0)
    for begin in range(0, len(labels), BATCH_SIZE):
        if cancel_flag[0]:
            return 0, 0.0
        fill_distances(
            packed.distance_kernel, centers, packed.panels[begin // LANES : (begin + BATCH_SIZE) // LANES], tile
        )
        batch_count, candidate_bits = min(BATCH_SIZE, len(labels) - begin), 0
        for offset in range(0, batch_count, LANES):
            source, w = load_lanes(labels, begin + offset, -1.0), load_lanes(packed.weights, begin + offset, 0.0)
            source_dist, source_weight, numerator, denominator = (
                broadcast_scalar(0.0),
                broadcast_scalar(0.0),
                broadcast_scalar(np.inf),
                broadcast_scalar(1.0),
            )
            target = source
            for c in range(len(centers)):
                d, m, is_source = load_lanes(tile[c], offset, 0.0), min_weights[c], source == c
                source_dist, source_weight = (
                    select_lanes(is_source, d, source_dist),
                    select_lanes(is_source, m, source_weight),
                )
                # Insertion costs at least d × m / (m + w). The minimum is stored as a fraction to avoid division.
                is_better = (d * m * denominator < numerator * (m + w)) & ((source < c) | (source > c))
                numerator, denominator = (
                    select_lanes(is_better, d * m, numerator),
                    select_lanes(is_better, m + w, denominator),
                )
                target = select_lanes(is_better, c, target)
            store_lanes(targets, offset, target)
            cost = multiply_add(cost, w, source_dist)
            # Removal saves at most source_dist × source_weight / (source_weight − w).
            candidate_bits |= (
                mask_to_bits((numerator * (source_weight - w) <= source_dist * source_weight * denominator) & (w > 0.0))
                << offset
            )
        while candidate_bits:
            offset = trailing_zeros(candidate_bits)
            candidate_bits &= candidate_bits - 1
            move_count += _try_move(packed, state, np.uintp(begin + offset), np.uintp(offset))
    return move_count, reduce_sum(cost)


@inner_kernel
def _try_move(packed: PackedPoints, state: _ClusterState, i: Index, offset: Index) -> bool:
    row, w, source = packed.rows[i], packed.weights[i], np.uintp(state.labels[i])
    if state.member_counts[source] == 1:
        return False
    best: Index = source
    saving = _compute_move_cost(state, source, row, -w) * (1 - 1e-12)
    # With missing values, screening gives only bounds, so any cluster may be the best.
    first_target: Index = np.uintp(0 if state.has_missing else state.targets[offset])
    for target in range(first_target, np.uintp(len(state.centers) if state.has_missing else state.targets[offset] + 1)):
        m = state.min_weights[target]
        if target != source and (not state.has_missing or state.tile[target, offset] * m <= saving * (m + w)):
            move_cost = _compute_move_cost(state, target, row, w)
            best, saving = (target, move_cost) if move_cost < saving else (best, saving)
    if best == source:
        return False
    state.labels[i] = best
    for c, sign in ((source, -1), (best, 1)):
        state.member_counts[c] += sign
        _update_center(state, c, row, sign * w)
    return True


@inner_kernel
def _compute_move_cost(state: _ClusterState, c: Index, row: Array, w: float) -> float:
    """Return the change in cluster c's sum of squares per unit weight. A negative `w` removes `row`."""
    change, center, m = broadcast_scalar(0.0), state.centers[c], state.min_weights[c]
    if not state.has_missing:
        for j in range(0, len(row), LANES):
            d = load_lanes(row, j, 0.0) - load_lanes(center, j, 0.0)
            change = multiply_add(change, d, d)
        return reduce_sum(change) * (m / (m + w)) if m + w > _WEIGHT_EPSILON * m else 0.0
    for j in range(0, len(row), LANES):
        d, weights = (
            load_lanes(row, j, np.nan) - load_lanes(center, j, 0.0),
            load_lanes(state.column_weights[c], j, 0.0),
        )
        change += select_lanes(
            (d == d) & (weights + w > _WEIGHT_EPSILON * weights), d * d * weights / (weights + w), 0.0
        )
    return reduce_sum(change)


@inner_kernel
def _update_center(state: _ClusterState, c: Index, row: Array, w: float) -> None:
    """Add `row` to cluster c, or remove it if `w` is negative."""
    center, min_weight = state.centers[c], broadcast_scalar(np.inf)
    if not state.has_missing:
        state.min_weights[c] += w
        step_size = w / state.min_weights[c]
        for j in range(0, len(row), LANES):
            old_center = load_lanes(center, j, 0.0)
            store_lanes(center, j, multiply_add(old_center, load_lanes(row, j, 0.0) - old_center, step_size))
        return
    weight_row = state.column_weights[c, : len(row)]
    for j in range(0, len(row), LANES):
        x, old_center, weights = (
            load_lanes(row, j, np.nan),
            load_lanes(center, j, 0.0),
            load_lanes(weight_row, j, np.inf),
        )
        has_weight = (x == x) & (weights + w > _WEIGHT_EPSILON * weights)
        store_lanes(center, j, select_lanes(has_weight, old_center + (x - old_center) * w / (weights + w), old_center))
        weights = select_lanes(has_weight, weights + w, select_lanes(x == x, 0.0, weights))
        store_lanes(weight_row, j, weights)
        min_weight = min_lanes(weights, min_weight)
    state.min_weights[c] = reduce_min(min_weight)
