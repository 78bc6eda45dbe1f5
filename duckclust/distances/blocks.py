"""The storage format of a block of points, and the kernels that decode it to float64 rows."""

from typing import NamedTuple

import numpy as np

from duckclust.runtime.arrays import Array, Index
from duckclust.runtime.jit import inner_kernel, kernel
from duckclust.simd.registers import MISSING_INT8


class Block(NamedTuple):
    """Distinct rows. A point's coordinates are (values − shift) × factor."""

    values: Array  # [point, column]: int8, float32 or float64, the narrowest lossless dtype
    shift: Array
    factor: Array
    weights: Array  # [point]: total weight of the source rows equal to the point
    row_counts: Array  # [point]: number of those rows

    @classmethod
    def from_values(cls, values: Array, weights: Array, row_counts: Array) -> Block:
        column_count = values.shape[1]
        return cls(values, np.zeros(column_count), np.ones(column_count), weights, row_counts)

    def take_rows(self, selection: slice | Array) -> Block:
        values, weights, row_counts = self.values[selection], self.weights[selection], self.row_counts[selection]
        return Block(values, self.shift, self.factor, weights, row_counts)

    def load_coordinates(self, out: Array | None = None) -> Array:
        """Return the coordinates as float64[point, column]."""
        out = np.empty(self.values.shape) if out is None else out
        _load_all_rows(self, out)
        return out


@kernel
def _load_all_rows(block: Block, out: Array) -> None:
    load_rows(block, np.intp(0), out)


@inner_kernel
def gather_rows(block: Block, indices: Array, out: Array) -> None:
    """Write the coordinates of the points at `indices` to the first rows of float64 out[row, column]."""
    for out_row in range(len(indices)):
        _load_row(block, np.uintp(indices[out_row]), out, out_row)


@inner_kernel
def load_rows(block: Block, start: int, out: Array) -> int:
    """Fill float64 out[row, column] with the points from `start` on. Return the number of rows written."""
    row_count = min(len(out), len(block.values) - start)
    for out_row in range(row_count):
        _load_row(block, np.uintp(start + out_row), out, out_row)
    return row_count


@inner_kernel
def _load_row(block: Block, i: Index, out: Array, out_row: int) -> None:
    for j in range(len(block.shift)):
        out[out_row, j] = (widen_value(block.values[i, j]) - block.shift[j]) * block.factor[j]


@inner_kernel
def widen_value(value: float) -> float:
    """Convert a stored value to float64, and MISSING_INT8 to NaN."""
    if isinstance(value, np.int8):
        return np.nan if value == MISSING_INT8 else np.float64(value)
    return np.float64(value)
