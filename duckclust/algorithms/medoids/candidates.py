"""Candidate selection and final assignment for `pam` and `clara`.

Distances to a point with few observed values have a high variance. The nearest-medoid minimum favors that variance,
so such medoids lower the objective while their clusters get worse.
"""

import numpy as np

from duckclust.algorithms.result import FitResult, assign_to_centers
from duckclust.algorithms.sampling import Sampler
from duckclust.distances.points import Points
from duckclust.runtime.arrays import Array, concatenate_arrays
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import TooFewRowsError

_MIN_WEIGHT_FRACTION, _MIN_POINT_COUNT = 0.1, 3  # of each cluster, that remain candidates


def find_candidates(points: Points, k: int, seed: int, context: ExecutionContext) -> Array | None:
    """Return a mask of at least k candidate medoids, or None if every point is one.

    Points are compared within each of 2k approximate clusters, so that a segment whose rows all lack
    some column still has candidates.
    """
    if not points.has_missing:
        return None
    rng = np.random.default_rng(seed)
    labels = Sampler.from_seed_clustering(points, min(2 * k, points.point_count), rng, context).labels
    mask = select_most_observed(points, labels, context)
    return mask if k <= np.count_nonzero(mask) < points.point_count else None


def select_most_observed(points: Points, labels: Array, context: ExecutionContext) -> Array:
    """Return a mask of the points with the fewest missing values in each cluster, ties included."""
    missing_count = _count_missing_values(points, context)
    shape = int(labels.max()) + 1, int(missing_count.max()) + 1
    bin_index = labels * shape[1] + missing_count
    weights, count = (
        np.bincount(bin_index, values, shape[0] * shape[1]).reshape(shape).cumsum(axis=1)
        for values in (points.weights, None)
    )
    is_sufficient = (weights >= _MIN_WEIGHT_FRACTION * weights[:, -1:]) & (
        count >= np.minimum(_MIN_POINT_COUNT, count[:, -1:])
    )
    return missing_count <= is_sufficient.argmax(axis=1).astype(np.int32)[labels]


def assign_to_medoids(points: Points, medoids: Array, context: ExecutionContext) -> FitResult:
    """Raise TooFewRowsError if k clusters require splitting points at distance 0."""
    result = assign_to_centers(points, points.load_coordinates(medoids), context, medoids=medoids)
    if result.point_columns["cluster_distance"].max() <= points.zero_tolerance:
        distinct_count = _count_distinct_points(points, result.k, context)
        if distinct_count < result.k:
            raise TooFewRowsError(result.k, distinct_count)
    return result


def _count_distinct_points(points: Points, max_count: int, context: ExecutionContext) -> int:
    """Greedily count points at nonzero distances from each other, in one pass for each.

    With missing values, distance 0 is not transitive. The most observed points go first.
    """
    remaining, count = np.argsort(_count_missing_values(points, context), kind="stable"), 0
    while len(remaining) and count < max_count:
        _, distance = points.find_nearest(points.load_coordinates(remaining[:1]), context)
        remaining = remaining[1:][distance[remaining[1:]] > points.zero_tolerance]
        count += 1
    return count


def _count_missing_values(points: Points, context: ExecutionContext) -> Array:
    return concatenate_arrays(
        context.map(lambda block: np.isnan(block.load_coordinates()).sum(axis=1, dtype=np.int32), points.blocks)
    )
