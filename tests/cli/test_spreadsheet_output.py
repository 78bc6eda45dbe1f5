import csv
import datetime
import os
import signal
from pathlib import Path

import duckdb
import openpyxl
import pytest
from python_calamine import CalamineWorkbook
from test_cli import assert_signal_stops_command

from duckclust.cli import main
from duckclust.runtime.quoting import quote_literal

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", "\n=1", "  =1", "\uff1d1+1", "-5\n=1", '=A1&",x"']
HARMLESS_TEXTS = ["-5", "+1.5", "-1,5", "-1e-3", "-.5", "-5%", "a=1", "'=1", " a", "é"]


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def select_texts(texts, name="x"):
    return f'SELECT unnest({quote_literal(texts)}) AS "{name}"'


def export_csv(query, *flags):
    assert main(["sql", query, "-o", "out.csv", *flags]) == 0
    with open("out.csv", newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def export_xlsx(query):
    assert main(["sql", query, "-o", "out.xlsx"]) == 0
    assert os.listdir() == ["out.xlsx"]
    return CalamineWorkbook.from_path("out.xlsx").get_sheet_by_index(0, load_merged_cells=False).to_python()


def test_csv_escapes_formulas_and_reports_the_count(capsys):
    rows = export_csv(select_texts(FORMULAS + HARMLESS_TEXTS, "=name"))
    assert [text for (text,) in rows] == ["'=name", *("'" + text for text in FORMULAS), *HARMLESS_TEXTS]
    assert f"escaped {len(FORMULAS) + 1} text cells" in capsys.readouterr().err


def test_raw_csv_and_parquet_are_exact(capsys):
    query = select_texts(FORMULAS, "=name")
    assert [text for (text,) in export_csv(query, "--raw")] == ["=name", *FORMULAS]
    assert main(["sql", query, "-o", "out.parquet"]) == 0
    assert [text for (text,) in duckdb.connect().sql("FROM 'out.parquet'").fetchall()] == FORMULAS
    assert capsys.readouterr().err == ""


def test_csv_escapes_every_type_of_text():
    query = "SELECT '=a'::ENUM('=a') a, '=b'::BLOB b, union_value(t := '=c') c, '=d'::VARIANT d, '=e' COLLATE nocase e"
    assert export_csv(query)[1] == ["'=a", "'=b", "'=c", "'=d", "'=e"]


@pytest.mark.parametrize(
    "query",
    [
        """SELECT -1 a, -1.5 a, '-inf'::DOUBLE "-1", ['=1'] l, NULL::VARCHAR n, '' e, INTERVAL '-3 days', 'a"b,c'""",
        "SELECT range::VARCHAR FROM range(300000) ORDER BY hash(range)",
        "BEGIN TRANSACTION READ ONLY; SELECT 'a' WHERE false",
        "EXPLAIN SELECT 1",
    ],
)
def test_csv_without_formulas_equals_raw_csv(capsys, query):
    assert main(["sql", query, "-o", "out.csv"]) == main(["sql", query, "-o", "raw.csv", "--raw"]) == 0
    assert Path("out.csv").read_bytes() == Path("raw.csv").read_bytes()
    assert capsys.readouterr().err == ""


def test_csv_counts_across_threads_in_a_read_only_database(capsys):
    assert (
        main(["sql", "CREATE TABLE t AS SELECT if(range % 3 = 0, '=a', 'b') x FROM range(300000)", "--db", "d.db"]) == 0
    )
    assert export_csv("SELECT x, '=b' AS y FROM t", "--db", "d.db").count(["'=a", "'=b"]) == 100_000
    assert "escaped 400,000 text cells" in capsys.readouterr().err


@pytest.mark.parametrize("export", [export_csv, export_xlsx])
def test_query_runs_once(export):
    rows = export("CREATE SEQUENCE s; SELECT 'n' || nextval('s') AS x, nextval('s') > 0 AS y FROM range(2)")
    assert [row[0] for row in rows] == ["x", "n1", "n2"]


def test_xlsx_cells_are_typed(capsys):
    expected = {
        "999999999999999": 999999999999999,
        "7::UHUGEINT": 7,
        "0.1::DOUBLE + 0.2::DOUBLE": 0.1 + 0.2,
        "1.7976931348623157e308": 1.7976931348623157e308,
        "0::DOUBLE": 0,
        "0.1::FLOAT": 0.1,
        "-12.5::DECIMAL(38, 20)": -12.5,
        "false": False,
        "DATE '1900-03-01'": datetime.date(1900, 3, 1),
        "TIMESTAMP '2024-02-29 13:14:15.25'": datetime.datetime(2024, 2, 29, 13, 14, 15, 250000),
        "TIMESTAMP_NS '1950-01-01 01:02:03'": datetime.datetime(1950, 1, 1, 1, 2, 3),
        "TIMESTAMPTZ '2024-01-01 12:00:00+02'": datetime.datetime(2024, 1, 1, 10),
        "TIME '13:14:15'": datetime.time(13, 14, 15),
        "NULL::INT": "",
        "[1, 2]": "[1, 2]",
        "{'a': 1}": "{'a': 1}",
        "INTERVAL 1 MONTH": "1 month",
    }
    _, row = export_xlsx("SELECT " + ", ".join(expected))
    assert row == list(expected.values())
    assert row[7] is False
    assert capsys.readouterr().err == ""


def test_xlsx_writes_inexact_values_as_text(capsys):
    values = [
        ("9007199254740993", "BIGINT"),
        ("-170141183460469231731687303715884105728", "HUGEINT"),
        ("1" + "0" * 400, "BIGNUM"),
        ("1.2345678901234567", "DECIMAL(18, 16)"),
        ("nan", "DOUBLE"),
        ("-inf", "FLOAT"),
        ("5e-324", "DOUBLE"),
        ("1900-02-28", "DATE"),
        ("5000000-01-01", "DATE"),
        ("infinity", "DATE"),
        ("-infinity", "TIMESTAMP"),
        ("2024-01-01 00:00:00.000001", "TIMESTAMP"),
        ("2024-01-01 00:00:00.000000001", "TIMESTAMP_NS"),
        ("24:00:00", "TIME"),
    ]
    _, row = export_xlsx("SELECT " + ", ".join(f"'{text}'::{name} AS c{j}" for j, (text, name) in enumerate(values)))
    assert row == [text for text, _ in values]
    assert f"wrote {len(values)} values of c0, c1" in capsys.readouterr().err


def test_xlsx_text_stays_text():
    texts = [*FORMULAS, *HARMLESS_TEXTS, "{=1+1}", "https://example.com", "007", "TRUE", "#N/A", "<r><t>a</t></r>"]
    texts += ["_x0041_", " _x0041_x0042_ <&", "_x0041\x01", "a\x01\x1f\r\nb", "a" * 32_767, "😀" * 16_383]
    assert [text for (text,) in export_xlsx(select_texts(texts, "{=A1}"))] == ["{=A1}", *texts]
    cells = [cell for (cell,) in openpyxl.load_workbook("out.xlsx").active]
    assert {(cell.data_type, cell.hyperlink) for cell in cells} == {("s", None)}


def test_xlsx_keeps_row_order_and_duplicate_names():
    assert export_xlsx("SELECT range a, -range a FROM range(3) ORDER BY 1 DESC") == [
        ["a", "a"],
        [2, -2],
        [1, -1],
        [0, 0],
    ]
    assert export_xlsx("SELECT 1 AS a WHERE false") == [["a"]]


@pytest.mark.parametrize("setup", ["", "SET lock_configuration = true; BEGIN;"])
def test_xlsx_holds_a_wide_result(setup):
    assert export_xlsx(f"{setup} SELECT {', '.join(f'{j} c{j}' for j in range(201))}")[1] == list(range(201))


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("FROM range(1048576)", "1,048,575 rows"),
        ("FROM range(1000000000000)", "1,048,575 rows"),
        ("SELECT repeat('a', 32768) AS essay", "column essay has text longer than the 32,767"),
        ("SELECT repeat('😀', 16384) AS essay", "column essay has text longer than the 32,767"),
        (f"SELECT 1 AS {'a' * 32_768}", "column name exceeds"),
        ("SELECT " + ", ".join(f"1 c{j}" for j in range(16_385)), "16,385 columns"),
    ],
    ids=["rows", "unbounded_rows", "text", "surrogate_pairs", "name", "columns"],
)
def test_xlsx_rejects_a_result_that_exceeds_a_limit(capsys, query, message):
    assert main(["sql", query, "-o", "out.xlsx"]) == 1
    assert message in capsys.readouterr().err
    assert os.listdir() == []


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_while_writing_cells_leaves_no_file(signal_number):
    query = "SELECT range a, range b, range c, range d FROM range(1000000)"
    assert_signal_stops_command(["sql", query, "-o", "out.xlsx"], signal_number, ".duckclust*/tmp*")
    assert os.listdir() == []
