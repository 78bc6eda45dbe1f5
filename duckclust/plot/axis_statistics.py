"""What the axes of a map represent: their fractions of the variance, and the features' loadings."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from duckclust.plot import relations
from duckclust.plot.features import compute_correlations, extract_features
from duckclust.plot.sample import Sample
from duckclust.runtime.arrays import Array
from duckclust.runtime.quoting import quote_literal

_MIN_LOADING = 0.3
_SUBSET_SIZE = 300


def describe_axes(
    sampled: Sample, coordinates: Array, weights: Array, keys: list[Any], max_loadings: int
) -> tuple[Array, dict[str, Array]]:
    """Return the variance fractions and main loadings of `coordinates`: float64[item, 2], NaN for an excluded item."""
    weights = np.where(np.isnan(coordinates[:, 0]), 0, weights)
    weights = weights * (np.count_nonzero(weights) / (weights.sum() or 1))  # As in a fit, their mean is 1.
    metric = sampled.arguments.get("metric", "euclidean")
    if sampled.arguments.get("transpose") or metric == "precomputed":
        return _compute_variance_fractions(sampled, coordinates, weights, keys, is_euclidean=False), {}
    features = extract_features(sampled, expands_categories=True)
    matrix = np.column_stack([feature.values for feature in features])
    is_euclidean = metric == "euclidean" and not np.isnan(matrix[weights > 0]).any()
    loadings = np.nan_to_num(compute_correlations(matrix, coordinates, weights))
    return (
        _compute_variance_fractions(sampled, coordinates, weights, keys, is_euclidean),
        {features[index].name: loadings[index] for index in _select_loadings(loadings, max_loadings)},
    )


def _compute_variance_fractions(
    sampled: Sample, coordinates: Array, weights: Array, keys: list[Any], is_euclidean: bool
) -> Array:
    """Return each axis's eigenvalue over the sum of the positive eigenvalues."""
    squares = weights @ np.nan_to_num(coordinates) ** 2
    if not squares.any():
        return squares
    if is_euclidean:  # The sum of squares about the mean takes linear time.
        source = quote_literal("SELECT *, 1 AS __dc_cluster FROM typed")
        call = sampled.format_call("cluster_summary", source, cluster="__dc_cluster", sample=100)
        total_squares = sampled.select_from(call, "withinss")[0][0].as_py()
    else:
        total_squares = _sum_positive_eigenvalues(sampled, coordinates, weights, keys)
    return squares / max(total_squares, squares.sum())


def _sum_positive_eigenvalues(sampled: Sample, coordinates: Array, weights: Array, keys: list[Any]) -> float:
    """The trace is the weighted sum of squared distances over the total weight (Gower 1966).

    Its part that the map omits is estimated from the pairs that include one of `_SUBSET_SIZE` random items, and the
    negative eigenvalues from the pairs among those. Both are exact if there are no more items.
    """
    order = np.random.default_rng(0).permutation(len(keys))
    a, b, distances = _read_pairs(sampled, keys, order)
    pair_weights, coordinates = weights[a] * weights[b] * ~np.isnan(distances), np.nan_to_num(coordinates)
    squared_distances = np.nan_to_num(distances) ** 2
    residuals = squared_distances - sum((axis[a] - axis[b]) ** 2 for axis in coordinates.T)
    mean_residual = pair_weights @ residuals / (pair_weights.sum() or 1)
    total_pair_weight = (weights.sum() ** 2 - weights @ weights) / 2
    trace = (weights @ coordinates**2).sum() + mean_residual * total_pair_weight / weights.sum()
    if sampled.arguments.get("metric", "euclidean") == "euclidean":  # Missing values cause only noise eigenvalues.
        return trace
    subset, ranks = order[:_SUBSET_SIZE], order.argsort()
    subset_mask = (ranks[a] < len(subset)) & (ranks[b] < len(subset))
    products, fractions = np.zeros((len(subset), len(subset))), weights[subset] / (weights[subset].sum() or 1)
    products[ranks[a[subset_mask]], ranks[b[subset_mask]]] = -0.5 * squared_distances[subset_mask]
    centering = np.sqrt(fractions)[:, None] * (np.eye(len(subset)) - fractions)
    eigenvalues = np.linalg.eigvalsh(centering @ (products + products.T) @ centering.T)
    return trace * eigenvalues.clip(0).sum() / eigenvalues.sum() if eigenvalues.sum() > 0 else trace


def _read_pairs(sampled: Sample, keys: list[Any], order: Array) -> tuple[Array, Array, Array]:
    """Return the item indices and distances of at least the pairs that include an item of `order[:_SUBSET_SIZE]`."""
    if sampled.arguments.get("transpose") or sampled.arguments.get("metric") == "precomputed":  # Not reorderable.
        pairs = sampled.run_function("dist")
        a, b = (pc.index_in(pairs[name], pa.array(keys, pairs["a"].type)).to_numpy() for name in "ab")
    else:  # dist streams its pairs by first row.
        source = f"{sampled.format_call('dist')} LIMIT {_SUBSET_SIZE * len(keys)}"
        pairs = sampled.select_from(source, "*", sampled.rows.take(order))
        a, b = (order[pairs[name].to_numpy() - 1] for name in "ab")
    return a, b, relations.to_floats(pairs["distance"])


def _select_loadings(loadings: Array, max_count: int) -> list[int]:
    """Return row indices of float64[feature, axis] `loadings`. The axes take turns to select their strongest."""
    rankings = np.argsort(-np.abs(loadings).round(9), axis=0, kind="stable")
    is_strong = np.abs(np.take_along_axis(loadings, rankings, axis=0)) >= _MIN_LOADING
    return sorted(list(dict.fromkeys(rankings[is_strong].tolist()))[:max_count])
