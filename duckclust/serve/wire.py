"""The adapter for pg-mimic: message framing, SCRAM and parameter decoding.

pg-mimic's server buffers whole results, has no TLS and sets no limits, so `protocol` replaces it.
"""

import asyncio
import contextlib
import decimal
import hmac
import io
import logging
import secrets
import struct
import unicodedata
from typing import Any

from pg_mimic import arrays, auth, messages, types
from pg_mimic.errors import PgError
from pg_mimic.stream import ConnectionClosed, PgStream

from duckclust.serve import temporal
from duckclust.serve.errors import LIMIT_EXCEEDED, PROTOCOL_VIOLATION, PostgresError
from duckclust.serve.types import TEXT, TYPES, Column

__all__ = ["ConnectionClosed", "messages"]

_CLOSE_TIMEOUT = 1.0  # seconds
_MAX_STARTUP_BYTES = 10_000  # PostgreSQL's limit at startup
_MAX_ARRAY_DIMENSIONS = 6  # PostgreSQL's limit
_INFINITE_INTERVALS = [struct.pack("!qii", (2**63 - 1) ^ mask, *[(2**31 - 1) ^ mask] * 2) for mask in (0, -1)]
_TEMPORAL_FORMATS_BY_OID = {pg_type.oid: temporal.FORMATS.get(pg_type.name) for pg_type in TYPES}

logging.getLogger(auth.__name__).addHandler(logging.NullHandler())  # It logs a traceback per failed login.


class Stream(PgStream):
    """Rejects an oversized message by its declared length, before reading the body."""

    def __init__(self, reader: Reader, writer: asyncio.StreamWriter) -> None:
        super().__init__(reader, writer)
        self.max_message_bytes = _MAX_STARTUP_BYTES
        self._transport = writer.transport  # The TCP transport; the TLS transport raises once closed.

    def write(self, data: bytes) -> None:
        if not (self._transport.is_closing() or self.writer.is_closing()):
            self.writer.write(data)

    async def close(self) -> None:
        """Flush pending output, and abort after _CLOSE_TIMEOUT if the client does not read it."""
        with contextlib.suppress(OSError):  # includes TimeoutError
            async with asyncio.timeout(_CLOSE_TIMEOUT):
                await super().close()
        self.abort()

    def abort(self) -> None:
        self._transport.abort()

    async def read_startup_packet(self) -> tuple[int, bytes]:
        length, code = struct.unpack("!iI", await self._read_exactly(8))
        return code, await self._read_body(length - 8)

    async def read_message(self) -> tuple[bytes, bytes]:
        tag, length = struct.unpack("!ci", await self._read_exactly(5))
        return tag, await self._read_body(length - 4)

    async def _read_body(self, size: int) -> bytes:
        if size < 0:
            raise PostgresError(
                PROTOCOL_VIOLATION, f"a message has an invalid body length of {size}. Use a PostgreSQL client."
            )
        if size > self.max_message_bytes:
            raise PostgresError(
                LIMIT_EXCEEDED,
                f"a message has {size:,} bytes, but the limit is {self.max_message_bytes:,}. Shorten the message.",
            )
        return await self._read_exactly(size)

    def write_error(self, error: PostgresError, severity: str = "ERROR") -> None:
        text = str(error).replace("\0", "")
        fields = {"S": severity, "V": severity, "C": error.code, "M": text}
        self.write(messages.make_error_response(fields))


class _SingleUserProvider(auth.IdentityProvider):
    def __init__(self, user: str, password: str) -> None:
        # Clients normalise a password before hashing it (RFC 4013).
        self._user, self._password = user, unicodedata.normalize("NFKC", password)

    async def get_password(self, username: str) -> str:
        """Never return None, which pg-mimic treats as an empty password."""
        is_known_user = hmac.compare_digest(username.encode(), self._user.encode())
        return self._password if is_known_user else secrets.token_hex(32)


async def authenticate(stream: Stream, client_user: str, user: str, password: str) -> bool:
    try:
        plugin = auth.ScramSha256AuthPlugin()
        return await plugin.authenticate(stream, client_user, _SingleUserProvider(user, password))
    except PgError:
        return False


def expand_format_codes(codes: list[int], count: int) -> list[bool]:
    """Return an is-binary flag per value. No format code means text; a single code applies to all values."""
    if len(codes) not in (0, 1, count):
        raise PostgresError(PROTOCOL_VIOLATION, f"Bind has {len(codes)} formats for {count} values.")
    return [bool(code) for code in (codes if len(codes) == count else (codes or [0]) * count)]


def decode_parameter(oid: int, data: bytes | None, binary: bool) -> Any:
    """Return the parameter as a string, or as a list of strings for an array."""
    if data is None:
        return None
    try:
        return _decode_binary(oid or TEXT.oid, data) if binary else types.decode_text_param(oid, data.decode())
    except (ValueError, struct.error, RecursionError) as error:
        raise PostgresError(
            "22P03" if binary else "22P02", f"a parameter of type OID {oid} cannot be decoded ({error})."
        ) from None


def _decode_binary(oid: int, data: bytes) -> Any:
    """pg-mimic's decoders are limited to the range of `datetime` and to 28 significant digits."""
    if arrays.is_array_oid(oid):
        return _decode_binary_array(arrays.element_oid_of(oid), data)
    if temporal_format := _TEMPORAL_FORMATS_BY_OID.get(oid):
        return temporal_format.format_binary(*struct.unpack("!i" if oid == types.DATE else "!q", data))
    if oid == types.TIME:
        (microseconds,) = struct.unpack("!q", data)
        if not 0 <= microseconds <= temporal.MICROSECONDS_PER_DAY:
            raise ValueError(f"{microseconds} microseconds is not a time of day")
        return temporal.format_time(microseconds)
    if oid == types.INTERVAL:
        if data in _INFINITE_INTERVALS:
            raise ValueError("DuckDB has no infinite intervals")
        return "{2} months {1} days {0} microseconds".format(*struct.unpack("!qii", data))
    with decimal.localcontext(prec=decimal.MAX_PREC):
        return types.decode_binary_param(oid, data)


def _decode_binary_array(element_oid: int, data: bytes) -> list[Any]:
    stream = io.BytesIO(data)
    dimension_count, _, actual_oid = struct.unpack("!iiI", stream.read(12))
    if actual_oid != element_oid:
        raise ValueError(f"its elements have type OID {actual_oid}, not {element_oid}")
    if not 0 <= dimension_count <= _MAX_ARRAY_DIMENSIONS:
        raise ValueError(f"it has {dimension_count} dimensions")
    shape = [struct.unpack("!Ii", stream.read(8))[0] for _ in range(dimension_count)]

    def read_elements(depth: int) -> Any:
        if depth < dimension_count:
            return [read_elements(depth + 1) for _ in range(shape[depth])]
        (size,) = struct.unpack("!i", stream.read(4))
        if not -1 <= size <= len(data) - stream.tell():
            raise ValueError(f"an element has length {size}")
        return None if size == -1 else _decode_binary(element_oid, stream.read(size))

    elements = read_elements(0) if shape and all(shape) else []
    if stream.read(1):
        raise ValueError("bytes follow its last element")
    return elements


def encode_row_description(columns: list[Column] | None, binary: list[bool]) -> bytes:
    if columns is None:
        return messages.make_no_data()
    body = struct.pack("!h", len(columns))
    for column, is_binary in zip(columns, binary, strict=True):
        size = -1 if column.is_list else column.type.size
        body += column.name.replace("\0", "").encode() + b"\0"
        body += struct.pack("!ihihih", 0, 0, column.oid, size, column.modifier, is_binary)
    return b"T" + struct.pack("!i", len(body) + 4) + body


class Reader(asyncio.StreamReader):
    """Sets `disconnected` on EOF or error, even while a query runs and no task is reading."""

    def __init__(self) -> None:
        super().__init__()
        self.disconnected = asyncio.Event()

    def feed_eof(self) -> None:
        self.disconnected.set()
        super().feed_eof()

    def set_exception(self, exc: Any) -> None:
        self.disconnected.set()
        super().set_exception(exc)

    def has_buffered_data(self) -> bool:
        return bool(self._buffer)  # type: ignore[attr-defined]
