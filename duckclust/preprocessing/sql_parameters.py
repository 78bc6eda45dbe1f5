"""Separates the numbers in a model's SQL from its structure, so that groups share one expression.

The lambda variable __g is the row's index, from 1, among the groups that share the expression.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from duckclust.preprocessing.list_sql import bind_variable, format_constant, format_table


class SqlParameters:
    """Records one group's parameters. Groups whose SQL is then equal differ only in their `values`."""

    def __init__(self) -> None:
        self.values: list[Any] = []

    def add_array(self, values: Any) -> str:
        """Return SQL for a number or an array of integers or floats. Its shape may differ between groups."""
        return self._record_value(np.asarray(values))

    def add_expression(self, build_sql: Callable[[list[Any]], str], value: Any) -> str:
        """Return the SQL that `build_sql` builds from every group's `value`."""
        return self._record_value(value)

    def _record_value(self, value: Any) -> str:
        self.values.append(value)
        return f"__p{len(self.values)}"


class _MergedParameters(SqlParameters):
    """Replays the calls that `groups` recorded, and returns SQL that is valid for all of them."""

    def __init__(self, groups: Sequence[SqlParameters]) -> None:
        self._columns = map(list, zip(*(group.values for group in groups), strict=True))
        self.fields: list[str] = []

    def add_array(self, values: Any) -> str:
        return self.add_expression(self._bind_arrays, values)

    def add_expression(self, build_sql: Callable[[list[Any]], str], value: Any) -> str:
        return build_sql(next(self._columns))

    def _bind_arrays(self, arrays: list[Any]) -> str:
        """The lookup is outside the lambdas over features and clusters, which would each rebuild the table."""
        if are_arrays_equal(arrays):
            return format_constant(arrays[0])
        name = f"p{len(self.fields)}"
        self.fields.append(f"{name} := {format_table(arrays)}[__g]")
        return f"struct_extract(__params, '{name}')"


def build_shared_sql(build_sql: Callable[[SqlParameters], str], groups: Sequence[SqlParameters]) -> str:
    """Return one expression for `groups`, whose recorded SQL is equal. `build_sql` is that of any one of them."""
    merged = _MergedParameters(groups)
    sql = build_sql(merged)
    # One struct, since DuckDB's planning time grows exponentially with the depth of nested lambdas.
    return bind_variable("__params", f"struct_pack({', '.join(merged.fields)})", sql) if merged.fields else sql


def are_arrays_equal(arrays: Sequence[Any]) -> bool:
    return all(np.array_equal(array, arrays[0], equal_nan=True) for array in arrays[1:])
