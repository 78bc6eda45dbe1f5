"""The objectives of k-means, k-medians and spherical k-means, and their local searches."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from duckclust.algorithms.kmeans.hartigan import run_hartigan
from duckclust.algorithms.kmeans.kmedians import argsort_columns, run_kmedians
from duckclust.algorithms.kmeans.lloyd import run_alternating, run_lloyd
from duckclust.distances.catalog import METRICS
from duckclust.distances.metrics import embed_rows
from duckclust.distances.points import PackedPoints, Points
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
from duckclust.stats.cluster_sums import compute_cluster_sums, compute_grand_mean, compute_means
from duckclust.stats.medians import compute_medians


class Solutions(NamedTuple):
    costs: Array
    centers: Array  # [start, cluster, column]

    @classmethod
    def select_best(cls, count: int, *parts: Solutions) -> Solutions:
        """Return the `count` solutions of lowest cost, ascending. The sort is stable."""
        costs, centers = map(np.concatenate, zip(*parts, strict=True))
        order = costs.argsort(kind="stable")[:count]
        return cls(costs[order], centers[order])


class KMeansOptimizer:
    def __init__(self, points: Points, k: int, max_iter: int, context: ExecutionContext) -> None:
        self.k, self.max_iter, self.context = k, max_iter, context
        self.is_euclidean = points.formula == "euclidean"
        self.is_angular = METRICS[points.metric].is_angular
        self.uses_medians = points.metric == "manhattan"
        if self.uses_medians:
            self.points = points.replace_formula("deviations")
        else:
            self.points = points if self.is_angular and points.has_missing else points.replace_formula("squares")
        # A center's value in a column that is missing in all its rows.
        self.fill_values = compute_grand_mean(points, context) if points.has_missing else np.zeros(points.column_count)

    def to_euclidean(self) -> KMeansOptimizer:
        """Return a Euclidean k-means optimizer for the same points."""
        points = replace(self.points.replace_formula("euclidean"), metric="euclidean")
        return KMeansOptimizer(points, self.k, self.max_iter, self.context)

    def fill_missing(self, rows: Array) -> Array:
        """Return a copy of `rows` with missing values replaced by `fill_values`."""
        return np.where(np.isnan(rows), self.fill_values, rows) if self.points.has_missing else rows.copy()

    def make_local_search(self, points: Points, packed: PackedPoints) -> Callable[[Array, float], Solutions]:
        """Return a function that optimizes each start until at most the fraction `tolerance` of rows moves."""
        order = argsort_columns(packed) if self.uses_medians else None

        def run_local_search(starts: Array, tolerance: float) -> Solutions:
            starts = self.fill_missing(starts)
            if self.is_angular:
                return self.rank_solutions(
                    points, [self.refine_centers(points, initial, tolerance) for initial in starts]
                )
            limits = self.max_iter, int(tolerance * points.point_count), self.context.cancellation.flag
            if self.is_euclidean:
                return Solutions(run_hartigan(packed, points.has_missing, starts, *limits), starts)
            return Solutions(run_kmedians(packed, order, starts, *limits), starts)

        return run_local_search

    def refine_centers(self, points: Points, centers: Array, tolerance: float = 0.0) -> Array:
        if points.formula == "squares":
            return run_lloyd(points, centers, self.compute_centers, self.max_iter, self.context, tolerance)

        search_radius = 0.0  # Twice the last iteration's largest change, which a median rarely exceeds.

        def update_centers(labels: Array, old_centers: Array) -> Array:
            nonlocal search_radius
            if self.is_angular:
                return self.compute_centers(compute_cluster_sums(points, labels, self.k, self.context))
            guess = (old_centers - search_radius, old_centers + search_radius) if search_radius else None
            medians = compute_medians(points.blocks, labels, self.k, self.context, initial_bounds=guess)
            medians = np.where(np.isnan(medians), self.fill_values, medians)
            search_radius = 2 * np.abs(medians - old_centers).max()
            return medians

        return run_alternating(points, centers, update_centers, self.max_iter, self.context, tolerance)

    def rank_solutions(self, points: Points, starts: list[Array]) -> Solutions:
        costs = [points.compute_cost(initial, self.context) for initial in starts]
        return Solutions.select_best(len(starts), Solutions(np.array(costs), np.array(starts)))

    def compute_centers(self, sums: Array) -> Array:
        centers = compute_means(sums, self.fill_values)
        if self.is_angular:
            # If the directions sum to zero, every center has the same cost.
            centers[~centers.any(axis=1), 0] = 1.0
            return embed_rows(self.points.metric, centers, False)
        return centers
