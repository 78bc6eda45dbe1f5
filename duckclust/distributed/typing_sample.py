"""The rows from which columns are typed: a uniform sample of all chunks, and their witness rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from duckclust.distributed.backend import open_task_context
from duckclust.distributed.partitions import SourceChunk, make_batch
from duckclust.distributed.samples import draw_uniform_indices
from duckclust.distributed.witnesses import mark_number_witnesses, mark_text_witnesses
from duckclust.ingest.collector import BatchCollector, Table, get_list_lengths, get_vector_width
from duckclust.ingest.columns import DictionaryChunk, widen_values
from duckclust.preprocessing.value_checks import check_finite
from duckclust.runtime.arrays import Array, compute_offsets
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import ClusterError
from duckclust.schema.fields import Schema
from duckclust.schema.transfer import TransferPlan

_MAX_CATEGORY_LEVELS = 100_000


class SourceRows(NamedTuple):
    """Untyped rows, with their columns in the order of a `TransferPlan`."""

    row_indices: Array  # Among the rows of all files.
    numbers: Array  # float64[row, column]: the plan's numbers and weights
    others: list[pa.Array]  # Its vectors, texts and keys.

    @classmethod
    def concatenate(cls, parts: Sequence[SourceRows]) -> SourceRows:
        row_indices, numbers, others = zip(*parts, strict=True)
        columns = [pa.concat_arrays(arrays) for arrays in zip(*others, strict=True)]
        return cls(np.concatenate(row_indices), np.concatenate(numbers), columns)

    def take_rows(self, indices: Array) -> SourceRows:
        others = [column.take(indices) for column in self.others]
        return SourceRows(self.row_indices[indices], self.numbers[indices], others)


class TypingSample(NamedTuple):
    uniform_rows: SourceRows
    witness_rows: SourceRows
    null_weight_count: int


@dataclass(frozen=True)
class TypingSampler:
    plan: TransferPlan
    fraction: float
    seed: int
    complete_names: frozenset[str] = frozenset()  # The columns in which every distinct value needs a witness.

    def sample_chunk(self, chunk: SourceChunk, context: ExecutionContext) -> TypingSample:
        plan, table = self.plan, chunk.table
        columns = {name: table.numbers[name].chunks[0] for name in plan.numbers + plan.weights}
        dictionaries = [table.texts[name].chunks[0] for name in plan.texts]
        dictionaries += [table.keys[name].chunks[0] for name in plan.keys]
        matrices = {id(column.matrix): column.matrix for column in columns.values()}.values()
        numbers = [column.values for column in columns.values()]
        mask = self._find_witnesses(table.row_count, matrices, numbers, dictionaries, context)
        for name in plan.vectors:
            check_finite(name, table.numbers[name])
            if get_vector_width(name, table.numbers[name]):
                mask[np.isnan(table.numbers[name].load_chunk(0)).all(axis=1).argmin()] = True

        def take_rows(indices: Array) -> SourceRows:
            matrix = np.empty((len(indices), len(numbers)))
            for j, values in enumerate(numbers):
                matrix[:, j] = widen_values(values[indices])
            others = [_convert_to_lists(table.numbers[name].chunks[0].values[indices]) for name in plan.vectors]
            for codes, dictionary in dictionaries:
                others.append(dictionary.take(pa.array(codes[indices], mask=codes[indices] < 0)))
            return SourceRows(chunk.first_row + indices, matrix, others)

        indices = draw_uniform_indices(table.row_count, self.fraction, [self.seed, chunk.first_row])
        null_weight_count = sum(table.row_count - columns[name].observed_count for name in plan.weights)
        return TypingSample(take_rows(indices), take_rows(np.flatnonzero(mask)), null_weight_count)

    def merge_samples(self, samples: Iterable[TypingSample]) -> TypingSample:
        uniform_parts, witness_parts, null_weight_counts = zip(*samples, strict=True)
        rows, vector_count = SourceRows.concatenate(witness_parts), len(self.plan.vectors)
        with open_task_context() as context:
            dictionaries = [DictionaryChunk.from_array(column, context.memory) for column in rows.others[vector_count:]]
            mask = self._find_witnesses(len(rows.numbers), [rows.numbers], list(rows.numbers.T), dictionaries, context)
        for lists in rows.others[:vector_count]:
            mask[np.unique(get_list_lengths(lists), return_index=True)[1]] = True
        witness_rows = rows.take_rows(np.flatnonzero(mask))
        return TypingSample(SourceRows.concatenate(uniform_parts), witness_rows, sum(null_weight_counts))

    def build_table(self, schema: Schema, sample: TypingSample, context: ExecutionContext) -> Table:
        """Return the uniform and witness rows, each once."""
        rows = SourceRows.concatenate([sample.uniform_rows, sample.witness_rows])
        rows = rows.take_rows(np.unique(rows.row_indices, return_index=True)[1])
        columns = [pa.array(values) for values in np.ascontiguousarray(rows.numbers.T)] + rows.others
        collector = BatchCollector(schema, self.plan, context)
        collector.add_batch(make_batch(0, columns, len(self.plan.numbers)))
        return collector.build_table()

    def _find_witnesses(
        self,
        row_count: int,
        matrices: Iterable[Array],
        numbers: list[Array],
        dictionaries: list[DictionaryChunk],
        context: ExecutionContext,
    ) -> Array:
        """Return bool[row]. `numbers` are the columns of `matrices`, in the plan's order."""
        plan, mask = self.plan, np.zeros(row_count, bool)
        mask[:1] = True
        for matrix in matrices:
            mark_number_witnesses(matrix, mask)
        named_dictionaries = list(zip(plan.texts + plan.keys, dictionaries, strict=True))
        for name, values in zip(plan.numbers + plan.weights, numbers, strict=True):
            if name in self.complete_names:
                named_dictionaries.append((name, DictionaryChunk.from_array(pa.array(values), context.memory)))
        for name, chunk in named_dictionaries:
            if name in self.complete_names and len(chunk.dictionary) > _MAX_CATEGORY_LEVELS:
                raise ClusterError(
                    f"column {name} has more than {_MAX_CATEGORY_LEVELS:,} levels, the limit for engine 'dask'. "
                    "Merge its rare levels, or leave it out with exclude."
                )
            mark_text_witnesses(chunk, name in self.complete_names, mask)
        return mask


def _convert_to_lists(stored_values: Array) -> pa.Array:
    """Return a list of doubles for each row of stored_values[row, element], empty if all its elements are missing."""
    values = widen_values(stored_values)
    observed_mask = ~np.isnan(values).all(axis=1)
    offsets = compute_offsets(observed_mask * values.shape[1]).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, values[observed_mask].ravel())
