"""A Monte Carlo test of each cluster's split from the cluster with the nearest center.

Any clustering of noise gives clusters that differ, so each simulated table is clustered by the same method. The null
hypothesis is the union of two: independent columns, and one correlated population. A cluster's p-value is the larger
of the two tests' (Berger 1982). Each test has the statistic that has power against its null. The statistics are
Euclidean under every metric: the test is valid because the data and the simulated tables are treated alike.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtr

from duckclust.algorithms.sampling import Sampler
from duckclust.distances.points import Points
from duckclust.runtime.arrays import Array
from duckclust.validation.null_models import NullModel, NullSource
from duckclust.validation.statistics import ValidationContext
from duckclust.validation.variables import Variable, expand_codes

_SIMULATION_COUNT = 12  # Of each null model.
_MAX_SIMULATED_ROWS = 500  # Fewer rows than the data have overfit more, which makes the test conservative.
_MIN_ROWS_PER_CLUSTER = 10
_MAX_MODEL_ROWS = 2000
_MAX_OBSERVED_ROWS = 10_000
_MAX_K = 200
_MIN_SCALE = 0.03  # Of a log statistic. Discrete data can give every simulation the same value.
_MIN_VARIANCE_RATIO = 1e-3  # Keeps the statistics finite for clusters of identical rows.


def compute_split_p_values(validation: ValidationContext, source: NullSource | None) -> dict[int, Array]:
    """Return float64[cluster] for each k. NaN for k = 1, or if `source` is None."""
    points, refit = validation.points, validation.refit
    p_values = {k: np.full(k, np.nan) for k in validation.statistics_by_k}
    ks = [k for k in p_values if 2 <= k <= min(_MAX_K, validation.row_count / 2)]
    if not ks or source is None:
        return p_values
    assert refit
    values, weights = source.sample_rows(_MAX_MODEL_ROWS, np.random.default_rng([validation.seed, 5]))
    model = NullModel(values, source.variables)
    simulators = model.simulate_independent, model.simulate_correlated

    def simulate_statistics(task: tuple[int, int, int]) -> Array:
        k, test_index, _ = task
        rng = np.random.default_rng([validation.seed, 6, *task])
        row_indices = rng.permutation(len(values))[: max(_MAX_SIMULATED_ROWS, _MIN_ROWS_PER_CLUSTER * k)]
        null_points = source.make_points(simulators[test_index](row_indices, rng), weights[row_indices])
        if not (fits := refit(null_points, [k])):
            return np.full(k, np.nan)
        return _compute_split_statistics(null_points, source.variables, fits[k].labels, k)[test_index]

    for k in ks:
        labels = validation.get_statistics(k).partition.labels
        sampler = Sampler(points, labels, k, np.random.default_rng([validation.seed, 7]), validation.context)
        sample = sampler.draw_sample(_MAX_OBSERVED_ROWS)
        observed = _compute_split_statistics(sample.points, source.variables, labels[sample.indices], k)
        tasks = [(k, test_index, replicate) for test_index in range(2) for replicate in range(_SIMULATION_COUNT)]
        simulated = np.reshape(validation.context.map(simulate_statistics, tasks, "testing splits"), (2, -1))
        p_values[k] = np.maximum(*map(_compute_upper_tail, observed, simulated, strict=True))
    return p_values


def _compute_split_statistics(points: Points, variables: Sequence[Variable], labels: Array, k: int) -> Array:
    """[test, cluster]: two log ratios for each cluster and the cluster with the nearest center.

    0: their between-cluster over their within-cluster sum of squares, as in SigClust (Liu et al. 2008).
    1: the squared distance between their centers, over their pooled variance along the line through the centers.
    """
    rows, weights = np.vstack([block.load_coordinates() for block in points.blocks]), points.weights
    rows = expand_codes(rows, variables)
    observed_mask = ~np.isnan(rows)
    rows[~observed_mask] = 0.0
    members = [np.flatnonzero(labels == cluster) for cluster in range(k)]
    sums = np.array([weights[indices] @ rows[indices] for indices in members])
    counts = np.array([weights[indices] @ observed_mask[indices] for indices in members])
    statistics = np.empty((2, k))
    with np.errstate(divide="ignore", invalid="ignore"):
        centers = sums / counts
        for cluster in range(k):
            offsets = np.nan_to_num(centers - centers[cluster])
            distances = np.where(counts.any(axis=1), (offsets**2).sum(axis=1), np.inf)
            distances[cluster] = np.inf
            neighbor = distances.argmin()
            indices = np.concatenate([members[cluster], members[neighbor]])
            residuals = np.where(observed_mask[indices], rows[indices] - centers[labels[indices]], 0.0)
            pair_weights, axis = weights[indices], offsets[neighbor]
            between_ss = np.nansum(axis**2 / (1 / counts[cluster] + 1 / counts[neighbor]))
            # A row's position on the line is its least-squares estimate from its observed columns.
            information = observed_mask[indices] @ axis**2
            axial_ss = np.nansum(pair_weights * (residuals @ axis) ** 2 / information)
            statistics[:, cluster] = (
                np.einsum("i,ij,ij", pair_weights, residuals, residuals) / between_ss,
                axial_ss / (pair_weights @ information),
            )
    return -np.log(statistics + _MIN_VARIANCE_RATIO)


def _compute_upper_tail(observed: Array, simulated: Array) -> Array:
    """The tail probability of each `observed` value, under a t distribution fitted to the upper half of `simulated`.

    The lower half comes from clusters of outliers, and says nothing about the upper tail.
    """
    simulated = simulated[~np.isnan(simulated)]
    if len(simulated) < _SIMULATION_COUNT:
        return np.full(len(observed), np.nan)
    median = np.median(simulated)
    variance = 2 * np.mean(np.maximum(simulated - median, 0.0) ** 2) * (1 + 2 / _SIMULATION_COUNT)
    return stdtr(_SIMULATION_COUNT - 1, (median - observed) / np.sqrt(variance + _MIN_SCALE**2))
