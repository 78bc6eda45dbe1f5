"""Decides how a column of text writes its numbers: as scale words, labelled points, booleans or formatted."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from duckclust.ingest.columns import DictionaryColumn
from duckclust.preprocessing import text
from duckclust.preprocessing.column_spec import ColumnSpec
from duckclust.preprocessing.labelled_numbers import find_point_labels
from duckclust.preprocessing.number_formats import detect_number_format, is_number_like
from duckclust.preprocessing.scales import Scale
from duckclust.preprocessing.words import is_non_answer, load_vocabulary, normalize_strings, normalize_words
from duckclust.runtime.errors import ClusterError
from duckclust.schema.fields import Field

_MAX_WORD_VALUES = 1000  # A column with more distinct strings is not searched for words.


class Answers(NamedTuple):
    """A column's distinct strings in ascending order, without blanks and missing markers."""

    strings: pa.Array  # Without non-answers.
    words: frozenset[str]  # Those, normalized.
    non_answers: frozenset[str]  # Normalized.
    has_blanks: bool

    @classmethod
    def from_column(cls, column: DictionaryColumn) -> Answers | None:
        """Returns None if there are too many distinct strings, or all are plain numbers."""
        if any(len(chunk.dictionary) > _MAX_WORD_VALUES for chunk in column.chunks):
            return None
        strings = column.levels.filter(~text.is_missing(column.levels))
        if text.match_pattern(strings, text.NUMBER_PATTERN).all():
            return None
        normalized = normalize_strings(strings)
        answer_mask = ~is_non_answer(normalized)
        words, non_answers = (frozenset(normalized.filter(mask).to_pylist()) for mask in (answer_mask, ~answer_mask))
        has_blanks = len(strings) < len(column.levels) or any(chunk.codes.min() < 0 for chunk in column.chunks)
        return cls(strings.filter(answer_mask), words, non_answers, has_blanks)


def apply_levels(spec: ColumnSpec, answers: Answers, levels: Sequence[str], is_required: bool) -> ColumnSpec | None:
    """Return the scale that the argument `levels` gives. If they do not cover the answers, return None or raise."""
    spec = _make_scale_spec(spec, levels)
    if (uncovered := answers.words - spec.words.keys()) and is_required:
        example = answers.strings.filter(pc.is_in(normalize_strings(answers.strings), pa.array(uncovered)))[0].as_py()
        raise ClusterError(f"column {spec.name} holds {example[:40]!r}, which its levels lack. Add it to levels.")
    return None if uncovered or not (is_required or answers.words) else spec


def label_numbers(spec: ColumnSpec, levels: Sequence[str], value_range: tuple[float, float]) -> ColumnSpec:
    """Return the scale that `levels` gives a column that already holds their positions, from 1."""
    reorders_numbers = any(level.isdecimal() and int(level) != i for i, level in enumerate(levels, 1))
    if reorders_numbers or value_range[0] < 1 or value_range[1] > len(levels):
        raise ClusterError(
            f"column {spec.name} holds numbers, so its levels must be the labels of 1 to {len(levels)}. "
            "Recode it in a query, or remove it from levels."
        )
    return _make_scale_spec(spec, levels)


def _make_scale_spec(spec: ColumnSpec, levels: Sequence[str]) -> ColumnSpec:
    words = {word: i + 1.0 for i, word in enumerate(normalize_words(levels))}
    if len(words) < len(levels):
        raise ClusterError(f"levels {list(levels)} has two that differ only in case or spacing. Keep one of them.")
    return replace(spec, notation="scale", words=words, value_labels=tuple(zip(words.values(), levels, strict=True)))


def infer_word_notation(spec: ColumnSpec, answers: Answers, scale: Scale | None, is_ordered: bool) -> ColumnSpec | None:
    """Return `spec` with the notation of the answers, or None. `is_ordered` means named in `ordinal`."""
    if scale:
        return replace(spec, notation="scale", words=scale.list_words(), value_labels=scale.list_labels(answers.words))
    all_words = answers.words | answers.non_answers
    has_other_levels = len(Field(spec.name, spec.sql_type).levels) > 1  # Of an ENUM.
    is_single_word = len(all_words) == 1 and not has_other_levels and not all_words & {"no", "false"}
    if is_single_word and answers.has_blanks and not pc.any(is_number_like(answers.strings)).as_py():
        return replace(spec, notation="tick_box", words=dict.fromkeys(all_words, 1.0))
    if answers.words and answers.words <= {"no", "yes", "false", "true"}:
        return replace(spec, notation="boolean")
    for pair in map(normalize_words, load_vocabulary()["booleans"]):
        if answers.words == set(pair):
            return replace(spec, notation="boolean", words=dict(zip(pair, (0.0, 1.0), strict=True)))
    if labels := find_point_labels(answers.strings, is_ordered):
        return replace(spec, notation="scale", value_labels=labels)
    return None


def infer_number_notation(spec: ColumnSpec, column: DictionaryColumn) -> ColumnSpec | None:
    """Return `spec` for formatted numbers, or numbers among non-answers, or else None. Raises if ambiguous."""

    def drop_non_answers(strings: pa.Array) -> pa.Array:
        return strings.filter(~(is_non_answer(normalize_strings(strings)) | text.is_missing(strings)))

    # One word rules numbers out, so free text needs no pass.
    if is_number_like(drop_non_answers(column.chunks[0].dictionary[:32])).false_count:
        return None
    strings = drop_non_answers(column.levels)
    if number_format := detect_number_format(spec.name, strings):
        return replace(spec, number_format=number_format)
    return spec if len(strings) and text.is_plain_number(strings).all() else None
