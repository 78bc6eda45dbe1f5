"""Evaluates the indices over a range of k, selects each one's best k, and counts the votes."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from duckclust.validation import gap, rules
from duckclust.validation.indices import INDICES, VOTING_INDICES
from duckclust.validation.null_models import NullSource
from duckclust.validation.statistics import PartitionStatistics, UndefinedError, ValidationContext
from duckclust.validation.variables import Variable


def list_required_ks(ks: list[int], names: list[str]) -> list[int]:
    """The requested values of k, plus k ± 1 if an index in `names` needs them."""
    offsets = (-1, 0, 1) if any(INDICES[name].needs_adjacent_k for name in names) else (0,)
    return sorted({k + offset for k in ks for offset in offsets} - {0})


def evaluate_index(validation: ValidationContext, name: str, k: int) -> dict[str, Any]:
    index = INDICES[name]
    value = _evaluate_or_nan(index.compute, validation, k) if k >= index.min_k else np.nan
    row = {"k": k, "index": name, "value": value, "exact": validation.is_exact or not index.needs_pairs}
    if name == "gap" and not np.isnan(value):
        row |= {"se": validation.gap_statistics[k].se, "exact": validation.gap_statistics[k].is_exact}
    return row


def evaluate_indices(
    validation: ValidationContext, names: list[str], variables: Sequence[Variable]
) -> list[dict[str, Any]]:
    """A row for each requested k and index, followed by that k's vote row."""
    ks, rows, votes = validation.requested_ks, [], Counter[int | None]()
    for name in names:
        validation.context.cancellation.raise_if_cancelled()
        rows_by_k = {k: evaluate_index(validation, name, k) for k in ks}
        best_k = _select_best_k(validation, name, {k: row["value"] for k, row in rows_by_k.items()})
        if name == "gap" and 1 in ks:
            # No k meets the criterion if the gap increases over the whole range.
            tested_k = best_k or max((k for k, row in rows_by_k.items() if not np.isnan(row["value"])), default=1)
            best_k = best_k if _is_gap_confirmed(validation, tested_k, variables) else 1
        votes[best_k] += name in VOTING_INDICES
        rows += [row | {"best": k == best_k} for k, row in rows_by_k.items()]
    max_votes = max(votes[k] for k in ks)
    tied_ks = [k for k in ks if max_votes and votes[k] == max_votes]
    if max_votes and (perfect_ks := [k for k in ks if _is_perfect_partition(validation, k)]):
        tied_ks = perfect_ks[:1]  # Most indices are infinite or undefined there, and cannot vote for it.
    if len(tied_ks) > 1:
        tied_ks.sort(key=lambda k: -np.nan_to_num(evaluate_index(validation, "silhouette", k)["value"], nan=-2))
    is_exact = all(row["exact"] for row in rows if row["best"] and row["index"] in VOTING_INDICES)
    rows += [
        {"k": k, "index": "vote", "value": float(votes[k]), "best": k in tied_ks[:1], "exact": is_exact} for k in ks
    ]
    return sorted(rows, key=lambda row: row["k"])


def _is_gap_confirmed(validation: ValidationContext, k: int, variables: Sequence[Variable]) -> bool:
    if k == 1 or validation.gap_rule == "tibshirani" or _is_perfect_partition(validation, k):
        return True
    # The null models keep the marginal distributions, and with them any clusters that one discrete column shows.
    if any(
        evaluate_index(validation, "dunn", smaller_k)["value"] > 1
        for smaller_k in validation.requested_ks
        if smaller_k <= k
    ):
        return True
    assert validation.refit
    source = NullSource(validation.points, variables)
    return gap.exceeds_null_models(source, k, validation.refit, validation.seed, validation.context)


def _is_perfect_partition(validation: ValidationContext, k: int) -> bool:
    """Whether each cluster's rows are identical. That is trivial unless clusters average at least two rows."""
    return 1 < k <= validation.row_count / 2 and (
        (k == validation.points.point_count and k in validation.statistics_by_k)
        or _evaluate_or_nan(lambda stats: stats.within_ss / stats.total_ss, validation, k) < 1e-20
    )


def _select_best_k(validation: ValidationContext, name: str, values: dict[int, float]) -> int | None:
    index, ks = INDICES[name], [k for k, value in values.items() if not np.isnan(value)]
    if name in ("blrt", "gap"):  # They can select a k without a value: k = 1, and a perfect partition.
        ks = list(values)

    def get_value(k: int) -> float:
        return values.get(k, np.nan)

    if stop_criterion := index.stop_criterion:
        scores = [rules.score_first_match(_evaluate_or_nan(stop_criterion, validation, k) == 1, k) for k in ks]
    else:
        scores = [index.rule(get_value, k) for k in ks] if index.rule else []
    return None if np.isnan(scores).all() else ks[int(np.nanargmax(scores))]


def _evaluate_or_nan(statistic: Callable[[PartitionStatistics], Any], validation: ValidationContext, k: int) -> float:
    """Return NaN if `statistic` is undefined or not finite."""
    try:
        with np.errstate(all="ignore"):
            value = float(statistic(validation.get_statistics(k)))
    except UndefinedError, ZeroDivisionError:
        return np.nan
    return value if np.isfinite(value) else np.nan
