"""Resolves the source of a call with `engine := 'dask'` while it is bound. Nothing here connects to a cluster."""

from collections.abc import Sequence
from importlib.util import find_spec

import duckdb

from duckclust.io.parquet import is_parquet_path, list_parquet_paths
from duckclust.runtime.errors import ClusterError
from duckclust.runtime.quoting import quote_literal


def list_source_paths(cursor: duckdb.DuckDBPyConnection, source: str, search_directories: Sequence[str]) -> list[str]:
    """Return the files that the workers will read."""
    # Dask's sockets and the workers' reads would bypass the setting, and so `allowed_directories` too.
    if cursor.execute("SELECT current_setting('enable_external_access')").fetchall() != [(True,)]:
        raise ClusterError(
            "engine 'dask' and scheduler need external access, and enable_external_access is false. Leave them out."
        )
    if not (find_spec("dask") and find_spec("distributed")):
        raise ClusterError("""engine 'dask' needs Dask. In a clone of duckclust, run: pip install ".[dask]\"""")
    if not is_parquet_path(source):
        raise ClusterError(
            f"source is {quote_literal(source)[:60]}, but engine 'dask' reads only a Parquet path or glob, as in "
            "'parts/*.parquet'. Write the rows with COPY ... TO, or leave engine and scheduler out."
        )
    return list_parquet_paths(cursor, source, search_directories)
