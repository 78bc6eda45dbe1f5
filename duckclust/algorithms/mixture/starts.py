"""Initial partitions of a sample, and the parameters that they imply.

k-means alone misses parallel elongated clusters, because it cuts across their long axis. Most starts therefore
partition whitened rows, in which no direction dominates.
"""

from functools import reduce

import numpy as np

from duckclust.algorithms.kmeans.driver import fit_kmeans
from duckclust.algorithms.mixture.chunks import TILE_SIZE, pack_tiles, unpack_tiles
from duckclust.algorithms.mixture.emission import Parameters
from duckclust.algorithms.mixture.model import MixtureModel, Statistics
from duckclust.algorithms.mixture.rows import EncodedRows
from duckclust.algorithms.seeding import select_seeds
from duckclust.distances.blocks import Block
from duckclust.distances.metrics import make_distance_kernel
from duckclust.distances.points import PackedPoints, Points
from duckclust.runtime.arrays import Array
from duckclust.runtime.errors import TooFewRowsError

_INITIAL_SHRINKAGE = 0.2  # EM cannot leave a probability or a variance of 0, which a hard partition can give.


class PartitionGenerator:
    """Each partition is int64[point] of class indices."""

    def __init__(self, model: MixtureModel, rows: EncodedRows, rng: np.random.Generator) -> None:
        self._model, self._rows, self._rng = model, rows, rng
        self._weights = rows.points.weights
        self._features = _build_features(rows)

    def generate_partitions(self, count: int) -> Array:
        """Return [start, point]. The first is a k-means solution; the others cycle through four kinds."""
        k, features, rng = self._model.k, self._features, self._rng
        if k == 1:
            return np.zeros((1, len(features)), np.int64)
        partitions = [self._run_kmeans(features)]
        whitened = _whiten_features(features) if count > 1 and self._model.is_correlated else features
        for index in range(1, count):
            self._rows.context.cancellation.raise_if_cancelled()
            match index % 4:
                case 1:
                    partitions.append(self._assign_to_seeds(features))
                case 2:
                    partitions.append(self._assign_to_seeds(whitened))
                case 3 if self._model.layout.dimension_count:  # Slices along the axis of one column.
                    partitions.append(self._assign_to_seeds(whitened[:, [rng.integers(whitened.shape[1])]]))
                case _:
                    partitions.append(rng.permutation(len(features)) % k)
        return np.array(partitions)

    def perturb_solution(self, parameters: Parameters, count: int) -> Array:
        """Return [start, point]: each removes one class of a solution and splits another (Ueda and others 2000)."""
        model, rng, tables = self._model, self._rng, self._model.build_tables(parameters)
        log_joint = np.concatenate(
            [
                unpack_tiles(model.compute_log_joint(tables, chunk), chunk.point_count)
                for chunk in self._rows.iterate_chunks()
            ]
        )
        best, runner_up = np.argsort(-log_joint, axis=1, kind="stable")[:, :2].T
        margins = np.diff(np.sort(log_joint, axis=1)[:, -2:])[:, 0]
        # Prefer to remove the classes whose points lose the least by moving to their second class.
        removal_order = np.bincount(best, self._weights * margins, model.k).argsort(kind="stable")
        partitions, split_order = [], rng.permutation(model.k)
        for index in range(count):
            removed = removal_order[int(model.k * rng.random() ** 2)]
            labels = np.where(best == removed, runner_up, best)
            # Every class is split in turn, since a small one is as likely as a large one to hold two clusters.
            candidates = split_order[np.bincount(labels, minlength=model.k)[split_order] > 0]
            members = np.flatnonzero(labels == candidates[index % len(candidates)])
            centered = self._features[members] - self._features[members].mean(axis=0)
            direction = centered[rng.integers(len(members))]
            for _ in range(rng.integers(1, 5)):  # Power iterations towards the class's principal axis.
                direction = (centered @ direction) @ centered / len(members)
            labels[members[centered @ direction > 0]] = removed
            partitions.append(labels)
        return np.array(partitions)

    def _run_kmeans(self, features: Array) -> Array:
        block = Block.from_values(features, self._weights, self._rows.points.row_counts)
        distance_kernel = make_distance_kernel("euclidean", False, features.shape[1])
        points = Points([block], distance_kernel, "euclidean", "euclidean", False)
        try:
            result = fit_kmeans(
                points, self._model.k, self._rows.context, seed=int(self._rng.integers(1 << 31)), nstart=2
            )
        except TooFewRowsError:  # Distinct rows can be equal once their missing values are filled.
            return self._assign_to_seeds(features)
        return result.labels.astype(np.int64)

    def _assign_to_seeds(self, features: Array) -> Array:
        """Label each point by the nearest k-means++ seed."""
        features = np.ascontiguousarray(features)
        distance_kernel = make_distance_kernel("euclidean", False, features.shape[1])
        packed = PackedPoints.from_rows(distance_kernel, features, self._weights)
        seeds = features[select_seeds(packed, self._model.k, self._rng, self._rows.context)[0]]
        return (features @ seeds.T - 0.5 * (seeds**2).sum(axis=1)).argmax(axis=1)


def estimate_parameters(model: MixtureModel, rows: EncodedRows, partitions: Array) -> Parameters:
    """Run an M-step on each of partitions[start, point]."""
    neutral = model.make_neutral_parameters(len(partitions))
    tables, statistics, offset = model.build_tables(neutral), [], 0
    for chunk in rows.iterate_chunks():
        labels = partitions[:, None, offset : offset + chunk.point_count]
        posteriors = pack_tiles((labels == np.arange(model.k)[:, None]).reshape(-1, chunk.point_count))
        log_densities = np.zeros((len(posteriors), len(partitions), TILE_SIZE))
        statistics.append(model.accumulate_statistics(tables, chunk, posteriors, log_densities))
        offset += chunk.point_count
    parameters = model.update_parameters(neutral, reduce(Statistics.merge_with, statistics))
    return shrink_classes(parameters, _INITIAL_SHRINKAGE)


def shrink_classes(parameters: Parameters, fraction: float) -> Parameters:
    """Move each class's covariance and probabilities by `fraction` towards their mean over the classes."""
    covariances, probabilities = (
        (1 - fraction) * values + fraction * parameters.average_classes(values)
        for values in (parameters.covariances, parameters.probabilities)
    )
    return parameters._replace(covariances=covariances, probabilities=probabilities)


def _build_features(rows: EncodedRows) -> Array:
    """Return float64[point, column] of z-scores, with 0 if missing. An item's levels are scored by their rank."""
    layout, parts = rows.layout, []
    level_counts = layout.level_counts
    ranks = np.arange(len(layout.levels)) - layout.level_offsets[:-1].repeat(level_counts)
    level_scores = (ranks - (level_counts.repeat(level_counts) - 1) / 2) / np.sqrt((level_counts**2 - 1) / 12).repeat(
        level_counts
    )
    for chunk in rows.iterate_chunks():
        scores = np.nan_to_num(unpack_tiles(chunk.scores, chunk.point_count))
        parts.append(np.hstack([scores, np.append(level_scores, 0.0)[chunk.codes]]))
    return np.ascontiguousarray(np.concatenate(parts))


def _whiten_features(features: Array) -> Array:
    """Symmetric whitening, under which each coordinate stays closest to its column."""
    centered = features - features.mean(axis=0)
    variances, axes = np.linalg.eigh(centered.T @ centered / len(centered))
    return centered @ ((axes / np.sqrt(np.maximum(variances, 1e-8))) @ axes.T)
