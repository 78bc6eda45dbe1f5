"""Kruskal's nonmetric scaling (1964): an embedding whose distances preserve the dissimilarities' order.

It minimizes stress-1 by L-BFGS from the classical solution. Tied dissimilarities may be mapped to
different distances (the primary approach). A pair is weighted by the product of its weights.
"""

import numpy as np
from scipy.optimize import isotonic_regression, minimize

from duckclust.algorithms.mds.classical import fit_classical_mds, orient_axes
from duckclust.distances.points import Points
from duckclust.distances.tiles import compute_distances
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.jit import kernel

_MAX_ITERATIONS = 200


def fit_nonmetric_mds(points: Points, dims: int, context: ExecutionContext) -> tuple[Array, float]:
    """Return the embedding, in the units of the dissimilarities, and its stress-1."""
    n = points.point_count
    context.memory.require(56 * n * n, f"ordering all pairs of {n:,} rows", "Use method := 'classical'")
    initial, packed = fit_classical_mds(points, dims, context), points.pack_rows(context)
    left, right = (index.astype(np.int32) for index in np.triu_indices(n, 1))
    dissimilarities = compute_distances(packed.distance_kernel, packed.rows, packed.rows)[left, right]
    if not initial.any():
        return initial, 0.0
    order = np.argsort(dissimilarities, kind="stable")
    left, right, dissimilarities = left[order], right[order], dissimilarities[order]
    pair_weights = packed.weights[left] * packed.weights[right]
    is_increase = np.diff(dissimilarities) > 1e-12 * dissimilarities[1:]
    tie_group = np.append(0.0, np.cumsum(is_increase))
    tied_indices = np.flatnonzero(~np.append(True, is_increase) | ~np.append(is_increase, True))
    call_counter = iter(range(10 * _MAX_ITERATIONS))

    def compute_stress(coordinates: Array) -> tuple[float, Array]:
        context.report_progress("minimizing stress", min(next(call_counter, 0) / _MAX_ITERATIONS, 0.99))
        embedding = coordinates.reshape(n, dims)
        distances = _compute_pair_distances(embedding, left, right)
        pair_order = np.arange(len(left))
        pair_order[tied_indices] = tied_indices[
            np.argsort(tie_group[tied_indices] + distances[tied_indices] / (2 * distances.max()))
        ]
        disparities = np.empty(len(left))
        disparities[pair_order] = isotonic_regression(distances[pair_order], weights=pair_weights[pair_order]).x
        sum_of_squares, residual = pair_weights @ distances**2, pair_weights @ (distances - disparities) ** 2
        gradient = _compute_gradient(
            embedding, left, right, distances, disparities, pair_weights, residual / sum_of_squares
        )
        return float(residual / sum_of_squares), gradient.ravel() * (2 / sum_of_squares)

    options = {"maxiter": _MAX_ITERATIONS, "ftol": 1e-9, "gtol": 1e-9}
    result = minimize(
        compute_stress, (initial / np.linalg.norm(initial)).ravel(), jac=True, method="L-BFGS-B", options=options
    )
    embedding = result.x.reshape(n, dims)
    embedding = embedding - np.average(embedding, axis=0, weights=packed.weights)
    embedding = embedding @ np.linalg.eigh((embedding.T * packed.weights) @ embedding)[1][:, ::-1]
    embedding *= np.sqrt(
        pair_weights @ dissimilarities**2 / (pair_weights @ _compute_pair_distances(embedding, left, right) ** 2)
    )
    return orient_axes(embedding, packed.weights), float(np.sqrt(result.fun))


@kernel
def _compute_pair_distances(embedding: Array, left: Array, right: Array) -> Array:
    """Return float64[pair] distances in float64[point, dims] `embedding`. The indices are int32[pair]."""
    out = np.empty(len(left))
    for pair in range(len(left)):
        total = 0.0
        for j in range(embedding.shape[1]):
            total += (embedding[np.uint32(left[pair]), j] - embedding[np.uint32(right[pair]), j]) ** 2
        out[pair] = np.sqrt(total)
    return out


@kernel
def _compute_gradient(
    embedding: Array,
    left: Array,
    right: Array,
    distances: Array,
    disparities: Array,
    pair_weights: Array,
    squared_stress: float,
) -> Array:
    """Return the gradient of `squared_stress` times Σ weight × distance² / 2, as float64[point, dims]."""
    out = np.zeros(embedding.shape)
    for pair in range(len(left)):
        if distances[pair] > 0:
            coefficient = pair_weights[pair] * (1.0 - squared_stress - disparities[pair] / distances[pair])
            i, k = np.uint32(left[pair]), np.uint32(right[pair])
            for j in range(embedding.shape[1]):
                term = coefficient * (embedding[i, j] - embedding[k, j])
                out[i, j] += term
                out[k, j] -= term
    return out
