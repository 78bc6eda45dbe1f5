"""Builds a stored model from a dataset and a clustering method."""

from collections.abc import Callable

import numpy as np

from duckclust.algorithms.result import FitResult, sum_by_cluster
from duckclust.dataset.builder import Dataset
from duckclust.dataset.groups import Group
from duckclust.distances.points import Points
from duckclust.ingest.columns import NumericColumn
from duckclust.models.model import Model
from duckclust.models.reference import (
    FeatureKinds,
    Reference,
    RowCounts,
    Sample,
    compute_design_effects,
    compute_reference,
    compute_scores,
    predict_reference,
)
from duckclust.models.registry import MODEL_CLASSES
from duckclust.models.stored_model import StoredModel, make_group_key
from duckclust.preprocessing.transform import Stored
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
from duckclust.schema.fields import Schema


def fit_stored_model(
    dataset: Dataset,
    schema: Schema,
    kind: str,
    fit_points: Callable[[Points], FitResult],
    weights: NumericColumn | None,
    context: ExecutionContext,
) -> tuple[StoredModel, list[Array]]:
    """Return the model, and for each group the row count of each cluster. `weights` is the source's column."""
    model_class, kinds = MODEL_CLASSES[kind], FeatureKinds.from_specs(dataset.column_specs)
    model_class.check_size(dataset.groups, context)
    sizes, design_effects = dataset.grouping.sizes.tolist(), compute_design_effects(weights, dataset.grouping).tolist()

    def fit_group(group: Group) -> tuple[Model, Array, Stored]:
        partition = fit_points(group.points)
        result = model_class.complete_result(group, partition, context)
        labels, cluster_count = result.output_labels, result.k + result.has_noise
        row_counts = np.bincount(labels, group.points.row_counts, cluster_count)
        if group.zero_weight_points:
            zero_weight_labels = group.assign_zero_weight_points(result, context).output_labels
            row_counts += np.bincount(zero_weight_labels, group.zero_weight_points.row_counts, cluster_count)
        model = model_class.from_fit(group, result, dataset.column_specs, context)
        total, weighted_count = sizes[group.index], float(group.points.row_counts.sum())
        counts = RowCounts(total, total - round(row_counts.sum()), weighted_count, design_effects[group.index])
        sample = Sample.from_blocks(group.raw_blocks)
        if result is partition:
            columns = {name: values[sample.indices] for name, values in result.point_columns.items()}
            scores = compute_scores(labels[sample.indices], columns)
            cluster_weights = sum_by_cluster(group.points, labels, cluster_count, context)
            reference: Reference | None = compute_reference(sample, scores, cluster_weights, model, kinds, counts)
        else:  # The centers that were added can assign rows differently.
            reference = predict_reference(sample, model, kinds, counts, context.cancellation.flag)
        return model, row_counts, reference.to_stored() if reference else {}

    models, row_counts, references = zip(*dataset.map_groups(fit_group), strict=True)
    fields = [schema.get_field(name, "by") for name in dataset.options.by]
    key_columns = [dataset.grouping.keys[field.name].to_pylist() for field in fields]
    keys = [make_group_key(values[group.index] for values in key_columns) for group in dataset.groups]
    stored = StoredModel(
        dataset.options,
        dataset.column_specs,
        dict(zip(keys, models, strict=True)),
        [field.type for field in fields],
        references=dict(zip(keys, references, strict=True)),
    )
    return stored, list(row_counts)
