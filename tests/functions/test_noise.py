"""Noise in labelled rows: left out of every index, and listed apart in summaries."""

import numpy as np
import pytest

from duckclust.functions.catalog import METHODS
from duckclust.schema.settings import implies_noise

from helpers import is_close

FEATURES = "columns := '^x', scale := 'none'"


@pytest.fixture(autouse=True)
def create_segments(db):
    """`t` has three blobs and 15 outliers. `s` is its fit, `rows` has no settings, and `clustered` has no noise."""
    rng = np.random.default_rng(0)
    true_labels = np.repeat([1, 2, 3, 0], [80, 60, 40, 15])
    rows = np.array([[0, 0], [0, 0], [12, 0], [0, 12]])[true_labels] + rng.normal(size=(195, 2))
    rows[180:] = 40 * np.column_stack([np.cos(np.arange(15)), np.sin(np.arange(15))])
    weights = rng.uniform(0.5, 1.5, 195) * (np.arange(195) % 13 > 0)
    ages = true_labels * 10 + rng.normal(size=195)
    db.create_table("t", rows, id=np.arange(195), truth=true_labels, w=weights, age=ages)
    db(f"CREATE TABLE s AS FROM dbscan(t, 2.5, {FEATURES}, weights := 'w')")
    db("CREATE TABLE rows AS SELECT * EXCLUDE (cluster_settings) FROM s")
    db("CREATE TABLE clustered AS FROM s WHERE cluster > 0")
    assert db.fetch_value("SELECT bool_and(cluster = truth) FROM s")


def test_settings_imply_noise_for_exactly_the_methods_without_k():
    for method in METHODS:
        assert implies_noise(f"columns=x; check=0; method={method.name}") == (method.k_argument is None)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT id, silhouette, silhouette_neighbor FROM silhouette({}) WHERE silhouette IS NOT NULL",
        "FROM cluster_validity({}, nref := 3)",
        "SELECT * EXCLUDE (share) FROM cluster_summary({}) WHERE NOT noise",
        "SELECT * EXCLUDE (noise_share) FROM cluster_compare({}, b := 'truth')",
        "SELECT cluster, n, center, accuracy FROM cluster_typing({})",
        "SELECT letter[1], letter[3], letters[1], letters[2], letters[3] FROM cluster_crosstab({}, columns := 'age')",
        "FROM cluster_stability({}, method := 'kmeans', resamples := 3)",
    ],
)
def test_result_equals_that_without_the_noise_rows(db, query):
    expected = db(query.format("clustered"))
    assert expected and is_close(db(query.format("s")), expected)


def test_silhouette_scales_by_all_rows(db):
    db("CREATE TABLE z AS FROM dbscan(t, 0.3, columns := '^x')")
    scaled = "SELECT id, cluster, x1 / stddev(x1) OVER () x1, x2 / stddev(x2) OVER () x2 FROM z QUALIFY cluster > 0"
    expected = db(f"SELECT id, silhouette FROM silhouette('{scaled}', {FEATURES}) ORDER BY id")
    assert is_close(db("SELECT id, silhouette FROM silhouette(z) WHERE cluster > 0 ORDER BY id"), expected)


@pytest.mark.parametrize("arguments", ["", ", sample := 50"])
def test_noise_has_no_silhouette_and_is_no_neighbor(db, arguments):
    assert db(f"""SELECT cluster = 0, count(silhouette), count(silhouette_neighbor), min(silhouette_neighbor)
        FROM silhouette(s{arguments}) GROUP BY ALL ORDER BY ALL""") == [(False, 180, 180, 1), (True, 0, 0, None)]


def test_summary_lists_noise_with_only_its_size(db):
    shares = db.fetch_column("SELECT sum(w) / (SELECT sum(w) FROM s) FROM s GROUP BY cluster ORDER BY cluster")
    assert is_close(db.fetch_column("SELECT share FROM cluster_summary(s)"), shares)
    assert db("SELECT * EXCLUDE (share) FROM cluster_summary(s) WHERE noise") == [(0, 15, *[None] * 7, True, True)]


def test_profile_flags_noise_and_counts_it_in_the_total(db):
    query = "SELECT * EXCLUDE (noise) FROM cluster_profile(s{})"
    assert db(query.format("")) == db(query.format(", noise := []"))
    assert db("SELECT DISTINCT cluster FROM cluster_profile(s) WHERE noise") == [(0,)]


def test_crosstab_gives_noise_no_letter(db):
    [(letter, letters, base)] = db("SELECT letter, letters, base FROM cluster_crosstab(s) WHERE variable = 'age'")
    assert letter == {0: None, 1: "A", 2: "B", 3: "C"}
    assert letters == {0: None, 1: "", 2: "A", 3: "AB"}
    assert base[0] == 14


def test_compare_reports_the_share_that_it_leaves_out(db):
    share = db.fetch_value("SELECT sum(w * (cluster = 0)::INT) / sum(w) FROM s")
    for arguments in ("b := 'truth'", "'truth', b := 'cluster'"):
        actual = db(f"SELECT ari, matching, noise_share FROM cluster_compare(s, {arguments})")
        assert is_close(actual, [(1.0, {1: 1, 2: 2, 3: 3}, share)])


def test_zero_is_an_ordinary_label_unless_settings_or_the_call_say_otherwise(db):
    for arguments in ("rows", "s, 'truth'", "s, noise := []"):
        assert db(f"SELECT count(silhouette), bool_or(noise) FROM cluster_summary({arguments})") == [(4, False)]
    assert db.fetch_column("SELECT cluster FROM cluster_typing(s, noise := [])") == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("expression", "label"),
    [
        ("cluster - 1", "-1"),
        ("cluster::DOUBLE", "0"),
        ("cluster::DECIMAL(4, 2)", "0"),
        ("cluster::VARCHAR", "0"),
        ("['other', 'a', 'b', 'c'][cluster + 1]", "'other'"),
    ],
)
def test_explicit_noise_label_of_any_type(db, expression, label):
    db(f"CREATE TABLE u AS SELECT x1, x2, {expression} AS cluster FROM rows")
    assert db(f"SELECT n FROM cluster_summary(u, noise := {label}) WHERE noise") == [(15,)]
    assert db.fetch_column(f"SELECT n FROM cluster_typing(u, noise := {label})") == [80, 60, 40]


def test_invalid_noise_label_is_rejected(db):
    db.assert_query_error("FROM silhouette(s, noise := [0, 1])", "must be one label")
    db.assert_query_error("FROM silhouette(s, noise := 'other')", "labels in cluster are numbers")


@pytest.mark.parametrize("cluster_count", [0, 1])
def test_fewer_than_two_clusters_give_nulls(db, cluster_count):
    db(f"CREATE TABLE u AS FROM s WHERE cluster <= {cluster_count}")
    assert db.fetch_value("SELECT count(silhouette) + count(silhouette_neighbor) FROM silhouette(u)") == 0
    assert db("SELECT value FROM cluster_validity(u, indices := ['silhouette', 'dunn'])") == [(None,)] * 2
    assert is_close(
        db("SELECT sum(share), count(silhouette), count(*) FROM cluster_summary(u)"), [(1.0, 0, cluster_count + 1)]
    )
    assert db.fetch_value("SELECT count(DISTINCT cluster) FROM cluster_profile(u)") == cluster_count + 1
    assert db("SELECT DISTINCT letter[0], letters[0] FROM cluster_crosstab(u)") == [(None, None)]
    assert db.fetch_value("SELECT ari FROM cluster_compare(u, b := 'truth')") == (1.0 if cluster_count else None)
    assert db("SELECT cluster, k FROM cluster_stability(u, resamples := 2)") == [(cluster_count or None, cluster_count)]
    db.assert_query_error("FROM cluster_typing(u)", "cluster besides noise")


def test_groups_with_no_one_or_several_clusters(db):
    db("CREATE TABLE u AS SELECT s.*, g FROM s, range(3) r(g) WHERE cluster <= g")
    query = "SELECT count({}) FROM {}(u, by := 'g'{}) {} GROUP BY g ORDER BY g"
    for value, name, arguments, where, expected in [
        ("silhouette", "silhouette", "", "", [0, 0, 140]),
        ("value", "cluster_validity", ", indices := 'silhouette'", "", [0, 0, 1]),
        ("diameter", "cluster_summary", "", "", [0, 1, 2]),
        ("letter[g]", "cluster_crosstab", "", "WHERE variable = 'age'", [0, 1, 1]),
        ("ari", "cluster_compare", ", b := 'truth'", "", [0, 1, 1]),
        ("jaccard", "cluster_stability", ", resamples := 2", "", [0, 1, 2]),
        ("n", "cluster_typing", "", "", [1, 2]),
    ]:
        assert db.fetch_column(query.format(value, name, arguments, where)) == expected, name


def test_transposed_labels(db):
    rng = np.random.default_rng(0)
    db.create_table("u", rng.normal(size=(60, 3))[:, [0, 0, 0, 2, 1, 1]] + 0.1 * rng.normal(size=(60, 6)))
    db("CREATE TABLE labels AS FROM dbscan(u, 3, min_points := 2, transpose := true)")
    arguments = "u, transpose := true, labels := labels"
    expected = [(1, True, 2)] * 3 + [(0, None, None)] + [(2, True, 1)] * 2
    assert db(f"SELECT cluster, silhouette > 0.5, silhouette_neighbor FROM silhouette({arguments})") == expected
    assert db(f"SELECT n, noise FROM cluster_summary({arguments})") == [(1, True), (3, False), (2, False)]
    assert db.fetch_value(f"SELECT value FROM cluster_validity({arguments}, indices := 'explained')") > 0.95


def test_noise_is_excluded_from_every_partition_of_a_large_table(db):
    rng, row_count = np.random.default_rng(0), 60_000
    labels, weights = rng.integers(-1, 3, row_count), rng.integers(3, size=row_count)
    db.create_table("u", rng.normal(size=(row_count, 2)), id=np.arange(row_count), cluster=labels, w=weights)
    query = f"SELECT silhouette FROM silhouette({{}}, {FEATURES}, weights := 'w', metric := 'sqeuclidean')"
    actual = db.fetch_array(query.format("'FROM u WHERE w > 0 OR id < 99', noise := -1"))
    expected = db.fetch_array(query.format("'FROM u WHERE (w > 0 OR id < 99) AND cluster >= 0'"))
    assert np.allclose(actual[~np.isnan(actual)], expected)
