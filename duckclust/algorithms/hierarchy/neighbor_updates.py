"""Update neighbor lists as clusters merge, with as few distance computations as possible."""

from typing import NamedTuple

import numpy as np

from duckclust.algorithms.hierarchy.clusters import Clusters, compute_linkage_distances
from duckclust.algorithms.hierarchy.forest import Forest, gather_cluster, merge_slots
from duckclust.algorithms.hierarchy.linkages import COMPLETE, LinkageRule, compute_merge_fraction, update_distance
from duckclust.algorithms.neighbors.knn import NeighborLists
from duckclust.algorithms.neighbors.union_find import find_root
from duckclust.distances.points import BATCH_SIZE
from duckclust.distances.tiles import pad_to_lanes, set_packed_row
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.jit import inner_kernel, kernel
from duckclust.simd.minima import insert_sorted


class UpdateBuffers(NamedTuple):
    positions: Array  # each slot's 1-based position in `candidates`, or 0
    candidates: Array
    exact_distances: Array  # [merged cluster a or b, candidate]: distance, or NaN if unknown
    lower_bounds: Array  # [merged cluster a or b, candidate]
    gathered: Clusters  # buffer for the clusters whose distances are computed
    out: Array
    tile: Array

    @classmethod
    def from_clusters(cls, clusters: Clusters, lists: NeighborLists) -> UpdateBuffers:
        capacity = 2 * lists.indices.shape[1]
        gathered = Clusters(clusters.distance_kernel, *map(np.empty_like, clusters[1:]))
        index_buffers = np.zeros(len(clusters.weight), np.int64), np.empty(capacity, np.int64)
        distances = np.empty((2, capacity)), np.empty((2, capacity))
        return cls(*index_buffers, *distances, gathered, np.empty((capacity, 1)), np.empty((BATCH_SIZE, 64)))


def resolve_lower_bounds(
    rule: LinkageRule, clusters: Clusters, lists: NeighborLists, context: ExecutionContext
) -> None:
    """Replace the lower bounds in `lists` by exact distances."""
    forest, m = Forest.from_clusters(clusters), len(clusters.weight)
    forest.refresh_step[:] = -1  # so that no listed distance counts as known

    def resolve_partition(thread_index: int) -> None:
        cluster_indices = np.flatnonzero(np.arange(m) // BATCH_SIZE % context.executor.thread_count == thread_index)
        _refresh_clusters(
            rule,
            clusters,
            lists,
            forest,
            UpdateBuffers.from_clusters(clusters, lists),
            cluster_indices,
            context.cancellation.flag,
        )

    context.map(resolve_partition, range(context.executor.thread_count))


@kernel
def _refresh_clusters(
    rule: LinkageRule,
    clusters: Clusters,
    lists: NeighborLists,
    forest: Forest,
    buffers: UpdateBuffers,
    cluster_indices: Array,
    cancel_flag: Array,
) -> None:
    for a in cluster_indices:
        if not cancel_flag[0]:
            refresh_neighbors(rule, clusters, lists, forest, a, np.intp(-1), 0.0, np.intp(0), buffers)


@inner_kernel
def refresh_neighbors(
    rule: LinkageRule,
    clusters: Clusters,
    lists: NeighborLists,
    forest: Forest,
    a: int,
    b: int,
    height: float,
    step_count: int,
    buffers: UpdateBuffers,
) -> None:
    """Update a's list so that it starts with its current nearest cluster. With b ≥ 0, first merge b into a."""
    neighbors, distance, bound = lists
    length = neighbors.shape[1]
    nearest = max(neighbors[a, 0], 0)
    if b < 0 and forest.parent[nearest] == nearest and forest.merge_step[nearest] <= forest.refresh_step[a]:
        return  # by reducibility, merges of other clusters are no nearer
    positions = buffers.positions
    candidates = buffers.candidates
    exact_distances = buffers.exact_distances
    lower_bounds = buffers.lower_bounds
    exact_distances.fill(np.nan)
    lower_bounds[0].fill(bound[a])
    lower_bounds[1].fill(bound[b])
    count = 0
    for side in range(1 if b < 0 else 2):
        slot = b if side else a
        for k in range(length):
            if neighbors[slot, k] < 0:
                break
            candidate = find_root(forest.parent, np.int64(neighbors[slot, k]))
            if candidate in (a, b):
                continue
            if not positions[candidate]:
                candidates[count] = candidate
                count += 1
                positions[candidate] = count
            position, d = np.uintp(positions[candidate] - 1), distance[slot, k]
            lower_bounds[side, position] = min(lower_bounds[side, position], d)
            if forest.merge_step[candidate] <= forest.refresh_step[slot]:
                exact_distances[side, position] = d
    for candidate in candidates[:count]:
        positions[candidate] = 0

    if b >= 0:
        wa, wb = forest.weight[a], forest.weight[b]
        fraction = compute_merge_fraction(rule, wa, wb)
        mean = fraction * bound[a] + (1.0 - fraction) * bound[b]
        bound[a] = max(bound[a], bound[b]) if rule.family == COMPLETE else mean
        for k in range(count):
            w = forest.weight[candidates[k]]
            lower_bound = update_distance(rule, lower_bounds[0, k], lower_bounds[1, k], height, wa, wb, w)
            needs_distance = np.isnan(exact_distances[0, k] + exact_distances[1, k]) and not lower_bound > bound[a]
            exact_distances[0, k] = np.nan if needs_distance else lower_bound
        step_count += 1
        merge_slots(rule, forest, a, b, height, step_count)

    _compute_unknown_distances(rule, clusters, forest, a, candidates[:count], exact_distances[0], buffers)
    for k in range(length):
        neighbors[a, k], distance[a, k] = -1, np.inf
    last_distance = np.inf
    for k in range(count):
        if exact_distances[0, k] <= bound[a]:
            last_distance = insert_sorted(neighbors[a], distance[a], candidates[k], exact_distances[0, k])
    bound[a] = min(bound[a], last_distance)
    forest.refresh_step[a] = step_count


@inner_kernel
def _compute_unknown_distances(
    rule: LinkageRule,
    clusters: Clusters,
    forest: Forest,
    a: int,
    candidates: Array,
    exact_distances: Array,
    buffers: UpdateBuffers,
) -> None:
    """Fill the NaNs of `exact_distances` with the distances from a to `candidates` int64[c]."""
    gathered, count = buffers.gathered, 0
    for k in range(len(candidates)):
        if np.isnan(exact_distances[k]):
            count += 1
            if count == 1:
                gather_cluster(clusters, forest, a, gathered, 0)
            gather_cluster(clusters, forest, candidates[k], gathered, count)
    if not count:
        return
    for i in range(pad_to_lanes(gathered.starts[1])):
        set_packed_row(gathered.panels, i, gathered.rows[min(i, gathered.starts[1] - 1)])
    zero = np.intp(0)  # a literal would recompile `compute_linkage_distances`
    compute_linkage_distances(rule, gathered, zero + 1, count + 1, gathered, zero, zero + 1, buffers.out, buffers.tile)
    count = 0
    for k in range(len(candidates)):
        if np.isnan(exact_distances[k]):
            exact_distances[k] = buffers.out[count, 0]
            count += 1
