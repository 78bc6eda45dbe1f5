"""Convert fetched Arrow columns to PostgreSQL's text or binary format."""

import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from duckclust.runtime.arrays import compute_offsets
from duckclust.serve import row_kernel, temporal
from duckclust.serve.errors import LIMIT_EXCEEDED, PostgresError
from duckclust.serve.row_kernel import BIG_ENDIAN, BYTES, FLOAT_TEXT, INTEGER_TEXT, NUMERIC_BINARY
from duckclust.serve.types import INTERVAL, NUMERIC, Column

_MAX_BATCH_BYTES = (1 << 31) - 1  # Message lengths and Arrow's offsets are int32.
_MAX_NUMERIC_DIGITS = 131_072  # PostgreSQL's limit
_ROW_HEADER_SIZE, _LENGTH_SIZE = 7, 4
_NUMBER_TYPES = {
    "int2": pa.int16(),
    "int4": pa.int32(),
    "int8": pa.int64(),
    "float4": pa.float32(),
    "float8": pa.float64(),
}
_FIXED_WIDTH_TYPES = _NUMBER_TYPES | {"bool": pa.int8(), "time": pa.time64("us")}
_QUOTED_ELEMENT_PATTERN = r'(?i)^(null)?$|[{},"\\ \t\n\r\v\f]'


class Cells(NamedTuple):
    """A column's values, and how `row_kernel.write_messages` encodes them."""

    array: pa.Array
    encoding: int = BYTES
    width: int = 0


def convert_column(column: Column, binary: bool, array: pa.Array) -> Cells:
    """`array` is the result of `column.build_expression`."""
    if column.is_list:
        return Cells(_encode_lists(column, binary, array))
    if arrow_type := (_FIXED_WIDTH_TYPES if binary else _NUMBER_TYPES).get(column.type.name):
        array = array if array.type == arrow_type else array.cast(arrow_type)
        text_encoding = FLOAT_TEXT if pa.types.is_floating(arrow_type) else INTEGER_TEXT
        return Cells(array, BIG_ENDIAN if binary else text_encoding, arrow_type.byte_width)
    if column.type.name in temporal.FORMATS:
        return _convert_temporal(column, binary, array)
    if column.type.name == "bool":
        return Cells(pc.if_else(array, "t", "f"))
    if column.type is INTERVAL:
        encode = struct.Struct("!qii").pack if binary else temporal.format_interval
        return Cells(_map_values(lambda parts: encode(*parts), array, pa.binary()))
    array = array if array.type == pa.string() else array.cast(pa.binary())
    return _convert_numeric(column, binary, array) if column.type is NUMERIC else Cells(array)


def build_messages(tag: bytes, columns: list[Cells]) -> pa.Array:
    """Return each row's message: `tag`, the length, the column count, and the length-prefixed values."""
    row_count = len(columns[0].array)
    layouts, capacity = [], 8 + row_count * (_ROW_HEADER_SIZE + _LENGTH_SIZE * len(columns))
    for array, encoding, width in columns:
        validity, values, data = [*array.buffers(), None][:3]
        buffers = validity if array.null_count else None, values, data
        layouts.append([encoding, width, array.offset, *[buffer.address if buffer else 0 for buffer in buffers]])
        capacity += len(data or b"") + row_count * (width * row_kernel.MAX_TEXT_RATIO or row_kernel.MAX_GROWTH)
    if capacity > _MAX_BATCH_BYTES:
        raise PostgresError(LIMIT_EXCEEDED, f"a batch of {row_count:,} rows exceeds 2 GiB. Select shorter values.")
    output, offsets = pa.allocate_buffer(capacity), np.zeros(row_count + 1, np.int32)
    row_kernel.write_messages(np.array(layouts, np.int64), tag[0], output.address, offsets)
    return pa.Array.from_buffers(pa.binary(), row_count, [None, pa.py_buffer(offsets), output[: offsets[-1]]])


def encode_cells(cells: Cells) -> pa.Array:
    """Return each value's bytes, or null."""
    if cells.encoding == BYTES:
        return cells.array.cast(pa.binary())
    values = _remove_prefix(build_messages(b"D", [cells]), _ROW_HEADER_SIZE + _LENGTH_SIZE)
    return pc.if_else(cells.array.is_valid(), values, None) if cells.array.null_count else values


def concatenate_values(*parts: pa.Array | bytes) -> pa.Array:
    return pc.binary_join_element_wise(*parts, b"")


def quote_values(values: pa.Array, mask: pa.Array, quote: bytes, escape: bytes) -> pa.Array:
    """Quote the values that `mask` selects, and put `escape` before each `quote` or `escape` in them."""
    if not mask.true_count:
        return values
    escaped = values
    for character in dict.fromkeys([escape, quote]):
        escaped = pc.replace_substring(escaped, character, escape + character)
    return pc.if_else(mask, concatenate_values(quote, escaped, quote), values)


def _remove_prefix(values: pa.Array, size: int) -> pa.Array:
    return pc.binary_replace_slice(values, 0, size, b"")


def _encode_lists(column: Column, binary: bool, lists: pa.Array) -> pa.Array:
    elements = convert_column(column._replace(is_list=False), binary, lists.flatten())
    lengths = lists.value_lengths().fill_null(0).to_numpy()
    offsets = compute_offsets(lengths).astype(np.int32)

    def join_elements(values: pa.Array, separator: bytes) -> pa.Array:
        return pc.binary_join(pa.ListArray.from_arrays(offsets, values, mask=lists.is_null()), separator)

    if not binary:
        texts = encode_cells(elements)
        texts = quote_values(texts, pc.match_substring_regex(texts, _QUOTED_ELEMENT_PATTERN), b'"', b"\\")
        return concatenate_values(b"{", join_elements(texts.fill_null(b"NULL"), b","), b"}")
    null_counts = np.diff(compute_offsets(elements.array.is_null().to_numpy(zero_copy_only=False))[offsets])
    # Dimension count, null flag, element type, length and lower bound. An empty array has only the first three.
    fields = np.stack(np.broadcast_arrays(lengths > 0, null_counts > 0, column.type.oid, lengths, 1), axis=1)
    headers = pa.array(fields.astype(">i4").view("V20").ravel().tolist(), pa.binary())
    headers = pc.if_else(lengths > 0, headers, pc.binary_slice(headers, 0, 12))
    prefixed_elements = _remove_prefix(build_messages(b"D", [elements]), _ROW_HEADER_SIZE)
    return concatenate_values(headers, join_elements(prefixed_elements, b""))


def _convert_temporal(column: Column, binary: bool, array: pa.Array) -> Cells:
    temporal_format, is_date = temporal.FORMATS[column.type.name], column.type.name == "date"
    arrow_type, integer_type = (pa.date32(), pa.int32()) if is_date else (pa.timestamp("us"), pa.int64())
    array = array if array.type == arrow_type else array.cast(arrow_type)
    counts = array.view(integer_type)

    def encode_value(count: int) -> int | str:
        value = temporal_format.to_binary(count)
        if not temporal_format.is_in_postgres_range(count):
            raise PostgresError(
                "22008",
                f'column "{column.name}" has {temporal_format.format_binary(value)}, which is outside the range of '
                f"PostgreSQL's {column.type.name}. Cast the column to VARCHAR.",
            )
        return value if binary else temporal_format.format_binary(value)

    if not all(temporal_format.has_four_digit_year(bound or 0) for bound in pc.min_max(counts).as_py().values()):
        values = _map_values(encode_value, counts, integer_type if binary else pa.string())
    elif binary:
        values = pc.subtract(counts, pa.scalar(temporal_format.postgres_epoch, integer_type))
    elif is_date:
        values = array.cast(pa.string())
    else:
        values = pc.ascii_rtrim(pc.ascii_rtrim(array.cast(pa.string()), "0"), ".")
        values = pc.binary_join_element_wise(values, temporal_format.zone, "") if temporal_format.zone else values
    return Cells(values, BIG_ENDIAN, integer_type.byte_width) if binary else Cells(values)


def _convert_numeric(column: Column, binary: bool, texts: pa.Array) -> Cells:
    precision, scale = divmod(column.modifier - 4, 1 << 16)
    if column.modifier < 0 and (pc.max(pc.binary_length(texts)).as_py() or 0) > _MAX_NUMERIC_DIGITS:
        raise PostgresError(
            "22003", f'column "{column.name}" has over {_MAX_NUMERIC_DIGITS:,} digits. Cast the column to VARCHAR.'
        )
    if binary:
        return Cells(texts, NUMERIC_BINARY)
    # DuckDB omits the zero before the point if the type has no integer digits.
    return Cells(pc.replace_substring_regex(texts, r"^(-?)\.", r"\10.") if precision == scale else texts)


def _map_values(encode: Callable[[Any], Any], array: pa.Array, arrow_type: pa.DataType) -> pa.Array:
    return pa.array([None if value is None else encode(value) for value in array.to_pylist()], arrow_type)
