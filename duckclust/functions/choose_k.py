"""`choose_k`: the recommended k, the validity indices over a range of k, and their vote."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from duckclust.functions.cluster_validity import INDEX_OUTPUTS, INDICES_ARGUMENT, NREF_ARGUMENT
from duckclust.functions.framework import validators
from duckclust.functions.framework.common_arguments import (
    EXACT_OUTPUT,
    FEATURE_ARGUMENTS,
    check_common_arguments,
    make_sample_argument,
)
from duckclust.functions.framework.engine_arguments import ENGINE_ARGUMENTS, check_engine_arguments, uses_dask
from duckclust.functions.framework.method_spec import MethodSpec, check_method_arguments, list_method_arguments
from duckclust.functions.framework.specs import Argument, FunctionCall, FunctionSpec, OutputColumn, Record
from duckclust.functions.kmeans import KMeansParameters
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import ClusterError, InfeasibleClusterCountError
from duckclust.validation.indices import INDEX_NAMES, MIXTURE_INDICES, VOTING_INDICES
lazy from duckclust.algorithms.result import FitResult
lazy from duckclust.dataset.builder import Dataset
lazy from duckclust.dataset.groups import Group
lazy from duckclust.functions.framework import output
lazy from duckclust.functions.framework.dask_fitting import open_dask_fitter
lazy from duckclust.functions.framework.fitting import Fitter
lazy from duckclust.ingest.collector import Table
lazy from duckclust.validation.recommendation import recommend_k
lazy from duckclust.validation.statistics import ValidationContext
lazy from duckclust.validation.variables import list_variables
lazy from duckclust.validation.voting import evaluate_indices, list_required_ks

_MAX_K = 10_000
_FIT_INDICES = ("objective", *MIXTURE_INDICES)  # The fit itself computes them, over all rows.


class _IndexPlan(NamedTuple):
    ks: list[int]
    requested_names: list[str]
    names: list[str]  # Of the indices to evaluate.


def _run_choose_k(call: FunctionCall, table: Table, context: ExecutionContext) -> output.ResultTable:
    fitter = Fitter(call, context)
    dataset = fitter.load_dataset(table, keep_raw_values=True)
    plan = _plan_indices(call, fitter.method)

    def evaluate_group(group: Group) -> list[Record]:
        partitions = fitter.fit_each_k(group.points, list_required_ks(plan.ks, plan.names))
        return _evaluate_partitions(call, fitter, plan, dataset, group, partitions)

    return output.build_dataset_result(call, dataset, dataset.map_groups(evaluate_group))


def _run_choose_k_on_dask(call: FunctionCall, context: ExecutionContext) -> output.ResultTable:
    with open_dask_fitter(call, context) as fitter:
        plan = _plan_indices(call, fitter.local.method)
        partitions = fitter.fit_each_k(list_required_ks(plan.ks, plan.names))
    sample = fitter.dataset.sample
    [group] = sample.groups
    # A rare cluster can be absent from the sample. Only the fit's own statistics are then defined.
    sample_partitions = {k: fit for k, fit in partitions.items() if np.bincount(fit.labels, minlength=k).all()}
    rows = _evaluate_partitions(call, fitter.local, plan, sample, group, sample_partitions)
    validation = ValidationContext(
        group.points, partitions, call["sample"], call["seed"], context, requested_ks=plan.ks
    )
    fit_rows = evaluate_indices(validation, [name for name in plan.names if name in _FIT_INDICES], [])
    exact_rows = {(row["k"], row["index"]): row for row in fit_rows if row["index"] != "vote"}
    rows = [exact_rows.get((row["k"], row["index"]), row | {"exact": False}) for row in rows]
    return output.build_dataset_result(call, sample, [rows])


def _plan_indices(call: FunctionCall, method: MethodSpec) -> _IndexPlan:
    ks = call["k"] if isinstance(call["k"], list) else list(range(1, call["k"] + 1))
    mixture_names = MIXTURE_INDICES if _is_mixture(method) else ()
    requested_names = call["indices"] or ["recommended", *mixture_names, *VOTING_INDICES]
    names = [name for name in requested_names if name != "vote"]
    if "vote" in requested_names and VOTING_INDICES.keys().isdisjoint(names):
        names += VOTING_INDICES  # If the vote is requested without any voter, all indices vote.
    return _IndexPlan(ks, requested_names, names)


def _is_mixture(method: MethodSpec) -> bool:
    return any(column.name == "cluster_loglik" for column in method.columns)


def _evaluate_partitions(
    call: FunctionCall,
    fitter: Fitter,
    plan: _IndexPlan,
    dataset: Dataset,
    group: Group,
    partitions: dict[int, FitResult],
) -> list[Record]:
    variables = list_variables([] if dataset.options.transpose else dataset.column_specs, group.points.column_count)

    def recommend_group_k() -> int:
        if dataset.options.transpose or group.points.metric == "precomputed":
            return recommend_k(group.points, [], variables, call["seed"], fitter.context)
        nominal_count = sum(variable.is_nominal and not variable.is_one_hot for variable in variables)
        if _is_mixture(fitter.method) and 2 * nominal_count > len(variables):
            # `recommend_k` would fit the same model to a sample, and could then contradict the index `bic`.
            fit_method: Callable[..., FitResult] = fitter.method.fit  # A mixture's takes None for k.
            with suppress(InfeasibleClusterCountError):
                return fit_method(group.points, None, fitter.parameters, fitter.context).k
        return recommend_k(group.points, group.raw_blocks, variables, call["seed"], fitter.context)

    validation = ValidationContext(
        group.points,
        partitions,
        call["sample"],
        call["seed"],
        fitter.context,
        requested_ks=plan.ks,
        is_nested=fitter.method.build_tree is not None,
        refit=fitter.fit_each_k,
        reference_count=call["nref"],
        gap_rule=call["gap_rule"],
        recommended_k=recommend_group_k() if "recommended" in plan.names else math.nan,
        is_default_kmeans=fitter.parameters == KMeansParameters(call["seed"]),
    )
    rows = evaluate_indices(validation, plan.names, variables)
    return [row for row in rows if row["index"] in (*plan.requested_names, "vote")]


def _check_indices_suit_engine(call: FunctionCall) -> None:
    if uses_dask(call) and "blrt" in (call["indices"] or ()):
        raise ClusterError(
            "indices has 'blrt', which refits simulated copies of all rows, and engine 'dask' does not support it. "
            "Use 'bic', or leave engine and scheduler out."
        )


def _check_method_takes_k(call: FunctionCall) -> None:
    if not call.method.k_argument:
        raise ClusterError(
            f"method '{call.method.name}' finds the number of clusters itself, so there is no k to choose. "
            "Pass a method that takes k, as in method := 'kmeans'."
        )


def _list_method_arguments(methods: Sequence[MethodSpec]) -> list[Argument]:
    """Methods without k and their parameters are undocumented, and accepted only for `_check_method_takes_k`."""
    documented = {item.name: item for item in list_method_arguments([item for item in methods if item.k_argument])}
    return [
        replace(documented[item.name], validator=item.validator)
        if item.name in documented
        else replace(item, hidden=True)
        for item in list_method_arguments(methods)
    ]


def declare_function(methods: Sequence[MethodSpec]) -> FunctionSpec:
    k_validator = validators.make_integer_list_validator(1, _MAX_K)
    return FunctionSpec(
        "choose_k",
        "Fits a range of k, and gives the recommended k, every index's choice and their vote",
        "choose_k('survey', range(1, 11))",
        [
            Argument("k", k_validator, "A list of k, or the largest from 1", list(range(1, 11)), "range(1, 11)"),
            *_list_method_arguments(methods),
            replace(
                INDICES_ARGUMENT,
                validator=validators.make_choice_list_validator([*INDEX_NAMES, "vote"]),
                default=None,
                default_text="all but blrt",
            ),
            replace(NREF_ARGUMENT, description="Simulated data sets for gap and blrt"),
            Argument(
                "gap_rule",
                validators.make_choice_validator(("global", "tibshirani")),
                "Whether gap compares each k with every larger one and tests it (global), or with k + 1 (tibshirani)",
                "global",
            ),
            make_sample_argument(5_000),
            *FEATURE_ARGUMENTS,
            *ENGINE_ARGUMENTS,
        ],
        [
            OutputColumn("k", "INTEGER"),
            *INDEX_OUTPUTS,
            OutputColumn("se", "DOUBLE", "The gap statistic's standard error"),
            OutputColumn("best", "BOOLEAN", "Whether the index's rule selects this k"),
            EXACT_OUTPUT,
        ],
        _run_choose_k,
        methods=methods,
        inherits_settings=True,
        checks=[
            check_common_arguments,
            _check_method_takes_k,
            check_method_arguments,
            check_engine_arguments,
            _check_indices_suit_engine,
        ],
        run_on_dask=_run_choose_k_on_dask,
    )
