"""Large tables in bounded memory."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import data

TIMING_SCRIPT = """
import sys, time, duckclust
from benchmarks.harness import read_memory_megabytes
limit, file, call, directory = sys.argv[1:]
con = duckclust.connect(config={"memory_limit": limit, "temp_directory": directory + "/spill"})
con.execute("SET enable_progress_bar = false").fetchall()
con.execute(f"CREATE TABLE m AS FROM cluster_fit('FROM ''{file}'' LIMIT 5000', 8, columns := '^q')").fetchall()
times = {}
for rows in sys.stdin.read().split():
    con.execute(f"CREATE OR REPLACE VIEW t AS FROM '{file}' " + f"LIMIT {rows}" * (rows != "all")).fetchall()
    started = time.perf_counter()
    con.execute(f"SELECT max(COLUMNS('^(cluster|silhouette)$')) FROM {call}").fetchall()
    times.setdefault(rows, []).append(time.perf_counter() - started)
print(*map(min, times.values()), read_memory_megabytes("VmHWM"))
"""

# (memory_limit, kind, row count, column count, call, exponent of the time complexity in the row count)
CASES = [
    ("500MB", "continuous", 20 * 10**6, 16, "kmeans(t, 8)", 1),
    ("500MB", "continuous", 20 * 10**6, 16, "clara(t, 8)", 1),
    *[("2GB", "survey", 50 * 10**6, 20, call, 1) for call in ("kmeans(t, 8)", "clara(t, 8)", "cluster_predict(t, m)")],
    *[
        ("2GB", "continuous", 10**5, 20, f"hclust(t, 8, linkage := '{name}')", 2)
        for name in ("ward", "single", "complete", "average")
    ],
    ("1GB", "survey", 10**7, 30, "latent_class(t, 8)", 1),
    ("1GB", "continuous", 10**7, 30, "gmm(t, 8, covariance := 'tied')", 1),
    ("2GB", "continuous", 10**5, 20, "pam(t, 8)", 2),
    ("2GB", "continuous", 3 * 10**5, 20, "silhouette(t, 'truth_id')", 2),
]


def _write_parquet(path, kind, row_count, column_count):
    """Write rows from the same clusters, a million at a time."""
    writer = None
    for part in range(-(-row_count // 10**6)):
        matrix, labels = data.GENERATORS[kind](min(row_count, 10**6), column_count, part=part)
        table = pa.table({f"q{j + 1}": matrix[:, j] for j in range(column_count)} | {"truth_id": labels})
        writer = writer or pq.ParquetWriter(path, table.schema, compression="none", use_dictionary=kind == "survey")
        writer.write_table(table, row_group_size=1 << 17)
    writer.close()


def main(pattern):
    print("| Case, from Parquet | memory_limit | Time | Peak process memory | Scaling: measured / expected |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        for limit, kind, row_count, column_count, call, exponent in CASES:
            name = f"`{call}`, {row_count:,} × {column_count} {kind}"
            if not re.search(pattern, name):
                continue
            file = Path(directory, f"{kind}_{row_count}_{column_count}.parquet")
            if not file.exists():
                for stale_file in Path(directory).glob("*.parquet"):
                    stale_file.unlink()
                _write_parquet(file, kind, row_count, column_count)
            command = [sys.executable, "-c", TIMING_SCRIPT, limit, file, call, directory]
            sizes = f"{min(row_count // 10, 300_000)}" + f" {row_count // 10} all" * 3  # the first run compiles
            process = subprocess.run(command, input=sizes, stdout=subprocess.PIPE, text=True, check=True)
            tenth_seconds, full_seconds, peak_megabytes = map(float, process.stdout.split()[-3:])
            print(
                f"| {name} | {limit} | {full_seconds:.1f} s | {peak_megabytes / 1e3:.2f} GB "
                f"| {full_seconds / tenth_seconds / 10**exponent:.2f}× |",
                flush=True,
            )
