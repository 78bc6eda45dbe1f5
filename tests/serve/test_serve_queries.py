"""Query results, types, parameters, streaming and the catalog."""

import math
import struct
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import psycopg
import pytest
import sqlalchemy as sa
from serving import PASSWORD, RawClient

CLUSTER_SIZES_QUERY = (
    "SELECT cluster, count(*) FROM kmeans(penguins, {}, columns := '_mm$|_g$') GROUP BY ALL ORDER BY 1"
)
ID = UUID(int=7)
VALUES = [
    ("true", "bool", True),
    ("-3::TINYINT", "int2", -3),
    ("4000000000::UINTEGER", "int8", 4_000_000_000),
    ("(1::HUGEINT << 70)", "numeric", Decimal(1 << 70)),
    ("-1.50::DECIMAL(9, 2)", "numeric", Decimal("-1.50")),
    ("0.1::DOUBLE + 0.2", "float8", 0.1 + 0.2),
    ("'-inf'::FLOAT", "float4", -math.inf),
    ("'é''s'", "text", "é's"),
    ("'b'::ENUM('a', 'b')", "text", "b"),
    (r"'\x00\xFF'::BLOB", "bytea", b"\x00\xff"),
    ("DATE '2024-02-29'", "date", date(2024, 2, 29)),
    ("TIME '01:02:03.5'", "time", time(1, 2, 3, 500_000)),
    ("TIMESTAMP_NS '2024-02-29 01:02:03'", "timestamp", datetime(2024, 2, 29, 1, 2, 3)),
    ("TIMESTAMPTZ '2024-02-29 03:00:00+02'", "timestamptz", datetime(2024, 2, 29, 1, tzinfo=UTC)),
    ("INTERVAL '2 months 3 days 61.5 seconds'", "interval", timedelta(63, 61.5)),
    (f"UUID '{ID}'", "uuid", ID),
    ("[1, NULL, 3]", "int4[]", [1, None, 3]),
    ("[]::DOUBLE[]", "float8[]", []),
    ("[0.5, 1]::DOUBLE[2]", "float8[]", [0.5, 1.0]),
    ("['a,b', 'NULL', '', '\"\\', NULL]", "text[]", ["a,b", "NULL", "", '"\\', None]),
    ("[DATE '2024-02-29']", "date[]", [date(2024, 2, 29)]),
    ("[[1], [2, 3]]", "json", [[1], [2, 3]]),
    ("MAP {'q1': 1.5::DOUBLE}", "json", {"q1": 1.5}),
    ("{'a': 1, 'b': ['x']}", "json", {"a": 1, "b": ["x"]}),
    ("'{\"a\": 1}'::JSON", "json", {"a": 1}),
]


@pytest.mark.parametrize("binary", [False, True], ids=["text", "binary"])
@pytest.mark.parametrize(("expression", "type_name", "expected"), VALUES, ids=[v[0] for v in VALUES])
def test_types_map_to_postgres_types(client, expression, type_name, expected, binary):
    sql = f"SELECT {expression} AS v, 1 AS n UNION ALL SELECT NULL, 2 ORDER BY n"
    cursor = client.execute(sql, binary=binary)
    type_info = client.adapters.types[type_name.removesuffix("[]")]
    assert cursor.description[0].type_code == (type_info.array_oid if "[" in type_name else type_info.oid)
    assert cursor.fetchall() == [(expected, 1), (None, 2)]


@pytest.mark.parametrize("binary", [False, True], ids=["text", "binary"])
def test_extreme_numbers_and_text_with_commas_round_trip(client, binary):
    rows = [
        (-(1 << 63), "1,2", 5e-324, "", -32768, math.inf),
        (None, None, None, ",", None, None),
        ((1 << 63) - 1, "", -1.7976931348623157e308, None, 32767, 0.25),
    ]
    row_template = "(%s::BIGINT, %s::VARCHAR, %s::DOUBLE, %s::VARCHAR, %s::SMALLINT, %s::FLOAT)"
    sql = f"SELECT *, 'nan'::DOUBLE FROM (VALUES {', '.join([row_template] * 3)})"
    actual = client.execute(sql, [value for row in rows for value in row], binary=binary).fetchall()
    assert [row[:-1] for row in actual] == rows
    assert all(math.isnan(row[-1]) for row in actual)


@pytest.mark.parametrize("placeholder", ["%t", "%b"])
def test_parameters_round_trip(client, placeholder):
    values = [None, True, 7, 1 << 40, 0.1, Decimal("1.2345"), "'; -- $1", b"\x00'", ID, [1, 2]]
    values += [date(2024, 2, 29), datetime(2024, 2, 29, 1, tzinfo=UTC), timedelta(1, 5)]
    row = client.execute("SELECT " + ", ".join([placeholder] * len(values)), values).fetchone()
    assert list(row) == values


def test_parameter_types_are_inferred_from_context(client):
    sql = "SELECT count(*), '$9;' FROM penguins WHERE year = %s AND species = ANY(%s) -- $8"
    assert client.execute(sql, ["2007", ["Adelie", "Gentoo"]]).fetchall() == [(84, "$9;")]


def test_a_prepared_fit_matches_the_one_in_process(client, db):
    for k in (2, 3, 3, 4):
        assert client.execute(CLUSTER_SIZES_QUERY.format("%s"), [k], prepare=True).fetchall() == db(
            CLUSTER_SIZES_QUERY.format(k)
        )


def test_untyped_number_is_accepted_as_an_argument(client):
    sql = "SELECT max(cluster), %s FROM kmeans('SELECT year, 1 FROM penguins', %s, nstart := %s)"
    assert client.execute(sql, ["007", "3", "2"]).fetchall() == [(3, "007")]


def test_a_statement_is_described_before_it_has_values(client):
    client.pgconn.prepare(b"s", CLUSTER_SIZES_QUERY.format("$1").encode(), [23])
    description = client.pgconn.describe_prepared(b"s")
    assert (description.nparams, description.nfields, description.fname(0)) == (1, 2, b"cluster")


@pytest.mark.parametrize(
    "source",
    [
        "segments",
        "split(3)",
        "cluster_predict(penguins, 'other.model')",
        "pam('SELECT body_mass_g FROM penguins', 3)",
        "silhouette(segments)",
        "cutree('FROM hclust_tree(penguins)', 3) RIGHT JOIN range(1, 345) ON id = range",
        "query('FROM segments')",
    ],
)
def test_each_source_type_is_accepted(client, source):
    sql = f"SELECT count(*), max(cluster) FROM {source}"
    assert client.execute(sql).fetchall() == [(344, 3)]


def test_concurrent_clients_get_correct_results(server, db):
    def fetch_cluster_sizes(k):
        with server.connect() as connection:
            return [connection.execute(CLUSTER_SIZES_QUERY.format(k)).fetchall() for _ in range(3)]

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(fetch_cluster_sizes, range(2, 8))) == [
            [db(CLUSTER_SIZES_QUERY.format(k))] * 3 for k in range(2, 8)
        ]


def test_multiple_statements_and_duplicate_column_names_are_supported(client):
    cursor = client.execute("SELECT ';' AS a, $$;$$ AS a; /* ; */ ; SHOW TIME ZONE;")
    assert (cursor.fetchall(), [c.name for c in cursor.description]) == ([(";", ";")], ["a", "a"])
    assert cursor.nextset() and cursor.fetchall() == [("UTC",)]
    assert client.execute("-- nothing").description is None
    assert client.execute("EXPLAIN FROM segments").fetchall()


def test_an_error_is_one_line_and_fails_the_transaction(server):
    with server.connect(autocommit=False) as connection:
        with pytest.raises(psycopg.DataError, match=r"^kmeans: k is 0[^\n]*$"):
            connection.execute("FROM kmeans(penguins, 0)")
        with pytest.raises(psycopg.errors.InFailedSqlTransaction):
            connection.execute("SELECT 1")
        connection.rollback()
        assert connection.execute("SELECT max(cluster) FROM segments").fetchall() == [(3,)]


def test_rows_are_streamed(server):
    connection = server.connect()
    raw_client = RawClient(connection)
    raw_client.send(b"Q", "FROM range(9000000000000000)")
    assert [raw_client.read()[0] for _ in range(5000)] == [b"T"] + [b"D"] * 4999
    raw_client.disconnect()
    connection.close()


def test_open_portals_can_be_interleaved(client):
    raw_client = RawClient(client)
    raw_client.send(b"P", "", "FROM range(100000)", bytes(2))
    for portal in "ab":
        raw_client.send(b"B", portal, "", bytes(6))
    for portal in "abab":
        raw_client.send(b"E", portal, struct.pack("!i", 2))
    raw_client.send(b"S")
    rows = [int(body[6:]) for tag, body in raw_client.read_until(b"Z") if tag == b"D"]
    assert rows == [0, 1, 0, 1, 2, 3, 2, 3]


def test_sqlalchemy_inspects_and_reflects(server):
    url = sa.URL.create("postgresql+psycopg", "duckclust", PASSWORD, "127.0.0.1", server.port, "shop")
    engine = sa.create_engine(url)
    inspector = sa.inspect(engine)
    assert inspector.get_schema_names() == ["main", "other"]
    assert (inspector.get_table_names(), inspector.get_view_names()) == (["penguins"], ["segments"])
    assert inspector.has_table("typed_columns", "other") and not inspector.has_table("typed_columns")
    columns = inspector.get_columns("typed_columns", "other")
    assert [(c["name"], c["type"].compile(engine.dialect), c["nullable"]) for c in columns] == [
        ("id", "INTEGER", False),
        ("price", "NUMERIC(9, 2)", True),
        ("day", "DATE", True),
        ("tags", "TEXT[]", True),
        ("center", "JSON", True),
    ]
    assert columns[1]["comment"] == "in euros"
    segments = sa.Table("segments", sa.MetaData(), autoload_with=engine)
    with engine.connect() as connection:
        assert connection.scalar(sa.select(sa.func.count()).where(segments.c.cluster == 1)) == 132
    engine.dispose()


def test_limit_returns_the_first_rows_of_a_large_fit(client):
    query = "SELECT x FROM kmeans('SELECT range x FROM range(9000)', 2) LIMIT 3"
    assert client.execute(query).fetchall() == [(0,), (1,), (2,)]
