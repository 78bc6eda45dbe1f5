"""Hierarchical clustering: selects the algorithm for each linkage, and cuts the tree."""

import numpy as np

from duckclust.algorithms.hierarchy import centroids, divisive, matrix, reducible
from duckclust.algorithms.hierarchy.clusters import Clusters
from duckclust.algorithms.hierarchy.linkages import (
    CENTROID,
    COMPLETE,
    FLEXIBLE,
    SINGLE,
    LinkageRule,
    compute_duplicate_factors,
    make_linkage_rule,
)
from duckclust.algorithms.hierarchy.prototypes import compute_prototypes
from duckclust.algorithms.hierarchy.tree import Tree
from duckclust.algorithms.neighbors.boruvka import build_spanning_forest
from duckclust.algorithms.neighbors.index import NEIGHBOR_COUNT, NeighborIndex, uses_kdtree
from duckclust.algorithms.neighbors.knn import find_neighbors
from duckclust.algorithms.result import FitResult
from duckclust.distances.metrics import make_distance_kernel
from duckclust.distances.points import PackedPoints, Points
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import TooFewRowsError


class Hierarchy:
    """A tree over the points, or over prototypes of them."""

    def __init__(
        self,
        points: Points,
        context: ExecutionContext,
        *,
        seed: int,
        linkage: str = "diana",
        alpha: float = 0.625,
        beta: float = -0.1,
        prototypes: int | None = None,
    ) -> None:
        self.prototype_index: Array | None = None  # each point's prototype
        if prototypes and prototypes < points.point_count:
            points, self.prototype_index = compute_prototypes(points, prototypes, seed, context)
        packed = points.pack_rows(context, copy_count=3)
        if linkage == "diana":
            pairs, heights = divisive.build_divisive_tree(packed, points.row_counts, context)
        else:
            rule = make_linkage_rule(linkage, alpha, beta)
            duplicate_counts = (
                points.row_counts if self.prototype_index is None else np.ones(points.point_count, np.int64)
            )
            pairs, heights = _build_agglomerative_tree(rule, points, packed, duplicate_counts, context)
        heights = np.where(np.abs(heights) <= points.zero_tolerance, 0.0, heights)
        self.tree, self.weight = Tree.from_pairs(pairs, heights, packed.rows), points.weights

    def cut(self, k: int) -> FitResult:
        distinct_count = 1 + int(np.count_nonzero(self.tree.heights))
        if k > distinct_count:
            raise TooFewRowsError(k, distinct_count)
        label = self.tree.cut(k, self.weight)
        return FitResult(k, label if self.prototype_index is None else label[self.prototype_index])


def _build_spanning_tree(
    rule: LinkageRule, points: Points, rows: Array, context: ExecutionContext
) -> tuple[Array, Array]:
    index = NeighborIndex(points, rows, context)
    if uses_kdtree(points):
        lists, _ = index.find_neighbors(context)
    else:  # Where pivots exclude few pairs, a pass over the upper triangle costs half as much as their search.
        packed = PackedPoints.from_rows(index.distance_kernel, index.rows, index.weights)
        lists = find_neighbors(rule, Clusters.from_singletons(packed), NEIGHBOR_COUNT, context)
    return build_spanning_forest(index, lists, np.zeros(len(rows)), context).sort_edges(index)


def _build_agglomerative_tree(
    rule: LinkageRule, points: Points, packed: PackedPoints, duplicate_counts: Array, context: ExecutionContext
) -> tuple[Array, Array]:
    if rule.family == SINGLE:
        return _build_spanning_tree(rule, points, packed.rows, context)
    if rule.family == CENTROID and points.is_euclidean and points.point_count > reducible.MAX_MATRIX_CLUSTERS:
        return centroids.build_centroid_tree(rule, packed, context)
    # Squaring preserves the farthest pair, and squared distances are faster to compute.
    squared = rule.squared or (
        rule.family == COMPLETE and points.formula == "euclidean" and points.point_count > reducible.MAX_MATRIX_CLUSTERS
    )
    if is_sqeuclidean := squared and points.formula == "euclidean":  # skip the square root and the squaring
        squared_kernel = make_distance_kernel("sqeuclidean", points.has_missing, points.column_count)
        squared_kernel.params[:] = packed.distance_kernel.params**2
        packed, rule = packed._replace(distance_kernel=squared_kernel), rule._replace(squared=False)
    if rule.family in (CENTROID, FLEXIBLE):
        factors = compute_duplicate_factors(rule, duplicate_counts) if rule.family == FLEXIBLE else None
        pairs, heights = matrix.merge_on_matrix(rule, Clusters.from_singletons(packed), context, factors)
    else:
        pairs, heights = reducible.build_reducible_tree(rule, packed, is_sqeuclidean, points.has_missing, context)
    return pairs, np.sqrt(np.maximum(heights, 0.0)) if squared else heights
