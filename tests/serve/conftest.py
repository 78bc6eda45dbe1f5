import pytest
from serving import Server

import duckclust
from duckclust.cli.demo import PENGUINS


@pytest.fixture(scope="session")
def database_path(tmp_path_factory):
    """A database file, next to a CSV file that no client may read."""
    path = tmp_path_factory.mktemp("served") / "shop.duckdb"
    path.with_name("private.csv").write_text("x\n1\n2\n3\n")
    with duckclust.connect(str(path)) as con:
        con.execute(f"""
            CREATE TABLE penguins AS FROM read_csv('{PENGUINS}', nullstr = 'NA');
            CREATE VIEW segments AS FROM kmeans(penguins, 3, columns := '_mm$|_g$');
            CREATE SCHEMA other;
            CREATE TABLE other.model AS FROM cluster_fit(penguins, 3, columns := '_mm$|_g$');
            CREATE TABLE other.typed_columns (
                id INTEGER NOT NULL, price DECIMAL(9, 2), day DATE, tags VARCHAR[], center MAP(VARCHAR, DOUBLE)
            );
            COMMENT ON COLUMN other.typed_columns.price IS 'in euros';
            CREATE SEQUENCE counter;
            CREATE MACRO split(k) AS TABLE FROM kmeans(penguins, k, columns := '_mm$');
            CREATE MACRO run_text(text) AS TABLE FROM query(text);
            CREATE MACRO run_again(text) AS TABLE FROM run_text(text);
            CREATE MACRO fit_text(text) AS TABLE FROM kmeans(text || '', 1);
        """)
    return path


@pytest.fixture(scope="session")
def server(database_path):
    with Server(database_path) as running:
        yield running


@pytest.fixture
def client(server):
    with server.connect() as connection:
        yield connection
