"""A sample of rows as complete, continuous, standardized coordinates, for any metric and column types."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy.special import ndtri

from duckclust.algorithms.mds.classical import embed_distance_matrix
from duckclust.distances.catalog import METRICS
from duckclust.distances.metrics import embed_rows
from duckclust.distances.points import PackedPoints, Points
from duckclust.distances.tiles import compute_distances
from duckclust.runtime.arrays import Array, split_range
from duckclust.runtime.context import ExecutionContext
from duckclust.validation.variables import Variable, collapse_indicators

_MAX_ROWS, _MAX_EMBEDDED_ROWS, _EMBEDDED_DIMENSIONS = 3000, 800, 10
_MAX_SCALE_LEVELS = 12  # Those of 0 to 10, and an imputed mean.
_RECIPROCAL_AVERAGING_STEPS = 20
_MAX_DONORS, _IMPUTATION_BATCH_SIZE = 1000, 512


class Coordinates(NamedTuple):
    values: Array  # float64[row, column]: z-scores. Constant columns are omitted.
    weights: Array  # float64[row]. They sum to Kish's effective sample size.
    scale_mask: Array  # bool[column]: the short scales, which are exactly normal

    @property
    def has_mostly_scales(self) -> bool:
        return bool(self.scale_mask.mean() > 0.5)


def sample_coordinates(
    points: Points, variables: Sequence[Variable], rng: np.random.Generator, context: ExecutionContext
) -> Coordinates:
    needs_embedding = points.formula not in ("euclidean", "sphere") and (
        points.metric == "precomputed" or METRICS[points.metric].is_angular
    )
    indices, inverse = np.unique(
        _sample_source_rows(points, _MAX_EMBEDDED_ROWS if needs_embedding else _MAX_ROWS), return_inverse=True
    )
    sample = points.take_rows(indices)
    packed, weights = sample.pack_rows(context), (sample.weights / sample.row_counts)[inverse]
    weights /= weights.max()
    weights *= weights.sum() / (weights @ weights)
    rows = _embed_points(packed, points.metric) if needs_embedding else _impute_from_neighbors(packed)
    if points.formula == "euclidean" and METRICS[points.metric].is_ranked:  # Values that replace their ranks.
        embed_rows("correlation", rows, False)
    values, scale_mask = rows[inverse], np.zeros(rows.shape[1], bool)
    if not needs_embedding and points.metric != "mahalanobis" and any(variable.is_nominal for variable in variables):
        # The indicators of one question exclude each other, so each of its levels would look like a cluster.
        values = collapse_indicators(values, variables)
        scale_mask = np.array([variable.is_nominal for variable in variables])
        _quantify_levels(values, weights, np.flatnonzero(scale_mask), rng)
    varying_mask = np.ptp(values, axis=0) > 1e-9 * np.abs(values).max(axis=0)
    values, scale_mask = values[:, varying_mask], scale_mask[varying_mask]
    for j, column in enumerate(values.T):
        levels = np.unique(column)
        scale_mask[j] |= len(levels) <= min(_MAX_SCALE_LEVELS, len(column) // 3)
        if scale_mask[j]:
            column[:] = _draw_normal_scores(column, weights, rng)
        else:  # Undo any rounding, whose lattice would look like valleys.
            column[:] = (column - levels[0]) / np.ptp(levels)
            column += np.quantile(np.diff(levels), 0.25) / np.ptp(levels) * rng.uniform(-0.5, 0.5, len(column))
    values -= weights @ values / weights.sum()
    return Coordinates(values / np.sqrt(weights @ values**2 / weights.sum()), weights, scale_mask)


def _sample_source_rows(points: Points, max_count: int) -> Array:
    """Return the point index of each row of a systematic sample. It is random, since points are in hash order."""
    row_count = sum(int(block.row_counts.sum()) for block in points.blocks)
    count = min(row_count, max_count)
    offsets, parts = np.arange(count) * row_count // count, []
    for block, block_slice in points.block_slices:
        block_row_count = block.row_counts.sum()
        block_offsets = offsets[(offsets >= 0) & (offsets < block_row_count)]
        parts.append(block_slice.start + block.row_counts.cumsum().searchsorted(block_offsets, "right"))
        offsets = offsets - block_row_count
    return np.concatenate(parts)


def _embed_points(packed: PackedPoints, metric: str) -> Array:
    distances = compute_distances(packed.distance_kernel, packed.rows, packed.rows)
    if METRICS[metric].is_angular:  # 1 − correlation is a squared Euclidean distance.
        distances = np.sqrt(np.maximum(distances, 0.0))
    return embed_distance_matrix(distances, packed.weights, _EMBEDDED_DIMENSIONS)


def _impute_from_neighbors(packed: PackedPoints) -> Array:
    """Copy each missing value from the nearest row that has one. A mean would form a cluster of its own."""
    rows, missing_mask = packed.rows.copy(), np.isnan(packed.rows)
    incomplete_indices = np.flatnonzero(missing_mask.any(axis=1))
    donors = packed.rows[:: -(-len(rows) // _MAX_DONORS)]
    for start, stop in split_range(len(incomplete_indices), _IMPUTATION_BATCH_SIZE):
        indices = incomplete_indices[start:stop]
        distances = compute_distances(packed.distance_kernel, packed.rows[indices], donors)
        for j, donor_values in enumerate(donors.T):
            recipient_mask = missing_mask[indices, j]
            nearest = np.where(np.isnan(donor_values), np.inf, distances[recipient_mask]).argmin(axis=1)
            rows[indices[recipient_mask], j] = donor_values[nearest]
    return np.where(np.isnan(rows).any(axis=0), 0.0, rows)  # A column that no donor has becomes constant.


def _quantify_levels(values: Array, weights: Array, nominal_columns: Array, rng: np.random.Generator) -> None:
    """Replace nominal codes by their level's mean on the first axis of a multiple correspondence analysis."""
    codes = [np.unique(values[:, j], return_inverse=True)[1] for j in nominal_columns]
    row_scores = rng.standard_normal(len(values))
    for _ in range(_RECIPROCAL_AVERAGING_STEPS):
        row_scores -= np.average(row_scores, weights=weights)
        row_scores /= np.abs(row_scores).max() or 1.0
        columns = [(np.bincount(code, weights * row_scores) / np.bincount(code, weights))[code] for code in codes]
        row_scores = np.sum(columns, axis=0)
    values[:, nominal_columns] = np.transpose(columns)


def _draw_normal_scores(column: Array, weights: Array, rng: np.random.Generator) -> Array:
    """The normal quantiles of the ranks, with ties in random order (Rüschendorf's distributional transform)."""
    order, scores = np.lexsort((rng.random(len(column)), column)), np.empty(len(column))
    fractions = (weights[order].cumsum() - weights[order] / 2) / weights.sum()
    scores[order] = ndtri(fractions.clip(1e-9, 1 - 1e-9))
    return scores
