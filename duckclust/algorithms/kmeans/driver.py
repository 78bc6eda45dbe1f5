"""k-means, k-medians and spherical k-means.

All starts run on a sample, the best few are compared on larger ones, and the best converges on
every row: in a very large table, first on a sixteenth of them. A small table is its own sample.
A pass costs rows × k × columns at most.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from duckclust.algorithms.kmeans.optimizer import KMeansOptimizer, Solutions
from duckclust.algorithms.kmeans.restarts import run_restarts
from duckclust.algorithms.result import FitResult, assign_to_centers, sum_by_cluster
from duckclust.algorithms.sampling import Sampler
from duckclust.distances.points import Points
from duckclust.distances.tiles import compute_distances
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import TooFewRowsError

# The fraction of rows that may still change cluster at convergence, for each successive sample.
_RESTART_TOLERANCE, _FINALIST_TOLERANCE, _LARGE_SAMPLE_TOLERANCE = 5e-3, 1e-3, 1e-4
_MAX_FINALISTS = 6
_SAMPLING_ERROR = 1.5  # Divided by sqrt(sample size): the relative error of a cost comparison.
_DUPLICATE_DISTANCE = 0.02  # Times the mean cost per row: closer solutions converge to the same optimum.


def fit_kmeans(
    points: Points,
    k: int,
    context: ExecutionContext,
    *,
    seed: int,
    nstart: int = 10,
    max_iter: int = 300,
    init: Array | None = None,
) -> FitResult:
    optimizer = KMeansOptimizer(points, k, max_iter, context)
    if init is not None:
        centers = optimizer.refine_centers(optimizer.points, init.copy())
    else:
        centers = search_centers(optimizer, np.random.default_rng(seed), nstart)
    power = 2 if points.formula == "euclidean" else 1
    result = assign_to_centers(points, centers, context, power=power, renumber=init is None)
    # Distinct rows can be at distance 0: proportional rows under cosine, or rows with missing values.
    nonempty_count = int(np.count_nonzero(sum_by_cluster(points, result.labels, k, context)))
    if optimizer.is_angular:  # Angular centers can also differ only by rounding error.
        nonempty_count = min(nonempty_count, len(np.unique(centers.round(12), axis=0)))
    if nonempty_count < k:
        raise TooFewRowsError(k, nonempty_count)
    return result


def search_centers(
    optimizer: KMeansOptimizer,
    rng: np.random.Generator,
    nstart: int,
    select_best: Callable[[list[Array]], Array] | None = None,
) -> Array:
    """If the optimizer's points are a sample, `select_best` compares the finalists on all rows."""
    points, k, context = optimizer.points, optimizer.k, optimizer.context
    sample_size = max(8192, 32 * k)
    # On five-point scales k-medians stalls at its initial centers, so add a k-means solution as a start.
    kmeans_solutions = [search_centers(optimizer.to_euclidean(), rng, nstart)] if optimizer.uses_medians else []
    if points.point_count <= 2 * sample_size:
        centers = run_restarts(optimizer, points, rng, nstart, 0.0).centers[0]
        if not kmeans_solutions:
            return centers
        # Restarts break ties by center index; the result must break them by center coordinates.
        finalists = [optimizer.refine_centers(points, initial) for initial in (centers, *kmeans_solutions)]
        return optimizer.rank_solutions(points, finalists).centers[0]
    sampler = Sampler.from_seed_clustering(points, k, rng, context, optimizer.fill_values)
    sample = sampler.draw_sample(sample_size, k).points
    solutions = run_restarts(optimizer, sample, rng, nstart, _RESTART_TOLERANCE)
    finalists = (
        _select_finalists(solutions, sample, min(nstart, 2 if kmeans_solutions else _MAX_FINALISTS)) + kmeans_solutions
    )
    if len(finalists) > 1 or points.point_count > 32 * sample_size:
        sample = sampler.draw_sample(8 * sample_size, k).points if points.point_count > 16 * sample_size else points
        finalists = context.map(partial(optimizer.refine_centers, sample, tolerance=_FINALIST_TOLERANCE), finalists)
        finalists = _select_finalists(optimizer.rank_solutions(sample, finalists), sample, 3)
    if len(finalists) > 1 and select_best:
        finalists = [select_best(finalists)]
    elif len(finalists) > 1 and sample is not points:
        finalists = list(optimizer.rank_solutions(points, finalists).centers)
    centers = finalists[0]
    if points.point_count > 512 * sample_size:
        large_sample = sampler.draw_large_sample(points.point_count // 16)
        if large_sample.point_count > sample.point_count:  # a few points may hold nearly all the weight
            centers = optimizer.refine_centers(large_sample, centers, _LARGE_SAMPLE_TOLERANCE)
        del large_sample
    del sampler
    return optimizer.refine_centers(points, centers)


def _select_finalists(solutions: Solutions, sample: Points, max_count: int) -> list[Array]:
    """Return the distinct solutions whose cost is within the sampling error of the best."""
    finalists: list[Array] = []
    min_distance = _DUPLICATE_DISTANCE * solutions.costs[0] / sample.weights.sum()
    for centers in solutions.centers[
        solutions.costs <= solutions.costs[0] * (1 + _SAMPLING_ERROR / sample.point_count**0.5)
    ]:
        distances = (compute_distances(sample.distance_kernel, centers, other).min(axis=1).max() for other in finalists)
        if len(finalists) < max_count and all(distance > min_distance for distance in distances):
            finalists.append(centers)
    return finalists
