"""Real drivers that depend on parameter types, COPY, cursors and pool resets."""

import asyncio
from datetime import date
from decimal import Decimal
from urllib.parse import quote

import adbc_driver_postgresql.dbapi as adbc
import asyncpg
import polars as pl
import pytest
import sqlalchemy as sa
from serving import ENDLESS_QUERY, PASSWORD


@pytest.fixture
def address(server):
    return f"postgresql://duckclust:{quote(PASSWORD)}@127.0.0.1:{server.port}/shop"


def run_with_pool(address, function, **options):
    async def run_function():
        async with asyncpg.create_pool(address, min_size=1, max_size=1, **options) as pool:
            return await function(pool)

    return asyncio.run(run_function())


def test_asyncpg_sends_typed_parameters(address, db):
    fit, columns = "SELECT sum(cluster) FROM kmeans(penguins, {}, columns := {})", ["bill_length_mm", "body_mass_g"]

    async def check_queries(pool):
        values = 7, Decimal("1.25"), date(2024, 2, 29), "text", [1.5]
        query = "SELECT $1::int, $2::numeric(9, 2), CAST($3 AS date), $4, $5::float8[]"
        assert tuple(await pool.fetchrow(query, *values)) == values
        query = "SELECT year FROM penguins WHERE year = ANY($1) AND bill_length_mm > $2 AND species = ANY($3) LIMIT $4"
        assert await pool.fetch(query, [2008], 40.5, ["Gentoo"], 2) == [(2008,), (2008,)]
        assert await pool.fetch(fit.format("$1", "$2"), 3, columns) == db(fit.format(3, columns))
        assert await pool.fetch(fit.format("$1", "$2::text"), 3, "^bill") == db(fit.format(3, "'^bill'"))
        with pytest.raises(asyncpg.FeatureNotSupportedError, match="depend on a parameter"):
            await pool.fetch("FROM cluster_summary(segments, by := $1)", ["year"])

    run_with_pool(address, check_queries)


def test_asyncpg_pool_resets_the_session(address):
    async def check_reset(pool):
        async with pool.acquire() as connection:
            await connection.execute("SELECT set_config('statement_timeout', $1, $2)", "1", False)
            with pytest.raises(asyncpg.QueryCanceledError):
                await connection.execute(ENDLESS_QUERY)
            await connection.execute("SET statement_timeout = '1h'")
        assert (await pool.fetchval("SHOW statement_timeout"), await pool.fetchval("SHOW jit")) == ("1min", "on")

    run_with_pool(address, check_reset, server_settings={"statement_timeout": "60s", "jit": "on"})


def test_asyncpg_copies_and_iterates(address, tmp_path):
    async def check_rows(pool):
        query, path = "SELECT range AS n FROM range(5) WHERE range < $1", tmp_path / "rows.csv"
        assert await pool.copy_from_query(query, 2, output=path, format="csv", header=True) == "COPY 2"
        assert path.read_text() == "n\n0\n1\n"
        async with pool.acquire() as connection, connection.transaction():
            assert [row["n"] async for row in connection.cursor(query, 4, prefetch=3)] == [0, 1, 2, 3]

    run_with_pool(address, check_rows)


def test_adbc_and_polars_read_through_copy(address, client):
    query = "SELECT species, bill_length_mm, year, cluster, [year] AS years FROM segments"
    expected = client.execute(query).fetchall()
    assert pl.read_database_uri(query, address, engine="adbc").rows() == expected
    with adbc.connect(address) as connection, connection.cursor() as cursor:
        cursor.execute(f"{query} WHERE false")
        assert cursor.fetch_arrow_table().shape == (0, 5)
        cursor.execute(f"{query} WHERE year = $1", [2008])
        assert cursor.fetchall() == [row for row in expected if row[2] == 2008]


def test_sqlalchemy_streams_results(address):
    engine = sa.create_engine(address.replace("postgresql", "postgresql+psycopg"))
    with engine.connect().execution_options(stream_results=True) as connection:
        query = sa.text("SELECT range FROM range(9000000000000000) WHERE range > :start")
        with connection.execute(query, {"start": 4}) as result:
            assert result.fetchmany(3000) == [(number,) for number in range(5, 3005)]
    engine.dispose()
