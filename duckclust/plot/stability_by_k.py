"""The result of `cluster_stability` over a list of k (Dolnicar, Grün and Leisch 2018, chapter 7)."""

from itertools import groupby, pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from duckclust.plot import figures, relations
from duckclust.plot.cluster_names import Names, read_names
from duckclust.plot.colors import FOREGROUND_COLOR, Palette, build_palette, list_clusters
from duckclust.runtime.arrays import Array
from duckclust.runtime.errors import ClusterError

type _RowsByK = dict[int, list[dict[str, Any]]]

_STABLE_JACCARD = 0.75
_NODE_WIDTH = 0.16  # As a fraction of the distance between two k.
_TOTAL_NODE_SPACING = 0.2  # As a fraction of the nodes' total height.
_MIN_LABELED_SHARE = 0.035


@relations.translate_errors
def stability(result: relations.Relation, *, names: Names = None, ax: Axes | None = None) -> Figure:
    """Plot one box per cluster and k: the quartiles of its Jaccard similarity over the resamples."""
    rows_by_k = _read_rows(result, ["ari", "jaccard_q1", "jaccard_median", "jaccard_q3"])
    if names is not None and len(rows_by_k) > 1:
        raise ClusterError(f"names applies to one k, but the result has {len(rows_by_k)}. Filter it to one k.")
    palette = build_palette((row["cluster"] for rows in rows_by_k.values() for row in rows), read_names(names))
    boundaries = np.cumsum([0, *(len(rows) + 1 for rows in rows_by_k.values())])
    figure, ax = figures.prepare_axes(ax, min(12, max(5.5, 0.16 * boundaries[-1] + 2)), 3.8)
    for (start, stop), rows in zip(pairwise(boundaries), rows_by_k.values(), strict=True):
        x, colors = np.arange(start + 1, stop), [palette[row["cluster"]].color for row in rows]
        q1, median, q3 = (np.array([row[f"jaccard_{name}"] for row in rows], float) for name in ("q1", "median", "q3"))
        ax.bar(x, q3 - q1, 0.75, q1, color=colors, edgecolor=colors, alpha=0.55)
        ax.hlines(median, x - 0.375, x + 0.375, colors, lw=2.5)
        ax.plot([start + 0.4, stop - 0.4], [rows[0]["ari"]] * 2, color=FOREGROUND_COLOR, lw=1, ls=":")
    for boundary in boundaries[1:-1]:
        ax.axvline(boundary, color="#E5E5E5", lw=0.8)
    ax.axhline(_STABLE_JACCARD, color=FOREGROUND_COLOR, lw=0.6, zorder=0)
    ax.set(xlabel="k", ylabel="Jaccard similarity", xlim=(0, boundaries[-1]), ylim=(0, 1.03))
    ax.set_xticks((boundaries[:-1] + boundaries[1:]) / 2, map(str, rows_by_k))
    figures.add_legend(ax, [palette[label] for label in list_clusters(palette)], "cluster")
    figures.add_note(
        ax,
        "Boxes: each cluster's quartiles over the resamples.",
        f"Above {_STABLE_JACCARD} is stable.",
        "Dotted: the partition's mean adjusted Rand index.",
    )
    return figure


@relations.translate_errors
def flow(result: relations.Relation, *, ax: Axes | None = None) -> Figure:
    """Plot how the rows of each cluster are divided among the clusters of the next k."""
    rows_by_k = _read_rows(result, ["parent_shares"])
    if len(rows_by_k) < 2:
        raise ClusterError("the result has 1 value of k. Pass a list, as in cluster_stability('survey', [2, 3, 4]).")
    for (previous_k, _), (k, rows) in pairwise([(0, []), *rows_by_k.items()]):
        if len(rows) != k or (previous_k and len(rows[0]["parent_shares"]) != previous_k):
            raise ClusterError(
                f"the result lacks clusters of k = {k} or of the k before it. Filter only to a range of k."
            )
    overlaps = [np.array([row["parent_shares"] for row in rows]) for rows in rows_by_k.values()]
    palette = build_palette(range(1, max(rows_by_k) + 1))
    figure, ax = figures.prepare_axes(ax, min(12, max(5.5, 1.1 * len(overlaps))), 4.4)
    previous_tops = np.zeros(overlaps[0].shape[1])
    for x, table in enumerate(overlaps):
        shares = table.sum(axis=1)
        # Ordering by the mean position of the parents reduces crossings (Sugiyama, Tagawa and Toda 1981).
        order = (table @ previous_tops / shares).round(9).argsort(kind="stable")
        extents = shares[order] + _TOTAL_NODE_SPACING / max(len(shares) - 1, 1)
        tops = (np.cumsum(extents) - extents)[order.argsort()]
        colors = [palette[cluster + 1].color for cluster in range(len(shares))]
        ax.bar(x, shares, _NODE_WIDTH, tops, color=colors, zorder=2)
        for cluster in np.flatnonzero(shares >= _MIN_LABELED_SHARE):
            box = {"boxstyle": "round,pad=0.12", "facecolor": "white", "linewidth": 0}
            y = tops[cluster] + shares[cluster] / 2
            ax.text(x, y, str(cluster + 1), ha="center", va="center", fontsize=7, bbox=box)
        if x:
            _draw_bands(ax, x, table, previous_tops, tops, palette)
        previous_tops = tops
    ax.set(xlabel="k", yticks=[], ylim=(1.02 + _TOTAL_NODE_SPACING, -0.02))
    ax.set_xticks(range(len(overlaps)), map(str, rows_by_k))
    ax.spines["left"].set_visible(False)
    figures.add_note(ax, "Heights are shares of the rows.", "A cluster with one band in and one band out persists.")
    return figure


def _draw_bands(ax: Axes, x: int, overlaps: Array, parent_tops: Array, child_tops: Array, palette: Palette) -> None:
    """Draw `overlaps[child, parent]` between the nodes at x − 1 and x."""
    progress = np.linspace(0, 1, 30)
    xs, easing = x - 1 + _NODE_WIDTH / 2 + progress * (1 - _NODE_WIDTH), progress**2 * (3 - 2 * progress)
    parent_offsets, child_offsets = parent_tops.copy(), child_tops.copy()
    for parent in parent_tops.argsort():
        for child in child_tops.argsort():
            if share := overlaps[child, parent]:
                top = parent_offsets[parent] + easing * (child_offsets[child] - parent_offsets[parent])
                ax.fill_between(xs, top, top + share, color=palette[parent + 1].color, alpha=0.35, lw=0)
                parent_offsets[parent] += share
                child_offsets[child] += share


def _read_rows(result: relations.Relation, column_names: list[str]) -> _RowsByK:
    """Return the rows by ascending k and cluster."""
    rows = relations.read_columns(result, ["k", "cluster", *column_names], "cluster_stability").to_pylist()
    if len({(row["k"], row["cluster"]) for row in rows}) < len(rows):
        raise relations.make_multiple_groups_error(result.columns[: result.columns.index("cluster")])
    if any(row["cluster"] is None for row in rows):
        raise ClusterError("the result has no cluster, because every row is noise. Pass a fit with clusters.")
    rows.sort(key=lambda row: (row["k"], row["cluster"]))
    return {k: list(k_rows) for k, k_rows in groupby(rows, lambda row: row["k"])}
