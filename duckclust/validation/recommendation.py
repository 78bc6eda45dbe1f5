"""The recommended number of clusters. It depends on the rows and the metric, but not on the method or the range of k.

BIC selects a Gaussian mixture with one shared covariance, which absorbs correlations such as a response style. Short
scales are normal scores, so one cluster of them is one component. A cluster of continuous columns can have any shape
and need several, so only separated groups of components are counted.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from duckclust.algorithms.kmeans.driver import fit_kmeans
from duckclust.algorithms.mixture.driver import fit_mixture
from duckclust.algorithms.mixture.em import initialize_state, run_em
from duckclust.algorithms.mixture.fitted import Mixture
from duckclust.algorithms.mixture.layout import MAX_NOMINAL_LEVELS, infer_layout
from duckclust.algorithms.mixture.model import MixtureModel
from duckclust.algorithms.mixture.rows import EncodedRows
from duckclust.algorithms.mixture.starts import estimate_parameters
from duckclust.distances.blocks import Block
from duckclust.distances.catalog import METRICS
from duckclust.distances.metrics import make_distance_kernel
from duckclust.distances.points import Points
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import InfeasibleClusterCountError
from duckclust.validation.coordinates import Coordinates, sample_coordinates
from duckclust.validation.null_models import NullSource
from duckclust.validation.separation import count_separated_clusters
from duckclust.validation.variables import Variable, collapse_indicators

_MIN_SEARCHED_K, _MAX_SEARCHED_K, _K_BATCH_SIZE = 12, 24, 4
_MAX_DIMENSIONS, _MIN_ROWS_PER_DIMENSION = 12, 10
_MAX_SCALE_PENALTY = 5.0  # Per parameter. Random ties blur normal scores, so BIC's ln n would undercount segments.
_MAX_LATENT_CLASS_ROWS, _LATENT_CLASS_START_COUNT = 3000, 10
_EM_TOLERANCE, _MAX_EM_ITERATIONS = 1e-3, 6


class _Candidate(NamedTuple):
    bic: float
    mixture: Mixture


def recommend_k(
    points: Points, raw_blocks: list[Block], variables: Sequence[Variable], seed: int, context: ExecutionContext
) -> int:
    """`raw_blocks` holds the points before preprocessing. It is empty if its columns are not those of `points`."""
    rng = np.random.default_rng([seed, 6])
    if raw_blocks and (class_count := _count_latent_classes(raw_blocks, variables, seed, context)):
        return class_count
    if raw_blocks and METRICS[points.metric].is_ranked:
        # Ranks lie on a lattice, which is full of valleys. Standardized rows are their continuous counterpart.
        points = replace(_make_points(raw_blocks, points.has_missing), metric=points.metric)
    coordinates = sample_coordinates(points, variables, rng, context)
    if raw_blocks and (METRICS[points.metric].is_angular or not coordinates.scale_mask.any()):
        # Whitening or normalizing each row hides short scales, but keeps their lattice, which is full of valleys.
        raw_coordinates = sample_coordinates(_make_points(raw_blocks, points.has_missing), variables, rng, context)
        if raw_coordinates.scale_mask.all():
            coordinates = raw_coordinates
    scores = _project_on_principal_axes(coordinates)
    if not scores.size:
        return 1
    penalty = float(np.log(coordinates.weights.sum()))
    if coordinates.has_mostly_scales:
        penalty = min(penalty, _MAX_SCALE_PENALTY)
    mixture = _select_mixture(scores, coordinates.weights, penalty, seed, context)
    return count_separated_clusters(coordinates, scores, mixture.predict_rows(scores).labels, mixture.covariances[0])


def _count_latent_classes(
    raw_blocks: list[Block], variables: Sequence[Variable], seed: int, context: ExecutionContext
) -> int | None:
    """Select a latent class model by BIC if most variables have three or more unordered levels.

    No single order of those levels shows every class, so their normal scores would miscount.
    """
    nominal_mask = np.array([variable.is_nominal for variable in variables])
    if nominal_mask.mean() <= 0.5:
        return None
    source = NullSource(_make_points(raw_blocks, True), variables)
    rows, weights = source.sample_rows(_MAX_LATENT_CLASS_ROWS, np.random.default_rng([seed, 10]))
    values = collapse_indicators(rows, variables)
    level_counts = nominal_mask * [len(np.unique(column[~np.isnan(column)])) for column in values.T]
    if (level_counts > 2).mean() <= 0.5 or level_counts.max() > MAX_NOMINAL_LEVELS:
        return None
    weights *= weights.sum() / (weights @ weights)
    points = _make_points(
        [Block.from_values(values, weights, np.ones(len(values), np.int64))], bool(np.isnan(values).any())
    )
    layout = infer_layout(points, context, True, [str(j) if count else None for j, count in enumerate(level_counts)])
    with suppress(InfeasibleClusterCountError):
        return fit_mixture(
            points, None, layout, context, covariance="diag", seed=seed, nstart=_LATENT_CLASS_START_COUNT
        ).k
    return None


def _make_points(blocks: list[Block], has_missing: bool) -> Points:
    distance_kernel = make_distance_kernel("euclidean", has_missing, len(blocks[0].shift))
    return Points(blocks, distance_kernel, "euclidean", "euclidean", has_missing)


def _project_on_principal_axes(coordinates: Coordinates) -> Array:
    """Keep the leading axes. Noise in further ones would add to BIC's penalty for each component."""
    values, weights, _ = coordinates
    _, singular_values, axes = np.linalg.svd(values * np.sqrt(weights)[:, None], full_matrices=False)
    max_count = min(_MAX_DIMENSIONS, max(2, int(weights.sum()) // _MIN_ROWS_PER_DIMENSION))
    return values @ axes[singular_values > 1e-4 * singular_values.max(initial=0)][:max_count].T


def _select_mixture(scores: Array, weights: Array, penalty: float, seed: int, context: ExecutionContext) -> Mixture:
    """Start each k from k-means, and again from the fit for k + 1 with its two closest components merged."""
    points = _make_points([Block.from_values(scores, weights, np.ones(len(scores), np.int64))], False)
    rows = EncodedRows(points, infer_layout(points, context, allow_categorical=False), context)

    def fit_candidate(k: int, labels: Array) -> _Candidate:
        model = MixtureModel(rows.layout, k, "tied")
        state = initialize_state(model, rows, estimate_parameters(model, rows, labels[None]))
        state = run_em(model, rows, state, _EM_TOLERANCE, _MAX_EM_ITERATIONS)
        return _Candidate(
            float(penalty * model.parameter_count - 2 * state.log_likelihoods[0]), Mixture(model, state.parameters)
        )

    def fit_from_kmeans(k: int) -> _Candidate:
        return fit_candidate(k, fit_kmeans(points, k, context, seed=seed, nstart=1).labels)

    def find_best_k() -> int:
        return min(candidates, key=lambda k: candidates[k].bic)

    max_k = min(_MAX_SEARCHED_K, max(1, int(weights.sum()) // 4))
    candidates: dict[int, _Candidate] = {}
    while len(candidates) < max_k and (len(candidates) < _MIN_SEARCHED_K or find_best_k() > len(candidates) - 3):
        ks = range(len(candidates) + 1, min(len(candidates) + _K_BATCH_SIZE, max_k) + 1)
        candidates.update(zip(ks, context.map(fit_from_kmeans, ks, "recommending k"), strict=True))
    for k in range(len(candidates) - 1, 1, -1):
        merged = fit_candidate(k, _merge_closest_components(candidates[k + 1].mixture, scores))
        candidates[k] = min(candidates[k], merged, key=lambda candidate: candidate.bic)
    return candidates[find_best_k()].mixture


def _merge_closest_components(mixture: Mixture, scores: Array) -> Array:
    """Return the labels after merging the pair with the lowest Ward cost under the Mahalanobis distance."""
    offsets, inverse_sizes = mixture.means[:, None] - mixture.means, 1 / (mixture.proportions + 1e-300)
    costs = (offsets @ np.linalg.inv(mixture.covariances[0]) * offsets).sum(axis=2)
    costs /= inverse_sizes + inverse_sizes[:, None]
    np.fill_diagonal(costs, np.inf)
    first, second = sorted(divmod(int(costs.argmin()), len(costs)))
    labels = mixture.predict_rows(scores).labels
    return np.where(labels == second, first, labels - (labels > second))
