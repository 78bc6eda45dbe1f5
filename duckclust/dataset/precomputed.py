"""Reads a source that is a distance matrix, and detects one that is passed as features."""

import numpy as np
import pyarrow as pa

from duckclust.ingest.collector import Table
from duckclust.ingest.columns import DictionaryColumn
from duckclust.preprocessing.inference import TypedColumn
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import ClusterError
from duckclust.schema.fields import normalize_identifier

_RELATIVE_TOLERANCE = 1e-5  # About 100 float32 rounding errors.


def reject_distance_table(columns: list[TypedColumn], table: Table) -> None:
    """Raise if the columns are square and symmetric with a zero diagonal."""
    if not 2 <= table.row_count == len(columns) or any(column.spec.role != "number" for column in columns):
        return
    for ids in [None, *table.texts.values(), *table.keys.values()]:
        try:
            if not _build_symmetric_matrix(columns if ids is None else _match_columns(columns, ids)).any():
                continue
        except ClusterError:
            continue
        raise ClusterError(
            "the source looks like a table of distances (square, symmetric, zero diagonal). "
            "Pass metric := 'precomputed', or name a metric to treat its columns as features."
        )


def select_distance_columns(
    columns: list[TypedColumn], table: Table, ids: DictionaryColumn | None
) -> list[TypedColumn]:
    """Return the column of each row, matched by `ids` or else by position."""
    if ids is not None:
        columns = _match_columns(columns, ids)
    elif len(columns) > table.row_count:  # Only then, since an empty triangle leaves one distance column empty.
        columns = [column for column in columns if column.values.observed_count]
    if len(columns) != table.row_count:
        raise ClusterError(
            f"a precomputed table must be square, but this has {table.row_count:,} rows and "
            f"{len(columns):,} columns of numbers. Choose them with columns, exclude or id."
        )
    if any(column.spec.role != "number" for column in columns):
        raise ClusterError("a precomputed table needs a plain column of numbers for each row.")
    return columns


def read_distance_matrix(
    columns: list[TypedColumn], sort_by_name: bool, context: ExecutionContext
) -> tuple[Array, Array]:
    """Return the matrix and each row's index in it. `sort_by_name` makes the matrix independent of row order."""
    size = len(columns)
    context.memory.require(24 * size**2, f"a {size:,} × {size:,} table", "Cluster the features")
    order = np.argsort([column.spec.name for column in columns]) if sort_by_name else np.arange(size)
    return _build_symmetric_matrix(columns)[np.ix_(order, order)], np.argsort(order)


def find_first_duplicates(matrix: Array) -> Array:
    """For each point, return the index of the first point with an identical row of distances."""
    first_indices = np.arange(len(matrix))
    for i in np.flatnonzero((matrix == 0).sum(axis=1) > 1):
        candidates = np.flatnonzero(matrix[i, : i + 1] == 0)
        first_indices[i] = next(j for j in candidates if np.array_equal(matrix[i], matrix[j]))
    return first_indices


def _match_columns(columns: list[TypedColumn], ids: DictionaryColumn) -> list[TypedColumn]:
    by_name = {normalize_identifier(column.spec.name): column for column in columns}
    # The CSV reader trims the header's names, but not the values of id.
    by_trimmed_name = {name.strip(): column for name, column in by_name.items()}
    matches: dict[str, TypedColumn] = {}
    for name in ids.decode_values().cast(pa.large_string()).fill_null("NULL").to_pylist():
        column = by_name.get(normalize_identifier(name)) or by_trimmed_name.get(normalize_identifier(name).strip())
        if column is None:
            raise ClusterError(
                f"the row named {name} has no column of distances by that name. "
                "Make id's values the columns' names, or leave id out to match by position."
            )
        if column.spec.name in matches:
            raise ClusterError(f"two rows are named {name}. Give each row its own id.")
        matches[column.spec.name] = column
    return list(matches.values())


def _estimate_tolerance(matrix: Array) -> float:
    """Return the absolute rounding error to accept. It uses the median, so outliers do not inflate it."""
    magnitudes = np.abs(matrix)
    nonzero = magnitudes[magnitudes > 1e-12 * np.fmax.reduce(magnitudes, axis=None)]
    if not nonzero.size:
        return 0.0
    return _RELATIVE_TOLERANCE * float(np.median(nonzero, overwrite_input=True))


def _build_symmetric_matrix(columns: list[TypedColumn]) -> Array:
    """Validate the distances, and fill in an empty triangle or diagonal."""
    matrix = np.stack([column.values.all_values for column in columns])

    def reject_entries(invalid_mask: Array, problem: str, fix: str) -> None:
        if invalid_mask.any():
            first, second = (columns[i].spec.name for i in divmod(int(invalid_mask.argmax()), len(matrix)))
            raise ClusterError(f"the distance between {first} and {second} {problem}. {fix}.")

    tolerance = _estimate_tolerance(matrix)
    reject_entries(
        np.diag(np.abs(matrix.diagonal()) > tolerance),
        "is not 0 (the diagonal)",
        "Pass id if the rows are in another order; for similarities, use 1 − s",
    )
    np.fill_diagonal(matrix, 0.0)
    matrix = np.where(np.isnan(matrix), matrix.T, matrix)
    reject_entries(np.isnan(matrix), "is missing", "Fill it in")
    reject_entries(matrix < -tolerance, "is negative", "Distances are 0 or more")
    np.maximum(matrix, 0.0, out=matrix)
    reject_entries(
        np.abs(matrix - matrix.T) > tolerance + _RELATIVE_TOLERANCE * matrix,
        "differs between the two triangles",
        "Make the table symmetric, or set one triangle to NULL",
    )
    return (matrix + matrix.T) / 2
