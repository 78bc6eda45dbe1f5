"""Builds the stored model of `cluster_typing` from labelled rows and their candidate questions."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from duckclust.algorithms.discriminant.driver import DiscriminantFit, fit_discriminant
from duckclust.algorithms.discriminant.folds import FOLD_COUNT
from duckclust.dataset.canonical_order import CanonicalOrder, RowPartition, SortInput
from duckclust.dataset.grouping import Grouping
from duckclust.distances.blocks import Block
from duckclust.ingest.collector import Table
from duckclust.models.discriminant import DiscriminantModel
from duckclust.models.reference import FeatureKinds, RowCounts, Sample, compute_design_effects, predict_reference
from duckclust.models.segment_labels import SegmentLabels
from duckclust.models.stored_model import StoredModel, make_group_key
from duckclust.preprocessing.reserved_columns import read_weight_column
from duckclust.preprocessing.rows import RowAssembler, RowRequirements
from duckclust.preprocessing.typed_column import TypedColumn
from duckclust.runtime.arrays import Array, compute_offsets
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import ClusterError
from duckclust.schema.options import Options

MAX_CLUSTERS = 100  # In one group. The selection criterion is quadratic in them.


class GroupFit(NamedTuple):
    group_index: int
    fit: DiscriminantFit
    numbers: list[int]
    names: list[str | None]
    row_counts: Array


def fit_typing_model(
    table: Table,
    columns: list[TypedColumn],
    required: list[int],
    question_count: int,
    options: Options,
    context: ExecutionContext,
) -> tuple[StoredModel, Grouping, list[GroupFit]]:
    """`required` indexes `columns`. Consumes `table` and `columns`, so that each chunk is freed once it is sorted."""
    assembler, grouping = RowAssembler(columns), Grouping.from_table(table, options.by, context)
    specs, width = assembler.specs, assembler.width
    matrix_count = FOLD_COUNT + 4 * context.executor.thread_count
    context.memory.require(8 * matrix_count * width**2, f"the covariances of {width:,} features", "Use fewer columns")
    labels = SegmentLabels(table, options.cluster, grouping, context)
    weights = read_weight_column(table, options.weights, context) if options.weights else None
    table.numbers.clear()
    columns.clear()
    requirements = RowRequirements(1, False, False)
    order = CanonicalOrder(
        SortInput(table.chunk_offsets, assembler, requirements, grouping, weights, labels.get_codes), context
    )
    offsets = compute_offsets([spec.width for spec in specs])

    def fit_group(index: int) -> GroupFit | None:
        parts, location = list(order.get_group_parts(index).values()), grouping.describe_group(index)
        level_weights, level_counts = (
            _sum_by_label(parts, name, labels.level_count) for name in ("weights", "row_counts")
        )
        if not (k := int(np.count_nonzero(level_weights))):
            return None
        if k > MAX_CLUSTERS:
            raise ClusterError(
                f"column {options.cluster} has {k:,} labels{location}; the limit is {MAX_CLUSTERS}. "
                "Merge clusters, or name the column of labels in cluster."
            )
        if k == 1 and not options.by:
            raise ClusterError(f"column {options.cluster} has only 1 label. Pass rows of at least 2 clusters.")
        levels, numbers, names = labels.number_clusters(index, level_weights)
        classes = np.zeros(labels.level_count, np.int32)
        classes[levels] = np.arange(k)
        blocks, block_labels = _take_weighted_rows(parts, classes, level_weights.sum(), context)
        if sum(map(len, block_labels)) < 2 or not (
            fit := fit_discriminant(blocks, block_labels, k, offsets, required, question_count, context)
        ):
            raise ClusterError(
                f"no candidate question varies among the labelled rows{location}. "
                "Name others in columns, or leave those rows out."
            )
        return GroupFit(index, fit, numbers, names, level_counts[levels])

    results = [*filter(None, map(fit_group, range(len(grouping.sizes))))]
    if not results:
        weight_condition = " and a weight above 0" * bool(options.weights)
        raise ClusterError(
            f"no rows have answers{weight_condition} and a label in {options.cluster}. Check the source."
        )
    inputs = sorted({question for result in results for question in result.fit.questions})
    key_columns = [grouping.keys[table.schema.get_field(name, "by").name].to_pylist() for name in options.by]
    groups = {
        make_group_key(values[result.group_index] for values in key_columns): DiscriminantModel.from_discriminant(
            result.fit, result.numbers, specs, inputs, options.min_answered
        )
        for result in results
    }
    input_specs = [specs[index] for index in inputs]
    stored_options = replace(
        options,
        metric="euclidean",
        categorical=[spec.name for spec in input_specs if spec.role == "one_hot"],
        typing_version=Options.typing_version,
    )
    group_types = [table.schema.get_field(name, "by").type for name in options.by]
    features = np.concatenate([np.arange(*offsets[index : index + 2]) for index in inputs])
    kinds, design_effects = FeatureKinds.from_specs(input_specs), compute_design_effects(weights, grouping).tolist()
    references = {}
    for (key, model), result in zip(groups.items(), results, strict=True):
        blocks = [Block.from_values(*part[:3]) for part in order.get_group_parts(result.group_index).values()]
        sample, total = Sample.from_blocks(blocks), int(grouping.sizes[result.group_index])
        unlabelled_count = total - sum(int(block.row_counts.sum()) for block in blocks)
        weighted_count = sum(float(block.row_counts[block.weights > 0].sum()) for block in blocks)
        counts = RowCounts(
            total, unlabelled_count, weighted_count, design_effects[result.group_index], unlabelled_count
        )
        sample = sample._replace(rows=sample.rows[:, features])
        if reference := predict_reference(sample, model, kinds, counts, context.cancellation.flag):
            references[key] = reference.to_stored()
    return StoredModel(stored_options, input_specs, dict(groups), group_types, references=references), grouping, results


def _sum_by_label(parts: list[RowPartition], field_name: str, level_count: int) -> Array:
    totals = np.zeros(level_count)
    for part in parts:
        assert part.labels is not None
        totals += np.bincount(part.labels, getattr(part, field_name), level_count)
    return totals


def _take_weighted_rows(
    parts: list[RowPartition], classes: Array, total_weight: float, context: ExecutionContext
) -> tuple[list[Block], list[Array]]:
    """Return the rows with positive weight, which is rescaled to a sum of 1, and their `classes` by label level."""
    blocks, labels, retain = [], [], context.memory.retain
    for part in parts:
        block, block_labels = Block.from_values(*part[:3]), classes[part.labels]
        if not part.weights.all():
            rows = np.flatnonzero(part.weights)
            block, block_labels = block.take_rows(rows), block_labels[rows]
        blocks.append(block._replace(values=retain(block.values), weights=retain(block.weights / total_weight)))
        labels.append(retain(block_labels))
    return blocks, labels
