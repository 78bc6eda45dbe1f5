"""The distance matrix as a linear operator, for iterative methods."""

import numpy as np

from duckclust.distances.points import PackedPoints
from duckclust.runtime.arrays import Array, split_range
from duckclust.runtime.context import ExecutionContext


class DistanceMatrix:
    """Row strips are cached up to the memory limit and otherwise recomputed, with identical results."""

    def __init__(self, packed: PackedPoints, context: ExecutionContext, squared: bool = False) -> None:
        point_count = len(packed.rows)
        self._packed, self._context, self._squared = packed, context, squared
        self._strip_ranges = split_range(point_count, max(64, min(256, (1 << 21) // point_count) // 8 * 8))
        self._cached_strips: dict[int, Array] = {}
        self._cached_row_count, byte_count = 0, 4 * packed.rows.nbytes
        for start, stop in self._strip_ranges:
            byte_count += 8 * (stop - start) * (point_count - start)
            self._cached_row_count = stop if context.memory.fits(2 * byte_count) else self._cached_row_count

    def __matmul__(self, vectors: Array) -> Array:
        """Compute only the upper triangle, and apply each strip also as its transpose."""

        def multiply_strip(row_range: tuple[int, int]) -> tuple[Array, Array]:
            start, stop = row_range
            strip = self._get_strip(start, stop)
            return strip @ vectors[start:], vectors[start:stop].T @ strip[:, stop - start :]

        out = np.zeros(vectors.shape)
        products = self._context.map_lazily(multiply_strip, self._strip_ranges)
        for (start, stop), (direct, mirrored) in zip(self._strip_ranges, products, strict=True):
            out[start:stop] += direct
            out[stop:] += mirrored.T
        return out

    def _get_strip(self, start: int, stop: int) -> Array:
        if start in self._cached_strips:
            return self._cached_strips[start]
        strip = self._packed.compute_strip(start, stop)
        if self._squared:
            np.square(strip, out=strip)
        np.fill_diagonal(strip, 0.0)
        if stop <= self._cached_row_count:
            self._cached_strips[start] = strip
        return strip
