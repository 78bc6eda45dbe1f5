"""A source is read once, without a copy, and its rows are returned unchanged."""

import duckdb
import pandas as pd
import pytest

from duckclust.bridge import jobs

ROWS_QUERY = "SELECT unnest([9, 0, 1]) x"
EXPECTED_LABELS = [2, 1, 1]


@pytest.mark.parametrize(
    ("setup", "source"),
    [
        (f"CREATE TABLE t AS {ROWS_QUERY}", "t"),
        (f"CREATE TEMP TABLE t AS {ROWS_QUERY}", "'T'"),
        (f"CREATE VIEW v AS {ROWS_QUERY}", "v"),
        (f"CREATE SCHEMA s; CREATE TABLE s.t AS {ROWS_QUERY}", "s.t"),
        (f'CREATE TABLE "it\'s; a ""table""" AS {ROWS_QUERY}', '\'"it\'\'s; a ""table"""\''),
        (f'CREATE TABLE "wave (2)" AS {ROWS_QUERY}', '"wave (2)"'),
        (f"CREATE TABLE from_2020 AS {ROWS_QUERY}", "from_2020"),
        (f"BEGIN; CREATE TABLE t AS {ROWS_QUERY}", "t"),
        ("SELECT 1", f"'{ROWS_QUERY};'"),
        ("SELECT 1", f"'-- a note\n /* another */ ({ROWS_QUERY})'"),
        ("SELECT 1", "'VALUES (9), (0), (1)'"),
    ],
)
def test_tables_views_and_queries_are_sources(db, setup, source):
    db(setup)
    assert db.fetch_column(f"SELECT cluster FROM kmeans({source}, 2)") == EXPECTED_LABELS


@pytest.mark.parametrize(
    "name",
    ['"wave 1.2"', '"v1.2"', '"with gaps"', '"from 2020"', '"select customers"', '"values survey"',
     '"pivot data"', '"no. 3"', '"a""b"', 's."wave 1.2"', '"my schema".t', """'s."a/b.csv"'"""],
)  # fmt: skip
def test_quoted_table_names_resolve(db, name):
    table = name.strip("'")
    db(f'CREATE SCHEMA s; CREATE SCHEMA "my schema"; CREATE TABLE {table} AS {ROWS_QUERY}')
    assert db.fetch_column(f"SELECT cluster FROM kmeans({name}, 2)") == EXPECTED_LABELS


def test_a_quoted_table_argument_resolves(db):
    db(f'CREATE TABLE t AS {ROWS_QUERY}; CREATE TABLE "model 1.2" AS FROM cluster_fit(t, 2)')
    assert db.fetch_column('SELECT cluster FROM cluster_predict(t, "model 1.2")') == EXPECTED_LABELS


def test_ctes_and_data_frames_are_sources(db):
    assert db.fetch_column(f"WITH c AS ({ROWS_QUERY}) SELECT cluster FROM kmeans(c, k := 2)") == EXPECTED_LABELS
    frame = pd.DataFrame({"x": [9, 0, 1]})
    for name in ("frame", "'frame'"):
        rows = db.con.sql(f"FROM kmeans({name}, 2)").df()
        assert rows["cluster"].tolist() == EXPECTED_LABELS
        assert rows["x"].equals(frame["x"])


def test_paths_globs_and_readers_are_sources(db, tmp_path):
    directory = tmp_path / "v1.2.3.4 it's"
    directory.mkdir()
    (directory / "a.csv").write_text("x\n9\n0\n")
    (directory / "b.csv").write_text("x\n1\n")
    assert db("SELECT cluster FROM kmeans(?, 2)", f"{directory}/*.csv") == [(2,), (1,), (1,)]
    assert db("SELECT x FROM kmeans(?, 1)", f"{directory}/../{directory.name}/b.csv") == [(1,)]
    reader = "read_csv('" + str(directory).replace("'", "''") + "/a.csv', header = true)"
    assert db("SELECT x FROM kmeans(?, 1)", reader) == [(9,), (0,)]


def test_the_source_is_read_once(db):
    db("CREATE SEQUENCE s")
    assert db.fetch_column("SELECT x FROM kmeans('SELECT nextval(''s'') x FROM range(5)', 2)") == [1, 2, 3, 4, 5]
    assert db.fetch_value("SELECT nextval('s')") == 6


def test_every_column_type_is_returned_unchanged(db):
    db("""
        CREATE TYPE mood AS ENUM ('it''s', 'fine, (really)');
        CREATE TEMP TABLE t AS SELECT i::DOUBLE x, 'it''s'::mood m, uuid() u, 'é' COLLATE nocase "a ""b"", c",
            {'a': [i], 'b, c': 'x'} s, MAP {1: 2} p, '\\xFF'::BLOB b, DATE '2020-01-01' d, '{}'::JSON j,
            INTERVAL 1 DAY n, ['a'] l, 1.50::DECIMAL(30, 2) c, '101'::BIT bits, 1::VARIANT v
        FROM range(4) r(i)
    """)
    query = "SELECT * EXCLUDE (cluster, cluster_distance, cluster_settings) FROM kmeans(t, 2)"
    assert db(f"DESCRIBE {query}") == db("DESCRIBE FROM t")
    assert db(query) == db("FROM t")
    assert db.fetch_value("WITH s AS (FROM kmeans(t, 2)) SELECT count(silhouette) FROM silhouette(s)") == 4


@pytest.mark.parametrize("type_name", ["UHUGEINT", "HUGEINT", "UBIGINT", "UTINYINT", "FLOAT", "DECIMAL(9, 2)"])
def test_numeric_types_match_double(db, type_name):
    query = "SELECT cluster_distance FROM kmeans('SELECT x::{} x, x::INT y FROM ({})', 2, scale := 'none')"
    assert db(query.format(type_name, ROWS_QUERY)) == db(query.format("DOUBLE", ROWS_QUERY))


def test_the_largest_unsigned_integer_is_accepted(db):
    source = f"SELECT unnest(['0', '1', '{2**128 - 1}']::UHUGEINT[]) x"
    assert db("SELECT cluster FROM kmeans(?, 2)", source) == [(1,), (1,), (2,)]


def test_added_columns_replace_source_columns(db):
    names = db.fetch_column("SELECT column_name FROM (DESCRIBE FROM kmeans('SELECT 7 \"Cluster\", 1 x', 1))")
    assert names == ["x", "cluster", "cluster_distance", "cluster_settings"]


LARGE_SOURCES = {
    "table": "FROM a",
    "union": "FROM a WHERE i < 150000 UNION ALL FROM a WHERE i >= 150000",
    "sorted": "FROM (FROM a ORDER BY hash(i)) ORDER BY i",
    "filtered": "FROM a WHERE i % 7 < 3",
    "another fit": "SELECT i, x FROM clara(a, 3, columns := ['x'])",
}


@pytest.mark.parametrize("source", LARGE_SOURCES.values(), ids=LARGE_SOURCES)
def test_many_batches_stay_in_order(db, source):
    db("CREATE TABLE a AS SELECT i, (i % 3 = 0)::INT * 9 + i % 2 x FROM range(400000) r(i)")
    rows = db.con.sql(f"WITH s AS ({source}) FROM kmeans(s, 2, columns := ['x'])").fetchnumpy()
    assert (rows["i"][1:] > rows["i"][:-1]).all()
    assert (rows["cluster"] == 1 + (rows["i"] % 3 == 0)).all()


@pytest.mark.parametrize(
    "source",
    [
        "SELECT i, sum(i) OVER (PARTITION BY i // 30) x FROM range(140000) r(i)",
        "SELECT i, unnest(range(if(i % 2048 = 0, 9, 1))) x FROM (SELECT DISTINCT i FROM range(9000) r(i))",
    ],
)
def test_unordered_sources_in_uneven_batches_match_a_table(db, source):
    db(f"SET threads = 4; CREATE TABLE a AS {source}")
    query = "SELECT i, x, cluster_distance FROM kmeans(?, 2, columns := ['x']) ORDER BY ALL"
    assert db(query, source) == db(query, "a")


@pytest.mark.parametrize(
    "setting",
    [
        "preserve_insertion_order = false",
        "preserve_insertion_order = false; SET default_order = 'desc'",
        "arrow_output_version = '1.5'; SET produce_arrow_string_view = true",
        "threads = 1",
        "threads = 7",
        "arrow_large_buffer_size = true",
    ],
)
def test_settings_do_not_misalign_rows_and_results(db, setting):
    db("CREATE TABLE a AS SELECT i, i % 3 // 2 * 9 + i % 2 x, 'g' || i % 5 g FROM range(300000) r(i)")
    db(f"SET {setting}")
    fit = "kmeans(a, 2, columns := ['x'], by := 'g')"
    assert db(f"SELECT count(*), bool_and(cluster = 1 + i % 3 // 2) FROM {fit}") == [(300000, True)]


def test_outer_clauses_do_not_change_the_fit(db):
    fit = "kmeans(penguins, 3, columns := '_mm$')"
    db(f"CREATE TABLE expected AS FROM {fit}")
    for clause in ("WHERE year = 2008 AND cluster > 1", "LIMIT 5", "SEMI JOIN (SELECT 'Dream' island) USING (island)"):
        query = "FROM (SELECT body_mass_g, cluster_distance FROM {} " + clause + ") ORDER BY ALL"
        assert db(query.format(fit)) == db(query.format("expected"))


OUTER_QUERIES = [
    "FROM {0} WHERE i % 9 = 4 AND cluster > 1",
    "FROM {0} SEMI JOIN (SELECT 7000 i) USING (i)",
    "FROM {0} LIMIT 5",
    "FROM {0} LIMIT 4096 OFFSET 100",
    "FROM {0} WHERE cluster = 2 LIMIT 7",
    "FROM {0} ORDER BY x LIMIT 5",
    "FROM {0} UNION ALL FROM {0} LIMIT 5",
    "SELECT count(*) FROM (SELECT DISTINCT cluster FROM {0} LIMIT 2)",
    "SELECT count(*) FROM {0} JOIN (SELECT i FROM a WHERE x > 9 + random()) USING (i)",
    "SELECT EXISTS (FROM {0}), (SELECT cluster FROM {0} LIMIT 1)",
    "WITH f AS MATERIALIZED (FROM {0}) SELECT count(*) FROM a WHERE EXISTS (FROM f WHERE f.i = a.i + cluster)",
    "SELECT count(silhouette) FROM silhouette($$FROM {0} LIMIT 3000$$)",
]


@pytest.mark.parametrize("fit", ["kmeans(a, 3, columns := ['x'])", "cluster_predict(a, m)"])
def test_outer_clauses_on_many_batches_match_a_table(db, fit):
    db("CREATE TABLE a AS SELECT i, sin(i) x FROM range(15000) r(i)")
    db(f"CREATE TABLE m AS FROM cluster_fit(a, 3, columns := ['x']); CREATE TABLE expected AS FROM {fit}")
    for query in OUTER_QUERIES:
        assert db(query.format(fit)) == db(query.format("expected")), query
    assert str(db.con.sql(f"FROM {fit}")) == str(db.con.sql("FROM expected"))


def test_a_prepared_statement_sees_new_rows(db):
    db(f"CREATE TABLE t AS {ROWS_QUERY}; PREPARE q AS SELECT count(cluster) FROM kmeans(t, 2)")
    assert db.fetch_value("EXECUTE q") == 3
    db("INSERT INTO t VALUES (4)")
    assert db.fetch_value("EXECUTE q") == 4


def test_a_function_reads_its_own_output_from_a_cte(db):
    query = f"WITH a AS (FROM kmeans('{ROWS_QUERY}', 3)) SELECT cluster FROM kmeans(a, 2)"
    assert db.fetch_column(query) == EXPECTED_LABELS


def test_a_call_can_be_joined_with_itself(db):
    query = f"WITH a AS NOT MATERIALIZED (FROM kmeans('{ROWS_QUERY}', 2)) FROM a JOIN a b USING (x)"
    assert len(db(query)) == 3


def test_unused_columns_are_not_computed(db):
    db("CREATE VIEW v AS SELECT i x, if(i < 0, 0, error('scanned'))::INT y FROM range(9) r(i)")
    assert db.fetch_value("SELECT count(*) FROM dist(v, columns := ['x'])") == 36
    assert db.fetch_value("SELECT max(cluster) FROM kmeans(v, 2, columns := ['x'])") == 2


@pytest.mark.parametrize("call", ["kmeans(c, 1)", "dist(c)"])
def test_a_correlated_source_is_a_binder_error(db, call):
    with pytest.raises(duckdb.BinderException):
        db(f"FROM range(3) r(i), (WITH c AS (SELECT i + j x FROM range(2) s(j)) FROM {call})")


@pytest.mark.parametrize("statement", ["DESCRIBE", "EXPLAIN"])
def test_describe_and_explain_do_not_open_a_job(db, monkeypatch, statement):
    monkeypatch.setattr(jobs, "add_job", lambda job: pytest.fail("a job was opened"))
    assert db(f"{statement} FROM hclust('SELECT random() x FROM range(1000000000)', 3)")
