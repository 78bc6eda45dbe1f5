"""The emulation of PostgreSQL's catalog and error codes, against PostgreSQL's recorded answers."""

import asyncio
import json
from urllib.parse import quote

import adbc_driver_postgresql.dbapi as adbc
import asyncpg
import duckdb
import pytest
from catalog_answers import DIRECTORY, FAILING_QUERIES, QUERIES, SCHEMA, fetch_answer, fetch_sqlstate
from serving import PASSWORD, Server

from duckclust.serve.types import TYPES

ANSWERS = json.loads((DIRECTORY / "answers.json").read_text(encoding="utf-8"))
USER_RELATIONS = {"survey", "Order Lines", "pg_rating", "adults"}


@pytest.fixture(scope="module")
def survey_server(tmp_path_factory):
    path = tmp_path_factory.mktemp("catalog") / "survey.duckdb"
    with duckdb.connect(path) as connection:
        connection.execute(SCHEMA)
    with Server(path) as running:
        yield running


@pytest.fixture(scope="module")
def survey_client(survey_server):
    with survey_server.connect() as connection:
        yield connection


def build_uri(server):
    return f"postgresql://duckclust:{quote(PASSWORD)}@127.0.0.1:{server.port}/survey"


@pytest.mark.parametrize("name", QUERIES)
def test_catalog_query_matches_postgres(survey_client, name):
    assert fetch_answer(survey_client, QUERIES[name]) == ANSWERS[name]


@pytest.mark.parametrize("query", FAILING_QUERIES)
def test_sqlstate_matches_postgres(survey_client, query):
    assert ANSWERS[query] and fetch_sqlstate(survey_client, query) == ANSWERS[query]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT name FROM (SHOW ALL TABLES)",
        "SELECT table_name FROM information_schema.tables",
        "SELECT table_name FROM information_schema.columns",
        "SELECT table_name FROM duckdb_tables() UNION SELECT view_name FROM duckdb_views() WHERE NOT internal",
        "SELECT relname FROM pg_class",
    ],
)
def test_listings_contain_only_user_relations(survey_client, query):
    survey_client.execute("FROM pg_catalog.pg_class")
    assert {name for (name,) in survey_client.execute(query)} == USER_RELATIONS
    assert survey_client.execute("SHOW TABLES").fetchall() == [("adults",), ("pg_rating",), ("survey",)]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT film, pg_type, 1::oid, current_setting('enable_external_access') FROM pg_rating WHERE film ~ 'Up$'",
        "SELECT 'pg_catalog.pg_class' AS pg_class, format('%s', 1), 7 / 2, 4000000000::UINTEGER",
        "SELECT pg_catalog.film, upper(pg_type) FROM pg_rating AS pg_catalog /* pg_class */",
        "WITH pg_class AS (SELECT 1 AS typsend) SELECT typsend, typsend + 1, i FROM pg_class, generate_series(1, 2) AS i",
        "SELECT format('{}', film) AS a, quote_ident FROM (SELECT film, 2 AS quote_ident FROM pg_rating)",
    ],
)
def test_catalog_names_do_not_change_other_queries(survey_client, query):
    with duckdb.connect() as connection:
        connection.execute(f"{SCHEMA}; SET enable_external_access = false")
        expected = connection.execute(query).fetchall(), [column[0] for column in connection.description]
    cursor = survey_client.execute(query)
    assert (cursor.fetchall(), [column.name for column in cursor.description]) == expected


def test_cte_does_not_shadow_the_catalog_in_its_own_definition(survey_client):
    query = "WITH pg_class AS (SELECT relname FROM pg_class WHERE relkind = 'v') FROM pg_class"
    assert survey_client.execute(query).fetchall() == [("adults",)]


def test_user_objects_take_precedence_over_the_catalog(tmp_path):
    with duckdb.connect(path := tmp_path / "it's.duckdb") as connection:
        connection.execute("""
            CREATE TABLE pg_type AS SELECT 7 AS typsend;
            CREATE MACRO quote_ident(x) AS 'user macro';
            CREATE TABLE dropped (x INTEGER);
            CREATE VIEW broken AS FROM dropped;
            DROP TABLE dropped;
        """)
    with Server(path) as server, server.connect() as client:
        client.execute("FROM pg_class")
        query = "SELECT typsend, quote_ident('A'), pg_catalog.quote_ident('A') FROM pg_type"
        assert client.execute(query).fetchall() == [(7, "user macro", '"A"')]
        assert client.execute("SELECT typname FROM pg_catalog.pg_type WHERE oid = 23").fetchall() == [("int4",)]


def test_catalog_function_can_wrap_a_fit(client):
    query = "SELECT quote_ident(min(species)), max(cluster) FROM kmeans(penguins, %s, columns := '_mm$')"
    assert client.execute(query, [3]).fetchall() == [('"Adelie"', 3)]


def test_every_wire_type_is_in_pg_type(survey_client):
    rows = survey_client.execute(
        "SELECT typname, format_type(oid, NULL), oid, typarray, typlen FROM pg_type"
    ).fetchall()
    assert {tuple(pg_type[:5]) for pg_type in TYPES} <= set(rows)


@pytest.mark.parametrize("binary", [False, True], ids=["text", "binary"])
def test_oid_and_char_columns_have_their_postgres_types(survey_client, binary):
    query = "SELECT oid, typtype, [typelem, 4000000000::oid], NULL::oid FROM pg_type WHERE typname = '_int4'"
    cursor = survey_client.execute(query, binary=binary)
    assert [column.type_code for column in cursor.description] == [26, 18, 1028, 26]
    assert cursor.fetchall() == [(1007, "b", [23, 4_000_000_000], None)]


def test_functions_are_listed_with_their_arguments(client):
    query = """
        SELECT proname, pg_get_function_arguments(p.oid), pg_get_function_result(p.oid)
        FROM pg_proc AS p JOIN pg_namespace AS n ON n.oid = pronamespace WHERE nspname = 'main'
    """
    functions = {name: details for name, *details in client.execute(query)}
    assert functions["split"] == ["k", "SETOF record"] and "nstart" in functions["kmeans"][0]
    assert not [name for name in functions if name.startswith("__") or name == "read_survey"]


def test_settings_belong_to_the_session(survey_server, survey_client):
    query = "SELECT current_setting('Application_Name'), setting FROM pg_settings WHERE name = 'work_mem'"
    with survey_server.connect() as other_client:
        assert other_client.execute(query, prepare=True).fetchall() == [("", "4MB")]
        other_client.execute("SET application_name = 'board'; SET work_mem = '8MB'")
        assert other_client.execute(query, prepare=True).fetchall() == [("board", "8MB")]
        assert other_client.execute("SELECT current_setting('work_mem')").fetchall() == [("8MB",)]
        assert survey_client.execute(query).fetchall() == [("", "4MB")]


def test_asyncpg_introspects_array_types(survey_server):
    async def fetch_row():
        connection = await asyncpg.connect(build_uri(survey_server), server_settings={"jit": "on"})
        try:
            return await connection.fetchrow("SELECT [1, 2], [0.5::DOUBLE], $1::regclass::text", "main.survey")
        finally:
            await connection.close()

    assert tuple(asyncio.run(fetch_row())) == ([1, 2], [0.5], "survey")


def test_adbc_lists_tables_and_their_schemas(survey_server):
    with adbc.connect(build_uri(survey_server), autocommit=True) as connection:
        [database] = connection.adbc_get_objects().read_all().to_pylist()
        schema = connection.adbc_get_table_schema("adults")
        with pytest.raises(adbc.ProgrammingError, match=r'NOT_FOUND(?s:.*)relation "absent" does not exist'):
            connection.adbc_get_table_schema("absent")
    tables = [table for db_schema in database["catalog_db_schemas"] for table in db_schema["db_schema_tables"]]
    assert {table["table_name"] for table in tables} == USER_RELATIONS
    assert [(field.name, str(field.type)) for field in schema] == [("id", "int32"), ("region", "string")]
