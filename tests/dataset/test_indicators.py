"""A question's indicator columns count as one numeric column."""

import pytest

from helpers import is_close

COLUMNS = "columns := ['x', 'brand']"


@pytest.fixture(autouse=True)
def create_source(db):
    db("""CREATE TABLE t AS SELECT sin(i) AS x, i % 3 = 0 AS flag, if(i % 3 = 0, 'Acme', 'Bolt') AS pair,
            ['Acme', 'Bolt', 'Crux', 'Dyno'][1 + i % 4] AS brand FROM range(40) r(i)""")


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "maximum"])
@pytest.mark.parametrize("scale", ["zscore", "range", "none"])
def test_two_levels_give_the_distances_of_a_boolean(db, metric, scale):
    query = f"FROM dist(t, columns := ['x', '{{}}'], metric := '{metric}', scale := '{scale}')"
    assert is_close(db(query.format("pair")), db(query.format("flag")))


def test_a_question_has_the_variance_of_one_column(db):
    assert db.fetch_value("SELECT avg(distance ** 2) FROM dist(t, columns := ['brand'])") == pytest.approx(2)


def test_a_question_counts_once_for_min_answered(db):
    db("INSERT INTO t (x, brand) VALUES (0.5, NULL), (NULL, 'Acme')")
    for min_answered, expected_count in [(0.5, 42), (0.6, 40)]:
        query = f"SELECT count(cluster) FROM kmeans(t, 2, {COLUMNS}, min_answered := {min_answered})"
        assert db.fetch_value(query) == expected_count


def test_a_warm_start_matches_levels_by_name(db):
    db("CREATE TABLE m AS FROM cluster_fit(t, 4, columns := ['brand']); UPDATE t SET brand = 'Able' WHERE x > 0.98")
    query = "SELECT cluster FROM {} WHERE brand <> 'Able'"
    assert db(query.format("kmeans(t, init := m)")) == db(query.format("cluster_predict(t, m)"))


@pytest.mark.parametrize("argument", ["transpose := true", "row_scale := 'center'"])
def test_transpose_and_row_scale_reject_indicators(db, argument):
    db.assert_query_error(f"FROM kmeans(t, 2, {COLUMNS}, {argument})", "brand holds categories")


def test_center_holds_level_shares_and_scale_numbers(db):
    db("CREATE TABLE u AS SELECT brand, pair::ENUM('Acme', 'Bolt') AS size FROM t")
    center = db.fetch_value("SELECT center FROM cluster_fit(u, 1, columns := ['brand', 'size'], ordinal := 'size')")
    assert (center["brand=Crux"], center["size"]) == pytest.approx((0.25, 1.65))
