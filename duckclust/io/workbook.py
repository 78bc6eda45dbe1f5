"""Excel workbooks, through calamine."""

import datetime
import io
import zipfile
from typing import Any

import pyarrow as pa
lazy import python_calamine

from duckclust.io import files
from duckclust.io.cells import DecodedFile, make_text_batch
from duckclust.io.files import SurveyFile
from duckclust.io.layout import SAMPLE_ROW_COUNT, detect_layout
from duckclust.runtime.errors import ClusterError, format_names
from duckclust.runtime.quoting import quote_literal


def decode_workbook(file: SurveyFile, content: bytes) -> DecodedFile:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            files.check_byte_count(file, sum(member.file_size for member in archive.infolist()))
        with python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(content)) as workbook:
            sheet = _select_sheet(file, workbook)
            files.check_cell_count(file, sheet.height * sheet.width)
            rows = [list(map(_format_cell, row)) for row in sheet.to_python()]
    except (zipfile.BadZipFile, python_calamine.CalamineError) as error:
        raise ClusterError(
            f"cannot read {file.path} as a workbook: {error}. Save it as .xlsx, with no password."
        ) from None
    if not any(cell.strip() for row in rows[:SAMPLE_ROW_COUNT] for cell in row):
        raise ClusterError(f"sheet {sheet.name} of {file.path} is empty. Choose another with read_survey's sheet.")
    layout = detect_layout(rows[:SAMPLE_ROW_COUNT])
    return DecodedFile(layout, pa.table(make_text_batch(rows[layout.skipped_row_count :], len(layout.names))))


def _select_sheet(file: SurveyFile, workbook: Any) -> Any:
    """The requested sheet, or else the first visible one that is not empty."""
    names = workbook.sheet_names
    if file.sheet is None:
        visible = python_calamine.SheetVisibleEnum.Visible
        sheets = (_load_sheet(workbook, item.name) for item in workbook.sheets_metadata if item.visible == visible)
        return next((sheet for sheet in sheets if sheet.height), None) or _load_sheet(workbook, names[0])
    for number, name in enumerate(names, 1):
        if file.sheet == number or (isinstance(file.sheet, str) and file.sheet.casefold() == name.casefold()):
            return _load_sheet(workbook, name)
    raise ClusterError(
        f"sheet is {quote_literal(file.sheet)}, but {file.path} has no such sheet. Use one of {format_names(names)}."
    )


def _load_sheet(workbook: Any, name: str) -> Any:
    return workbook.get_sheet_by_name(name, load_merged_cells=False)


def _format_cell(value: Any) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return value.isoformat() if isinstance(value, datetime.time) else str(value)
