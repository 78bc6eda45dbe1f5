"""Writes the report as an Excel workbook: a summary, a crosstab, a typing calculator and the method."""

from pathlib import Path
from typing import Any

import duckdb

import duckclust
from duckclust.io.spreadsheet import create_workbook
from duckclust.report.analysis import Analysis, SkippedGroup, analyze_groups
from duckclust.report.descriptions import format_count
from duckclust.report.request import ReportRequest
from duckclust.report.workbook import accuracy, calculator, crosstab, method, summary
from duckclust.report.workbook.rule import write_rule
from duckclust.report.workbook.sheets import Sheet, SheetFactory
from duckclust.report.workbook.typing_tool import TypingTool, fit_typing_tool


def write_workbook(
    con: duckdb.DuckDBPyConnection, request: ReportRequest, title: str, path: Path, question_count: int | None = None
) -> None:
    """Run the analysis and write it to `path`. With groups, the sheets are numbered, and the first one lists them."""
    with create_workbook(path) as workbook:
        workbook.set_properties({"comments": f"Made with duckclust {duckclust.__version__}"})
        factory, index_sheet = SheetFactory(workbook, title), None
        for number, analysis in enumerate(analyze_groups(con, request), 1):
            group_factory = factory
            if analysis.group_title:
                index_sheet = index_sheet or _create_index(factory)
                group_factory = factory.select_group(number, analysis.group_title)
                _write_index_row(index_sheet, analysis, group_factory.format_name("Summary"))
            if isinstance(analysis, Analysis):
                _write_group(group_factory, request, analysis, fit_typing_tool(con, request, analysis, question_count))


def _write_group(factory: SheetFactory, request: ReportRequest, analysis: Analysis, tool: TypingTool | str) -> None:
    summary.write_summary(factory, analysis, tool)
    crosstab.write_crosstab(factory, analysis)
    if isinstance(tool, TypingTool):
        # Sheets appear in the order of their creation, and the formulas need the rows of the rule.
        form_sheet, batch_sheet = calculator.create_form(factory), calculator.create_batch(factory, tool)
        accuracy.write_accuracy(factory, tool)
        layout = write_rule(factory, tool)
        calculator.write_form(form_sheet, tool, layout)
        calculator.write_batch(batch_sheet, tool, layout, is_grouped=bool(analysis.group_title))
    method.write_method(factory, request, analysis, tool)


def _create_index(factory: SheetFactory) -> Sheet:
    sheet = factory.create_sheet("Groups", [44, 10, 12, 36], "Each group has its own segments and its own sheets")
    sheet.write_header(["Group", "Rows", "Segments", "First sheet"], text_columns=(0, 3))
    return sheet


def _write_index_row(sheet: Sheet, analysis: Analysis | SkippedGroup, summary_name: str) -> None:
    cells: list[Any] = [analysis.group_title, analysis.row_count]
    if isinstance(analysis, SkippedGroup):
        sheet.write_row(
            [*cells, 0, f"{format_count(analysis.row_count, 'row')}, {analysis.reason}"], ["", "#,##0", "0"]
        )
        return
    sheet.write_row([*cells, analysis.k], ["", "#,##0", "0"])
    link_format = sheet.get_format(font_color="#0563C1", underline=1)
    sheet.worksheet.write_url(sheet.row - 1, 3, f"internal:'{summary_name}'!A1", link_format, summary_name)
