"""The sheet Rule: each answer's term in each segment's score. It holds all the users' text that formulas read."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from xlsxwriter.utility import quote_sheetname, xl_range_abs

from duckclust.models.typing_rule import Answer, Question, list_missing_markers, list_non_answers
from duckclust.report.workbook.sheets import LIGHT_COLOR, RULED, Sheet, SheetFactory
from duckclust.report.workbook.typing_tool import TypingTool

TEXT_COLUMN, NUMBER_COLUMN, KEY_COLUMN, ANSWERED_COLUMN, FIRST_TERM_COLUMN = range(
    5
)  # The third and fourth are hidden.
IGNORED_CHARACTERS = " _'’"  # In words, as in cluster_predict.


class QuestionRows(NamedTuple):
    """Row indices on the sheet, from 0."""

    question: Question
    title: int  # Its key is the question's name.
    blank: int
    base: int | None  # The terms per unit of a number, or the zeros to which a multi-select's options are added.
    choices: range
    answers: range  # The choices and the aliases.


@dataclass
class RuleLayout:
    sheet_name: str
    header_row: int  # Has the segments' names. The next two rows have their numbers and intercepts.
    questions: list[QuestionRows]
    marker_rows: range
    non_answer_rows: range  # Includes the markers.

    def format_reference(self, rows: int | range, column: int, column_count: int = 1) -> str:
        first, last = (rows, rows) if isinstance(rows, int) else (rows[0], rows[-1])
        return f"{quote_sheetname(self.sheet_name)}!{xl_range_abs(first, column, last, column + column_count - 1)}"


def write_rule(factory: SheetFactory, tool: TypingTool) -> RuleLayout:
    rule = tool.rule
    sheet = factory.create_sheet(
        "Rule",
        [46, 10, 1, 1, *[14] * len(rule.clusters)],
        "A segment's score is its intercept plus one term for each question. The highest score wins, and the first on "
        f"a tie. A respondent must answer at least {rule.min_answer_count} of the {len(rule.questions)} questions. "
        "Hidden rows hold other spellings and missing codes.",
    )
    sheet.worksheet.set_column(KEY_COLUMN, ANSWERED_COLUMN, 14, None, {"hidden": True})
    header_row = sheet.row
    sheet.write_header(["Answer", "Code", "", "", *tool.segment_names])
    sheet.worksheet.freeze_panes(sheet.row, 0)
    sheet.worksheet.repeat_rows(header_row)
    sheet.write_row(["Segment number", None, None, None, *rule.clusters], [""] * 4 + ["0"] * len(rule.clusters))
    _write_answer(sheet, Answer("Intercept", None, rule.intercepts))
    questions = [_write_question(sheet, item, tool.columns[item.name].display_name) for item in rule.questions]
    first_marker_row, markers = sheet.row, list_missing_markers()
    for text in markers + list_non_answers():
        _write_answer(sheet, Answer(text, None, [], False), _make_key(text, "words"), is_hidden=True)
    sheet.worksheet.protect("", {"format_rows": True, "format_columns": True})
    marker_rows = range(first_marker_row, first_marker_row + len(markers))
    return RuleLayout(sheet.worksheet.name, header_row, questions, marker_rows, range(first_marker_row, sheet.row))


def _write_question(sheet: Sheet, question: Question, title: str) -> QuestionRows:
    title_row, base_row = sheet.row, None
    for column in range(len(sheet.widths)):
        sheet.write_cell(column, question.name if column == KEY_COLUMN else None, bg_color=LIGHT_COLOR, text_wrap=False)
    sheet.write_cell(TEXT_COLUMN, title, bold=True, bg_color=LIGHT_COLOR)
    sheet.row += 1
    _write_answer(sheet, question.blank._replace(text="(blank)"))
    if question.coefficients:
        base_row = sheet.row
        _write_answer(sheet, Answer("(multiplied by the number)", None, question.coefficients))
    elif question.matching == "options":
        base_row = sheet.row
        _write_answer(sheet, Answer("(answered: add the chosen options)", None, [0.0] * len(question.blank.terms)))
    first_row, entries = sheet.row, set()
    for index, answer in enumerate(question.choices + question.aliases):
        key, is_choice = _make_key(answer.text, question.matching), index < len(question.choices)
        if is_choice or (key, answer.number) not in entries:
            _write_answer(sheet, answer, key, not is_choice, is_choice and question.has_numeric_choices)
            entries.add((key, answer.number))
    choices = range(first_row, first_row + len(question.choices))
    return QuestionRows(question, title_row, title_row + 1, base_row, choices, range(first_row, sheet.row))


def _write_answer(
    sheet: Sheet, answer: Answer, key: str = "", is_hidden: bool = False, is_number: bool = False
) -> None:
    sheet.write_cell(KEY_COLUMN, key, text_wrap=False)
    sheet.write_cell(ANSWERED_COLUMN, int(answer.is_answered))
    for column, term in enumerate(answer.terms, FIRST_TERM_COLUMN):
        sheet.write_cell(column, term, num_format="0.0000" if not 0 < abs(term) < 0.001 else "0.00E+00", **RULED)
    sheet.write_row([answer.number if is_number else answer.text, answer.number], ["", "General"], indent=1)
    if is_hidden:
        sheet.worksheet.set_row(sheet.row - 1, None, None, {"hidden": True})


def _make_key(text: str, matching: str) -> str:
    """Return the text that the formulas compare. They convert its case themselves, by the spreadsheet's own rules."""
    if matching == "words":
        return re.sub(f"[{IGNORED_CHARACTERS}\xa0]", "", text)
    return ";" + re.sub("[ \xa0]+", " ", text) + ";" if matching == "options" else text
