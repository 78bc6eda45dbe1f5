"""The input of a clustering method: distinct rows in canonical order, and their metric.

Points are ordered by a hash of their values, so the order is independent of the source order and any contiguous
range is a random sample. Block boundaries depend only on the data, so a method that merges block results in order
is bitwise reproducible for any thread count.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from duckclust.distances.blocks import Block, load_rows
from duckclust.distances.codegen import TIE_TOLERANCE_INDEX
from duckclust.distances.metrics import make_distance_kernel
from duckclust.distances.tiles import DistanceKernel, fill_distances, pack_panels, pad_to_lanes
from duckclust.runtime.arrays import Array, argsort_rows, compute_offsets, compute_sort_keys, concatenate_arrays
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.jit import inner_kernel, kernel
from duckclust.runtime.memory import release_mapped_pages
from duckclust.simd.lanes import LANES
from duckclust.simd.registers import broadcast_scalar, load_lanes, min_lanes, select_lanes, store_lanes

BATCH_SIZE = 64  # rows per call of a distance kernel
TIE_TOLERANCE = 1e-12  # relative difference below which two distances tie


class PackedPoints(NamedTuple):
    """Points in memory as rows[point, column] and panels[panel, column, lane], for pairwise methods."""

    distance_kernel: DistanceKernel
    rows: Array
    panels: Array
    weights: Array

    @classmethod
    def from_rows(cls, distance_kernel: DistanceKernel, rows: Array, weights: Array) -> PackedPoints:
        return cls(distance_kernel, rows, pack_panels(rows), weights)

    def take_rows(self, indices: Array) -> PackedPoints:
        return PackedPoints.from_rows(self.distance_kernel, self.rows[indices], self.weights[indices])

    def compute_strip(self, start: int, stop: int) -> Array:
        """Return the distances from points [start, stop) to all points from `start` on."""
        first_panel, lane_offset = divmod(start, LANES)
        column_count = len(self.rows) - start
        out = np.empty((stop - start, pad_to_lanes(lane_offset + column_count)))
        fill_distances(self.distance_kernel, self.rows[start:stop], self.panels[first_panel:], out)
        return out[:, lane_offset : lane_offset + column_count]


class SortedCenters(NamedTuple):
    """Centers in lexicographic order, so that ties go to the smallest. `order` holds their original indices."""

    order: Array
    rows: Array

    @classmethod
    def from_rows(cls, sort_rows: Array, rows: Array) -> SortedCenters:
        order = argsort_rows(sort_rows).astype(np.int32)
        return cls(order, rows[order])


@dataclass(frozen=True)
class Points:
    blocks: list[Block]
    distance_kernel: DistanceKernel
    metric: str
    formula: str
    has_missing: bool
    weight_unit: float = 1.0  # The source weight that a weight of 1 stands for.

    @cached_property
    def starts(self) -> Array:
        return compute_offsets([len(block.values) for block in self.blocks])

    @cached_property
    def block_slices(self) -> list[tuple[Block, slice]]:
        """Each block, with its slice of a per-point array."""
        boundaries = self.starts.tolist()
        return [(block, slice(boundaries[i], boundaries[i + 1])) for i, block in enumerate(self.blocks)]

    @property
    def point_count(self) -> int:
        return int(self.starts[-1])

    @property
    def column_count(self) -> int:
        return len(self.blocks[0].shift)

    @cached_property
    def weights(self) -> Array:
        return concatenate_arrays([block.weights for block in self.blocks])

    @cached_property
    def row_counts(self) -> Array:
        """The number of source rows equal to each point."""
        return concatenate_arrays([block.row_counts for block in self.blocks])

    @property
    def is_euclidean(self) -> bool:
        """Whether the formula is Euclidean and no value is missing."""
        return self.formula == "euclidean" and not self.has_missing

    @property
    def zero_tolerance(self) -> float:
        """The largest distance that is rounding error. Parallel rows normalize to different bits."""
        return 1e-22 if self.formula == "sphere" else 0.0

    def replace_formula(self, formula: str) -> Points:
        return replace(
            self, distance_kernel=make_distance_kernel(formula, self.has_missing, self.column_count), formula=formula
        )

    def replace_rows(self, rows: Array, weights: Array, row_counts: Array | None = None) -> Points:
        """Return points with the given rows and the same metric."""
        row_counts = np.ones(len(rows), np.int64) if row_counts is None else row_counts
        return replace(self, blocks=split_blocks([Block.from_values(rows, weights, row_counts)]))

    def take_rows(self, indices: Array, weights: Array | None = None) -> Points:
        """Return the points at ascending `indices` in their stored dtype, optionally with new `weights`."""
        boundaries = np.searchsorted(indices, self.starts)
        parts = []
        for i, block in enumerate(self.blocks):
            parts.append(block.take_rows(indices[boundaries[i] : boundaries[i + 1]] - self.starts[i]))
            release_mapped_pages()
        merged = parts[0]._replace(
            values=concatenate_arrays([part.values for part in parts]),
            weights=concatenate_arrays([part.weights for part in parts]) if weights is None else weights,
            row_counts=concatenate_arrays([part.row_counts for part in parts]),
        )
        return replace(self, blocks=split_blocks([merged]))

    def load_coordinates(self, indices: Array) -> Array:
        """Return float64[len(indices), column] coordinates. Intended for a few points."""
        out = np.empty((len(indices), self.column_count))
        block_indices = np.searchsorted(self.starts, indices, "right") - 1
        for i in set(block_indices.tolist()):
            out[block_indices == i] = (
                self.blocks[i].take_rows(indices[block_indices == i] - self.starts[i]).load_coordinates()
            )
            release_mapped_pages()
        return out

    def pack_rows(self, context: ExecutionContext, copy_count: float = 1.0) -> PackedPoints:
        """Load all points into memory. `copy_count` is the number of such copies that the caller will hold."""
        context.memory.require(
            copy_count * self.point_count * (16 * self.column_count + 64),
            f"comparing all pairs of {self.point_count:,} rows",
            "Use kmeans or clara",
        )
        return PackedPoints.from_rows(self.distance_kernel, self.load_rows(), self.weights)

    def load_rows(self) -> Array:
        """Return float64[point, column]. The caller checks the memory budget."""
        rows = np.empty((self.point_count, self.column_count))
        for block, block_slice in self.block_slices:
            block.load_coordinates(rows[block_slice])
            release_mapped_pages()
        return rows

    def find_nearest(self, centers: Array, context: ExecutionContext) -> tuple[Array, Array]:
        """Return the index of each point's nearest center, and the distance to it."""
        sorted_centers = SortedCenters.from_rows(centers, centers)
        labels, distances = (
            context.memory.allocate_zeros(self.point_count, np.int32),
            context.memory.allocate_zeros(self.point_count, np.float64),
        )

        def assign_points(block_and_slice: tuple[Block, slice]) -> None:
            block, block_slice = block_and_slice
            assign_block(
                self.distance_kernel,
                block,
                sorted_centers,
                labels[block_slice],
                distances[block_slice],
                context.cancellation.flag,
            )

        context.map(assign_points, self.block_slices, "assigning rows")
        return labels, distances

    def find_identical_or_nearest(self, rows: Array, context: ExecutionContext) -> tuple[Array, Array]:
        """Like `find_nearest`, but an identical row takes precedence over other rows at distance 0."""
        labels, distances = self.find_nearest(rows, context)
        keys = compute_sort_keys(rows)
        order = keys.argsort(kind="stable")

        def match_block(block_and_slice: tuple[Block, slice]) -> None:
            block, block_slice = block_and_slice
            block_keys = compute_sort_keys(block.load_coordinates())
            candidates = order.take(keys.searchsorted(block_keys, sorter=order), mode="clip")
            labels[block_slice] = np.where(keys[candidates] == block_keys, candidates, labels[block_slice])

        context.map(match_block, self.block_slices)
        return labels, distances

    def compute_cost(self, centers: Array, context: ExecutionContext) -> float:
        """Return Σ weight × distance to the nearest center, without allocating per-point arrays."""
        sorted_centers = SortedCenters.from_rows(centers, centers)

        def compute_block_cost(block: Block) -> float:
            labels, distances = np.empty(len(block.weights), np.int32), np.empty(len(block.weights))
            assign_block(self.distance_kernel, block, sorted_centers, labels, distances, context.cancellation.flag)
            return float((block.weights * distances).sum())

        return sum(context.map(compute_block_cost, self.blocks, "comparing starts"))


def split_blocks(blocks: list[Block]) -> list[Block]:
    """Split `blocks` into blocks small enough to distribute across threads."""
    max_block_size = max(4096, sum(len(block.values) for block in blocks) // 24)
    result = []
    for block in blocks:
        point_count = len(block.values)
        part_count = -(-point_count // max_block_size)
        result += [
            block.take_rows(slice(point_count * i // part_count, point_count * (i + 1) // part_count))
            for i in range(part_count)
        ]
    return result or blocks[:1]


@kernel
def assign_block(
    distance_kernel: DistanceKernel,
    block: Block,
    centers: SortedCenters,
    labels: Array,
    distances: Array,
    cancel_flag: Array,
) -> None:
    """Write each point's nearest center to int32 labels[point], and the distance to float64 distances[point]."""
    rows, tile = np.empty((BATCH_SIZE, len(block.shift))), np.empty((len(centers.order), BATCH_SIZE))
    for start in range(0, len(labels), BATCH_SIZE):
        if cancel_flag[0]:
            return
        stop = start + load_rows(block, start, rows)
        assign_packed(
            distance_kernel, pack_panels(rows[: stop - start]), centers, labels[start:stop], distances[start:stop], tile
        )


@inner_kernel
def assign_packed(
    distance_kernel: DistanceKernel, panels: Array, centers: SortedCenters, labels: Array, distances: Array, tile: Array
) -> None:
    """Like `assign_block`, for one batch of panels[panel, column, lane]. tile[center, point] is scratch."""
    center_count, tolerance = len(centers.order), distance_kernel.params[TIE_TOLERANCE_INDEX]
    fill_distances(distance_kernel, centers.rows, panels, tile)
    for offset in range(0, len(labels), LANES):
        min_distance, nearest_label = broadcast_scalar(np.inf), broadcast_scalar(centers.order[0])
        for c in range(center_count):
            min_distance = min_lanes(load_lanes(tile[c], offset, np.inf), min_distance)
        limit = min_distance * (1.0 + TIE_TOLERANCE) + tolerance
        for c in range(center_count - 1, -1, -1):
            nearest_label = select_lanes(load_lanes(tile[c], offset, np.inf) <= limit, centers.order[c], nearest_label)
        store_lanes(labels, offset, nearest_label)
        store_lanes(distances, offset, min_distance)
