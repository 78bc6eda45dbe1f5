"""Builds each group's points from a table's columns. Every common argument takes effect here."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from duckclust.dataset import precomputed, transposed
from duckclust.dataset.canonical_order import CanonicalOrder, SortInput
from duckclust.dataset.grouping import Grouping
from duckclust.dataset.groups import Group, build_group
from duckclust.distances import lookup
from duckclust.distances.catalog import CENTROID_METRICS
from duckclust.distances.tiles import DistanceKernel
from duckclust.ingest.chunk_matrix import make_column_chunk
from duckclust.ingest.collector import Table
from duckclust.ingest.columns import DictionaryColumn, NumericColumn
from duckclust.preprocessing.column_spec import ColumnSpec, declare_column_types, list_feature_names
from duckclust.preprocessing.inference import TypedColumn, infer_columns
from duckclust.preprocessing.reserved_columns import read_key_column, read_label_column, read_weight_column
from duckclust.preprocessing.rows import DEGENERATE, INCOMPLETE, RowAssembler, RowRequirements
from duckclust.preprocessing.value_checks import make_missing_value_error
from duckclust.runtime.arrays import Array, compute_offsets
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import ClusterError
from duckclust.schema import settings
from duckclust.schema.options import Options
from duckclust.schema.selection import Exclusion, make_no_features_error

# From the grouping and the feature names to int32[group, feature] of label codes, and the label levels.
type ColumnLabelReader = Callable[[Grouping, list[str]], tuple[Array, pa.Array]]

_MAX_SMALL_GROUP_ROWS = 8192  # Smaller groups run concurrently. Each larger one uses all threads.
_MIN_PARALLEL_CELLS = 12_000  # Rows × (columns + 40), below which one thread is faster than two.


class GroupMembers(NamedTuple):
    item_indices: Array  # Ascending.
    point_indices: Array


@dataclass(frozen=True)
class Dataset:
    """An item is a source row or, if transposed, one column within one group."""

    options: Options
    settings: str
    column_specs: list[ColumnSpec]  # Of the used columns.
    grouping: Grouping
    groups: list[Group]  # Those that have points.
    item_count: int
    ids: DictionaryColumn | None
    label_levels: pa.Array | None
    _order: CanonicalOrder
    _context: ExecutionContext
    relative_cost: int = 1  # Of the method. A higher cost makes smaller groups run in parallel.

    @property
    def column_names(self) -> list[str]:
        return list_feature_names(self.column_specs)

    def map_groups[Result](self, task: Callable[[Group], Result]) -> list[Result]:
        return _map_groups(task, self.groups, self.relative_cost * (len(self.column_names) + 40), self._context)

    def scatter_to_items(self, values: Iterable[tuple[Array, Array | None]], fill: Any) -> Array:
        """Map each group's values for its (points, zero-weight points) to one value per item."""
        pairs = list(zip(self.groups, values, strict=True))
        prototype = pairs[0][1][0]
        if not self.options.transpose:
            readers = {}
            for group, (point_values, zero_weight_values) in pairs:
                readers.update(group.make_partition_readers(point_values, zero_weight_values, fill))
            return self._order.scatter_to_rows(readers, prototype, fill)
        shape = len(self.grouping.sizes), len(self.column_names), *prototype.shape[1:]
        result = np.full(shape, fill, prototype.dtype)
        for group, (point_values, _) in pairs:
            indices = group.column_point_indices
            result[group.index, indices >= 0] = point_values[indices[indices >= 0]]
        return result.reshape(self.item_count, *prototype.shape[1:])

    def list_members(self) -> list[GroupMembers]:
        """Return each group's items. Zero-weight points are numbered after the fitted ones."""
        counts = [
            (group.points.point_count, group.zero_weight_points.point_count if group.zero_weight_points else 0)
            for group in self.groups
        ]
        offsets = compute_offsets([sum(pair) for pair in counts])
        ranges = (np.split(np.arange(offsets[i], offsets[i + 1]), [count]) for i, (count, _) in enumerate(counts))
        point_indices = self.scatter_to_items(((fitted, zero_weight) for fitted, zero_weight in ranges), -1)
        group_numbers = np.searchsorted(offsets, point_indices, "right")  # 0 for an item without a point.
        members = np.split(np.argsort(group_numbers, kind="stable"), np.bincount(group_numbers).cumsum())[1:-1]
        return [GroupMembers(items, point_indices[items] - offsets[i]) for i, items in enumerate(members)]

    def make_id_lookup(self) -> Callable[[Array], pa.Array]:
        """Return a function from item indices to their `id`, or to their number from 1."""
        if self.options.transpose:
            names = pa.array(self.column_names)
            return lambda items: names.take(items % len(names))
        if self.ids is None:
            return lambda items: pa.array(items + 1)
        return self.ids.decode_values().take


class DatasetBuilder:
    """Keeps no reference to the table, so `build_dataset` can free each chunk once it is sorted."""

    def __init__(self, table: Table, options: Options, context: ExecutionContext) -> None:
        if not table.row_count:
            raise ClusterError("the source has no rows. Check its filters.")
        context.report_progress("choosing columns")
        self._options, self._context, self._row_count = options, context, table.row_count
        self._ids = _read_ids(table, options, context)
        self._specs, assembler, self._lookup_kernel = read_features(table, options, self._ids, context)
        self._row_specs = assembler.specs
        self._grouping = Grouping.from_table(table, options.by, context)
        weights = read_weight_column(table, options.weights, context) if options.weights else None
        read_labels, self._label_levels = _read_labels(table, options, context)
        requirements = RowRequirements.from_options(options, assembler.specs)
        self._sort_input = SortInput(table.chunk_offsets, assembler, requirements, self._grouping, weights, read_labels)
        missing_codes = {spec.name: spec.missing_codes for spec in self._specs}
        specs = {table.schema.get_field(spec.name, "columns"): spec for spec in self._specs}
        self._settings = settings.format_settings(table.schema, declare_column_types(options, specs), missing_codes)

    def build_dataset(
        self, needs_coordinates: bool, keep_raw_values: bool, read_column_labels: ColumnLabelReader | None
    ) -> Dataset:
        """Call once. `needs_coordinates` and `read_column_labels` apply to transposed items."""
        options, context, grouping = self._options, self._context, self._grouping
        order = CanonicalOrder(self._sort_input, context)
        check_incomplete_rows(order.status_counts, options)

        def prepare_group(index: int) -> Group | None:
            partitions = order.get_group_parts(index)
            return build_group(
                index, partitions, self._row_specs, options, self._lookup_kernel, keep_raw_values, context
            )

        sizes, width = grouping.sizes.tolist(), sum(spec.width for spec in self._row_specs)
        groups = [*filter(None, _map_by_size(prepare_group, [*range(len(sizes))], sizes, 100_000 // width, context))]
        order.parts.clear()  # The groups hold what they need of them.
        item_count, label_levels = self._row_count, self._label_levels
        if options.transpose:
            labels, item_count = None, len(sizes) * width
            if read_column_labels:
                labels, label_levels = read_column_labels(grouping, list_feature_names(self._specs))
            with_coordinates = needs_coordinates and options.metric in CENTROID_METRICS

            def transpose_group(group: Group) -> Group | None:
                return _transpose_group(
                    group, None if labels is None else labels[group.index], with_coordinates, context
                )

            groups = [*filter(None, _map_groups(transpose_group, groups, width + 40, context))]
        if not groups:
            raise ClusterError(explain_no_points(options, order.status_counts))
        return Dataset(
            options, self._settings, self._specs, grouping, groups, item_count, self._ids, label_levels, order, context
        )


def _map_groups[Result](
    task: Callable[[Group], Result], groups: list[Group], row_cost: int, context: ExecutionContext
) -> list[Result]:
    sizes = [group.points.point_count for group in groups]
    return _map_by_size(task, groups, sizes, _MIN_PARALLEL_CELLS // row_cost, context)


def _map_by_size[Item, Result](
    task: Callable[[Item], Result],
    items: list[Item],
    sizes: list[int],
    min_parallel_size: int,
    context: ExecutionContext,
) -> list[Result]:
    """Items below `min_parallel_size` mostly hold the GIL, so they run on one thread."""
    results: dict[int, Result] = {}
    for is_serial in (True, False):
        indices = [
            i
            for i, size in enumerate(sizes)
            if size <= _MAX_SMALL_GROUP_ROWS and (size < min_parallel_size) == is_serial
        ]
        results.update(zip(indices, context.map(task, [items[i] for i in indices], "groups", is_serial), strict=True))
    return [results[i] if i in results else task(item) for i, item in enumerate(items)]


def _read_ids(table: Table, options: Options, context: ExecutionContext) -> DictionaryColumn | None:
    """Read `id` only if the result names rows, or a distance table is matched by name."""
    if not options.id:
        return None
    is_key = table.schema.get_field(options.id, "id").name in table.keys
    return read_key_column(table, options.id, "id", context) if is_key or options.metric == "precomputed" else None


def _read_labels(
    table: Table, options: Options, context: ExecutionContext
) -> tuple[Callable[[int], Array] | None, pa.Array | None]:
    """Return a function from a chunk index to its label codes (−1 for none), and the label levels."""
    if not options.cluster or options.transpose:
        return None, None
    column, cluster_mask = read_label_column(table, options.cluster, context)
    codes = np.append(np.where(cluster_mask, np.arange(len(cluster_mask)), -1), -1)
    return (lambda chunk_index: codes[column.get_codes(chunk_index)]), column.levels


def read_features(
    table: Table, options: Options, ids: DictionaryColumn | None, context: ExecutionContext
) -> tuple[list[ColumnSpec], RowAssembler, DistanceKernel | None]:
    """Return the used columns and the rows. A distance table's rows are indices for the returned lookup kernel."""
    columns = infer_columns(table, options, context)
    if not (features := [column for column in columns if column.spec.is_used]):
        raise make_no_features_error(table.schema, options)
    if options.metric == "precomputed":
        features = precomputed.select_distance_columns(features, table, ids)
        matrix, row_indices = precomputed.read_distance_matrix(features, ids is not None, context)
        indices = precomputed.find_first_duplicates(matrix)[row_indices].astype(np.float64)
        chunks = [make_column_chunk(part, context.memory) for part in np.split(indices, table.chunk_offsets[1:-1])]
        assembler = RowAssembler([TypedColumn(ColumnSpec("row", "DOUBLE", "number"), NumericColumn(chunks))])
        specs = sorted((column.spec for column in features), key=lambda spec: table.schema.get_index(spec.name))
        return specs, assembler, lookup.make_lookup_kernel(matrix)
    if not options.is_metric_explicit:  # A column of integer distances can look like row numbers.
        candidates = [column for column in columns if column.spec.exclusion_reason in (None, Exclusion.ROW_NUMBER)]
        precomputed.reject_distance_table(candidates, table)
    for spec, values in features:
        if options.missing == "error" and values.observed_count // spec.width != table.row_count:
            raise make_missing_value_error(spec.name)
        if (spec.role == "category" or spec.has_indicators) and (options.transpose or options.row_scale != "none"):
            argument = "transpose" if options.transpose else "row_scale"
            raise ClusterError(
                f"{argument} needs numbers, but column {spec.name} holds categories. Leave it out with exclude."
            )
    return [column.spec for column in features], RowAssembler(features), None


def check_incomplete_rows(status_counts: Array, options: Options) -> None:
    incomplete_count, row_count = int(status_counts[INCOMPLETE]), int(status_counts.sum())
    if 2 * incomplete_count > row_count and options.missing != "drop" and options.min_answered > 0:
        raise ClusterError(
            f"{incomplete_count:,} of {row_count:,} rows answer less than {options.min_answered:.0%} of the columns. "
            f"Pass a lower min_answered, such as {options.min_answered / 4:.2g}, or use fewer columns."
        )


def explain_no_points(options: Options, status_counts: Array) -> str:
    if status_counts[INCOMPLETE] == status_counts.sum():
        if options.missing == "drop":
            return "no row is complete, so missing := 'drop' leaves no rows. Use 'pairwise'."
        return "the columns hold no values, so there are no rows to use. Choose other columns."
    if status_counts[DEGENERATE] or options.metric_traits.is_angular:
        return (
            f"no rows can be placed: metric '{options.metric}' needs values that vary within a row. "
            "Use more columns or another metric."
        )
    if options.cluster and not options.weights:
        return f"no rows have both answers and a label in {options.cluster}. Check that column."
    return "no rows with a weight above 0 can be placed. Check weights."


def _transpose_group(
    group: Group, column_labels: Array | None, with_coordinates: bool, context: ExecutionContext
) -> Group | None:
    result = transposed.build_column_points(
        group.points.blocks, group.preprocessor, column_labels, with_coordinates, context
    )
    if result is None:
        return None
    points, indices = result
    labels = np.zeros(points.point_count, np.int32)
    if column_labels is not None:
        labels[indices[indices >= 0]] = column_labels[indices >= 0]
    return Group(group.index, points, group.preprocessor, [], labels, column_point_indices=indices)
