"""The swap step of PAM, evaluating a candidate against all k medoids in one pass over the points.

After Schubert and Rousseeuw (2021). Distances are computed as needed and never stored.
"""

from typing import NamedTuple

import numpy as np

from duckclust.distances.points import BATCH_SIZE, PackedPoints
from duckclust.distances.tiles import fill_distances, pack_panels, pad_to_lanes, set_packed_row, take_rows
from duckclust.runtime.arrays import Array, concatenate_arrays, split_range
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.jit import kernel
from duckclust.simd.minima import find_first_at_most, find_two_smallest

_SWAP_BATCH_SIZE = 8  # candidates evaluated together between swaps


class NearestMedoids(NamedTuple):
    """For each point, its nearest medoid [0] and its second nearest [1]."""

    medoid: Array  # int64[2, point]
    distance: Array  # float64[2, point]

    def take_rows(self, index: Array) -> NearestMedoids:
        return NearestMedoids(self.medoid.take(index, axis=1), self.distance.take(index, axis=1))


class MedoidSet:
    """k medoids, evaluated on the points of `packed`. They need not be among those points."""

    def __init__(self, packed: PackedPoints, ids: Array, rows: Array, context: ExecutionContext) -> None:
        self.packed, self.ids, self.rows, self.context = packed, ids.copy(), rows.copy(), context
        n = len(packed.rows)
        self.nearest = NearestMedoids(np.zeros((2, n), np.int64), np.zeros((2, n)))
        self._panels = pack_panels(self.rows)
        self._cost: float | None = None
        _find_nearest_medoids(packed, np.arange(n), self._panels, len(ids), self.nearest)

    @property
    def cost(self) -> float:
        if self._cost is None:
            self._cost = float((self.packed.weights * self.nearest.distance[0]).sum())
        return self._cost

    @property
    def tolerance(self) -> float:
        """The cost decrease below which a gain is rounding error."""
        return 1e-12 * self.cost

    def swap_medoid(self, slot: int, point_id: int, row: Array) -> None:
        self.ids[slot], self.rows[slot] = point_id, row
        _update_nearest_medoids(self.packed, self.rows, slot, self._panels, self.nearest)
        self._cost = None

    def evaluate_candidates(self, rows: Array) -> tuple[Array, Array, Array]:
        """Return, per candidate, the best slot to replace, that swap's cost change, and the gain if only added."""

        def evaluate_batch(bounds: tuple[int, int]) -> tuple[Array, Array, Array]:
            batch = rows[slice(*bounds)]
            table = self._compute_swap_costs(pack_panels(batch), len(batch))
            return table[:-1].argmin(axis=0), table[:-1].min(axis=0) + table[-1], -table[-1]

        batch_size = 64 if len(self.packed.rows) > 4096 else 256
        slots, cost_changes, gains = zip(
            *self.context.map(evaluate_batch, split_range(len(rows), batch_size)), strict=True
        )
        return concatenate_arrays(slots), concatenate_arrays(cost_changes), concatenate_arrays(gains)

    def _compute_swap_costs(self, panels: Array, count: int) -> Array:
        return compute_swap_costs(self.packed, self.nearest, panels, len(self.ids), self.context.cancellation.flag)[
            :, :count
        ]

    def try_candidates(self, ids: Array, rows: Array) -> int:
        """Apply the swaps with these candidates that lower the cost. Return the swap count."""
        return self.apply_best_swaps(ids, rows, *self.evaluate_candidates(rows)[:2])

    def apply_best_swaps(self, ids: Array, rows: Array, slots: Array, cost_changes: Array) -> int:
        """Like `try_candidates`, given the results of `evaluate_candidates`."""
        [improving] = (cost_changes < -self.tolerance).nonzero()
        if not len(improving):
            return 0
        order = improving[rank_candidates(slots[improving], cost_changes[improving])]
        swap_count = 0
        for begin, end in split_range(len(order), _SWAP_BATCH_SIZE):
            batch, previous_count = order[begin:end], swap_count
            panels = pack_panels(rows.take(batch, axis=0))
            while True:
                self.context.cancellation.raise_if_cancelled()
                table = self._compute_swap_costs(panels, len(batch))
                table = table[:-1] + table[-1]
                slot, best = divmod(int(table.argmin()), len(batch))
                if table[slot, best] >= -self.tolerance:
                    break
                self.swap_medoid(slot, ids[batch[best]], rows[batch[best]])
                swap_count += 1
            if swap_count == previous_count:
                break
        return swap_count


def rank_candidates(slots: Array, cost_changes: Array) -> Array:
    """Order candidates round-robin: each medoid's best replacement, then each second best, and so on."""
    order = cost_changes.argsort(kind="stable")
    grouped = slots[order].argsort(kind="stable")
    sorted_slots = slots[order[grouped]]
    ranks = np.empty(len(order), np.int64)
    ranks[grouped] = np.arange(len(sorted_slots)) - sorted_slots.searchsorted(sorted_slots)
    return order[ranks.argsort(kind="stable")]


@kernel
def compute_swap_costs(
    packed: PackedPoints, nearest: NearestMedoids, panels: Array, k: int, cancel_flag: Array
) -> Array:
    """Return float64[k + 1, candidate] for the candidates in `panels`.

    Row k is the cost change of adding the candidate; row m is the further change of removing medoid m.
    """
    n, count = len(packed.rows), panels.shape[0] * panels.shape[2]
    table, tile = np.zeros((k + 1, count)), np.empty((BATCH_SIZE // 2, count))
    addition_costs = table[k]
    for begin in range(0, n, len(tile)):
        if cancel_flag[0]:
            break
        fill_distances(packed.distance_kernel, packed.rows[begin : begin + len(tile)], panels, tile)
        for offset in range(min(len(tile), n - begin)):
            i = begin + offset
            weight, nearest_dist, second_dist = packed.weights[i], nearest.distance[0, i], nearest.distance[1, i]
            slot = np.uintp(nearest.medoid[0, i])
            for c in range(count):
                d = tile[offset, c]
                addition_costs[c] += weight * (d - nearest_dist if d < nearest_dist else 0.0)
            for c in range(count):
                d = tile[offset, c]
                table[slot, c] += weight * (
                    (d if d < second_dist else second_dist) - (d if d < nearest_dist else nearest_dist)
                )
    return table


@kernel
def _find_nearest_medoids(packed: PackedPoints, index: Array, panels: Array, k: int, nearest: NearestMedoids) -> None:
    """Recompute `nearest` for the points in the int64 array `index`."""
    rows, tile = np.empty((BATCH_SIZE, packed.rows.shape[1])), np.empty((BATCH_SIZE, pad_to_lanes(k)))
    for begin in range(0, len(index), BATCH_SIZE):
        batch_count = min(BATCH_SIZE, len(index) - begin)
        take_rows(packed.rows, index[begin : begin + batch_count], rows)
        fill_distances(packed.distance_kernel, rows[:batch_count], panels, tile)
        for offset in range(batch_count):
            distances = tile[offset, :k]
            nearest_dist, second_dist = find_two_smallest(distances)
            nearest_slot = find_first_at_most(distances, nearest_dist)
            distances[nearest_slot] = np.inf
            second_nearest = find_first_at_most(distances, second_dist)
            i = index[begin + offset]
            nearest.medoid[0, i], nearest.distance[0, i] = nearest_slot, nearest_dist
            nearest.medoid[1, i], nearest.distance[1, i] = second_nearest, second_dist


@kernel
def _update_nearest_medoids(
    packed: PackedPoints, medoids: Array, slot: int, panels: Array, nearest: NearestMedoids
) -> None:
    """Update `panels` and `nearest` after row `slot` of float64[k, column] `medoids` was replaced."""
    set_packed_row(panels, slot, medoids[slot])
    n = len(packed.rows)
    tile, stale, count = np.empty((1, pad_to_lanes(n))), np.empty(n, np.int64), 0
    fill_distances(packed.distance_kernel, medoids[slot : slot + 1], packed.panels, tile)
    for i in range(n):
        if tile[0, i] < nearest.distance[1, i] or nearest.medoid[0, i] == slot or nearest.medoid[1, i] == slot:
            stale[count] = i
            count += 1
    _find_nearest_medoids(packed, stale[:count], panels, len(medoids), nearest)
