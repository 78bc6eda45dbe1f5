"""DBSCAN (Ester, Kriegel, Sander and Xu 1996) and HDBSCAN, as spanning forests of mutual reachabilities.

A point's core distance is the radius in which the weights, its own included, sum to `min_points`. DBSCAN rounds every
distance within `eps` up to `eps`, so a search ends at its first neighbors, and a larger `eps` costs no more.
"""

from dataclasses import replace
from decimal import ROUND_CEILING, Context

import numpy as np

from duckclust.algorithms.density.classifier import DbscanClassifier, HdbscanClassifier, convert_radius
from duckclust.algorithms.density.condensed_tree import CondensedTree, build_condensed_tree, select_clusters
from duckclust.algorithms.neighbors.boruvka import apply_floors, build_spanning_forest
from duckclust.algorithms.neighbors.index import WEIGHT_TOLERANCE, NeighborIndex
from duckclust.algorithms.result import FitResult, rank_clusters
from duckclust.distances.points import Points
from duckclust.runtime.arrays import Array, invert_permutation
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import ClusterError

_BYTES_PER_POINT = 400  # Of the neighbor lists, the forest and the tree.
_SETTINGS_DIGITS = 6  # The significant digits with which cluster_settings records a parameter.


def fit_dbscan(points: Points, eps: float | None, min_points: int, context: ExecutionContext) -> FitResult:
    """Without `eps`, use the knee of the core distances."""
    index, min_weight = _build_index(points, context), _convert_to_weight(points, "min_points", min_points)
    resolved_parameters: dict[str, float | str] = {}
    if eps is None:
        core_distances = index.convert_to_metric(index.find_neighbors(context, min_weight)[1])
        eps = resolved_parameters["eps"] = find_knee(core_distances, index.weights)
    eps = max(eps, points.zero_tolerance)
    floor, limit = convert_radius(index, eps)
    lists, floors = index.find_neighbors(context, min_weight, floor, limit)
    apply_floors(lists, floors)
    components = index.restore_order(build_spanning_forest(index, lists, floors, context, limit).component)
    core_mask = index.restore_order(floors < limit)
    labels, k = _number_components(np.where(core_mask, components, -1))
    classifier = DbscanClassifier(index, labels, k, core_mask, eps)
    positions = np.flatnonzero(floors >= limit)
    positions = positions[lists.indices[positions].max(axis=1) >= 0]  # A border point has a neighbor within eps.
    if k and len(positions):
        labels[index.point_ids[positions]] = classifier.predict_in_parallel(index.rows[positions], context).labels
    labels = _rank_labels(labels, k, points.weights)[1]
    return FitResult(
        k,
        labels,
        point_columns={"cluster_core": 1.0 * core_mask},
        resolved_parameters=resolved_parameters,
        has_noise=True,
        density=replace(classifier, labels=labels),
    )


def fit_hdbscan(points: Points, min_size: int, min_points: int | None, context: ExecutionContext) -> FitResult:
    index, tree = build_hdbscan_tree(points, min_size, min_points, context)
    selected, peak_level = select_clusters(tree)
    labels, nodes = number_selected_clusters(tree, selected, points.weights)
    k, point_arrays = len(nodes), (tree.point_level, peak_level[tree.point_node])
    cluster_arrays = tree.birth_level[nodes], tree.death_level[nodes]
    # A new row counts itself with the mean weight, which is 1.
    required_weight = min((min_points or min_size) / points.weight_unit, points.weights.sum()) - 1
    core_weights = points.weights / np.maximum(points.weights, required_weight)
    classifier = HdbscanClassifier(index, labels, k, *point_arrays, *cluster_arrays, core_weights)
    result = classifier.score_rows(np.arange(len(labels)), np.zeros(len(labels)))
    return replace(result, density=classifier)


def number_selected_clusters(tree: CondensedTree, selected: Array, weights: Array) -> tuple[Array, Array]:
    """Return int32[point] of labels, with k for noise, and int64[k] of each label's node.

    `selected` is the first result of `select_clusters`.
    """
    order, labels = _rank_labels(*_number_components(selected[tree.point_node]), weights)
    return labels, np.unique(selected[selected >= 0])[order]


def build_hdbscan_tree(
    points: Points, min_size: int, min_points: int | None, context: ExecutionContext
) -> tuple[NeighborIndex, CondensedTree]:
    """The tree's weights are in the units of `points.weights`."""
    index, min_cluster_weight = _build_index(points, context), _convert_to_weight(points, "min_size", min_size)
    min_weight = _convert_to_weight(points, "min_points", min_points) if min_points else min_cluster_weight
    # With less weight than min_points, a core distance is the distance to the farthest point.
    lists, floors = index.find_neighbors(context, min(min_weight, points.weights.sum()))
    apply_floors(lists, floors)
    pairs, heights = build_spanning_forest(index, lists, floors, context).sort_edges(index)
    core_distances = index.restore_order(index.convert_to_metric(floors))
    for levels in (heights, core_distances):
        levels[levels <= points.zero_tolerance] = 0.0
    min_cluster_weight *= 1 - WEIGHT_TOLERANCE
    return index, build_condensed_tree(pairs, heights, core_distances, points.weights, min_cluster_weight)


def compute_core_distances(
    points: Points, min_points: int, context: ExecutionContext, zero_weight_points: Points | None = None
) -> Array:
    """Return float64[point], or ∞ if all points together weigh less than `min_points`.

    The distances of `zero_weight_points`, which count in no neighborhood, follow those of `points`.
    """
    min_weight, all_points = _convert_to_weight(points, "min_points", min_points), points
    if zero_weight_points:
        template = zero_weight_points if zero_weight_points.has_missing else points
        all_points = replace(template, blocks=[*points.blocks, *zero_weight_points.blocks])
    index = _build_index(all_points, context)
    index.weights = np.append(points.weights, np.zeros(all_points.point_count - points.point_count))[index.point_ids]
    core_distances = index.find_neighbors(context, min_weight)[1]
    return index.restore_order(index.convert_to_metric(core_distances))


def find_knee(core_distances: Array, weights: Array) -> float:
    """Return the distance at which the ascending curve is farthest below its chord (Satopää and others 2011).

    It is rounded up to the digits of cluster_settings, so that the recorded value gives the same clusters.
    """
    order = core_distances.argsort()
    distances, fractions = core_distances[order], weights[order].cumsum() / weights.sum()
    if np.isinf(distances[-1]):
        return 0.0
    knee = distances[(fractions * (distances[-1] - distances[0]) - distances).argmax()]
    return float(Context(_SETTINGS_DIGITS, ROUND_CEILING).create_decimal(f"{knee:.13g}"))


def _build_index(points: Points, context: ExecutionContext) -> NeighborIndex:
    byte_count = points.point_count * (16 * points.column_count + _BYTES_PER_POINT)
    context.memory.require(byte_count, f"the neighbors of {points.point_count:,} rows", "Fit a sample, or use kmeans")
    return NeighborIndex(points, points.load_rows(), context)


def _convert_to_weight(points: Points, name: str, row_count: int) -> float:
    """Convert the parameter `name`, which counts a row of weight w as w rows, to the units of `points.weights`."""
    total = points.weights.sum() * points.weight_unit
    if total < row_count * (1 - WEIGHT_TOLERANCE) and 10 * total < points.row_counts.sum():
        raise ClusterError(
            f"{name} is {row_count}, but the weights sum to only {total:.3g}, and a weight counts as that many rows. "
            "Scale the weights to a mean of 1."
        )
    return row_count / points.weight_unit


def _number_components(components: Array) -> tuple[Array, int]:
    """Return int32 labels from 0 in the order of `components`, with k for the negative ones, and k."""
    is_present = np.bincount(components + 1)[1:] > 0
    k = int(is_present.sum())
    return np.append(is_present.cumsum() - 1, k).astype(np.int32)[components], k


def _rank_labels(labels: Array, k: int, weights: Array) -> tuple[Array, Array]:
    """Return the clusters by descending weight, with ties by their first point, and the labels in that order."""
    first_points = np.full(k + 1, len(labels))
    np.minimum.at(first_points, labels, np.arange(len(labels)))
    order = rank_clusters(np.bincount(labels, weights, k + 1)[:k], first_points[:k].argsort())
    return order, np.append(invert_permutation(order), k).astype(np.int32)[labels]
