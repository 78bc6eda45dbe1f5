import contextlib
import json
from pathlib import Path

import duckdb
import pytest

import duckclust
from duckclust.cli.demo import PENGUINS

from helpers import Database

R_DIRECTORY = Path(__file__).parent / "r"
# BEGIN fails if the test left a transaction open.
REPLACE_DATABASE_SQL = """BEGIN; ROLLBACK; ATTACH ':memory:' AS placeholder; USE placeholder; DETACH memory;
    ATTACH ':memory:' AS memory; USE memory; DETACH placeholder; RESET search_path;"""
STATE_QUERY = """SELECT name, value FROM duckdb_settings() UNION ALL SELECT name, NULL FROM duckdb_variables()
    UNION ALL SELECT database_name, NULL FROM duckdb_databases() UNION ALL SELECT table_name, NULL FROM duckdb_tables()
    UNION ALL SELECT view_name, NULL FROM duckdb_views() WHERE temporary AND NOT internal ORDER BY ALL"""


@pytest.fixture(scope="session")
def create_views_sql(tmp_path_factory):
    """The views read Parquet copies, since sniffing six CSV files would cost more than most tests."""
    directory = tmp_path_factory.mktemp("inputs")
    paths = [
        PENGUINS,
        *(R_DIRECTORY / f"{name}.csv" for name in ("smooth", "smooth_missing", "counts", "counts_missing", "mixed")),
    ]
    with duckdb.connect() as con:
        for path in paths:
            con.execute(f"COPY (FROM read_csv('{path}', nullstr = ['', 'NA'])) TO '{directory / path.stem}.parquet'")
    return ";".join(f"CREATE VIEW {path.stem} AS FROM '{directory / path.stem}.parquet'" for path in paths)


@pytest.fixture(scope="session")
def idle_connections():
    """Opening a connection costs more than most tests, so one whose state is unchanged is used again."""
    connections = []
    yield connections
    for con, _ in connections:
        con.close()


@pytest.fixture
def db(create_views_sql, idle_connections):
    """A connection to a new database with the penguins and the input tables of the R reference results."""
    if idle_connections:
        con, initial_state = idle_connections.pop()
    else:
        con = duckclust.connect()
        initial_state = con.execute(STATE_QUERY).fetchall()
    con.execute(create_views_sql).fetchall()
    yield Database(con)
    with contextlib.suppress(duckdb.Error):
        if con.execute(REPLACE_DATABASE_SQL + STATE_QUERY).fetchall() == initial_state:
            idle_connections.append((con, initial_state))
            return
    con.close()


@pytest.fixture(scope="session")
def r():
    return json.loads((R_DIRECTORY / "answers.json").read_text())
