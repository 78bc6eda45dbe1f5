"""Segments from a fit, a stored model and a label column."""

from pathlib import Path

import pytest
from report_helpers import SEGMENT_NAMES, analyze, list_names, list_sizes

from duckclust.functions import latent_class
from duckclust.report import assessment, descriptions
from duckclust.report.analysis import SkippedGroup
from duckclust.runtime.errors import ClusterError

BASIS = ["q1", "q2", "q3", "q4"]
NAMES = dict(enumerate(SEGMENT_NAMES, 1))


def test_fit_ignores_earlier_settings(db, quick_choice):
    db("CREATE TABLE s AS FROM pam(smooth, 2, columns := ['x1'], metric := 'maximum', by := 'g')")
    [actual], [expected] = analyze(db, "s", k=2), analyze(db, "smooth", k=2)
    assert (actual.choice, actual.stability) == (expected.choice, expected.stability)


def test_latent_class_fit_uses_categories_and_has_estimates(survey, quick_choice):
    survey("CREATE TABLE t AS SELECT q1, q2, tenure FROM survey")
    [analysis] = analyze(survey, "t", k=2, method=latent_class.METHOD, nstart=1, max_iter=2)
    query = "SELECT cluster FROM {} ORDER BY ALL"
    assert survey(query.format("segments")) == survey(query.format("latent_class(t, 2, nstart := 1, max_iter := 2)"))
    assert {row["level"] for row in analysis.parameters if row["column"] == "tenure"} == {"owns", "rents"}
    assert "before it converged" in assessment.list_warnings(analysis)[0]


def test_model_is_applied_and_lends_its_labels(survey):
    survey("CREATE TABLE wave AS SELECT * EXCLUDE (wt) FROM survey WHERE persona < 30")
    [analysis] = analyze(survey, "wave", model="model")
    assert (analysis.segment_names, list_sizes(analysis)) == ({1: NAMES[1], 2: NAMES[2]}, [300, 200])
    assert analysis.choice == [] and analysis.weights is None
    assert analysis.basis[0].short_name == "q1: Statement <1>"
    warnings = " ".join(assessment.list_warnings(analysis))
    assert "weights wt, which these rows lack" in warnings and "no rows here: =1+1" in warnings


def test_drift_gives_a_warning_only_in_the_changed_wave(survey):
    changed = "SELECT * REPLACE (10 * q1 AS q1), 2 FROM survey"
    survey(f"CREATE TABLE waves AS SELECT *, 1 AS wave FROM survey UNION ALL {changed}")
    first, second = (
        " ".join(assessment.list_warnings(wave)) for wave in analyze(survey, "waves", model="model", by=["wave"])
    )
    assert "model was fitted on" not in first
    assert "model was fitted on. q1: Statement <1>: " in second


def test_grouped_model_has_each_groups_names(survey):
    survey("CREATE TABLE m AS FROM cluster_fit('FROM survey WHERE region < 9', 2, columns := '^q', by := 'region')")
    survey("UPDATE m SET name = if(region = 1, 'Same', 'R' || cluster)")
    first, second, unseen = analyze(survey, "survey", model="m")
    assert (first.segment_names, second.segment_names) == ({1: "Same (1)", 2: "Same (2)"}, {1: "R1", 2: "R2"})
    assert list_sizes(first) + list_sizes(second) == survey.fetch_column("SELECT n FROM m ORDER BY region, cluster")
    assert isinstance(unseen, SkippedGroup) and "lacks their group" in unseen.reason


def test_typing_model_has_no_stability(survey):
    survey("CREATE TABLE s AS FROM cluster_predict(survey, model); CREATE TABLE m AS FROM cluster_typing(s, 2)")
    [analysis] = analyze(survey, "survey", model="m")
    assert list_names(analysis.basis) == sorted(survey.fetch_value("SELECT any_value(questions) FROM m"))
    assert analysis.segment_names == NAMES and analysis.stability == []


@pytest.mark.parametrize("name", ["0.6.0/groups", "0.6.0/gower", "0.6.0/vector", "0.7.0/survey"])
def test_released_models_give_their_predictions(db, name):
    path = Path(__file__).parents[1] / "stored" / name
    db(f"CREATE TABLE t AS SELECT COLUMNS(lambda name: name NOT LIKE 'cluster%') FROM '{path}_labels.parquet'")
    db(f"CREATE TABLE labels AS FROM cluster_predict(t, '{path}_model.parquet')")
    analyses = analyze(db, "t", model=f"'{path}_model.parquet'")
    labeled_count = db.fetch_value("SELECT count(cluster) FROM labels")
    assert sum(size for analysis in analyses for size in list_sizes(analysis)) == labeled_count
    # The table `segments` holds the last group.
    assert (
        db("SELECT cluster, cluster_distance FROM segments EXCEPT SELECT cluster, cluster_distance FROM labels") == []
    )
    assert all(bool(analysis.stability) == name.startswith("0.7.0") for analysis in analyses)


@pytest.mark.parametrize("column", ["cluster", "CLUSTER_NAME"])
def test_labelled_rows_keep_their_names_basis_and_weights(survey, column):
    survey("CREATE TABLE s AS FROM cluster_predict(survey, model)")
    [analysis] = analyze(survey, "s", cluster=column)
    assert (analysis.segment_names, list_names(analysis.basis), analysis.weights) == (NAMES, BASIS, "wt")
    assert len(analysis.stability) == 3 and analysis.choice == []
    assert {row["column"] for row in analysis.crosstab if row["fitted"]} == set(BASIS)


def test_settings_of_another_labelling_give_only_the_weights(survey):
    survey("CREATE TABLE s AS FROM cluster_predict(survey, model)")
    [analysis] = analyze(survey, "s", cluster="region")
    assert analysis.segment_names == {1: "Segment 1", 2: "Segment 2", 9: "Segment 9"}
    assert (analysis.basis, analysis.method, analysis.stability, analysis.weights) == ([], None, [], "wt")
    assert "does not record how they were made" in descriptions.describe_origin(analysis)
    assert assessment.describe_overview(analysis) == "600 rows in 3 segments."


def test_merged_clusters_keep_the_basis_but_not_the_method(survey):
    survey("CREATE TABLE s AS SELECT *, cluster > 1 AS is_new FROM cluster_predict(survey, model)")
    [analysis] = analyze(survey, "s", cluster="is_new")
    assert (list_names(analysis.basis), analysis.method, list_sizes(analysis)) == (BASIS, None, [300, 299])


def test_labelled_codes_name_the_segments_and_columns_names_the_basis(db, survey_directory):
    source = f"read_survey('{survey_directory}/survey.sav')"
    [analysis] = analyze(db, source, cluster="persona", columns="^q", weights="wt")
    assert analysis.segment_names == {10: "Savers", 20: "Explorers", 30: "Regulars"}
    assert list_sizes(analysis) == [300, 200, 100]  # The last row has a label, but no answers.
    assert all(row["silhouette"] > 0.2 for row in analysis.summary) and analysis.stability == []
    assert all(row["p_value"] is None for row in analysis.profile if row["column"] in BASIS)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("""['it''s', ' b"', '', NULL]""", {1: 'b"', 2: "it's"}),
        ("['low', 'high', NULL, NULL]::ENUM('low', 'high')[]", {1: "low", 2: "high"}),
        ("[0, 7, 'nan'::DOUBLE, NULL]::DOUBLE[]", {0: "Segment 0", 7: "Segment 7"}),
        ("[2.5, 10.5, 'nan'::DOUBLE, NULL]::DOUBLE[]", {1: "2.5", 2: "10.5"}),
    ],
)
def test_labels_of_any_type_are_segments_and_blanks_are_not(db, labels, expected):
    db(f'CREATE TABLE t AS SELECT ({labels})[range % 4 + 1] AS "my label", sin(range) AS x FROM range(40)')
    [analysis] = analyze(db, "t", cluster="my label")
    assert (analysis.segment_names, list_sizes(analysis)) == (expected, [10, 10])
    assert "Not placed: 20 of 40 rows, with no label" in descriptions.describe_rows(analysis)


def test_grouped_labels_are_reported_by_group(survey):
    survey("CREATE TABLE s AS FROM kmeans(survey, 2, columns := '^q', by := 'tenure')")
    assert [result.group_title for result in analyze(survey, "s", cluster="cluster")] == [
        "tenure = owns",
        "tenure = rents",
    ]


def test_dropped_weights_are_an_error_until_declined(survey):
    survey("CREATE TABLE s AS SELECT * EXCLUDE (wt) FROM cluster_predict(survey, model)")
    with pytest.raises(ClusterError, match="weights := 'wt', and that column is gone"):
        analyze(survey, "s", cluster="cluster")
    assert analyze(survey, "s", cluster="cluster", weights="")[0].weights is None


def test_zero_weights_are_counted_apart(db):
    db("CREATE TABLE t AS SELECT range % 3 AS g, sin(range) AS x, if(g = 2, 0, 2) AS w FROM range(30)")
    [analysis] = analyze(db, "t", cluster="g", weights="w")
    assert [row["share"] for row in analysis.summary] == [0.5, 0.5, 0]
    assert descriptions.describe_weights(analysis).endswith(
        "is 20. Rows without a positive weight, which count in no share or mean: 10."
    )
