"""Runs a call's clustering method on its dataset."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from duckclust.algorithms.result import FitResult
from duckclust.dataset.builder import Dataset
from duckclust.distances.points import Points
from duckclust.functions.framework.loading import check_row_limit, load_dataset, read_settings_texts
from duckclust.functions.framework.method_spec import check_method_arguments
from duckclust.functions.framework.specs import FunctionCall
from duckclust.ingest.collector import Table
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import ClusterError, InfeasibleClusterCountError, TooFewRowsError, format_names
from duckclust.schema.settings import read_method_arguments


class Fitter:
    """A method, bound to the parameters of one call."""

    parameters: Any  # The method's `MethodParameters`.

    def __init__(self, call: FunctionCall, context: ExecutionContext) -> None:
        self.context = context
        self._bind_call(call)

    @property
    def method_arguments(self) -> dict[str, Any]:
        """`method` and those of its parameters that differ from their defaults."""
        defaults = {"seed": 0} | {argument.name: argument.default for argument in self.method.arguments}
        values = {name: self.call[name] for name, default in defaults.items() if self.call[name] != default}
        return {"method": self.method.name} | values

    def load_dataset(self, table: Table, keep_raw_values: bool = False) -> Dataset:
        """Inherit the fit's method, build the dataset in the form that it needs, and enforce its row limit."""
        self.inherit_method(read_settings_texts(self.call, table))
        return self.bind_dataset(
            load_dataset(self.call, table, self.context, self.method.needs_coordinates, keep_raw_values)
        )

    def inherit_method(self, settings_texts: list[str]) -> None:
        if self.call.inherits_settings:
            self._bind_call(_inherit_method(self.call, settings_texts))
            for check in self.call.function.checks:  # The method is now known.
                check(self.call)

    def bind_dataset(self, dataset: Dataset) -> Dataset:
        """Enforce the method's row limit, and bind its parameters to the dataset's columns."""
        self._check_row_limit(dataset)
        self.parameters = self.parameters.bind_columns(dataset.column_specs)
        return replace(dataset, relative_cost=self.method.relative_cost)

    def fit_groups(self, dataset: Dataset) -> list[FitResult]:
        return dataset.map_groups(
            lambda group: self.fit_points(group.points, self.call.get("k"), bool(dataset.options.by))
        )

    def fit_points(self, points: Points, k: int, allow_fewer: bool) -> FitResult:
        """With `allow_fewer`, k is lowered to the number of distinct points."""
        while True:
            try:
                if k and k > points.point_count:
                    raise TooFewRowsError(k, points.point_count)
                return self.method.fit(points, k, self.parameters, self.context)
            except TooFewRowsError as error:
                if not allow_fewer:
                    raise
                k = error.distinct_count

    def fit_each_k(self, points: Points, ks: list[int]) -> dict[int, FitResult]:
        """Return the result for each feasible k. A tree is built only once."""
        method, parameters, context = self.method, self.parameters, self.context
        if method.build_tree and min(ks) <= points.point_count:
            return fit_feasible_ks(method.build_tree(points, parameters, context).cut, points, ks, context)
        return fit_feasible_ks(lambda k: method.fit(points, k, parameters, context), points, ks, context)

    def fit_density(self, points: Points) -> tuple[FitResult, Callable[[Points], FitResult]]:
        """Fit a method without k. Also return a function that fits other points with the parameters it resolved."""
        fit = self.method.fit(points, 0, self.parameters, self.context)
        parameters = replace(self.parameters, **fit.resolved_parameters)
        return replace(fit, density=None), lambda other: self.method.fit(other, 0, parameters, self.context)

    def _bind_call(self, call: FunctionCall) -> None:
        self.call, self.method = call, call.method
        values = {argument.name: call[argument.name] for argument in self.method.arguments}
        self.parameters = self.method.parameters(seed=call["seed"], **values)

    def _check_row_limit(self, dataset: Dataset) -> None:
        if not (limit := self.method.row_limit):
            return
        max_rows, parameter = self.call["max_rows"] or limit.max_rows, limit.subset_parameter
        if subset_size := self.call.get(parameter):
            row_count = min(subset_size, max(group.points.point_count for group in dataset.groups))
            if row_count > max_rows:
                raise ClusterError(
                    f"{parameter} is {subset_size:,}, over the limit of {max_rows:,} rows for comparing all pairs. "
                    f"Use {parameter} := {max_rows} or less, or pass max_rows := {row_count}."
                )
        elif limit.advice:
            check_row_limit(dataset, max_rows, limit.advice, lambda group: limit.is_exempt(group.points))


def _inherit_method(call: FunctionCall, settings_texts: list[str]) -> FunctionCall:
    """Return the call with the fit's method and parameters, unless it names another method."""
    explicit, declarations = call.explicit_arguments, call.function.arguments_by_name
    if "method" in explicit:
        settings_texts = [
            text for text in settings_texts if read_method_arguments([text]).get("method") == call["method"]
        ]
    stored = read_method_arguments(settings_texts)
    if unknown_names := stored.keys() - declarations.keys():
        raise ClusterError(
            f"these rows were fitted with {format_names(sorted(unknown_names))}, which this function does not take. "
            "Pass another method, or upgrade duckclust."
        )
    inherited = {name: declarations[name].validator(name, value) for name, value in stored.items()}
    base_arguments = {"method": inherited.get("method", call["method"])} | explicit
    merged_call = replace(call, explicit_arguments=inherited | base_arguments)
    try:
        check_method_arguments(merged_call)
    except ClusterError:  # An explicit parameter can invalidate inherited ones, as linkage does alpha.
        merged_call = replace(call, explicit_arguments=base_arguments)
        check_method_arguments(merged_call)
    return merged_call


def fit_feasible_ks(
    fit: Callable[[int], FitResult], points: Points, ks: list[int], context: ExecutionContext
) -> dict[int, FitResult]:
    """Fit each k in parallel, and omit any that does not give k non-empty clusters."""

    def try_fit(k: int) -> FitResult | None:
        try:
            result = fit(k) if k <= points.point_count else None
        except InfeasibleClusterCountError:
            return None
        if result is None or not np.bincount(result.labels, minlength=k).all():
            return None
        result.point_columns.pop("cluster_distance", None)  # 8 bytes per point and k that no index reads.
        return result

    results = context.map(try_fit, ks[::-1], "fitting each k")[::-1]  # The slowest fits start first.
    return {k: result for k, result in zip(ks, results, strict=True) if result}
