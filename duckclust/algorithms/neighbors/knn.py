"""Each cluster's k nearest neighbors, from one pass over the upper triangle of pairs."""

from queue import SimpleQueue
from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from duckclust.algorithms.hierarchy.clusters import (
    TILE_WIDTH,
    Clusters,
    compute_linkage_distances,
    compute_ward_distance,
    find_block_end,
    reduce_point_distances,
)
from duckclust.algorithms.hierarchy.linkages import WARD, LinkageRule
from duckclust.distances.points import BATCH_SIZE
from duckclust.distances.tiles import allocate_aligned
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.jit import inner_kernel, kernel
from duckclust.simd.lanes import LANES
from duckclust.simd.minima import insert_sorted
from duckclust.simd.registers import load_lanes, mask_to_bits, max_lanes


class NeighborLists(NamedTuple):
    """Sorted by distance, then index, so the result does not depend on thread scheduling."""

    indices: Array  # int32[cluster, rank]; −1 for an empty entry
    distance: Array
    bound: Array  # lower bound on the distance to every unlisted cluster

    @classmethod
    def create_empty(cls, m: int, length: int) -> NeighborLists:
        shape = (m, length)
        return cls(np.full(shape, -1, np.int32), np.full(shape, np.inf), np.full(m, np.inf))


def estimate_bounds(rule: LinkageRule, clusters: Clusters, length: int, context: ExecutionContext) -> Array:
    """The list bounds of a sample of the clusters, ascending."""
    m = len(clusters.weight)
    rank = min(length, m - 1)

    def compute_last_distances(a0: int) -> Array:
        out = allocate_aligned(min(4, m - a0), m)
        _compute_distance_rows(rule, clusters, a0, out, allocate_aligned(BATCH_SIZE, TILE_WIDTH))
        return np.partition(out, rank)[:, rank]

    return np.sort(np.concatenate(context.map(compute_last_distances, (m * i // 16 for i in range(1, 16, 2)))))


def find_neighbors(
    rule: LinkageRule, clusters: Clusters, length: int, context: ExecutionContext, max_distance: float = np.inf
) -> NeighborLists:
    """Lists of at most `length` neighbors within `max_distance`. A tight `max_distance` avoids most insertions."""
    m = len(clusters.weight)
    thread_lists = [NeighborLists.create_empty(m, length)._replace(bound=np.full(m, max_distance))]
    while len(thread_lists) < context.executor.thread_count and context.memory.fits(
        4 * (len(thread_lists) + 1) * m * length * 12
    ):
        # Threads share the bounds. After a racing write, a bound is still some full list's last
        # distance, so no entry of the final list is rejected.
        thread_lists.append(NeighborLists.create_empty(m, length)._replace(bound=thread_lists[0].bound))
    available_lists: SimpleQueue[NeighborLists] = SimpleQueue()
    for lists in thread_lists:
        available_lists.put(lists)

    def scan_range(span: tuple[int, int]) -> None:
        lists = available_lists.get()
        try:
            _scan_clusters(rule, clusters, *span, lists, context.cancellation.flag)
        finally:
            available_lists.put(lists)

    context.map(scan_range, clusters.split_batches(), f"linking {m:,} clusters")
    for partial_lists in thread_lists[1:]:
        merge_neighbor_lists(thread_lists[0], partial_lists)
    thread_lists[0].bound[:] = np.minimum(thread_lists[0].distance[:, -1], max_distance)
    return thread_lists[0]


@kernel
def _compute_distance_rows(rule: LinkageRule, clusters: Clusters, a0: int, out: Array, tile: Array) -> None:
    compute_linkage_distances(rule, clusters, a0, a0 + len(out), clusters, np.intp(0), out.shape[1], out, tile)


@kernel
def _scan_clusters(
    rule: LinkageRule, clusters: Clusters, a0: int, a1: int, lists: NeighborLists, cancel_flag: Array
) -> None:
    out, tile = allocate_aligned(a1 - a0, TILE_WIDTH), allocate_aligned(2 * BATCH_SIZE, TILE_WIDTH)
    b0 = a0
    while b0 < len(clusters.weight) and not cancel_flag[0]:
        b1 = find_block_end(clusters, b0)
        reduce_point_distances(rule, clusters, a0, a1, clusters, b0, b1, out, tile)
        for a in range(a0, min(a1, b1 - 1)):
            first = max(a + 1, b0)
            _insert_candidates(rule, clusters, a, first, out[a - a0, first - b0 : b1 - b0], lists)
        b0 = b1


@inner_kernel
def _insert_candidates(
    rule: LinkageRule, clusters: Clusters, a: int, first: int, distances: Array, lists: NeighborLists
) -> None:
    """Insert the pairs of a with clusters ≥ `first`. Ward's division is computed only for pairs within a bound."""
    bounds, weights, spreads = lists.bound[first:], clusters.weight[first:], clusters.spread[first:]
    w, s = clusters.weight[a], clusters.spread[a]
    for start in range(0, len(distances), 64):
        query_bound, hit_bits = lists.bound[a], np.uint64(0)
        for index in range(start, min(start + 64, len(distances)), LANES):
            x, limit = load_lanes(distances, index, np.nan), max_lanes(load_lanes(bounds, index, 0.0), query_bound)
            if rule.family == WARD:
                other_weights = load_lanes(weights, index, 1.0)
                x = (x - (s + load_lanes(spreads, index, 0.0))) * (2 * (1 - 1e-14) * w) * other_weights
                limit = limit * (w + other_weights)
            hit_bits |= np.uint64(mask_to_bits(x <= limit)) << np.uint64(index - start)
        while hit_bits:
            j = np.uintp(start) + np.uintp(trailing_zeros(hit_bits))
            hit_bits &= hit_bits - np.uint64(1)
            d, b = distances[j], first + np.intp(j)
            d = compute_ward_distance(d, s + spreads[j], w, weights[j]) if rule.family == WARD else d
            insert_neighbor(lists, a, b, d)
            insert_neighbor(lists, b, a, d)


@inner_kernel
def insert_neighbor(lists: NeighborLists, index: int, neighbor: int, d: float) -> None:
    """Insert a neighbor if d is within the list's bound, and update the bound."""
    if d <= lists.bound[index]:
        lists.bound[index] = min(
            lists.bound[index], insert_sorted(lists.indices[index], lists.distance[index], neighbor, d)
        )


@kernel
def merge_neighbor_lists(lists: NeighborLists, partial_lists: NeighborLists) -> None:
    for a in range(len(lists.bound)):
        for index in range(partial_lists.indices.shape[1]):
            b, d = partial_lists.indices[a, index], partial_lists.distance[a, index]
            if b < 0 or d > lists.bound[a]:
                break
            insert_sorted(lists.indices[a], lists.distance[a], np.int64(b), d)
