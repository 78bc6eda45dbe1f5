"""The state of a nearest-neighbor search, which the k-d tree and the pivot index share.

Distances are mutual reachabilities: the largest of a pair's distance and its two floors. A query skips the targets of
its own component. Queries run in batches, one per SIMD lane, and NaN marks a lane that a candidate does not concern.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from duckclust.algorithms.neighbors.knn import NeighborLists
from duckclust.distances.tiles import allocate_aligned
from duckclust.runtime.arrays import Array
from duckclust.runtime.jit import inner_kernel, kernel
from duckclust.simd.lanes import LANES
from duckclust.simd.registers import (
    broadcast_scalar,
    load_lanes,
    mask_to_bits,
    max_lanes,
    min_lanes,
    select_lanes,
    store_lanes,
)

_CACHE_SIZE = 256


class Targets(NamedTuple):
    """The indexed points. A node is a range of them."""

    rows: Array  # float64[point, column]
    ids: Array  # int32[point]: what the lists record. Ties go to the lowest.
    weights: Array  # float64[point]
    component: Array  # int32[point]
    floor: Array  # float64[point]
    node_component: Array  # int32[node]: the one component that has all its points, or −1
    node_floor: Array  # float64[node]: the minimum of its points


class Queries(NamedTuple):
    """A query is skipped if its list's bound has reached its component's limit."""

    rows: Array  # float64[query, column]
    home: Array  # int32[query]: where the index starts the search
    component: Array  # int32[query]
    floor: Array  # float64[query]
    component_limit: Array  # float64[component]: only smaller distances are listed
    lists: NeighborLists  # output
    length: int  # the entries to write at the head of each list
    required_weight: Array  # float64[query]
    core_distance: Array  # float64[query], output: where the targets' weight reaches `required_weight`, or ∞
    heap_capacity: int  # 0 to skip the core distances, whose two arrays are then unused


class QueryBatch(NamedTuple):
    """Arrays by lane. Indices are held as doubles, and an unused or finished lane has the limit −1."""

    query: Array
    panels: Array  # [panel, column, lane]
    component: Array
    floor: Array
    limit: Array  # the largest distance that can change the result
    indices: Array  # [rank, lane]
    distance: Array  # [rank, lane]
    core_distance: Array
    candidate: Array
    heap: Array  # [lane, slot, distance or weight]: a max-heap of the nearest targets that reach the required weight
    heap_size: Array
    excess_weight: Array
    cached_component: Array  # a direct-mapped cache of the components' limits, as this task has lowered them
    cached_limit: Array


@kernel
def allocate_batch(queries: Queries, lane_count: int) -> QueryBatch:
    length, column_count = queries.length, queries.rows.shape[1]
    lanes, panels = allocate_aligned(6 + 2 * length, lane_count), allocate_aligned(lane_count, column_count)
    lanes.fill(0.0)
    panels.fill(0.0)
    return QueryBatch(
        np.zeros(lane_count, np.int64),
        panels.reshape((lane_count // LANES, column_count, LANES)),
        lanes[0],
        lanes[1],
        lanes[2],
        lanes[6 : 6 + length],
        lanes[6 + length :],
        lanes[3],
        lanes[4],
        np.empty((lane_count, queries.heap_capacity, 2)),
        np.zeros(lane_count, np.int64),
        lanes[5],
        np.full(_CACHE_SIZE, -1),
        np.empty(_CACHE_SIZE),
    )


@inner_kernel
def load_batch(queries: Queries, query_indices: Array, offset: int, batch: QueryBatch) -> tuple[int, int]:
    """Fill the lanes from `query_indices` int32[q], from `offset` on. Returns the next offset and the lane count."""
    lane_count = 0
    batch.indices.fill(-1.0)
    batch.distance.fill(-1.0)
    batch.core_distance.fill(-1.0)
    batch.limit.fill(-1.0)
    while offset < len(query_indices) and lane_count < len(batch.query):
        i, lane, offset = np.uintp(query_indices[offset]), np.uintp(lane_count), offset + 1
        component = np.uintp(queries.component[i])
        slot = component % np.uintp(_CACHE_SIZE)
        is_cached = batch.cached_component[slot] == queries.component[i]
        limit = batch.cached_limit[slot] if is_cached else queries.component_limit[component]
        if not queries.lists.bound[i] < limit:
            continue
        for j in range(queries.rows.shape[1]):
            batch.panels[lane // np.uintp(LANES), j, lane % np.uintp(LANES)] = queries.rows[i, j]
        for rank in range(queries.length):
            batch.distance[rank, lane] = limit
        batch.query[lane], batch.component[lane], batch.floor[lane] = i, component, queries.floor[i]
        batch.limit[lane], lane_count = limit, lane_count + 1
        if queries.heap_capacity:
            batch.heap_size[lane], batch.excess_weight[lane] = 0, -queries.required_weight[i]
            batch.core_distance[lane] = limit if queries.required_weight[i] > 0 else -1.0
    return offset, lane_count


@inner_kernel
def store_batch(queries: Queries, batch: QueryBatch, lane_count: int) -> None:
    lists = queries.lists
    for lane in range(lane_count):
        i, last_distance = np.uintp(batch.query[lane]), batch.distance[queries.length - 1, lane]
        for rank in range(queries.length if batch.indices[0, lane] >= 0 else 0):
            lists.indices[i, rank], lists.distance[i, rank] = batch.indices[rank, lane], batch.distance[rank, lane]
        lists.bound[i], slot = last_distance, np.uintp(queries.component[i]) % np.uintp(_CACHE_SIZE)
        if batch.cached_component[slot] != queries.component[i] or last_distance < batch.cached_limit[slot]:
            batch.cached_component[slot], batch.cached_limit[slot] = queries.component[i], last_distance
        if queries.heap_capacity:
            is_reached = batch.excess_weight[lane] >= 0
            queries.core_distance[i] = max(batch.core_distance[lane], batch.floor[lane]) if is_reached else np.inf


@inner_kernel
def convert_to_reachability(batch: QueryBatch, offset: int, distance: Any, component: int, floor: float) -> Any:
    """Convert the lanes' distances to a target, or their lower bounds for a node, with that `component` and `floor`."""
    reachability = max_lanes(max_lanes(distance, floor), load_lanes(batch.floor, offset, 0.0))
    return select_lanes(load_lanes(batch.component, offset, 0.0) == component, np.nan, reachability)


@inner_kernel
def insert_candidate(batch: QueryBatch, offset: int, distance: Any, point_id: int, weight: float) -> Any:
    """Offer a target to the lanes from `offset`. Returns their new limits."""
    if batch.heap.shape[1]:
        store_lanes(batch.candidate, offset, distance)
        hit_bits = mask_to_bits(distance < load_lanes(batch.core_distance, offset, 0.0))
        while hit_bits:
            _push_candidate(batch, np.uintp(offset + trailing_zeros(hit_bits)), weight)
            hit_bits &= hit_bits - 1
    ids, last_distance = broadcast_scalar(point_id), distance
    for rank in range(len(batch.indices)):
        old_distance, old_ids = (
            load_lanes(batch.distance[rank], offset, 0.0),
            load_lanes(batch.indices[rank], offset, 0.0),
        )
        is_nearer = (distance < old_distance) | ((distance == old_distance) & (ids < old_ids))
        last_distance = min_lanes(distance, old_distance)
        store_lanes(batch.distance[rank], offset, last_distance)
        store_lanes(batch.indices[rank], offset, select_lanes(is_nearer, ids, old_ids))
        distance, ids = select_lanes(is_nearer, old_distance, distance), select_lanes(is_nearer, old_ids, ids)
    limit = max_lanes(last_distance, load_lanes(batch.core_distance, offset, 0.0))
    limit = select_lanes(limit <= load_lanes(batch.floor, offset, 0.0), -1.0, limit)  # Nothing is below the floor.
    store_lanes(batch.limit, offset, limit)
    return limit


@inner_kernel
def _push_candidate(batch: QueryBatch, lane: Any, weight: float) -> None:
    """Add the lane's candidate to its heap, and drop the farthest targets that the required weight does not need."""
    heap, size, one = batch.heap[lane], np.uintp(batch.heap_size[lane]), np.uintp(1)
    distance, excess_weight = batch.candidate[lane], batch.excess_weight[lane] + weight
    if size and excess_weight >= heap[0, 1] and distance < heap[0, 0]:
        excess_weight -= heap[0, 1]
        _replace_top(heap, size, distance, weight)
    else:
        slot, size = size, size + one
        while slot and heap[(slot - one) >> one, 0] < distance:
            parent = (slot - one) >> one
            heap[slot, 0], heap[slot, 1], slot = heap[parent, 0], heap[parent, 1], parent
        heap[slot, 0], heap[slot, 1] = distance, weight
    while size > one and excess_weight >= heap[0, 1]:
        excess_weight, size = excess_weight - heap[0, 1], size - one
        _replace_top(heap, size, heap[size, 0], heap[size, 1])
    batch.heap_size[lane], batch.excess_weight[lane] = size, excess_weight
    if excess_weight >= 0:
        batch.core_distance[lane] = heap[0, 0]


@inner_kernel
def _replace_top(heap: Array, size: Any, distance: float, weight: float) -> None:
    one = np.uintp(1)
    slot, child = np.uintp(0), one
    while child < size:
        child += np.uintp(heap[min(child + one, size - one), 0] > heap[child, 0])
        if heap[child, 0] <= distance:
            break
        heap[slot, 0], heap[slot, 1] = heap[child, 0], heap[child, 1]
        slot, child = child, child + child + one
    heap[slot, 0], heap[slot, 1] = distance, weight


@kernel
def summarize_nodes(span: Array, first_leaf: int, targets: Targets) -> None:
    """Fill the nodes' components and floors. `span` is int64[node, first or end], and node i < `first_leaf` is the
    union of nodes 2i and 2i + 1.
    """
    components, floors = targets.node_component, targets.node_floor
    for node in range(len(span) - 1, -1, -1):
        if node < first_leaf:
            component = components[2 * node] if components[2 * node] == components[2 * node + 1] else np.int32(-1)
            floor = min(floors[2 * node], floors[2 * node + 1])
        else:
            component, floor = targets.component[span[node, 0]], np.inf
            for i in range(np.uintp(span[node, 0]), np.uintp(span[node, 1])):
                component = component if targets.component[i] == component else np.int32(-1)
                floor = min(floor, targets.floor[i])
        components[node], floors[node] = component, floor
