"""`cluster_fit`: a fit as a stored model."""

from collections.abc import Sequence
from dataclasses import replace

from duckclust.distances.catalog import METRICS
from duckclust.functions.framework.common_arguments import (
    CLUSTER_OUTPUT,
    CONVERGED_OUTPUT,
    FEATURE_ARGUMENTS,
    K_ARGUMENT,
    check_common_arguments,
)
from duckclust.functions.framework.engine_arguments import ENGINE_ARGUMENTS, check_engine_arguments
from duckclust.functions.framework.method_function import merge_resolved_parameters
from duckclust.functions.framework.method_spec import MethodSpec, check_method_arguments, list_method_arguments
from duckclust.functions.framework.specs import DENSITY_OUTPUTS, FunctionCall, FunctionSpec, OutputColumn
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import ClusterError
lazy from duckclust.algorithms.result import FitResult
lazy from duckclust.dataset.builder import Dataset
lazy from duckclust.distances.points import Points
lazy from duckclust.distributed.fitting import build_stored_model
lazy from duckclust.functions.framework import output
lazy from duckclust.functions.framework.dask_fitting import open_dask_fitter
lazy from duckclust.functions.framework.fitting import Fitter
lazy from duckclust.ingest.collector import Table
lazy from duckclust.models.fitting import fit_stored_model
lazy from duckclust.models.storage import write_model
lazy from duckclust.models.stored_model import StoredModel
lazy from duckclust.preprocessing.reserved_columns import read_weight_column

_EXAMPLE = "cluster_fit('survey', 5)"
_K_ARGUMENT = replace(K_ARGUMENT, required=False, default_text="required, unless the method chooses it")
_CONVERGED_OUTPUT = CONVERGED_OUTPUT._replace(description=f"Only in a mixture. {CONVERGED_OUTPUT.description}")
_KIND_OUTPUTS: dict[str, Sequence[OutputColumn]] = {"mixture": [_CONVERGED_OUTPUT], **DENSITY_OUTPUTS}
_OPTIONAL_OUTPUTS = list(dict.fromkeys(column for columns in _KIND_OUTPUTS.values() for column in columns))
_CENTER_OUTPUT = OutputColumn(
    "center", "MAP", "Each column's value in its own units: DOUBLE, or text under gower and hamming"
)


def _run_fit(call: FunctionCall, table: Table, context: ExecutionContext) -> output.ResultTable:
    fitter = Fitter(call, context)
    name = call.options.weights
    weights = read_weight_column(table, name, context) if name and table.row_count else None  # Loading consumes it.
    dataset = fitter.load_dataset(table, keep_raw_values=True)
    resolved_parameters = []

    def fit_points(points: Points) -> FitResult:
        result = fitter.fit_points(points, call["k"], allow_fewer=bool(dataset.options.by))
        resolved_parameters.append(result.resolved_parameters)
        return result

    assert call.method.model_kind
    stored, row_counts = fit_stored_model(dataset, table.schema, call.method.model_kind, fit_points, weights, context)
    stored = replace(stored, method_arguments=fitter.method_arguments | merge_resolved_parameters(resolved_parameters))
    return _build_result(call, dataset, stored, row_counts)


def _run_fit_on_dask(call: FunctionCall, context: ExecutionContext) -> output.ResultTable:
    with open_dask_fitter(call, context) as fitter:
        fit = fitter.fit_rows(call["k"])
        stored, row_counts = build_stored_model(fitter.dataset, fit)
    method_arguments = fitter.local.method_arguments | merge_resolved_parameters([fit.result.resolved_parameters])
    return _build_result(call, fitter.dataset.sample, replace(stored, method_arguments=method_arguments), row_counts)


def _build_result(
    call: FunctionCall, dataset: Dataset, stored: StoredModel, row_counts: list[Array]
) -> output.ResultTable:
    parts = [
        [row | {"n": int(count)} for row, count in zip(rows, counts, strict=True)]
        for rows, counts in zip(write_model(stored), row_counts, strict=True)
    ]
    return output.build_dataset_result(call, dataset, parts)


def _check_k_suits_method(call: FunctionCall) -> None:
    method = call.method
    if call["k"] is None and method.k_argument and (method.k_argument.required or method.fit_groups):
        raise ClusterError(f"k is missing, and method '{method.name}' cannot choose it. Give it as in {_EXAMPLE}.")
    if call["k"] is not None and not method.k_argument:
        raise ClusterError(f"k is {call['k']}, but method '{method.name}' finds the number of clusters. Leave k out.")


def _check_rows_are_predictable(call: FunctionCall) -> None:
    if call["transpose"] or call["metric"] == "precomputed":
        cause = "transpose" if call["transpose"] else "metric 'precomputed'"
        raise ClusterError(f"with {cause} there are no new rows to place. Store the labels instead.")


def _resolve_columns(call: FunctionCall) -> list[OutputColumn]:
    map_type = f"MAP(VARCHAR, {'VARCHAR' if METRICS[call['metric']].accepts_categories else 'DOUBLE'})"
    center = _CENTER_OUTPUT._replace(type=map_type, json_type=map_type)
    columns = [center if column is _CENTER_OUTPUT else column for column in call.function.columns]
    common_columns = [column for column in columns if column not in _OPTIONAL_OUTPUTS]
    return [*common_columns, *_KIND_OUTPUTS.get(call.method.model_kind or "", ())]


def declare_function(methods: Sequence[MethodSpec]) -> FunctionSpec:
    storable_methods = [method for method in methods if method.model_kind]
    return FunctionSpec(
        "cluster_fit",
        "A fit as a small table, to store, name and apply to other rows",
        _EXAMPLE,
        [_K_ARGUMENT, *list_method_arguments(storable_methods), *FEATURE_ARGUMENTS, *ENGINE_ARGUMENTS],
        [
            CLUSTER_OUTPUT,
            OutputColumn("name", "VARCHAR", "NULL, for you to fill"),
            OutputColumn("n", "BIGINT", "The rows fitted"),
            _CENTER_OUTPUT,
            OutputColumn("format", "INTEGER", "The version of spec"),
            OutputColumn("spec", "VARCHAR", "What cluster_predict and cluster_drift need, as JSON"),
            *_OPTIONAL_OUTPUTS,
        ],
        _run_fit,
        methods=storable_methods,
        checks=[
            check_common_arguments,
            check_method_arguments,
            _check_k_suits_method,
            _check_rows_are_predictable,
            check_engine_arguments,
        ],
        resolve_columns=_resolve_columns,
        run_on_dask=_run_fit_on_dask,
    )
