"""Finds the noise label among a column's levels, and removes its rows from a group."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from duckclust.dataset.groups import Group, PartitionMapping
from duckclust.distances.blocks import Block
from duckclust.distances.points import split_blocks
from duckclust.preprocessing.text import parse_plain_values
from duckclust.runtime.arrays import Array, compute_offsets
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.memory import release_mapped_pages

type NoiseLabel = int | float | str | None  # None if no label is noise.


def match_noise_levels(levels: pa.Array, noise_label: NoiseLabel) -> Array:
    """Return bool[level]. A number also matches numeric text, since DECIMAL and HUGEINT are transferred as text."""
    if noise_label is None or not len(levels):
        return np.zeros(len(levels), bool)
    if isinstance(noise_label, str):
        return levels.cast(pa.large_string()).to_numpy(zero_copy_only=False) == noise_label
    if pa.types.is_primitive(levels.type):
        return levels.to_numpy(zero_copy_only=False) == noise_label
    return parse_plain_values(levels.cast(pa.large_string()))[0] == noise_label


def exclude_noise(group: Group, noise_levels: Array, context: ExecutionContext) -> Group | None:
    """Return the group without its noise rows, or None if no row with positive weight remains.

    The coordinates stay those of the whole group. The weights are rescaled to a mean of 1.
    """
    if not noise_levels.any():
        return group
    mask, zero_weight_mask = ~noise_levels[group.labels], ~noise_levels[group.zero_weight_labels]
    if not mask.any():
        return None
    points, zero_weight_points = group.points, None
    weight_factor = float(points.row_counts[mask].sum() / points.weights[mask].sum())
    if group.zero_weight_points and zero_weight_mask.any():
        zero_weight_points = replace(
            points, blocks=_filter_blocks(group.zero_weight_points.blocks, zero_weight_mask, 1.0, context)
        )
    offsets, zero_weight_offsets = compute_offsets(mask), compute_offsets(zero_weight_mask)

    def filter_mapping(mapping: PartitionMapping) -> PartitionMapping:
        def filter_rows(span: slice, rows: Array | None, mask: Array, offsets: Array) -> tuple[slice, Array]:
            indices = np.flatnonzero(mask[span])
            new_span = slice(offsets[span.start], offsets[span.stop])
            return new_span, context.memory.retain(indices if rows is None else rows[indices])

        return PartitionMapping(
            mapping.partition_index,
            mapping.row_count,
            *filter_rows(mapping.point_slice, mapping.point_rows, mask, offsets),
            *filter_rows(mapping.zero_weight_slice, mapping.zero_weight_rows, zero_weight_mask, zero_weight_offsets),
        )

    columns = group.column_point_indices
    return replace(
        group,
        points=replace(
            points,
            blocks=_filter_blocks(points.blocks, mask, weight_factor, context),
            weight_unit=points.weight_unit / weight_factor,
        ),
        mappings=list(map(filter_mapping, group.mappings)),
        labels=context.memory.retain(group.labels[mask]),
        zero_weight_points=zero_weight_points,
        zero_weight_labels=group.zero_weight_labels[zero_weight_mask],
        raw_blocks=_filter_blocks(group.raw_blocks, mask, weight_factor, context),
        column_point_indices=np.where((columns >= 0) & mask[columns], offsets[columns], -1),
    )


def _filter_blocks(blocks: list[Block], mask: Array, weight_factor: float, context: ExecutionContext) -> list[Block]:
    """`mask` is bool[point] over all `blocks`. Blocks are copied one at a time, within the memory budget."""
    result, start, retain = [], 0, context.memory.retain
    for block in blocks:
        context.cancellation.raise_if_cancelled()
        selected = block.take_rows(np.flatnonzero(mask[start : start + len(block.values)]))
        start += len(block.values)
        if len(selected.values):
            values, weights, row_counts = selected.values, selected.weights * weight_factor, selected.row_counts
            result.append(block._replace(values=retain(values), weights=retain(weights), row_counts=retain(row_counts)))
        release_mapped_pages()
    return split_blocks(result)
