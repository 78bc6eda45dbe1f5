"""Centers for the clusters of methods that compute none."""

from dataclasses import replace

import numpy as np

from duckclust.algorithms.medoids.candidates import select_most_observed
from duckclust.algorithms.result import FitResult
from duckclust.distances.matrix_operator import DistanceMatrix
from duckclust.distances.points import Points
from duckclust.runtime.context import ExecutionContext
from duckclust.stats.cluster_sums import compute_cluster_sums, compute_grand_mean, compute_means

_MAX_MEMBERS = 4000  # Per cluster, in the medoid search.


def add_centers(points: Points, partition: FitResult, context: ExecutionContext) -> FitResult:
    """Add means for Euclidean distances, and medoids for any other metric."""
    if partition.centers is not None:
        return partition
    if points.formula in ("euclidean", "sqeuclidean"):
        sums = compute_cluster_sums(points, partition.labels, partition.k, context)
        return replace(partition, centers=compute_means(sums, compute_grand_mean(points, context)))

    def find_medoid(c: int) -> int:
        members = np.flatnonzero(partition.labels == c)[:_MAX_MEMBERS]
        cluster = points.take_rows(members)
        packed = cluster.pack_rows(context)
        cost = DistanceMatrix(packed, context) @ packed.weights[:, None]
        if points.has_missing:
            cost[~select_most_observed(cluster, np.zeros(cluster.point_count, np.int32), context)] = np.inf
        return int(members[cost.argmin()])

    medoids = np.array([find_medoid(c) for c in range(partition.k)])
    return replace(partition, centers=points.load_coordinates(medoids), medoids=medoids)
