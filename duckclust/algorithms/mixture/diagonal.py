"""Gaussians with independent dimensions. A pass costs points × dimensions × classes."""

from typing import NamedTuple

import numpy as np

from duckclust.algorithms.mixture.chunks import TILE_SIZE, Chunk
from duckclust.algorithms.mixture.emission import MIN_WEIGHT, Emission, Parameters
from duckclust.runtime.arrays import Array
from duckclust.runtime.jit import kernel, reduction_kernel


class DiagonalTables(NamedTuple):
    """Each field is float64[component, dimension]."""

    means: Array
    half_precisions: Array
    log_normalizers: Array  # In original units.


class DiagonalEmission(Emission[DiagonalTables]):
    @property
    def parameter_count(self) -> int:
        return 2 * self.k * self.layout.dimension_count

    @property
    def row_cost(self) -> float:
        return 0.7 * self.k * self.layout.dimension_count

    def build_tables(self, parameters: Parameters) -> DiagonalTables:
        shape = -1, self.layout.dimension_count
        variances = parameters.covariances.reshape(shape)
        log_normalizers = -0.5 * np.log(2 * np.pi * variances) - np.log(self.layout.scales)
        return DiagonalTables(
            *map(np.ascontiguousarray, (parameters.means.reshape(shape), 0.5 / variances, log_normalizers))
        )

    def add_log_densities(self, tables: DiagonalTables, chunk: Chunk, out: Array) -> None:
        _add_log_densities(chunk.scores, *tables, out)

    def accumulate_statistics(self, tables: DiagonalTables, chunk: Chunk, responsibilities: Array) -> list[Array]:
        moments = np.zeros((3, *tables.means.shape))
        _accumulate_moments(chunk.scores, tables.means, responsibilities, moments)
        return [moments]

    def update_parameters(self, parameters: Parameters, statistics: list[Array], sizes: Array) -> Parameters:
        weights, sums, squares = statistics[0].reshape(3, *parameters.means.shape)
        weights = weights + MIN_WEIGHT
        shifts = sums / weights
        variances = self._constrain_variances(squares / weights - shifts**2, weights)
        return parameters._replace(means=parameters.means + shifts, covariances=variances)

    def constrain_parameters(self, parameters: Parameters) -> Parameters:
        variances = parameters.covariances
        return parameters._replace(covariances=self._constrain_variances(variances, np.ones(variances.shape)))

    def compute_variance_ratios(self, parameters: Parameters, include_between: bool) -> Array:
        deviations = parameters.means - parameters.average_classes(parameters.means)
        reference = parameters.average_classes(parameters.covariances + include_between * deviations**2)
        return (parameters.covariances / reference).min(axis=2)

    def _constrain_variances(self, variances: Array, weights: Array) -> Array:
        return np.maximum(variances, self.layout.variance_floors)


class SphericalEmission(DiagonalEmission):
    """One variance per class, in the units of the argument `scale`."""

    @property
    def parameter_count(self) -> int:
        return self.k * (self.layout.dimension_count + 1)

    def _constrain_variances(self, variances: Array, weights: Array) -> Array:
        units = self.layout.spherical_variances
        pooled = (weights * variances / units).sum(axis=2, keepdims=True) / weights.sum(axis=2, keepdims=True)
        return np.maximum(pooled, (self.layout.variance_floors / units).max()) * units


@kernel
def _add_log_densities(scores: Array, means: Array, half_precisions: Array, log_normalizers: Array, out: Array) -> None:
    """Add to out[tile, component, lane], from `Chunk.scores` and the fields of `DiagonalTables`."""
    for tile in range(len(scores)):
        for c in range(len(means)):
            for j in range(means.shape[1]):
                mean, half_precision, log_normalizer = means[c, j], half_precisions[c, j], log_normalizers[c, j]
                for lane in range(scores.shape[2]):
                    deviation = scores[tile, j, lane] - mean
                    log_density = log_normalizer - half_precision * deviation * deviation
                    out[tile, c, lane] += log_density if deviation == deviation else 0.0


@reduction_kernel
def _accumulate_moments(scores: Array, means: Array, responsibilities: Array, moments: Array) -> None:
    """Add Σ responsibility × (score − mean) ** power over observed scores to moments[power, component, dimension]."""
    for tile in range(len(scores)):
        for c in range(len(means)):
            for j in range(means.shape[1]):
                mean, weight, total, squares = means[c, j], 0.0, 0.0, 0.0
                for lane in range(TILE_SIZE):
                    deviation, responsibility = scores[tile, j, lane] - mean, responsibilities[tile, c, lane]
                    is_observed = deviation == deviation
                    deviation = deviation if is_observed else 0.0
                    weight += responsibility if is_observed else 0.0
                    total += responsibility * deviation
                    squares += responsibility * deviation * deviation
                moments[0, c, j] += weight
                moments[1, c, j] += total
                moments[2, c, j] += squares
