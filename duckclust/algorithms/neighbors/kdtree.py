"""A k-d tree, for squared Euclidean distances in few dimensions.

The tree is complete and implicit: node i has children 2i and 2i + 1, and every split is at the
median of the box's longest side. Nearby queries traverse it together, one per SIMD lane.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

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
from duckclust.runtime.arrays import Array, Index
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.jit import inner_kernel, kernel
from duckclust.simd.lanes import LANES
from duckclust.simd.registers import (
    broadcast_scalar,
    load_lanes,
    mask_to_bits,
    max_lanes,
    multiply_add,
    reduce_sum,
    store_lanes,
)

_LEAF_SIZE, _STACK_SIZE = 16, 128


class _Nodes(NamedTuple):
    rows: Array  # in the order of the leaves
    point_ids: Array
    span: Array  # [node, first or end]
    box: Array  # [node, low or high, column]


def is_faster_than_all_pairs(n: int, width: int) -> bool:
    return n > 1 << max(12, width + 6)


class KdTree:
    """A query's home is the position of a point in the leaf where its search starts."""

    task_size = 4096

    def __init__(self, rows: Array, context: ExecutionContext) -> None:
        """`rows` is float64[point, column]."""
        node_count = 2 << max(0, int(np.ceil(np.log2(len(rows) / _LEAF_SIZE))))
        self.span, self.first_leaf = np.zeros((node_count, 2), np.int64), node_count // 2
        self.rows, self.point_ids = rows.copy(), np.arange(len(rows))
        self.homes = np.arange(len(rows), dtype=np.int32)
        self._nodes = _Nodes(self.rows, self.point_ids, self.span, np.zeros((node_count, 2, rows.shape[1])))
        self.span[1] = 0, len(rows)
        for level in range(min(4, node_count.bit_length() - 1)):
            context.map(lambda node: _build_nodes(self._nodes, node, node >= 8), range(1 << level, 2 << level))

    def locate_rows(self, rows: Array) -> Array:
        """Return int32[row]: each row's home."""
        return _locate_rows(self._nodes, rows)

    def search_targets(self, targets: Targets, queries: Queries, query_indices: Array, cancel_flag: Array) -> None:
        _search_targets(self._nodes, targets, queries, query_indices, cancel_flag)


@kernel
def _build_nodes(tree: _Nodes, root: int, descend: bool) -> None:
    rows, span, box = tree.rows, tree.span, tree.box
    first, count = root, 1
    while first < len(span):
        for node in range(first, first + count):
            start, end = span[node, 0], span[node, 1]
            split_column = 0
            for j in range(rows.shape[1]):
                low, high = np.inf, -np.inf
                for i in range(np.uintp(start), np.uintp(end)):
                    low = rows[i, j] if rows[i, j] < low else low
                    high = rows[i, j] if rows[i, j] > high else high
                box[node, 0, j], box[node, 1, j] = low, high
                split_column = (
                    j if high - low > box[node, 1, split_column] - box[node, 0, split_column] else split_column
                )
            if 2 * node < len(span):
                median_index = start + (end - start + 7) // 16 * 8  # registers do not straddle leaves
                _partition_rows(rows, tree.point_ids, split_column, start, end, median_index)
                span[2 * node, 0], span[2 * node, 1] = start, median_index
                span[2 * node + 1, 0], span[2 * node + 1, 1] = median_index, end
        if not descend:
            return
        first, count = 2 * first, 2 * count


@inner_kernel
def _partition_rows(rows: Array, point_ids: Array, split_column: int, start: int, end: int, median_index: int) -> None:
    """Quickselect on one column. Rows arrive in hash order, so any three are a random sample."""
    column, strict, pivot = np.uintp(split_column), True, 0.0
    while start < median_index < end:
        if strict:
            a, b, c = rows[start, column], rows[(start + end) // 2, column], rows[end - 1, column]
            pivot = max(min(a, b), min(max(a, b), c))
        write_index = np.uintp(start)
        for i in range(np.uintp(start), np.uintp(end)):  # an unconditional swap avoids a branch
            below = rows[i, column] < pivot if strict else rows[i, column] <= pivot
            for j in range(rows.shape[1]):
                rows[i, j], rows[write_index, j] = rows[write_index, j], rows[i, j]
            point_ids[i], point_ids[write_index] = point_ids[write_index], point_ids[i]
            write_index += np.uintp(below)
        boundary: Index = np.int64(write_index)
        if strict and boundary == start:  # the pivot is the minimum: partition by equality instead
            strict = False
            continue
        if median_index < boundary and not strict:
            return
        start, end = (start, boundary) if median_index < boundary else (boundary, end)
        strict = True


@kernel
def _locate_rows(tree: _Nodes, rows: Array) -> Array:
    homes = np.empty(len(rows), np.int32)
    for i in range(len(rows)):
        node = 1
        while 2 * node < len(tree.span):
            is_outside_left = False
            for j in range(rows.shape[1]):
                is_outside_left |= (rows[i, j] > tree.box[2 * node, 1, j]) & (
                    rows[i, j] >= tree.box[2 * node + 1, 0, j]
                )
            node = 2 * node + is_outside_left
        homes[i] = tree.span[node, 0]
    return homes


@kernel
def _search_targets(tree: _Nodes, targets: Targets, queries: Queries, query_indices: Array, cancel_flag: Array) -> None:
    """Run the queries `query_indices` int32[q]."""
    batch, offset = allocate_batch(queries, np.intp(LANES)), np.intp(0)
    stack, stack_distances = np.empty(_STACK_SIZE, np.uintp), np.empty((_STACK_SIZE, LANES))
    while offset < len(query_indices) and not cancel_flag[0]:
        offset, lane_count = load_batch(queries, query_indices, offset, batch)
        _traverse_tree(tree, targets, batch, queries.home[batch.query[0]], stack, stack_distances)
        store_batch(queries, batch, lane_count)


@inner_kernel
def _traverse_tree(
    tree: _Nodes, targets: Targets, batch: QueryBatch, home: int, stack: Array, stack_distances: Array
) -> None:
    """Search outwards from the leaf of `home`. `stack_distances` is float64[depth, LANES]."""
    coordinates, limit, zero = batch.panels[0], load_lanes(batch.limit, 0, 0.0), np.intp(0)
    one, node, depth, node_count = np.uintp(1), np.uintp(1), np.uintp(0), np.uintp(len(tree.span))
    while node + node < node_count:
        node += node + np.uintp(tree.span[node + node, 1] <= home)
        stack[depth] = sibling = node ^ one
        bound = _compute_box_distances(tree.box[sibling], coordinates)
        _store_node_bounds(targets, batch, sibling, bound, stack_distances[depth])
        depth += one
    stack[depth] = node
    _store_node_bounds(targets, batch, node, broadcast_scalar(0.0), stack_distances[depth])
    depth += one
    while depth:
        depth -= one
        node = stack[depth]
        if not mask_to_bits(load_lanes(stack_distances[depth], 0, 0.0) <= limit):
            continue
        left, right = node + node, node + node + one
        if left < node_count:
            a, b = (
                _compute_box_distances(tree.box[left], coordinates),
                _compute_box_distances(tree.box[right], coordinates),
            )
            first = np.uintp(reduce_sum(a - b) <= 0)  # the nearer child goes on top
            second = one - first
            stack[depth + first], stack[depth + second] = left, right
            _store_node_bounds(targets, batch, left, a, stack_distances[depth + first])
            _store_node_bounds(targets, batch, right, b, stack_distances[depth + second])
            depth += one + one
            continue
        # A leaf has at most _LEAF_SIZE + 8 points. Computing all distances first avoids most mispredictions.
        start, hit_bits = np.uintp(tree.span[node, 0]), np.uint64(0)
        for index in range(np.uintp(tree.span[node, 1]) - start):
            d, point = broadcast_scalar(0.0), start + index
            for j in range(len(coordinates)):
                difference = load_lanes(coordinates[j], 0, 0.0) - tree.rows[point, j]
                d = multiply_add(d, difference, difference)
            d = convert_to_reachability(batch, zero, d, targets.component[point], targets.floor[point])
            store_lanes(stack_distances[depth + index], 0, d)
            hit_bits |= np.uint64(mask_to_bits(d <= limit) != 0) << index
        while hit_bits:
            hit = np.uintp(trailing_zeros(hit_bits))
            hit_bits &= hit_bits - one
            d = load_lanes(stack_distances[depth + hit], 0, 0.0)
            limit = insert_candidate(batch, zero, d, targets.ids[start + hit], targets.weights[start + hit])


@inner_kernel
def _store_node_bounds(targets: Targets, batch: QueryBatch, node: Index, distances: Any, out: Array) -> None:
    component, floor = targets.node_component[node], targets.node_floor[node]
    store_lanes(out, 0, convert_to_reachability(batch, np.intp(0), distances, component, floor))


@inner_kernel
def _compute_box_distances(box: Array, coordinates: Array) -> Any:
    """box[low or high, column], coordinates[column, lane]."""
    d = broadcast_scalar(0.0)
    for j in range(len(coordinates)):
        x = load_lanes(coordinates[j], 0, 0.0)
        difference = max_lanes(max_lanes(box[0, j] - x, x - box[1, j]), 0.0)
        d = multiply_add(d, difference, difference)
    return d
