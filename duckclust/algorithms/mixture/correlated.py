"""Gaussians with correlated dimensions: one covariance matrix per class, or one for all."""

import numpy as np

from duckclust.algorithms.mixture.chunks import Chunk
from duckclust.algorithms.mixture.correlated_kernels import CorrelatedTables, accumulate_moments, add_log_densities
from duckclust.algorithms.mixture.emission import Emission, Parameters
from duckclust.algorithms.mixture.layout import ColumnLayout
from duckclust.algorithms.mixture.linear_algebra import compute_whitening
from duckclust.runtime.arrays import Array


class CorrelatedEmission(Emission[CorrelatedTables]):
    def __init__(self, layout: ColumnLayout, k: int, is_tied: bool) -> None:
        super().__init__(layout, k)
        self._is_tied, self._matrix_count = is_tied, 1 if is_tied else k

    @property
    def parameter_count(self) -> int:
        size = self.layout.dimension_count
        return self.k * size + self._matrix_count * size * (size + 1) // 2

    @property
    def row_cost(self) -> float:
        size = self.layout.dimension_count
        return 0.4 * self.k * size + 0.12 * self._matrix_count * (size + 4) ** 2

    def build_tables(self, parameters: Parameters) -> CorrelatedTables:
        size, anchors = self.layout.dimension_count, self._compute_anchors(parameters)
        whitening, log_determinants = compute_whitening(parameters.covariances.reshape(-1, size, size))
        precisions = whitening.mT @ whitening
        offsets = (parameters.means - anchors).reshape(len(whitening), -1, size)
        log_units = np.log(np.sqrt(2 * np.pi) * self.layout.scales)
        return CorrelatedTables(
            np.ascontiguousarray(anchors.reshape(-1, size)),
            whitening,
            precisions,
            -0.5 * log_determinants - log_units.sum(),
            (offsets @ whitening[:, :size, :size].mT).reshape(-1, size),
            (offsets @ precisions[:, :size, :size]).reshape(-1, size),
            log_units,
        )

    def add_log_densities(self, tables: CorrelatedTables, chunk: Chunk, out: Array) -> None:
        add_log_densities(chunk, tables, out)

    def accumulate_statistics(self, tables: CorrelatedTables, chunk: Chunk, responsibilities: Array) -> list[Array]:
        sums, scatters = np.zeros(tables.whitened_means.shape), np.zeros(tables.precisions.shape)
        accumulate_moments(chunk, tables, responsibilities, sums, scatters)
        return [sums, scatters]

    def update_parameters(self, parameters: Parameters, statistics: list[Array], sizes: Array) -> Parameters:
        size, (sums, scatters) = self.layout.dimension_count, statistics
        shifts = sums.reshape(parameters.means.shape) / sizes[:, :, None]
        grouped_shape = len(scatters), -1, size
        between = sums.reshape(grouped_shape).mT @ shifts.reshape(grouped_shape)
        lower = (scatters[:, :size, :size] - between) / sizes.reshape(len(scatters), -1).sum(axis=1)[:, None, None]
        covariances = np.where(np.tri(size, dtype=bool), lower, lower.mT).reshape(parameters.covariances.shape)
        means = self._compute_anchors(parameters) + shifts
        return self.constrain_parameters(parameters._replace(means=means, covariances=covariances))

    def constrain_parameters(self, parameters: Parameters) -> Parameters:
        """Clip the eigenvalues in units of the floors. That maximizes the likelihood subject to Σ ⪰ diag(floors)."""
        size, floors = self.layout.dimension_count, self.layout.variance_floors
        covariances = parameters.covariances.reshape(-1, size, size)
        invalid_mask = ~np.isfinite(compute_whitening(covariances - np.diag(floors), 0.0)[1])
        if not invalid_mask.any():
            return parameters
        units, covariances, invalid = np.sqrt(np.outer(floors, floors)), covariances.copy(), covariances[invalid_mask]
        eigenvalues, axes = np.linalg.eigh(invalid)  # Extrapolation can make some negative.
        invalid += (axes * np.maximum(-eigenvalues, 0.0)[:, None]) @ axes.mT
        # Floors span ten orders of magnitude, so a small eigenvalue λ is accurate only as 1 / (1 + λ), of the inverse.
        whitening = compute_whitening(invalid + np.diag(floors))[0][:, :size, :size]
        reciprocals, axes = np.linalg.eigh(whitening.mT @ whitening * units)
        deficits = 2 - 1 / np.maximum(reciprocals, 0.5)  # max(1 − λ, 0)
        covariances[invalid_mask] = invalid + (axes * deficits[:, None]) @ axes.mT * units
        return parameters._replace(covariances=covariances.reshape(parameters.covariances.shape))

    def compute_variance_ratios(self, parameters: Parameters, include_between: bool) -> Array:
        size, deviations = self.layout.dimension_count, parameters.means - parameters.average_classes(parameters.means)
        between = (deviations * parameters.proportions[:, :, None]).mT @ deviations
        reference = parameters.average_classes(parameters.covariances)[:, 0] + include_between * between
        whitening = compute_whitening(reference)[0][:, None, :size, :size]
        ratios = np.linalg.eigvalsh(whitening @ parameters.covariances @ whitening.mT)[:, :, 0]
        return np.broadcast_to(ratios, parameters.proportions.shape)

    def _compute_anchors(self, parameters: Parameters) -> Array:
        """Return [start, matrix, dimension]: the point about which moments are accumulated."""
        return np.zeros_like(parameters.means[:, :1]) if self._is_tied else parameters.means
