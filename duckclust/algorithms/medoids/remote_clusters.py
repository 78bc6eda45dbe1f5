"""Assign a medoid to each small cluster that is distant from all others.

The medoid is taken from a cluster that has several. No single swap does this, because the remaining medoids must
also be recentered.
"""

import numpy as np

from duckclust.algorithms.medoids.swaps import MedoidSet
from duckclust.distances.tiles import compute_distances
from duckclust.runtime.arrays import Array

_REMOTE_RATIO = 4  # times the mean distance to a medoid
_MIN_CLUSTER_WEIGHT = 5  # Smaller groups are outliers and get no medoid.
_MAX_CANDIDATES, _MAX_OUTLIER_GROUPS = 512, 4


def cover_remote_clusters(medoids: MedoidSet, point_ids: Array, candidate_mask: Array, power: int = 1) -> MedoidSet:
    """Relocate medoids while Σ distance ** power decreases. `point_ids` identify the rows of `medoids.packed`."""
    packed, visited_mask, outlier_count = medoids.packed, np.zeros(len(point_ids), bool), 0
    for _ in range(len(medoids.ids) + _MAX_OUTLIER_GROUPS):
        nearest_dist, (current_costs, removal_costs) = (
            medoids.nearest.distance[0],
            _compute_cluster_costs(medoids, power),
        )
        remote_mask = (
            (nearest_dist > _REMOTE_RATIO * medoids.cost / packed.weights.sum()) & ~visited_mask & candidate_mask
        )
        candidates, removable_mask = np.flatnonzero(remote_mask)[:_MAX_CANDIDATES], ~_find_isolated(medoids)
        if not len(candidates) or not removable_mask.any() or outlier_count > _MAX_OUTLIER_GROUPS:
            break
        candidate = candidates[medoids.evaluate_candidates(packed.rows[candidates])[2].argmax()]
        group_mask = (
            _REMOTE_RATIO / 2 * compute_distances(packed.distance_kernel, packed.rows, packed.rows[[candidate]])[:, 0]
            < nearest_dist
        )
        visited_mask |= group_mask
        if packed.weights[group_mask].sum() < _MIN_CLUSTER_WEIGHT:
            outlier_count += 1
            continue
        trial = _relocate_medoid(
            medoids,
            point_ids,
            candidate_mask,
            int(np.where(removable_mask, removal_costs - current_costs, np.inf).argmin()),
            candidate,
        )
        if _compute_cluster_costs(trial, power)[0].sum() >= current_costs.sum():
            break
        medoids = trial
    return medoids


def is_well_separated(medoids: MedoidSet) -> bool:
    """Return whether at least 3 clusters, and at least a fifth of them, are isolated."""
    return _find_isolated(medoids).sum() >= max(3, len(medoids.ids) / 5)


def _find_isolated(medoids: MedoidSet) -> Array:
    current_costs, removal_costs = _compute_cluster_costs(medoids, 1)
    return removal_costs > _REMOTE_RATIO * current_costs


def _compute_cluster_costs(medoids: MedoidSet, power: int) -> list[Array]:
    """Return each cluster's cost with its own medoid, and with its points' second-nearest medoids."""
    (nearest_slots, _), distances = medoids.nearest
    return [np.bincount(nearest_slots, medoids.packed.weights * d**power, len(medoids.ids)) for d in distances]


def _relocate_medoid(medoids: MedoidSet, point_ids: Array, candidate_mask: Array, slot: int, point: int) -> MedoidSet:
    """Return a copy with medoid `slot` at `point`, and the medoids that receive its points reoptimized."""
    packed, (nearest_slots, second_nearest) = medoids.packed, medoids.nearest.medoid
    ids, rows, receiving_slots = (
        medoids.ids.copy(),
        medoids.rows.copy(),
        np.unique(second_nearest[nearest_slots == slot]),
    )
    if len(receiving_slots):
        members = np.flatnonzero((nearest_slots == slot) | np.isin(nearest_slots, receiving_slots))
        local_medoids = MedoidSet(
            packed.take_rows(members), ids[receiving_slots], rows[receiving_slots], medoids.context
        )
        centrality_order = medoids.nearest.distance[:, members].sum(axis=0).argsort(kind="stable")
        candidates = members[centrality_order[candidate_mask[members[centrality_order]]][:_MAX_CANDIDATES]]
        if len(candidates):
            local_medoids.try_candidates(point_ids[candidates], packed.rows[candidates])
        ids[receiving_slots], rows[receiving_slots] = local_medoids.ids, local_medoids.rows
    ids[slot], rows[slot] = point_ids[point], packed.rows[point]
    return MedoidSet(packed, ids, rows, medoids.context)
