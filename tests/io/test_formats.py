"""Workbooks, SPSS and Stata files, their metadata, and DuckDB's access settings."""

import datetime

import pandas as pd
import pyreadstat
import pytest
import xlsxwriter

from duckclust.bridge import planner
from duckclust.io import files
from duckclust.schema.fields import ColumnMetadata

FRAME = pd.DataFrame({"secret": [1.0, 2.0, 9.0], "score": [0.1, None, 1 / 3], "town": ["Zoë", "", "B"]})
FILE_NAMES = ["a.csv", "a.xlsx", "a.sav", "a.zsav", "a.dta"]


def write_frame(path, **options):
    if path.suffix == ".csv":
        FRAME.to_csv(path, index=False)
    elif path.suffix == ".xlsx":
        FRAME.to_excel(path, index=False, engine="xlsxwriter")
    elif path.suffix == ".dta":
        pyreadstat.write_dta(FRAME, path, **options)
    else:
        pyreadstat.write_sav(FRAME, path, compress=path.suffix == ".zsav", **options)
    return path


@pytest.mark.parametrize("file_name", FILE_NAMES)
def test_every_format_gives_the_same_rows(db, tmp_path, file_name):
    path = write_frame(tmp_path / file_name)
    assert db(f"FROM read_survey('{path}')") == [(1, 0.1, "Zoë"), (2, None, None), (9, 1 / 3, "B")]
    db(f"SET file_search_path = '{tmp_path}/absent,{tmp_path}'")
    assert db.fetch_column(f"SELECT cluster FROM kmeans('{file_name}', 2, columns := ['secret'])") == [1, 1, 2]


@pytest.mark.parametrize("source", ["{}", "FROM read_survey('{}', encoding := 'utf-8')"])
def test_declared_metadata_reaches_the_schema(db, tmp_path, monkeypatch, source):
    path = write_frame(
        tmp_path / "a.sav",
        column_labels={"secret": "It's $x"},
        variable_value_labels={"secret": {2: "High", 1: "Low", 9: "Refused"}},
        missing_ranges={"secret": [{"lo": 8, "hi": 99}, -1]},
        variable_measure={"secret": "nominal"},
    )
    schemas, build_call_query = [], planner.build_call_query

    def record_schema(request, preserves_order):
        schemas.append(request.build_call().schema)
        return build_call_query(request, preserves_order)

    monkeypatch.setattr(planner, "build_call_query", record_schema)
    db("FROM cluster_columns(?)", source.format(path))
    assert schemas[0].metadata["secret"] == ColumnMetadata("It's $x", [(1, "Low"), (2, "High")], True, [-1, 9])
    assert db.fetch_column(f"SELECT secret FROM read_survey('{path}')") == [1, 2, None]


def test_a_sheet_is_chosen_by_name_or_number(db, tmp_path):
    path, day = tmp_path / "a.xlsx", datetime.date(2026, 3, 1)
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as workbook:
        workbook.add_worksheet("Blank")
        for name, values in [("First", ["x", True, False]), ("Second", ["day", day])]:
            workbook.add_worksheet(name).write_column(2, 1, values)
    assert db(f"FROM read_survey('{path}')") == [(True,), (False,)]
    assert (
        db(f"FROM read_survey('{path}', sheet := 'second')")
        == db(f"FROM read_survey('{path}', sheet := 3)")
        == [(day,)]
    )
    db.assert_query_error(f"FROM read_survey('{path}', sheet := 4)", "Blank, First, Second")
    db.assert_query_error(f"FROM read_survey('{path}', sheet := 1)", "is empty")


@pytest.mark.parametrize("file_name", FILE_NAMES[1:])
def test_damaged_and_oversized_files_are_refused(db, tmp_path, monkeypatch, file_name):
    path = tmp_path / file_name
    path.write_text("x,y\n1,2\n")
    db.assert_query_error(f"FROM read_survey('{path}')", "cannot read")
    write_frame(path)
    for limit in ("MAX_DECODED_CELLS", "MAX_DECODED_BYTES"):
        monkeypatch.setattr(files, limit, 5)
        db.assert_query_error(f"FROM read_survey('{path}')", "the limit")


@pytest.mark.parametrize("file_name", FILE_NAMES)
def test_access_settings_hold_for_every_reader(db, tmp_path, file_name):
    (tmp_path / "open").mkdir()
    allowed_path, denied_path = write_frame(tmp_path / "open" / file_name), write_frame(tmp_path / file_name)
    assert len(db(f"FROM read_survey('{denied_path}')")) == 3
    db(
        f"SET allowed_directories = ['{tmp_path}/open']; SET enable_external_access = false; SET lock_configuration = true"
    )
    assert len(db(f"FROM read_survey('{allowed_path}')")) == 3
    for path in (denied_path, tmp_path / "open" / ".." / file_name, tmp_path / f"*{file_name}"):
        for sql in (f"DESCRIBE FROM read_survey('{path}')", f"FROM kmeans('{path}', 1, columns := ['typo'])"):
            db.assert_query_error(sql, "disabled by configuration", "^(?!.*secret)")
