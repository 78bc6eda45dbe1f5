"""What sets each segment apart, and which columns are descriptors."""

import pytest
from report_helpers import analyze, list_names

import duckclust
from duckclust.report.descriptions import list_differences

from helpers import Database


@pytest.fixture(scope="module")
def analysis(survey_directory):
    with duckclust.connect() as con:
        source, model = f"read_survey('{survey_directory}/survey.sav')", f"'{survey_directory}/model.parquet'"
        [result] = analyze(Database(con), source, model=model, exclude=["persona"])
    return result


def test_demographics_are_listed_apart_from_the_basis(analysis):
    texts = list_differences(analysis, 2)
    assert texts["Basis"][0].startswith("Higher on “Statement <1>” (q1): 4.")
    assert not any("q4" in text for text in texts["Basis"])
    assert texts["Descriptors"][0].startswith("More often “Graduate” on “Highest degree” (degree): ")
    assert list_differences(analysis, 3)["Descriptors"][0].startswith("More often tenure = rents: ")


@pytest.mark.parametrize("column", ["pets", "region"])
def test_a_significant_answer_of_few_members_is_not_listed(analysis, column):
    rows = [row for row in analysis.profile if (row["cluster"], row["column"]) == (1, column)]
    assert any(row["q_value"] < 0.01 and not row["small_base"] for row in rows)
    assert not any(column in text for text in list_differences(analysis, 1)["Descriptors"])


def test_numeric_codes_have_shares_and_amounts_have_a_mean(analysis):
    def list_levels(column):
        return [row["level"] for row in analysis.crosstab if row["column"] == column]

    assert (list_levels("region"), list_levels("age")) == (["1", "2", "9"], [None])


def test_a_large_difference_that_is_not_significant_is_not_listed(db):
    db("CREATE TABLE t AS SELECT range // 40 AS g, range % 40 < 17 + 6 * g AS owns FROM range(80)")
    [analysis] = analyze(db, "t", cluster="g")
    assert list_differences(analysis, 1) == {"Descriptors": ["No difference is both significant and sizeable"]}


def test_a_small_effective_base_lists_nothing(db):
    db("CREATE TABLE t AS SELECT range // 40 AS g, g * 9 + sin(range) AS x, if(range = 0, 30, 1) AS w FROM range(80)")
    [analysis] = analyze(db, "t", cluster="g", weights="w")
    assert list(list_differences(analysis, 0)) == ["Small base"]
    assert list_differences(analysis, 1)["Descriptors"][0].startswith("Higher x: ")


def test_an_excluded_column_is_not_described(survey, quick_choice):
    survey("CREATE TABLE t AS SELECT q1, q2, age, row_number() OVER () AS person FROM survey")
    [analysis] = analyze(survey, "t", k=2, exclude=["age", "person"])
    assert (list_names(analysis.basis), list_names(analysis.descriptors)) == (["q1", "q2"], [])
