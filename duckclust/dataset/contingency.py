"""Indexes labelled rows by group and label, for summaries that need no points."""

import math

import numpy as np
import pyarrow as pa

from duckclust.dataset.grouping import Grouping
from duckclust.dataset.noise import NoiseLabel, match_noise_levels
from duckclust.ingest.collector import Table
from duckclust.preprocessing.reserved_columns import read_label_column, read_weight_column
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import ClusterError
from duckclust.schema.fields import normalize_identifier
from duckclust.schema.options import Options


class ContingencyIndex:
    """A cell is a combination of a group and one level of each label column that has rows."""

    def __init__(self, table: Table, options: Options, labels: list[str], context: ExecutionContext) -> None:
        if not table.row_count:
            raise ClusterError("the source has no rows. Check its filters.")
        self.grouping = Grouping.from_table(table, options.by, context)
        self._weights = read_weight_column(table, options.weights, context) if options.weights else None
        self.max_weight = self._weights.value_range[1] if self._weights else 1.0
        self._labels = [read_label_column(table, name, context) for name in labels]
        self.levels = [column.levels for column, _ in self._labels]
        self.shape = (len(self.grouping.sizes), *map(len, self.levels))
        self.chunk_indices, self._chunk_sizes = range(len(table.chunk_sizes)), table.chunk_sizes
        self._ones = np.ones(max(table.chunk_sizes))
        if math.prod(self.shape) > 1 << 62:
            raise ClusterError(
                f"columns {', '.join(labels)} have too many distinct labels: {math.prod(self.shape):.0e} combinations, "
                "and the limit is 2^62. Name columns of clusters."
            )
        self._cell_codes = self._find_cell_codes(context)
        if not len(self._cell_codes):
            raise ClusterError(f"no rows have a label in {' and '.join(labels)}. Check the source.")
        self.cell_count = len(self._cell_codes)
        self.groups, *self.labels = np.unravel_index(self._cell_codes, self.shape)

    def get_cell_indices(self, chunk_index: int) -> Array:
        """Return each row's cell, or −1 for a row without a label."""
        codes = self._compute_codes(chunk_index)
        is_dense = self._cell_codes[-1] < self.cell_count
        indices = codes if is_dense else np.searchsorted(self._cell_codes, codes, "right") - 1
        return indices.astype(np.int32, copy=False)

    def find_noise_cells(self, noise_label: NoiseLabel, column_index: int = 0) -> Array:
        """Return bool[cell]: whether its level of that label column is `noise_label`."""
        return match_noise_levels(self.levels[column_index], noise_label)[self.labels[column_index]]

    def get_weights(self, chunk_index: int) -> Array:
        return (
            np.ascontiguousarray(self._weights.load_chunk(chunk_index))
            if self._weights
            else self._ones[: self._chunk_sizes[chunk_index]]
        )

    def _find_cell_codes(self, context: ExecutionContext) -> Array:
        if self.shape[0] == len(self._labels) == 1:  # Each level is a cell, and has rows.
            return np.flatnonzero(self._labels[0][1])
        chunk_codes = context.map(
            lambda chunk_index: pa.array(self._compute_codes(chunk_index)).unique().to_numpy(), self.chunk_indices
        )
        cell_codes = np.unique(np.concatenate(chunk_codes))
        return cell_codes[cell_codes >= 0]

    def _compute_codes(self, chunk_index: int) -> Array:
        fits_int32 = math.prod(self.shape) < 1 << 31
        codes: Array = self.grouping.get_group_indices(chunk_index).astype(np.int32 if fits_int32 else np.int64)
        for column, cluster_mask in self._labels:
            label_codes = column.get_codes(chunk_index)
            codes *= len(cluster_mask)
            codes += label_codes
            if label_codes.min() < 0 or not cluster_mask.all():
                codes[~np.append(cluster_mask, False)[label_codes]] = -1  # Later columns leave it negative.
        return np.maximum(codes, -1, out=codes)


def compute_partition_coefficients(
    table: Table, options: Options, noise_label: NoiseLabel, context: ExecutionContext
) -> dict[int, float]:
    """Return Dunn's partition coefficient of each group, from the column cluster_membership."""
    memberships = table.numbers.get("cluster_membership")
    if memberships is None or normalize_identifier(options.cluster) != "cluster" or memberships.observed_count <= 0:
        return {}
    cells = ContingencyIndex(table, options, [options.cluster], context)
    total, weight = np.zeros((2, cells.shape[0]))
    cluster_mask = np.append(~cells.find_noise_cells(noise_label), False)
    for chunk_index in cells.chunk_indices:
        squares = (memberships.load_chunk(chunk_index) ** 2).sum(axis=1)
        row_weights, group = (
            cells.get_weights(chunk_index) * (squares > 0) * cluster_mask[cells.get_cell_indices(chunk_index)],
            cells.grouping.get_group_indices(chunk_index),
        )
        total += np.bincount(group, row_weights * np.nan_to_num(squares), len(total))
        weight += np.bincount(group, row_weights, len(total))
    return {i: total[i] / weight[i] for i in np.flatnonzero(weight).tolist()}
