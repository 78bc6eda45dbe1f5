"""The mapping from the columns of points to the variables that they encode."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from duckclust.runtime.arrays import Array


class EncodedColumn(Protocol):
    """The members of `ColumnSpec` that this layer needs."""

    @property
    def role(self) -> str: ...

    @property
    def width(self) -> int: ...


class Variable(NamedTuple):
    columns: slice  # Only a one-hot question has more than one column.
    is_nominal: bool  # One column of codes of unordered levels, or a one-hot question.

    @property
    def is_one_hot(self) -> bool:
        return self.columns.stop - self.columns.start > 1


def list_variables(specs: Sequence[EncodedColumn], column_count: int) -> list[Variable]:
    """If `specs` do not describe `column_count` columns, every column is a numeric variable."""
    if sum(spec.width for spec in specs) != column_count:
        return [Variable(slice(j, j + 1), False) for j in range(column_count)]
    variables, start = [], 0
    for spec in specs:
        for width in [spec.width] if spec.role == "one_hot" else [1] * spec.width:
            variables.append(Variable(slice(start, start + width), spec.role in ("category", "one_hot")))
            start += width
    return variables


def collapse_indicators(rows: Array, variables: Sequence[Variable]) -> Array:
    """Convert rows[row, column] to [row, variable], with the level's index for a one-hot question."""
    values = rows[:, [variable.columns.start for variable in variables]]
    for column, variable in zip(values.T, variables, strict=True):
        if variable.is_one_hot:
            column[:] = np.where(np.isnan(column), np.nan, rows[:, variable.columns].argmax(axis=1))
    return np.ascontiguousarray(values)


def expand_codes(rows: Array, variables: Sequence[Variable]) -> Array:
    """Replace each column of nominal codes by indicators, under which two levels are at Euclidean distance 1."""
    parts = [rows[:, variable.columns] for variable in variables]
    for j, (variable, part) in enumerate(zip(variables, parts, strict=True)):
        if variable.is_nominal and not variable.is_one_hot:
            missing_mask = np.isnan(part)
            parts[j] = np.where(missing_mask, np.nan, (part == np.unique(part[~missing_mask])) / np.sqrt(2))
    return np.hstack(parts)
