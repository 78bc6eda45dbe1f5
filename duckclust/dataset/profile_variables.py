"""Decides which statistics describe each column of a profile: a mean, shares of levels, or both."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from duckclust.ingest.collector import Table
from duckclust.preprocessing.column_spec import format_level
from duckclust.preprocessing.column_typing import ColumnTyper, TypingRules
from duckclust.preprocessing.inference import infer_columns
from duckclust.preprocessing.typed_column import TypedColumn
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import ClusterError
from duckclust.schema.fields import Field
from duckclust.schema.options import Options

_MAX_LEVELS = 100  # An `ordinal` column with more distinct numbers has only a mean, and no unused level is listed.
_MAX_SCALE_POINTS = 11  # As in 0 to 10.
_PLAIN_SCALE_RANGE = -5, 10  # Of the integers that a crosstab reads as a scale without a declaration.
_MIN_TOP_BOX_LEVELS = 4


class ProfileRow(NamedTuple):
    column: str  # The source column.
    variable: str
    label: str | None
    level: str | None
    statistic: Literal["mean", "share", "top_two_box"]


class Level(NamedTuple):
    code: float  # Its value in the typed column.
    text: str
    number: float | None = None  # On an ordered scale.


@dataclass(frozen=True)
class ProfileVariable:
    column: TypedColumn
    levels: list[Level] = field(default_factory=list)  # In display order. Without any, each feature has a mean.
    has_top_box: bool = False

    @property
    def is_ordered(self) -> bool:
        return bool(self.levels) and self.levels[0].number is not None

    def list_rows(self) -> list[ProfileRow]:
        spec = self.column.spec
        mean = ProfileRow(spec.name, spec.name, spec.label, None, "share" if spec.is_boolean else "mean")
        if not self.levels and not spec.has_indicators:
            return [mean._replace(variable=name) for name in spec.feature_names]
        texts = [level.text for level in self.levels] or spec.level_labels
        shares = [mean._replace(level=text, statistic="share") for text in texts]
        top_box = mean._replace(level=" + ".join(texts[-2:]), statistic="top_two_box")
        return [mean] * self.is_ordered + shares + [top_box] * self.has_top_box


def list_profile_variables(
    table: Table, options: Options, context: ExecutionContext, is_crosstab: bool
) -> list[ProfileVariable]:
    """Return them in source order. A crosstab adds top-two boxes, and the levels of short ranges of integers."""
    ordinal_names = {table.schema.get_field(name, "ordinal").name for name in options.ordinal}

    def describe_column(column: TypedColumn) -> ProfileVariable:
        if is_ordinal := column.spec.name in ordinal_names:
            column = _type_ordinal_column(column, table, options, context)
        if column.spec.role == "category":
            return ProfileVariable(column, _list_nominal_levels(column))
        levels = _list_scale_levels(column, is_ordinal, is_crosstab)
        return ProfileVariable(column, levels, is_crosstab and len(levels) >= _MIN_TOP_BOX_LEVELS)

    if not (columns := [column for column in infer_columns(table, options, context, "profile") if column.spec.is_used]):
        raise ClusterError("there is no column to describe. Name some with columns := [...].")
    return context.map(describe_column, columns, serial=True)


def _type_ordinal_column(column: TypedColumn, table: Table, options: Options, context: ExecutionContext) -> TypedColumn:
    """Order the levels as a fit does. Typing version 1 ordered text alphabetically, so there it stays nominal."""
    source_field = Field(column.spec.name, column.spec.sql_type)
    is_alphabetical = source_field.kind == "text" and options.typing_version == 1
    if is_alphabetical or (column.spec.role != "category" and source_field.kind != "enum"):
        return column
    typer = ColumnTyper(table, [source_field], options, TypingRules(), context.memory)
    return typer.type_column(source_field, "order") or column


def _list_nominal_levels(column: TypedColumn) -> list[Level]:
    """An ENUM or a survey file declares the order of the levels, and those that no row has."""
    spec = column.spec
    values, labels = spec.levels or [], dict(spec.value_labels)
    codes = {value: code for code, value in enumerate(values)}
    if (source_field := Field(spec.name, spec.sql_type)).kind == "enum":
        values = source_field.levels
    elif labels and isinstance(values[0], float):
        values = sorted({*values, *labels})
    if len(values) > _MAX_LEVELS:
        values = [value for value in values if value in codes]
    return [Level(codes.setdefault(value, len(codes)), labels.get(value, format_level(value))) for value in values]


def _list_scale_levels(column: TypedColumn, is_ordinal: bool, reads_plain_scales: bool) -> list[Level]:
    """Return the levels from low to high, or none if the column is not an ordered scale."""
    spec, values = column
    if spec.is_boolean or spec.role not in ("number", "order"):
        return []
    if spec.levels:
        points = zip(spec.level_labels, spec.scale_numbers, strict=True)
        return [Level(code, text, float(number)) for code, (text, number) in enumerate(points)]
    labels, (low, high) = dict(spec.value_labels), values.value_range
    is_declared = is_ordinal or spec.notation == "scale"
    is_plain_scale = reads_plain_scales and _PLAIN_SCALE_RANGE[0] <= low < high <= _PLAIN_SCALE_RANGE[1]
    if not (is_declared or labels or (is_plain_scale and values.fits_int8)):
        return []
    low, high = min([low, *labels]), max([high, *labels])
    is_short = values.fits_int8 and 0 <= high - low < _MAX_SCALE_POINTS and low.is_integer()
    numbers: list[float] | None = np.arange(low, high + 1).tolist() if is_short else None
    if numbers is None or (spec.words and not labels.keys() >= set(numbers)):  # Words leave no unlabelled point.
        # Labels on a few values of an amount, such as 0 = "None", do not make it a scale.
        numbers = values.list_distinct_values(_MAX_LEVELS if is_declared else _MAX_SCALE_POINTS)
    if numbers is None:
        return []
    return [Level(number, labels.get(number, format_level(number)), number) for number in sorted({*numbers, *labels})]
