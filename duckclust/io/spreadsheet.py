"""Writes cells through XlsxWriter, so that text stays text and numbers keep all their digits."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

lazy import xlsxwriter

MAX_ROWS, MAX_COLUMNS = 1_048_576, 16_384
MAX_TEXT_LENGTH = 32_767  # In UTF-16 code units.
# An underscore that would start an escape sequence such as _x0041_ (ECMA-376, ST_Xstring), also one whose closing
# underscore comes from the escape of a control character.
_ESCAPE_START = re.compile(r"(_)(?=x[0-9A-Fa-f]{4}[_\x00-\x1f\ufffe\uffff])")


class _RoundTripFloat(float):
    """XlsxWriter formats numbers with 16 digits, and a double needs up to 17."""

    def __format__(self, format_spec: str) -> str:
        return repr(self).removesuffix(".0").upper()


@contextmanager
def create_workbook(path: Path, is_streamed: bool = False) -> Iterator[xlsxwriter.Workbook]:
    """Yield a workbook, and write it to `path` if the block succeeds.

    If `is_streamed`, rows must be written in order, and are buffered in files in the directory of `path`.
    """
    # XlsxWriter's own pattern misses overlapping sequences, so _x0041_x0042_ would be read back as _x0041B.
    xlsxwriter.xmlwriter.re_control_chars_1 = _ESCAPE_START
    options = {"constant_memory": True, "tmpdir": str(path.parent)} if is_streamed else {"in_memory": True}
    workbook = xlsxwriter.Workbook(str(path), options | {"use_zip64": True})
    yield workbook
    try:
        workbook.close()
    except xlsxwriter.exceptions.FileCreateError as error:
        raise error.args[0] from None  # The OSError.


def write_text(sheet: Any, row: int, column: int, text: str, cell_format: Any) -> None:
    """Write `text`, of at most MAX_TEXT_LENGTH, as a string: never as a formula, URL or number."""
    sheet.write_string(row, column, text, cell_format)


def write_number(sheet: Any, row: int, column: int, number: float, cell_format: Any) -> None:
    """Write the finite `number` exactly."""
    sheet.write_number(row, column, _RoundTripFloat(number), cell_format)
