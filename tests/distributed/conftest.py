import logging

import dask
import pytest
from distributed import Client, LocalCluster

WORKER_MEMORY_BYTES = 1 << 30


@pytest.fixture(scope="session")
def dask_client(tmp_path_factory):
    """A client of two worker processes. It is not the current client, so pass `scheduler := ` its address."""
    with dask.config.set(temporary_directory=str(tmp_path_factory.mktemp("dask"))):
        cluster = LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            memory_limit=WORKER_MEMORY_BYTES,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
        )
    with cluster, Client(cluster, set_as_default=False) as client:
        yield client
