"""Complete, average, weighted and Ward linkage in memory linear in the row count.

Each pass over the points lists every cluster's neighbors, and `nn_chain` makes the merges that those lists
determine. After a few passes the rest fits in a small distance matrix. `ward` is faster where clusters have
centers. Where only missing values prevent that, `ward_bounds` and `condensing` speed up the later passes.
"""

import numpy as np

from duckclust.algorithms.hierarchy import ward
from duckclust.algorithms.hierarchy.clusters import Clusters
from duckclust.algorithms.hierarchy.condensing import condense_clusters
from duckclust.algorithms.hierarchy.forest import Forest, regroup_clusters
from duckclust.algorithms.hierarchy.linkages import WARD, LinkageRule
from duckclust.algorithms.hierarchy.matrix import merge_on_matrix
from duckclust.algorithms.hierarchy.missing_patterns import MissingPatterns
from duckclust.algorithms.hierarchy.neighbor_updates import resolve_lower_bounds
from duckclust.algorithms.hierarchy.nn_chain import run_nn_chain
from duckclust.algorithms.hierarchy.ward_bounds import WardBounds
from duckclust.algorithms.neighbors.knn import estimate_bounds, find_neighbors
from duckclust.algorithms.neighbors.union_find import find_root
from duckclust.distances.points import PackedPoints
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.jit import kernel

NEIGHBOR_COUNT = 16
MAX_MATRIX_CLUSTERS = 2048  # up to this count, a distance matrix is faster than another pass


def build_reducible_tree(
    rule: LinkageRule, packed: PackedPoints, is_sqeuclidean: bool, has_missing: bool, context: ExecutionContext
) -> tuple[Array, Array]:
    """(point pairs [n − 1, 2], heights [n − 1]) by ascending height."""
    n = len(packed.rows)
    # For wide rows, recomputing distances is expensive and the matrix is no larger than the rows.
    target_count = int(np.clip(8 * packed.rows.shape[1], MAX_MATRIX_CLUSTERS, 4 * MAX_MATRIX_CLUSTERS))
    has_centers = rule.family == WARD and is_sqeuclidean
    if has_centers and not has_missing and n > target_count:
        early_pairs, early_heights, point_ids, centers = ward.merge_ward_centers(packed, target_count, context)
        clusters = Clusters.from_singletons(centers)
    else:
        early_pairs, early_heights, point_ids, clusters = _merge_in_passes(
            rule, packed, target_count, has_centers, context
        )
    pairs, heights = merge_on_matrix(rule, clusters, context)
    pairs, heights = np.vstack([early_pairs, point_ids[pairs]]), np.hstack([early_heights, heights])
    _enforce_monotonic_heights(pairs, heights, np.arange(n), np.zeros(n))
    order = np.argsort(heights, kind="stable")
    return pairs[order], heights[order]


def _merge_in_passes(
    rule: LinkageRule, packed: PackedPoints, target_count: int, has_centers: bool, context: ExecutionContext
) -> tuple[Array, Array, Array, Clusters]:
    """(point pairs, heights, one point of each remaining cluster, the remaining clusters)."""
    n = len(packed.rows)
    point_ids = np.argsort(packed.weights, kind="stable")  # Ward distances to low-weight clusters are small
    clusters, wasted_cost, previous_bound = Clusters.from_singletons(packed.take_rows(point_ids)), 0.0, 0.0
    pairs, heights = np.empty((n, 2), np.int64), np.empty(n)
    patterns = MissingPatterns.from_rows(packed.rows) if has_centers and n > target_count else None
    ward_bounds = WardBounds.from_rows(packed.rows, patterns) if patterns else None
    while (m := len(point_ids)) > target_count and wasted_cost < 1:
        summaries = ward_bounds.summarize_clusters(clusters, context) if ward_bounds and m < n else None
        uses_bounds, point_count = summaries is not None, len(clusters.rows)
        if not uses_bounds and m <= min(point_count // 5, 4 * MAX_MATRIX_CLUSTERS):  # a pass costs more than it saves
            break
        estimated_bounds = estimate_bounds(rule, summaries or clusters, NEIGHBOR_COUNT, context)
        if (
            uses_bounds and estimated_bounds[len(estimated_bounds) // 4] <= previous_bound
        ):  # bounds too loose for further merges
            ward_bounds = None
            continue
        lists = find_neighbors(
            rule, summaries or clusters, NEIGHBOR_COUNT, context, estimated_bounds[len(estimated_bounds) * 9 // 10]
        )
        del summaries
        if uses_bounds:
            resolve_lower_bounds(rule, clusters, lists, context)
        forest, new_pairs, previous_bound = Forest.from_clusters(clusters), pairs[n - m :], np.sort(lists.bound)[m // 4]
        count = run_nn_chain(rule, clusters, lists, forest, new_pairs, heights[n - m :], context.cancellation.flag)
        context.cancellation.raise_if_cancelled()
        new_pairs[:count] = point_ids[new_pairs[:count]]
        roots, clusters = regroup_clusters(clusters, forest)
        point_ids = point_ids[roots]
        if patterns and patterns.are_repeated:
            clusters = condense_clusters(clusters)
        if uses_bounds:
            ward_bounds = ward_bounds if count >= m / 6 else None
        elif count < m / 8:  # few merges per pass: the matrix costs less
            wasted_cost += (point_count / m) ** 2 / 3
    return pairs[: n - m], heights[: n - m], point_ids, clusters


@kernel
def _enforce_monotonic_heights(pairs: Array, heights: Array, parent: Array, root_heights: Array) -> None:
    """Raise each height that rounding put below the height of a child merge."""
    for step in range(len(pairs)):
        a, b = find_root(parent, pairs[step, 0]), find_root(parent, pairs[step, 1])
        heights[step] = root_heights[a] = max(heights[step], root_heights[a], root_heights[b])
        parent[b] = a
