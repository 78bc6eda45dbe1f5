"""Merges the components of a mixture into clusters that are separated by a gap, or by a valley in the density.

Gaps are found in a shared-neighbor graph (Jarvis and Patrick 1973), which follows clusters of any shape. Valleys are
tested along a line (Hennig 2010), which has power where clusters touch.
"""

from collections.abc import Iterator
from functools import cache
from itertools import combinations, product

import numpy as np
lazy from scipy.sparse import csr_array
lazy from scipy.sparse.csgraph import connected_components
lazy from scipy.spatial import KDTree

from duckclust.runtime.arrays import Array
from duckclust.validation.coordinates import Coordinates

_NEIGHBOR_FACTOR = 3  # Times ln(row count), the order at which the graph of one cluster is connected.
_MIN_SHARED_FRACTION = 0.45  # Of two rows' neighbors. From 0.6, the graph of noise in five dimensions disconnects.
_MIN_COVERED_FRACTION = 0.8  # Of the rows, in regions. A more fragmented graph is ignored.
_BANDWIDTH = 0.08  # Of the kernel density estimate, as a fraction of the distance between two means.
# The depth of a valley, in standard errors, that separates two components. More components have more chance valleys,
# so it increases with the logarithm of their number.
_MIN_DEPTH, _DEPTH_SLOPE = 2.0, 0.3
# In many dimensions, some line shows a chance valley. Its depth is halved if more than this fraction of edges cross it.
_MAX_CROSSING_FRACTION = 0.1
_MIN_CORE_FRACTION, _MIN_CORE_SIZE = 0.3, 10  # Of a cluster's largest component, and in rows.
_MIN_CLUSTER_FRACTION = 0.01  # A smaller cluster counts as outliers.

type _Cluster = tuple[int, ...]  # component indices


def count_separated_clusters(coordinates: Coordinates, scores: Array, labels: Array, covariance: Array) -> int:
    """`labels` is each row's component, in a mixture of scores[row, axis] with one shared `covariance`."""
    regions = np.zeros(len(scores), np.int64)
    adjacency = np.ones((labels.max() + 1,) * 2)
    if not coordinates.has_mostly_scales:  # Normal scores have no gaps.
        neighbors = _find_neighbors(scores)
        regions = _label_regions(scores, neighbors)
        labels = np.unique(regions * len(adjacency) + labels, return_inverse=True)[1]
        adjacency = np.zeros((labels.max() + 1,) * 2)
        np.add.at(adjacency, (labels[:, None], labels[neighbors]), 1 / (neighbors.shape[1] - 1))
        adjacency += adjacency.T
    min_weight, cluster_count = _MIN_CLUSTER_FRACTION * coordinates.weights.sum(), 0
    for region in np.unique(regions):
        members = {c: np.flatnonzero(labels == c) for c in np.unique(labels[regions == region]).tolist()}
        cluster_weights = _merge_components(coordinates, scores, covariance, members, adjacency)
        cluster_count += sum(weight >= min_weight for weight in cluster_weights)
    return max(cluster_count, 1)


def _find_neighbors(scores: Array) -> Array:
    """Return int64[row, neighbor]: the indices of the nearest rows, including the row itself."""
    neighbor_count = min(len(scores), 1 + round(_NEIGHBOR_FACTOR * np.log(len(scores))))
    return KDTree(scores, leafsize=32).query(scores, neighbor_count)[1]


def _label_regions(scores: Array, neighbors: Array) -> Array:
    """Label the connected subgraphs of mutual, shared neighbors. A row of a small one gets the nearest large one's."""
    row_count, neighbor_count = neighbors.shape
    graph = csr_array((np.ones(neighbors.size), neighbors.ravel(), np.arange(row_count + 1) * neighbor_count))
    edges = graph * graph.T * (graph @ graph.T) >= _MIN_SHARED_FRACTION * neighbor_count
    regions = connected_components(edges, directed=False)[1]
    covered_mask = np.bincount(regions)[regions] >= max(neighbor_count, _MIN_CLUSTER_FRACTION * row_count)
    if covered_mask.mean() < _MIN_COVERED_FRACTION:
        return np.zeros(row_count, np.int64)
    regions[~covered_mask] = regions[covered_mask][KDTree(scores[covered_mask]).query(scores[~covered_mask])[1]]
    return regions


def _merge_components(
    coordinates: Coordinates, scores: Array, covariance: Array, members: dict[int, Array], adjacency: Array
) -> Iterator[float]:
    """Merge the pair with the shallowest valley until every pair is separated, and yield each cluster's weight.

    `members` has each component's row indices. adjacency[component, component] counts the graph's edges, in units of
    one row's neighbors.
    """
    values, weights, scale_mask = coordinates
    sizes = {c: float(weights[indices].sum()) for c, indices in members.items()}
    min_depth = _MIN_DEPTH + _DEPTH_SLOPE * np.log(len(members) / 2)

    @cache
    def compute_depth(first: _Cluster, second: _Cluster) -> float:
        crossing_count = adjacency[np.ix_(first, second)].sum()
        if crossing_count < 1 - 1e-9:
            return np.inf
        first_rows, second_rows = (np.concatenate([members[c] for c in cluster]) for cluster in (first, second))
        offset = np.subtract(*(np.average(values[rows], 0, weights[rows]) for rows in (first_rows, second_rows)))
        if (offset[scale_mask] ** 2).sum() > (offset[~scale_mask] ** 2).sum():
            return np.inf
        depth = _compute_valley_depth(scores, weights, first_rows, second_rows, covariance)
        return depth / 2 if crossing_count > _MAX_CROSSING_FRACTION * (len(first_rows) + len(second_rows)) else depth

    def list_cores(cluster: _Cluster) -> list[_Cluster]:
        min_size = max(_MIN_CORE_SIZE, _MIN_CORE_FRACTION * max(sizes[c] for c in cluster))
        return [(c,) for c in cluster if sizes[c] >= min_size]

    @cache
    def compute_min_depth(pair: tuple[_Cluster, _Cluster]) -> float:
        """The line between two parts of a curved cluster leaves it, so their large components are also compared."""
        return min(compute_depth(*sorted(parts)) for parts in (pair, *product(*map(list_cores, pair))))

    clusters: list[_Cluster] = [(c,) for c in members]
    while len(clusters) > 1:
        pair = min(combinations(clusters, 2), key=compute_min_depth)
        if compute_min_depth(pair) >= min_depth:
            break
        clusters = [cluster for cluster in clusters if cluster not in pair] + [pair[0] + pair[1]]
    return (sum(sizes[c] for c in cluster) for cluster in clusters)


def _compute_valley_depth(scores: Array, weights: Array, first: Array, second: Array, prior_covariance: Array) -> float:
    """The depth in standard errors of the deepest valley between two sets of rows, along Fisher's discriminant."""
    indices = np.concatenate([first, second])
    means = np.array([np.average(scores[members], 0, weights[members]) for members in (first, second)])
    residuals, offset = scores[indices] - means.repeat([len(first), len(second)], axis=0), means[1] - means[0]
    scatter = residuals.T * weights[indices] @ residuals + 2 * len(offset) * prior_covariance
    direction = np.linalg.solve(scatter, offset)
    positions = (scores[indices] - means[0]) @ direction / (offset @ direction)
    densities = weights[indices] @ np.exp(-0.5 * ((positions[:, None] - np.linspace(0, 1, 11)) / _BANDWIDTH) ** 2)
    # √2 × density has a Poisson count's variance, so its square root has variance 1/4, and a difference of two 1/2.
    roots = np.sqrt(np.sqrt(2) * densities)
    lower_peaks = np.minimum(np.maximum.accumulate(roots), np.maximum.accumulate(roots[::-1])[::-1])
    return float((lower_peaks - roots).max() * np.sqrt(2))
