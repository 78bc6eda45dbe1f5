"""The metrics that are reductions over columns, as NumPy expressions that `simd` traces into machine code.

`terms(a, b, p)` returns one column's contribution to each running sum, and `finish` converts the sums to the
distance. Only columns observed in both rows contribute: `observed_count` is their number, and `coverage_factor` is
width / observed_count. NaN marks an undefined pair.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

PERFECT_CORRELATION = 1 - 1e-14  # a larger correlation is rounded to 1
_MIN_RELATIVE_VARIANCE = 1e-12  # a variance below this fraction of the sum of squares is rounding error
MAX_UNSCALED_POWER = 8.0  # above this p, |a − b| ** p can underflow or overflow on real data


class PairTotals(NamedTuple):
    sums: tuple[Any, ...]
    observed_count: Any
    coverage_factor: Any
    width: Any
    p: Any


@dataclass(frozen=True)
class Formula:
    compute_terms: Callable[[Any, Any, Any], tuple[Any, ...]]
    compute_distance: Callable[[PairTotals], Any]
    reduces_by_max: bool = False  # keep the largest term instead of the sum
    # The sums are the largest first term, and Σ (first term / largest) ** p, as in BLAS's nrm2.
    is_rescaled: bool = False

    @property
    def is_difference_based(self) -> bool:
        """Whether the terms depend only on a − b, and are 0 where a = b."""
        return self.compute_terms in (_square_difference, _abs_difference, _exponentiate_difference, _cap_difference)


def _square_difference(a: Any, b: Any, p: Any) -> tuple[Any, ...]:
    difference = a - b
    return (difference * difference,)


def _abs_difference(a: Any, b: Any, p: Any) -> tuple[Any, ...]:
    return (abs(a - b),)


def _exponentiate_difference(a: Any, b: Any, p: Any) -> tuple[Any, ...]:
    return (abs(a - b) ** p,)


def _cap_difference(a: Any, b: Any, p: Any) -> tuple[Any, ...]:
    """Numeric columns are scaled to range 1 and category codes are integers, so a cap of 1 handles both."""
    return (np.minimum(abs(a - b), 1.0),)


def add_rescaled(largest: Any, total: Any, term: Any, weight: Any, p: Any) -> tuple[Any, Any]:
    """Add weight × term ** p to the sums of a `rescaled` formula."""
    maximum = np.maximum(term, largest)
    power = _divide_or_zero(np.minimum(term, largest), maximum) ** p
    return maximum, np.where(term > largest, weight + total * power, total + weight * power)


def select_stable_formula(name: str, p: float) -> str:
    """Return the key in FORMULAS that evaluates formula `name` accurately at this `p`."""
    return "scaledminkowski" if name == "minkowski" and p > MAX_UNSCALED_POWER else name


def _make_indicator(condition: Any) -> Any:
    return np.where(condition, 1.0, 0.0)


def _divide_or_zero(numerator: Any, denominator: Any) -> Any:
    return np.where(denominator > 0, numerator / denominator, 0.0)


def _compute_canberra_terms(a: Any, b: Any, p: Any) -> tuple[Any, ...]:
    magnitude = abs(a) + abs(b)  # as in R, a column where both are 0 counts as missing
    return _divide_or_zero(abs(a - b), magnitude), _make_indicator(magnitude > 0)


def _compute_binary_terms(a: Any, b: Any, p: Any) -> tuple[Any, ...]:
    return _make_indicator((a != 0) ^ (b != 0)), _make_indicator((a != 0) | (b != 0))


def _compute_cosine(totals: PairTotals) -> Any:
    ab, aa, bb = totals.sums
    return _normalize_product(ab, aa * bb, aa * bb > 0, PERFECT_CORRELATION)


def _compute_pearson(totals: PairTotals) -> Any:
    ab, aa, bb, a, b = totals.sums
    scatter_a, scatter_b = aa - a * a / totals.observed_count, bb - b * b / totals.observed_count
    has_variance = (scatter_a > _MIN_RELATIVE_VARIANCE * aa) & (scatter_b > _MIN_RELATIVE_VARIANCE * bb)
    # Cancellation multiplies the rounding error of r by this factor, which is at least 1.
    condition = 0.5 * (aa * scatter_b + bb * scatter_a) / (scatter_a * scatter_b)
    threshold = 1.0 - (1.0 - PERFECT_CORRELATION) * condition
    return _normalize_product(ab - a * b / totals.observed_count, scatter_a * scatter_b, has_variance, threshold)


def _normalize_product(product: Any, squares: Any, is_defined: Any, threshold: Any) -> Any:
    r = product / np.sqrt(squares)
    rounded = np.where(abs(r) > threshold, np.where(product > 0, 1.0, -1.0), r)
    return np.where(is_defined, rounded, np.nan)


def _finish_abssphere(totals: PairTotals) -> Any:
    distance = np.minimum(0.5 * totals.sums[0], 2.0 - 0.5 * totals.sums[0])
    return np.where(distance > 1.0 - PERFECT_CORRELATION, distance, 0.0)


def _compute_moment_terms(a: Any, b: Any, p: Any) -> tuple[Any, ...]:
    return a * b, a * a, b * b, a, b


FORMULAS = {
    "euclidean": Formula(_square_difference, lambda t: np.sqrt(t.sums[0] * t.coverage_factor)),
    "sqeuclidean": Formula(_square_difference, lambda t: t.sums[0] * t.coverage_factor),
    "manhattan": Formula(_abs_difference, lambda t: t.sums[0] * t.coverage_factor),
    "maximum": Formula(_abs_difference, lambda t: t.sums[0], reduces_by_max=True),
    "minkowski": Formula(_exponentiate_difference, lambda t: (t.sums[0] * t.coverage_factor) ** (1.0 / t.p)),
    "scaledminkowski": Formula(
        lambda a, b, p: (abs(a - b), 1.0),
        lambda t: t.sums[0] * (t.sums[1] * t.coverage_factor) ** (1.0 / t.p),
        is_rescaled=True,
    ),
    "canberra": Formula(_compute_canberra_terms, lambda t: _divide_or_zero(t.sums[0] * t.width, t.sums[1])),
    "binary": Formula(_compute_binary_terms, lambda t: _divide_or_zero(*t.sums)),
    "bray": Formula(lambda a, b, p: (abs(a - b), a + b), lambda t: _divide_or_zero(*t.sums)),
    "hamming": Formula(lambda a, b, p: (_make_indicator(a != b),), lambda t: t.sums[0] / t.observed_count),
    "gower": Formula(_cap_difference, lambda t: t.sums[0] / t.observed_count),
    "cosine": Formula(lambda a, b, p: (a * b, a * a, b * b), lambda t: 1.0 - _compute_cosine(t)),
    "correlation": Formula(_compute_moment_terms, lambda t: 1.0 - _compute_pearson(t)),
    "abscorrelation": Formula(_compute_moment_terms, lambda t: 1.0 - abs(_compute_pearson(t))),
    # For complete unit-norm rows, 1 − r is half the squared distance: faster, and accurate near 0.
    "sphere": Formula(_square_difference, lambda t: 0.5 * t.sums[0]),
    "abssphere": Formula(_square_difference, _finish_abssphere),
    "products": Formula(lambda a, b, p: (a * b,), lambda t: t.sums[0]),
    # The dot product times p in float32, twice as fast, for rows that pack two float32 per column.
    "rough": Formula(
        lambda a, b, p: (a.view_float32() * b.view_float32(),), lambda t: np.add(*t.sums[0].split_float32()) * t.p
    ),
    # The k-means and k-medians objectives: over observed values, without coverage_factor.
    "squares": Formula(_square_difference, lambda t: t.sums[0]),
    "deviations": Formula(_abs_difference, lambda t: t.sums[0]),
}
