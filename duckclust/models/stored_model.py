"""A model table's content: the options, the column specs and each group's `Model`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from duckclust.models.model import Model
from duckclust.preprocessing.column_spec import ColumnSpec
from duckclust.preprocessing.matching import MISSING, UNSEEN, ValueMatcher, format_value
from duckclust.preprocessing.rows import RowRequirements
from duckclust.preprocessing.transform import Stored
from duckclust.schema.fields import Field
from duckclust.schema.options import Options

type GroupKey = tuple[Any, ...]  # A group's values, as text or None.


@dataclass(frozen=True)
class StoredModel:
    options: Options
    column_specs: list[ColumnSpec]
    groups: dict[GroupKey, Model]
    group_types: list[str]  # The SQL type of each `by` column.
    cluster_names: Sequence[str | None] = ()  # Of all groups' clusters, in order. Empty unless read from a table.
    first_rows: Sequence[int] = ()  # Each group's first row in that table.
    method_arguments: Mapping[str, Any] = field(default_factory=dict)  # As in `cluster_settings`. Empty in format 1.
    # Each group's `Reference`, as JSON values. Empty in the models of releases up to 0.7.0.
    references: Mapping[GroupKey, Stored] = field(default_factory=dict)
    cluster_sizes: Sequence[int | None] = ()  # The table's column n, in the order of `cluster_names`.

    @property
    def row_requirements(self) -> RowRequirements:
        options = self.options
        if options.metric == "mahalanobis" and options.missing == "pairwise":  # Whitening needs complete rows.
            options = replace(options, missing="drop")
        if next(iter(self.groups.values())).selects_columns:
            options = replace(options, min_answered=0.0)
        return RowRequirements.from_options(options, self.column_specs)


class GroupMatcher:
    """Finds a stored model's groups by the values of a source's group columns."""

    def __init__(self, stored: StoredModel, fields: Sequence[Field]) -> None:
        levels, codes = index_group_values(list(stored.groups))
        self._matchers = [
            ValueMatcher(name, levels[j], stored.group_types[j], sql_type) for j, (name, sql_type) in enumerate(fields)
        ]
        self._indices = {group_codes: index for index, group_codes in enumerate(codes)}

    def find_groups(self, keys: Sequence[GroupKey]) -> list[int]:
        """Return each key's index among the model's groups, or −1."""
        columns = [
            matcher.find_indices([format_value(key[j]) for key in keys]) for j, matcher in enumerate(self._matchers)
        ]
        return [self._indices.get(codes, UNSEEN) for codes in zip(*columns, strict=True)]


def make_group_key(values: Iterable[Any]) -> GroupKey:
    """Return a key that does not depend on the values' transfer types."""
    return tuple(map(format_value, values))


def index_group_values(keys: list[GroupKey]) -> tuple[list[list[str]], list[tuple[int, ...]]]:
    """Return each group column's levels, and each key as level indices. NULL has the index MISSING."""
    levels = [[value for value in dict.fromkeys(column) if value is not None] for column in zip(*keys, strict=True)]
    indices = [{None: MISSING} | {level: i for i, level in enumerate(column)} for column in levels]
    return levels, [tuple(indices[j][value] for j, value in enumerate(key)) for key in keys]
