"""`cluster_stability`: bootstrap stability, and a significance test of each cluster."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from duckclust.functions.framework import validators
from duckclust.functions.framework.common_arguments import (
    CLUSTER_OUTPUT,
    FEATURE_ARGUMENTS,
    LABEL_OUTPUT,
    NOISE_ARGUMENT,
    check_common_arguments,
    make_sample_argument,
)
from duckclust.functions.framework.method_spec import MethodSpec, check_method_arguments, list_method_arguments
from duckclust.functions.framework.specs import Argument, FunctionCall, FunctionSpec, OutputColumn, Record
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import ClusterError
from duckclust.runtime.quoting import quote_literal
from duckclust.schema.transfer import TransferPlan, plan_feature_transfer
lazy from duckclust.algorithms.result import FitResult
lazy from duckclust.dataset.builder import Dataset
lazy from duckclust.dataset.groups import Group
lazy from duckclust.dataset.noise import exclude_noise
lazy from duckclust.functions.framework import output
lazy from duckclust.functions.framework.fitting import Fitter
lazy from duckclust.functions.framework.labelled_rows import convert_labels_to_fit, find_noise_levels
lazy from duckclust.ingest.collector import Table
lazy from duckclust.validation import significance, stability
lazy from duckclust.validation.null_models import NullSource
lazy from duckclust.validation.statistics import ValidationContext
lazy from duckclust.validation.variables import list_variables

_JACCARD_QUANTILES = {"jaccard_q1": 0.25, "jaccard_median": 0.5, "jaccard_q3": 0.75}
_STATISTIC_OUTPUTS = (
    OutputColumn("jaccard", "DOUBLE", "The mean best overlap with a refitted cluster"),
    OutputColumn("dissolved", "INTEGER", "Resamples with an overlap of 0.5 or less"),
    OutputColumn("recovered", "INTEGER", "Resamples with an overlap above 0.75"),
    OutputColumn(
        "p_value",
        "DOUBLE",
        "Its split from the nearest cluster, against data without clusters. NULL for dbscan and hdbscan",
    ),
    OutputColumn("k", "INTEGER", "The number of clusters"),
    OutputColumn("ari", "DOUBLE", "The mean adjusted Rand index between the whole partition and a refit"),
    OutputColumn("jaccard_q1", "DOUBLE", "The lower quartile of the overlap"),
    OutputColumn("jaccard_median", "DOUBLE", "Its median"),
    OutputColumn("jaccard_q3", "DOUBLE", "Its upper quartile"),
    OutputColumn(
        "parent_shares", "DOUBLE[]", "The share of all rows that it takes from each cluster of the previous k"
    ),
    OutputColumn("parent_purity", "DOUBLE", "1 if it comes from one cluster of the previous k, 0 if equally from all"),
)


def _run_stability(call: FunctionCall, table: Table, context: ExecutionContext) -> output.ResultTable:
    fitter = Fitter(_bind_label_column(call), context)
    dataset = fitter.load_dataset(table, keep_raw_values=True)
    noise_levels = np.zeros(0, bool) if dataset.label_levels is None else find_noise_levels(fitter.call, table, dataset)

    def evaluate_group(group: Group) -> list[Record]:
        if not fitter.method.k_argument:
            records = _evaluate_density_method(fitter, dataset, group, noise_levels)
        else:  # The method would assign the noise rows to clusters.
            clustered = exclude_noise(group, noise_levels, context)
            records = _evaluate_each_k(fitter, dataset, clustered) if clustered else []
        return records or [{"k": 0}]

    return output.build_dataset_result(call, dataset, dataset.map_groups(evaluate_group))


def _evaluate_each_k(fitter: Fitter, dataset: Dataset, group: Group) -> list[Record]:
    call, (fits, labels) = fitter.call, _resolve_partitions(fitter, dataset, group)
    validation = ValidationContext(
        group.points, fits, call["sample"], call["seed"], fitter.context, refit=fitter.fit_each_k
    )
    p_values = significance.compute_split_p_values(validation, _make_null_source(dataset, group))
    records: list[Record] = []
    previous_fit = validation.single_cluster.partition
    for k, fit in fits.items():
        agreement = stability.compute_bootstrap_agreement(validation.get_statistics(k), call["resamples"])
        columns = _summarize_partition(agreement, stability.compute_overlaps(group.points, fit, previous_fit))
        records += output.transpose_to_records(columns | {"p_value": p_values[k]}, labels[:k])
        previous_fit = fit
    return records


def _evaluate_density_method(fitter: Fitter, dataset: Dataset, group: Group, noise_levels: Array) -> list[Record]:
    """Noise rows are resampled too, since they are part of the density. The split test needs a fixed k."""
    call, points = fitter.call, group.points
    fit, refit = fitter.fit_density(points)
    labels: list[Any] = list(range(1, fit.k + 1))
    if dataset.label_levels is not None:
        level_indices = np.flatnonzero((np.bincount(group.labels, minlength=len(noise_levels)) > 0) & ~noise_levels)
        labels = dataset.label_levels.take(level_indices).to_pylist()
        cluster_indices = np.where(noise_levels[group.labels], len(labels), level_indices.searchsorted(group.labels))
        fit = FitResult(len(labels), cluster_indices, has_noise=True)
    if not fit.k:
        return []
    agreement = stability.compute_subsample_agreement(
        points, fit, refit, call["resamples"], call["seed"], fitter.context
    )
    overlaps = stability.compute_overlaps(points, fit, FitResult(1, np.zeros_like(fit.labels)))
    return output.transpose_to_records(_summarize_partition(agreement, overlaps), labels)


def _summarize_partition(agreement: stability.BootstrapAgreement, overlaps: Array) -> dict[str, Array]:
    k = len(overlaps)
    return _summarize_jaccard(agreement.jaccard) | {
        "k": np.full(k, k),
        "ari": np.full(k, agreement.ari.mean()),
        "parent_shares": overlaps,
        "parent_purity": stability.compute_entropy_stability(overlaps),
    }


def _resolve_partitions(fitter: Fitter, dataset: Dataset, group: Group) -> tuple[dict[int, FitResult], list[Any]]:
    """Return the partitions by ascending k, and the label of each cluster index."""
    if dataset.label_levels is not None:
        fit, level_indices = convert_labels_to_fit(group, fitter.context)
        return {fit.k: fit}, dataset.label_levels.take(level_indices).to_pylist()
    ks = fitter.call["k"] if isinstance(fitter.call["k"], list) else [fitter.call["k"]]
    fits = fitter.fit_each_k(group.points, ks) if len(ks) > 1 else {}
    if not fits:  # `fit_points` reports why k is infeasible, or lowers it within a group.
        fit = fitter.fit_points(group.points, ks[0], bool(dataset.options.by))
        fits = {fit.k: fit}
    return fits, list(range(1, max(fits) + 1))


def _make_null_source(dataset: Dataset, group: Group) -> NullSource | None:
    """Return None if the points have no columns to simulate."""
    points, options = group.points, dataset.options
    if points.metric == "precomputed" or (options.transpose and options.metric_traits.is_angular):
        return None
    variables = list_variables([] if options.transpose else dataset.column_specs, points.column_count)
    if not options.metric_traits.is_angular:
        return NullSource(points, variables)
    # Normalizing or ranking each row makes independent columns dependent, so it must follow the simulation.
    raw_points = replace(points, blocks=group.raw_blocks)
    return NullSource(raw_points, variables, lambda block: group.preprocessor.apply(block)[0])


def _summarize_jaccard(jaccard: Array) -> dict[str, Array]:
    """`jaccard` is [resample, cluster], with NaN where a resample has no row of the cluster."""
    is_observed = ~np.isnan(jaccard).all(axis=0)
    summaries = np.full((1 + len(_JACCARD_QUANTILES), len(is_observed)), np.nan)
    summaries[0, is_observed] = np.nanmean(jaccard[:, is_observed], axis=0)
    summaries[1:, is_observed] = np.nanquantile(jaccard[:, is_observed], list(_JACCARD_QUANTILES.values()), axis=0)
    counts = {"dissolved": (jaccard <= 0.5).sum(axis=0), "recovered": (jaccard > 0.75).sum(axis=0)}
    return dict(zip(["jaccard", *_JACCARD_QUANTILES], summaries, strict=True)) | counts


def _fits_new_clusters(call: FunctionCall) -> bool:
    """An explicit method that needs no k asks for a new fit, unless an argument refers to existing labels."""
    return bool(call["k"]) or (not call.method.k_argument and not call["cluster"] and call["noise"] is None)


def _bind_label_column(call: FunctionCall) -> FunctionCall:
    """Unless the call fits new clusters, return it with `cluster` set, so that the source's labels are read."""
    if _fits_new_clusters(call) or call["cluster"]:
        return call
    if "cluster" not in call.schema:
        raise ClusterError(
            "k is missing, and the source has no column named cluster. Give k as in cluster_stability('survey', 5), "
            "or name the labels with cluster := 'segment'."
        )
    return replace(call, explicit_arguments=call.explicit_arguments | {"cluster": "cluster"})


def _plan_transfer(call: FunctionCall) -> TransferPlan:
    return plan_feature_transfer(call.schema, _bind_label_column(call).options, call.inherits_settings, False)


def _resolve_columns(call: FunctionCall) -> list[OutputColumn]:
    if _fits_new_clusters(call):
        return [CLUSTER_OUTPUT, *_STATISTIC_OUTPUTS]
    label_field = call.schema.get_field(_bind_label_column(call)["cluster"], "cluster")
    return [LABEL_OUTPUT._replace(type=label_field.type), *_STATISTIC_OUTPUTS]


def _check_partition_arguments(call: FunctionCall) -> None:
    if call["k"] and not call.method.k_argument:
        raise ClusterError(
            f"k is {call['k']}, but method '{call.method.name}' finds the number of clusters itself. "
            "Leave k out, or pass a method that takes it, as in method := 'kmeans'."
        )
    for name in ("cluster", "noise"):
        if call["k"] and call[name] is not None:
            raise ClusterError(
                f"k := {call['k']} fits new clusters, and {name} := {quote_literal(call[name])} tests existing ones. "
                "Pass only one of them."
            )
    if call["transpose"] and not _fits_new_clusters(call):
        raise ClusterError(
            "k is missing, and transpose := true needs it. Give it as in cluster_stability('survey', 5)."
        )


def declare_function(methods: Sequence[MethodSpec]) -> FunctionSpec:
    k_validator = validators.make_integer_list_validator(1)
    return FunctionSpec(
        "cluster_stability",
        "Whether each cluster is recovered when the rows are resampled",
        "cluster_stability('survey', 5)",
        [
            Argument("k", k_validator, "The number of clusters to fit, or a list", default_text="the rows' own labels"),
            Argument("cluster", validators.validate_name, "Without k: the column of labels", default_text="'cluster'"),
            NOISE_ARGUMENT,
            *list_method_arguments(methods),
            Argument("resamples", validators.make_integer_validator(1, 10**6), "Bootstrap samples to refit", 100),
            make_sample_argument(
                10_000, "Beyond this many distinct rows, each resample has this many. Not for dbscan or hdbscan"
            ),
            *FEATURE_ARGUMENTS,
        ],
        [CLUSTER_OUTPUT, *_STATISTIC_OUTPUTS],
        _run_stability,
        methods=methods,
        inherits_settings=True,
        checks=[check_common_arguments, check_method_arguments, _check_partition_arguments],
        resolve_columns=_resolve_columns,
        plan_transfer=_plan_transfer,
    )
