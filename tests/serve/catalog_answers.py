"""Record PostgreSQL's answers to catalog/queries.sql and catalog/errors.sql in catalog/answers.json.

    python tests/serve/catalog_answers.py "host=127.0.0.1 user=postgres dbname=EMPTY_DATABASE"

Everything runs in one transaction, which is rolled back. The committed answers are from PostgreSQL 18.
"""

import json
import sys
from pathlib import Path

import psycopg

DIRECTORY = Path(__file__).with_name("catalog")
SCHEMA = (DIRECTORY / "schema.sql").read_text(encoding="utf-8")
_QUERY_BLOCKS = (DIRECTORY / "queries.sql").read_text(encoding="utf-8").split("-- name: ")[1:]
QUERIES = dict(block.split("\n", 1) for block in _QUERY_BLOCKS)
FAILING_QUERIES = (DIRECTORY / "errors.sql").read_text(encoding="utf-8").splitlines()


def fetch_answer(connection, query):
    """Return the column names, then each row as the text that the server sent."""
    result = connection.execute(query).pgresult
    columns = range(result.nfields)
    rows = [[result.fname(j) for j in columns]]
    rows += [[result.get_value(i, j) for j in columns] for i in range(result.ntuples)]
    return [[None if value is None else value.decode() for value in row] for row in rows]


def fetch_sqlstate(connection, query):
    try:
        with connection.transaction():
            connection.execute(query)
    except psycopg.Error as error:
        return error.sqlstate
    return None


def record_answers(conninfo):
    with psycopg.connect(conninfo, autocommit=True) as connection, connection.transaction(force_rollback=True):
        connection.execute(f"CREATE SCHEMA main; SET search_path = main; {SCHEMA}")
        connection.execute("""
            CREATE ROLE catalog_reader;
            GRANT USAGE ON SCHEMA main, sales TO catalog_reader;
            GRANT SELECT, REFERENCES ON ALL TABLES IN SCHEMA main, sales TO catalog_reader;
            SET ROLE catalog_reader;
        """)
        answers = {name: fetch_answer(connection, query) for name, query in QUERIES.items()}
        answers |= {query: fetch_sqlstate(connection, query) for query in FAILING_QUERIES}
    lines = [f"{json.dumps(key)}: {json.dumps(answer)}" for key, answer in answers.items()]
    (DIRECTORY / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    record_answers(sys.argv[1])
