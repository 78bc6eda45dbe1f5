"""Cluster stability under bootstrap resampling, and from one k to the next."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from duckclust.algorithms.result import FitResult
from duckclust.distances.points import Points
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
from duckclust.validation.agreement import compute_adjusted_rand_index
from duckclust.validation.statistics import PartitionStatistics

# Above 4/5, the default min_points and min_size of 5 still take 5 rows of a subsample. With 4 rows, HDBSCAN splits thin
# clusters that it recovers from new samples of the full size.
_SUBSAMPLE_FRACTION = 5 / 6
_MAX_CONCURRENT_POINTS = 20_000  # Larger refits run one at a time on all threads, which bounds their memory.


class BootstrapAgreement(NamedTuple):
    # [resample, cluster]: the maximum Jaccard similarity to a cluster of the refit (Hennig 2007). NaN where a
    # resample has no row of the cluster.
    jaccard: Array
    ari: Array  # [resample]


def compute_bootstrap_agreement(stats: PartitionStatistics, resample_count: int) -> BootstrapAgreement:
    """Refit each resample. A row drawn twice counts twice in the fit and once in the comparison."""
    validation, k = stats.validation, stats.k
    points, refit, cumulative_rows = validation.points, validation.refit, np.cumsum(validation.points.row_counts)
    row_count = cumulative_rows[-1]
    size = row_count if validation.is_exact and row_count < 1 << 20 else validation.sample_size
    assert refit

    def evaluate_resample(replicate: int) -> tuple[Array, float]:
        rng = np.random.default_rng([validation.seed, 4, replicate])
        drawn_rows, draw_counts = np.unique(rng.integers(row_count, size=size), return_counts=True)
        indices, inverse = np.unique(np.searchsorted(cumulative_rows, drawn_rows, "right"), return_inverse=True)
        resampled = points.take_rows(indices)
        row_weights = resampled.weights / resampled.row_counts
        fits = refit(points.take_rows(indices, row_weights * np.bincount(inverse, draw_counts)), [min(k, len(indices))])
        if not fits:
            return np.zeros(k), 0.0
        [fit] = fits.values()
        weights = row_weights * np.bincount(inverse)
        return _compare_with_refit(stats.partition.labels[indices], k, fit, weights * len(drawn_rows) / weights.sum())

    results = validation.context.map(evaluate_resample, range(resample_count), "resamples")
    return BootstrapAgreement(*map(np.array, zip(*results, strict=True)))


def compute_subsample_agreement(
    points: Points,
    fit: FitResult,
    refit: Callable[[Points], FitResult],
    resample_count: int,
    seed: int,
    context: ExecutionContext,
) -> BootstrapAgreement:
    """For density methods, to which a row drawn twice is a density peak: subsetting (Hennig 2007).

    Each row is kept with probability 5/6, and its weight is divided by that, so the expected weight within any
    radius is unchanged. The fraction is the same at every table size: a sparser sample disconnects at a fixed radius.
    """
    row_weights = points.weights / points.row_counts

    def evaluate_resample(replicate: int) -> tuple[Array, float]:
        counts = np.random.default_rng([seed, 4, replicate]).binomial(points.row_counts, _SUBSAMPLE_FRACTION)
        if not len(indices := np.flatnonzero(counts)):
            return np.full(fit.k, np.nan), 0.0
        weights = row_weights[indices] * counts[indices]
        other_fit = refit(points.take_rows(indices, weights / _SUBSAMPLE_FRACTION))
        return _compare_with_refit(fit.labels[indices], fit.k, other_fit, weights * counts.sum() / weights.sum())

    if points.point_count > _MAX_CONCURRENT_POINTS:
        results = [evaluate_resample(replicate) for replicate in range(resample_count)]
    else:
        results = context.map(evaluate_resample, range(resample_count), "resamples")
    return BootstrapAgreement(*map(np.array, zip(*results, strict=True)))


def _compare_with_refit(labels: Array, k: int, refit: FitResult, weights: Array) -> tuple[Array, float]:
    """Return each cluster's best Jaccard similarity, and the adjusted Rand index. `weights` sum to the row count.

    The labels k and `refit.k` are noise. Such a point counts in the union of two clusters but never in their
    intersection, and not in the Rand index. The table is sparse, since a density method has no limit on k.
    """
    sizes, refit_sizes = np.bincount(labels, weights, k + 1)[:k], np.bincount(refit.labels, weights)
    jaccard = np.where(sizes > 0, 0.0, np.nan)
    if not (mask := (labels < k) & (refit.labels < refit.k)).any():
        return jaccard, 0.0
    codes, inverse = np.unique(labels[mask].astype(np.int64) * refit.k + refit.labels[mask], return_inverse=True)
    cells, (rows, columns) = np.bincount(inverse, weights[mask]), np.divmod(codes, refit.k)
    np.maximum.at(jaccard, rows, cells / (sizes[rows] + refit_sizes[columns] - cells))
    return jaccard, compute_adjusted_rand_index(cells, np.bincount(rows, cells), np.bincount(columns, cells))


def compute_overlaps(points: Points, fit: FitResult, previous_fit: FitResult) -> Array:
    """[cluster, previous cluster]: the fraction of the total weight, noise included, that is in both."""
    cell_indices = fit.labels.astype(np.int64) * previous_fit.k + previous_fit.labels
    table = np.bincount(cell_indices, points.weights, (fit.k + 1) * previous_fit.k).reshape(-1, previous_fit.k)
    return table[: fit.k] / table.sum()


def compute_entropy_stability(overlaps: Array) -> Array:
    """Segment-level stability across solutions (Dolnicar and Leisch 2017). NaN with one previous cluster."""
    if overlaps.shape[1] == 1:
        return np.full(len(overlaps), np.nan)
    entropies = entr(overlaps / overlaps.sum(axis=1, keepdims=True)).sum(axis=1)
    return 1 - entropies / np.log(overlaps.shape[1])
