"""A labelling that the source already has: its noise label, and its clusters as a fit."""

from dataclasses import replace

import numpy as np

from duckclust.algorithms.result import FitResult
from duckclust.dataset.builder import Dataset
from duckclust.dataset.groups import Group
from duckclust.dataset.noise import NoiseLabel, exclude_noise, match_noise_levels
from duckclust.functions.framework.loading import read_settings_texts
from duckclust.functions.framework.specs import FunctionCall
from duckclust.ingest.collector import Table
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import ClusterError
from duckclust.runtime.quoting import quote_literal
from duckclust.schema.fields import normalize_identifier
from duckclust.schema.settings import implies_noise


def resolve_noise_label(call: FunctionCall, table: Table, argument: str = "cluster") -> NoiseLabel:
    """Return the label that marks noise in the column that `argument` names."""
    if (label := call["noise"]) is not None:
        _check_noise_type(call)
        return None if label == [] else label
    is_fit_output = normalize_identifier(call[argument]) == "cluster"
    return 0 if is_fit_output and any(map(implies_noise, read_settings_texts(call, table))) else None


def _check_noise_type(call: FunctionCall) -> None:
    """Reject text as the noise label of numeric columns."""
    schema = call.table_schemas.get("labels", call.schema)
    names = [name for argument in ("cluster", "a", "b") if (name := call.get(argument))]
    is_numeric = all(schema.get_field(name, "cluster").kind == "number" for name in names)
    if isinstance(call["noise"], str) and is_numeric:
        raise ClusterError(
            f"noise is the text {quote_literal(call['noise'])[:60]}, but the labels in {' and '.join(names)} are "
            "numbers. Pass a number, as in noise := -1."
        )


def find_noise_levels(call: FunctionCall, table: Table, dataset: Dataset) -> Array:
    """Return bool[level] for `dataset.label_levels`."""
    assert dataset.label_levels is not None
    return match_noise_levels(dataset.label_levels, resolve_noise_label(call, table))


def exclude_dataset_noise(dataset: Dataset, noise_levels: Array, context: ExecutionContext) -> Dataset:
    """Noise rows become items without a point. The result has no groups if all rows are noise."""
    groups = dataset.map_groups(lambda group: exclude_noise(group, noise_levels, context))
    return replace(dataset, groups=[*filter(None, groups)])


def convert_labels_to_fit(group: Group, context: ExecutionContext) -> tuple[FitResult, Array]:
    """Renumber the group's labels from 0 without holes. Also return each cluster's index among the label levels."""
    is_present = np.bincount(group.labels) > 0
    labels = context.memory.retain((np.cumsum(is_present) - 1).astype(np.int32)[group.labels])
    k = int(is_present.sum())
    byte_count = 48 * k * (group.points.column_count + 64) * (8 * context.executor.thread_count + 4)
    context.memory.require(byte_count, f"the statistics of {k:,} clusters", "Name a column with fewer labels")
    return FitResult(k, labels), np.flatnonzero(is_present)
