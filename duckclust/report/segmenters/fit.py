"""Segments from a new fit."""

from duckclust.plot.relations import format_call
from duckclust.report.columns import select_feature_arguments, type_source
from duckclust.report.queries import Row, Script, count_rows, fetch_rows, sample_rows
from duckclust.report.request import ReportRequest
from duckclust.report.segmenters.base import Segmentation, Segmenter
from duckclust.report.segmenters.density import check_segment_count
from duckclust.report.source import load_source
from duckclust.runtime.errors import ClusterError
from duckclust.runtime.quoting import quote_literal
from duckclust.schema.column_arguments import build_options
from duckclust.schema.selection import RESULT_COLUMN_PATTERN, Exclusion

_DEFAULT_MAX_K = 10
_MIN_CHOICE_ROWS = 5_000
_MAX_CHOICE_VALUES = 200_000
_SAMPLE_REFERENCE_COUNT = 8  # On thousands of rows, the gap statistic's reference sets hardly differ.
_DENSITY_FUNCTIONS = {"dbscan": "k_distance", "hdbscan": "hdbscan_tree"}


class FitSegmenter(Segmenter):
    table = "report_rows"

    def __init__(self, script: Script, request: ReportRequest) -> None:
        self._request, method = request, request.method
        arguments = ({"metric": method.default_metric} if method.default_metric else {}) | request.arguments
        # It accepts the request's metric and any row count, for calls with k = 1.
        linear_method = "clara" if method.row_limit else method.name
        feature_arguments = select_feature_arguments(arguments)
        lenient_call = format_call(linear_method, quote_literal(request.source), 1, feature_arguments)
        source = load_source(script, request, lenient_call, RESULT_COLUMN_PATTERN.pattern)
        self.typing = type_source(script.con, source, arguments)
        reasons = {column.reason for column in self.typing.columns}
        if "columns" not in arguments and reasons & {Exclusion.CATEGORIES, Exclusion.UNDECLARED_WEIGHTS}:
            # Only a fit raises the errors of automatic selection, and the later fits name their columns.
            exclude = build_options(arguments, source.schema).exclude + self.typing.by
            call = format_call(linear_method, source.argument, 1, feature_arguments | {"exclude": exclude, "by": []})
            script.con.execute(f"SELECT count(cluster) FROM {call}").fetchall()

    def create_segments(self, script: Script, table: str, condition: str) -> Segmentation:
        con, request, method = script.con, self._request, self._request.method
        if not method.k_argument:
            return self._create_density_segments(script, table)
        method_arguments = {"method": method.name} | self.typing.fit_arguments
        max_rows = method.max_refit_rows
        if count_rows(con, table) > max_rows:  # The time of the refits grows with the columns too.
            max_rows = min(max_rows, max(_MIN_CHOICE_ROWS, _MAX_CHOICE_VALUES // max(len(self.typing.basis), 1)))
        choice_table = sample_rows(script, table, max_rows)
        max_k = max(_DEFAULT_MAX_K, (request.k or 0) + 2)
        if method.row_limit:
            max_k = min(max_k, request.arguments.get(method.row_limit.subset_parameter, max_k))
        choice_arguments = method_arguments | ({} if choice_table == table else {"nref": _SAMPLE_REFERENCE_COUNT})
        script.run_template("choose_k", call=format_call("choose_k", choice_table, max_k, choice_arguments))
        choice = fetch_rows(con, "choice")
        result = Segmentation(
            origin="fit", method=method, choice=choice, choice_row_count=count_rows(con, choice_table)
        )
        k = request.k or _select_k(choice)
        if method.model_kind != "mixture":
            script.run_template("segments", call=format_call(method.name, table, k, self.typing.fit_arguments))
            return result
        # Only a model has the estimates.
        script.run_template("load_model", source=format_call("cluster_fit", table, k, method_arguments))
        script.run_template("segments", call=f"cluster_predict({table}, report_model)")
        result.parameters = fetch_rows(con, "cluster_parameters(report_model)")
        result.is_converged = all(row["cluster_converged"] for row in fetch_rows(con, "report_model"))
        return result

    def _create_density_segments(self, script: Script, table: str) -> Segmentation:
        method = self._request.method
        function = _DENSITY_FUNCTIONS[method.name]
        result = Segmentation(origin="fit", method=method, noise_label=0, density_function=function)
        script.run_template("segments", call=format_call(method.name, table, None, self.typing.fit_arguments))
        check_segment_count(script, result)
        arguments = self._request.select_arguments("max_rows")
        script.run_template("density", call=format_call(function, "segments", None, arguments))
        return result


def find_best_k(choice: list[Row], index: str) -> int | None:
    return next((row["k"] for row in choice if row["index"] == index and row["best"]), None)


def _select_k(choice: list[Row]) -> int:
    """Return the feasible k of at least 2 that is nearest the recommended k, since one segment has no content."""
    feasible_ks = [row["k"] for row in choice if row["index"] == "silhouette" and row["value"] is not None]
    if not feasible_ks:
        raise ClusterError("the rows are too few or too alike to divide. Check the source.")
    best_k = find_best_k(choice, "recommended") or 1
    return min(feasible_ks, key=lambda k: abs(k - best_k))
