"""Ward's linkage on complete Euclidean rows, from the cluster centers alone.

Low-weight clusters are near to all others and would fill every neighbor list, so a pair is listed only by its
lower-weight cluster. Every pair below the minimum list bound is then known. Each round makes the merges below
that bound, then rebuilds the lists of the merged clusters and of those with few valid entries left.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from duckclust.algorithms.neighbors.knn import NeighborLists, insert_neighbor, merge_neighbor_lists
from duckclust.distances.points import BATCH_SIZE, PackedPoints
from duckclust.distances.tiles import compute_squared_distance, fill_distances, pad_to_lanes, set_packed_row, take_rows
from duckclust.runtime.arrays import Array, split_range
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.jit import inner_kernel, kernel
from duckclust.simd.lanes import LANES
from duckclust.simd.registers import load_lanes, mask_to_bits, max_lanes, select_lanes

_NEIGHBOR_COUNT = 8
_ROUND_DIVISOR = 20  # a round has m / _ROUND_DIVISOR merge candidates
_TILE_WIDTH = 64
_MIN_TASK_CELLS = 1 << 21  # minimum pairs × columns per thread


class _WardClusters(NamedTuple):
    """Active clusters fill the first slots. Lists hold cluster ids, and each merge creates a new id."""

    packed: PackedPoints
    inverse_weight: Array  # 1 / 2w. Ward's distance is the squared distance divided by the sum of the pair's values
    cluster_id: Array
    slot: Array  # of each cluster id, or −1 once it has merged
    point: Array  # index of one member point


def merge_ward_centers(
    packed: PackedPoints, target_count: int, context: ExecutionContext
) -> tuple[Array, Array, Array, PackedPoints]:
    """Merge down to at most `target_count` clusters. The distances of `packed` must be squared.

    Returns (point pairs, heights, one point of each remaining cluster, their centers).
    """
    n, order = len(packed.rows), np.argsort(packed.weights, kind="stable")
    packed, lists = packed.take_rows(order), NeighborLists.create_empty(n, _NEIGHBOR_COUNT)
    slots = np.append(np.arange(n), np.full(n, -1))
    clusters = _WardClusters(packed, 0.5 / packed.weights, np.arange(n), slots, order)
    disabled_lists = lists._replace(bound=np.full(n, -1.0))

    def initialize_lists(span: tuple[int, int]) -> None:
        query_lists = NeighborLists(*(column[slice(*span)] for column in lists))
        _scan_slots(
            clusters,
            np.arange(*span),
            n,
            span[0] // LANES * LANES,
            n,
            query_lists,
            disabled_lists,
            context.cancellation.flag,
        )

    context.map(initialize_lists, split_range(n, BATCH_SIZE), "linking rows")
    pairs, heights = np.empty((n, 2), np.int64), np.empty(n)
    m, candidate_count = n, n // _ROUND_DIVISOR
    while m > target_count:
        context.report_progress("merging", 1 - (m / n) ** 2)
        distance, merge_count = lists.distance[:m], n - m
        limit = min(lists.bound[:m].min(), np.partition(distance[:, 0], candidate_count)[candidate_count])
        edges = np.flatnonzero((distance <= limit) & (distance < np.inf))
        if limit == np.inf and not len(edges):  # all remaining distances overflowed
            break
        edges = edges[np.argsort(distance.ravel()[edges], kind="stable")]
        count = _merge_reciprocal_pairs(clusters, lists, m, edges, pairs[merge_count:], heights[merge_count:])
        m, candidate_count = m - count, min((m - count) // _ROUND_DIVISOR, 8 * count + BATCH_SIZE)
        if m > target_count:
            _rebuild_lists(clusters, lists, m, n + merge_count, min(candidate_count + count, m - 1), context)
    return pairs[: n - m], heights[: n - m], order[:m], packed.take_rows(np.arange(m))


def _rebuild_lists(
    clusters: _WardClusters,
    lists: NeighborLists,
    m: int,
    first_new_id: int,
    candidate_count: int,
    context: ExecutionContext,
) -> None:
    """Rebuild the lists whose bounds would block the next `candidate_count` merge candidates."""
    bound = lists.bound[:m]
    limit = np.partition(np.minimum(lists.distance[:m, 0], bound), candidate_count)[candidate_count]
    query_slots = np.flatnonzero((bound <= limit) & (lists.indices[:m, -1] < 0))
    bound[query_slots] = -1.0

    def scan_range(span: tuple[int, int]) -> NeighborLists:
        query_lists = NeighborLists.create_empty(len(query_slots), _NEIGHBOR_COUNT)
        _scan_slots(clusters, query_slots, first_new_id, *span, query_lists, lists, context.cancellation.flag)
        return query_lists

    task_count = min(
        context.executor.thread_count, 1 + len(query_slots) * m * clusters.packed.rows.shape[1] // _MIN_TASK_CELLS
    )
    query_lists, *partial_lists = context.map(scan_range, split_range(m, pad_to_lanes(-(-m // task_count))))
    for partial in partial_lists:
        merge_neighbor_lists(query_lists, partial)
    lists.indices[query_slots] = query_lists.indices
    lists.distance[query_slots] = query_lists.distance
    bound[query_slots] = query_lists.distance[:, -1]


@kernel
def _scan_slots(
    clusters: _WardClusters,
    query_slots: Array,
    first_new_id: int,
    start: int,
    end: int,
    query_lists: NeighborLists,
    lists: NeighborLists,
    cancel_flag: Array,
) -> None:
    """Fill `query_lists` from the distances of `query_slots` int64[q] to slots start..end.

    Clusters with ids ≥ `first_new_id` are also inserted into the `lists` of lower-weight clusters.
    """
    packed = clusters.packed
    rows, tile = np.empty((BATCH_SIZE, packed.rows.shape[1])), np.empty((BATCH_SIZE, _TILE_WIDTH))
    for batch_start in range(0, len(query_slots), BATCH_SIZE):
        batch = query_slots[batch_start : batch_start + BATCH_SIZE]
        take_rows(packed.rows, batch, rows)
        for tile_start in range(start, end, _TILE_WIDTH):
            if cancel_flag[0]:
                return
            tile_end = min(tile_start + _TILE_WIDTH, end)
            panels = packed.panels[tile_start // LANES : pad_to_lanes(tile_end) // LANES]
            fill_distances(packed.distance_kernel, rows[: len(batch)], panels, tile)
            _insert_candidates(
                clusters, batch, batch_start, first_new_id, tile_start, tile_end, tile, query_lists, lists
            )


@inner_kernel
def _insert_candidates(
    clusters: _WardClusters,
    batch: Array,
    batch_start: int,
    first_new_id: int,
    tile_start: int,
    tile_end: int,
    tile: Array,
    query_lists: NeighborLists,
    lists: NeighborLists,
) -> None:
    _, inverse_weight, cluster_id, _, _ = clusters
    tile_inverses, bounds = inverse_weight[tile_start:tile_end], lists.bound[tile_start:tile_end]
    for i in range(len(batch)):
        a, list_index, hit_bits = np.uintp(batch[i]), np.uintp(batch_start + i), np.uint64(0)
        query_inverse, query_bound = inverse_weight[a], query_lists.bound[list_index]
        min_inverse = query_inverse if cluster_id[a] >= first_new_id else np.inf
        for offset in range(0, tile_end - tile_start, LANES):
            other_inverse = load_lanes(tile_inverses, offset, np.nan)
            reverse_bounds = select_lanes(min_inverse <= other_inverse, load_lanes(bounds, offset, 0.0), -1.0)
            limit = max_lanes(select_lanes(other_inverse <= query_inverse, query_bound, -1.0), reverse_bounds)
            is_candidate = load_lanes(tile[i], offset, np.nan) * (1 - 1e-14) <= limit * (query_inverse + other_inverse)
            hit_bits |= np.uint64(mask_to_bits(is_candidate)) << np.uint64(offset)
        while hit_bits:
            offset = trailing_zeros(hit_bits)
            hit_bits &= hit_bits - np.uint64(1)
            b = np.uintp(tile_start) + np.uintp(offset)
            d = tile[i, offset] / (query_inverse + inverse_weight[b])
            if query_inverse > inverse_weight[b] or (
                query_inverse == inverse_weight[b] and cluster_id[a] < cluster_id[b]
            ):
                insert_neighbor(query_lists, list_index, cluster_id[b], d)
            elif cluster_id[a] >= first_new_id:
                insert_neighbor(lists, b, cluster_id[a], d)


@kernel
def _merge_reciprocal_pairs(
    clusters: _WardClusters, lists: NeighborLists, m: int, edges: Array, pairs: Array, heights: Array
) -> int:
    """Merge reciprocal nearest neighbors along `edges` int64[e], ascending by distance. Returns the merge count."""
    packed, inverse_weight, _, slot, point = clusters
    rows, weight = packed.rows, packed.weights
    # upper_bound: another cluster may be this near. A merged cluster is never nearer than both its parts.
    upper_bound, merged_into, count = np.full(m, np.inf), np.full(m, -1), 0
    for edge in edges:
        a, rank = edge // _NEIGHBOR_COUNT, edge % _NEIGHBOR_COUNT
        b, d = slot[lists.indices[a, rank]], lists.distance[a, rank]
        if merged_into[a] >= 0 or merged_into[b] >= 0:
            a, b = (b, merged_into[a]) if merged_into[a] >= 0 else (a, merged_into[b])
            if merged_into[a] < 0:
                upper_bound[a] = min(
                    upper_bound[a], compute_squared_distance(rows[a], rows[b]) / (inverse_weight[a] + inverse_weight[b])
                )
        elif d > min(upper_bound[a], upper_bound[b]):
            upper_bound[a], upper_bound[b] = min(upper_bound[a], d), min(upper_bound[b], d)
        else:
            pairs[count, 0], pairs[count, 1], heights[count] = point[a], point[b], d
            weight[b] += weight[a]
            for j in range(rows.shape[1]):
                rows[b, j] += weight[a] / weight[b] * (rows[a, j] - rows[b, j])
            merged_into[a], merged_into[b], inverse_weight[b], count = b, b, 0.5 / weight[b], count + 1
    _compact_slots(clusters, lists, merged_into, 2 * len(rows) - m)
    return count


@inner_kernel
def _compact_slots(clusters: _WardClusters, lists: NeighborLists, merged_into: Array, next_id: int) -> None:
    """Number merged clusters from `next_id`, move the last clusters into freed slots, and drop stale entries."""
    packed, inverse_weight, cluster_id, slot, point = clusters
    neighbors, distance, bound = lists
    m = len(merged_into)
    for a in range(m - 1, -1, -1):
        if merged_into[a] < 0:
            continue
        slot[cluster_id[a]] = -1
        if merged_into[a] == a:
            cluster_id[a], slot[next_id], next_id, bound[a] = next_id, a, next_id + 1, -1.0
        elif a < (m := m - 1):
            for j in range(packed.rows.shape[1]):
                packed.rows[a, j] = packed.rows[m, j]
            for rank in range(_NEIGHBOR_COUNT):
                neighbors[a, rank], distance[a, rank] = neighbors[m, rank], distance[m, rank]
            packed.weights[a], inverse_weight[a], bound[a] = packed.weights[m], inverse_weight[m], bound[m]
            cluster_id[a], point[a], slot[cluster_id[m]] = cluster_id[m], point[m], a
        set_packed_row(packed.panels, a, packed.rows[a])
    for a in range(m):
        is_stale = bound[a] < 0
        for rank in range(_NEIGHBOR_COUNT):
            is_stale |= slot[np.uintp(max(neighbors[a, rank], 0))] < 0 <= neighbors[a, rank]
        if not is_stale:
            continue
        valid_count = 0
        for rank in range(_NEIGHBOR_COUNT):
            b, d = neighbors[a, rank], distance[a, rank]
            neighbors[a, rank], distance[a, rank] = -1, np.inf
            if b >= 0 and slot[b] >= 0 and bound[a] >= 0:
                neighbors[a, valid_count], distance[a, valid_count], valid_count = b, d, valid_count + 1
