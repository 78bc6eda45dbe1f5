"""Point labels that move to avoid each other."""

from typing import Any, override

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.collections import LineCollection
from matplotlib.patheffects import withStroke
from matplotlib.text import Annotation
from matplotlib.transforms import IdentityTransform

from duckclust.plot.colors import FOREGROUND_COLOR
from duckclust.runtime.arrays import Array

_GAPS = np.array([2.5, 7, 13, 20, 30, 42, 58, 80])  # From a point to the edge of its label, in points.
_ANGLES = np.radians([0, *(sign * angle for angle in range(30, 180, 30) for sign in (1, -1)), 180])
_MIN_LEADER_LENGTH = 6  # In points.
_PADDING = 1.5  # In points.


class LabelLayout(Artist):
    """Positions labels greedily, in the order added. It runs at draw time, when the size of the axes is final."""

    def __init__(self, ax: Axes) -> None:
        super().__init__()
        self._ax = ax
        self._labels: list[tuple[Annotation, float | None, float]] = []
        self.set(zorder=3.5, in_layout=False)  # Before the labels, which have zorder 4.
        ax.add_artist(self)

    def add_label(
        self, text: str, position: Array, font_size: float, angle: float | None, radius: float = 0, **style: Any
    ) -> None:
        """Prefer the direction `angle` (radians), `radius` points from `position`. With None, prefer no offset."""
        annotation = self._ax.annotate(
            text,
            tuple(position),
            (0, 0),
            textcoords="offset points",
            ha="center",
            va="center",
            fontsize=font_size,
            path_effects=[withStroke(linewidth=0.35 * font_size, foreground="white")],
            zorder=4,
            in_layout=False,
            **style,
        )
        self._labels.append((annotation, angle, radius))

    @override
    def draw(self, renderer: RendererBase) -> None:
        pixels_per_point = self._ax.figure.dpi / 72
        bounds = self._ax.bbox.get_points() / pixels_per_point
        # No label may cover the point of another.
        obstacles = [(*label.xy, radius + _PADDING) for label, angle, radius in self._labels if angle is not None]
        positions, radii = np.split(np.reshape(obstacles, (-1, 3)), [2], axis=1)
        positions = self._ax.transData.transform(positions) / pixels_per_point
        lower_corners, upper_corners, leaders = positions - radii, positions + radii, []
        for annotation, angle, radius in self._labels:
            anchor = self._ax.transData.transform(annotation.xy) / pixels_per_point
            half_size = np.array(annotation.get_window_extent(renderer).size) / pixels_per_point / 2 + _PADDING
            centers = anchor + _list_offsets(half_size, angle, radius)
            lower, upper = centers - half_size, centers + half_size
            overlaps = _intersect_areas(lower[:, None], upper[:, None], lower_corners, upper_corners).sum(axis=1)
            outside_areas = 4 * half_size.prod() - _intersect_areas(lower, upper, *bounds)
            best = (overlaps + 4 * outside_areas).round(3).argmin()  # The first candidate that is free, if any is.
            annotation.set_position(tuple(centers[best] - anchor))
            lower_corners, upper_corners = (
                np.vstack([lower_corners, lower[best]]),
                np.vstack([upper_corners, upper[best]]),
            )
            nearest_point = np.clip(anchor, lower[best], upper[best])
            if np.linalg.norm(nearest_point - anchor) > radius + _MIN_LEADER_LENGTH:
                leaders.append(np.array([anchor, nearest_point]) * pixels_per_point)
        lines = LineCollection(leaders, colors=FOREGROUND_COLOR, linewidths=0.4, transform=IdentityTransform())
        lines.set_figure(self._ax.figure)
        lines.draw(renderer)


def _list_offsets(half_size: Array, angle: float | None, radius: float) -> Array:
    """Return float64[candidate, 2]: offsets of a label's center from its point, in order of preference."""
    angles = _ANGLES + (np.pi / 2 if angle is None else angle)
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    edge_distances = (half_size / np.maximum(np.abs(directions), 1e-9)).min(axis=1)
    offsets = (edge_distances + radius + _GAPS[:, None])[:, :, None] * directions
    costs = _GAPS[:, None] + 8 * np.abs(_ANGLES)
    offsets = offsets.reshape(-1, 2)[costs.ravel().argsort(kind="stable")]
    return np.vstack([[0, 0], offsets]) if angle is None else offsets


def _intersect_areas(lower: Array, upper: Array, other_lower: Array, other_upper: Array) -> Array:
    return np.maximum(np.minimum(upper, other_upper) - np.maximum(lower, other_lower), 0).prod(axis=-1)
