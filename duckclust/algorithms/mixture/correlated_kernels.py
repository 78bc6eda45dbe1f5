"""The E-step and the statistics of Gaussians with full or tied covariance.

A group is the components that share a covariance. Points are centered on its anchor and whitened once per group, so a
pass costs points × dimensions² × groups.

Missing values are marginalized through the precision matrix P, which needs no grouping by pattern. For a residual e
whose missing dimensions M are set to the anchor, let g = (P e)[M]. Then the conditional mean of those dimensions is
the anchor − P[M, M]⁻¹ g, their conditional covariance is P[M, M]⁻¹, the squared Mahalanobis distance of the others
is eᵀ P e − gᵀ P[M, M]⁻¹ g, and their log determinant is ln det Σ + ln det P[M, M].
"""

from typing import NamedTuple

import numpy as np

from duckclust.algorithms.mixture.chunks import TILE_SIZE, Chunk
from duckclust.algorithms.mixture.linear_algebra import MIN_PIVOT, add_scatter, invert_cholesky, multiply_triangular
from duckclust.distances.tiles import allocate_aligned
from duckclust.runtime.arrays import Array
from duckclust.runtime.jit import inner_kernel, kernel
from duckclust.simd.lanes import LANES
from duckclust.simd.registers import broadcast_scalar, load_lanes, multiply_add, reduce_sum, select_lanes, store_lanes

_BUFFERED_TILE_COUNT = 4  # Per call of `add_scatter`, which amortizes its horizontal sums.
_MIN_RESPONSIBILITY = 1e-30  # Below it, a point's missing values are left at the anchor.


class CorrelatedTables(NamedTuple):
    anchors: Array  # [group, dimension]
    whitening: Array  # [group, padded dimension, padded dimension]: W, lower triangular, with Wᵀ W = P
    precisions: Array  # [group, padded dimension, padded dimension]
    log_normalizers: Array  # [group], in original units
    whitened_means: Array  # [component, dimension]: W (mean − anchor)
    precision_means: Array  # [component, dimension]: P (mean − anchor)
    log_units: Array  # [dimension]: ln(√2π × scale), the dimension's term in `log_normalizers`


@kernel
def add_log_densities(chunk: Chunk, tables: CorrelatedTables, out: Array) -> None:
    """Add each component's log density to float64 out[tile, component, lane]."""
    size, group_size = tables.whitening.shape[1], out.shape[1] // len(tables.anchors)
    tiles = _allocate_tiles(np.intp(2), size)
    factor, gradients, scratch = np.zeros((size, size)), np.zeros((group_size, size)), np.zeros((2, size))
    _add_log_densities(chunk, tables, out, tiles[0], tiles[1], factor, gradients, scratch)


@inner_kernel
def _add_log_densities(
    chunk: Chunk,
    tables: CorrelatedTables,
    out: Array,
    centered: Array,
    whitened: Array,
    factor: Array,
    gradients: Array,
    scratch: Array,
) -> None:
    """The arrays after `out` are scratch. As an inner kernel, it counts no references to the slices of each point."""
    group_size = len(gradients)
    for tile in range(len(out)):
        for group in range(len(tables.anchors)):
            first = group * group_size
            _center_tile(chunk.scores[tile], tables.anchors[group], centered)
            multiply_triangular(tables.whitening[group], centered, whitened)
            for c in range(first, first + group_size):
                _add_spherical_terms(whitened, tables.whitened_means[c], tables.log_normalizers[group], out[tile, c])
            for index in range(TILE_SIZE if len(chunk.missing_dimensions) else 0):
                lane = np.intp(chunk.missing_lanes[tile, index])
                point = tile * TILE_SIZE + lane
                missing = chunk.missing_dimensions[chunk.missing_offsets[point] : chunk.missing_offsets[point + 1]]
                if not len(missing):
                    break
                correction = -0.5 * _condition_point(tables, group, centered, lane, missing, factor, gradients, scratch)
                for j in missing:
                    correction += tables.log_units[j]
                for c in range(group_size):
                    squared_norm = 0.0
                    for a in range(len(missing)):
                        squared_norm += gradients[c, a] * gradients[c, a]
                    out[tile, first + c, lane] += correction + 0.5 * squared_norm


@kernel
def accumulate_moments(
    chunk: Chunk, tables: CorrelatedTables, responsibilities: Array, sums: Array, scatters: Array
) -> None:
    """Add the expected moments about the anchors to sums[component, dimension] and the lower triangles of `scatters`.

    `scatters` has the shape of `tables.precisions`, and `responsibilities` is float64[tile, component, lane].
    """
    size, group_size = tables.whitening.shape[1], responsibilities.shape[1] // len(tables.anchors)
    tile_count = np.intp(_BUFFERED_TILE_COUNT)
    centered, weights = _allocate_tiles(tile_count, size), _allocate_tiles(np.intp(1), tile_count)[0]
    factor, gradients, scratch = np.zeros((size, size)), np.zeros((group_size, size)), np.zeros((2, size))
    _accumulate_moments(chunk, tables, responsibilities, sums, scatters, centered, weights, factor, gradients, scratch)


@inner_kernel
def _accumulate_moments(
    chunk: Chunk,
    tables: CorrelatedTables,
    responsibilities: Array,
    sums: Array,
    scatters: Array,
    centered_tiles: Array,
    tile_weights: Array,
    factor: Array,
    gradients: Array,
    scratch: Array,
) -> None:
    """The arrays after `scatters` are scratch."""
    group_size = len(gradients)
    for group in range(len(tables.anchors)):
        first, scatter = group * group_size, scatters[group]
        for tile in range(len(responsibilities)):
            slot = tile % _BUFFERED_TILE_COUNT
            centered, weights = centered_tiles[slot], tile_weights[slot]
            group_responsibilities = responsibilities[tile, first : first + group_size]
            group_sums = sums[first : first + group_size]
            _center_tile(chunk.scores[tile], tables.anchors[group], centered)
            _add_weighted_sums(centered, group_responsibilities, group_sums, weights)
            for index in range(TILE_SIZE if len(chunk.missing_dimensions) else 0):
                lane = np.intp(chunk.missing_lanes[tile, index])
                point = tile * TILE_SIZE + lane
                missing = chunk.missing_dimensions[chunk.missing_offsets[point] : chunk.missing_offsets[point + 1]]
                if len(missing) and weights[lane] > _MIN_RESPONSIBILITY:
                    _condition_point(tables, group, centered, lane, missing, factor, gradients, scratch)
                    _complete_point(
                        missing,
                        factor,
                        gradients,
                        group_responsibilities,
                        weights[lane],
                        lane,
                        centered,
                        group_sums,
                        scatter,
                    )
            if slot == _BUFFERED_TILE_COUNT - 1 or tile == len(responsibilities) - 1:
                add_scatter(centered_tiles[: slot + 1], tile_weights, scatter)


@kernel
def _allocate_tiles(tile_count: int, row_count: int) -> Array:
    """Return aligned float64[tile, row, lane] zeros."""
    tiles = allocate_aligned(tile_count * row_count, np.intp(TILE_SIZE)).reshape((tile_count, row_count, TILE_SIZE))
    tiles.fill(0.0)
    return tiles


@inner_kernel
def _center_tile(scores: Array, anchor: Array, out: Array) -> None:
    """Set out[dimension, lane] to scores[dimension, lane] − anchor[dimension], or 0 if missing."""
    assert scores.shape[1] == out.shape[1] == TILE_SIZE
    for j in range(len(anchor)):
        center = anchor[j]
        for lane in range(0, TILE_SIZE, LANES):
            deviation = load_lanes(scores[j], lane, 0.0) - center
            store_lanes(out[j], lane, select_lanes(deviation == deviation, deviation, 0.0))


@inner_kernel
def _add_spherical_terms(whitened: Array, mean: Array, log_normalizer: float, out: Array) -> None:
    """Add log_normalizer − ‖whitened[:, lane] − mean‖² / 2 to out[lane]."""
    assert whitened.shape[1] == len(out) == TILE_SIZE
    for lane in range(0, TILE_SIZE, 2 * LANES):
        low = high = broadcast_scalar(0.0)
        for j in range(len(mean)):
            a, b = load_lanes(whitened[j], lane, 0.0) - mean[j], load_lanes(whitened[j], lane + LANES, 0.0) - mean[j]
            low, high = multiply_add(low, a, a), multiply_add(high, b, b)
        store_lanes(out, lane, load_lanes(out, lane, 0.0) + (log_normalizer - 0.5 * low))
        store_lanes(out, lane + LANES, load_lanes(out, lane + LANES, 0.0) + (log_normalizer - 0.5 * high))


@inner_kernel
def _add_weighted_sums(centered: Array, responsibilities: Array, sums: Array, weights: Array) -> None:
    """Add responsibilities[component, lane] × centeredᵀ to `sums`, and write their total to weights[lane]."""
    assert centered.shape[1] == responsibilities.shape[1] == TILE_SIZE
    for lane in range(TILE_SIZE):
        weights[lane] = 0.0
    for c in range(len(sums)):
        for lane in range(TILE_SIZE):
            weights[lane] += responsibilities[c, lane]
        for j in range(sums.shape[1]):
            total = broadcast_scalar(0.0)
            for lane in range(0, TILE_SIZE, LANES):
                total = multiply_add(
                    total, load_lanes(responsibilities[c], lane, 0.0), load_lanes(centered[j], lane, 0.0)
                )
            sums[c, j] += reduce_sum(total)


@inner_kernel
def _condition_point(
    tables: CorrelatedTables,
    group: int,
    centered: Array,
    lane: int,
    missing: Array,
    factor: Array,
    gradients: Array,
    scratch: Array,
) -> float:
    """Write V, with Vᵀ V = P[M, M]⁻¹, to `factor` and V g to gradients[component]. Return ln det P[M, M]."""
    precision, row, products = tables.precisions[group], scratch[0], scratch[1]
    log_determinant = invert_cholesky(precision, missing, MIN_PIVOT, factor, row)
    for a in range(len(missing)):
        precision_row, even, odd = precision[np.uintp(missing[a])], 0.0, 0.0
        for pair in range(len(centered) // 2):
            even += precision_row[2 * pair] * centered[2 * pair, lane]
            odd += precision_row[2 * pair + 1] * centered[2 * pair + 1, lane]
        products[a] = even + odd
    for c in range(len(gradients)):
        precision_mean = tables.precision_means[group * len(gradients) + c]
        for a in range(len(missing)):
            row[a], total = products[a] - precision_mean[np.uintp(missing[a])], 0.0
            for b in range(a + 1):
                total += factor[a, b] * row[b]
            gradients[c, a] = total
    return log_determinant


@inner_kernel
def _complete_point(
    missing: Array,
    factor: Array,
    gradients: Array,
    responsibilities: Array,
    weight: float,
    lane: int,
    centered: Array,
    sums: Array,
    scatter: Array,
) -> None:
    """Write the expected missing values to centered[:, lane], and add their covariance to `scatter`.

    That covariance is the conditional one, plus that of the conditional means over the group's components.
    """
    for a in range(len(missing)):
        dimension, expected = np.uintp(missing[a]), 0.0
        for c in range(len(gradients)):
            conditional_mean = 0.0
            for b in range(a, len(missing)):
                conditional_mean -= factor[np.uintp(b), a] * gradients[c, np.uintp(b)]
            gradients[c, a] = conditional_mean
            sums[c, dimension] += responsibilities[c, lane] * conditional_mean
            expected += responsibilities[c, lane] * conditional_mean
        centered[dimension, lane] = expected = expected / weight
        for c in range(len(gradients)):
            gradients[c, a] -= expected
        for b in range(a + 1):
            within = between = 0.0
            for row in range(a, len(missing)):
                within += factor[np.uintp(row), a] * factor[np.uintp(row), b]
            for c in range(len(gradients)):
                between += responsibilities[c, lane] * gradients[c, a] * gradients[c, b]
            scatter[dimension, np.uintp(missing[b])] += weight * within + between
