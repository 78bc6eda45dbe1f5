"""Figure creation, notes, legends and tick labels."""

import io
import textwrap
from collections.abc import Sequence
from typing import Any, cast

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from duckclust.plot.colors import FOREGROUND_COLOR, NOISE_COLOR
from duckclust.plot.labels import abbreviate_stems, count_lines, escape_text, format_label, measure_width

# The typical size of 8-point text.
CHARACTER_INCHES = 0.062
LINE_INCHES = 0.135

_MAX_LEGEND_ENTRIES = 18


class NotebookFigure(Figure):
    """A figure that is not registered with pyplot, but still renders in a notebook."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def create_figure(width: float, height: float) -> Figure:
    return NotebookFigure(figsize=(width, height), layout="constrained")


def prepare_axes(ax: Axes | None, width: float, height: float) -> tuple[Figure, Axes]:
    ax = ax or create_figure(width, height).add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    return cast(Figure, ax.figure.figure), ax


def add_note(target: Axes | Figure, *sentences: str) -> None:
    """Write `sentences` above the plot, skipping empty ones. They are escaped here."""
    if isinstance(target, Axes) and isinstance(target.figure, NotebookFigure):
        target = target.figure  # Long tick labels can leave the axes much narrower than the figure.
    width_inches = target.bbox.width / target.figure.dpi if target.figure else 6
    line_length = max(30, int(width_inches * (12 if isinstance(target, Axes) else 15)))
    lines: list[str] = []
    for sentence in filter(None, sentences):  # Prefer line breaks between sentences.
        if lines and len(lines[-1]) + len(sentence) < line_length and not sentence.startswith("["):
            lines[-1] += " " + sentence
        else:
            lines += textwrap.wrap(sentence, line_length)
    text = escape_text("\n".join(lines))
    if isinstance(target, Axes):
        target.set_title(text, loc="left", fontsize=8, color=FOREGROUND_COLOR)
    elif text:
        target.suptitle(text, x=0.01, ha="left", fontsize=8, color=FOREGROUND_COLOR)
        grow_figure(target, height=LINE_INCHES * (len(lines) - 1))


def grow_figure(figure: Figure | None, width: float = 0, height: float = 0) -> None:
    """Add inches to a figure that duckclust created. A caller's figure keeps its size."""
    if isinstance(figure, NotebookFigure):
        figure.set_size_inches(figure.get_figwidth() + max(width, 0), figure.get_figheight() + max(height, 0))


def add_legend(
    target: Axes | Figure, entries: Sequence[tuple[str, str]], title: str, reserved_inches: float = 0
) -> None:
    """Add a legend to the right of the plot, with `reserved_inches` free below it. An entry is (raw text, color)."""
    if len(entries) > _MAX_LEGEND_ENTRIES:
        # Noise and the entry for NULL after it are always shown.
        stop = next((i for i, (_, fill_color) in enumerate(entries) if fill_color == NOISE_COLOR), len(entries))
        start = _MAX_LEGEND_ENTRIES - 1 - len(entries[stop:])
        entries = [*entries[:start], (f"and {stop - start:,} more", "none"), *entries[stop:]]
    if not entries:
        return
    location: dict[str, Any] = {"loc": "outside right center"}
    if isinstance(target, Axes):
        location = {"loc": "upper left", "bbox_to_anchor": (1.01, 1)}
    texts, title = [format_label(text) for text, _ in entries], format_label(title, 24)
    target.legend(
        [Patch(facecolor=fill_color) for _, fill_color in entries],
        texts,
        title=title,
        frameon=False,
        fontsize=8,
        title_fontsize=9,
        handlelength=1,
        alignment="left",
        **location,
    )
    figure = cast(Figure, target.get_figure(root=True))
    height = sum(LINE_INCHES * count_lines(text) + 0.05 for text in [title, *texts]) + reserved_inches + 1.1
    grow_figure(figure, CHARACTER_INCHES * (measure_width(texts) - 12), height - figure.get_figheight())


def set_tick_labels(
    axis: Any, names: Sequence[Any], max_ticks: int = 60, abbreviates: bool = True, **style: Any
) -> list[str]:
    """Label the ticks 0, 1, ... with `names`, at a stride that leaves at most `max_ticks`.

    The labels must be perpendicular to `axis`. Return the notes that explain abbreviated stems.
    """
    positions = range(0, len(names), -(-len(names) // max_ticks))
    labels, notes = [names[i] for i in positions], list[str]()
    if abbreviates:
        labels, notes = abbreviate_stems(labels)
    font_size, max_lines = 8 if len(positions) <= 30 else 6, min(max(28 // len(positions), 1), 6)
    for width in (28, 40, 56, 80, 120):  # Take the narrowest that truncates no label.
        texts = [format_label(label, width, max_lines) for label in labels]
        if texts == [format_label(label, width, max_lines + 1) for label in labels]:
            break
    axis.set_ticks(positions, texts, fontsize=font_size, **style)
    axis.set_tick_params(length=0)
    excess_inches = CHARACTER_INCHES * font_size / 8 * (measure_width(texts) - 16)
    grow_figure(axis.figure, *((0, excess_inches) if axis.axis_name == "x" else (excess_inches, 0)))
    return notes


def get_marker_style(point_count: int, scale: float = 1) -> dict[str, Any]:
    size = scale * min(max(7000 / max(point_count, 1), 8), 36)
    return {"s": size, "alpha": 0.85 if point_count <= 500 else 0.6, "linewidths": 0}


def format_number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e7 else f"{value:#.3g}".replace(".e", "e").rstrip(".")
