"""Encodes a table's columns as a stored model's features, and counts the values that the model cannot use."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from duckclust.dataset.grouping import Grouping
from duckclust.ingest.buffers import MAX_MAGNITUDE
from duckclust.ingest.chunk_matrix import make_column_chunk
from duckclust.ingest.collector import Table, get_vector_width
from duckclust.ingest.columns import DictionaryChunk, NumericColumn
from duckclust.preprocessing import indicators
from duckclust.preprocessing.categories import exceeds_precision
from duckclust.preprocessing.column_spec import ColumnSpec, format_level
from duckclust.preprocessing.encoding import ColumnEncoder
from duckclust.preprocessing.missing_codes import mask_codes
from duckclust.preprocessing.text_values import read_text_values
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import ClusterError
from duckclust.schema.fields import Field

_MAX_EXAMPLES = 3


@dataclass
class ValueCounts:
    """The rows that hold one kind of value."""

    row_counts: Array  # int64[group]
    examples: dict[int, list[str]]  # By group: the first values in sort order.

    @classmethod
    def from_grouping(cls, grouping: Grouping) -> ValueCounts:
        return cls(np.zeros(len(grouping.sizes), np.int64), {})

    def add_rows(self, groups: Array, values: pa.Array | None = None) -> None:
        """Count a row for each of int32 groups[row]. `values` has their values, if those can be shown."""
        self.row_counts += np.bincount(groups, minlength=len(self.row_counts))
        if values is None or not len(groups):
            return
        pairs = pa.table({"group": groups, "value": values}).group_by(["group", "value"], use_threads=False)
        table = pairs.aggregate([]).sort_by([("group", "ascending"), ("value", "ascending")])
        indices = table["group"].to_numpy()
        table = table.filter(np.arange(len(indices)) - np.searchsorted(indices, indices) < _MAX_EXAMPLES)
        for group, value in zip(table["group"].to_pylist(), table["value"].to_pylist(), strict=True):
            self.examples[group] = sorted({*self.examples.get(group, []), value})[:_MAX_EXAMPLES]

    def format_examples(self, group: int) -> str:
        return ", ".join(repr(format_level(value)[:40]) for value in self.examples.get(group, []))


@dataclass
class ColumnReport:
    field: Field | None  # None if the source lacks the column.
    unseen: ValueCounts  # Levels that the fit did not have.
    unreadable: ValueCounts  # Values on which `cluster_predict` raises an error.


class ColumnReader:
    """Like `ColumnEncoder`, but a value that it rejects is counted, and becomes missing."""

    def __init__(
        self, spec: ColumnSpec, table: Table, grouping: Grouping, min_value: float, context: ExecutionContext
    ) -> None:
        """Values up to `min_value` are outside the domain of the model's transform."""
        self._spec, self._table, self._grouping, self._context = spec, table, grouping, context
        self._min_value = max(min_value, -MAX_MAGNITUDE)

    def read_column(self) -> tuple[NumericColumn, ColumnReport]:
        spec, table = self._spec, self._table
        field = table.schema.get_field(spec.name, "model") if spec.name in table.schema else None
        if field is None:
            return self._make_missing_column(), self._make_report(None)
        numbers = table.numbers.get(field.name)
        if numbers and spec.levels and field.is_integer and field.name not in table.keys and exceeds_precision(numbers):
            raise ClusterError(f"column {field.name} holds codes of 2^53 or more. Cast it to VARCHAR in a query.")
        try:
            report = self._make_report(field)
            return self._encode_column(field, report), report
        except ClusterError:  # Its type, or the length of its lists, is not the model's.
            report = self._make_report(field)
            report.unreadable.row_counts += self._grouping.sizes
            return self._make_missing_column(), report

    def _encode_column(self, field: Field, report: ColumnReport) -> NumericColumn:
        spec, table, memory = self._spec, self._table, self._context.memory
        numbers, strings = table.numbers.get(field.name), table.texts.get(field.name)
        if spec.levels is not None:
            strings = strings or table.keys.get(field.name)
        if (spec.role == "vector") != (field.kind == "vector") or not (numbers or strings):
            raise ClusterError(f"column {field.name} is {field.type}.")
        if numbers and spec.role == "vector" and (width := get_vector_width(field.name, numbers)) != spec.width:
            if width:
                raise ClusterError(f"column {field.name} has lists of {width}.")
            return self._make_missing_column()
        is_copied = spec.role == "vector" or ColumnEncoder(replace(spec, missing_codes=()), field, memory).is_identity
        if numbers and is_copied:
            numbers = mask_codes(numbers, spec.missing_codes, memory)
            if self._min_value < numbers.value_range[0] and numbers.value_range[1] <= MAX_MAGNITUDE:
                return numbers
        encoder = ColumnEncoder(spec, field, memory)
        code_encoder = ColumnEncoder(replace(spec, role="category", width=1), field, memory)
        chunks = []
        for index, row_count in enumerate(table.chunk_sizes):
            self._context.report_progress("reading columns")
            groups = self._grouping.get_group_indices(index)
            if numbers and is_copied:
                values = numbers.load_chunk(index).reshape(row_count, -1)
            else:
                if strings:
                    chunk = strings.chunks[index]
                else:
                    assert numbers
                    chunk = DictionaryChunk.from_array(pa.array(numbers.load_chunk(index), from_pandas=True), memory)
                values = self._encode_chunk(chunk, encoder, code_encoder, groups, report)
            if (invalid_mask := (values <= self._min_value) | (values > MAX_MAGNITUDE)).any():
                rows = np.flatnonzero(invalid_mask.any(axis=1))
                examples = map(format_level, values[rows, invalid_mask[rows].argmax(axis=1)].tolist())
                report.unreadable.add_rows(groups[rows], pa.array(examples, pa.large_string()))
                values = np.where(invalid_mask, np.nan, values)
            chunks.append(make_column_chunk(values, memory))
        return NumericColumn(chunks)

    def _encode_chunk(
        self,
        chunk: DictionaryChunk,
        encoder: ColumnEncoder,
        code_encoder: ColumnEncoder,
        groups: Array,
        report: ColumnReport,
    ) -> Array:
        """Return float64[row, spec.width]. `code_encoder` gives an unseen level the code after the last level's."""
        spec = self._spec
        values = pa.concat_arrays([chunk.dictionary, pa.nulls(1, chunk.dictionary.type)])  # Code −1 is NULL.
        unreadable_mask = unseen_mask = np.zeros(len(values), bool)
        readable = values
        if encoder.field.kind != "number" and (spec.levels is None or spec.notation != "plain"):
            unreadable_mask = np.append(read_text_values(spec, chunk.dictionary)[1], False)
            readable = pc.if_else(unreadable_mask, None, values)
        if spec.role == "multi_select":
            strings = chunk.dictionary.cast(pa.large_string())
            unseen_mask = np.append(indicators.has_unknown_option(strings, spec.level_texts), False)
        elif spec.levels is not None:
            unseen_mask = code_encoder.encode_values(readable)[:, 0] == len(spec.levels)
        for counts, mask in ((report.unreadable, unreadable_mask), (report.unseen, unseen_mask)):
            if mask.any():
                rows = np.flatnonzero(mask.take(chunk.codes))
                counts.add_rows(groups[rows], values.take(chunk.codes[rows]))
        return encoder.encode_values(readable).astype(np.float64).take(chunk.codes, axis=0)

    def _make_missing_column(self) -> NumericColumn:
        shapes = ((row_count, self._spec.width) for row_count in self._table.chunk_sizes)
        memory = self._context.memory
        return NumericColumn([make_column_chunk(np.full(shape, np.nan, np.float32), memory) for shape in shapes])

    def _make_report(self, field: Field | None) -> ColumnReport:
        return ColumnReport(field, ValueCounts.from_grouping(self._grouping), ValueCounts.from_grouping(self._grouping))
