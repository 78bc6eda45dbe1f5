"""CSV files. DuckDB parses those that are regular UTF-8; Python decodes the others, and reports their errors."""

import csv
import gzip
import io
import itertools
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from compression import zstd
from typing import Any

import duckdb
import pyarrow as pa

from duckclust.io import files, footer
from duckclust.io.cells import BATCH_ROW_COUNT, Cells, DecodedFile, make_text_batch
from duckclust.io.dialect import Dialect, detect_dialect
from duckclust.io.files import SurveyFile
from duckclust.io.layout import SAMPLE_ROW_COUNT, Layout, Row, detect_layout
from duckclust.io.scan import FileScan, add_batches, drop_empty_rows, scan_cells
from duckclust.io.value_kinds import ColumnProfile
from duckclust.runtime.errors import ClusterError
from duckclust.runtime.quoting import quote_literal
from duckclust.runtime.templates import render_template

_HEAD_LINE_COUNT = 2048
_MAX_UNMATCHED_LINES = 2048
_ARCHIVE_OPENERS: dict[str, Callable[..., Any]] = {"gz": gzip.open, "zst": zstd.open}


def scan_with_duckdb(cursor: duckdb.DuckDBPyConnection, file: SurveyFile) -> FileScan | None:
    """Return None if DuckDB's strict parser cannot read the file. Its lenient parser loses values."""
    if file.encoding not in (None, "utf-8"):
        return None
    try:
        query = f"{_build_line_query(file, 0)} LIMIT {_HEAD_LINE_COUNT}"
        lines = [f"{line or ''}\n" for (line,) in cursor.execute(query).fetchall()]
        dialect, layout = _detect_format(file, lines)
        cells = _make_cells(file, dialect, layout)
        rows = list(dialect.parse_lines(lines))[layout.skipped_row_count :]
        if dialect.delimiter == " " or not _starts_with_row(cursor, cells, next(filter(None, rows), [])):
            return None
        is_long = len(lines) == _HEAD_LINE_COUNT
        return (is_long and _scan_lines(cursor, file, dialect, cells, rows[:-1])) or scan_cells(cursor, cells)
    except duckdb.InvalidInputException, OSError, csv.Error:  # Arrow raises a stream's errors as OSError.
        return None


def decode_delimited(file: SurveyFile, content: bytes) -> DecodedFile:
    text = _decode_text(file, content)
    head = list(itertools.islice(_iterate_lines(text), _HEAD_LINE_COUNT))
    dialect, layout = _detect_format(file, head)
    width, batches, row_count = len(layout.names), [], 0
    for rows in itertools.batched(_iterate_rows(file, text, dialect, layout), BATCH_ROW_COUNT // 8, strict=False):
        row_count += len(rows)
        files.check_cell_count(file, row_count * width)
        batches.append(make_text_batch(rows, width))
    return DecodedFile(layout, pa.Table.from_batches(batches or [make_text_batch([], width)]).combine_chunks())


def _detect_format(file: SurveyFile, lines: Sequence[str]) -> tuple[Dialect, Layout]:
    dialect = detect_dialect(lines)
    rows = list(itertools.islice(dialect.parse_lines(lines), SAMPLE_ROW_COUNT))
    if not any(cell.strip() for row in rows for cell in row):
        raise ClusterError(f"{file.path} is empty. Check the path.")
    if any("\0" in line for line in lines):
        raise _make_encoding_error(file, "it has NUL bytes")
    return dialect, detect_layout(rows)


def _build_line_query(file: SurveyFile, skip: int) -> str:
    return render_template("io/lines", path=file.path_sql, skip=str(skip), is_body=quote_literal(skip > 0))


def _make_cells(file: SurveyFile, dialect: Dialect, layout: Layout) -> Cells:
    def build_query(types: Sequence[str], is_parallel: bool) -> str:
        return render_template(
            "io/delimited",
            path=file.path_sql,
            columns=", ".join(f"c{index}: '{type_name}'" for index, type_name in enumerate(types)),
            is_parallel=quote_literal(is_parallel),
            skip=str(layout.skipped_row_count),
            delimiter=quote_literal(dialect.delimiter),
            escape=quote_literal(dialect.escape),
        )

    return Cells(layout, build_query)


def _starts_with_row(cursor: duckdb.DuckDBPyConnection, cells: Cells, expected: Row) -> bool:
    """Whether DuckDB skips the same rows as Python: it counts lines differently if their ends are mixed."""
    rows = cursor.execute(f"{cells.text_query} LIMIT 1").fetchall()
    return [(cell or "").strip() for row in rows for cell in row] == [cell.strip() for cell in expected]


def _scan_lines(
    cursor: duckdb.DuckDBPyConnection, file: SurveyFile, dialect: Dialect, cells: Cells, head_rows: Sequence[Row]
) -> FileScan | None:
    """Match whole lines against the kinds of value in `head_rows`, at a fraction of the cost of splitting them.

    Returns None if many lines differ, or some may be no respondents.
    """
    width = len(cells.layout.names)
    profiles = [ColumnProfile() for _ in range(width)]

    def add_rows(rows: Sequence[Row]) -> bool:
        rows = list(filter(None, rows))
        if any(len(row) != width or re.match(footer.FOOTER_START_PATTERN, _get_first_value(row)) for row in rows):
            return False
        batch = make_text_batch(rows, width)
        add_batches(profiles, [batch])
        return len(drop_empty_rows(batch)) == len(batch)

    if width == 1 or dialect.escape != '"' or not add_rows(head_rows):
        return None
    delimiter = rf"\x{ord(dialect.delimiter):02x}"
    text_pattern = f'(?:"(?:[^"]|"")*"|[^"{delimiter}]*)'
    row_pattern = delimiter.join(
        text_pattern if profile.has_words else '(?:{0}|"{0}")'.format(profile.build_pattern()) for profile in profiles
    )
    special_pattern = rf'^[\s\pZ"{delimiter}]*(?:$|{footer.FOOTER_START_PATTERN})'
    query = (
        f"{_build_line_query(file, _HEAD_LINE_COUNT - 1)} "
        f"WHERE NOT regexp_full_match(line, {quote_literal(row_pattern)}) "
        f"OR regexp_matches(line, {quote_literal(special_pattern)}) LIMIT {_MAX_UNMATCHED_LINES}"
    )
    try:
        lines = cursor.execute(query).fetchall()
        rows = [next(dialect.parse_lines(line, is_strict=True)) for line in lines]
    except duckdb.InvalidInputException, csv.Error:  # A quoted line break.
        return None
    return FileScan(cells, profiles) if len(rows) < _MAX_UNMATCHED_LINES and add_rows(rows) else None


def _get_first_value(row: Row) -> str:
    return next(filter(None, map(str.strip, row)), "")


def _decode_text(file: SurveyFile, content: bytes) -> str:
    if open_archive := _ARCHIVE_OPENERS.get(file.path.lower().rpartition(".")[2]):
        try:
            content = open_archive(io.BytesIO(content)).read(files.MAX_DECODED_BYTES + 1)
        except (OSError, EOFError, zlib.error, zstd.ZstdError) as error:
            raise ClusterError(f"cannot decompress {file.path}: {error}. Check the file.") from None
        files.check_byte_count(file, len(content))
    try:
        return content.decode(file.encoding or "utf-8").removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line_number = content.count(b"\n", 0, error.start) + 1
        raise _make_encoding_error(file, f"line {line_number} has the byte 0x{content[error.start]:02x}") from None


def _make_encoding_error(file: SurveyFile, cause: str) -> ClusterError:
    return ClusterError(
        f"{file.path} is not {file.encoding or 'UTF-8'}: {cause}. Give its encoding, as in "
        "read_survey(path, encoding := 'cp1252') or 'utf-16'."
    )


def _iterate_lines(text: str) -> Iterator[str]:
    return (match[0] for match in re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text))


def _iterate_rows(file: SurveyFile, text: str, dialect: Dialect, layout: Layout) -> Iterator[Row]:
    """Yield the rows below the header that are not empty, padded to its width."""
    width, reader = len(layout.names), dialect.parse_lines(_iterate_lines(text), is_strict=True)
    min_field_count = max((index + 1 for index, name in enumerate(layout.names) if name), default=width)
    line_number = 1
    try:
        for index, row in enumerate(reader):
            if index >= layout.skipped_row_count and any(map(str.strip, row)):
                is_short = len(row) < min_field_count and not footer.is_footer_candidate(row)
                if is_short or any(map(str.strip, row[width:])):
                    raise ClusterError(
                        f"line {line_number} of {file.path} has {len(row)} fields, but the header has {width}. "
                        "Correct it, or make read_csv the source, with skip or null_padding."
                    )
                yield row + [""] * (width - len(row))
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise ClusterError(f"line {line_number} of {file.path} has a misplaced quote ({error}). Correct it.") from None
