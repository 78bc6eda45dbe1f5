"""One chunk's numbers as [row, column] matrices, in the narrowest types that lose nothing."""

import mmap
from typing import NamedTuple

import numpy as np

from duckclust.ingest.buffers import STORAGE_KIND, ColumnBuffers, copy_columns, inspect_columns
from duckclust.runtime.arrays import Array
from duckclust.runtime.jit import inner_kernel, kernel
from duckclust.runtime.memory import MemoryBudget
from duckclust.simd.lanes import LANES
from duckclust.simd.registers import load_lanes, store_lanes

STORAGE_DTYPES = np.int8, np.float32, np.float64


class ColumnChunk(NamedTuple):
    """One column of `matrix`, or all of them for a vector. Columns read together share a matrix."""

    matrix: Array  # [row, column], in the narrowest type that holds all its columns
    column_index: int | None
    storage_kind: int  # index of the narrowest of STORAGE_DTYPES that holds this column
    observed_count: int
    min_value: float = np.inf  # of the observed values, in this chunk or in its whole column
    max_value: float = -np.inf

    @property
    def values(self) -> Array:
        return self.matrix if self.column_index is None else self.matrix[:, self.column_index]


class ChunkMatrixBuilder:
    """Filled one batch at a time. If most columns fit int8, they get a separate matrix.

    Each batch is copied on arrival, while it is in the CPU cache, so that DuckDB can reuse its memory.
    """

    def __init__(self, row_capacity: int, storage_kinds: Array) -> None:
        """`storage_kinds` holds each column's minimum kind. Builders share it, so that few must reallocate."""
        self._row_capacity, self._storage_kinds, self._row_count = row_capacity, storage_kinds, 0
        self._column_statistics = np.tile([0, 0, np.inf, -np.inf], (len(storage_kinds), 1))
        self._matrices: list[tuple[Array, Array]] = []  # (matrix, column indices)

    def add_batch(self, buffers: ColumnBuffers, out_row: int) -> None:
        if inspect_columns(*buffers, self._column_statistics) or not self._matrices:
            self._update_layout()
        for matrix, columns in self._matrices:
            copy_columns(*buffers, columns, matrix, out_row)
        self._row_count = max(self._row_count, out_row + buffers.row_count)

    def preallocate_copy(self) -> ChunkMatrixBuilder:
        """An empty builder with the same layout. Its pages are faulted in here, off the reading thread."""
        builder = ChunkMatrixBuilder(self._row_capacity, self._storage_kinds)
        builder._matrices = [(np.empty_like(matrix), columns) for matrix, columns in self._matrices]
        for matrix, _ in builder._matrices:
            matrix.reshape(-1)[:: mmap.PAGESIZE // matrix.itemsize] = 0
        return builder

    def build_chunks(self, memory: MemoryBudget) -> list[ColumnChunk]:
        """One chunk per column."""
        column_statistics, chunks = self._column_statistics.tolist(), {}
        for matrix, columns in self._matrices:
            matrix.resize((self._row_count, len(columns)), refcheck=False)
            matrix = memory.retain(matrix)
            for column_index, j in enumerate(columns.tolist()):
                kind, observed_count, *value_range = column_statistics[j]
                chunks[j] = ColumnChunk(matrix, column_index, int(kind), int(observed_count), *value_range)
        return [chunks[j] for j in range(len(column_statistics))]

    def _update_layout(self) -> None:
        kinds = np.maximum(self._storage_kinds, self._column_statistics[:, STORAGE_KIND], out=self._storage_kinds)
        int8_columns, float_columns = np.flatnonzero(kinds == 0), np.flatnonzero(kinds)
        should_split = len(int8_columns) > len(float_columns) > 0
        column_groups = [int8_columns, float_columns] if should_split else [np.arange(len(kinds))]
        layout = [(STORAGE_DTYPES[int(kinds[columns].max())], columns) for columns in column_groups]
        old_matrices = self._matrices
        old_shapes = [(matrix.dtype, len(indices)) for matrix, indices in old_matrices]
        if old_shapes == [(dtype, len(indices)) for dtype, indices in layout]:
            return
        self._matrices = [(np.empty((self._row_capacity, len(indices)), dtype), indices) for dtype, indices in layout]
        for matrix, columns in self._matrices:
            for source, old_columns in old_matrices:
                _, sources, targets = np.intersect1d(old_columns, columns, return_indices=True)
                if len(sources):
                    copy_matrix_columns(source, sources.tolist(), matrix[: self._row_count], targets.tolist())


def make_column_chunk(values: Array, memory: MemoryBudget) -> ColumnChunk:
    """The chunk for a float column [rows] or a vector column [rows, elements]."""
    values = np.ascontiguousarray(values)
    builder = ChunkMatrixBuilder(values.size, np.zeros(1))
    builder.add_batch(ColumnBuffers.from_floats(values), 0)
    [chunk] = builder.build_chunks(memory)
    if values.ndim == 1:
        return chunk
    return chunk._replace(matrix=chunk.matrix.reshape(values.shape), column_index=None)


def copy_matrix_columns(matrix: Array, sources: list[int], out: Array, targets: list[int]) -> None:
    """out[:, targets] = matrix[:len(out), sources], preserving missing values."""
    _copy_column_runs(matrix, _find_column_runs(sources, targets), out)


def _find_column_runs(sources: list[int], targets: list[int]) -> Array:
    """int64[runs, 3]: (first source, first target, length) of columns that are consecutive on both sides."""
    runs: list[list[int]] = []
    for source, target in zip(sources, targets, strict=True):
        if runs and source - runs[-1][0] == target - runs[-1][1] == runs[-1][2]:
            runs[-1][2] += 1
        else:
            runs.append([source, target, 1])
    return np.array(runs, np.int64).reshape(-1, 3)


@kernel
def _copy_column_runs(matrix: Array, runs: Array, out: Array) -> None:
    _copy_runs(matrix, runs, out)


@inner_kernel
def _copy_runs(matrix: Array, runs: Array, out: Array) -> None:
    for i in range(len(out)):
        for run in runs:
            source, target = matrix[i, run[0] : run[0] + run[2]], out[i, run[1] : run[1] + run[2]]
            for j in range(0, len(source), LANES):
                store_lanes(target, j, load_lanes(source, j, 0.0))
