"""Bayes' rule in logarithms, since the density of several hundred columns underflows."""

import numpy as np

from duckclust.algorithms.mixture.chunks import TILE_SIZE
from duckclust.runtime.arrays import Array
from duckclust.runtime.jit import kernel, reduction_kernel
from duckclust.simd.exponential import exp_lanes
from duckclust.simd.lanes import LANES
from duckclust.simd.registers import broadcast_scalar, load_lanes, max_lanes, store_lanes


@kernel
def normalize_densities(log_joint: Array, log_densities: Array) -> None:
    """Replace float64 log_joint[tile, component, lane] by posteriors, and fill log_densities[tile, start, lane]."""
    k, totals = log_joint.shape[1] // log_densities.shape[1], np.empty(TILE_SIZE)
    for tile in range(len(log_joint)):
        for start in range(log_densities.shape[1]):
            classes, out = log_joint[tile, start * k : (start + 1) * k], log_densities[tile, start]
            for lane in range(0, TILE_SIZE, LANES):
                maximum, total = broadcast_scalar(-np.inf), broadcast_scalar(0.0)
                for c in range(k):
                    maximum = max_lanes(load_lanes(classes[c], lane, 0.0), maximum)
                for c in range(k):
                    density = exp_lanes(load_lanes(classes[c], lane, 0.0) - maximum)
                    store_lanes(classes[c], lane, density)
                    total += density
                for c in range(k):
                    store_lanes(classes[c], lane, load_lanes(classes[c], lane, 0.0) / total)
                store_lanes(out, lane, maximum)
                store_lanes(totals, lane, total)
            for lane in range(TILE_SIZE):
                out[lane] += np.log(totals[lane])


@reduction_kernel
def weight_posteriors(
    weights: Array, posteriors: Array, log_densities: Array, sizes: Array, log_likelihoods: Array
) -> None:
    """Multiply posteriors[tile, component, lane] by weights[tile, lane], and add their sums to sizes[component].

    Also adds the weighted sums of log_densities[tile, start, lane] to log_likelihoods[start].
    """
    for tile in range(len(weights)):
        for c in range(len(sizes)):
            total = 0.0
            for lane in range(weights.shape[1]):
                posteriors[tile, c, lane] *= weights[tile, lane]
                total += posteriors[tile, c, lane]
            sizes[c] += total
        for start in range(len(log_likelihoods)):
            total = 0.0
            for lane in range(weights.shape[1]):
                total += weights[tile, lane] * log_densities[tile, start, lane]
            log_likelihoods[start] += total
