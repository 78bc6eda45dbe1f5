"""Renders the report's figures, with its segment names and question labels."""

from collections.abc import Sequence

import duckdb
import pyarrow as pa

from duckclust import plot
from duckclust.report.analysis import Analysis
from duckclust.report.columns import SourceColumn
from duckclust.report.markup import Markup, render_figure, render_tag
from duckclust.report.queries import Row
from duckclust.report.request import ReportRequest

_MAX_BAR_SEGMENTS = 24  # The limit of plot.profile_bars.
_MAX_BAR_VARIABLES = 24  # The figure then fits a printed page.


def render_map(con: duckdb.DuckDBPyConnection, request: ReportRequest, analysis: Analysis) -> list[Markup]:
    has_silhouettes = any(row["silhouette"] is not None for row in analysis.summary)
    if not (has_silhouettes or (analysis.basis and analysis.noise)):  # There is no division to draw.
        return []
    names, seed = analysis.display_names, request.arguments.get("seed")
    figure = plot.clusters(con.sql("FROM segments"), names=names, noise=analysis.noise_label, seed=seed)
    caption = "Rows with similar basis variables lie close together. A flat map can overlap segments that are apart."
    drawn_texts = {text.get_text() for text in figure.axes[0].texts}
    key = [column.short_name for column in analysis.basis if column.short_label and column.name in drawn_texts]
    notes = [render_tag("p", caption), *(render_tag("div", name) for name in key)]
    return [render_figure(figure, "A map of the rows"), render_tag("div", *notes, class_="note")]


def render_profile_bars(
    con: duckdb.DuckDBPyConnection, analysis: Analysis, columns: Sequence[SourceColumn]
) -> list[Markup]:
    rows = _select_rows(analysis.profile, columns)
    if analysis.k > _MAX_BAR_SEGMENTS or not any(row["mean"] is not None for row in rows):
        return []
    profile = con.from_arrow(pa.Table.from_pylist([row | {"label": None} for row in rows]))
    figure = plot.profile_bars(profile, names=analysis.display_names, max_variables=_MAX_BAR_VARIABLES)
    return [render_figure(figure, "Each segment's means and shares as bars, against the total")]


def render_item_probabilities(con: duckdb.DuckDBPyConnection, analysis: Analysis) -> list[Markup]:
    if not any(row["parameter"] == "probability" for row in analysis.parameters):
        return []
    proportions = [row for row in analysis.parameters if row["variable"] is None]
    parameters = con.from_arrow(pa.Table.from_pylist(proportions + _select_rows(analysis.parameters, analysis.basis)))
    figure = plot.item_probabilities(parameters, names=analysis.user_names | analysis.segment_names, max_levels=40)
    caption = "These are the model's own estimates. The other figures and tables count each row in its likeliest class."
    return [render_figure(figure, "Each answer's probability in each class"), render_tag("p", caption, class_="note")]


def render_indices(con: duckdb.DuckDBPyConnection) -> Markup:
    return render_figure(plot.choose_k(con.table("choice")), "The indices against k")


def render_density(con: duckdb.DuckDBPyConnection, analysis: Analysis) -> Markup:
    if analysis.density_function == "k_distance":
        return render_figure(plot.k_distance(con.table("density")), "The rows' k-distances in ascending order")
    return render_figure(plot.condensed_tree(con.table("density"), names=analysis.segment_names), "The condensed tree")


def _select_rows(rows: list[Row], columns: Sequence[SourceColumn]) -> list[Row]:
    """Return the rows of `columns`, with the short names that a figure has room for."""
    names = {column.name for column in columns}
    short_names = {column.display_name: column.short_name for column in columns}
    return [
        row | {"variable": short_names.get(row["variable"], row["variable"])} for row in rows if row["column"] in names
    ]
