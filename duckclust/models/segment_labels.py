"""Converts a column of labels of any type to the cluster numbers and names of a model."""

import re

import numpy as np

from duckclust.dataset.grouping import Grouping
from duckclust.ingest.collector import Table
from duckclust.ingest.columns import DictionaryColumn
from duckclust.preprocessing.column_spec import format_level
from duckclust.preprocessing.reserved_columns import read_key_column, read_label_column
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import ClusterError
from duckclust.schema.fields import normalize_identifier

NAME_COLUMN = "cluster_name"
_MAX_LEVELS = 100_000  # Over all groups. Refuses a column of identifiers before the rows are sorted.


class SegmentLabels:
    """Labels that all fit INTEGER keep their numbers. Any others become names."""

    def __init__(self, table: Table, name: str, grouping: Grouping, context: ExecutionContext) -> None:
        self._column, cluster_mask = read_label_column(table, name, context)
        self.level_count = len(cluster_mask)
        if self.level_count > _MAX_LEVELS:
            raise ClusterError(f"column {name} has {self.level_count:,} labels. Name the column of labels in cluster.")
        self._codes = np.append(np.where(cluster_mask, np.arange(self.level_count), -1), -1)
        label_type = table.schema.get_field(name, "cluster").type
        self._texts = [_format_label(level, label_type) for level in self._column.levels.to_pylist()]
        self._is_numbered = all(_is_integer(self._texts[level]) for level in np.flatnonzero(cluster_mask))
        self._names: dict[tuple[int, int], set[str]] = {}  # By group and level.
        if self._is_numbered and normalize_identifier(name) == "cluster" and NAME_COLUMN in table.schema:
            self._collect_names(read_key_column(table, NAME_COLUMN, "source", context), grouping)

    def get_codes(self, chunk_index: int) -> Array:
        """Return each row's level index, or −1 if it has no label."""
        return self._codes[self._column.get_codes(chunk_index)]

    def number_clusters(self, group: int, level_weights: Array) -> tuple[list[int], list[int], list[str | None]]:
        """Return the level indices, numbers and names of the levels with positive weight, by increasing number."""
        levels = np.flatnonzero(level_weights).tolist()
        if not self._is_numbered:
            levels.sort(key=lambda level: -level_weights[level])
            return levels, list(range(1, len(levels) + 1)), [self._texts[level] for level in levels]
        levels.sort(key=lambda level: int(self._texts[level]))
        name_sets = [self._names.get((group, level), set()) for level in levels]
        is_stale = any(len(names) > 1 for names in name_sets)  # The names belong to an earlier labelling.
        names = [None if is_stale else min(names, default=None) for names in name_sets]
        return levels, [int(self._texts[level]) for level in levels], names

    def _collect_names(self, names: DictionaryColumn, grouping: Grouping) -> None:
        texts = names.levels.to_pylist()
        for chunk_index in range(len(names.chunks) if texts else 0):
            levels, codes = self.get_codes(chunk_index), names.get_codes(chunk_index)
            cells = grouping.get_group_indices(chunk_index).astype(np.int64) * self.level_count + levels
            for key in np.unique((cells * len(texts) + codes)[(levels >= 0) & (codes >= 0)]).tolist():
                cell, code = divmod(key, len(texts))
                self._names.setdefault(divmod(cell, self.level_count), set()).add(format_level(texts[code]))


def _format_label(level: object, sql_type: str) -> str:
    """A BOOLEAN is transferred as an integer, and a DECIMAL as text."""
    if sql_type == "BOOLEAN":
        return "true" if level else "false"
    return re.sub(r"\.0+$", "", str(level)) if sql_type.startswith("DECIMAL") else format_level(level)


def _is_integer(text: str) -> bool:
    """Whether `text` is the canonical spelling of an INTEGER."""
    return bool(re.fullmatch(r"0|-?[1-9][0-9]{0,9}", text)) and abs(int(text)) < 2**31
