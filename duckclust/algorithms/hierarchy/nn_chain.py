"""The nearest-neighbor chain, run on short neighbor lists instead of a matrix.

Complete, average and Ward linkage are reducible: a merged cluster is never nearer to a third than both of its
parts were. So reciprocal nearest neighbors can merge immediately, and a list's bound stays valid when unlisted
clusters merge. The chain stops where the lists no longer determine a nearest neighbor, until the next pass.
"""

import numpy as np

from duckclust.algorithms.hierarchy.clusters import Clusters
from duckclust.algorithms.hierarchy.forest import Forest
from duckclust.algorithms.hierarchy.linkages import LinkageRule
from duckclust.algorithms.hierarchy.neighbor_updates import UpdateBuffers, refresh_neighbors
from duckclust.algorithms.neighbors.knn import NeighborLists
from duckclust.algorithms.neighbors.union_find import find_root
from duckclust.distances.points import TIE_TOLERANCE
from duckclust.runtime.arrays import Array
from duckclust.runtime.jit import kernel

_FREE, _CHAINED, _BLOCKED = range(3)


def run_nn_chain(
    rule: LinkageRule,
    clusters: Clusters,
    lists: NeighborLists,
    forest: Forest,
    pairs: Array,
    heights: Array,
    cancel_flag: Array,
) -> int:
    """Write the merges that `lists` determines to `pairs` int64[m, 2] and `heights` float64[m]. Returns their count."""
    return _follow_chains(
        rule, clusters, lists, forest, UpdateBuffers.from_clusters(clusters, lists), pairs, heights, cancel_flag
    )


@kernel
def _follow_chains(
    rule: LinkageRule,
    clusters: Clusters,
    lists: NeighborLists,
    forest: Forest,
    buffers: UpdateBuffers,
    pairs: Array,
    heights: Array,
    cancel_flag: Array,
) -> int:
    m = len(forest.parent)
    path, link_distances = np.empty(m, np.int64), np.empty(m)
    state = np.zeros(m, np.int8)
    merge_count, no_merge = np.intp(0), np.intp(-1)  # a literal would have `refresh_neighbors` compiled again
    for start in range(m):
        depth = 0
        while not cancel_flag[0]:
            if depth == 0:
                path[0], link_distances[0], depth = find_root(forest.parent, start), np.inf, 1
                if state[path[0]] == _BLOCKED:
                    break
            top = path[depth - 1]
            state[top] = _CHAINED
            refresh_neighbors(rule, clusters, lists, forest, top, no_merge, 0.0, merge_count, buffers)
            nearest, d = np.int64(lists.indices[top, 0]), lists.distance[top, 0]
            is_exact = nearest >= 0 and d <= lists.bound[top]
            is_reciprocal = min(d, lists.bound[top]) >= link_distances[depth - 1] * (1.0 - TIE_TOLERANCE)
            if depth > 1 and (is_reciprocal or (is_exact and state[nearest] == _CHAINED)):
                a, b, height = path[depth - 2], top, link_distances[depth - 1]
                pairs[merge_count, 0], pairs[merge_count, 1], heights[merge_count] = a, b, height
                refresh_neighbors(rule, clusters, lists, forest, a, b, height, merge_count, buffers)
                merge_count += 1
                state[a] = state[b] = _FREE
                depth -= 2
            elif is_exact and state[nearest] == _FREE:
                path[depth], link_distances[depth] = nearest, d
                depth += 1
            else:
                for slot in path[:depth]:
                    state[slot] = _BLOCKED
                break
    return int(merge_count)
