"""Sorts rows into an order determined by their content, and maps results back to source order.

A two-phase external sort with local memory access. Each chunk is sorted by group and hash. Then each
part (a group, or a hash range of a large group) gathers its run from every chunk. Both phases merge
duplicate rows. Weights are summed as integers, so the sums are exact and independent of order.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from duckclust.dataset.grouping import Grouping
from duckclust.ingest.collector import CHUNK_CELLS
from duckclust.ingest.columns import NumericColumn
from duckclust.preprocessing.rows import ASSIGNABLE, RowAssembler, RowRequirements
from duckclust.runtime.arrays import Array, compute_offsets, split_range
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.jit import copy_bytes, kernel, view_memory
from duckclust.runtime.memory import shrink_heap

# Metadata fields of a record, which is a distinct row of one chunk.
_HASH, _ROW_COUNT, _TAG, _WEIGHT = range(4)
# Between the phases, the bits of _ROW_COUNT from this one up hold the record's row index in its chunk.
# _TAG and _WEIGHT are stored only if there are labels or weights.
_ROW_INDEX_SHIFT = 32
_SCATTER_BYTES = 8 << 20  # result bytes scattered to the chunks per task


class SortInput(NamedTuple):
    """The rows to sort."""

    chunk_offsets: Array
    rows: RowAssembler
    requirements: RowRequirements
    grouping: Grouping
    weights: NumericColumn | None
    labels: Callable[[int], Array] | None  # a chunk's labels, 0-based, −1 for NULL


class RowPartition(NamedTuple):
    """Distinct rows of one group. Rows that differ in label, or in having zero weight, are distinct."""

    values: Array
    weights: Array  # in multiples of `weight_unit`
    row_counts: Array
    labels: Array | None
    weight_unit: float  # the same throughout a group


class CanonicalOrder:
    def __init__(self, source: SortInput, context: ExecutionContext) -> None:
        chunk_offsets, memory = source.chunk_offsets, context.memory
        row_count, chunks = int(chunk_offsets[-1]), range(len(chunk_offsets) - 1)
        self._chunk_offsets, self._context = chunk_offsets, context
        cell_counts = source.grouping.sizes * max(source.rows.width, 24)
        part_counts = np.where(cell_counts > CHUNK_CELLS // 8, 2 * -(-cell_counts // (2 * CHUNK_CELLS)), 1)
        self._part_offsets = compute_offsets(part_counts)
        self._record_offsets = np.zeros((int(self._part_offsets[-1]) + 1, len(chunks)), np.int32)
        self._record_indices = memory.allocate_zeros(row_count, np.int32)  # per row: its record in its chunk, or −1
        # Per part: each record's index among the part's distinct rows, in chunk order.
        self._distinct_indices: dict[int, Array] = {}
        self._field_count = _WEIGHT + 1 if source.weights else _TAG + bool(source.labels)
        weight_units = _compute_weight_units(source.weights, source.grouping)
        self._part_weight_units = (weight_units if source.weights else np.ones(len(part_counts))).repeat(part_counts)
        sorted_chunks = context.map(lambda i: self._sort_chunk(source, i, weight_units), chunks, "sorting rows")
        self.status_counts = np.sum([status_counts for status_counts, _ in sorted_chunks], axis=0)
        chunk_arrays = [arrays for _, arrays in sorted_chunks]
        addresses = np.array([[array.ctypes.data for array in arrays] for arrays in chunk_arrays])
        spilled = [(i, array) for i in chunks for array in chunk_arrays[i] if memory.is_spilled(array)]
        self.parts: list[RowPartition] = []
        part_count = len(self._record_offsets) - 1
        for start, stop in split_range(part_count, max(-(-part_count // 16), 4 * context.executor.thread_count)):
            context.report_progress("sorting rows", start / part_count)
            self.parts += context.map(lambda i: self._gather_part(source, i, addresses), range(start, stop))
            for chunk_index, array in spilled:
                memory.release(array[: self._record_offsets[stop, chunk_index]])
        if spilled:
            del sorted_chunks, chunk_arrays, spilled
            shrink_heap()

    def _sort_chunk(self, source: SortInput, chunk_index: int, weight_units: Array) -> tuple[Array, list[Array]]:
        """Returns the row count per status, and the records' metadata and values."""
        matrix, group = source.rows.pop_chunk(chunk_index), source.grouping.get_group_indices(chunk_index)
        row_status, hashes = source.requirements.classify_rows(matrix), source.rows.hash_rows(matrix)
        metadata = np.ones((len(matrix), 4), np.int64)
        tags, keep_mask = np.zeros(len(matrix), np.int64), row_status == ASSIGNABLE
        if source.labels:
            tags = 2 * source.labels(chunk_index).astype(np.int64)
            keep_mask &= tags >= 0
        if source.weights:
            metadata[:, _WEIGHT] = np.ceil(source.weights.load_chunk(chunk_index) / weight_units[group])
            tags += metadata[:, _WEIGHT] == 0
        # Tags only separate equal rows, so that the order of distinct rows does not depend on labels.
        key = (hashes >> np.uint64(1)).view(np.int64) ^ tags
        metadata[:, _HASH], metadata[:, _TAG] = key, tags
        part = self._part_offsets[group] + ((key >> 32) * np.diff(self._part_offsets)[group] >> 31)
        order = np.argsort(key)
        order = order if keep_mask.all() else order[keep_mask[order]]
        if len(self._part_offsets) > 2:
            group_dtype = np.uint16 if len(self._part_offsets) <= 1 << 16 else np.int32  # a radix sort
            order = order[np.argsort(group[order].astype(group_dtype), kind="stable")]
        row_slice = slice(self._chunk_offsets[chunk_index], self._chunk_offsets[chunk_index + 1])
        self._record_indices[row_slice] = -1
        merged = np.empty((len(order), 4), np.int64)
        first_indices = _merge_duplicates(matrix, metadata, order, part[order], self._record_indices[row_slice], merged)
        part_sizes = np.bincount(part[first_indices], minlength=len(self._record_offsets) - 1)
        self._record_offsets[1:, chunk_index] = part_sizes.cumsum()
        matrix, first_indices = self._store_chunk(matrix, first_indices)
        merged = merged[: len(first_indices)].take(range(self._field_count), axis=1)
        merged[:, _ROW_COUNT] += first_indices << _ROW_INDEX_SHIFT
        return np.bincount(row_status, minlength=3), [self._context.memory.retain(merged), matrix]

    def _store_chunk(self, matrix: Array, records: Array) -> tuple[Array, Array]:
        """The stored matrix, and each record's row index in it.

        A spilled matrix is reordered by record. In memory, reordering would only cost a copy.
        """
        memory = self._context.memory
        if 2 * len(records) >= len(matrix) and memory.can_retain(matrix):
            matrix = memory.retain(matrix)
            if not memory.is_spilled(matrix):  # Another thread may have used the budget.
                return matrix, records
        ordered = matrix.take(records, axis=0)
        if memory.is_spilled(matrix):
            matrix[: len(records)] = ordered
        return matrix if memory.is_spilled(matrix) else memory.retain(ordered), np.arange(len(records))

    def _gather_part(self, source: SortInput, part_index: int, addresses: Array) -> RowPartition:
        (start, stop), memory = self._record_offsets[part_index : part_index + 2], self._context.memory
        record_count, row_bytes = int((stop - start).sum()), source.rows.width * np.dtype(source.rows.dtype).itemsize
        metadata, row_addresses = np.empty((record_count, 4), np.int64), np.empty(record_count, np.int64)
        _read_metadata(addresses, self._field_count, row_bytes, start, stop, metadata, row_addresses)
        order = np.argsort(metadata[:, _HASH])
        metadata = metadata.take(order, axis=0)
        values = np.empty((record_count, source.rows.width), source.rows.dtype)
        distinct_indices = np.empty(record_count, np.int32)
        _copy_rows(row_addresses.take(order), values)
        first_indices = _merge_duplicates(
            values, metadata, np.arange(record_count), np.zeros(record_count, np.int64), distinct_indices, metadata
        )
        record_to_distinct = np.empty(record_count, np.int32)
        record_to_distinct[order] = distinct_indices
        self._distinct_indices[part_index] = memory.retain(record_to_distinct)
        metadata = metadata[: len(first_indices)]
        return RowPartition(
            memory.retain(values if len(first_indices) == record_count else values.take(first_indices, axis=0)),
            memory.retain(metadata[:, _WEIGHT].astype(np.float64)),
            memory.retain(metadata[:, _ROW_COUNT].copy()),
            memory.retain((metadata[:, _TAG] >> 1).astype(np.int32)) if source.labels else None,
            float(self._part_weight_units[part_index]),
        )

    def get_group_parts(self, group: int) -> dict[int, RowPartition]:
        return {part_index: self.parts[part_index] for part_index in range(*self._part_offsets[group : group + 2])}

    def scatter_to_rows(self, by_part: dict[int, Callable[[], Array]], template: Array, fill_value: Any) -> Array:
        """Expand one value per distinct row of the parts in `by_part` to one value per source row."""
        chunk_offsets, context = self._chunk_offsets, self._context
        out = context.memory.allocate_zeros((int(chunk_offsets[-1]), *template.shape[1:]), template.dtype)

        def expand_to_records(part_index: int) -> Array:
            if part_index in by_part:
                values = by_part[part_index]().astype(template.dtype, copy=False)
                return values.take(self._distinct_indices[part_index], axis=0)
            return np.full((len(self._distinct_indices[part_index]), *template.shape[1:]), fill_value, template.dtype)

        def scatter_parts(span: tuple[int, int]) -> None:
            values = [expand_to_records(part_index) for part_index in range(*span)]
            addresses = np.array([array.ctypes.data for array in values])
            record_offsets = self._record_offsets[span[0] : span[1] + 1]
            _scatter_records(addresses, record_offsets, chunk_offsets, out.ctypes.data, out.strides[0])

        def restore_row_order(chunk_index: int) -> None:
            row_slice = slice(chunk_offsets[chunk_index], chunk_offsets[chunk_index + 1])
            record_indices = self._record_indices[row_slice]
            out[row_slice] = out[row_slice].take(record_indices, axis=0)
            out[row_slice][record_indices < 0] = fill_value

        # Batch the parts: each access to a spilled chunk costs a page fault.
        part_count = len(self._distinct_indices)
        context.map(
            scatter_parts,
            split_range(part_count, max(1, min(part_count // 8, part_count * _SCATTER_BYTES // max(out.nbytes, 1)))),
        )
        context.map(restore_row_order, range(len(chunk_offsets) - 1))
        return out


def _compute_weight_units(weights: NumericColumn | None, grouping: Grouping) -> Array:
    """For each group, the smallest power of two in which its total weight fits 62 bits."""
    max_weights = np.zeros(len(grouping.sizes))
    if weights:
        for chunk_index in range(len(weights.chunks)):
            np.maximum.at(max_weights, grouping.get_group_indices(chunk_index), weights.load_chunk(chunk_index))
    return np.ldexp(1.0, np.maximum(np.frexp(max_weights * grouping.sizes)[1] - 62, -1074))


@kernel
def _scatter_records(addresses: Array, record_offsets: Array, chunk_offsets: Array, out: int, row_bytes: int) -> None:
    """Copy each part's records from `addresses`, int64[parts], to their chunks at address `out`.

    `record_offsets` is int32[parts + 1, chunks].
    """
    for chunk_index in range(record_offsets.shape[1]):
        for part_index in range(len(addresses)):
            length = (record_offsets[part_index + 1, chunk_index] - record_offsets[part_index, chunk_index]) * row_bytes
            copy_bytes(
                out + (chunk_offsets[chunk_index] + record_offsets[part_index, chunk_index]) * row_bytes,
                addresses[part_index],
                length,
            )
            addresses[part_index] += length


@kernel
def _read_metadata(
    addresses: Array, field_count: int, row_bytes: int, start: Array, stop: Array, metadata: Array, row_addresses: Array
) -> None:
    """Fill `metadata`, int64[records, 4], and `row_addresses` from records start[c]:stop[c] of each chunk c.

    `addresses` is int64[chunks, 2]: each chunk's metadata and values.
    """
    out_index = 0
    for chunk_index in range(len(start)):
        words = view_memory(addresses[chunk_index, 0], stop[chunk_index] * field_count, np.int64)
        for i in range(start[chunk_index] * field_count, len(words), field_count):
            row_index, row_count = (
                words[i + _ROW_COUNT] >> _ROW_INDEX_SHIFT,
                words[i + _ROW_COUNT] & (1 << _ROW_INDEX_SHIFT) - 1,
            )
            metadata[out_index, _HASH], metadata[out_index, _ROW_COUNT] = words[i + _HASH], row_count
            metadata[out_index, _TAG] = words[i + _TAG] if field_count > _TAG else 0
            metadata[out_index, _WEIGHT] = words[i + _WEIGHT] if field_count > _WEIGHT else row_count
            row_addresses[out_index] = addresses[chunk_index, 1] + row_index * row_bytes
            out_index += 1


@kernel
def _copy_rows(row_addresses: Array, out: Array) -> None:
    row_bytes = out.shape[1] * out.itemsize
    for i in range(len(out)):
        copy_bytes(np.intp(out.ctypes.data) + i * row_bytes, row_addresses[i], row_bytes)


@kernel
def _merge_duplicates(
    values: Array, metadata: Array, order: Array, parts: Array, distinct_indices: Array, out: Array
) -> Array:
    """Merge rows of `values` that are equal and adjacent in `order`, and return the first index of each run.

    `out`, int64[rows, 4], receives the merged `metadata`, and `distinct_indices` each row's index in `out`.
    """
    first_indices, distinct_count = np.empty(len(order), np.int64), 0
    for position in range(len(order)):
        i = np.uintp(order[position])
        is_duplicate = position > 0 and out[distinct_count - 1, _HASH] == metadata[i, _HASH]
        if is_duplicate:
            is_duplicate = parts[position] == parts[position - 1] and out[distinct_count - 1, _TAG] == metadata[i, _TAG]
            previous_index = np.uintp(first_indices[distinct_count - 1])
            for j in range(values.shape[1]):
                a, b = values[i, j], values[previous_index, j]
                is_duplicate &= (a == b) | ((a != a) & (b != b))
        if is_duplicate:
            out[distinct_count - 1, _WEIGHT] += metadata[i, _WEIGHT]
            out[distinct_count - 1, _ROW_COUNT] += metadata[i, _ROW_COUNT]
        else:
            first_indices[distinct_count] = i
            for j in range(_WEIGHT + 1):
                out[distinct_count, j] = metadata[i, j]
            distinct_count += 1
        distinct_indices[i] = distinct_count - 1
    return first_indices[:distinct_count]
