"""Centroid and median linkage on complete Euclidean rows, from the cluster centers alone.

Each step must merge the globally closest pair. A cluster lists its nearest neighbors at its last refresh, so
every pair is covered by the member refreshed later. In high dimensions a few clusters (hubs) absorb the others
while their centers barely move. Recently merged clusters therefore cache their distances to all others,
which remain lower bounds after subtracting the center's drift.
"""

from typing import NamedTuple

import numpy as np

from duckclust.algorithms.hierarchy.clusters import Clusters
from duckclust.algorithms.hierarchy.linkages import SINGLE, LinkageRule, compute_merge_fraction
from duckclust.algorithms.neighbors.knn import find_neighbors
from duckclust.distances.points import BATCH_SIZE, PackedPoints
from duckclust.distances.tiles import fill_distances, pack_panels, pad_to_lanes, set_packed_row, take_rows
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.jit import inner_kernel, kernel
from duckclust.simd.lanes import LANES
from duckclust.simd.minima import find_argmin, find_k_smallest, insert_sorted
from duckclust.simd.registers import load_lanes, select_lanes, store_lanes

_HUB_COUNT, _NEIGHBOR_COUNT = 24, 8


class _CandidateLists(NamedTuple):
    """[m, _NEIGHBOR_COUNT], by ascending distance. An entry of −1, or one merged since, is only a lower bound."""

    indices: Array
    distance: Array
    min_distance: Array  # distance of the first entry not known to be stale
    refresh_step: Array  # step at which the list was built
    merge_step: Array  # the step of the cluster's last merge

    def compact_slots(self, active_mask: Array) -> _CandidateLists:
        neighbors, *other_fields = (column[active_mask] for column in self)
        return _CandidateLists(
            np.append(np.where(active_mask, np.cumsum(active_mask) - 1, -1), -1)[neighbors], *other_fields
        )


class _BoundCache(NamedTuple):
    bounds: Array  # [hub, cluster]: distance plus the hub's drift at measurement
    drift: Array
    slot: Array  # cluster index of each hub, or −1
    last_used_step: Array

    @classmethod
    def create_empty(cls, m: int) -> _BoundCache:
        steps = np.zeros(_HUB_COUNT, np.int64)
        return cls(np.empty((_HUB_COUNT, m)), np.zeros(_HUB_COUNT), np.full(_HUB_COUNT, -1), steps)


def build_centroid_tree(rule: LinkageRule, packed: PackedPoints, context: ExecutionContext) -> tuple[Array, Array]:
    """(point pairs int64[n − 1, 2], heights float64[n − 1]) in merge order. Distances must not be squared."""
    n = len(packed.rows)
    neighbors, distance, _ = find_neighbors(
        LinkageRule(SINGLE), Clusters.from_singletons(packed), _NEIGHBOR_COUNT, context
    )
    lists = _CandidateLists(neighbors.astype(np.int64), distance, distance[:, 0].copy(), *np.zeros((2, n), np.int64))
    point_ids, packed = np.arange(n), packed.take_rows(np.arange(n))
    pairs, heights, merge_count = np.empty((n - 1, 2), np.int64), np.empty(n - 1), 0
    while merge_count < n - 1:
        context.report_progress("merging", merge_count / n)
        m = len(point_ids)
        steps = slice(merge_count, merge_count + min(m - 1, max(256, m // 12)))
        _merge_closest_pairs(
            rule,
            packed,
            lists,
            _BoundCache.create_empty(m),
            merge_count,
            pairs[steps],
            heights[steps],
            context.cancellation.flag,
        )
        context.cancellation.raise_if_cancelled()
        pairs[steps], merge_count = point_ids[pairs[steps]], steps.stop
        active_mask = packed.weights > 0  # drop merged slots to shorten the scans
        point_ids = point_ids[active_mask]
        lists = lists.compact_slots(active_mask)
        packed = packed.take_rows(active_mask)
    return pairs, heights


@kernel
def _merge_closest_pairs(
    rule: LinkageRule,
    packed: PackedPoints,
    lists: _CandidateLists,
    hubs: _BoundCache,
    step_count: int,
    pairs: Array,
    heights: Array,
    cancel_flag: Array,
) -> None:
    rows, weight = packed.rows, packed.weights
    tile = np.empty((1, pad_to_lanes(len(rows))))
    for step in range(len(pairs)):
        while not cancel_flag[0]:
            a = find_argmin(lists.min_distance)
            b, height = _find_valid_neighbor(lists, a)
            if height > lists.min_distance[a]:
                lists.min_distance[a] = height
            elif b < 0:
                _rebuild_list(packed, lists, hubs, a, step_count, tile)
            else:
                break
        else:
            return
        if weight[b] > weight[a]:
            a, b = b, a
        pairs[step, 0], pairs[step, 1], heights[step], step_count = a, b, height, step_count + 1
        fraction = compute_merge_fraction(rule, weight[b], weight[a])
        for j in range(rows.shape[1]):
            rows[a, j] += fraction * (rows[b, j] - rows[a, j])
        set_packed_row(packed.panels, a, rows[a])
        weight[a], weight[b], lists.min_distance[b] = weight[a] + weight[b], 0.0, np.inf
        lists.merge_step[a] = lists.merge_step[b] = step_count
        _record_merge(hubs, a, b, fraction * height * (1 + 1e-9), step_count)
        _rebuild_list(packed, lists, hubs, a, step_count, tile)


@inner_kernel
def _find_valid_neighbor(lists: _CandidateLists, a: int) -> tuple[int, float]:
    """A cluster and its distance, or −1 and a lower bound."""
    for rank in range(_NEIGHBOR_COUNT):
        b = lists.indices[a, rank]
        if b >= 0 and lists.merge_step[b] <= lists.refresh_step[a]:
            return b, lists.distance[a, rank]
    return -1, lists.distance[a, _NEIGHBOR_COUNT - 1]


@inner_kernel
def _record_merge(hubs: _BoundCache, a: int, b: int, shift: float, step_count: int) -> None:
    """Cache cluster a as a hub, evicting the least recently used one if needed."""
    hub = _find_hub(hubs, a)
    for other_hub in range(_HUB_COUNT):
        hubs.bounds[other_hub, a], hubs.bounds[other_hub, b] = -np.inf, np.inf
        if hubs.slot[other_hub] == b:
            hubs.slot[other_hub], hubs.last_used_step[other_hub] = -1, 0
    if hub >= 0:
        hubs.drift[hub] += shift
    else:
        for other_hub in range(_HUB_COUNT):
            hub = other_hub if hub < 0 or hubs.last_used_step[other_hub] < hubs.last_used_step[hub] else hub
        hubs.slot[hub], hubs.drift[hub] = a, np.inf
    hubs.last_used_step[hub] = step_count


@inner_kernel
def _find_hub(hubs: _BoundCache, slot: int) -> int:
    for hub in range(_HUB_COUNT):
        if hubs.slot[hub] == slot:
            return hub
    return -1


@kernel
def _rebuild_list(
    packed: PackedPoints, lists: _CandidateLists, hubs: _BoundCache, a: int, step_count: int, tile: Array
) -> None:
    """Rebuild the neighbor list of cluster a. `tile` is float64[1, padded m] scratch."""
    hub, neighbors, distance = _find_hub(hubs, a), lists.indices[a], lists.distance[a]
    neighbors.fill(-1)
    if hub >= 0 and _search_with_bounds(packed, a, hubs.bounds[hub], hubs.drift[hub], neighbors[:1], distance[:1]):
        distance.fill(distance[0])
    else:
        fill_distances(packed.distance_kernel, packed.rows[a : a + 1], packed.panels, tile)
        distances = tile[0, : len(packed.rows)] if hub < 0 else hubs.bounds[hub]
        for x in range(0, len(distances), LANES):
            store_lanes(
                distances,
                x,
                select_lanes(load_lanes(packed.weights, x, 0.0) > 0.0, load_lanes(tile[0], x, 0.0), np.inf),
            )
        distances[a] = np.inf
        if hub >= 0:
            hubs.drift[hub] = 0.0
        find_k_smallest(distances, neighbors, distance)
    lists.min_distance[a], lists.refresh_step[a] = distance[0], step_count


@kernel
def _search_with_bounds(
    packed: PackedPoints, a: int, bounds: Array, drift: float, neighbors: Array, distance: Array
) -> bool:
    """Find a hub's nearest cluster. Returns False if `bounds` float64[m] leaves over m / 16 candidates."""
    if drift == np.inf:
        return False
    bounds[a], distance[0] = np.inf, np.inf
    hub_panels, candidates = pack_panels(packed.rows[a : a + 1]), np.empty(len(bounds) // 16 + 1, np.int64)
    candidates[0] = find_argmin(bounds)
    if bounds[candidates[0]] < np.inf:
        _measure_candidates(packed, hub_panels, candidates[:1], bounds, drift, neighbors, distance)
    limit, count = distance[0] + drift, 0
    for x in range(len(bounds)):
        count += bounds[x] < limit
    if count >= len(candidates):
        return False
    count = 0
    for x in range(len(bounds)):
        if bounds[x] < limit:
            candidates[count], count = x, count + 1
    _measure_candidates(packed, hub_panels, candidates[:count], bounds, drift, neighbors, distance)
    return True


@kernel
def _measure_candidates(
    packed: PackedPoints,
    hub_panels: Array,
    candidates: Array,
    bounds: Array,
    drift: float,
    neighbors: Array,
    distance: Array,
) -> None:
    """Compute a hub's distances to `candidates` int64[c], and update its list and `bounds` float64[m]."""
    size = min(BATCH_SIZE, len(candidates))
    rows, out = np.empty((size, packed.rows.shape[1])), np.empty((size, hub_panels.shape[2]))
    for start in range(0, len(candidates), BATCH_SIZE):
        batch = candidates[start : start + BATCH_SIZE]
        take_rows(packed.rows, batch, rows)
        fill_distances(packed.distance_kernel, rows[: len(batch)], hub_panels, out)
        for i, x in enumerate(batch):
            bounds[x] = out[i, 0] + drift
            insert_sorted(neighbors, distance, x, out[i, 0])
