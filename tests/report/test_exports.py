"""A clean table, saved in any supported layout and wording, gives the clean result in SQL and in the report."""

import csv
import json

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import xlsxwriter
from report_helpers import AGREEMENT, extract_text, rerun_sql

from duckclust.cli import main

from helpers import generate_answers

ROW_COUNT = 150
NAMES = [f"q{j + 1}" for j in range(6)]
# The texts of the answers 1 to 5, and of a missing answer.
SCALE_WORDINGS = [
    ([1, 2, 3, 4, 5], ""),
    ([1, 2, 3, 4, 5], 99),
    ([1, 2, 3, 4, 5], -1),
    ([1, 2, 3, 4, 5], "NA"),
    (AGREEMENT, "Don't know"),
    ([f" {word.upper()}" for word in AGREEMENT], ""),
    (["Very dissatisfied", "Dissatisfied", "Neutral", "Satisfied", "Very satisfied"], "Prefer not to say"),
    (["Never", "Rarely", "Sometimes", "Often", "Always"], ""),
    (["1 - Not at all", 2, 3, 4, "5 - Very much"], ""),
]
BOOLEAN_WORDINGS = [(0, 1), ("No", "Yes"), ("", "Owns a car"), ("FALSE", "TRUE")]
AMOUNT_WORDINGS = [float, "${:,.2f}".format, lambda amount: f"{amount:.2f}".replace(".", ",")]
HEADER = [*NAMES, "car", "spend"]
QUALTRICS_NAMES = ["StartDate", "Progress", "Duration (in seconds)", "ResponseId"]


def build_qualtrics_rows(rows):
    names = [*QUALTRICS_NAMES, *HEADER]
    labels = ["Start Date", "Progress", "Duration (in seconds)", "Response ID", *(f"{name}?" for name in HEADER)]
    body = [["2026-03-01 09:30:00", 100 - i % 3, 60 + i * i, f"R_{i}", *row] for i, row in enumerate(rows)]
    return [names, labels, [json.dumps({"ImportId": name}) for name in names], *body]


def build_surveymonkey_rows(rows):
    questions = ["Respondent ID", "Collector ID", "Do you agree?", *[""] * 5, "Which do you own?", "spend"]
    items = ["", "", *NAMES, "Owns a car", "Open-Ended Response"]
    return [questions, items, *([10**10 + 977 * i, 4000 + i % 2, *row] for i, row in enumerate(rows))]


def build_titled_rows(rows):
    body = [[f"Person {i}", *row] for i, row in enumerate(rows)]
    return [["Spring survey"], [], ["name", *HEADER], *body[:9], [""] * 9, *body[9:], [], ["Source: panel"]]


LAYOUTS = {
    "plain": lambda rows: [HEADER, *rows],
    "row names": lambda rows: [["", *HEADER], *([i + 1, *row] for i, row in enumerate(rows))],
    "qualtrics": build_qualtrics_rows,
    "surveymonkey": build_surveymonkey_rows,
    "title": build_titled_rows,
}


def generate_clean_table(seed):
    rng = np.random.default_rng(seed)
    answers = generate_answers(ROW_COUNT, len(NAMES), seed=seed, missing_fraction=0.05)
    answers[:5] = np.arange(1, 6)[:, None]  # Every level occurs.
    return np.column_stack([answers, rng.random(ROW_COUNT) < 0.4, rng.integers(10**4, 10**6, ROW_COUNT) / 100])


def apply_wordings(table, seed):
    """Return the rows, with a random wording for each column."""
    rng, columns = np.random.default_rng(seed), []
    for values in table.T[: len(NAMES)]:
        levels, missing_text = SCALE_WORDINGS[rng.integers(len(SCALE_WORDINGS))]
        columns.append([missing_text if np.isnan(value) else levels[int(value) - 1] for value in values])
    columns.append([BOOLEAN_WORDINGS[seed % len(BOOLEAN_WORDINGS)][int(value)] for value in table[:, -2]])
    columns.append(list(map(AMOUNT_WORDINGS[rng.integers(len(AMOUNT_WORDINGS))], table[:, -1])))
    return list(zip(*columns, strict=True))


def write_rows(path, rows):
    if path.suffix == ".xlsx":
        with xlsxwriter.Workbook(path) as workbook:
            sheet = workbook.add_worksheet()
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
        return
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter={".csv": ",", ".tsv": "\t", ".txt": ";"}[path.suffix]).writerows(rows)


def write_labelled_file(path, table):
    """Only the value labels show that 8 is missing, and that region is nominal."""
    frame = pd.DataFrame(table, columns=HEADER).fillna(8)
    value_labels = {name: dict(enumerate(AGREEMENT, 1)) | {8: "Don't know"} for name in NAMES}
    options = {"column_labels": {name: f"Statement {name}" for name in NAMES}, "variable_value_labels": value_labels}
    if path.suffix == ".dta":
        pyreadstat.write_dta(frame, path, **options)
        return
    frame["region"] = np.where(table[:, 0] > 3, 7, 1 + np.arange(ROW_COUNT) % 2)
    value_labels["region"] = {1: "North", 2: "South", 7: "West"}
    pyreadstat.write_sav(frame, path, variable_measure={"region": "nominal"}, **options)


def assert_clean_result(db, path, table):
    db.create_table("clean", table)
    query = "SELECT cluster, cluster_distance FROM kmeans('{}', 3)"
    np.testing.assert_allclose(db.fetch_array(query.format(path)), db.fetch_array(query.format("clean")), rtol=1e-6)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "txt", "xlsx"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_and_wording_gives_the_clean_result(db, tmp_path, layout, suffix):
    for offset in range(len(BOOLEAN_WORDINGS)):
        seed = sum(f"{layout}.{suffix}".encode()) + offset
        table, path = generate_clean_table(seed), tmp_path / f"{seed}.{suffix}"
        write_rows(path, LAYOUTS[layout](apply_wordings(table, seed)))
        assert_clean_result(db, path, table)


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_labelled_file_gives_the_clean_result(db, tmp_path, suffix):
    table, path = generate_clean_table(0), tmp_path / f"a.{suffix}"
    write_labelled_file(path, table)
    assert_clean_result(db, path, table)


@pytest.fixture
def report_clusters(run_report):
    def run_and_rerun(path, *flags):
        """Return the page's text, and the clusters that its SQL gives."""
        page = run_report(path, "-k", 3, *flags)
        return extract_text(page), rerun_sql(page, "SELECT cluster, cluster_distance FROM segments")

    return run_and_rerun


@pytest.mark.parametrize(
    ("layout", "suffix", "expected_texts"),
    [
        ("qualtrics", "csv", ["ResponseId added by the survey platform", "Higher on “q1?” (q1)"]),
        ("surveymonkey", "xlsx", ["Collector ID added by the survey platform", "a scale, from low to high: "]),
    ],
)
def test_report_on_an_export_matches_the_sql_call(db, tmp_path, report_clusters, layout, suffix, expected_texts):
    path = tmp_path / f"a.{suffix}"
    write_rows(path, LAYOUTS[layout](apply_wordings(generate_clean_table(2), 2)))
    text, clusters = report_clusters(path)
    assert clusters == db(f"SELECT cluster, cluster_distance FROM kmeans('{path}', 3)")
    assert [expected for expected in expected_texts if expected not in text] == []


@pytest.mark.parametrize(
    ("flags", "arguments", "expected_text"),
    [
        ([], "", "Descriptors region"),
        (["--columns", "q1..region"], ", columns := 'q1..region'", "unordered categories: North | South | West"),
        (
            ["--transform", '{"spend": "log"}', "--column-weights", '{"q1": 2}', "--exclude", "^q[56]"],
            ", transform := {spend: 'log'}, column_weights := {q1: 2}, exclude := '^q[56]'",
            "q1 was multiplied by 2",
        ),
    ],
)
def test_report_keeps_the_metadata_of_a_labelled_file(db, tmp_path, report_clusters, flags, arguments, expected_text):
    path = tmp_path / "a.sav"
    write_labelled_file(path, generate_clean_table(0))
    text, clusters = report_clusters(path, *flags)
    assert clusters == db(f"SELECT cluster, cluster_distance FROM kmeans('{path}', 3{arguments})")
    for expected in (expected_text, "missing codes: 8", "West", "q1: Statement q1"):
        assert expected in text


def test_report_groups_share_the_typing_of_the_whole_file(db, tmp_path, report_clusters):
    path, table = tmp_path / "a.csv", generate_clean_table(2)
    table[:75, -2] = 0  # No row of the first group ticks the box.
    write_rows(path, [["wave", *HEADER], *([1 + i // 75, *row] for i, row in enumerate(apply_wordings(table, 2)))])
    clusters = report_clusters(path, "--by", "wave")[1]
    assert clusters == db(f"SELECT cluster, cluster_distance FROM kmeans('{path}', 3, by := 'wave')")


def test_report_takes_levels_and_missing_values_as_lists(db, tmp_path, report_clusters):
    path, sizes = tmp_path / "a.csv", ["short", "tall", "grande"]
    write_rows(path, [["cup", "q1"], *([sizes[i % 3], [1, 2, 3, 4, -4][i % 5]] for i in range(60))])
    text, clusters = report_clusters(path, "--levels", "short,tall,grande", "--missing-values=-4,8")
    call = f"kmeans('{path}', 3, levels := {sizes}, missing_values := [-4, 8])"
    assert clusters == db(f"SELECT cluster, cluster_distance FROM {call}")
    assert "cup a scale, from low to high: short | tall | grande q1 missing codes: -4" in text


def test_ambiguous_numbers_stop_a_report_only_as_a_feature(tmp_path, report_clusters, capsys):
    path = tmp_path / "a.csv"
    write_rows(path, [["q1", "q2", "income"], *([i % 5, i % 4, f"{10 + i % 3},500"] for i in range(60))])
    text, clusters = report_clusters(path, "--columns", "^q")
    assert len(clusters) == 60 and "Descriptors income" in text
    assert main(["report", str(path), "-o", str(tmp_path / "report.html")]) == 1
    assert "income" in capsys.readouterr().err


def test_report_rejects_an_undeclared_sampling_weight(tmp_path, capsys):
    path = tmp_path / "a.csv"
    write_rows(path, [["q1", "wt"], *([i % 5, 0.5 + i / 60] for i in range(60))])
    assert main(["report", str(path), "-o", str(tmp_path / "report.html")]) == 1
    assert "mean near 1. Pass --weights wt," in capsys.readouterr().err
