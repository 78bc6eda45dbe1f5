"""One pass over a group of new rows: the sums that are compared with its model's reference."""

import operator
from typing import NamedTuple

import numpy as np

from duckclust.distances.blocks import Block
from duckclust.models.drift.wave import WaveGroup
from duckclust.models.model import Model
from duckclust.models.reference import compute_scores
from duckclust.preprocessing.rows import ASSIGNABLE
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
from duckclust.stats.distributions import sum_weights_at_cuts


class Totals(NamedTuple):
    """The first axis of a weighted sum has Σw and Σw². Weighted sums are over the assigned rows."""

    cluster_row_counts: Array  # float64[cluster]
    cluster_weights: Array  # float64[2, cluster]
    weighted_row_count: float  # The assigned rows with positive weight.
    cut_weights: Array  # float64[2, column, cut + 1], as from `sum_weights_at_cuts`. The last column is the score.
    value_sums: Array  # float64[feature]: Σ w × value
    missing_counts: Array  # float64[2, feature]: the rows that lack it, among all and among the unassigned

    @property
    def weight(self) -> float:
        return float(self.cluster_weights[0].sum())


def compute_totals(
    group: WaveGroup, model: Model, cuts: Array, nominal_mask: Array, bounds: Array, context: ExecutionContext
) -> Totals:
    """A row's score is that of its values clipped to float64 bounds[2, feature], in which NaN is no bound."""
    k, cancel_flag = len(model.centers), context.cancellation.flag

    def sum_block(block: Block) -> Totals:
        rows = block.load_coordinates()
        labels, scores = np.full(len(rows), -1), np.full(len(rows), np.nan)
        if len(indices := np.flatnonzero(group.requirements.classify_rows(rows) == ASSIGNABLE)):
            prediction = model.predict(rows[indices], cancel_flag)
            labels[indices], scores[indices] = prediction.labels, compute_scores(*prediction)
        outside_mask = ((rows < bounds[0]) | (rows > bounds[1])).any(axis=1) & (labels >= 0)
        if model.has_scores and len(indices := np.flatnonzero(outside_mask)):
            clipped = np.where(rows[indices] < bounds[0], bounds[0], rows[indices])
            clipped = np.where(clipped > bounds[1], bounds[1], clipped)
            scores[indices] = compute_scores(*model.predict(clipped, cancel_flag))
        columns = np.empty((rows.shape[1] + 1, len(rows)))
        columns[:-1], columns[-1] = rows.T, scores
        row_counts, weights = block.row_counts.astype(np.float64), block.weights * (labels >= 0)
        powers = weights, weights**2 / row_counts  # As if equal rows had equal weights.
        missing_mask = np.isnan(rows)
        return Totals(
            np.bincount(labels + 1, row_counts, k + 1)[1:],
            np.array([np.bincount(labels + 1, power, k + 1)[1:] for power in powers]),
            float(row_counts[weights > 0].sum()),
            np.array([sum_weights_at_cuts(columns, power, cuts, nominal_mask) for power in powers]),
            weights @ np.where(missing_mask, 0.0, rows),
            np.array([row_counts, row_counts * (labels < 0)]) @ missing_mask.astype(np.float64),
        )

    parts = context.map_lazily(sum_block, group.split_blocks(), "comparing rows")
    totals = next(parts)
    for part in parts:
        totals = Totals._make(map(operator.add, totals, part, strict=True))
    return totals
