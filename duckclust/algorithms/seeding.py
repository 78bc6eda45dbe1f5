"""Greedy k-means++ (Arthur and Vassilvitskii 2007), for any cost."""

import numpy as np

from duckclust.distances.points import BATCH_SIZE, PackedPoints
from duckclust.distances.tiles import fill_distances, pad_to_lanes
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.jit import inner_kernel, kernel
from duckclust.simd.lanes import LANES
from duckclust.simd.registers import broadcast_scalar, load_lanes, min_lanes, multiply_add, reduce_sum, store_lanes


def select_seeds(
    packed: PackedPoints,
    k: int,
    rng: np.random.Generator,
    context: ExecutionContext,
    fill_values: Array | None = None,
    start_count: int = 1,
) -> Array:
    """Return int64[start, seed]: up to k point indices, fewer if all points are at distance 0 from the seeds.

    `fill_values`, if given, replace a candidate's missing values.
    """
    if fill_values is None:
        fill_values = np.full(packed.rows.shape[1], np.nan)
    seed_indices = np.empty((start_count, k), np.int64)
    seed_count = run_kmeans_plus_plus(
        packed, fill_values, rng.random((start_count, k, 2 + int(np.log(k)))), seed_indices, context.cancellation.flag
    )
    context.cancellation.raise_if_cancelled()
    return seed_indices[:, :seed_count]


@kernel
def run_kmeans_plus_plus(
    packed: PackedPoints, fill_values: Array, draws: Array, seed_indices: Array, cancel_flag: Array
) -> int:
    """Fill int64[start, k] `seed_indices` from uniform float64[start, k, trial] `draws`. Return the seed count."""
    n, column_count = packed.rows.shape
    start_count, k, trial_count = draws.shape
    candidates, rows, tile = (
        np.empty(trial_count, np.int64),
        np.empty((trial_count, column_count)),
        np.empty((trial_count, pad_to_lanes(n))),
    )
    cost, cumulative_cost = np.empty(n), np.empty(-(-n // BATCH_SIZE))
    for start in range(start_count):
        cost.fill(1.0)
        for c in range(k):
            if _accumulate_cost(cost, packed.weights, cumulative_cost) <= 0 or cancel_flag[0]:
                k = c
                break
            count = trial_count if c else 1
            for t in range(count):
                candidates[t] = _draw_point(
                    cost, packed.weights, cumulative_cost, draws[start, c, t] * cumulative_cost[-1]
                )
                for j in range(column_count):
                    x = packed.rows[candidates[t], j]
                    rows[t, j] = fill_values[j] if np.isnan(x) else x
            fill_distances(packed.distance_kernel, rows[:count], packed.panels, tile)
            if not c:
                cost.fill(np.inf)
            best = _apply_best_candidate(tile[:count], cost, packed.weights)
            seed_indices[start, c] = candidates[best]
            cost[candidates[best]] = 0.0
    return k


@inner_kernel
def _accumulate_cost(cost: Array, weights: Array, cumulative_cost: Array) -> float:
    """Fill float64[batch] `cumulative_cost` with prefix sums of cost × weights, and return the total."""
    total = 0.0
    for b in range(len(cumulative_cost)):
        batch_sum = broadcast_scalar(0.0)
        for i in range(b * BATCH_SIZE, min((b + 1) * BATCH_SIZE, len(cost)), LANES):
            batch_sum = multiply_add(batch_sum, load_lanes(cost, i, 0.0), load_lanes(weights, i, 0.0))
        cumulative_cost[b] = total = total + reduce_sum(batch_sum)
    return total


@inner_kernel
def _draw_point(cost: Array, weights: Array, cumulative_cost: Array, threshold: float) -> int:
    """Return the first point with a positive cost at which the cumulative cost exceeds `threshold`."""
    begin, end = 0, len(cumulative_cost) - 1
    while begin < end:
        midpoint = (begin + end) // 2
        begin, end = (begin, midpoint) if cumulative_cost[midpoint] > threshold else (midpoint + 1, end)
    total, point = cumulative_cost[begin - 1] if begin else 0.0, 0
    for i in range(begin * BATCH_SIZE, min((begin + 1) * BATCH_SIZE, len(cost))):
        total += cost[i] * weights[i]
        point = i if cost[i] > 0 else point
        if total > threshold:
            break
    return point


@inner_kernel
def _apply_best_candidate(distances: Array, cost: Array, weights: Array) -> int:
    """Return the row of float64[candidate, point] `distances` that minimizes the total cost, and update `cost`."""
    best, min_cost = 0, np.inf
    for t in range(len(distances)):
        new_cost = broadcast_scalar(0.0)
        for i in range(0, len(cost), LANES):
            new_cost += load_lanes(weights, i, 0.0) * min_lanes(
                load_lanes(distances[t], i, 0.0), load_lanes(cost, i, 0.0)
            )
        best, min_cost = (t, reduce_sum(new_cost)) if reduce_sum(new_cost) < min_cost else (best, min_cost)
    for i in range(0, len(cost), LANES):
        store_lanes(cost, i, min_lanes(load_lanes(distances[best], i, 0.0), load_lanes(cost, i, 0.0)))
    return best
