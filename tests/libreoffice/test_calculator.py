"""Recalculates the report's workbook in LibreOffice. Run it with `pytest tests/libreoffice`; it needs `soffice`."""

import subprocess

import openpyxl
import pyarrow as pa
import pytest
from python_calamine import CalamineWorkbook

from workbooks import BASIS_FLAGS, QUESTIONS, connect_to_model, find_row, generate_survey, write_report

pytestmark = pytest.mark.filterwarnings("ignore:.*extension is not supported")  # openpyxl drops data bars.

ALL_QUESTIONS = ["--questions", str(len(QUESTIONS))]
RESPONDENT = {
    "rating": 2,
    "spend": 12.5,
    "agree": "Agree",
    "interest": "1 - Not at all",
    "=brand": "a?c",
    "media": "tv;*",
    "owner": "Yes",
    "ticked": None,
    "price": "$1,200.00",
    "code": 20,
    "flag": True,
}
# A question, an entry in the calculator, and the value that means the same to cluster_predict.
EQUIVALENT_ANSWERS = [
    ("rating", " 4 ", 4),
    ("rating", "-9", None),
    ("rating", "don’t KNOW", None),
    ("rating", 2.5, 2.5),
    ("spend", "-1.5", -1.5),
    ("spend", ".", None),
    ("agree", 5, "Strongly agree"),
    ("agree", "strongly\xa0 DISAGREE", "Strongly disagree"),
    ("interest", 5, "5 - Extremely"),
    ("interest", 3, "3"),
    ("=brand", 12, "12"),
    ("=brand", " ", None),
    ("media", " TV ads ;tv; tv;", "TV ads;tv"),
    ("media", 1, "1"),
    ("owner", False, "No"),
    ("ticked", "Yes", "Selected"),
    ("ticked", "No", None),
    ("price", 1500, "1500"),
    ("price", "$ 2,000", "2000"),
    ("code", "30.0", 30),
    ("flag", "no", False),
]
UNKNOWN_ANSWERS = [
    *(("rating", entry) for entry in ("many", "1 2", "1-2", "1,5", "5%", "-", "1.2.3")),
    *(("agree", entry) for entry in ("Agree*", "Agre", 6)),
    *(("=brand", entry) for entry in ("Abc", "a*", "?", "axc", "<6", 2, 7, "07", "abc ")),
    *(("media", entry) for entry in ("Tv", "TV;radio", "TV ad", "TV*", "TV,tv")),
    *(("price", entry) for entry in ("1,5", "0,123", "1234,567")),
    ("owner", 2),
    ("ticked", "Maybe"),
    ("code", 25),
]


def set_value(cell, value):
    cell.value = value
    if isinstance(value, str):
        cell.data_type = "s"


def fill_batch(sheet, respondents):
    header = find_row(sheet, "Respondent")
    for index, respondent in enumerate(respondents, 1):
        sheet.cell(header[0].row + index, 1, index)
        for cell in header:
            if cell.value in respondent:
                set_value(sheet.cell(cell.row + index, cell.column), respondent[cell.value])


def recalculate(workbook, directory):
    """Return the values of each sheet. openpyxl saves no cached results, so LibreOffice calculates every formula."""
    workbook.save(directory / "filled.xlsx")
    profile = f"-env:UserInstallation={(directory / 'profile').as_uri()}"
    command = ["soffice", profile, "--headless", "--convert-to", "xlsx", "--outdir", "calculated", "filled.xlsx"]
    subprocess.run(command, cwd=directory, check=True, capture_output=True, timeout=300)
    result = CalamineWorkbook.from_path(directory / "calculated" / "filled.xlsx")
    return {name: result.get_sheet_by_name(name, load_merged_cells=False).to_python() for name in result.sheet_names}


def read_batch(rows):
    """Return the segment, its name, the probability and the message of each row with a respondent."""
    start = next(index for index, row in enumerate(rows) if row[0] == "Respondent")
    column = rows[start].index("Segment")
    return [row[column : column + 4] for row in rows[start + 1 :] if row[0] != ""]


def predict(con, new_rows):
    con.register("new_rows", new_rows)
    return con.sql("SELECT cluster, cluster_probability FROM cluster_predict(new_rows, typing_model)").fetchall()


def assert_same_segments(actual, expected):
    assert [row[0] or None for row in actual] == [cluster for cluster, _ in expected]
    assert [row[2] or None for row in actual] == pytest.approx([probability for _, probability in expected], abs=1e-9)
    assert all(row[3].startswith("Too few answers") for row in actual if row[0] == "")


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    directory = tmp_path_factory.mktemp("workbook")
    workbook = openpyxl.load_workbook(
        write_report(directory, generate_survey(600, 0), "-k", "3", *BASIS_FLAGS, *ALL_QUESTIONS)
    )
    new_rows = pa.concat_tables([generate_survey(300, 1, 0.15), generate_survey(100, 2, 0.6)])
    cases = [(name, entry) for name, entry, *_ in EQUIVALENT_ANSWERS + UNKNOWN_ANSWERS] + [("rating", 55)]
    fill_batch(workbook["Batch"], new_rows.to_pylist() + [RESPONDENT | {name: entry} for name, entry in cases])
    workbook["Batch"].cell(workbook["Batch"].max_row + 1, 2, 1)
    form = workbook["Calculator"]
    for name, entry in (RESPONDENT | {"media": None, "tv": "Yes", "*": "yes", "TV": "No"}).items():
        set_value(find_row(form, name)[1], entry)
    sheets = recalculate(workbook, directory)
    with connect_to_model(workbook["Method"]) as con:
        yield con, new_rows, sheets, read_batch(sheets["Batch"])


def test_batch_agrees_with_cluster_predict(results):
    con, new_rows, _, rows = results
    assert con.sql("SELECT DISTINCT len(questions) FROM typing_model").fetchall() == [(len(QUESTIONS),)]
    expected = predict(con, new_rows)
    assert {cluster for cluster, _ in expected} == {1, 2, 3, None}
    assert_same_segments(rows[: len(new_rows)], expected)
    assert not [row for row in rows[: len(new_rows)] if row[3].startswith("Unknown")]


def test_other_spellings_give_the_same_scores(results):
    con, new_rows, _, rows = results
    for (name, entry, value), row in zip(EQUIVALENT_ANSWERS, rows[len(new_rows) :], strict=False):
        respondent = pa.Table.from_pylist([RESPONDENT, RESPONDENT | {name: value}])
        assert row[2] == pytest.approx(predict(con, respondent)[1][1], abs=1e-12), (name, entry)


def test_unknown_answer_gives_a_message_and_no_segment(results):
    *_, rows = results
    actual = list(zip(UNKNOWN_ANSWERS, rows[-len(UNKNOWN_ANSWERS) - 1 : -1], strict=True))
    assert actual == [(case, ["", "", "", f"Unknown answer to {case[0]}"]) for case in UNKNOWN_ANSWERS]


def test_number_outside_the_range_of_the_survey_gives_a_warning(results):
    *_, rows = results
    assert rows[-1][0] in (1, 2, 3)
    assert rows[-1][3] == "Check rating: outside the range of the survey"


def test_row_below_the_formulas_gives_a_warning(results):
    assert results[2]["Batch"][2][0].startswith("Some rows have no formulas")


def test_form_agrees_with_cluster_predict(results):
    con, _, sheets, _ = results
    [(cluster, probability)] = predict(con, pa.Table.from_pylist([RESPONDENT]))
    values = {row[0]: row[1] for row in sheets["Calculator"]}
    actual = [values[title] for title in ("Segment", "Segment name", "Probability", "Message")]
    assert actual == [cluster, f"Segment {cluster}", pytest.approx(probability, abs=1e-12), ""]


def test_each_group_has_its_own_calculator(tmp_path):
    path = write_report(
        tmp_path, generate_survey(800, 0), "--cluster", "segment", *BASIS_FLAGS, *ALL_QUESTIONS, "--by", "region"
    )
    workbook, new_rows = openpyxl.load_workbook(path), generate_survey(100, 1, 0.3)
    for number in (1, 2):
        fill_batch(workbook[f"Batch {number}"], new_rows.to_pylist())
    sheets = recalculate(workbook, tmp_path)
    # A group's model reads its tick boxes as 0 and 1.
    ticks = pa.array([value is not None for value in new_rows["ticked"].to_pylist()])
    new_rows = new_rows.set_column(new_rows.column_names.index("ticked"), "ticked", ticks)
    for number in (1, 2):
        with connect_to_model(workbook[f"Method {number}"]) as con:
            assert_same_segments(read_batch(sheets[f"Batch {number}"]), predict(con, new_rows))
        assert sheets[f"Batch {number}"][2][0] == ""


@pytest.mark.parametrize("metric", ["euclidean", "gower"])
def test_declared_scales_and_decimal_commas_agree_with_cluster_predict(tmp_path, metric):
    def generate_rows(row_count, seed):
        survey = generate_survey(row_count, seed, 0.2)
        commas = [
            price and price[1:].translate(str.maketrans(",.", ".,")) + " €" for price in survey["price"].to_pylist()
        ]
        # Labels that look like numbers, in an order other than theirs.
        ranks = [{20: "10", 30: "5 or 6", 40: "1"}.get(code) for code in survey["code"].to_pylist()]
        columns = survey.select(["segment", "rating", "code", "education", "owner", "flag"]).to_pydict()
        return pa.table(columns | {"price": commas, "rank": ranks})

    levels = '{"rank": ["10", "5 or 6", "1"], "education": ["=School", "College", "Graduate"]}'
    flags = ["--cluster", "segment", "--columns", "^[^s]", "--ordinal", "code", "--levels", levels, "--metric", metric]
    workbook, new_rows = (
        openpyxl.load_workbook(write_report(tmp_path, generate_rows(400, 0), *flags)),
        generate_rows(100, 1),
    )
    fill_batch(workbook["Batch"], new_rows.to_pylist())
    with connect_to_model(workbook["Method"]) as con:
        assert con.sql("SELECT DISTINCT len(questions) FROM typing_model").fetchall() == [(7,)]
        assert_same_segments(read_batch(recalculate(workbook, tmp_path)["Batch"]), predict(con, new_rows))
