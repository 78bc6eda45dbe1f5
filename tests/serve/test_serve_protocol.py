"""COPY, cursors, settings, parameter types and timeouts."""

import contextlib
import json
import time
from datetime import UTC, datetime

import psycopg
import pytest
from protocol_cases import PARAMETER_QUERIES, REPLIES_PATH, SESSIONS, describe_parameters, record_session
from psycopg import errors
from serving import ENDLESS_QUERY, PASSWORD, RawClient, Server

from duckclust.runtime.errors import ClusterError
from duckclust.serve.settings import Settings

POSTGRES_REPLIES = json.loads(REPLIES_PATH.read_text())
ENDLESS_ROWS = "FROM range(9000000000000000)"
STALLING_ROWS = f"{ENDLESS_ROWS} WHERE range < 10000 OR hash(range) = 1"  # The scan continues without finding rows.


@pytest.mark.parametrize("name", SESSIONS)
def test_replies_match_postgres(client, name):
    statements = SESSIONS[name]
    actual = list(zip(statements, record_session(client, statements), strict=True))
    assert actual == list(zip(statements, POSTGRES_REPLIES[name], strict=True))


@pytest.mark.parametrize("index", range(len(PARAMETER_QUERIES)))
def test_parameter_types_match_postgres(client, index):
    assert describe_parameters(client, PARAMETER_QUERIES[index]) == POSTGRES_REPLIES["parameters"][index]


def test_clustering_arguments_are_described_by_their_types(client):
    query = "FROM kmeans(penguins, $1, columns := $2, weights => $3, seed := $4) WHERE year = $5 AND cluster > $6"
    type_names = [client.adapters.types[oid].name for oid in describe_parameters(client, query)]
    assert type_names == ["int8", "text", "text", "int8", "int8", "int4"]
    assert describe_parameters(client, query)[1] == client.adapters.types["text"].array_oid


@pytest.mark.parametrize("placeholder", ["%s", "%t", "%b"])
def test_array_parameters_are_accepted(client, db, placeholder):
    columns, fit = ["bill_length_mm", "body_mass_g"], "SELECT sum(cluster) FROM kmeans(penguins, 3, columns := {})"
    assert client.execute(fit.format(placeholder), [columns]).fetchall() == db(fit.format(columns))
    query = f"SELECT count(*) FROM penguins WHERE year = ANY({placeholder}) AND species <> ALL({placeholder})"
    assert client.execute(query, [[2007], ["Chinstrap", 'a "b",']]).fetchall() == [(84,)]
    assert client.execute(query, [[], []]).fetchall() == [(0,)]


def test_untyped_text_is_read_as_the_type_that_its_context_needs(client, db):
    """node-pg sends every value as untyped text."""
    query = "SELECT count(*), len(%s::int[]), len(CAST(%s AS text[])) FROM penguins WHERE year = ANY(%s)"
    assert client.execute(query, ['{"1","2"}', "{a}", '{"2007","2008"}']).fetchall() == [(224, 2, 1)]
    fit = "SELECT sum(cluster) FROM kmeans(penguins, %s, columns := %s)"
    for columns in ("^bill", "{bill_length_mm,bill_depth_mm}"):
        assert client.execute(fit, ["3", columns]).fetchall() == db(fit % (3, "'^bill'"))


def test_untyped_text_can_be_in_duckdb_notation(client):
    query = "SELECT %s::DOUBLE[2], %s::STRUCT(a INT), %s::ENUM('a', 'b')"
    assert client.execute(query, ["[1, 2]", "{'a': 1}", "b"]).fetchall() == [([1.0, 2.0], {"a": 1}, "b")]


def test_a_fraction_is_not_rounded_to_an_inferred_integer(client):
    with pytest.raises(errors.InvalidTextRepresentation, match=r"2007\.5"):
        client.execute("FROM penguins WHERE year > %s", ["2007.5"])


def test_arguments_that_duckdb_evaluates_while_binding_are_described(client):
    query = "SELECT quantile_cont(cluster, $1), strftime(DATE '2024-01-01', $2) FROM split(3), range($3)"
    type_names = [client.adapters.types[oid].name for oid in describe_parameters(client, query)]
    assert type_names == ["float8", "text", "int8"]
    assert client.execute("SELECT max(cluster) FROM split(%s) WHERE year > %s", ["3", "2007"]).fetchall() == [(3,)]


def test_copy_reads_a_table_and_its_columns(client):
    with client.cursor().copy('COPY main.penguins (species, "year") TO STDOUT (FORMAT binary)') as copy:
        copy.set_types(["text", "int8"])
        rows = list(copy.rows())
    assert rows == client.execute("SELECT species, year FROM penguins").fetchall()


def test_copy_runs_in_the_extended_protocol(client):
    raw_client = RawClient(client)
    raw_client.send(b"P", "", "COPY (FROM range(2)) TO STDOUT", bytes(2))
    raw_client.send(b"B", "", "", bytes(6))
    raw_client.send(b"D", b"P", "")
    raw_client.send(b"E", "", bytes(4))
    raw_client.send(b"S")
    replies = raw_client.read_until(b"Z")
    assert b"".join(tag for tag, _ in replies) == b"12nHddcCZ" and replies[-2][1] == b"COPY 2\0"


@pytest.mark.parametrize(
    ("sql", "pattern"),
    [
        ("COPY (SELECT 1) TO '{directory}/out.csv'", "read-only"),
        ("COPY (SELECT 1) TO 'STDOUT'", "read-only"),
        ("COPY penguins TO PROGRAM 'true'", "read-only"),
        ("COPY penguins FROM STDIN", "read-only"),
        ("COPY FROM DATABASE shop TO other", "read-only"),
        ("COPY (DELETE FROM penguins RETURNING *) TO STDOUT", "read-only"),
        ("COPY (SELECT __dc_get_error(1)) TO STDOUT", "through the server"),
        ('COPY "{directory}/private.csv" TO STDOUT', "disabled"),
        ("DECLARE c CURSOR WITH HOLD FOR SELECT __dc_get_error(1)", "through the server"),
        ("DECLARE c CURSOR WITH HOLD FOR COPY penguins TO '{directory}/out.csv'", "read-only"),
        ("DECLARE c SCROLL CURSOR WITH HOLD FOR SELECT 1", "only scan forward"),
        ("SET search_path = other", "stays at main"),
        ("SET DateStyle = 'German'", "stays at ISO, MDY"),
        ("SET extra_float_digits = 0", "from 1 to 3"),
        ("SELECT set_config('enable_external_access', 'true', false)", "locked"),
        (f"SET app.long = '{'x' * 1000}'", "1,000 characters"),
        ("; ".join(f"SET app.n{number} = 1" for number in range(101)), "100 custom settings"),
    ],
    ids=lambda text: text[:40],
)
def test_unsupported_statements_are_rejected(client, database_path, sql, pattern):
    with pytest.raises(psycopg.Error, match=pattern):
        client.execute(sql.format(directory=database_path.parent))
    assert not list(database_path.parent.glob("out*"))


@pytest.mark.parametrize("binary", [False, True], ids=["text", "binary"])
def test_named_cursor_streams(client, binary):
    with client.transaction(), client.cursor("Rows; 1", binary=binary) as cursor:
        cursor.execute(f"{ENDLESS_ROWS} WHERE range >= %s", [10])
        cursor.scroll(5)
        assert cursor.fetchmany(2) == [(15,), (16,)]
        assert client.execute("SELECT 1").fetchall() == [(1,)]
        cursor.scroll(50_000, "absolute")
        assert cursor.fetchone() == (50_010,)


def test_named_cursor_that_never_ran_can_be_closed(client):
    with client.transaction():
        client.cursor("unused").close()
        assert client.execute("SELECT 1").fetchall() == [(1,)]


def test_open_cursors_are_limited(client):
    for number in range(16):
        client.execute(f"DECLARE c{number} CURSOR WITH HOLD FOR {ENDLESS_ROWS}; FETCH c{number}")
    with pytest.raises(errors.ProgramLimitExceeded, match="16 results"):
        client.execute("SELECT 1")
    client.execute("CLOSE ALL")
    assert client.execute("SELECT 1").fetchall() == [(1,)]


def test_startup_parameters_follow_the_rules_of_set(server):
    options = r"-c lock_timeout=2000 --TimeZone=Asia/Tokyo -capp.name=a\ b"
    with server.connect(options=options, application_name="board") as connection:
        connection.execute("SET lock_timeout = 1; SET application_name = 'other'")
        assert connection.info.parameter_status("application_name") == "other"
        connection.execute("RESET ALL")
        values = [connection.execute(f"SHOW {name}").fetchone()[0] for name in ("lock_timeout", "app.name")]
        assert (values, connection.info.parameter_status("application_name")) == (["2s", "a b"], "board")
        for binary in (False, True):
            row = connection.execute("SELECT TIMESTAMPTZ '2024-01-01 09:00:00'", binary=binary).fetchone()
            assert row == (datetime(2024, 1, 1, tzinfo=UTC),)
        with server.connect() as other_connection:
            assert other_connection.execute("SELECT hour(to_timestamp(0))").fetchall() == [(0,)]
    for options, pattern in [("-c search_path=other", "stays at main"), ("-c threads=9", "locked"), ("-x", "Use -c")]:
        with pytest.raises(psycopg.OperationalError, match=pattern):
            server.connect(options=options)


@pytest.mark.parametrize("parameters", [None, [1]], ids=["simple", "extended"])
def test_statement_timeout_cancels_only_its_statement(client, parameters):
    client.execute(f"DECLARE c CURSOR WITH HOLD FOR {ENDLESS_ROWS}; FETCH c")
    with pytest.raises(errors.QueryCanceled, match="statement timeout"), client.transaction():
        client.execute("SET LOCAL statement_timeout = '100ms'")
        client.execute(ENDLESS_QUERY + (" WHERE range >= %s" if parameters else ""), parameters)
    assert client.execute("SHOW statement_timeout").fetchall() == [("0",)]
    client.execute("MOVE 999999 c")
    assert client.execute("FETCH c").fetchall() == [(1_000_000,)]


def test_server_time_limit_counts_work_and_cannot_be_raised(database_path):
    with Server(database_path, "--query-timeout", 1) as server, server.connect() as connection:
        with contextlib.suppress(errors.QueryCanceled):
            connection.execute("SELECT 1")  # The first result loads the row kernel.
        connection.execute(f"SET statement_timeout = '1h'; DECLARE unread CURSOR WITH HOLD FOR {STALLING_ROWS}")
        connection.execute(f"MOVE unread; DECLARE slow CURSOR WITH HOLD FOR {ENDLESS_ROWS}")
        for number in range(12):
            assert connection.execute("FETCH slow").fetchall() == [(number,)]
            time.sleep(0.1)
        with pytest.raises(errors.QueryCanceled, match="not read for 1 s"):
            connection.execute("FETCH unread")
        with pytest.raises(errors.QueryCanceled, match="time limit of 1 s"):
            while True:
                connection.execute("MOVE 1000000 slow")
        with pytest.raises(errors.ObjectNotInPrerequisiteState):
            connection.execute("FETCH slow")


def test_closing_a_cursor_stops_its_scan(client):
    client.execute(f"DECLARE c CURSOR WITH HOLD FOR {STALLING_ROWS}; FETCH c")
    assert client.execute("CLOSE c").statusmessage == "CLOSE CURSOR"


@pytest.mark.parametrize("seconds", [-1, float("nan")])
def test_invalid_time_limit_is_rejected(database_path, seconds):
    with pytest.raises(ClusterError, match="--query-timeout"):
        Settings(database_path, PASSWORD, query_timeout=seconds)
