"""Says what changed in a row that has drifted, and what to do about it."""

import numpy as np

from duckclust.models.drift.checks import GroupChecks
from duckclust.models.drift.comparisons import MIN_EFFECT, Check, Comparisons, compare_shares
from duckclust.models.estimates import Feature
from duckclust.models.mixture import MixtureClassifier
from duckclust.runtime.arrays import Array
from duckclust.runtime.errors import format_names
from duckclust.stats.distributions import MAX_CUT_COUNT

_MIN_UNIT_RATIO = 1.5
_MIN_SCALE_UNIT_RATIO = 5.0  # A short scale with more points, or coded from 0, resembles a smaller multiple.
_MIN_MATCH_P_VALUE = 0.01


def explain_drift(
    checks: GroupChecks, comparison: Comparisons, features: list[Feature], cluster_names: list[str | None]
) -> tuple[Check, str]:
    """Return the check, which a diagnosis may replace, and the reason."""
    check, change = Check(comparison.check), _format_change(comparison.observed, comparison.expected)
    if check == Check.SHARES:
        name = cluster_names[comparison.index]
        is_noise = checks.model.first_cluster_number == 0 and comparison.index == 0
        cluster = "Noise" if is_noise else f"Cluster {checks.model.cluster_numbers[comparison.index]}"
        cluster += f" ({name})" if name else ""
        return check, f"{cluster} has {change}. If no variable is miscoded, the sample or the population changed."
    if check == Check.DISTANCES:
        return check, _explain_scores(checks, comparison)
    if check == Check.UNASSIGNED:
        counts = checks.totals.missing_counts[1]
        hint = f" They most often lack {features[counts.argmax()].variable}." if counts.any() else ""
        return check, f"No cluster for {change}.{hint} Check the export, or lower min_answered in cluster_predict."
    feature = features[comparison.index]
    if check in (Check.ABSENT, Check.UNREADABLE, Check.UNSEEN):
        return check, _explain_invalid_values(checks, comparison, feature)
    if check == Check.MISSING:
        return check, f"Missing in {change}. Check the routing, the export and the missing codes."
    if check == Check.REVERSED:
        return check, (
            f"Its correlation with the other variables is {comparison.observed:.2f}, against "
            f"{comparison.expected:.2f} in the fit. The scale looks reversed: recode it."
        )
    if checks.reference is None:
        return check, _explain_scaling(comparison, feature)
    if feature.spec.role == "category":
        return (
            check,
            f"{feature.format_value(comparison.cut)!r} is the answer in {change}. Check the sample and coding.",
        )
    if feature.level is not None:
        observed, expected = _get_indicator_shares(checks, comparison.index)
        return Check.DISTRIBUTION, (
            f"{feature.level!r} is the answer in {_format_change(observed, expected)}. Check the sample and coding."
        )
    return _explain_ordered_values(checks, comparison, feature)


def _explain_invalid_values(checks: GroupChecks, comparison: Comparisons, feature: Feature) -> str:
    group = checks.group
    report = group.reports[comparison.row]
    if report.field is None:
        return "The source lacks this column. Add or rename it in a query, as NULL if it was not asked."
    counts = report.unseen if comparison.check == Check.UNSEEN else report.unreadable
    rows = f"{counts.row_counts[group.index]:,} of {group.row_count:,} rows"
    if not (examples := counts.format_examples(group.index)):
        return f"The column is {report.field.type}, and does not hold the model's {feature.spec.sql_type}. Cast it."
    if comparison.check == Check.UNSEEN:
        return f"Levels that the fit never saw, such as {examples}, in {rows}. Recode them, or fit again."
    return f"Values that the model cannot use, such as {examples}, in {rows}. Recode them, or make them NULL."


def _explain_scores(checks: GroupChecks, comparison: Comparisons) -> str:
    is_worse = bool(comparison.index)
    if isinstance(checks.model, MixtureClassifier):
        condition = f"The log-likelihood is {'below' if is_worse else 'above'} {-comparison.cut:.4g}"
    else:
        condition = f"The distance to the centre is {'above' if is_worse else 'below'} {comparison.cut:.3g}"
    advice = "If no variable is miscoded, fit again" if is_worse else "Check for narrower scales and copied answers"
    shares = f"{_format_share(comparison.observed)} of rows, against at most {_format_share(comparison.expected)}"
    return f"{condition} in {shares} expected. {advice}."


def _explain_scaling(comparison: Comparisons, feature: Feature) -> str:
    """For a model without a reference. The numbers are those after any logarithm, ranking or row scaling."""
    observed, expected = comparison.observed, comparison.expected
    if np.isnan(comparison.cut):
        statistic = "mean" if comparison.check == Check.MEAN else "SD"
        if comparison.check == Check.MEAN:
            observed, expected = map(feature.decode_number, (observed, expected))
        problem = f"The {statistic} of {feature.name} is {observed:.4g}, against {expected:.4g} in the fit"
    else:
        region = {
            Check.RANGE: f"beyond the fit's limit of {comparison.cut:.4g}",
            Check.DISTRIBUTION: f"on one side of the fit's median of {comparison.cut:.4g}",
            Check.SPREAD: "over 3 of the fit's SDs from its mean",
        }[comparison.check]
        problem = f"{_format_share(observed)} of the values are {region}"
    return f"{problem}. Check the units and coding."


def _explain_ordered_values(checks: GroupChecks, comparison: Comparisons, feature: Feature) -> tuple[Check, str]:
    reference, sample, j = checks.reference, checks.group.sample, comparison.index
    assert reference
    assert sample
    observed_mask = ~np.isnan(sample.rows[:, j])
    values, weights = sample.rows[observed_mask, j], sample.weights[observed_mask]
    low, high, fitted_mean, _ = reference.description[:, j].tolist()
    check, prefix = Check(comparison.check), f"{feature.name}: " * (feature.spec.role == "vector")

    def format_number(value: float) -> str:
        return f"{feature.decode_number(value):.6g}"

    def matches_fit(recoded: Array) -> bool:
        """Whether the recoded values have the fit's distribution, and the values as they are do not."""
        shares = (recoded <= reference.cuts[j, :, None]) @ weights / weights.sum()
        shares[np.isnan(reference.cuts[j])] = np.nan
        count = sample.reduce_count(checks.effective_count) * weights.sum()
        _, _, effects, p_values = compare_shares(reference.cut_shares[j], reference.effective_count, shares, count)
        differs = (effects >= MIN_EFFECT) & (p_values * (shares == shares).sum() < _MIN_MATCH_P_VALUE)
        return low < high and not differs.any()

    cut_count = np.count_nonzero(~np.isnan(reference.cuts[j]))
    min_ratio = _MIN_UNIT_RATIO if cut_count == MAX_CUT_COUNT else _MIN_SCALE_UNIT_RATIO
    if len(values) and feature.spec.levels is None and not feature.spec.is_boolean:
        for factor in _list_unit_factors(checks, j, values, weights):
            if max(factor, 1 / factor) >= min_ratio and matches_fit(values / factor):
                return (
                    Check.UNITS,
                    f"{prefix}Values are about {float(f'{factor:.2g}'):g} times the fit's. Check the units.",
                )
    if check == Check.RANGE:
        advice = "Check the scale's coding and the units"
        for offset in (-1, 1):
            if len(values) and (values == values.round()).all() and matches_fit(values - offset):
                advice = f"The coding looks shifted: {'add' if offset < 0 else 'subtract'} 1"
        side = "below" if comparison.cut == low and values.min(initial=high) < low else "above"
        return check, (
            f"{prefix}{_format_share(comparison.observed)} of the values are {side} the fit's range of "
            f"{format_number(low)} to {format_number(high)}. {advice}."
        )
    mean = checks.totals.value_sums[j] / checks.totals.cut_weights[0, j, -1]
    means = (
        f"The mean is {feature.decode_number(mean):.4g}, against {feature.decode_number(fitted_mean):.4g} in the fit"
    )
    if len(values) and cut_count > 1 and len(np.unique(values)) <= cut_count + 1 and matches_fit(low + high - values):
        return (
            Check.REVERSED,
            f"{prefix}{means}, and the answers mirror the fit's. Check whether the scale is reversed.",
        )
    shares = f"{_format_share(1 - comparison.observed)} of the values are above {format_number(comparison.cut)}"
    return (
        check,
        f"{prefix}{means}; {shares}, against {_format_share(1 - comparison.expected)}. Check the sample and coding.",
    )


def _list_unit_factors(checks: GroupChecks, feature_index: int, values: Array, weights: Array) -> list[float]:
    """Return estimates of the ratio of the new values to the fit's: of the means, and of an outer quantile."""
    assert checks.reference
    cuts, shares = checks.reference.cuts[feature_index], checks.reference.cut_shares[feature_index]
    factors = [weights @ values / weights.sum() / checks.reference.description[2, feature_index]]
    if (mask := (shares > 0.15) & (shares < 0.85)).any():
        index = np.where(mask, np.abs(cuts), -1).argmax()
        factors.append(np.quantile(values, shares[index], weights=weights, method="inverted_cdf") / cuts[index])
    return [factor for factor in factors if 0 < factor < np.inf]


def _get_indicator_shares(checks: GroupChecks, feature_index: int) -> tuple[float, float]:
    assert checks.reference
    totals = checks.totals
    observed = totals.value_sums[feature_index] / totals.cut_weights[0, feature_index, -1]
    return observed, checks.reference.description[2, feature_index]


def explain_unseen_group(names: list[str]) -> str:
    return (
        f"The model has no group with this {format_names(names)}, so its rows get no cluster. Recode it, or fit again."
    )


def _format_change(observed: float, expected: float) -> str:
    return f"{_format_share(observed)} of rows, against {_format_share(expected)} in the fit"


def _format_share(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.095 else f"{share:.0%}"
