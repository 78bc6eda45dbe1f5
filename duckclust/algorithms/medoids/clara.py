"""Medoids for tables of any size.

PAM runs on a few samples, as in Kaufman and Rousseeuw's CLARA. The best result is then refined:
a large pool of candidates is screened against a small sample (as in OneBatchPAM, de Mathelin and
others 2025), and the shortlist is evaluated on a large one. Beyond those fixed sizes, the cost
is two passes over the table.
"""

import numpy as np

from duckclust.algorithms.medoids.candidates import assign_to_medoids, find_candidates
from duckclust.algorithms.medoids.remote_clusters import cover_remote_clusters, is_well_separated
from duckclust.algorithms.medoids.swaps import MedoidSet, rank_candidates
from duckclust.algorithms.result import FitResult
from duckclust.algorithms.sampling import Sample, Sampler
from duckclust.algorithms.seeding import select_seeds
from duckclust.distances.lookup import tabulate_distances
from duckclust.distances.points import PackedPoints, Points
from duckclust.runtime.arrays import Array, concatenate_arrays, split_range
from duckclust.runtime.context import ExecutionContext

_MAX_POOL_SIZE = 250_000  # candidates screened
_MAX_EVALUATION_POINTS = 32_000  # points on which swaps are evaluated
_MAX_EVALUATION_VALUES = 1 << 22  # rows × columns of the evaluation sample, for wide tables
_REFINEMENT_ROUNDS = 3
_MAX_TABULATED_POINTS = 5000


def fit_clara(
    points: Points, k: int, context: ExecutionContext, *, seed: int, samples: int = 5, sample_size: int | None = None
) -> FitResult:
    search_points = tabulate_distances(points, context) if points.point_count <= _MAX_TABULATED_POINTS else points
    rng, max_points = np.random.default_rng(seed), _MAX_EVALUATION_VALUES // points.column_count
    mask = find_candidates(points, k, seed, context)
    ids = search_medoids(
        search_points,
        k,
        rng,
        context,
        samples,
        sample_size,
        max_points,
        preserve_remote_clusters=True,
        candidate_mask=mask,
    )
    return assign_to_medoids(points, ids, context)


def search_medoids(
    points: Points,
    k: int,
    rng: np.random.Generator,
    context: ExecutionContext,
    samples: int = 5,
    sample_size: int | None = None,
    max_points: int = _MAX_POOL_SIZE,
    preserve_remote_clusters: bool = False,
    candidate_mask: Array | None = None,
) -> Array:
    """Return the indices of k medoids. `max_points` limits the evaluation sample, which is held in memory."""
    size = sample_size or max(1000, 10 * k)
    sampler = Sampler.from_seed_clustering(points, k, rng, context)
    evaluation_size = max(min(_MAX_EVALUATION_POINTS, max_points), 4 * size)
    point_ids, evaluation_sample = sampler.draw_sample(evaluation_size, k)
    evaluation_points = evaluation_sample.pack_rows(context)

    def solve_sample(job: tuple[Array, Points, np.random.Generator]) -> tuple[float, Array]:
        index, sample, sample_rng = job
        mask = None if candidate_mask is None else candidate_mask[index]
        solution = run_pam_from_seeds(sample.pack_rows(context), k, sample_rng, context, mask)
        return MedoidSet(evaluation_points, solution.ids, solution.rows, context).cost, index[solution.ids]

    jobs = [(*_draw_with_candidates(sampler, size, k, candidate_mask), sample_rng) for sample_rng in rng.spawn(samples)]
    _, ids = min(context.map(solve_sample, jobs, "solving samples"), key=lambda result: result[0])
    medoids = MedoidSet(evaluation_points, ids, points.load_coordinates(ids), context)
    if size < points.point_count:
        _refine_medoids(
            medoids, sampler, size, max(min(_MAX_POOL_SIZE, 4 * max_points), evaluation_size), candidate_mask
        )
    evaluation_mask = np.ones(len(point_ids), bool) if candidate_mask is None else candidate_mask[point_ids]
    medoids = cover_remote_clusters(medoids, point_ids, evaluation_mask)
    if preserve_remote_clusters and is_well_separated(medoids):
        # Splitting a large cluster can save more total distance than covering a tiny, distant one.
        # That is undesirable for well-separated clusters, so use squared distances.
        medoids = cover_remote_clusters(medoids, point_ids, evaluation_mask, power=2)
    return medoids.ids


def _draw_with_candidates(sampler: Sampler, size: int, min_count: int, candidate_mask: Array | None) -> Sample:
    """Draw about `size` points, doubling `size` until they include `min_count` candidates."""
    while True:
        sample = sampler.draw_sample(size, min_count)
        if candidate_mask is None or candidate_mask[sample.indices].sum() >= min_count:
            return sample
        size *= 2


def _refine_medoids(
    medoids: MedoidSet, sampler: Sampler, size: int, pool_size: int, candidate_mask: Array | None
) -> None:
    index, pool = _draw_with_candidates(sampler, pool_size, 1, candidate_mask)
    k, context = len(medoids.ids), medoids.context
    shortlist_size = max(512, 4 * k)
    remaining = np.arange(pool.point_count) if candidate_mask is None else np.flatnonzero(candidate_mask[index])
    for _ in range(_REFINEMENT_ROUNDS):
        screening_medoids = MedoidSet(
            sampler.draw_sample(size, k).points.pack_rows(context), medoids.ids, medoids.rows, context
        )
        order = _rank_pool(screening_medoids, pool.take_rows(remaining) if len(remaining) < pool.point_count else pool)
        shortlist = remaining[order[:shortlist_size]]
        swap_count = medoids.try_candidates(index[shortlist], pool.load_coordinates(shortlist))
        remaining = np.sort(remaining[order[: max(len(remaining) // 8, 8 * shortlist_size)]])
        if not swap_count:
            break


def _rank_pool(screening_medoids: MedoidSet, pool: Points) -> Array:
    screened = screening_medoids.context.map(
        lambda block: screening_medoids.evaluate_candidates(block.load_coordinates())[:2],
        pool.blocks,
        "screening candidates",
    )
    return rank_candidates(*(concatenate_arrays(list(column)) for column in zip(*screened, strict=True)))


def run_pam_from_seeds(
    packed: PackedPoints,
    k: int,
    rng: np.random.Generator,
    context: ExecutionContext,
    candidate_mask: Array | None = None,
) -> MedoidSet:
    """Run PAM on all of `packed` from a k-means++ start."""
    [ids] = select_seeds(packed if candidate_mask is None else packed.take_rows(candidate_mask), k, rng, context)
    if len(ids) < k:  # the remaining points coincide with these
        ids = np.append(ids, np.setdiff1d(np.arange(k), ids)[: k - len(ids)])
    if candidate_mask is not None:
        ids = np.flatnonzero(candidate_mask)[ids]
    return swap_until_converged(MedoidSet(packed, ids, packed.rows[ids], context), candidate_mask)


def swap_until_converged(medoids: MedoidSet, candidate_mask: Array | None = None) -> MedoidSet:
    """Try batches of points as candidates, cyclically, until a full cycle makes no swap."""
    rows, ids = medoids.packed.rows, np.arange(len(medoids.packed.rows))
    if candidate_mask is not None:
        rows, ids = rows[candidate_mask], ids[candidate_mask]
    batches = split_range(len(rows), min(max(len(rows) // 8, 64), 1024))
    batch_index = unchanged_count = 0
    while unchanged_count < len(batches):
        medoids.context.report_progress("checking swaps", unchanged_count / len(batches))
        begin, end = batches[batch_index % len(batches)]
        unchanged_count = 0 if medoids.try_candidates(ids[begin:end], rows[begin:end]) else unchanged_count + 1
        batch_index += 1
    return medoids
