"""Connecting to a cluster, and waiting for its tasks."""

import operator
import threading
import time

import dask
import pytest
from distributed import Client, Event, LocalCluster

from duckclust.distributed.client import gather_results, open_client
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import CancelledError, ClusterError

from helpers import wait_until


@pytest.fixture
def context():
    context = ExecutionContext(2, 1 << 30, "")
    yield context
    context.close()


def start_cluster(directory, worker_count, **options):
    """A cluster in this process, for tests that would damage the shared one."""
    options |= {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with dask.config.set(temporary_directory=str(directory)):
        return LocalCluster(n_workers=worker_count, processes=False, protocol="tcp", host="127.0.0.1", **options)


def test_results_are_in_the_order_of_the_futures(dask_client, context):
    with open_client(dask_client.scheduler.address, context) as client:
        futures = [client.submit(time.sleep, 0.1), *client.map(operator.neg, range(5))]
        assert gather_results(client, futures, context) == [None, 0, -1, -2, -3, -4]
    assert (client.status, dask_client.status) == ("closed", "running")


def test_a_task_error_is_one_line(dask_client, context):
    with pytest.raises(ClusterError, match=r"^a Dask task failed \(ZeroDivisionError: [^\n]*$"):
        gather_results(dask_client, [dask_client.submit(operator.truediv, 1, 0)], context)


def test_an_interrupt_cancels_the_queued_tasks(dask_client, context, tmp_path):
    event = Event(client=dask_client)
    blocker = dask_client.submit(event.wait, 30)
    futures = [dask_client.submit(lambda _: (tmp_path / "ran").touch(), blocker)]
    threading.Timer(0.1, context.cancellation.cancel).start()
    try:
        with pytest.raises(CancelledError):
            gather_results(dask_client, futures, context, "waiting")
        wait_until(lambda: futures[0].key not in dask_client.cluster.scheduler.tasks)
    finally:
        event.set()
    assert blocker.result() and futures[0].cancelled() and not (tmp_path / "ran").exists()


def test_a_scheduler_that_closes_is_reported(context, tmp_path):
    with start_cluster(tmp_path, 1) as cluster, open_client(cluster.scheduler_address, context) as client:
        threading.Timer(0.1, cluster.close).start()
        with pytest.raises(ClusterError, match="closed the connection"):
            gather_results(client, [client.submit(abs, -1, workers=["absent"])], context)


def test_the_local_cluster_keeps_to_the_threads_and_memory_limit(context):
    with open_client(None, context) as client:
        [(address, worker)] = client.scheduler_info(n_workers=-1)["workers"].items()
        assert address.startswith("tcp://127.0.0.1:")
        assert (worker["nthreads"], worker["memory_limit"]) == (2, 1 << 30)
        assert gather_results(client, [client.submit(abs, -1)], context) == [1]


def test_a_cluster_of_paused_workers_times_out(context, tmp_path):
    with start_cluster(tmp_path, 1, memory_limit="1MB") as cluster, Client(cluster) as client:
        wait_until(lambda: not cluster.scheduler.running)
        with (
            dask.config.set({"distributed.comm.timeouts.connect": "0.3s"}),
            pytest.raises(ClusterError, match=r"paused at its memory limit for 0\.3 s"),
        ):
            gather_results(client, [client.submit(abs, -1)], context)


def test_a_cluster_without_workers_times_out(context, tmp_path):
    with (
        start_cluster(tmp_path, 0) as cluster,
        Client(cluster),
        dask.config.set({"distributed.comm.timeouts.connect": "0.5s"}),
        pytest.raises(ClusterError, match=r"no workers for 0\.5 s"),
        open_client(None, context),
    ):
        pass
