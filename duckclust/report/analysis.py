"""Measures each group's segments, whichever way they were got."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import duckdb

from duckclust.plot import colors
from duckclust.plot.relations import format_call
from duckclust.report import queries
from duckclust.report.columns import SourceColumn, SourceTyping
from duckclust.report.queries import Row, Script, count_rows, fetch_rows, read_schema
from duckclust.report.request import ReportRequest
from duckclust.report.segmenters.base import NoSegmentsError, Segmentation, Segmenter
from duckclust.report.segmenters.column import ColumnSegmenter
from duckclust.report.segmenters.fit import FitSegmenter, find_best_k
from duckclust.report.segmenters.model import ModelSegmenter
from duckclust.runtime.errors import ClusterError, format_single_line
from duckclust.runtime.quoting import quote_identifier, quote_literal
from duckclust.runtime.templates import render_template
from duckclust.schema import settings
from duckclust.schema.selection import Exclusion

_MAX_GROUPS = 20
_MAX_SKIPPED_GROUP_ROWS = 30  # A failed fit of a group up to this size does not abort the report.
_SILHOUETTE_SAMPLE_ROWS = 10_000
_RESAMPLE_COUNTS = (100, 50, 20)
_MAX_RESAMPLED_VALUES = 10_000_000
_MAX_FULLY_RESAMPLED_ROWS, _LARGE_TABLE_RESAMPLES = 250_000, 10
_MAX_FULLY_RESAMPLED_DENSITY_ROWS = 20_000  # A density method's resamples grow with the table.
_RESAMPLE_ROWS = 10_000
_STABILITY_ROWS = 100_000  # The rows from which the resamples are drawn.
_PAIRWISE_RESAMPLE_ROWS = 2_000
_PAIRWISE_STABILITY_ROWS = 10_000  # Within the row limit of every method.


@dataclass(kw_only=True)
class Analysis(Segmentation):
    """The results for one group. Its tables stay on the connection until the next group is analyzed.

    Rows with a `variable` have the source's labels in it and in `level`, and the column's name in `column`.
    """

    group_title: str
    row_count: int
    fit_settings: dict[str, Any]  # As parsed from cluster_settings. Without a basis, only `columns` and `weights`.
    columns: list[SourceColumn]
    segment_names: dict[int, str]  # Distinct display names by label, in order, of the segments that have rows.
    profile_arguments: dict[str, Any]  # For cluster_profile and its relatives, on the table `segments`.
    summary: list[Row]  # cluster, n, share, effective_n, zero_weight_count, silhouette and exact.
    noise: Row | None  # Like a row of `summary`, if any row is noise. The shares of both sum to 1.
    profile: list[Row]
    crosstab: list[Row]
    stability: list[Row]  # Empty unless `method` is known and can be refitted to these rows.
    resample_count: int
    statements: list[str]

    @property
    def k(self) -> int:
        return len(self.summary)

    @property
    def sizes(self) -> list[Row]:
        """`summary`, followed by any noise: the parts of the total."""
        return self.summary + ([self.noise] if self.noise else [])

    @property
    def display_names(self) -> dict[int, str]:
        """The name of each row of `sizes`, by label."""
        return self.segment_names | ({self.noise["cluster"]: colors.NOISE_NAME} if self.noise else {})

    def get_color(self, label: int) -> str:
        return colors.NOISE_COLOR if label == self.noise_label else colors.color(label)

    @property
    def weights(self) -> str | None:
        return self.fit_settings.get("weights") or None

    @property
    def effective_base(self) -> float:
        """Kish's effective size of the total, from its parts' shares and effective sizes."""
        return 1 / sum(row["share"] ** 2 / row["effective_n"] for row in self.sizes if row["share"])

    @property
    def basis(self) -> list[SourceColumn]:
        return [column for column in self.columns if column.is_used]

    @property
    def descriptors(self) -> list[SourceColumn]:
        return [column for column in self.columns if column.is_profiled]

    @property
    def recommended_k(self) -> int | None:
        """It can exceed `max_tried_k`."""
        return next((int(row["value"]) for row in self.choice if row["index"] == "recommended" and row["best"]), None)

    @property
    def max_tried_k(self) -> int:
        return max((row["k"] for row in self.choice), default=0)

    def find_best_k(self, index: str) -> int | None:
        return find_best_k(self.choice, index)


class SkippedGroup(NamedTuple):
    """A group without segments."""

    group_title: str
    row_count: int
    reason: str = "too few to divide"  # It completes 'N rows, ...'.


def analyze_groups(con: duckdb.DuckDBPyConnection, request: ReportRequest) -> Iterator[Analysis | SkippedGroup]:
    """Yield one result per `by` group, or a single result without `by`."""
    script = Script(con)
    segmenter = _make_segmenter(script, request)
    if not (by := segmenter.typing.by):
        try:
            yield _analyze_group(script, request, segmenter, "", segmenter.table, "true")
        except NoSegmentsError as error:
            raise ClusterError(f"the source has {count_rows(con, segmenter.table):,} rows, {error}.") from None
        return
    conditions, failure_count = _list_groups(con, by), 0
    select = _build_group_select(segmenter.typing)
    for title, condition in conditions:
        group_script = script.copy()
        group_script.run_template("group_view", select=select, rows=segmenter.table, condition=condition)
        try:
            yield _analyze_group(group_script, request, segmenter, title, "group_rows", condition)
        except (NoSegmentsError, ClusterError, duckdb.InvalidInputException) as error:
            failure_count, row_count = failure_count + 1, count_rows(con, "group_rows")
            if isinstance(error, NoSegmentsError):
                if failure_count == len(conditions):
                    raise ClusterError(f"every group has rows, {error}.") from None
                yield SkippedGroup(title, row_count, str(error))
            elif queries.is_interrupt(error):
                raise
            elif row_count > _MAX_SKIPPED_GROUP_ROWS or failure_count == len(conditions):
                raise ClusterError(f"where {title}: {format_single_line(error)}") from None
            else:
                yield SkippedGroup(title, row_count)


def label_rows(rows: list[Row], columns: list[SourceColumn]) -> list[Row]:
    """Replace the names in `variable` and the codes in `level` with their labels, and add `column`."""
    columns_by_name = {column.name.lower(): column for column in columns}

    def label_row(row: Row) -> Row:
        name = row["variable"] or ""
        if column := columns_by_name.get(name.lower()):
            level = row["level"] and column.format_level(row["level"])
            if column.type == "boolean" and level is None and "parameter" not in row:
                level = "yes"
            return row | {"column": column.name, "variable": column.display_name, "level": level}
        return row | {"column": name.rpartition("[")[0]}  # An element of a list.

    return list(map(label_row, rows))


def _make_segmenter(script: Script, request: ReportRequest) -> Segmenter:
    if request.model:
        return ModelSegmenter(script, request, request.model)
    if request.label_column:
        return ColumnSegmenter(script, request, request.label_column)
    return FitSegmenter(script, request)


def _list_groups(con: duckdb.DuckDBPyConnection, by: list[str]) -> list[tuple[str, str]]:
    """Return each group's title and SQL condition."""
    text_casts = [f"{quote_identifier(name)}::VARCHAR" for name in by]
    names, limit = ", ".join(map(quote_identifier, by)), str(_MAX_GROUPS + 1)
    groups = con.execute(render_template("report/list_groups", texts=", ".join(text_casts), by=names, limit=limit))
    if len(keys := groups.fetchall()) > _MAX_GROUPS:
        raise ClusterError(
            f"there are over {_MAX_GROUPS} groups by {', '.join(by)}, too many for one report. "
            "Group by a coarser column, or report on fewer rows."
        )
    return [
        (
            ", ".join(f"{name} = {'NULL' if value is None else value}" for name, value in zip(by, key, strict=True)),
            " AND ".join(
                f"{text} IS NOT DISTINCT FROM {quote_literal(value)}"
                for text, value in zip(text_casts, key, strict=True)
            ),
        )
        for key in keys
    ]


def _build_group_select(typing: SourceTyping) -> str:
    # Within a group, a tick box that is always blank would be read as missing.
    replacements = ", ".join(
        f"{column.expression} AS {quote_identifier(column.name)}"
        for column in typing.columns
        if column.type == "boolean" and (column.is_used or column.is_profiled)
    )
    names = ", ".join(map(quote_identifier, typing.by))
    return f"* EXCLUDE ({names})" + f" REPLACE ({replacements})" * bool(replacements)


def _analyze_group(
    script: Script, request: ReportRequest, segmenter: Segmenter, title: str, table: str, condition: str
) -> Analysis:
    con, typing = script.con, segmenter.typing
    segmentation = segmenter.create_segments(script, table, condition)
    fit_settings: dict[str, Any] = {"columns": [], "weights": typing.fit_arguments.get("weights")}
    if texts := queries.fetch_settings_texts(con, "segments"):
        fit_settings = settings.read_arguments(texts, read_schema(con, "segments"), {})
    profile_arguments = typing.profile_arguments | segmentation.noise_arguments
    script.run_template(
        "profile",
        profile=format_call("cluster_profile", "segments", None, profile_arguments),
        crosstab=format_call("cluster_crosstab", "segments", None, profile_arguments),
    )
    sizes = _summarize_segments(script, request, typing, segmentation)
    summary = [row for row in sizes if row["cluster"] != segmentation.noise_label]
    resample_count = request.resamples or _choose_resample_count(
        sum(row["n"] for row in sizes), len(typing.basis), segmentation.is_density_based
    )
    stability = _measure_stability(script, request, segmentation, resample_count) if typing.basis else []
    # A stored model's levels already have their labels.
    is_stored = segmentation.origin == "model"
    parameter_columns = [column._replace(code_labels={}) if is_stored else column for column in typing.columns]
    segmentation.parameters = label_rows(segmentation.parameters, parameter_columns)
    return Analysis(
        **vars(segmentation),
        group_title=title,
        row_count=count_rows(con, "segments"),
        fit_settings=fit_settings,
        columns=typing.columns,
        segment_names=_name_segments([row["cluster"] for row in summary], segmentation.user_names),
        profile_arguments=typing.profile_arguments,
        summary=summary,
        noise=next((row for row in sizes if row["cluster"] == segmentation.noise_label), None),
        profile=label_rows(fetch_rows(con, "profile"), typing.columns),
        crosstab=label_rows(fetch_rows(con, "crosstab"), typing.columns),
        stability=stability,
        resample_count=resample_count,
        statements=script.statements,
    )


def _summarize_segments(
    script: Script, request: ReportRequest, typing: SourceTyping, segmentation: Segmentation
) -> list[Row]:
    """The sizes count every labelled row, while cluster_summary omits those with too few answers."""
    weight_column = next((column for column in typing.columns if column.reason == Exclusion.WEIGHTS), None)
    weight = "1"
    if name := typing.fit_arguments.get("weights"):
        weight = (weight_column and weight_column.expression) or f"{quote_identifier(name)}::DOUBLE"
    quality = "(SELECT NULL::INTEGER AS cluster, NULL::DOUBLE AS silhouette, true AS exact)"
    if typing.basis:
        arguments = (
            {"sample": _SILHOUETTE_SAMPLE_ROWS} | request.select_arguments("seed") | segmentation.noise_arguments
        )
        quality = format_call("cluster_summary", "segments", None, arguments)
    script.run_template("summary", weight=weight, quality=quality)
    return fetch_rows(script.con, "summary")


def _choose_resample_count(row_count: int, column_count: int, is_density_based: bool = False) -> int:
    """Save time on the number of refits. Smaller or cheaper refits would bias the result towards instability."""
    if row_count > (_MAX_FULLY_RESAMPLED_DENSITY_ROWS if is_density_based else _MAX_FULLY_RESAMPLED_ROWS):
        return _LARGE_TABLE_RESAMPLES
    value_count = min(row_count, _RESAMPLE_ROWS) * max(column_count, 1)
    return next(
        (count for count in _RESAMPLE_COUNTS if count * value_count <= _MAX_RESAMPLED_VALUES), _RESAMPLE_COUNTS[-1]
    )


def _measure_stability(
    script: Script, request: ReportRequest, segmentation: Segmentation, resample_count: int
) -> list[Row]:
    """Test the segments' own labels against refits of resamples, by the method that found them."""
    if not (method := segmentation.method):
        return []
    is_pairwise, table = method.row_limit is not None, "segments"
    if not segmentation.is_density_based:  # A sample has another density.
        table = queries.sample_rows(script, table, _PAIRWISE_STABILITY_ROWS if is_pairwise else _STABILITY_ROWS)
    arguments = {"resamples": resample_count, "sample": _PAIRWISE_RESAMPLE_ROWS if is_pairwise else _RESAMPLE_ROWS}
    arguments |= request.select_arguments("seed", "max_rows") | segmentation.noise_arguments
    try:
        script.run_template("stability", call=format_call("cluster_stability", table, None, arguments))
    except duckdb.InvalidInputException as error:
        if segmentation.origin == "fit" or queries.is_interrupt(error):
            raise
        return []  # A model can place rows that are too few, or too incomplete, for its method to fit.
    return fetch_rows(script.con, "stability")


def _name_segments(labels: list[int], user_names: dict[int, str]) -> dict[int, str]:
    names = {label: user_names.get(label, "").strip() or f"Segment {label}" for label in labels}
    counts = Counter(names.values())
    return {label: name if counts[name] == 1 else f"{name} ({label})" for label, name in names.items()}
