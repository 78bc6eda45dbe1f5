"""Rules that select an index's best k. A rule scores each k, and the highest score is selected."""

from collections.abc import Callable

import numpy as np

Curve = Callable[[int], float]  # an index by k; NaN where it is undefined
Rule = Callable[[Curve, int], float]


def score_maximum(curve: Curve, k: int) -> float:
    return curve(k)


def score_minimum(curve: Curve, k: int) -> float:
    return -curve(k)


def score_proximity(curve: Curve, k: int) -> float:
    """For an index whose value is itself a number of clusters."""
    return -abs(curve(k) - k)


def score_increase(curve: Curve, k: int) -> float:
    return curve(k) - curve(k - 1)


def score_decrease(curve: Curve, k: int) -> float:
    return curve(k - 1) - curve(k)


def score_convexity(curve: Curve, k: int) -> float:
    return curve(k + 1) - 2 * curve(k) + curve(k - 1)


def score_concavity(curve: Curve, k: int) -> float:
    return -score_convexity(curve, k)


def score_first_match(condition: bool, k: int) -> float:
    """A score that is highest for the smallest k at which `condition` holds."""
    return -k if condition else np.nan


def score_last_above_one(curve: Curve, k: int) -> float:
    """The last k before the index first falls below 1."""
    defined_values = [value for value in map(curve, range(1, k + 1)) if not np.isnan(value)]
    return score_first_match(curve(k) >= 1 > curve(k + 1) and min(defined_values) >= 1, k)
