"""Connects to a Dask cluster, and waits for its tasks without blocking cancellation."""

import asyncio
import concurrent.futures
import contextlib
import logging
import os
import pkgutil
import tempfile
import threading
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from typing import Any

import dask
import duckdb
from dask.utils import parse_timedelta
from distributed import Client, Future, KilledWorker, LocalCluster, Security, rpc
from distributed.comm import CommClosedError

import duckclust
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import CancelledError, ClusterError, format_single_line
from duckclust.runtime.quoting import quote_literal

_POLL_SECONDS, _WORKER_CHECK_SECONDS = 0.05, 1.0
_MAX_CONNECT_SECONDS = 5.0
_LOOPBACK_HOST = "127.0.0.1"
# Tasks are pickled by Python and Dask, and DuckDB reads and casts the values.
_MATCHED_PACKAGES = ("python", "dask", "distributed", "duckdb")

# A cluster changes Dask's configuration and log levels, which are global. Overlapping changes would never be undone.
_local_cluster_lock = threading.Lock()


@contextlib.contextmanager
def open_client(scheduler: str | None, context: ExecutionContext) -> Iterator[Client]:
    """Yield a client of `scheduler`, else the current client, else one of a local cluster. Close what it opened."""
    with contextlib.ExitStack() as stack:
        client = stack.enter_context(_connect_client(scheduler, context)) if scheduler else _find_current_client()
        if client is None:
            yield stack.enter_context(_start_local_client(context))
        else:
            _check_versions(client, context)
            yield client


def gather_results(
    client: Client, futures: Sequence[Future], context: ExecutionContext, stage: str | None = None
) -> list[Any]:
    """Return the results of `futures` in order. On an interrupt or an error, cancel all of them."""
    stage = stage or context.progress[0]

    def report_progress() -> None:
        context.report_progress(stage, sum(future.done() for future in futures) / max(len(futures), 1))

    async def gather() -> list[Any]:
        request = asyncio.ensure_future(client.gather(list(futures)))
        try:
            return await asyncio.shield(request)  # If cancelled directly, it leaves tasks that log errors.
        except BaseException:
            await asyncio.gather(client.cancel(list(futures)), request, return_exceptions=True)
            raise

    return _await_on_client(client, gather, context, report_progress)


def _await_on_client(
    client: Client,
    start_request: Callable[[], Any],
    context: ExecutionContext,
    report_progress: Callable[[], None] = lambda: None,
) -> Any:
    """Run a method of `client` on its event loop, where it returns an awaitable, and poll for the result."""

    async def send_request() -> Any:
        return await start_request()

    if client.status != "running":
        raise _convert_error(ConnectionError(f"the client is {client.status}"))
    loop = client.loop.asyncio_loop
    requests = [asyncio.run_coroutine_threadsafe(task, loop) for task in (send_request(), _watch_workers(client))]
    try:
        while not (done := concurrent.futures.wait(requests, _POLL_SECONDS, "FIRST_COMPLETED").done):
            context.cancellation.raise_if_cancelled()
            if client.status != "running":
                raise ConnectionError(f"the client is {client.status}")
            report_progress()
        context.cancellation.raise_if_cancelled()
        return (requests[0] if requests[0] in done else requests[1]).result()
    except ClusterError, CancelledError:
        raise
    except Exception as error:
        raise _convert_error(error) from error
    finally:
        with contextlib.suppress(RuntimeError):  # The event loop is closed.
            for request in requests:
                request.cancel()


async def _watch_workers(client: Client) -> None:
    """Raise once no worker has been able to start a task for Dask's timeout. Dask would wait indefinitely."""
    timeout, last_running_time = _get_dask_timeout(), time.monotonic()
    while True:
        await asyncio.sleep(min(_WORKER_CHECK_SECONDS, timeout))
        workers = (await client.scheduler.identity(n_workers=-1))["workers"].values()
        if any(worker["status"] != "paused" or worker["metrics"]["task_counts"].get("executing") for worker in workers):
            last_running_time = time.monotonic()
        elif time.monotonic() - last_running_time >= timeout:
            raise ClusterError(
                f"every Dask worker has been paused at its memory limit for {timeout:g} s. Give each one more memory."
                if workers
                else f"the Dask cluster has had no workers for {timeout:g} s. Start some, or call "
                "client.wait_for_workers first."
            )


def _convert_error(error: Exception) -> ClusterError:
    message = format_single_line(error)
    if isinstance(error, KilledWorker):
        return ClusterError(
            f"{error.allowed_failures + 1} Dask workers exited while running the same task, as they do when memory "
            "runs out. Give each worker more memory, or write smaller Parquet row groups."
        )
    if isinstance(error, MemoryError | duckdb.OutOfMemoryException):
        return ClusterError("a Dask worker ran out of memory. Give it more, or write smaller Parquet row groups.")
    if isinstance(error, duckdb.IOException):
        return ClusterError(f"a Dask worker cannot read the source ({message}). Each must see it at the same path.")
    if isinstance(error, concurrent.futures.CancelledError | ConnectionError | CommClosedError):
        return ClusterError(
            f"the Dask cluster cancelled the tasks or closed the connection ({message or type(error).__name__}). "
            "Check the scheduler's log, and run the query again."
        )
    return ClusterError(f"a Dask task failed ({type(error).__name__}: {message}). Check the workers' logs.")


def _get_dask_timeout() -> float:
    return float(parse_timedelta(dask.config.get("distributed.comm.timeouts.connect")))


def _find_current_client() -> Client | None:
    try:
        client = Client.current()
    except ValueError:
        return None
    if client._asynchronous:  # The query can be blocking that client's event loop.
        raise ClusterError(
            f"the current Dask client is asynchronous. Pass scheduler := {quote_literal(client.scheduler.address)}."
        )
    return client


def _connect_client(scheduler: str, context: ExecutionContext) -> Client:
    timeout = min(_MAX_CONNECT_SECONDS, _get_dask_timeout())
    context.report_progress("connecting")
    try:
        # Client() cannot be interrupted, and its handshake has no timeout.
        asyncio.run(_await_with_timeout(_identify_scheduler(scheduler, timeout), timeout, context))
        return Client(scheduler, timeout=timeout, set_as_default=False)
    except OSError:
        raise ClusterError(
            f"scheduler is {quote_literal(scheduler)}, but no Dask scheduler answered there within {timeout:g} s. "
            "Check the address, and that the scheduler is running."
        ) from None
    except (ValueError, TypeError, RuntimeError) as error:
        raise ClusterError(
            f"scheduler is {quote_literal(scheduler)}, which Dask cannot connect to ({format_single_line(error)}). "
            "Give its address, as in scheduler := 'tcp://127.0.0.1:8786'."
        ) from None


async def _identify_scheduler(address: str, timeout: float) -> None:
    async with rpc(address, timeout=timeout, connection_args=Security().get_connection_args("client")) as server:
        if (server_type := (await server.identity())["type"]) != "Scheduler":
            raise ValueError(f"it is the address of a {server_type}")


async def _await_with_timeout(request: Coroutine[Any, Any, None], timeout: float, context: ExecutionContext) -> None:
    task = asyncio.ensure_future(request)
    async with asyncio.timeout(timeout):
        while not task.done():
            context.cancellation.raise_if_cancelled()
            await asyncio.wait([task], timeout=_POLL_SECONDS)
    task.result()


@contextlib.contextmanager
def _start_local_client(context: ExecutionContext) -> Iterator[Client]:
    """One worker in this process, whose threads run kernels without the GIL.

    A worker process would import `__main__` again, and so run a script that has no guard a second time.
    """
    context.report_progress("starting a local cluster")
    with contextlib.ExitStack() as stack:
        while not _local_cluster_lock.acquire(timeout=_POLL_SECONDS):
            context.report_progress("waiting for another fit's local cluster")
        stack.callback(_local_cluster_lock.release)
        if parent_directory := dask.config.get("temporary-directory"):
            os.makedirs(parent_directory, exist_ok=True)
        directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="duckclust-", dir=parent_directory))
        # Results still spill by their own size. These two thresholds would count all of the caller's memory.
        thresholds = {"distributed.worker.memory.spill": False, "distributed.worker.memory.pause": False}
        with dask.config.set(thresholds, temporary_directory=directory):
            cluster = LocalCluster(
                n_workers=1,
                threads_per_worker=context.executor.thread_count,
                memory_limit=context.memory.limit,
                processes=False,
                protocol="tcp",
                host=_LOOPBACK_HOST,
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": f"{_LOOPBACK_HOST}:0"},  # It always serves HTTP.
                silence_logs=logging.CRITICAL,
            )
        stack.enter_context(cluster)
        yield stack.enter_context(Client(cluster, set_as_default=False))


def _check_versions(client: Client, context: ExecutionContext) -> None:
    if not _await_on_client(client, client.nthreads, context):
        # A task makes an adaptive cluster start a worker.
        gather_results(client, [client.submit(int, pure=False)], context, "waiting for a worker")
    versions = _await_on_client(client, lambda: client.get_versions(packages=["duckdb"]), context)
    expected = versions["client"]["packages"]
    for address, worker in versions["workers"].items():
        for package in _MATCHED_PACKAGES:
            _check_version(address, package, worker["packages"].get(package), expected[package])

    # A checkout has no package metadata. A standard function can be unpickled where duckclust is missing.
    def request_versions() -> Any:
        return client.run(pkgutil.resolve_name, "duckclust:__version__", on_error="return")

    for address, version in _await_on_client(client, request_versions, context).items():
        if not isinstance(version, OSError):  # The worker has just exited.
            _check_version(address, "duckclust", version if isinstance(version, str) else None, duckclust.__version__)


def _check_version(address: str, package: str, actual: str | None, expected: str) -> None:
    if package == "python":  # Patch releases are compatible.
        actual, expected = (".".join(version.split(".")[:2]) for version in (actual or "", expected))
    if actual != expected:
        raise ClusterError(
            f"the Dask worker {address} has {f'{package} {actual}' if actual else f'no {package}'}, but this client "
            f"has {package} {expected}. Install the same version on every worker."
        )
