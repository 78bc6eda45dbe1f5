"""Label text: wrapping, escaping, and the stems that the items of a matrix question share."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

# What ends a stem in survey exports: "Stem - item", "Stem: item", "Stem? item" and "Stem [item]".
_SEPARATOR = re.compile(r" [-–—] |(?<=[:?]) (?![-–—] )| (?=\[)")
_MIN_STEM_LENGTH = 12
_MIN_UNSEPARATED_STEM_LENGTH = 40


def normalize_text(value: Any) -> str:
    return "NULL" if value is None else " ".join(str(value).split())


def escape_text(text: str) -> str:
    """Escape `text` so that Matplotlib treats it as neither mathtext nor a hidden label."""
    return " " * text.startswith("_") + text.replace("$", r"\$")


def wrap_text(value: Any, width: int, max_lines: int = 12) -> str:
    """Wrap `value` at spaces, or after underscores. Text beyond `max_lines` is replaced by a final ellipsis."""
    text = normalize_text(value)
    if len(text) <= width:
        return text
    lines = [""]
    for word in re.findall(r"\S+ ?", text):
        for part in re.findall(r"_*[^_]+_* ?|_+", word) if len(word) > width + 1 else [word]:
            for start in range(0, len(part), width + 1):
                chunk = part[start : start + width + 1]
                if lines[-1] and len(lines[-1] + chunk.rstrip()) > width:
                    lines.append("")
                lines[-1] += chunk
    return "\n".join(line.strip() for line in lines[:max_lines]) + "…" * (len(lines) > max_lines)


def format_label(value: Any, width: int = 28, max_lines: int = 12) -> str:
    return escape_text(wrap_text(value, width, max_lines))


def count_lines(text: str) -> int:
    return text.count("\n") + 1


def measure_width(texts: Sequence[str]) -> int:
    """Return the length of the longest line of `texts`."""
    return max((len(line) for text in texts for line in text.split("\n")), default=0)


def split_stems(texts: Sequence[str]) -> list[tuple[str, str]]:
    """Split each text into a stem that it shares with another text, or '', and the remainder."""
    groups: dict[str, set[str]] = defaultdict(set)
    for text in texts:
        separator = _SEPARATOR.search(text, _MIN_STEM_LENGTH)
        groups[text[: separator.end() if separator else _MIN_UNSEPARATED_STEM_LENGTH]].add(text)
    splits: dict[str, tuple[str, str]] = {}
    for group in (group for group in groups.values() if len(group) > 1):
        character_pairs = zip(min(group), max(group), strict=False)
        prefix = "".join(character for character, _ in takewhile(lambda pair: pair[0] == pair[1], character_pairs))
        separators = list(_SEPARATOR.finditer(min(group), _MIN_STEM_LENGTH, len(prefix) + 1))
        if separators := [separator for separator in separators if separator.end() <= len(prefix)]:
            stem, offset = prefix[: separators[-1].start()], separators[-1].end()
        else:
            offset = max(prefix.rfind(" "), prefix.rfind("_")) + 1 or len(prefix)
            stem = prefix[:offset].rstrip() + "…"
        splits |= {text: (stem, text[offset:]) for text in group if text[offset:]}
    return [splits.get(text, ("", text)) for text in texts]


def abbreviate_stems(values: Sequence[Any], max_length: int = 28) -> tuple[list[str], list[str]]:
    """Replace the stems of labels longer than `max_length` by [A], [B], ... Return the labels and a note per stem."""
    texts = [normalize_text(value) for value in values]
    splits = split_stems(texts)
    stems = dict.fromkeys(
        stem for (stem, _), text in zip(splits, texts, strict=True) if stem and len(text) > max_length
    )
    tags = {stem: f"[{chr(ord('A') + index) if index < 26 else index + 1}]" for index, stem in enumerate(stems)}
    labels = [
        f"{tags[stem]} {item}" if stem in tags else text for (stem, item), text in zip(splits, texts, strict=True)
    ]
    return labels, [f"{tag} {stem}" for stem, tag in tags.items()]
