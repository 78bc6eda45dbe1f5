"""The SQL function of a clustering method: the source's rows, with their clusters appended."""

import numpy as np

from duckclust.functions.framework.common_arguments import (
    CONVERGED_OUTPUT,
    FEATURE_ARGUMENTS,
    MEDOID_OUTPUT,
    check_common_arguments,
    make_max_rows_argument,
)
from duckclust.functions.framework.method_spec import MethodSpec, check_method_arguments
from duckclust.functions.framework.specs import FunctionCall, FunctionSpec
from duckclust.runtime.arrays import Array, compute_offsets, split_range
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.memory import release_mapped_pages
from duckclust.schema.settings import format_method
lazy from duckclust.algorithms.result import FitResult
lazy from duckclust.dataset.builder import Dataset
lazy from duckclust.functions.framework import output
lazy from duckclust.functions.framework.fitting import Fitter
lazy from duckclust.ingest.collector import Table

type GroupResults = list[tuple[FitResult, FitResult | None]]  # Of the fitted points, and the zero-weight ones.


def declare_method_function(method: MethodSpec) -> FunctionSpec:
    limit_arguments = [make_max_rows_argument(method.row_limit.max_rows)] if method.row_limit else []
    k_arguments = [method.k_argument] if method.k_argument else []
    return FunctionSpec(
        method.name,
        method.description,
        f"{method.name}('survey', {method.example_argument})",
        [*k_arguments, *method.arguments, *limit_arguments, *method.function_arguments, *FEATURE_ARGUMENTS],
        [method.cluster_column, *method.columns],
        _run_method,
        methods=[method],
        adds_columns=True,
        adds_settings=True,
        checks=[check_common_arguments, check_method_arguments, *method.function_checks],
    )


def _run_method(call: FunctionCall, table: Table, context: ExecutionContext) -> output.ResultTable:
    fitter = Fitter(call, context)
    dataset = fitter.load_dataset(table)
    fits = (fitter.method.fit_groups or Fitter.fit_groups)(fitter, dataset)
    results: GroupResults = [
        (fit, group.assign_zero_weight_points(fit, context) if group.zero_weight_points else None)
        for group, fit in zip(dataset.groups, fits, strict=True)
    ]
    context.report_progress("returning rows")
    labels = dataset.scatter_to_items(
        ((fit.output_labels, extra.output_labels if extra else None) for fit, extra in results), -1
    )
    columns = {"cluster": output.make_index_column(labels, 0 if fits[0].has_noise else 1)}
    for column in fitter.method.columns:
        if column is MEDOID_OUTPUT:
            columns[column.name] = output.make_index_column(_flag_medoid_rows(dataset, results, context), 0)
        elif column is CONVERGED_OUTPUT:
            columns[column.name] = output.make_index_column(_flag_converged_rows(dataset, results), 0)
        else:
            columns[column.name] = _make_point_column(dataset, results, column.name)
    resolved_parameters = merge_resolved_parameters([fit.resolved_parameters for fit in fits])
    settings = dataset.settings + format_method(fitter.method_arguments | resolved_parameters)
    return output.build_item_result(dataset, columns, settings)


def merge_resolved_parameters(groups: list[dict[str, float | str]]) -> dict[str, float | str]:
    """Return the parameters for which all groups' fits chose the same value. Later steps must not inherit k."""
    return {
        name: value if isinstance(value, str) else float(f"{value:g}")
        for name, value in groups[0].items()
        if name != "k" and all(parameters[name] == value for parameters in groups)
    }


def _make_point_column(dataset: Dataset, results: GroupResults, name: str) -> output.ColumnReader:
    """A column with one value per cluster is padded with 0 for the groups that have fewer clusters."""
    max_k = max(fit.k for fit, _ in results)

    def get_values(result: FitResult) -> Array:
        values = result.point_columns[name]
        return values if values.ndim == 1 or result.k == max_k else np.pad(values, ((0, 0), (0, max_k - result.k)))

    values = dataset.scatter_to_items(
        ((get_values(fit), get_values(extra) if extra else None) for fit, extra in results), np.nan
    )
    return output.make_number_column(values) if values.ndim == 1 else output.make_list_column(values)


def _flag_converged_rows(dataset: Dataset, results: GroupResults) -> Array:
    """Return int32[item]: 1 if the fit of the item's group converged, −1 if unassigned, otherwise 0."""

    def repeat_flag(fit: FitResult, result: FitResult) -> Array:
        return np.broadcast_to(np.int32(fit.converged), result.labels.shape)

    flags = ((repeat_flag(fit, fit), repeat_flag(fit, extra) if extra else None) for fit, extra in results)
    return dataset.scatter_to_items(flags, -1)


def _flag_medoid_rows(dataset: Dataset, results: GroupResults, context: ExecutionContext) -> Array:
    """Return int32[item]: 1 for the first of the identical rows of each medoid, −1 if unassigned, otherwise 0."""
    offsets = compute_offsets([fit.k for fit, _ in results])

    def number_medoids(offset: int, fit: FitResult, extra: FitResult | None) -> tuple[Array, Array | None]:
        medoid_numbers = context.memory.allocate_zeros(len(fit.labels), np.int32)
        medoid_numbers[fit.medoids] = offset + 1 + np.arange(fit.k)
        return medoid_numbers, np.zeros(len(extra.labels), np.int32) if extra else None

    flags = dataset.scatter_to_items(
        (number_medoids(offset, *result) for offset, result in zip(offsets, results, strict=False)), -1
    )
    is_flagged = np.zeros(offsets[-1] + 1, bool)
    for start, stop in split_range(len(flags), 1 << 20):
        rows = start + np.flatnonzero(flags[start:stop] > 0)
        medoid_numbers, first_indices = np.unique(flags[rows], return_index=True)
        flags[rows] = 0
        flags[rows[first_indices[~is_flagged[medoid_numbers]]]] = 1
        is_flagged[medoid_numbers] = True
        release_mapped_pages()
    return flags
