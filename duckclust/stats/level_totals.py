"""Weighted totals of each level of a discrete column, and the moments of any function of its levels."""

import numpy as np

from duckclust.distances.blocks import widen_value
from duckclust.runtime.arrays import Array
from duckclust.runtime.jit import kernel
from duckclust.stats.moments import Moments


@kernel
def sum_levels(values: Array, column_index: int, codes: Array, weights: Array, labels: Array, k: int) -> Array:
    """Return float64[cluster, level, 3]: the row count, Σ weight and Σ weight².

    values [row, column], weights float64[row], labels int32[row]. codes float64[level] is ascending, and has every
    observed value of the column. Label −1, weight 0 or a missing value skips a row.
    """
    totals = np.zeros((k, len(codes), 3))
    for i in range(len(values)):
        value, weight, cluster = widen_value(values[i, column_index]), weights[i], labels[i]
        if value != value or weight == 0 or cluster < 0:
            continue
        level = int(min(value - codes[0], len(codes) - 1))  # Consecutive codes need no search.
        if codes[level] != value:
            level = min(int(np.searchsorted(codes, value)), len(codes) - 1)
        totals[cluster, level, 0] += 1.0
        totals[cluster, level, 1] += weight
        totals[cluster, level, 2] += weight * weight
    return totals


def compute_indicator_moments(row_counts: Array, weights: Array) -> Moments:
    """Return the moments [..., level] of each level's indicator, from the totals [..., level]."""
    totals = weights.sum(axis=-1, keepdims=True)
    fractions = weights / np.where(totals > 0, totals, np.nan)
    minimum = np.where(totals > 0, 1.0 * (weights == totals), np.inf)
    maximum = np.where(totals > 0, 1.0 * (weights > 0), -np.inf)
    sum_of_squares = np.where(totals > 0, weights * (1 - fractions), 0.0)
    row_count = row_counts.sum(axis=-1, keepdims=True)
    return Moments(*np.broadcast_arrays(row_count, totals, fractions, sum_of_squares, minimum, maximum))


def compute_score_moments(row_counts: Array, weights: Array, scores: Array) -> Moments:
    """Return the moments [..., 1] of the variable that has the value scores[level], from the totals [..., level]."""
    minimum, maximum = np.where(weights > 0, scores, np.inf), np.where(weights > 0, scores, -np.inf)
    fields = np.broadcast_arrays(row_counts, weights, scores, 0.0, minimum, maximum)
    return Moments(*(np.moveaxis(field, -1, 0)[..., None] for field in fields)).pool_clusters()
