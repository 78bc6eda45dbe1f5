"""Simulated tables that have the data's marginal distributions and no clusters.

As in UNPaC (Helgeson, Vock and Bair 2021), each column keeps its distribution unless that is continuous and
multimodal. The columns are either independent, or joined by a Gaussian copula with the data's correlations.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import ndtri

from duckclust.distances.blocks import Block
from duckclust.distances.points import Points, split_blocks
from duckclust.runtime.arrays import Array, compute_sort_keys
from duckclust.validation.variables import Variable

_MAX_DISCRETE_LEVELS = 12
_MAX_TIED_FRACTION = 0.1  # A value in more rows than this is a point mass, as 0 is in a column of purchases.
_MAX_UNIMODAL_DISTANCE = 1.3  # Times 1 / sqrt(row count). The distance is about twice Hartigan's dip.
_MAX_SYMMETRIC_SKEWNESS = 0.5
_MAX_COPULA_COLUMNS = 500  # Calibrating the copula costs columns³.
_HERMITE_DEGREE = 10


@dataclass(frozen=True)
class NullSource:
    """The rows from which tables are simulated, and the conversion of a simulated table to points."""

    points: Points
    variables: Sequence[Variable]
    preprocess: Callable[[Block], Block] | None = None  # Given if `points` holds the values before preprocessing.

    def sample_rows(self, max_count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return the unscaled float64[row, column] values and the weights of a simple random sample of source rows."""
        cumulative_rows = np.cumsum(self.points.row_counts)
        rows = np.sort(rng.choice(cumulative_rows[-1], min(cumulative_rows[-1], max_count), replace=False))
        indices, inverse = np.unique(np.searchsorted(cumulative_rows, rows, "right"), return_inverse=True)
        sample = self.points.take_rows(indices)
        unscaled_blocks = (Block.from_values(block.values, block.weights, block.row_counts) for block in sample.blocks)
        values = np.vstack([block.load_coordinates() for block in unscaled_blocks])
        return values[inverse], (sample.weights / sample.row_counts)[inverse]

    def make_points(self, values: Array, weights: Array) -> Points:
        """Return the distinct rows of the unscaled `values`, with the scaling and the metric of the data."""
        _, first_indices, inverse = np.unique(compute_sort_keys(values), return_index=True, return_inverse=True)
        order = first_indices.argsort()  # Methods assume that points are in random order.
        block = self.points.blocks[0]._replace(
            values=values[first_indices[order]],
            weights=np.bincount(inverse, weights / weights.mean())[order],
            row_counts=np.bincount(inverse)[order],
        )
        return replace(self.points, blocks=split_blocks([self.preprocess(block) if self.preprocess else block]))


class NullModel:
    """`values` is float64[row, column], with NaN for a missing value."""

    def __init__(self, values: Array, variables: Sequence[Variable]) -> None:
        self._missing_mask, self._values = np.isnan(values), values.copy()
        self._variable_slices = [variable.columns for variable in variables]
        for j in (variable.columns.start for variable in variables if not variable.is_nominal):
            self._values[:, j] = _remove_modes(values[:, j])

    def simulate_independent(self, row_indices: Array, rng: np.random.Generator) -> Array:
        """Return rows of independent variables, with the missing values of the rows at `row_indices`."""
        values = np.full((len(row_indices), self._values.shape[1]), np.nan)
        for columns in self._variable_slices:
            observed_mask = ~self._missing_mask[:, columns.start]
            targets = np.flatnonzero(observed_mask[row_indices])
            sources = rng.choice(np.flatnonzero(observed_mask), len(targets), replace=False)
            values[targets, columns] = self._values[sources, columns]
        return values

    def simulate_correlated(self, row_indices: Array, rng: np.random.Generator) -> Array:
        """Like `simulate_independent`, with each column reordered to the ranks of a multivariate normal."""
        independent = self.simulate_independent(row_indices, rng)
        latent = rng.standard_normal((len(row_indices), len(self._loadings))) @ self._loadings
        latent[np.isnan(independent)] = np.nan  # NaN sorts last in both arrays.
        values = np.empty_like(independent)
        np.put_along_axis(values, latent.argsort(axis=0), np.sort(independent, axis=0), axis=0)
        return values

    @cached_property
    def _loadings(self) -> Array:
        """[factor, column], such that the copula's correlation matrix is loadingsᵀ loadings."""
        scores, coefficients = map(np.column_stack, zip(*map(_compute_normal_scores, self._values.T), strict=True))
        if scores.shape[1] > _MAX_COPULA_COLUMNS:
            return scores[:_MAX_COPULA_COLUMNS]
        observed = (~self._missing_mask).astype(np.float64)
        target = scores.T @ scores / np.maximum(observed.T @ observed, 1)
        # Ties attenuate a latent correlation r to Σ aₙ bₙ rⁿ (Mehler's formula), which bisection inverts.
        correlations, terms = np.zeros_like(target), [np.outer(row, row) for row in coefficients[::-1]]
        for step in 0.5 ** np.arange(1, 13):
            attenuated = np.zeros_like(target)
            for term in terms:
                attenuated = (attenuated + term) * correlations
            correlations += step * np.sign(target - attenuated)
        np.fill_diagonal(correlations, 1.0)
        eigenvalues, eigenvectors = np.linalg.eigh(correlations)
        # The symmetric square root does not depend on the signs of the eigenvectors.
        return (eigenvectors * np.sqrt(np.maximum(eigenvalues, 0.0))) @ eigenvectors.T


def is_symmetric_continuous(column: Array) -> bool:
    values = column[~np.isnan(column)]
    if len(np.unique(values)) <= _MAX_DISCRETE_LEVELS:
        return False
    return bool(abs(np.mean(((values - values.mean()) / values.std()) ** 3)) < _MAX_SYMMETRIC_SKEWNESS)


def _compute_normal_scores(column: Array) -> tuple[Array, Array]:
    """Return the standardized normal scores, 0 where missing, and their Hermite coefficients from degree 1."""
    observed_mask, scores = ~np.isnan(column), np.zeros(len(column))
    _, level_indices, counts = np.unique(column[observed_mask], return_inverse=True, return_counts=True)
    if len(counts) < 2:
        return scores, np.zeros(_HERMITE_DEGREE)
    fractions = counts / counts.sum()
    thresholds = ndtri(np.cumsum(fractions)[:-1])
    densities = np.exp(-(thresholds**2) / 2) / np.sqrt(2 * np.pi)
    level_scores = -np.diff(densities, prepend=0.0, append=0.0) / fractions  # The latent mean of each level.
    level_scores /= np.sqrt(fractions @ level_scores**2)
    scores[observed_mask] = level_scores[level_indices]
    polynomials = np.polynomial.hermite_e.hermevander(thresholds, _HERMITE_DEGREE - 1)
    norms = np.sqrt(np.cumprod(np.arange(1.0, _HERMITE_DEGREE + 1)))
    return scores, (np.diff(level_scores) * densities) @ polynomials / norms


def _remove_modes(column: Array) -> Array:
    """Replace a continuous multimodal column by a uniform one with the same ranks, mean and variance.

    Of the symmetric unimodal distributions, the uniform splits best (Hartigan and Hartigan 1985).
    """
    order = column.argsort(kind="stable")[: np.count_nonzero(~np.isnan(column))]
    sorted_values = column[order]
    if not _is_multimodal(sorted_values):
        return column
    result = column.copy()
    result[order] = sorted_values.mean() + sorted_values.std() * np.sqrt(3) * np.linspace(-1, 1, len(order))
    if sorted_values[0] >= 0 >= result[order[0]]:  # The logarithm and bray are undefined for negative values.
        result += sorted_values[0] - result[order[0]]
    return result


def _is_multimodal(sorted_values: Array) -> bool:
    """Whether the values are continuous, and their distribution function is far from every unimodal one."""
    value_count, tie_counts = len(sorted_values), np.unique(sorted_values, return_counts=True)[1]
    if len(tie_counts) <= _MAX_DISCRETE_LEVELS or tie_counts.max() > max(_MAX_TIED_FRACTION * value_count, 5):
        return False
    spacings, ranks = np.diff(sorted_values), np.arange(value_count)
    max_rank_error = _MAX_UNIMODAL_DISTANCE * np.sqrt(value_count) + tie_counts.max() - 1
    # Grenander's estimator: the spacings of a unimodal distribution decrease up to its mode, and then increase.
    for mode in sorted(np.linspace(1, value_count - 2, 21).astype(int), key=lambda rank: abs(2 * rank - value_count)):
        fitted = isotonic_regression(spacings[:mode], increasing=False).x, isotonic_regression(spacings[mode:]).x
        quantiles = np.cumsum(np.concatenate([sorted_values[:1], *fitted]))
        if np.abs(np.interp(sorted_values, quantiles, ranks) - ranks).max() <= max_rank_error:
            return False
    return True
