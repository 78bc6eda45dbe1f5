"""Agreement between two labellings, from their weighted contingency table."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from duckclust.runtime.arrays import Array


class Agreement(NamedTuple):
    ari: float
    nmi: float
    agreement: float
    matching: list[tuple[int, int]]  # (row, column) of the table


def compute_adjusted_rand_index(cells: Array, row_sums: Array, column_sums: Array) -> float:
    """Hubert and Arabie (1985). `cells` are a table's entries, of which zeros may be omitted. They sum to its rows."""
    n = cells.sum()

    def count_pairs(counts: Array) -> float:
        return ((counts**2).sum() - n) / 2

    if _is_permutation(cells, row_sums, column_sums):
        return 1.0
    expected = count_pairs(row_sums) * count_pairs(column_sums) / (n * (n - 1) / 2)
    return (count_pairs(cells) - expected) / ((count_pairs(row_sums) + count_pairs(column_sums)) / 2 - expected)


def compute_agreement(table: Array) -> Agreement:
    """The entries of `table` must sum to the row count."""
    n, row_sums, column_sums = table.sum(), table.sum(axis=1), table.sum(axis=0)

    def compute_entropy(counts: Array) -> float:
        fractions = counts[counts > 0] / n
        return -(fractions * np.log(fractions)).sum()

    ari, nmi = compute_adjusted_rand_index(table, row_sums, column_sums), 1.0
    if not _is_permutation(table, row_sums, column_sums):
        nmi = max(2 - 2 * compute_entropy(table) / (compute_entropy(row_sums) + compute_entropy(column_sums)), 0.0)
    rows, columns = linear_sum_assignment(table, maximize=True)
    matching = [(i, j) for i, j in zip(rows.tolist(), columns.tolist(), strict=True) if row_sums[i] and column_sums[j]]
    return Agreement(float(ari), float(nmi), float(table[rows, columns].sum() / n), matching)


def _is_permutation(cells: Array, row_sums: Array, column_sums: Array) -> bool:
    """Labellings equal up to a permutation score 1, even where the formulas give 0 / 0."""
    return bool(np.count_nonzero(cells) == np.count_nonzero(row_sums) == np.count_nonzero(column_sums))
