"""The comparisons of one group of new rows with its model."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from duckclust.models.drift.comparisons import Check, Comparisons, compare_shares, estimate_shares, make_comparisons
from duckclust.models.drift.legacy import compare_scaling
from duckclust.models.drift.optimism import Optimism, bound_score_optimism, discount_count
from duckclust.models.drift.totals import Totals, compute_totals
from duckclust.models.drift.wave import WaveGroup, get_preprocessor
from duckclust.models.model import Model
from duckclust.models.reference import FeatureKinds, Reference, compute_loadings
from duckclust.models.stored_model import StoredModel
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
from duckclust.stats import distributions
from duckclust.stats.distributions import MAX_CUT_COUNT

_MIN_CORRELATION = 0.1  # Of a reversed variable: positive in the fit, and negative in the new rows.
_MIN_COMMON_LEVEL_ROWS = 2.5
_RANGE_TOLERANCE = 1e-6  # Relative. FLOAT and DOUBLE differ by less.
# Their models' centers do not reproduce the stored cluster sizes.
_PARTITION_METHODS = ("hclust", "diana", "fanny")


@dataclass
class GroupChecks:
    """The rows of a group's result are its variables, then the cluster shares, the scores and the unassigned rows."""

    stored: StoredModel
    model: Model
    reference: Reference | None
    cluster_sizes: Array  # The column n of the model table.
    group: WaveGroup
    kinds: FeatureKinds
    context: ExecutionContext

    def list_comparisons(self) -> Iterator[Comparisons]:
        yield from self._compare_invalid_values()
        yield self._compare_cluster_shares()
        if reference := self.reference:
            yield from self._compare_missing_values(reference)
            yield from self._compare_distributions(reference)
            yield self._compare_correlations(reference)
            yield from self._compare_scores(reference)
        elif (preprocessor := get_preprocessor(self.model)) and (sample := self.group.sample):
            fitted_count = self.cluster_sizes.sum() / self.group.design_effect
            count = sample.reduce_count(self.effective_count)
            yield from compare_scaling(preprocessor, self.stored.column_specs, sample, fitted_count, count)

    @cached_property
    def totals(self) -> Totals:
        """The cuts of a feature are the reference's, then its range. The score's are the upper, then the lower."""
        cuts = np.full((len(self.kinds.nominal_mask), 2 * MAX_CUT_COUNT), np.nan)
        bounds = np.full((2, len(cuts) - 1), np.nan)
        if reference := self.reference:
            cuts[:, :MAX_CUT_COUNT], cuts[:, MAX_CUT_COUNT : MAX_CUT_COUNT + 2] = reference.cuts, self._range.T
            cuts[-1] = np.concatenate(self.optimism[:2])
            bounds = self._choose_score_bounds(reference)
        return compute_totals(self.group, self.model, cuts, self.kinds.nominal_mask, bounds, self.context)

    @cached_property
    def effective_count(self) -> float:
        """Of the assigned rows. A small sample can lack the rare large weights that the fit's shows to exist."""
        group = self.group
        fitted_effect = self.reference.design_effect if self.reference else 1.0
        return np.float64(self.totals.weighted_row_count) / max(group.design_effect, fitted_effect)

    @cached_property
    def optimism(self) -> Optimism:
        assert self.reference
        return bound_score_optimism(self.model, self.reference, self.stored.options)

    @cached_property
    def feature_rows(self) -> Array:
        """The result row of each feature."""
        specs = self.stored.column_specs
        return np.repeat(np.arange(len(specs)), [spec.width for spec in specs])

    @cached_property
    def _range(self) -> Array:
        """float64[2, column]: just outside the fit's values. NaN for a nominal column."""
        assert self.reference
        low, high, _, sds = self.reference.description
        magnitudes = np.maximum(np.abs(low), np.abs(high))
        margins = np.minimum(_RANGE_TOLERANCE * magnitudes, np.where(sds > 0, sds / 100, np.inf)) + 1e-300
        return np.where(self.kinds.nominal_mask, np.nan, [low - margins, high + margins])

    def _choose_score_bounds(self, reference: Reference) -> Array:
        """Clip the features that leave the fit's range about as often as new rows must.

        The fit's scaling adapted to its own extremes, so under heavy tails new rows would always be further out.
        """
        bounds = np.where(self.kinds.ordered_mask, reference.description[:2], np.nan)[:, :-1]
        if sample := self.group.sample:
            shares = sample.weights @ ((sample.rows < bounds[0]) | (sample.rows > bounds[1]))
            max_share = 0.01 + 12 / reference.effective_count + 6 * (sample.weights**2 / sample.row_counts).sum()
            bounds[:, shares > max_share] = np.nan
        return bounds

    def _compare_invalid_values(self) -> Iterator[Comparisons]:
        """Counts of rows, without weights. What `cluster_predict` rejects has drifted, however few rows hold it."""
        group, specs = self.group, self.stored.column_specs
        rows = np.arange(len(specs))
        first_features = np.searchsorted(self.feature_rows, rows)
        unreadable, unseen = np.array(
            [[counts.row_counts[group.index] for counts in (item.unreadable, item.unseen)] for item in group.reports]
        ).T
        certain_counts = {
            Check.ABSENT: np.array([report.field is None for report in group.reports]) * group.row_count,
            Check.UNREADABLE: unreadable,
        }
        if self.stored.options.missing == "error":
            certain_counts[Check.MISSING] = np.maximum.reduceat(self.totals.missing_counts[0], first_features)
        for check, counts in certain_counts.items():
            if counts.any():
                effects = np.where(counts > 0, np.pi, np.nan)  # The largest value of Cohen's h.
                yield make_comparisons(rows, check, first_features, np.nan, 0.0, counts / group.row_count, effects, 0.0)
        level_counts = np.array([np.nan if spec.levels is None else len(spec.levels) for spec in specs])
        if np.isnan(level_counts).all():
            return
        # Good and Turing: new rows have unseen levels as often as fitted rows had a level to themselves.
        fitted_count = self.reference.row_count if self.reference else self.cluster_sizes.sum()
        expected = np.maximum(level_counts - self._count_common_levels(), 0) / fitted_count
        test = compare_shares(expected, fitted_count, unseen / group.row_count, group.row_count, True)
        yield make_comparisons(rows, Check.UNSEEN, first_features, np.nan, *test)

    def _count_common_levels(self) -> Array | int:
        """Return a lower bound on each variable's levels that several fitted rows had."""
        if not (reference := self.reference):
            return 0
        cumulative = np.nan_to_num(reference.cut_shares, nan=1.0)
        shares = np.diff(cumulative, prepend=0.0, append=1.0)
        shares[~self.kinds.ordered_mask] = 0.0
        shares[self.kinds.nominal_mask, :-1] = reference.cut_shares[self.kinds.nominal_mask]
        indicator_mask = ~(self.kinds.ordered_mask | self.kinds.nominal_mask)
        shares[indicator_mask, 0] = reference.description[2, indicator_mask]
        counts = (shares * reference.effective_count > _MIN_COMMON_LEVEL_ROWS).sum(axis=1)
        return np.bincount(self.feature_rows, counts[:-1])

    def _compare_cluster_shares(self) -> Comparisons:
        totals, row = self.totals, len(self.stored.column_specs)
        if self.reference:
            expected, fitted_count = self.reference.cluster_shares, self.reference.effective_count
            total_weights = totals.cluster_weights.sum(axis=1, keepdims=True)
            observed, counts = estimate_shares(totals.cluster_weights, total_weights, self.effective_count)
        else:  # The stored sizes count rows.
            fitted_count, counts = self.cluster_sizes.sum(), totals.cluster_row_counts.sum()
            expected, observed = self.cluster_sizes / fitted_count, totals.cluster_row_counts / counts
            if self.stored.method_arguments.get("method") in _PARTITION_METHODS:
                expected = np.full(len(expected), np.nan)
        lower_margins, upper_margins = self.model.share_margins
        nearest_allowed = expected + np.clip(observed - expected, -lower_margins, upper_margins)
        test = compare_shares(nearest_allowed, discount_count(self.model, fitted_count), observed, counts)
        return make_comparisons(row, Check.SHARES, np.arange(len(expected)), np.nan, expected, *test[1:])

    def _compare_missing_values(self, reference: Reference) -> Iterator[Comparisons]:
        """The fit did not record which values its unassigned rows lacked, so their share bounds each variable's."""
        totals, row_count = self.totals, self.group.row_count
        rows, features = np.unique(self.feature_rows, return_index=True)
        total_weights = totals.cluster_weights.sum(axis=1, keepdims=True)
        shares, counts = estimate_shares(totals.cut_weights[:, features, -1], total_weights, self.effective_count)
        min_shares = reference.missing_shares[features]  # Unlabelled rows may have lacked every value.
        expected = np.clip(1 - shares, min_shares, min_shares + reference.unlabelled_count / reference.row_count)
        test = compare_shares(expected, reference.effective_count, 1 - shares, counts)
        yield make_comparisons(rows, Check.MISSING, features, np.nan, *test)
        expected = reference.unassigned_count / reference.row_count
        if unassigned_count := row_count - totals.cluster_row_counts.sum():
            bounds = expected + (1 - expected) * reference.missing_shares[features]
            shares = totals.missing_counts[0, features] / row_count
            exceeds_bound = totals.missing_counts[1, features] / row_count > expected
            test = compare_shares(bounds, reference.effective_count, shares, row_count / self.group.design_effect, True)
            yield make_comparisons(
                rows, Check.MISSING, features, np.nan, *test[:3], np.where(exceeds_bound, test[3], 1)
            )
        test = compare_shares(expected, reference.row_count, unassigned_count / row_count, row_count, True)
        yield make_comparisons(len(rows) + 2, Check.UNASSIGNED, 0, np.nan, *test)

    def _estimate_cut_shares(self, columns: slice, cuts: slice) -> tuple[Array, Array]:
        sums = self.totals.cut_weights[:, columns]
        max_counts = self.effective_count * sums[0, :, -1:] / self.totals.weight
        return estimate_shares(sums[:, :, cuts], sums[:, :, -1:], max_counts)

    def _compare_distributions(self, reference: Reference) -> Iterator[Comparisons]:
        rows, features = self.feature_rows[:, None], np.arange(len(self.feature_rows))[:, None]
        fitted_counts = reference.effective_count * (1 - reference.missing_shares[:-1, None])
        shares, counts = self._estimate_cut_shares(slice(-1), slice(MAX_CUT_COUNT))
        test = compare_shares(reference.cut_shares[:-1], fitted_counts, shares, counts)
        yield make_comparisons(rows, Check.DISTRIBUTION, features, reference.cuts[:-1], *test)
        shares, counts = self._estimate_cut_shares(slice(-1), slice(MAX_CUT_COUNT, MAX_CUT_COUNT + 2))
        test = compare_shares(0.0, fitted_counts, np.abs(shares - [0.0, 1.0]), counts)
        yield make_comparisons(rows, Check.RANGE, features, reference.description[:2, :-1].T, *test)

    def _compare_correlations(self, reference: Reference) -> Comparisons:
        """Find reversed scales, whose own distribution need not change, by their relation to the other variables.

        A reversed variable also lowers the correlations of the others, so each one found is reversed back.
        """
        expected = np.where(reference.correlations >= _MIN_CORRELATION, reference.correlations.clip(max=0.99), np.nan)
        observed, t_values = np.full((2, len(expected)), np.nan)
        if (sample := self.group.sample) and not np.isnan(expected).all():
            columns = np.ascontiguousarray(sample.rows.T)
            _, _, means, sds = distributions.describe_columns(columns, sample.weights)
            loadings = compute_loadings(
                self.model.centers, reference.cluster_shares, reference.description[3], self.kinds
            )
            # Of two variables that only have each other, the one whose mean moved is the reversed one.
            preferences = np.fmin(np.abs(means - reference.description[2, :-1]) / sds, 1.0) / 10
            while True:
                self.context.cancellation.raise_if_cancelled()
                correlations, t = distributions.correlate_with_loadings(
                    columns, sample.weights, sample.row_counts, means, sds, loadings
                )
                mask = (correlations <= -_MIN_CORRELATION) & (t < -2) & (expected > 0) & np.isnan(observed)
                if not mask.any():
                    break
                j = np.where(mask, correlations - preferences, np.inf).argmin()
                observed[j], t_values[j] = correlations[j], t[j]
                loadings[:, j] *= -1
        effects = np.arctanh(expected) - np.arctanh(observed.clip(min=-0.99))  # Cohen's q
        fitted_count = discount_count(self.model, reference.effective_count)
        z_values = effects / np.sqrt(1 / fitted_count + 1 / self.effective_count)
        p_values = special.ndtr(np.maximum(t_values, -z_values))  # It must be negative, and differ from the fit's.
        features = np.arange(len(expected))
        return make_comparisons(
            self.feature_rows, Check.REVERSED, features, np.nan, expected, observed, effects, p_values
        )

    def _compare_scores(self, reference: Reference) -> Iterator[Comparisons]:
        """`index` is 1 for the share of rows above a cut, and 0 for that below."""
        row, optimism = len(self.stored.column_specs) + 1, self.optimism
        shares, counts = (values.reshape(2, -1) for values in self._estimate_cut_shares(slice(-1, None), slice(-1)))
        expected = np.nan_to_num(reference.cut_shares[-1], nan=1.0)
        test = compare_shares(
            1 - expected + optimism.upper_share, reference.effective_count, 1 - shares[0], counts[0], True
        )
        yield make_comparisons(row, Check.DISTANCES, 1, optimism.upper_cuts, *test)
        test = compare_shares(expected + optimism.lower_share, reference.effective_count, shares[1], counts[1], True)
        yield make_comparisons(row, Check.DISTANCES, 0, optimism.lower_cuts, *test)
