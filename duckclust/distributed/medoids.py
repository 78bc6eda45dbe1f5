"""CLARA over all partitions: it runs on a sample, and then each medoid can move to any row of its cluster.

A round takes two passes. The first finds each cluster's rows that are nearest to its medoid, mean and median, where
its best medoid is likely to be. The second sums each such candidate's distances to all the cluster's rows.
"""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from duckclust.algorithms.medoids.clara import fit_clara
from duckclust.distances.points import Points, split_blocks
from duckclust.distances.tiles import compute_distances
from duckclust.distributed.centers import SEARCH_COUNT, compute_costs
from duckclust.distributed.dataset import DistributedDataset
from duckclust.distributed.samples import draw_start_sample
from duckclust.distributed.space import BlockPair, PointSpace
from duckclust.models.model import make_block
from duckclust.runtime.arrays import Array, compute_sort_keys, split_range
from duckclust.runtime.backend import add_results
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import TooFewRowsError
from duckclust.stats.cluster_sums import compute_cluster_sums, compute_means
from duckclust.stats.medians import compute_medians

_CANDIDATES_PER_ANCHOR, _MAX_ROUNDS, _BATCH_ROWS = 12, 20, 4096
_POOL_SIZE_FACTOR = 4  # The sample is then as large as the pool of candidates of a local fit.
_TOLERANCE = 1e-4  # The fraction of the objective that a round must gain for another to follow.


class _Candidates(NamedTuple):
    """The rows nearest to each anchor of each cluster."""

    anchor_indices: Array  # int64[row]: cluster × anchors per cluster + anchor
    distances: Array
    raw_rows: Array  # float64[row, feature]


def find_medoids(
    dataset: DistributedDataset, k: int, context: ExecutionContext, *, seed: int, samples: int, sample_size: int | None
) -> tuple[Array, Array]:
    """Return the medoids as float64[cluster, column], before and after preprocessing."""
    space = dataset.space
    sample = draw_start_sample(
        dataset.pairs, space, dataset.totals.weighted_count, k, seed, context, size_factor=_POOL_SIZE_FACTOR
    )
    points = space.make_points(split_blocks([sample.prepared]))
    if k > points.point_count:
        raise TooFewRowsError(k, points.point_count)

    def prepare_rows(rows: Array) -> Array:
        return space.preprocessor.apply(make_block(rows))[0].load_coordinates()

    def search_sample(search_seed: int) -> Array:
        result = fit_clara(points, k, context, seed=search_seed, samples=samples, sample_size=sample_size)
        assert result.medoids is not None
        return sample.raw.take_rows(result.medoids).load_coordinates()

    finalists = [search_sample(seed + index) for index in range(SEARCH_COUNT)]
    raw_medoids = finalists[int(compute_costs(dataset, space, list(map(prepare_rows, finalists))).argmin())]
    for round_index in range(_MAX_ROUNDS):
        medoids, stage = prepare_rows(raw_medoids), f"medoid round {round_index + 1}"
        task = partial(_find_candidates, space, _compute_anchors(space, points, medoids, context))
        nearest = dataset.pairs.map_reduce(task, _merge_candidates, stage)
        clusters = nearest.anchor_indices // _count_anchors(space)
        candidates = [np.vstack([raw_medoids[c], np.unique(nearest.raw_rows[clusters == c], axis=0)]) for c in range(k)]
        sum_distances = partial(_sum_distances, space, list(map(prepare_rows, candidates)))
        offsets = np.cumsum([len(rows) for rows in candidates])[:-1]
        costs = np.split(dataset.pairs.map_reduce(sum_distances, add_results, stage), offsets)
        raw_medoids = np.array([rows[cost.argmin()] for rows, cost in zip(candidates, costs, strict=True)])
        if sum(cost.min() for cost in costs) >= (1 - _TOLERANCE) * sum(cost[0] for cost in costs):
            break
    return raw_medoids, prepare_rows(raw_medoids)


def assign_to_nearest_medoid(points: Points, medoids: Array, context: ExecutionContext) -> tuple[Array, Array]:
    """With missing values, two medoids can be at distance 0, and each must still be in its own cluster."""
    assign = points.find_identical_or_nearest if points.has_missing else points.find_nearest
    return assign(medoids, context)


def _count_anchors(space: PointSpace) -> int:
    return 1 if space.preprocessor.options.metric_traits.is_angular and space.formula != "sphere" else 3


def _compute_anchors(space: PointSpace, sample: Points, medoids: Array, context: ExecutionContext) -> Array:
    """Return float64[cluster, anchor, column]. The first anchor is the medoid."""
    if _count_anchors(space) == 1:
        return medoids[:, None].copy()
    labels, k = assign_to_nearest_medoid(sample, medoids, context)[0], len(medoids)
    means = compute_means(compute_cluster_sums(sample, labels, k, context), np.nan)
    return np.stack([medoids, means, compute_medians(sample.blocks, labels, k, context)], axis=1)


def _list_members(points: Points, medoids: Array, context: ExecutionContext) -> list[Array]:
    labels, _ = assign_to_nearest_medoid(points, medoids, context)
    return np.split(labels.argsort(kind="stable"), np.bincount(labels, minlength=len(medoids)).cumsum()[:-1])


def _find_candidates(space: PointSpace, anchors: Array, pair: BlockPair, context: ExecutionContext) -> _Candidates:
    """A row with more missing values than its medoid is no candidate: see `algorithms.medoids.candidates`."""
    points, parts = space.make_points([pair.prepared]), []
    for cluster, members in enumerate(_list_members(points, anchors[:, 0].copy(), context)):
        rows = pair.prepared.take_rows(members).load_coordinates()
        if points.has_missing:
            keep_mask = np.isnan(rows).sum(axis=1) <= np.isnan(anchors[cluster, 0]).sum()
            members, rows = members[keep_mask], rows[keep_mask]
        if not len(members):
            continue
        for anchor, distances in enumerate(compute_distances(points.distance_kernel, anchors[cluster], rows)):
            nearest = _find_smallest_distinct(distances)
            raw_rows = pair.raw.take_rows(members[nearest]).load_coordinates()
            parts.append((np.full(len(nearest), cluster * anchors.shape[1] + anchor), distances[nearest], raw_rows))
    empty = np.empty(0, np.int64), np.empty(0), np.empty((0, pair.raw.values.shape[1]))
    return _Candidates(*map(np.concatenate, zip(empty, *parts, strict=True)))


def _find_smallest_distinct(distances: Array) -> Array:
    """Return the indices of the smallest distinct distances. Equal ones are mostly those of duplicate rows."""
    limit = np.unique(distances)[:_CANDIDATES_PER_ANCHOR][-1]
    indices = np.flatnonzero(distances <= limit)
    return indices[np.unique(distances[indices], return_index=True)[1]]


def _merge_candidates(parts: Iterable[_Candidates]) -> _Candidates:
    merged = _Candidates(*map(np.concatenate, zip(*parts, strict=True)))
    indices = np.unique(
        compute_sort_keys(np.column_stack([merged.anchor_indices, merged.raw_rows])), return_index=True
    )[1]
    indices = indices[np.lexsort((merged.distances[indices], merged.anchor_indices[indices]))]
    anchor_indices = merged.anchor_indices[indices]
    ranks = np.arange(len(indices)) - anchor_indices.searchsorted(anchor_indices)
    return _Candidates(*(array[indices[ranks < _CANDIDATES_PER_ANCHOR]] for array in merged))


def _sum_distances(space: PointSpace, candidates: list[Array], pair: BlockPair, context: ExecutionContext) -> Array:
    """Return Σ weight × distance over a cluster's rows for each of its `candidates`. The first is its medoid."""
    points, costs = space.make_points([pair.prepared]), [np.zeros(len(rows)) for rows in candidates]
    for cluster, members in enumerate(_list_members(points, np.array([rows[0] for rows in candidates]), context)):
        for start, stop in split_range(len(members), _BATCH_ROWS):
            batch = pair.prepared.take_rows(members[start:stop])
            distances = compute_distances(points.distance_kernel, candidates[cluster], batch.load_coordinates())
            costs[cluster] += np.einsum("ci,i->c", distances, batch.weights)
    return np.concatenate(costs)
