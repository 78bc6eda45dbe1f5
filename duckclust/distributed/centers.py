"""k-means over all partitions: the starts run on a sample, and Lloyd's iteration continues on every row.

Passes keep no bounds between them, so that any worker can repeat any task. Between passes, the client iterates on
the sample, with its cluster sums corrected by their error in the last pass (a control variate, as in SVRG, Johnson
and Zhang 2013). Overlapping clusters then need fewer passes than with momentum. A pass that raises
the objective is followed by a plain step from the best centers.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from duckclust.algorithms.kmeans.driver import search_centers
from duckclust.algorithms.kmeans.lloyd import run_alternating, run_lloyd
from duckclust.algorithms.kmeans.optimizer import KMeansOptimizer
from duckclust.distances.points import Points, split_blocks
from duckclust.distributed.dataset import DistributedDataset
from duckclust.distributed.samples import draw_start_sample
from duckclust.distributed.space import BlockPair, PointSpace
from duckclust.runtime.arrays import Array
from duckclust.runtime.backend import add_fields, add_results
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import TooFewRowsError
from duckclust.stats.cluster_sums import compute_cluster_sums
from duckclust.stats.medians import LabeledBlocks, search_medians

# The fraction of the objective that a pass must gain for another to follow. A step of k-medians takes several passes.
_MEAN_TOLERANCE, _MEDIAN_TOLERANCE = 1e-7, 1e-5
# Medians and medoids stay near their start in later passes, so their search on the sample is repeated.
SEARCH_COUNT = 4
_MAX_SAMPLE_STEPS = 32  # Between two passes.


class _PassTotals(NamedTuple):
    sums: Array  # As from `compute_cluster_sums`.
    cost: float


def find_centers(
    dataset: DistributedDataset, k: int, context: ExecutionContext, *, seed: int, nstart: int, max_iter: int
) -> Array:
    """Return float64[cluster, column]: means, medians or directions, as the metric requires."""
    [group] = dataset.sample.groups
    pilot = KMeansOptimizer(group.points, k, max_iter, context)
    space = PointSpace.from_points(group.preprocessor, pilot.points)
    sample = draw_start_sample(dataset.pairs, space, dataset.totals.weighted_count, k, seed, context, pilot.fill_values)
    if k > len(sample.raw.values):
        raise TooFewRowsError(k, len(sample.raw.values))
    optimizer = KMeansOptimizer(dataset.space.make_points(split_blocks([sample.prepared])), k, max_iter, context)

    def select_best(finalists: list[Array]) -> Array:
        return finalists[int(compute_costs(dataset, space, finalists).argmin())]

    rng = np.random.default_rng(seed)
    if not optimizer.uses_medians:
        return _iterate_means(dataset, space, optimizer, search_centers(optimizer, rng, nstart, select_best))
    finalists = [search_centers(optimizer, rng, nstart) for _ in range(SEARCH_COUNT)]
    return _iterate_medians(dataset, space, optimizer, select_best(finalists))


def compute_costs(dataset: DistributedDataset, space: PointSpace, solutions: list[Array]) -> Array:
    """Return each solution's Σ weight × distance to the nearest center, from one pass."""
    return dataset.pairs.map_reduce(partial(_compute_block_costs, space, solutions), add_results, "comparing starts")


def compute_cluster_medians(
    dataset: DistributedDataset, space: PointSpace, centers: Array, bounds: tuple[Array, Array], is_raw: bool
) -> Array:
    """Return medians[cluster, column] of the rows nearest to each center. `bounds` is a guess of their range."""
    label_block = partial(_label_block, space, centers, is_raw)
    return search_medians(dataset.pairs, label_block, dataset.totals.weighted_count, bounds)


def _iterate_means(dataset: DistributedDataset, space: PointSpace, optimizer: KMeansOptimizer, centers: Array) -> Array:
    means, min_cost, step_count = centers, np.inf, _MAX_SAMPLE_STEPS
    for index in range(optimizer.max_iter):
        task = partial(_sum_block, space, centers)
        sums, cost = dataset.pairs.map_reduce(task, add_fields, f"k-means pass {index + 1}")
        if cost >= min_cost:
            if centers is means:  # Lloyd's own step gained nothing.
                break
            centers, step_count = means, step_count // 4
            continue
        means, min_cost = np.where(sums[1].any(axis=1)[:, None], optimizer.compute_centers(sums), centers), cost
        # Moving a center to its mean lowers the objective by at least weight × squared distance.
        if (sums[1] * (means - centers) ** 2).sum() <= _MEAN_TOLERANCE * cost:
            break
        centers = _iterate_on_sample(optimizer, centers, sums, means, step_count) if step_count else means
    return means


def _iterate_on_sample(optimizer: KMeansOptimizer, centers: Array, sums: Array, means: Array, step_count: int) -> Array:
    """Continue from `means`. `sums` are those of all rows around `centers`."""
    points, context = optimizer.points, optimizer.context
    correction = sums - _sum_points(points, centers, context).sums

    def compute_centers(sample_sums: Array) -> Array:
        return optimizer.compute_centers(sample_sums + correction)

    def update_centers(labels: Array, old_centers: Array) -> Array:
        return compute_centers(compute_cluster_sums(points, labels, optimizer.k, context))

    if points.formula == "squares":
        return run_lloyd(points, means, compute_centers, step_count, context, refill_empty=False)
    return run_alternating(points, means, update_centers, step_count, context)


def _iterate_medians(
    dataset: DistributedDataset, space: PointSpace, optimizer: KMeansOptimizer, centers: Array
) -> Array:
    radius = 0.05 * optimizer.points.compute_cost(centers, optimizer.context) / dataset.totals.weighted_count
    for step in range(optimizer.max_iter):
        optimizer.context.report_progress(f"k-medians step {step + 1}")
        medians = compute_cluster_medians(dataset, space, centers, (centers - radius, centers + radius), False)
        previous, centers = centers, np.where(np.isnan(medians), centers, medians)
        if not (radius := 2 * np.abs(centers - previous).max()):
            break
        previous_cost, cost = compute_costs(dataset, space, [previous, centers])
        if previous_cost - cost <= _MEDIAN_TOLERANCE * cost:
            break
    return centers


def _compute_block_costs(
    space: PointSpace, solutions: list[Array], pair: BlockPair, context: ExecutionContext
) -> Array:
    points = space.make_points([pair.prepared])
    return np.array([points.compute_cost(centers, context) for centers in solutions])


def _sum_block(space: PointSpace, centers: Array, pair: BlockPair, context: ExecutionContext) -> _PassTotals:
    return _sum_points(space.make_points([pair.prepared]), centers, context)


def _sum_points(points: Points, centers: Array, context: ExecutionContext) -> _PassTotals:
    labels, distances = points.find_nearest(centers, context)
    sums = compute_cluster_sums(points, labels, len(centers), context)
    return _PassTotals(sums, float((points.weights * distances).sum()))


def _label_block(
    space: PointSpace, centers: Array, is_raw: bool, pair: BlockPair, context: ExecutionContext
) -> LabeledBlocks:
    labels, _ = space.make_points([pair.prepared]).find_nearest(centers, context)
    return [(pair.raw if is_raw else pair.prepared, labels)]
