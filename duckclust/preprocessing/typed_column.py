"""A column's spec together with its encoded values."""

from dataclasses import replace
from typing import NamedTuple

from duckclust.ingest.columns import NumericColumn
from duckclust.preprocessing.column_spec import ColumnSpec


class TypedColumn(NamedTuple):
    spec: ColumnSpec
    values: NumericColumn  # No chunks if the column is unused and was not encoded.

    def exclude(self, reason: str | None) -> TypedColumn:
        return TypedColumn(replace(self.spec, exclusion_reason=reason), self.values)
