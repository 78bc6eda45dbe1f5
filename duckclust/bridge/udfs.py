"""The scalar functions that the planner's SQL calls.

All are module-level, since DuckDB may call one after the connection that registered it is gone.
None raises: a Python exception would reach the user as a traceback, so errors go back as values.
"""

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa

from duckclust.bridge import jobs, planner
from duckclust.bridge.progress import ProgressBar
from duckclust.bridge.request import ADDRESSES_PER_JOB, Request
from duckclust.functions import cluster_predict
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.memory import release_mapped_pages
lazy from duckclust.io import readers

_UNIT_POWERS = {"bytes": 0, "KiB": 1, "MiB": 2, "GiB": 3, "TiB": 4, "PiB": 5}
_JOB_STATE_TYPE = pa.struct([("start", pa.int64()), ("stop", pa.int64()), ("error", pa.string())])
_JOB_CLOSED_MESSAGE = "duckclust: this result was discarded when its connection ran another query. Run it again."


def _open_job(
    request_json: str,
    execution_id: str,
    thread_count: int,
    memory_limit: str,
    temp_directory: str,
    show_progress: bool,
    tables: list[str],
) -> int:
    request = Request.parse(request_json)
    call = request.build_call([json.loads(rows or "null") or [] for rows in tables])
    size = re.fullmatch(r"([\d.]+) (\w+)", memory_limit)
    limit_bytes = int(float(size[1]) * 1024 ** _UNIT_POWERS[size[2]]) if size and size[2] in _UNIT_POWERS else 1 << 62
    context = ExecutionContext(thread_count, limit_bytes, temp_directory)
    return jobs.add_job(jobs.Job(request, call, execution_id, context, ProgressBar(request.function, show_progress)))


def _run_guarded(job_id: int, action: Callable[[jobs.Job], Any]) -> Any:
    """Return `action(job)`, or None if the job has failed or is closed."""
    job = jobs.find_job(job_id)
    if job is None or job.error:
        return None
    try:
        result = action(job)
    except BaseException as error:  # Includes KeyboardInterrupt on the main thread.
        job.fail(error)
    return None if job.error else result


def _add_batch(job_ids: Any, row_numbers: Any, numbers: Any, others: Any) -> Any:
    def add_row_runs(job: jobs.Job) -> Any:
        first_row, number_struct, other_struct = row_numbers[0].as_py(), numbers.chunk(0), others.chunk(0)
        if row_numbers[-1].as_py() - first_row + 1 == len(row_numbers):
            job.add_batch(first_row - 1, number_struct, other_struct)
            return row_numbers
        row_array = row_numbers.to_numpy()
        run_starts = (np.flatnonzero(np.diff(row_array) != 1) + 1).tolist()
        for start, stop in zip([0, *run_starts], [*run_starts, len(row_array)], strict=True):
            job.add_batch(int(row_array[start]) - 1, number_struct[start:stop], other_struct[start:stop])
        return row_numbers

    result = _run_guarded(job_ids[0].as_py(), add_row_runs)
    return pa.nulls(len(row_numbers), pa.int64()) if result is None else result


def _get_settings(job_id: int) -> str | None:
    return _run_guarded(job_id, lambda job: job.get_predictor().settings)


def _predict_batch(layout: str, job_ids: Any, numbers: Any, others: Any) -> Any:
    job_id, names = job_ids[0].as_py(), [column.name for column in cluster_predict.OUTPUT_LAYOUTS[layout]]
    columns = _run_guarded(job_id, lambda job: job.predict_batch(numbers.chunk(0), others.chunk(0)))
    if columns is None:
        return pa.nulls(len(job_ids), pa.struct([(name, pa.null()) for name in names]))
    return pa.StructArray.from_arrays(columns, names)


def _predict_centroid(job_ids: Any, numbers: Any, others: Any) -> Any:
    return _predict_batch("centroid", job_ids, numbers, others)


def _predict_mixture(job_ids: Any, numbers: Any, others: Any) -> Any:
    return _predict_batch("mixture", job_ids, numbers, others)


def _predict_dbscan(job_ids: Any, numbers: Any, others: Any) -> Any:
    return _predict_batch("dbscan", job_ids, numbers, others)


def _predict_hdbscan(job_ids: Any, numbers: Any, others: Any) -> Any:
    return _predict_batch("hdbscan", job_ids, numbers, others)


def _get_error(job_id: int) -> str:
    job = jobs.find_job(job_id)
    return job.error if job and job.error else _JOB_CLOSED_MESSAGE


def _poll_job(job_ids: Any, last_row: Any, ticks: Any) -> Any:
    job_id = job_ids[0].as_py()
    output = _run_guarded(job_id, lambda job: job.output if job.poll() else False)
    if output is False:
        return pa.nulls(len(ticks), _JOB_STATE_TYPE)
    stop = job_id * ADDRESSES_PER_JOB
    state = (stop - output.row_count, stop, None) if output else (0, 0, _get_error(job_id))
    # Set on every row: DuckDB buffers a filter's output until it has enough rows.
    return pa.array([state], _JOB_STATE_TYPE).take(np.zeros(len(ticks), np.int32))


def _read_column(arrow_type: Any, column_index: Any, addresses: Any) -> Any:
    first_address, last_address = addresses[0].as_py(), addresses[-1].as_py()
    job_id = first_address // ADDRESSES_PER_JOB + 1
    job = jobs.find_job(job_id)
    if not job or not (output := job.output):
        raise RuntimeError(_get_error(job_id))
    start = first_address - job_id * ADDRESSES_PER_JOB + output.row_count
    stop = start + last_address - first_address + 1
    values = output.columns[job.columns[column_index[0].as_py()].name](start, stop)
    if stop - start != len(addresses):  # DuckDB has filtered the batch
        values = values.take(addresses.to_numpy() - first_address)
    if start >> 20 != stop >> 20:
        release_mapped_pages()
    return values if values.type == arrow_type else values.cast(arrow_type)


def _read_bigint(column_index: Any, addresses: Any) -> Any:
    return _read_column(pa.int64(), column_index, addresses)


def _read_double(column_index: Any, addresses: Any) -> Any:
    return _read_column(pa.float64(), column_index, addresses)


def _read_varchar(column_index: Any, addresses: Any) -> Any:
    return _read_column(pa.large_string(), column_index, addresses)


def _read_list(column_index: Any, addresses: Any) -> Any:
    return _read_column(pa.list_(pa.float64()), column_index, addresses)


def _close_job(address: int) -> bool:
    jobs.close_job(address // ADDRESSES_PER_JOB + 1)
    return True


def _decode_file(contents: Any, file_jsons: Any) -> Any:
    return readers.decode_files(contents, file_jsons)


class _Udf(NamedTuple):
    function: Callable[..., Any]
    parameter_types: list[str] | None  # None for any types
    return_type: str
    arrow: bool = False
    volatile: bool = True


_READER_PARAMETERS = ["INTEGER", "BIGINT"]
_PREDICTION_TYPES = {
    layout: f"STRUCT({', '.join(f'{column.name} {column.type}' for column in columns)})"
    for layout, columns in cluster_predict.OUTPUT_LAYOUTS.items()
}
_UDFS = {
    "plan_call": _Udf(planner.plan_call, ["VARCHAR"] * 3, "VARCHAR", volatile=False),
    "record_types": _Udf(planner.record_types, ["BIGINT", "VARCHAR[]"], "VARCHAR", volatile=False),
    "build_query": _Udf(planner.build_query, ["BIGINT", "VARCHAR", "BOOLEAN"], "VARCHAR", volatile=False),
    "decode_file": _Udf(_decode_file, ["BLOB", "VARCHAR"], "VARCHAR[][]", arrow=True),
    "open_job": _Udf(
        _open_job, ["VARCHAR", "VARCHAR", "BIGINT", "VARCHAR", "VARCHAR", "BOOLEAN", "VARCHAR[]"], "BIGINT"
    ),
    "add_batch": _Udf(_add_batch, None, "BIGINT", arrow=True),
    "get_settings": _Udf(_get_settings, ["BIGINT"], "VARCHAR"),
    "predict_centroid": _Udf(_predict_centroid, None, _PREDICTION_TYPES["centroid"], arrow=True),
    "predict_mixture": _Udf(_predict_mixture, None, _PREDICTION_TYPES["mixture"], arrow=True),
    "predict_dbscan": _Udf(_predict_dbscan, None, _PREDICTION_TYPES["dbscan"], arrow=True),
    "predict_hdbscan": _Udf(_predict_hdbscan, None, _PREDICTION_TYPES["hdbscan"], arrow=True),
    "get_error": _Udf(_get_error, ["BIGINT"], "VARCHAR"),
    "poll_job": _Udf(_poll_job, ["BIGINT"] * 3, "STRUCT(start BIGINT, stop BIGINT, error VARCHAR)", arrow=True),
    "read_bigint": _Udf(_read_bigint, _READER_PARAMETERS, "BIGINT", arrow=True),
    "read_double": _Udf(_read_double, _READER_PARAMETERS, "DOUBLE", arrow=True),
    "read_varchar": _Udf(_read_varchar, _READER_PARAMETERS, "VARCHAR", arrow=True),
    "read_list": _Udf(_read_list, _READER_PARAMETERS, "DOUBLE[]", arrow=True),
    "close_job": _Udf(_close_job, ["BIGINT"], "BOOLEAN"),
}


def has_udfs(cursor: duckdb.DuckDBPyConnection) -> bool:
    """Whether the cursor's database has the UDFs."""
    try:
        cursor.execute("SELECT __dc_close_job(-1) WHERE false").fetchall()
    except duckdb.CatalogException:
        return False
    return True


def create_udfs(cursor: duckdb.DuckDBPyConnection) -> None:
    for name, udf in _UDFS.items():
        options: dict[str, Any] = {"type": "arrow" if udf.arrow else "native", "null_handling": "special"}
        parameter_types: Any = udf.parameter_types and [cursor.sqltype(type_name) for type_name in udf.parameter_types]
        return_type = cursor.sqltype(udf.return_type)
        cursor.create_function(
            f"__dc_{name}", udf.function, parameter_types, return_type, side_effects=udf.volatile, **options
        )
