"""Encodes a column as the indices of its levels, or as an indicator for each level."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from duckclust.ingest.collector import Table
from duckclust.ingest.columns import DictionaryColumn, NumericColumn, encode_dictionary
from duckclust.preprocessing import text
from duckclust.preprocessing.column_spec import ColumnSpec
from duckclust.preprocessing.indicators import MAX_INDICATOR_LEVELS, encode_one_hot
from duckclust.preprocessing.matching import rank_values
from duckclust.preprocessing.typed_column import TypedColumn
from duckclust.runtime.errors import ClusterError
from duckclust.runtime.memory import MemoryBudget
from duckclust.schema.fields import Field


class TooManyLevelsError(ClusterError):
    def __init__(self, name: str, level_count: int) -> None:
        super().__init__(
            f"column {name} has {level_count:,} levels; the limit for a nominal column under a numeric metric is "
            f"{MAX_INDICATOR_LEVELS}. Merge rare levels, leave it out with exclude, or use metric := 'gower'."
        )
        self.column_name = name


def encode_levels(
    spec: ColumnSpec, column: DictionaryColumn, memory: MemoryBudget, has_missing_markers: bool = False
) -> TypedColumn:
    levels = column.levels
    keep_mask = ~text.is_missing(levels) if has_missing_markers else np.ones(len(levels), bool)
    codes = np.where(keep_mask, np.cumsum(keep_mask) - 1.0, np.nan)
    return TypedColumn(replace(spec, levels=levels.filter(keep_mask).to_pylist()), column.map_levels(codes, memory))


def encode_ranked_levels(
    spec: ColumnSpec, column: DictionaryColumn, type_name: str, memory: MemoryBudget
) -> TypedColumn:
    """The levels are in the SQL order of `type_name`, and equal values share a level."""
    spellings = column.levels.cast(pa.large_string())
    keep_mask = ~text.is_missing(spellings)
    if spec.missing_codes:
        keep_mask &= ~np.isin(text.parse_plain_values(spellings)[0], spec.missing_codes)
    spellings = spellings.filter(keep_mask)
    ranks = np.array(rank_values(spellings.to_pylist(), type_name), np.int64)
    codes = np.full(len(keep_mask), np.nan)
    codes[keep_mask] = ranks
    levels = spellings.take(np.unique(ranks, return_index=True)[1]).to_pylist()
    return TypedColumn(replace(spec, levels=levels), column.map_levels(codes, memory))


def exceeds_precision(column: NumericColumn) -> bool:
    """Whether distinct integers may have been rounded to the same DOUBLE."""
    low, high = column.value_range
    return max(-low, high) >= 2.0**53


def encode_large_codes(spec: ColumnSpec, table: Table, memory: MemoryBudget) -> TypedColumn:
    """Encode codes of 2^53 or more, with the levels as text."""
    field = Field(spec.name, spec.sql_type)
    column = table.keys.get(field.name) or table.texts.get(field.name)
    if column is None:
        argument = "ordinal" if spec.role == "order" else "categorical"
        raise ClusterError(
            f"column {field.name} holds codes of 2^53 or more, which are read exactly only if "
            f"named in the call. Pass {argument} := ['{field.name}']."
        )
    return encode_ranked_levels(spec, column, "BIGNUM" if field.kind == "text" else field.type, memory)


def check_level_count(name: str, level_count: int) -> None:
    if level_count > MAX_INDICATOR_LEVELS:
        raise TooManyLevelsError(name, level_count)


def expand_one_hot(column: TypedColumn, memory: MemoryBudget) -> TypedColumn:
    """Replace a category's level indices by indicators."""
    level_count = len(column.spec.levels or [])
    check_level_count(column.spec.name, level_count)
    if not level_count:
        return TypedColumn(replace(column.spec, role="number", levels=None), column.values)
    codes = encode_dictionary(column.values, memory)
    indicators = codes.map_levels(encode_one_hot(codes.levels.to_numpy(), level_count), memory)
    return TypedColumn(replace(column.spec, role="one_hot", width=level_count), indicators)
