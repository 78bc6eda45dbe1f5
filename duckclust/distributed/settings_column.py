"""Reads the `cluster_settings` of labelled Parquet files on the workers."""

from itertools import batched, chain

import duckdb
from distributed import Client

from duckclust.distributed.client import gather_results
from duckclust.runtime.context import ExecutionContext
from duckclust.schema.settings import SETTINGS_COLUMN

_FILES_PER_TASK = 16
_DISTINCT_QUERY = f"SELECT DISTINCT {SETTINGS_COLUMN}::VARCHAR FROM read_parquet(?) WHERE {SETTINGS_COLUMN} NOT NULL"


def read_settings_texts(client: Client, paths: list[str], context: ExecutionContext) -> list[str]:
    """Return the column's distinct values."""
    batches = list(map(list, batched(paths, _FILES_PER_TASK, strict=False)))
    futures = client.map(_read_distinct_texts, batches, key="duckclust-settings", pure=False)
    return sorted(set(chain.from_iterable(gather_results(client, futures, context, f"reading {SETTINGS_COLUMN}"))))


def _read_distinct_texts(paths: list[str]) -> list[str]:
    with duckdb.connect(config={"threads": 1}) as connection:
        return [text for (text,) in connection.execute(_DISTINCT_QUERY, [paths]).fetchall()]
