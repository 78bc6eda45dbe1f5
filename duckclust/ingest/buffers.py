"""Zero-copy access to a batch's numeric columns in Arrow or NumPy memory."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from duckclust.runtime.arrays import Array
from duckclust.runtime.jit import inner_kernel, kernel, view_memory
from duckclust.simd.lanes import LANES
from duckclust.simd.registers import (
    abs_lanes,
    bits_to_mask,
    broadcast_scalar,
    load_lanes,
    mask_to_bits,
    max_lanes,
    min_lanes,
    reduce_min,
    reduce_sum,
    round_to_float32,
    round_to_integer,
    select_lanes,
    store_lanes,
)
from duckclust.simd.transpose import BLOCK_SIZE, transpose_block

_ARROW_TYPES = [pa.int32(), pa.int64(), pa.float32(), pa.float64()]
MAX_MAGNITUDE = 1e150  # Larger values can overflow a sum of squares.

STORAGE_KIND, OBSERVED_COUNT, MIN_VALUE, MAX_VALUE = range(4)  # columns of `column_statistics`
_ROW_OFFSET, _ROW_COUNT, _FIRST_ADDRESS = range(3)
_TILE_ROWS = 128  # rows whose cache lines stay resident while their columns are filled


class ColumnBuffers(NamedTuple):
    """Raw pointers, valid only while the source arrays are alive."""

    # int64[2 + 2 × columns]: row offset, row count, then each column's validity address (or 0) and data address.
    descriptor: Array
    type_codes: Array  # int64[columns], indices into _ARROW_TYPES

    @classmethod
    def from_struct(cls, struct: pa.StructArray, type_codes: Array) -> ColumnBuffers:
        buffers = struct.buffers()[-2 * len(type_codes) :]
        addresses = [0 if buffer is None else buffer.address for buffer in buffers]
        return cls(np.array([struct.offset, len(struct), *addresses], np.int64), type_codes)

    @classmethod
    def from_floats(cls, values: Array) -> ColumnBuffers:
        """A contiguous array as one column."""
        type_code = _ARROW_TYPES.index(pa.from_numpy_dtype(values.dtype))
        return cls(np.array([0, values.size, 0, values.ctypes.data], np.int64), np.array([type_code]))

    @property
    def row_count(self) -> int:
        return int(self.descriptor[_ROW_COUNT])


def get_type_codes(numbers: pa.StructArray) -> Array:
    """The same for every batch of a call."""
    return np.array([_ARROW_TYPES.index(field.type) for field in list(numbers.type)[1:]], np.int64)


@kernel
def inspect_columns(descriptor: Array, type_codes: Array, column_statistics: Array) -> bool:
    """Update `column_statistics`, float64[columns, 4], and return whether a storage kind increased.

    STORAGE_KIND is 0, 1 or 2 for int8, float32 or float64.
    """
    buffers, is_widened = ColumnBuffers(descriptor, type_codes), False
    drop_full_validity(descriptor)
    for j in range(len(column_statistics)):
        column = _get_column(buffers, j)
        min_value, max_value = _find_integer_range(view_memory(*_get_int32_span(column), np.int32))
        if -127 <= min_value <= max_value <= 127:
            kind, observed_count = 0, float(descriptor[_ROW_COUNT])
        else:
            kind, observed_count, min_value, max_value = _inspect_values(column, descriptor[_ROW_COUNT])
        is_widened |= kind > column_statistics[j, STORAGE_KIND]
        column_statistics[j, STORAGE_KIND] = max(column_statistics[j, STORAGE_KIND], float(kind))
        column_statistics[j, OBSERVED_COUNT] += observed_count
        column_statistics[j, MIN_VALUE] = min(column_statistics[j, MIN_VALUE], min_value)
        column_statistics[j, MAX_VALUE] = max(column_statistics[j, MAX_VALUE], max_value)
    return is_widened


@kernel
def copy_columns(descriptor: Array, type_codes: Array, source_indices: Array, out: Array, out_row: int) -> bool:
    """out[out_row + i, j] = row i of column source_indices[j]; undefined where that index is −1.

    Returns whether any value may be missing or above MAX_MAGNITUDE.
    """
    buffers, tile, valid_bits = (
        ColumnBuffers(descriptor, type_codes),
        np.empty((BLOCK_SIZE, _TILE_ROWS + BLOCK_SIZE), out.dtype),
        -1,
    )
    for start in range(0, descriptor[_ROW_COUNT], _TILE_ROWS):
        row_count = min(_TILE_ROWS, descriptor[_ROW_COUNT] - start)
        for end in range(BLOCK_SIZE, len(source_indices) + BLOCK_SIZE, BLOCK_SIZE):
            right = min(end, len(source_indices))
            left = right - min(BLOCK_SIZE, right)  # The last tile overlaps the previous one.
            for j in range(left, right):
                if source_indices[j] < 0:
                    continue
                column, tile_row = _get_column(buffers, source_indices[j]), tile[j - left]
                integers = view_memory(*_get_int32_span(column), np.int32)[start : start + row_count]
                for i in range(len(integers)):
                    tile_row[i] = integers[i]
                for offset in range(len(integers), row_count, LANES):
                    values = _load_values(column, start + offset)
                    valid_bits &= mask_to_bits(abs_lanes(values) <= MAX_MAGNITUDE)
                    store_lanes(tile_row, offset, values)
            transpose_block(tile, right - left, row_count, out, out_row + start, left)
    return valid_bits != (1 << LANES) - 1


@inner_kernel
def pack_columns(
    buffers: ColumnBuffers, source_indices: Array, scales: Array, start: int, panels: Array, missing_counts: Array
) -> bool:
    """Fill `panels`, float64[panels, columns, LANES], with (rows from `start` − scales[0]) × scales[1].

    Writes `missing_counts`, float64[rows]. Returns whether any value is above MAX_MAGNITUDE.
    """
    max_magnitude = broadcast_scalar(0.0)
    missing_counts.fill(0.0)
    for j in range(len(source_indices)):
        column, shift, factor = _get_column(buffers, source_indices[j]), scales[0, j], scales[1, j]
        is_always_valid = not column[2] and column[4] < 2  # integers without NULL
        for panel in range(len(panels)):
            values = _load_values(column, start + panel * LANES)
            # A constant length removes the store's bounds check.
            target = view_memory(np.intp(panels[panel, j].ctypes.data), LANES, np.float64)
            store_lanes(target, 0, (values - shift) * factor)
            if not is_always_valid:
                max_magnitude, offset = max_lanes(abs_lanes(values), max_magnitude), panel * LANES
                store_lanes(
                    missing_counts,
                    offset,
                    load_lanes(missing_counts, offset, 0.0) + select_lanes(values == values, 0.0, 1.0),
                )
    return mask_to_bits(max_magnitude > MAX_MAGNITUDE) != 0


@inner_kernel
def drop_full_validity(descriptor: Array) -> None:
    """Zero the address of each all-valid bitmap: DuckDB sends one even without NULL, and it slows reads."""
    end = descriptor[_ROW_OFFSET] + descriptor[_ROW_COUNT]
    for offset in range(_FIRST_ADDRESS, len(descriptor) if end % 64 == 0 else 0, 2):
        valid_bits = -1
        for word in view_memory(descriptor[offset], end // 64 if descriptor[offset] else 0, np.int64):
            valid_bits &= word
        descriptor[offset] = 0 if valid_bits == -1 else descriptor[offset]


@inner_kernel
def _get_column(buffers: ColumnBuffers, j: int) -> tuple[int, int, int, int, int]:
    descriptor, offset = buffers.descriptor, _FIRST_ADDRESS + 2 * j
    return (
        descriptor[_ROW_OFFSET],
        descriptor[_ROW_OFFSET] + descriptor[_ROW_COUNT],
        descriptor[offset],
        descriptor[offset + 1],
        buffers.type_codes[j],
    )


@inner_kernel
def _get_int32_span(column: tuple[int, int, int, int, int]) -> tuple[int, int]:
    """(address, count) of an int32 column without NULL, which needs no float conversion. Otherwise count is 0."""
    row_offset, end, validity, address, type_code = column
    return address + 4 * row_offset, 0 if type_code or validity else end - row_offset


@inner_kernel
def _find_integer_range(integers: Array) -> tuple[float, float]:
    """The minimum and maximum of int32[rows]. Without rows, the minimum exceeds the maximum."""
    min_value, max_value = np.int32(2**31 - 1), np.int32(-(2**31))
    for i in range(len(integers)):
        min_value = integers[i] if integers[i] < min_value else min_value
        max_value = integers[i] if integers[i] > max_value else max_value
    return float(min_value), float(max_value)


@inner_kernel
def _inspect_values(column: tuple[int, int, int, int, int], row_count: int) -> tuple[int, float, float, float]:
    """The storage kind, observed count, minimum and maximum."""
    observed_counts = max_fraction = max_float32_error = broadcast_scalar(0.0)
    minima, maxima = broadcast_scalar(np.inf), broadcast_scalar(-np.inf)
    for offset in range(0, row_count, LANES):
        values = _load_values(column, offset)
        observed_counts += select_lanes(values == values, 1.0, 0.0)
        minima, maxima = min_lanes(values, minima), max_lanes(values, maxima)
        max_fraction = max_lanes(abs_lanes(values - round_to_integer(values)), max_fraction)
        max_float32_error = max_lanes(abs_lanes(values - round_to_float32(values)), max_float32_error)
    min_value, max_value = reduce_min(minima), -reduce_min(0.0 - maxima)
    exceeds_int8 = min_value < -127 or max_value > 127 or mask_to_bits(max_fraction > 0.0) != 0
    kind = 2 if mask_to_bits(max_float32_error > 0.0) else 1 if exceeds_int8 else 0
    return kind, reduce_sum(observed_counts), min_value, max_value


@inner_kernel
def _load_values(column: tuple[int, int, int, int, int], offset: int) -> Any:
    """A register of a column's values, with NaN for NULL and past the end."""
    row_offset, end, validity, address, type_code = column
    offset += row_offset
    if type_code == 0:
        values = load_lanes(view_memory(address, end, np.int32), offset, np.nan)
    elif type_code == 1:
        values = load_lanes(view_memory(address, end, np.int64), offset, np.nan)
    elif type_code == 2:
        values = load_lanes(view_memory(address, end, np.float32), offset, np.nan)
    else:
        values = load_lanes(view_memory(address, end, np.float64), offset, np.nan)
    if not validity:
        return values
    bitmap, last = view_memory(validity, (end + 7) >> 3, np.uint8), min(offset + LANES, end) - 1
    word = np.int64(bitmap[np.uintp(offset >> 3)]) | np.int64(bitmap[np.uintp(last >> 3)]) << 8
    return select_lanes(bits_to_mask(word >> (offset & 7)), values, np.nan)
