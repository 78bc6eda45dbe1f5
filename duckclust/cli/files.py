"""Open a database, and write an output file without overwriting an input."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

import duckclust
from duckclust.cli.termination import interrupt_on_sigint, remove_on_termination
from duckclust.io.cursors import open_plain_cursor
from duckclust.runtime.errors import ClusterError

_WRITE_MARKER = """SELECT write_log('{"op":"MARKER"}', log_type := 'FileSystem', level := 'trace')"""
_COUNT_MARKERS = "SELECT count(*) FROM duckdb_logs_parsed('FileSystem') WHERE op = 'MARKER'"
_SELECT_OPENED_PATHS = """
    SELECT path FROM duckdb_logs_parsed('FileSystem') WHERE op = 'OPEN'
    UNION SELECT path FROM duckdb_databases() WHERE path IS NOT NULL
"""


def open_database(path: Path | None, read_only: bool) -> duckdb.DuckDBPyConnection:
    if path is None:
        return duckclust.connect()
    if read_only and not path.exists():
        raise ClusterError(f"there is no database at {path}.")
    if path.is_file():
        check_database_header(path)
    return duckclust.connect(str(path), read_only=read_only)


def check_database_header(path: Path) -> None:
    """Reject a CSV or Parquet file, which DuckDB would open as an in-memory database."""
    with path.open("rb") as file:
        header = file.read(12)
    if header[8:] != b"DUCK" and not header.startswith(b"SQLite"):
        raise ClusterError(
            f"{path} is not a DuckDB database. To import a data file into one, run: "
            f"duckclust sql \"CREATE TABLE data AS FROM '{path}'\" --db data.duckdb"
        )


def check_output_path(output: Path, *suffixes: str) -> None:
    """Reject a directory, or a file name that ends in none of `suffixes`."""
    if output.is_dir():
        example = output / f"result{suffixes[0]}"
        raise ClusterError(f"-o {output} is a directory. Use a file name, such as {example}.")
    if output.suffix.lower() not in suffixes:
        raise ClusterError(f"cannot write {output}. Use a file name that ends in {' or '.join(suffixes)}.")


def check_output_is_not_input(output: Path, input_paths: Iterable[str | Path]) -> None:
    """Compare by inode, so that symbolic and hard links match too."""
    if output.exists() and any(os.path.exists(path) and output.samefile(path) for path in input_paths):
        raise ClusterError(f"{output} is one of the inputs. Write to another file.")


@contextmanager
def protect_inputs(con: duckdb.DuckDBPyConnection, output: Path) -> Iterator[None]:
    """Raise after the block if DuckDB opened `output` in it, or has it attached as a database.

    The paths come from DuckDB's FileSystem log. A marker entry is written before and after the
    block; one is missing if the block disabled, redirected or truncated the log.
    """
    if not output.exists():
        yield
        return
    with open_plain_cursor(con) as cursor:  # outside the transaction of `con`
        # Enable logging only once: an earlier statement may have set lock_configuration.
        if cursor.execute("SELECT current_setting('enable_logging')::BOOLEAN").fetchall()[0][0]:
            cursor.execute("CALL truncate_duckdb_logs()").fetchall()
        else:
            cursor.execute("CALL enable_logging('FileSystem')").fetchall()
        cursor.execute(_WRITE_MARKER).fetchall()
        yield
        cursor.execute(_WRITE_MARKER).fetchall()
        if cursor.execute(_COUNT_MARKERS).fetchall() != [(2,)]:
            raise ClusterError(
                f"cannot check whether -o {output} is an input, because the SQL changes DuckDB's "
                "logging. Remove the logging statement, or write to a new file."
            )
        opened_paths = [path for (path,) in cursor.execute(_SELECT_OPENED_PATHS).fetchall()]
    check_output_is_not_input(output, opened_paths)


@contextmanager
def replace_atomically(con: duckdb.DuckDBPyConnection, output: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `output` if the block succeeds."""
    output = output.resolve()
    if not output.parent.is_dir():
        raise ClusterError(f"cannot write {output}: there is no directory {output.parent}.")
    directory = output.parent / f".duckclust{secrets.token_hex(8)}"
    with interrupt_on_sigint(con.interrupt), remove_on_termination(directory):
        directory.mkdir(mode=0o700)
        try:
            temporary_path = directory / f"output{output.suffix}"
            yield temporary_path
            if output.exists():
                temporary_path.chmod(output.stat().st_mode)
            temporary_path.replace(output)
        finally:
            shutil.rmtree(directory)
