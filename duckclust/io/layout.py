"""Finds the title and the header rows in the first rows of a CSV file or worksheet."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from duckclust.io.value_kinds import is_missing_text, is_typed_text
from duckclust.schema.fields import ColumnMetadata, normalize_identifier

SAMPLE_ROW_COUNT = 200
_MAX_TITLE_ROWS = 20
_RESPONDENT_ID = re.compile(r"respondent[ _]?id", re.IGNORECASE)
_SURVEYMONKEY_PLACEHOLDERS = ("Response", "Open-Ended Response")
_UNIT = re.compile(r"-|\(.+\)|\[.+\]|[^\d\s]{1,5}")
_YEAR = re.compile(r"(?:19|20)\d\d")

type Row = Sequence[str]


class Layout(NamedTuple):
    skipped_row_count: int  # The title and header rows.
    names: list[str]  # '' for an unnamed column.
    metadata: list[ColumnMetadata]
    has_header: bool = True


def detect_layout(rows: Sequence[Row]) -> Layout:
    """`rows` are the first rows of a file, empty ones included. At least one is not empty."""
    rows = [[cell.strip() for cell in row] for row in rows]
    indices = [index for index, row in enumerate(rows) if any(row)]
    typed_columns = _find_typed_columns([rows[index] for index in indices[max(1, len(indices) // 2) :]] or rows)
    index = _skip_title(rows, indices, typed_columns)
    header, below = rows[index], [row for row in rows[index + 1 :] if any(row)]
    if _is_data_row(header, typed_columns) and not _is_numeric_header(header, below):
        if index == indices[0] or not any(rows[index - 1]):
            return Layout(index, [""] * len(header), [ColumnMetadata()] * len(header), has_header=False)
        index -= 1
        header = rows[index]
    second, third = ([*row, *[""] * len(header)][: len(header)] for row in [*rows[index + 1 :], [], []][:2])
    names, labels, header_row_count = list(header), [""] * len(header), 1
    if _is_import_id_row(third):
        labels, header_row_count = second, 3
    elif _is_import_id_row(second):
        header_row_count = 2
    elif _is_surveymonkey_header(header, second, typed_columns):
        names = labels = _join_header_rows(header, second)
        header_row_count = 2
    elif len(below) > 2 and _is_label_row(header, second, typed_columns):
        labels, header_row_count = second, 2
    elif len(below) > 2 and _is_unit_row(second, typed_columns):
        header_row_count = 2
    elif len(below) > 2 and _is_group_row(header, second, typed_columns):
        names, header_row_count = second, 2
    return Layout(index + header_row_count, names, [ColumnMetadata(label or None) for label in labels])


def make_unique_names(names: Sequence[str]) -> list[str]:
    """Name the unnamed and the repeated columns as DuckDB does."""
    unique_names: dict[str, str] = {}
    for index, name in enumerate(names):
        base_name = name = name or f"column{index:0{len(str(len(names) - 1))}}"
        suffix = 0
        while normalize_identifier(name) in unique_names:
            suffix += 1
            name = f"{base_name}_{suffix}"
        unique_names[normalize_identifier(name)] = name
    return list(unique_names.values())


def count_filled_cells(row: Row) -> int:
    return sum(map(bool, row))


def _find_typed_columns(rows: Sequence[Row]) -> list[int]:
    """The columns in which most values are numbers, booleans or dates."""
    votes: Counter[int] = Counter()
    for row in rows[:40]:
        for index, cell in enumerate(row):
            if not is_missing_text(cell):
                votes[index] += 1 if is_typed_text(cell) else -1
    return [index for index, vote in votes.items() if vote > 0]


def _list_typed_cells(row: Row, typed_columns: list[int]) -> list[str]:
    return [row[index] for index in typed_columns if index < len(row) and not is_missing_text(row[index])]


def _is_data_row(row: Row, typed_columns: list[int]) -> bool:
    cells = _list_typed_cells(row, typed_columns)
    return bool(cells) and all(map(is_typed_text, cells))


def _skip_title(rows: Sequence[Row], indices: list[int], typed_columns: list[int]) -> int:
    """Return the index of the first row that is not part of a title."""
    width = max(count_filled_cells(rows[index]) for index in indices)
    for position, index in enumerate(indices[:_MAX_TITLE_ROWS]):
        row, filled_count = rows[index], count_filled_cells(rows[index])
        if filled_count == width or (filled_count == width - 1 and not row[0]) or _RESPONDENT_ID.fullmatch(row[0]):
            return index
        if filled_count == 1:
            if _is_data_row(row, typed_columns) and position == 0 and len(row) > 1 and not row[0]:
                return index
            continue
        # A line of several cells is a title only if it is short, and a full row of names follows.
        next_index = next((i for i in indices[position + 1 :] if count_filled_cells(rows[i]) > filled_count), None)
        if next_index is None or _is_data_row(rows[next_index], typed_columns):
            return index
        is_sparse = bool(typed_columns) and (2 * filled_count <= width or len(row) < width)
        is_leading = all(row[:filled_count])
        if not is_leading or (any(rows[next_index - 1]) and not is_sparse):
            return index
    return indices[0]


def _is_numeric_header(header: Row, below: Sequence[Row]) -> bool:
    """Whether numbers name the columns: beside the row names of R or pandas, or as years."""
    names = list(header[1:])
    if not below or not all(names) or len(set(names)) < len(names):
        return False
    if not header[0]:
        row_names = [row[0] for row in below]
        is_range = any(names == [str(start + offset) for offset in range(len(names))] for start in (0, 1))
        return all(row_names) and len(set(row_names)) == len(row_names) and (is_range or set(row_names) <= set(names))
    years = [index for index, cell in enumerate(header) if _YEAR.fullmatch(cell)]
    has_only_years = len(years) == sum(map(is_typed_text, header)) > 1
    return has_only_years and not all(map(_YEAR.fullmatch, _list_typed_cells(below[0], years)))


def _is_import_id_row(row: Row) -> bool:
    return any(cell.startswith(('{"ImportId"', "{'ImportId'")) for cell in row)


def _is_surveymonkey_header(header: Row, second: Row, typed_columns: list[int]) -> bool:
    """Whether `second` names the items of questions that span several columns of `header`."""
    if second[0] or not header[0] or not any(second):
        return False
    item_names = [item for question, item in zip(header, second, strict=True) if not question]
    if _RESPONDENT_ID.fullmatch(header[0]):
        return any(item_names) or any(cell in _SURVEYMONKEY_PLACEHOLDERS for cell in second)
    return bool(item_names) and all(item_names) and 0 in typed_columns and not _is_data_row(second, typed_columns)


def _join_header_rows(questions: Row, items: Row) -> list[str]:
    names, current_question = [], ""
    for question, item in zip(questions, items, strict=True):
        current_question = question or current_question
        has_item = item and item not in _SURVEYMONKEY_PLACEHOLDERS
        names.append(f"{current_question} - {item}" if has_item else question)
    return names


def _is_label_row(header: Row, second: Row, typed_columns: list[int]) -> bool:
    """Whether `second` holds the questions' text, as in a Qualtrics workbook: a different phrase above each number."""
    cells = _list_typed_cells(second, typed_columns)
    if any(map(is_typed_text, cells)) or count_filled_cells(second) != count_filled_cells(header):
        return False
    return "Response ID" in second or len(set(cells)) == len(typed_columns) > 2


def _is_unit_row(second: Row, typed_columns: list[int]) -> bool:
    """Whether `second` holds nothing but units, such as kg or (%), above several columns of numbers."""
    cells = _list_typed_cells(second, typed_columns)
    has_only_units = all(_UNIT.fullmatch(cell) and not is_typed_text(cell) for cell in cells)
    return has_only_units and count_filled_cells(second) == len(cells) > 1


def _is_group_row(header: Row, second: Row, typed_columns: list[int]) -> bool:
    """Whether `header` only names groups of columns, and `second` the columns."""
    cells = _list_typed_cells(second, typed_columns)
    has_gaps = count_filled_cells(header[1:]) < count_filled_cells(second[1:])
    return has_gaps and len(cells) == len(typed_columns) > 0 and not any(map(is_typed_text, cells))
