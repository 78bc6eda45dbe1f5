"""Reads a caller's relation once, and runs SQL on the resulting Arrow tables."""

import functools
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

import duckclust
from duckclust.runtime.arrays import Array
from duckclust.runtime.errors import ClusterError, format_names
from duckclust.runtime.quoting import quote_identifier, quote_literal
from duckclust.schema import settings
from duckclust.schema.fields import Field, Schema

Relation = duckdb.DuckDBPyRelation

_BATCH_ROWS = 1 << 16


def translate_errors[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Re-raise a `ClusterError` as a `ValueError` that names the plot function."""

    @functools.wraps(function)
    def call_plot(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except ClusterError as error:
            raise ValueError(f"plot.{function.__name__}: {error}") from None

    return call_plot


def read_schema(relation: Relation, required_columns: Sequence[str] = (), producer: str = "") -> Schema:
    if not isinstance(relation, Relation):
        raise ClusterError(
            f"expected a DuckDB relation, got a {type(relation).__name__}. Pass the result of con.sql(...)."
        )
    schema = Schema(map(Field, relation.columns, map(str, relation.types), strict=False))
    if missing_columns := [name for name in required_columns if name not in schema]:
        raise ClusterError(
            f"the relation has no column {format_names(missing_columns)}. Pass the result of {producer}."
        )
    return schema


def iterate_batches(relation: Relation) -> Iterator[pa.Table]:
    # Read a projection, so that the caller's relation holds no open result.
    for batch in relation.project("*").to_arrow_reader(_BATCH_ROWS):
        if batch.num_rows:
            yield pa.Table.from_batches([batch])


def read_columns(relation: Relation, names: Sequence[str], producer: str) -> pa.Table:
    read_schema(relation, names, producer)
    columns = ", ".join(f"{quote_identifier(name)} AS {quote_identifier(name)}" for name in names)
    table = relation.project(columns).to_arrow_reader(_BATCH_ROWS).read_all()
    if not table.num_rows:
        raise make_empty_error()
    return table


def read_fit(
    relation: Relation, schema: Schema, explicit_arguments: dict[str, Any]
) -> tuple[dict[str, Any], Iterator[pa.Table]]:
    """Return the fit's settings overridden by `explicit_arguments`, and batches checked to be of one fit and group."""
    stream = iterate_batches(relation)
    first_batch = next(stream, None)
    if first_batch is None:
        raise make_empty_error()
    first_settings = list_settings_texts(first_batch, schema)
    arguments = settings.read_arguments(first_settings, schema, explicit_arguments)
    by = [schema.get_field(name, "by").name for name in arguments.get("by", [])]

    def check_batches() -> Iterator[pa.Table]:
        groups: set[str] = set()
        for batch in itertools.chain([first_batch], stream):
            if new_settings := list_settings_texts(batch, schema) - first_settings:
                settings.read_arguments(first_settings | new_settings, schema, explicit_arguments)
            if by:
                groups.update(map(repr, batch.select(by).group_by(by).aggregate([]).to_pylist()))
                if len(groups) > 1:
                    raise make_multiple_groups_error(by)
            yield batch

    return arguments, check_batches()


def collect_columns(stream: Iterator[pa.Table], schema: Schema, names: list[str]) -> tuple[pa.Table, set[str]]:
    """Return the columns `names` of all batches, and their distinct `cluster_settings`."""
    parts, settings_texts = [], set[str]()
    for batch in stream:
        parts.append(batch.select(names))
        settings_texts |= list_settings_texts(batch, schema)
    return pa.concat_tables(parts), settings_texts


def list_settings_texts(rows: pa.Table, schema: Schema) -> set[str]:
    """Return the distinct values of `cluster_settings`, which `rows` need not have."""
    if settings.SETTINGS_COLUMN not in schema:
        return set()
    return set(rows[schema.get_field(settings.SETTINGS_COLUMN, "").name].unique().to_pylist()) - {None}


def make_empty_error() -> ClusterError:
    return ClusterError("the relation has no rows to draw. Check its filters.")


def make_multiple_groups_error(by: Sequence[str]) -> ClusterError:
    example = f"{by[0]} = ..." if by else "..."
    return ClusterError(
        "the relation holds the results of several groups, whose clusters are unrelated. "
        f'Draw one at a time, with .filter("{example}").'
    )


def to_floats(column: Any) -> Array:
    """Convert an Arrow column to float64, with NaN for NULL."""
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def encode_labels(column: pa.ChunkedArray) -> tuple[Array, list[Any]]:
    """Return codes and the sorted labels that they index. The code of NULL and NaN is −1."""
    if pa.types.is_dictionary(column.type):  # Decode an ENUM to drop its unused levels.
        column = column.cast(column.type.value_type)
    dictionary_array = column.combine_chunks().dictionary_encode()
    dictionary = dictionary_array.dictionary.to_pylist()
    levels = sorted(level for level in dictionary if level is not None and level == level)
    level_indices = {level: i for i, level in enumerate(levels)}
    code_map = np.array([*(level_indices.get(level, -1) for level in dictionary), -1])
    return code_map[dictionary_array.indices.cast(pa.int64()).fill_null(-1).to_numpy()], levels


def format_call(function: str, source: str, k: int | None, arguments: dict[str, Any]) -> str:
    """`source` is SQL: a table's name or a string literal. A map is passed as JSON text."""
    named_arguments = [
        f"{name} := {quote_literal(json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else value)}"
        for name, value in arguments.items()
    ]
    return f"{function}({', '.join([source, *[quote_literal(k)] * (k is not None), *named_arguments])})"


def run_query(sql: str, **tables: pa.Table) -> pa.Table:
    """Run `sql` on a private connection, so that the caller's needs no functions and gains no views."""
    with duckclust.connect() as con:
        return run_query_on(con, sql, **tables)


def run_query_on(con: duckdb.DuckDBPyConnection, sql: str, **tables: pa.Table) -> pa.Table:
    for name, table in tables.items():
        con.register(name, table)
    return con.sql(sql).to_arrow_reader(_BATCH_ROWS).read_all()
