"""The parametric bootstrap likelihood-ratio test of k − 1 against k classes (McLachlan 1987)."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from duckclust.algorithms.result import FitResult
from duckclust.distances.blocks import Block
from duckclust.distances.points import Points, split_blocks
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import ClusterError

_MAX_ROWS = 100_000  # Each replicate holds as many rows as the table, and is fitted twice.


def compute_bootstrap_p_value(
    points: Points,
    null_fit: FitResult,
    alternative_fit: FitResult,
    refit: Callable[[Points, list[int]], dict[int, FitResult]],
    replicate_count: int,
    seed: int,
    context: ExecutionContext,
) -> float:
    """Replicates are drawn from `null_fit`, with the weights and missing values of `points`."""
    if (row_count := int(points.row_counts.sum())) > _MAX_ROWS:
        raise ClusterError(f"blrt takes at most {_MAX_ROWS:,} rows, got {row_count:,}. Pass a sample, or use bic.")
    missing_mask = np.isnan(points.pack_rows(context).rows).repeat(points.row_counts, axis=0)
    weights = np.repeat(points.weights / points.row_counts, points.row_counts)

    def simulate_gain(replicate: int) -> float:
        rows = null_fit.mixture.draw_rows(row_count, np.random.default_rng([seed, 5, null_fit.k, replicate]))
        rows[missing_mask] = np.nan
        fits = refit(_merge_duplicates(points, rows, weights), [null_fit.k, alternative_fit.k])
        # A fit with an empty class is omitted. Its likelihood is that of fewer classes.
        return fits[null_fit.k].objective - fits[alternative_fit.k].objective if len(fits) == 2 else 0.0

    gains = np.array(context.map(simulate_gain, range(replicate_count), "bootstrap replicates"))
    return (1 + int((gains >= null_fit.objective - alternative_fit.objective).sum())) / (1 + replicate_count)


def _merge_duplicates(points: Points, rows: Array, weights: Array) -> Points:
    """Return the distinct raw `rows` in order of first occurrence, with the scaling and metric of `points`."""
    keys = rows.view(f"V{rows.itemsize * rows.shape[1]}").ravel()
    _, first_indices, inverse, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    order, template = first_indices.argsort(), points.blocks[0]
    block = Block(
        rows[first_indices[order]], template.shift, template.factor, np.bincount(inverse, weights)[order], counts[order]
    )
    return replace(points, blocks=split_blocks([block]))
