"""A clean table, saved in any supported layout, gives the clean rows; similar tables are left alone."""

import csv
import gzip
import io
import itertools
import json

import numpy as np
import pytest
import xlsxwriter

NAMES = ["name", "q1", "q2", "spend"]


def generate_rows(row_count):
    rng = np.random.default_rng(row_count)
    answers, amounts = rng.integers(1, 6, (row_count, 2)).tolist(), rng.integers(1, 10**6, row_count) / 100
    return [(f"Zoë {i}", q1, None if i % 7 == 3 else q2, float(amounts[i])) for i, (q1, q2) in enumerate(answers)]


def summarize(rows, label, function):
    return [label, *(round(float(function([row[j] for row in rows if row[j] is not None])), 2) for j in (1, 2, 3))]


LAYOUTS = {
    "plain": lambda rows: [NAMES, *rows],
    "title": lambda rows: [["Spring survey, 2026"], [], NAMES, *rows],
    "padded title": lambda rows: [["Survey", "", "", ""], ["Wave", 2, "", ""], [""] * 4, NAMES, *rows],
    "empty rows": lambda rows: [[], NAMES, rows[0], [""] * 4, [], ["  "], *rows[1:], [""] * 4],
    "total": lambda rows: [NAMES, *rows, summarize(rows, "Total", np.sum)],
    "footer": lambda rows: [NAMES, *rows, [], summarize(rows, "Sum:", np.sum), summarize(rows, "Average", np.mean), ["Source: panel"]],
    "qualtrics": lambda rows: [NAMES, ["Name", "Tea,\nor not?", "Coffee?", "Spend"], [json.dumps({"ImportId": name}) for name in NAMES], *rows],
    "labels": lambda rows: [NAMES, ["Name", "Tea?", "Coffee?", "Spend"], *rows],
    "units": lambda rows: [NAMES, ["", "-", "(1 to 5)", "EUR"], *rows],
    "groups": lambda rows: [["Who", "Answers", "", "Money"], NAMES, *rows],
    "markers": lambda rows: [NAMES, *([("NA" if cell is None else cell) for cell in row] for row in rows)],
    "trailing delimiter": lambda rows: [[*row, ""] for row in [NAMES, *rows]],
    "currency": lambda rows: [NAMES, *([*row[:3], f"${row[3]:,.2f}"] for row in rows)],
    "decimal commas": lambda rows: [NAMES, *([*row[:3], str(row[3]).replace(".", ",")] for row in rows)],
}  # fmt: skip


def write_delimited(path, rows, delimiter=",", line_ends=("\n",), encoding="utf-8", quoting=csv.QUOTE_MINIMAL):
    buffer = io.StringIO()
    for row, line_end in zip(rows, itertools.cycle(line_ends), strict=False):
        csv.writer(buffer, delimiter=delimiter, lineterminator=line_end, quoting=quoting).writerow(row)
    data = buffer.getvalue().encode(encoding)
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)


def write_workbook(path, rows):
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate(rows):
            sheet.write_row(index, 0, row)


FORMATS = {
    "a.csv": write_delimited,
    "windows.csv": lambda path, rows: write_delimited(path, rows, ";", ["\r\n"], "utf-8-sig"),
    "mixed.tsv": lambda path, rows: write_delimited(path, rows, "\t", ["\r\n", "\n", "\n"]),
    "quoted.txt.gz": lambda path, rows: write_delimited(path, rows, "|", quoting=csv.QUOTE_ALL),
    "a.xlsx": write_workbook,
}


@pytest.mark.parametrize("file_name", FORMATS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_clean_rows(db, tmp_path, layout, file_name):
    for row_count in (12, 2100) if file_name in ("a.csv", "quoted.txt.gz") else (12,):
        rows = generate_rows(row_count)
        FORMATS[file_name](tmp_path / file_name, LAYOUTS[layout](rows))
        assert db("FROM read_survey(?)", str(tmp_path / file_name)) == rows
        assert [(name, str(type_name)) for name, type_name, *_ in db.con.description] == list(
            zip(NAMES, ["VARCHAR", "BIGINT", "BIGINT", "DOUBLE"], strict=True)
        )


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ("name,x,y\nAl,1,2\nBo,3,4\nTotal,2,5\n", "name x y", [("Al", 1, 2), ("Bo", 3, 4), ("Total", 2, 5)]),
        ("name,x\nTotal,3\nAl,1\nBo,2\n", "name x", [("Total", 3), ("Al", 1), ("Bo", 2)]),
        ("name,pet\nAl,cat\nMax,dog\n", "name pet", [("Al", "cat"), ("Max", "dog")]),
        ("rating,x\nGood,1\nAverage,3\nPoor,5\nAverage,3\n", "rating x", [("Good", 1), ("Average", 3), ("Poor", 5), ("Average", 3)]),
        ("name,x\nAl,1\nBo,2\nMax,2\n", "name x", [("Al", 1), ("Bo", 2), ("Max", 2)]),
        ("id,x\n1,5\n2,6\nTotal,99\n", "id x", [(1, 5), (2, 6)]),
        ("a,b,c\nx,,\nu,v,w\n", "a b c", [("x", None, None), ("u", "v", "w")]),
        ("1,2\n3,4.5\n", "column0 column1", [(1, 2), (3, 4.5)]),
        (",2,7\n3,4,5\n4,4,5\n", "column0 column1 column2", [(None, 2, 7), (3, 4, 5), (4, 4, 5)]),
        ("a,1,2\nb,3,4\n", "column0 column1 column2", [("a", 1, 2), ("b", 3, 4)]),
        ('"","1","2"\n"1",0,5\n"2",5,0\n', "column0 1 2", [(1, 0, 5), (2, 5, 0)]),
        (",x\n0,5\n1,6\n", "column0 x", [(0, 5), (1, 6)]),
        ("town,2019,2020\nA,1,2\nB,3,4\n", "town 2019 2020", [("A", 1, 2), ("B", 3, 4)]),
        ("x,X,x\n1,2,3\n", "x X_1 x_2", [(1, 2, 3)]),
        ("c1,c0\n1,NA\n2,3\n", "c1 c0", [(1, None), (2, 3)]),
        ("x y\n1  2\n3 4\n", "x y", [(1, 2), (3, 4)]),
        ("x\n1\n\n2\n", "x", [(1,), (2,)]),
        ("x,y\n", "x y", []),
        ("zip,country,share\n01234,NA,5%\n12345,FR,7.5%\n", "zip country share", [("01234", "NA", 5), ("12345", "FR", 7.5)]),
        ("a,b,c\nYes,Yes,NaN\n No ,,1.5\n", "a b c", [(True, "Yes", None), (False, None, 1.5)]),
        ('x,note\n1,"a \\"b\\" c"\n', "x note", [(1, 'a "b" c')]),
    ],
)  # fmt: skip
def test_small_files(db, tmp_path, text, names, rows):
    (tmp_path / "a.csv").write_text(text)
    assert db(f"FROM read_survey('{tmp_path}/a.csv')") == rows
    assert [name for name, *_ in db.con.description] == names.split()


def test_surveymonkey_headers_give_unique_names(db, tmp_path):
    (tmp_path / "a.csv").write_text("Respondent ID,Likes,,Overall\n,Tea,Coffee,Response\n11,Agree,Disagree,Agree\n")
    assert db(f"FROM read_survey('{tmp_path}/a.csv')") == [(11, "Agree", "Disagree", "Agree")]
    assert [name for name, *_ in db.con.description] == ["Respondent ID", "Likes - Tea", "Likes - Coffee", "Overall"]


@pytest.mark.parametrize(
    ("value", "expected"), [("1.5", 1.5), ("NA", None), ("many", "many"), ("007", "007"), ('"a\nb"', "a\nb"), ("5%", 5)]
)
def test_a_late_value_decides_the_type(db, tmp_path, value, expected):
    (tmp_path / "a.csv").write_text("x,y\n" + "1,2\n" * 5000 + f"3,{value}\n")
    assert db(f"SELECT y FROM read_survey('{tmp_path}/a.csv') WHERE x = 3") == [(expected,)]


def test_an_ambiguous_column_is_an_error_unless_it_is_excluded(db, tmp_path):
    (tmp_path / "a.csv").write_text("x;y\n1;1,234\n2;5,678\n")
    db.assert_query_error(f"FROM read_survey('{tmp_path}/a.csv')", "read_survey: column y", "1,234")
    assert db(f"SELECT x FROM kmeans('{tmp_path}/a.csv', 1, exclude := ['y'])") == [(1,), (2,)]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_must_be_named(db, tmp_path, encoding):
    rows = generate_rows(5)
    write_delimited(tmp_path / "a.csv", [NAMES, *rows], encoding=encoding)
    db.assert_query_error(f"FROM kmeans('{tmp_path}/a.csv', 1)", "kmeans: .* is not UTF-8", "encoding")
    assert db(f"FROM read_survey('{tmp_path}/a.csv', encoding := '{encoding}')") == rows


def test_a_glob_matches_columns_by_name(db, tmp_path):
    for wave, text in [(1, "Title\nx,y\n1,2\n"), (2, "Y;x;z\n2,5;3;a\n")]:
        (tmp_path / f"wave={wave}").mkdir()
        (tmp_path / f"wave={wave}" / "a[1].csv").write_text(text)
    assert db(f"FROM read_survey('{tmp_path}/*/*.csv')") == [(1, 2, 1, None), (3, 2.5, 2, "a")]


def test_a_changed_file_is_scanned_again(db, tmp_path):
    for value in (123, 1.5):
        (tmp_path / "a.csv").write_text("x,y\n" + "1,2\n" * 60_000 + f"{value},2\n")
        assert db(f"SELECT max(x) FROM read_survey('{tmp_path}/a.csv')") == [(value,)]


@pytest.mark.parametrize(
    ("text", "arguments", "pattern"),
    [
        ("", "", "is empty"),
        ('x,y\n1,"a\n2,b\n', "", "line 2 .* quote"),
        ("x\n1\n", ", encoding := 'hex'", "encoding 'hex' is not known"),
        ("x\n1\n", ", sheet := 2", "sheet does not apply"),
    ],
)
def test_bad_input_is_a_clear_error(db, tmp_path, text, arguments, pattern):
    (tmp_path / "a.csv").write_text(text)
    db.assert_query_error(f"FROM read_survey('{tmp_path}/a.csv'{arguments})", pattern)
    db.assert_query_error(f"FROM read_survey('{tmp_path}/absent.csv')", "no file matches")
