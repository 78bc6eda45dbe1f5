"""The groups of `by`: one for each combination of values, NULL being a value."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from duckclust.ingest.collector import Table
from duckclust.ingest.columns import DictionaryColumn
from duckclust.preprocessing.matching import rank_values
from duckclust.preprocessing.reserved_columns import read_key_column
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
from duckclust.schema.fields import Field


@dataclass(frozen=True)
class Grouping:
    keys: dict[str, pa.Array]  # Each `by` column's value in each group.
    sizes: Array
    _index_chunks: list[Array] | None  # None if there is no `by` column.
    _chunk_sizes: list[int]
    fields: list[Field]  # The columns of `keys`.

    @classmethod
    def from_table(cls, table: Table, by: list[str], context: ExecutionContext) -> Grouping:
        """Groups are in the order of their values, NULL last."""
        grouping = cls({}, np.array([table.row_count]), None, table.chunk_sizes, [])
        for name in by:
            field = table.schema.get_field(name, "by")
            if field not in grouping.fields:
                column = _merge_equal_values(read_key_column(table, name, "by", context), field, table)
                grouping = grouping._split_groups(field, column, context)
        return grouping

    def _split_groups(self, field: Field, column: DictionaryColumn, context: ExecutionContext) -> Grouping:
        chunk_indices, radix = range(len(self._chunk_sizes)), len(column.levels) + 1

        def combine_codes(chunk_index: int) -> pa.DictionaryArray:
            codes, groups = column.get_codes(chunk_index), self.get_group_indices(chunk_index).astype(np.int64)
            return pa.array(groups * radix + np.where(codes < 0, radix - 1, codes)).dictionary_encode()

        def compute_indices(chunk_index: int) -> Array:
            codes = combine_codes(chunk_index)
            indices = np.searchsorted(group_codes, codes.dictionary.to_numpy()).astype(np.int32)
            return context.memory.retain(indices.take(codes.indices.to_numpy()))

        group_codes = np.unique(np.concatenate([combine_codes(i).dictionary.to_numpy() for i in chunk_indices]))
        index_chunks, level_indices = context.map(compute_indices, chunk_indices), group_codes % radix
        keys = {name: values.take(group_codes // radix) for name, values in self.keys.items()}
        keys[field.name] = column.levels.take(pa.array(level_indices, mask=level_indices == radix - 1))
        sizes = sum(np.bincount(chunk, minlength=len(group_codes)) for chunk in index_chunks)
        return Grouping(keys, np.asarray(sizes), index_chunks, self._chunk_sizes, [*self.fields, field])

    def get_group_indices(self, chunk_index: int) -> Array:
        if self._index_chunks is None:
            return np.zeros(self._chunk_sizes[chunk_index], np.int32)
        return self._index_chunks[chunk_index]

    def describe_group(self, index: int) -> str:
        """Return a phrase for error messages, such as ' where region = north'."""
        conditions = " and ".join(f"{name} = {values[index].as_py()}" for name, values in self.keys.items())
        return f" where {conditions}" if conditions else ""


def _merge_equal_values(column: DictionaryColumn, field: Field, table: Table) -> DictionaryColumn:
    """Merge the levels that GROUP BY treats as equal."""
    levels = column.levels
    if pa.types.is_floating(levels.type):  # signed zeros, and NaN of either sign
        return column.merge_levels(levels.to_numpy() + 0.0)
    if field.kind in ("other", "vector") and re.search("INTERVAL|FLOAT|DOUBLE", field.type):
        return column.merge_levels(np.array(rank_values(levels.to_pylist(), field.type)))
    hashes = table.collation_hashes.get(field.name)
    if hashes is None or not len(hashes.levels):
        return column
    classes = np.zeros(len(levels) + 1, np.int64)  # the last entry is for NULL
    for chunk_index in range(len(column.chunks)):
        classes[column.get_codes(chunk_index)] = hashes.get_codes(chunk_index)
    return column.merge_levels(classes[:-1])
