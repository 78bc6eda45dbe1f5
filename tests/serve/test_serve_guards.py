"""Authentication, access restrictions and resource limits."""

import asyncio
import struct
import subprocess

import psycopg
import pytest
import trustme
from serving import PASSWORD, RawClient, Server, build_serve_command

from duckclust.cli.demo import PENGUINS
from duckclust.runtime.errors import ClusterError
from duckclust.runtime.quoting import quote_literal
from duckclust.serve.settings import Settings
from duckclust.serve.wire import _SingleUserProvider

from helpers import run_python, wait_until


def assert_rejected(client, sql, pattern, *parameters):
    with pytest.raises(psycopg.Error, match=pattern):
        client.execute(sql, parameters or None)
    assert client.execute("SELECT count(*) FROM kmeans(penguins, 2)").fetchall() == [(344,)]


@pytest.mark.parametrize(("user", "password"), [("duckclust", "wrong"), ("nobody", PASSWORD)])
def test_wrong_credentials_are_rejected(server, user, password):
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        server.connect(user=user, password=password)


def test_an_unknown_user_has_no_empty_password():
    provider = _SingleUserProvider("duckclust", PASSWORD)
    first, second = (asyncio.run(provider.get_password("nobody")) for _ in range(2))
    assert first and first != second


def test_defaults_are_loopback_and_scram(server):
    assert "@127.0.0.1:" in server.banner and PASSWORD not in server.banner
    server.connect(require_auth="scram-sha-256").close()


def test_password_is_generated_when_unset(database_path):
    with Server(database_path, "--user", "ana", password=None) as server:
        password = server.banner.split("Password: ")[1].split()[0]
        server.connect(user="ana", password=password).close()
        assert len(password) >= 32 and not server.accepts_login()


@pytest.mark.parametrize(
    "sql",
    [
        "CREATE TABLE t (x INT)",
        "CREATE TEMP TABLE t (x INT)",
        "DELETE FROM penguins",
        "WITH deleted AS (DELETE FROM penguins RETURNING *) FROM deleted",
        "WITH one AS (SELECT 1) DELETE FROM penguins",
        "EXPLAIN ANALYZE DELETE FROM penguins",
        "SELECT 1; DROP MACRO TABLE kmeans",
        "CREATE OR REPLACE TEMP MACRO kmeans(a, b) AS TABLE SELECT 1",
        "SELECT nextval('counter')",
        "ATTACH ':memory:' AS more",
        "COPY penguins TO '{directory}/out.csv'",
        "EXPORT DATABASE '{directory}/out'",
        "LOAD '{directory}/none.duckdb_extension'",
        "INSTALL '{directory}/none.duckdb_extension'",
        "PRAGMA enable_profiling",
        "CALL enable_logging()",
    ],
)
def test_only_queries_run(client, database_path, sql):
    assert_rejected(client, sql.format(directory=database_path.parent), "read-only")
    assert not list(database_path.parent.glob("out*"))


@pytest.mark.parametrize(
    "sql",
    [
        "FROM '{}'",
        "FROM read_text('{}')",
        "FROM glob('{}')",
        "FROM kmeans('{}', 1)",
        "FROM kmeans('FROM ''{}''', 1)",
        "FROM kmeans('read_csv(''{}'')', 1)",
    ],
)
def test_other_files_cannot_be_read(client, database_path, sql):
    assert_rejected(client, sql.format(database_path.with_name("private.csv")), "disabled|not available")


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".sav", ".dta", ".duckdb"])
def test_survey_readers_are_not_available(client, database_path, suffix):
    path = database_path if suffix == ".duckdb" else database_path.with_name(f"private{suffix}")
    for sql in (f"FROM read_survey('{path}')", f"FROM kmeans('read_survey(''{path}'')', 1)"):
        assert_rejected(client, sql, "not available")
    if suffix != ".duckdb":
        assert_rejected(client, f"FROM kmeans('{path}', 1)", "not available")


def test_settings_are_locked(client):
    for sql in ("SET enable_external_access = true", "SET GLOBAL threads = 64", "RESET threads"):
        assert_rejected(client, sql, "locked")
    assert_rejected(client, "SET search_path = other", "stays at main")
    assert_rejected(client, "FROM enable_logging()", "not available")
    client.execute("SET application_name = 'board'; SET DateStyle TO ISO")
    assert client.execute("SHOW application_name").fetchall() == [("board",)]
    for name in (
        "python_enable_replacements",
        "autoload_known_extensions",
        "autoinstall_known_extensions",
        "enable_external_access",
    ):
        assert client.execute("SELECT current_setting(%s)", [name]).fetchall() == [(False,)]
    assert client.execute("SELECT current_setting('lock_configuration')").fetchall() == [(True,)]


@pytest.mark.parametrize("name", ["self", "values", "text"])
def test_python_variables_cannot_be_read(client, name):
    assert_rejected(client, f'FROM "{name}"', "does not exist")


INTERNAL_CALL = "SELECT __dc_get_error(1) AS x"
CONCATENATED_CALL = "'SELECT __d' || 'c_why(1) AS x'"


@pytest.mark.parametrize(
    "sql",
    [
        INTERNAL_CALL,
        'SELECT system.main."__DC_Close"(1)',
        "SELECT (1).__dc_get_error()",
        "SELECT list_transform([1], lambda n: __dc_get_error(n))",
        "SELECT __dc_open_job('', '', 64, '1 TiB', 'directory', false, [])",
        f"EXPLAIN ANALYZE {INTERNAL_CALL}",
        f"SUMMARIZE {INTERNAL_CALL}",
        f"FROM query('{INTERNAL_CALL}')",
        f"FROM query({CONCATENATED_CALL})",
        f"FROM json_execute_serialized_sql(json_serialize_sql({CONCATENATED_CALL}))",
        f"SELECT json_serialize_plan({CONCATENATED_CALL})",
        f"FROM kmeans({CONCATENATED_CALL}, 1)",
        f"FROM kmeans({quote_literal(f'FROM query({CONCATENATED_CALL})')}, 1)",
        f"FROM kmeans({quote_literal(f'FROM pam({CONCATENATED_CALL}, 1)')}, 1)",
        f"FROM silhouette(penguins, transpose := true, labels := {CONCATENATED_CALL})",
        f"FROM cluster_predict(penguins, {CONCATENATED_CALL})",
        f"FROM kmeans(penguins, 3, init := {CONCATENATED_CALL})",
        f"FROM cluster_sql({CONCATENATED_CALL})",
        f"FROM run_text({CONCATENATED_CALL})",
        f"FROM run_again({CONCATENATED_CALL})",
        f"FROM fit_text({CONCATENATED_CALL})",
    ],
)
def test_internal_functions_are_rejected(client, sql):
    assert_rejected(client, sql, "through the server")


def test_a_source_given_as_a_parameter_is_checked(client):
    assert_rejected(client, "FROM kmeans(%s, 1)", "through the server", INTERNAL_CALL)


def test_a_table_name_is_never_read_as_sql(client):
    for name in (f"'({INTERNAL_CALL})'", f"['penguins', '({INTERNAL_CALL})']"):
        assert_rejected(client, f"FROM query_table({name})", "does not exist")


def test_oversized_messages_are_rejected(server):
    with server.open_socket() as unauthenticated:
        unauthenticated.sendall(struct.pack("!ii", 1 << 20, 3 << 16))
        assert b"the limit is 10,000" in unauthenticated.recv(1000)
    connection = server.connect()
    raw_client = RawClient(connection)
    raw_client.socket.sendall(b"Q" + struct.pack("!i", 1 << 30))
    assert b"the limit is 8,388,608" in raw_client.read()[1]
    assert raw_client.socket.recv(1) == b""
    connection.close()


def test_a_malformed_message_is_an_error(client):
    raw_client = RawClient(client)
    raw_client.send(b"B", b"\xff")
    raw_client.send(b"S")
    assert [tag for tag, _ in raw_client.read_until(b"Z")] == [b"E", b"Z"]


def test_prepared_statements_are_limited(client):
    raw_client = RawClient(client)
    for number in range(1001):
        raw_client.send(b"P", str(number), "", bytes(2))
    raw_client.send(b"S")
    assert b"too many statements" in raw_client.read_until(b"Z")[-2][1]


def test_open_results_are_limited(client):
    raw_client = RawClient(client)
    raw_client.send(b"P", "", "FROM range(10)", bytes(2))
    for number in range(17):
        raw_client.send(b"B", str(number), "", bytes(6))
        raw_client.send(b"E", str(number), struct.pack("!i", 1))
    raw_client.send(b"S")
    assert b"16 results are partially fetched" in raw_client.read_until(b"Z")[-2][1]


def test_idle_client_is_disconnected_after_login_timeout(database_path):
    result = run_python(f"""
        import signal, socket, threading
        from pathlib import Path
        from duckclust.serve.server import serve
        from duckclust.serve.settings import Settings

        def connect_and_idle(port):
            with socket.create_connection(("127.0.0.1", port)) as idle_socket:
                print(idle_socket.recv(1))
            signal.raise_signal(signal.SIGTERM)

        settings = Settings(Path({str(database_path)!r}), "secret", port=0, login_timeout=0.1)
        serve(settings, lambda port: threading.Thread(target=connect_and_idle, args=[port]).start())
    """)
    assert (result.returncode, result.stdout) == (0, "b''\n"), result.stderr


def test_connections_are_limited(database_path):
    with Server(database_path, "--max-connections", 2) as server:
        with server.connect(), server.connect(), pytest.raises(psycopg.Error, match="limit of 2"):
            server.connect()
        wait_until(server.accepts_login)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "bi.example"])
def test_other_hosts_need_tls(database_path, host):
    """Constructing Settings opens no socket."""
    with pytest.raises(ClusterError, match="needs TLS"):
        Settings(database_path, PASSWORD, host=host)
    Settings(database_path, PASSWORD, host=host, tls_cert=database_path)


def test_certificate_makes_tls_mandatory(database_path, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    issued.private_key_pem.write_to_path(tmp_path / "key.pem")
    flags = ["--tls-cert", tmp_path / "cert.pem", "--tls-key", tmp_path / "key.pem"]
    with Server(database_path, *flags) as server:
        with server.connect(sslmode="verify-full", sslrootcert=tmp_path / "ca.pem") as connection:
            assert connection.execute("SELECT count(*) FROM penguins").fetchall() == [(344,)]
        with pytest.raises(psycopg.OperationalError, match="requires TLS"):
            server.connect(sslmode="disable")


def test_startup_errors_are_one_line(server, database_path):
    for arguments, expected_message in [
        ([database_path.with_name("none.duckdb")], "there is no database"),
        ([PENGUINS], "is not a DuckDB database"),
        ([database_path, "--port", server.port], "Choose another --port"),
        ([database_path, "--port", 0, "--tls-cert", database_path], "cannot load the certificate"),
    ]:
        result = subprocess.run(build_serve_command(*arguments), capture_output=True, text=True, timeout=60)
        assert (result.returncode, result.stderr.count("\n")) == (1, 1) and expected_message in result.stderr


def test_the_missing_extra_is_named(database_path):
    result = run_python(f"""
        import sys
        sys.modules["pg_mimic"] = None
        from duckclust.cli import main
        sys.exit(main(["serve", {str(database_path)!r}, "--port", "0"]))
    """)
    assert result.returncode == 1 and 'pip install ".[serve]"' in result.stderr
