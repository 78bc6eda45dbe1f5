"""Reads the columns that `by`, `id`, `cluster` and `weights` name."""

import numpy as np
import pyarrow as pa

from duckclust.ingest.collector import Table
from duckclust.ingest.columns import DictionaryColumn, NumericColumn, encode_dictionary
from duckclust.preprocessing import text
from duckclust.preprocessing.value_checks import check_finite
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import ClusterError


def read_key_column(table: Table, name: str, argument: str, context: ExecutionContext) -> DictionaryColumn:
    """Return the exact values of a column that identifies rows or groups."""
    field = table.schema.get_field(name, argument)
    if column := table.keys.get(field.name) or table.texts.get(field.name):
        return column
    # Only inherited settings name it, so it was transferred as DOUBLE or not at all.
    if field.kind == "number":
        column = encode_dictionary(table.numbers[field.name], context.memory)
        if (np.abs(column.levels.to_numpy()) < 2.0**53).all():
            return column
    raise ClusterError(f"these rows were fitted with {argument} := '{field.name}'. Pass that again.")


def read_label_column(table: Table, name: str, context: ExecutionContext) -> tuple[DictionaryColumn, Array]:
    """Return the column, and bool[level] of the levels that are clusters: not NaN, nor NA among numeric text."""
    column = read_key_column(table, name, "cluster", context)
    if pa.types.is_floating(column.levels.type):
        return column, ~np.isnan(column.levels.to_numpy())
    is_text = table.schema.get_field(name, "cluster").kind == "text"
    if is_text and text.parse_numeric_column(name, column, context.memory, is_strict=False):
        return column, ~text.is_missing(column.levels)
    return column, np.ones(len(column.levels), bool)


def read_weight_column(table: Table, name: str, context: ExecutionContext) -> NumericColumn:
    name = table.schema.get_field(name, "weights").name
    column = table.numbers.get(name) or text.parse_numeric_column(name, table.texts[name], context.memory)
    if column is None:
        raise ClusterError(f"weights names {name}, which holds text. Name a column of numbers.")
    check_finite(name, column)
    check_null_weights(name, table.row_count - column.observed_count, table.row_count)
    if (min_weight := min(chunk.values.min() for chunk in column.chunks)) < 0:
        raise ClusterError(f"the weights in {name} include the negative {min_weight:g}. Use 0 or more.")
    return column


def check_null_weights(name: str, null_count: int, row_count: int) -> None:
    if null_count:
        raise ClusterError(
            f"the weights in {name} are NULL in {null_count:,} of {row_count:,} rows. "
            f"Leave those rows out, or use coalesce({name}, 0)."
        )
