"""Replace a cluster's rows that have the same missing columns by two, preserving mean squared distances.

The mean squared distance from any other row to such rows depends only on each column's mean and variance.
The two points mean ± standard deviation have the same moments.
"""

import numpy as np

from duckclust.algorithms.hierarchy.clusters import Clusters
from duckclust.distances.tiles import pack_panels, take_rows
from duckclust.runtime.arrays import Array
from duckclust.runtime.jit import kernel


def condense_clusters(clusters: Clusters) -> Clusters:
    missing_mask = np.packbits(np.isnan(clusters.rows), axis=1)
    order = np.lexsort((*missing_mask.T, clusters.labels))
    is_boundary = np.diff(clusters.labels) | np.diff(missing_mask.take(order, axis=0), axis=0).any(axis=1)
    boundaries = np.flatnonzero(np.r_[1, is_boundary, 1])  # of runs with equal label and missing mask
    labels = clusters.labels[boundaries[:-1]].repeat(np.minimum(np.diff(boundaries), 2))
    rows, fractions = np.zeros((len(labels), clusters.rows.shape[1])), np.empty(len(labels))
    _condense_runs(clusters, order, boundaries, rows, fractions)
    starts = np.searchsorted(labels, np.arange(len(clusters.starts)))
    return clusters._replace(rows=rows, panels=pack_panels(rows), fractions=fractions, labels=labels, starts=starts)


@kernel
def _condense_runs(clusters: Clusters, order: Array, boundaries: Array, rows: Array, fractions: Array) -> None:
    offset, width = 0, rows.shape[1]
    for run in range(len(boundaries) - 1):
        members = order[boundaries[run] : boundaries[run + 1]]
        if len(members) <= 2:
            take_rows(clusters.rows, members, rows[offset:])
            for i in members:
                fractions[offset], offset = clusters.fractions[i], offset + 1
            continue
        mean, variance, total = rows[offset], rows[offset + 1], 0.0
        for i in members:  # West's (1979) running update
            total += clusters.fractions[i]
            fraction = clusters.fractions[i] / total if total else 1.0
            for j in range(width):
                delta = clusters.rows[i, j] - mean[j]
                mean[j] += fraction * delta
                variance[j] = (1.0 - fraction) * (variance[j] + fraction * delta * delta)
        for j in range(width):
            deviation = np.sqrt(variance[j])
            mean[j], variance[j] = mean[j] + deviation, mean[j] - deviation
        fractions[offset], fractions[offset + 1], offset = total / 2, total / 2, offset + 2
