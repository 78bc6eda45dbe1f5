"""Matches the words of columns to the scales in data/scales.toml."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import combinations, product

from duckclust.preprocessing.words import load_vocabulary, normalize_words

type Level = tuple[str, ...]  # The wordings of one level.

_USUAL_DEGREES = {1, 2}  # "very {x}" and "{x}": preferred for a degree that no row uses.


@dataclass(frozen=True, eq=False)
class Scale:
    levels: list[Level]  # From low to high.
    numbers: dict[str, float]  # From 1, by normalized wording.
    omitted_midpoint: Level = ()  # Of a bipolar scale with an even number of levels.

    def list_words(self) -> dict[str, float]:
        """Return `numbers`, and the number of a midpoint that a later wave may add."""
        return dict.fromkeys(normalize_words(self.omitted_midpoint), (len(self.levels) + 1) / 2) | self.numbers

    def list_labels(self, words: frozenset[str]) -> tuple[tuple[float, str], ...]:
        """Label each level with its wording in `words`, or else like the opposite level."""
        indices = [
            next((i for i, word in enumerate(normalize_words(level)) if word in words), 0) for level in self.levels
        ]
        labels = []
        for i, level in enumerate(self.levels):
            is_mirrored = i + 1 not in map(self.numbers.get, words) and len(level) == len(self.levels[-1 - i])
            labels.append((i + 1.0, level[indices[-1 - i if is_mirrored else i]].capitalize()))
        return tuple(labels)


def choose_scales(words_by_column: Mapping[str, frozenset[str]]) -> dict[str, Scale]:
    """Return the scale of each column that has one, from its distinct normalized answers.

    Alone, a column gets the shortest scale that covers it. Since it may not use every level, it gets a longer
    one if at least as many columns have that. A single word needs such support.
    """
    candidates = {name: find_scales(words) for name, words in words_by_column.items() if words}
    support = Counter(scales[0] for name, scales in candidates.items() if scales and len(words_by_column[name]) > 1)
    result = {}
    for name, scales in candidates.items():
        level_count = len(words_by_column[name])
        if scales and level_count == len(scales[0].levels):  # It is complete, or lacks one level.
            scales = [scale for scale in scales if len(scale.levels) <= level_count + 1]
        if supported := [scale for scale in scales if support[scale]]:
            result[name] = max(supported, key=lambda scale: (support[scale], len(scale.levels)))
    return result


@lru_cache(256)
def find_scales(words: frozenset[str]) -> list[Scale]:
    """Return the scales that cover the normalized `words`, shortest first.

    Two words share a level only if no scale tells them apart.
    """
    scales = [scale for scale in _load_scales() if words <= scale.numbers.keys()]
    return [scale for scale in scales if len(set(map(scale.numbers.get, words))) == len(words)] or scales


@cache
def _load_scales() -> list[Scale]:
    definitions = sorted(_expand_definitions(), key=lambda definition: len(definition[0]))
    wordings = list({wording for levels, _ in definitions for level in levels for wording in level})
    normalized = dict(zip(wordings, normalize_words(wordings), strict=True))
    return [
        Scale(levels, {normalized[word]: i + 1.0 for i, level in enumerate(levels) for word in level}, midpoint)
        for levels, midpoint in definitions
    ]


def _expand_definitions() -> Iterator[tuple[list[Level], Level]]:
    """Yield each scale's levels and omitted midpoint."""

    def expand_level(template: str, **values: str) -> Level:
        return tuple(template.format(**values).split("|"))

    vocabulary = load_vocabulary()
    bipolar, unipolar = vocabulary["bipolar"], vocabulary["unipolar"]
    for scales in vocabulary["listed"].values():
        yield from ((list(map(expand_level, scale)), ()) for scale in scales)
    for scale, adjective in product(unipolar["scales"], unipolar["adjectives"]):
        yield [expand_level(level, x=adjective) for level in scale], ()
    selections = [indices for size in (2, 3) for indices in combinations(range(len(bipolar["degrees"])), size)]
    selections.sort(key=lambda indices: -len(_USUAL_DEGREES.intersection(indices)))
    for low, high, strong in bipolar["poles"]:
        lows, highs = ([expand_level(level, x=x, strong=strong) for level in bipolar["degrees"]] for x in (low, high))
        midpoint = expand_level(bipolar["midpoint"], low=low, high=high)
        for indices in selections:
            below, above = [lows[i] for i in indices], [highs[i] for i in reversed(indices)]
            yield [*below, *above], midpoint
            yield [*below, midpoint, *above], ()
