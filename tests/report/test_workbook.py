"""Reads the report's workbook back. tests/libreoffice recalculates its formulas."""

import re

import numpy as np
import openpyxl
import pyarrow as pa
import pyreadstat
import pytest

from duckclust.cli import main
from duckclust.report.workbook import calculator

from workbooks import BASIS_FLAGS, BRANDS, QUESTIONS, connect_to_model, find_row, generate_survey, write_report

pytestmark = pytest.mark.filterwarnings("ignore:.*extension is not supported")  # openpyxl drops data bars.

SHEET_NAMES = ["Summary", "Crosstab", "Calculator", "Batch", "Accuracy", "Rule", "Method"]
SHARED_FUNCTIONS = {
    *("AND", "COUNTA", "EXACT", "EXP", "FIND", "IF", "IFERROR", "INDEX", "ISERROR", "ISLOGICAL", "ISNUMBER", "ISTEXT"),
    *("LEFT", "LEN", "LOWER", "MATCH", "MAX", "MID", "NUMBERVALUE", "OR", "ROW", "SUBSTITUTE", "SUMPRODUCT", "TRIM"),
}


@pytest.fixture(scope="module", autouse=True)
def shorten_batch():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(calculator, "_BATCH_ROW_COUNT", 3)
        monkeypatch.setattr(calculator, "_GROUP_BATCH_ROW_COUNT", 3)
        yield


@pytest.fixture(scope="module")
def workbook(tmp_path_factory):
    flags = ["--cluster", "segment", *BASIS_FLAGS, "--questions", str(len(QUESTIONS)), "--title", "=2+2"]
    return openpyxl.load_workbook(write_report(tmp_path_factory.mktemp("workbook"), generate_survey(400, 0), *flags))


@pytest.fixture(scope="module")
def con(workbook):
    with connect_to_model(workbook["Method"]) as con:
        yield con


def list_values(row):
    return [cell.value for cell in row if cell.value is not None]


def list_titles(sheet):
    return [row[0].value for row in sheet.iter_rows()]


def test_summary_has_the_inputs_sizes_and_differences(workbook, con):
    assert workbook.sheetnames == SHEET_NAMES
    sheet = workbook["Summary"]
    assert find_row(sheet, "Basis variables")[1].value == ", ".join(QUESTIONS)
    assert find_row(sheet, "Left out")[1].value.startswith("id: ")
    expected = con.sql("SELECT n, effective_n, share, share FROM summary WHERE cluster = 2").fetchall()[0]
    assert list_values(find_row(sheet, "Segment 2")[1:]) == list(expected)
    assert any("More often education = Graduate" in str(cell.value) for cell in sheet["C"])


def test_crosstab_has_the_values_letters_and_bases_of_cluster_crosstab(workbook, con):
    sheet = workbook["Crosstab"]
    query = "SELECT total, value, letters, total_base, base FROM crosstab WHERE level = 'Graduate'"
    total, values, letters, total_base, bases = con.sql(query).fetchall()[0]
    row = find_row(sheet, "Graduate")
    assert [cell.value for cell in (row[1], *row[2::2])] == [total, *values.values()]
    assert [cell.value or "" for cell in row[3::2]] == list(letters.values())
    assert any(letters.values())
    assert row[2].number_format.startswith("0%")
    assert list_values(sheet[row[0].row + 1]) == ["Base", total_base, *bases.values()]
    titles = list_titles(sheet)
    sections = ["Basis variables", "agree", "Top two: Agree + Strongly agree", "Descriptor variables", "education"]
    assert [title for title in titles if title in sections] == sections


def test_small_base_is_flagged_and_stays_a_number(workbook):
    sheet = workbook["Crosstab"]
    small, sound = find_row(sheet, "Under 5")[6], find_row(sheet, "Graduate")[6]
    assert (small.data_type, '"*"' in small.number_format, '"*"' in sound.number_format) == ("n", True, False)


def test_crosstab_repeats_its_banner_on_screen_and_on_each_page(workbook):
    sheet = workbook["Crosstab"]
    assert (sheet.freeze_panes, sheet.print_title_rows, sheet.page_setup.fitToHeight) == ("C7", "$3:$6", 0)
    first_titles = {sheet.cell(page_break.id + 1, 1).value for page_break in sheet.row_breaks.brk}
    assert first_titles
    assert first_titles <= {*QUESTIONS, "education", "children", "region", None}


def test_accuracy_is_that_of_cluster_typing(workbook, con):
    sheet = workbook["Accuracy"]
    query = "SELECT n, accuracy, confusion, questions, accuracy_by_size FROM typing_model WHERE cluster = 3"
    count, accuracy, confusion, questions, accuracies = con.sql(query).fetchall()[0]
    assert list_values(find_row(sheet, "Segment 3")[1:]) == [count, accuracy, *confusion]
    for size, expected in enumerate(zip(accuracies, questions, strict=True), 1):
        assert list_values(find_row(sheet, size)[1:]) == list(expected)


def test_rule_has_the_terms_of_cluster_parameters(workbook, con):
    for title, condition in {
        "Intercept": "parameter = 'intercept'",
        "<5": "level = '<5'",
        "Strongly agree": "level = 'Strongly agree'",
        "TV ads": "level = 'TV ads'",
    }.items():
        rows = con.sql(f"SELECT value FROM cluster_parameters(typing_model) WHERE {condition} ORDER BY cluster")
        assert list_values(find_row(workbook["Rule"], title)[4:]) == [value for (value,) in rows.fetchall()]


def test_missing_code_that_the_survey_lacks_is_missing_for_later_respondents(con):
    query = "SELECT cluster_membership FROM cluster_predict('SELECT * REPLACE ({}::DOUBLE AS rating) FROM segments', typing_model)"
    assert "rating" in con.execute("SELECT questions FROM typing_model").fetchall()[0][0]
    assert con.execute("FROM segments WHERE rating = 998").fetchall() == []
    assert con.execute(query.format(998)).fetchall() == con.execute(query.format("NULL")).fetchall()


def test_formulas_use_shared_functions_and_no_text_of_the_user(workbook):
    assert {(sheet["A1"].value, sheet["A1"].data_type) for sheet in workbook} == {("=2+2", "s")}
    cells = [cell for sheet in workbook for row in sheet.iter_rows() for cell in row if cell.data_type == "f"]
    assert {cell.parent.title for cell in cells} == {"Calculator", "Batch"}
    text = "\n".join(cell.value for cell in cells)
    assert set(re.findall(r"([A-Z]+)\(", text)) <= SHARED_FUNCTIONS
    assert not [name for name in ("=1+1", "=brand", "TV", "Segment 1") if name in text]


def test_drop_down_lists_the_levels_for_a_text_cell(workbook):
    cell = find_row(workbook["Calculator"], "=brand")[1]
    [validation] = (item for item in cell.parent.data_validations.dataValidation if cell.coordinate in item.sqref)
    choices = workbook["Rule"][validation.formula1.removeprefix("Rule!").replace("$", "")]
    assert sorted(choice.value for (choice,) in choices) == sorted(BRANDS)
    assert (cell.number_format, cell.protection.locked) == ("@", False)


def test_groups_have_numbered_sheets_and_an_index(tmp_path):
    survey = generate_survey(200, 0)
    survey = survey.append_column("wave", pa.array(["=a/b"] * 100 + ["c"] * 99 + ["d"]))
    survey = survey.drop_columns("segment").append_column(
        "segment", pa.array([*survey["segment"].to_pylist()[:-1], None])
    )
    flags = ["--cluster", "segment", "--columns", "rating,spend,agree", "--weights", "wt", "--by", "wave"]
    workbook = openpyxl.load_workbook(write_report(tmp_path, survey, *flags))
    assert workbook.sheetnames == ["Groups", *(f"{name} {number}" for number in (1, 2) for name in SHEET_NAMES)]
    assert list_values(find_row(workbook["Groups"], "wave = =a/b")[1:]) == [100, 3, "Summary 1"]
    assert list_values(find_row(workbook["Groups"], "wave = d")[1:]) == [
        1,
        0,
        "1 row, none of which has a label in segment",
    ]


def test_label_column_of_an_spss_file_keeps_names_questions_and_value_labels(tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(120) % 2
    question = "How often, in the last twelve months, did you buy from any of these shops? " * 3
    columns = {"shop": 1.0 + labels + (rng.random(120) < 0.3), "age": 30 + 9 * labels + rng.normal(0, 5, 120)}
    pyreadstat.write_sav(
        pa.table(columns | {"seg": 5.0 + 2 * labels}).to_pandas(),
        tmp_path / "survey.sav",
        column_labels={"shop": question},
        variable_value_labels={"shop": {1: "Aldi", 2: "Lidl", 3: "=Other"}, "seg": {5: "=Savers", 7: "Spenders"}},
        variable_measure={"shop": "nominal"},
    )
    assert main(["report", str(tmp_path / "survey.sav"), "--cluster", "seg", "-o", str(tmp_path / "r.xlsx")]) == 0
    workbook = openpyxl.load_workbook(tmp_path / "r.xlsx")
    rule, crosstab = workbook["Rule"], workbook["Crosstab"]
    assert list_values(find_row(rule, "Answer"))[2:] == ["=Savers", "Spenders"]
    assert list_values(find_row(rule, "Segment number"))[1:] == [5, 7]
    assert find_row(rule, "=Other")[1].value == 3
    heading = find_row(crosstab, f"shop: {question.strip()}")[0]
    assert heading.alignment.wrap_text
    assert crosstab.row_dimensions[heading.row].height > 40


def test_segments_without_candidate_questions_have_no_calculator(tmp_path, capsys):
    survey = pa.table({"embedding": np.random.default_rng(0).normal(size=(60, 3)).tolist()})
    workbook = openpyxl.load_workbook(write_report(tmp_path, survey, "-k", "2"))
    assert workbook.sheetnames == ["Summary", "Crosstab", "Method"]
    assert list_titles(workbook["Summary"])[-1] == "This workbook has no calculator: there is no candidate question."
    for name, message in (("r.xlsx", "no candidate question"), ("r.html", "--questions is for a workbook")):
        arguments = ["report", str(tmp_path / "survey.parquet"), "-k", "2", "--resamples", "3", "--questions", "2"]
        assert main([*arguments, "-o", str(tmp_path / name)]) == 1
        assert message in capsys.readouterr().err
        assert not (tmp_path / name).exists()
