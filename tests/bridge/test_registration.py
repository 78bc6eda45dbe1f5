import gc
import threading

import duckdb
import pytest

import duckclust

from helpers import run_python

QUERY = "SELECT list(cluster) FROM kmeans('SELECT unnest([0, 1, 9]) x', 2)"


def can_run_kmeans(con):
    return con.execute(QUERY).fetchall() == [([1, 1, 2],)]


def test_connect_takes_duckdbs_arguments():
    con = duckclust.connect(":memory:", config={"threads": 1})
    assert can_run_kmeans(con)
    assert con.execute("SELECT current_setting('threads')").fetchall() == [(1,)]


def test_registration_is_idempotent():
    con = duckdb.connect()
    assert can_run_kmeans(duckclust.register(duckclust.register(con)))


def test_register_uses_the_default_connection():
    process = run_python(f"""
        import duckdb, duckclust
        duckclust.register()
        print(duckdb.sql({QUERY!r}).fetchall())
    """)
    assert process.stdout.splitlines()[-1] == "[([1, 1, 2],)]", process.stderr


def test_cursors_that_are_opened_after_registration_have_the_functions():
    con = duckdb.connect()
    earlier_cursor = con.cursor()
    duckclust.register(con)
    assert can_run_kmeans(con.cursor().cursor()) and can_run_kmeans(con.duplicate())
    with pytest.raises(duckdb.CatalogException):
        can_run_kmeans(earlier_cursor)
    assert can_run_kmeans(duckclust.register(earlier_cursor))
    assert con.execute("SELECT count(*) FROM duckdb_functions() WHERE database_name = 'memory'").fetchall() == [(0,)]


def test_a_database_file_is_not_modified(tmp_path):
    path = tmp_path / "survey.duckdb"
    with duckdb.connect(path) as con:
        con.execute("CREATE TABLE t AS SELECT unnest([0, 1, 9]) x").fetchall()
    original_bytes = path.read_bytes()
    for read_only in (True, False):
        with duckclust.connect(path, read_only=read_only) as con:
            assert con.sql("SELECT max(cluster) FROM pam(t, 2)").fetchall() == [(2,)]
        assert path.read_bytes() == original_bytes
    assert list(tmp_path.iterdir()) == [path]


def test_functions_outlive_the_connection_that_registered_them():
    first = duckclust.connect(":memory:outlive")
    second = duckclust.register(duckdb.connect(":memory:outlive"))
    first.close()
    del first
    gc.collect()
    assert can_run_kmeans(second)


def test_registration_is_thread_safe():
    con, results = duckdb.connect(), []
    cursors = [con.cursor() for _ in range(6)]
    threads = [
        threading.Thread(target=lambda c=c: results.append(can_run_kmeans(duckclust.register(c)))) for c in cursors
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [True] * 6


def test_registration_preserves_an_open_transaction():
    con = duckdb.connect()
    con.execute("CREATE TABLE t (x INT); BEGIN; INSERT INTO t VALUES (abs(1))").fetchall()
    assert can_run_kmeans(duckclust.register(con))
    con.execute("COMMIT").fetchall()
    assert con.execute("FROM t").fetchall() == [(1,)]
    assert can_run_kmeans(con)


def test_registration_succeeds_after_a_rollback():
    con = duckdb.connect()
    con.execute("BEGIN").fetchall()
    duckclust.register(con)
    con.execute("ROLLBACK").fetchall()
    assert can_run_kmeans(duckclust.register(con))


def test_registration_succeeds_after_an_unfetched_result():
    con = duckdb.connect()
    con.execute("CREATE TABLE t AS FROM range(3)")
    assert can_run_kmeans(duckclust.register(con))
    assert con.execute("SELECT count(*) FROM t").fetchall() == [(3,)]
