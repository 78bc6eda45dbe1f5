"""Maps a metric name to its row embedding and its distance kernel."""

import numpy as np

from duckclust.distances import ranks
from duckclust.distances.catalog import METRICS
from duckclust.distances.codegen import POWER_INDEX, TABLE_OFFSET, TIE_TOLERANCE_INDEX, UNDEFINED_INDEX, compile_tile
from duckclust.distances.formulas import select_stable_formula
from duckclust.distances.tiles import DistanceKernel, compute_distances
from duckclust.runtime.arrays import Array
from duckclust.runtime.jit import inner_kernel, kernel, reduction_kernel

_COMPLETE_ROW_FORMULAS = {
    "mahalanobis": "euclidean",  # of whitened rows
    "cosine": "sphere",
    "correlation": "sphere",
    "spearman": "sphere",
    "abscorrelation": "abssphere",
}


def select_formula(metric: str, has_missing: bool) -> str:
    """Return the formula to apply to the output of `embed_rows`."""
    return metric if has_missing else _COMPLETE_ROW_FORMULAS.get(metric, metric)


def get_tie_tolerance(formula: str) -> float:
    """Return the absolute part of the tolerance within which two distances tie.

    The rounding error of 1 − r does not shrink with the distance, so a relative one is not enough.
    """
    return 1e-13 if formula in ("cosine", "correlation", "abscorrelation") else 0.0


def make_distance_kernel(formula: str, has_missing: bool, width: int, p: float = 2.0) -> DistanceKernel:
    """Undefined pairs have distance NaN until `set_undefined_distance` replaces it."""
    params = np.ones(TABLE_OFFSET + width)
    params[UNDEFINED_INDEX], params[POWER_INDEX] = np.nan, p
    params[TIE_TOLERANCE_INDEX] = get_tie_tolerance(formula)
    is_rank_based = formula in ("spearman", "kendall")
    tile = (
        ranks.compile_rank_tile(formula)
        if is_rank_based
        else compile_tile(select_stable_formula(formula, p), has_missing)
    )
    return DistanceKernel(tile.address, params)


def set_undefined_distance(distance_kernel: DistanceKernel, distance: float) -> DistanceKernel:
    params = distance_kernel.params.copy()
    params[UNDEFINED_INDEX] = distance
    return DistanceKernel(distance_kernel.address, params)


def compute_mean_distance(distance_kernel: DistanceKernel, rows: Array) -> float:
    """Return the mean distance over the defined pairs of `rows`, or 1 if there are none."""
    distances = compute_distances(distance_kernel, rows, rows)[np.tri(len(rows), k=-1, dtype=bool)]
    defined = distances[~np.isnan(distances)]
    return float(defined.mean()) if len(defined) else 1.0


def embed_rows(metric: str, rows: Array, has_missing: bool) -> Array:
    """Transform float64 rows[row, column] in place to the form that `select_formula` assumes."""
    traits = METRICS[metric]
    if traits.is_ranked:
        ranks_per_pair = has_missing or metric == "kendall"
        _rank_rows(rows, np.argsort(rows, axis=1), ranks_per_pair)
        if ranks_per_pair:
            return rows
    if traits.is_angular:
        normalize_rows(rows, traits.is_centered, True, 0, 1.0 / rows.shape[1])
    return rows


@reduction_kernel
def normalize_rows(rows: Array, center: bool, rescale: bool, ddof: int, variance: float) -> None:
    """In each of rows[row, column]: subtract the mean, and scale Σx² / (observed_count − ddof) to `variance`."""
    for row in rows:
        observed_count = 0
        for x in row:
            observed_count += x == x
        if center:
            # Subtract an observed value first, so that rows that differ by an integer become identical.
            first_observed = 0
            while first_observed < len(row) - 1 and np.isnan(row[first_observed]):
                first_observed += 1
            _subtract_scalar(row, row[first_observed])
            total = 0.0
            for x in row:
                total += x if x == x else 0.0
            _subtract_scalar(row, total / observed_count)
        if rescale:
            sum_of_squares = 0.0
            for x in row:
                sum_of_squares += x * x if x == x else 0.0
            factor = np.sqrt(variance * (observed_count - ddof) / sum_of_squares) if sum_of_squares > 0 else 0.0
            for j in range(len(row)):
                row[j] *= factor


@inner_kernel
def _subtract_scalar(row: Array, amount: float) -> None:
    for j in range(len(row)):
        row[j] -= amount


@kernel
def _rank_rows(rows: Array, orders: Array, dense: bool) -> None:
    """Replace rows[row, column] by dense ranks or mid-ranks, given the row-wise argsort `orders`. NaN is kept."""
    width = rows.shape[1]
    for i in range(len(rows)):
        row, order = rows[i], orders[i]
        start = dense_rank = 0
        while start < width and not np.isnan(row[order[start]]):
            stop = start + 1
            while stop < width and row[order[stop]] == row[order[start]]:
                stop += 1
            for j in order[start:stop]:
                row[j] = dense_rank if dense else (start + stop) / 2
            start, dense_rank = stop, dense_rank + 1
