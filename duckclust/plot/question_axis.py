"""A vertical axis of questions and levels, with wrapped labels under shared headings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import override

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase

from duckclust.plot import labels
from duckclust.plot.figures import CHARACTER_INCHES, LINE_INCHES, NotebookFigure
from duckclust.runtime.arrays import Array

_FONT_SIZE = 8
_LABEL_WIDTH = 46
_HEADING_WIDTH = 42  # Bold text is wider.
_MAX_INLINE_QUESTION_LENGTH = 24  # A longer question is a heading above its levels.
_ROW_PADDING = 0.6
_GROUP_SPACING = 0.5


@dataclass
class QuestionAxis:
    """Positions are in lines of text, from the top."""

    centers: Array  # float64[row]
    heights: Array  # float64[row]
    texts: list[str]
    is_bold: list[bool]  # Among headings, a question without one is styled as a heading.
    headings: dict[float, str]  # By position.
    row_headings: list[str]  # The heading above each row, or ''.

    @classmethod
    def from_rows(cls, rows: Sequence[tuple[str, str | None]]) -> QuestionAxis:
        """Lay out a row for each (question, level)."""
        entries = _split_headings(rows)
        has_headings = any(heading for heading, _ in entries)
        centers, heights, texts, headings, offset, previous_heading = [], [], [], {}, 0.0, ""
        for heading, item in entries:
            if heading != previous_heading:
                offset += _GROUP_SPACING * bool(offset)
                if heading:
                    text = labels.format_label(heading, _HEADING_WIDTH)
                    headings[offset + labels.count_lines(text) / 2 + 0.1] = text
                    offset += labels.count_lines(text) + 0.2
            texts.append(labels.format_label(item, _HEADING_WIDTH if has_headings and not heading else _LABEL_WIDTH))
            heights.append(labels.count_lines(texts[-1]) + _ROW_PADDING)
            centers.append(offset + heights[-1] / 2)
            offset, previous_heading = offset + heights[-1], heading
        is_bold = [has_headings and not heading for heading, _ in entries]
        return cls(np.array(centers), np.array(heights), texts, is_bold, headings, [heading for heading, _ in entries])

    @property
    def length(self) -> float:
        return float(self.centers[-1] + self.heights[-1] / 2)

    @property
    def height_inches(self) -> float:
        return LINE_INCHES * max(self.length, 6)

    @property
    def width_inches(self) -> float:
        return 1.1 * CHARACTER_INCHES * labels.measure_width([*self.texts, *self.headings.values()])

    def draw(self, ax: Axes) -> None:
        """Label the y axis. In a caller's axes, whose height is fixed, the text shrinks to fit."""
        if not isinstance(ax.figure, NotebookFigure):
            ax.add_artist(_FontScaler(ax, self.height_inches))
        ax.set_ylim(self.length, 0)
        ax.set_yticks(self.centers, self.texts, fontsize=_FONT_SIZE)
        ax.set_yticks(list(self.headings), list(self.headings.values()), minor=True, fontsize=_FONT_SIZE, weight="bold")
        for label, is_bold in zip(ax.get_yticklabels(), self.is_bold, strict=True):
            label.set_fontweight("bold" if is_bold else "normal")
        ax.tick_params("y", which="both", length=0, pad=4)


class _FontScaler(Artist):
    """Scales the rows' text at draw time, when the height of the axes is final."""

    def __init__(self, ax: Axes, required_inches: float) -> None:
        super().__init__()
        self._ax, self._required_inches = ax, required_inches
        self._row_texts = list(ax.texts)
        self.set(zorder=-1, in_layout=False)

    @override
    def draw(self, renderer: RendererBase) -> None:
        scale = min(1, self._ax.bbox.height / self._ax.figure.dpi / self._required_inches)
        for text in [*self._ax.get_yticklabels(which="both"), *self._row_texts]:
            text.set_fontsize(_FONT_SIZE * scale)


def _split_headings(rows: Sequence[tuple[str, str | None]]) -> list[tuple[str, str]]:
    """Return each row's heading, or '', and its own text."""
    questions = [labels.normalize_text(question) for question, _ in rows]
    splits, levels = labels.split_stems(questions), [level for _, level in rows]
    has_headings = any(
        stem or (level is not None and len(item) > _MAX_INLINE_QUESTION_LENGTH)
        for (stem, item), level in zip(splits, levels, strict=True)
    )
    entries = []
    for (stem, item), level in zip(splits, levels, strict=True):
        if level is None:
            entries.append((stem, item))
        elif has_headings:
            entries.append((f"{stem} – {item}" if stem else item, level))
        else:
            entries.append(("", f"{item} = {level}"))
    return entries
