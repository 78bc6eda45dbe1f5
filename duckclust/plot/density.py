"""The k-distance curve and HDBSCAN's condensed tree."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from duckclust.functions.framework import validators
from duckclust.plot import colors, figures, relations
from duckclust.plot.cluster_names import Names, read_names
from duckclust.runtime.arrays import Array
from duckclust.runtime.errors import ClusterError
from duckclust.schema import settings

_MAX_CURVE_POINTS = 4000
_TREE_COLUMNS = ["node", "parent", "size", "birth_level", "death_level", "selected", "cluster"]
_UNSELECTED_COLOR = "#D5D9DE"
_DESCENDANT_OPACITY = 0.35
_MIN_LABELED_WIDTH = 0.025  # As a fraction of the root's size.
_MIN_OUTLINED_EXTENT = 0.008  # As a fraction of the plot's width or height.


@relations.translate_errors
def k_distance(
    rows: relations.Relation, *, eps: float | None = None, weights: str | None = None, ax: Axes | None = None
) -> Figure:
    """Plot the result of `k_distance` in ascending order, and mark `eps`: by default the fit's, or else the knee."""
    schema = relations.read_schema(rows, ["k_distance", "k_distance_knee"], "k_distance")
    explicit_arguments: dict[str, Any] = {"columns": []} | ({} if weights is None else {"weights": weights})
    arguments, stream = relations.read_fit(rows, schema, explicit_arguments)
    weights = arguments.get("weights")
    columns = [schema.get_field(name, "weights").name for name in ("k_distance", "k_distance_knee", weights) if name]
    table, settings_texts = relations.collect_columns(stream, schema, columns)
    if len(knees := table[1].unique().drop_null().to_pylist()) > 1:
        raise relations.make_multiple_groups_error([])
    distances = relations.to_floats(table[0])
    row_weights = relations.to_floats(table[2]) if weights else np.ones(len(distances))
    keep_mask = ~np.isnan(distances) & (row_weights > 0)
    if not np.isfinite(distances[keep_mask]).any():
        raise ClusterError("no row has a finite k_distance. Pass a min_points of at most the number of rows.")
    order = distances[keep_mask].argsort()
    distances, shares = distances[keep_mask][order], row_weights[keep_mask][order].cumsum()
    shares /= shares[-1]
    if eps is None:
        eps = settings.read_method_arguments(settings_texts).get("eps", knees[0])
    eps = validators.make_number_validator(0)("eps", eps)

    figure, ax = figures.prepare_axes(ax, 6.4, 4)
    drawn = np.unique(np.linspace(0, len(distances) - 1, _MAX_CURVE_POINTS).astype(int))
    ax.step(np.append(0, shares[drawn]), distances[np.append(0, drawn)], color=colors.color(1), lw=1.6)
    eps_text = f"eps = {eps:g}" + " (the knee)" * (eps == knees[0])
    ax.axhline(eps, color=colors.color(6), ls="--", lw=1.2, label=eps_text)
    if eps != knees[0]:
        ax.axhline(knees[0], color=colors.FOREGROUND_COLOR, ls=":", lw=1, label=f"knee = {knees[0]:g}")
    ax.legend(loc="upper left", fontsize=8, edgecolor="none")
    ax.set(xlim=(0, 1.01), ylim=(0, None), xlabel="rows, in ascending order", ylabel="k-distance")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    core_share = shares[distances <= eps * (1 + 1e-9)].max(initial=0)
    omitted_count = len(keep_mask) - len(distances)
    figures.add_note(
        ax,
        f"At eps, {core_share:.1%} of the rows are core rows: those below the dashed line.",
        f"Weighted by {weights}." * bool(weights),
        f"Rows left out for lack of a value or weight: {omitted_count:,}." * bool(omitted_count),
    )
    return figure


@relations.translate_errors
def condensed_tree(tree: relations.Relation, *, names: Names = None, ax: Axes | None = None) -> Figure:
    """Plot the result of `hdbscan_tree` as an icicle plot: a box per node, as wide as its size, from birth to death."""
    table = relations.read_columns(tree, _TREE_COLUMNS, "hdbscan_tree").sort_by("node")
    if table["parent"].null_count > 1:
        raise relations.make_multiple_groups_error(tree.columns[: tree.columns.index("node")])
    nodes, parents, sizes, births, deaths = (relations.to_floats(table[name]) for name in _TREE_COLUMNS[:5])
    if not np.isnan(parents[0]) or not np.isin(parents[1:], nodes).all():
        raise ClusterError("the tree lacks the parent of a node. Filter it only by group, size or level.")
    clusters, is_selected = table["cluster"].to_pylist(), relations.to_floats(table["selected"]) == 1
    palette = colors.build_palette(clusters, read_names(names))
    lefts = _compute_left_edges(nodes.searchsorted(parents[1:]), sizes)
    levels = np.append(births, deaths)
    levels = levels[np.isfinite(levels)] if np.isfinite(levels).any() else np.ones(1)
    margin = max(levels.max() / levels.min(), 2) ** 0.06
    top = levels.max() * margin
    births, deaths = np.fmin(births, top), np.fmin(deaths, top)

    figure, ax = figures.prepare_axes(ax, 7.4, 4.6)
    fills = np.array([to_rgb(_UNSELECTED_COLOR if label is None else palette[label].color) for label in clusters])
    is_descendant = table["cluster"].is_valid().to_numpy() & ~is_selected
    fills[is_descendant] = 1 - _DESCENDANT_OPACITY * (1 - fills[is_descendant])
    corners = [(lefts, births), (lefts + sizes, births), (lefts + sizes, deaths), (lefts, deaths)]
    extents = np.minimum(sizes / sizes[0], np.log(births / deaths) / np.log(top / levels.min()))
    outlines = np.where((extents < _MIN_OUTLINED_EXTENT)[:, None], fills, 1.0)  # White would hide a thin box.
    order = is_selected.argsort(kind="stable")
    boxes = np.transpose(corners, (2, 0, 1))[order]
    ax.add_collection(PolyCollection(list(boxes), facecolors=fills[order], edgecolors=outlines[order], linewidths=0.4))
    for node in np.flatnonzero(is_selected & (sizes >= _MIN_LABELED_WIDTH * sizes[0])):
        box_style = {"boxstyle": "round,pad=0.15", "facecolor": "white", "linewidth": 0}
        x, y = lefts[node] + sizes[node] / 2, np.sqrt(births[node] * deaths[node])
        ax.text(x, y, str(clusters[node]), ha="center", va="center", fontsize=8, bbox=box_style)
    ax.set(yscale="log", xlim=(-0.01 * sizes[0], 1.01 * sizes[0]), ylim=(levels.min() / margin, top), xticks=[])
    ax.set(xlabel=f"size, in rows or weights ({sizes[0]:,.0f} in all)", ylabel="distance")
    _format_level_axis(ax)
    cluster_sizes = {clusters[node]: sizes[node] for node in np.flatnonzero(is_selected)}
    entries = [
        (f"{palette[label].name} ({cluster_sizes[label]:,.0f})", palette[label].color)
        for label in sorted(cluster_sizes)
    ]
    figures.add_legend(ax, entries, "cluster (size)")
    figures.add_note(
        ax,
        "A box is a candidate cluster, from the distance at which it splits off to where it splits or dissolves.",
        "Strong colours are the selected clusters." if entries else "No cluster was selected, so every row is noise.",
        "Pale ones are their parts." * bool(is_descendant.any()),
        colors.describe_repeated_colors(palette),
    )
    return figure


def _compute_left_edges(parents: Array, sizes: Array) -> Array:
    """Spread each node's children evenly under it. `parents` is int64[node − 1], without the root's."""
    child_counts = np.bincount(parents, minlength=len(sizes))
    spacings = (sizes - np.bincount(parents, sizes[1:], len(sizes))) / (child_counts + 1)
    lefts, offsets = np.zeros(len(sizes)), np.zeros(len(sizes))
    for node, parent in enumerate(parents, 1):
        lefts[node] = lefts[parent] + offsets[parent] + spacings[parent]
        offsets[parent] += spacings[parent] + sizes[node]
    return lefts


def _format_level_axis(ax: Axes) -> None:
    low, high = ax.get_ylim()
    if high / low < 1000:
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low > 15 else range(1, 10)))
    ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    ax.yaxis.set_minor_formatter(NullFormatter())
    ax.spines["bottom"].set_visible(False)
