"""Small dense matrix kernels for Gaussians with correlated dimensions.

Asserting that a row has `TILE_SIZE` lanes lets LLVM remove the bounds check of every register load and store.
"""

import numpy as np

from duckclust.algorithms.mixture.chunks import TILE_SIZE
from duckclust.runtime.arrays import Array
from duckclust.runtime.jit import inner_kernel, inner_reduction_kernel, kernel
from duckclust.simd.lanes import LANES
from duckclust.simd.registers import broadcast_scalar, load_lanes, multiply_add, reduce_sum, store_lanes

ROW_BLOCK = 4  # The products hold this many rows in registers, so dimensions are zero-padded to a multiple of it.
MIN_PIVOT = 1e-13  # Replaces a Cholesky pivot of a valid covariance that rounding error made smaller.


def compute_whitening(covariances: Array, min_pivot: float = MIN_PIVOT) -> tuple[Array, Array]:
    """Return the padded inverse Cholesky factors of covariances[matrix, row, column], and their log determinants.

    With `min_pivot` 0, the log determinant of a matrix that is not positive definite is not finite.
    """
    count, size, _ = covariances.shape
    padded_size = -(-size // ROW_BLOCK) * ROW_BLOCK
    factors, log_determinants = np.zeros((count, padded_size, padded_size)), np.empty(count)
    scratch = np.empty(size)
    _invert_factors(np.ascontiguousarray(covariances), np.arange(size), min_pivot, factors, log_determinants, scratch)
    return factors, log_determinants


@kernel
def _invert_factors(
    matrices: Array, indices: Array, min_pivot: float, factors: Array, log_determinants: Array, scratch: Array
) -> None:
    """Apply `invert_cholesky` to each of float64 matrices[matrix, row, column]."""
    for i in range(len(matrices)):
        log_determinants[i] = invert_cholesky(matrices[i], indices, min_pivot, factors[i], scratch)


@inner_reduction_kernel
def invert_cholesky(matrix: Array, indices: Array, min_pivot: float, out: Array, scratch: Array) -> float:
    """Write L⁻¹ to the lower triangle of `out`, where L Lᵀ = matrix[indices][:, indices]. Return ln det(L Lᵀ)."""
    log_determinant, product = 0.0, 1.0
    for i in range(len(indices)):
        row = np.uintp(indices[i])
        pivot = matrix[row, row]
        for j in range(i):
            scratch[j], out[i, j] = matrix[row, np.uintp(indices[j])], 0.0
        for j in range(i):
            entry = 0.0  # L[i, j]
            for column in range(j + 1):
                entry += out[j, column] * scratch[column]
            pivot -= entry * entry
            for column in range(j + 1):
                out[i, column] -= entry * out[j, column]
        pivot = min_pivot if pivot < min_pivot else pivot
        out[i, i] = inverse_root = 1 / np.sqrt(pivot)
        for j in range(i):
            out[i, j] *= inverse_root
        product *= pivot
        if i % 8 == 7 or i == len(indices) - 1:  # One logarithm per 8 pivots, whose product cannot overflow.
            log_determinant, product = log_determinant + np.log(product), 1.0
    return log_determinant


@inner_kernel
def multiply_triangular(factor: Array, tile: Array, out: Array) -> None:
    """Set out[row, lane] to the product of the lower triangular factor[row, column] and tile[column, lane]."""
    assert tile.shape[1] == out.shape[1] == TILE_SIZE
    for block in range(len(factor) // ROW_BLOCK):
        i = block * ROW_BLOCK
        row0, row1, row2, row3 = factor[i], factor[i + 1], factor[i + 2], factor[i + 3]
        for lane in range(0, TILE_SIZE, 2 * LANES):
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = broadcast_scalar(0.0)
            for j in range(i + ROW_BLOCK):
                a, b = load_lanes(tile[j], lane, 0.0), load_lanes(tile[j], lane + LANES, 0.0)
                a0, b0 = multiply_add(a0, a, row0[j]), multiply_add(b0, b, row0[j])
                a1, b1 = multiply_add(a1, a, row1[j]), multiply_add(b1, b, row1[j])
                a2, b2 = multiply_add(a2, a, row2[j]), multiply_add(b2, b, row2[j])
                a3, b3 = multiply_add(a3, a, row3[j]), multiply_add(b3, b, row3[j])
            for offset, (low, high) in enumerate(((a0, b0), (a1, b1), (a2, b2), (a3, b3))):
                store_lanes(out[i + offset], lane, low)
                store_lanes(out[i + offset], lane + LANES, high)


@inner_kernel
def add_scatter(tiles: Array, weights: Array, out: Array) -> None:
    """Add Σ weights[tile, lane] × x xᵀ, for x = tiles[tile, :, lane], to at least the lower triangle of `out`."""
    assert tiles.shape[2] == weights.shape[1] == TILE_SIZE
    for block in range(len(out) // ROW_BLOCK):
        i = block * ROW_BLOCK
        for pair in range((i + ROW_BLOCK) // 2):
            j = 2 * pair
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = broadcast_scalar(0.0)
            for index in range(len(tiles)):
                tile = tiles[index]
                for step in range(TILE_SIZE // LANES):
                    lane = step * LANES
                    weight = load_lanes(weights[index], lane, 0.0)
                    a, b = weight * load_lanes(tile[j], lane, 0.0), weight * load_lanes(tile[j + 1], lane, 0.0)
                    x0, x1 = load_lanes(tile[i], lane, 0.0), load_lanes(tile[i + 1], lane, 0.0)
                    x2, x3 = load_lanes(tile[i + 2], lane, 0.0), load_lanes(tile[i + 3], lane, 0.0)
                    a0, b0 = multiply_add(a0, a, x0), multiply_add(b0, b, x0)
                    a1, b1 = multiply_add(a1, a, x1), multiply_add(b1, b, x1)
                    a2, b2 = multiply_add(a2, a, x2), multiply_add(b2, b, x2)
                    a3, b3 = multiply_add(a3, a, x3), multiply_add(b3, b, x3)
            for offset, (first, second) in enumerate(((a0, b0), (a1, b1), (a2, b2), (a3, b3))):
                out[np.uintp(i + offset), np.uintp(j)] += reduce_sum(first)
                out[np.uintp(i + offset), np.uintp(j + 1)] += reduce_sum(second)
