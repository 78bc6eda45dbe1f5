"""Tells the summary rows and notes below a table from respondents."""

import re
from collections.abc import Sequence

import duckdb

from duckclust.io.cells import Cells
from duckclust.io.layout import Row, count_filled_cells
from duckclust.io.value_kinds import ColumnProfile, is_number_text, is_typed_text
from duckclust.runtime.quoting import quote_literal
from duckclust.runtime.templates import render_template

MAX_FOOTER_ROWS = 10
# By index in the list of column_statistics.sql.
_STATISTIC_LABELS = [
    r"(?:grand |overall )?totals?|sum|summe|gesamt|totaal|totale",
    r"averages?|avg|means?|mittelwert|moyenne",
    r"median",
    r"sd|std\.?(?: ?dev\.?)?|standard deviation",
    r"count|base",
    r"min|minimum",
    r"max|maximum",
]
_NOTE_PATTERN = r"(?:sources?|notes?|base|filters?) ?:|(?:exported|generated|created|printed|end of) |\*+ ?\w|©"
# Matches the start of every row's first filled cell that `is_footer_candidate` accepts, in `re` and RE2.
FOOTER_START_PATTERN = rf"(?i:(?:{'|'.join(_STATISTIC_LABELS)})(?:\W|$)|{_NOTE_PATTERN})"
_ROW_KEY_SEPARATOR = "\x1f"


def is_note(row: Row) -> bool:
    return count_filled_cells(row) == 1 and bool(re.match(_NOTE_PATTERN, row[0].strip(), re.IGNORECASE))


def is_footer_candidate(row: Row) -> bool:
    return is_note(row) or _find_statistic(row) is not None


def build_row_condition(width: int, footer_rows: Sequence[Row], has_empty_rows: bool) -> str:
    """SQL over the text columns that is false for empty rows and `footer_rows`. It does not depend on row order."""
    columns = [f"c{index}" for index in range(width)]
    conditions = [rf"regexp_matches(concat({', '.join(columns)}), '[^\s\pZ]')"] * has_empty_rows
    if footer_rows:
        keys = ", ".join(quote_literal(_ROW_KEY_SEPARATOR.join(row)) for row in footer_rows)
        conditions.append(f"concat({', chr(31), '.join(columns)}) NOT IN ({keys})")
    return " AND ".join(conditions)


def count_respondents(
    cursor: duckdb.DuckDBPyConnection, cells: Cells, profiles: Sequence[ColumnProfile], candidates: Sequence[Row]
) -> int:
    """Return how many of the last rows, `candidates`, are respondents. `profiles` describe the rows above them."""
    expressions = {
        index: f"({sql})::DOUBLE"
        for index, profile in enumerate(profiles)
        if (sql := profile.build_value_sql("", f"c{index}", False)) != f"c{index}"
        and profile.plain_type in ("BIGINT", "DOUBLE", "VARCHAR")
    }
    if cells.decoded:
        cursor.register("__dc_cells", cells.decoded.table)
    cells_query = "FROM __dc_cells" if cells.decoded else cells.text_query
    statistics = _compute_statistics(cursor, cells_query, expressions, candidates)
    for position in reversed(range(len(candidates))):
        row = candidates[position]
        if not is_note(row) and (
            not _is_summary_row(row, profiles, statistics) or _is_answer(cursor, cells_query, row, len(candidates))
        ):
            return position + 1
    return 0


def _is_answer(cursor: duckdb.DuckDBPyConnection, cells_query: str, row: Row, candidate_count: int) -> bool:
    """Whether the row's label is an answer that other rows give, such as Average, or the name Max or Min."""
    index, label = next((index, cell) for index, cell in enumerate(row) if cell.strip())
    if candidate_count == 1 and label.strip() in ("Max", "Min"):
        return True
    query = f"SELECT count(*) > 1 FROM ({cells_query}) WHERE c{index} = {quote_literal(label)}"
    return _find_statistic(row) != 0 and cursor.execute(query).fetchall()[0][0]


def _find_statistic(row: Row) -> int | None:
    label = next((cell.strip() for cell in row if cell.strip()), "")
    patterns = (rf"(?:{pattern}) ?(?::|\(.*\))?" for pattern in _STATISTIC_LABELS)
    return next((i for i, pattern in enumerate(patterns) if re.fullmatch(pattern, label, re.IGNORECASE)), None)


def _compute_statistics(
    cursor: duckdb.DuckDBPyConnection, cells_query: str, expressions: dict[int, str], candidates: Sequence[Row]
) -> dict[int, list[float | None]]:
    if not expressions:
        return {}
    query = render_template(
        "io/column_statistics",
        numbers=", ".join(f"CASE WHEN isfinite({sql}) THEN {sql} END AS n{i}" for i, sql in expressions.items()),
        cells=cells_query,
        condition=build_row_condition(len(candidates[0]), candidates, False),
    )
    return dict(zip(expressions, cursor.execute(query).fetchall()[0], strict=True))


def _is_summary_row(row: Row, profiles: Sequence[ColumnProfile], statistics: dict[int, list[float | None]]) -> bool:
    """Whether the label cannot be a name, or most of the numbers are the statistic that it names."""
    label_index, *indices = [index for index, cell in enumerate(row) if cell.strip()]
    if label_index in statistics or profiles[label_index].plain_type in ("DATE", "TIMESTAMP", "TIMESTAMPTZ"):
        return True
    statistic_index = _find_statistic(row) or 0
    matches = [
        _matches_statistic(row[index].strip(), statistics[index], statistic_index)
        for index in indices
        if index in statistics and is_number_text(row[index].strip())
    ]
    if matches:
        return 2 * sum(matches) > len(matches)
    # Counts below columns of words, or formulas that were saved without their results.
    return bool(statistics or indices) and all(is_typed_text(row[index].strip()) for index in indices)


def _matches_statistic(text: str, statistics: list[float | None], statistic_index: int) -> bool:
    """Compare to the precision of `text`, reading its last separator as either kind."""
    expected = statistics[statistic_index]
    digits = re.sub(r"[^\d.,]", "", re.split("[eE]", text)[0])
    decimal_count = len(re.split("[.,]", digits)[-1]) if re.search("[.,]", digits) else 0
    integer = int(re.sub(r"\D", "", digits))
    return expected is not None and any(
        abs(integer * unit - abs(expected)) <= 0.51 * unit + 1e-9 * abs(expected) for unit in (1, 10.0**-decimal_count)
    )
