"""A fit, `cluster_predict` and `cluster_sql` give the same labels on seeded random surveys."""

import numpy as np
import pytest

from duckclust.distances.catalog import CENTROID_METRICS, METRICS

from helpers import generate_answers

METRIC_METHOD_PAIRS = [
    *((metric, "pam") for metric in METRICS if metric != "precomputed"),
    *((metric, "kmeans") for metric in CENTROID_METRICS),
    *((metric, "clara") for metric in ("euclidean", "correlation", "gower")),  # It stores the same model as pam.
]

MIXTURE_FITS = [
    ("latent_class", "seed := 0"),
    *(("gmm", f"covariance := '{covariance}'") for covariance in ("full", "tied", "diag", "spherical")),
]


def create_survey(db, metric, seed):
    """Few columns and few levels make distances tie, and correlations of exactly ±1 common."""
    rng = np.random.default_rng(seed)
    shape = 120, 4 + seed % 3
    level_count = 2 if metric == "binary" else rng.choice([5, 11])
    is_continuous = seed % 4 == 1 and metric != "binary"
    rows = rng.integers(level_count, size=shape) + rng.normal(0, 0.1, shape) * is_continuous
    rows = np.where(rng.random(shape) < rng.choice([0.15, 0.35]), np.nan, np.abs(rows))
    weights = rng.choice([0.0, 0.5, 1.0, 3.0], len(rows))
    db.create_table("t", rows, w=weights, g=rng.integers(2, size=len(rows)))


def assert_labels_agree(db, method, k, arguments):
    db(f"CREATE OR REPLACE TABLE m AS FROM cluster_fit(t, {k}, method := '{method}', {arguments})")
    columns = "cluster, cluster_distance"
    if method in ("gmm", "latent_class"):
        memberships = ", ".join(f"cluster_membership[{cluster}]" for cluster in range(1, k + 2))
        columns = f"cluster, cluster_probability, cluster_loglik, {memberships}"
    expected = db.fetch_array(f"SELECT {columns} FROM {method}(t, {k}, {arguments})")
    predicted = db.fetch_array(f"SELECT {columns} FROM cluster_predict(t, m)")
    np.testing.assert_allclose(predicted, expected, atol=1e-9, err_msg=arguments)
    expression = db.fetch_value("SELECT sql FROM cluster_sql(m)")
    np.testing.assert_array_equal(db.fetch_array(f"SELECT {expression} FROM t"), expected[:, 0], arguments)


@pytest.mark.parametrize(("metric", "method"), METRIC_METHOD_PAIRS)
def test_fit_model_and_sql_agree(db, metric, method):
    for seed in range(6 if METRICS[metric].is_angular else 2):
        create_survey(db, metric, seed)
        arguments = f"columns := '^x', metric := '{metric}'"
        arguments += ", weights := 'w', by := 'g'" * (seed % 2 == 0)
        arguments += ", missing := 'mean'" * (metric == "mahalanobis")
        arguments += f", p := {3 + 97 * (seed % 2)}" * (metric == "minkowski")
        assert_labels_agree(db, method, 4 + seed % 5, arguments)


@pytest.mark.parametrize(("method", "method_arguments"), MIXTURE_FITS)
def test_mixture_fit_model_and_sql_agree(db, method, method_arguments):
    for seed, extra_arguments in enumerate(
        ["weights := 'w', by := 'g', transform := 'log'", "min_answered := 0.1", "ordinal := 'x1', missing := 'mean'"]
    ):
        create_survey(db, "euclidean", seed)
        assert_labels_agree(db, method, 3, f"columns := '^x', nstart := 2, {method_arguments}, {extra_arguments}")


def test_every_preprocessing_step_at_once_plans_in_bounded_memory(db):
    create_survey(db, "spearman", seed=0)
    arguments = "metric := 'spearman', row_scale := 'zscore', transform := 'log', missing := 'mean', ordinal := 'x1'"
    db("SET memory_limit = '500MB'")
    assert_labels_agree(db, "pam", 3, f"columns := '^x', by := 'g', {arguments}")


@pytest.mark.parametrize("metric", ["kendall", "abscorrelation"])
def test_zero_weight_rows_agree_where_medoids_are_at_distance_zero(db, metric):
    create_survey(db, metric, seed=18)
    db("INSERT INTO t SELECT * REPLACE (0 AS w) FROM t")
    arguments = f"columns := '^x', metric := '{metric}', weights := 'w', by := 'g'"
    assert_labels_agree(db, "pam", 8, arguments)


@pytest.mark.parametrize("missing_rate", [0.0, 0.1])
def test_minkowski_labels_agree_where_powers_underflow(db, missing_rate):
    rng = np.random.default_rng(0)
    rows = rng.normal(0, 1e-5, (60, 4))
    rows[0] = 30
    db.create_table("t", np.where(rng.random(rows.shape) < missing_rate, np.nan, rows))
    assert_labels_agree(db, "pam", 4, "metric := 'minkowski', p := 100, scale := 'none'")


@pytest.mark.parametrize(
    ("metric", "method"),
    [("euclidean", "kmeans"), ("manhattan", "kmeans"), ("cosine", "kmeans"), ("gower", "pam"), ("hamming", "clara")],
)
def test_labels_agree_with_a_transform_and_column_weights(db, metric, method):
    for seed, extra_arguments in enumerate(["transform := 'log', weights := 'w', by := 'g'", "transform := 'none'"]):
        create_survey(db, metric, seed)
        arguments = f"columns := 'x1..x4', metric := '{metric}', column_weights := {{'x1': 3, 'x3': 0.5}}"
        assert_labels_agree(db, method, 4, f"{arguments}, {extra_arguments}")


@pytest.mark.parametrize(
    "arguments",
    [
        "columns := '^x'",
        "columns := '^x', missing_values := [2, 99], by := 'g', min_answered := 0.7",
        "columns := '^x', missing_values := {'x2': [1]}, transform := 'log', missing := 'mean'",
        "columns := ['x1', 'warmth', 'brand', 'drinks'], levels := ['Cold', 'Mild', 'Warm'], min_answered := 0.75",
        "columns := ['x1', 'brand', 'drinks'], metric := 'manhattan', column_weights := {'brand': 2}",
        "columns := ['x1', 'brand', 'drinks'], metric := 'gower', missing := 'mean'",
    ],
)
def test_labels_agree_on_survey_columns(db, arguments):
    db.create_table("answers", generate_answers(150, 4, missing_fraction=0.1), i=np.arange(150))
    db("""CREATE TABLE t AS SELECT * REPLACE (if(i % 9 = 0, 99, x1) AS x1), i % 2 AS g,
            ['Cold', 'Mild', 'Warm', NULL][1 + i % 4] AS warmth, ['Acme', 'Bolt', 'Crux', NULL][1 + i % 7 % 4] AS brand,
            ['Tea;Juice', 'Tea', 'Coffee;Tea', 'Juice', NULL][1 + i % 5] AS drinks FROM answers""")
    assert_labels_agree(db, "pam" if "gower" in arguments else "kmeans", 4, arguments)
