"""Decides the `ColumnSpec` of every source column, and encodes the values of the used ones."""

from dataclasses import replace
from typing import Literal

import numpy as np

from duckclust.ingest.collector import Table
from duckclust.ingest.columns import NumericColumn
from duckclust.preprocessing import categories, screening
from duckclust.preprocessing.column_spec import Role
from duckclust.preprocessing.column_typing import ColumnTyper, TypingRules
from duckclust.preprocessing.typed_column import TypedColumn
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import ClusterError
from duckclust.schema.fields import Field, normalize_identifier
from duckclust.schema.options import Options
from duckclust.schema.selection import Exclusion, find_exclusions, make_needs_gower_error

# 'list' makes the decisions of 'fit', and also types the unused columns, which never raises. 'profile' accepts
# categories under any metric, does not rank `ordinal` columns, and skips a column that it cannot read.
type Purpose = Literal["fit", "list", "profile"]

_MAX_PROFILE_LEVELS = 100  # For a profile's automatically selected columns.
_MIN_PARALLEL_ROWS = 10_000


def infer_columns(
    table: Table, options: Options, context: ExecutionContext, purpose: Purpose = "fit"
) -> list[TypedColumn]:
    """Return every column in source order."""
    inference, fields = _Inference(table, options, context, purpose), table.schema.fields
    is_parallel = table.row_count > _MIN_PARALLEL_ROWS
    columns = context.map(inference.infer_column, fields) if is_parallel else list(map(inference.infer_column, fields))
    if not inference.filters_by_value:
        return columns
    if purpose == "fit" and options.typing_version > 1:
        screening.check_selection(columns, bool(options.weights))
    if any(column.spec.is_used for column in columns):
        return columns
    # Row numbers are features if nothing else is.
    return [
        column.exclude(None) if column.spec.exclusion_reason == Exclusion.ROW_NUMBER else column for column in columns
    ]


class _Inference:
    def __init__(self, table: Table, options: Options, context: ExecutionContext, purpose: Purpose) -> None:
        self._table, self._options, self._memory, self._purpose = table, options, context.memory, purpose
        schema, is_profile = table.schema, purpose == "profile"
        self._reads_surveys, self._is_automatic = options.typing_version > 1, options.columns is None
        self.filters_by_value = self._is_automatic and options.metric != "precomputed"
        self._exclusions = find_exclusions(schema, replace(options, metric="gower") if is_profile else options)
        self._roles: dict[str, Role] = dict.fromkeys(map(normalize_identifier, options.categorical), "category")
        if is_profile:
            self._exclusions[schema.get_field(options.cluster, "cluster")] = Exclusion.CLUSTER
            self._roles |= {normalize_identifier(field.name): "category" for field in schema if field.kind == "other"}
            self._rules = TypingRules(is_strict=not self._reads_surveys)
        else:
            self._roles |= dict.fromkeys(map(normalize_identifier, options.ordinal), "order")
            self._rules = TypingRules.from_options(options)
        candidates = [field for field in schema if field not in self._exclusions]
        self._expands_categories = self._reads_surveys and not self._rules.accepts_categories
        # A nominal column is encoded only if it will be used.
        rules = self._rules._replace(accepts_categories=self._rules.accepts_categories or not self._is_automatic)
        self._typer = ColumnTyper(
            table, candidates, options, rules if self._reads_surveys else self._rules, self._memory
        )
        if purpose == "list":
            self._lenient_typer = ColumnTyper(table, schema, options, TypingRules(), self._memory)

    def infer_column(self, field: Field) -> TypedColumn:
        role = self._roles.get(normalize_identifier(field.name))
        if reason := self._exclusions.get(field):
            return self._describe_unused_column(field, role, reason)
        try:
            column = self._typer.type_column(field, role)
        except ClusterError:
            if self._purpose == "profile" and self._is_automatic and self._reads_surveys:
                return self._describe_unused_column(field, role, Exclusion.UNREADABLE)
            raise
        if not column and not self._is_automatic:
            raise make_needs_gower_error(field, self._options)
        if not column:
            return self._describe_unused_column(field, role, self._find_text_exclusion(field) or Exclusion.CATEGORIES)
        if reason := self._find_value_exclusion(field, role, column):
            return column.exclude(reason)
        if column.spec.role == "category" and self._expands_categories:
            if self._is_automatic and not role:
                return column.exclude(Exclusion.CATEGORIES)
            return categories.expand_one_hot(column, self._memory)
        return column

    def _find_value_exclusion(self, field: Field, role: Role | None, column: TypedColumn) -> str | None:
        spec, is_profile = column.spec, self._purpose == "profile"
        if not spec.width or (is_profile and spec.levels == []):
            return Exclusion.EMPTY
        if not self.filters_by_value:
            return None
        if not column.values.observed_count:
            return Exclusion.EMPTY
        if screening.is_row_number(column, self._table.row_count):
            return Exclusion.ROW_NUMBER
        if spec.role == "category" and field.kind == "text" and not role:
            if is_profile and len(spec.levels or []) > _MAX_PROFILE_LEVELS:
                return Exclusion.FREE_TEXT.format(len(spec.levels or []))
            if reason := self._find_text_exclusion(field):
                return reason
        if role or not self._reads_surveys:
            return None
        if screening.is_identifier(column):
            return Exclusion.IDENTIFIER_VALUES
        if is_profile:
            return None
        if spec.notation == "tick_box" and spec.words and np.count_nonzero(column.values.all_values) == 1:
            return Exclusion.SINGLE_VALUE  # As likely a written-in answer.
        return Exclusion.UNDECLARED_WEIGHTS if screening.is_sampling_weight(column) else None

    def _find_text_exclusion(self, field: Field) -> str | None:
        if not self._reads_surveys or not (strings := self._table.texts.get(field.name)):
            return None
        if not self._rules.accepts_categories and len(strings.distinct_values) < 2:
            return Exclusion.CONSTANT if len(strings.distinct_values) else Exclusion.EMPTY
        return screening.find_text_exclusion(strings) if field.kind == "text" else None

    def _describe_unused_column(self, field: Field, role: Role | None, reason: str) -> TypedColumn:
        """For 'list', type the column leniently, and refine a generic `reason` from its values."""
        untyped = TypedColumn(self._typer.make_spec(field, "other"), NumericColumn([])).exclude(reason)
        if self._purpose != "list" or (field.kind == "other" and not role):
            return untyped
        try:
            column = self._lenient_typer.type_column(field, role)
        except ClusterError:  # Infinite values, ragged lists, or a column that was not transferred.
            return untyped
        assert column
        if reason in (Exclusion.UNREQUESTED, Exclusion.CATEGORIES):
            if not column.values.observed_count:
                reason = Exclusion.EMPTY
            elif screening.is_row_number(column, self._table.row_count):
                reason = Exclusion.ROW_NUMBER
            elif screening.is_identifier(column):
                reason = Exclusion.IDENTIFIER_VALUES
            elif column.spec.role == "category" and not role:
                if (level_count := len(column.spec.levels or [])) > screening.MAX_LISTED_LEVELS:
                    reason = Exclusion.FREE_TEXT.format(level_count)
                elif field.kind == "text":
                    reason = screening.find_text_exclusion(self._table.texts[field.name]) or reason
        return column.exclude(reason)
