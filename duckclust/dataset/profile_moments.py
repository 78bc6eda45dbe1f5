"""The sufficient statistics of a profile, from one pass over the labelled rows."""

import math
from collections.abc import Callable
from functools import reduce
from itertools import batched
from typing import NamedTuple

import numpy as np

from duckclust.dataset.contingency import ContingencyIndex
from duckclust.dataset.profile_variables import ProfileVariable, list_profile_variables
from duckclust.ingest.collector import Table
from duckclust.preprocessing.rows import RowAssembler
from duckclust.runtime.arrays import Array, compute_offsets, concatenate_arrays
from duckclust.runtime.context import ExecutionContext
from duckclust.schema.options import Options
from duckclust.stats.level_totals import compute_indicator_moments, compute_score_moments, sum_levels
from duckclust.stats.moments import Moments, merge_moments

_BYTES_PER_ENTRY = 600  # Working memory for one cell and row, including the chunks' partial results.
_CELLS_PER_CHUNK = 1000  # A task takes one more chunk for this many cells.
_MAX_TASK_CHUNKS = 4  # Of int8 values, which is 16 MB.
_BATCH_ENTRIES = 1 << 15  # Keeps a batch's temporary arrays in the CPU cache.


class GroupBatch(NamedTuple):
    """Groups with the same number of clusters, which makes their statistics rectangular."""

    group_indices: Array  # [group], among the groups that have labelled rows
    cell_indices: Array  # [cluster, group]
    moments: Moments  # [cluster, group, power, row], as in `stats.survey_means`
    sample_sizes: Array  # [group, 1]: the labelled rows with a positive weight


class _ChunkSums(NamedTuple):
    row_counts: Array  # [cell]
    level_totals: list[Array]  # [cell, level, 3] of each variable with levels
    moments: Moments | None  # [cell, power, feature] of the other variables

    def merge_chunk(self, other: _ChunkSums) -> _ChunkSums:
        level_totals = [a + b for a, b in zip(self.level_totals, other.level_totals, strict=True)]
        moments = merge_moments([self.moments, other.moments]) if self.moments and other.moments else None
        return _ChunkSums(self.row_counts + other.row_counts, level_totals, moments)


class ProfileMoments:
    """A cell is a cluster within a group. A row is a mean or a share, which has a value in every cell."""

    def __init__(self, table: Table, options: Options, context: ExecutionContext, is_crosstab: bool) -> None:
        self.cells = cells = ContingencyIndex(table, options, [options.cluster], context)
        variables = list_profile_variables(table, options, context, is_crosstab)
        self.rows = [row for variable in variables for row in variable.list_rows()]
        entry_count = cells.cell_count * len(self.rows)
        context.memory.require(_BYTES_PER_ENTRY * entry_count, f"{entry_count:,} rows of profile", "Use fewer columns")
        self.groups, self.cluster_counts = np.unique(cells.groups, return_counts=True)
        self.cell_offsets = compute_offsets(self.cluster_counts)  # Of each group.
        # A power of 2 is exact, and keeps the squared weights from overflowing or underflowing.
        self.weight_factor = 2.0 ** -max(math.frexp(cells.max_weight)[1], -1000) if options.weights else 1.0
        self._context, self._power_count = context, 2 if options.weights else 1
        sums = self._sum_chunks(variables)
        self._sample_sizes = np.add.reduceat(sums.row_counts, self.cell_offsets[:-1])
        self._moments = self._assemble_moments(variables, sums)

    def map_batches(self, task: Callable[[GroupBatch], None], stage: str) -> None:
        """Run `task` on batches that cover every group once."""

        def run_task(group_indices: Array) -> None:
            cluster_count = self.cluster_counts[group_indices[0]]
            cell_indices = np.arange(cluster_count)[:, None] + self.cell_offsets[group_indices]
            moments = self._moments.take_clusters(cell_indices)
            task(GroupBatch(group_indices, cell_indices, moments, self._sample_sizes[group_indices, None]))

        batches = []
        for cluster_count in np.unique(self.cluster_counts).tolist():
            indices = np.flatnonzero(self.cluster_counts == cluster_count)
            batch_size = max(1, _BATCH_ENTRIES // (cluster_count * len(self.rows)))
            batches += np.split(indices, range(batch_size, len(indices), batch_size))
        self._context.map(run_task, batches, stage)

    def _sum_chunks(self, variables: list[ProfileVariable]) -> _ChunkSums:
        cells, cell_count = self.cells, self.cells.cell_count
        numeric = [variable.column for variable in variables if not variable.levels]
        assembler = RowAssembler(numeric) if numeric else None
        discrete = [(item.column.values, np.sort(_get_codes(item))) for item in variables if item.levels]

        def sum_chunks(chunk_indices: tuple[int, ...]) -> _ChunkSums:
            chunks = [(i, cells.get_weights(i) * self.weight_factor, cells.get_cell_indices(i)) for i in chunk_indices]
            level_totals = [
                reduce(np.add, (sum_levels(*values.chunks[i][:2], codes, *rest, cell_count) for i, *rest in chunks))
                for values, codes in discrete
            ]
            _, weight_chunks, index_chunks = zip(*chunks, strict=True)
            weights, indices = concatenate_arrays(weight_chunks), concatenate_arrays(index_chunks)
            row_counts = np.bincount((indices + 1) * (weights > 0), minlength=cell_count + 1)[1:]
            if not assembler:
                return _ChunkSums(row_counts, level_totals, None)
            rows = concatenate_arrays([assembler.pop_chunk(i) for i in chunk_indices])
            ones, powers = np.ones(len(rows), np.int64), [weights] if self._power_count == 1 else [weights, weights**2]
            parts = [Moments.from_values(rows, power, ones, indices, cell_count) for power in powers]
            return _ChunkSums(row_counts, level_totals, Moments(*np.stack(parts, axis=2)))

        # With many cells, merging a partial result costs as much as summing a chunk.
        max_task_chunks = max(1, _MAX_TASK_CHUNKS // np.dtype(assembler.dtype if assembler else np.int8).itemsize)
        tasks = batched(cells.chunk_indices, min(1 + cell_count // _CELLS_PER_CHUNK, max_task_chunks), strict=False)
        return reduce(_ChunkSums.merge_chunk, self._context.map_lazily(sum_chunks, tasks, "adding up"))

    def _assemble_moments(self, variables: list[ProfileVariable], sums: _ChunkSums) -> Moments:
        """Return the moments [cell, power, row]."""
        parts, level_totals, offset = [], iter(sums.level_totals), 0
        for variable in variables:
            self._context.cancellation.raise_if_cancelled()
            if variable.levels:
                parts += _compute_level_moments(variable, next(level_totals), self._power_count)
            elif sums.moments:
                width = variable.column.spec.width
                parts.append(Moments(*(field[..., offset : offset + width] for field in sums.moments)))
                offset += width
        return Moments(*(np.concatenate(fields, axis=2) for fields in zip(*parts, strict=True)))


def _get_codes(variable: ProfileVariable) -> Array:
    return np.array([level.code for level in variable.levels], float)


def _compute_level_moments(variable: ProfileVariable, totals: Array, power_count: int) -> list[Moments]:
    """Return the moments of the variable's rows in their order, from its totals[cell, level by code, 3]."""
    totals = totals[:, _get_codes(variable).argsort().argsort()].swapaxes(1, 2)
    row_counts, weights = totals[:, :1], totals[:, 1 : 1 + power_count]
    parts = [compute_indicator_moments(row_counts, weights)]
    if variable.is_ordered:
        numbers = np.array([level.number for level in variable.levels])
        parts.insert(0, compute_score_moments(row_counts, weights, numbers))
        if variable.has_top_box:
            parts.append(compute_score_moments(row_counts, weights, 1.0 * (numbers >= numbers[-2])))
    return parts
