"""Partitioning around medoids: k rows such that no single swap lowers the total distance.

A sweep over all candidates costs rows² × columns, in memory that grows with rows × columns.
"""

import numpy as np

from duckclust.algorithms.medoids.candidates import assign_to_medoids, find_candidates
from duckclust.algorithms.medoids.clara import run_pam_from_seeds, search_medoids, swap_until_converged
from duckclust.algorithms.medoids.swaps import MedoidSet, NearestMedoids, compute_swap_costs
from duckclust.algorithms.result import FitResult
from duckclust.distances.lookup import tabulate_distances
from duckclust.distances.points import PackedPoints, Points
from duckclust.runtime.arrays import Array, split_range
from duckclust.runtime.context import ExecutionContext

_MAX_BUILD_POINTS = 2000  # Up to this, one start is Kaufman and Rousseeuw's BUILD.
_MAX_TABULATED_POINTS = 16_000


def fit_pam(points: Points, k: int, context: ExecutionContext, *, seed: int) -> FitResult:
    search_points = tabulate_distances(points, context) if points.point_count <= _MAX_TABULATED_POINTS else points
    packed = search_points.pack_rows(context)
    rng = np.random.default_rng(seed)
    mask = find_candidates(points, k, seed, context)
    if points.point_count > _MAX_BUILD_POINTS:
        start = search_medoids(search_points, k, rng, context, candidate_mask=mask)
        best = swap_until_converged(MedoidSet(packed, start, packed.rows[start], context), mask)
    else:
        starts = [_run_steepest_descent(packed, _build_medoids(packed, k, context, mask), context, mask)]
        starts += context.map(lambda start_rng: run_pam_from_seeds(packed, k, start_rng, context, mask), rng.spawn(4))
        min_cost = min(start.cost for start in starts)
        best = next(start for start in starts if start.cost <= min_cost + start.tolerance)
    return assign_to_medoids(points, best.ids, context)


def _compute_cost_table(
    packed: PackedPoints, index: Array, nearest: NearestMedoids, k: int, context: ExecutionContext
) -> Array:
    """Return the contribution of the points in `index` to `compute_swap_costs`, with all points as candidates."""
    subset = packed._replace(rows=packed.rows[index], weights=packed.weights[index])

    def compute_columns(bounds: tuple[int, int]) -> Array:
        return compute_swap_costs(subset, nearest, packed.panels[slice(*bounds)], k, context.cancellation.flag)

    batch_size = 32 if len(index) > 256 else len(packed.panels)
    return np.hstack(context.map(compute_columns, split_range(len(packed.panels), batch_size)))[:, : len(packed.rows)]


def _find_best_candidate(cost: Array, candidate_mask: Array | None) -> int:
    return int((cost if candidate_mask is None else np.where(candidate_mask, cost, np.inf)).argmin())


def _build_medoids(packed: PackedPoints, k: int, context: ExecutionContext, candidate_mask: Array | None) -> Array:
    """Add, k times, the point that lowers the cost most."""
    n = len(packed.rows)
    all_indices = np.arange(n)

    def compute_addition_costs(index: Array, nearest_dist: Array, second_dist: float = 0.0) -> Array:
        distances = np.stack([nearest_dist, np.full(len(index), second_dist)])
        return _compute_cost_table(
            packed, index, NearestMedoids(np.zeros(distances.shape, np.int64), distances), 1, context
        )

    def compute_distances_to(i: int) -> Array:
        return MedoidSet(packed, all_indices[i : i + 1], packed.rows[i : i + 1], context).nearest.distance[0]

    medoid_ids = [_find_best_candidate(compute_addition_costs(all_indices, np.zeros(n), np.inf)[0], candidate_mask)]
    nearest_dist = compute_distances_to(medoid_ids[0])
    cost_changes = compute_addition_costs(all_indices, nearest_dist)[1]
    while len(medoid_ids) < k:
        context.report_progress("choosing medoids", len(medoid_ids) / k)
        cost_changes[medoid_ids] = np.inf
        medoid_ids.append(_find_best_candidate(cost_changes, candidate_mask))
        new_distance = compute_distances_to(medoid_ids[-1])
        reassigned = np.flatnonzero(new_distance < nearest_dist)
        cost_changes += (
            compute_addition_costs(reassigned, new_distance[reassigned])[1]
            - compute_addition_costs(reassigned, nearest_dist[reassigned])[1]
        )
        nearest_dist = np.minimum(nearest_dist, new_distance)
    return np.array(medoid_ids)


def _run_steepest_descent(
    packed: PackedPoints, ids: Array, context: ExecutionContext, candidate_mask: Array | None
) -> MedoidSet:
    """Apply the best swap until none lowers the cost. Only points that a swap affects are reevaluated."""
    medoids, k, all_indices = (MedoidSet(packed, ids, packed.rows[ids], context), len(ids), np.arange(len(packed.rows)))
    table = _compute_cost_table(packed, all_indices, medoids.nearest, k, context)
    while True:
        context.report_progress("swapping medoids")
        best = table[:k].min(axis=0) + table[k]
        candidate = _find_best_candidate(best, candidate_mask)
        before, cost = medoids.nearest.take_rows(all_indices), medoids.cost
        if best[candidate] >= -medoids.tolerance:
            return medoids
        medoids.swap_medoid(int(table[:k, candidate].argmin()), candidate, packed.rows[candidate])
        if medoids.cost >= cost:  # The gain was accumulated rounding error.
            return swap_until_converged(medoids, candidate_mask)
        after = medoids.nearest
        changed_indices = np.flatnonzero(
            (before.distance != after.distance).any(axis=0) | (before.medoid[0] != after.medoid[0])
        )
        table += _compute_cost_table(packed, changed_indices, after.take_rows(changed_indices), k, context)
        table -= _compute_cost_table(packed, changed_indices, before.take_rows(changed_indices), k, context)
