"""Accept connections, authenticate clients and shut down."""

import asyncio
import contextlib
import hmac
import itertools
import os
import secrets
import signal
import struct
from collections.abc import Callable

from duckclust.runtime.errors import ClusterError
from duckclust.serve import wire
from duckclust.serve.database import Database
from duckclust.serve.errors import FEATURE_NOT_SUPPORTED, PROTOCOL_VIOLATION, PostgresError
from duckclust.serve.protocol import ProtocolHandler
from duckclust.serve.session import Session
from duckclust.serve.session_state import SessionState
from duckclust.serve.settings import Settings
from duckclust.serve.wire import messages

_EXTRA_SOCKETS = 64  # beyond max_connections, so that a full server still receives CancelRequest
_PROTOCOL_VERSION = 3 << 16


def serve(settings: Settings, on_listening: Callable[[int], None]) -> None:
    """Serve until SIGINT or SIGTERM. Call `on_listening` with the port once clients can connect."""
    with contextlib.closing(Database(settings)) as database:
        asyncio.run(_Server(settings, database).run(on_listening))


class _Server:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings, self._database, self._tls_context = settings, database, settings.create_tls_context()
        self._streams: dict[asyncio.Task[None], wire.Stream] = {}
        self._clients: dict[int, tuple[bytes, ProtocolHandler]] = {}
        self._backend_ids = itertools.count(1)
        self._stopping = asyncio.Event()

    async def run(self, on_listening: Callable[[int], None]) -> None:
        loop, host, port = asyncio.get_running_loop(), self._settings.host, self._settings.port
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            try:
                loop.add_signal_handler(signal_number, self._stopping.set)
            except NotImplementedError:  # Windows
                signal.signal(signal_number, lambda *_: loop.call_soon_threadsafe(self._stopping.set))
        try:
            listener = await loop.create_server(
                lambda: asyncio.StreamReaderProtocol(wire.Reader(), self._accept_connection), host, port
            )
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise ClusterError(f"cannot listen on {host}:{port} ({cause}). Choose another --port or --host.") from None
        on_listening(listener.sockets[0].getsockname()[1])
        await self._stopping.wait()
        listener.close()
        for stream in self._streams.values():
            stream.write_error(PostgresError("57P01", "the server is shutting down."), "FATAL")
            stream.abort()  # The disconnect cancels its query.
        await asyncio.gather(*self._streams, return_exceptions=True)

    def _accept_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        assert isinstance(reader, wire.Reader)
        is_full = len(self._streams) >= self._settings.max_connections + _EXTRA_SOCKETS
        if is_full or self._stopping.is_set():
            writer.transport.abort()
            return
        stream = wire.Stream(reader, writer)
        task = asyncio.create_task(self._handle_connection(stream, reader))
        self._streams[task] = stream
        task.add_done_callback(self._streams.pop)

    async def _handle_connection(self, stream: wire.Stream, reader: wire.Reader) -> None:
        try:
            async with asyncio.timeout(self._settings.login_timeout):
                startup = await self._handle_startup(stream, reader)
            if startup is not None:
                await self._serve_client(stream, reader, SessionState(startup))
        except PostgresError as error:
            stream.write_error(error, "FATAL")
        except ValueError, LookupError, struct.error:
            stream.write_error(
                PostgresError(PROTOCOL_VIOLATION, "the startup or authentication message is malformed."), "FATAL"
            )
        except wire.ConnectionClosed, OSError:  # OSError includes timeouts and failed TLS handshakes.
            pass
        finally:
            await stream.close()

    async def _handle_startup(self, stream: wire.Stream, reader: wire.Reader) -> dict[str, str] | None:
        """Return the startup parameters of an authenticated client, or None if there is no client to serve."""
        code, payload = await stream.read_startup_packet()
        encrypted = False
        if code == messages.GSSENC_REQUEST_CODE:
            stream.write(b"N")
            code, payload = await stream.read_startup_packet()
        if code == messages.SSL_REQUEST_CODE:
            stream.write(b"S" if self._tls_context else b"N")
            if self._tls_context:
                if reader.has_buffered_data():  # Buffered plaintext would be treated as encrypted.
                    return None
                await stream.writer.start_tls(self._tls_context)
                encrypted = True
            code, payload = await stream.read_startup_packet()
        if code == messages.CANCEL_REQUEST_CODE:  # Many clients send this without TLS.
            client = self._clients.get(int.from_bytes(payload[:4]))
            if client and hmac.compare_digest(client[0], payload[4:]):
                client[1].cancel()
            return None
        if code >> 16 != _PROTOCOL_VERSION >> 16:
            raise PostgresError(
                FEATURE_NOT_SUPPORTED, f"protocol version {code >> 16} is not supported. Use version 3."
            )
        if self._tls_context and not encrypted:
            raise PostgresError("28000", "this server requires TLS. Connect with sslmode=require.")
        startup = messages.parse_startup_message(payload)
        unknown_options = [name.encode() + b"\0" for name in startup if name.startswith("_pq_.")]
        if code != _PROTOCOL_VERSION or unknown_options:  # NegotiateProtocolVersion
            body = struct.pack("!ii", _PROTOCOL_VERSION, len(unknown_options)) + b"".join(unknown_options)
            stream.write(b"v" + struct.pack("!i", len(body) + 4) + body)
        user = startup.get("user", "")
        if not await wire.authenticate(stream, user, self._settings.user, self._settings.password):
            raise PostgresError("28P01", f'password authentication failed for user "{user}"')
        return startup

    async def _serve_client(self, stream: wire.Stream, reader: wire.Reader, state: SessionState) -> None:
        if len(self._clients) >= self._settings.max_connections:
            raise PostgresError(
                "53300",
                f"the server is at its limit of {self._settings.max_connections} connections. "
                "Close one, or raise --max-connections.",
            )
        backend_id, cancel_key = next(self._backend_ids) % (1 << 31), secrets.token_bytes(4)
        stream.max_message_bytes = self._settings.max_message_bytes
        stream.write(messages.make_authentication_ok())
        for name, value in state.collect_changed_reports().items():
            stream.write(messages.make_parameter_status(name, value))
        stream.write(messages.make_backend_key_data(backend_id, int.from_bytes(cancel_key, signed=True)))
        session = Session(self._database, self._settings.user, state)
        handler = ProtocolHandler(stream, session, self._settings.query_timeout)
        self._clients[backend_id] = cancel_key, handler
        try:
            await handler.run(reader.disconnected)
        finally:
            del self._clients[backend_id]
