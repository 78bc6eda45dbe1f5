"""The registered connections, by the owner id that their macros pass to the planner."""

import itertools
import weakref
from collections.abc import Callable
from typing import Any

import duckdb

from duckclust.io.cursors import open_plain_cursor
from duckclust.runtime.errors import ClusterError

_owner_counter = itertools.count()
_owner_ids: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
_connections: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


def assign_owner_id(connection: duckdb.DuckDBPyConnection, close_owner: Callable[[str], None]) -> str:
    """Return the connection's id. `close_owner` receives it once the connection is garbage collected."""
    if connection not in _owner_ids:
        owner_id = _owner_ids[connection] = str(next(_owner_counter))
        _connections[owner_id] = connection
        weakref.finalize(connection, close_owner, owner_id).atexit = False
    return _owner_ids[connection]


def open_cursor(owner_id: str) -> duckdb.DuckDBPyConnection:
    """A cursor can run queries while its connection is binding one, under the same access settings."""
    connection = _connections.get(owner_id)
    if connection is None:
        raise ClusterError("the connection was garbage collected before it read a file. Keep a reference to it.")
    return open_plain_cursor(connection)
