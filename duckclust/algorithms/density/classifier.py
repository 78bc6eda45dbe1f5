"""Assigns rows to density-based clusters by their nearest fitted point. Fits and stored models share it."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from duckclust.algorithms.neighbors.index import NeighborIndex, compute_heap_capacity
from duckclust.algorithms.neighbors.queries import Targets
from duckclust.algorithms.result import FitResult
from duckclust.distances.points import TIE_TOLERANCE, Points
from duckclust.runtime.arrays import Array, compute_sort_keys, split_range
from duckclust.runtime.context import ExecutionContext

_TASK_SIZE = 1024


def convert_radius(index: NeighborIndex, eps: float) -> tuple[float, float]:
    """Return, in the index's units, the largest distance that is within `eps` up to rounding error, and the next."""
    radius = min(index.convert_from_metric(eps * (1 + TIE_TOLERANCE)), 1e308)
    return radius, math.nextafter(radius, math.inf)


@dataclass(frozen=True)
class DensityClassifier(ABC):
    """Per-point arrays are in the order of the points that `index` was built from. The label k is noise."""

    index: NeighborIndex
    labels: Array  # int32[point]
    k: int

    @abstractmethod
    def predict_rows(self, rows: Array, cancel_flag: Array) -> FitResult:
        """`rows` is float64[row, column], after preprocessing."""

    def predict_points(self, points: Points, context: ExecutionContext) -> FitResult:
        return self.predict_in_parallel(points.load_rows(), context)

    def predict_in_parallel(self, rows: Array, context: ExecutionContext) -> FitResult:
        """`rows` must not be empty."""
        parts = context.map(
            lambda span: self.predict_rows(rows[slice(*span)], context.cancellation.flag),
            split_range(len(rows), _TASK_SIZE),
            "assigning rows",
        )
        columns = {
            name: np.concatenate([part.point_columns[name] for part in parts]) for name in parts[0].point_columns
        }
        return FitResult(self.k, np.concatenate([part.labels for part in parts]), point_columns=columns, has_noise=True)

    def _match_identical(self, rows: Array, nearest: Array, distances: Array) -> tuple[Array, Array]:
        """Return each row's target, given a search's `nearest` and `distances`, and whether the row is that target."""
        identical_mask = (nearest >= 0) & (distances == 0)
        if self.index.has_missing and len(self._sorted_keys[0]):
            # Distinct points can be at distance 0, and a point need not be from itself. An identical one goes first.
            keys, (sorted_keys, point_ids) = compute_sort_keys(rows), self._sorted_keys
            positions = sorted_keys.searchsorted(keys).clip(max=len(point_ids) - 1)
            identical_mask = sorted_keys[positions] == keys
            nearest = np.where(identical_mask, point_ids[positions], nearest)
        return nearest, identical_mask

    @property
    def _target_mask(self) -> Array:
        """bool[point]: the points that a row can join."""
        return np.ones(len(self.labels), bool)

    @cached_property
    def _targets(self) -> Targets:
        return self.index.select_targets(self._target_mask[self.index.point_ids])

    @cached_property
    def _sorted_keys(self) -> tuple[Array, Array]:
        """The targets' sort keys, ascending, and their points."""
        mask = self._target_mask[self.index.point_ids]
        keys = compute_sort_keys(self.index.rows[mask])
        order = np.lexsort([self.index.point_ids[mask], keys])
        return keys[order], self.index.point_ids[mask][order]


@dataclass(frozen=True)
class DbscanClassifier(DensityClassifier):
    """A row joins its nearest core point within `eps`. Only the core points' labels are read."""

    core_mask: Array  # bool[point]
    eps: float

    def predict_rows(self, rows: Array, cancel_flag: Array) -> FitResult:
        limit = convert_radius(self.index, self.eps)[1]
        nearest, distances, _ = self.index.find_nearest(self._targets, rows, limit, cancel_flag)
        nearest, identical_mask = self._match_identical(rows, nearest, distances)
        labels = np.where(nearest >= 0, self.labels[nearest], self.k).astype(np.int32)
        columns = {"cluster_core": 1.0 * identical_mask}
        return FitResult(self.k, labels, point_columns=columns, has_noise=True)

    @property
    def _target_mask(self) -> Array:
        return self.core_mask


@dataclass(frozen=True)
class HdbscanClassifier(DensityClassifier):
    """A row leaves the tree with its nearest point, or earlier if their distance or its own core distance is larger."""

    point_level: Array  # float64[point]: where it leaves the tree
    peak_level: Array  # float64[point]: the lowest level in the subtree that it leaves
    birth_level: Array  # float64[cluster]
    death_level: Array  # float64[cluster]
    core_weights: Array  # float64[point]: each one's fraction of what a new row needs within its core distance

    def predict_rows(self, rows: Array, cancel_flag: Array) -> FitResult:
        nearest, distances, levels = self._find_levels(self._targets, rows, cancel_flag)
        nearest, identical_mask = self._match_identical(rows, nearest, distances)
        return self.score_rows(nearest, np.where(identical_mask, 0.0, levels))

    def predict_held_out(self, mask: Array, cancel_flag: Array) -> Array:
        """Return the labels that the points in `mask` bool[point] would get as new rows, from the other points."""
        index_mask = mask[self.index.point_ids]
        targets = self.index.select_targets(~index_mask)
        nearest, _, levels = self._find_levels(targets, self.index.rows[index_mask], cancel_flag)
        labels = self.score_rows(nearest, levels).labels
        return labels[self.index.point_ids[index_mask].argsort()]

    def score_rows(self, nearest: Array, join_levels: Array) -> FitResult:
        """Score rows that reach the points `nearest` at `join_levels`."""
        labels, levels = self.labels[nearest], np.maximum(self.point_level[nearest], join_levels)
        labels[join_levels >= np.append(self.birth_level, np.inf)[labels]] = self.k
        columns = {
            "cluster_probability": np.minimum(np.append(self.death_level, 0.0)[labels] / levels, 1.0),
            "cluster_outlier": 1 - self.peak_level[nearest] / levels,
        }
        return FitResult(self.k, labels, point_columns=columns, has_noise=True)

    def _find_levels(self, targets: Targets, rows: Array, cancel_flag: Array) -> tuple[Array, Array, Array]:
        """Return each row's nearest target, their distance, and the row's core distance, which is no smaller."""
        weights, heap_capacity = self._search_weights
        targets = targets._replace(weights=weights)
        nearest, distances, levels = self.index.find_nearest(targets, rows, np.inf, cancel_flag, heap_capacity)
        return nearest, distances, self.index.convert_to_metric(levels)

    @cached_property
    def _search_weights(self) -> tuple[Array, int]:
        return self.core_weights[self.index.point_ids], compute_heap_capacity(self.core_weights, 1.0)
