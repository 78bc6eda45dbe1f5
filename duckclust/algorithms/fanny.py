"""Fuzzy clustering on dissimilarities (Kaufman and Rousseeuw 1990, chapter 4).

With m = weight × membership ** fuzziness, it minimizes the sum over clusters of m'Dm / (2 Σm).
A step optimizes each membership with the others fixed. Steps are extrapolated (SQUAREM:
Varadhan and Roland 2008). Each costs rows² × k.
"""

from typing import NamedTuple

import numpy as np

from duckclust.algorithms.medoids.clara import fit_clara
from duckclust.algorithms.result import FitResult, rank_clusters
from duckclust.distances.matrix_operator import DistanceMatrix
from duckclust.distances.points import Points
from duckclust.runtime.arrays import Array, argsort_rows, invert_permutation
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import InfeasibleClusterCountError

_FUZZINESS_SCHEDULE = (2.0, 1.5, 1.3, 1.2, 1.15, 1.1, 1.07, 1.05, 1.03, 1.02, 1.01, 1.003, 1.001)
# On Dunn's partition coefficient, rescaled to run from 0 (all 1/k) to 1 (crisp):
_COLLAPSED_CRISPNESS, _MIN_CRISPNESS = 1e-3, 0.1
_MAX_ITERATIONS, _TOLERANCE = 300, 1e-8


class _FuzzyFit(NamedTuple):
    membership: Array
    objective: float
    crispness: float
    is_distinct: bool  # No two clusters have the same memberships.


def fit_fanny(
    points: Points, k: int, context: ExecutionContext, *, seed: int, fuzziness: float | None = None
) -> FitResult:
    packed = points.pack_rows(context, copy_count=1 + 4 * k / (points.column_count + 4))
    matrix = DistanceMatrix(packed, context)
    hard_membership = np.eye(k)[fit_clara(points, k, context, seed=seed, samples=2, sample_size=40 + 20 * k).labels]
    for exponent in [fuzziness] if fuzziness else _FUZZINESS_SCHEDULE:
        context.report_progress(f"fuzziness {exponent:g}")
        fit = _optimize_memberships(matrix, packed.weights, 0.95 * hard_membership + 0.05 / k, exponent, context)
        # Below the default fuzziness, require clearly separated clusters.
        min_crispness = _COLLAPSED_CRISPNESS if fuzziness or exponent == _FUZZINESS_SCHEDULE[0] else _MIN_CRISPNESS
        labels = fit.membership.argmax(axis=1)
        has_all_clusters = bool(fuzziness) or len(np.unique(labels)) == k
        if fit.crispness > min_crispness and fit.is_distinct and has_all_clusters:
            break
    else:
        problem = "all collapse to 1/k" if fit.crispness <= _COLLAPSED_CRISPNESS else "of some clusters coincide"
        remedy = "a smaller k" if exponent < 1.01 else f"a lower fuzziness, such as {1 + (exponent - 1) / 4:.3g}"
        raise InfeasibleClusterCountError(
            f"at fuzziness {exponent:g} the memberships {problem}. Use {remedy}"
            + (", or leave fuzziness out to have it chosen." if fuzziness else ".")
        )
    representatives = packed.rows[fit.membership.argmax(axis=0)]
    order = rank_clusters(np.bincount(labels, packed.weights, k), argsort_rows(representatives))
    renumbered, membership = invert_permutation(order).astype(np.int32)[labels], fit.membership[:, order]
    return FitResult(
        k, renumbered, fit.objective, {"cluster_membership": membership}, resolved_parameters={"fuzziness": exponent}
    )


def _optimize_memberships(
    matrix: DistanceMatrix, weights: Array, initial: Array, exponent: float, context: ExecutionContext
) -> _FuzzyFit:
    k, fractions = initial.shape[1], weights / weights.sum()

    def update_memberships(membership: Array) -> tuple[Array, float]:
        """Return the updated memberships and the objective of `membership`."""
        mass = weights[:, None] * membership**exponent
        cluster_mass = np.maximum(mass.sum(axis=0), 1e-300)
        mean_distance = (matrix @ mass) / cluster_mass
        cluster_costs = (mass * mean_distance).sum(axis=0) / 2
        # Non-Euclidean dissimilarities can make this negative.
        distances = np.maximum(mean_distance - cluster_costs / cluster_mass, 1e-300)
        affinity = (distances.min(axis=1, keepdims=True) / distances) ** (1 / (exponent - 1))
        return affinity / affinity.sum(axis=1, keepdims=True), float(cluster_costs.sum())

    def compute_crispness(membership: Array) -> float:
        return float((k * fractions @ (membership**2).sum(axis=1) - 1) / (k - 1)) if k > 1 else 1.0

    current, _ = update_memberships(initial)
    for _ in range(_MAX_ITERATIONS):
        context.cancellation.raise_if_cancelled()
        first_update, _ = update_memberships(current)
        second_update, objective = update_memberships(first_update)
        first_diff, second_diff = first_update - current, second_update - 2 * first_update + current
        if (
            np.abs(second_update - first_update).max() < _TOLERANCE
            or compute_crispness(second_update) < _COLLAPSED_CRISPNESS / 2
        ):
            current = second_update
            break
        step_length = np.clip(np.sqrt((first_diff**2).sum() / max((second_diff**2).sum(), 1e-300)), 1.0, 64.0)
        extrapolated = np.maximum(current + 2 * step_length * first_diff + step_length**2 * second_diff, 0.0)
        stabilized, new_objective = update_memberships(extrapolated / extrapolated.sum(axis=1, keepdims=True))
        current = stabilized if new_objective <= objective else second_update
    products = (current.T * fractions) @ current
    squared_distances = np.add.outer(products.diagonal(), products.diagonal()) - 2 * products
    norm_sums = np.add.outer(products.diagonal(), products.diagonal())
    is_distinct = bool((squared_distances > 1e-4 * norm_sums)[np.tri(k, k=-1, dtype=bool)].all())
    return _FuzzyFit(current, objective, compute_crispness(current), is_distinct)
