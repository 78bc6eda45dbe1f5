"""`cluster_drift` finds changed waves and passes fresh samples. `benchmarks/drift.py` measures the rates."""

import json
from pathlib import Path

import numpy as np
import pytest

STORED_DIRECTORY = Path(__file__).parent.parent / "stored"
FIT_PREFIXES = sorted(str(path).removesuffix("_model.parquet") for path in STORED_DIRECTORY.glob("*/*_model.parquet"))
SURVEY_COLUMNS = "columns := ['x1..x8', 'spend', 'brand', 'opinion', 'drinks']"


def generate_latent(row_count, width, seed, spread=1.0):
    """Every seed samples the same population. x1 is symmetric, so its reversal has the same distribution."""
    centers, rng = np.random.default_rng(0).normal(0, spread, (4, width)), np.random.default_rng([1, seed])
    centers[:, 0] = spread * np.array([-1.5, 1.5, -0.5, 0.5])
    return centers[rng.choice(4, row_count, p=[0.3, 0.3, 0.2, 0.2])] + rng.normal(size=(row_count, width)), rng


def create_survey(db, name, row_count, seed):
    latent, rng = generate_latent(row_count, 11, seed)
    answers = np.clip(np.rint(3 + latent), 1, 5)
    words = np.array(["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"])
    db.create_table(
        name,
        np.where(rng.random((row_count, 8)) < 0.03, np.nan, answers[:, :8]),
        spend=np.round(50 * np.exp(latent[:, 8] / 2), 2),
        brand=np.array(["Acme", "Acme", "Bolt", "Crux", "Crux"])[answers[:, 9].astype(int) - 1],
        opinion=words[answers[:, 10].astype(int) - 1],
        drinks=rng.choice(["Tea", "Tea;Juice", "Coffee;Juice", "Coffee;Tea"], row_count),
        w=rng.lognormal(0, 0.5, row_count),
        g=rng.choice(["north", "south"], row_count),
        u=rng.random(row_count),
    )


def fit_survey(db, arguments="seed := 0"):
    create_survey(db, "fitted", 1000, 0)
    create_survey(db, "wave", 600, 1)
    db(f"CREATE TABLE m AS FROM cluster_fit(fitted, 4, {SURVEY_COLUMNS}, {arguments})")


def find_drift(db, query="FROM wave", model="m"):
    """Return (test, reason) by drifted variable."""
    rows = db(f"SELECT variable, test, reason FROM cluster_drift($${query}$$, {model}) WHERE drifted")
    return {variable: (test, reason) for variable, test, reason in rows}


def find_drifted_columns(db, query, model="m"):
    return {name: result for name, result in find_drift(db, query, model).items() if not name.startswith("(")}


@pytest.mark.parametrize(
    ("column", "expression", "test", "reason"),
    [
        ("spend", "spend * 100", "units", "times the fit's"),
        ("spend", "spend / 2.5", "units", "about 0.39"),
        ("x2", "round(1 + (x2 - 1) * 1.5)", "range", "above the fit's range of 1 to 5"),
        ("x1", "x1 - 1", "range", "below the fit's range of 1 to 5. The coding looks shifted: add 1"),
        ("x1", "6 - x1", "reversed", "correlation"),
        ("x3", "if(u < 0.2, NULL, x3)", "missing", "Missing in 2"),
        ("x3", "if(u < 0.2, 99, x3)", "missing", "Missing in 2"),
        ("x1", "if(u < 0.4, 5, x1)", "distribution", "The mean is 3."),
        ("brand", "if(u < 0.05, 'Zed', brand)", "unseen", "'Zed'"),
        ("brand", "if(u < 0.4, 'Bolt', brand)", "distribution", "'Bolt' is the answer"),
        ("drinks", "if(u < 0.05, drinks || ';Milk', drinks)", "unseen", "Milk"),
        ("opinion", "if(u = (SELECT min(u) FROM wave), 'Meh', opinion)", "unreadable", "'Meh', in 1 of 600 rows"),
        ("x4", "if(u < 0.01, 'see notes', x4::VARCHAR)", "unreadable", "'see notes'"),
        ("spend", "if(u < 0.01, 'inf'::DOUBLE, spend)", "unreadable", "'inf'"),
        ("spend", "[spend]", "unreadable", "DOUBLE[]"),
        ("spend", "{'a': spend}", "unreadable", "STRUCT"),
    ],
)
def test_changed_column_is_the_only_one_reported(db, column, expression, test, reason):
    fit_survey(db, "weights := 'w'")
    drifted = find_drifted_columns(db, f"SELECT * REPLACE ({expression} AS {column}) FROM wave")
    assert list(drifted) == [column]
    assert drifted[column][0] == test
    assert reason in drifted[column][1]


def test_absent_column_is_reported_and_other_types_are_not(db):
    fit_survey(db)
    query = "SELECT * EXCLUDE (x5) REPLACE (x1::VARCHAR AS x1, x2::TINYINT AS x2, spend::FLOAT AS spend) FROM wave"
    assert {name: test for name, (test, _) in find_drifted_columns(db, query).items()} == {"x5": "absent"}


@pytest.mark.parametrize(
    "arguments",
    [
        "weights := 'w', by := 'g'",
        "missing := 'drop', transform := 'log'",
        "method := 'hclust', linkage := 'average'",
        "method := 'pam', metric := 'gower'",
        "method := 'latent_class', nstart := 2",
    ],
)
def test_fitted_rows_and_fresh_samples_have_not_drifted(db, arguments):
    fit_survey(db, arguments)
    assert db("SELECT bool_and(NOT drifted), count(drifted) = count(*) FROM cluster_drift(fitted, m)") == [(True, True)]
    assert db.fetch_value("SELECT max(statistic) FROM cluster_drift(fitted, m)") < 0.03
    for seed, row_count in enumerate((50, 600, 20_000), 1):
        create_survey(db, "wave", row_count, seed)
        assert not find_drift(db)


@pytest.mark.parametrize("distribution", ["normal", "lognormal", "cauchy"])
def test_small_fit_of_many_columns_raises_no_false_alarm(db, distribution):
    for seed, (name, row_count) in enumerate([("fitted", 50), ("wave", 3000)]):
        values, rng = generate_latent(row_count, 200, seed, spread=0.0)
        tails = {"normal": values, "lognormal": np.exp(1.5 * values), "cauchy": values / rng.normal(size=values.shape)}
        db.create_table(name, tails[distribution])
    db("CREATE TABLE m AS FROM cluster_fit(fitted, 4)")
    assert not find_drift(db)


def test_false_alarm_and_detection_rates(db):
    """Each of 100 groups is an independent fit and wave. Its p-values are corrected for its own 11 rows."""
    for seed, (name, row_count) in enumerate([("fitted", 400), ("wave", 200)]):
        values, rng = generate_latent(100 * row_count, 8, seed)
        db.create_table(name, values, g=np.arange(len(values)) % 100, w=rng.lognormal(0, 0.4, len(values)))
    db("CREATE TABLE m AS FROM cluster_fit(fitted, 4, weights := 'w', by := 'g')")
    assert db.fetch_value("SELECT count(DISTINCT g) FROM cluster_drift(wave, m) WHERE p_value < 0.01 / 11") <= 2
    assert not find_drift(db)
    query = "SELECT * REPLACE (x2 + 1.2 AS x2, x3 * 10 AS x3) FROM wave"
    counts = dict(db(f"SELECT variable, count(*) FROM cluster_drift('{query}', m) WHERE drifted GROUP BY ALL"))
    assert counts["x2"] >= 95
    assert counts["x3"] == 100


def test_significant_but_small_change_has_not_drifted(db):
    for seed, name in enumerate(["fitted", "wave"]):
        db.create_table(name, generate_latent(40_000, 3, seed)[0] + [0.25 * seed, 0, 0])
    db("CREATE TABLE m AS FROM cluster_fit(fitted, 1)")
    assert db("SELECT q_value < 0.01, drifted FROM cluster_drift(wave, m) WHERE variable = 'x1'") == [(True, False)]


def test_cluster_shares_follow_the_weights(db):
    fit_survey(db, "weights := 'w'")
    db("UPDATE m SET name = 'Loyal' WHERE cluster = 2")
    db("CREATE TABLE scored AS SELECT *, w * if(cluster = 2, 4, 1) AS boosted FROM cluster_predict(wave, m)")
    call = "cluster_drift(scored, m, weights := 'boosted') WHERE variable = '(cluster shares)'"
    [(drifted, reason, observed, weights)] = db(f"SELECT drifted, reason, observed, weights FROM {call}")
    assert (drifted, weights) == (True, "boosted")
    assert reason.startswith("Cluster 2 (Loyal) has")
    expected = db.fetch_value("SELECT sum(boosted) FILTER (cluster = 2) / sum(boosted) FROM scored")
    assert observed == pytest.approx(expected)
    [(mean, n)] = db("SELECT mean, n FROM cluster_drift(wave, m) WHERE variable = 'x1'")
    assert [(pytest.approx(mean), n)] == db("SELECT weighted_avg(x1, w), count(x1) FROM wave")
    assert db("SELECT DISTINCT weights FROM cluster_drift('SELECT * EXCLUDE (w) FROM wave', m)") == [(None,)]


@pytest.mark.parametrize(("method", "variable"), [("kmeans", "(distances)"), ("gmm", "(log-likelihoods)")])
def test_lost_structure_changes_only_the_scores(db, method, variable):
    db.create_table("fitted", generate_latent(1000, 6, 0, spread=2.0)[0])
    values, rng = generate_latent(500, 6, 1, spread=2.0)
    db.create_table("wave", rng.permuted(values, axis=0))
    db(f"CREATE TABLE m AS FROM cluster_fit(fitted, 4, method := '{method}', nstart := 2)")
    assert find_drift(db).keys() - {"(cluster shares)"} == {variable}


def test_groups_are_compared_separately_and_an_unseen_group_has_drifted(db):
    fit_survey(db, "by := 'g'")
    db("CREATE TABLE u AS SELECT * REPLACE (if(g = 'south', spend * 100, spend) AS spend) FROM wave")
    db("UPDATE u SET g = 'east' WHERE u < 0.01; ALTER TABLE u RENAME g TO area")
    query = "SELECT area, variable FROM cluster_drift(u, m, by := 'area') WHERE drifted AND test IN ('units', 'group')"
    assert db(query) == [("east", "(group)"), ("south", "spend")]
    db.assert_query_error("FROM cluster_drift(u, m)", "cluster_drift: the model's groups are by g")
    db.assert_query_error("FROM cluster_drift('FROM wave LIMIT 0', m)", "cluster_drift: the source has no rows")


def test_missing_values_that_leave_rows_unassigned_name_their_column(db):
    fit_survey(db, "missing := 'drop'")
    drifted = find_drift(db, "SELECT * REPLACE (NULL AS x2) FROM wave")
    assert list(drifted) == ["x2", "(unassigned rows)"]
    assert "lack x2" in drifted["(unassigned rows)"][1]


def test_value_outside_the_logarithm_is_reported(db):
    fit_survey(db, "transform := 'log'")
    drifted = find_drift(db, "SELECT * REPLACE (if(u < 0.01, -5, spend) AS spend) FROM wave")
    assert drifted["spend"][0] == "unreadable"


def test_model_and_result_are_independent_of_row_order_threads_and_memory_limit(db, tmp_path):
    create_survey(db, "t", 70_000, 0)
    fit = f"FROM cluster_fit(t, 3, {SURVEY_COLUMNS}, weights := 'w', nstart := 1)"
    drift = (
        "FROM cluster_drift('SELECT * REPLACE (spend * 3 AS spend, if(u < 0.1, u::TEXT, brand) AS brand) FROM t', m)"
    )
    db(f"CREATE TABLE m AS {fit}")
    expected = db(drift)
    db("CREATE OR REPLACE TABLE t AS FROM t ORDER BY u; SET threads = 1")
    assert db(fit) == db("FROM m")
    db(f"SET temp_directory = '{tmp_path}/spill'; SET memory_limit = '100MB'")
    assert db(drift) == expected


def test_reference_is_stored_once_and_does_not_grow_with_the_rows(db):
    create_survey(db, "t", 10_000, 0)
    specs = db.fetch_column(f"SELECT spec FROM cluster_fit(t, 3, {SURVEY_COLUMNS}) WHERE format = 2 ORDER BY cluster")
    assert ["reference" in json.loads(spec) for spec in specs] == [True, False, False]
    assert len(specs[0]) - len(specs[1]) < 2000


def test_typing_tool_is_compared_on_its_questions(db):
    fit_survey(db, "weights := 'w', missing := 'drop'")
    db("CREATE TABLE segments AS SELECT * REPLACE (10 * cluster AS cluster) FROM cluster_predict(fitted, m)")
    db("CREATE TABLE tool AS FROM cluster_typing(segments, questions := 4, include := ['x1', 'brand'])")
    variables = db.fetch_column("SELECT variable FROM cluster_drift(wave, tool) WHERE NOT drifted")
    questions = db.fetch_value("SELECT questions FROM tool LIMIT 1")
    assert set(variables) == {*questions, "(cluster shares)", "(unassigned rows)"}
    assert not find_drift(db, "FROM fitted", "tool")
    drifted = find_drift(db, "SELECT * REPLACE (x1 + 2 AS x1) FROM wave", "tool")
    assert drifted["x1"][0] == "range"
    assert drifted["(cluster shares)"][1].split()[1] in ("10", "20", "30", "40")


@pytest.mark.parametrize("prefix", FIT_PREFIXES, ids=lambda prefix: str(Path(prefix).relative_to(STORED_DIRECTORY)))
def test_fitted_rows_of_a_released_model_have_not_drifted(db, prefix):
    assert not find_drift(db, f"FROM '{prefix}_labels.parquet'", f"'{prefix}_model.parquet'")


@pytest.mark.parametrize("fit", ["0.6.0/groups", "0.6.0/gower", "0.7.0/mahalanobis", "0.7.0/gmm", "0.7.0/survey"])
def test_released_model_is_compared_by_its_scaling(db, fit):
    labels, model = (f"'{STORED_DIRECTORY / fit}_{name}.parquet'" for name in ("labels", "model"))
    assert list(find_drifted_columns(db, f"SELECT * REPLACE (spend * 100 AS spend) FROM {labels}", model)) == ["spend"]
    scores = f"FROM cluster_drift({labels}, {model}) WHERE variable IN ('(distances)', '(log-likelihoods)')"
    assert db(f"SELECT DISTINCT drifted, statistic {scores}") == [(None, None)]
