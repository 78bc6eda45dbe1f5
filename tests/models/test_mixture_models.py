"""Stored mixtures on new rows, and the estimates of every kind of model."""

import numpy as np
import pytest

from helpers import generate_blobs, is_close

POSTERIOR_COLUMNS = "cluster, cluster_probability, cluster_membership, cluster_loglik"
SURVEY_ARGUMENTS = "nstart := 2, columns := 'brand..spend', ordinal := ['visits']"


@pytest.fixture
def survey(db):
    rng = np.random.default_rng(0)
    segments = (rng.random(200) < 0.35).astype(int)

    def draw_answers(levels):
        return np.array(levels)[np.minimum(segments + rng.integers(len(levels) - 1, size=200), len(levels) - 1)]

    db.create_table(
        "survey",
        np.empty((200, 0)),
        brand=draw_answers(["Acme", "Bolt", "O'Crux"]),
        opinion=draw_answers(["Disagree", "Neutral", "Agree"]),
        owns=rng.random(200) < 0.2 + 0.6 * segments,
        drinks=draw_answers(["Tea", "Tea;Juice", "Coffee;Juice", "Coffee"]),
        visits=draw_answers([1, 2, 5, 10]),
        size=draw_answers(["S", "M", "L"]),
        spend=np.expm1(rng.normal(3 + segments, 0.3)),
        region=np.where(np.arange(200) < 2, "tiny", "large"),
    )
    db("ALTER TABLE survey ALTER size TYPE ENUM('S', 'M', 'L')")


def assert_sql_matches_prediction(db, source):
    expression = db.fetch_value("FROM cluster_sql(m)")
    assert db(f"SELECT {expression} FROM {source}") == db(f"SELECT cluster FROM cluster_predict({source}, m)")


def fetch_estimates(db, variable, parameter):
    query = "SELECT level, value FROM cluster_parameters(m) WHERE cluster = 1 AND variable = ? AND parameter = ?"
    return dict(db(query, variable, parameter))


@pytest.mark.parametrize("method", ["gmm", "latent_class"])
def test_survey_columns_agree_with_the_fit_when_a_group_has_fewer_classes(db, survey, method, tmp_path):
    arguments = f"{SURVEY_ARGUMENTS}, by := 'region'"
    db(f"COPY (FROM cluster_fit(survey, 3, method := '{method}', {arguments})) TO '{tmp_path}/m.parquet'")
    db(f"CREATE TABLE m AS FROM '{tmp_path}/m.parquet'")
    assert db.fetch_value("SELECT count(*) FROM m") < 6
    expected = db(f"SELECT {POSTERIOR_COLUMNS}, cluster_settings FROM {method}(survey, 3, {arguments})")
    assert is_close(db(f"SELECT {POSTERIOR_COLUMNS}, cluster_settings FROM cluster_predict(survey, m)"), expected)
    assert_sql_matches_prediction(db, "survey")
    totals = db("SELECT region, sum(value) FROM cluster_parameters(m) WHERE parameter = 'proportion' GROUP BY ALL")
    assert dict(totals) == pytest.approx({"large": 1, "tiny": 1})


def test_unseen_levels_are_marginalized(db, survey):
    db(f"CREATE TABLE m AS FROM cluster_fit(survey, 2, method := 'latent_class', {SURVEY_ARGUMENTS})")
    db("CREATE TABLE unseen AS SELECT * REPLACE ('Dart' AS brand, 'Strongly agree' AS opinion) FROM survey")
    db("CREATE TABLE blank AS SELECT * REPLACE (NULL::TEXT AS brand, NULL::TEXT AS opinion) FROM survey")
    query = f"SELECT {POSTERIOR_COLUMNS} FROM cluster_predict({{}}, m)"
    assert db(query.format("unseen")) == db(query.format("blank"))
    assert_sql_matches_prediction(db, "unseen")


def test_output_columns_depend_on_the_kind_of_model(db):
    db.create_table("t", generate_blobs(150, spread=6)[0])
    db("CREATE TABLE m AS FROM cluster_fit(t, method := 'gmm', covariance := 'diag', nstart := 2)")
    db("CREATE TABLE centroids AS FROM cluster_fit(t, 3)")
    assert db("SELECT cluster, cluster_converged FROM m") == [(1, True), (2, True), (3, True)]
    for model, columns in {"m": POSTERIOR_COLUMNS, "centroids": "cluster, cluster_distance"}.items():
        names = db.con.sql(f"FROM cluster_predict(t, {model})").columns[4:]
        assert ", ".join(names) == f"{columns}, cluster_name, cluster_settings"
    blank_row = "'SELECT NULL::DOUBLE AS x1, x1 AS x2, x1 AS x3, x1 AS x4'"
    assert db(f"SELECT {POSTERIOR_COLUMNS} FROM cluster_predict({blank_row}, m)") == [(None,) * 4]
    db.assert_query_error(
        "FROM cluster_predict(t, 'SELECT * EXCLUDE (cluster_converged) FROM m')", "cluster_converged is gone"
    )
    db.assert_query_error("FROM kmeans(t, init := m)", "no centroids")
    db.assert_query_error("FROM cluster_fit(t, method := 'hclust')", "k is missing", "'hclust'")


def test_gaussian_estimates_are_the_membership_weighted_moments(db):
    rows = generate_blobs(300, width=2, k=2)[0] * [1, 100] + 7
    db.create_table("t", rows)
    db("CREATE TABLE m AS FROM cluster_fit(t, 2, method := 'gmm', covariance := 'full', nstart := 2)")
    weights = db.fetch_array("SELECT cluster_membership[1] FROM cluster_predict(t, m)")
    means, covariance = np.average(rows, 0, weights), np.cov(rows.T, aweights=weights, ddof=0)
    sds = np.sqrt(covariance.diagonal())
    expected = [weights.mean(), means[0], sds[0], means[1], sds[1], covariance[0, 1] / sds.prod()]
    actual = db.fetch_array("SELECT value FROM cluster_parameters(m) WHERE cluster = 1")
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose(db.fetch_value("SELECT map_values(center) FROM m WHERE cluster = 1"), means)


def test_estimates_have_the_labels_and_units_of_the_source(db, survey):
    arguments = f"{SURVEY_ARGUMENTS}, transform := {{'spend': 'log'}}"
    db(f"CREATE TABLE m AS FROM cluster_fit(survey, 1, method := 'latent_class', {arguments})")
    for name in ("brand", "opinion", "owns", "visits", "size"):
        shares = dict(db(f"SELECT {name}::TEXT, count(*) / 200 FROM survey GROUP BY ALL"))
        assert fetch_estimates(db, name, "probability") == pytest.approx(shares)
        assert db.fetch_value(f"SELECT center['{name}'] FROM m") is not None
    tea_share, log_mean, mean = db("SELECT avg(('Tea' IN drinks)::INT), avg(ln(1 + spend)), avg(spend) FROM survey")[0]
    assert fetch_estimates(db, "drinks", "probability")["Tea"] == pytest.approx(tea_share)
    assert fetch_estimates(db, "spend", "log_mean") == pytest.approx({None: log_mean})
    assert fetch_estimates(db, "spend", "mean") == pytest.approx({None: mean}, rel=0.02)


@pytest.mark.parametrize(("method", "parameter"), [("kmeans", "center"), ("gmm", "mean")])
def test_means_of_ordered_and_nominal_columns(db, survey, method, parameter):
    arguments = "columns := ['brand', 'size', 'spend'], ordinal := ['size']"
    db(f"CREATE TABLE m AS FROM cluster_fit(survey, 1, method := '{method}', {arguments})")
    share, size, spend = db("SELECT avg((brand = 'Acme')::INT), avg(enum_code(size) + 1), avg(spend) FROM survey")[0]
    assert fetch_estimates(db, "brand", parameter)["Acme"] == pytest.approx(share)
    assert fetch_estimates(db, "size", parameter) == pytest.approx({None: size})
    assert fetch_estimates(db, "spend", parameter) == pytest.approx({None: spend})


def test_medoid_estimates_name_its_level(db, survey):
    db("CREATE TABLE m AS FROM cluster_fit(survey, 2, method := 'pam', metric := 'gower', columns := 'brand..spend')")
    level = db.fetch_value("SELECT center['brand'] FROM m WHERE cluster = 1")
    assert fetch_estimates(db, "brand", "center") == {level: 1}


@pytest.mark.parametrize("method", ["gmm", "latent_class"])
def test_silhouette_and_stability_take_a_mixture(db, method):
    db.create_table("t", generate_blobs(120, spread=8)[0])
    db(f"CREATE TABLE s AS FROM {method}(t, 3, nstart := 2)")
    assert db.fetch_value("SELECT avg(silhouette) FROM silhouette(s)") > 0.6
    assert db.fetch_value("SELECT min(jaccard) FROM cluster_stability(s, 3, resamples := 4)") > 0.9
