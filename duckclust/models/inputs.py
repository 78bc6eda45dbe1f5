"""Reads a stored model's features and groups from batches of new rows."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from duckclust.ingest.buffers import MAX_MAGNITUDE, ColumnBuffers, copy_columns, get_type_codes
from duckclust.models.model import BufferInputs
from duckclust.models.stored_model import GroupKey, GroupMatcher, StoredModel
from duckclust.preprocessing.encoding import ColumnEncoder
from duckclust.preprocessing.value_checks import check_magnitude, make_missing_value_error
from duckclust.runtime.arrays import Array, compute_offsets
from duckclust.runtime.errors import ClusterError
from duckclust.runtime.jit import kernel
from duckclust.runtime.memory import MemoryBudget
from duckclust.schema.fields import Field, Schema
from duckclust.schema.transfer import Batch, TransferPlan

_MAX_CACHED_UNKNOWN_GROUPS = 4096


class BatchReader:
    def __init__(self, stored: StoredModel, schema: Schema, plan: TransferPlan, memory: MemoryBudget) -> None:
        self._stored = stored
        self._type_codes: Array | None = None
        self._get_zeros = lru_cache(2)(lambda count: np.zeros(count, np.int64))  # Allocating releases the GIL.
        self.fields = [_get_required_field(schema, spec.name) for spec in stored.column_specs]
        self._group_fields = [_get_required_field(schema, name) for name in stored.options.by]
        self._number_indices = {name: j for j, name in enumerate(plan.numbers)}
        self._other_indices = {name: j for j, name in enumerate(plan.weights + plan.vectors + plan.texts + plan.keys)}
        self._offsets = compute_offsets([spec.width for spec in stored.column_specs])
        width, max_code_count = self._offsets[-1], max(len(spec.missing_codes) for spec in stored.column_specs)
        self.buffer_inputs = inputs = BufferInputs(np.full(width, -1), np.full((width, max_code_count), np.nan))
        self._encoders: dict[int, ColumnEncoder] = {}  # By the index of their first feature.
        for spec, field, offset in zip(stored.column_specs, self.fields, self._offsets.tolist(), strict=False):
            is_copied = ColumnEncoder(replace(spec, missing_codes=()), field, memory).is_identity
            if is_copied and field.name in self._number_indices:
                inputs.source_indices[offset] = self._number_indices[field.name]
                inputs.missing_codes[offset, : len(spec.missing_codes)] = spec.missing_codes
            else:
                self._encoders[offset] = ColumnEncoder(spec, field, memory)
        self._group_matcher = GroupMatcher(stored, self._group_fields)
        self._group_cache: dict[GroupKey, int] = {}

    def get_buffers(self, batch: Batch) -> ColumnBuffers:
        if self._type_codes is None:
            self._type_codes = get_type_codes(batch.numbers)
        return ColumnBuffers.from_struct(batch.numbers, self._type_codes)

    def read_rows(self, batch: Batch) -> Array:
        """Return float64[row, feature]."""
        source_indices, missing_codes = self.buffer_inputs
        rows, needs_check = np.empty((len(batch.others), len(source_indices))), bool(self._encoders)
        if self._number_indices:
            needs_check |= bool(copy_columns(*self.get_buffers(batch), source_indices, rows, 0))
        if missing_codes.size:
            needs_check |= _mask_missing_codes(rows, np.ascontiguousarray(missing_codes.T))
        for offset, encoder in self._encoders.items():
            rows[:, offset : offset + encoder.spec.width] = encoder.encode_values(
                self._get_column(batch, encoder.field)
            )
        if needs_check:
            self._check_values(rows)
        return rows

    def read_group_indices(self, batch: Batch) -> Array:
        """Return each row's index among the model's groups, or −1."""
        indices = self._get_zeros(len(batch.others))
        if not self._group_fields:
            return indices
        keys: list[GroupKey] = [()]
        for field in self._group_fields:
            column = pc.dictionary_encode(self._get_column(batch, field), null_encoding="encode")
            values = column.dictionary.to_pylist()
            codes, indices = np.unique(indices * len(values) + column.indices.to_numpy(), return_inverse=True)
            keys = [(*keys[code // len(values)], values[code % len(values)]) for code in codes.tolist()]
        if len(self._group_cache) > 2 * len(self._stored.groups) + _MAX_CACHED_UNKNOWN_GROUPS:
            self._group_cache = {}
        cache = self._group_cache  # Other threads may replace the attribute.
        new_keys = list(set(keys).difference(cache))
        cache.update(zip(new_keys, self._group_matcher.find_groups(new_keys), strict=True))
        return np.array([cache[key] for key in keys])[indices]

    def _check_values(self, rows: Array) -> None:
        rejects_missing = self._stored.options.missing == "error"
        has_overflow = np.fmax.reduce(rows, None) > MAX_MAGNITUDE or np.fmin.reduce(rows, None) < -MAX_MAGNITUDE
        if not (has_overflow or rejects_missing):
            return
        magnitudes, missing_mask = np.fmax.reduce(np.abs(rows), initial=0.0), np.isnan(rows).any(axis=0)
        for j in np.flatnonzero((magnitudes > MAX_MAGNITUDE) | (missing_mask & rejects_missing)):
            name = self.fields[np.searchsorted(self._offsets, j, "right") - 1].name
            check_magnitude(name, magnitudes[j])
            raise make_missing_value_error(name)

    def _get_column(self, batch: Batch, field: Field) -> pa.Array:
        if field.name in self._other_indices:
            return batch.others.field(self._other_indices[field.name])
        if field.name not in self._number_indices:
            raise ClusterError(f"column {field.name} is {field.type}. Cast it to VARCHAR in a query.")
        return batch.numbers.field(1 + self._number_indices[field.name])


def _get_required_field(schema: Schema, name: str) -> Field:
    if name not in schema:
        raise ClusterError(
            f"the model needs the column {name}, which the source lacks. Add it in a query, "
            "as NULL if it was not asked."
        )
    return schema.get_field(name, "model")


@kernel
def _mask_missing_codes(rows: Array, codes: Array) -> bool:
    """Set rows float64[row, feature] to NaN where they equal codes float64[code, feature]. Return whether any did."""
    has_codes = False
    for i in range(len(rows)):
        for index in range(len(codes)):
            for j in range(rows.shape[1]):
                is_code = rows[i, j] == codes[index, j]
                rows[i, j] = np.nan if is_code else rows[i, j]
                has_codes |= is_code
    return has_codes
