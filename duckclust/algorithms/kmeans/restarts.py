"""In-memory k-means restarts and center relocation."""

import numpy as np

from duckclust.algorithms.kmeans.optimizer import KMeansOptimizer, Solutions
from duckclust.algorithms.medoids.swaps import MedoidSet
from duckclust.algorithms.seeding import select_seeds
from duckclust.distances.points import PackedPoints, Points
from duckclust.distances.tiles import compute_distances
from duckclust.runtime.arrays import Array, split_range
from duckclust.runtime.errors import TooFewRowsError

_SMALL_PROBLEM_SIZE = 300_000  # rows × k × columns below which a local search takes microseconds
_TASK_SIZE = 5_000_000  # rows × k × columns × starts per task
_MAX_SOLUTIONS, _GUIDED_PERTURBATIONS = 16, 10
_MAX_COST_RATIO = 1.03  # Refine restarts whose cost is at most 1.03 × the best.
_SMALL_ROW_COUNT = 4096  # Up to this, the early ranking of Hartigan restarts usually holds.


def run_restarts(
    optimizer: KMeansOptimizer, points: Points, rng: np.random.Generator, count: int, tolerance: float
) -> Solutions:
    """Return the best solutions from `count` starts and from perturbations of the best, by ascending cost."""
    k, context, packed = optimizer.k, optimizer.context, points.pack_rows(optimizer.context)
    problem_size = k * points.point_count * (points.column_count + 8)
    batch_size = 1 if optimizer.is_angular else max(1, min(_TASK_SIZE // problem_size, 64))
    # Restarts are compared when this fraction of rows still moves. Only the best continue.
    early_tolerance = 0.01 if optimizer.uses_medians else 0.1 if points.point_count <= _SMALL_ROW_COUNT else 0.03
    initial_tolerance = tolerance if problem_size < _SMALL_PROBLEM_SIZE or count == 1 else early_tolerance
    base_seed, run_local_search = int(rng.integers(1 << 62)), optimizer.make_local_search(points, packed)

    def optimize_starts(starts: Array, stop_tolerance: float) -> list[Solutions]:
        tasks = split_range(len(starts), batch_size)
        return context.map(lambda task: run_local_search(starts[slice(*task)], stop_tolerance), tasks)

    def refine_best(solutions: Solutions, best_cost: float) -> list[Solutions]:
        if initial_tolerance == tolerance:
            return [solutions]
        finalists = solutions.centers[solutions.costs <= best_cost * _MAX_COST_RATIO]
        return optimize_starts(finalists[: 3 if points.point_count <= _SMALL_ROW_COUNT else None], tolerance)

    def run_batch(bounds: tuple[int, int]) -> Solutions:
        batch_rng = np.random.default_rng([base_seed, bounds[0]]) if bounds[0] else rng
        seed_indices = select_seeds(packed, k, batch_rng, context, optimizer.fill_values, bounds[1] - bounds[0])
        if seed_indices.shape[1] < k:
            raise TooFewRowsError(k, seed_indices.shape[1])
        return run_local_search(packed.rows[seed_indices], initial_tolerance)

    best = Solutions(np.empty(0), np.empty((0, k, points.column_count)))
    for solutions in context.map_lazily(run_batch, split_range(count, batch_size), "k-means starts"):
        best = Solutions.select_best(_MAX_SOLUTIONS, best, solutions)
    best = Solutions.select_best(_MAX_SOLUTIONS, *refine_best(best, best.costs[0]))
    if k == 1:
        return best

    # Relocate centers, which row moves cannot do. First apply swaps that lower the cost immediately
    # (Lattanzi and Sohler 2019): they find clusters that every start missed.
    while (relocated := _relocate_centers(optimizer, packed, best.centers[0], rng)) is not None:
        [solutions] = optimize_starts(relocated[None], tolerance)
        if solutions.costs[0] >= best.costs[0]:
            break
        best = Solutions.select_best(_MAX_SOLUTIONS, solutions, best)
    # Then try perturbations followed by local search, unless the problem is large and most starts agree.
    best_count = (best.costs <= best.costs[0] * (1 + 1e-6)).sum()
    is_uncertain = points.point_count > _SMALL_ROW_COUNT and k <= 64 and best_count <= count / 2
    round_count = min(1 if optimizer.is_angular else 24, _SMALL_PROBLEM_SIZE // problem_size) or int(is_uncertain)
    for begin, end in split_range(round_count * (count > 1), 1 + round_count // 4):
        perturbed = _perturb_centers(optimizer, packed, best.centers[0], rng, (end - begin) * min(count, 16))
        solutions = Solutions.select_best(_MAX_SOLUTIONS, *optimize_starts(perturbed, initial_tolerance))
        best = Solutions.select_best(_MAX_SOLUTIONS, best, *refine_best(solutions, best.costs[0]))
    return best


def _perturb_centers(
    optimizer: KMeansOptimizer, packed: PackedPoints, centers: Array, rng: np.random.Generator, count: int
) -> Array:
    """Return `count` copies, each with one center moved to a row, favoring low removal cost and distant rows.

    After the first `_GUIDED_PERTURBATIONS`, every second copy has all its centers at random rows.
    """
    k = len(centers)
    (nearest_slots, _), (nearest_dist, second_dist) = MedoidSet(
        packed, np.arange(k), centers, optimizer.context
    ).nearest
    removal_order = np.bincount(nearest_slots, packed.weights * (second_dist - nearest_dist), k).argsort(kind="stable")
    ranks = np.minimum(rng.geometric(max(1 / 4, 2 / (k + 1)), count) - 1, k - 1)
    perturbed = centers[None].repeat(count, axis=0)
    perturbed[np.arange(count), removal_order[ranks]] = packed.rows[_sample_by_cost(packed, nearest_dist, rng, count)]
    random_starts = perturbed[_GUIDED_PERTURBATIONS::2]
    random_starts[:] = packed.rows[rng.integers(len(nearest_dist), size=random_starts.shape[:2])]
    return perturbed


def _sample_by_cost(packed: PackedPoints, cost: Array, rng: np.random.Generator, count: int) -> Array:
    cumulative_cost = (packed.weights * cost).cumsum()
    return cumulative_cost.searchsorted(cumulative_cost[-1] * rng.random(count))


def _relocate_centers(
    optimizer: KMeansOptimizer, packed: PackedPoints, centers: Array, rng: np.random.Generator
) -> Array | None:
    """Return lower-cost centers with some moved to distant rows, or None if no such move is found."""
    k = len(centers)
    medoid_set = MedoidSet(packed, np.arange(k), centers, optimizer.context)
    candidates = _sample_by_cost(packed, medoid_set.nearest.distance[0], rng, max(16, 2 * k))
    rows = optimizer.fill_missing(packed.rows[candidates])
    slots, cost_changes, gains = medoid_set.evaluate_candidates(rows)
    if medoid_set.apply_best_swaps(candidates, rows, slots, cost_changes):
        return medoid_set.rows
    if not optimizer.is_euclidean or k < 3:
        return None
    # Two centers that share a cluster cost less to merge than either does to remove.
    inverse_weights = 1 / (np.bincount(medoid_set.nearest.medoid[0], packed.weights, k) + 1e-300)
    merge_costs = compute_distances(packed.distance_kernel, centers, centers) / (
        inverse_weights + inverse_weights[:, None]
    )
    merge_costs.flat[:: k + 1] = np.inf
    a, b = divmod(int(merge_costs.argmin()), k)
    if gains.max() <= merge_costs[a, b]:
        return None
    medoid_set.rows[a] = np.average(centers[[a, b]], axis=0, weights=inverse_weights[[b, a]])
    medoid_set.rows[b] = rows[gains.argmax()]
    return medoid_set.rows
