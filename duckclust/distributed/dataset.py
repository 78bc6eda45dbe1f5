"""Parquet files as typed, preprocessed blocks on the workers, with a sample of them on the client."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from distributed import Client

from duckclust.dataset.builder import Dataset, check_incomplete_rows, explain_no_points
from duckclust.dataset.canonical_order import CanonicalOrder, SortInput
from duckclust.dataset.grouping import Grouping
from duckclust.dataset.groups import build_group
from duckclust.distances.blocks import Block
from duckclust.distributed import samples
from duckclust.distributed.backend import DaskBackend
from duckclust.distributed.columns import EncodedChunk, encode_chunk, infer_specs
from duckclust.distributed.partitions import inspect_files, plan_partitions, read_partition, unify_schema
from duckclust.distributed.space import BlockPair, PointSpace, prepare_block
from duckclust.ingest.chunk_matrix import make_column_chunk
from duckclust.ingest.columns import NumericColumn
from duckclust.preprocessing.column_spec import ColumnSpec
from duckclust.preprocessing.preprocessor import Preprocessor, fit_preprocessor
from duckclust.preprocessing.rows import RowAssembler, RowRequirements
from duckclust.preprocessing.transform import TrainingRows
from duckclust.preprocessing.typed_column import TypedColumn
from duckclust.runtime.arrays import Array, compute_offsets
from duckclust.runtime.backend import add_fields
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import ClusterError
from duckclust.schema.fields import Schema
from duckclust.schema.options import Options
from duckclust.schema.transfer import plan_feature_transfer


class RowTotals(NamedTuple):
    """Except for `status_counts`, they cover the assignable rows."""

    status_counts: Array
    weighted_count: int  # The rows with positive weight.
    zero_weight_count: int
    weight: float  # In the source's units.
    squared_weight: float

    @property
    def design_effect(self) -> float:
        """Kish's n × Σw² / (Σw)²."""
        return max(self.weighted_count * (self.squared_weight / self.weight) / self.weight, 1.0)


@dataclass(frozen=True)
class DistributedDataset:
    options: Options
    column_specs: list[ColumnSpec]  # Of the used columns.
    row_count: int  # Of the source.
    totals: RowTotals
    sample: Dataset  # One group: a uniform sample of the fitted rows, preprocessed as all rows are.
    chunks: DaskBackend[EncodedChunk]
    pairs: DaskBackend[BlockPair]  # The rows with positive weight, which is rescaled to a mean of 1.

    @property
    def space(self) -> PointSpace:
        [group] = self.sample.groups
        return PointSpace.from_points(group.preprocessor, group.points)


@contextmanager
def open_dataset(
    client: Client, paths: list[str], schema: Schema, options: Options, seed: int, context: ExecutionContext
) -> Iterator[DistributedDataset]:
    """Read, type and preprocess the files on the workers. On exit, cancel their tasks and free their memory."""
    if not (files := inspect_files(client, paths, context)):
        raise ClusterError("the source has no rows. Check its files.")
    row_count = sum(sum(file.row_group_sizes) for file in files)
    names = [name for names in plan_feature_transfer(schema, options, False, False) for name in names]
    schema = unify_schema(schema, files, names)
    plan = plan_feature_transfer(schema, options, False, False)
    with ExitStack() as stack:
        read = partial(read_partition, schema, plan)
        source = DaskBackend.load_partitions(client, read, plan_partitions(files, len(names)), context)
        stack.callback(source.release)
        specs = infer_specs(source, schema, plan, options, row_count, seed, context)
        chunks = source.map_blocks(partial(encode_chunk, specs, options)).persist_blocks()
        stack.callback(chunks.release)
        source.release()

        totals = chunks.map_reduce(_count_rows, add_fields, "encoding rows")
        check_incomplete_rows(totals.status_counts, options)
        if not totals.weighted_count:
            raise ClusterError(explain_no_points(options, totals.status_counts))
        blocks = chunks.map_blocks(partial(_make_block, totals.weighted_count / totals.weight))
        context.report_progress("scaling")
        preprocessor, _ = fit_preprocessor(TrainingRows(blocks, specs, options, totals.weighted_count))
        if totals.zero_weight_count and options.missing == "pairwise" and not preprocessor.has_missing:
            preprocessor = preprocessor.allow_missing_values([])
        pairs = blocks.map_blocks(partial(prepare_block, preprocessor))
        if len(preprocessor.steps) > 1:  # Column scaling alone copies no values.
            pairs = pairs.persist_blocks()
            stack.callback(pairs.release)

        size = samples.choose_sample_size(samples.UNIFORM_SAMPLE_SIZE, len(preprocessor.shift))
        rows = samples.draw_uniform_sample(
            chunks.map_blocks(partial(_make_block, 1.0)), size / totals.weighted_count, seed
        )
        sample = _build_sample_dataset(rows, specs, options, preprocessor, context)
        if not sample.groups:
            raise ClusterError(explain_no_points(options, totals.status_counts))
        yield DistributedDataset(options, specs, row_count, totals, sample, chunks, pairs)


def _count_rows(chunk: EncodedChunk, context: ExecutionContext) -> RowTotals:
    count, weights = len(chunk.values), chunk.weights
    sums = (count, count) if weights is None else (weights.copy().sum(), np.square(weights).sum())
    return RowTotals(chunk.status_counts, count, len(chunk.zero_weight_values), *map(float, sums))


@cache
def _get_ones(size: int) -> tuple[Array, Array]:
    """Unit weights and row counts that all blocks share. They would otherwise take 16 bytes per row."""
    return np.ones(size), np.ones(size, np.int64)


def _make_block(weight_factor: float, chunk: EncodedChunk, context: ExecutionContext) -> Block | None:
    if not (count := len(chunk.values)):
        return None
    weights, row_counts = (ones[:count] for ones in _get_ones(1 << (count - 1).bit_length()))
    return Block.from_values(
        chunk.values, weights if chunk.weights is None else chunk.weights * weight_factor, row_counts
    )


def _build_sample_dataset(
    rows: Block, specs: list[ColumnSpec], options: Options, preprocessor: Preprocessor, context: ExecutionContext
) -> Dataset:
    count, values = len(rows.values), rows.load_coordinates()
    parts = np.split(values, compute_offsets([spec.width for spec in specs])[1:-1], axis=1)
    columns = [NumericColumn([make_column_chunk(part, context.memory)]) for part in parts]
    weights = NumericColumn([make_column_chunk(rows.weights, context.memory)]) if options.weights else None
    grouping = Grouping({}, np.array([count]), None, [count], [])
    assembler, requirements = (
        RowAssembler(list(map(TypedColumn, specs, columns, strict=True))),
        RowRequirements.from_options(options, specs),
    )
    order = CanonicalOrder(SortInput(np.array([0, count]), assembler, requirements, grouping, weights, None), context)
    group = build_group(0, order.get_group_parts(0), specs, options, None, True, context, preprocessor)
    return Dataset(options, "", specs, grouping, [group] if group else [], count, None, None, order, context)
