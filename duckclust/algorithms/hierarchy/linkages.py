"""Linkage rules: the distance from a merged cluster to another (Lance and Williams 1967)."""

from typing import NamedTuple

import numpy as np

from duckclust.runtime.arrays import Array
from duckclust.runtime.jit import inner_kernel, kernel

SINGLE, COMPLETE, AVERAGE, WARD, CENTROID, FLEXIBLE = range(6)


class LinkageRule(NamedTuple):
    """With a and b the two parts' fractions of a merged cluster, its distance to another is

    SINGLE, COMPLETE   the smaller or the larger of the parts' distances
    AVERAGE            a × d(A) + b × d(B)
    CENTROID           a × d(A) + b × d(B) − a × b × d(A, B)
    FLEXIBLE           (1 − beta) × (a × d(A) + b × d(B)) + beta × d(A, B)
    WARD               see `update_distance`
    """

    family: int
    uses_weights: bool = True  # fractions are proportional to the weights; otherwise 0.5 each
    squared: bool = False  # works on squared distances
    beta: float = 0.0


def make_linkage_rule(linkage: str, alpha: float, beta: float) -> LinkageRule:
    return {
        "single": LinkageRule(SINGLE),
        "complete": LinkageRule(COMPLETE),
        "average": LinkageRule(AVERAGE),
        "weighted": LinkageRule(AVERAGE, uses_weights=False),
        "ward": LinkageRule(WARD, squared=True),
        "ward.D": LinkageRule(WARD),
        "centroid": LinkageRule(CENTROID, squared=True),
        "median": LinkageRule(CENTROID, uses_weights=False, squared=True),
        "flexible": LinkageRule(FLEXIBLE, uses_weights=False, beta=1.0 - 2.0 * alpha),
        "gaverage": LinkageRule(FLEXIBLE, beta=float(beta)),
    }[linkage]


@inner_kernel
def compute_merge_fraction(rule: LinkageRule, weight: float, other_weight: float) -> float:
    return weight / (weight + other_weight) if rule.uses_weights else 0.5


@inner_kernel
def update_distance(rule: LinkageRule, da: float, db: float, dab: float, wa: float, wb: float, w: float) -> float:
    """Distance to the union of A and B from a cluster of weight w that is at da from A and db from B."""
    if rule.family == COMPLETE:
        return max(da, db)
    if rule.family == SINGLE:
        return min(da, db)
    if rule.family == WARD:
        return ((wa + w) * da + (wb + w) * db - w * dab) / (wa + wb + w)
    a, b = compute_merge_fraction(rule, wa, wb), compute_merge_fraction(rule, wb, wa)
    if rule.family == CENTROID:
        return a * da + b * db - a * b * dab
    return (1.0 - rule.beta) * (a * da + b * db) + rule.beta * dab


def compute_duplicate_factors(rule: LinkageRule, row_counts: Array) -> Array:
    """The factor on each point's distances from merging its `row_counts` identical rows one by one.

    It differs from 1 only for the flexible linkages.
    """
    factors = np.ones(int(row_counts.max()) + 1)
    _fill_duplicate_factors(rule, factors)
    return factors[row_counts]


@kernel
def _fill_duplicate_factors(rule: LinkageRule, factors: Array) -> None:
    for m in range(2, len(factors)):
        factors[m] = update_distance(rule, factors[m - 1], 1.0, 0.0, m - 1.0, 1.0, 1.0)
