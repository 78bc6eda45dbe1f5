"""`cluster_summary`: each cluster's size, spread and separation."""

import numpy as np

from duckclust.functions.framework.common_arguments import (
    EXACT_OUTPUT,
    FEATURE_ARGUMENTS,
    LABEL_ARGUMENTS,
    LABEL_OUTPUT,
    NOISE_OUTPUT,
    check_common_arguments,
    make_sample_argument,
)
from duckclust.functions.framework.specs import FunctionCall, FunctionSpec, OutputColumn, Record
from duckclust.runtime.context import ExecutionContext
lazy from duckclust.dataset.groups import Group
lazy from duckclust.dataset.noise import exclude_noise
lazy from duckclust.functions.framework import output
lazy from duckclust.functions.framework.labelled_rows import convert_labels_to_fit, find_noise_levels
lazy from duckclust.functions.framework.loading import load_dataset
lazy from duckclust.ingest.collector import Table
lazy from duckclust.validation.statistics import ValidationContext
lazy from duckclust.validation.summary import summarize_clusters


def _run_summary(call: FunctionCall, table: Table, context: ExecutionContext) -> output.ResultTable:
    dataset = load_dataset(call, table, context, needs_coordinates=True)
    levels = dataset.label_levels
    assert levels is not None
    noise_levels = find_noise_levels(call, table, dataset)

    def summarize_group(group: Group) -> list[Record]:
        weights = np.bincount(group.labels, group.points.weights, len(levels))
        row_counts = np.bincount(group.labels, group.points.row_counts, len(levels))
        level_indices = np.flatnonzero(row_counts)
        if group.zero_weight_points:
            row_counts += np.bincount(group.zero_weight_labels, group.zero_weight_points.row_counts, len(levels))
        noise_mask = noise_levels[level_indices]
        columns = {
            "n": row_counts[level_indices].astype(np.int64),
            "share": weights[level_indices] / weights.sum(),
            "exact": noise_mask.copy(),
            "noise": noise_mask,
        }
        if clustered := exclude_noise(group, noise_levels, context):
            fit, _ = convert_labels_to_fit(clustered, context)
            validation = ValidationContext(clustered.points, {fit.k: fit}, call["sample"], call["seed"], context)
            columns["exact"] |= validation.is_exact
            for name, values in summarize_clusters(validation.get_statistics(fit.k)).items():
                columns[name] = np.full(len(level_indices), np.nan)
                columns[name][~noise_mask] = values
        return output.transpose_to_records(columns, levels.take(level_indices).to_pylist())

    return output.build_dataset_result(call, dataset, dataset.map_groups(summarize_group))


FUNCTION = FunctionSpec(
    "cluster_summary",
    "Each cluster's size, spread and separation",
    "cluster_summary(segments)",
    [*LABEL_ARGUMENTS, make_sample_argument(20_000), *FEATURE_ARGUMENTS],
    [
        LABEL_OUTPUT,
        OutputColumn("n", "BIGINT", "Rows"),
        OutputColumn("share", "DOUBLE", "Of the total weight"),
        OutputColumn("withinss", "DOUBLE", "Sum of squares about the mean; NULL unless Euclidean"),
        OutputColumn("max_diss", "DOUBLE", "The largest distance to the medoid"),
        OutputColumn("avg_diss", "DOUBLE", "The mean distance to the medoid"),
        OutputColumn("isolation", "DOUBLE", "max_diss over the distance to the nearest other medoid"),
        OutputColumn("diameter", "DOUBLE", "The largest distance within the cluster"),
        OutputColumn("separation", "DOUBLE", "The smallest distance to a row of another"),
        OutputColumn("silhouette", "DOUBLE", "The mean width"),
        EXACT_OUTPUT,
        NOISE_OUTPUT._replace(description=f"{NOISE_OUTPUT.description}. Its row has only n and share"),
    ],
    _run_summary,
    inherits_settings=True,
    checks=[check_common_arguments],
)
