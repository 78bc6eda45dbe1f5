"""The points of one fit, and their mapping to the partitions of the canonical order."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from duckclust.algorithms.result import FitResult
from duckclust.dataset.canonical_order import RowPartition
from duckclust.distances import metrics
from duckclust.distances.blocks import Block
from duckclust.distances.points import Points, split_blocks
from duckclust.distances.tiles import DistanceKernel
from duckclust.preprocessing.column_spec import ColumnSpec
from duckclust.preprocessing.preprocessor import Preprocessor, fit_preprocessor
from duckclust.preprocessing.transform import TrainingRows, Transformed
from duckclust.runtime.arrays import Array, compute_offsets, compute_sort_keys, concatenate_arrays
from duckclust.runtime.backend import ThreadBackend
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.memory import release_mapped_pages
from duckclust.schema.options import Options

_UNDEFINED_DISTANCE_SAMPLE_SIZE = 256  # The points whose mean distance replaces undefined distances.


class PartitionMapping(NamedTuple):
    """Maps slices of a group's points to one partition's row indices. None means all its rows, in order."""

    partition_index: int
    row_count: int
    point_slice: slice
    point_rows: Array | None
    zero_weight_slice: slice
    zero_weight_rows: Array | None

    def scatter_to_rows(self, point_values: Array, zero_weight_values: Array | None, fill: Any) -> Array:
        if self.point_rows is None:
            return point_values[self.point_slice]
        result = np.full((self.row_count, *point_values.shape[1:]), fill, point_values.dtype)
        result[self.point_rows] = point_values[self.point_slice]
        if zero_weight_values is not None and self.zero_weight_rows is not None:
            result[self.zero_weight_rows] = zero_weight_values[self.zero_weight_slice]
        return result


def _make_empty_indices() -> Array:
    return np.empty(0, np.int32)


@dataclass(frozen=True)
class Group:
    index: int
    points: Points
    preprocessor: Preprocessor
    mappings: list[PartitionMapping]
    labels: Array  # int32[point] for functions that evaluate labels, and otherwise empty.
    zero_weight_points: Points | None = None
    zero_weight_labels: Array = field(default_factory=_make_empty_indices)
    raw_blocks: list[Block] = field(default_factory=list)  # `points` before preprocessing, if requested.
    source_partitions: dict[int, RowPartition] = field(default_factory=dict)  # For `assign_zero_weight_points`.
    column_point_indices: Array = field(default_factory=_make_empty_indices)  # If transposed. −1 means no point.

    def assign_zero_weight_points(self, result: FitResult, context: ExecutionContext) -> FitResult:
        """Label `zero_weight_points` as a stored model would.

        With missing values, medoids can be at distance 0 from each other. The tie rule is then
        overridden only for a row whose source values equal a medoid's, whatever preprocessing merges.
        """
        assert self.zero_weight_points is not None
        if result.medoids is None or result.centers is None or not self.source_partitions:
            return result.assign_points(self.points, self.zero_weight_points, context)

        def load_keys(mapping: PartitionMapping, rows: Array) -> Array:
            block = _make_block(self.source_partitions[mapping.partition_index], rows)
            return compute_sort_keys(block.load_coordinates())

        labels, distances = self.zero_weight_points.find_nearest(result.centers, context)
        for mapping in self.mappings:  # Identical rows hash to the same partition.
            offsets = result.medoids - mapping.point_slice.start
            clusters = np.flatnonzero((offsets >= 0) & (result.medoids < mapping.point_slice.stop))
            if not len(clusters) or mapping.zero_weight_rows is None or not len(mapping.zero_weight_rows):
                continue
            assert mapping.point_rows is not None
            keys = load_keys(mapping, mapping.zero_weight_rows)
            medoid_keys = load_keys(mapping, mapping.point_rows[offsets[clusters]])
            for cluster, key in zip(clusters, medoid_keys, strict=True):
                labels[mapping.zero_weight_slice][keys == key] = cluster
        return FitResult(result.k, labels, point_columns={"cluster_distance": distances})

    def make_partition_readers(
        self, point_values: Array, zero_weight_values: Array | None, fill: Any
    ) -> dict[int, Callable[[], Array]]:
        """Return, by partition index, a function that computes the values of that partition's rows."""
        return {
            mapping.partition_index: partial(mapping.scatter_to_rows, point_values, zero_weight_values, fill)
            for mapping in self.mappings
        }


class _RowSelection(NamedTuple):
    """A subset of each partition's rows."""

    blocks: list[Block]
    row_indices: list[Array | None]  # None means all rows.

    @property
    def row_count(self) -> int:
        return sum(len(block.values) for block in self.blocks)

    @property
    def slices(self) -> list[slice]:
        offsets = compute_offsets([len(block.values) for block in self.blocks]).tolist()
        return [slice(*pair) for pair in pairwise(offsets)]

    def take_labels(self, partitions: Iterable[RowPartition]) -> Array:
        labels = [
            partition.labels if rows is None else partition.labels[rows]
            for partition, rows in zip(partitions, self.row_indices, strict=True)
            if partition.labels is not None
        ]
        return concatenate_arrays(labels) if labels else _make_empty_indices()

    def transform_rows(self, transform: Callable[[Block], Transformed], context: ExecutionContext) -> _RowSelection:
        def transform_block(i: int) -> Transformed:
            (block, remaining), rows = transform(self.blocks[i]), self.row_indices[i]
            rows = rows if remaining is None else remaining if rows is None else rows[remaining]
            return block._replace(values=context.memory.retain(block.values)), rows

        results = context.map(transform_block, range(len(self.blocks)), "scaling")
        return _RowSelection([block for block, _ in results], [rows for _, rows in results])


def build_group(
    index: int,
    partitions: dict[int, RowPartition],
    specs: list[ColumnSpec],
    options: Options,
    lookup_kernel: DistanceKernel | None,
    keep_raw_values: bool,
    context: ExecutionContext,
    preprocessor: Preprocessor | None = None,
) -> Group | None:
    """Return None if no row with positive weight can be assigned. `lookup_kernel` is for metric 'precomputed'.

    `preprocessor` is fitted to these rows unless it is given.
    """
    weighted, zero_weight, weight_unit = _split_by_weight(partitions.values())
    if not weighted.row_count:
        return None
    if preprocessor:
        fitted = weighted.transform_rows(preprocessor.apply, context)
    else:
        row_count = sum(int(block.row_counts.sum()) for block in weighted.blocks)
        rows = TrainingRows(ThreadBackend(weighted.blocks, context), specs, options, row_count)
        preprocessor, prepared = fit_preprocessor(rows)
        assert isinstance(prepared, ThreadBackend)
        if zero_weight.row_count and options.missing == "pairwise" and not preprocessor.has_missing:
            preprocessor = preprocessor.allow_missing_values(zero_weight.blocks)
        fitted = weighted._replace(blocks=list(prepared.blocks)).transform_rows(preprocessor.finish_block, context)
    if not fitted.row_count:
        return None
    if lookup_kernel is None:
        points = _set_undefined_distance(preprocessor.make_points(split_blocks(fitted.blocks)), options)
    else:
        points = Points(split_blocks(fitted.blocks), lookup_kernel, "precomputed", "precomputed", False)
    if options.weights:
        points = replace(points, weight_unit=weight_unit)
    if zero_weight.row_count:
        zero_weight = zero_weight.transform_rows(preprocessor.apply, context)
    sizes = [len(partition.values) for partition in partitions.values()]
    selections = fitted.slices, fitted.row_indices, zero_weight.slices, zero_weight.row_indices
    mappings = list(map(PartitionMapping, partitions, sizes, *selections, strict=True))
    raw_blocks = []
    if keep_raw_values:
        raw_blocks = split_blocks(list(map(_make_block, partitions.values(), fitted.row_indices, strict=True)))
    group = Group(index, points, preprocessor, mappings, fitted.take_labels(partitions.values()), raw_blocks=raw_blocks)
    if not zero_weight.row_count:
        return group
    return replace(
        group,
        zero_weight_points=replace(points, blocks=split_blocks(zero_weight.blocks)),
        zero_weight_labels=zero_weight.take_labels(partitions.values()),
        source_partitions=partitions if points.has_missing else {},
    )


def _make_block(partition: RowPartition, rows: Array | None) -> Block:
    block = Block.from_values(*partition[:3])
    return block if rows is None else block.take_rows(rows)


def _split_by_weight(partitions: Iterable[RowPartition]) -> tuple[_RowSelection, _RowSelection, float]:
    """Return the rows with positive weight, rescaled to a mean of 1; those with weight 0; and the former mean."""
    weighted, zero_weight, weight_unit = _RowSelection([], []), _RowSelection([], []), 1.0
    for partition in partitions:
        weight_unit = partition.weight_unit
        zero_rows = np.flatnonzero(partition.weights == 0)
        positive_rows = np.flatnonzero(partition.weights) if len(zero_rows) else None
        for selection, rows in ((weighted, positive_rows), (zero_weight, zero_rows)):
            selection.blocks.append(_make_block(partition, rows))
            selection.row_indices.append(rows)
            release_mapped_pages()
    if weighted.row_count:
        count, total = np.sum([(block.row_counts.sum(), block.weights.sum()) for block in weighted.blocks], axis=0)
        weight_unit *= float(total / count)
        if count != total:  # Skip rescaling by 1: block.weights may be memory-mapped.
            for block in weighted.blocks:
                np.multiply(block.weights, count / total, out=block.weights)
    return weighted, zero_weight, weight_unit


def _set_undefined_distance(points: Points, options: Options) -> Points:
    """Return `points` with a distance for the pairs that missing values leave undefined."""
    if not points.has_missing:
        return points
    distance = 1.0
    # Rows that each have more than half of the columns always share one.
    if options.min_answered <= 0.5 or options.metric_traits.is_angular:
        sample = points.load_coordinates(np.arange(min(points.point_count, _UNDEFINED_DISTANCE_SAMPLE_SIZE)))
        distance = metrics.compute_mean_distance(points.distance_kernel, sample)
    return replace(points, distance_kernel=metrics.set_undefined_distance(points.distance_kernel, distance))
