import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform

from helpers import generate_blobs

ROWS = generate_blobs(12, 3)[0]
MATRIX = squareform(pdist(ROWS))
NAMES = [f"x{j + 1}" for j in range(12)]
FIT_QUERY = (
    "SELECT name, cluster, cluster_distance FROM pam({}, 3, metric := 'precomputed', id := 'name') ORDER BY name"
)


def test_a_distance_matrix_matches_clustering_the_features(db):
    db.create_table("t", ROWS)
    db.create_table("d", MATRIX)
    actual = db.fetch_array("SELECT cluster_distance FROM pam(d, 3, metric := 'precomputed')")
    assert actual == pytest.approx(db.fetch_array("SELECT cluster_distance FROM pam(t, 3, scale := 'none')"))


def test_rows_are_matched_by_name_and_one_triangle_is_enough(db):
    db.create_table("d", MATRIX, name=NAMES)
    db.create_table("lower", np.where(np.tri(12, k=-1), MATRIX, np.nan), name=NAMES)
    db.create_table("upper", np.where(np.tri(12, k=-1), np.nan, MATRIX), name=NAMES)
    for source in ("'FROM d ORDER BY hash(name)'", "lower", "upper"):
        assert db(FIT_QUERY.format(source)) == db(FIT_QUERY.format("d"))
    query_without_id = "SELECT cluster_distance FROM pam({}, 3, metric := 'precomputed')"
    assert db(query_without_id.format("lower")) == db(query_without_id.format("d"))


def test_silhouette_inherits_the_precomputed_metric(db):
    db.create_table("d", MATRIX, name=NAMES)
    db("CREATE TABLE s AS FROM hclust('FROM d ORDER BY name', 3, metric := 'precomputed', id := 'name')")
    assert db.fetch_value("SELECT min(silhouette) FROM silhouette(s)") > -1


def test_identical_rows_are_merged(db):
    db.create_table("d", squareform(pdist(ROWS[[0, 0, 1]])))
    db.assert_query_error("FROM pam(d, 3, metric := 'precomputed')", "only 2 distinct")


@pytest.mark.parametrize(
    ("cell", "value", "message"),
    [((0, 1), 99, "between x1 and x2 differs"), ((2, 2), 1, "diagonal"), ((0, 1), -1, "negative")],
)
def test_invalid_entries_are_reported(db, cell, value, message):
    matrix = MATRIX.copy()
    matrix[cell] = value
    db.create_table("d", matrix, name=NAMES)
    db.assert_query_error(FIT_QUERY.format("d"), message)


def test_shape_and_names_are_checked(db):
    db.create_table("d", MATRIX, name=NAMES)
    db.assert_query_error("FROM pam('FROM d LIMIT 5', 2, metric := 'precomputed')", "square.*5 rows and 12")
    db.assert_query_error(FIT_QUERY.format("'SELECT * EXCLUDE (x3) FROM d'"), "row named x3")
    db.assert_query_error(FIT_QUERY.format("'FROM d UNION ALL FROM d'"), "two rows")


@pytest.mark.parametrize("source", ["d", "'FROM d ORDER BY hash(name)'"])
def test_a_distance_table_requires_an_explicit_metric(db, source):
    db.create_table("d", MATRIX, name=NAMES)
    db.assert_query_error(f"FROM hclust({source}, 2)", "precomputed")
    assert db(f"FROM hclust({source}, 2, metric := 'euclidean')")


def test_names_match_without_surrounding_spaces(db):
    db.create_table("d", MATRIX, name=NAMES)
    db.create_table("padded", MATRIX, name=[f" {name} " for name in NAMES])
    assert [row[1:] for row in db(FIT_QUERY.format("padded"))] == [row[1:] for row in db(FIT_QUERY.format("d"))]


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_float32_rounding_is_accepted(db, unit):
    noise = np.random.default_rng(0).normal(0, 2e-7, MATRIX.shape)
    db.create_table("d", MATRIX * unit)
    db.create_table("rounded", (MATRIX * (1 + noise) + noise) * unit)
    query = "SELECT cluster FROM hclust({}, 3, metric := 'precomputed')"
    assert db(query.format("rounded")) == db(query.format("d"))
    db.assert_query_error("FROM hclust(rounded, 3)", "precomputed")


def test_a_negative_rounding_error_is_zero(db):
    db.create_table("d", [[0, -2.2e-16, 0.9], [-2.2e-16, 0, 0.9], [0.9, 0.9, 0]])
    query = "SELECT distance FROM dist(d, metric := 'precomputed') ORDER BY a, b"
    assert db.fetch_column(query) == [0, 0.9, 0.9]


def test_an_outlier_does_not_hide_asymmetry(db):
    matrix = MATRIX.copy()
    matrix[3, 4] = matrix[4, 3] = 1e9
    matrix[0, 1] += 0.01
    db.create_table("d", matrix, name=NAMES)
    db.assert_query_error(FIT_QUERY.format("d"), "between x1 and x2 differs")
