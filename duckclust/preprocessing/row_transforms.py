"""The steps before column scaling: logarithms, ordinal ranks, imputation and row scaling."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Self

import numpy as np

from duckclust.distances import metrics
from duckclust.distances.blocks import Block
from duckclust.ingest.columns import widen_values
from duckclust.preprocessing.column_spec import ColumnSpec
from duckclust.preprocessing.list_sql import CENTERING_STEPS, bind_variable, format_table, map_elements
from duckclust.preprocessing.rounding import FLOAT_TOLERANCE, build_rounding_error_sql, is_rounding_error
from duckclust.preprocessing.search_sql import build_search_sql, build_start_sql
from duckclust.preprocessing.sql_parameters import SqlParameters, are_arrays_equal
from duckclust.preprocessing.transform import Stored, TrainingRows, Transform, Transformed, dump_array, load_array
from duckclust.runtime.arrays import Array
from duckclust.runtime.backend import Backend
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import ClusterError
from duckclust.runtime.jit import kernel
from duckclust.runtime.quoting import quote_literal
from duckclust.schema.options import Options

type _ValueWeights = dict[int, tuple[Array, Array]]  # By column index: ascending distinct values, and their weights.


@dataclass(frozen=True)
class Logarithm(Transform):
    """Replaces amounts by ln(1 + x)."""

    names: dict[int, str]  # The source column, by feature index.

    @classmethod
    def fit(cls, rows: TrainingRows) -> Self | None:
        transform = rows.options.transform
        if isinstance(transform, str):
            selected = [transform == "log" and _holds_amounts(spec) for spec in rows.specs]
        else:
            selected = [transform.get(spec.name) == "log" for spec in rows.specs]
        for spec in compress(rows.specs, selected):
            if not _holds_amounts(spec):
                raise ClusterError(f"transform names {spec.name}, which holds levels, not amounts. Remove that entry.")
        if not any(selected):
            return None
        names = rows.repeat_by_feature([spec.name for spec in rows.specs]).tolist()
        return cls({j: names[j] for j in np.flatnonzero(rows.repeat_by_feature(selected)).tolist()})

    @classmethod
    def from_stored(cls, stored: Stored, options: Options) -> Self | None:
        return cls(dict(stored["log"])) if "log" in stored else None

    def to_stored(self) -> Stored:
        return {"log": [[j, name] for j, name in self.names.items()]}

    def apply(self, block: Block) -> Transformed:
        rows, indices = block.load_coordinates(), list(self.names)
        amounts = rows.take(indices, axis=1)
        if (amounts <= -1).any():
            minima = np.fmin.reduce(amounts, initial=0.0)
            raise ClusterError(
                f"transform 'log' needs values above -1, but {self.names[indices[minima.argmin()]]} has "
                f"{minima.min():g}. Give transform a map without that column, or list the value in missing_values."
            )
        rows[:, indices] = np.log(1.0 + amounts)  # Not log1p, which SQL lacks.
        return block._replace(values=rows), None

    def to_sql(self, parameters: SqlParameters) -> list[str]:
        names = quote_literal([self.names.get(j) for j in range(max(self.names) + 1)])
        error = f"error('cluster_sql: transform ''log'' needs values above -1 in column ' || {names}[__j] || '.')"
        logarithm = f"CASE WHEN __v <= -1 THEN {error} ELSE ln(1 + __v) END"
        return [map_elements("__x", f"CASE WHEN {names}[__j] IS NULL THEN __v ELSE {logarithm} END")]


@dataclass(frozen=True)
class OrdinalRanks(Transform):
    """Replaces values by dense ranks from 0. An unseen value is interpolated between its neighbors."""

    levels: dict[int, Array]  # The ascending distinct values, by column index.

    @classmethod
    def fit(cls, rows: TrainingRows) -> Self | None:
        indices = np.flatnonzero(rows.roles == "order").tolist()
        levels = {j: values for j, (values, _) in _sum_weights_by_value(rows.blocks, indices).items() if len(values)}
        return cls(levels) if levels else None

    @classmethod
    def from_stored(cls, stored: Stored, options: Options) -> Self | None:
        return cls({j: load_array(values) for j, values in stored["ranks"]}) if stored["ranks"] else None

    def to_stored(self) -> Stored:
        return {"ranks": [[j, values.tolist()] for j, values in self.levels.items()]}

    def apply(self, block: Block) -> Transformed:
        rows = block.load_coordinates()
        for j, values in self.levels.items():
            ranks = np.interp(rows[:, j], values, np.arange(len(values)))
            rows[:, j] = np.where(np.isnan(rows[:, j]), np.nan, ranks)
        return block._replace(values=rows), None

    def to_sql(self, parameters: SqlParameters) -> list[str]:
        return [parameters.add_expression(_build_ranked_row_sql, self.levels)]


@dataclass(frozen=True)
class Imputation(Transform):
    """Replaces a missing value by the column's mean, mean rank or modal category."""

    fill_values: Array

    @classmethod
    def fit(cls, rows: TrainingRows) -> Self | None:
        """`rows` are not yet ranked."""
        if rows.options.missing != "mean":
            return None
        fill_values = rows.moments.mean.copy()
        discrete_mask = np.isin(rows.roles, ("category", "order"))
        discrete_mask |= rows.indicator_mask & rows.options.metric_traits.accepts_categories
        indices = np.flatnonzero(discrete_mask & ~np.isnan(fill_values)).tolist()
        for j, (values, weights) in _sum_weights_by_value(rows.blocks, indices).items():
            mean_rank = np.arange(len(values)) @ weights / weights.sum()
            fill_values[j] = mean_rank if rows.roles[j] == "order" else values[weights.argmax()]
        return cls(np.nan_to_num(fill_values))

    @classmethod
    def from_stored(cls, stored: Stored, options: Options) -> Self | None:
        return None if stored["fill"] is None else cls(load_array(stored["fill"]))

    def to_stored(self) -> Stored:
        return {"fill": dump_array(self.fill_values)}

    def apply(self, block: Block) -> Transformed:
        rows = block.load_coordinates()
        np.copyto(rows, self.fill_values, where=np.isnan(rows))
        return block._replace(values=rows), None

    def to_sql(self, parameters: SqlParameters) -> list[str]:
        return [map_elements("__x", f"coalesce(__v, {parameters.add_array(self.fill_values)}[__j])")]


@dataclass(frozen=True)
class RowScaling(Transform):
    """Centers each row. Standardizing also divides by its SD, or gives 0 if its spread is only rounding error."""

    standardizes: bool

    @classmethod
    def fit(cls, rows: TrainingRows) -> Self | None:
        return cls.from_stored({}, rows.options)

    @classmethod
    def from_stored(cls, stored: Stored, options: Options) -> Self | None:
        return None if options.row_scale == "none" else cls(options.row_scale == "zscore")

    def apply(self, block: Block) -> Transformed:
        rows = block.load_coordinates()
        if self.standardizes and len(indices := _find_nearly_constant_rows(rows)):
            low, high = np.fmin.reduce(rows[indices], axis=1), np.fmax.reduce(rows[indices], axis=1)
            rows[indices[is_rounding_error(low, high)]] *= 0.0  # NaN stays NaN.
        metrics.normalize_rows(rows, True, self.standardizes, 1, 1.0)
        return block._replace(values=rows), None

    def to_sql(self, parameters: SqlParameters) -> list[str]:
        if not self.standardizes:
            return [*CENTERING_STEPS]
        is_constant = build_rounding_error_sql("__r[1]", "__r[2]")
        zeroed = f"CASE WHEN {is_constant} THEN {map_elements('__x', '__v * 0')} ELSE __x END"
        scaled = map_elements("__x", "CASE WHEN __m > 0 THEN __v / __m ELSE __v END")
        return [
            bind_variable("__r", "[list_min(__x), list_max(__x)]", zeroed),
            *CENTERING_STEPS,
            bind_variable("__m", "list_stddev_samp(__x)", scaled),
        ]


def _holds_amounts(spec: ColumnSpec) -> bool:
    is_boolean = spec.sql_type.startswith("BOOLEAN") or spec.notation in ("boolean", "tick_box")
    return spec.role in ("number", "vector") and spec.levels is None and not is_boolean


def _sum_weights_by_value(blocks: Backend[Block], column_indices: list[int]) -> _ValueWeights:
    return blocks.map_reduce(partial(_sum_block_weights, column_indices), _merge_weights) if column_indices else {}


def _sum_block_weights(column_indices: list[int], block: Block, context: ExecutionContext) -> _ValueWeights:
    return {j: _accumulate_weights(widen_values(block.values[:, j]), block.weights) for j in column_indices}


def _merge_weights(results: Iterable[_ValueWeights]) -> _ValueWeights:
    parts = list(results)
    columns = {j: zip(*(part[j] for part in parts), strict=True) for j in parts[0]}
    return {j: _accumulate_weights(*map(np.concatenate, arrays)) for j, arrays in columns.items()}


def _accumulate_weights(values: Array, weights: Array) -> tuple[Array, Array]:
    observed_mask = ~np.isnan(values)
    distinct_values, indices = np.unique(values[observed_mask], return_inverse=True)
    return distinct_values, np.bincount(indices, weights[observed_mask])


def _build_ranked_row_sql(group_levels: list[dict[int, Array]]) -> str:
    """Return SQL for __x with ranks in its ordinal columns. A column without levels in the group keeps its value."""
    columns = sorted(set().union(*group_levels))
    no_levels = np.array([np.nan])
    ranks = (_build_rank_sql([levels.get(j, no_levels) for levels in group_levels], f"__x[{j + 1}]") for j in columns)
    indices = {j: index for index, j in enumerate(columns, 1)}
    rank_indices = quote_literal([indices.get(j) for j in range(columns[-1] + 1)])
    clamped_ranks = map_elements(f"[{', '.join(ranks)}]", "CASE WHEN __v < 0 THEN 0 ELSE __v END")
    return bind_variable("__r", clamped_ranks, map_elements("__x", f"coalesce(__r[{rank_indices}[__j]], __v)"))


def _build_rank_sql(group_levels: list[Array], value: str) -> str:
    """Return SQL for the interpolated rank in group __g, which is negative below the first level.

    It is NULL if `value` is, or if the only level is NaN.
    """
    group_levels = group_levels[:1] if are_arrays_equal(group_levels) else group_levels
    levels = format_table(np.concatenate(group_levels))
    widths = format_table(np.concatenate([np.diff(values, append=np.inf) for values in group_levels]))
    start = build_start_sql(list(map(len, group_levels)), "__g")
    rank = f"__i - {start} + ({value} - {levels}[__i]) / {widths}[__i]"
    return bind_variable("__i", build_search_sql(group_levels, value), rank)


@kernel
def _find_nearly_constant_rows(rows: Array) -> Array:
    """rows float64[row, column] -> the indices of rows with a positive range within the widest rounding tolerance."""
    mask = np.empty(len(rows), np.bool_)
    for i in range(len(rows)):
        low, high = np.inf, -np.inf
        for j in range(rows.shape[1]):
            value = rows[i, j]
            low = value if value < low else low  # NaN compares as false.
            high = value if value > high else high
        mask[i] = 0 < high - low <= FLOAT_TOLERANCE * max(-low, high)
    return np.flatnonzero(mask)
