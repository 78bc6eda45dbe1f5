"""The cluster profile as an annotated heatmap."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from duckclust.plot import colors, figures, labels, relations
from duckclust.plot.cluster_names import Names
from duckclust.plot.profile_table import read_profile

_MAX_ANNOTATED_CLUSTERS = 14  # With more clusters, the cells are too narrow for text.
_MAX_NAMED_CLUSTERS = 40
_STRIP_HEIGHT = 0.6  # In lines of text.


@relations.translate_errors
def profile(
    result: relations.Relation,
    *,
    names: Names = None,
    max_variables: int = 30,
    scale_levels: bool = False,
    ax: Axes | None = None,
) -> Figure:
    """Plot the result of `cluster_profile`. Each cell shows the mean or share and is colored by its z-score.

    An ordered scale shows its mean, and with `scale_levels` the share of each level too.
    """
    table = read_profile(result, names, max_variables, scale_levels)
    axis, styles = table.axis, [table.palette[label] for label in colors.list_clusters(table.palette)]
    is_annotated = len(styles) <= _MAX_ANNOTATED_CLUSTERS
    stride = -(-len(styles) // _MAX_NAMED_CLUSTERS)
    longest_word = max(len(word) for style in styles for word in style.name.split() or [""])
    name_width = min(max(longest_word, 12), 18) if is_annotated else 40
    headers = [labels.format_label(style.name, name_width, 12 if is_annotated else 1) for style in styles[::stride]]
    is_rotated = not is_annotated and labels.measure_width(headers) > 2
    header_inches = figures.CHARACTER_INCHES * labels.measure_width(headers)
    column_inches = max(0.62, 1.1 * header_inches + 0.1) if is_annotated else 0.25
    figure, ax = figures.prepare_axes(
        ax,
        max(5.5, axis.width_inches + column_inches * len(headers) + 1.2),
        axis.height_inches
        + (header_inches if is_rotated else figures.LINE_INCHES * max(map(labels.count_lines, headers)))
        + 0.7,
    )

    max_abs_z = np.abs(np.nan_to_num(table.z)).max()
    color_limit = float(np.clip(max_abs_z, 0.5, 2))  # The lower bound keeps small differences pale.
    colormap = colormaps[colors.DIVERGING_COLORMAP].with_extremes(bad=(0, 0, 0, 0))
    # The odd rows of the mesh are the transparent gaps that headings leave.
    mesh_values = np.full((2 * len(table.z) - 1, len(styles)), np.nan)
    mesh_values[::2] = table.z
    y_edges = np.column_stack([axis.centers - axis.heights / 2, axis.centers + axis.heights / 2]).ravel()
    x_edges = np.arange(len(styles) + 1) - 0.5
    mesh = ax.pcolormesh(x_edges, y_edges, mesh_values, cmap=colormap, vmin=-color_limit, vmax=color_limit)
    for i, j in np.ndindex(table.z.shape) if is_annotated else []:
        text_color = "white" if abs(table.z[i, j]) > 0.6 * color_limit else "black"
        text, y = table.format_cell(i, j), float(axis.centers[i])
        ax.text(j, y, text, ha="center", va="center", fontsize=8, color=text_color, in_layout=False)
    ax.bar(range(len(styles)), _STRIP_HEIGHT, 0.94, -_STRIP_HEIGHT - 0.3, color=[style.color for style in styles])
    axis.draw(ax)
    ax.set(xlim=(x_edges[0], x_edges[-1]), ylim=(axis.length, -_STRIP_HEIGHT - 0.3))
    ax.xaxis.tick_top()
    ax.set_xticks(range(0, len(styles), stride), headers, fontsize=8, rotation=90 * is_rotated)
    ax.tick_params("x", length=0)
    ax.spines[:].set_visible(False)
    colorbar = figure.colorbar(
        mesh,
        ax=ax,
        shrink=min(1, 3 / axis.height_inches),
        aspect=25,
        pad=0.03,
        extend="both" if max_abs_z > color_limit else "neither",
    )
    colorbar.set_label("SDs from the total", fontsize=8)
    colorbar.ax.tick_params(labelsize=8)
    figures.add_note(
        ax,
        "Each cluster's means and shares, in the columns' own units." * is_annotated,
        *table.notes,
        table.small_base_note * is_annotated,
    )
    return figure
