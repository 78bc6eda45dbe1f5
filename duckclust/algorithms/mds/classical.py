"""Weighted classical multidimensional scaling (Torgerson 1952; Gower 1966).

Axes are ordered by descending variance, and an axis without variance is all 0. Each is oriented to have positive
skewness, so that signs depend only on the data.
"""

from collections.abc import Callable

import numpy as np

from duckclust.distances.blocks import Block
from duckclust.distances.matrix_operator import DistanceMatrix
from duckclust.distances.points import Points
from duckclust.distances.tiles import compute_distances
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
from duckclust.stats.cluster_sums import compute_grand_mean, compute_scatter_matrix

_MAX_DENSE_POINTS = 400  # Up to this, a full eigendecomposition is faster than Lanczos.


def fit_classical_mds(points: Points, dims: int, context: ExecutionContext) -> Array:
    """Return float64[point, dims] for any metric, in quadratic time."""
    packed = points.pack_rows(context, copy_count=1 + 30 * (dims + 4) / (points.column_count + 4))
    if points.point_count <= max(_MAX_DENSE_POINTS, 8 * dims):
        return orient_axes(
            embed_distance_matrix(
                compute_distances(packed.distance_kernel, packed.rows, packed.rows), packed.weights, dims
            ),
            packed.weights,
        )
    squared_distances, sqrt_weights = DistanceMatrix(packed, context, squared=True), np.sqrt(packed.weights)[:, None]
    fractions = packed.weights / packed.weights.sum()

    def multiply_gram(vectors: Array) -> Array:
        vectors = sqrt_weights * vectors
        products = squared_distances @ (vectors - np.outer(fractions, vectors.sum(axis=0)))
        return -0.5 * sqrt_weights * (products - fractions @ products)

    return orient_axes(
        _scale_axes(*_find_leading_eigenpairs(multiply_gram, points.point_count, dims, context), dims) / sqrt_weights,
        packed.weights,
    )


def embed_distance_matrix(distances: Array, weights: Array, dims: int) -> Array:
    """Return float64[point, dims] for a square distance matrix."""
    fractions, sqrt_weights = weights / weights.sum(), np.sqrt(weights)
    products = -0.5 * distances**2
    products -= (products @ fractions)[:, None]
    products -= fractions @ products
    return _scale_axes(*np.linalg.eigh(products * np.outer(sqrt_weights, sqrt_weights)), dims) / sqrt_weights[:, None]


def fit_principal_components(points: Points, dims: int, context: ExecutionContext) -> Callable[[Points], Array]:
    """Return a function that projects points on the principal axes. Requires complete Euclidean rows."""
    mean = compute_grand_mean(points, context)
    variances, axes = np.linalg.eigh(compute_scatter_matrix(points.blocks, mean, context))
    axes = _scale_axes((variances > 1e-13 * variances[-1]) * 1.0, axes, dims)

    def compute_third_moments(block: Block) -> Array:
        scores = (block.load_coordinates() - mean) @ axes
        cubes = scores * scores * scores
        return np.array([block.weights @ cubes, block.weights @ np.abs(cubes)])

    first_scores = (points.blocks[0].take_rows(slice(0, 64)).load_coordinates() - mean) @ axes
    skew, absolute_moment = np.sum(context.map(compute_third_moments, points.blocks), axis=0)
    axes = axes * _choose_signs(skew, absolute_moment, first_scores)

    def project_points(subset: Points) -> Array:
        out = context.memory.allocate_zeros((subset.point_count, dims), np.float64)
        context.map(
            lambda block_slice: np.matmul(block_slice[0].load_coordinates() - mean, axes, out=out[block_slice[1]]),
            subset.block_slices,
        )
        return out

    return project_points


def orient_axes(scores: Array, weights: Array) -> Array:
    return scores * _choose_signs(weights @ scores**3, weights @ np.abs(scores) ** 3, scores[:64])


def _choose_signs(skew: Array, absolute_moment: Array, first_scores: Array) -> Array:
    """Return each axis's sign of skewness or, if symmetric, the sign of its first clearly nonzero score."""
    is_off_center = np.abs(first_scores) >= 0.37 * np.abs(first_scores).max(axis=0)
    tie_breaker = first_scores[is_off_center.argmax(axis=0), np.arange(first_scores.shape[1])]
    return np.where(np.where(np.abs(skew) > 1e-6 * absolute_moment, skew, tie_breaker) < 0, -1.0, 1.0)


def _scale_axes(variances: Array, axes: Array, dims: int) -> Array:
    """Return the `dims` leading axes times their standard deviations, from eigenpairs in ascending order."""
    variances, axes = variances[::-1][:dims], axes[:, ::-1][:, :dims]
    out = np.zeros((len(axes), dims))
    out[:, : len(variances)] = axes * np.sqrt(np.where(variances > 1e-13 * variances[0], variances, 0))
    return out


def _find_leading_eigenpairs(
    multiply_gram: Callable[[Array], Array], n: int, dims: int, context: ExecutionContext
) -> tuple[Array, Array]:
    """Return the largest eigenpairs by block Lanczos. Each block costs one pass, regardless of its width."""
    block_size = dims + 4
    basis, images = np.empty((n, 0)), np.empty((n, 0))
    block = np.random.default_rng(0).standard_normal((n, block_size))
    for iteration in range(500):
        context.report_progress("computing eigenvectors", min(iteration / 25, 0.99))
        for _ in range(2):
            block = np.linalg.qr(block - basis @ (basis.T @ block))[0]
        basis, images = np.hstack([basis, block]), np.hstack([images, multiply_gram(block)])
        variances, eigenvectors = np.linalg.eigh(basis.T @ images)
        axes = basis @ eigenvectors[:, -block_size:]
        block = images @ eigenvectors[:, -block_size:] - axes * variances[-block_size:]
        if np.linalg.norm(block[:, -dims:], axis=0).max() <= 1e-10 * np.abs(variances).max():
            break
        if basis.shape[1] + block_size > min(20 * block_size, n):  # Restart from the leading Ritz vectors.
            basis, images = basis @ eigenvectors[:, -3 * block_size :], images @ eigenvectors[:, -3 * block_size :]
    return variances[-block_size:], axes
