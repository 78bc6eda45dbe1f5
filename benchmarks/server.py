"""Server: row throughput, and concurrent load.

BENCHMARK_POSTGRES_URL names a PostgreSQL database to compare with. The rows go in a temporary table there.
"""

import io
import os
import random
import re
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import psycopg
from pyarrow import csv

import duckclust
from benchmarks import data, harness

CLIENT_COUNT, WARM_UP_SECONDS, RUN_SECONDS = 8, 10, 60
CALLS = [f"kmeans(t, {k})" for k in (3, 5, 8)] + ["clara(t, 4)", "pam(small, 4)", "hclust(small, 6)"]
QUERIES = [f"SELECT cluster, count(*) FROM {call} GROUP BY ALL ORDER BY 1" for call in CALLS]
LONG_QUERY = "SELECT count(*) FROM kmeans(t, 200, nstart := 1000)"
ROW_COUNT, COLUMN_COUNT = 1_000_000, 44
INTEGER_SQL, DOUBLE_SQL = "CAST(hash(range, {0}) % 5 + 1 AS INTEGER)", "hash(range, {0}) / 1e19"
TEXT_SQL = "'answer ' || hash(range, {0}) % 1000"
DATE_SQL = "DATE '2020-01-01' + CAST(hash(range, {0}) % 2000 AS INTEGER)"
TIMESTAMP_SQL = "TIMESTAMP '2020-01-01' + to_seconds(hash(range, {0}) % 100000000)"
DECIMAL_SQL = "CAST(hash(range, {0}) % 1000000 / 100 AS DECIMAL(9, 2))"
# Each table's columns cycle through its expressions.
TABLES = {
    "small integers": [INTEGER_SQL],
    "doubles": [DOUBLE_SQL],
    "mixed": [INTEGER_SQL] * 4 + [TEXT_SQL] * 3 + [DOUBLE_SQL, DATE_SQL, TIMESTAMP_SQL, DECIMAL_SQL],
}


def _create_database(path):
    """Write the database, and return each query's in-process result."""
    with duckclust.connect() as connection:
        connection.execute("SET enable_progress_bar = false")
        harness.load_table(connection, data.generate_survey(20_000)[0], {})
        connection.execute(f"ATTACH '{path}' AS served; CREATE TABLE served.t AS FROM t; USE served")
        connection.execute("CREATE TABLE small AS FROM t LIMIT 1000")
        return {query: connection.execute(query).fetchall() for query in QUERIES}


def _disconnect(connection):
    with socket.socket(fileno=os.dup(connection.fileno())) as client_socket:
        client_socket.shutdown(socket.SHUT_RDWR)


def _run_client(address, expected, seconds, seed):
    rng, counts, deadline = random.Random(seed), Counter(), time.monotonic() + seconds
    while time.monotonic() < deadline:
        with psycopg.connect(address, autocommit=True) as connection:
            while time.monotonic() < deadline and not connection.closed:
                draw = rng.random()
                if draw < 0.8:
                    query = rng.choice(QUERIES)
                    is_correct = connection.execute(query).fetchall() == expected[query]
                    counts["correct" if is_correct else "wrong"] += 1
                    continue
                interrupt = psycopg.Connection.cancel_safe if draw < 0.9 else _disconnect
                timer = threading.Timer(rng.uniform(0.1, 0.6), interrupt, [connection])
                timer.start()
                try:
                    connection.execute(LONG_QUERY)
                except psycopg.errors.QueryCanceled:
                    counts["cancelled"] += 1
                except psycopg.OperationalError:
                    if interrupt is not _disconnect:
                        raise
                    counts["disconnected"] += 1
                timer.join()
    return counts


def _run_clients(address, expected, seconds):
    with ThreadPoolExecutor(CLIENT_COUNT) as pool:
        client_counts = pool.map(lambda seed: _run_client(address, expected, seconds, seed), range(CLIENT_COUNT))
        return sum(client_counts, Counter())


def _format_idle_usage(process):
    time.sleep(2)
    return f"{process.memory_info().rss / 1e6:.0f} MB, {process.num_threads()} threads"


@contextmanager
def run_server(path):
    """Serve `path` on a free loopback port. Yields (address, process)."""
    password = secrets.token_hex(16)
    command = [sys.executable, "-m", "duckclust", "serve", str(path), "--port", "0"]
    environment = os.environ | {"DUCKCLUST_PASSWORD": password}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = re.search(r"postgresql://\S+", server.stdout.readline())[0]
            yield f"{address}?password={password}", server
        finally:
            server.terminate()


def _copy_binary(connection):
    """Read through libpq, since psycopg's `copy` adds microseconds of Python to each row."""
    connection.pgconn.exec_(b"COPY (SELECT * FROM t) TO STDOUT (FORMAT binary)")
    while connection.pgconn.get_copy_data(0)[0] > 0:
        pass
    assert connection.pgconn.get_result().command_tuples == ROW_COUNT
    connection.pgconn.get_result()


# Name: (run count, client). `execute` receives every row, and converts none.
READERS = {
    "text": (2, lambda connection: connection.execute("SELECT * FROM t")),
    "binary": (2, lambda connection: connection.execute("SELECT * FROM t", binary=True)),
    "binary COPY": (2, _copy_binary),
    "ten rows": (50, lambda connection: connection.execute("SELECT * FROM t LIMIT 10")),
}


def _store_rows(path, expressions, postgres):
    columns = ", ".join(f"{expressions[j % len(expressions)].format(j)} AS q{j}" for j in range(COLUMN_COUNT))
    with duckclust.connect(path) as connection:
        connection.execute("SET enable_progress_bar = false")
        connection.execute(f"CREATE TABLE t AS SELECT {columns} FROM range({ROW_COUNT})")
        if postgres is None:
            return
        definitions = ", ".join(f"{row[0]} {row[1]}" for row in connection.execute("DESCRIBE t").fetchall())
        postgres.execute("SET temp_buffers = '1GB'")
        postgres.execute(f"CREATE TEMP TABLE t ({definitions.replace('DOUBLE', 'float8')})")
        with postgres.cursor().copy("COPY t FROM STDIN (FORMAT csv)") as copy:
            for batch in connection.sql("FROM t").to_arrow_reader():
                csv.write_csv(batch, text := io.BytesIO(), csv.WriteOptions(include_header=False))
                copy.write(text.getvalue())


def _time_reader(read, connection):
    started = time.perf_counter()
    read(connection)
    return time.perf_counter() - started


def _measure_throughput(table_name):
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        path, url = Path(directory, "rows.duckdb"), os.environ.get("BENCHMARK_POSTGRES_URL")
        postgres = stack.enter_context(psycopg.connect(url, autocommit=True)) if url else None
        _store_rows(path, TABLES[table_name], postgres)
        address, _ = stack.enter_context(run_server(path))
        connections = [stack.enter_context(psycopg.connect(address, autocommit=True)), *filter(None, [postgres])]
        for reader_name, (run_count, read) in READERS.items():
            runs = [[_time_reader(read, connection) for connection in connections] for _ in range(run_count)]
            times = [min(connection_times) for connection_times in zip(*runs, strict=True)]
            comparison = f"{times[1]:.3g} s | {times[0] / times[1]:.2f}" if postgres else " | "
            print(f"| {table_name}, {reader_name} | {times[0]:.3g} s | {comparison} |", flush=True)


def main(pattern):
    if table_names := list(filter(re.compile(pattern).search, TABLES)):
        print(f"| {ROW_COUNT:,} × {COLUMN_COUNT} | duckclust | PostgreSQL | Ratio |\n|---|---|---|---|")
        for table_name in table_names:
            _measure_throughput(table_name)
        print()
    if re.search(pattern, "load"):
        _measure_load()


def _measure_load():
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "survey.duckdb")
        expected = _create_database(path)
        with run_server(path) as (address, server):
            process = psutil.Process(server.pid)
            at_startup = _format_idle_usage(process)
            warm_up_counts = _run_clients(address, expected, WARM_UP_SECONDS)
            before = _format_idle_usage(process)
            counts = _run_clients(address, expected, RUN_SECONDS)
            after = _format_idle_usage(process)
    print(f"| {CLIENT_COUNT} clients for {RUN_SECONDS} s, tables up to 20,000 × 44 | Result |\n|---|---|")
    print(f"| Results equal to the in-process results | {counts['correct']} of {counts['correct'] + counts['wrong']} |")
    print(f"| Fits cancelled | {counts['cancelled']} |")
    print(f"| Clients that disconnected during a fit | {counts['disconnected']} |")
    print(f"| Server at startup | {at_startup} |")
    print(f"| Server after a {WARM_UP_SECONDS} s warm-up | {before} |")
    print(f"| Server after the run | {after} |")
    if counts["wrong"] or warm_up_counts["wrong"] or server.returncode:
        raise SystemExit("the server returned a wrong result or a nonzero exit code")
