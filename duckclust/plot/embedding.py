"""The two-dimensional map, by classical scaling."""

from collections import Counter
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.lines import Line2D

from duckclust.functions.framework import validators
from duckclust.plot import colors, figures, relations
from duckclust.plot.annotations import LabelLayout
from duckclust.plot.axis_statistics import describe_axes
from duckclust.plot.cluster_names import Names
from duckclust.plot.labels import (
    abbreviate_stems,
    count_lines,
    escape_text,
    format_label,
    normalize_text,
    split_stems,
    wrap_text,
)
from duckclust.plot.sample import Sample, draw_sample
from duckclust.runtime.arrays import Array

_MAX_ANNOTATIONS = 60
_MAX_TOTAL_NAME_LENGTH = 200  # More text would hide the points, so only the legend names the clusters.
_MAX_DISCRETE_POSITIONS = 20
_MAX_MARKER_AREA = 520  # In square points.
_MAX_INLINE_LENGTH = 24  # With a longer name, points or arrows are numbered and a key lists the names.
_SIZE_KEY_INCHES = 1.3
_ARROW_COLOR = "#333333"


@relations.translate_errors
def clusters(
    rows: relations.Relation,
    *,
    cluster: str | None = None,
    names: Names = None,
    noise: Any = None,
    labels: relations.Relation | None = None,
    loadings: int = 6,
    sample: int = 3000,
    ax: Axes | None = None,
    **common_arguments: Any,
) -> Figure:
    """Plot the rows by classical scaling, colored by their labels, with arrows for at most `loadings` features."""
    loadings = validators.make_integer_validator(0, 26)("loadings", loadings)
    sampled = draw_sample(rows, sample, cluster, names, common_arguments, labels, noise)
    is_transposed = bool(sampled.arguments.get("transpose"))
    embedding = sampled.run_function("mds", "mds1, mds2" + ", id" * is_transposed)
    coordinates = np.column_stack([relations.to_floats(embedding[0]), relations.to_floats(embedding[1])])
    keys = list(range(1, len(coordinates) + 1))
    if sampled.has_named_items:
        keys = embedding["id"].to_pylist() if is_transposed else sampled.get_column_values(sampled.arguments["id"])
    weights = np.ones(len(keys)) if is_transposed else np.nan_to_num(sampled.get_weights())
    fractions, arrows = describe_axes(sampled, coordinates, weights, keys, loadings)
    drawn_indices = np.flatnonzero(np.isfinite(coordinates).all(axis=1))
    coordinates, keys = coordinates[drawn_indices], [keys[i] for i in drawn_indices]
    point_labels = sampled.get_labels(keys)

    figure, ax = figures.prepare_axes(ax, 7.4, 5)
    has_size_key, radii = _draw_points(ax, sampled, coordinates, point_labels)
    figures.add_legend(
        ax, sampled.build_legend_entries(point_labels), sampled.label_name, _SIZE_KEY_INCHES * has_size_key
    )
    layout, key_lines = LabelLayout(ax), list[str]()
    if len(coordinates) <= _MAX_ANNOTATIONS and (sampled.has_named_items or sampled.arguments.get("id")):
        item_names = sampled.get_item_names(keys) or []
        texts, key_lines = _choose_label_texts(item_names, [str(i + 1) for i in range(len(item_names))])
        for text, position, radius in zip(texts, coordinates, radii, strict=True):
            layout.add_label(text, position, 7, np.pi / 2, radius)
    else:
        _label_clusters(layout, sampled.palette, coordinates, point_labels, radii)
    key_lines += _draw_arrows(ax, layout, arrows, coordinates)
    ax.margins(0.1)
    ax.set_aspect("equal", adjustable="datalim")
    ax.tick_params(labelsize=8)
    for index, (axis, fraction) in enumerate(zip((ax.xaxis, ax.yaxis), fractions, strict=True), 1):
        axis.set_label_text(f"Axis {index} ({fraction:.0%} of the variance)", fontsize=9)
    _add_key(ax, key_lines)
    figures.add_note(
        ax,
        f"Classical scaling of {sampled.arguments.get('metric', 'euclidean')} distances.",
        "Arrows: the main correlations with the axes." * bool(arrows),
        *sampled.build_notes(point_labels),
    )
    return figure


def _index_positions(coordinates: Array) -> tuple[Array, Array, Array]:
    """Return each distinct position's first row, each row's position index, and each position's row count."""
    x, y = np.rint(coordinates / (1e-6 * np.abs(coordinates).max(initial=0) or 1)).T
    return np.unique(x + 1j * y, return_index=True, return_inverse=True, return_counts=True)[1:]


def _draw_points(ax: Axes, sampled: Sample, coordinates: Array, point_labels: list[Any]) -> tuple[bool, Array]:
    """Draw a disc per position, whose area shows its row count, with a ring per cluster.

    Return whether there is a size key, and the radius in points of each row's disc.
    """
    first_rows, point_indices, totals = _index_positions(coordinates)
    style, max_count = figures.get_marker_style(len(totals)), int(totals.max(initial=1))
    unit_area = style.pop("s")
    area_per_row = min(unit_area, (_MAX_MARKER_AREA - unit_area) / max(max_count - 1, 1))

    def compute_areas(counts: Any) -> Array:
        return unit_area + area_per_row * (np.asarray(counts) - 1)

    # Discs of only noise are drawn first, then large ones. Equal ones are shuffled, so that no cluster is drawn last.
    is_noise = {label: style.is_noise for label, style in sampled.palette.items()}
    is_foreground = np.bincount(point_indices, [not is_noise[label] for label in point_labels]) > 0
    disc_keys = list(zip(is_foreground, -totals, np.random.default_rng(0).random(len(totals)), strict=True))
    rings = sorted(
        Counter(zip(point_indices.tolist(), point_labels, strict=True)).items(),
        key=lambda ring: (*disc_keys[ring[0][0]], not is_noise[ring[0][1]], -ring[1]),
    )
    remaining_counts, areas, total_areas = totals.copy(), [], compute_areas(totals)
    for (point, _), count in rings:
        areas.append(total_areas[point] * remaining_counts[point] / totals[point])
        remaining_counts[point] -= count
    ring_colors = [sampled.palette[label].color for (_, label), _ in rings]
    if len(rings) > len(totals):
        style["alpha"] = 1  # Translucent rings would blend their colors.
    if max_count > 1:
        style |= {"linewidths": 0.3, "edgecolors": "white"}
    x, y = coordinates[first_rows[[point for (point, _), _ in rings]]].T
    ax.scatter(x, y, areas, ring_colors if sampled.label_name else colors.FOREGROUND_COLOR, **style)
    if max_count > 1:
        counts = sorted({1, max(1, int(float(f"{max_count / 4:.1g}"))), max_count})
        noun = "columns" if sampled.arguments.get("transpose") else "sampled rows" if sampled.sampling_note else "rows"
        _add_size_key(ax, counts, compute_areas(counts), f"{noun} at\none point")
    return max_count > 1, np.sqrt(total_areas)[point_indices] / 2


def _add_size_key(ax: Axes, counts: list[int], areas: Array, title: str) -> None:
    diameters = np.sqrt(areas)
    key = Legend(
        ax,
        [Line2D([], [], ls="", marker="o", markersize=size, color=colors.NULL_COLOR, mew=0) for size in diameters],
        [f"{count:,}" for count in counts],
        title=title,
        loc="lower left",
        bbox_to_anchor=(1.01, 0),
        frameon=False,
        fontsize=8,
        title_fontsize=9,
        alignment="left",
        labelspacing=max(0.5, diameters[-1] / 16),
        handlelength=max(1, diameters[-1] / 8),
    )
    ax.add_artist(key).set_clip_on(False)


def _label_clusters(
    layout: LabelLayout, palette: colors.Palette, coordinates: Array, point_labels: list[Any], radii: Array
) -> None:
    """Label each cluster at its median. If it has few distinct positions, label it beside the most frequent one."""
    levels = [level for level in colors.sort_labels(point_labels) if not palette[level].is_noise]
    if len(levels) > _MAX_ANNOTATIONS or sum(len(palette[level].name) for level in levels) > _MAX_TOTAL_NAME_LENGTH:
        return
    font_size = 10 if all(len(palette[level].name) <= 12 for level in levels) else 8.5
    point_indices = _index_positions(coordinates)[1]
    for level in levels:
        indices = np.flatnonzero([label == level for label in point_labels])
        _, first_rows, counts = np.unique(point_indices[indices], return_index=True, return_counts=True)
        text = format_label(palette[level].name, 20)
        if len(counts) <= _MAX_DISCRETE_POSITIONS:
            row = indices[first_rows[counts.argmax()]]
            layout.add_label(text, coordinates[row], font_size, np.pi / 2, radii[row], weight="bold")
        else:
            layout.add_label(text, np.median(coordinates[indices], axis=0), font_size, None, weight="bold")


def _draw_arrows(ax: Axes, layout: LabelLayout, arrows: dict[str, Array], coordinates: Array) -> list[str]:
    """Draw the loadings from the origin, on one scale that fits the points' extent. Return the lines of their key."""
    if not arrows:
        return []
    vectors = np.array(list(arrows.values()))
    extents = np.abs(coordinates).max(axis=0)
    tips = (
        vectors
        * 0.85
        * (np.maximum(extents, 0.4 * extents.max()) / np.maximum(np.abs(vectors).max(axis=0), 1e-9)).min()
    )
    texts, key_lines = _choose_label_texts(list(arrows), [chr(ord("a") + i) for i in range(len(arrows))])
    properties = {"arrowstyle": "-|>", "color": _ARROW_COLOR, "lw": 0.7, "alpha": 0.75, "shrinkA": 0, "shrinkB": 0}
    for text, tip in zip(texts, tips, strict=True):
        ax.annotate("", tuple(tip), (0, 0), arrowprops=properties, fontsize=8, in_layout=False)
        layout.add_label(text, tip, 8, np.arctan2(tip[1], tip[0]), color=_ARROW_COLOR, style="italic")
    ax.update_datalim(tips)
    return key_lines


def _choose_label_texts(names: list[Any], tags: list[str]) -> tuple[list[str], list[str]]:
    """Return the texts to draw on the map and the lines of their key: short names and no key, or else `tags`."""
    texts, stem_notes = abbreviate_stems(names, _MAX_INLINE_LENGTH)
    if all(len(text) <= _MAX_INLINE_LENGTH for text in texts):
        return list(map(escape_text, texts)), stem_notes
    lines_by_stem: dict[str, list[str]] = {"": []}
    for tag, (stem, item) in zip(tags, split_stems(list(map(normalize_text, names))), strict=True):
        lines_by_stem.setdefault(stem, [stem]).append(f"{tag}: {item}")
    return tags, [line for lines in lines_by_stem.values() for line in lines]


def _add_key(ax: Axes, lines: list[str]) -> None:
    if not lines:
        return
    width = int(0.9 * min(ax.bbox.width / ax.figure.dpi, 6) / figures.CHARACTER_INCHES)
    text = escape_text("\n".join(wrap_text(line, max(width, 24)) for line in lines))
    ax.annotate(
        text,
        (0, 0),
        (0, -6),
        xycoords=("axes fraction", ax.xaxis.label),
        textcoords="offset points",
        va="top",
        fontsize=8,
        color=_ARROW_COLOR,
    )
    figures.grow_figure(ax.get_figure(root=True), height=figures.LINE_INCHES * count_lines(text) + 0.1)
