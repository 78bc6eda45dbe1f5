"""Encode batches of result rows as DataRow or CopyData messages."""

import struct
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from duckclust.serve import cells
from duckclust.serve.types import Column

_BINARY_COPY_HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)  # signature, flags and extension length
_BINARY_COPY_TRAILER = b"\xff\xff"
_COPY_ESCAPES = {b"\\": b"\\", b"\b": b"b", b"\f": b"f", b"\n": b"n", b"\r": b"r", b"\t": b"t", b"\v": b"v"}


class CopyFormat(NamedTuple):
    """The options of COPY. None selects the format's default. All but `null` are single ASCII characters."""

    name: str = "text"  # text, csv or binary
    header: bool = False
    delimiter: str | None = None
    null: str | None = None
    quote: str = '"'
    escape: str | None = None


class RowEncoder:
    """With `copy_format`, which overrides `binary`, send `header`, the encoded rows and `trailer`.

    Both are framed messages, or empty. As in PostgreSQL, binary COPY's signature shares the first row's message,
    or the trailer's if there are no rows, so read `trailer` after the last row.
    """

    def __init__(self, columns: list[Column], binary: list[bool], copy_format: CopyFormat | None = None) -> None:
        self._columns, self._copy_format = columns, copy_format
        self._is_binary_copy = copy_format is not None and copy_format.name == "binary"
        self._binary = [self._is_binary_copy] * len(columns) if copy_format else binary
        self._unsent_signature = _BINARY_COPY_HEADER if self._is_binary_copy else b""

    @property
    def header(self) -> bytes:
        if not self._copy_format or not self._copy_format.header or self._is_binary_copy:
            return b""
        return _encode_lines([pa.array([column.name], pa.binary()) for column in self._columns], self._copy_format)

    @property
    def trailer(self) -> bytes:
        return _frame_copy_data(self._unsent_signature + _BINARY_COPY_TRAILER) if self._is_binary_copy else b""

    def build_expressions(self) -> list[str]:
        """Return the SELECT list whose result `encode_rows` takes."""
        return [column.build_expression(j + 1, self._binary[j]) for j, column in enumerate(self._columns)]

    def encode_rows(self, rows: pa.RecordBatch) -> bytes:
        if not len(rows):
            return b""
        columns = list(map(cells.convert_column, self._columns, self._binary, rows.columns, strict=True))
        if self._copy_format and not self._is_binary_copy:
            return _encode_lines(list(map(cells.encode_cells, columns)), self._copy_format)
        messages = cells.build_messages(b"d" if self._copy_format else b"D", columns)
        if self._unsent_signature:
            first_row, signature, self._unsent_signature = messages[0].as_py(), self._unsent_signature, b""
            return _frame_copy_data(signature + first_row[5:]) + messages.buffers()[2][len(first_row) :].to_pybytes()
        return messages.buffers()[2].to_pybytes()


def _frame_copy_data(data: bytes) -> bytes:
    return struct.pack("!ci", b"d", len(data) + 4) + data


def _encode_lines(columns: list[pa.Array], copy_format: CopyFormat) -> bytes:
    """Return one CopyData message per row, in text or CSV format."""
    is_csv = copy_format.name == "csv"
    delimiter = (copy_format.delimiter or ("," if is_csv else "\t")).encode()
    null = (("" if is_csv else r"\N") if copy_format.null is None else copy_format.null).encode()
    quote, escape = copy_format.quote.encode(), (copy_format.escape or copy_format.quote).encode()
    text_escapes = _COPY_ESCAPES if delimiter in _COPY_ESCAPES else _COPY_ESCAPES | {delimiter: delimiter}
    reserved_values = [null, rb"\."] if len(columns) == 1 else [null]  # A line of \. would end the data.

    def escape_values(values: pa.Array) -> pa.Array:
        data = values.buffers()[2].to_pybytes()  # A search of the whole buffer skips most per-value passes.
        if is_csv:
            mask = pc.is_in(values, pa.array(reserved_values))
            for character in filter(data.__contains__, (delimiter, quote, b"\n", b"\r")):
                mask = pc.or_(mask, pc.match_substring(values, character))
            return cells.quote_values(values, mask, quote, escape)
        for character in filter(data.__contains__, text_escapes):
            values = pc.replace_substring(values, character, b"\\" + text_escapes[character])
        return values

    lines = pc.binary_join_element_wise(
        *map(escape_values, columns), delimiter, null_handling="replace", null_replacement=null
    )
    return b"".join([_frame_copy_data(line + b"\n") for line in lines.to_pylist()])
