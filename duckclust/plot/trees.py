"""The dendrogram."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from duckclust.functions.framework import validators
from duckclust.plot import colors, figures, relations
from duckclust.plot.cluster_names import Names, read_names
from duckclust.plot.colors import CLASS_COLORS, NULL_COLOR
from duckclust.plot.tree_layout import TreeLayout
from duckclust.runtime.arrays import Array
from duckclust.runtime.errors import ClusterError

_REQUIRED_COLUMNS = ["node", "parent", "height", "position", "id"]
_MAX_TIPS = 500
_TRUNCATED_TIPS = 50  # The default for a tree with more than _MAX_TIPS leaves.
_MAX_TICK_LABELS = 100

Classes = str | relations.Relation | Mapping[Any, Any] | Sequence[Any]


@relations.translate_errors
def dendrogram(
    tree: relations.Relation,
    k: int | None = None,
    height: float | None = None,
    color_by: Classes | None = None,
    *,
    names: Names = None,
    horizontal: bool = False,
    max_leaves: int | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot the result of `hclust_tree`, with branches colored as `cutree` numbers them.

    `color_by` gives the leaves' known classes: a relation of id and class, a mapping from id to
    class, a sequence in the leaves' order, or the name of a column joined to the tree.
    """
    if k is not None and height is not None:
        raise ClusterError(f"k={k} and height={height} both cut the tree. Pass one of them.")
    schema = relations.read_schema(tree, _REQUIRED_COLUMNS, "hclust_tree")
    columns = _REQUIRED_COLUMNS + ["weight"] * ("weight" in schema)
    if isinstance(color_by, str) and color_by not in columns:
        schema.get_field(color_by, "color_by")
        columns.append(color_by)
    table = relations.read_columns(tree, columns, "hclust_tree")
    if table["parent"].null_count > 1:
        raise relations.make_multiple_groups_error(tree.columns[: schema.get_index("node")])
    if (np.diff(relations.to_floats(table["node"])) < 0).any():
        table = table.sort_by("node")
    leaves = table.slice(0, (table.num_rows + 1) // 2)
    leaf_count, leaf_clusters = leaves.num_rows, _cut_tree(table, k, height)
    cluster_count = int(leaf_clusters.max())
    default_tips = leaf_count if leaf_count <= _MAX_TIPS else min(max(_TRUNCATED_TIPS, 2 * cluster_count), _MAX_TIPS)
    layout = TreeLayout.from_table(
        table, validators.make_integer_validator(2)("max_leaves", max_leaves or max(default_tips, 2))
    )
    tip_count, leaf_tips = layout.tip_count, layout.leaf_tips

    leaf_axis_inches = float(np.clip(0.13 * tip_count + 1.5, 4, 14)) if tip_count <= _MAX_TICK_LABELS else 9
    figure, ax = figures.prepare_axes(
        ax, *((8, leaf_axis_inches) if horizontal else (max(leaf_axis_inches, 6) + 1, 4.8))
    )
    min_cluster, max_cluster = np.full(tip_count, cluster_count), np.zeros(tip_count, int)
    np.minimum.at(min_cluster, leaf_tips, leaf_clusters)
    np.maximum.at(max_cluster, leaf_tips, leaf_clusters)
    palette = colors.build_palette(range(1, cluster_count + 1), read_names(names))
    layout.draw(ax, horizontal, np.where(min_cluster == max_cluster, min_cluster, 0))
    sizes = np.bincount(leaf_clusters)
    entries = [
        (f"{palette[label].name} ({sizes[label]:,})", palette[label].color) for label in colors.list_clusters(palette)
    ]
    title = "cluster"
    baseline = 0.0
    if color_by is not None:
        baseline = -0.06 * layout.height_limit
        class_entries = _draw_class_bars(ax, layout, *_encode_classes(color_by, leaves), baseline, horizontal)
        entries = [*entries[:7], *[("…", "none")] * (cluster_count > 7), ("", "none")] * bool(cluster_count)
        entries, title = entries + class_entries, "cluster, then class" if cluster_count else "class"
    figures.add_legend(ax, entries, title)
    if cluster_count > 1 and (cut_height := height or _find_cut_height(table, cluster_count)) is not None:
        (ax.axvline if horizontal else ax.axhline)(cut_height, color=NULL_COLOR, ls="--", lw=1)

    leaf_axis, height_axis = (ax.yaxis, ax.xaxis) if horizontal else (ax.xaxis, ax.yaxis)
    if horizontal:
        ax.set(xlim=(baseline, layout.height_limit), ylim=(tip_count - 0.4, -0.6))
    else:
        ax.set(xlim=(-0.6, tip_count - 0.4), ylim=(baseline, layout.height_limit))
    ax.spines["left" if horizontal else "bottom"].set_visible(False)
    height_axis.set_label_text("height")
    leaf_axis.set_ticks([])
    stem_notes = []
    if tip_count <= _MAX_TICK_LABELS:
        _, first_leaves, leaf_counts = np.unique(leaf_tips, return_index=True, return_counts=True)
        ids = leaves["id"].take(first_leaves).to_pylist()
        texts = [name if size == 1 else f"({size:,})" for name, size in zip(ids, leaf_counts, strict=True)]
        stem_notes = figures.set_tick_labels(leaf_axis, texts, _MAX_TICK_LABELS, rotation=0 if horizontal else 90)
    figures.add_note(
        ax,
        f"The top {tip_count:,} branches of {leaf_count:,} leaves."
        if tip_count < leaf_count
        else f"{leaf_count:,} leaves.",
        "Brackets count the leaves of a branch." * (tip_count < leaf_count and tip_count <= _MAX_TICK_LABELS),
        colors.describe_repeated_colors(palette),
        *stem_notes,
    )
    return figure


def _cut_tree(table: pa.Table, k: int | None, height: float | None) -> Array:
    """Return each leaf's cluster, or zeros if `k` and `height` are both None."""
    leaf_clusters = np.zeros((table.num_rows + 1) // 2, int)
    if k is not None or height is not None:
        arguments = (
            {"height": height} if k is None else {"k": validators.make_integer_validator(1)("k", _to_python_scalar(k))}
        )
        numbered_tree = table.set_column(table.column_names.index("id"), "id", table["node"])
        assignments = relations.run_query(
            f"FROM {relations.format_call('cutree', 'tree', None, arguments)}", tree=numbered_tree
        )
        leaf_clusters[assignments["id"].to_numpy() - 1] = assignments["cluster"].to_numpy()
    return leaf_clusters


def _to_python_scalar(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _find_cut_height(table: pa.Table, cluster_count: int) -> float | None:
    """Return a height that gives `cluster_count` clusters, or None if ties or inversions prevent it."""
    heights = relations.to_floats(table["height"])
    highest_applied, lowest_removed = heights[: 1 - cluster_count].max(), heights[1 - cluster_count :].min()
    return (highest_applied + lowest_removed) / 2 if highest_applied < lowest_removed else None


def _encode_classes(color_by: Classes, leaves: pa.Table) -> tuple[Array, list[Any]]:
    if isinstance(color_by, str):
        return relations.encode_labels(leaves[color_by])
    if isinstance(color_by, relations.Relation):
        if len(color_by.columns) != 2:
            raise ClusterError(
                f"color_by must have two columns, got {len(color_by.columns)}. Select the id, then the class."
            )
        pairs = relations.read_columns(color_by, color_by.columns, "a query").rename_columns(["id", "class"])
        joined = relations.run_query(
            "SELECT min(class) FROM leaves LEFT JOIN pairs USING (id) GROUP BY node ORDER BY node",
            leaves=leaves.select(["node", "id"]),
            pairs=pairs,
        )
        column = joined[0]
    else:
        classes = color_by
        if isinstance(color_by, Mapping):
            classes = [color_by.get(name) for name in leaves["id"].to_pylist()]
        if len(classes) != leaves.num_rows:
            raise ClusterError(
                f"color_by has {len(classes):,} classes for {leaves.num_rows:,} leaves (an excluded "
                "row has no leaf). Pass a relation of id and class instead."
            )
        column = pa.chunked_array([pa.array(classes, from_pandas=True)])
    if column.null_count == len(column):
        raise ClusterError("color_by has a class for no leaf. Use the ids that the tree has.")
    return relations.encode_labels(column)


def _draw_class_bars(
    ax: Axes, layout: TreeLayout, codes: Array, levels: list[Any], baseline: float, horizontal: bool
) -> list[tuple[str, str]]:
    """Draw a stacked bar of the leaves' classes under each tip, and return the legend entries."""
    max_classes = len(CLASS_COLORS)
    largest_codes = np.sort(np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")[:max_classes])
    entries = [(str(levels[code]), fill_color) for code, fill_color in zip(largest_codes, CLASS_COLORS, strict=False)]
    class_masks = [codes == code for code in largest_codes]
    if (other_mask := ~np.isin(codes, largest_codes)).any():
        entries.append(("other" if len(levels) > max_classes else "NULL", NULL_COLOR))
        class_masks.append(other_mask)
    sizes, start = np.bincount(layout.leaf_tips), np.full(layout.tip_count, baseline)
    for (_, fill_color), class_mask in zip(entries, class_masks, strict=True):
        length = np.bincount(layout.leaf_tips, class_mask) / sizes * -0.85 * baseline
        tip_indices = np.flatnonzero(length)
        (ax.barh if horizontal else ax.bar)(
            tip_indices, length[tip_indices], 1, start[tip_indices], color=fill_color, lw=0
        )
        start = start + length
    return entries
