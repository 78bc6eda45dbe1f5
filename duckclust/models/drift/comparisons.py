"""A comparison is one statistic in the fit and in the new rows, with an effect size and a p-value."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from duckclust.runtime.arrays import Array

MAX_Q_VALUE = 0.01
MIN_EFFECT = 0.2  # Cohen's small effect: 10 points at a share of 50%, or 1% of the rows where the fit had none.
MIN_CLUSTER_EFFECT = 0.1


class Check(IntEnum):
    """A variable that fails several checks is reported under the first."""

    ABSENT, UNREADABLE, UNSEEN, REVERSED, UNITS, RANGE, MISSING, MEAN, SPREAD, DISTRIBUTION = range(10)
    SHARES, DISTANCES, UNASSIGNED, GROUP = range(10, 14)


class Comparisons(NamedTuple):
    """Each field has one entry for each comparison, or is a scalar for a single one."""

    row: Any  # The index of the group's result row: a variable's, or one after those.
    check: Any
    index: Any  # Of the feature or the cluster.
    cut: Any  # The value at which the rows are split, or NaN.
    expected: Any
    observed: Any
    effect: Any  # Not negative.
    p_value: Any

    def take_entry(self, index: int) -> Comparisons:
        return Comparisons(*(values[index].item() for values in self))


def make_comparisons(*fields: Any) -> Comparisons:
    """Broadcast and flatten the fields of `Comparisons`. An entry whose effect or p-value is NaN is dropped."""
    arrays = np.broadcast_arrays(*fields)
    mask = ~np.isnan(arrays[-2] + arrays[-1])
    return Comparisons(*(array[mask] for array in arrays))


def compare_shares(
    expected: Any, fitted_count: Any, observed: Any, count: Any, only_increase: Any = False
) -> tuple[Array, Array, Array, Array]:
    """Return the last four fields of `Comparisons` for two shares of effective counts.

    The effect is Cohen's h. The test is the likelihood ratio with Yates' correction: unlike a z test, it stays close
    to Fisher's exact test where one share is 0, and it accepts fractional counts.
    """
    expected, observed = np.clip(expected, 0.0, 1.0), np.clip(observed, 0.0, 1.0)
    total = fitted_count + count
    pooled = (expected * fitted_count + observed * count) / total
    excess = (observed - pooled) * count
    excess = np.sign(excess) * np.maximum(np.abs(excess) - 0.5, 0.0)
    deviance = 0.0
    for size, shift in ((fitted_count, -excess), (count, excess)):
        for mean, cell_shift in ((size * pooled, shift), (size * (1 - pooled), -shift)):
            deviance += 2 * special.kl_div(np.maximum(mean + cell_shift, 0.0), np.maximum(mean, 1e-300))
    effect = 2 * (np.arcsin(np.sqrt(observed)) - np.arcsin(np.sqrt(expected)))
    is_ignored = only_increase & (effect < 0)
    p_values = special.chdtrc(1, np.maximum(deviance, 0.0))
    return expected, observed, np.where(is_ignored, 0.0, np.abs(effect)), np.where(is_ignored, 1.0, p_values)


def estimate_shares(part: Array, whole: Array, max_count: Any) -> tuple[Array, Array]:
    """Return the shares and their effective counts, from Σw and Σw² on the first axis.

    Kish's count, `max_count`, overstates the evidence if the rows on one side have the larger weights.
    """
    count = max_count
    for weight, square in (part, whole - part):
        is_present = (weight > 1e-9 * whole[0]) & (square > 1e-12 * whole[1])  # Above the rounding error.
        count = np.minimum(count, np.where(is_present, whole[0] * weight / square, np.inf))
    return part[0] / whole[0], count


class Finding(NamedTuple):
    comparison: Comparisons  # The one that is reported.
    p_value: float  # The least of the row's material comparisons, or of all if none is, with Bonferroni's correction.
    is_material: bool

    @property
    def is_candidate(self) -> bool:
        """Whether the row has drifted, unless the correction for the other rows removes it."""
        return self.is_material and self.p_value <= MAX_Q_VALUE


def select_findings(parts: Sequence[Comparisons]) -> dict[int, Finding]:
    """Return the finding of each row that has a comparison."""
    table = Comparisons(*map(np.concatenate, zip(*parts, strict=True)))
    p_values = np.minimum(table.p_value * np.bincount(table.row)[table.row], 1.0)
    material_mask = table.effect >= np.where(table.check == Check.SHARES, MIN_CLUSTER_EFFECT, MIN_EFFECT)
    priorities = np.where(material_mask & (p_values <= MAX_Q_VALUE), table.check, len(Check))
    by_significance = np.lexsort((p_values, ~material_mask, table.row))
    by_priority = np.lexsort((-table.check, -table.effect.round(2), priorities, table.row))
    rows, starts = np.unique(table.row[by_priority], return_index=True)
    return {
        row: Finding(table.take_entry(reported), float(p_values[tested]), bool(material_mask[tested]))
        for row, reported, tested in zip(rows.tolist(), by_priority[starts], by_significance[starts], strict=True)
    }
