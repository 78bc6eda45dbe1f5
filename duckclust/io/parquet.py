"""Parquet files that other processes read."""

import os
from collections.abc import Sequence

import duckdb

from duckclust.io.files import escape_glob, list_files
from duckclust.io.sources import build_source_query
from duckclust.runtime.errors import ClusterError, format_single_line
from duckclust.runtime.quoting import quote_identifier, quote_literal


def is_parquet_path(source: str) -> bool:
    """Whether a source's text is a Parquet path or glob, and not a query that ends in one."""
    return source.lower().endswith(".parquet") and build_source_query(source) == f"FROM {quote_identifier(source)}"


def list_parquet_paths(
    cursor: duckdb.DuckDBPyConnection, pattern: str, search_directories: Sequence[str] = ()
) -> list[str]:
    """Expand a path or glob to escaped paths. They are absolute, since a worker has its own working directory."""
    try:
        files = list_files(cursor, pattern, search_directories)
    except duckdb.Error as error:
        raise ClusterError(f"cannot list {quote_literal(pattern)}: {format_single_line(error)}") from None
    return [escape_glob(file.path if "://" in file.path else os.path.join(os.getcwd(), file.path)) for file in files]
