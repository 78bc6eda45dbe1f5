"""Nearest-center prediction straight from Arrow's buffers, for models whose only transform is column scaling.

A row's distance has the same bits whether or not other rows in its batch have missing values.
"""

import numpy as np

from duckclust.distances import metrics
from duckclust.distances.points import BATCH_SIZE, SortedCenters, assign_packed
from duckclust.distances.tiles import DistanceKernel, allocate_aligned, pad_to_lanes
from duckclust.ingest.buffers import ColumnBuffers, drop_full_validity, pack_columns
from duckclust.models.model import BufferInputs, Prediction
from duckclust.preprocessing.column_transforms import ColumnScaling
from duckclust.runtime.arrays import Array, compute_offsets
from duckclust.runtime.jit import inner_kernel, kernel, view_memory
from duckclust.schema.options import Options
from duckclust.simd.lanes import LANES
from duckclust.simd.registers import load_lanes, mask_to_bits, select_lanes, store_lanes


class StackedCentroids:
    """All groups' parameters, concatenated for one kernel call."""

    def __init__(
        self,
        groups: list[tuple[ColumnScaling, DistanceKernel, SortedCenters]],
        options: Options,
        inputs: BufferInputs,
        min_observed_count: int,
        cancel_flag: Array,
    ) -> None:
        source_indices, missing_codes = inputs
        scalings, kernels, sorted_centers = zip(*groups, strict=True)
        orders, rows = zip(*sorted_centers, strict=True)
        offsets, centers = compute_offsets([len(order) for order in orders]), np.concatenate(rows)
        has_missing = bool(np.isnan(centers).any())
        complete_kernel = metrics.make_distance_kernel(options.metric, has_missing, len(source_indices), options.p)
        self._arguments = (
            source_indices,
            np.column_stack(
                [_find_code_free_intervals(missing_codes, scalings[0].unscale_rows(centers[:1])), missing_codes]
            ),
            (complete_kernel.address, kernels[0].address),
            np.array([distance_kernel.params for distance_kernel in kernels]),
            np.array([(scaling.shift, scaling.factor) for scaling in scalings]),
            np.concatenate([order + np.int32(offset) for order, offset in zip(orders, offsets, strict=False)]),
            centers,
            offsets,
            max(map(len, orders)),
            min_observed_count,
            options.missing == "error",
            cancel_flag,
        )

    def score_buffers(self, buffers: ColumnBuffers, group_indices: Array) -> Prediction | None:
        labels, distances = np.empty(len(group_indices), np.int32), np.empty(len(group_indices))
        is_valid = _assign_buffers(*buffers, group_indices, labels, distances, *self._arguments)
        return Prediction(labels, {"cluster_distance": distances}) if is_valid else None


def _find_code_free_intervals(missing_codes: Array, center: Array) -> Array:
    """Return float64[column, 2]: the widest closed interval around center[1, column] that holds no code."""
    is_below = missing_codes < np.nan_to_num(center.T)
    lower = np.fmax.reduce(missing_codes, axis=1, where=is_below, initial=-np.inf)
    upper = np.fmin.reduce(missing_codes, axis=1, where=~is_below, initial=np.inf)
    return np.column_stack([np.nextafter(lower, np.inf), np.nextafter(upper, -np.inf)])


@inner_kernel
def _mask_codes_and_scale(panels: Array, code_table: Array, scaling: Array, missing_counts: Array) -> None:
    """In panels float64[panel, column, LANES], set each missing code to NaN and count it, then apply `scaling`."""
    for j in range(len(code_table)):
        lower, upper, shift, factor = code_table[j, 0], code_table[j, 1], scaling[0, j], scaling[1, j]
        for panel in range(len(panels)):
            target = view_memory(np.intp(panels[panel, j].ctypes.data), LANES, np.float64)
            values = load_lanes(target, 0, 0.0)
            if mask_to_bits((values < lower) | (values > upper)):
                counts = load_lanes(missing_counts, panel * LANES, 0.0)
                for index in range(2, code_table.shape[1]):
                    is_code = values == code_table[j, index]
                    values, counts = select_lanes(is_code, np.nan, values), counts + select_lanes(is_code, 1.0, 0.0)
                store_lanes(missing_counts, panel * LANES, counts)
            store_lanes(target, 0, (values - shift) * factor)


@kernel
def _assign_buffers(
    buffer_addresses: Array, type_codes: Array, group_indices: Array, labels: Array, distances: Array,
    source_indices: Array, code_table: Array, tile_addresses: tuple[int, int], params: Array, scalings: Array,
    order: Array, centers: Array, offsets: Array, max_cluster_count: int, min_observed_count: int,
    rejects_missing: bool, cancel_flag: Array,
) -> bool:  # fmt: skip
    """Fill labels int32[row] and distances float64[row]. Returns False at an invalid value.

    code_table float64[column, 2 + code]: a closed interval without missing codes, then the codes.
    tile_addresses: for complete rows, and for any. params float64[group, parameter]; scalings float64[group, 2,
    column]; order int32[center] and centers float64[center, column], split by offsets int64[group + 1].
    The arguments are not named tuples, which numba unboxes more slowly.
    """
    width, buffers = len(source_indices), ColumnBuffers(buffer_addresses, type_codes)
    batch = allocate_aligned(BATCH_SIZE, width).reshape((BATCH_SIZE // LANES, width, LANES))
    tile, missing_counts = np.empty((max_cluster_count, BATCH_SIZE)), np.empty(BATCH_SIZE)
    has_codes, identity_scaling = code_table.shape[1] > 2, np.zeros((2, width))
    identity_scaling[1] = 1.0
    drop_full_validity(buffer_addresses)
    stop = 0
    while (start := stop) < len(labels) and not cancel_flag[0]:
        group, limit = group_indices[start], min(start + BATCH_SIZE, len(labels))
        while stop < limit and group_indices[stop] == group:
            stop += 1
        panels = batch[: pad_to_lanes(stop - start) // LANES]
        scaling = identity_scaling if has_codes else scalings[max(group, 0)]
        has_overflow = pack_columns(buffers, source_indices, scaling, start, panels, missing_counts)
        if has_codes:
            _mask_codes_and_scale(panels, code_table, scalings[max(group, 0)], missing_counts)
        has_missing = False
        for i in range(stop - start):
            has_missing |= missing_counts[i] > 0
        if has_overflow or (rejects_missing and has_missing):
            return False
        if group >= 0:
            distance_kernel = DistanceKernel(tile_addresses[1] if has_missing else tile_addresses[0], params[group])
            first, last = offsets[group], offsets[group + 1]
            group_centers = SortedCenters(order[first:last], centers[first:last])
            assign_packed(distance_kernel, panels, group_centers, labels[start:stop], distances[start:stop], tile)
        for i in range(stop - start if group < 0 or has_missing else 0):
            is_assigned = group >= 0 and width - missing_counts[i] >= min_observed_count
            labels[start + i] = labels[start + i] if is_assigned else -1
    return True
