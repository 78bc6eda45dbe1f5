"""Builds the query that gives the respondents of a file or glob as a typed table."""

import re
import threading
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import unquote

import duckdb
import pyarrow as pa

from duckclust.io.files import SurveyFile, list_files
from duckclust.io.layout import make_unique_names
from duckclust.io.readers import scan_file
from duckclust.io.scan import FileScan
from duckclust.io.sources import SurveySource
from duckclust.io.value_kinds import ColumnProfile
from duckclust.runtime.errors import ClusterError, format_single_line
from duckclust.runtime.quoting import quote_identifier, quote_literal
from duckclust.schema.fields import ColumnMetadata, normalize_identifier

_HIVE_PARTITION = re.compile(r"(?:^|(?<=[/\\]))([^/\\=?]+)=([^/\\=]*)(?=[/\\])")
# DuckDB may bind a statement several times. Small files are not cached: they can change within a clock tick.
_MIN_CACHED_BYTES = 200_000
_MAX_CACHE_ENTRIES = 8


class SurveyQuery(NamedTuple):
    sql: str
    metadata: dict[str, ColumnMetadata]  # By column name.


_cache: dict[tuple[bool, tuple[SurveyFile, ...]], SurveyQuery] = {}
_cache_lock = threading.Lock()


def build_survey_query(
    cursor: duckdb.DuckDBPyConnection, source: SurveySource, search_directories: Sequence[str], is_strict: bool
) -> SurveyQuery:
    """Scan the files. A column of ambiguous numbers raises if `is_strict`, and otherwise stays text."""
    try:
        matches = list_files(cursor, source.path, search_directories)
        files = tuple(file._replace(encoding=source.encoding, sheet=source.sheet) for file in matches)
        query = _cache.get((is_strict, files)) or _combine_scans(
            files, [scan_file(cursor, file) for file in files], is_strict
        )
    except (duckdb.PermissionException, duckdb.IOException, duckdb.OutOfMemoryException) as error:
        raise ClusterError(format_single_line(error)) from None
    if sum(file.size for file in files) >= _MIN_CACHED_BYTES and all(file.modified_microseconds for file in files):
        with _cache_lock:
            _cache[is_strict, files] = query
            if len(_cache) > _MAX_CACHE_ENTRIES:
                del _cache[next(iter(_cache))]
    return query


def _combine_scans(files: Sequence[SurveyFile], scans: Sequence[FileScan], is_strict: bool) -> SurveyQuery:
    """Match the files' columns by name, and give each column one type."""
    names: dict[str, str] = {}
    metadata: dict[str, ColumnMetadata] = {}
    profiles: defaultdict[str, ColumnProfile] = defaultdict(ColumnProfile)
    file_columns: list[dict[str, int | str]] = []  # A column's index in the file, or its constant value.
    for file, scan in zip(files, scans, strict=True):
        columns: dict[str, int | str] = {}
        for index, name in _list_columns(scan):
            name = names.setdefault(normalize_identifier(name), name)
            columns[name] = index
            profiles[name].merge(scan.profiles[index])
            if any(scan.cells.layout.metadata[index]):
                metadata.setdefault(name, scan.cells.layout.metadata[index])
        for name, value in _HIVE_PARTITION.findall(file.path):
            name = names.setdefault(normalize_identifier(name), name)
            if name not in columns:
                columns[name] = unquote(value)
                profiles[name].add_values(pa.array([unquote(value)]))
        file_columns.append(columns)
    queries = [
        _build_file_query(scan, columns, profiles, is_strict) for scan, columns in zip(scans, file_columns, strict=True)
    ]
    return SurveyQuery(_build_union(queries), metadata)


def _list_columns(scan: FileScan) -> list[tuple[int, str]]:
    """The (index, name) of each column, less the unnamed empty ones that trailing delimiters make."""
    layout = scan.cells.layout
    indices = [
        index
        for index, (name, profile) in enumerate(zip(layout.names, scan.profiles, strict=True))
        if name or not layout.has_header or profile.has_words or profile.examples or profile.formatted_examples
    ]
    return list(zip(indices, make_unique_names([layout.names[index] for index in indices]), strict=True))


def _build_file_query(
    scan: FileScan, columns: dict[str, int | str], profiles: dict[str, ColumnProfile], is_strict: bool
) -> str:
    types, expressions = ["VARCHAR"] * len(scan.profiles), []
    for name, profile in profiles.items():
        column = columns.get(name)
        if isinstance(column, int) and not scan.row_condition and profile.is_plain_number:
            types[column], sql = profile.plain_type, f"__dc_file.c{column}"  # Parsing is faster than casting text.
        else:
            text_sql = f"__dc_file.c{column}" if isinstance(column, int) else f"{quote_literal(column)}::VARCHAR"
            sql = profile.build_value_sql(name, text_sql, is_strict)
        expressions.append(f"{sql} AS {quote_identifier(name)}")
    condition = f" WHERE {scan.row_condition}" if scan.row_condition else ""
    return (
        f"SELECT {', '.join(expressions)} FROM (FROM ({scan.cells.build_query(types, True)}){condition}) AS __dc_file"
    )


def _build_union(queries: Sequence[str]) -> str:
    """A balanced tree, since DuckDB limits the depth of a query."""
    if len(queries) == 1:
        return queries[0]
    middle = len(queries) // 2
    return f"({_build_union(queries[:middle])}) UNION ALL ({_build_union(queries[middle:])})"
