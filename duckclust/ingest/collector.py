"""Collects the batches that DuckDB sends, on several threads and in any order, into chunks."""

import threading
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from duckclust.ingest.buffers import ColumnBuffers, get_type_codes
from duckclust.ingest.chunk_matrix import ChunkMatrixBuilder, ColumnChunk, make_column_chunk
from duckclust.ingest.columns import DictionaryChunk, DictionaryColumn, NumericColumn
from duckclust.runtime.arrays import Array, compute_offsets
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import ClusterError
from duckclust.schema.fields import Schema
from duckclust.schema.transfer import Batch, TransferPlan

CHUNK_CELLS = 1 << 22
_MAX_CHUNK_ROWS = 1 << 17


@dataclass
class Table:
    """The columns that were sent, in the source's row order."""

    schema: Schema
    chunk_sizes: list[int]
    numbers: dict[str, NumericColumn]  # scalars and vectors
    texts: dict[str, DictionaryColumn]
    keys: dict[str, DictionaryColumn]
    collation_hashes: dict[str, DictionaryColumn]

    @property
    def row_count(self) -> int:
        return sum(self.chunk_sizes)

    @property
    def chunk_offsets(self) -> Array:
        return compute_offsets(self.chunk_sizes)


@dataclass
class _OpenChunk:
    numbers: ChunkMatrixBuilder
    others: dict[int, pa.StructArray]  # by first row


class BatchCollector:
    def __init__(self, schema: Schema, plan: TransferPlan, context: ExecutionContext) -> None:
        self._schema, self._plan, self._context, self._memory = schema, plan, context, context.memory
        self._lock = threading.Lock()
        self._rows_per_chunk = 0  # in a full chunk
        self._type_codes, self._storage_kinds = np.empty(0, np.int64), np.zeros(len(plan.numbers))
        self._open_chunks: dict[int, _OpenChunk] = {}
        self._spare_builders: list[ChunkMatrixBuilder] = []
        self._chunk_sizes: dict[int, int] = {}
        self._closed_chunks: dict[int, list[Any]] = {}

    def add_batch(self, batch: Batch) -> None:
        full_chunks, start, row_count = [], 0, len(batch.others)
        with self._lock:
            self._rows_per_chunk = self._rows_per_chunk or self._choose_chunk_rows(batch)
            while start < row_count:
                chunk_index, row_offset = divmod(batch.first_row + start, self._rows_per_chunk)
                stop = min(row_count, start + self._rows_per_chunk - row_offset)
                if chunk_index not in self._open_chunks:
                    builder = (
                        self._spare_builders.pop()
                        if self._spare_builders
                        else ChunkMatrixBuilder(self._rows_per_chunk, self._storage_kinds)
                    )
                    self._open_chunks[chunk_index], self._chunk_sizes[chunk_index] = _OpenChunk(builder, {}), 0
                self._append_batch(
                    batch if stop - start == row_count else batch.slice_rows(start, stop),
                    self._open_chunks[chunk_index],
                    row_offset,
                )
                self._chunk_sizes[chunk_index] += stop - start
                if self._chunk_sizes[chunk_index] == self._rows_per_chunk:
                    full_chunks.append((chunk_index, self._open_chunks.pop(chunk_index)))
                start = stop
        for chunk_index, chunk in full_chunks:
            # DuckDB reads a numbered source on one thread, which leaves the others free.
            self._context.executor.run_in_background(partial(self._close_chunk, chunk_index, chunk))

    def build_table(self) -> Table:
        self._context.executor.wait_for_background()
        while self._open_chunks:
            self._close_chunk(*self._open_chunks.popitem())
        self._spare_builders.clear()
        chunk_indices = range(len(self._chunk_sizes))
        chunks = [self._closed_chunks.pop(chunk_index) for chunk_index in chunk_indices]
        columns = ([chunk[j] for chunk in chunks] for j in range(sum(map(len, self._plan))))
        plan = self._plan
        numbers = {name: NumericColumn(next(columns)) for name in plan.numbers + plan.weights + plan.vectors}
        texts = {name: DictionaryColumn(next(columns)) for name in plan.texts}
        keys = {name: DictionaryColumn(next(columns)) for name in plan.keys}
        hashes = {name: DictionaryColumn(next(columns)) for name in plan.collation_hashes}
        return Table(
            self._schema,
            [self._chunk_sizes[chunk_index] for chunk_index in chunk_indices],
            numbers,
            texts,
            keys,
            hashes,
        )

    def _choose_chunk_rows(self, batch: Batch) -> int:
        plan = self._plan
        width = len(plan.numbers) + 4 * (len(plan.texts) + len(plan.keys))
        for j in range(len(plan.weights), len(plan.weights) + len(plan.vectors)):
            width += int(get_list_lengths(batch.others.field(j)).max()) or 256
        return min(max(1 << (CHUNK_CELLS // max(width, 1) or 1).bit_length() - 1, 512), _MAX_CHUNK_ROWS)

    def _append_batch(self, batch: Batch, chunk: _OpenChunk, row_offset: int) -> None:
        others = batch.others
        if self._plan.numbers:
            if not len(self._type_codes):
                self._type_codes = get_type_codes(batch.numbers)
            chunk.numbers.add_batch(ColumnBuffers.from_struct(batch.numbers, self._type_codes), row_offset)
            if not self._plan.vectors:  # a copy frees the batch's memory for DuckDB's next
                others = pa.concat_arrays([others])
        chunk.others[row_offset] = others

    def _close_chunk(self, chunk_index: int, chunk: _OpenChunk) -> None:
        memory = self._memory
        if self._chunk_sizes[chunk_index] == self._rows_per_chunk and not self._spare_builders:
            self._spare_builders.append(chunk.numbers.preallocate_copy())
        column_chunks: list[Any] = chunk.numbers.build_chunks(memory)
        others = pa.concat_arrays([chunk.others[row_offset] for row_offset in sorted(chunk.others)])
        columns = [others.field(j) for j in range(others.type.num_fields)]
        weight_count, vector_count = len(self._plan.weights), len(self._plan.vectors)
        column_chunks += [make_column_chunk(to_float_array(column), memory) for column in columns[:weight_count]]
        column_chunks += map(self._build_vector_chunk, columns[weight_count : weight_count + vector_count])
        column_chunks += [
            DictionaryChunk.from_array(column, memory) for column in columns[weight_count + vector_count :]
        ]
        self._closed_chunks[chunk_index] = column_chunks

    def _build_vector_chunk(self, lists: pa.Array) -> ColumnChunk:
        """Ragged lists are an error only if the column is used, so their chunk stores the min and max length."""
        lengths = get_list_lengths(lists)
        width = int(lengths.max())
        if ((lengths != width) & (lengths > 0)).any():
            return ColumnChunk(np.array([lengths[lengths > 0].min(), width]), None, 0, -1)
        return make_column_chunk(convert_lists_to_matrix(lists, width), self._memory)


def to_float_array(values: pa.Array) -> Array:
    return values.to_numpy(zero_copy_only=False)


def get_list_lengths(lists: pa.Array) -> Array:
    return pc.list_value_length(lists).fill_null(0).to_numpy()


def convert_lists_to_matrix(lists: pa.Array, width: int) -> Array:
    """Lists of length `width` as a [rows, width] matrix. A NULL or empty list is a row of NaN."""
    elements = to_float_array(lists.flatten())
    if len(elements) == len(lists) * width:
        return elements.reshape(len(lists), width)
    values = np.full((len(lists), width), np.nan)
    values[get_list_lengths(lists) > 0] = elements.reshape(-1, width)
    return values


def get_vector_width(name: str, column: NumericColumn) -> int:
    """The length of the lists in a column. NULL and empty ones are missing."""
    lengths: set[int] = set()
    for chunk in column.chunks:
        lengths.update(chunk.values.tolist() if chunk.observed_count < 0 else chunk.values.shape[1:])
    lengths.discard(0)
    if len(lengths) > 1:
        raise ClusterError(
            f"column {name} has lists of lengths {min(lengths)} and {max(lengths)}. "
            "Make all lists the same length, or leave the column out with exclude."
        )
    return max(lengths, default=0)
