"""The complete pages of a named model, of a new fit and of a latent class model, with their figures."""

import re
from pathlib import Path

import pytest
from report_helpers import SEGMENT_NAMES, STEM, extract_sizes, extract_text, rerun_sizes

from duckclust.cli import main
from duckclust.cli.demo import PENGUINS

TITLE = "</title><i>Spring</i> wave"


def write_page(directory, *arguments):
    path = Path(directory, "report.html")
    assert main(["report", *map(str, arguments), "--resamples", "3", "-o", str(path)]) == 0
    return path.read_text(encoding="utf-8")


def extract_section(page, title):
    [section] = re.findall(f"<section><h2>{title}</h2>(.*?)</section>", page, re.DOTALL)
    return section


@pytest.fixture(scope="module")
def page(survey_directory, tmp_path_factory):
    arguments = survey_directory / "survey.sav", "--model", survey_directory / "model.parquet", "--title", TITLE
    return write_page(tmp_path_factory.mktemp("page"), *arguments)


def test_model_page_has_no_section_on_the_choice_of_k(page):
    assert re.findall("<h2>(.*?)</h2>", page) == [
        "What was used and left out",
        "The segments",
        "What sets each apart",
        "Basis variables",
        "Descriptor variables",
        "Quality and stability",
        "Method",
    ]
    assert "cluster_fit(" not in page and "kmeans(" not in page.replace("(kmeans)", "")


def test_page_opens_with_the_rows_columns_and_weights(page):
    text = extract_text(extract_section(page, "What was used and left out"))
    for expected in (
        "stored model model.parquet, which was not refitted",
        "599 rows used. Not placed: 1 of 600",
        "weighted by wt. The effective base is 513",
        "Basis q1 q2 q3 q4 Descriptors degree tenure region age pets persona Left out wt holds the sampling weights",
    ):
        assert expected in text


def test_users_text_stays_text(page):
    assert not re.search("<i>|<b>Curious|Statement <", page) and page.count("</title>") == 1
    assert all(text in extract_text(page) for text in (TITLE, *SEGMENT_NAMES, "Statement <1>"))


def test_page_is_self_contained_and_its_sql_gives_its_sizes(page):
    assert re.findall(r'(?:src|href)="(.{10})', page) == ["data:image"] * 3
    assert extract_sizes(page) == rerun_sizes(page) == [300, 200, 99]


def test_basis_table_has_the_stem_once_and_no_letters(page):
    section = extract_section(page, "Basis variables")
    assert section.count(STEM) == 1 and "<b>" not in section
    assert re.search(r"q1: Statement <1> Mean [\d. ]+ Strongly disagree \d+%.* Top two answers", extract_text(section))


def test_descriptor_table_has_bases_and_letters(page):
    text = extract_text(extract_section(page, "Descriptor variables"))
    assert "Base (effective) 599 (513) 300 (257) 200 (171) 99 (85)" in text
    assert re.search(r"Graduate \d+% \d+% \d+% AC \d+% ", text)
    assert re.search(r"pets mean .*\* Base \(effective\) 120 \(103\) 60 \(51\) 40 \(34\) 20 \(17\)", text)


def test_fitted_page_explains_k(tmp_path):
    page = write_page(tmp_path, PENGUINS, "-k", 3, "--columns", "_mm$|_g$")
    assert extract_sizes(page) == [132, 123, 87]
    for expected in (
        "342 rows in 3 segments, from 4 columns",
        "Weights None: every row counts once",
        "More often species = Gentoo: 100%, against 36%",
        "Higher body_mass_g: 5,076, against 4,202",
        "k = 3 was asked for",
        "The vote of the indices favours k = 2",
        "3 of 3 very stable",
    ):
        assert expected in extract_text(page)
    assert "finds no clusters" not in page and page.count("<img") == 4


def test_latent_class_page_shows_item_probabilities(survey, tmp_path):
    survey(f"COPY (SELECT q1, q2, tenure FROM survey) TO '{tmp_path}/rows.parquet'")
    fit = f"cluster_fit('{tmp_path}/rows.parquet', 2, method := 'latent_class', nstart := 1)"
    survey(f"COPY (FROM {fit}) TO '{tmp_path}/model.parquet'")
    page = write_page(tmp_path, tmp_path / "rows.parquet", "--model", tmp_path / "model.parquet")
    assert "probability in each class" in extract_section(page, "Basis variables")
    assert "Descriptor variables" not in page
