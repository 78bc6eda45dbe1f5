"""`duckclust sql`: run SQL, and print or save the last statement's rows."""

import argparse
import os
import shutil
import sys
from pathlib import Path
from typing import Any

import duckdb

from duckclust.cli import files
from duckclust.cli.termination import interrupt_on_sigint
from duckclust.io.csv_export import write_escaped_csv
from duckclust.io.xlsx_export import write_xlsx
from duckclust.runtime.errors import ClusterError, format_names

_OUTPUT_SUFFIXES = (".csv", ".parquet", ".xlsx")
_MAX_TERMINAL_ROWS = 40


def add_subcommand(commands: Any) -> None:
    parser = commands.add_parser(
        "sql",
        help="run SQL with the clustering functions",
        description="Run SQL with the clustering functions, and print or save the last result.",
        epilog="Example: duckclust sql \"FROM kmeans('survey.csv', 5)\" -o segments.parquet",
    )
    parser.add_argument("query", help="one or more statements, or - to read them from stdin")
    parser.add_argument("--db", metavar="FILE", type=Path, help="a DuckDB database to run in")
    parser.add_argument(
        "-o", "--output", metavar="FILE", type=Path, help="write all rows to a .csv, .parquet or .xlsx file"
    )
    parser.add_argument(
        "--raw",
        action="store_true",
        help="in a .csv file, do not escape text that a spreadsheet would run as a formula",
    )
    parser.set_defaults(run=run_command)


def run_command(options: argparse.Namespace) -> None:
    text, output = _strip_terminator(_read_query(options.query)), options.output
    statements = duckdb.extract_statements(text)
    if not statements:
        raise ClusterError('the query is empty. Try: duckclust sql "FROM duckclust_help()"')
    if output:
        files.check_output_path(output, *_OUTPUT_SUFFIXES)
        if not _is_query(statements[-1]):
            raise ClusterError(
                f"-o {output} needs a query as the last statement. End with SELECT or FROM, or remove -o."
            )
    read_only = all(statement.type == duckdb.StatementType.SELECT for statement in statements)
    with files.open_database(options.db, read_only) as con:
        if output:
            files.check_output_is_not_input(output, [options.db] if options.db else [])
            _write_result(con, statements, output, options.raw)
        else:
            _print_result(con, text)


def _print_result(con: duckdb.DuckDBPyConnection, sql: str) -> None:
    with interrupt_on_sigint(con.interrupt):
        result = con.sql(sql)
        if result is not None and sys.stdout.isatty():
            result.show(max_width=shutil.get_terminal_size().columns, max_rows=_MAX_TERMINAL_ROWS)
        elif result is not None:
            result.show(max_width=10_000, max_col_width=10_000, max_rows=1_000)


def _write_result(
    con: duckdb.DuckDBPyConnection, statements: list[duckdb.Statement], output: Path, is_raw: bool
) -> None:
    """Check each statement separately, since a script can disable logging and enable it again."""
    with files.replace_atomically(con, output) as temporary_path:
        for statement in statements[:-1]:
            with files.protect_inputs(con, output):
                # con.sql runs all statements but the last to completion, and fetches no rows.
                con.sql(f"{statement.query}\n; SELECT 1")
        with files.protect_inputs(con, output):
            notice = _write_rows(con, con.sql(statements[-1].query), temporary_path, is_raw)
    if notice:
        print(f"duckclust: {notice}", file=sys.stderr)


def _write_rows(con: duckdb.DuckDBPyConnection, rows: duckdb.DuckDBPyRelation, path: Path, is_raw: bool) -> str | None:
    """Write the format that the suffix of `path` names. Return a notice if any cell was converted."""
    match path.suffix.lower():
        case ".parquet":
            rows.write_parquet(str(path))
        case ".csv" if is_raw:
            rows.write_csv(str(path))
        case ".csv":
            if count := write_escaped_csv(con, rows, path):
                return (
                    f"escaped {count:,} text cell{'s' * (count > 1)} that a spreadsheet would run as a formula, "
                    "with a leading apostrophe. Use --raw for the exact text."
                )
        case ".xlsx":
            if counts := write_xlsx(con, rows, path):
                return (
                    f"wrote {counts.total():,} value{'s' * (counts.total() > 1)} of {format_names(counts)} as text, "
                    "since a number or date cell would not be exact."
                )
    return None


def _read_query(argument: str) -> str:
    data = sys.stdin.buffer.read() if argument == "-" else os.fsencode(argument)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ClusterError(
            f"the SQL is not UTF-8: byte 0x{error.object[error.start]:02x} at offset "
            f"{error.start}. Convert it to UTF-8."
        ) from None


def _strip_terminator(text: str) -> str:
    """Remove trailing semicolons and comments: DuckDB cannot make a relation of `SELECT 1; -- x`."""
    data = text.encode()  # Token offsets are in bytes.
    for offset, token_type in reversed(duckdb.tokenize(text)):
        if token_type != duckdb.token_type.comment and data[offset:].strip() != b";":
            break
        data = data[:offset]
    return data.decode()


def _is_query(statement: duckdb.Statement) -> bool:
    if statement.type.name != "MULTI":
        return statement.type.name in ("SELECT", "EXPLAIN")
    # Any statement with a PIVOT that has no IN list is MULTI. Only a query parses as a subquery.
    try:
        duckdb.extract_statements(f"FROM ({statement.query}\n)")
    except duckdb.ParserException:
        return False
    return True
