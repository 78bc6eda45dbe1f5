"""Sessions and statements that are valid in both dialects, and a recorder of a server's replies to them.

Run this file to freeze PostgreSQL's replies in protocol_replies.json:

    python tests/serve/protocol_cases.py postgresql://postgres@127.0.0.1/postgres
"""

import json
import sys
from pathlib import Path

import psycopg
from psycopg.pq import DiagnosticField, ExecStatus

REPLIES_PATH = Path(__file__).with_name("protocol_replies.json")
SERIES = "SELECT n FROM generate_series(1, 9) AS s(n)"
FAILING_QUERY = "SELECT CAST(x AS int) FROM (VALUES ('one')) AS v(x)"
TEXTS = """SELECT * FROM (VALUES (1, 'a,b', true), (2, '', false), (3, NULL, NULL), (4, 'say "\\" ' || chr(10), true),
    (5, 'NA', true), (6, chr(9) || '|é', false)) AS v(id, "the text", flag)"""
COPY_OPTIONS = [
    "", "(FORMAT binary)", "WITH BINARY", "WITH CSV", "CSV HEADER DELIMITER AS ';' NULL 'NA'", "(HEADER)",
    "(FORMAT 'csv', HEADER false, DELIMITER E'\\t', QUOTE '''', ESCAPE '\\')", "(DELIMITER '|', NULL '', ENCODING 'utf8')",
    "(FORMAT parquet)", "(DELIMITER 'ab')", "(DELIMITER 'n')", "(FORMAT csv, DELIMITER '\"')", "(QUOTE '|')",
    "(FORMAT binary, HEADER)", "(HEADER maybe)", "(NULL ',', FORMAT csv)", "(FORMAT csv) more",
]  # fmt: skip

SESSIONS = {
    "fetch": [
        "BEGIN", f"DECLARE c NO SCROLL CURSOR FOR {SERIES}", "MOVE 0 IN c", "FETCH 0 c", "MOVE ABSOLUTE 0 c",
        "FETCH FIRST FROM c", "MOVE 0 c", "FETCH c", "fetch 2 in \"c\"", "MOVE 1 FROM C", "FETCH RELATIVE 2 c",
        "FETCH ABSOLUTE 8 c", "FETCH FORWARD 1 c", "MOVE 0 c", "FETCH ALL c", "MOVE 0 c", "FETCH NEXT c", "CLOSE c",
        "FETCH c", "COMMIT",
    ],
    "fetch_backward": [
        f"DECLARE c NO SCROLL CURSOR WITH HOLD FOR {SERIES}", "FETCH 3 c", "FETCH PRIOR c", "CLOSE c",
        f"DECLARE c NO SCROLL CURSOR WITH HOLD FOR {SERIES}", "FETCH 3 c", "MOVE ABSOLUTE 2 c", "CLOSE c",
        f"DECLARE c NO SCROLL CURSOR WITH HOLD FOR {SERIES}", "FETCH 3 c", "FETCH -1 c",
    ],
    "cursor_lifetime": [
        f"DECLARE c CURSOR FOR {SERIES}", f"DECLARE c CURSOR FOR {SERIES}; FETCH 2 c", "FETCH c", "BEGIN",
        f"DECLARE c CURSOR FOR {SERIES} FOR READ ONLY", f"DECLARE held CURSOR WITH HOLD FOR {SERIES}", "FETCH held",
        "COMMIT; BEGIN", "FETCH c", "ROLLBACK", "FETCH held", FAILING_QUERY, "FETCH held",
        f"DECLARE held CURSOR WITH HOLD FOR {SERIES}", "BEGIN", f"DECLARE other CURSOR WITH HOLD FOR {SERIES}",
        "ROLLBACK", "FETCH other", "MOVE ALL held", "CLOSE ALL", "CLOSE held",
    ],
    "binary_cursor": [f"DECLARE c BINARY CURSOR WITH HOLD FOR {SERIES.replace('n FROM', 'n::int AS n FROM')}", "FETCH 2 c"],
    "odbc_declare_fetch": [
        f'BEGIN;declare "SQL_CUR0x5f" cursor with hold for {SERIES};fetch 4 in "SQL_CUR0x5f"',
        f"SAVEPOINT _EXEC_SVP_0x1;{FAILING_QUERY}", 'fetch 4 in "SQL_CUR0x5f"',
        "ROLLBACK to _EXEC_SVP_0x1;RELEASE _EXEC_SVP_0x1", 'fetch 4 in "SQL_CUR0x5f"', "COMMIT",
        'fetch 4 in "SQL_CUR0x5f"', 'close "SQL_CUR0x5f"',
    ],
    "pool_reset": [
        "SET lock_timeout = 5", f"DECLARE c CURSOR WITH HOLD FOR {SERIES}", "CLOSE ALL;\nUNLISTEN *;\nRESET ALL;",
        "SHOW lock_timeout", "FETCH c", "SET lock_timeout = 5", f"DECLARE c CURSOR WITH HOLD FOR {SERIES}", "BEGIN",
        "DISCARD ALL", "ROLLBACK", "DISCARD ALL", "SHOW lock_timeout", "FETCH c", "DISCARD PLANS", "DISCARD TEMP",
        "DEALLOCATE ALL", "DEALLOCATE none_prepared", "SET SESSION AUTHORIZATION DEFAULT", "RESET ROLE", "UNLISTEN x",
    ],
    "setting_values": [
        *(f"SET statement_timeout = {value}; SHOW statement_timeout" for value in [
            "60000", "'90s'", "'1.5 min'", "'2h'", "'24h'", "'61000500us'", "0", "DEFAULT", "-1", "'5 sec'", "'25d'", "''",
        ]),
        "SET jit TO false; SHOW jit", "SET enable_seqscan = 0; SHOW enable_seqscan", "SET jit = perhaps",
        "SET work_mem = '2048kB'; SHOW work_mem", "SET random_page_cost = 1.10; SHOW random_page_cost",
        "SET SESSION idle_in_transaction_session_timeout = '10min'; SHOW idle_in_transaction_session_timeout",
        "SET application_name = 'It''s; Mine'; SHOW application_name", "SET application_name TO Board; SHOW application_name",
        "SET client_min_messages = WARNING; SHOW client_min_messages", "SET NAMES 'utf-8'; SHOW client_encoding",
        "SET app.tenant = 'a'; SHOW app.tenant", "SET no_such_setting = 1", "SET server_version = '9'",
    ],
    "setting_transactions": [
        "BEGIN", "SET lock_timeout = 1", "SET LOCAL lock_timeout = 2", "SHOW lock_timeout", "SAVEPOINT a",
        "SET lock_timeout = 3", "ROLLBACK TO SAVEPOINT a", "SHOW lock_timeout", "COMMIT", "SHOW lock_timeout",
        "START TRANSACTION ISOLATION LEVEL SERIALIZABLE, READ ONLY", "SHOW TRANSACTION ISOLATION LEVEL",
        "SET lock_timeout = 4", "RELEASE a", "COMMIT", "SHOW lock_timeout", "SHOW transaction_isolation",
        f"SET lock_timeout = 5; {FAILING_QUERY}", "SET LOCAL lock_timeout = 6", "SHOW lock_timeout",
        "SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL REPEATABLE READ", "SHOW transaction_isolation",
        "SAVEPOINT b", "BEGIN", "COMMIT AND CHAIN", "END",
    ],
    "set_config": [
        "SELECT current_setting('lock_timeout') AS cur, set_config('lock_timeout', '2000', false) AS new",
        "SELECT pg_catalog.set_config('lock_timeout', '3s', true)", "SHOW lock_timeout",
        "SELECT current_setting('lock_timeout') AS value", "SELECT setting FROM pg_settings WHERE name = 'enable_sort'",
        "SELECT set_config('lock_timeout', NULL, false)", "SELECT set_config('no_such_setting', '1', false)",
    ],
    "time_zone": [
        "SET TIME ZONE 'asia/kolkata'", "SHOW TimeZone",
        "SELECT TIMESTAMPTZ '2024-02-29 20:00:00+00' AS t, CAST(TIMESTAMPTZ '2024-02-29 20:00:00+00' AS date) AS d",
        "SET timezone = 'America/New_York'", "SELECT TIMESTAMPTZ '2024-07-01 12:00:00.5' AS t",
        "SET timezone = 'GMT-02:00'", "SELECT TIMESTAMPTZ '2024-07-01 12:00:00+00' AS t", "SET TIME ZONE 'Mars/Base'",
    ],
    "comments": [
        "/* a /* b; */ c; */ SELECT 1 AS a; /**/ SELECT /*/* ' */*/ 2 AS a -- /* ;", "SELECT '/*' AS a, $x$;--$x$ AS b",
        "SELECT 1 AS a /* a /* b */", "SET /* ; /* */ */ lock_timeout /**/ = 7; SHOW lock_timeout", "/* /* */ */",
        "SELECT 2 */* c */ 3 AS a", "SELECT 'é;' AS a; SELECT E'\\';' AS a",
    ],
    "copy": [f"COPY ({TEXTS}) TO STDOUT {options}" for options in COPY_OPTIONS]
    + [f"COPY ({TEXTS} WHERE false) TO STDOUT {options}" for options in ("BINARY", "CSV HEADER")],
}  # fmt: skip

TABLE = """(VALUES (1::int, 2::bigint, 0.5::float8, 1.5::numeric(9, 2), 'x'::text, DATE '2024-01-01', true))
    AS t(i, big, f, price, s, d, b)"""
PARAMETER_QUERIES = [
    "SELECT $1::int, CAST($2 AS bigint), $3::double precision, $4::text, $5::date, $6::numeric(9, 2), $7::bool",
    "SELECT $1::int[], CAST($2 AS text[]), $3::timestamp with time zone, $4::uuid, $5::bytea, $6::interval, $7::oid[]",
    f"SELECT s FROM {TABLE} WHERE i = $1 AND $2 < big AND f BETWEEN $3 AND $4 AND price <> $5 AND d >= $6 AND b = $7",
    f"SELECT $1, i + $2, coalesce(d, $3) FROM {TABLE} WHERE s LIKE $4 AND i IN ($5, $6) LIMIT $7 OFFSET $8",
    f"SELECT 1 FROM {TABLE} WHERE i = ANY($1) AND s <> ALL($2) AND d = ANY($3) AND f > $4",
    f"SELECT sqrt($1), lower($2), round(price, $3), f * $4, CASE WHEN $5 THEN i ELSE $6 END FROM {TABLE}",
    f"WITH w AS (SELECT * FROM {TABLE}) SELECT (SELECT max(i) FROM w WHERE big = $2) FROM w GROUP BY s HAVING count(*) > $1",
    f"SELECT 1 FROM {TABLE} WHERE i = $1 OR $1 IS NULL",
    f"SELECT $1::smallint + 1, abs($2::real), $3 + 1, price - $4, big % $5, sqrt($6) + 1 FROM {TABLE} WHERE i + $7 > $8",
]


def record_session(connection, statements):
    """Return, for each statement, its results or SQLSTATE, and then the transaction status."""
    server, replies = connection.pgconn, []
    for statement in statements:
        server.send_query(statement.encode())
        reply = []
        while server.flush():
            pass
        while result := server.get_result():
            if result.status == ExecStatus.COPY_OUT:
                while (data := server.get_copy_data(0))[0] >= 0:
                    reply.append(bytes(data[1]).decode("latin-1"))
            elif result.status == ExecStatus.FATAL_ERROR:
                reply.append(result.error_field(DiagnosticField.SQLSTATE).decode())
            else:
                columns = range(result.nfields)
                rows = [[result.fname(j) for j in columns]] if columns else []
                rows += [[result.get_value(i, j) for j in columns] for i in range(result.ntuples)]
                reply += [b"|".join(row).decode() for row in rows] + [(result.command_status or b"").decode()]
        replies.append([*reply, connection.info.transaction_status.name])
    return replies


def describe_parameters(connection, query):
    result = connection.pgconn.prepare(b"", query.encode())
    if result.status == ExecStatus.COMMAND_OK:
        result = connection.pgconn.describe_prepared(b"")
    assert result.status == ExecStatus.COMMAND_OK, result.error_message
    return [result.param_type(i) for i in range(result.nparams)]


def freeze_replies(address):
    replies = {}
    for name, statements in SESSIONS.items():
        with psycopg.connect(address, autocommit=True) as connection:
            replies[name] = record_session(connection, statements)
    with psycopg.connect(address, autocommit=True) as connection:
        replies["parameters"] = [describe_parameters(connection, query) for query in PARAMETER_QUERIES]
    lines = (f'"{name}": [\n  ' + ",\n  ".join(map(json.dumps, rows)) + "\n]" for name, rows in replies.items())
    REPLIES_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    freeze_replies(sys.argv[1])
