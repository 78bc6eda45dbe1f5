"""The statistics that the indices share, each computed on demand and cached."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from duckclust.algorithms.result import FitResult, sum_by_cluster
from duckclust.algorithms.sampling import Sample, Sampler
from duckclust.distances.points import Points
from duckclust.distances.tiles import compute_distances
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
from duckclust.stats.cluster_sums import compute_scatter_matrix
from duckclust.stats.moments import Moments, compute_cluster_moments
from duckclust.validation import gap, pairwise
from duckclust.validation.center_distances import aggregate_center_distances
from duckclust.validation.likelihood_ratio import compute_bootstrap_p_value

FitFunction = Callable[[Points, list[int]], dict[int, FitResult]]  # omits every infeasible k


class UndefinedError(Exception):
    """The statistic is undefined for this metric, k or data."""


class ValidationContext:
    """Partitions of the same points, keyed by k."""

    def __init__(
        self,
        points: Points,
        partitions: dict[int, FitResult],
        sample_size: int,
        seed: int,
        context: ExecutionContext,
        *,
        requested_ks: list[int] | None = None,
        is_nested: bool = False,
        refit: FitFunction | None = None,
        reference_count: int = 0,
        gap_rule: str = "global",
        is_default_kmeans: bool = False,
        recommended_k: float = np.nan,
    ) -> None:
        self.points, self.context, self.seed, self.sample_size = points, context, seed, sample_size
        self.statistics_by_k = {k: PartitionStatistics(self, partition) for k, partition in partitions.items()}
        self.requested_ks = requested_ks or list(self.statistics_by_k)  # any other k is fitted only as k ± 1
        self.is_nested, self.refit, self.reference_count = is_nested, refit, reference_count
        self.gap_rule, self.is_default_kmeans = gap_rule, is_default_kmeans
        self.recommended_k = recommended_k
        self.row_count = float(sum(block.row_counts.sum() for block in points.blocks))

    def get_statistics(self, k: int) -> PartitionStatistics:
        if k not in self.statistics_by_k:
            raise UndefinedError
        return self.statistics_by_k[k]

    @property
    def is_exact(self) -> bool:
        return self.points.point_count <= self.sample_size

    @cached_property
    def euclidean_points(self) -> Points:
        """The points under the Euclidean distance. Undefined unless the formula is Euclidean or squared Euclidean."""
        if self.points.formula not in ("euclidean", "sqeuclidean"):
            raise UndefinedError
        return self.points if self.points.formula == "euclidean" else self.points.replace_formula("euclidean")

    @cached_property
    def sample(self) -> Sample:
        """A sample stratified by the finest partition, so that it includes the small clusters."""
        if self.is_exact:
            return Sample(np.arange(self.points.point_count), self.points)
        finest = self.statistics_by_k[max(self.statistics_by_k)].partition
        rng = np.random.default_rng([self.seed, 1])
        return Sampler(self.points, finest.labels, finest.k, rng, self.context).draw_sample(self.sample_size)

    @cached_property
    def pairs(self) -> dict[int, pairwise.PairStatistics]:
        sample_indices, points = self.sample
        labels = [stats.partition.labels[sample_indices] for stats in self.statistics_by_k.values()]
        is_euclidean = self.points.formula == "euclidean"
        centers = [
            stats.centers if is_euclidean and stats.k <= 2000 else None for stats in self.statistics_by_k.values()
        ]
        pair_statistics = pairwise.compute_pair_statistics(
            points, labels, [stats.k for stats in self.statistics_by_k.values()], centers, self.context
        )
        return dict(zip(self.statistics_by_k, pair_statistics, strict=True))

    @cached_property
    def single_cluster(self) -> PartitionStatistics:
        return PartitionStatistics(
            self, FitResult(1, self.context.memory.allocate_zeros(self.points.point_count, np.int32))
        )

    @cached_property
    def total_scatter(self) -> Array:
        """Over the nonconstant columns. With missing values, each entry uses the pairwise complete rows."""
        single_cluster = self.single_cluster
        if self.points.column_count > 2000:
            raise UndefinedError
        return compute_scatter_matrix(
            self.euclidean_points.blocks, single_cluster.centers[0], self.context, self.points.has_missing
        )[single_cluster.nonconstant_mask][:, single_cluster.nonconstant_mask]

    @cached_property
    def gap_statistics(self) -> dict[int, gap.GapStatistic]:
        if self.refit is None or not gap.supports_uniform_reference(self.points):
            raise UndefinedError
        partitions = {
            k: stats.partition
            for k, stats in self.statistics_by_k.items()
            if k in self.requested_ks or k - 1 in self.requested_ks
        }
        return gap.compute_gap_statistics(
            self.points, partitions, self.refit, self.reference_count, self.seed, self.context, self.is_default_kmeans
        )


class PartitionStatistics:
    """Statistics of one partition. Weights have mean 1, so they sum to the row count."""

    def __init__(self, validation: ValidationContext, partition: FitResult) -> None:
        self.validation, self.partition, self.k = validation, partition, partition.k

    @property
    def n(self) -> float:
        return self.validation.row_count

    @cached_property
    def p(self) -> int:
        """The number of nonconstant columns."""
        return int(np.count_nonzero(self.validation.single_cluster.nonconstant_mask))

    def get_adjacent(self, step: int) -> PartitionStatistics:
        return self.validation.single_cluster if self.k + step == 1 else self.validation.get_statistics(self.k + step)

    @property
    def pairs(self) -> pairwise.PairStatistics:
        return self.validation.pairs[self.k]

    @property
    def fit_statistics(self) -> Any:
        """The mixture's `FitStatistics`."""
        if self.partition.mixture is None:
            raise UndefinedError
        return self.partition.mixture.statistics

    @cached_property
    def bootstrap_p_value(self) -> float:
        """Of the likelihood-ratio test against k − 1 classes."""
        validation = self.validation
        if self.partition.mixture is None or validation.refit is None:
            raise UndefinedError
        return compute_bootstrap_p_value(
            validation.points,
            validation.get_statistics(self.k - 1).partition,
            self.partition,
            validation.refit,
            validation.reference_count,
            validation.seed,
            validation.context,
        )

    @cached_property
    def sizes(self) -> Array:
        return sum_by_cluster(self.validation.points, self.partition.labels, self.k, self.validation.context)

    @cached_property
    def moments(self) -> Moments:
        """In scaled units."""
        blocks = self.validation.euclidean_points.blocks
        unscaled, shift, factor = (
            compute_cluster_moments(blocks, self.partition.labels, self.k, self.validation.context),
            *blocks[0][1:3],
        )
        return unscaled._replace(
            mean=(unscaled.mean - shift) * factor, sum_of_squares=unscaled.sum_of_squares * factor**2
        )

    @cached_property
    def centers(self) -> Array:
        mean = self.moments.mean
        return np.where(
            np.isnan(mean),
            self.validation.single_cluster.centers if self is not self.validation.single_cluster else 0.0,
            mean,
        )

    @cached_property
    def nonconstant_mask(self) -> Array:
        return self.moments.sum_of_squares.sum(axis=0) > 0

    @cached_property
    def within_ss(self) -> float:
        return self.moments.sum_of_squares.sum()

    @property
    def total_ss(self) -> float:
        return self.validation.single_cluster.within_ss

    @cached_property
    def variance_norms(self) -> Array:
        """The Euclidean norm of each cluster's column variances, omitting the columns that it never observes."""
        variances = np.fmax(self.moments.sum_of_squares / self.moments.weight, 0.0)
        return np.sqrt(np.vecdot(variances, variances))

    @cached_property
    def center_distances(self) -> Array:
        """The (k, k) distance matrix of the centers, with NaN on the diagonal."""
        if not 2 <= self.k <= 5000:
            raise UndefinedError
        distances = compute_distances(self.validation.euclidean_points.distance_kernel, self.centers, self.centers)
        np.fill_diagonal(distances, np.nan)
        return distances

    @cached_property
    def radii(self) -> Array:
        """Each cluster's mean distance to its center."""
        return (
            aggregate_center_distances(
                self.validation.euclidean_points, self.partition.labels, self.centers, self.validation.context
            )[0]
            / self.sizes
        )

    @cached_property
    def scatter_matrices(self) -> tuple[Array, Array]:
        """The within-cluster and total scatter matrices."""
        single_cluster, total = self.validation.single_cluster, self.validation.total_scatter
        offsets = ((self.centers - single_cluster.centers) * np.sqrt(self.sizes)[:, None])[
            :, single_cluster.nonconstant_mask
        ]
        return total - offsets.T @ offsets, total

    @cached_property
    def log_determinants(self) -> tuple[float, float]:
        """Of the scatter matrices, which must both have full rank."""
        scale = np.sqrt(self.scatter_matrices[1].diagonal())
        eigenvalues = np.linalg.eigvalsh(self.scatter_matrices / (scale[:, None] * scale))
        if not len(scale) or eigenvalues.min() < 1e-11:
            raise UndefinedError
        within, total = np.log(eigenvalues).sum(axis=1) + 2 * np.log(scale).sum()
        return within, total

    @cached_property
    def split_statistics(self) -> tuple[float, float, float]:
        """For the cluster split at k + 1: its sum of squares, that of its two children, and its row count."""
        finer = self.get_adjacent(1)
        if not self.validation.is_nested:
            raise UndefinedError
        parent = np.zeros(finer.k, np.int64)
        parent[finer.partition.labels] = self.partition.labels
        c = np.bincount(parent).argmax()
        row_count = self.validation.points.row_counts[self.partition.labels == c].sum()
        return (
            self.moments.sum_of_squares[c].sum(),
            finer.moments.sum_of_squares[parent == c].sum(),
            np.float64(row_count),
        )
