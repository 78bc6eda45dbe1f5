"""Bar plots with one bar per row, grouped by cluster: silhouette widths and memberships."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from duckclust.plot import cluster_names, colors, figures, labels, relations
from duckclust.plot.cluster_names import Names
from duckclust.runtime.arrays import Array
from duckclust.runtime.errors import ClusterError

_MAX_BARS = 1000  # With more rows, adjacent rows are averaged.


@relations.translate_errors
def silhouette(
    rows: relations.Relation,
    *,
    cluster: str = "cluster",
    names: Names = None,
    noise: Any = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot the result of `silhouette`: each cluster's widths in descending order."""
    column, codes, levels, names, weight, notes = _read_labeled_values(
        rows, "silhouette", cluster, names, "silhouette", noise
    )
    width, palette = relations.to_floats(column), colors.build_palette(levels, names)
    figure, ax = figures.prepare_axes(ax, 7, float(np.clip(2.5 + 0.3 * len(levels), 4.5, 10)))
    spacing, offset, ticks = weight.sum() * min(0.02, 0.3 / len(levels)), 0.0, {}
    for code, row_indices in _iterate_clusters(codes, width):
        edges, means = _compute_bars(width[row_indices, None], weight[row_indices], len(width))
        ax.stairs(means[:, 0], offset + edges, orientation="horizontal", fill=True, color=palette[levels[code]].color)
        mean = np.average(width[row_indices], weights=weight[row_indices])
        name = labels.format_label(palette[levels[code]].name, 36)
        ticks[offset + edges[-1] / 2] = f"{name} ({len(row_indices):,}): {mean:z.2f}"
        offset += edges[-1] + spacing
    overall_mean = float(np.average(width, weights=weight))
    ax.axvline(overall_mean, color=colors.FOREGROUND_COLOR, ls="--", lw=1)
    ax.set(xlim=(min(0, width.min() - 0.02), 1), ylim=(offset, -spacing), xlabel="silhouette width")
    ax.set_ylabel(f"{labels.format_label(cluster, 40)} (rows): mean width")
    figures.grow_figure(figure, figures.CHARACTER_INCHES * (labels.measure_width(list(ticks.values())) - 16))
    _set_spaced_ticks(ax.yaxis, ticks, offset / (ax.bbox.height / figure.dpi))
    if len(ax.get_yticks()) < len(ticks):  # Identify the clusters that are too small for a tick label.
        figures.add_legend(ax, [palette[label] for label in levels], cluster)
    figures.add_note(ax, f"Mean width {overall_mean:z.2f} (dashed).", *notes, colors.describe_repeated_colors(palette))
    return figure


@relations.translate_errors
def membership(rows: relations.Relation, *, names: Names = None, ax: Axes | None = None) -> Figure:
    """Plot the result of `fanny` or a mixture: each row's memberships, in descending order of the largest."""
    producer = "fanny, gmm or latent_class"
    column, codes, levels, names, weight, notes = _read_labeled_values(
        rows, "cluster_membership", "cluster", names, producer
    )
    memberships = relations.to_floats(column.combine_chunks().flatten()).reshape(len(codes), -1)
    clusters = range(1, memberships.shape[1] + 1)
    palette = colors.build_palette(clusters, names)
    figure, ax = figures.prepare_axes(ax, 8, 3.8)
    spacing, offset, ticks = weight.sum() * min(0.01, 0.2 / len(levels)), 0.0, {}
    for code, row_indices in _iterate_clusters(codes, memberships.max(axis=1)):
        edges, means = _compute_bars(memberships[row_indices], weight[row_indices], len(codes))
        baseline = np.zeros(len(means))
        # The assigned cluster is at the bottom.
        for cluster in sorted(clusters, key=lambda cluster: cluster != levels[code]):
            top = baseline + means[:, cluster - 1]
            ax.stairs(top, offset + edges, baseline=baseline, fill=True, color=palette[cluster].color, lw=0)
            baseline = top
        ticks[offset + edges[-1] / 2] = labels.format_label(names.get(levels[code], levels[code]), 16)
        offset += edges[-1] + spacing
    ax.set(xlim=(0, offset - spacing), ylim=(0, 1), ylabel="membership", xlabel="rows, by cluster")
    _set_spaced_ticks(ax.xaxis, ticks, offset / (0.9 * ax.bbox.width / figure.dpi))
    figures.add_legend(ax, [palette[cluster] for cluster in clusters], "cluster")
    figures.add_note(ax, *notes, colors.describe_repeated_colors(palette))
    return figure


def _read_labeled_values(
    rows: relations.Relation, value_column: str, cluster: str, names: Names, producer: str, noise: Any = None
) -> tuple[pa.ChunkedArray, Array, list[Any], dict[Any, str], Array, list[str]]:
    """Return the values, label codes, levels, names, weights and notes of the rows with a value, cluster and weight."""
    schema = relations.read_schema(rows, [value_column], producer)
    columns = [schema.get_field(name, "cluster").name for name in (value_column, cluster)]
    arguments, stream = relations.read_fit(rows, schema, {"columns": []})
    if weight_column := arguments.get("weights"):
        columns.append(schema.get_field(weight_column, "weights").name)
    name_columns = cluster_names.find_name_columns(schema, cluster)
    table, settings_texts = relations.collect_columns(stream, schema, columns + name_columns)
    pairs = cluster_names.list_name_pairs(table.select([len(columns), len(columns) + 1])) if name_columns else []
    names = cluster_names.resolve_names(pairs, names)
    codes, sorted_levels = relations.encode_labels(table[1])
    if noise is None:
        noise = cluster_names.find_noise_label(settings_texts, cluster, names)
    noise_count = int((codes == sorted_levels.index(noise)).sum()) if noise in sorted_levels else 0
    levels = colors.list_clusters(colors.build_palette((level for level in sorted_levels if level != noise), names))
    display_indices = {level: index for index, level in enumerate(levels)}
    codes = np.array([*(display_indices.get(level, -1) for level in sorted_levels), -1])[codes]
    weight = relations.to_floats(table[2]) if weight_column else np.ones(table.num_rows)
    keep_mask = table[0].is_valid().to_numpy() & (codes >= 0) & (weight > 0)
    row_count = int(keep_mask.sum())
    if not row_count:
        raise ClusterError(f"no row has a {value_column}. Pass a fit with two clusters or more.")
    omitted_count = len(keep_mask) - row_count - noise_count
    notes = [
        f"All {row_count:,} rows, averaged in about {_MAX_BARS:,} bars." * (row_count > _MAX_BARS),
        f"Weighted by {weight_column}." * bool(weight_column),
        f"Noise rows left out: {noise_count:,}." * bool(noise_count),
        f"Rows left out for lack of a value or weight: {omitted_count:,}." * bool(omitted_count),
    ]
    return table[0].filter(keep_mask), codes[keep_mask], levels, names, weight[keep_mask], notes


def _iterate_clusters(codes: Array, sort_key: Array) -> Iterator[tuple[int, Array]]:
    """Yield each cluster's code and row indices, in descending order of `sort_key`."""
    order = np.lexsort((-sort_key, codes))
    for row_indices in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
        yield int(codes[row_indices[0]]), row_indices


def _compute_bars(values: Array, weight: Array, total_rows: int) -> tuple[Array, Array]:
    """Return the edges and weighted means of bins of consecutive rows. A bin's width is its total weight."""
    bar_count = min(len(values), max(20, _MAX_BARS * len(values) // total_rows))
    starts = np.arange(bar_count) * len(values) // bar_count
    bar_weights = np.add.reduceat(weight, starts)
    means = np.add.reduceat(values * weight[:, None], starts) / bar_weights[:, None]
    return np.append(0, bar_weights.cumsum()), means


def _set_spaced_ticks(axis: Any, ticks: dict[float, str], units_per_inch: float) -> None:
    """Set the subset of `ticks` whose labels do not overlap."""
    positions, previous_end = [], -np.inf
    for position, text in ticks.items():
        inches = figures.LINE_INCHES * labels.count_lines(text)
        if axis.axis_name == "x":
            inches = figures.CHARACTER_INCHES * (labels.measure_width([text]) + 1)
        if position - inches * units_per_inch / 2 >= previous_end:
            positions.append(position)
            previous_end = position + inches * units_per_inch / 2
    axis.set_ticks(positions, [ticks[position] for position in positions], fontsize=8)
    axis.set_tick_params(length=0)
