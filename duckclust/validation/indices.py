"""The validity indices, in output order. The docs cite each one's source.

Declaring the SQL functions imports this module, so every import that loads numba is lazy.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from duckclust.validation import rules
lazy from duckclust.validation.center_distances import compute_densities
lazy from duckclust.validation.statistics import PartitionStatistics, UndefinedError

_GAP_MARGIN = 2.5  # In standard errors of the difference between two gap statistics.

type IndexFunction = Callable[[PartitionStatistics], float]
type StopCriterion = Callable[[PartitionStatistics], bool]


class Index(NamedTuple):
    compute: IndexFunction
    rule: rules.Rule | None = None  # without a rule or a stop criterion, the index selects no k
    min_k: int = 2
    needs_pairs: bool = False  # computed from a sample on large tables
    needs_adjacent_k: bool = False  # needs the partition for k − 1 or k + 1
    stop_criterion: StopCriterion | None = None  # replaces `rule`: selects the smallest k that satisfies it


def _compute_partition_coefficient(stats: PartitionStatistics) -> float:
    if (membership := stats.partition.point_columns.get("cluster_membership")) is None:
        raise UndefinedError
    return np.average((membership**2).sum(axis=1), weights=stats.validation.points.weights)


def _compute_elbow(stats: PartitionStatistics) -> float:
    """The cost's distance below the chord from the smallest to the largest k, with both axes scaled to [0, 1]."""
    is_euclidean = stats.validation.points.formula in ("euclidean", "sqeuclidean")
    first, last = (
        stats.validation.get_statistics(
            extremum(k for k in stats.validation.requested_ks if k in stats.validation.statistics_by_k)
        )
        for extremum in (min, max)
    )
    first_cost, cost, last_cost = (
        entry.within_ss if is_euclidean else np.float64(entry.partition.objective) for entry in (first, stats, last)
    )
    if last.k - first.k < 2:
        raise UndefinedError
    return (first_cost - cost) / (first_cost - last_cost) - (stats.k - first.k) / (last.k - first.k)


def _get_gap(stats: PartitionStatistics) -> float:
    if stats.k not in stats.validation.gap_statistics:
        raise UndefinedError
    return stats.validation.gap_statistics[stats.k].value


def _meets_gap_criterion(stats: PartitionStatistics) -> bool:
    gaps, value = stats.validation.gap_statistics, _get_gap(stats)
    if stats.k + 1 not in gaps:
        return value == np.inf
    if stats.validation.gap_rule == "tibshirani":
        return value >= gaps[stats.k + 1].value - gaps[stats.k + 1].se
    # The curve can dip before it peaks, so compare with every larger k.
    return not np.isnan(value) and not any(
        gap.value > value + _GAP_MARGIN * np.hypot(gap.se, gaps[stats.k].se) for k, gap in gaps.items() if k > stats.k
    )


def _compute_ccc(stats: PartitionStatistics) -> float:
    n, k, p = stats.n, stats.k, stats.p
    axis_lengths = np.sqrt(np.maximum(np.linalg.eigvalsh(stats.scatter_matrices[1] / (n - 1))[::-1], 0.0))
    axis_lengths = axis_lengths[axis_lengths > 1e-7 * axis_lengths[:1]]

    def scale_to_hypercubes(dimension_count: int) -> np.ndarray:
        return axis_lengths / np.exp((np.log(axis_lengths[:dimension_count]).sum() - np.log(k)) / dimension_count)

    dimension_count = min(int((scale_to_hypercubes(len(axis_lengths)) >= 1).sum()), k - 1) if p else 0
    if not dimension_count:
        raise UndefinedError
    u = scale_to_hypercubes(dimension_count)
    loss = (1 / (n + u[:dimension_count])).sum() + (u[dimension_count:] ** 2 / (n + u[dimension_count:])).sum()
    expected = 1 - loss / (u**2).sum() * (n - k) ** 2 / n * (1 + 4 / n)
    return (
        np.log((1 - expected) * stats.total_ss / stats.within_ss)
        * np.sqrt(n * dimension_count / 2)
        / (0.001 + expected) ** 1.2
    )


def _compute_maulik_bandyopadhyay(stats: PartitionStatistics) -> float:
    return (
        stats.validation.single_cluster.radii[0]
        * stats.n
        / (stats.radii @ stats.sizes)
        * np.fmax.reduce(stats.center_distances, axis=None)
        / stats.k
    ) ** 2


def _compute_saitta(stats: PartitionStatistics) -> float:
    between_distance = (
        np.linalg.norm(stats.centers - stats.validation.single_cluster.centers, axis=1)
        @ stats.sizes
        / (stats.n * stats.k)
    )
    return -np.expm1(-np.exp(between_distance - stats.radii.sum()))


def _compute_kl(stats: PartitionStatistics) -> float:
    previous, current, following = (
        entry.k ** (2 / max(stats.p, 1)) * entry.within_ss
        for entry in (stats.get_adjacent(-1), stats, stats.get_adjacent(1))
    )
    return abs((previous - current) / (current - following))


def _compute_log_scatter_ratio(stats: PartitionStatistics) -> float:
    """log(det T / det W)"""
    return stats.log_determinants[1] - stats.log_determinants[0]


def _compute_friedman(stats: PartitionStatistics) -> float:
    _compute_log_scatter_ratio(stats)  # raises UndefinedError if a matrix is singular
    return np.trace(np.linalg.solve(*stats.scatter_matrices)) - stats.p


def _compute_trcovw(stats: PartitionStatistics) -> float:
    if stats.p < 2:
        raise UndefinedError
    return stats.scatter_matrices[0].var(axis=0, ddof=1).sum()


def _compute_cindex(stats: PartitionStatistics) -> float:
    (weight, total), distribution = stats.pairs.within, stats.pairs.distribution
    min_sum = distribution.sum_smallest(weight)
    max_sum = distribution.total - distribution.sum_smallest(distribution.weight - weight)
    return np.maximum(total - min_sum, 0.0) / np.float64(max_sum - min_sum)


def _compute_duda_critical_value(stats: PartitionStatistics) -> float:
    return (
        1
        - 2 / (np.pi * stats.p)
        - 3.2 * np.sqrt(2 * (1 - 8 / (np.pi**2 * stats.p)) / (stats.split_statistics[2] * stats.p))
    )


def _compute_pseudot2(stats: PartitionStatistics) -> float:
    parent_ss, children_ss, row_count = stats.split_statistics
    return (parent_ss - children_ss) / (children_ss / (row_count - 2))


def _meets_pseudot2_criterion(stats: PartitionStatistics) -> bool:
    critical_value = _compute_duda_critical_value(stats)
    return critical_value <= 0 or _compute_pseudot2(stats) <= (1 - critical_value) / critical_value * (
        stats.split_statistics[2] - 2
    )


def _compute_beale(stats: PartitionStatistics) -> float:
    parent_ss, children_ss, row_count = stats.split_statistics
    return (parent_ss - children_ss) / children_ss / ((row_count - 1) / (row_count - 2) * 2 ** (2 / stats.p) - 1)


def _meets_beale_criterion(stats: PartitionStatistics) -> bool:
    from scipy.special import fdtrc

    return fdtrc(stats.p, (stats.split_statistics[2] - 2) * stats.p, _compute_beale(stats)) >= 0.1


def _compute_ratkowsky(stats: PartitionStatistics) -> float:
    single_cluster = stats.validation.single_cluster
    unexplained_fractions = (
        stats.moments.sum_of_squares.sum(axis=0)[single_cluster.nonconstant_mask]
        / single_cluster.moments.sum_of_squares[0, single_cluster.nonconstant_mask]
    )
    return np.sqrt(np.maximum(1 - unexplained_fractions, 0.0)).sum() / (stats.p * np.sqrt(stats.k))


def _compute_mean_distances(stats: PartitionStatistics) -> np.ndarray:
    """[mean within-cluster distance, mean between-cluster distance]"""
    return np.array([np.float64(total) / weight for weight, total in (stats.pairs.within, stats.pairs.between)])


def _correlate_with_distances(
    stats: PartitionStatistics, mean: float, mean_square: float, mean_product: float
) -> float:
    """Pearson correlation, over pairs, of the distance with a variable that has the given moments."""
    distribution = stats.pairs.distribution
    mean_distance, mean_squared_distance = (
        np.array([distribution.total, distribution.sum_of_squares]) / distribution.weight
    )
    return (mean_product - mean_distance * mean) / np.sqrt(
        (mean_squared_distance - mean_distance**2) * (mean_square - mean**2)
    )


def _compute_ptbiserial(stats: PartitionStatistics) -> float:
    between_fraction, mean_product = np.array(stats.pairs.between) / stats.pairs.distribution.weight
    return _correlate_with_distances(stats, between_fraction, between_fraction, mean_product)


def _compute_frey(stats: PartitionStatistics) -> float:
    within, between = _compute_mean_distances(stats.get_adjacent(1)) - _compute_mean_distances(stats)
    return between / within


def _compute_hubert(stats: PartitionStatistics) -> float:
    if stats.validation.points.formula != "euclidean" or not stats.pairs.center_cross_product:
        raise UndefinedError
    center_distances = np.fmax(stats.center_distances, 0.0)
    sizes = np.bincount(stats.pairs.labels, stats.pairs.points.weights, stats.k)
    sums = np.array(
        [sizes @ center_distances @ sizes, sizes @ center_distances**2 @ sizes, stats.pairs.center_cross_product]
    )
    return _correlate_with_distances(stats, *sums / stats.pairs.distribution.weight)


def _compute_scattering(stats: PartitionStatistics) -> float:
    return stats.variance_norms.sum() / stats.k / stats.validation.single_cluster.variance_norms[0]


def _compute_separation(stats: PartitionStatistics) -> float:
    distances = stats.center_distances
    max_min_ratio = np.fmax.reduce(distances, axis=None) / np.fmin.reduce(distances, axis=None)
    return max_min_ratio * (1 / np.fmax(distances, 0.0).sum(axis=1)).sum()


def _compute_sdindex(stats: PartitionStatistics) -> float:
    finest = stats.validation.get_statistics(
        max(k for k in stats.validation.requested_ks if k in stats.validation.statistics_by_k)
    )
    return _compute_separation(finest) * _compute_scattering(stats) + _compute_separation(stats)


def _compute_sdbw(stats: PartitionStatistics) -> float:
    """A density is the weight of two clusters' rows within `radius` of a center or of the centers' midpoint."""
    radius = np.sqrt(stats.variance_norms.sum()) / stats.k
    distance_kernel = stats.validation.euclidean_points.distance_kernel
    if stats.k > 500:
        raise UndefinedError
    sample_indices, sample = stats.validation.sample
    labels, rows = stats.partition.labels[sample_indices], sample.pack_rows(stats.validation.context).rows
    densities = compute_densities(
        distance_kernel, rows, sample.weights, labels, np.ascontiguousarray(stats.centers), radius
    )
    center_density, midpoint_density = densities[:, : stats.k], densities[:, stats.k :]
    pair_density = center_density.diagonal()[:, None] + center_density.T
    max_density = np.maximum(pair_density, pair_density.T)
    ratios = np.where(max_density > 0, (midpoint_density + midpoint_density.T) / max_density, 0.0)
    np.fill_diagonal(ratios, 0.0)
    return _compute_scattering(stats) + ratios.sum() / (stats.k * (stats.k - 1))


def _meets_blrt_criterion(stats: PartitionStatistics) -> bool:
    """Whether k + 1 classes do not fit significantly better."""
    return stats.get_adjacent(1).bootstrap_p_value > 0.05


VOTING_INDICES = {
    "totss": Index(lambda stats: stats.total_ss, min_k=1),
    "withinss": Index(lambda stats: stats.within_ss, min_k=1),
    "betweenss": Index(lambda stats: stats.total_ss - stats.within_ss, min_k=1),
    "explained": Index(lambda stats: 1 - stats.within_ss / stats.total_ss, min_k=1),
    "objective": Index(lambda stats: stats.partition.objective, min_k=1),
    "partition_coefficient": Index(_compute_partition_coefficient, rules.score_maximum),
    "elbow": Index(_compute_elbow, rules.score_maximum, min_k=1),
    "silhouette": Index(
        lambda stats: stats.pairs.width @ stats.pairs.points.weights / stats.pairs.points.weights.sum(),
        rules.score_maximum,
        needs_pairs=True,
    ),
    "gap": Index(_get_gap, min_k=1, needs_adjacent_k=True, stop_criterion=_meets_gap_criterion),
    "dunn": Index(
        lambda stats: stats.pairs.min_between.min() / stats.pairs.max_within.max(),
        rules.score_maximum,
        needs_pairs=True,
    ),
    "davies_bouldin": Index(
        lambda stats: np.fmax.reduce(np.add.outer(stats.radii, stats.radii) / stats.center_distances, axis=1).mean(),
        rules.score_minimum,
    ),
    "calinski_harabasz": Index(
        lambda stats: (stats.total_ss / stats.within_ss - 1) * (stats.n - stats.k) / (stats.k - 1), rules.score_maximum
    ),
    "ccc": Index(_compute_ccc, rules.score_maximum),
    "maulik_bandyopadhyay": Index(_compute_maulik_bandyopadhyay, rules.score_maximum),
    "saitta": Index(_compute_saitta, rules.score_maximum, min_k=1),
    "kl": Index(_compute_kl, rules.score_maximum, needs_adjacent_k=True),
    "hartigan": Index(
        lambda stats: (stats.within_ss / stats.get_adjacent(1).within_ss - 1) * (stats.n - stats.k - 1),
        rules.score_decrease,
        min_k=1,
        needs_adjacent_k=True,
    ),
    "scott": Index(lambda stats: stats.n * _compute_log_scatter_ratio(stats), rules.score_increase, min_k=1),
    "marriot": Index(lambda stats: stats.k**2 * np.exp(stats.log_determinants[0]), rules.score_convexity, min_k=1),
    "trcovw": Index(_compute_trcovw, rules.score_decrease, min_k=1),
    "friedman": Index(_compute_friedman, rules.score_increase, min_k=1),
    "rubin": Index(lambda stats: np.exp(_compute_log_scatter_ratio(stats)), rules.score_concavity, min_k=1),
    "cindex": Index(_compute_cindex, rules.score_minimum, needs_pairs=True),
    "duda": Index(
        lambda stats: stats.split_statistics[1] / stats.split_statistics[0],
        min_k=1,
        needs_adjacent_k=True,
        stop_criterion=lambda stats: (
            stats.split_statistics[1] / stats.split_statistics[0] >= _compute_duda_critical_value(stats)
        ),
    ),
    "pseudot2": Index(_compute_pseudot2, min_k=1, needs_adjacent_k=True, stop_criterion=_meets_pseudot2_criterion),
    "beale": Index(_compute_beale, min_k=1, needs_adjacent_k=True, stop_criterion=_meets_beale_criterion),
    "ratkowsky": Index(_compute_ratkowsky, rules.score_maximum),
    "ball": Index(lambda stats: stats.within_ss / stats.k, rules.score_decrease, min_k=1),
    "ptbiserial": Index(_compute_ptbiserial, rules.score_maximum, needs_pairs=True),
    "frey": Index(_compute_frey, rules.score_last_above_one, needs_pairs=True, needs_adjacent_k=True),
    "mcclain": Index(lambda stats: np.divide(*_compute_mean_distances(stats)), rules.score_minimum, needs_pairs=True),
    "hubert": Index(_compute_hubert, needs_pairs=True),
    "sdindex": Index(_compute_sdindex, rules.score_minimum),
    "dindex": Index(lambda stats: stats.radii.mean(), min_k=1),
    "sdbw": Index(_compute_sdbw, rules.score_minimum, needs_pairs=True),
}
MIXTURE_INDICES = {
    "loglik": Index(lambda stats: stats.fit_statistics.log_likelihood, min_k=1),
    "parameters": Index(lambda stats: stats.fit_statistics.parameter_count, min_k=1),
    "aic": Index(lambda stats: stats.fit_statistics.aic, rules.score_minimum, min_k=1),
    "bic": Index(lambda stats: stats.fit_statistics.bic, rules.score_minimum, min_k=1),
    "icl": Index(lambda stats: stats.fit_statistics.icl, rules.score_minimum, min_k=1),
    "entropy": Index(lambda stats: stats.fit_statistics.entropy),
}
INDICES = {
    "recommended": Index(lambda stats: stats.validation.recommended_k, rules.score_proximity, min_k=1),
    **VOTING_INDICES,
    **MIXTURE_INDICES,
    "blrt": Index(lambda stats: stats.bootstrap_p_value, needs_adjacent_k=True, stop_criterion=_meets_blrt_criterion),
}
INDEX_NAMES = tuple(INDICES)
