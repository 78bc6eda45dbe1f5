"""`silhouette`: each row's silhouette width and neighboring cluster."""

import numpy as np

from duckclust.functions.framework.common_arguments import (
    FEATURE_ARGUMENTS,
    LABEL_ARGUMENTS,
    check_common_arguments,
    make_max_rows_argument,
    make_sample_argument,
)
from duckclust.functions.framework.specs import LABEL_TYPE, FunctionCall, FunctionSpec, OutputColumn
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
lazy from duckclust.algorithms.sampling import Sampler
lazy from duckclust.dataset.groups import Group
lazy from duckclust.functions.framework import output
lazy from duckclust.functions.framework.labelled_rows import exclude_dataset_noise, find_noise_levels
lazy from duckclust.functions.framework.loading import check_row_limit, load_dataset
lazy from duckclust.ingest.collector import Table
lazy from duckclust.validation.silhouette import (
    compute_reference_silhouette,
    compute_silhouette,
    has_linear_time_formula,
)


def _run_silhouette(call: FunctionCall, table: Table, context: ExecutionContext) -> output.ResultTable:
    dataset, sample_size = load_dataset(call, table, context), call["sample"]
    levels = dataset.label_levels
    assert levels is not None
    clustered = exclude_dataset_noise(dataset, find_noise_levels(call, table, dataset), context)
    if clustered.groups and not sample_size:
        check_row_limit(
            clustered,
            call["max_rows"],
            "Pass sample := 10000",
            lambda group: has_linear_time_formula(group.points, len(levels)),
        )

    def compute_widths(group: Group) -> list[tuple[Array, Array | None]]:
        """Return the widths, then the neighbors' level indices, each for (fitted, zero-weight) points."""
        points = reference = group.points
        present_levels, labels = np.unique(group.labels, return_inverse=True)
        k, reference_labels = len(present_levels), labels
        level_indices = np.append(present_levels, -1).astype(np.int32)
        row_counts = np.bincount(labels, points.row_counts, k + 1)
        if sample_size and sample_size < points.point_count:
            sampler = Sampler(points, labels, k, np.random.default_rng(call["seed"]), context)
            indices, reference = sampler.draw_sample(sample_size)
            reference_labels = labels[indices]
            fitted = compute_reference_silhouette(reference, reference_labels, points, labels, row_counts, context)
        else:
            fitted = compute_silhouette(points, labels, k, context)
        if not group.zero_weight_points:
            return [(fitted.width, None), (level_indices[fitted.neighbor], None)]
        # A label that only zero-weight rows have becomes the empty cluster k.
        is_present = np.isin(group.zero_weight_labels, present_levels)
        extra_labels = np.where(is_present, np.searchsorted(present_levels, group.zero_weight_labels), k)
        extra = compute_reference_silhouette(
            reference, reference_labels, group.zero_weight_points, extra_labels, row_counts, context
        )
        return [(fitted.width, extra.width), (level_indices[fitted.neighbor], level_indices[extra.neighbor])]

    if clustered.groups:
        group_widths, group_neighbors = zip(*clustered.map_groups(compute_widths), strict=True)
        widths = clustered.scatter_to_items(group_widths, np.nan)
        neighbors = clustered.scatter_to_items(group_neighbors, -1)
    else:
        widths, neighbors = (np.broadcast_to(fill, dataset.item_count) for fill in (np.nan, -1))
    columns = {
        "silhouette": output.make_number_column(widths),
        "silhouette_neighbor": output.make_dictionary_column(neighbors, levels),
    }
    if dataset.options.transpose:
        codes = dataset.scatter_to_items(((group.labels, None) for group in dataset.groups), -1)
        columns[call["cluster"]] = output.make_dictionary_column(codes, levels)
    return output.build_item_result(dataset, columns)


FUNCTION = FunctionSpec(
    "silhouette",
    "How much better each row fits its own cluster than the next",
    "silhouette(segments)",
    [
        *LABEL_ARGUMENTS,
        make_sample_argument(None, "Estimate every row's width against this many rows"),
        make_max_rows_argument(500_000),
        *FEATURE_ARGUMENTS,
    ],
    [
        OutputColumn("silhouette", "DOUBLE", "From −1 to 1; 0 for a cluster of one row, and NULL for noise"),
        OutputColumn("silhouette_neighbor", LABEL_TYPE, "The nearest other cluster"),
    ],
    _run_silhouette,
    adds_columns=True,
    inherits_settings=True,
    checks=[check_common_arguments],
)
