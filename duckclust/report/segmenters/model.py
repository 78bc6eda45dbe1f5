"""Segments from a stored model."""

from duckclust.models.storage import read_model
from duckclust.plot.relations import format_call
from duckclust.report.columns import type_source
from duckclust.report.queries import Script, count_rows, fetch_rows, fetch_settings_texts, read_schema
from duckclust.report.request import ModelSource, ReportRequest
from duckclust.report.segmenters import labels
from duckclust.report.segmenters.base import NoSegmentsError, Segmentation, Segmenter
from duckclust.report.segmenters.density import check_segment_count
from duckclust.report.source import load_source
from duckclust.runtime.quoting import quote_identifier, quote_literal
from duckclust.runtime.templates import render_template
from duckclust.schema.fields import ColumnMetadata
from duckclust.schema.selection import RESULT_COLUMN_PATTERN


class ModelSegmenter(Segmenter):
    table = "labeled_rows"

    def __init__(self, script: Script, request: ReportRequest, model: ModelSource) -> None:
        con, self._name = script.con, model.name
        script.run_template("load_model", source=model.source)
        self._stored = stored = read_model(read_schema(con, "report_model"), fetch_rows(con, "report_model"))

        def format_prediction(source: str) -> str:
            return format_call(
                "cluster_predict", f"{source}, report_model", None, request.select_arguments("min_answered")
            )

        lenient_call = format_prediction(quote_literal(request.source))
        source = load_source(script, request, lenient_call, RESULT_COLUMN_PATTERN.pattern)
        script.run_template("label_rows", select="*", source=format_prediction("report_rows"))
        # The model remembers the labels of the file that it was fitted on.
        stored_metadata = {
            source.schema.get_field(spec.name, "model").name: ColumnMetadata(spec.label, spec.value_labels)
            for spec in stored.column_specs
        }
        source = source._replace(metadata=stored_metadata | dict(source.metadata))
        texts = fetch_settings_texts(con, self.table)
        arguments = labels.merge_arguments(texts, read_schema(con, self.table), request.arguments)
        self.typing = type_source(con, source, arguments)
        self._absent_weights = "" if "weights" in arguments else stored.options.weights
        self._drift_arguments = {"weights": arguments.get("weights") or []}

    def create_segments(self, script: Script, table: str, condition: str) -> Segmentation:
        con, method_arguments = script.con, dict(self._stored.method_arguments)
        labels.copy_segments(script, table, self.typing, method_arguments)
        if not count_rows(con, "segments WHERE cluster IS NOT NULL"):
            raise NoSegmentsError("none of which the model can place: it lacks their group, or they lack its answers")
        model_rows = fetch_rows(con, self._select_group("report_model", condition))
        result = Segmentation(
            origin="model",
            origin_name=self._name,
            method=labels.find_method(method_arguments),
            user_names={row["cluster"]: str(row["name"]) for row in model_rows if row["name"] is not None}
            | labels.fetch_user_names(script),
            known_labels=[row["cluster"] for row in model_rows],
            is_converged=all(row.get("cluster_converged", True) for row in model_rows),
            absent_weights=self._absent_weights,
        )
        if result.is_density_based:
            result.noise_label = 0
            check_segment_count(script, result)
        # The group's own table lacks the model's group columns.
        rows = "report_rows" if table == self.table else quote_literal(f"FROM report_rows WHERE {condition}")
        call = format_call("cluster_drift", f"{rows}, report_model", None, self._drift_arguments)
        script.run_template("drift", call=call)
        result.drift = fetch_rows(con, self._select_group("drift", condition))
        if result.method and result.method.model_kind == "mixture":
            result.parameters = fetch_rows(con, self._select_group("cluster_parameters(report_model)", condition))
        return result

    def _select_group(self, relation: str, condition: str) -> str:
        """Return SQL for the rows of `relation`, which has the model's group columns, that belong to a group."""
        if not (names := list(map(quote_identifier, self._stored.options.by))):
            return relation
        # A file may have changed the columns' types.
        matches = (f"rows.{name}::VARCHAR IS NOT DISTINCT FROM model.{name}::VARCHAR" for name in names)
        return render_template(
            "report/model_group",
            relation=relation,
            by=", ".join(names),
            condition=condition,
            matches=" AND ".join(matches),
        )
