"""The design-based t-test of two domain means, and false-discovery control."""

import math

import numpy as np
lazy from scipy.special import stdtr

from duckclust.runtime.arrays import Array, split_range
from duckclust.runtime.context import ExecutionContext
from duckclust.stats.survey_means import MeanEstimate

# For a share, this many standard errors from 0 and from 1 mean about 25 effective rows with the level and 25 without.
_MIN_BOUND_DISTANCE = 5.0
_ZERO_VARIANCE_RATIO = 1e-9  # To the pooled variance. Above the rounding error of `subtract_moments`.
_MAX_STEP_TESTS = 1 << 16  # Between two checks for cancellation.


def compare_means(a: MeanEstimate, b: MeanEstimate) -> tuple[Array, Array]:
    """Return the two-sided p-values of the difference of two disjoint domains, and where the pooled test gave them.

    The test is `svyttest` of R's survey. It trusts each domain's own variance, which is far too small for a share
    near 0, a constant domain or a few rows. There, the variance is at least the pooled one, as in the score test,
    and the degrees of freedom are those of the smaller effective size. The p-value is NaN if a domain has fewer than
    two rows, or if both hold one and the same value.
    """
    minimum, maximum = np.minimum(a.minimum, b.minimum), np.maximum(a.maximum, b.maximum)
    with np.errstate(all="ignore"):
        difference, weight = np.abs(a.mean - b.mean), a.weight + b.weight
        sum_of_squares = a.sum_of_squares + b.sum_of_squares + a.weight * b.weight / weight * difference**2
        pooled_variance = sum_of_squares / weight * (1 / a.effective_size + 1 / b.effective_size)
        is_pooled, unbiased_variance = np.zeros(difference.shape, bool), np.zeros(difference.shape)
        for domain in (a, b):
            bound_distance = np.minimum(domain.mean - minimum, maximum - domain.mean)
            is_pooled |= domain.has_small_base | (bound_distance < _MIN_BOUND_DISTANCE * np.sqrt(domain.variance))
            is_pooled |= domain.variance <= _ZERO_VARIANCE_RATIO * pooled_variance
            unbiased_variance += domain.variance * domain.effective_size / (domain.effective_size - 1)
        variance = np.where(is_pooled, np.maximum(unbiased_variance, pooled_variance), a.variance + b.variance)
        degrees_of_freedom = np.where(
            is_pooled, np.minimum(a.effective_size, b.effective_size) - 1, a.row_count + b.row_count - 2
        )
        statistic = np.where(minimum < maximum, difference / np.sqrt(variance), np.nan)
    return 2 * stdtr(degrees_of_freedom, -statistic), is_pooled


def compute_q_values(p_values: Array) -> Array:
    """Adjust p_values[test, group, variable] within each group (Benjamini and Hochberg 1995). NaN is not a test."""
    by_group = p_values.swapaxes(0, 1)
    families = by_group.reshape(len(by_group), -1)
    missing_mask = np.isnan(families)
    order = np.argsort(np.where(missing_mask, np.inf, families), axis=1)  # NaN would disable the SIMD sort.
    test_counts = np.count_nonzero(~missing_mask, axis=1, keepdims=True)
    scaled = np.take_along_axis(families, order, axis=1) * test_counts / np.arange(1, families.shape[1] + 1)
    q_values = np.empty(families.shape)
    np.put_along_axis(q_values, order, np.fmin.accumulate(scaled[:, ::-1], axis=1)[:, ::-1], axis=1)
    return q_values.reshape(by_group.shape).swapaxes(0, 1)


def find_greater_means(clusters: MeanEstimate, alpha: float, context: ExecutionContext) -> Array:
    """Test every pair of clusters[cluster, group, variable], at the false discovery rate `alpha` within each group.

    Return bool[cluster, group, variable, other cluster]: whether the cluster's mean is significantly the greater.
    """
    cluster_count, *shape = clusters.mean.shape
    first, second = np.triu_indices(cluster_count, 1)
    p_values = np.empty((len(first), *shape))
    for start, stop in split_range(len(first), max(1, _MAX_STEP_TESTS // math.prod(shape))):
        context.cancellation.raise_if_cancelled()
        pair = (clusters.select_entries(indices[start:stop]) for indices in (first, second))
        p_values[start:stop] = compare_means(*pair)[0]
    significant_mask = np.zeros((cluster_count, cluster_count, *shape), bool)
    significant_mask[first, second] = significant_mask[second, first] = compute_q_values(p_values) <= alpha
    return np.moveaxis(significant_mask & (clusters.mean[:, None] > clusters.mean), 1, -1)
