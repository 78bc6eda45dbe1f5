"""The bind-time checks of `engine` and `scheduler`. No test here reaches a cluster."""

import os
import socket

import psycopg
import pytest
from serving import Server

import duckclust
from duckclust.cli import report_flags

from helpers import Database, run_python

parametrize_by_function = pytest.mark.parametrize("function", ["cluster_fit", "choose_k"])


@pytest.fixture
def listener():
    """A loopback port that queues connections and never serves them."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield server


def format_address(server):
    return f"tcp://127.0.0.1:{server.getsockname()[1]}"


def assert_no_connection(listener):
    with pytest.raises(BlockingIOError):
        listener.accept()


@pytest.fixture(autouse=True)
def write_parquet_file(db, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    db("COPY penguins TO 'penguins.parquet'")


@parametrize_by_function
@pytest.mark.parametrize("source", ["penguins", "penguins.csv", "FROM penguins.parquet", "a.json"])
def test_other_sources_are_refused(db, function, source):
    db.assert_query_error(
        f"DESCRIBE FROM {function}('{source}', 3, engine := 'dask')", f"{function}: source is '{source}'", "COPY"
    )


@parametrize_by_function
@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [
        ("engine := 'spark'", "engine 'spark' is not known.*local, dask"),
        ("scheduler := 'localhost'", "scheduler is 'localhost', but must be a host and a port"),
        ("scheduler := 'tcp://127.0.0.1:99999'", "must be a host and a port"),
        ("scheduler := 8786", "must be a host and a port"),
        ("engine := 'local', scheduler := '127.0.0.1:8786'", "scheduler belongs to engine := 'dask'"),
        ("engine := 'dask', method := 'pam'", "pam.*clara"),
        ("engine := 'dask', by := 'species'", r"\bby\b"),
        ("engine := 'dask', columns := ['bill']", "no such column"),
    ],
)
def test_bad_arguments_fail_at_bind_time(db, function, arguments, pattern):
    db.assert_query_error(f"DESCRIBE FROM {function}('penguins.parquet', 3, {arguments})", f"{function}: ", pattern)


def test_blrt_is_refused(db):
    call = "choose_k('penguins.parquet', 3, method := 'gmm', indices := ['blrt'], engine := 'dask')"
    db.assert_query_error(f"DESCRIBE FROM {call}", "blrt", "bic")


def test_a_glob_without_files_is_refused(db):
    db.assert_query_error("DESCRIBE FROM cluster_fit('no/*.parquet', 3, engine := 'dask')", "no file matches")


@parametrize_by_function
def test_binding_gives_the_local_columns_and_does_not_connect(db, function, listener):
    expected = db(f"DESCRIBE FROM {function}(penguins, 3, engine := 'local')")
    assert db(f"DESCRIBE FROM {function}('*.parquet', 3, scheduler := '{format_address(listener)}')") == expected
    assert_no_connection(listener)


def test_binding_imports_neither_dask_nor_numba_and_reports_a_missing_dask():
    script = """
        import sys, duckdb, duckclust
        con, query = duckclust.connect(), "DESCRIBE FROM cluster_fit('penguins.parquet', 3, engine := 'dask')"
        con.sql(query).fetchall()
        assert not {"dask", "distributed", "numba"} & sys.modules.keys()
        sys.modules["dask"] = sys.modules["distributed"] = None
        for action in (lambda: con.sql(query), lambda: duckclust.dask.predict):
            try:
                action()
            except (duckdb.Error, ImportError) as error:
                print(str(error).splitlines()[0])
    """
    process = run_python(script)
    assert [line.endswith('pip install ".[dask]"') for line in process.stdout.splitlines()] == [True] * 2, process


def test_file_system_settings_apply():
    with duckclust.connect() as con:
        con.execute("SET disabled_filesystems = 'LocalFileSystem'")
        Database(con).assert_query_error("FROM cluster_fit('penguins.parquet', 3, engine := 'dask')", "disabled")


def create_stored_calls(con, listener):
    """Store views and a macro that use Dask, and return the queries that a locked database must refuse."""
    path, scheduler = os.path.abspath("penguins.parquet"), f"scheduler := '{format_address(listener)}'"
    con.execute(f"""
        CREATE VIEW model AS FROM cluster_fit('{path}', 3, engine := 'dask', {scheduler});
        CREATE VIEW indices AS FROM choose_k('{path}', 3, engine := 'dask');
        CREATE MACRO fit_on(address) AS TABLE FROM cluster_fit('{path}', 3, scheduler := address);
        CREATE TABLE penguins AS FROM '{path}';
    """)
    return [
        f"FROM cluster_fit('{path}', 3, engine := 'dask')",
        f"FROM cluster_fit(penguins, 3, engine := 'DASK', {scheduler})",
        f"FROM choose_k('{path}', 3, {scheduler})",
        "FROM model",
        "FROM indices",
        f"FROM fit_on('{format_address(listener)}')",
        "FROM cluster_predict(penguins, model)",
    ]


def test_dask_is_refused_without_external_access(listener, tmp_path):
    with duckclust.connect() as con:
        queries = create_stored_calls(con, listener)
        con.execute("PREPARE fit AS FROM model")
        # DuckDB itself can still read the file.
        con.execute(f"SET allowed_directories = ['{tmp_path}']; SET enable_external_access = false")
        for query in [*queries, "EXECUTE fit"]:
            Database(con).assert_query_error(query, "enable_external_access is false")
        assert len(con.execute("FROM cluster_fit(penguins, 3, engine := 'local')").fetchall()) == 3
    assert_no_connection(listener)


def test_the_server_refuses_dask(listener, tmp_path):
    with duckclust.connect(str(tmp_path / "shop.duckdb")) as con:
        queries = create_stored_calls(con, listener)
    with Server(tmp_path / "shop.duckdb") as server, server.connect() as client:
        for query in queries:
            with pytest.raises(psycopg.Error, match="enable_external_access is false"):
                client.execute(query)
    assert_no_connection(listener)


def test_the_report_has_no_engine_flags():
    assert not {"engine", "scheduler"} & set(report_flags.list_argument_names())
