"""What every clustering method returns, and how its clusters are numbered."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from duckclust.distances.blocks import Block
from duckclust.distances.points import Points
from duckclust.runtime.arrays import Array, argsort_rows, invert_permutation
from duckclust.runtime.context import ExecutionContext


@dataclass(frozen=True)
class FitResult:
    k: int
    labels: Array  # int32[point], from 0
    objective: float = np.nan  # The value that the method minimized.
    # By output column name: float64[point], or float64[point, cluster] for a list column.
    point_columns: dict[str, Array] = field(default_factory=dict)
    centers: Array | None = None  # float64[cluster, column]
    medoids: Array | None = None  # int64[cluster]: the index of the point that is each center
    resolved_parameters: dict[str, float | str] = field(default_factory=dict)  # Those that the fit chose itself.
    converged: bool = True  # False if a method that reports convergence stopped at its iteration limit.
    iteration_count: int | None = None
    # A `mixture.fitted.Mixture`. Importing it would make every method's kernel cache depend on the mixture modules.
    mixture: Any = None
    has_noise: bool = False  # The label k marks noise, which is no cluster.
    density: Any = None  # A `density.classifier.DensityClassifier`.

    @property
    def output_labels(self) -> Array:
        """int32[point], from 0. With noise, they are the values of the column `cluster`, where noise is first."""
        return (self.labels + 1) % (self.k + 1) if self.has_noise else self.labels

    def assign_points(self, fitted: Points, others: Points, context: ExecutionContext) -> FitResult:
        """Label `others` by the fit's classifier, or else the nearest center, or else the nearest `fitted` point."""
        if self.density is not None:
            return self.density.predict_points(others, context)
        if self.mixture is not None:
            prediction = self.mixture.predict_points(others, context)
            return FitResult(self.k, prediction.labels, point_columns=prediction.point_columns)
        if self.centers is not None:
            labels, distances = others.find_identical_or_nearest(self.centers, context)
            return FitResult(self.k, labels, point_columns={"cluster_distance": distances})
        nearest, _ = others.find_identical_or_nearest(fitted.pack_rows(context).rows, context)
        columns = {name: values[nearest] for name, values in self.point_columns.items()}
        return FitResult(self.k, self.labels[nearest], point_columns=columns)


def rank_clusters(sizes: Array, tie_order: Array) -> Array:
    """Return the cluster indices by descending size, with ties in `tie_order`."""
    fractions = (sizes[tie_order] / sizes.sum()).round(12)  # equal sums may differ by rounding
    return tie_order[(-fractions).argsort(kind="stable")]


def sum_by_cluster(
    points: Points, labels: Array, k: int, context: ExecutionContext, values: Array | None = None
) -> Array:
    """Return each cluster's total weight, or its weighted sum of `values` (one per point)."""

    def sum_block(block_slice: tuple[Block, slice]) -> Array:
        block, rows = block_slice
        return np.bincount(labels[rows], block.weights if values is None else block.weights * values[rows], k)

    return sum(context.map(sum_block, points.block_slices), np.zeros(k))


def assign_to_centers(
    points: Points,
    centers: Array,
    context: ExecutionContext,
    *,
    power: int = 1,
    medoids: Array | None = None,
    renumber: bool = True,
) -> FitResult:
    """Assign each point to its nearest center. The objective is Σ weight × distance ** power."""
    k = len(centers)
    labels, distance = points.find_nearest(centers, context)
    if medoids is not None:
        labels[medoids] = np.arange(k)  # With missing values, two medoids can be at distance 0.
    order = np.arange(k)
    if renumber:
        order = rank_clusters(sum_by_cluster(points, labels, k, context), argsort_rows(centers))
    new_labels = invert_permutation(order).astype(np.int32)

    def relabel_block(block_slice: tuple[Block, slice]) -> float:
        block, rows = block_slice
        labels[rows] = new_labels.take(labels[rows])
        return float((block.weights * distance[rows] ** power).sum())

    objective = sum(context.map(relabel_block, points.block_slices))
    ordered_medoids = None if medoids is None else medoids[order]
    return FitResult(k, labels, objective, {"cluster_distance": distance}, centers[order], ordered_medoids)
