"""Exact neighbor searches over one set of points, through a k-d tree or pivots."""

import numpy as np

from duckclust.algorithms.neighbors import kdtree
from duckclust.algorithms.neighbors.knn import NeighborLists
from duckclust.algorithms.neighbors.pivots import PivotIndex
from duckclust.algorithms.neighbors.queries import Queries, Targets, summarize_nodes
from duckclust.distances.codegen import POWER_INDEX
from duckclust.distances.metrics import make_distance_kernel
from duckclust.distances.points import Points
from duckclust.runtime.arrays import Array, split_range
from duckclust.runtime.context import ExecutionContext

NEIGHBOR_COUNT = 6
WEIGHT_TOLERANCE = 1e-9  # Relative. Ten weights of 0.1 must reach 1.
# The formulas that are factor × squared Euclidean distance ** exponent, as (factor, exponent).
_EUCLIDEAN_FORMULAS = {"euclidean": (1.0, 0.5), "sqeuclidean": (1.0, 1.0), "sphere": (0.5, 1.0)}
_METRIC_FORMULAS = ("manhattan", "maximum", "minkowski", "hamming", "gower", "binary")


def uses_kdtree(points: Points) -> bool:
    """Whether a search is sure to avoid most pairs."""
    return _is_euclidean(points) and kdtree.is_faster_than_all_pairs(points.point_count, points.column_count)


def compute_heap_capacity(weights: Array, min_weight: float) -> int:
    """Return the most targets that a search for a core distance can hold at once."""
    return 4 + int(np.sort(weights).cumsum().searchsorted(min_weight))


def _is_euclidean(points: Points) -> bool:
    return points.formula in _EUCLIDEAN_FORMULAS and not points.has_missing


class NeighborIndex:
    """Holds the points in an order of its own, and Euclidean distances as their squares.

    Per-point arguments and results are in that order and those units, unless stated.
    """

    def __init__(self, points: Points, rows: Array, context: ExecutionContext) -> None:
        """`rows` is float64[point, column]: the coordinates of `points`."""
        is_squared, self.distance_kernel = _is_euclidean(points), points.distance_kernel
        self.has_missing = points.has_missing
        self._factor, self._exponent = _EUCLIDEAN_FORMULAS[points.formula] if is_squared else (1.0, 1.0)
        if is_squared:
            self.distance_kernel = make_distance_kernel("sqeuclidean", False, points.column_count)
        self._partition: kdtree.KdTree | PivotIndex
        if uses_kdtree(points):
            self._partition = kdtree.KdTree(rows, context)
        else:
            is_metric = is_squared or (points.formula in _METRIC_FORMULAS and not points.has_missing)
            is_metric &= points.formula != "minkowski" or self.distance_kernel.params[POWER_INDEX] >= 1
            self._partition = PivotIndex(rows, self.distance_kernel, is_metric, is_squared, context)
        self.point_ids, self.rows = self._partition.point_ids, self._partition.rows
        self.weights = points.weights.take(self.point_ids)
        self._positions = np.arange(len(rows), dtype=np.int32)

    def convert_to_metric(self, distances: Array) -> Array:
        return self._factor * distances**self._exponent

    def convert_from_metric(self, distance: float) -> float:
        with np.errstate(over="ignore"):
            return float((np.float64(distance) / self._factor) ** (1 / self._exponent))

    def restore_order(self, values: Array) -> Array:
        """Return per-point `values` in the points' own order."""
        result = np.empty_like(values)
        result[self.point_ids] = values
        return result

    def find_neighbors(
        self, context: ExecutionContext, min_weight: float = 0.0, floor: float = 0.0, limit: float = np.inf
    ) -> tuple[NeighborLists, Array]:
        """Return each point's nearest others, and its core distance: where they and itself weigh `min_weight`.

        Distances are raised to `floor`, which ends a search early. A core distance from `limit` up is ∞.
        """
        point_count, min_weight = len(self.rows), min_weight * (1 - WEIGHT_TOLERANCE)
        lists, floors = NeighborLists.create_empty(point_count, NEIGHBOR_COUNT), np.full(point_count, floor)
        lists.bound.fill(-np.inf)
        heap_capacity = compute_heap_capacity(self.weights, min_weight) if min_weight else 0
        queries = self._make_queries(self._positions, floors, np.full(point_count, limit), lists)._replace(
            length=NEIGHBOR_COUNT,
            required_weight=min_weight - self.weights,
            core_distance=floors.copy(),
            heap_capacity=heap_capacity,
        )
        targets = self._make_targets(self._positions, self._positions, floors)
        targets = targets._replace(weights=np.minimum(self.weights, 2 * min_weight))  # Avoids cancellation.
        self._search_targets(targets, queries, self._positions, context, "finding neighbors")
        return lists, queries.core_distance

    def search_other_components(
        self,
        query_points: Array,
        component: Array,
        floors: Array,
        component_limit: Array,
        lists: NeighborLists,
        context: ExecutionContext,
    ) -> None:
        """Write each query point's nearest point in another component to the head of its list.

        A point is skipped once its component has an edge that it cannot improve.
        """
        targets = self._make_targets(self._positions, component, floors)
        queries = self._make_queries(component, floors, component_limit, lists)
        self._search_targets(targets, queries, query_points, context, "joining components")

    def select_targets(self, keep_mask: Array) -> Targets:
        """Return the targets of `find_nearest`: the points in `keep_mask` bool[point]."""
        floors = np.where(keep_mask, 0.0, np.inf)
        return self._make_targets(self.point_ids.astype(np.int32), np.full(len(self.rows), -1, np.int32), floors)

    def find_nearest(
        self, targets: Targets, rows: Array, limit: float, cancel_flag: Array, heap_capacity: int = 0
    ) -> tuple[Array, Array, Array]:
        """Return, for rows[row, column], the nearest target below `limit` or −1, and the distance to it.

        With a `heap_capacity`, the third array is the distance within which the targets' weights sum to 1.
        Targets are numbered in the points' own order, and a tie goes to the first. This runs on one thread.
        """
        rows, row_count = np.ascontiguousarray(rows), len(rows)
        lists, homes = NeighborLists.create_empty(row_count, 1), self._partition.locate_rows(rows)
        lists.bound.fill(-np.inf)
        components, floors = np.arange(row_count, dtype=np.int32), np.full(row_count, -np.inf)
        queries = self._make_queries(components, floors, np.full(row_count, limit), lists)._replace(
            rows=rows,
            home=homes,
            required_weight=np.full(row_count, 1 - WEIGHT_TOLERANCE),
            core_distance=np.zeros(row_count),
            heap_capacity=heap_capacity,
        )
        self._partition.search_targets(targets, queries, homes.argsort().astype(np.int32), cancel_flag)
        return lists.indices[:, 0], lists.distance[:, 0], queries.core_distance

    def _make_queries(self, component: Array, floors: Array, component_limit: Array, lists: NeighborLists) -> Queries:
        unused = np.empty(0)
        return Queries(
            self.rows, self._partition.homes, component, floors, component_limit, lists, 1, unused, unused, 0
        )

    def _make_targets(self, ids: Array, component: Array, floors: Array) -> Targets:
        span = self._partition.span
        targets = Targets(
            self.rows, ids, self.weights, component, floors, np.zeros(len(span), np.int32), np.zeros(len(span))
        )
        summarize_nodes(span, self._partition.first_leaf, targets)
        return targets

    def _search_targets(
        self, targets: Targets, queries: Queries, query_indices: Array, context: ExecutionContext, stage: str
    ) -> None:
        def search_range(span: tuple[int, int]) -> None:
            self._partition.search_targets(targets, queries, query_indices[slice(*span)], context.cancellation.flag)

        context.map(search_range, split_range(len(query_indices), self._partition.task_size), stage)
