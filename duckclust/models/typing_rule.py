"""A typing model as a lookup table of answers and their terms, for scoring outside DuckDB.

Each answer is read by the rules of `cluster_predict`. The table omits those that it would treat as an unseen level.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from duckclust.models.discriminant import DiscriminantModel
from duckclust.models.stored_model import StoredModel
from duckclust.preprocessing import text, words
from duckclust.preprocessing.column_spec import ColumnSpec, format_level
from duckclust.preprocessing.number_formats import MISSING_MARKER_PATTERN, NumberFormat
from duckclust.preprocessing.rows import count_required_answers
from duckclust.preprocessing.text_values import read_text_values
from duckclust.runtime.arrays import Array
from duckclust.schema.fields import Field

_MAX_SCALE_POINTS = 11
_MAX_EXACT_NUMBER = 1e15


class Answer(NamedTuple):
    text: str
    number: float | None  # The number that also gives this answer.
    terms: list[float]  # One for each cluster.
    is_answered: bool = True  # Whether it counts towards min_answered.


@dataclass
class SourceValues:
    """What the source shows about a question, and the model does not record."""

    spellings: Sequence[str] = ()  # Its distinct texts.
    code_labels: Mapping[float, str] = field(default_factory=dict)
    booleans: Mapping[str | None, float] = field(default_factory=dict)  # The 0 or 1 of each text, and of a blank.
    value_range: tuple[float, float] | None = None
    is_integer: bool = False


@dataclass
class Question:
    name: str
    # 'words' ignores case and spacing, 'exact' does not, and 'options' is exact for each item of a list joined by ;.
    matching: Literal["words", "exact", "options"]
    blank: Answer
    choices: list[Answer]  # In display order.
    aliases: list[Answer]  # Other spellings, codes and missing codes. The first match in choices + aliases wins.
    coefficients: list[float] | None = None  # The terms per unit, if any other number is an answer too.
    value_range: tuple[float, float] | None = None  # Of those numbers in the source.
    number_format: NumberFormat | None = None
    parses_numbers: bool = True  # Whether text such as '1.0' is read as a number.

    @property
    def has_numeric_choices(self) -> bool:
        return self.parses_numbers and all(choice.text == format_level(choice.number) for choice in self.choices)


class TypingRule(NamedTuple):
    clusters: list[int]
    intercepts: list[float]
    questions: list[Question]  # In order of importance.
    min_answer_count: int


def list_missing_markers() -> list[str]:
    """Return the texts that are missing in any question, unless they are one of its answers."""
    return MISSING_MARKER_PATTERN.replace("\\", "").split("|")


def list_non_answers() -> list[str]:
    """Return the texts that are also missing in a question that is matched by 'words'."""
    return words.load_vocabulary()["non_answers"]


def build_typing_rule(stored: StoredModel, source_values: Mapping[str, SourceValues]) -> TypingRule:
    """`stored` is a result of `cluster_typing` without groups."""
    [model] = stored.groups.values()
    assert isinstance(model, DiscriminantModel)
    specs = {spec.name: spec for spec in stored.column_specs}
    questions = [
        _QuestionBuilder(specs[name], source_values[name], model.coefficients[:, start:stop], missing_terms).build()
        for name, (start, stop), missing_terms in zip(
            model.questions, model.feature_ranges, model.missing_terms.T, strict=True
        )
    ]
    min_answer_count = count_required_answers(model.min_answered, len(questions))
    return TypingRule(model.numbers, model.intercepts.tolist(), questions, min_answer_count)


class _QuestionBuilder:
    def __init__(self, spec: ColumnSpec, source: SourceValues, coefficients: Array, missing_terms: Array) -> None:
        """coefficients float64[cluster, feature], missing_terms float64[cluster]."""
        if source.booleans:  # The model may have been fitted on their 0 and 1.
            texts = {string: value for string, value in source.booleans.items() if string is not None}
            notation: Literal["tick_box", "boolean"] = "tick_box" if None in source.booleans else "boolean"
            spellings = dict(zip(words.normalize_words(texts), texts.values(), strict=True))
            spec = replace(spec, notation=notation, words=spellings)
        self._spec, self._source, self._coefficients = spec, source, coefficients
        self._missing = Answer("", None, missing_terms.tolist(), is_answered=False)

    def build(self) -> Question:
        spec = self._spec
        if spec.role == "multi_select":
            options = [self._make_level_answer(option, None, i) for i, option in enumerate(spec.level_texts)]
            return Question(spec.name, "options", self._missing, options, [], parses_numbers=False)
        if spec.levels is not None and spec.notation == "plain" and not spec.is_boolean:
            return self._build_level_question()
        return self._build_number_question()

    def _build_level_question(self) -> Question:
        spec, texts = self._spec, self._spec.level_texts
        is_numeric = Field(spec.name, spec.sql_type).kind == "number"
        # A spreadsheet turns a pasted 007 into 7, which identifies a level unless another one is 7 too.
        numbers = text.parse_plain_values(pa.array(texts, pa.string()))[0].tolist()
        counts = Counter(numbers)
        numbers = [number if counts[number] == 1 and abs(number) < _MAX_EXACT_NUMBER else None for number in numbers]
        levels = [self._make_level_answer(*level, i) for i, level in enumerate(zip(texts, numbers, strict=True))]
        codes = [self._missing._replace(text=format_level(code), number=code) for code in spec.missing_codes]
        choices, aliases = self._apply_labels(levels), levels + codes
        return Question(spec.name, "exact", self._missing, choices, aliases, parses_numbers=is_numeric)

    def _build_number_question(self) -> Question:
        spec = self._spec
        points = self._list_points()
        numbers = dict.fromkeys([*points, *spec.words.values(), *spec.missing_codes])
        coded = {number: self._make_number_answer(format_level(number), number) for number in numbers}
        choices = self._apply_labels([answer for point in points if (answer := coded[point])])
        # The spec's words come first, as in cluster_predict: the levels 10, 5, 1 make the text 1 the third point.
        aliases = [*self._read_texts([*spec.words, *self._source.spellings]), *filter(None, coded.values())]
        blank = self._make_number_answer("", math.nan) or self._missing
        question = Question(spec.name, "words", blank, choices, aliases, number_format=spec.number_format)
        is_worded = spec.notation == "scale" and Field(spec.name, spec.sql_type).kind != "number"
        if spec.levels is None and not spec.is_boolean and not is_worded:
            question.coefficients, question.value_range = self._coefficients[:, 0].tolist(), self._source.value_range
        return question

    def _list_points(self) -> list[float]:
        """Return the numbers of a short scale, or none for an amount."""
        spec, source = self._spec, self._source
        if spec.is_boolean:
            return [1.0, 0.0]
        points = {number for number, _ in spec.value_labels}
        bounds = (min(points), max(points)) if points else source.value_range if source.is_integer else None
        if bounds and bounds[1] - bounds[0] < _MAX_SCALE_POINTS and not spec.number_format:
            points.update(map(float, range(math.ceil(bounds[0]), math.floor(bounds[1]) + 1)))
        return sorted(points.difference(spec.missing_codes))

    def _apply_labels(self, answers: list[Answer]) -> list[Answer]:
        """Replace codes by their labels, unless that makes two answers indistinguishable."""
        spec = self._spec
        labels: dict[float | None, str] = {1.0: "Yes", 0.0: "No"} if spec.is_boolean else {}
        labels.update([*self._source.code_labels.items(), *spec.value_labels])
        labelled = [answer._replace(text=labels.get(answer.number, answer.text)) for answer in answers]
        keys = words.normalize_words(answer.text for answer in labelled)
        return labelled if len(set(keys)) == len(keys) else answers

    def _read_texts(self, texts: list[str]) -> Iterator[Answer]:
        texts += ["yes", "no", "true", "false"] * self._spec.is_boolean
        numbers, unread_mask = read_text_values(self._spec, pa.array(texts, pa.string()))
        for string, number, is_unread in zip(texts, numbers.tolist(), unread_mask, strict=True):
            if not is_unread and (answer := self._make_number_answer(string, number)):
                yield answer._replace(number=None)

    def _make_number_answer(self, string: str, number: float) -> Answer | None:
        """Return None if `number` is not one of the spec's levels."""
        spec, code = self._spec, None if math.isnan(number) else number
        if code is None or number in spec.missing_codes:
            if spec.notation != "tick_box":
                return self._missing._replace(text=string, number=code)
            number = 0.0
        if spec.levels is None:
            return Answer(string, code, (self._coefficients[:, 0] * number).tolist())
        return self._make_level_answer(string, code, spec.levels.index(number)) if number in spec.levels else None

    def _make_level_answer(self, string: str, number: float | None, index: int) -> Answer:
        features = np.arange(self._spec.width) == index if self._spec.has_indicators else np.array([index])
        return Answer(string, number, (self._coefficients @ features).tolist())
