"""The served database: read-only, with external access disabled and its configuration locked."""

import tempfile
import threading

import duckdb

import duckclust
from duckclust.io.cursors import open_plain_cursor
from duckclust.runtime.quoting import quote_literal
from duckclust.runtime.templates import render_template
from duckclust.serve.catalog import Catalog
from duckclust.serve.guard import Guard
from duckclust.serve.settings import Settings

_guards: dict[str, Guard] = {}  # Keyed by temp_directory, which is unique to a server.


def _find_source_error(server_key: str, function_name: str, arguments: str) -> str:
    """A UDF. Defined at module level because DuckDB may outlive a closure."""
    return _guards[server_key].find_source_error(function_name, arguments)


class Database:
    def __init__(self, settings: Settings) -> None:
        self._temp_directory = tempfile.TemporaryDirectory(prefix="duckclust-serve-")
        self._lock = threading.Lock()
        limits = {"threads": settings.threads, "memory_limit": settings.memory_limit}
        config = {name: str(value) for name, value in limits.items() if value is not None}
        self._connection = duckclust.connect(
            str(settings.file), read_only=True, config=config | {"temp_directory": self._temp_directory.name}
        )
        varchar = self._connection.sqltype("VARCHAR")
        self._connection.create_function("__dc_source_error", _find_source_error, [varchar] * 3, varchar)
        self._connection.execute(render_template("serve/lock"))
        self.guard = _guards[self._temp_directory.name] = Guard(self._connection)
        with self.create_cursor() as cursor:
            self.catalog = Catalog(cursor, settings)

    def create_cursor(self) -> duckdb.DuckDBPyConnection:
        """Return a cursor with the clustering functions registered and their sources guarded."""
        with self._lock:
            cursor = open_plain_cursor(self._connection)
        duckclust.register(cursor)
        cursor.execute(render_template("serve/cursor", server_key=quote_literal(self._temp_directory.name)))
        return cursor

    def close(self) -> None:
        self._connection.close()
        del _guards[self._temp_directory.name]
        self._temp_directory.cleanup()
