"""The formulas that score one respondent, from functions that Excel 2013 and LibreOffice share.

They hold no users' text, and compare text only with EXACT, FIND and SUBSTITUTE: the lookup functions ignore case and
expand wildcards. Each question has three intermediate cells: its cleaned text, its number (or ""), and the row number
of its answer on the sheet Rule (or 0 if it is unknown).
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from xlsxwriter.utility import xl_col_to_name

from duckclust.models.typing_rule import Question, TypingRule
from duckclust.report.workbook.rule import (
    ANSWERED_COLUMN,
    FIRST_TERM_COLUMN,
    IGNORED_CHARACTERS,
    KEY_COLUMN,
    NUMBER_COLUMN,
    QuestionRows,
    RuleLayout,
)

ROW_PLACEHOLDER = "\0"  # Stands for the respondent's row number in a formula.
_TIE_TOLERANCE = 1e-9  # As in DiscriminantModel.predict.
_UNIT_SIGNS = "$€£¥₹%"


class _QuestionCells(NamedTuple):
    answer: str
    text: str
    number: str
    row: str


class Formulas(NamedTuple):
    """Each result is "" if the respondent has no segment."""

    intermediates: list[str]  # For consecutive cells of the respondent's row.
    segment: str
    name: str
    probability: str
    message: str


def build_formulas(
    rule: TypingRule, layout: RuleLayout, answer_cells: Sequence[str], input_range: str, first_column: int
) -> Formulas:
    """The intermediates start at `first_column`. The message is "" while `input_range` is empty."""
    intermediates: list[str] = []

    def get_address(offset: int = 0) -> str:
        return xl_col_to_name(first_column + len(intermediates) + offset) + ROW_PLACEHOLDER

    def add_cell(formula: str) -> str:
        intermediates.append(formula)
        return get_address(-1)

    questions = []
    for rows, answer in zip(layout.questions, answer_cells, strict=True):
        cells = _QuestionCells(answer, *map(get_address, range(3)))
        intermediates += [_build_text(rows.question, answer), _build_number(rows.question, cells)]
        intermediates.append(f"IFERROR({_build_row(layout, rows, cells)},0)")
        questions.append((rows, cells))
    unknown_names = add_cell(_list_names(layout, ((rows, f"{cells.row}=0") for rows, cells in questions)))
    answer_count = "+".join(_build_lookup(layout, ANSWERED_COLUMN, cells.row) for _, cells in questions)
    too_few = f"Too few answers: at least {rule.min_answer_count} of the {len(questions)} questions are needed"
    error = add_cell(
        f'IF(COUNTA({input_range})=0," ",IF({unknown_names}<>"","Unknown answer to "&MID({unknown_names},3,999),'
        f'IF({answer_count}<{rule.min_answer_count},"{too_few}","")))'
    )
    k = len(rule.clusters)
    score_cells = [add_cell(f'IF({error}="",{_build_score(layout, questions, index)},"")') for index in range(k)]
    differences = "{0}-MAX({0})".format(f"{score_cells[0]}:{score_cells[-1]}")
    ranks = ",".join(map(str, range(k, 0, -1)))
    winner = add_cell(f'IF({error}="",{k + 1}-SUMPRODUCT(MAX(({differences}>=-{_TIE_TOLERANCE:G})*{{{ranks}}})),"")')
    outliers = add_cell(_list_names(layout, _list_range_tests(questions)))
    name, segment = (
        f"INDEX({layout.format_reference(row, FIRST_TERM_COLUMN, k)},{winner})"
        for row in (layout.header_row, layout.header_row + 1)
    )
    segment, name, probability = (
        f'IF({error}="",{value},"")' for value in (segment, name, f"1/SUMPRODUCT(EXP({differences}))")
    )
    warning = f'IF({outliers}="","","Check "&MID({outliers},3,999)&": outside the range of the survey")'
    return Formulas(intermediates, segment, name, probability, f'IF({error}="",{warning},TRIM({error}))')


def _remove_characters(text: str, characters: str) -> str:
    for character in characters:
        text = f'SUBSTITUTE({text},"{character}","")'
    return text


def _build_text(question: Question, answer: str) -> str:
    text = f'SUBSTITUTE({answer}&"","\xa0"," ")'
    if question.matching == "options":  # Each option is put between semicolons of its own: ;a;;b;
        return f'";"&SUBSTITUTE(SUBSTITUTE(SUBSTITUTE(TRIM({text})," ;",";"),"; ",";"),";",";;")&";"'
    return f"LOWER(TRIM({_remove_characters(text, _UNIT_SIGNS) if question.number_format else text}))"


def _build_number(question: Question, cells: _QuestionCells) -> str:
    answer, text, parsed = cells.answer, cells.text, '""'
    if question.parses_numbers:
        # NUMBERVALUE does not depend on the locale, but it also accepts dates, percentages and misplaced separators.
        mark, separator = (",", ".") if question.number_format == "comma" else (".", ",")
        characters = ",".join(f'"{item}"' for item in "0123456789" + mark + separator * bool(question.number_format))
        sign_length = f'OR(LEFT({text})="-",LEFT({text})="+")'
        tests = [f'SUMPRODUCT(LEN({text})-LEN(SUBSTITUTE({text},{{{characters}}},"")))+{sign_length}=LEN({text})']
        tests.append(f'{_remove_characters(text, "+-.,")}<>""')
        if (
            question.number_format
        ):  # The first separator follows 1 to 3 digits that do not start with 0, and precedes 3.
            position = f'FIND("{separator}",{text})'
            is_grouped = (
                f'AND({position}-{sign_length}<=4,ISERROR(FIND(MID({text},1+{sign_length},1),"0.,")),'
                f'ISNUMBER(FIND(MID({text}&".xxx",{position}+4,1),".,")))'
            )
            tests.append(f"IFERROR({is_grouped},TRUE)")
        parsed = f'IF(AND({",".join(tests)}),IFERROR(_xlfn.NUMBERVALUE({text},"{mark}","{separator}"),""),"")'
    return f"IF(ISLOGICAL({answer}),IF({answer},1,0),IF(ISNUMBER({answer}),{answer},{parsed}))"


def _build_row(layout: RuleLayout, rows: QuestionRows, cells: _QuestionCells) -> str:
    """A formula's row numbers count from 1."""
    question, text = rows.question, cells.text
    blank_row, base_row = rows.blank + 1, 0 if rows.base is None else rows.base + 1

    def match_missing(value: str, missing_rows: range, otherwise: str) -> str:
        keys = layout.format_reference(missing_rows, KEY_COLUMN)
        return f"IF(SUMPRODUCT(--EXACT(LOWER({keys}),{value}))>0,{blank_row},{otherwise})"

    if question.matching == "options":
        keys = layout.format_reference(rows.answers, KEY_COLUMN)
        known_length = f'SUMPRODUCT((LEN({text})-LEN(SUBSTITUTE({text},{keys},"")))/LEN({keys})*(LEN({keys})-2))'
        is_known = f'{known_length}=LEN(SUBSTITUTE({text},";",""))'
        trimmed = f"LOWER(MID({text},2,LEN({text})-2))"
        return (
            f'IF({text}=";;",{blank_row},IF({is_known},{base_row},{match_missing(trimmed, layout.marker_rows, "0")}))'
        )

    is_exact = question.matching == "exact"
    value = f'{cells.answer}&""' if is_exact else _remove_characters(text, IGNORED_CHARACTERS)
    by_missing = match_missing(
        text if is_exact else value, layout.marker_rows if is_exact else layout.non_answer_rows, "0"
    )
    by_number = str(base_row)
    if rows.answers:
        position = f"MATCH({cells.number},{layout.format_reference(rows.answers, NUMBER_COLUMN)},0)"
        by_number = f"IFERROR({rows.answers[0]}+{position},{base_row})"
    result = f"IF(ISNUMBER({cells.number}),{by_number},{by_missing})"
    if rows.answers:
        keys = layout.format_reference(rows.answers, KEY_COLUMN)
        matches = f"EXACT({keys if is_exact else f'LOWER({keys})'},{value})"
        limit = rows.answers.stop + 1
        is_found = f"SUMPRODUCT(--{matches})>0"
        if is_exact or question.number_format:  # The text of a number cell, such as 1.234, depends on the locale.
            is_found = f"AND(ISTEXT({cells.answer}),{is_found})"
        result = f"IF({is_found},{limit}-SUMPRODUCT(MAX({matches}*({limit}-ROW({keys})))),{result})"
    return f'IF(TRIM(SUBSTITUTE({cells.answer}&"","\xa0",""))="",{blank_row},{result})'


def _build_lookup(layout: RuleLayout, column: int, row: str) -> str:
    return f"INDEX({layout.format_reference(range(layout.marker_rows.start), column)},{row})"


def _build_score(layout: RuleLayout, questions: list[tuple[QuestionRows, _QuestionCells]], cluster_index: int) -> str:
    column = FIRST_TERM_COLUMN + cluster_index
    terms = [layout.format_reference(layout.header_row + 2, column)]
    for rows, cells in questions:
        term = _build_lookup(layout, column, cells.row)
        if rows.question.matching == "options":
            keys, values = (layout.format_reference(rows.answers, index) for index in (KEY_COLUMN, column))
            term += f"+SUMPRODUCT(ISNUMBER(FIND({keys},{cells.text}))*{values})"
        elif rows.base is not None:
            term += f"*IF({cells.row}={rows.base + 1},{cells.number},1)"
        terms.append(term)
    return "+".join(terms)


def _list_range_tests(questions: list[tuple[QuestionRows, _QuestionCells]]) -> Iterable[tuple[QuestionRows, str]]:
    for rows, cells in questions:
        if rows.base is not None and rows.question.value_range:
            low, high = (repr(bound).upper() for bound in rows.question.value_range)
            yield rows, f"IF({cells.row}={rows.base + 1},OR({cells.number}<{low},{cells.number}>{high}),FALSE)"


def _list_names(layout: RuleLayout, conditions: Iterable[tuple[QuestionRows, str]]) -> str:
    """Return a formula for the names of the questions whose condition holds, each after a comma and a space."""
    names = (f'IF({test},", "&{layout.format_reference(rows.title, KEY_COLUMN)},"")' for rows, test in conditions)
    return "&".join(names) or '""'
