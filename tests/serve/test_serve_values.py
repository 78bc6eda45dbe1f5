"""The bytes of results and parameters, against PostgreSQL 18's, and results that span several batches."""

import json
import re
import struct

import edge_values
import numpy as np
import psycopg
import pytest
from edge_values import CASES, fetch_value
from serving import RawClient

from duckclust.serve.batches import BATCH_ROWS

ANSWERS = json.loads(edge_values.ANSWERS_PATH.read_text())
TEMPORAL_TYPES = ["DATE", "TIMESTAMP", "TIMESTAMPTZ"]
OTHER_PARAMETER_TYPES = ["BOOLEAN", "BIGINT", "BIGNUM", "DECIMAL(38, 10)", "FLOAT", "DOUBLE", "TIME", "INTERVAL"]
OTHER_PARAMETER_TYPES += ["UUID", "VARCHAR", "JSON", "BLOB"]


def build_duckdb_queries(type_name):
    literals = [re.sub(r"^(\S+)(.*) BC$", r"\1 (BC)\2", literal) for literal in CASES[type_name][1].split("|")]
    return edge_values.build_queries(type_name, literals)


@pytest.mark.parametrize("type_name", CASES)
def test_results_have_the_bytes_of_postgres(client, type_name):
    assert [fetch_value(client, sql) for sql in build_duckdb_queries(type_name)] == ANSWERS[type_name]


@pytest.mark.parametrize("type_name", TEMPORAL_TYPES + OTHER_PARAMETER_TYPES)
def test_parameters_in_the_bytes_of_postgres_round_trip(client, type_name):
    # The last five answers are NULL and the arrays, one of which holds every value.
    for answer in ANSWERS[type_name][0 if type_name in TEMPORAL_TYPES else -6 :]:
        oid, text, binary = answer
        sql = f"SELECT CAST($1 AS {type_name}{'' if oid == ANSWERS[type_name][0][0] else '[]'})"
        if text is not None:
            assert fetch_value(client, sql, [text.encode()], [oid], [0]) == answer
            assert fetch_value(client, sql, [bytes.fromhex(binary)], [oid], [1]) == answer


@pytest.mark.parametrize(("type_name", "dtype"), [("FLOAT", np.float32), ("DOUBLE", np.float64)])
def test_floats_of_every_exponent_are_sent_exactly(client, type_name, dtype):
    limits = np.finfo(dtype)
    exponents = np.arange(limits.minexp - limits.nmant, limits.maxexp)
    significands = np.stack([np.ones(len(exponents)), np.random.default_rng(0).uniform(-2, -1, len(exponents))])
    values = np.ldexp(significands, exponents).astype(dtype).ravel()
    rows = client.execute(f"SELECT unnest(CAST(%b AS {type_name}[]))", [values.tolist()]).fetchall()
    np.testing.assert_array_equal(np.array(rows, dtype).ravel(), values)


@pytest.mark.parametrize(
    ("oid", "literal", "expected"),
    [
        (1082, "2024-01-01 +02", "2024-01-01"),
        (1082, "0044-03-15 BC -05", "0044-03-15 BC"),
        (1082, "+infinity", "infinity"),
        (1114, "0044-03-15T01:00:00+02 bc", "0044-03-15 01:00:00 BC"),
        (1184, "0001-01-01 01:00:00 +02 AD", "0001-12-31 23:00:00+00 BC"),
    ],
)
def test_date_parameters_may_have_an_era_and_an_offset(client, oid, literal, expected):
    assert fetch_value(client, "SELECT $1", [literal.encode()], [oid], [0])[1] == expected


@pytest.mark.parametrize(
    "sql", ["SELECT $1::TIMESTAMP", "SELECT t FROM (SELECT TIMESTAMP '0044-03-15 (BC) 01:00:00' t) WHERE t = $1"]
)
def test_an_untyped_timestamp_parameter_keeps_its_era(client, sql):
    assert fetch_value(client, sql, [b"0044-03-15 01:00:00 BC"], [0], [0])[1] == "0044-03-15 01:00:00 BC"


def test_copy_escapes_values_as_postgres_does(client):
    statements = edge_values.build_copy_statements()
    assert [edge_values.fetch_copy_messages(client, statement) for statement in statements] == ANSWERS["COPY"]


@pytest.mark.parametrize("binary", [False, True], ids=["text", "binary"])
@pytest.mark.parametrize(
    "expression",
    [
        "DATE '4714-11-23 (BC)'",
        "[DATE '5874898-01-01']",
        "TIMESTAMP '290000-01-01 (BC)'",
        "TIMESTAMPTZ '5000-01-01 (BC)'",
    ],
)
def test_a_date_outside_the_range_of_postgres_is_an_error(client, expression, binary):
    with pytest.raises(psycopg.errors.DatetimeFieldOverflow, match=r'column "v" has \d+-'):
        client.execute(f"SELECT {expression} AS v", binary=binary)
    assert client.execute("SELECT 1").fetchall() == [(1,)]


@pytest.mark.parametrize(
    ("oid", "data", "format_code"),
    [
        (1082, b"\0", 1),
        (1082, struct.pack("!i", 2**31 - 2), 1),
        (1114, b"294276-12-31 00:00:00", 0),
        (1184, struct.pack("!q", 2**63 - 2), 1),
        (1083, struct.pack("!q", -1), 1),
        (1186, struct.pack("!qii", 2**63 - 1, 2**31 - 1, 2**31 - 1), 1),
        (1700, b"one", 0),
        (1007, struct.pack("!5i", 1, 0, 23, 2**31 - 1, 1), 1),
        (1007, struct.pack("!7i", 1, 0, 700, 1, 1, 4, 0), 1),
        (1009, struct.pack("!6i", 1, 0, 25, 1, 1, 9), 1),
        (1009, b"{" * 100_000, 0),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_invalid_parameter_is_a_data_error(client, oid, data, format_code):
    with pytest.raises(psycopg.DataError):
        fetch_value(client, "SELECT $1", [data], [oid], [format_code])
    assert client.execute("SELECT 1").fetchall() == [(1,)]


@pytest.mark.parametrize("format_code", [0, 1], ids=["text", "binary"])
def test_row_limits_may_cross_batches(client, format_code):
    sql = "SELECT nullif(range, 5), nullif(range % 3, 0)::VARCHAR, [range, NULL], range % 2 = 0, DATE '2000-01-01' + range::INT"
    raw_client, limits = RawClient(client), [3, BATCH_ROWS, 2 * BATCH_ROWS + 1, 0]
    raw_client.send(b"P", "", f"{sql} FROM range({4 * BATCH_ROWS})", bytes(2))

    def fetch_messages(row_limits):
        raw_client.send(b"B", "", "", struct.pack("!4h", 0, 0, 1, format_code))
        for limit in row_limits:
            raw_client.send(b"E", "", struct.pack("!i", limit))
        raw_client.send(b"S")
        return [message for message in raw_client.read_until(b"Z") if message[0] in b"Ds"]

    expected, actual = fetch_messages([0]), fetch_messages(limits)
    assert len(expected) == 4 * BATCH_ROWS
    assert [message for message in actual if message[0] == b"D"] == expected
    assert [len(rows) for rows in b"".join(tag for tag, _ in actual).split(b"s")] == [*limits[:3], BATCH_ROWS - 4]


def test_an_error_after_the_first_batch_keeps_its_sqlstate(client):
    with pytest.raises(psycopg.errors.InvalidTextRepresentation, match="Could not convert"):
        client.execute("SELECT CAST(if(range < 2000000, '1', 'x') AS INTEGER) FROM range(2000001)")


def test_cancel_stops_a_query_between_batches(client):
    raw_client = RawClient(client)
    raw_client.send(b"Q", "FROM range(9000000000000000) WHERE range < 300000 OR hash(range) = 1")
    raw_client.read_until(b"D")
    client.cancel_safe()
    assert b"57014" in raw_client.read_until(b"Z")[-2][1]


def test_closing_a_portal_stops_the_computation_of_its_next_batch(client):
    raw_client = RawClient(client)
    raw_client.send(b"P", "", "FROM range(9000000000000000) WHERE range < 10000 OR hash(range) = 1", bytes(2))
    raw_client.send(b"B", "", "", bytes(6))
    raw_client.send(b"E", "", struct.pack("!i", 1))
    raw_client.send(b"S")
    assert b"".join(tag for tag, _ in raw_client.read_until(b"Z")) == b"12DsZ"
