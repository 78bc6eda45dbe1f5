"""Splits Parquet files into partitions, reconciles their schemas, and reads a partition on a worker."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import batched, chain
from typing import NamedTuple

import duckdb
import pyarrow as pa
from distributed import Client

from duckclust.distributed.client import gather_results
from duckclust.ingest.collector import BatchCollector, Table
from duckclust.ingest.columns import DictionaryColumn, NumericColumn
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import ClusterError, format_single_line
from duckclust.runtime.quoting import quote_identifier, quote_literal
from duckclust.schema.fields import Field, Schema
from duckclust.schema.transfer import Batch, TransferPlan, get_key_transfer_type, get_number_transfer_type

# A task costs about a millisecond, so partitions are large. Their size depends on the data, never on the workers.
_MIN_PARTITION_CELLS, _MAX_PARTITION_CELLS, _TARGET_PARTITION_COUNT = 1 << 22, 1 << 25, 64
_MIN_ROW_CELLS = 8  # A narrow row costs as much as this many columns.
_FILES_PER_TASK, _BATCH_CELLS = 16, 1 << 19
_ROW_NUMBER_COLUMN = "file_row_number"


class ParquetFile(NamedTuple):
    path: str
    fields: tuple[Field, ...]
    row_group_sizes: list[int]
    value_count: int  # In all leaf columns, which counts each element of a list.


class RowRange(NamedTuple):
    path: str
    start: int
    stop: int
    is_whole_file: bool


class Partition(NamedTuple):
    first_row: int  # Among the rows of all files.
    ranges: list[RowRange]


class SourceChunk(NamedTuple):
    first_row: int
    table: Table  # Of one chunk.


def inspect_files(client: Client, paths: Sequence[str], context: ExecutionContext) -> list[ParquetFile]:
    """Read the footers on the workers. Return the files that have rows, ordered by path."""
    batches = list(map(list, batched(sorted(paths), _FILES_PER_TASK, strict=False)))
    futures = client.map(_inspect_batch, batches, key="duckclust-inspect", pure=False)
    files = chain.from_iterable(gather_results(client, futures, context, "reading Parquet footers"))
    return [file for file in files if sum(file.row_group_sizes)]


def unify_schema(schema: Schema, files: list[ParquetFile], names: Sequence[str]) -> Schema:
    """Return `schema` with a type for each of the columns `names` that holds its values in every file."""
    paths_by_fields = {file.fields: file.path for file in reversed(files)}
    file_schemas = sorted(((path, Schema(fields)) for fields, path in paths_by_fields.items()), key=lambda p: p[0])
    fields = {field.name: field for field in schema}
    for name in names:
        type_name, type_path = '"NULL"', ""
        for path, file_schema in file_schemas:
            if name not in file_schema:
                raise ClusterError(f"{path} has no column {name}. Add it to that file, or leave it out with exclude.")
            other = file_schema.get_field(name, "columns").type
            if not (common_type := _find_common_type(type_name, other)):
                raise ClusterError(
                    f"column {name} is {type_name} in {type_path}, but {other} in {path}. "
                    "Write it with one type, or leave it out with exclude."
                )
            type_name, type_path = common_type, type_path if common_type == type_name else path
        fields[name] = Field(name, type_name)
    return Schema(fields.values(), schema.metadata)


def plan_partitions(files: list[ParquetFile], column_count: int) -> list[Partition]:
    """Group consecutive row groups, across files, into partitions of similar size. `column_count` are read."""
    row_count = sum(sum(file.row_group_sizes) for file in files)
    list_elements = sum(file.value_count - len(file.fields) * sum(file.row_group_sizes) for file in files)
    row_cells = max(column_count + max(list_elements, 0) // row_count, _MIN_ROW_CELLS)
    cell_count = min(max(row_count * row_cells // _TARGET_PARTITION_COUNT, _MIN_PARTITION_CELLS), _MAX_PARTITION_CELLS)
    partition_rows = row_count // -(-row_count * row_cells // cell_count)  # Equal shares, without a small remainder.
    partitions, first_row = [Partition(0, [])], 0
    for file in files:
        file_rows, start = sum(file.row_group_sizes), 0
        is_splittable = _ROW_NUMBER_COLUMN not in Schema(file.fields)  # Otherwise it hides DuckDB's virtual column.
        for size in filter(None, file.row_group_sizes if is_splittable else [file_rows]):
            if first_row - partitions[-1].first_row >= max(partition_rows, 1):
                partitions.append(Partition(first_row, []))
            ranges = partitions[-1].ranges
            range_start = ranges.pop().start if ranges and start else start
            start, first_row = start + size, first_row + size
            ranges.append(RowRange(file.path, range_start, start, start - range_start == file_rows))
    return partitions


def read_partition(
    schema: Schema, plan: TransferPlan, partition: Partition, context: ExecutionContext
) -> list[SourceChunk]:
    """Read the columns of `plan` into chunks of the narrowest lossless types."""
    collector, row_count = BatchCollector(schema, plan, context), 0
    for row_range in partition.ranges:
        for batch in _read_range(schema, plan, row_range):
            collector.add_batch(make_batch(row_count, batch.columns, len(plan.numbers)))
            row_count += len(batch)
    table = collector.build_table()
    offsets = table.chunk_offsets[:-1].tolist()
    return [SourceChunk(partition.first_row + offset, _take_chunk(table, i)) for i, offset in enumerate(offsets)]


def make_batch(first_row: int, columns: list[pa.Array], number_count: int) -> Batch:
    """`columns` are in the order of a `TransferPlan`, and have no offset."""

    def pack_columns(members: list[pa.Array]) -> pa.Array:
        names = [f"c{j}" for j in range(len(members))]
        return pa.StructArray.from_arrays(members, names) if members else pa.nulls(len(columns[0]))

    leading_member = pa.nulls(len(columns[0]))
    return Batch(
        first_row, pack_columns([leading_member, *columns[:number_count]]), pack_columns(columns[number_count:])
    )


@cache
def _get_database() -> duckdb.DuckDBPyConnection:
    """One for each worker process. Each task's cursor runs on the task's own thread."""
    return duckdb.connect(config={"threads": 1, "enable_external_file_cache": False})


def _inspect_batch(paths: list[str]) -> list[ParquetFile]:
    files, schemas = [], dict[tuple[Field, ...], tuple[Field, ...]]()  # Equal schemas are pickled once.
    with _get_database().cursor() as cursor:
        for path in paths:
            literal = quote_literal(path)
            try:
                columns = cursor.execute(f"DESCRIBE FROM read_parquet({literal})").fetchall()
                row_groups = cursor.execute(
                    "SELECT any_value(row_group_num_rows), sum(num_values) "
                    f"FROM parquet_metadata({literal}) GROUP BY row_group_id ORDER BY row_group_id"
                ).fetchall()
            except duckdb.InvalidInputException as error:
                raise ClusterError(f"{path} is not a readable Parquet file ({format_single_line(error)}).") from None
            fields = tuple(Field(name, type_name) for name, type_name, *_ in columns)
            sizes, value_count = [size for size, _ in row_groups], sum(count for _, count in row_groups)
            files.append(ParquetFile(path, schemas.setdefault(fields, fields), sizes, value_count))
    return files


def _find_common_type(first: str, second: str) -> str | None:
    """Return None unless one type holds the values of both with the same meaning."""
    if first == second or '"NULL"' in (first, second):
        return second if first == '"NULL"' else first
    fields = Field("", first), Field("", second)
    kinds = {field.kind for field in fields}
    if first.startswith("BOOLEAN") or second.startswith("BOOLEAN"):
        return None
    if all(field.is_integer for field in fields):
        return "HUGEINT" if re.search("UBIGINT|HUGEINT", first + second) else "BIGINT"
    return "DOUBLE" if kinds == {"number"} else "DOUBLE[]" if kinds == {"vector"} else None


def _read_range(schema: Schema, plan: TransferPlan, row_range: RowRange) -> Iterator[pa.RecordBatch]:
    def get_type(name: str) -> str:
        return schema.get_field(name, "columns").type

    casts = [(name, get_number_transfer_type(get_type(name))) for name in plan.numbers]
    casts += [(name, "DOUBLE") for name in plan.weights]
    casts += [(name, "FLOAT[]" if get_type(name).startswith("FLOAT") else "DOUBLE[]") for name in plan.vectors]
    casts += [(name, "VARCHAR") for name in plan.texts]
    casts += [(name, get_key_transfer_type(get_type(name))) for name in plan.keys]
    columns = ", ".join(f"{quote_identifier(name)}::{type_name}" for name, type_name in casts)
    query = f"SELECT {columns} FROM read_parquet({quote_literal(row_range.path)})"
    if not row_range.is_whole_file:
        query += f" WHERE {_ROW_NUMBER_COLUMN} >= {row_range.start} AND {_ROW_NUMBER_COLUMN} < {row_range.stop}"
    row_count = 0
    with _get_database().cursor() as cursor:
        batch_rows = max(_BATCH_CELLS // (len(casts) + 256 * len(plan.vectors)) // 2048, 1) * 2048
        for batch in cursor.sql(query).to_arrow_reader(batch_rows):
            row_count += len(batch)
            yield batch
    if row_count != row_range.stop - row_range.start:
        raise ClusterError(f"{row_range.path} changed during the fit. Run the query again.")


def _take_chunk(table: Table, index: int) -> Table:
    texts, keys = (
        {name: DictionaryColumn([column.chunks[index]]) for name, column in columns.items()}
        for columns in (table.texts, table.keys)
    )
    numbers = {name: NumericColumn([column.chunks[index]]) for name, column in table.numbers.items()}
    return Table(table.schema, [table.chunk_sizes[index]], numbers, texts, keys, {})
