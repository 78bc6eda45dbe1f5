"""The layout and styles that the workbook's sheets share."""

import textwrap
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from duckclust.io.spreadsheet import write_number, write_text
from duckclust.plot.colors import color

type Cell = str | float | None
type Style = dict[str, Any]

DARK_COLOR, LIGHT_COLOR, MUTED_COLOR, WARNING_COLOR = "#1F3A5F", "#E8EEF5", "#666666", "#A63603"
HEADER: Style = {"bold": True, "font_color": "white", "bg_color": DARK_COLOR, "valign": "bottom"}
RULED: Style = {"bottom": 1, "bottom_color": "#D9D9D9"}
NOTE: Style = {"font_color": MUTED_COLOR}
_DEFAULT_STYLE: Style = {"valign": "top", "text_wrap": True, "font_size": 11}
_LINE_SPACING = 1.36
_MAX_ROW_HEIGHT = 409  # Excel's limit, in points.
_MAX_PORTRAIT_WIDTH = 150  # In characters. It fits a crosstab of 6 segments.
_A4_PAPER = 9
_PORTRAIT_AREA, _LANDSCAPE_AREA = (523, 748), (770, 501)  # The width and height inside the margins, in points.
_CHARACTER_WIDTH, _DEFAULT_ROW_HEIGHT = 5.25, 15  # In points.


@dataclass
class SheetFactory:
    workbook: Any
    title: str
    name_suffix: str = ""
    formats: dict[frozenset[tuple[str, Any]], Any] = field(default_factory=dict)

    def select_group(self, number: int, group_title: str) -> SheetFactory:
        """Sheet names have 31 characters from a restricted set, so they hold the group's number, not its values."""
        return replace(self, title=f"{self.title}: {group_title}", name_suffix=f" {number}")

    def format_name(self, name: str) -> str:
        return name + self.name_suffix

    def create_sheet(self, name: str, widths: Sequence[float], subtitle: str) -> Sheet:
        """Return a sheet with the title, the subtitle and the print setup. `widths` are in characters."""
        worksheet = self.workbook.add_worksheet(self.format_name(name))
        worksheet.hide_gridlines(2)
        worksheet.set_paper(_A4_PAPER)
        worksheet.set_margins(0.5, 0.5, 0.6, 0.7)
        worksheet.fit_to_pages(1, 0)
        worksheet.set_footer("&L&A&RPage &P of &N")
        worksheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})
        if sum(widths) > _MAX_PORTRAIT_WIDTH:
            worksheet.set_landscape()
        for column, width in enumerate(widths):
            worksheet.set_column(column, column, width)
        sheet = Sheet(self, worksheet, widths)
        sheet.write_paragraph(self.title, bold=True, font_size=15, font_color=DARK_COLOR)
        sheet.write_paragraph(subtitle, **NOTE)
        sheet.row += 1
        return sheet


@dataclass
class Sheet:
    """Rows and columns count from 0. `row` is the next row to append."""

    factory: SheetFactory
    worksheet: Any
    widths: Sequence[float]
    row: int = 0
    _heights: dict[int, float] = field(default_factory=dict)

    def get_format(self, **style: Any) -> Any:
        key, formats = frozenset(style.items()), self.factory.formats
        if key not in formats:
            formats[key] = self.factory.workbook.add_format(_DEFAULT_STYLE | style)
        return formats[key]

    def write_cell(self, column: int, value: Cell, last_column: int | None = None, **style: Any) -> None:
        """Write to the current row, merged up to `last_column`, and make the row tall enough for the text."""
        last_column = column if last_column is None else last_column
        cell_format = self.get_format(**style)
        if last_column > column:
            self.worksheet.merge_range(self.row, column, self.row, last_column, "", cell_format)
        if value is None or value == "":
            self.worksheet.write_blank(self.row, column, None, cell_format)
        elif isinstance(value, str):
            write_text(self.worksheet, self.row, column, value, cell_format)
            self._fit_row(value, sum(self.widths[column : last_column + 1]), _DEFAULT_STYLE | style)
        else:
            write_number(self.worksheet, self.row, column, value, cell_format)

    def _fit_row(self, text: str, width: float, style: Style) -> None:
        """Spreadsheets do not fit a row to a merged cell, so the number of lines is estimated."""
        font_size = style["font_size"]
        line_length = max(
            1, int(width * 11 / font_size * (0.95 if style.get("bold") else 1.03)) - style.get("indent", 0)
        )
        # An East Asian character is as wide as two Latin ones.
        lines = "".join("xx" if character >= "\u2e80" else character for character in text).split("\n")
        line_count = sum(len(textwrap.wrap(line, line_length)) or 1 for line in lines) if style["text_wrap"] else 1
        height = min(line_count * font_size * _LINE_SPACING + 1, _MAX_ROW_HEIGHT)
        if height > self._heights.get(self.row, 0):
            self._heights[self.row] = height
            self.worksheet.set_row(self.row, height)

    def set_page_breaks(self, block_rows: Sequence[int], repeated_rows: range) -> None:
        """Break the printed pages only before `block_rows`, unless a block is longer than a page."""

        def measure_height(rows: range) -> float:
            return sum(self._heights.get(row, _DEFAULT_ROW_HEIGHT) for row in rows)

        width, height = _LANDSCAPE_AREA if sum(self.widths) > _MAX_PORTRAIT_WIDTH else _PORTRAIT_AREA
        page_height = 0.97 * height * max(1, _CHARACTER_WIDTH * sum(self.widths) / width)  # Pages are scaled to fit.
        breaks, used_height = [], measure_height(range(block_rows[0]))
        for start, stop in pairwise([*block_rows, self.row]):
            block_height = measure_height(range(start, stop))
            if used_height + block_height > page_height and start > block_rows[0]:
                breaks.append(start)
                used_height = measure_height(repeated_rows)
            used_height += block_height
        self.worksheet.set_h_pagebreaks(breaks)

    def write_paragraph(self, text: str, **style: Any) -> None:
        if text:
            self.write_cell(0, text, len(self.widths) - 1, **style)
            self.row += 1

    def write_heading(self, text: str) -> None:
        self.row += 1
        self.write_paragraph(text, bold=True, font_size=13, font_color=DARK_COLOR, bottom=2, bottom_color=DARK_COLOR)

    def write_entry(self, term: str, text: str, **term_style: Any) -> None:
        """Write `term` in the first column, and `text` across the others."""
        self.write_cell(0, term, bold=True, **term_style)
        self.write_cell(1, text, len(self.widths) - 1)
        self.row += 1

    def write_header(self, titles: Sequence[str], text_columns: Collection[int] = (0,)) -> None:
        for column, title in enumerate(titles):
            self.write_cell(column, title, align="left" if column in text_columns else "right", **HEADER)
        self.row += 1

    def write_row(self, cells: Sequence[Cell], number_formats: Sequence[str] = (), **first_style: Any) -> None:
        """A column with a number format is right-aligned. `first_style` applies to the first cell."""
        for column, value in enumerate(cells):
            number_format = number_formats[column] if column < len(number_formats) else ""
            style: Style = {"num_format": number_format, "align": "right"} if number_format else {"align": "left"}
            self.write_cell(column, value, **RULED | style | ({} if column else first_style))
        self.row += 1


def make_segment_style(cluster: int) -> Style:
    """Return a left border in the color that the segment has in plots."""
    return {"left": 5, "left_color": color(cluster), "indent": 1, "align": "left"}
