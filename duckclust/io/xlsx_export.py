"""Writes a query's rows as one worksheet of typed cells. A value that no such cell holds exactly becomes text.

The rows are first spooled to Parquet at DuckDB's speed, so a result that exceeds a limit is rejected before
the slow pass through XlsxWriter.
"""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
lazy import pyarrow.parquet as pq

from duckclust.io.cursors import open_plain_cursor
from duckclust.io.spreadsheet import MAX_COLUMNS, MAX_ROWS, MAX_TEXT_LENGTH, create_workbook, write_number, write_text
from duckclust.runtime.errors import ClusterError
from duckclust.runtime.quoting import quote_literal
from duckclust.runtime.templates import render_template

_MAX_DIGITS = 15  # Excel rounds a number to this many significant digits when it displays or edits it.
_DAY_MS = 86_400_000
_UNIX_EPOCH_SERIAL = 25_569
# 1900-03-01 to 9999-12-31. Excel counts a 29 February 1900 and LibreOffice does not, so earlier serials are ambiguous.
_MIN_DATE_SERIAL, _MAX_DATE_SERIAL = 61, 2_958_465
_BATCH_CELL_COUNT = 100_000
_ROW_GROUP_CELL_COUNT = 1_000_000
_MIN_COLUMN_WIDTH, _MAX_COLUMN_WIDTH = 10, 60
# DuckDB's search for common subexpressions is quadratic in the width of the select list.
_MAX_OPTIMIZED_COLUMNS = 200
_DISABLE_SEARCH_SQL = "SET disabled_optimizers = current_setting('disabled_optimizers') || ',common_subexpressions'"
_ADVICE = "Write a .csv or .parquet file instead."


class _CellType(NamedTuple):
    value_sql: str | None  # A DOUBLE or BOOLEAN, which is NULL where it would be inexact. None for a text column.
    number_format: str = "General"


def write_xlsx(con: duckdb.DuckDBPyConnection, relation: duckdb.DuckDBPyRelation, path: Path) -> Counter[str]:
    """Return each typed column's number of values that were written as text. Temporary files go beside `path`."""
    names = relation.columns
    if len(names) > MAX_COLUMNS:
        raise ClusterError(f"the result has {len(names):,} columns; a worksheet holds {MAX_COLUMNS:,}. {_ADVICE}")
    if any(len(name.encode("utf-16-le")) > 2 * MAX_TEXT_LENGTH for name in names):
        raise ClusterError(f"a column name exceeds the {MAX_TEXT_LENGTH:,} characters of a cell. Rename it with AS.")
    cell_types = [_select_cell_type(f"#{i}", sql_type.id) for i, sql_type in enumerate(relation.types, 1)]
    if len(names) > _MAX_OPTIMIZED_COLUMNS:
        # The script can lock the configuration.
        with open_plain_cursor(con) as cursor, suppress(duckdb.InvalidInputException):
            cursor.execute(_DISABLE_SEARCH_SQL).fetchall()
    spool_path = path.with_suffix(".parquet")
    _spool_rows(relation, cell_types, spool_path)
    with pq.ParquetFile(spool_path, pre_buffer=False) as spool:
        if spool.metadata.num_rows >= MAX_ROWS:
            raise ClusterError(
                f"the result has more than the {MAX_ROWS - 1:,} rows that a worksheet holds below its header. {_ADVICE}"
            )
        with create_workbook(path, is_streamed=True) as workbook:
            return _write_sheet(workbook, names, cell_types, spool)


def _select_cell_type(column: str, type_id: str) -> _CellType:
    text = f"{column}::VARCHAR"
    number = f"{text}::DOUBLE"  # Through text, so that the FLOAT 0.1 is the DOUBLE 0.1.
    if type_id == "boolean":
        return _CellType(column)
    if type_id.endswith(("int", "integer")) or type_id == "bignum":
        return _CellType(f"if(abs(TRY_CAST({column} AS DOUBLE)) < 1e{_MAX_DIGITS}, {column}::DOUBLE, NULL)", "0")
    if type_id == "decimal":
        digits = f"trim(translate({text}, '-.', ''), '0')"
        return _CellType(f"if(length({digits}) <= {_MAX_DIGITS}, {number}, NULL)")
    if type_id in ("float", "double"):  # Excel has no NaN, infinity or subnormal numbers.
        number = number if type_id == "float" else column
        is_normal = f"isfinite({column}) AND abs({column}::DOUBLE) >= {sys.float_info.min}"
        return _CellType(f"if({column} = 0 OR {is_normal}, {number}, NULL)")
    has_whole_ms = rf"NOT regexp_matches({text}, '\.\d{{4}}')"
    if type_id in ("time", "time_ns"):
        fraction = f"epoch_ms({column}::TIME) / {_DAY_MS}"
        return _CellType(f"if({has_whole_ms} AND {fraction} < 1, {fraction}, NULL)", "hh:mm:ss")
    if type_id == "date" or type_id.startswith("timestamp"):
        has_zone = type_id in ("timestamp with time zone", "timestamptz_ns")
        timestamp = f"{column}::{'TIMESTAMPTZ' if has_zone else 'TIMESTAMP'}"
        serial = f"TRY((epoch_ms({timestamp}) + {_UNIX_EPOCH_SERIAL * _DAY_MS}) / {_DAY_MS})"
        is_exact = f"{has_whole_ms} AND floor({serial}) BETWEEN {_MIN_DATE_SERIAL} AND {_MAX_DATE_SERIAL}"
        number_format = "yyyy-mm-dd" + " hh:mm:ss" * (type_id != "date") + ' "UTC"' * has_zone
        return _CellType(f"if({is_exact}, {serial}, NULL)", number_format)
    return _CellType(None)


def _spool_rows(relation: duckdb.DuckDBPyRelation, cell_types: list[_CellType], path: Path) -> None:
    """Write up to MAX_ROWS rows, with the columns value_j (if column j is typed) and text_j (where that is NULL)."""
    select_list = []
    for j, (name, cell_type) in enumerate(zip(relation.columns, cell_types, strict=True)):
        text = f"#{j + 1}::VARCHAR"
        if cell_type.value_sql:
            select_list.append(f"{cell_type.value_sql} AS value_{j}")
            text = f"if(({cell_type.value_sql}) IS NULL, {text}, NULL)"
        else:
            message = f"column {name} has text longer than the {MAX_TEXT_LENGTH:,} characters of a cell. {_ADVICE}"
            text = render_template(
                "io/cell_text", text=text, max_length=str(MAX_TEXT_LENGTH), message=quote_literal(message)
            )
        select_list.append(f"{text} AS text_{j}")
    rows = relation.limit(MAX_ROWS).project(", ".join(select_list))
    rows.write_parquet(str(path), row_group_size=max(2048, _ROW_GROUP_CELL_COUNT // len(cell_types)))


def _read_rows(spool: pq.ParquetFile, cell_types: list[_CellType]) -> Iterator[tuple[Any, ...]]:
    """Yield each row's cells as str, float, bool or None."""
    for batch in spool.iter_batches(max(1, _BATCH_CELL_COUNT // len(cell_types)), use_threads=False):
        arrays, columns = iter(batch.columns), []
        for cell_type in cell_types:
            cells = next(arrays).to_pylist()
            if cell_type.value_sql and (texts := next(arrays)).null_count < len(texts):
                cells = [cell if text is None else text for cell, text in zip(cells, texts.to_pylist(), strict=True)]
            columns.append(cells)
        yield from zip(*columns, strict=True)


def _write_sheet(workbook: Any, names: list[str], cell_types: list[_CellType], spool: pq.ParquetFile) -> Counter[str]:
    sheet = workbook.add_worksheet("Result")
    header_format = workbook.add_format({"bold": True, "bottom": 1, "num_format": "@"})
    text_format = workbook.add_format({"num_format": "@"})  # The cell remains text when it is edited.
    formats = [workbook.add_format({"num_format": cell_type.number_format}) for cell_type in cell_types]
    millisecond_formats = {
        j: workbook.add_format({"num_format": cell_type.number_format.replace("ss", "ss.000")})
        for j, cell_type in enumerate(cell_types)
        if "ss" in cell_type.number_format
    }
    for j, name in enumerate(names):
        write_text(sheet, 0, j, name, header_format)
    widths = [max(len(name), len(cell_type.number_format)) for name, cell_type in zip(names, cell_types, strict=True)]
    text_counts: Counter[str] = Counter()
    for i, row in enumerate(_read_rows(spool, cell_types), 1):
        for j, cell in enumerate(row):
            if isinstance(cell, float):
                has_fraction = j in millisecond_formats and round(cell * _DAY_MS) % 1000
                write_number(sheet, i, j, cell, millisecond_formats[j] if has_fraction else formats[j])
                if has_fraction or abs(cell) >= 1e9:  # A number that exceeds its column's width shows as ###.
                    widths[j] = max(widths[j], _MAX_DIGITS, len(cell_types[j].number_format) + len(".000"))
            elif isinstance(cell, str):
                write_text(sheet, i, j, cell, text_format)
                widths[j] = max(widths[j], len(cell))
                if cell_types[j].value_sql:
                    text_counts[names[j]] += 1
            elif cell is not None:
                sheet.write_boolean(i, j, cell)
    for j, width in enumerate(widths):
        sheet.set_column(j, j, min(max(width, _MIN_COLUMN_WIDTH), _MAX_COLUMN_WIDTH) + 3)
    sheet.freeze_panes(1, 0)
    sheet.autofilter(0, 0, spool.metadata.num_rows, len(names) - 1)
    return text_counts
