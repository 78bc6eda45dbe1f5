"""The scatter plot matrix."""

import itertools
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from duckclust.functions.framework import validators
from duckclust.plot import figures, labels, relations
from duckclust.plot.cluster_names import Names
from duckclust.plot.colors import FOREGROUND_COLOR, NOISE_COLOR
from duckclust.plot.features import Feature, extract_features
from duckclust.plot.sample import draw_sample
from duckclust.runtime.arrays import Array
from duckclust.runtime.errors import ClusterError

_TITLE_WIDTH = 22


@relations.translate_errors
def pairs(
    rows: relations.Relation,
    *,
    cluster: str | None = None,
    names: Names = None,
    noise: Any = None,
    sample: int = 2000,
    max_columns: int = 6,
    **common_arguments: Any,
) -> Figure:
    """Plot each pair of features in their original units, with histograms on the diagonal."""
    max_columns = validators.make_integer_validator(1)("max_columns", max_columns)
    sampled = draw_sample(rows, sample, cluster, names, common_arguments, noise=noise)
    features = extract_features(sampled, expands_categories=False)
    matrix = np.column_stack([feature.values for feature in features])
    keep_mask: Array = np.asarray(~np.isnan(matrix).all(axis=1))
    if not keep_mask.any():
        raise ClusterError("the columns hold no values. Name others with columns=[...].")
    point_labels = [label for label, keep in zip(sampled.get_labels(), keep_mask, strict=True) if keep]
    matrix, weight = matrix[keep_mask], sampled.get_weights()[keep_mask]
    cluster_masks = {
        level: np.array([label == level for label in point_labels]) for level in dict.fromkeys(point_labels)
    }
    notes = sampled.build_notes(point_labels)
    if len(features) > max_columns:
        variance_fractions = np.array([_compute_between_fraction(column, cluster_masks) for column in matrix.T])
        column_indices = np.sort(np.argsort(-variance_fractions, kind="stable")[:max_columns])
        criterion = "that differ most between clusters" if len(cluster_masks) > 1 else "that come first"
        notes.append(f"The {max_columns} of {len(features):,} columns {criterion}.")
        features, matrix = [features[j] for j in column_indices], matrix[:, column_indices]

    rng = np.random.default_rng(0)
    steps = np.array([_detect_scale_step(column) for column in matrix.T])
    notes.append("Whole-number scales are jittered." * bool(steps.any()))
    order = rng.permutation(len(matrix))
    order = order[np.argsort([not sampled.palette[point_labels[i]].is_noise for i in order], kind="stable")]
    points = (matrix + steps * rng.uniform(-0.3, 0.3, matrix.shape))[order]
    palette = {
        label: style.color if sampled.label_name else FOREGROUND_COLOR for label, style in sampled.palette.items()
    }
    item_colors = [palette[point_labels[i]] for i in order]
    titles, stem_notes = labels.abbreviate_stems([feature.name for feature in features], _TITLE_WIDTH)
    features = [feature._replace(name=title) for feature, title in zip(features, titles, strict=True)]
    title_lines = max(labels.count_lines(labels.wrap_text(title, _TITLE_WIDTH)) for title in titles)
    has_text_ticks = any(feature.value_labels for feature in features)
    column_count = len(features)
    side_inches = max(4.0, 1.45 * column_count + 0.7 + figures.LINE_INCHES * title_lines + 0.9 * has_text_ticks)
    figure = figures.create_figure(side_inches + 1.2 * bool(sampled.label_name), side_inches)
    grid = figure.add_gridspec(column_count, column_count)
    for j, i in itertools.combinations_with_replacement(range(column_count), 2):
        ax = figure.add_subplot(grid[i, j])
        ax.spines[["top", "right"]].set_visible(False)
        if i == j:
            _draw_histograms(ax, matrix[:, j], steps[j], weight, cluster_masks, palette)
        else:
            ax.scatter(points[:, j], points[:, i], c=item_colors, **figures.get_marker_style(len(points), 0.3))
            _format_axis(ax.yaxis, features[i], j == 0)
        ax.set_xlim(_compute_axis_limits(matrix[:, j], steps[j]))
        _format_axis(ax.xaxis, features[j], i == column_count - 1)
    figure.align_labels()
    figures.add_legend(figure, sampled.build_legend_entries(point_labels), sampled.label_name)
    figures.add_note(figure, *notes, *stem_notes)
    return figure


def _compute_between_fraction(column: Array, cluster_masks: dict[Any, Array]) -> float:
    """Return the fraction of the variance of `column` that is between clusters."""
    observed_mask = ~np.isnan(column)
    if len(cluster_masks) < 2 or not observed_mask.any() or not np.ptp(column[observed_mask]):
        return 0.0
    centered = np.where(observed_mask, column - column[observed_mask].mean(), 0)
    between_squares = sum(
        centered[member_mask].sum() ** 2 / max(observed_mask[member_mask].sum(), 1)
        for member_mask in cluster_masks.values()
    )
    return float(between_squares / (centered**2).sum())


def _detect_scale_step(column: Array) -> float:
    """Return 1 for integers with a range of at most 20, whose points need jitter, else 0."""
    observed = column[~np.isnan(column)]
    return float(len(observed) > 0 and np.ptp(observed) <= 20 and (observed == np.rint(observed)).all())


def _compute_axis_limits(column: Array, step: float) -> tuple[float, float]:
    observed = column[~np.isnan(column)]
    min_value, max_value = (observed.min(), observed.max()) if len(observed) else (0, 1)
    margin = 0.6 * step or 0.05 * (max_value - min_value) or 0.5
    return min_value - margin, max_value + margin


def _draw_histograms(
    ax: Axes, column: Array, step: float, weight: Array, cluster_masks: dict[Any, Array], palette: dict[Any, str]
) -> None:
    min_value, max_value = _compute_axis_limits(column, step)
    edges = np.arange(min_value + 0.1, max_value) if step else np.linspace(min_value, max_value, 21)
    for level, member_mask in cluster_masks.items():
        keep_mask = member_mask & ~np.isnan(column)
        heights, _ = np.histogram(column[keep_mask], edges, weights=weight[keep_mask])
        ax.stairs(heights, edges, color=palette[level], linewidth=1.2, zorder=int(palette[level] != NOISE_COLOR))
    ax.set_yticks([])
    ax.spines["left"].set_visible(False)


def _format_axis(axis: Any, feature: Feature, show_labels: bool) -> None:
    if 0 < len(feature.value_labels) <= 8:
        rotation = 90 * (axis.axis_name == "x")
        ticks = sorted(feature.value_labels)
        tick_size = (18, 3) if len(ticks) <= 3 else (20, 2) if len(ticks) <= 5 else (32, 1)  # Width and lines.
        axis.set_ticks(ticks, [labels.format_label(feature.value_labels[tick], *tick_size) for tick in ticks])
        axis.set_tick_params(labelrotation=rotation)
    else:
        axis.set_major_locator(MaxNLocator(4, integer=True))
    axis.set_tick_params(labelsize=7, label1On=show_labels)
    if show_labels:
        axis.set_label_text(labels.format_label(feature.name, _TITLE_WIDTH), fontsize=8)
