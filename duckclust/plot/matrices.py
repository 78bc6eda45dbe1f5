"""Heatmaps of values, correlations and distances, ordered by hierarchical clustering."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure

from duckclust.functions.framework import validators
from duckclust.plot import figures, relations
from duckclust.plot.cluster_names import Names
from duckclust.plot.colors import DIVERGING_COLORMAP, NULL_COLOR
from duckclust.plot.features import compute_correlations, extract_features
from duckclust.plot.sample import Sample, draw_sample
from duckclust.plot.tree_layout import TreeLayout
from duckclust.runtime.arrays import Array
from duckclust.runtime.errors import ClusterError
from duckclust.schema.options import Options

_MAX_TICK_LABELS = 60
_DEFAULT_SAMPLE_SIZES = {"data": 500, "correlations": 50_000}


@relations.translate_errors
def heatmap(
    rows: relations.Relation,
    of: str = "data",
    *,
    linkage: str = "complete",
    cluster: str | None = None,
    names: Names = None,
    noise: Any = None,
    sample: int | None = None,
    **common_arguments: Any,
) -> Figure:
    """Plot the features' values or correlations, with dendrograms of the rows and the columns."""
    of = validators.make_choice_validator(_DEFAULT_SAMPLE_SIZES)("of", of)
    sampled = draw_sample(rows, sample or _DEFAULT_SAMPLE_SIZES[of], cluster, names, common_arguments, noise=noise)
    is_one_hot = not Options.from_arguments(sampled.arguments).metric_traits.accepts_categories
    features = extract_features(sampled, expands_categories=is_one_hot)
    feature_names, matrix = [item.name for item in features], np.column_stack([item.values for item in features])
    row_labels: list[Any] = []
    if of == "data":
        row_tree, keys = _lay_out_tree(sampled.run_function("hclust_tree", linkage=linkage))
        matrix, title, color_arguments = _scale_for_display(sampled, matrix)
        column_tree, column_order = _cluster_columns(matrix, linkage, transpose=True)
        matrix, row_names = matrix[np.ix_(sampled.get_row_indices(keys), column_order)], sampled.get_item_names(keys)
        row_labels = sampled.get_labels(keys)
        notes = sampled.build_notes(row_labels)
    else:
        matrix = compute_correlations(matrix, matrix, sampled.get_weights())
        matrix = (matrix + matrix.T) / 2
        dissimilarities = (1 - np.nan_to_num(matrix)) * (1 - np.eye(len(features)))
        row_tree, column_order = column_tree, _ = _cluster_columns(dissimilarities, linkage, metric="precomputed")
        matrix, row_names = matrix[np.ix_(column_order, column_order)], [feature_names[j] for j in column_order]
        title, color_arguments = "correlation", {"cmap": DIVERGING_COLORMAP, "vmin": -1, "vmax": 1}
        notes = [sampled.sampling_note]

    figure = figures.create_figure(float(np.clip(5.5 + 0.1 * len(features), 7, 11)), 7.5)
    grid = figure.add_gridspec(3, 2, width_ratios=(1, 6), height_ratios=(1, 6, 0.15))
    ax = figure.add_subplot(grid[1, 1])
    color_arguments["cmap"] = colormaps[color_arguments["cmap"]].with_extremes(bad=NULL_COLOR)
    image = ax.imshow(matrix, aspect="auto", interpolation="nearest", **color_arguments)
    stem_notes = figures.set_tick_labels(ax.xaxis, [feature_names[j] for j in column_order], rotation=90)
    ax.yaxis.tick_right()
    ax.set_yticks([])
    if row_names and (len(row_names) <= _MAX_TICK_LABELS or of != "data"):
        figures.set_tick_labels(ax.yaxis, row_names, abbreviates=of != "data")
    top_axes, left_axes = figure.add_subplot(grid[0, 1]), figure.add_subplot(grid[1, 0])
    column_tree.draw(top_axes, horizontal=False)
    top_axes.set(xlim=ax.get_xlim(), ylim=(0, column_tree.height_limit))
    row_tree.draw(left_axes, horizontal=True)
    strip_edge = 0.0
    if row_labels and sampled.label_name:
        strip_edge, palette = -0.16 * row_tree.height_limit, sampled.palette
        strip_colors = to_rgba_array([palette[label].color for label in row_labels])[:, None]
        extent = (strip_edge, 0.1 * strip_edge, len(row_labels) - 0.5, -0.5)
        left_axes.imshow(strip_colors, aspect="auto", interpolation="nearest", extent=extent)
        figures.add_legend(figure, sampled.build_legend_entries(row_labels), sampled.label_name)
    left_axes.set(xlim=(row_tree.height_limit, strip_edge), ylim=ax.get_ylim())
    top_axes.set_axis_off()
    left_axes.set_axis_off()
    figure.colorbar(image, figure.add_subplot(grid[2, 1]), orientation="horizontal", label=title)
    figures.add_note(
        figure,
        f"Trees by {linkage} linkage.",
        *notes,
        f"One in {-(-len(features) // _MAX_TICK_LABELS)} of the {len(features):,} columns is named."
        * (len(features) > _MAX_TICK_LABELS),
        "Categories are drawn as codes." * any(item.is_nominal for item in features),
        "Grey cells have no value." * bool(np.isnan(matrix).any()),
        *stem_notes,
    )
    return figure


@relations.translate_errors
def distances(
    rows: relations.Relation,
    *,
    linkage: str = "average",
    cluster: str | None = None,
    names: Names = None,
    noise: Any = None,
    labels: relations.Relation | None = None,
    sample: int = 500,
    ax: Axes | None = None,
    **common_arguments: Any,
) -> Figure:
    """Plot the distance matrix, with the rows ordered by label and then by dendrogram position."""
    sampled = draw_sample(rows, sample, cluster, names, common_arguments, labels, noise)
    _, keys = _lay_out_tree(sampled.run_function("hclust_tree", linkage=linkage))
    rank = {level: i for i, level in enumerate(sampled.palette)}
    order = np.argsort([rank[label] for label in sampled.get_labels(keys)], kind="stable")
    keys = [keys[i] for i in order]
    row_labels, row_count = sampled.get_labels(keys), len(keys)
    pair_table = sampled.run_function("dist")
    key_array = pa.array(keys, pair_table["a"].type)
    a, b = (pc.index_in(pair_table[name], key_array).to_numpy() for name in "ab")
    matrix = np.zeros((row_count, row_count))
    matrix[a, b] = matrix[b, a] = relations.to_floats(pair_table["distance"])

    figure, ax = figures.prepare_axes(ax, 7.4 if sampled.label_name else 6.4, 6.4)
    # Distances concentrate in high dimensions, so a color scale from 0 would show one color.
    tail = 0.01 * (row_count > _MAX_TICK_LABELS)
    min_distance, max_distance = np.quantile(matrix[a, b], [tail, 1 - tail]).tolist()
    if not tail:  # Keep the closest pair distinct from the diagonal.
        min_distance = max(0, min_distance - (0.25 * (max_distance - min_distance) or min_distance))
    image = ax.imshow(matrix, "cividis", vmin=min_distance, vmax=max_distance, interpolation="nearest")
    strip_edge = -0.5
    if sampled.label_name:
        strip_edge, palette = -0.5 - 0.035 * row_count, sampled.palette
        strip_colors, strip_inner_edge = (
            to_rgba_array([palette[label].color for label in row_labels]),
            -0.5 - 0.008 * row_count,
        )
        ax.imshow(
            strip_colors[:, None], interpolation="nearest", extent=(strip_edge, strip_inner_edge, row_count - 0.5, -0.5)
        )
        ax.imshow(
            strip_colors[None], interpolation="nearest", extent=(-0.5, row_count - 0.5, strip_inner_edge, strip_edge)
        )
        figures.add_legend(ax, sampled.build_legend_entries(row_labels), sampled.label_name)
    ax.set(xlim=(strip_edge, row_count - 0.5), ylim=(row_count - 0.5, strip_edge), xticks=[], yticks=[])
    ax.spines[:].set_visible(False)
    stem_notes = []
    if row_count <= _MAX_TICK_LABELS and (item_names := sampled.get_item_names(keys)):
        figures.set_tick_labels(ax.xaxis, item_names, rotation=90)
        stem_notes = figures.set_tick_labels(ax.yaxis, item_names)
    title = f"{sampled.arguments.get('metric', 'euclidean')} distance"
    figure.colorbar(
        image,
        ax=ax,
        location="bottom",
        shrink=0.6,
        aspect=30,
        pad=0.03,
        label=title,
        extend="both" if tail else "min" if min_distance else "neither",
    )
    ordering = "by cluster, then " * bool(sampled.label_name)
    figures.add_note(ax, f"Ordered {ordering}by {linkage} linkage.", *sampled.build_notes(row_labels), *stem_notes)
    return figure


def _lay_out_tree(tree: pa.Table) -> tuple[TreeLayout, list[Any]]:
    """Return the untruncated layout of `tree` and its leaf ids from left to right."""
    layout = TreeLayout.from_table(tree, tree.num_rows)
    return layout, tree["id"].take(np.argsort(layout.leaf_tips)).to_pylist()


def _cluster_columns(matrix: Array, linkage: str, **arguments: Any) -> tuple[TreeLayout, list[int]]:
    if matrix.shape[1] < 2:
        raise ClusterError(f"a heatmap needs two columns or more, got {matrix.shape[1]}. Pass columns=[...].")
    names = [str(j) for j in range(matrix.shape[1])]
    arguments |= {"linkage": linkage, "columns": names, "scale": "none", "missing_values": []}
    means = np.ma.masked_invalid(matrix).mean(axis=0).filled(0)
    table = pa.table(list(np.where(np.isnan(matrix), means, matrix).T), names)
    tree = relations.run_query(f"FROM {relations.format_call('hclust_tree', 'matrix', None, arguments)}", matrix=table)
    layout, ids = _lay_out_tree(tree)
    return layout, [int(leaf_id) - isinstance(leaf_id, int) for leaf_id in ids]


def _scale_for_display(sampled: Sample, matrix: Array) -> tuple[Array, str, dict[str, Any]]:
    """Return the values to draw, the colorbar title and the color arguments of `imshow`."""
    options, masked = Options.from_arguments(sampled.arguments), np.ma.masked_invalid(matrix)
    if options.row_scale != "none":
        masked = masked - masked.mean(axis=1, keepdims=True)
    if options.row_scale == "zscore":
        masked = masked / masked.std(axis=1, ddof=1, keepdims=True)
    if options.resolve_scale(is_vector=False) == "none":
        title = "value" if options.row_scale == "none" else "value, scaled within its row"
        return np.ma.filled(masked, np.nan), title, {"cmap": "cividis"}
    weight = sampled.get_weights()
    centered = masked - np.ma.average(masked, 0, weight)
    std = np.sqrt(np.ma.filled(np.ma.average(centered**2, 0, weight), 0))
    z_scores = np.ma.filled(centered / np.where(std > 0, std, 1), np.nan)
    return z_scores, "SDs from the column's mean", {"cmap": DIVERGING_COLORMAP, "vmin": -3, "vmax": 3}
