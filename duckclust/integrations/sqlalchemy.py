"""`duckdb:///file.db?plugin=duckclust`, with whichever DuckDB dialect is installed."""

from typing import Any

import duckdb
from sqlalchemy import event
from sqlalchemy.engine import URL, CreateEnginePlugin, Engine

import duckclust
from duckclust.runtime.errors import ClusterError


class Plugin(CreateEnginePlugin):
    def update_url(self, url: URL) -> URL:
        return url

    def engine_created(self, engine: Engine) -> None:
        event.listen(engine, "connect", _register_functions)


def _register_functions(connection: Any, record: Any) -> None:
    duckclust.register(_unwrap_connection(connection))


def _unwrap_connection(connection: Any) -> duckdb.DuckDBPyConnection:
    """Each dialect wraps the DuckDB connection under a different private attribute."""
    for candidate in (connection, *getattr(connection, "__dict__", {}).values()):
        if isinstance(candidate, duckdb.DuckDBPyConnection):
            return candidate
    raise ClusterError(
        "plugin=duckclust needs an in-process DuckDB connection. Use a duckdb:/// URL, or leave the plugin out."
    )
