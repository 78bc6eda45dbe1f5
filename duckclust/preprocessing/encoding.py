"""Applies a `ColumnSpec` to new values: to Arrow arrays for `cluster_predict`, and as SQL for `cluster_sql`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from duckclust.ingest.buffers import MAX_MAGNITUDE
from duckclust.ingest.collector import convert_lists_to_matrix, get_list_lengths, to_float_array
from duckclust.ingest.columns import DictionaryChunk, DictionaryColumn
from duckclust.preprocessing import indicators, matching, text
from duckclust.preprocessing.column_spec import ColumnSpec, format_level
from duckclust.preprocessing.list_sql import bind_variable, format_doubles, map_elements
from duckclust.preprocessing.text_values import build_text_value_sql, read_text_values
from duckclust.runtime.arrays import Array
from duckclust.runtime.errors import ClusterError
from duckclust.runtime.memory import MemoryBudget
from duckclust.runtime.quoting import quote_identifier, quote_literal
from duckclust.schema.fields import Field


class ColumnEncoder:
    """Encodes the source column `field`, whose type may differ from that in the fit."""

    def __init__(self, spec: ColumnSpec, field: Field, memory: MemoryBudget) -> None:
        self.spec, self.field, self._memory = spec, field, memory
        self._matcher = None
        if _matches_levels(spec):
            self._matcher = matching.ValueMatcher(field.name, spec.level_texts, spec.level_type, field.type)

    @property
    def is_identity(self) -> bool:
        """Whether the values can be copied as they are."""
        spec = self.spec
        is_recoded = spec.levels is not None or spec.missing_codes or spec.notation == "tick_box"
        return not is_recoded and spec.role != "vector" and self.field.kind == "number"

    def encode_values(self, values: pa.Array) -> Array:
        """Return float64[row, spec.width]."""
        spec, field = self.spec, self.field
        if (spec.role == "vector") != (field.kind == "vector"):
            raise self._make_type_error()
        if spec.role == "vector":
            lengths = get_list_lengths(values)
            if (invalid := lengths[(lengths > 0) & (lengths != spec.width)]).size:
                raise ClusterError(f"column {field.name} has a list of {invalid[0]}, but the model needs {spec.width}.")
            return convert_lists_to_matrix(values, spec.width)
        if spec.role == "multi_select":
            chunk = DictionaryChunk.from_array(values.cast(pa.large_string()), self._memory)
            table = indicators.encode_options(chunk.dictionary, spec.level_texts)
            return np.vstack([table, np.full(spec.width, np.nan)])[chunk.codes]
        if self._matcher:
            chunk = DictionaryChunk.from_array(values, self._memory)
            codes = chunk.map_codes(self._match_levels(self._matcher, chunk), np.nan)
        else:
            codes = self._read_numbers(values)
        if spec.role == "one_hot":
            return indicators.encode_one_hot(codes, spec.width).astype(np.float64)
        return codes[:, None]

    def _read_numbers(self, values: pa.Array) -> Array:
        """Return the numbers, or their indices if the spec has levels."""
        spec = self.spec
        if self.field.kind == "number":
            numbers = to_float_array(values.cast(pa.float64()))
        else:
            chunk = DictionaryChunk.from_array(values, self._memory)
            numbers = chunk.map_codes(self._parse_numbers(chunk), np.nan)
        if spec.missing_codes:
            numbers = np.where(np.isin(numbers, spec.missing_codes), np.nan, numbers)
        if spec.notation == "tick_box":
            numbers = np.where(np.isnan(numbers), 0.0, numbers)
        if spec.levels is None:
            return numbers
        indices = np.where(np.isin(numbers, spec.levels), np.searchsorted(spec.levels, numbers), len(spec.levels))
        return np.where(np.isnan(numbers), np.nan, indices)

    def _parse_numbers(self, chunk: DictionaryChunk) -> Array:
        numbers, unread_mask = read_text_values(self.spec, chunk.dictionary)
        if not unread_mask.any():
            return numbers
        if self.spec.notation != "plain":
            example = pc.min(chunk.dictionary.filter(unread_mask)).as_py()
            raise ClusterError(
                f"column {self.field.name} holds {example[:40]!r}, which is not among the model's answers. "
                "Recode it or make it NULL in a query."
            )
        text.parse_numeric_column(self.field.name, DictionaryColumn([chunk]), self._memory)  # May raise in detail.
        raise self._make_type_error()

    def _match_levels(self, matcher: matching.ValueMatcher, chunk: DictionaryChunk) -> Array:
        """An unseen category differs from all levels. An unseen ordinal level is missing."""
        strings = list(map(format_level, chunk.dictionary.to_pylist()))
        indices = np.array(matcher.find_indices(strings), np.float64)
        codes = np.where(indices < 0, np.nan, indices)
        if self.spec.role in ("category", "one_hot") and (unseen_mask := indices == matching.UNSEEN).any():
            codes[unseen_mask & ~text.is_missing(pa.array(strings, pa.string()))] = len(self.spec.levels or [])
        if self.spec.missing_codes:
            codes[np.isin(text.parse_plain_values(pa.array(strings, pa.string()))[0], self.spec.missing_codes)] = np.nan
        return codes

    def _make_type_error(self) -> ClusterError:
        return ClusterError(
            f"column {self.field.name} is {self.field.type}, and does not hold what the model was fitted on "
            f"({self.spec.sql_type}). Cast it in a query."
        )


def build_encoding_sql(spec: ColumnSpec) -> str:
    """Return SQL for the column's `spec.width` values as DOUBLE[]."""
    column, string, type_name = _build_column_sql(spec)
    if spec.role == "vector":
        error = _build_error_sql(spec.name, f"must be a list of {spec.width} numbers")
        is_valid = f"{type_name} LIKE '%]' AND len(__v) IN (0, {spec.width})"
        padded = f"CASE WHEN {is_valid} THEN list_resize(__v, {spec.width}) ELSE {error} END"
        return _build_magnitude_check(spec.name, bind_variable("__v", f"coalesce({column}::DOUBLE[], [])", padded))
    if spec.role == "multi_select":
        return indicators.build_options_sql(string, spec.level_texts)
    if spec.levels is None:
        return _build_magnitude_check(spec.name, f"[{_build_number_sql(spec)}]")
    index = _build_index_sql(spec)
    return indicators.build_one_hot_sql(index, spec.width) if spec.role == "one_hot" else f"[{index}]"


def build_expression_sql(spec: ColumnSpec) -> str:
    """Return SQL for the typed values in the fit's own source, as `cluster_columns` documents them."""
    field, (column, _, _) = Field(spec.name, spec.sql_type), _build_column_sql(spec)
    if spec.role in ("vector", "multi_select"):
        return build_encoding_sql(spec)
    if spec.role in ("category", "one_hot") and not spec.is_boolean:
        return f"({quote_literal(spec.level_labels)}::VARCHAR[])[{_build_index_sql(spec)}::BIGINT + 1]"
    if spec.levels is not None and not spec.is_boolean:
        return f"({_build_index_sql(spec)} + 1)"
    return _build_recoding_sql(spec, f"{column}::DOUBLE") if field.kind == "number" else _build_number_sql(spec)


def _matches_levels(spec: ColumnSpec) -> bool:
    """Whether values are compared with the levels directly, rather than read as numbers first."""
    return spec.levels is not None and spec.notation == "plain" and spec.role != "multi_select"


def _build_column_sql(spec: ColumnSpec) -> tuple[str, str, str]:
    """Return SQL for the column, its text and its type's name."""
    column = quote_identifier(spec.name)
    return column, f"decode(encode({column}::VARCHAR))", f"typeof({column})"  # `encode` drops the collation.


def _build_number_sql(spec: ColumnSpec) -> str:
    column, string, type_name = _build_column_sql(spec)
    problem = "a number. Use TRY_CAST" if spec.notation == "plain" else "among the model's answers. Recode it"
    error = _build_error_sql(spec.name, f"holds a value that is not {problem}")
    text_value = build_text_value_sql(spec, string, error)
    is_numeric = f"regexp_full_match({type_name}, '{matching.NUMERIC_TYPES}')"
    return _build_recoding_sql(spec, f"CASE WHEN {is_numeric} THEN TRY_CAST({column} AS DOUBLE) ELSE {text_value} END")


def _build_recoding_sql(spec: ColumnSpec, number: str) -> str:
    if spec.missing_codes:
        return bind_variable("__n", number, f"CASE WHEN NOT {_build_code_test(spec, '__n')} THEN __n END")
    return f"coalesce({number}, 0)" if spec.notation == "tick_box" else number


def _build_code_test(spec: ColumnSpec, number: str) -> str:
    return f"list_contains({format_doubles(spec.missing_codes)}, {number})"


def _build_index_sql(spec: ColumnSpec) -> str:
    """Return SQL for the level's index as DOUBLE. That of an unseen category is the number of levels."""
    column, string, type_name = _build_column_sql(spec)
    level_count = len(spec.levels or [])
    if not _matches_levels(spec):
        indices = {level: index for index, level in enumerate(spec.level_texts)}
        index = f"coalesce({matching.build_lookup_sql(indices, '__n', 'DOUBLE')}, {level_count})"
        return bind_variable("__n", _build_number_sql(spec), f"CASE WHEN NOT isnan(__n) THEN {index} END::DOUBLE")
    is_missing = f"{column} IS NULL OR {text.build_missing_sql(string)}"
    if spec.missing_codes:
        is_missing += f" OR coalesce({_build_code_test(spec, f'TRY_CAST({string} AS DOUBLE)')}, false)"
    index = matching.build_match_sql(spec.level_texts, spec.level_type, string, type_name)
    unseen_code = level_count if spec.role in ("category", "one_hot") else "NULL"
    code = f"CASE WHEN __v >= 0 THEN __v WHEN NOT ({is_missing}) THEN {unseen_code} END::DOUBLE"
    return bind_variable("__v", build_match_check(spec.name, index), code)


def build_match_check(name: str, index: str) -> str:
    """Wrap the result of `build_match_sql`, so that AMBIGUOUS and INCOMPATIBLE raise."""
    error = _build_error_sql(name, "has a value that is ambiguous or not comparable with the model's. Cast the column")
    return bind_variable("__k", index, f"CASE WHEN __k <= {matching.AMBIGUOUS} THEN {error} ELSE __k END")


def _build_magnitude_check(name: str, values: str) -> str:
    """Wrap a list, so that NaN becomes NULL and a value above MAX_MAGNITUDE raises."""
    error = _build_error_sql(name, "holds an infinite value, or one too large to square. Make it NULL")
    return map_elements(
        values, f"CASE WHEN isnan(__v) THEN NULL WHEN abs(__v) > {MAX_MAGNITUDE} THEN {error} ELSE __v END"
    )


def _build_error_sql(name: str, problem: str) -> str:
    return f"error({quote_literal(f'cluster_sql: column {name} {problem}.')})"
