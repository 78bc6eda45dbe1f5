"""The structure of a mixture, and the E-step and M-step over its emissions."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from duckclust.algorithms.mixture.categorical import CategoricalEmission
from duckclust.algorithms.mixture.chunks import TILE_SIZE, Chunk
from duckclust.algorithms.mixture.correlated import CorrelatedEmission
from duckclust.algorithms.mixture.diagonal import DiagonalEmission, SphericalEmission
from duckclust.algorithms.mixture.emission import MIN_WEIGHT, Emission, Parameters
from duckclust.algorithms.mixture.layout import ColumnLayout
from duckclust.algorithms.mixture.posterior import normalize_densities, weight_posteriors
from duckclust.runtime.arrays import Array

_COLLAPSED_RATIO = 1e-8  # A class's variance over the total, below which it has collapsed onto repeated values.
# A small class that is this flat, relative to the pooled variance, is a chance alignment of its points.
_SPURIOUS_RATIO, _SPURIOUS_SIZE_FACTOR = 1e-3, 5
# At the floor, the penalty is then 1/2: the loss in log density if the values were spread uniformly over their step.
_LATTICE_PENALTY_FACTOR = 1.53
_MIN_CLASS_SIZE = 1e-3  # In rows. A smaller class is empty.


class Tables(NamedTuple):
    """Parameters in the form that the kernels read."""

    log_proportions: Array  # [start, class]
    emissions: list[Any]


class Statistics(NamedTuple):
    """The sums over some rows that an M-step needs."""

    log_likelihoods: Array  # [start]
    sizes: Array  # [start, class]
    emissions: list[list[Array]]

    def merge_with(self, other: Statistics) -> Statistics:
        emissions = [
            list(map(np.add, *pair, strict=True)) for pair in zip(self.emissions, other.emissions, strict=True)
        ]
        return Statistics(self.log_likelihoods + other.log_likelihoods, self.sizes + other.sizes, emissions)


@dataclass(frozen=True)
class MixtureModel:
    layout: ColumnLayout
    k: int
    covariance: str  # 'full', 'tied', 'diag' or 'spherical'

    @property
    def is_correlated(self) -> bool:
        return self.covariance in ("full", "tied")

    @cached_property
    def emissions(self) -> list[Emission[Any]]:
        layout, k = self.layout, self.k
        emissions: list[Emission[Any]] = [CategoricalEmission(layout, k)] if len(layout.levels) else []
        if not layout.dimension_count:
            return emissions
        if self.is_correlated:
            return [*emissions, CorrelatedEmission(layout, k, self.covariance == "tied")]
        return [*emissions, (DiagonalEmission if self.covariance == "diag" else SphericalEmission)(layout, k)]

    @property
    def parameter_count(self) -> int:
        return self.k - 1 + sum(emission.parameter_count for emission in self.emissions)

    @property
    def row_cost(self) -> float:
        """The approximate nanoseconds per row of one pass."""
        return 8 + 3 * self.k + sum(emission.row_cost for emission in self.emissions)

    @property
    def min_class_rows(self) -> int:
        """The distinct rows that each class needs for its own parameters."""
        if self.covariance == "tied" or not self.layout.dimension_count:
            return 1
        return self.layout.dimension_count + 1 if self.covariance == "full" else 2

    def compute_max_k(self, point_count: int) -> int:
        """Return the largest k that `point_count` distinct rows can identify, which may be 0."""
        layout = self.layout
        if layout.dimension_count:
            return max(0, point_count - layout.dimension_count * (self.covariance == "tied")) // self.min_class_rows
        # The k × (1 + Σ(levels − 1)) − 1 parameters cannot exceed the cells − 1 of the contingency table.
        level_counts = layout.level_counts.tolist()
        return min(point_count, math.prod(level_counts) // (1 + sum(level_counts) - len(level_counts)))

    def make_neutral_parameters(self, start_count: int) -> Parameters:
        """Return identical classes with independent standard normal and uniform columns."""
        size, shape, level_counts = self.layout.dimension_count, (start_count, self.k), self.layout.level_counts
        covariances = np.ones((*shape, size))
        if self.is_correlated:
            covariances = np.tile(np.eye(size), (start_count, self.k if self.covariance == "full" else 1, 1, 1))
        probabilities = np.tile((1 / level_counts).repeat(level_counts), (*shape, 1))
        return Parameters(np.full(shape, 1 / self.k), np.zeros((*shape, size)), covariances, probabilities)

    def build_tables(self, parameters: Parameters) -> Tables:
        log_proportions = np.ascontiguousarray(np.log(parameters.proportions))
        return Tables(log_proportions, [emission.build_tables(parameters) for emission in self.emissions])

    def compute_log_joint(self, tables: Tables, chunk: Chunk) -> Array:
        """Return [tile, component, lane]: ln(proportion × density)."""
        out = np.empty((len(chunk.weights), tables.log_proportions.size, TILE_SIZE))
        out[:] = tables.log_proportions.reshape(-1, 1)
        for emission, emission_tables in zip(self.emissions, tables.emissions, strict=True):
            emission.add_log_densities(emission_tables, chunk, out)
        return out

    def compute_posteriors(self, tables: Tables, chunk: Chunk) -> tuple[Array, Array]:
        """The E-step. Return posteriors[tile, component, lane] and log_densities[tile, start, lane]."""
        posteriors = self.compute_log_joint(tables, chunk)
        log_densities = np.empty((len(posteriors), len(tables.log_proportions), TILE_SIZE))
        normalize_densities(posteriors, log_densities)
        return posteriors, log_densities

    def accumulate_statistics(
        self, tables: Tables, chunk: Chunk, posteriors: Array, log_densities: Array
    ) -> Statistics:
        """Overwrites `posteriors` with their products with the weights."""
        log_likelihoods, sizes = np.zeros(len(tables.log_proportions)), np.zeros(tables.log_proportions.shape)
        weight_posteriors(chunk.weights, posteriors, log_densities, sizes.ravel(), log_likelihoods)
        pairs = zip(self.emissions, tables.emissions, strict=True)
        statistics = [emission.accumulate_statistics(table, chunk, posteriors) for emission, table in pairs]
        return Statistics(log_likelihoods, sizes, statistics)

    def update_parameters(self, parameters: Parameters, statistics: Statistics) -> Parameters:
        """The M-step, from the statistics that were accumulated under `parameters`."""
        sizes = statistics.sizes + MIN_WEIGHT
        for emission, emission_statistics in zip(self.emissions, statistics.emissions, strict=True):
            parameters = emission.update_parameters(parameters, emission_statistics, sizes)
        return parameters._replace(proportions=sizes / sizes.sum(axis=1, keepdims=True))

    def constrain_parameters(self, parameters: Parameters) -> Parameters:
        for emission in self.emissions:
            parameters = emission.constrain_parameters(parameters)
        proportions = parameters.proportions + MIN_WEIGHT
        return parameters._replace(proportions=proportions / proportions.sum(axis=1, keepdims=True))

    def get_variances(self, parameters: Parameters) -> Array:
        """Return [start, class, dimension], with one class if the covariance is tied."""
        return parameters.covariances.diagonal(axis1=2, axis2=3) if self.is_correlated else parameters.covariances

    def compute_lattice_penalties(self, parameters: Parameters) -> Array:
        """Return [start]: the log-likelihood per row to discount when solutions are compared.

        Over the levels of a scale, a narrow Gaussian's density sums to as much as 1 + 2 exp(−2π² variance / step²)
        (Poisson summation), which rewards a class on each level. The term vanishes beyond half a step's variance.
        """
        variances = self.get_variances(parameters)
        excess = np.log1p(2 * np.exp(-2 * np.pi**2 * variances / (12 * self.layout.rounding_variances)))
        return _LATTICE_PENALTY_FACTOR * parameters.average_classes(excess.sum(axis=2))[:, 0]

    def find_degenerate_starts(self, parameters: Parameters, total_weight: float) -> Array:
        """Return bool[start]: whether a class is empty, or owes its likelihood to a variance near 0."""
        sizes, min_rows = parameters.proportions * total_weight, self.min_class_rows
        degenerate_mask = sizes < max(min_rows - 1, _MIN_CLASS_SIZE) + 0.5 * (min_rows > 1)
        for emission in self.emissions:
            degenerate_mask |= emission.compute_variance_ratios(parameters, True) < _COLLAPSED_RATIO
            if (small_mask := sizes < _SPURIOUS_SIZE_FACTOR * min_rows).any():
                degenerate_mask |= small_mask & (emission.compute_variance_ratios(parameters, False) < _SPURIOUS_RATIO)
        return degenerate_mask.any(axis=1)
