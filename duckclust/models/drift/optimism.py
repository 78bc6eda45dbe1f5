"""How much better a model fits its own rows than new rows of the same population.

A refit on held-out rows would measure that, at several times the cost of the fit. These bounds follow the number of
parameters per row instead. Their constants are calibrated by `python -m benchmarks drift`.
"""

from typing import NamedTuple

import numpy as np

from duckclust.models.mixture import MixtureClassifier
from duckclust.models.model import Model
from duckclust.models.reference import Reference
from duckclust.runtime.arrays import Array
from duckclust.schema.options import Options

_MIN_DISTANCE_RATIO = 1.02  # With hundreds of columns, even this moves many rows across a quantile.
_MIN_CLASS_ROWS = 10


class Optimism(NamedTuple):
    upper_cuts: Array  # The score's cuts, raised to where new rows would have the same shares.
    lower_cuts: Array
    upper_share: float  # The share of new rows that may be above a cut, in addition to the fit's.
    lower_share: float


def bound_score_optimism(model: Model, reference: Reference, options: Options) -> Optimism:
    cuts, (k, width) = reference.cuts[-1], model.centers.shape
    if np.isnan(cuts[0]):  # Every fitted row has the same score.
        cuts = np.append(reference.description[1, -1], cuts[1:])
    count = max((reference.row_count - reference.unassigned_count) / reference.design_effect, 1.0)
    lower_share = width / count  # Under heavy tails, the fitted rows that hold a column's extreme are far out.
    if isinstance(model, MixtureClassifier):
        mixture = model.mixture.model
        dimension_count = mixture.layout.dimension_count if mixture.is_correlated else 0
        sizes = reference.cluster_shares * count
        pooled_sizes = sizes if mixture.covariance == "full" else np.full(k, count)
        is_overfitted = (sizes < _MIN_CLASS_ROWS) | (pooled_sizes < 3 * (dimension_count + 2))
        # Akaike's estimate is one parameter count per row. It is too low for small classes.
        margin = 0.02 * reference.description[3, -1]
        upper_cuts = cuts + margin + 3 * mixture.parameter_count / count
        # A new row is very unlikely with a level that its class never had. Good and Turing estimate how often.
        level_counts = model.mixture.probabilities * sizes[:, None]
        singleton_count = np.count_nonzero((level_counts > 0.5) & (level_counts < 1.5))
        share = reference.cluster_shares[is_overfitted].sum() + 1.5 * singleton_count / count
        return Optimism(upper_cuts, cuts - margin, float(share), lower_share)
    is_squared = options.metric == "sqeuclidean" or options.metric_traits.is_angular
    ratio = _MIN_DISTANCE_RATIO * np.exp(min(2 * (k + 2) / count, 50.0))
    if options.metric == "mahalanobis":  # The mean of an inverse Wishart matrix.
        ratio *= count / (count - width - 2) if count > width + 2 else np.inf
    upper_cuts, lower_cuts = cuts * ratio ** (1 + is_squared), cuts / _MIN_DISTANCE_RATIO ** (1 + is_squared)
    tolerance = 1e-9 * (1 + reference.description[1, -1])  # For a cut at 0.
    medoid_share = k / count  # They are at distance 0.
    return Optimism(upper_cuts + tolerance, lower_cuts - tolerance, medoid_share, lower_share)


def discount_count(model: Model, count: float) -> float:
    """Return the effective count of a statistic of the fit that depends on its centers.

    A center attracts its own members more than it does new rows, the more so with many coordinates for each row.
    """
    coordinate_count = model.centers.size
    if isinstance(model, MixtureClassifier):
        coordinate_count = model.mixture.model.parameter_count
    return count / (1 + coordinate_count / count)
