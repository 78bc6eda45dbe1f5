"""The color and display name of each cluster, which are the same in every figure."""

import itertools
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any, NamedTuple

# Okabe and Ito's colour-blind-safe set, then five of Paul Tol's muted one.
CLUSTER_COLORS = (
    "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000",
    "#882255", "#999933", "#332288", "#44AA99", "#AA4499",
)  # fmt: skip
# Known classes use colors that differ from those of the first clusters.
CLASS_COLORS = ("#332288", "#DDCC77", "#882255", "#88CCEE", "#117733", "#CC6677", "#999933", "#44AA99")
NULL_COLOR = "#BBBBBB"
NOISE_COLOR = "#A6A6A6"
NOISE_NAME = "Noise"
_NULL_BESIDE_NOISE_COLOR = "#E3D3AE"  # Two grays would look alike as translucent points.
FOREGROUND_COLOR = "#555555"
DIVERGING_COLORMAP = "RdBu_r"


class ClusterStyle(NamedTuple):
    name: str  # Not yet wrapped or escaped.
    color: str

    @property
    def is_noise(self) -> bool:
        return self.color == NOISE_COLOR


type Palette = dict[Any, ClusterStyle]  # By label, in display order. Any noise follows the clusters, and None is last.


def color(cluster: int | None) -> str:
    """Return the color of a cluster number, or gray for None."""
    return NULL_COLOR if cluster is None else CLUSTER_COLORS[(cluster - 1) % len(CLUSTER_COLORS)]


def sort_labels(labels: Iterable[Any]) -> list[Any]:
    """Return the distinct labels in order, without NULL."""
    return sorted({label for label in labels if label is not None})


def build_palette(labels: Iterable[Any], names: Mapping[Any, str] | None = None, noise_label: Any = None) -> Palette:
    """Assign each label its display name, color and position. `labels` may be the keys of `names` or its values.

    An integer is colored by value, so that filtering does not recolor it, and a name by its integer key.
    Other labels take the unused colors in sorted order.
    """
    levels, names = sort_labels(labels), names or {}
    noise_levels = [level for level in levels if level == noise_label]
    levels = [level for level in levels if level != noise_label]
    numbered_names = sorted(((int(key), name) for key, name in names.items() if _is_integer(key)), reverse=True)
    numbers: dict[Any, int] = {name: number for number, name in numbered_names}  # A shared name takes the lowest.
    if all(map(_is_integer, levels)):
        numbers = {level: int(level) for level in levels}
    used_numbers = set(numbers.values())
    unused_numbers = (number for number in itertools.count(1) if number not in used_numbers)
    numbers |= {level: next(unused_numbers) for level in levels if level not in numbers}
    levels.sort(key=numbers.__getitem__)
    palette = {level: ClusterStyle(str(names.get(level, level)), color(numbers[level])) for level in levels}
    palette |= {level: ClusterStyle(str(names.get(level, NOISE_NAME)), NOISE_COLOR) for level in noise_levels}
    return palette | {None: ClusterStyle("NULL", _NULL_BESIDE_NOISE_COLOR if noise_levels else NULL_COLOR)}


def list_clusters(palette: Palette) -> list[Any]:
    """Return the labels in display order, with any noise and without NULL."""
    return list(palette)[:-1]


def describe_repeated_colors(palette: Palette) -> str:
    """Return a note if two clusters have the same color, else an empty string."""
    return "Colours repeat." if len({style.color for style in palette.values()}) < len(palette) else ""


def _is_integer(label: Any) -> bool:
    return isinstance(label, Real) and float(label).is_integer()
