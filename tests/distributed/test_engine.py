"""`engine := 'dask'` through SQL: results, bad files and failures of the cluster."""

import logging
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

import dask
import duckdb
import numpy as np
import pytest
from distributed import Client, WorkerPlugin, versions

import duckclust
from duckclust.distributed import partitions
from duckclust.validation.indices import MIXTURE_INDICES

from helpers import Database, generate_blobs, wait_until

ROW_COUNT, FILE_COUNT = 48_000, 4  # More rows than the client's sample.


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The SQL literal of a glob of Parquet files."""
    directory = tmp_path_factory.mktemp("parts")
    with duckdb.connect() as con:
        for index, rows in enumerate(np.split(generate_blobs(ROW_COUNT)[0], FILE_COUNT)):
            Database(con).create_table("part", rows)
            con.execute(f"COPY part TO '{directory}/{index}.parquet'")
    return f"'{directory}/*.parquet'"


@pytest.fixture(autouse=True)
def use_small_partitions(monkeypatch, tmp_path):
    monkeypatch.setattr(partitions, "_MIN_PARTITION_CELLS", 1)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def engine(dask_client):
    """The SQL arguments that select the shared cluster. Every test must leave it without tasks or data."""
    yield f"engine := 'dask', scheduler := '{dask_client.scheduler.address}'"
    wait_until(lambda: is_idle(dask_client))


def is_idle(client):
    worker_counts = client.run(lambda dask_worker: len(dask_worker.data) + len(dask_worker.state.tasks))
    return not client.cluster.scheduler.tasks and not any(worker_counts.values())


def count_tasks(client):
    return client.cluster.scheduler.n_tasks


def test_the_model_is_ordinary_and_no_row_passes_through_the_client(db, source, engine, monkeypatch):
    expected = db(f"SELECT cluster, n FROM cluster_fit({source}, 3)")
    with monkeypatch.context() as patch:
        patch.setattr("duckclust.bridge.jobs.Job.add_batch", lambda *_: pytest.fail("DuckDB sent rows"))
        db(f"CREATE TABLE model AS FROM cluster_fit({source}, 3, nstart := 4, {engine})")
    assert db("SELECT cluster, n FROM model") == expected
    assert db(f"SELECT cluster, count(*) FROM cluster_predict({source}, model) GROUP BY ALL ORDER BY ALL") == expected
    settings = db.fetch_value(f"SELECT cluster_settings FROM cluster_predict({source}, model) LIMIT 1")
    assert settings.endswith("method=kmeans; nstart=4")


def test_the_current_client_runs_the_fit_and_stays_open(db, source, dask_client):
    with Client(dask_client.scheduler.address) as client:
        task_count = count_tasks(dask_client)
        assert len(db(f"FROM cluster_fit({source}, 3, engine := 'dask')")) == 3
        assert count_tasks(dask_client) > task_count and client.status == "running"
        wait_until(lambda: is_idle(dask_client))


def test_relative_paths_are_the_clients(db, engine):
    Path("data [1]").mkdir()
    db("COPY (SELECT range % 2 * 10 + range / 100 AS x FROM range(50)) TO 'data [1]/a.parquet'")
    db("SET file_search_path = 'data*'")
    assert db(f"SELECT n FROM cluster_fit('a.parquet', 2, {engine})") == [(25,), (25,)]


def test_a_prepared_statement_sees_new_files(db, engine):
    db("COPY (SELECT random() AS x FROM range(50)) TO 'a.parquet'")
    db(f"PREPARE fit AS SELECT n FROM cluster_fit('*.parquet', 1, {engine})")
    assert db.fetch_value("EXECUTE fit") == 50
    db("COPY (FROM 'a.parquet') TO 'b.parquet'")
    assert db.fetch_value("EXECUTE fit") == 100


@pytest.mark.parametrize("method", ["'kmeans'", "'gmm', covariance := 'diag'"])
def test_choose_k_marks_only_the_fits_statistics_exact(db, source, engine, method):
    names = ["recommended", "objective", "silhouette", "explained", *(MIXTURE_INDICES if "gmm" in method else ())]
    call = f"choose_k({source}, [2, 3], method := {method}, indices := {names}, sample := 500"
    expected, actual = (
        db(f"SELECT k, index, value, best, exact FROM {call}{suffix})") for suffix in ("", f", {engine}")
    )
    assert [(k, name, best) for k, name, _, best, _ in actual] == [(k, name, best) for k, name, _, best, _ in expected]
    for (_, name, value, _, is_exact), (_, _, expected_value, _, _) in zip(actual, expected, strict=True):
        assert is_exact == (name == "objective" or name in MIXTURE_INDICES)
        assert value == pytest.approx(expected_value, rel=1e-3 if is_exact else 0.05), name


def test_choose_k_gives_null_for_an_infeasible_k(db, engine):
    db("COPY (SELECT range % 3 * 1.5 AS x FROM range(30)) TO 'a.parquet'")
    query = (
        "SELECT k, index, round(value, 6), best FROM choose_k('a.parquet', 4, indices := ['objective', 'dunn', 'kl']{})"
    )
    assert db(query.format(f", {engine}")) == db(query.format(""))


def test_choose_k_keeps_the_objective_of_a_cluster_that_the_sample_lacks(db, source, engine, monkeypatch):
    monkeypatch.setattr("duckclust.distributed.samples.UNIFORM_SAMPLE_SIZE", 100)
    db(f"COPY (SELECT x1 FROM {source} UNION ALL SELECT 1e5) TO 'a.parquet'")
    call = "choose_k('a.parquet', [2], indices := ['objective', 'silhouette'], scale := 'none'"
    expected = db.fetch_value(f"SELECT value FROM {call}) WHERE index = 'objective'")
    assert db.fetch_column(f"SELECT value FROM {call}, {engine})")[:2] == [pytest.approx(expected), None]


def test_choose_k_inherits_the_settings_of_labelled_files(db, engine):
    db("COPY (FROM kmeans(penguins, 3, columns := '_mm$', scale := 'range')) TO 'kmeans.parquet'")
    db("COPY (FROM hclust(penguins, 3, columns := '_mm$')) TO 'hclust.parquet'")
    query = "SELECT value FROM choose_k('kmeans.parquet', [2], indices := 'objective'{})"
    assert db.fetch_column(query.format(f", {engine}")) == pytest.approx(db.fetch_column(query.format("")))
    db.assert_query_error(f"FROM choose_k('hclust.parquet', 2, {engine})", "method 'hclust' cannot run")


def test_empty_files_change_nothing(db, source, engine):
    db(f"COPY (FROM {source} LIMIT 500) TO 'b.parquet'")
    expected = db(f"FROM cluster_fit('*.parquet', 3, {engine})")
    db("COPY (FROM 'b.parquet' LIMIT 0) TO 'a.parquet'; COPY (FROM 'b.parquet' LIMIT 0) TO 'c.parquet'")
    assert db(f"FROM cluster_fit('*.parquet', 3, {engine})") == expected
    db.assert_query_error(f"FROM cluster_fit('a.parquet', 3, {engine})", "cluster_fit: the source has no rows")


def test_files_with_different_schemas(db, engine):
    db("COPY (SELECT range::INTEGER * 3 AS x, range / 7 AS y FROM range(40)) TO 'a.parquet'")
    db("COPY (SELECT range / 7 AS Y, range + 500.25::DOUBLE AS x FROM range(41)) TO 'b.parquet'")
    query = f"SELECT center['x'] FROM cluster_fit('*.parquet', 2, scale := 'none', {engine})"
    assert db.fetch_column(query) == pytest.approx([520.25, 58.5])  # No value is cast to the first file's INTEGER.
    db("COPY (SELECT 'text' AS x, 1.5 AS y) TO 'c.parquet'")
    db.assert_query_error(query, r"column x is DOUBLE in .*b\.parquet, but VARCHAR in .*c\.parquet")
    db("COPY (SELECT 1 AS x) TO 'c.parquet'")
    db.assert_query_error(query, r"c\.parquet has no column y")
    Path("c.parquet").write_text("x,y\n1,2\n3,4\n5,6\n")
    db.assert_query_error(query, r"c\.parquet is not a readable Parquet file")


def test_rows_beyond_the_workers_memory_spill(db, source, engine, dask_client):
    def set_spill_target(byte_count, dask_worker):
        previous, dask_worker.data.fast.n = dask_worker.data.fast.n, byte_count
        return previous

    def count_spilled_bytes():
        metrics = dask_client.run(lambda dask_worker: dict(dask_worker.data.cumulative_metrics))
        return sum(worker.get(("disk-write", "bytes"), 0) for worker in metrics.values())

    query = f"FROM cluster_fit({source}, 3, {engine})"
    expected, initial_bytes, data_bytes = db(query), count_spilled_bytes(), ROW_COUNT * 4 * 8
    # Dask's own threshold for results in memory. A limit on the process would need gigabytes of rows.
    previous_target = max(dask_client.run(set_spill_target, data_bytes // 10).values())
    try:
        assert db(query) == expected
    finally:
        dask_client.run(set_spill_target, previous_target)
    assert count_spilled_bytes() - initial_bytes > data_bytes / 2


def test_an_interrupt_cancels_the_tasks_and_frees_the_workers_memory(db, source, engine, dask_client):
    def is_fitting():
        tasks = list(dask_client.cluster.scheduler.tasks.values())
        return {("duckclust-store", "memory"), ("duckclust-pass", "processing")} <= {
            (task.prefix.name, task.state) for task in tasks
        }

    def interrupt_during_fit():
        try:
            wait_until(is_fitting, timeout=120)
            fit_started.set()
        finally:
            db.con.interrupt()

    thread, fit_started = threading.Thread(target=interrupt_during_fit), threading.Event()
    thread.start()
    with pytest.raises(duckdb.InterruptException):
        db(f"FROM choose_k({source}, 5000, {engine})")
    thread.join()
    assert fit_started.is_set()
    wait_until(lambda: is_idle(dask_client) and not any(item.name == "duckclust" for item in threading.enumerate()))
    assert db.fetch_value("SELECT 1") == 1


@pytest.mark.parametrize("is_listening", [False, True])
def test_an_unreachable_scheduler_times_out(db, source, is_listening):
    with socket.socket() as port, dask.config.set({"distributed.comm.timeouts.connect": "0.3s"}):
        port.bind(("127.0.0.1", 0))
        if is_listening:
            port.listen()
        address = f"127.0.0.1:{port.getsockname()[1]}"
        db.assert_query_error(
            f"FROM cluster_fit({source}, 3, scheduler := '{address}')",
            f"cluster_fit: scheduler is '{address}', but no Dask scheduler answered there within 0.3 s",
        )


def test_a_workers_address_is_not_a_scheduler(db, source, dask_client):
    address = min(dask_client.nthreads())
    db.assert_query_error(f"FROM cluster_fit({source}, 3, scheduler := '{address}')", "the address of a Worker")


@pytest.mark.filterwarnings("ignore:Mismatched versions")
def test_mismatched_versions_fail_before_any_task(db, source, engine, dask_client, monkeypatch):
    query, task_count = f"FROM cluster_fit({source}, 3, {engine})", count_tasks(dask_client)
    address, version = max(dask_client.nthreads()), duckclust.__version__
    dask_client.run(lambda: setattr(duckclust, "__version__", "0.1.0"), workers=[address])
    try:
        db.assert_query_error(query, f"worker {address} has duckclust 0.1.0, but this client has duckclust {version}")
    finally:
        dask_client.run(lambda: setattr(duckclust, "__version__", version))
    get_version = versions._version_cached
    monkeypatch.setattr(versions, "_version_cached", lambda name: "2020.1" if name == "dask" else get_version(name))
    db.assert_query_error(query, f"has dask {dask.__version__}, but this client has dask 2020.1")
    assert count_tasks(dask_client) == task_count


class ExitDuringFit(WorkerPlugin):
    """Ends one worker's process when it starts its fifth task of a pass."""

    def __init__(self, marker_path):
        self.marker_path, self.task_count = marker_path, 0

    def transition(self, key, start, finish, **_):
        self.task_count += finish == "executing" and "duckclust-pass" in str(key)
        if self.task_count == 5 and not self.marker_path.exists():
            self.marker_path.touch(exist_ok=False)
            os._exit(1)


def test_a_worker_that_exits_in_mid_fit_does_not_change_the_model(db, source, engine, dask_client, tmp_path):
    query = f"FROM cluster_fit({source}, 3, {engine})"
    expected, process_ids = db(query), set(dask_client.run(os.getpid).values())
    dask_client.register_plugin(ExitDuringFit(tmp_path / "exited"), name="exit")
    try:
        assert db(query) == expected
        wait_until(lambda: len(dask_client.nthreads()) == 2)
    finally:
        dask_client.unregister_worker_plugin("exit")
    assert len(process_ids - set(dask_client.run(os.getpid).values())) == 1


def test_two_local_clusters_in_one_query_restore_the_log_levels(db):
    db("COPY penguins TO 'a.parquet'")
    handlers = logging.getLogger("distributed").handlers
    levels = [handler.level for handler in handlers]
    calls = (f"FROM cluster_fit('a.parquet', {k}, columns := '_mm$', engine := 'dask')" for k in (2, 3))
    assert len(db(" UNION ALL ".join(calls))) == 5
    assert [handler.level for handler in handlers] == levels


def test_a_script_without_a_client_or_main_guard_leaves_nothing(db, source, tmp_path):
    (temp_directory := tmp_path / "temp").mkdir()
    Path("script.py").write_text(f"""
import threading, psutil, duckclust
print(duckclust.connect().sql("SELECT cluster, n FROM cluster_fit({source}, 3, engine := 'dask')").fetchall())
assert not psutil.Process().children(recursive=True) and not psutil.Process().net_connections()
assert not [thread for thread in threading.enumerate() if "IO loop" in thread.name]
""")
    environment = os.environ | {"TMPDIR": str(temp_directory)}
    process = subprocess.run(
        [sys.executable, "script.py"], env=environment, capture_output=True, text=True, timeout=600
    )
    error_lines = [line for line in process.stderr.splitlines() if "compiling for this" not in line]
    assert (process.returncode, error_lines) == (0, [])
    assert process.stdout == f"{db(f'SELECT cluster, n FROM cluster_fit({source}, 3)')}\n"
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["script.py", "temp"]
