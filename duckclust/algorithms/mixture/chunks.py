"""Rows in the form that the emission kernels read.

Per-point arrays are tiled as [tile, column or component, lane], so that a tile stays in the L1 cache and loops over
its points are vectorized. Lanes past the last point are 0.
"""

import math
from typing import NamedTuple

import numpy as np

from duckclust.algorithms.mixture.layout import ColumnLayout
from duckclust.distances.blocks import widen_value
from duckclust.distances.tiles import allocate_aligned
from duckclust.runtime.arrays import Array, compute_offsets
from duckclust.runtime.jit import kernel

TILE_SIZE = 64
_MAX_CHUNK_ROWS, _MAX_CHUNK_CELLS = 8192, 1 << 18
LEVEL_TOLERANCE = 1e-13  # Relative to an item's largest magnitude: the rounding error of unscaling a row.


class Chunk(NamedTuple):
    weights: Array  # float64[tile, lane]
    scores: Array  # float64[tile, dimension, lane]: z-scores, NaN if missing
    missing_offsets: Array  # int64[tile × lane + 1]: each point's range in `missing_dimensions`
    missing_dimensions: Array  # int64[missing value], ascending within a point
    # uint8[tile, lane]: lanes by descending count of missing values, which makes the kernels' branches predictable
    missing_lanes: Array
    codes: Array  # uint32[point, item]: the index in `ColumnLayout.levels`, or their count if missing or unseen

    @property
    def point_count(self) -> int:
        return len(self.codes)


def split_chunks(point_count: int, column_count: int) -> list[slice]:
    """Return slices of nearly equal size that depend only on the shape."""
    max_rows = min(_MAX_CHUNK_ROWS, max(4 * TILE_SIZE, _MAX_CHUNK_CELLS // column_count))
    count = -(-point_count // max_rows)
    return [slice(point_count * i // count, point_count * (i + 1) // count) for i in range(count)]


def encode_chunk(layout: ColumnLayout, values: Array, weights: Array) -> Chunk:
    """Encode values[point, column] of any stored dtype."""
    tile_count = -(-len(values) // TILE_SIZE)
    scores = allocate_aligned_zeros(tile_count, layout.dimension_count, TILE_SIZE)
    codes = np.empty((len(values), len(layout.categorical_columns)), np.uint32)
    offsets, dimensions = np.zeros(tile_count * TILE_SIZE + 1, np.int64), np.empty(0, np.int64)
    lanes = np.empty((0, TILE_SIZE), np.uint8)
    if scores.size and _standardize_values(values, layout.gaussian_columns, layout.centers, 1 / layout.scales, scores):
        missing_mask = np.isnan(scores).transpose(0, 2, 1).reshape(-1, layout.dimension_count)
        missing_counts = missing_mask.sum(axis=1)
        offsets = compute_offsets(missing_counts)
        lanes = np.argsort(-missing_counts.reshape(-1, TILE_SIZE), axis=1, kind="stable").astype(np.uint8)
        dimensions = np.flatnonzero(missing_mask) % layout.dimension_count
    if codes.size:
        _encode_levels(values, layout.categorical_columns, layout.level_offsets, layout.levels, codes)
    return Chunk(pack_tiles(weights[None])[:, 0], scores, offsets, dimensions, lanes, codes)


def allocate_aligned_zeros(*shape: int) -> Array:
    """Return float64 zeros whose register loads and stores do not cross cache lines."""
    array = allocate_aligned(math.prod(shape[:-1]), shape[-1]).reshape(shape)
    array.fill(0.0)
    return array


def pack_tiles(values: Array) -> Array:
    """Convert [row, point] to float64[tile, row, lane]."""
    padded = np.zeros((len(values), -(-values.shape[1] // TILE_SIZE) * TILE_SIZE))
    padded[:, : values.shape[1]] = values
    return np.ascontiguousarray(padded.reshape(len(values), -1, TILE_SIZE).transpose(1, 0, 2))


def unpack_tiles(tiles: Array, point_count: int) -> Array:
    """Convert [tile, column, lane] to [point, column]."""
    return tiles.transpose(0, 2, 1).reshape(len(tiles) * TILE_SIZE, tiles.shape[1])[:point_count]


@kernel
def _standardize_values(values: Array, columns: Array, centers: Array, factors: Array, scores: Array) -> int:
    """Fill `Chunk.scores` from values[point, column]. Return the number of missing values."""
    missing_count = 0
    for i in range(len(values)):
        tile, lane = np.uintp(i // TILE_SIZE), np.uintp(i % TILE_SIZE)
        for j in range(len(columns)):
            score = (widen_value(values[i, np.uintp(columns[j])]) - centers[j]) * factors[j]
            scores[tile, j, lane] = score
            missing_count += np.isnan(score)
    return missing_count


@kernel
def _encode_levels(values: Array, columns: Array, level_offsets: Array, levels: Array, codes: Array) -> None:
    """Fill `Chunk.codes` from values[point, column]."""
    for j in range(len(columns)):
        column, start, stop = np.uintp(columns[j]), level_offsets[j], level_offsets[j + 1]
        first_level, max_offset = levels[start], float(stop - start - 1)
        tolerance = LEVEL_TOLERANCE * max(abs(first_level), abs(levels[stop - 1]))
        for i in range(len(values)):
            value = widen_value(values[i, column])
            offset = value - first_level  # The level's index, if the levels are consecutive integers.
            code = start + (np.int64(offset) if (offset >= 0) & (offset <= max_offset) else 0)
            if levels[np.uintp(code)] != value:
                code = len(levels)
                for index in range(start, stop):
                    if abs(levels[index] - value) <= tolerance:
                        code = index
            codes[i, j] = code
