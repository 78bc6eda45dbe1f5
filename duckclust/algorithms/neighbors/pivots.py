"""An index for any metric and width: blocks of distances to groups of points around pivots.

A group is skipped where the triangle inequality excludes it. That fails on unclustered wide rows, and does not hold for
some metrics or with missing values, so the worst case compares all pairs.
"""

from typing import NamedTuple

import numpy as np

from duckclust.algorithms.neighbors.queries import (
    Queries,
    QueryBatch,
    Targets,
    allocate_batch,
    convert_to_reachability,
    insert_candidate,
    load_batch,
    store_batch,
)
from duckclust.distances.points import BATCH_SIZE
from duckclust.distances.tiles import DistanceKernel, allocate_aligned, compute_distances, fill_distances
from duckclust.runtime.arrays import Array, split_range
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.jit import inner_kernel, kernel
from duckclust.simd.lanes import LANES
from duckclust.simd.registers import broadcast_scalar, load_lanes, mask_to_bits, max_lanes, min_lanes, store_lanes

_LANE_COUNT = 32
_POINTS_PER_PIVOT, _MAX_PIVOTS = 128, 1024
_REMOTE_FACTOR = 1.5  # Times the median distance to a pivot. Farther points would inflate their group's radius.
_ROUNDING_MARGIN = 1e-9


class _Groups(NamedTuple):
    distance_kernel: DistanceKernel
    is_squared: bool  # The square root of the kernel's distance is the metric.
    pivot_rows: Array  # float64[pivot, column]
    pivot: Array  # int32[group]
    radius: Array  # float64[group], or ∞
    span: Array  # int64[group, first or end]
    search_order: Array  # int32[pivot, rank]: the groups, nearest first


class PivotIndex:
    """A query's home is its nearest pivot."""

    task_size, first_leaf = 256, 0

    def __init__(
        self, rows: Array, distance_kernel: DistanceKernel, is_metric: bool, is_squared: bool, context: ExecutionContext
    ) -> None:
        """`rows` is float64[point, column], in hash order."""
        self._distance_kernel = distance_kernel
        pivot_count = int(np.clip(len(rows) // _POINTS_PER_PIVOT, 1, _MAX_PIVOTS))
        self._pivot_rows = np.ascontiguousarray(rows[:: len(rows) // pivot_count][:pivot_count])
        parts = context.map(
            lambda span: self._find_pivots(rows[slice(*span)]), split_range(len(rows), 1024), "indexing"
        )
        homes, distances = map(np.concatenate, zip(*parts, strict=True))
        distances = np.sqrt(distances) if is_squared else distances
        keys = homes + pivot_count * (distances > _REMOTE_FACTOR * np.median(distances))
        self.point_ids = keys.argsort(kind="stable")
        self.rows, self.homes = rows[self.point_ids], homes[self.point_ids]
        starts = np.flatnonzero(np.diff(keys[self.point_ids], prepend=-1))
        self.span = np.column_stack([starts, np.append(starts[1:], len(rows))])
        radius = np.maximum.reduceat(distances[self.point_ids], starts) if is_metric else np.full(len(starts), np.inf)
        pivot = self.homes[starts]
        pivot_distances = compute_distances(distance_kernel, self._pivot_rows, self._pivot_rows)[:, pivot]
        search_order = np.ascontiguousarray(pivot_distances.argsort(axis=1), np.int32)
        self._groups = _Groups(distance_kernel, is_squared, self._pivot_rows, pivot, radius, self.span, search_order)

    def locate_rows(self, rows: Array) -> Array:
        """Return int32[row]: each row's home."""
        return self._find_pivots(rows)[0]

    def search_targets(self, targets: Targets, queries: Queries, query_indices: Array, cancel_flag: Array) -> None:
        _search_targets(self._groups, targets, queries, query_indices, cancel_flag)

    def _find_pivots(self, rows: Array) -> tuple[Array, Array]:
        distances = compute_distances(self._distance_kernel, rows, self._pivot_rows)
        nearest = distances.argmin(axis=1)
        return nearest.astype(np.int32), distances[np.arange(len(rows)), nearest]


@kernel
def _search_targets(
    groups: _Groups, targets: Targets, queries: Queries, query_indices: Array, cancel_flag: Array
) -> None:
    """Run the queries `query_indices` int32[q]."""
    lane_count, offset = np.intp(_LANE_COUNT), np.intp(0)
    batch, pivot_distances = allocate_batch(queries, lane_count), allocate_aligned(len(groups.pivot_rows), lane_count)
    tile, bounds = allocate_aligned(np.intp(BATCH_SIZE), lane_count), np.empty(lane_count)
    while offset < len(query_indices) and not cancel_flag[0]:
        offset, used_count = load_batch(queries, query_indices, offset, batch)
        if not used_count:
            return
        for lane in range(used_count, lane_count):  # A kernel that looks up distances needs valid rows in every lane.
            for j in range(batch.panels.shape[1]):
                batch.panels[lane // LANES, j, lane % LANES] = batch.panels[0, j, 0]
        fill_distances(groups.distance_kernel, groups.pivot_rows, batch.panels, pivot_distances)
        for pivot in range(len(pivot_distances) if groups.is_squared else 0):
            for lane in range(_LANE_COUNT):
                pivot_distances[pivot, lane] = np.sqrt(pivot_distances[pivot, lane])
        for group in groups.search_order[queries.home[batch.query[0]]]:
            _scan_group(groups, np.uintp(group), targets, batch, pivot_distances, bounds, tile)
        store_batch(queries, batch, used_count)


@inner_kernel
def _scan_group(
    groups: _Groups, group: int, targets: Targets, batch: QueryBatch, pivot_distances: Array, bounds: Array, tile: Array
) -> None:
    """pivot_distances[pivot, lane]. bounds[lane] and tile[target, lane] are scratch."""
    radius = groups.radius[group] * (1 + _ROUNDING_MARGIN)
    for offset in range(0, _LANE_COUNT, LANES):
        pivot_distance = load_lanes(pivot_distances[groups.pivot[group]], offset, 0.0)
        bound = max_lanes(pivot_distance * (1 - _ROUNDING_MARGIN) - radius, 0.0)
        bound = bound * bound if groups.is_squared else bound
        component, floor = targets.node_component[group], targets.node_floor[group]
        store_lanes(bounds, offset, convert_to_reachability(batch, offset, bound, component, floor))
    for start in range(groups.span[group, 0], groups.span[group, 1], BATCH_SIZE):
        first_lane, end_lane = _LANE_COUNT, 0
        for offset in range(0, _LANE_COUNT, LANES):
            if mask_to_bits(load_lanes(bounds, offset, 0.0) <= load_lanes(batch.limit, offset, 0.0)):
                first_lane, end_lane = min(first_lane, offset), offset + LANES
        if not end_lane:
            return
        rows = targets.rows[start : min(start + BATCH_SIZE, groups.span[group, 1])]
        fill_distances(groups.distance_kernel, rows, batch.panels[first_lane // LANES : end_lane // LANES], tile)
        for offset in range(first_lane, end_lane, LANES):
            _scan_tile(targets, start, tile[: len(rows)], offset - first_lane, batch, offset)


@inner_kernel
def _scan_tile(targets: Targets, start: int, tile: Array, tile_offset: int, batch: QueryBatch, offset: int) -> None:
    """Offer the targets from `start` to the lanes from `offset`, whose distances are in tile[target, tile_offset:]."""
    limit, minimum = load_lanes(batch.limit, offset, 0.0), broadcast_scalar(np.inf)
    for row in range(len(tile)):
        minimum = min_lanes(load_lanes(tile[row], tile_offset, np.inf), minimum)
    for row in range(len(tile) if mask_to_bits(minimum <= limit) else 0):
        point, distance = np.uintp(start + row), load_lanes(tile[row], tile_offset, np.inf)
        distance = convert_to_reachability(batch, offset, distance, targets.component[point], targets.floor[point])
        if mask_to_bits(distance <= limit):
            limit = insert_candidate(batch, offset, distance, targets.ids[point], targets.weights[point])
