"""The docs' code gives the results that they show, their links resolve, and their tables are complete."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

from duckclust.distances.catalog import ALIASES, METRICS
from duckclust.functions.hclust import LINKAGES
from duckclust.validation.indices import INDEX_NAMES

from helpers import generate_answers

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A code block, and the result table or text block that directly follows it, if any.
CODE_BLOCK = re.compile(
    r"^```(sql|python)\n((?:(?!```).*\n)*)```\n(?:\n((?:\|.*\n)+)|\n```text\n((?:(?!```).*\n)*)```)?", re.MULTILINE
)


def read_page(page):
    return (ROOT / "docs" / page).read_text(encoding="utf-8")


def parse_table(markdown):
    header, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in markdown.splitlines())
    return [header, *rows]


def create_survey(db):
    rng, answers = np.random.default_rng(0), generate_answers(400, 12, missing_fraction=0.03)
    columns = {f"q{j + 1}": answers[:, j] for j in range(12)}
    columns |= {"wt": rng.lognormal(0, 0.3, 400), "region": rng.choice(["north", "south"], 400)}
    db.create_table("survey", np.empty((400, 0)), id=np.arange(400), **columns)
    db("COPY survey TO 'survey.csv'")


@pytest.mark.parametrize("page", [page for page in PAGES if CODE_BLOCK.search(read_page(page))], ids=lambda p: p.name)
def test_code_blocks_run_and_give_the_documented_results(db, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    create_survey(db)
    runpy.run_path(str(ROOT / "examples" / "raw_export.py"))["write_export"](Path("export.csv"))
    namespace = {"con": db.con}
    for language, code, expected_table, expected_text in CODE_BLOCK.findall(read_page(page)):
        if language == "python":
            exec(code, namespace)
            continue
        for statement in db.con.extract_statements(code):
            rows = db(statement.query)
            assert rows or not re.match(r"\s*(FROM|SELECT|WITH)", statement.query)
        # A documented result is that of the block's last statement.
        cells = [["NULL" if value is None else str(value) for value in row] for row in rows]
        if expected_table:
            assert [[name for name, *_ in db.con.description], *cells] == parse_table(expected_table), code
        if expected_text:
            assert [" ".join(row) for row in cells] == expected_text.splitlines(), code


@pytest.mark.parametrize("page", ["../README.md", "data.md", "methods.md", "judging.md", "models.md"])
def test_page_has_a_checked_result(page):
    assert any(table or text for _, _, table, text in CODE_BLOCK.findall(read_page(page)))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", read_page(page))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_reference_is_current():
    assert read_page("reference.md") == runpy.run_path(str(ROOT / "docs" / "make_reference.py"))["render_reference"]()


@pytest.mark.parametrize(
    ("page", "names"), [("data.md", [*METRICS, *ALIASES]), ("judging.md", INDEX_NAMES), ("methods.md", LINKAGES)]
)
def test_tables_list_every_name(page, names):
    listed = re.findall(r"`([\w.]+)`", " ".join(re.findall(r"^\| ([^|]+)\|", read_page(page), re.MULTILINE)))
    assert set(names) <= set(listed)
