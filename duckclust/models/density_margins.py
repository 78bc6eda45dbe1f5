"""How far the cluster shares of new rows from the fitted population can be from a density fit's own.

A fitted row adds to the density that admits it to a cluster, and a new row does not, so more new rows are noise.
"""

import numpy as np

from duckclust.algorithms.density.classifier import DbscanClassifier, HdbscanClassifier
from duckclust.algorithms.result import FitResult
from duckclust.distances.points import Points
from duckclust.runtime.arrays import Array, split_range
from duckclust.runtime.context import ExecutionContext

# Calibrated on generated blobs and five-point answers, of 2 to 20 columns.
_LOST_ROWS_PER_CLUSTER = 2.5
_LOST_BORDER_FRACTION = 0.4  # The border rows whose core row needs them to reach min_points.
_HOLDOUT_SIZE, _MIN_FOLD_COUNT = 2048, 16


def estimate_share_margins(points: Points, result: FitResult, context: ExecutionContext) -> Array:
    """Return `Model.share_margins`, with noise first."""
    labels, cluster_count, weights = result.output_labels, result.k + 1, points.weights / points.weights.sum()
    losses, changes = np.full(cluster_count, _LOST_ROWS_PER_CLUSTER / points.row_counts.sum()), np.zeros(cluster_count)
    if isinstance(result.density, DbscanClassifier):
        losses += _LOST_BORDER_FRACTION * np.bincount(labels, weights * ~result.density.core_mask, cluster_count)
    elif result.k:
        changes = _estimate_holdout_changes(points, result.density, context)
    margins = np.maximum([-changes, changes], 0.0)
    margins[0, 1:] += losses[1:]
    margins[1, 0] += losses[1:].sum()
    return margins


def _estimate_holdout_changes(points: Points, classifier: HdbscanClassifier, context: ExecutionContext) -> Array:
    """Return the change in each share, noise first, when rows are classified without themselves."""
    point_count, cluster_count = points.point_count, classifier.k + 1
    size = min(point_count, _HOLDOUT_SIZE)  # The first points are a random sample.

    def predict_fold(span: tuple[int, int]) -> Array:
        mask = np.zeros(point_count, bool)
        mask[slice(*span)] = True
        return classifier.predict_held_out(mask, context.cancellation.flag)

    fold_size = min(max(point_count // _MIN_FOLD_COUNT, 1), _HOLDOUT_SIZE // 2)
    labels = np.concatenate(context.map(predict_fold, split_range(size, fold_size)))
    # A point of several rows would still be there without one of them.
    weights = points.weights[:size] * (points.row_counts[:size] == 1) / points.weights[:size].sum()
    changes = np.bincount(labels, weights, cluster_count) - np.bincount(
        classifier.labels[:size], weights, cluster_count
    )
    return np.roll(changes, 1)
