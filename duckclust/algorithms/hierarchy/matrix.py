"""Agglomeration on a condensed distance matrix, for any linkage (Müllner 2011, the generic algorithm)."""

import numpy as np

from duckclust.algorithms.hierarchy.clusters import TILE_WIDTH, Clusters, compute_linkage_distances, find_block_end
from duckclust.algorithms.hierarchy.linkages import LinkageRule, update_distance
from duckclust.distances.points import BATCH_SIZE
from duckclust.distances.tiles import allocate_aligned
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.jit import inner_kernel, kernel
from duckclust.simd.minima import find_argmin


def merge_on_matrix(
    rule: LinkageRule, clusters: Clusters, context: ExecutionContext, duplicate_factors: Array | None = None
) -> tuple[Array, Array]:
    """Merge the closest pair until one cluster is left: (pairs of clusters, heights)."""
    m = len(clusters.weight)
    context.memory.require(
        4 * m * m + 2 * clusters.rows.nbytes, f"the distances between {m:,} clusters", "Use prototypes := 2000"
    )
    # The distance between a < b is triangle[offsets[a] + b].
    triangle, index = np.empty(m * (m - 1) // 2), np.arange(m)
    offsets = index * (2 * m - index - 3) // 2 - 1
    factors = np.ones(m) if duplicate_factors is None else duplicate_factors
    context.map(
        lambda span: _fill_triangle(rule, clusters, *span, factors, triangle, offsets, context.cancellation.flag),
        clusters.split_batches(),
        "measuring distances",
    )
    context.report_progress("merging")
    pairs, heights = np.zeros((m - 1, 2), np.int64), np.zeros(m - 1)
    _merge_closest_pairs(rule, triangle, offsets, clusters.weight.copy(), pairs, heights, context.cancellation.flag)
    context.cancellation.raise_if_cancelled()
    return pairs, heights


@kernel
def _fill_triangle(
    rule: LinkageRule,
    clusters: Clusters,
    a0: int,
    a1: int,
    factors: Array,
    triangle: Array,
    offsets: Array,
    cancel_flag: Array,
) -> None:
    out, tile = allocate_aligned(a1 - a0, TILE_WIDTH), allocate_aligned(2 * BATCH_SIZE, TILE_WIDTH)
    b0 = a0
    while b0 < len(offsets) and not cancel_flag[0]:
        b1 = find_block_end(clusters, b0)
        compute_linkage_distances(rule, clusters, a0, a1, clusters, b0, b1, out, tile)
        for a in range(a0, min(a1, b1 - 1)):
            start = max(b0, a + 1)
            distances = out[a - a0, start - b0 :]
            destination = triangle[offsets[a] + start :]
            column_factors = factors[start:b1]
            for j in range(b1 - start):
                destination[j] = distances[j] * (factors[a] * column_factors[j])
        b0 = b1


@kernel
def _merge_closest_pairs(
    rule: LinkageRule, triangle: Array, offsets: Array, weight: Array, pairs: Array, heights: Array, cancel_flag: Array
) -> None:
    m = len(offsets)
    active = np.empty(m, np.int64)
    # For each cluster, a candidate with a higher index and a lower bound on the distance to all of those.
    nearest, min_distance = np.zeros(m, np.int64), np.empty(m)
    for a in range(m):
        active[a] = a
        nearest[a], min_distance[a] = _find_nearest_successor(triangle, offsets, a)
    for step in range(m - 1):
        if cancel_flag[0]:
            return
        a = find_argmin(min_distance)
        while triangle[offsets[a] + nearest[a]] > min_distance[a]:
            nearest[a], min_distance[a] = _find_nearest_successor(triangle, offsets, a)
            a = find_argmin(min_distance)
        b, height = nearest[a], min_distance[a]
        pairs[step, 0], pairs[step, 1], heights[step] = a, b, height
        wa, wb, active_count = weight[a], weight[b], 0
        for index in range(m - step):
            x = active[index]
            if x == a:
                continue
            active[active_count] = x
            active_count += 1
            if x == b:
                continue
            index_a = np.uintp(offsets[x] + a if x < a else offsets[a] + x)
            index_b = np.uintp(offsets[x] + b if x < b else offsets[b] + x)
            d = update_distance(rule, triangle[index_a], triangle[index_b], height, wa, wb, weight[x])
            triangle[index_a], triangle[index_b] = np.inf, d
            if x < b and d < min_distance[x]:
                nearest[x], min_distance[x] = b, d
        weight[b], min_distance[a] = wa + wb, np.inf
        nearest[b], min_distance[b] = _find_nearest_successor(triangle, offsets, b)


@inner_kernel
def _find_nearest_successor(triangle: Array, offsets: Array, a: int) -> tuple[int, float]:
    m = len(offsets)
    if a == m - 1:
        return a, np.inf
    distances = triangle[offsets[a] + a + 1 : offsets[a] + m]
    index = find_argmin(distances)
    return a + 1 + index, distances[index]
