"""Reports on density-based segments, whose noise is no segment."""

from pathlib import Path

import numpy as np
import openpyxl
import pytest
from density_helpers import generate_islands
from report_helpers import analyze, extract_sizes, extract_text, rerun_sizes

from duckclust.cli import main
from duckclust.functions import dbscan
from duckclust.report import assessment
from duckclust.report.workbook import calculator

pytestmark = pytest.mark.filterwarnings("ignore:.*extension is not supported")  # openpyxl drops data bars.

DBSCAN_FLAGS = ["--method", "dbscan", "--scale", "none"]
OVERVIEW = "100 rows in 2 segments, from 2 columns. Another 8 (7.4%) are noise."


@pytest.fixture(autouse=True)
def write_files(db, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    db.create_table("t", generate_islands(), area=np.repeat(["west", "east", "far"], [60, 40, 8]))
    db("CREATE TABLE fit AS FROM dbscan(t, 1, scale := 'none', columns := '^x')")
    db(f"COPY t TO '{tmp_path}/t.parquet'; COPY fit TO '{tmp_path}/fit.parquet'")


def extract_section(page, title):
    return extract_text(page.partition(f"<h2>{title}</h2>")[2].partition("</section>")[0])


def test_page_lists_noise_apart(run_report):
    page = run_report("t.parquet", *DBSCAN_FLAGS, "--eps", 1, "--columns", "^x")
    assert OVERVIEW in extract_text(page)
    assert extract_sizes(page) == [60, 40, 8] and rerun_sizes(page) == [8, 60, 40]
    assert "Total Segment 1 A Segment 2 B Noise Base 108 60 40 8" in extract_section(page, "Descriptor variables")
    for title in ("What sets each apart", "Quality and stability"):
        assert "Segment 2" in extract_section(page, title) and "Noise" not in extract_section(page, title)
    assert "Segment 0" not in page and "eps = 1 was asked for" in extract_section(page, "Why 2 segments")
    assert "k-distances" in page


def test_hdbscan_page_has_the_condensed_tree(run_report):
    page = run_report("t.parquet", "--method", "hdbscan", "--min-size", 30, "--min-points", 5, "--columns", "^x")
    assert "at least 30 rows" in extract_section(page, "Why 2 segments") and "The condensed tree" in page


@pytest.mark.parametrize(
    ("select", "flags"),
    [
        ("*", ["--cluster", "cluster"]),
        ("*", ["--cluster", "cluster", "--columns", "x1,x2", "--metric", "manhattan"]),
        ("*, cluster - 1 AS label", ["--cluster", "label"]),
        ("*, ['a', 'b'][cluster] AS label", ["--cluster", "label"]),
        ("x1, x2, cluster - 1 AS label", ["--cluster", "label", "--noise", "-1", "--columns", "^x"]),
        ("x1, x2, area", ["--cluster", "area", "--noise", "far", "--columns", "^x"]),
    ],
)
def test_label_column_has_noise(db, run_report, tmp_path, select, flags):
    db(f"COPY (SELECT {select} FROM fit) TO '{tmp_path}/labels.parquet'")
    assert OVERVIEW in extract_text(run_report("labels.parquet", *flags))


def test_zero_is_a_segment_without_density_settings(db):
    [analysis] = analyze(db, "(SELECT x1, x2, cluster FROM fit)", cluster="cluster")
    assert analysis.k == 3 and analysis.noise is None


def test_model_has_noise(db, run_report, tmp_path):
    call = "cluster_fit(t, method := 'dbscan', eps := 1, scale := 'none', columns := '^x')"
    db(f"COPY (FROM {call}) TO '{tmp_path}/model.parquet'")
    text = extract_text(run_report("t.parquet", "--model", "model.parquet"))
    assert OVERVIEW in text and "no rows here" not in text


def test_workbook_keeps_noise_out_of_the_calculator(monkeypatch):
    monkeypatch.setattr(calculator, "_BATCH_ROW_COUNT", 3)
    assert main(["report", "fit.parquet", "--cluster", "cluster", "--resamples", "2", "-o", "report.xlsx"]) == 0
    sheets = {sheet.title: list(sheet.values) for sheet in openpyxl.load_workbook(Path("report.xlsx"))}
    sizes = [row[:2] for row in sheets["Summary"] if isinstance(row[1], int)]
    assert sizes == [("Segment 1", 60), ("Segment 2", 40), ("Noise", 8), ("Total", 108)]
    assert [name for name, rows in sheets.items() if any("Noise" in row for row in rows)] == ["Summary", "Crosstab"]


def test_one_segment_gets_a_page_with_advice(run_report):
    text = extract_text(run_report("t.parquet", *DBSCAN_FLAGS, "--eps", 50, "--columns", "^x"))
    assert "108 rows in 1 segment" in text and "A lower --eps may split it." in text


def test_mostly_noise_gets_a_warning(db):
    [analysis] = analyze(db, "t", method=dbscan.METHOD, eps=0.2, scale="none", columns=["x1", "x2"])
    assert analysis.noise["share"] > 0.5
    assert any("Raise --eps or lower --min-points." in text for text in assessment.list_warnings(analysis))


def test_concentric_rings_fail_no_check(db):
    angles = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    db.create_table("rings", np.vstack([circle, 3 * circle]))
    [analysis] = analyze(db, "rings", method=dbscan.METHOD, eps=1.0, scale="none")
    assert min(row["silhouette"] for row in analysis.summary) < 0
    assert assessment.list_warnings(analysis) == []
    assert "not compact" in [segment.separation_rating for segment in assessment.assess_segments(analysis)]


def test_group_of_only_noise_is_listed(run_report):
    text = extract_text(run_report("t.parquet", *DBSCAN_FLAGS, "--eps", 1, "--by", "area"))
    assert "area = far 8 rows, all of which are noise under DBSCAN at --eps 1. Raise --eps" in text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([*DBSCAN_FLAGS, "-k", "2"], "-k is 2, but --method dbscan finds the number of segments itself."),
        ([*DBSCAN_FLAGS, "--eps", "0.001"], "noise under DBSCAN at --eps 0.001. Raise --eps or lower --min-points."),
        ([*DBSCAN_FLAGS, "--eps", "0.001", "--min-points", "1"], "108 clusters, over a report's limit of 50"),
        (["--method", "hdbscan", "--min-size", "100"], "noise under HDBSCAN. Lower --min-size or --min-points."),
        (["--eps", "1"], "--eps belongs to --method dbscan"),
        (["--noise", "0"], "--noise names a label of --cluster"),
        (["--cluster", "area", "--noise", "north"], "--noise is 'north', which is no label in area"),
    ],
)
def test_error_names_the_flag_to_change(capsys, flags, message):
    assert main(["report", "t.parquet", "--columns", "^x", *flags]) != 0
    assert message in capsys.readouterr().err
