"""Segments from a column of labels."""

from typing import Any

import duckdb

from duckclust.plot.relations import format_call
from duckclust.report.columns import type_source
from duckclust.report.queries import Script, count_rows
from duckclust.report.request import DISTANCE_ARGUMENTS, ReportRequest
from duckclust.report.segmenters import labels
from duckclust.report.segmenters.base import MAX_SEGMENTS, NoSegmentsError, Segmentation, Segmenter
from duckclust.report.segmenters.density import REFIT_ADVICE, check_segment_count
from duckclust.report.source import Source, load_source
from duckclust.runtime.errors import ClusterError
from duckclust.runtime.quoting import quote_identifier, quote_literal
from duckclust.runtime.templates import render_template
from duckclust.schema import settings
from duckclust.schema.fields import ColumnMetadata, Field
from duckclust.schema.selection import Exclusion


class ColumnSegmenter(Segmenter):
    table = "labeled_rows"

    def __init__(self, script: Script, request: ReportRequest, name: str) -> None:
        # With the label as the only feature, there are only as many distinct rows as labels.
        lenient_arguments = {"cluster": name, "columns": [name], "categorical": [name], "metric": "gower"}
        lenient_call = format_call("silhouette", quote_literal(request.source), None, lenient_arguments)
        source = load_source(script, request, lenient_call, "silhouette(_neighbor)?")
        con, self._field = script.con, source.schema.get_field(name, "cluster")
        self._method_arguments: dict[str, Any] = {}
        self._is_renaming = False  # The labels correspond one to one with those in `cluster`.
        self._inherits_noise = False  # The labels derive from a density fit.
        self._noise_text = request.noise_label
        arguments = self._resolve_arguments(con, source, request.arguments)
        self.typing = type_source(
            con, source, arguments, has_basis="columns" in arguments, label_column=self._field.name
        )
        self._check_typing(arguments)
        select = "COLUMNS(lambda name: lower(name) NOT IN ('cluster', 'cluster_name'))"
        number_sql, name_sql = self._build_label_sql(con, source)
        self._noise_label = self._find_noise_label(con, source, number_sql)
        script.run_template(
            "label_rows",
            select=f"{select},\n{number_sql} AS cluster,\n{name_sql} AS cluster_name",
            source="report_rows",
        )

    def create_segments(self, script: Script, table: str, condition: str) -> Segmentation:
        labels.copy_segments(script, table, self.typing, self._method_arguments)
        if not count_rows(script.con, "segments WHERE cluster IS NOT NULL"):
            raise NoSegmentsError(f"none of which has a label in {self._field.name}")
        result = Segmentation(
            origin="column",
            origin_name=self._field.name,
            method=labels.find_method(self._method_arguments),
            noise_label=self._noise_label,
            user_names=labels.fetch_user_names(script),
        )
        if self._noise_label is not None:
            check_segment_count(script, result)
        return result

    def _find_noise_label(self, con: duckdb.DuckDBPyConnection, source: Source, number_sql: str) -> int | None:
        """Return the number of the label that --noise names, or else of the label of the fit's noise."""

        def find_label(condition: str) -> int | None:
            query = render_template("report/find_noise_label", label=number_sql, condition=condition)
            return con.execute(query).fetchall()[0][0]

        if self._noise_text is not None:
            column, text = quote_identifier(self._field.name), quote_literal(self._noise_text)
            is_number = self._field.kind == "number" and self._field.type != "BOOLEAN"
            label = find_label(
                f"{column} = try_cast({text} AS DOUBLE)" if is_number else f"trim({column}::VARCHAR) = {text}"
            )
            if label is None:
                raise ClusterError(f"--noise is {text}, which is no label in {self._field.name}. Name one of them.")
            return label
        if not self._inherits_noise:
            return None
        return 0 if self._is_renaming or "cluster" not in source.schema else find_label("cluster = 0")

    def _resolve_arguments(
        self, con: duckdb.DuckDBPyConnection, source: Source, explicit: dict[str, Any]
    ) -> dict[str, Any]:
        """Inherit as much of `cluster_settings` as is true of this column, which need not come from that fit."""
        texts, schema = source.settings_texts, source.schema
        distance_names = [name for name in DISTANCE_ARGUMENTS if name in explicit]
        # Only the weights and the groups must resolve, in case the fit's columns are gone.
        inherited = settings.read_arguments(texts, schema, explicit | {"columns": []})
        is_from_fit = bool(texts)
        if "cluster" in schema:
            keys = ", ".join(quote_identifier(schema.get_field(name, "by").name) for name in inherited.get("by", []))
            query = render_template("report/compare_labels", by=keys or "0", label=quote_identifier(self._field.name))
            [(is_merging, self._is_renaming)] = con.execute(query).fetchall()
            is_from_fit &= is_merging
        if is_from_fit:
            self._inherits_noise = any(map(settings.implies_noise, texts))
            if not distance_names and (self._is_renaming or "cluster" not in schema):
                self._method_arguments = settings.read_method_arguments(texts)
            return labels.merge_arguments(texts, schema, explicit)
        if distance_names and "columns" not in explicit:
            raise ClusterError(
                f"{distance_names[0]} is for the columns from which the segments were made, which are unknown. "
                "Name them in columns, or leave it out."
            )
        return ({"weights": inherited["weights"]} if "weights" in inherited else {}) | explicit

    def _check_typing(self, arguments: dict[str, Any]) -> None:
        name, columns = self._field.name, self.typing.columns
        if name in self.typing.by or name.lower() == arguments.get("weights", "").lower():
            argument = "by" if name in self.typing.by else "weights"
            raise ClusterError(f"--cluster and --{argument} both name {name}. Keep it in one.")
        suspects = [column.name for column in columns if column.reason == Exclusion.UNDECLARED_WEIGHTS]
        if suspects and not arguments.get("weights"):
            raise ClusterError(
                f"column {suspects[0]} looks like a sampling weight: it is positive, with a mean near 1. "
                f"Pass weights := {quote_literal(suspects[0])}, or leave it out with exclude."
            )
        if not any(column.is_used or column.is_profiled for column in columns):
            raise ClusterError(f"the source has no column to describe besides {name}. Add the answers to it.")

    def _build_label_sql(self, con: duckdb.DuckDBPyConnection, source: Source) -> tuple[str, str]:
        """Return SQL for each row's integer label and its name. Other labels are numbered in their sort order."""
        field, schema = self._field, source.schema
        column = quote_identifier(field.name)
        text_sql = f"nullif(trim({column}::VARCHAR), '')"
        has_noise = self._inherits_noise or self._noise_text is not None
        values = _list_labels(con, field, text_sql, has_noise)
        if self._inherits_noise and self._is_renaming and field.name.lower() != "cluster":  # Noise must stay 0.
            return f"if({text_sql} IS NULL AND cluster <> 0, NULL, cluster::INTEGER)", text_sql
        value_labels = dict(source.metadata.get(field.name, ColumnMetadata()).value_labels)
        if field.kind == "number" and field.type != "BOOLEAN" and all(map(_is_label_number, values)):
            number_sql = f"try_cast({column} AS INTEGER)"
            has_names = "cluster_name" in schema and (self._is_renaming or "cluster" not in schema)
            if value_labels or not has_names:
                codes = [int(value) for value in values.values() if value in value_labels]
                names = quote_literal([value_labels[code] for code in codes])
                name_sql = f"{names}[list_position({quote_literal(codes)}, {number_sql})]" if codes else "NULL::VARCHAR"
                return number_sql, name_sql
            return number_sql, "cluster_name::VARCHAR"
        if self._is_renaming and schema.get_field("cluster", "cluster").is_integer:  # Keep the fit's numbers.
            return f"if({text_sql} IS NULL, NULL, cluster::INTEGER)", text_sql
        return f"list_position({quote_literal(list(values))}, {text_sql})", text_sql


def _list_labels(con: duckdb.DuckDBPyConnection, field: Field, text_sql: str, has_noise: bool) -> dict[str, Any]:
    """Return the labels by their text, in order. Blanks and NaN are no labels."""
    max_labels = MAX_SEGMENTS + has_noise
    is_float = field.type in ("FLOAT", "DOUBLE")
    column = quote_identifier(field.name)
    query = render_template(
        "report/list_labels",
        text=text_sql,
        column=column,
        condition=f"NOT isnan({column})" if is_float else "true",
        limit=str(max_labels + 1),
    )
    values = dict(con.execute(query).fetchall())
    if len(values) > max_labels:
        advice = REFIT_ADVICE if has_noise else "Name a column of segments"
        raise ClusterError(f"cluster names {field.name}, which has over {MAX_SEGMENTS} labels. {advice}.")
    if len(values) < 2 - has_noise:
        content = f"only the label {next(iter(values))}" if values else "no labels"
        raise ClusterError(f"cluster names {field.name}, which has {content}. Name a column of segments.")
    return values


def _is_label_number(text: str) -> bool:
    return float(text).is_integer() and abs(float(text)) < 2**31
