"""Naive reference implementations, used as test oracles."""

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.stats import multivariate_normal


def compute_distances(rows, power=2):
    """As R's dist: over the columns that both rows have, scaled up to all columns."""
    is_observed = ~np.isnan(rows) * 1.0
    sums = np.zeros((len(rows), len(rows)))
    for index, row in enumerate(rows):
        sums[index, index:] = sums[index:, index] = np.nansum(np.abs(rows[index:] - row) ** power, axis=1)
    return (sums / (is_observed @ is_observed.T) * rows.shape[1]) ** (1 / power)


def compute_centers(rows, labels, weights=None):
    weights = np.ones(len(rows)) if weights is None else weights
    masked = np.ma.masked_invalid(rows)
    return np.array(
        [np.ma.average(masked[labels == c], axis=0, weights=weights[labels == c]) for c in np.unique(labels)]
    )


def compute_silhouette(matrix, labels, weights=None):
    weights = np.ones(len(labels)) if weights is None else weights
    cluster_ids = np.unique(labels)
    means = np.stack([np.average(matrix[:, labels == c], axis=1, weights=weights[labels == c]) for c in cluster_ids], 1)
    cluster_indices = np.searchsorted(cluster_ids, labels)
    cluster_sizes = np.array([np.count_nonzero(weights[labels == c]) for c in cluster_ids])[cluster_indices]
    a = means[np.arange(len(labels)), cluster_indices] * cluster_sizes / np.maximum(cluster_sizes - 1, 1)
    means[np.arange(len(labels)), cluster_indices] = np.inf
    b = means.min(axis=1)
    return np.where(cluster_sizes > 1, (b - a) / np.maximum(np.maximum(a, b), 1e-300), 0.0)


def compute_best_swap_cost(matrix, medoids, weights=None):
    """Return the lowest cost after one medoid swap."""
    weights = np.ones(len(matrix)) if weights is None else weights
    costs = []
    for removed_index in range(len(medoids)):
        nearest_remaining = matrix[np.delete(medoids, removed_index)].min(axis=0, initial=np.inf)
        costs.append((np.minimum(matrix, nearest_remaining) @ weights).min())
    return min(costs)


def compute_diana_heights(matrix):
    """Return the heights of all splits, in ascending order."""
    heights, clusters = [], [np.arange(len(matrix))]
    while clusters:
        members = clusters.pop()
        if len(members) > 1:
            submatrix, splinter_mask = matrix[np.ix_(members, members)], np.zeros(len(members), bool)
            heights.append(submatrix.max())
            splinter_mask[submatrix.sum(axis=1).argmax()] = True
            while (~splinter_mask).sum() > 1:
                gain = (
                    submatrix @ ~splinter_mask / ((~splinter_mask).sum() - 1)
                    - submatrix @ splinter_mask / splinter_mask.sum()
                )
                gain[splinter_mask] = -np.inf
                if gain.max() <= 0:
                    break
                splinter_mask[gain.argmax()] = True
            clusters += [members[splinter_mask], members[~splinter_mask]]
    return np.sort(heights)


def compute_dbscan(matrix, eps, min_points, weights):
    """Return the core mask, and [row, row]: whether the second is a core row of a cluster that the first may join."""
    is_near = matrix <= eps * (1 + 1e-9)
    core_mask = is_near @ weights >= min_points - 1e-9
    components = connected_components(is_near & core_mask & core_mask[:, None])[1]
    core_distances = np.where(is_near & core_mask, matrix, np.inf)
    is_nearest = is_near & core_mask & (core_distances <= core_distances.min(axis=1, keepdims=True) * (1 + 1e-9))
    return core_mask, is_nearest @ (components[:, None] == components)


def compute_hdbscan(matrix, min_size, min_points):
    """Return the labels, with 0 for noise, and the GLOSH scores. All edges of the highest level are removed at once."""
    core_distances = np.sort(matrix, axis=1)[:, min_points - 1]
    levels = np.maximum(matrix, np.maximum.outer(core_distances, core_distances))
    np.fill_diagonal(levels, 0.0)
    for row in range(len(levels)):  # The level at which each pair is connected by some path.
        levels = np.minimum(levels, np.maximum.outer(levels[:, row], levels[row]))
    resolution = min(levels[levels > 0].min(), core_distances[core_distances > 0].min(initial=np.inf))
    exit_density, outlier_scores = np.zeros(len(matrix)), np.zeros(len(matrix))

    def select_clusters(members, birth_density):
        """Return the best total stability, and its clusters."""
        parts = [members]
        while len(parts) == 1:
            [remaining] = parts
            level = levels[np.ix_(remaining, remaining)].max()
            components = connected_components(levels[np.ix_(remaining, remaining)] < level * (1 - 1e-12))[1]
            parts = [remaining[components == c] for c in np.flatnonzero(np.bincount(components) >= min_size)]
            exit_density[remaining] = density = 1 / max(level, resolution)
        stability = (exit_density[members] - birth_density).sum()
        results = [select_clusters(part, density) for part in parts]
        own_members = np.setdiff1d(members, np.concatenate([[], *parts]))
        outlier_scores[own_members] = 1 - exit_density[own_members] / exit_density[members].max()
        child_stability = sum(value for value, _ in results)
        if birth_density and stability >= child_stability * (1 - 1e-9):
            return stability, [members]
        return child_stability, [cluster for _, clusters in results for cluster in clusters]

    labels = np.zeros(len(matrix), int)
    for number, cluster in enumerate(select_clusters(np.arange(len(matrix)), 0.0)[1], 1):
        labels[cluster] = number
    return labels, outlier_scores


def compute_discriminant_posteriors(rows, labels):
    """Return [row, class] under normal classes with one pooled covariance. `labels` count from 0."""
    centers = compute_centers(rows, labels)
    covariance = np.cov((rows - centers[labels]).T, ddof=len(centers))
    densities = np.transpose([multivariate_normal(center, covariance).pdf(rows) for center in centers])
    densities *= np.bincount(labels)
    return densities / densities.sum(axis=1, keepdims=True)
