"""Converts a stored model's centers to initial centers for a new fit."""

from collections.abc import Callable

import numpy as np

from duckclust.dataset.builder import Dataset
from duckclust.dataset.groups import Group
from duckclust.distances.blocks import Block
from duckclust.distances.catalog import CENTROID_METRICS
from duckclust.models.centroid import CentroidModel
from duckclust.models.stored_model import GroupMatcher, StoredModel
from duckclust.preprocessing.column_spec import ColumnSpec, list_feature_names
from duckclust.runtime.arrays import Array
from duckclust.runtime.errors import ClusterError, format_names
from duckclust.schema.fields import normalize_identifier


def make_initial_centers(
    stored: StoredModel, dataset: Dataset, k: int | None
) -> tuple[Callable[[Group], Array | None], int]:
    """Return a function from a group to its initial centers (None if the model lacks it), and the model's k."""
    models = [model for model in stored.groups.values() if isinstance(model, CentroidModel)]
    if not models:
        raise ClusterError("the model in init has no centroids. Pass a model of method := 'kmeans'.")
    metric, model_k = dataset.options.metric, max(len(model.centers) for model in models)
    if metric not in CENTROID_METRICS:
        raise ClusterError(f"k-means has no centre under the model's metric '{metric}'. Use cluster_predict.")
    if k not in (None, model_k):
        raise ClusterError(f"k is {k}, but the model in init has {model_k} clusters. Leave k out.")
    column_order = _match_features(stored.column_specs, dataset.column_specs)
    model_indices = _match_groups(stored, dataset)

    def convert_centers(group: Group) -> Array | None:
        if (index := model_indices[group.index]) < 0:
            return None
        model = models[index]
        old, new = model.preprocessor, group.preprocessor
        old_steps, new_steps = ((item.row_scale, item.metric, item.transform) for item in (old.options, new.options))
        if old_steps == new_steps and metric != "mahalanobis":
            rows, transform = old.scaling.unscale_rows(model.points), new.finish_block  # Only column scaling differs.
        else:
            rows, transform = np.where(np.isnan(model.centers), old.shift, model.centers), new.apply
        rows = np.pad(rows, ((0, 0), (0, 1)))  # Index −1 is a level that the model lacks.
        rows, weights = np.ascontiguousarray(rows[:, column_order]), np.ones(len(rows))
        block, remaining = transform(Block.from_values(rows, weights, weights.astype(np.int64)))
        if remaining is not None:
            raise ClusterError(f"a centre in init has no direction under metric '{metric}'. Leave init out.")
        return np.nan_to_num(block.load_coordinates())

    return convert_centers, model_k


def _match_features(model_specs: list[ColumnSpec], specs: list[ColumnSpec]) -> list[int]:
    """For each feature of `specs`, return its index among the model's, or −1 for the indicator of a new level."""

    def list_shapes(column_specs: list[ColumnSpec]) -> dict[str, int | None]:
        return {normalize_identifier(spec.name): None if spec.has_indicators else spec.width for spec in column_specs}

    def list_keys(column_specs: list[ColumnSpec]) -> list[tuple[str, object]]:
        return [
            (normalize_identifier(spec.name), key)
            for spec in column_specs
            for key in (spec.level_texts if spec.has_indicators else range(spec.width))
        ]

    if list_shapes(model_specs) != list_shapes(specs):
        raise ClusterError(
            f"the model in init has the columns {format_names(list_feature_names(model_specs))}. "
            "Use the same, or leave columns out."
        )
    indices = {key: index for index, key in enumerate(list_keys(model_specs))}
    return [indices.get(key, -1) for key in list_keys(specs)]


def _match_groups(stored: StoredModel, dataset: Dataset) -> list[int]:
    """For each group of the dataset, return the index of the model's group with the same values, or −1."""
    by, grouping = stored.options.by, dataset.grouping
    if not by:
        return [0] * len(grouping.sizes)
    fields = grouping.fields
    fields_by_name = {normalize_identifier(field.name): field for field in fields}
    if fields_by_name.keys() == set(map(normalize_identifier, by)):
        fields = [fields_by_name[normalize_identifier(name)] for name in by]
    if len(fields) != len(by):
        raise ClusterError(f"the model in init has groups by {format_names(by)}. Make by match that, or leave it out.")
    columns = [grouping.keys[field.name].to_pylist() for field in fields]
    return GroupMatcher(stored, fields).find_groups(list(zip(*columns, strict=True)))
