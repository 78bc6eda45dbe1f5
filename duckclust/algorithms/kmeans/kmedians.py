"""In-memory k-medians. Each column is sorted once, and one scan of it finds all k medians."""

import numpy as np

from duckclust.distances.points import BATCH_SIZE, PackedPoints, SortedCenters, assign_packed
from duckclust.runtime.arrays import Array
from duckclust.runtime.jit import inner_kernel, kernel
from duckclust.simd.lanes import LANES
from duckclust.stats.cluster_sums import add_row
from duckclust.stats.medians import WEIGHT_TOLERANCE


def argsort_columns(packed: PackedPoints) -> Array:
    """Return uint32[column, rank]: point indices by ascending value, missing values last."""
    return np.ascontiguousarray(packed.rows.T).argsort(axis=1).astype(np.uint32)


@kernel
def run_kmedians(
    packed: PackedPoints, sorted_indices: Array, starts: Array, max_iter: int, max_moves: int, cancel_flag: Array
) -> Array:
    """Optimize float64[start, k, column] `starts` in place, until a pass moves at most `max_moves` rows.

    Return the costs, float64[start]. A center keeps its value in a column that is missing in all its rows.
    """
    (start_count, k, column_count), n = starts.shape, len(packed.rows)
    labels, previous_labels = np.empty(n, np.int32), np.empty(n, np.int32)
    costs, distances, tile = np.empty(start_count), np.empty(n), np.empty((k, BATCH_SIZE))
    order, sums, scratch = np.arange(k).astype(np.int32), np.empty((2, k, column_count)), np.empty((2, k))
    for start in range(start_count):
        centers = SortedCenters(order, starts[start])
        previous_labels.fill(-1)
        for iteration in range(max_iter + 1):
            for begin in range(0, n, BATCH_SIZE):
                end = begin + BATCH_SIZE
                panels = packed.panels[begin // LANES : end // LANES]
                assign_packed(packed.distance_kernel, panels, centers, labels[begin:end], distances[begin:end], tile)
            move_count, cost = 0, 0.0
            for i in range(n):
                move_count += labels[i] != previous_labels[i]
                cost += packed.weights[i] * distances[i]
                previous_labels[i] = labels[i]
            costs[start] = cost
            if move_count <= max_moves or iteration == max_iter or cancel_flag[0]:
                break
            sums.fill(0.0)
            for i in range(n):
                add_row(sums, labels[i], packed.rows[i], packed.weights[i])
            for j in range(column_count):
                _update_column_medians(packed, sorted_indices[j], j, labels, sums[1], scratch, centers.rows)
    return costs


@inner_kernel
def _update_column_medians(
    packed: PackedPoints,
    sorted_indices: Array,
    j: int,
    labels: Array,
    column_weights: Array,
    scratch: Array,
    centers: Array,
) -> None:
    """Set column j of `centers` to the weighted medians. `scratch` is float64[2, k]."""
    remaining, lower_median, pending_count = scratch[0], scratch[1], 0
    for c in range(len(remaining)):
        remaining[c], lower_median[c] = (
            column_weights[c, j] / 2 * (1 - WEIGHT_TOLERANCE) if column_weights[c, j] > 0 else np.inf,
            np.nan,
        )
        pending_count += column_weights[c, j] > 0
    for i in sorted_indices:
        cluster = np.uintp(labels[i])
        remaining[cluster] -= packed.weights[i]
        if remaining[cluster] > 0:
            continue
        x = packed.rows[i, j]
        if np.isnan(lower_median[cluster]) and -remaining[cluster] <= column_weights[cluster, j] * WEIGHT_TOLERANCE:
            lower_median[cluster] = x  # Exactly half the weight: average with the next value.
            continue
        centers[cluster, j], remaining[cluster] = (
            x if np.isnan(lower_median[cluster]) else (lower_median[cluster] + x) / 2,
            np.inf,
        )
        pending_count -= 1
        if not pending_count:
            break
