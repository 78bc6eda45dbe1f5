"""Decides the column specs once, over all partitions, and encodes each chunk with them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from duckclust.dataset.builder import read_features
from duckclust.distributed import samples
from duckclust.distributed.backend import DaskBackend
from duckclust.distributed.partitions import SourceChunk
from duckclust.distributed.typing_sample import TypingSampler
from duckclust.distributed.witnesses import MAX_NUMBER_LEVELS
from duckclust.ingest.chunk_matrix import make_column_chunk
from duckclust.ingest.collector import Table
from duckclust.ingest.columns import NumericColumn
from duckclust.preprocessing.categories import TooManyLevelsError
from duckclust.preprocessing.column_spec import ColumnSpec
from duckclust.preprocessing.encoding import ColumnEncoder
from duckclust.preprocessing.missing_codes import mask_codes
from duckclust.preprocessing.reserved_columns import check_null_weights, read_weight_column
from duckclust.preprocessing.rows import ASSIGNABLE, RowAssembler, RowRequirements
from duckclust.preprocessing.screening import can_number_rows, is_dense_range
from duckclust.preprocessing.typed_column import TypedColumn
from duckclust.preprocessing.value_checks import check_finite, make_missing_value_error
from duckclust.runtime.arrays import Array
from duckclust.runtime.backend import Backend, add_results
from duckclust.runtime.context import ExecutionContext
from duckclust.schema.fields import Schema
from duckclust.schema.options import Options
from duckclust.schema.transfer import TransferPlan


class EncodedChunk(NamedTuple):
    """The assignable rows of one chunk, before preprocessing."""

    values: Array  # [row, feature] of the rows with positive weight, in the narrowest lossless dtype
    weights: Array | None  # float64[row], as in the source. None if there are no weights.
    zero_weight_values: Array
    status_counts: Array  # int64[3]: the source rows by status, as from `RowRequirements.classify_rows`


def infer_specs(
    chunks: DaskBackend[SourceChunk],
    schema: Schema,
    plan: TransferPlan,
    options: Options,
    row_count: int,
    seed: int,
    context: ExecutionContext,
) -> list[ColumnSpec]:
    """Return the specs of the used columns. It takes one pass, and another for large categories or row numbers."""

    def load_table(sampler: TypingSampler) -> Table:
        sample = replace(chunks, returns_samples=True).map_reduce(
            sampler.sample_chunk, sampler.merge_samples, "reading rows"
        )
        check_null_weights(options.weights, sample.null_weight_count, row_count)
        return sampler.build_table(schema, sample, context)

    width = sum(map(len, plan)) + 256 * len(plan.vectors)
    sampler = TypingSampler(plan, samples.choose_sample_size(samples.UNIFORM_SAMPLE_SIZE, width) / row_count, seed)
    table = load_table(sampler)
    try:
        specs = read_features(table, options, None, context)[0]
        names = frozenset(spec.name for spec in specs if _may_lack_levels(spec) and table.row_count < row_count)
    except TooManyLevelsError as error:  # It is raised again below, with the level count of all rows.
        names = frozenset([error.column_name])
    if names:
        table = load_table(replace(sampler, complete_names=names))
        specs = read_features(table, options, None, context)[0]
    if options.columns is not None or table.row_count == row_count:
        return specs
    if 0 < len(excluded := _find_row_numbers(chunks, table, specs, row_count, context)) < len(specs):
        return read_features(table, replace(options, exclude=options.exclude + excluded), None, context)[0]
    return specs


def encode_chunk(
    specs: list[ColumnSpec], options: Options, chunk: SourceChunk, context: ExecutionContext
) -> EncodedChunk:
    table = chunk.table
    columns = [TypedColumn(spec, _encode_column(spec, table, context)) for spec in specs]
    for spec, column in columns:
        check_finite(spec.name, column)
        if options.missing == "error" and column.observed_count != table.row_count * spec.width:
            raise make_missing_value_error(spec.name)
    values, status_counts = RowAssembler(columns).pop_chunk(0), np.array([table.row_count, 0, 0])
    weights = None
    if options.weights:
        weights = np.ascontiguousarray(read_weight_column(table, options.weights, context).load_chunk(0))
    requirements = RowRequirements.from_options(options, specs)
    if requirements.needs_direction or sum(column.observed_count for _, column in columns) < values.size:
        row_status = requirements.classify_rows(values)
        status_counts = np.bincount(row_status, minlength=3)
        if not (keep_mask := row_status == ASSIGNABLE).all():
            values, weights = values[keep_mask], None if weights is None else weights[keep_mask]
    if weights is None or weights.all():
        return EncodedChunk(values, weights, values[:0].copy(), status_counts)
    return EncodedChunk(values[weights > 0], weights[weights > 0], values[weights == 0], status_counts)


def _may_lack_levels(spec: ColumnSpec) -> bool:
    """Whether the column can have more distinct values than have witnesses. Each option of a multi-select has one."""
    level_count = len(spec.levels or ()) + len(spec.missing_codes)
    return spec.role in ("category", "order", "one_hot") and level_count > MAX_NUMBER_LEVELS and bool(spec.levels)


def _encode_column(spec: ColumnSpec, table: Table, context: ExecutionContext) -> NumericColumn:
    """Encode as `cluster_predict` does, but each distinct text only once."""
    field, memory = table.schema.get_field(spec.name, "columns"), context.memory
    if field.kind == "vector" or ColumnEncoder(replace(spec, missing_codes=()), field, memory).is_identity:
        return mask_codes(table.numbers[field.name], spec.missing_codes, memory)
    encoder = ColumnEncoder(spec, field, memory)

    def encode_values(values: pa.Array) -> Array:
        encoded = encoder.encode_values(values)
        return encoded if spec.has_indicators else encoded[:, 0]

    has_text_levels = bool(spec.levels) and isinstance((spec.levels or [])[0], str)  # Codes of 2^53 or more.
    if not (column := table.texts.get(field.name) or (table.keys.get(field.name) if has_text_levels else None)):
        arrays = (table.numbers[field.name].load_chunk(i) for i in range(len(table.chunk_sizes)))
        encoded = (encode_values(pa.array(values, mask=np.isnan(values))) for values in arrays)
        return NumericColumn([make_column_chunk(values, memory) for values in encoded])
    chunks = []
    for codes, dictionary in column.chunks:
        level_values = encode_values(pa.concat_arrays([dictionary, pa.nulls(1, dictionary.type)]))
        missing_mask = np.isnan(level_values).reshape(len(level_values), -1)[:, 0]
        levels = make_column_chunk(level_values, memory)
        observed_count = (len(codes) - int(np.count_nonzero(missing_mask.take(codes)))) * spec.width
        chunks.append(levels._replace(matrix=levels.matrix.take(codes, axis=0), observed_count=observed_count))
    return NumericColumn(chunks)


def _find_row_numbers(
    chunks: Backend[SourceChunk], sample: Table, specs: list[ColumnSpec], row_count: int, context: ExecutionContext
) -> list[str]:
    """Return the columns that `is_row_number` would find in all rows. A sample does not fill their range.

    A column counts as distinct if it is so within each chunk, and within the sample of all chunks.
    """
    candidates = []
    for spec in filter(can_number_rows, specs):
        column = _encode_column(spec, sample, context)
        low, high = column.value_range
        if row_count / 2 <= high - low + 1 <= 2 * row_count and _are_distinct_integers(column):
            candidates.append((spec, low, high))
    if not candidates:
        return []
    counts = chunks.map_reduce(partial(_count_distinct, [spec for spec, _, _ in candidates]), add_results)
    return [
        spec.name
        for (spec, low, high), count in zip(candidates, counts.tolist(), strict=True)
        if is_dense_range(count, low, high, row_count)
    ]


def _count_distinct(specs: Sequence[ColumnSpec], chunk: SourceChunk, context: ExecutionContext) -> Array:
    """Return float64[spec]: the observed values of each column, or NaN unless they are distinct integers."""
    columns = (_encode_column(spec, chunk.table, context) for spec in specs)
    return np.array([column.observed_count if _are_distinct_integers(column) else np.nan for column in columns])


def _are_distinct_integers(column: NumericColumn) -> bool:
    values = column.all_values
    values = np.sort(values[~np.isnan(values)])
    return bool((values == np.floor(values)).all() and (values[1:] > values[:-1]).all())
