"""Plots and the report."""

import contextlib
import io
import re
import subprocess
import sys
import tempfile
import time

import duckclust
from benchmarks import data, harness

ROW_COUNT = 1_000_000

# The query of each input table. PLOTS holds (function, input table, arguments).
INPUTS = {
    "segments": "FROM kmeans(t, 8)",
    "tree": "FROM hclust_tree(t, 'ward', prototypes := 100)",
    "widths": "FROM silhouette(segments, sample := 200)",
    "fuzzy": "FROM fanny(t, 4, columns := ['q1', 'q2', 'q3'])",
    "profiles": "FROM cluster_profile(segments)",
    "choice": "FROM choose_k('FROM t LIMIT 1000')",  # a row for each k and index, at any size
}
PLOTS = [
    ("clusters", "segments", {}),
    ("pairs", "segments", {}),
    ("heatmap", "segments", {}),
    ("heatmap", "segments", {"of": "correlations"}),
    ("distances", "segments", {}),
    ("dendrogram", "tree", {"k": 8}),
    ("silhouette", "widths", {}),
    ("membership", "fuzzy", {}),
    ("profile", "profiles", {}),
    ("profile_bars", "profiles", {}),
    ("choose_k", "choice", {}),
]
REPORTS = [
    "survey.parquet",
    "survey.parquet -k 8",
    "survey.parquet --model model.parquet",
    "segments.parquet --cluster cluster",
]


def _time_call(function, *arguments, **keywords):
    started = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - started


def _render_plot(name, relation, arguments):
    getattr(duckclust.plot, name)(relation, **arguments).savefig(io.BytesIO(), format="png")


def main(pattern):
    connection = duckclust.connect()
    connection.execute("SET enable_progress_bar = false").fetchall()
    harness.load_table(connection, data.generate_survey(ROW_COUNT)[0], {})
    connection.execute(f"CREATE TABLE segments AS {INPUTS['segments']}").fetchall()
    print(f"Generated survey, {ROW_COUNT:,} × 44. A plot is timed from its stored input to a PNG, ", end="")
    print("on its second call. The report is a new process, from a Parquet file to the page.\n")
    print("| Case | Input rows | Time |\n|---|---|---|")
    for name, table, arguments in PLOTS:
        if not re.search(pattern or "", name):
            continue
        connection.execute(f"CREATE TABLE IF NOT EXISTS {table} AS {INPUTS[table]}").fetchall()
        [(row_count,)] = connection.execute(f"SELECT count(*) FROM {table}").fetchall()
        times = [_time_call(_render_plot, name, connection.table(table), arguments) for _ in range(2)]
        call = ", ".join([table, *(f"{key}={value!r}" for key, value in arguments.items())])
        print(f"| `plot.{name}({call})` | {row_count:,} | {times[1]:.1f} s |", flush=True)
    if reports := [arguments for arguments in REPORTS if re.search(pattern or "", f"report {arguments}")]:
        with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
            connection.execute("COPY t TO 'survey.parquet'; COPY segments TO 'segments.parquet'").fetchall()
            connection.execute("COPY (FROM cluster_fit(t, 8)) TO 'model.parquet'").fetchall()
            connection.close()
            for arguments in reports:
                command = [sys.executable, "-m", "duckclust", "report", *arguments.split()]
                seconds = _time_call(subprocess.run, command, check=True, capture_output=True)
                print(f"| `duckclust report {arguments}` | {ROW_COUNT:,} | {seconds:.1f} s |", flush=True)
