"""Types the report's source once, so that its copies, samples and groups get the same basis and descriptors."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import duckdb

from duckclust.functions.framework.common_arguments import FEATURE_ARGUMENTS
from duckclust.plot.relations import format_call
from duckclust.report.queries import Row, fetch_rows
from duckclust.report.source import Source
from duckclust.runtime.templates import render_template
from duckclust.schema.column_arguments import build_options
from duckclust.schema.fields import ColumnMetadata
from duckclust.schema.options import Options
from duckclust.schema.selection import Exclusion

_TYPES_WITH_CODES = ("number", "ordinal", "nominal")
_DESCRIPTOR_TYPES = (*_TYPES_WITH_CODES, "boolean", "multi_select")
_MAX_DESCRIPTOR_LEVELS = 100
_MAX_NUMERIC_CODES = 9  # A descriptor with more distinct integers, such as a rating out of 10, is an amount.
_MIN_ROWS_PER_CODE = 3
_MAX_SCALE_POINTS = 11
_ITEM_SEPARATOR = " - "  # Survey platforms write it between the question of a grid and each item.


class SourceColumn(NamedTuple):
    """A row of `cluster_columns`. A basis variable is used; a descriptor is profiled."""

    name: str
    label: str | None
    type: str
    reason: str | None  # None for a basis variable.
    levels: list[str]
    missing_values: list[float]
    reserved_codes: list[float]
    expression: str | None
    is_numeric: bool  # Its SQL type is a number or BOOLEAN.
    code_labels: dict[float, str]  # The file's value labels.
    is_profiled: bool = False
    stem: str = ""  # The start of `label` that it shares with the other items of a grid.

    @property
    def is_used(self) -> bool:
        return self.reason is None

    @property
    def display_name(self) -> str:
        return self.name if self.label in (None, "", self.name) else f"{self.name}: {self.label}"

    @property
    def short_label(self) -> str:
        """The label without its stem, or '' if it adds nothing to the name."""
        label = (self.label or "").removeprefix(self.stem + _ITEM_SEPARATOR if self.stem else "")
        return "" if label == self.name else label

    @property
    def short_name(self) -> str:
        return f"{self.name}: {self.short_label}" if self.short_label else self.name

    def format_level(self, level: str) -> str:
        """Label a code, or each code of a top-two box such as '4 + 5'."""
        labels = {f"{code:.15g}": label for code, label in self.code_labels.items()}
        return " + ".join(labels.get(code, code) for code in level.split(" + "))


class SourceTyping(NamedTuple):
    columns: list[SourceColumn]  # Without the group columns.
    by: list[str]
    fit_arguments: dict[str, Any]  # The arguments without `by`, plus the typing decisions.
    profile_arguments: dict[str, Any]

    @property
    def basis(self) -> list[SourceColumn]:
        return [column for column in self.columns if column.is_used]


def select_feature_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {item.name: arguments[item.name] for item in FEATURE_ARGUMENTS if item.name in arguments}


def type_source(
    con: duckdb.DuckDBPyConnection,
    source: Source,
    arguments: dict[str, Any],
    *,
    has_basis: bool = True,
    label_column: str | None = None,
) -> SourceTyping:
    """The basis is the features that `arguments` select. The other columns that can be profiled are descriptors."""
    options = build_options(arguments, source.schema)
    by = [source.schema.get_field(name, "by").name for name in options.by]
    arguments = {name: value for name, value in arguments.items() if name != "by" and value != ""}
    reserved_names = by + ([label_column] if label_column else [])
    common_arguments = select_feature_arguments(arguments) | ({} if has_basis else {"metric": "gower"})
    common_arguments["exclude"] = options.exclude + reserved_names
    rows = fetch_rows(con, format_call("cluster_columns", source.argument, None, common_arguments))
    columns = [_read_column(row, source) for row in rows if row["column"] not in by]
    if not has_basis:
        columns = [column._replace(reason=column.reason or Exclusion.UNREQUESTED) for column in columns]
    columns = [column._replace(is_profiled=_is_descriptor(column)) for column in columns]
    columns = [
        column._replace(reason=Exclusion.CLUSTER) if column.name == label_column else column for column in columns
    ]
    columns = _mark_grid_items(_mark_numeric_codes(con, columns))
    if any(column.is_used for column in columns):  # Otherwise a fit reports the cause.
        arguments.pop("exclude", None)
        arguments |= _build_arguments([column for column in columns if column.is_used], options)
    profiled = [column for column in columns if column.is_used or column.is_profiled]
    return SourceTyping(columns, by, arguments, _build_profile_arguments(profiled, options))


def _read_column(row: Row, source: Source) -> SourceColumn:
    name = row["column"]
    metadata = source.metadata.get(name, ColumnMetadata())
    return SourceColumn(
        name=name,
        label=row["label"] or metadata.label,
        type=row["type"],
        reason=row["reason"],
        levels=row["levels"] or [],
        missing_values=row["missing_values"],
        reserved_codes=row["reserved_codes"],
        expression=row["expression"],
        is_numeric=source.schema.get_field(name, "columns").kind == "number",
        code_labels=dict(metadata.value_labels),
    )


def _is_descriptor(column: SourceColumn) -> bool:
    has_short_table = column.type == "ordinal" or len(column.levels) <= _MAX_DESCRIPTOR_LEVELS
    is_describable = column.type in _DESCRIPTOR_TYPES and has_short_table
    return is_describable and column.reason in (Exclusion.UNREQUESTED, Exclusion.CATEGORIES)


def _mark_numeric_codes(con: duckdb.DuckDBPyConnection, columns: list[SourceColumn]) -> list[SourceColumn]:
    """Make a descriptor with few distinct integers nominal: shares describe any code, but a mean only an amount."""
    candidates = [column for column in columns if column.is_profiled and column.is_numeric and column.type == "number"]
    if not candidates:
        return columns
    limits = {"max_codes": str(_MAX_NUMERIC_CODES), "min_rows": str(_MIN_ROWS_PER_CODE)}
    tests = (render_template("report/is_code", value=str(column.expression), **limits) for column in candidates)
    [results] = con.execute(f"SELECT {', '.join(tests)} FROM report_rows").fetchall()
    names = {column.name for column, is_code in zip(candidates, results, strict=True) if is_code}
    return [column._replace(type="nominal") if column.name in names else column for column in columns]


def _mark_grid_items(columns: list[SourceColumn]) -> list[SourceColumn]:
    stems = [(column.label or "").partition(_ITEM_SEPARATOR) for column in columns]
    counts = Counter(stem for stem, _, item in stems if item)
    return [
        column._replace(stem=stem) if item and counts[stem] > 1 else column
        for column, (stem, _, item) in zip(columns, stems, strict=True)
    ]


def _build_arguments(columns: list[SourceColumn], options: Options) -> dict[str, Any]:
    """Return the arguments that type `columns` in a table as they are typed in the source."""
    codes = {column.name: column.missing_values for column in columns if column.type in _TYPES_WITH_CODES}
    # Declaring a descriptor categorical also skips the check for numeric columns that contain some text.
    nominal = (column for column in columns if column.type == "nominal" and (column.is_numeric or column.is_profiled))
    names = [column.name for column in columns]
    categorical = [name for name in options.categorical if name.lower() in map(str.lower, names)]
    return {
        "columns": names,
        "missing_values": codes if any(codes.values()) else [],
        **_omit_empty(categorical=list(dict.fromkeys(categorical + [column.name for column in nominal]))),
    }


def _build_profile_arguments(columns: list[SourceColumn], options: Options) -> dict[str, Any]:
    # Labels on a few values of an amount, such as 0 = "None", do not make it a scale.
    scales = (column for column in columns if column.type == "ordinal" and len(column.levels) <= _MAX_SCALE_POINTS)
    ordinal = [column.name for column in scales if column.is_numeric]
    extras = _omit_empty(ordinal=ordinal, levels=options.levels, weights=options.weights)
    return _build_arguments(columns, options) | extras


def _omit_empty(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value}
