"""Fits on Dask: against dask-ml and the local engine, by worker count, and by pass.

Every cluster is a LocalCluster of single-threaded worker processes on 127.0.0.1.
"""

import logging
import multiprocessing
import pickle
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client, LocalCluster

import duckclust
from benchmarks import data

COLUMN_COUNT, K, FILE_ROWS, ROW_GROUP_ROWS = 18, 6, 500_000, 125_000
# The worker-side task of one iteration of each method.
PASS_TASKS = {
    "kmeans": "_sum_block",
    "clara": "_sum_distances",
    "gmm": "_reduce_block",
    "latent_class": "_reduce_block",
}


@contextmanager
def _open_cluster(worker_count):
    cluster = LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        memory_limit="6GB",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.ERROR,
    )
    with cluster, Client(cluster) as client:
        yield client


@contextmanager
def _write_files(row_count, generate=data.generate_continuous, column_count=COLUMN_COUNT, dtype=None):
    """Yield the glob of temporary Parquet files."""
    with tempfile.TemporaryDirectory() as directory:
        for part in range(row_count // FILE_ROWS):
            rows = np.ascontiguousarray(generate(FILE_ROWS, column_count, K, part=part)[0].T, dtype)
            table = pa.table({f"q{j + 1}": values for j, values in enumerate(rows)})
            path = Path(directory, f"{part:03}.parquet")
            pq.write_table(table, path, row_group_size=ROW_GROUP_ROWS, use_dictionary=rows.dtype.kind == "i")
        yield f"{directory}/*.parquet"


def _time_fit(connection, source, arguments="", repeat_count=3):
    """Store the model as the table `model`. Return the least seconds after the first run, which loads kernels."""
    seconds = []
    for _ in range(repeat_count):
        start = time.perf_counter()
        connection.execute(f"CREATE OR REPLACE TABLE model AS FROM cluster_fit('{source}', {K}{arguments})")
        seconds.append(time.perf_counter() - start)
    return min(seconds[1:] or seconds)


def _load_kernels(connection, source, arguments):
    """Fit the first file, whose two partitions reach both workers."""
    _time_fit(connection, source.replace("*", "000"), arguments + ", max_iter := 2" * ("clara" not in arguments), 1)


def _connect():
    connection = duckclust.connect()
    connection.execute("SET enable_progress_bar = false")
    return connection


def _format_fit(connection, source):
    query = f"SELECT avg(cluster_distance), avg(cluster_distance ** 2) FROM cluster_predict('{source}', model)"
    return "{:.6f} | {:.6f}".format(*connection.sql(query).fetchall()[0])


def _compare_engines():
    print("| k-means, 3M × 18 | Seconds | Mean distance | Mean squared distance |\n|---|---|---|---|")
    with _write_files(3_000_000) as source, _connect() as connection:
        seconds = _time_fit(connection, source)
        print(f"| Local engine | {seconds:.2f} | {_format_fit(connection, source)} |")
        with _open_cluster(2):
            seconds = _time_fit(connection, source, ", engine := 'dask'")
        print(f"| Dask, 2 workers | {seconds:.2f} | {_format_fit(connection, source)} |")


def _time_dask_ml():
    """It starts from a standardized array in the workers' memory. Its `inertia_` sums unsquared distances."""
    import dask.dataframe as dd
    from dask_ml.cluster import KMeans
    from distributed import wait

    with _write_files(3_000_000) as source, _open_cluster(2):
        rows = dd.read_parquet(source).to_dask_array(lengths=True)
        wait(rows := data.standardize(rows).persist())
        start = time.perf_counter()
        model = KMeans(n_clusters=K, random_state=0).fit(rows)
        print(f"| dask-ml, 2 workers | {time.perf_counter() - start:.1f} | {model.inertia_ / len(rows):.6f} | |")


def _compare_worker_counts():
    print("| k-means, 24M × 18 five-point | Seconds |\n|---|---|")
    with _write_files(24_000_000, data.generate_survey) as source, _connect() as connection:
        for worker_count in (1, 2):
            with _open_cluster(worker_count):
                _load_kernels(connection, source, ", engine := 'dask'")
                seconds = _time_fit(connection, source, ", engine := 'dask'", 1)
            print(f"| Workers: {worker_count} | {seconds:.2f} |", flush=True)


def _fit_in_process(source, scheduler):
    """Return the seconds and the peak resident megabytes of a new client process."""
    with _connect() as connection:
        seconds = _time_fit(connection, source, f", scheduler := '{scheduler}'", 1)
    return seconds, int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def _measure_client_memory():
    print("| k-means, 4 five-point columns | Seconds | Client's peak MB |\n|---|---|---|")
    for row_count in (10_000_000, 100_000_000):
        with (
            _write_files(row_count, data.generate_survey, 4, np.int8) as source,
            _open_cluster(2) as client,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor,
        ):
            seconds, megabytes = executor.submit(_fit_in_process, source, client.scheduler.address).result()
        print(f"| {row_count:,} rows | {seconds:.1f} | {megabytes:.0f} |", flush=True)


def _measure_passes():
    """Sizes are those of the pickled task and result. Dask's own messages are extra."""
    from duckclust.distributed.backend import DaskBackend

    map_reduce, records = DaskBackend.map_reduce, []

    def record_pass(backend, task, merge, stage=None):
        start = time.perf_counter()
        result = map_reduce(backend, task, merge, stage)
        seconds, name = time.perf_counter() - start, getattr(task, "func", task).__name__
        records.append((name, seconds, len(pickle.dumps(((*backend.steps, task), merge))), len(pickle.dumps(result))))
        return result

    row_count, worker_count = 3_000_000, 2
    print(
        "| 3M × 18 five-point | Seconds | Before the starts | Passes | ns per row and pass | Bytes out | Bytes back |"
    )
    print("|---|---|---|---|---|---|---|")
    with (
        _write_files(row_count, data.generate_survey) as source,
        _connect() as connection,
        _open_cluster(worker_count),
        mock.patch.object(DaskBackend, "map_reduce", record_pass),
    ):
        for method, task_name in PASS_TASKS.items():
            arguments = f", engine := 'dask', method := '{method}'" + ", covariance := 'diag'" * (method == "gmm")
            _load_kernels(connection, source, arguments)
            records.clear()
            seconds, names = _time_fit(connection, source, arguments, 1), [record[0] for record in records]
            setup_seconds = sum(record[1] for record in records[: names.index("sample_block") + 1])
            pass_seconds, sent, received = np.median([record[1:] for record in records if record[0] == task_name], 0)
            print(
                f"| `{method}` | {seconds:.1f} | {setup_seconds:.1f} | {len(records)} "
                f"| {1e9 * pass_seconds * worker_count / row_count:.0f} | {sent:,.0f} | {received:,.0f} |",
                flush=True,
            )


def main(pattern):
    cases = {
        "engines": _compare_engines,
        "dask-ml": _time_dask_ml,
        "workers": _compare_worker_counts,
        "memory": _measure_client_memory,
        "passes": _measure_passes,
    }
    for name, run_case in cases.items():
        if re.search(pattern, name):
            run_case()
