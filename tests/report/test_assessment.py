"""The report's choice of k, and its ratings where the checks disagree."""

from dataclasses import replace

import numpy as np
import pytest
from report_helpers import analyze, make_request

import duckclust
from duckclust.functions import gmm
from duckclust.report import assessment

from helpers import Database, generate_answers, generate_blobs


@pytest.fixture(scope="module")
def analysis():
    """Of three well-separated clusters."""
    with duckclust.connect() as con:
        Database(con).create_table("t", generate_blobs(200, 3, 3, spread=9.0)[0])
        [result] = analyze(Database(con), "t")
    return result


def replace_best_k(analysis, index, k):
    rows = [
        row | {"best": row["k"] == min(k, 10), "value": k} if row["index"] == index else row for row in analysis.choice
    ]
    return replace(analysis, choice=rows)


def test_consistent_checks_give_favorable_ratings(analysis):
    assert analysis.k == analysis.recommended_k == 3
    assert assessment.list_warnings(analysis) == []
    assert "separation is strong" in assessment.describe_overview(analysis)
    assert {segment.stability_rating for segment in assessment.assess_segments(analysis)} == {"very stable"}


@pytest.mark.parametrize(
    ("index", "k", "expected"),
    [
        ("recommended", 1, "segments is 1: these data show no clusters"),
        ("recommended", 5, "segments is 5, not 3"),
        ("recommended", 10, "at the edge of the range"),
        ("recommended", 14, "beyond the edge of the range that was tried, 1 to 10. Use -k 14"),
        ("gap", 1, "gap statistic finds no clusters"),
    ],
)
def test_contradicting_index_gives_a_warning(analysis, index, k, expected):
    contradicted = replace_best_k(analysis, index, k)
    [warning] = assessment.list_warnings(contradicted)
    assert expected in warning
    assert "strong" not in assessment.describe_overview(contradicted)
    assert any(segment.is_confirmed for segment in assessment.assess_segments(contradicted)) == (k > 1)


@pytest.mark.parametrize(("failure", "expected"), [({"p_value": 0.3}, "not confirmed"), ({"jaccard": 0.4}, "unstable")])
def test_failed_segment_gets_no_favorable_rating(analysis, failure, expected):
    contradicted = replace(analysis, stability=[analysis.stability[0] | failure, *analysis.stability[1:]])
    segment = assessment.assess_segments(contradicted)[0]
    assert (segment.separation_rating, segment.stability_rating) == ("not confirmed", expected)
    assert assessment.list_warnings(contradicted)[0].endswith(": Segment 1.")
    assert "2 of 3 pass" in assessment.describe_overview(contradicted)


def test_one_correlated_gaussian_is_reported_as_no_clusters(db):
    rng = np.random.default_rng(0)
    db.create_table("t", rng.normal(size=(200, 4)) + 4 * rng.normal(size=(200, 1)))
    [analysis] = analyze(db, "t")
    assert "these data show no clusters" in assessment.list_warnings(analysis)[0]
    assert "None of 2 pass" in assessment.describe_overview(analysis)
    assert "very stable" not in {segment.stability_rating for segment in assessment.assess_segments(analysis)}


def test_mixture_report_states_its_bic(db):
    db.create_table("t", generate_answers(60, 3))
    [analysis] = analyze(db, "t", k=2, method=gmm.METHOD, nstart=1, max_iter=10)
    assert "60 rows in 2 segments" in assessment.describe_overview(analysis)
    assert "BIC is lowest" in assessment.explain_k(make_request("t", 2), analysis)
