"""Minimum spanning forests, by Borůvka's algorithm.

In each round, every component but the largest adds its shortest outgoing edge. Neighbor lists determine
most of these edges; only points that might have a shorter one are searched again.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from duckclust.algorithms.neighbors.index import NEIGHBOR_COUNT, NeighborIndex
from duckclust.algorithms.neighbors.knn import NeighborLists
from duckclust.algorithms.neighbors.union_find import find_root
from duckclust.runtime.arrays import Array, argsort_stable
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.jit import kernel


class SpanningForest(NamedTuple):
    """In the index's positions and units."""

    pairs: Array  # int64[edge, 2]
    heights: Array  # float64[edge]
    component: Array  # int32[point]

    def sort_edges(self, index: NeighborIndex) -> tuple[Array, Array]:
        """Return (point pairs, heights) by ascending height, in the points' own order and metric."""
        order = argsort_stable(self.heights)
        return index.point_ids.take(self.pairs.take(order, axis=0)), index.convert_to_metric(self.heights.take(order))


class _Components(NamedTuple):
    """Components are renumbered in each round, in the order of their first points."""

    component: Array  # of each point
    size: Array
    min_distance: Array  # of each component's shortest outgoing edge
    endpoints: Array


def build_spanning_forest(
    index: NeighborIndex, lists: NeighborLists, floors: Array, context: ExecutionContext, limit: float = np.inf
) -> SpanningForest:
    """Connect the pairs whose mutual reachability under `floors` float64[point] is below `limit`.

    `lists` holds NEIGHBOR_COUNT such reachabilities per point, and is overwritten.
    """
    n = component_count = len(lists.bound)
    pairs, heights = np.empty((n - 1, 2), np.int64), np.empty(n - 1)
    points, size = np.arange(n, dtype=np.int32), np.ones(n, np.int32)
    component, min_distance, endpoints = points.copy(), np.empty(n), np.empty((n, 2), np.int32)
    previous_count = 0
    while component_count not in (1, previous_count):
        context.cancellation.raise_if_cancelled()
        components = _Components(component, size[:component_count], min_distance[:component_count], endpoints)
        largest = size[:component_count].argmax()
        components.min_distance.fill(limit)
        if len(query_points := _update_min_edges(lists, components, points, largest)):
            index.search_other_components(query_points, component, floors, min_distance, lists, context)
            _update_min_edges(lists, components, query_points, largest)
        previous_count, edge_count = component_count, n - component_count
        component_count = _connect_components(components, limit, pairs[edge_count:], heights[edge_count:])
    return SpanningForest(pairs[: n - component_count], heights[: n - component_count], component)


@kernel
def _update_min_edges(lists: NeighborLists, components: _Components, points: Array, skipped: int) -> Array:
    """Update each component's shortest edge from the lists of `points` int32[q]. Returns the points to search again.

    To avoid mispredicted branches, an edge that is not shorter is written to the `skipped` component.
    """
    component, _, min_distance, endpoints = components
    unresolved, count = np.empty_like(points), np.uintp(0)
    for point in points:
        i, external_bits = np.uintp(point), 0
        if component[i] == skipped:
            continue
        for rank in range(NEIGHBOR_COUNT):
            other = np.uint32(point if lists.indices[i, rank] < 0 else lists.indices[i, rank])
            external_bits |= (component[other] != component[i]) << rank
        c, index = np.uintp(component[i]), np.uintp(trailing_zeros(external_bits | 1 << NEIGHBOR_COUNT - 1))
        unresolved[count] = point
        count += np.uintp(lists.bound[i] < min_distance[c])
        destination = c if (external_bits != 0) & (lists.distance[i, index] < min_distance[c]) else np.uintp(skipped)
        min_distance[destination], endpoints[destination, 0], endpoints[destination, 1] = (
            lists.distance[i, index],
            point,
            lists.indices[i, index],
        )
    min_distance[skipped], unresolved_count = np.inf, 0
    for point in unresolved[:count]:
        unresolved[unresolved_count] = point
        unresolved_count += lists.bound[point] < min_distance[component[point]]
    return unresolved[:unresolved_count]


@kernel
def _connect_components(components: _Components, limit: float, pairs: Array, heights: Array) -> int:
    """Add each component's shortest edge below `limit` to `pairs` and `heights`. Returns the new component count."""
    component, size, min_distance, endpoints = components
    parent, count, component_count = np.arange(len(size)), 0, 0
    for c in range(len(size)):
        if min_distance[c] < limit:
            a, b = find_root(parent, c), find_root(parent, np.intp(component[endpoints[c, 1]]))
            if a != b:
                parent[max(a, b)] = min(a, b)
                pairs[count, 0], pairs[count, 1] = endpoints[c, 0], endpoints[c, 1]
                heights[count], count = min_distance[c], count + 1
    for c in range(len(size)):  # a parent has a lower index, so it is already renumbered
        point_count, size[c], is_root = size[c], 0, parent[c] == c
        parent[c] = component_count if is_root else parent[np.uint32(parent[c])]
        size[np.uint32(parent[c])] += point_count
        component_count += is_root
    for i in range(len(component)):
        component[i] = parent[np.uint32(component[i])]
    return component_count


@kernel
def apply_floors(lists: NeighborLists, floors: Array) -> None:
    """Convert the lists' distances to mutual reachabilities under `floors` float64[point], and sort them again."""
    for i in range(len(floors)):
        lists.bound[i] = max(lists.bound[i], floors[i])
        for rank in range(NEIGHBOR_COUNT):
            other, slot = lists.indices[i, rank], rank
            distance = max(lists.distance[i, rank], floors[i], floors[other]) if other >= 0 else np.inf
            while slot and lists.distance[i, slot - 1] > distance:
                lists.indices[i, slot], lists.distance[i, slot] = (
                    lists.indices[i, slot - 1],
                    lists.distance[i, slot - 1],
                )
                slot -= 1
            lists.indices[i, slot], lists.distance[i, slot] = other, distance
