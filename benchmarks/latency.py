"""Small tables and first calls."""

import os
import subprocess
import sys
import tempfile
import time

FIRST_CALL_SCRIPT = """
import duckclust
duckclust.connect().sql("FROM kmeans('SELECT random() x, random() y FROM range(300)', 3)").fetchall()
"""
WARM_CALL_SCRIPT = """
import time, duckclust
from benchmarks import data, harness
con = duckclust.connect()
matrix, truth = data.generate_survey(300)
harness.load_table(con, matrix, {"cluster": truth})
def time_query():
    started = time.perf_counter()
    con.execute("FROM %s").fetchall()
    return time.perf_counter() - started
print(sorted(time_query() for _ in range(21))[10])
"""


def _time_script(script, **environment):
    started = time.perf_counter()
    command = [sys.executable, "-c", script]
    process = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=True)
    return time.perf_counter() - started, process.stdout.splitlines()[-1:]


def main(pattern):
    print("| Case | Time |\n|---|---|")
    for call in ("kmeans(t, 8)", "pam(t, 8)", "clara(t, 8)", "hclust(t, 8)", "silhouette(t)"):
        print(
            f"| `{call}`, 300 × 44, median of 21 | {float(_time_script(WARM_CALL_SCRIPT % call)[1][0]) * 1000:.0f} ms |"
        )
    with tempfile.TemporaryDirectory() as cache_directory:
        uncached_seconds, _ = _time_script(FIRST_CALL_SCRIPT, NUMBA_CACHE_DIR=cache_directory)
        cached_seconds, _ = _time_script(FIRST_CALL_SCRIPT, NUMBA_CACHE_DIR=cache_directory)
    print(f"| First `kmeans` in a new process, kernels cached | {cached_seconds:.1f} s |")
    print(f"| First `kmeans` in a new process, empty kernel cache | {uncached_seconds:.1f} s |")
