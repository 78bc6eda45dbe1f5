"""File access. It all goes through DuckDB, so that its access settings, file systems and log apply."""

from collections.abc import Sequence
from typing import NamedTuple

import duckdb

from duckclust.runtime.errors import ClusterError
from duckclust.runtime.quoting import quote_literal

MAX_DECODED_BYTES = 256_000_000
MAX_DECODED_CELLS = 50_000_000


class SurveyFile(NamedTuple):
    path: str
    size: int
    modified_microseconds: int | None
    encoding: str | None = None
    sheet: str | int | None = None

    @property
    def path_sql(self) -> str:
        """The path as a literal that DuckDB does not expand as a glob again."""
        return quote_literal(escape_glob(self.path))


def escape_glob(path: str) -> str:
    if "://" in path:
        return path
    return "".join(f"[{character}]" if character in "*?[" else character for character in path)


def list_files(cursor: duckdb.DuckDBPyConnection, pattern: str, search_directories: Sequence[str]) -> list[SurveyFile]:
    """Expand a path or glob. `file_search_path` is a session setting, so the cursor does not have it."""
    for candidate in [pattern, *(f"{directory}/{pattern}" for directory in search_directories)]:
        query = f"SELECT filename, size, epoch_us(last_modified) FROM read_blob({quote_literal(candidate)})"
        if rows := cursor.execute(query).fetchall():
            return [SurveyFile(*row) for row in sorted(rows)]
    raise ClusterError(f"no file matches {quote_literal(pattern)}. Check the path.")


def read_bytes(cursor: duckdb.DuckDBPyConnection, file: SurveyFile) -> bytes:
    check_byte_count(file, file.size)
    return cursor.execute(f"SELECT content FROM read_blob({file.path_sql})").fetchall()[0][0]


def check_byte_count(file: SurveyFile, byte_count: int) -> None:
    if byte_count > MAX_DECODED_BYTES:
        raise ClusterError(
            f"{file.path} holds more than {MAX_DECODED_BYTES / 1e6:g} MB, the limit for a file that is decoded in "
            "memory. Save it as Parquet, or as UTF-8 CSV with the same number of fields on each line."
        )


def check_cell_count(file: SurveyFile, cell_count: int) -> None:
    if cell_count > MAX_DECODED_CELLS:
        raise ClusterError(
            f"{file.path} has {cell_count:,} cells; the limit is {MAX_DECODED_CELLS:,}. Save it as CSV or Parquet."
        )
