"""The feature values of a sample, from the expressions of `cluster_columns`."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from duckclust.plot import relations
from duckclust.plot.sample import Sample
from duckclust.runtime.arrays import Array
from duckclust.runtime.errors import ClusterError
from duckclust.schema.options import Options

_BOOLEAN_LABELS = {0.0: "no", 1.0: "yes"}


class Feature(NamedTuple):
    name: str
    values: Array  # float64[row], with NaN for a missing value.
    value_labels: dict[float, str]  # Empty if the numbers need no label.
    is_nominal: bool = False  # The values are level indices.


def extract_features(sampled: Sample, expands_categories: bool) -> list[Feature]:
    """With `expands_categories`, a nominal column gives a feature for each level."""
    options = Options.from_arguments(sampled.arguments)
    if options.transpose or options.metric == "precomputed":
        raise ClusterError(
            "this plot draws feature values, so it supports neither transpose=True nor "
            "metric='precomputed'. Use plot.clusters or plot.distances."
        )
    rows = sampled.run_function("cluster_columns").to_pylist()
    columns = [row for row in rows if row["used"]]
    if not columns:
        raise ClusterError("the relation has no usable column. Name some with columns=[...].")
    if isinstance(options.columns, list):
        indices = {sampled.schema.get_field(name, "columns").name: i for i, name in enumerate(options.columns)}
        columns.sort(key=lambda column: indices[column["column"]])
    typed_values = sampled.evaluate_expressions([column["expression"] for column in columns])
    return [
        feature
        for column, values in zip(columns, typed_values, strict=True)
        for feature in _build_features(sampled, column, values, expands_categories)
    ]


def _build_features(
    sampled: Sample, column: dict[str, Any], values: pa.ChunkedArray, is_one_hot: bool
) -> list[Feature]:
    """`column` is a row of `cluster_columns`, and `values` is the result of its expression."""
    name, levels = column["column"], column["levels"]
    if column["type"] == "nominal":
        level_indices = {level: index for index, level in enumerate(levels)}
        codes = np.array([level_indices.get(level) for level in values.to_pylist()], float)
        if not is_one_hot:
            return [Feature(name, codes, dict(enumerate(levels)), is_nominal=True)]
        matrix = np.where(np.isnan(codes)[:, None], np.nan, codes[:, None] == np.arange(len(levels)))
    elif column["type"] in ("list", "multi_select"):
        lengths = pc.list_value_length(values).fill_null(0).to_numpy()
        matrix = np.full((len(values), len(levels) if levels else lengths.max()), np.nan)
        matrix[np.arange(matrix.shape[1]) < lengths[:, None]] = relations.to_floats(pc.list_flatten(values))
    else:
        numbers = relations.to_floats(values)
        return [Feature(name, numbers, _collect_value_labels(sampled, column, numbers))]
    if column["type"] == "list":
        return [Feature(f"{name}[{j + 1}]", elements, {}) for j, elements in enumerate(matrix.T)]
    return [Feature(f"{name} = {level}", matrix[:, j], _BOOLEAN_LABELS) for j, level in enumerate(levels)]


def _collect_value_labels(sampled: Sample, column: dict[str, Any], numbers: Array) -> dict[float, str]:
    """Label each number of an ordinal text column with the source text that gave it."""
    if column["type"] == "boolean":
        return _BOOLEAN_LABELS
    if column["type"] != "ordinal" or sampled.schema.get_field(column["column"], "columns").kind == "number":
        return {}
    pairs = zip(numbers.tolist(), sampled.get_column_values(column["column"]), strict=True)
    return {number: str(text) for number, text in pairs if not np.isnan(number)}


def compute_correlations(left: Array, right: Array, weight: Array) -> Array:
    """Return the weighted Pearson correlations [left column, right column] over pairwise complete rows."""

    def center_columns(matrix: Array) -> tuple[Array, Array]:
        observed = 1.0 * ~np.isnan(matrix)
        return observed, np.nan_to_num(matrix - np.nansum(matrix, axis=0) / np.maximum(observed.sum(axis=0), 1))

    def center_squares(squares: Array, sums: Array) -> Array:
        centered_squares = squares - sums**2 / total_weight
        return np.where(centered_squares <= 1e-12 * squares, np.nan, centered_squares)

    x_observed, x = center_columns(left)
    y_observed, y = (x_observed, x) if right is left else center_columns(right)
    y_weight, weighted_y = y_observed * weight[:, None], y * weight[:, None]
    total_weight, x_sums, y_sums = x_observed.T @ y_weight, x.T @ y_weight, x_observed.T @ weighted_y
    with np.errstate(all="ignore"):
        x_squares = center_squares((x * x).T @ y_weight, x_sums)
        y_squares = center_squares(x_observed.T @ (weighted_y * y), y_sums)
        return np.clip((x.T @ weighted_y - x_sums * y_sums / total_weight) / np.sqrt(x_squares * y_squares), -1, 1)
