"""Prediction on Dask.

    duckclust.dask.predict("parts/*.parquet", con.table("model")).to_parquet("labelled")

To fit on Dask, pass `engine := 'dask'` to `cluster_fit` or `choose_k`.
"""

try:
    import dask.dataframe as dd
except ImportError as error:
    raise ImportError('duckclust.dask needs Dask. In a clone of duckclust, run: pip install ".[dask]"') from error

import math
import os
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import duckdb
import pandas as pd
import pyarrow as pa

from duckclust.bridge.registration import connect
from duckclust.io.files import escape_glob
from duckclust.io.parquet import is_parquet_path, list_parquet_paths
from duckclust.io.sources import build_source_query
from duckclust.runtime.errors import ClusterError
from duckclust.runtime.quoting import quote_identifier, quote_literal
from duckclust.schema.fields import Field, Schema, normalize_identifier

__all__ = ["predict"]

_MAX_PARTITION_CELLS = 1 << 24
_ADDED_CELLS_PER_ROW = 32  # Mostly the text of `cluster_settings`.
_ROW_NUMBER_COLUMN = "file_row_number"


class _RowRange(NamedTuple):
    path: str
    bounds: tuple[int, int] | None  # None for the whole file.


def predict(
    path_or_frame: Any, model: Any, *, by: str | list[str] | None = None, min_answered: float | None = None
) -> dd.DataFrame:
    """Return the rows of `cluster_predict` as a lazy Dask DataFrame. No row is read until it is computed.

    `path_or_frame` is a Parquet path or glob, or a Dask DataFrame, whose index and partitions are kept.
    `model` is the result of `cluster_fit` or `cluster_typing`: a DuckDB relation, an Arrow table, a data frame
    or a file's path. `by` and `min_answered` are those of `cluster_predict`.
    """
    if not isinstance(path_or_frame, str | os.PathLike | dd.DataFrame):
        raise TypeError(
            f"path_or_frame has type {type(path_or_frame).__name__}, but must be a Parquet path or a Dask DataFrame. "
            "For local rows, use cluster_predict."
        )
    arguments = f"model, by := {quote_literal(by)}, min_answered := {quote_literal(min_answered)}"
    predictor = _Predictor(_load_model(model), arguments)
    if isinstance(path_or_frame, dd.DataFrame):
        predictor.check_columns(path_or_frame._meta)
        return path_or_frame.map_partitions(predictor.label_frame, meta=predictor.label_frame(path_or_frame._meta))
    schema, row_ranges = _plan_row_ranges(os.fspath(path_or_frame))
    meta = predictor.label_file_rows(None, schema)
    predictor.check_columns(schema)
    return dd.from_map(predictor.label_file_rows, row_ranges, args=[schema], meta=meta, label="duckclust-predict")


@dataclass(frozen=True)
class _Predictor:
    model: pa.Table
    arguments: str  # The SQL of `cluster_predict`'s arguments after the source.

    def check_columns(self, columns: pd.DataFrame | Schema) -> None:
        """Raise the errors of the model and of its columns now. A query without rows would not load the model."""
        with self._open_connection() as connection:
            if isinstance(columns, Schema):
                source = _build_empty_query(columns)
            else:
                connection.register("frame", columns)
                source = "FROM frame"
            null_row = f"SELECT source.* FROM range(1) POSITIONAL JOIN ({source}) AS source"
            connection.sql(f"SELECT cluster_settings {self._build_query(null_row)}").fetchall()

    def label_frame(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The frame's own columns keep their dtypes, because only the added ones come back from DuckDB."""
        with self._open_connection() as connection:
            connection.register("frame", frame)
            names = connection.sql(self._build_query("SELECT 1 AS placeholder")).columns[1:]
            table = connection.sql(self._build_query("frame")).select(*map(quote_identifier, names)).to_arrow_table()
        added_columns = _convert_to_pandas(table).set_axis(frame.index)
        keep_mask = [normalize_identifier(str(name)) not in names for name in frame.columns]
        return pd.concat([frame.loc[:, keep_mask], added_columns], axis=1)

    def label_file_rows(self, row_range: _RowRange | None, schema: Schema) -> pd.DataFrame:
        """Without `row_range`, return an empty frame."""
        source = _build_empty_query(schema)  # It supplies the columns that a file lacks.
        if row_range:
            source += f" UNION ALL BY NAME FROM read_parquet({quote_literal(row_range.path)})"
            if row_range.bounds:
                start, stop = row_range.bounds
                source += f" WHERE {_ROW_NUMBER_COLUMN} >= {start} AND {_ROW_NUMBER_COLUMN} < {stop}"
        casts = ", ".join(f"{quote_identifier(name)}::{type_} AS {quote_identifier(name)}" for name, type_ in schema)
        with self._open_connection() as connection:
            query = self._build_query(f"SELECT {casts} FROM ({source})")
            return _convert_to_pandas(connection.sql(query).to_arrow_table())

    def _build_query(self, source: str) -> str:
        return f"FROM cluster_predict({quote_literal(source)}, {self.arguments})"

    def _open_connection(self) -> duckdb.DuckDBPyConnection:
        """One thread, since Dask runs a task on each core. UTC, since workers can have different time zones."""
        connection = connect(config={"threads": 1, "enable_external_file_cache": False})
        connection.execute("SET enable_progress_bar_print = false; SET TimeZone = 'UTC'")
        return connection.register("model", self.model)


def _build_empty_query(schema: Schema) -> str:
    nulls = ", ".join(f"NULL::{field.type} AS {quote_identifier(field.name)}" for field in schema)
    return f"SELECT {nulls} WHERE false"


def _load_model(model: Any) -> pa.Table:
    if isinstance(model, duckdb.DuckDBPyRelation):
        return model.to_arrow_table()
    with connect() as connection:
        if isinstance(model, str | os.PathLike):
            return connection.sql(build_source_query(os.fspath(model))).to_arrow_table()
        try:
            connection.register("model", model.compute() if isinstance(model, dd.DataFrame) else model)
        except duckdb.InvalidInputException:
            raise TypeError(
                f"model has type {type(model).__name__}, but must be a relation, Arrow table, data frame or path."
            ) from None
        return connection.table("model").to_arrow_table()


def _plan_row_ranges(pattern: str) -> tuple[Schema, list[_RowRange]]:
    """Read the files' footers. Return all their columns, matched by name, and each partition's rows."""
    if not is_parquet_path(pattern):
        raise ValueError(
            f"path_or_frame is {pattern!r}, but must be a Parquet path or glob, as in 'parts/*.parquet'. "
            "Read other files into a Dask DataFrame."
        )
    with duckdb.connect() as connection:
        try:
            paths = list_parquet_paths(connection, pattern)
        except ClusterError as error:
            raise FileNotFoundError(str(error)) from None
        columns = connection.execute("DESCRIBE FROM read_parquet(?, union_by_name = true)", [paths]).fetchall()
        sizes = connection.execute("SELECT file_name, num_rows FROM parquet_file_metadata(?)", [paths]).fetchall()
    schema = Schema(Field(name, type_name) for name, type_name, *_ in columns)
    row_cells = _ADDED_CELLS_PER_ROW + sum(256 if field.kind == "vector" else 1 for field in schema)
    row_ranges = []
    for path, row_count in sorted(sizes):
        range_count = math.ceil(row_count * row_cells / _MAX_PARTITION_CELLS)
        if range_count < 2 or _ROW_NUMBER_COLUMN in schema:  # A column of that name hides DuckDB's virtual one.
            row_ranges.append(_RowRange(escape_glob(path), None))
        else:
            offsets = (row_count * index // range_count for index in range(range_count + 1))
            row_ranges += [_RowRange(escape_glob(path), bounds) for bounds in pairwise(offsets)]
    return schema, row_ranges


def _convert_to_pandas(table: pa.Table) -> pd.DataFrame:
    return table.to_pandas(types_mapper=_choose_dtype, ignore_metadata=True)


def _choose_dtype(arrow_type: pa.DataType) -> Any:
    """A dtype must not depend on whether a partition has NULLs. None selects Arrow's default, where it does not."""
    if pa.types.is_integer(arrow_type):
        return pd.api.types.pandas_dtype(str(arrow_type).replace("u", "U").replace("int", "Int"))
    if pa.types.is_boolean(arrow_type):
        return pd.BooleanDtype()
    if pa.types.is_string(arrow_type) or pa.types.is_large_string(arrow_type):
        return pd.StringDtype("pyarrow")
    return None if pa.types.is_floating(arrow_type) or pa.types.is_timestamp(arrow_type) else pd.ArrowDtype(arrow_type)
