"""A function's result, as columns that are converted to Arrow one batch at a time."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from duckclust.dataset.builder import Dataset
from duckclust.dataset.grouping import Grouping
from duckclust.functions.framework.specs import FunctionCall, Record
from duckclust.runtime.arrays import Array, concatenate_arrays
from duckclust.schema.settings import SETTINGS_COLUMN

type ColumnReader = Callable[[int, int], pa.Array]  # Returns the rows start..stop of a column.


@dataclass
class ResultTable:
    row_count: int
    columns: dict[str, ColumnReader]


def make_number_column(values: Array) -> ColumnReader:
    """NaN becomes NULL."""
    return lambda start, stop: pa.array(values[start:stop], from_pandas=True)


def make_index_column(indices: Array, base: int = 1) -> ColumnReader:
    """Index 0 becomes `base`, and a negative index becomes NULL."""
    return lambda start, stop: pa.array(indices[start:stop] + base, mask=indices[start:stop] < 0)


def make_dictionary_column(codes: Array, levels: pa.Array) -> ColumnReader:
    """A negative code becomes NULL."""
    return lambda start, stop: levels.take(pa.array(codes[start:stop], mask=codes[start:stop] < 0))


def make_list_column(matrix: Array) -> ColumnReader:
    """Each row of `matrix` becomes a list, or NULL if it is NaN."""

    def read_lists(start: int, stop: int) -> pa.Array:
        offsets = np.arange(stop - start + 1, dtype=np.int32) * matrix.shape[1]
        null_mask = pa.array(np.isnan(matrix[start:stop, 0]))
        return pa.ListArray.from_arrays(offsets, matrix[start:stop].ravel(), mask=null_mask)

    return read_lists


def make_array_column(values: Any) -> ColumnReader:
    """From a list, in which NaN becomes NULL, or from an Arrow array."""
    array = values if isinstance(values, pa.Array) else pa.array(values, from_pandas=True)
    return lambda start, stop: array[start:stop]


def make_constant_column(text: str) -> ColumnReader:
    repeat_text = cache(lambda count: pa.repeat(pa.scalar(text, pa.large_string()), count))
    return lambda start, stop: repeat_text(stop - start)


def make_group_columns(grouping: Grouping, group_indices: Array) -> dict[str, ColumnReader]:
    """Return the `by` columns of rows that belong to these groups."""
    return {name: make_dictionary_column(group_indices, values) for name, values in grouping.keys.items()}


def concatenate_columns(parts: Sequence[dict[str, Array]]) -> dict[str, Array]:
    return {name: concatenate_arrays([part[name] for part in parts]) for name in parts[0]}


def transpose_to_records(columns: dict[str, Array], clusters: list[Any]) -> list[Record]:
    """Return one record per cluster, from arrays with one value per cluster."""
    lists = {name: values.tolist() for name, values in columns.items()} | {"cluster": clusters}
    return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]


def build_grouped_result(
    grouping: Grouping, groups: Iterable[int], row_counts: Sequence[int], columns: dict[str, ColumnReader]
) -> ResultTable:
    """Add the `by` columns to a result that has `row_counts` consecutive rows for each of `groups`."""
    group_indices = np.repeat(list(groups), row_counts)
    return ResultTable(len(group_indices), columns | make_group_columns(grouping, group_indices))


def build_record_result(
    call: FunctionCall, grouping: Grouping, groups: Iterable[int], parts: Sequence[Sequence[Record]]
) -> ResultTable:
    """Build a small result from each group's records. A column that a record lacks is NULL."""
    records = [record for part in parts for record in part]
    names = [column.name for column in call.resolve_columns()]
    columns = {name: make_array_column([record.get(name) for record in records]) for name in names}
    return build_grouped_result(grouping, groups, [len(part) for part in parts], columns)


def build_dataset_result(call: FunctionCall, dataset: Dataset, parts: Sequence[Sequence[Record]]) -> ResultTable:
    """Like `build_record_result`, with one part for each group of `dataset`."""
    return build_record_result(call, dataset.grouping, [group.index for group in dataset.groups], parts)


def build_item_result(dataset: Dataset, columns: dict[str, ColumnReader], settings: str = "") -> ResultTable:
    """Build the columns to append to the source's rows or, if transposed, a table with a row per column."""
    if dataset.options.transpose:
        items = np.arange(dataset.item_count)
        columns = {"id": make_array_column(dataset.make_id_lookup()(items))} | columns
        columns |= make_group_columns(dataset.grouping, items // len(dataset.column_names))
    return ResultTable(dataset.item_count, columns | {SETTINGS_COLUMN: make_constant_column(settings)})
