"""The gap statistic (Tibshirani, Walther and Hastie 2001).

Reference sets are uniform in the bounding box of the data's principal axes, with the data's weights and missing
values. A large table is replaced by a sample, which is refitted like the reference sets.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from duckclust.algorithms.kmeans.hartigan import run_hartigan
from duckclust.algorithms.result import FitResult
from duckclust.algorithms.sampling import Sampler
from duckclust.algorithms.seeding import run_kmeans_plus_plus
from duckclust.distances.catalog import METRICS
from duckclust.distances.metrics import make_distance_kernel
from duckclust.distances.points import PackedPoints, Points
from duckclust.distances.tiles import DistanceKernel, pack_panels, take_rows
from duckclust.runtime.arrays import Array, split_range
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.jit import kernel
from duckclust.stats.cluster_sums import compute_grand_mean
from duckclust.stats.moments import compute_cluster_moments
from duckclust.validation import pairwise
lazy from duckclust.validation.null_models import NullModel, NullSource, is_symmetric_continuous

_MAX_ROWS = 2000
_MAX_SMALL_ROWS, _SMALL_START_COUNT, _SMALL_BATCH_SIZE, _MAX_SWEEPS = 100, 10, 20, 300
_MAX_NULL_ROWS, _NULL_TABLE_COUNT = 1000, 8
_NULL_MARGIN = 3.0  # In standard errors: the 99th percentile of t with 7 degrees of freedom.


class GapStatistic(NamedTuple):
    value: float
    se: float
    is_exact: bool


def supports_uniform_reference(points: Points) -> bool:
    """Whether a uniform reference distribution is defined under the metric."""
    return points.formula == "euclidean" or METRICS[points.metric].standardizes


def compute_gap_statistics(
    points: Points,
    partitions: dict[int, FitResult],
    fit: Callable[[Points, list[int]], dict[int, FitResult]],
    reference_count: int,
    seed: int,
    context: ExecutionContext,
    is_default_kmeans: bool = False,
) -> dict[int, GapStatistic]:
    """`is_default_kmeans` states that `fit` is k-means with its default parameters."""
    is_exact, ks = points.point_count <= _MAX_ROWS, list(partitions)
    if not is_exact:
        labels = context.memory.allocate_zeros(points.point_count, np.int32)
        points = Sampler(points, labels, 1, np.random.default_rng([seed, 2]), context).draw_sample(_MAX_ROWS).points
        partitions = fit(points, ks)
    observed = _compute_log_dispersions(points, partitions, ks, context)

    # One reference row per data row; multiplicities are scaled down if they sum to more than _MAX_ROWS.
    mean, rows = compute_grand_mean(points, context), points.pack_rows(context).rows
    copy_counts = np.ceil(points.row_counts * min(1.0, _MAX_ROWS / points.row_counts.sum())).astype(np.int64)
    weights = np.repeat(points.weights / copy_counts, copy_counts)
    missing_mask = np.isnan(rows).repeat(copy_counts, axis=0)
    centered = np.where(np.isnan(rows), 0.0, rows - mean)
    axes = np.linalg.svd(centered * np.sqrt(points.weights)[:, None], full_matrices=False)[2]
    # Fix each axis's sign, which would otherwise depend on rounding error.
    axes *= np.where(axes @ np.sqrt(np.arange(2.0, points.column_count + 2)) < 0, -1, 1)[:, None]
    scores = centered @ axes.T

    origin, edges = scores.min(axis=0) @ axes + mean, np.ptp(scores, axis=0)[:, None] * axes
    is_small = is_default_kmeans and points.is_euclidean and len(weights) <= _MAX_SMALL_ROWS
    squares_kernel = make_distance_kernel("squares", False, points.column_count)

    def simulate_reference(replicate: int) -> Array:
        rng = np.random.default_rng([seed, 3, replicate])
        reference_rows = rng.random((len(weights), len(axes))) @ edges + origin
        reference_rows[missing_mask] = np.nan
        reference_points = points.replace_rows(reference_rows, weights)
        return _compute_log_dispersions(reference_points, fit(reference_points, ks), ks, context)

    def simulate_small_references(span: tuple[int, int]) -> Array:
        rng, set_count = np.random.default_rng([seed, 3, span[0]]), span[1] - span[0]
        row_sets, log_costs = rng.random((set_count, len(weights), len(axes))) @ edges + origin, []
        for k in ks:
            draws = rng.random((set_count, _SMALL_START_COUNT, k, 2 + int(np.log(k))))
            log_costs.append(
                _compute_log_kmeans_costs(squares_kernel, row_sets, weights, draws, context.cancellation.flag)
            )
        return np.transpose(log_costs)

    if is_small:
        spans = split_range(reference_count, _SMALL_BATCH_SIZE)
        expected = np.concatenate(context.map(simulate_small_references, spans, "reference sets"))
    else:
        expected = np.array(context.map(simulate_reference, range(reference_count), "reference sets"))
    with np.errstate(invalid="ignore"):
        values = expected.mean(axis=0) - observed
        standard_errors = expected.std(axis=0) * np.sqrt(1 + 1 / reference_count)
    return {k: GapStatistic(value, se, is_exact) for k, value, se in zip(ks, values, standard_errors, strict=True)}


def exceeds_null_models(
    source: NullSource,
    k: int,
    fit: Callable[[Points, list[int]], dict[int, FitResult]],
    seed: int,
    context: ExecutionContext,
) -> bool:
    """Whether the gap at `k` is also positive against reference sets with the data's own marginal distributions.

    Discrete or skewed columns have a smaller dispersion than uniform ones at every k > 1, even without clusters.
    """
    values, weights = source.sample_rows(_MAX_NULL_ROWS, np.random.default_rng([seed, 8]))
    if all(map(is_symmetric_continuous, values.T)):  # Of such unimodal distributions, the uniform splits best.
        return True
    model = NullModel(values, source.variables)

    def compute_log_ratio(rows: Array) -> float:
        points = source.make_points(rows, weights)
        if points.point_count <= k:
            return -np.inf
        partitions = fit(points, [k]) | {1: FitResult(1, np.zeros(points.point_count, np.int32))}
        return float(np.subtract(*_compute_log_dispersions(points, partitions, [k, 1], context)))

    def is_exceeded(simulate: Callable[[Array, np.random.Generator], Array]) -> bool:
        def simulate_log_ratio(replicate: int) -> float:
            return compute_log_ratio(simulate(np.arange(len(values)), np.random.default_rng([seed, 9, replicate])))

        expected = np.array(context.map(simulate_log_ratio, range(_NULL_TABLE_COUNT), "reference sets"))
        expected = expected[np.isfinite(expected)]
        if len(expected) < 2:
            return False
        return bool(expected.mean() - observed > _NULL_MARGIN * expected.std(ddof=1) * np.sqrt(1 + 1 / len(expected)))

    observed = compute_log_ratio(values)
    return is_exceeded(model.simulate_independent) and is_exceeded(model.simulate_correlated)


@kernel
def _compute_log_kmeans_costs(
    squares_kernel: DistanceKernel, row_sets: Array, weights: Array, draws: Array, cancel_flag: Array
) -> Array:
    """Plain restarts. On a few rows, the bookkeeping of `fit_kmeans` takes far longer than they do.

    row_sets: float64[set, row, column]. draws: uniform float64[set, start, k, trial]. Returns float64[set].
    """
    (set_count, row_count, column_count), (_, start_count, k, _) = row_sets.shape, draws.shape
    log_costs, fill_values = np.full(set_count, np.nan), np.full(column_count, np.nan)
    seed_indices, starts = np.empty((start_count, k), np.int64), np.empty((start_count, k, column_count))
    for i in range(set_count if k < row_count else 0):
        packed = PackedPoints(squares_kernel, row_sets[i], pack_panels(row_sets[i]), weights)
        if run_kmeans_plus_plus(packed, fill_values, draws[i], seed_indices, cancel_flag) == k:
            for start in range(start_count):
                take_rows(packed.rows, seed_indices[start], starts[start])
            cost = run_hartigan(packed, np.bool_(False), starts, np.intp(_MAX_SWEEPS), np.intp(0), cancel_flag).min()
            log_costs[i] = np.log(cost) if cost > 0 else np.nan
    return log_costs


def _compute_log_dispersions(
    points: Points, partitions: dict[int, FitResult], ks: list[int], context: ExecutionContext
) -> Array:
    """For each k, log Σ over clusters of (sum of within-cluster distances) / (2 × cluster size).

    Euclidean distances are squared, which gives the within-cluster sum of squares.
    """
    dispersions = {}
    if points.formula in ("euclidean", "sqeuclidean"):
        for k, partition in partitions.items():
            dispersions[k] = (
                compute_cluster_moments(points.blocks, partition.labels, k, context).sum_of_squares
                * points.blocks[0].factor ** 2
            ).sum()
    elif partitions:
        labels = [partition.labels for partition in partitions.values()]
        for pairs in pairwise.compute_pair_statistics(points, labels, list(partitions), [None] * len(labels), context):
            sizes = np.bincount(pairs.labels, points.weights)[pairs.labels]
            dispersions[pairs.k] = (points.weights * pairs.within_sums / sizes).sum() / 2
    with np.errstate(divide="ignore"):
        return np.log([dispersions.get(k, np.nan) for k in ks])
