"""Compact summaries of columns' distributions. Every `columns` is float64[column, row], with NaN for missing."""

import numpy as np

from duckclust.runtime.arrays import Array
from duckclust.runtime.jit import inner_kernel, kernel, reduction_kernel

_CUT_QUANTILES = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
MAX_CUT_COUNT = len(_CUT_QUANTILES)
_MAX_Z_SCORE = 2.5  # Correlations use z-scores that are clipped to this, so that no outlier decides their sign.


@kernel
def choose_cuts(sorted_columns: Array, nominal_mask: Array) -> Array:
    """Return float64[column, MAX_CUT_COUNT], padded with NaN.

    A cut is a short decimal between two adjacent values, so a change of numeric type moves no value across it. With
    few distinct values, every gap has one. Where bool nominal_mask[column], the cuts are the most frequent values.
    """
    cuts = np.full((len(sorted_columns), MAX_CUT_COUNT), np.nan)
    starts = np.empty(sorted_columns.shape[1] + 1, np.int64)  # Of each run of equal values, then their end.
    for j in range(len(sorted_columns)):
        values, run_count, count = sorted_columns[j], 0, 0
        while count < len(values) and values[count] == values[count]:
            starts[run_count] = count
            run_count += count == 0 or values[count] != values[count - 1]
            count += 1
        starts[run_count] = count
        if nominal_mask[j]:
            _select_frequent_values(values, starts[: run_count + 1], cuts[j])
            continue
        run, cut_count = 0, 0
        for quantile in _CUT_QUANTILES:
            previous_run = run
            if run_count <= MAX_CUT_COUNT + 1:
                run += run < run_count - 1
            else:
                while run < run_count - 1 and starts[run] < quantile * count:
                    run += 1
            if run > previous_run:
                low, high = values[starts[run] - 1], values[starts[run]]
                cuts[j, cut_count] = _round_decimal((low + high) / 2, (high - low) / 2)
                cut_count += 1
    return cuts


@kernel
def describe_columns(columns: Array, weights: Array) -> Array:
    """Return float64[4, column]: the minimum, maximum, weighted mean and weighted SD. NaN if nothing is observed."""
    result = np.full((4, len(columns)), np.nan)
    for j in range(len(columns)):
        low, high = np.inf, -np.inf
        for value in columns[j]:
            low = value if value < low else low  # NaN compares as false.
            high = value if value > high else high
        if low <= high:
            mean, variance = _compute_mean_and_variance(columns[j], weights, low)
            result[0, j], result[1, j], result[2, j], result[3, j] = low, high, mean, np.sqrt(variance)
    return result


@kernel
def round_description(description: Array) -> None:
    """Round the result of `describe_columns` to a thousandth of the SD or less, with the range rounded outward."""
    for j in range(description.shape[1]):
        step = description[3, j] / 1000
        for i in range(4):
            value = description[i, j]
            rounded = _round_decimal(value, step)
            if (i == 0 and rounded > value) or (i == 1 and rounded < value):
                rounded = _round_decimal(value + (step if i else -step), step)
            description[i, j] = rounded


@reduction_kernel
def sum_weights_at_cuts(columns: Array, weights: Array, cuts: Array, nominal_mask: Array) -> Array:
    """Return float64[column, cut + 1]: the weight of the values up to each of cuts[column, cut], then of all values.

    Where bool nominal_mask[column], it is the weight of the values equal to the cut. A NaN cut gives NaN.
    """
    sums = np.full((len(cuts), cuts.shape[1] + 1), np.nan)
    for j in range(len(cuts)):
        for index in range(cuts.shape[1] + 1):
            high = cuts[j, index] if index < cuts.shape[1] else np.inf
            low = high if nominal_mask[j] and index < cuts.shape[1] else -np.inf
            if high == high:
                total, values = 0.0, columns[j]
                for i in range(len(weights)):
                    weight = weights[i]  # An unconditional load lets the loop be vectorized.
                    total += weight if (values[i] >= low) & (values[i] <= high) else 0.0
                sums[j, index] = total
    return sums


@reduction_kernel
def correlate_with_loadings(
    columns: Array, weights: Array, row_counts: Array, means: Array, sds: Array, loadings: Array
) -> Array:
    """Correlate each column with its prediction from the others under the covariance loadingsᵀ × loadings.

    `loadings` is float64[factor, column], and `weights` and `row_counts` are float64[row]. Return float64[2, column]:
    the correlation, and its self-normalized t statistic, which holds under heavy tails and unequal weights. Both are
    NaN for a column without loadings. The cost is linear in the columns, unlike that of a correlation matrix.
    """
    result, row_count = np.full((2, len(columns)), np.nan), len(weights)
    factors, z, prediction = np.zeros((len(loadings), row_count)), np.empty(row_count), np.empty(row_count)
    for j in range(len(columns)):
        _standardize_values(columns[j], means[j], sds[j], z)
        for factor in range(len(loadings)):
            loading = loadings[factor, j]
            for i in range(row_count):
                factors[factor, i] += loading * z[i]
    for j in range(len(columns)):
        _standardize_values(columns[j], means[j], sds[j], z)
        prediction[:] = 0.0
        for factor in range(len(loadings)):
            loading = loadings[factor, j]
            for i in range(row_count):
                prediction[i] += loading * (factors[factor, i] - loading * z[i])
        product = variance = z_square = prediction_square = 0.0
        for i in range(row_count):
            term = weights[i] * z[i] * prediction[i]
            product += term
            variance += term * term / row_counts[i]
            z_square += weights[i] * z[i] * z[i]
            prediction_square += weights[i] * prediction[i] * prediction[i]
        if prediction_square > 1e-18 * z_square > 0:
            result[0, j], result[1, j] = product / np.sqrt(z_square * prediction_square), product / np.sqrt(variance)
    return result


@kernel
def add_weight_sums(weights: Array, groups: Array, maxima: Array, scale: float, sums: Array) -> None:
    """Add the count, sum and sum of squares of float64 weights[row] / maxima[group] to sums[3, group].

    `groups` is int32[row]. The terms of both sums are multiplied by `scale`, and rounded to integers.
    """
    for i in range(len(weights)):
        group = np.uintp(groups[i])
        weight = weights[i] / maxima[group]
        sums[0, group] += weight > 0
        sums[1, group] += np.rint(weight * scale)
        sums[2, group] += np.rint(weight * weight * scale)


@reduction_kernel
def _compute_mean_and_variance(values: Array, weights: Array, pivot: float) -> tuple[float, float]:
    weight = total = squares = 0.0
    for i in range(len(values)):
        deviation = values[i] - pivot
        weight += weights[i] * (deviation == deviation)
        total += weights[i] * (deviation if deviation == deviation else 0.0)
    mean = pivot + total / weight
    for i in range(len(values)):
        deviation = values[i] - mean
        squares += weights[i] * (deviation * deviation if deviation == deviation else 0.0)
    return mean, squares / weight


@inner_kernel
def _standardize_values(values: Array, mean: float, sd: float, out: Array) -> None:
    factor = 1 / sd if sd > 0 else 0.0
    for i in range(len(values)):
        z = (values[i] - mean) * factor
        z = z if z == z else 0.0
        z = z if z < _MAX_Z_SCORE else _MAX_Z_SCORE
        out[i] = z if z > -_MAX_Z_SCORE else -_MAX_Z_SCORE


@inner_kernel
def _select_frequent_values(values: Array, starts: Array, out: Array) -> None:
    """Write the values of the longest runs to `out`, the longest first. Run i is values[starts[i]:starts[i + 1]]."""
    run_count = len(starts) - 1
    previous_key = (len(values) + 1) * run_count
    for index in range(min(run_count, len(out))):
        best_key = -1
        for run in range(run_count):
            key = (starts[run + 1] - starts[run]) * run_count + run
            best_key = key if best_key < key < previous_key else best_key
        out[index], previous_key = values[starts[best_key % run_count]], best_key


@kernel
def _round_decimal(value: float, max_step: float) -> float:
    """Round to a multiple of the largest power of ten up to `max_step`."""
    if not 1e-20 < max_step < 1e20:  # Larger powers of ten are inexact.
        return value
    exponent = np.floor(np.log10(max_step))
    scale = 10.0 ** abs(exponent)
    return np.rint(value * scale) / scale if exponent < 0 else np.rint(value / scale) * scale
