import dataclasses
import re
from pathlib import Path

import duckdb
import numpy as np
import pytest
from report_helpers import SEGMENT_NAMES, extract_sizes, extract_text, rerun_sizes

from duckclust.cli import main
from duckclust.cli.demo import PENGUINS
from duckclust.cli.report_errors import rewrite_message
from duckclust.cli.report_flags import list_argument_names
from duckclust.functions import catalog, kmeans

from helpers import generate_blobs


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_k_is_checked_on_a_sample_and_unused_columns_are_explained(db, monkeypatch, run_report):
    method = dataclasses.replace(kmeans.METHOD, max_refit_rows=300)
    monkeypatch.setitem(
        catalog.FUNCTIONS, "cluster_stability", catalog.declare_functions([method])["cluster_stability"]
    )
    rows, _ = generate_blobs(1500, spread=8)
    db.create_table("t", rows, person=np.arange(1500), user_id=np.arange(1500) % 7, wt=np.arange(1500) % 3 + 1)
    db(
        "COPY (SELECT *, 'n' || person AS note, DATE '2020-01-01' AS day, NULL::INT AS blank, 'a' AS kind, 1 AS cluster FROM t) TO 't.parquet'"
    )
    page = run_report("t.parquet", "--weights", "wt", "--exclude", "x4", "-k", 3)
    assert extract_sizes(page) == rerun_sizes(page) and sum(extract_sizes(page)) == 1500
    assert re.search(r"on a sample of \d{3} rows", extract_text(page))
    for expected in (
        "Basis x1 x2 x3 Descriptors None",
        "person an identifier: it numbers",
        "user_id an identifier, by its name",
        "wt holds the sampling weights",
        "note text, with 1,500 different",
        "day of type DATE",
        "blank empty",
        "kind the same text in every row",
        "cluster the result of an earlier",
        "Weighted share",
    ):
        assert expected in extract_text(page)


def test_users_text_is_escaped(db, run_report):
    db("""COPY (SELECT range % 2 * 9 + sin(range) AS "<b>it's $x^^$", cos(range) AS "a""&,b",
          ['<i>one', '</pre>'][range % 2 + 1] AS kind, if(range = 0, 'refused', (range % 5)::VARCHAR) AS stray
          FROM range(80)) TO '<u>''s.csv'""")
    page = run_report("<u>'s.csv", "-k", 2, "--columns", """<b>it's $x^^$,"a""&,b\"""")
    assert not re.search("<b>it|<[iu]>", page) and page.count("</pre>") == 1
    for expected in ("Segments of <u>'s.csv", "Higher <b>it's $x^^$", "kind = </pre>"):
        assert expected in extract_text(page)
    assert rerun_sizes(page) == [40, 40]


def test_database_table_is_reported_by_group_with_hclust(capsys, run_report):
    with duckdb.connect("d.db") as con:
        con.execute(f"CREATE TABLE segments AS FROM read_csv('{PENGUINS}', nullstr = 'NA') WHERE island <> 'Torgersen'")
        con.execute("CREATE TABLE other (x INT)")
    original_bytes = Path("d.db").read_bytes()
    assert main(["report", "d.db"]) == 1
    assert "--table with one of other, segments" in capsys.readouterr().err
    page = run_report(
        "d.db",
        "--table",
        "Segments",
        "-k",
        2,
        "--by",
        "island",
        "--method",
        "hclust",
        "--linkage",
        "average",
        "--metric",
        "gower",
    )
    assert Path("d.db").read_bytes() == original_bytes
    assert re.findall("island = (\\w+)</h2>", page) == ["Biscoe", "Dream"]
    assert len(extract_sizes(page)) == 4 and extract_sizes(page) == rerun_sizes(page, "d.db")


def test_tiny_group_is_skipped_without_aborting(run_report):
    lines = [f"a,{x},{y}" for x, y in generate_blobs(60, 2, 2, spread=9.0)[0]]
    Path("in.csv").write_text("\n".join(["region,x,y", *lines, "b,1,2", ",3,4"]))
    page = run_report("in.csv", "--by", "region", "-k", 2)
    assert sum(extract_sizes(page)) == 60
    assert re.findall(r"region = (\w+) 1 row, too few to divide", extract_text(page)) == ["b", "NULL"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.csv", "no file at absent.csv"),
        ("in.csv -o in.csv", "one of the inputs"),
        ("in.csv -o link.html", "one of the inputs"),
        ("in.csv -o out.pdf", "ends in .html"),
        ("in.csv -o no/out.html", "no directory"),
        ("in.csv -o .", "is a directory"),
        ("in.csv --table t", "is not one"),
        ("in.csv --columns x,why", "no such column"),
        ("in.csv --linkage ward", "--linkage belongs to --method hclust"),
        ("in.csv --by x", "where x = 9: the rows are too few"),
        ("in.csv --by x --columns why,y", "no such column"),
        ("same.csv", "too few or too alike"),
        ("empty.csv", "no rows"),
        ("in.csv -k 9", "duckclust: -k is 9, but the source has only 3 distinct rows. Use -k 3 or less."),
        ("in.csv --weights w", "duckclust: --weights names w, but"),
        ("in.csv --model in.csv --cluster x", "--model and --cluster both"),
        ("in.csv --model m.csv -k 2", "-k is for a new fit, and --model"),
        ("in.csv --model m.csv --columns x", "--columns is for a new fit"),
        ("in.csv --cluster x --method pam", "--method is for a new fit, and --cluster"),
        ("in.csv --model m.csv", "--model is m.csv, but there is no such file"),
        ("in.csv --model same.csv", "the model has no column cluster"),
        ("empty.csv --model in.csv -o link.html", "one of the inputs"),
        ("in.csv --cluster z", "--cluster names z, but the source has no such column"),
        ("same.csv --cluster x", "which has only the label 1"),
        ("in.csv --cluster x --metric gower", "Name them in --columns"),
        ("in.csv --cluster x --by x", "--cluster and --by both name x"),
    ],
)
def test_errors_are_one_line_and_modify_no_files(capsys, quick_choice, arguments, message):
    files = {
        "in.csv": "x,y\n1,2\n3,5\n9,1\n",
        "same.csv": "x,y\n1,2\n1,2\n",
        "empty.csv": "x,y\n",
        "report.html": "old",
    }
    for name, content in files.items():
        Path(name).write_text(content)
    Path("link.html").hardlink_to("in.csv")
    assert main(["report", *arguments.split()]) == 1
    [line] = [line for line in capsys.readouterr().err.splitlines() if "compiling" not in line]
    assert message in line
    assert {path.name: path.read_text() for path in Path().iterdir()} == files | {"link.html": files["in.csv"]}


@pytest.mark.parametrize("suffix", ["csv", "json"])
def test_model_is_read_from_a_text_file(survey, survey_directory, run_report, suffix):
    survey(f"COPY (SELECT * REPLACE (['Yes', 'No', NULL][cluster] AS name) FROM model) TO 'model.{suffix}'")
    page = run_report(survey_directory / "survey.parquet", "--model", f"model.{suffix}")
    assert re.search(r"Yes 300 [\d.]+% No 200 [\d.]+% Segment 3 99 ", extract_text(page))


def test_model_is_read_from_the_database(survey, run_report):
    survey("ATTACH 'd.db' AS d; CREATE TABLE d.answers AS FROM survey; CREATE TABLE d.segments AS FROM model; DETACH d")
    page = run_report("d.db", "--model", "Segments")
    assert "Segments of answers" in page and SEGMENT_NAMES[0] in page
    assert rerun_sizes(page, "d.db") == [300, 200, 99]


def test_label_column_is_read_beside_ambiguous_numbers(run_report):
    Path("in.csv").write_text("cluster,x,income\n" + "".join(f'{i % 2},{i % 7},"1{i % 3},500"\n' for i in range(40)))
    page = run_report("in.csv", "--cluster", "cluster", "--exclude", "income")
    assert extract_sizes(page) == [20, 20]
    assert "stability were not measured" in page and "k-means" not in page


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (
            "kmeans: bad. Pass weights := 'my wt', or leave it out with exclude.",
            "bad. Pass --weights 'my wt', or leave it out with --exclude.",
        ),
        ("where g = 1: choose_k: bad. Name some with columns := [...].", "where g = 1: bad. Name some with --columns."),
        ("bad. Pass by := ['a', 'b'], or max_rows := 20.", "bad. Pass --by a,b, or --max-rows 20."),
        ("bad. Name it in categorical or ordinal.", "bad. Name it in --categorical or --ordinal."),
        ("bad. Use read_survey(path, encoding := 'cp1252').", "bad. Use --encoding cp1252."),
        (
            "bad. Use pam with metric := 'gower', or leave p out.",
            "bad. Use --method pam with --metric gower, or leave --p out.",
        ),
        (
            "column weights holds 'k := 3'. Keep all its columns.",
            "column weights holds 'k := 3'. Keep all its columns.",
        ),
    ],
)
def test_errors_name_flags(message, expected):
    assert rewrite_message(message, list_argument_names()) == expected


def test_output_read_through_a_view_is_not_replaced(capsys, run_report):
    Path("in.html").write_bytes(PENGUINS.read_bytes())
    with duckdb.connect("d.duckdb") as con:
        con.execute("CREATE VIEW v AS FROM read_csv('in.' || 'html', nullstr = 'NA')")
    assert main(["report", "d.duckdb", "-k", "2", "--resamples", "5", "-o", "in.html"]) == 1
    assert "one of the inputs" in capsys.readouterr().err
    assert Path("in.html").read_bytes() == PENGUINS.read_bytes()


def test_flags_come_from_the_declarations(capsys):
    for arguments, exit_code, expected in (
        (["--help"], 0, "--min-answered"),
        (["f", "--metric", "gowr"], 2, "Did you mean gower"),
    ):
        with pytest.raises(SystemExit, match=str(exit_code)):
            main(["report", *arguments])
        assert expected in "".join(capsys.readouterr())
