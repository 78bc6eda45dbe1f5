"""Compares new rows with a model that has no reference, by the statistics that its scaling holds."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import special

from duckclust.models.drift.comparisons import Check, Comparisons, compare_shares, make_comparisons
from duckclust.models.model import make_block
from duckclust.models.reference import Sample
from duckclust.preprocessing.column_spec import ColumnSpec
from duckclust.preprocessing.preprocessor import Preprocessor
from duckclust.runtime.arrays import Array
from duckclust.stats.distributions import describe_columns

_MAX_Z_SCORE = 3.0  # By Chebyshev's inequality, at most 1/9 of the fitted rows were beyond it.
# An outlier in the fit inflates its SD, so only a much smaller SD of light-tailed values is evidence.
_MAX_SD_RATIO, _MAX_KURTOSIS = 0.1, 5.0


def compare_scaling(
    preprocessor: Preprocessor, specs: Sequence[ColumnSpec], sample: Sample, fitted_count: float, count: float
) -> Iterator[Comparisons]:
    """The values are those after the row transforms. Both counts are effective ones."""
    options, widths = preprocessor.options, [spec.width for spec in specs]
    block = make_block(sample.rows)
    for step in preprocessor.row_steps:
        block, _ = step.apply(block)
    columns = np.ascontiguousarray(block.load_coordinates().T)
    rows, features = np.repeat(np.arange(len(specs)), widths), np.arange(len(columns))
    scales = np.repeat([_get_scale(spec, preprocessor) for spec in specs], widths)
    multipliers = np.repeat([options.column_weights.get(spec.name, 1.0) for spec in specs], widths)
    location = preprocessor.shift
    spread = (1.0 if options.metric_traits.accepts_categories else multipliers) / preprocessor.factor
    scales[~np.isfinite(spread)] = "none"
    observed_weights = ~np.isnan(columns) @ sample.weights
    fitted_counts, counts = fitted_count * observed_weights, count * observed_weights
    z_scores = (columns - location[:, None]) / spread[:, None]

    def compare_tail(scale: str, check: Check, mask: Array, max_share: float, cut: Array) -> Comparisons:
        shares = np.where(scales == scale, mask @ sample.weights / observed_weights, np.nan)
        expected = np.where(scales == scale, max_share, np.nan)
        return make_comparisons(
            rows, check, features, cut, *compare_shares(expected, fitted_counts, shares, counts, True)
        )

    yield compare_tail("range", Check.RANGE, z_scores < -1e-6, 0.0, location)
    yield compare_tail("range", Check.RANGE, z_scores > 1 + 1e-6, 0.0, location + spread)
    yield compare_tail("mad", Check.DISTRIBUTION, z_scores < -1e-6, 0.5, location)
    yield compare_tail("mad", Check.DISTRIBUTION, z_scores > 1e-6, 0.5, location)
    yield compare_tail("zscore", Check.SPREAD, np.abs(z_scores) > _MAX_Z_SCORE, _MAX_Z_SCORE**-2, spread)
    _, _, means, sds = describe_columns(columns, sample.weights)
    # Skewed values give a small sample too small an SD, so the larger one is used for both.
    larger_sds = np.where(scales == "indicator", np.sqrt(location * (1 - location)), spread).clip(min=sds)
    effects = np.where(np.isin(scales, ("zscore", "indicator")), np.abs(means - location) / larger_sds, np.nan)
    variances = 1 / fitted_counts + 1 / counts
    p_values = 2 * special.stdtr(np.fmax(1 / variances - 1, 1), -effects / np.sqrt(variances))
    yield make_comparisons(rows, Check.MEAN, features, np.nan, location, means, effects, p_values)
    kurtosis = np.nan_to_num(((columns - means[:, None]) / sds[:, None]) ** 4) @ sample.weights / observed_weights
    is_narrow = (scales == "zscore") & (sds < _MAX_SD_RATIO * spread) & (kurtosis < _MAX_KURTOSIS) & (sds > 0)
    effects = np.where(is_narrow, np.log(spread / sds), np.nan)
    p_values = 2 * special.ndtr(np.log(sds / spread / _MAX_SD_RATIO) / np.sqrt((_MAX_KURTOSIS - 1) / 4 * variances))
    yield make_comparisons(rows, Check.SPREAD, features, np.nan, spread, sds, effects, p_values)


def _get_scale(spec: ColumnSpec, preprocessor: Preprocessor) -> str:
    """Return what a column's shift and factor are: those of a `scale`, or an indicator's mean."""
    options = preprocessor.options
    if spec.role == "category":
        return "none"
    if spec.has_indicators:
        is_centered = options.resolve_scale(False) in ("zscore", "mad") or options.metric == "mahalanobis"
        return "indicator" if is_centered and not options.metric_traits.accepts_categories else "none"
    return "zscore" if options.metric == "mahalanobis" else options.resolve_scale(spec.role == "vector")
