"""Renders the report as one self-contained HTML page."""

from collections.abc import Iterable
from pathlib import Path

import duckdb

import duckclust
from duckclust.report import assessment, descriptions, figures
from duckclust.report.analysis import Analysis, SkippedGroup, analyze_groups
from duckclust.report.columns import SourceColumn
from duckclust.report.crosstab import render_crosstab
from duckclust.report.markup import Markup, join_markup, render_segment_name, render_table, render_tag
from duckclust.report.request import ReportRequest
from duckclust.schema.selection import Exclusion

_STYLESHEET_PATH = Path(__file__).with_name("page.css")


def render_page(con: duckdb.DuckDBPyConnection, request: ReportRequest, title: str, command: str) -> str:
    """Run the analysis and return the page. `command` is the shell command that reruns the page's SQL."""
    head = render_tag(
        "head",
        render_tag("meta", charset="utf-8"),
        render_tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        render_tag("title", title),
        render_tag("style", Markup(_STYLESHEET_PATH.read_text(encoding="utf-8"))),
    )
    articles = [_render_article(con, request, analysis, command) for analysis in analyze_groups(con, request)]
    footer = f"Made with duckclust {duckclust.__version__} on DuckDB {duckdb.__version__}."
    body = render_tag("body", render_tag("h1", title), *articles, render_tag("footer", footer))
    return f"<!DOCTYPE html>\n{render_tag('html', head, body, lang='en')}\n"


def _render_article(
    con: duckdb.DuckDBPyConnection, request: ReportRequest, analysis: Analysis | SkippedGroup, command: str
) -> Markup:
    introduction = [render_tag("h2", analysis.group_title, class_="group")] * bool(analysis.group_title)
    if isinstance(analysis, SkippedGroup):
        text = f"{descriptions.format_count(analysis.row_count, 'row')}, {analysis.reason}."
        return render_tag("article", *introduction, render_tag("p", text, class_="warning"))
    introduction.append(render_tag("p", assessment.describe_overview(analysis), class_="lead"))
    if warnings := assessment.list_warnings(analysis):
        introduction.append(render_tag("div", *(render_tag("p", text) for text in warnings), class_="warning"))
    k_text = assessment.explain_k(request, analysis)
    sections = {
        "What was used and left out": [_render_inputs(analysis)],
        "The segments": [_render_sizes(analysis), *figures.render_map(con, request, analysis)],
        "What sets each apart": _render_differences(analysis),
        "Basis variables": _render_basis(con, analysis),
        "Descriptor variables": _render_descriptors(con, analysis),
        "Quality and stability": _render_quality(analysis),
        f"Why {descriptions.format_count(analysis.k, 'segment')}": (
            [
                render_tag("p", k_text),
                figures.render_density(con, analysis) if analysis.density_function else figures.render_indices(con),
            ]
            if k_text
            else []
        ),
        "Method": [*_render_method(analysis), _render_sql(analysis, command)],
    }
    parts = (render_tag("section", render_tag("h2", title), *body) for title, body in sections.items() if body)
    return render_tag("article", *introduction, *parts)


def _render_name(analysis: Analysis, cluster: int) -> Markup:
    return render_segment_name(analysis.display_names[cluster], analysis.get_color(cluster))


def _render_column_names(columns: Iterable[SourceColumn]) -> Markup:
    """A column's label is its tooltip. The profile tables show those of the columns that they describe in full."""
    tags = (render_tag("code", column.name, title=column.label or column.name) for column in columns)
    return join_markup(part for tag in tags for part in (tag, " "))


def _render_inputs(analysis: Analysis) -> Markup:
    def render_omitted_column(column: SourceColumn) -> Markup:
        has_informative_label = column.display_name != column.name and column.reason != Exclusion.PLATFORM
        return join_markup([_render_column_names([column]), f"({column.label}) " * has_informative_label])

    omitted = [
        render_tag("li", *map(render_omitted_column, columns), render_tag("span", reason, class_="reason"))
        for reason, columns in descriptions.group_omitted_columns(analysis).items()
    ]
    entries = {
        "Segments": descriptions.describe_origin(analysis),
        "Rows": descriptions.describe_rows(analysis),
        "Weights": descriptions.describe_weights(analysis),
        "Basis": _render_column_names(analysis.basis) or "Unknown, so every column is a descriptor.",
        "Descriptors": _render_column_names(analysis.descriptors) or "None.",
        "Left out": render_tag("ul", *omitted) if omitted else "No column.",
    }
    tags = (tag for term, text in entries.items() for tag in (render_tag("dt", term), render_tag("dd", text)))
    return render_tag("dl", *tags)


def _render_sizes(analysis: Analysis) -> Markup:
    max_share = max(row["share"] for row in analysis.sizes)

    def render_bar(cluster: int, share: float) -> Markup:
        style = f"width:{share / max_share:.1%};background:{analysis.get_color(cluster)}"
        return render_tag("div", render_tag("div", style=style), class_="bar")

    rows = [
        (
            _render_name(analysis, row["cluster"]),
            f"{row['n']:,}",
            f"{row['share']:.1%}",
            render_bar(row["cluster"], row["share"]),
        )
        for row in analysis.sizes
    ]
    return render_table(["Segment", "Rows", "Weighted share" if analysis.weights else "Share", ""], rows, (1, 2))


def _render_differences(analysis: Analysis) -> list[Markup]:
    cards = []
    for row in analysis.summary:
        share = render_tag("span", f"{row['share']:.0%}", class_="statistic")
        parts = [render_tag("h3", _render_name(analysis, row["cluster"]), " ", share)]
        for title, texts in descriptions.list_differences(analysis, row["cluster"]).items():
            parts += [render_tag("h4", title), render_tag("ul", *map(_render_difference, texts))]
        cards.append(render_tag("div", *parts))
    note = render_tag("p", descriptions.describe_difference_rules(analysis), class_="note")
    return [render_tag("div", *cards, class_="cards"), note]


def _render_difference(text: str) -> Markup:
    subject, separator, comparison = text.rpartition(": ")
    if ", against " not in comparison:
        return render_tag("li", text)
    return render_tag("li", subject, separator, render_tag("span", comparison, class_="comparison"))


def _render_basis(con: duckdb.DuckDBPyConnection, analysis: Analysis) -> list[Markup]:
    if not analysis.basis:
        return []
    text = "The segments were made from these columns, so they differ by construction and have no significance tests."
    return [
        render_tag("p", text),
        *figures.render_profile_bars(con, analysis, analysis.basis),
        *figures.render_item_probabilities(con, analysis),
        *render_crosstab(analysis, analysis.basis),
    ]


def _render_descriptors(con: duckdb.DuckDBPyConnection, analysis: Analysis) -> list[Markup]:
    if not analysis.descriptors:
        return []
    text = "These columns had no part in making the segments. They show who is in each."
    if not analysis.basis:
        text = "Any of these columns from which the segments were made differs by construction, whatever its test says."
    return [
        render_tag("p", text),
        *figures.render_profile_bars(con, analysis, analysis.descriptors),
        *render_crosstab(analysis, analysis.descriptors),
    ]


def _render_quality(analysis: Analysis) -> list[Markup]:
    if not analysis.basis:
        return [render_tag("p", descriptions.describe_skipped_checks(analysis))]

    def format_score(value: float | None) -> str:
        return "–" if value is None else f"{value:z.2f}"

    def format_p_value(value: float | None) -> str:
        return "–" if value is None else "< 0.001" if value < 0.001 else f"{value:.3f}"

    header = ["Segment", "Silhouette", "Separation"]
    header += ["Match", "Recovered", "Stability"] * bool(analysis.stability)
    header += ["p"] * bool(analysis.stability and not analysis.is_density_based)
    rows = [
        (
            _render_name(analysis, segment.summary["cluster"]),
            format_score(segment.summary["silhouette"]),
            segment.separation_rating,
            format_score(segment.stability.get("jaccard")),
            f"{segment.stability['recovered']} of {analysis.resample_count}" if segment.stability else "–",
            segment.stability_rating,
            format_p_value(segment.stability.get("p_value")),
        )[: len(header)]
        for segment in assessment.assess_segments(analysis)
    ]
    notes = [
        "The silhouette runs from −1 to 1, and says how much nearer rows are to their own segment "
        "than to the next: above 0.25 is weak, above 0.5 reasonable and above 0.7 strong. ",
        assessment.describe_silhouette_limits(analysis),
        "Here it is estimated from a sample. " * (not all(row["exact"] for row in analysis.summary)),
        descriptions.describe_skipped_checks(analysis)
        or f"For stability, the rows were resampled and clustered again {analysis.resample_count} times, and each "
        "result was compared with these segments. Match is a segment's mean Jaccard similarity to the nearest new one, "
        "and it counts as recovered above 0.75. A slice of one population can be stable too. "
        f"{assessment.describe_p_value(analysis)}"
        "A good score is rated “not confirmed” if another check contradicts it.",
    ]
    return [render_table(header, rows, (1, 3, 4, 6)), render_tag("p", *notes, class_="note")]


def _render_method(analysis: Analysis) -> list[Markup]:
    recodings: dict[str, list[SourceColumn]] = {}
    for column in analysis.columns:
        if (column.is_used or column.is_profiled) and (recoding := descriptions.describe_recoding(column)):
            recodings.setdefault(recoding, []).append(column)
    rows = [(_render_column_names(columns), recoding) for recoding, columns in recodings.items()]
    text = descriptions.describe_method(analysis)
    return [render_tag("p", text)] * bool(text) + [render_table(["Recoded", "As"], rows)] * bool(rows)


def _render_sql(analysis: Analysis, command: str) -> Markup:
    instructions = render_tag(
        "p",
        "These statements made the tables behind this page. To run them again, save them "
        "as report.sql, end with the table that you want, such as ",
        render_tag("code", "FROM segments"),
        ", and run ",
        render_tag("code", command),
        ".",
    )
    statements = render_tag("pre", "\n".join(analysis.statements))
    return render_tag("details", render_tag("summary", "The SQL"), instructions, statements)
