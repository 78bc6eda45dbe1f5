"""The sheets Calculator, a form for one respondent, and Batch, with a row for each of many."""

from collections.abc import Sequence
from typing import Any

from xlsxwriter.utility import xl_col_to_name, xl_range, xl_rowcol_to_cell

from duckclust.io.spreadsheet import MAX_ROWS
from duckclust.models.typing_rule import Question
from duckclust.report.workbook.formulas import ROW_PLACEHOLDER, Formulas, build_formulas
from duckclust.report.workbook.rule import KEY_COLUMN, TEXT_COLUMN, QuestionRows, RuleLayout
from duckclust.report.workbook.sheets import HEADER, LIGHT_COLOR, NOTE, RULED, WARNING_COLOR, Sheet, SheetFactory, Style
from duckclust.report.workbook.typing_tool import TypingTool

_INPUT: Style = {"bg_color": "#FFF9E0", "border": 1, "border_color": "#D9D9D9", "locked": False, "align": "left"}
_RESULT_TITLES = ("Segment", "Segment name", "Probability", "Message")
_RESULT_STYLES: tuple[Style, ...] = (
    {"bold": True},
    {"bold": True},
    {"num_format": "0%"},
    {"font_color": WARNING_COLOR},
)
_BATCH_ROW_COUNT, _GROUP_BATCH_ROW_COUNT, _MIN_BATCH_ROW_COUNT = 1000, 250, 50
_MAX_BATCH_FORMULA_LENGTH = 30_000_000  # In characters, over all rows. It bounds the time to write and open the file.


def create_form(factory: SheetFactory) -> Sheet:
    subtitle = "Enter one respondent's answers in the yellow cells. Leave an unanswered question blank."
    return factory.create_sheet("Calculator", [50, 28, 36], subtitle)


def create_batch(factory: SheetFactory, tool: TypingTool) -> Sheet:
    subtitle = (
        "Paste one respondent per row into the yellow cells, as values, with the columns in this order. "
        "Separate the options of a multi-select with semicolons."
    )
    return factory.create_sheet("Batch", [12, *[20] * len(tool.rule.questions), 10, 26, 12, 52], subtitle)


def write_form(sheet: Sheet, tool: TypingTool, layout: RuleLayout) -> None:
    """Column E joins the options of multi-selects, and the intermediates follow it in the first row."""
    result_row, options_column = sheet.row, len(sheet.widths) + 1
    for title in _RESULT_TITLES:
        sheet.write_cell(0, title, bold=True, bg_color=LIGHT_COLOR, font_size=12)
        sheet.row += 1
    sheet.worksheet.set_row(sheet.row - 1, 32)
    sheet.worksheet.freeze_panes(sheet.row, 0)
    sheet.row += 1
    sheet.write_header(["Question", "Answer", "What to enter"], text_columns=range(3))
    first_row, answer_cells = sheet.row, []
    for rows in layout.questions:
        title = tool.columns[rows.question.name].display_name
        if rows.question.matching == "options":
            answer_cells.append(_write_options(sheet, layout, rows, title, options_column))
            continue
        answer_cells.append(xl_rowcol_to_cell(sheet.row, 1))
        sheet.write_cell(0, title, **RULED)
        sheet.write_cell(1, None, **_make_input_style(rows.question))
        sheet.write_cell(2, _describe_input(rows.question), font_size=10, **RULED | NOTE)
        _add_validation(sheet, layout, rows, range(sheet.row, sheet.row + 1), 1)
        sheet.row += 1
    input_range = xl_range(first_row, 1, sheet.row - 1, 1)
    formulas = build_formulas(tool.rule, layout, answer_cells, input_range, options_column + 1)
    _write_formulas(sheet, 0, options_column + 1, formulas.intermediates)
    for row, (formula, style) in enumerate(zip(_list_results(formulas), _RESULT_STYLES, strict=True), result_row):
        cell_format = sheet.get_format(bg_color=LIGHT_COLOR, align="left", font_size=12, **style)
        sheet.worksheet.merge_range(row, 1, row, 2, "", cell_format)
        sheet.worksheet.write_formula(row, 1, formula.replace(ROW_PLACEHOLDER, "1"), cell_format, "")
    sheet.row += 1
    sheet.write_paragraph(tool.describe_accuracy(), **NOTE)
    _hide_columns(sheet, options_column, len(formulas.intermediates) + 1)
    sheet.worksheet.print_area(0, 0, sheet.row - 1, len(sheet.widths) - 1)
    sheet.worksheet.set_selection(first_row, 1, first_row, 1)
    sheet.worksheet.protect("", {"format_rows": True, "format_columns": True})


def write_batch(sheet: Sheet, tool: TypingTool, layout: RuleLayout, is_grouped: bool) -> None:
    questions, notice_row = tool.rule.questions, sheet.row - 1
    result_column, intermediate_column = len(questions) + 1, len(sheet.widths)
    for column, question in enumerate(questions, 1):
        source = tool.columns[question.name]
        sheet.write_cell(column, source.short_name.removeprefix(source.name).removeprefix(": "), font_size=9, **NOTE)
    sheet.row += 1
    for column, title in enumerate(["Respondent", *(question.name for question in questions), *_RESULT_TITLES]):
        sheet.write_cell(column, title, **HEADER)
    first_row = sheet.row + 1
    cells = [xl_col_to_name(column) + ROW_PLACEHOLDER for column in range(result_column)]
    formulas = build_formulas(tool.rule, layout, cells[1:], f"{cells[0]}:{cells[-1]}", intermediate_column)
    row_count = min(
        _GROUP_BATCH_ROW_COUNT if is_grouped else _BATCH_ROW_COUNT,
        max(_MIN_BATCH_ROW_COUNT, _MAX_BATCH_FORMULA_LENGTH // sum(map(len, formulas.intermediates))),
    )
    respondent_rows = range(first_row, first_row + row_count)
    single_line = {"text_wrap": False, "align": "left"}
    input_formats = [sheet.get_format(**style | single_line) for style in (_INPUT, *map(_make_input_style, questions))]
    result_formats = [sheet.get_format(**RULED | style | single_line) for style in _RESULT_STYLES]
    for row in respondent_rows:
        for column, cell_format in enumerate(input_formats):
            sheet.worksheet.write_blank(row, column, None, cell_format)
        _write_formulas(sheet, row, result_column, _list_results(formulas), result_formats)
        _write_formulas(sheet, row, intermediate_column, formulas.intermediates)
    for column, rows in enumerate(layout.questions, 1):
        _add_validation(sheet, layout, rows, respondent_rows, column)
    _write_overflow_notice(sheet, notice_row, first_row, result_column)
    sheet.row = respondent_rows.stop
    _hide_columns(sheet, intermediate_column, len(formulas.intermediates))
    sheet.worksheet.freeze_panes(first_row, 1)
    sheet.worksheet.repeat_rows(first_row - 1)
    sheet.worksheet.set_selection(first_row, 0, first_row, 0)


def _list_results(formulas: Formulas) -> list[str]:
    return [formulas.segment, formulas.name, formulas.probability, formulas.message]


def _write_formulas(sheet: Sheet, row: int, column: int, formulas: Sequence[str], formats: Sequence[Any] = ()) -> None:
    """An empty cached result makes LibreOffice calculate the cell on loading. Excel always does."""
    for offset, formula in enumerate(formulas):
        cell_format = formats[offset] if formats else None
        sheet.worksheet.write_formula(
            row, column + offset, formula.replace(ROW_PLACEHOLDER, str(row + 1)), cell_format, ""
        )


def _hide_columns(sheet: Sheet, first_column: int, column_count: int) -> None:
    sheet.worksheet.set_column(first_column, first_column + column_count - 1, None, None, {"hidden": True})


def _write_overflow_notice(sheet: Sheet, row: int, first_row: int, result_column: int) -> None:
    """Warn about answers below the last row of formulas, which moves when the user fills it down."""
    inputs, results = (
        xl_range(first_row, first, MAX_ROWS - 1, last)
        for first, last in ((0, result_column - 1), (result_column, result_column))
    )
    notice = "Some rows have no formulas. Select the last whole row that has them, and fill it down before pasting."
    covered = f"{xl_rowcol_to_cell(first_row, 0)}:INDEX({inputs},COUNTA({results}),{result_column})"
    cell_format = sheet.get_format(bold=True, font_color=WARNING_COLOR, text_wrap=False)
    _write_formulas(sheet, row, 0, [f'IF(COUNTA({inputs})>COUNTA({covered}),"{notice}","")'], [cell_format])


def _write_options(sheet: Sheet, layout: RuleLayout, rows: QuestionRows, title: str, options_column: int) -> str:
    """Write a Yes or No cell for each option, and return the address of the cell that joins the chosen ones."""
    sheet.write_cell(0, title, **RULED)
    sheet.write_cell(1, None, **RULED)
    sheet.write_cell(2, "Yes for each option that applies", font_size=10, **RULED | NOTE)
    for choice, rule_row in zip(rows.question.choices, rows.choices, strict=True):
        sheet.row += 1
        sheet.write_cell(0, choice.text, indent=2, align="left", **RULED)
        sheet.write_cell(1, None, **_INPUT)
        sheet.write_cell(2, None, **RULED)
        answer, key = f"LOWER(TRIM({xl_rowcol_to_cell(sheet.row, 1)}))", layout.format_reference(rule_row, KEY_COLUMN)
        item = f'IF({answer}="yes",{key},IF({answer}="no",";",IF({answer}="","",";unknown option?;")))'
        _write_formulas(
            sheet, sheet.row, options_column, [f"{xl_rowcol_to_cell(sheet.row - 1, options_column)}&{item}"]
        )
    validation = {"validate": "list", "source": ["Yes", "No"]}
    sheet.worksheet.data_validation(sheet.row - len(rows.choices) + 1, 1, sheet.row, 1, validation)
    sheet.row += 1
    return xl_rowcol_to_cell(sheet.row - 1, options_column)


def _make_input_style(question: Question) -> Style:
    """In a text cell, the spreadsheet does not convert an entry such as =1+1, 007, 1-2 or 45%."""
    is_number = question.has_numeric_choices and not question.number_format
    return _INPUT if is_number else _INPUT | {"num_format": "@"}


def _add_validation(sheet: Sheet, layout: RuleLayout, rows: QuestionRows, input_rows: range, column: int) -> None:
    """It warns but does not reject, since codes and other spellings are valid too."""
    question, validation = rows.question, dict[str, Any](error_type="warning", error_title="Check the answer")
    if rows.choices:
        validation |= {"validate": "list", "source": "=" + layout.format_reference(rows.choices, TEXT_COLUMN)}
        validation |= {"error_message": "This is not in the list.", "show_error": question.matching != "options"}
    elif question.value_range and not question.number_format:
        validation |= {"validate": "decimal", "criteria": "between", "error_message": "The survey had no such number."}
        validation |= dict(zip(("minimum", "maximum"), question.value_range, strict=True))
    else:
        return
    sheet.worksheet.data_validation(input_rows[0], column, input_rows[-1], column, validation)


def _describe_input(question: Question) -> str:
    if question.coefficients and question.value_range and not question.choices:
        low, high = (f"{bound:,.0f}" if abs(bound) >= 1000 else f"{bound:.5g}" for bound in question.value_range)
        if question.number_format == "comma":
            low, high = (text.translate(str.maketrans(",.", ".,")) for text in (low, high))
        return f"A number. The survey had {low} to {high}"
    return "Choose from the list" + ". Blank is No" * question.blank.is_answered if question.choices else "A number"
