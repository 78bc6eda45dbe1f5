"""Server settings and their validation."""

import ipaddress
import math
import ssl
from dataclasses import dataclass, field
from pathlib import Path

from duckclust.runtime.errors import ClusterError


@dataclass(frozen=True)
class Settings:
    file: Path
    password: str = field(repr=False)
    user: str = "duckclust"
    host: str = "127.0.0.1"
    port: int = 5433
    tls_cert: Path | None = None
    tls_key: Path | None = None
    max_connections: int = 32
    threads: int | None = None
    memory_limit: str | None = None
    query_timeout: float = 600.0  # seconds of the server's work per query; 0 for no limit
    max_message_bytes: int = 8 << 20  # per client message, after login
    login_timeout: float = 30.0

    def __post_init__(self) -> None:
        if not self.file.is_file():
            raise ClusterError(f"there is no database at {self.file}. Name a DuckDB file.")
        if not self.password:
            raise ClusterError("the password is empty. Set DUCKCLUST_PASSWORD to one, or unset it.")
        if not 0 <= self.port <= 65535:
            raise ClusterError(f"--port is {self.port}. Use 1 to 65535, or 0 for any free port.")
        if self.max_connections < 1:
            raise ClusterError(f"--max-connections is {self.max_connections}. Use 1 or more.")
        if not 0 <= self.query_timeout < math.inf:
            raise ClusterError(
                f"--query-timeout is {self.query_timeout:g}. Use a number of seconds, or 0 for no limit."
            )
        if self.tls_key and not self.tls_cert:
            raise ClusterError("--tls-key has no certificate. Add --tls-cert.")
        if not self.tls_cert and not _is_loopback(self.host):
            raise ClusterError(
                f"--host {self.host!r} is not a loopback address, so it needs TLS. Add --tls-cert and --tls-key."
            )

    def create_tls_context(self) -> ssl.SSLContext | None:
        if not self.tls_cert:
            return None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        try:
            context.load_cert_chain(self.tls_cert, self.tls_key)
        except OSError as error:
            raise ClusterError(
                f"cannot load the certificate {self.tls_cert} ({error.strerror}). "
                "Give --tls-cert and --tls-key a matching pair of PEM files."
            ) from None
        return context


def _is_loopback(host: str) -> bool:
    """Host names other than localhost are not resolved, since DNS records can change."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
