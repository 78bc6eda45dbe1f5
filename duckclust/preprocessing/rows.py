"""Assembles feature columns into row matrices, and classifies and hashes their rows."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from duckclust.distances.blocks import widen_value
from duckclust.ingest.chunk_matrix import STORAGE_DTYPES, copy_matrix_columns
from duckclust.ingest.columns import widen_values
from duckclust.preprocessing.column_spec import ColumnSpec
from duckclust.preprocessing.inference import TypedColumn
from duckclust.runtime.arrays import Array, compute_offsets
from duckclust.runtime.jit import inner_kernel, kernel
from duckclust.schema.options import Options
from duckclust.simd.registers import MISSING_INT8

# A row's status: it can be assigned, has too few observed values, or has no direction under an angular metric.
ASSIGNABLE, INCOMPLETE, DEGENERATE = range(3)
_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)  # SplitMix64's increment


class RowRequirements(NamedTuple):
    """What a row needs in order to be assigned to a cluster."""

    min_observed_count: int
    needs_direction: bool  # Some value is not 0.
    needs_variance: bool
    uncounted_indices: tuple[int, ...] = ()  # Each question's indicators after its first, which are observed with it.

    @classmethod
    def from_options(cls, options: Options, specs: Sequence[ColumnSpec]) -> RowRequirements:
        fraction = 1.0 if options.missing == "drop" else options.min_answered
        is_angular = options.metric_traits.is_angular and not options.transpose
        offsets = compute_offsets([spec.width for spec in specs]).tolist()
        uncounted_indices = tuple(
            j for i, spec in enumerate(specs) if spec.has_indicators for j in range(offsets[i] + 1, offsets[i + 1])
        )
        min_observed_count = count_required_answers(fraction, offsets[-1] - len(uncounted_indices))
        return cls(min_observed_count, is_angular, is_angular and options.metric_traits.is_centered, uncounted_indices)

    def classify_rows(self, values: Array) -> Array:
        return _classify_rows(values, *self[:3], np.array(self.uncounted_indices, np.uintp))

    def to_sql(self) -> str:
        """Return the condition on the row __x."""
        count = "list_count(__x)"
        if self.uncounted_indices:
            count += f" - list_count(list_select(__x, {[j + 1 for j in self.uncounted_indices]}))"
        condition = f"{count} >= {self.min_observed_count}"
        if self.needs_variance:
            return f"{condition} AND list_min(__x) < list_max(__x)"
        return condition + " AND (list_min(__x) <> 0 OR list_max(__x) <> 0)" * self.needs_direction


def count_required_answers(fraction: float, question_count: int) -> int:
    return max(1, int(np.ceil(fraction * question_count - 1e-9)))


class RowAssembler:
    """Holds its own references to the columns' chunks, and releases each one as it is assembled."""

    def __init__(self, columns: Sequence[TypedColumn]) -> None:
        self.specs = [column.spec for column in columns]
        self._offsets = compute_offsets([spec.width for spec in self.specs]).tolist()
        self.width: int = self._offsets[-1]
        self.dtype: Any = STORAGE_DTYPES[
            max(chunk.storage_kind for column in columns for chunk in column.values.chunks)
        ]
        self._chunks = dict(enumerate(zip(*(column.values.chunks for column in columns), strict=True)))
        self._salts = _make_salts(self.width)
        self._level_hashes = {
            offset: _hash_levels(spec.levels)
            for offset, spec in zip(self._offsets, self.specs, strict=False)
            if spec.levels is not None and spec.role != "number" and not spec.has_indicators
        }

    def pop_chunk(self, chunk_index: int) -> Array:
        """Remove a chunk and return it as dtype[row, column]."""
        copies: dict[int, tuple[Array, list[int], list[int]]] = {}  # Columns that were read together share a matrix.
        for chunk, offset in zip(self._chunks.pop(chunk_index), self._offsets, strict=False):
            matrix, sources, targets = copies.setdefault(id(chunk.matrix), (chunk.matrix, [], []))
            indices = range(matrix.shape[1]) if chunk.column_index is None else [chunk.column_index]
            sources += indices
            targets += range(offset, offset + len(indices))
        if (matrix.shape[1], matrix.dtype) == (self.width, self.dtype) and sources == [*range(self.width)]:
            return matrix
        rows = np.empty((len(matrix), self.width), self.dtype)
        if sum(len(targets) for _, _, targets in copies.values()) < self.width:  # A chunk has only NULL lists.
            rows[:] = MISSING_INT8 if self.dtype == np.int8 else np.nan
        for matrix, sources, targets in copies.values():
            copy_matrix_columns(matrix, sources, rows, targets)
        return rows

    def hash_rows(self, matrix: Array) -> Array:
        """Hash each row's values as doubles and its levels by name, so that neither dtype nor codes matter."""
        salts = self._salts.copy()
        salts[list(self._level_hashes)] = 0
        hashes = _hash_rows(matrix, salts)
        for j, level_hashes in self._level_hashes.items():
            codes = np.nan_to_num(widen_values(matrix[:, j]), nan=-1).astype(np.int64)
            hashes += _mix_bits(level_hashes + self._salts[j])[codes]
        return hashes


def hash_values(values: Array) -> Array:
    """Return uint64[row] for values[row, column] of any stored dtype."""
    return _hash_rows(values, _make_salts(values.shape[1]))


def _make_salts(width: int) -> Array:
    return _mix_bits(np.arange(1, width + 1, dtype=np.uint64) * _GOLDEN_GAMMA)


def _hash_levels(levels: list[Any]) -> Array:
    """Return uint64[level + 1]. The last entry, 0, is for a missing value."""
    digests = (hashlib.blake2b(str(level).encode(), digest_size=8).digest() for level in levels)
    return np.frombuffer(b"".join(digests) + bytes(8), "<u8")


def _mix_bits(bits: Any) -> Any:
    """The finalizer of SplitMix64 (Steele, Lea and Flood 2014)."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


_mix_scalar_bits = inner_kernel(_mix_bits)


@kernel
def _hash_rows(values: Array, salts: Array) -> Array:
    """values [row, column], salts uint64[column] -> uint64[row]. Columns with salt 0 are skipped."""
    hashes = np.empty(len(values), np.uint64)
    for i in range(len(values)):
        total = np.uint64(0)
        for j in range(len(salts)):
            value = widen_value(values[i, j]) + 0.0  # −0 becomes 0.
            bits = np.float64(value if value == value else np.inf).view(np.uint64)
            total += _mix_scalar_bits(bits + salts[j]) if salts[j] else np.uint64(0)
        hashes[i] = total
    return hashes


@kernel
def _classify_rows(
    values: Array, min_observed_count: int, needs_direction: bool, needs_variance: bool, uncounted_indices: Array
) -> Array:
    """values [row, column], uncounted_indices uintp[index] -> int8[row] of statuses."""
    row_status = np.zeros(len(values), np.int8)
    for i in range(len(values)):
        observed_count = 0
        for j in range(values.shape[1]):
            value = widen_value(values[i, j])
            observed_count += value == value
        for j in uncounted_indices:
            value = widen_value(values[i, j])
            observed_count -= value == value
        if observed_count < min_observed_count:
            row_status[i] = INCOMPLETE
        elif needs_direction:
            previous = np.nan if needs_variance else 0.0
            row_status[i] = DEGENERATE
            for j in range(values.shape[1]):
                value = widen_value(values[i, j])
                if value < previous or value > previous:
                    row_status[i] = ASSIGNABLE
                    break
                previous = value if value == value else previous
    return row_status
