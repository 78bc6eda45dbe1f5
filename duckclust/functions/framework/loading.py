"""Builds a call's dataset, with the settings and labels that it inherits."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from duckclust.dataset.builder import Dataset, DatasetBuilder
from duckclust.dataset.grouping import Grouping
from duckclust.dataset.groups import Group
from duckclust.functions.framework.specs import FunctionCall
from duckclust.ingest.collector import Table
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import ClusterError, format_names
from duckclust.schema.fields import Schema, normalize_identifier
from duckclust.schema.options import Options
from duckclust.schema.settings import SETTINGS_COLUMN, is_transposed, read_arguments
lazy from duckclust.models.storage import dump_options, read_model
lazy from duckclust.models.stored_model import StoredModel, make_group_key


def load_dataset(
    call: FunctionCall,
    table: Table,
    context: ExecutionContext,
    needs_coordinates: bool = False,
    keep_raw_values: bool = False,
) -> Dataset:
    """Consumes `table`: its numeric columns move to the builder, which frees each chunk once it is sorted."""
    builder = DatasetBuilder(table, resolve_options(call, table), context)
    table.numbers.clear()
    read_column_labels = partial(_read_column_labels, call) if "labels" in call.explicit_arguments else None
    return builder.build_dataset(needs_coordinates, keep_raw_values, read_column_labels)


def load_model(call: FunctionCall, argument: str) -> StoredModel:
    return read_model(call.table_schemas[argument], call.table_rows[argument])


def resolve_options(
    call: FunctionCall, table: Table, with_columns: bool = True, allow_inherited_groups: bool = False
) -> Options:
    """Merge the explicit arguments over inherited ones. Without `with_columns`, the feature space is not inherited."""
    explicit = call.explicit_arguments
    if "init" in explicit:
        return call.make_options(_list_model_arguments(load_model(call, "init"), call.schema) | explicit)
    return inherit_options(call, read_settings_texts(call, table), with_columns, allow_inherited_groups)


def inherit_options(
    call: FunctionCall, texts: list[str], with_columns: bool = True, allow_inherited_groups: bool = False
) -> Options:
    """Like `resolve_options`, from the source's distinct `cluster_settings`."""
    if not texts:
        return call.options
    explicit = call.explicit_arguments
    reads_labels = "labels" in call.function.arguments_by_name
    if not reads_labels and with_columns and "columns" not in explicit and any(map(is_transposed, texts)):
        raise ClusterError("these labels belong to columns. Pass the original source and transpose := true.")
    overrides = {} if with_columns else {"columns": None, "metric": "euclidean", "transpose": False}
    arguments = read_arguments(texts, call.schema, overrides | explicit)
    if not reads_labels:
        arguments["transpose"] = bool(call.get("transpose"))
    elif arguments.get("transpose", False) != bool(call["transpose"]):
        raise ClusterError(
            "these labels belong to columns. Pass the original source, transpose := true, and labels := this table."
        )
    if arguments.get("by") and "by" not in explicit and not (call.returns_source_rows or allow_inherited_groups):
        raise ClusterError(
            f"these rows were fitted separately by {', '.join(arguments['by'])}. Pass "
            f"by := {arguments['by']} for a result per group, or by := [] to pool them."
        )
    options = call.make_options(arguments)
    if call.function.methods and options.metric not in call.method.metrics:
        raise ClusterError(
            f"these rows were fitted with metric := '{options.metric}', which {call.method.title} does not support. "
            "Pass the fit's method, such as method := 'pam'."
        )
    return options


def read_settings_texts(call: FunctionCall, table: Table) -> list[str]:
    """Return the distinct `cluster_settings` that the call inherits."""
    if not call.inherits_settings or not table.row_count:
        return []
    if "labels" in call.explicit_arguments:
        return [str(text) for text in set(_get_labels_column(call, SETTINGS_COLUMN)) - {None}]
    return list(map(str, table.keys[table.schema.get_field(SETTINGS_COLUMN, "source").name].levels.to_pylist()))


def _list_model_arguments(model: StoredModel, schema: Schema) -> dict[str, Any]:
    """Return the common arguments that give a source the model's features."""
    arguments = dump_options(model.options) | {"columns": [spec.name for spec in model.column_specs]}
    if model.options.weights not in schema:
        arguments["weights"] = ""
    if not isinstance(codes := model.options.missing_values, list) and model.options.typing_version > 1:
        arguments["missing_values"] = (codes or {}) | {spec.name: [*spec.missing_codes] for spec in model.column_specs}
    for name, value in arguments.items():
        if isinstance(value, dict):
            arguments[name] = {column: item for column, item in value.items() if column in schema}
    return arguments


def check_row_limit(
    dataset: Dataset, max_rows: int, advice: str, is_exempt: Callable[[Group], bool] = lambda group: False
) -> None:
    """Reject a group with more than `max_rows` distinct rows, for work that is quadratic in them."""
    largest = max(dataset.groups, key=lambda group: 0 if is_exempt(group) else group.points.point_count)
    if (point_count := largest.points.point_count) > max_rows and not is_exempt(largest):
        raise ClusterError(
            f"there are {point_count:,} distinct rows{dataset.grouping.describe_group(largest.index)}, over the limit "
            f"of {max_rows:,} for comparing all pairs. {advice}, or pass max_rows := {point_count}."
        )


def _get_labels_column(call: FunctionCall, name: str) -> list[Any]:
    field = call.table_schemas["labels"].get_field(name, "labels")
    return [row[field.name] for row in call.table_rows["labels"]]


def _read_column_labels(call: FunctionCall, grouping: Grouping, names: list[str]) -> tuple[Array, pa.Array]:
    """Return int32[group, column] of each column's index among the label levels (or −1), and those levels."""
    labels = _get_labels_column(call, call["cluster"])
    levels = sorted(set(labels) - {None})
    keys = zip(*(values.to_pylist() for values in grouping.keys.values()), strict=True)
    group_indices = {make_group_key(key): index for index, key in enumerate(keys)} or {(): 0}
    column_indices = {normalize_identifier(name): index for index, name in enumerate(names)}
    codes = np.full((len(grouping.sizes), len(names)), -1, np.int32)
    key_columns = [_get_labels_column(call, name) for name in grouping.keys]
    for name, label, *key in zip(_get_labels_column(call, "id"), labels, *key_columns, strict=True):
        group, column = group_indices.get(make_group_key(key)), column_indices.get(normalize_identifier(str(name)))
        if group is None or column is None or label is None:
            continue
        if codes[group, column] >= 0:
            raise ClusterError(f"labels names the column {name} twice. Keep one row for each.")
        codes[group, column] = levels.index(label)
    if (codes < 0).all():
        raise ClusterError("the id column of labels names none of the source's features. Check it.")
    return codes, pa.array(levels)


def make_group_mismatch_error(model: StoredModel) -> ClusterError:
    by = format_names(model.options.by) or "nothing"
    return ClusterError(f"the model's groups are by {by}. Make by match that, or leave it out.")
