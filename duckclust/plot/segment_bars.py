"""The segment profile plot (Dolnicar, Grün and Leisch 2018, chapter 8): a panel of bars for each cluster."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from duckclust.plot import colors, figures, labels, relations
from duckclust.plot.cluster_names import Names
from duckclust.plot.profile_table import ProfileTable, read_profile
from duckclust.runtime.arrays import Array
from duckclust.runtime.errors import ClusterError

_MAX_CLUSTERS = 24
_MAX_PANELS_PER_ROW = 6
_PANEL_INCHES = 1.55
_VALUE_MARGIN = 0.45  # The space for the printed values, as a fraction of the longest bar.
_MAX_SHARED_SCALE_RATIO = 4  # Means whose magnitudes are within this factor share a scale.
_MARKER_Z = 0.5  # For a total share of 50%, this is the book's 25 percentage points.
_MARKER_RELATIVE_DIFFERENCE = 0.5
_MARKER_MIN_SHARE_DIFFERENCE = 0.1  # Without it, the relative rule marks noise in rare levels.
_MAX_Q_VALUE = 0.05


@relations.translate_errors
def profile_bars(
    result: relations.Relation, *, names: Names = None, max_variables: int = 30, scale_levels: bool = False
) -> Figure:
    """Plot the result of `cluster_profile`: each cluster's bars against the total, with marker variables in color."""
    table = read_profile(result, names, max_variables, scale_levels, requires_overall=True)
    axis, clusters = table.axis, colors.list_clusters(table.palette)
    if (cluster_count := sum(not table.palette[label].is_noise for label in clusters)) > _MAX_CLUSTERS:
        raise ClusterError(
            f"the profile has {cluster_count:,} clusters; the limit is {_MAX_CLUSTERS}. Filter it, or use plot.profile."
        )
    row_count = -(-len(clusters) // _MAX_PANELS_PER_ROW)
    column_count = -(-len(clusters) // row_count)
    titles = [
        labels.format_label(table.palette[label].name, 20) + f"\nn = {count:,.0f}" * bool(count)
        for label, count in zip(clusters, np.nan_to_num(table.row_count).max(axis=0), strict=True)
    ]
    figure = figures.create_figure(
        max(6, axis.width_inches + _PANEL_INCHES * column_count + 0.8),
        row_count * (axis.height_inches + 0.15 * max(map(labels.count_lines, titles)) + 0.45) + 0.3,
    )
    grid = figure.add_gridspec(row_count, column_count, wspace=0.04)
    totals, is_marker = np.fmax.reduce(table.overall, axis=1), _find_markers(table)
    lower, upper = _compute_scales(table, totals)
    has_one_scale = len(set(zip(lower, upper, table.is_share, strict=True))) == 1
    for index, (label, title) in enumerate(zip(clusters, titles, strict=True)):
        ax = figure.add_subplot(grid[index])
        color = table.palette[label].color
        _draw_panel(ax, table, index, totals, is_marker[:, index], lower, upper, color)
        ax.set_title(title, loc="left", fontsize=8.5)
        ax.set(xticks=[], yticks=[], xlim=(-0.03, 1 + _VALUE_MARGIN), ylim=(axis.length, 0))
        ax.spines[["left", "right", "bottom"]].set_visible(False)
        ax.spines["top"].set(color=color, linewidth=3, position=("outward", 2))
        if has_one_scale:
            _draw_value_axis(ax, lower[0], upper[0], table.is_share[0])
        if index % column_count == 0:
            axis.draw(ax)
        if (index + 1) % column_count == 0 or index + 1 == len(clusters):
            _draw_total_column(ax, table, totals, needs_margin=(index + 1) % column_count == 0)
    figures.add_note(
        figure,
        "Bars: the cluster. Dots: the total.",
        "Solid bars: marker variables, which differ clearly.",
        "Means in different units have their own scales." * (len(set(upper[~table.is_share])) > 1),
        *table.notes,
        table.small_base_note,
        colors.describe_repeated_colors(table.palette),
    )
    return figure


def _find_markers(table: ProfileTable) -> Array:
    """Return bool[variable, cluster]: the large differences that have a sound base and fail no significance test."""
    min_difference = np.maximum(_MARKER_RELATIVE_DIFFERENCE * table.overall, _MARKER_MIN_SHARE_DIFFERENCE)
    is_share_marker = table.is_share[:, None] & (np.abs(table.mean - table.overall) >= min_difference)
    return ((np.abs(table.z) >= _MARKER_Z) | is_share_marker) & ~table.is_small_base & ~(table.q_value > _MAX_Q_VALUE)


def _compute_scales(table: ProfileTable, totals: Array) -> tuple[Array, Array]:
    """Return each variable's values at the left and right ends of a panel. Every scale includes 0."""
    values = np.nan_to_num(np.column_stack([table.mean, totals, np.zeros(len(totals))]), posinf=0, neginf=0)
    lower, upper, is_mean = values.min(axis=1), values.max(axis=1), ~table.is_share
    headings = np.array(table.axis.row_headings)
    # Try a common scale for the items under each heading, and then for all means.
    for mask in [*(is_mean & (headings == heading) for heading in set(headings) - {""}), is_mean]:
        spans = (upper - lower)[mask]
        if len(spans) and spans.max() <= _MAX_SHARED_SCALE_RATIO * spans.min():
            lower[mask], upper[mask] = lower[mask].min(), upper[mask].max()
    return lower, np.where(table.is_share | (upper == lower), 1, upper)


def _draw_panel(
    ax: Axes, table: ProfileTable, index: int, totals: Array, is_marker: Array, lower: Array, upper: Array, color: str
) -> None:
    """Draw the cluster at `index`, with each variable's scale mapped to 0..1."""
    y = table.axis.centers
    zero_x, mean_x, total_x = ((values - lower) / (upper - lower) for values in (0, table.mean[:, index], totals))
    bar_colors = [to_rgba(color, 1 if marker else 0.22) for marker in is_marker]
    ax.barh(y, np.nan_to_num(mean_x - zero_x), 1.1, zero_x, color=bar_colors, in_layout=False)
    ax.hlines(y, zero_x, total_x, color=colors.FOREGROUND_COLOR, lw=0.5)
    ax.plot(total_x, y, "o", color="#222222", markersize=4.5, markeredgecolor="white", markeredgewidth=0.6)
    for i in range(len(y)):
        ax.text(
            1 + _VALUE_MARGIN,
            y[i],
            table.format_cell(i, index),
            ha="right",
            va="center",
            fontsize=7,
            weight="bold" if is_marker[i] else "normal",
            color="black" if is_marker[i] else colors.FOREGROUND_COLOR,
            in_layout=False,
        )


def _draw_value_axis(ax: Axes, lower: float, upper: float, is_share: bool) -> None:
    ticks = [
        tick
        for tick in MaxNLocator(2 if is_share else 4, steps=[1, 2, 5, 10]).tick_values(lower, upper)
        if lower <= tick <= upper
    ]
    texts = [f"{tick:.0%}" if is_share else f"{tick:,g}" for tick in ticks]
    ax.set_xticks((np.array(ticks) - lower) / (upper - lower), texts, fontsize=7)
    ax.spines["bottom"].set(visible=True, bounds=(0, 1))


def _draw_total_column(ax: Axes, table: ProfileTable, totals: Array, needs_margin: bool) -> None:
    for y, text in [
        (-0.9, "Total"),
        *((table.axis.centers[i], table.format_value(i, total)) for i, total in enumerate(totals)),
    ]:
        ax.text(
            1.1,
            y,
            text,
            transform=ax.get_yaxis_transform(),
            va="center",
            fontsize=8.5 if y < 0 else 7,
            in_layout=needs_margin,
        )
