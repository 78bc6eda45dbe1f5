"""Command line and server."""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psycopg

import duckclust
from benchmarks import data, harness
from benchmarks.server import run_server

# The equivalent script: reads a Parquet file, and writes it with a cluster column.
PEER_SCRIPT = """
import sys, pandas as pd
method, source, target = sys.argv[1:]
table = pd.read_parquet(source)
x = ((table - table.mean()) / table.std()).to_numpy()
if method == "kmeans":
    from sklearn.cluster import KMeans
    table["cluster"] = KMeans(8, n_init=10, random_state=0).fit(x).labels_
elif method == "hclust":
    import fastcluster, scipy.cluster.hierarchy as hierarchy
    table["cluster"] = hierarchy.fcluster(fastcluster.linkage(x, "complete"), 8, "maxclust")
else:
    import kmedoids, sklearn.metrics
    table["cluster"] = kmedoids.fasterpam(sklearn.metrics.pairwise_distances(x.astype("f")), 8).labels
table.to_parquet(target)
"""
CASES = [("kmeans", 1000), ("kmeans", 10**6), ("hclust", 1000), ("hclust", 20_000), ("pam", 20_000)]


def _format_min_time(run):
    times = []
    while len(times) < 2 or (len(times) < 5 and sum(times) < 2.5):
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return f"{min(times):.3g} s"


def _time_interfaces(method, row_count, directory):
    source, output_path, database_path = (Path(directory, name) for name in ("t.parquet", "o.parquet", "t.duckdb"))
    all_columns_query = f"FROM {method}(t, 8)"
    counts_query = f"SELECT cluster, count(*) {all_columns_query} GROUP BY ALL"
    with duckclust.connect(database_path) as connection:
        harness.load_table(connection, data.generate_survey(row_count)[0], {})
        connection.sql("FROM t").write_parquet(str(source))
        times = [_format_min_time(lambda: connection.sql(all_columns_query).to_arrow_table())]
    with run_server(database_path) as (address, _), psycopg.connect(address, autocommit=True) as client:
        times += [_format_min_time(lambda sql=sql: client.execute(sql)) for sql in (counts_query, all_columns_query)]
    for command in (
        ["-m", "duckclust", "sql", f"FROM {method}('{source}', 8)", "-o", output_path],
        ["-c", PEER_SCRIPT, method, source, output_path],
    ):
        times.append(
            _format_min_time(lambda arguments=command: subprocess.run([sys.executable, *arguments], check=True))
        )
    return times


def main(pattern):
    print(
        "| Case | In process, all columns | Server, counts | Server, all columns "
        "| `duckclust sql`, Parquet to Parquet | Script with pandas and the peer |"
    )
    print("|---|---|---|---|---|---|")
    for method, row_count in CASES:
        if re.search(pattern, name := f"{method}, {row_count:,} survey"):
            with tempfile.TemporaryDirectory() as directory:
                print(f"| {name} | {' | '.join(_time_interfaces(method, row_count, directory))} |", flush=True)
