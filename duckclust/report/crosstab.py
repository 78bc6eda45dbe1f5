"""Renders the rows of `cluster_crosstab` as an HTML banner table."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from duckclust.plot.figures import format_number
from duckclust.report.analysis import Analysis
from duckclust.report.columns import SourceColumn
from duckclust.report.descriptions import NOISE_NOTE
from duckclust.report.markup import Markup, join_markup, render_segment_name, render_tag
from duckclust.report.queries import Row
from duckclust.stats.survey_means import MIN_SOUND_BASE

_MAX_FITTING_SEGMENTS = 8  # With more, the table scrolls sideways on any screen, and prints in a smaller font.


def render_crosstab(analysis: Analysis, columns: Sequence[SourceColumn]) -> list[Markup]:
    """Render the table of `columns`, and a note on how to read it."""
    columns_by_name = {column.name: column for column in columns}
    if not (rows := [row for row in analysis.crosstab if row["column"] in columns_by_name]):
        return [render_tag("p", "No row with a segment has a value in these columns.")]
    bodies, previous_stem = [], ""
    for _, group in groupby(rows, lambda row: row["variable"]):
        question_rows = list(group)
        column = columns_by_name[question_rows[0]["column"]]
        if column.stem and column.stem != previous_stem:
            bodies.append(render_tag("tbody", _render_heading(analysis, column.stem), class_="stem"))
        previous_stem = column.stem
        bodies.append(_render_question(analysis, column, question_rows))
    is_tested = not all(row["fitted"] for row in rows)
    has_scales = any(column.type == "ordinal" and not column.is_numeric for column in columns)
    notes = [
        f"Weighted by {analysis.weights}. " * bool(analysis.weights),
        "The base is the rows that answered, and is repeated under a question that some did not. ",
        "The effective base, in brackets, is the unweighted sample with the same precision. " * bool(analysis.weights),
        "A letter marks a value that is significantly higher than in the segment with that letter. " * is_tested,
        f"{NOISE_NOTE} " * bool(analysis.noise),
        "A mean of answers in words numbers them from 1, in the order shown. " * has_scales,
        f"* An effective base under {MIN_SOUND_BASE}: indicative only."
        * any(is_small for row in rows for is_small in row["small_base"].values()),
    ]
    table = render_tag(
        "table", _render_header(analysis, rows[0]["letter"] if is_tested else {}), *bodies, class_="crosstab"
    )
    class_names = "wide" if len(analysis.sizes) > _MAX_FITTING_SEGMENTS else "wide fitting"
    return [render_tag("div", table, class_=class_names), render_tag("p", *notes, class_="note")]


def _render_header(analysis: Analysis, letters: dict[int, str]) -> Markup:
    cells = [
        render_tag(
            "th",
            render_segment_name(name, analysis.get_color(cluster)),
            " ",
            render_tag("span", letters.get(cluster) or "", class_="letter"),
            scope="col",
        )
        for cluster, name in analysis.display_names.items()
    ]
    bases = [(row["n"] - row["zero_weight_count"], row["effective_n"]) for row in analysis.sizes]
    total = sum(base for base, _ in bases), analysis.effective_base
    header_row = render_tag("tr", render_tag("td"), render_tag("th", "Total", scope="col"), *cells)
    return render_tag("thead", header_row, _render_bases(analysis, [total, *bases]))


def _render_question(analysis: Analysis, column: SourceColumn, rows: list[Row]) -> Markup:
    first = rows[0]
    name = first["variable"] if column.type == "list" else column.short_name
    if len(rows) == 1 and (first["level"] is None or column.type == "boolean"):
        suffix = render_tag("span", "mean" if first["statistic"] == "mean" else "yes", class_="statistic")
        parts = [_render_values(analysis, first, join_markup([name, " ", suffix]), "question")]
    else:
        parts = [_render_heading(analysis, name)]
        parts += [_render_values(analysis, row, _describe_row(row), row["statistic"]) for row in rows]
    if first["total_base"] != sum(row["n"] - row["zero_weight_count"] for row in analysis.sizes):
        bases = [(first["base"].get(label), first["effective_base"].get(label)) for label in analysis.display_names]
        parts.append(_render_bases(analysis, [(first["total_base"], first["total_effective_base"]), *bases]))
    return render_tag("tbody", *parts)


def _describe_row(row: Row) -> str:
    if row["statistic"] == "mean":
        return "Mean"
    return "Top two answers" if row["statistic"] == "top_two_box" else row["level"]


def _render_heading(analysis: Analysis, text: str) -> Markup:
    heading = render_tag("th", render_tag("span", text), colspan=str(len(analysis.sizes) + 2), scope="rowgroup")
    return render_tag("tr", heading, class_="heading")


def _render_values(analysis: Analysis, row: Row, title: str, class_name: str) -> Markup:
    values = [row["value"].get(cluster) for cluster in analysis.display_names]
    total, *texts = _format_values([row["total"], *values], is_mean=row["statistic"] == "mean")
    cells = [render_tag("td", total)]
    for cluster, text, value in zip(analysis.display_names, texts, values, strict=True):
        is_small = value is not None and row["small_base"].get(cluster)
        letters = [" ", render_tag("b", row["letters"][cluster])] if row["letters"].get(cluster) else []
        is_higher = letters and value > row["total"]
        attributes = {"class_": "small"} if is_small else {"class_": "higher"} if is_higher else {}
        cells.append(render_tag("td", text + "*" * bool(is_small), *letters, **attributes))
    return render_tag("tr", render_tag("th", title, scope="row"), *cells, class_=class_name)


def _format_values(values: list[float | None], is_mean: bool) -> list[str]:
    """The means of a row have the same number of decimals."""
    magnitude = max((abs(value) for value in values if value is not None), default=0)

    def format_value(value: float) -> str:
        if not is_mean:
            return "<1%" if 0 < value < 0.005 else f"{value:.0%}"
        if not 0.1 <= magnitude < 1e9:
            return format_number(value)
        return f"{value:z,.{2 if magnitude < 10 else 1 if magnitude < 1000 else 0}f}"

    return ["–" if value is None else format_value(value) for value in values]


def _render_bases(analysis: Analysis, bases: Iterable[tuple[int | None, float | None]]) -> Markup:
    texts = (f"{base or 0:,}" + f" ({effective or 0:,.0f})" * bool(analysis.weights) for base, effective in bases)
    title = render_tag("th", "Base (effective)" if analysis.weights else "Base", scope="row")
    return render_tag("tr", title, *(render_tag("td", text) for text in texts), class_="base")
