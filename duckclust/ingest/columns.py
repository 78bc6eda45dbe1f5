"""Column storage between reading and fitting, split into chunks of rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from duckclust.ingest.chunk_matrix import ColumnChunk, make_column_chunk
from duckclust.runtime.arrays import Array
from duckclust.runtime.memory import MemoryBudget
from duckclust.simd.registers import MISSING_INT8


def widen_values(values: Array, dtype: Any = np.float64) -> Array:
    """Convert stored values to floats, with NaN for MISSING_INT8."""
    if values.dtype == np.int8:
        return np.where(values == MISSING_INT8, dtype(np.nan), values)
    return values.astype(dtype, copy=False)


@dataclass
class NumericColumn:
    chunks: list[ColumnChunk]
    masked_codes: tuple[float, ...] = ()  # The missing codes that occurred, and are now missing values.

    @property
    def value_range(self) -> tuple[float, float]:
        """The minimum and maximum, or (inf, −inf) without values. It reads no rows."""
        return min(chunk.min_value for chunk in self.chunks), max(chunk.max_value for chunk in self.chunks)

    @property
    def fits_int8(self) -> bool:
        return not any(chunk.storage_kind for chunk in self.chunks)

    @property
    def observed_count(self) -> int:
        return sum(chunk.observed_count for chunk in self.chunks)

    def load_chunk(self, chunk_index: int) -> Array:
        return widen_values(self.chunks[chunk_index].values)

    @property
    def all_values(self) -> Array:
        return np.concatenate([self.load_chunk(chunk_index) for chunk_index in range(len(self.chunks))])

    def list_distinct_values(self, max_count: int) -> list[float] | None:
        """The observed values in ascending order, or None if there are more than `max_count`."""
        distinct: set[float] = set()
        for chunk in self.chunks:
            values = widen_values(pc.unique(pa.array(np.ascontiguousarray(chunk.values))).to_numpy())
            distinct.update(values[~np.isnan(values)][: max_count + 1].tolist())
            if len(distinct) > max_count:
                return None
        return sorted(distinct)


class DictionaryChunk(NamedTuple):
    codes: Array  # −1 for NULL
    dictionary: pa.Array

    @classmethod
    def from_array(cls, values: pa.Array, memory: MemoryBudget) -> DictionaryChunk:
        if not pa.types.is_primitive(values.type):  # DuckDB's settings choose among string types
            values = values.cast(pa.large_string())
        encoded = pc.dictionary_encode(values)
        codes = (encoded.indices.fill_null(-1) if values.null_count else encoded.indices).to_numpy()
        codes = codes.astype(np.int8 if len(encoded.dictionary) < 128 else np.int32)
        dictionary = encoded.dictionary
        # Free text makes a dictionary as large as its column, so it counts against the budget.
        buffers = [
            buffer and pa.py_buffer(memory.retain(np.frombuffer(buffer, np.uint8).copy()))
            for buffer in dictionary.buffers()
        ]
        return cls(memory.retain(codes), pa.Array.from_buffers(dictionary.type, len(dictionary), buffers))

    def map_codes(self, lookup_table: Array, null_value: Any) -> Array:
        """Each row's entry in `lookup_table`, which is indexed like the dictionary."""
        return np.append(lookup_table, null_value).take(self.codes)


@dataclass
class DictionaryColumn:
    """Values of one type, with a separate dictionary per chunk."""

    chunks: list[DictionaryChunk]

    @cached_property
    def distinct_values(self) -> pa.Array:
        """Without NULL, in an order that depends on the rows'."""
        return pc.unique(pa.chunked_array([chunk.dictionary for chunk in self.chunks]))

    @cached_property
    def levels(self) -> pa.Array:
        """The distinct non-NULL values, in ascending order."""
        return self.distinct_values.take(pc.sort_indices(self.distinct_values))

    @cached_property
    def _level_indices(self) -> list[Array]:
        dictionary = pa.chunked_array([chunk.dictionary for chunk in self.chunks])
        level_indices = pc.index_in(dictionary, self.levels).to_numpy()
        return np.split(level_indices, np.cumsum([len(chunk.dictionary) for chunk in self.chunks])[:-1])

    def get_codes(self, chunk_index: int) -> Array:
        """Each row's index in `levels`, or −1 for NULL."""
        return self.chunks[chunk_index].map_codes(self._level_indices[chunk_index], -1)

    def decode_values(self) -> pa.Array:
        """The decoded values of all chunks."""
        return pa.concat_arrays(
            [chunk.dictionary.take(pa.array(chunk.codes, mask=chunk.codes < 0)) for chunk in self.chunks]
        )

    def merge_levels(self, classes: Array) -> DictionaryColumn:
        """Replaces each level by the first level that has the same entry in `classes`."""
        _, first_indices, inverse = np.unique(classes, return_index=True, return_inverse=True)
        if len(first_indices) == len(classes):
            return self
        representatives = self.levels.take(first_indices[inverse])
        return DictionaryColumn(
            [
                DictionaryChunk(chunk.codes, representatives.take(indices))
                for chunk, indices in zip(self.chunks, self._level_indices, strict=True)
            ]
        )

    def map_levels(self, level_values: Array, memory: MemoryBudget) -> NumericColumn:
        """Replace level i by level_values[i]: a number, or a row of numbers that are missing together."""
        # Every level occurs, so this small table has the column's storage kind and range. Its last row is for NULL.
        values = np.concatenate([level_values, np.full((1, *level_values.shape[1:]), np.nan)])
        table, missing_mask = make_column_chunk(values, memory), np.isnan(values).reshape(len(values), -1)[:, 0]
        has_missing_levels, chunks = missing_mask[:-1].any(), []
        for chunk, level_indices in zip(self.chunks, self._level_indices, strict=True):
            indices = np.append(level_indices, -1)
            matrix = memory.retain(table.matrix[indices].take(chunk.codes, axis=0))
            row_mask = missing_mask[indices].take(chunk.codes) if has_missing_levels else chunk.codes < 0
            observed_count = matrix.size - int(np.count_nonzero(row_mask)) * matrix.shape[1]
            chunks.append(table._replace(matrix=matrix, observed_count=observed_count))
        return NumericColumn(chunks)


def encode_dictionary(numbers: NumericColumn, memory: MemoryBudget) -> DictionaryColumn:
    chunks = (numbers.load_chunk(chunk_index) + 0.0 for chunk_index in range(len(numbers.chunks)))
    return DictionaryColumn(
        [DictionaryChunk.from_array(pa.array(values, mask=np.isnan(values)), memory) for values in chunks]
    )
