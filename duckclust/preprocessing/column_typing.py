"""Types one column from its values, its metadata and the arguments that name it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from duckclust.ingest.chunk_matrix import make_column_chunk
from duckclust.ingest.collector import Table, get_vector_width
from duckclust.ingest.columns import DictionaryColumn, NumericColumn, encode_dictionary
from duckclust.preprocessing import categories, notation, text
from duckclust.preprocessing.column_spec import ColumnSpec, Role
from duckclust.preprocessing.indicators import encode_options, find_options
from duckclust.preprocessing.labelled_numbers import has_ordered_labels, split_labelled_numbers
from duckclust.preprocessing.missing_codes import find_missing_codes, list_scale_codes, mask_codes
from duckclust.preprocessing.scales import choose_scales
from duckclust.preprocessing.text_values import read_text_values
from duckclust.preprocessing.typed_column import TypedColumn
from duckclust.preprocessing.value_checks import check_finite
from duckclust.preprocessing.words import is_non_answer, normalize_strings, normalize_words
from duckclust.runtime.errors import ClusterError
from duckclust.runtime.memory import MemoryBudget
from duckclust.schema.fields import ColumnMetadata, Field, Schema, normalize_identifier
from duckclust.schema.options import Options

_NO_METADATA = ColumnMetadata()


class TypingRules(NamedTuple):
    """The typing choices that depend on the metric or the purpose. The defaults are a profile's."""

    accepts_categories: bool = True
    booleans_are_categories: bool = False
    numbers_are_codes: bool = False
    parses_booleans: bool = False  # In typing version 1, whether yes and no become 1 and 0.
    allows_padding: bool = True  # Occasional zero-padded text is numeric.
    is_strict: bool = False  # Text that mixes numbers and words is an error.

    @classmethod
    def from_options(cls, options: Options) -> TypingRules:
        accepts_categories = options.metric_traits.accepts_categories
        return cls(
            accepts_categories,
            booleans_are_categories=accepts_categories,
            numbers_are_codes=options.metric == "hamming",
            parses_booleans=options.columns is not None and not accepts_categories,
            allows_padding=not accepts_categories,  # Stored gower and hamming settings rely on this.
            is_strict=True,
        )


class ColumnTyper:
    """Types `fields`, which are considered together because questions share scales."""

    def __init__(
        self, table: Table, fields: Iterable[Field], options: Options, rules: TypingRules, memory: MemoryBudget
    ) -> None:
        self._table, self._options, self._rules, self._memory = table, options, rules, memory
        self._reads_surveys = options.typing_version > 1
        self._levels = _resolve_column_map(table.schema, options.levels, "levels")
        self._codes = _resolve_column_map(table.schema, options.missing_values, "missing_values")
        self._answers = {
            field.name: answers
            for field in fields
            if self._reads_surveys and field.kind in ("text", "enum") and field.name in table.texts
            if (answers := notation.Answers.from_column(table.texts[field.name]))
        }
        self._scales = choose_scales({name: answers.words for name, answers in self._answers.items()})

    def make_spec(self, field: Field, role: Role) -> ColumnSpec:
        label = self._table.schema.metadata.get(field.name, _NO_METADATA).label
        return ColumnSpec(field.name, field.type, role, label=label, typing_version=self._options.typing_version)

    def type_column(self, field: Field, role: Role | None) -> TypedColumn | None:
        """`role` is the one that an argument requests. Returns None for categories that the rules do not accept."""
        numbers, strings = self._table.numbers.get(field.name), self._table.texts.get(field.name)
        spec = self.make_spec(field, role or "number")
        if strings is not None:
            return self._type_text(field, spec, strings)
        if numbers is None:
            raise ClusterError(f"the fit used {field.name}. Name it again in categorical or ordinal.")
        if field.kind == "vector":
            check_finite(field.name, numbers)
            return TypedColumn(replace(spec, role="vector", width=get_vector_width(field.name, numbers)), numbers)
        is_tick_box = field.type == "BOOLEAN" and self._reads_surveys and numbers.value_range == (1, 1)
        if is_tick_box and numbers.observed_count < self._table.row_count:
            spec = replace(spec, notation="tick_box")
        return self._type_numbers(spec, numbers)

    def _type_text(self, field: Field, spec: ColumnSpec, strings: DictionaryColumn) -> TypedColumn | None:
        rules, memory, is_requested = self._rules, self._memory, spec.role != "number"
        if field.kind == "enum" and spec.role == "order" and normalize_identifier(field.name) not in self._levels:
            positions = np.array([field.levels.index(level) for level in strings.levels.to_pylist()], float)
            spec = replace(spec, role="number", levels=field.levels)
            if self._reads_surveys:
                spec = replace(spec, level_numbers=_parse_level_numbers(field.levels))
            return TypedColumn(spec, strings.map_levels(positions, memory))
        infers_notation = self._reads_surveys and spec.role != "category"
        if infers_notation and (word_spec := self._infer_word_spec(spec)):
            return self._read_text(word_spec, strings)
        if field.kind == "text":
            is_strict = rules.is_strict and not is_requested
            mixed_text_error = None
            try:
                numbers = text.parse_numeric_column(
                    field.name, strings, memory, is_strict, rules.parses_booleans, rules.allows_padding
                )
            except ClusterError as error:
                numbers, mixed_text_error = None, error
            if numbers is not None:
                return self._type_numbers(spec, numbers)
            if infers_notation and (column := self._type_structured_text(spec, strings)):
                return column
            if mixed_text_error:
                raise mixed_text_error
            if infers_notation and is_requested and text.parse_plain_values(strings.levels)[1].any():
                raise ClusterError(
                    f"ordinal names {field.name}, but the order of its words, such as "
                    f"{strings.levels[-1].as_py()[:40]!r}, is unknown. List them from low to high in levels."
                )
        spec = spec if is_requested else replace(spec, role="category")
        if field.kind == "other" and (spec.role == "order" or "INTERVAL" in field.type):
            return categories.encode_ranked_levels(spec, strings, field.type, memory)
        if is_requested or rules.accepts_categories:
            return categories.encode_levels(spec, strings, memory, has_missing_markers=field.kind == "text")
        return None

    def _infer_word_spec(self, spec: ColumnSpec) -> ColumnSpec | None:
        if not (answers := self._answers.get(spec.name)):
            return None
        is_ordered, spec = spec.role == "order", replace(spec, role="number")
        if levels := self._levels.get(normalize_identifier(spec.name)):
            return notation.apply_levels(spec, answers, levels, is_required=True)
        shared_levels = self._options.levels
        if isinstance(shared_levels, list) and (result := notation.apply_levels(spec, answers, shared_levels, False)):
            return result
        return notation.infer_word_notation(spec, answers, self._scales.get(spec.name), is_ordered)

    def _type_structured_text(self, spec: ColumnSpec, strings: DictionaryColumn) -> TypedColumn | None:
        """Type formatted numbers, and options joined by `;`."""
        try:
            if number_spec := notation.infer_number_notation(spec, strings):
                return self._read_text(number_spec, strings)
        except ClusterError:
            if self._rules.is_strict:
                raise
        if spec.role == "number" and (options := find_options(strings.distinct_values)):
            values = strings.map_levels(encode_options(strings.levels, options), self._memory)
            return TypedColumn(replace(spec, role="multi_select", width=len(options), levels=options), values)
        return None

    def _read_text(self, spec: ColumnSpec, strings: DictionaryColumn) -> TypedColumn:
        return self._type_numbers(spec, strings.map_levels(read_text_values(spec, strings.levels)[0], self._memory))

    def _type_numbers(self, spec: ColumnSpec, numbers: NumericColumn) -> TypedColumn:
        rules, memory = self._rules, self._memory
        if spec.notation == "tick_box":
            chunks = (np.nan_to_num(numbers.load_chunk(i)) for i in range(len(numbers.chunks)))
            numbers = NumericColumn([make_column_chunk(values, memory) for values in chunks])
        check_finite(spec.name, numbers)
        if spec.is_boolean:
            if rules.booleans_are_categories and spec.role == "number":
                spec = replace(spec, role="category")
        elif self._reads_surveys:
            spec = self._apply_metadata(spec, numbers)
            numbers = mask_codes(numbers, spec.missing_codes, memory)
            if not spec.words and (levels := self._levels.get(normalize_identifier(spec.name))):
                spec = notation.label_numbers(spec, levels, numbers.value_range)
        is_code = spec.role != "number" or rules.numbers_are_codes
        if is_code and spec.sql_type not in ("FLOAT", "DOUBLE") and categories.exceeds_precision(numbers):
            spec = replace(spec, role="category") if spec.role == "number" else spec
            return categories.encode_large_codes(spec, self._table, memory)
        if spec.role != "category":
            return TypedColumn(spec, numbers)
        spec, indices = categories.encode_levels(spec, encode_dictionary(numbers, memory), memory)
        return TypedColumn(spec, NumericColumn(indices.chunks, numbers.masked_codes))

    def _apply_metadata(self, spec: ColumnSpec, numbers: NumericColumn) -> ColumnSpec:
        """Add the missing codes, and what a survey file declares."""
        metadata = self._table.schema.metadata.get(spec.name, _NO_METADATA)
        labelled_codes = find_labelled_codes(metadata)
        labels = {float(number): label for number, label in metadata.value_labels}
        codes = self._codes.get(normalize_identifier(spec.name))
        if codes is None and isinstance(self._options.missing_values, list):
            codes = [code for code in self._options.missing_values if code not in spec.words.values()]
        if codes is None and self._options.metric != "precomputed":
            remaining = mask_codes(numbers, labelled_codes, self._memory)
            automatic = list_scale_codes(1) if spec.words else find_missing_codes(remaining)
            # A number with a label of its own is an answer, as in "97 = Other".
            answers = {*labels, *spec.words.values(), *(number for number, _ in spec.value_labels)}
            codes = [*labelled_codes, *(code for code in automatic if code not in answers)]
        codes = sorted({*map(float, codes or ()), *map(float, metadata.missing_values)})
        spec = replace(spec, missing_codes=tuple(codes))
        if not (labels := {number: label for number, label in labels.items() if number not in codes}):
            return spec
        spec = replace(spec, value_labels=tuple(labels.items()))
        values = mask_codes(numbers, codes, self._memory).list_distinct_values(len(labels))
        is_labelled = values is not None and labels.keys() >= set(values)
        words = dict(zip(normalize_words(labels.values()), labels, strict=True))
        # SPSS declares most variables nominal by default, so the labels must agree.
        is_nominal = metadata.is_nominal and is_labelled and words.keys() != {"yes", "no"}
        if spec.role == "number" and is_nominal and not has_ordered_labels(labels):
            return replace(spec, role="category")
        return replace(spec, notation="scale", words=words) if is_labelled and spec.role == "number" else spec


def find_labelled_codes(metadata: ColumnMetadata) -> list[float]:
    """Return the numbers whose value label is a non-answer."""
    if not metadata.value_labels:
        return []
    numbers, labels = zip(*metadata.value_labels, strict=True)
    return np.array(numbers, float)[is_non_answer(normalize_strings(pa.array(labels, pa.string())))].tolist()


def _parse_level_numbers(levels: list[str]) -> tuple[float, ...]:
    """Return the numbers of levels such as '0 - Not at all' and '1', or none unless all are increasing numbers."""
    parts = split_labelled_numbers(pa.array(levels, pa.string()))
    numbers = tuple(part[0] for part in parts if part)
    return numbers if len(numbers) == len(levels) and (np.diff(numbers) > 0).all() else ()


def _resolve_column_map(schema: Schema, value: Any, argument: str) -> Mapping[str, Sequence[Any]]:
    """Return an argument's lists by normalized column name, if it is a map."""
    items = value.items() if isinstance(value, dict) else ()
    return {normalize_identifier(schema.get_field(name, argument).name): values for name, values in items}
