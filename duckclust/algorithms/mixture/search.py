"""The search for the maximum likelihood of one model.

Many starts run briefly on a sample, and the better ones continue. The best is then perturbed by split-and-merge moves
until that stops helping. The finalists are compared on more rows. A small table is its own sample. A start is
stopped as soon as its rate of gain cannot take it to the best log-likelihood so far.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from duckclust.algorithms.mixture.em import (
    TOLERANCE,
    EmState,
    compute_tolerance,
    concatenate_states,
    initialize_state,
    run_em,
)
from duckclust.algorithms.mixture.emission import Parameters
from duckclust.algorithms.mixture.model import MixtureModel
from duckclust.algorithms.mixture.rows import EncodedRows, MixtureRows
from duckclust.algorithms.mixture.starts import PartitionGenerator, estimate_parameters, shrink_classes
from duckclust.algorithms.sampling import Sampler
from duckclust.runtime.arrays import Array, split_range

# Costs are in the nanoseconds of `MixtureModel.row_cost`, for one pass.
_SAMPLE_COST, _MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE = 6e5, 2048, 8192
_STARTS_COST, _MIN_START_COUNT, _MAX_START_COUNT = 2.5e6, 10, 100
_MISSING_COST_FACTOR = 4
_BATCH_COST = 2e6  # Of the starts that one task fits together. It amortizes the Python calls.
_SHORT_ITERATIONS, _LONG_ITERATIONS, _COMPARISON_ITERATIONS = 5, 40, 10
_SEARCH_TOLERANCE, _SAMPLING_ERROR_FRACTION = 1e-6, 1e-3
_DUPLICATE_TOLERANCE = 1e-5  # Solutions whose log-likelihoods per row are closer count as one.
_MAX_PERTURBATION_ROUNDS, _FINALIST_COUNT = 5, 3
_MIN_IMPROVEMENT_FACTOR = 10  # Times the tolerance: the gain for which another round of perturbations runs.
_SAMPLE_SHRINKAGE = 0.01  # A probability of 0 in a sample need not be 0 in the table.
_RAISED_FLOOR = 0.01  # Times the pooled variance: the floor if every start is degenerate.
# A class within 1.5 × the floor step² / 12 holds one level, such as the end of a scale. If the other classes are wide,
# the floor is raised to a standard deviation of half a step, at which a single level is no longer rewarded.
_SPIKE_FACTOR, _SCALE_FLOOR_FACTOR = 1.5, 3.0


class Solution(NamedTuple):
    model: MixtureModel
    state: EmState  # One start, on all rows.
    is_degenerate: bool


@dataclass(frozen=True)
class MixtureSearch:
    rows: MixtureRows
    seed: int
    nstart: int | None
    max_iter: int
    sample: EncodedRows | None = None  # Of `rows`, if those are not in this process.

    @property
    def local_rows(self) -> EncodedRows:
        rows = self.sample or self.rows
        assert isinstance(rows, EncodedRows)
        return rows

    def find_solution(self, model: MixtureModel) -> Solution:
        """Return a solution that is close enough to convergence to compare models by BIC."""
        return self._avoid_degeneracy(self._search_model(model), self._search_model)

    def finish_solution(self, solution: Solution) -> Solution:
        """Iterate until convergence, or `max_iter`."""
        finished = self._converge_solution(solution)
        if solution.is_degenerate:  # Its floors are already raised.
            return finished
        return self._avoid_degeneracy(finished, lambda model: self._converge_solution(self._search_model(model)))

    def _converge_solution(self, solution: Solution) -> Solution:
        model, tolerance = solution.model, compute_tolerance(solution.model, self.rows)
        return self._make_solution(model, run_em(model, self.rows, solution.state, tolerance, self.max_iter))

    def _make_solution(self, model: MixtureModel, state: EmState) -> Solution:
        return Solution(model, state, bool(model.find_degenerate_starts(state.parameters, self.rows.total_weight)[0]))

    def _avoid_degeneracy(self, solution: Solution, refit: Callable[[MixtureModel], Solution]) -> Solution:
        """Refit with higher floors if a class has collapsed onto repeated values, an outlier or a scale's level."""
        model, parameters = solution.model, solution.state.parameters
        variances, floors = model.get_variances(parameters), model.layout.variance_floors
        pooled, rounding_floors = parameters.average_classes(variances)[0, 0], model.layout.rounding_variances
        scale_floors = np.minimum(_SCALE_FLOOR_FACTOR * rounding_floors, pooled / 2)
        if (scale_floors > _SPIKE_FACTOR * floors)[variances[0].min(axis=0) < _SPIKE_FACTOR * rounding_floors].any():
            floors = np.maximum(floors, scale_floors)
        elif not solution.is_degenerate or not model.layout.dimension_count:
            return solution
        if solution.is_degenerate:
            floors = np.maximum(floors, _RAISED_FLOOR * pooled)
        return refit(replace(model, layout=replace(model.layout, variance_floors=floors)))

    def _search_model(self, model: MixtureModel) -> Solution:
        rng = np.random.default_rng([self.seed, model.k])
        first_rows, *larger_samples = [*self._draw_samples(model, rng), self.local_rows]
        later_rows: list[MixtureRows] = [*larger_samples, *([self.rows] if self.sample else [])]
        state = self._search_sample(model, first_rows, rng)
        finalists = state.parameters
        if later_rows and model.covariance == "full" and model.k > 1:
            # On a sample, full covariances gain more from splitting a large class than from separating two small
            # ones. A tied covariance overfits far less, so its solution is often the nearest to the table's maximum.
            tied = self._search_sample(replace(model, covariance="tied"), first_rows, rng).parameters.take_starts([0])
            tied = tied._replace(covariances=tied.covariances.repeat(model.k, axis=1))
            finalists = Parameters(*map(np.concatenate, zip(tied, finalists, strict=True)))
        for rows in later_rows:
            state = self._compare_finalists(model, rows, shrink_classes(finalists, _SAMPLE_SHRINKAGE))
            finalists = state.parameters
        return self._make_solution(model, state.take_starts(slice(1)))

    def _draw_samples(self, model: MixtureModel, rng: np.random.Generator) -> list[EncodedRows]:
        """Return up to two samples, by ascending size."""
        points, context = self.local_rows.points, self.rows.context
        sample_size = int(np.clip(_SAMPLE_COST / model.row_cost, _MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE))
        sample_size = max(sample_size, model.k * max(32, 4 * model.min_class_rows), 4 * model.layout.dimension_count)
        if points.point_count <= 2 * sample_size:
            return []
        sampler = Sampler.from_seed_clustering(points, model.k, rng, context)
        sizes = [sample_size] + [8 * sample_size] * (points.point_count > 24 * sample_size)
        return [
            EncodedRows(sampler.draw_sample(size, sample_size // 2).points, model.layout, context) for size in sizes
        ]

    def _compute_search_tolerance(self, model: MixtureModel, rows: MixtureRows) -> float:
        """A sample's maximum is about parameters / 2n per row below the table's, so precision on it is wasted."""
        if rows is self.rows:
            return _SEARCH_TOLERANCE
        return max(_SEARCH_TOLERANCE, _SAMPLING_ERROR_FRACTION * model.parameter_count / (2 * rows.point_count))

    def _compare_finalists(self, model: MixtureModel, rows: MixtureRows, finalists: Parameters) -> EmState:
        """Return the best start. Each iteration drops the duplicates and stops those that cannot reach the best."""
        state, tolerance = initialize_state(model, rows, finalists), self._compute_search_tolerance(model, rows)
        max_iter = min(_COMPARISON_ITERATIONS, self.max_iter)
        for iteration_count in range(1, max_iter + 1):
            state = _select_best(model, rows, run_em(model, rows, state, tolerance, iteration_count), len(state.gains))
            scores = _compute_scores(model, rows, state)
            state = state.take_starts(scores + state.gains * (max_iter - iteration_count) >= scores[0])
        return state.take_starts(slice(1))

    def _search_sample(self, model: MixtureModel, rows: EncodedRows, rng: np.random.Generator) -> EmState:
        """Return the best distinct solutions, in descending order."""
        pass_cost = model.row_cost * rows.points.point_count
        if model.is_correlated and rows.points.has_missing:
            pass_cost *= _MISSING_COST_FACTOR
        count = self.nstart or int(np.clip(_STARTS_COST / pass_cost, _MIN_START_COUNT, _MAX_START_COUNT))
        count, generator, best = count if model.k > 1 else 1, PartitionGenerator(model, rows, rng), []
        for start, stop in split_range(count, _MAX_START_COUNT):
            best.append(self._race_partitions(model, rows, generator.generate_partitions(stop - start)))
            best = [_select_best(model, rows, concatenate_states(best), _FINALIST_COUNT)]
        [state] = best
        min_improvement = _MIN_IMPROVEMENT_FACTOR * self._compute_search_tolerance(model, rows) * rows.total_weight
        for _ in range(_MAX_PERTURBATION_ROUNDS if count > 1 else 0):
            partitions = generator.perturb_solution(
                state.parameters.take_starts(slice(1)), min(count, _MAX_START_COUNT) // 2
            )
            previous_best = state.log_likelihoods[0]
            candidates = concatenate_states([state, self._race_partitions(model, rows, partitions, state)])
            state = _select_best(model, rows, candidates, _FINALIST_COUNT)
            if abs(state.log_likelihoods[0] - previous_best) < min_improvement:
                break
        if rows is self.rows:
            target = _find_target(model, rows, state)
            state = self._run_batches(model, rows, state, 10 * TOLERANCE, 3 * _LONG_ITERATIONS, target)
        return _select_best(model, rows, state, _FINALIST_COUNT)

    def _race_partitions(
        self, model: MixtureModel, rows: EncodedRows, partitions: Array, incumbent: EmState | None = None
    ) -> EmState:
        """Run every start briefly, and the best quarter for as long as they can reach the best so far."""
        tolerance = self._compute_search_tolerance(model, rows)

        def start_batch(batch: slice) -> EmState:
            state = initialize_state(model, rows, estimate_parameters(model, rows, partitions[batch]))
            return run_em(model, rows, state, tolerance, min(_SHORT_ITERATIONS, self.max_iter))

        state = _map_batches(model, rows, start_batch, len(partitions))
        state = _select_best(model, rows, state, max(2, -(-len(partitions) // 4)))
        target = _find_target(model, rows, incumbent or state)
        return self._run_batches(model, rows, state, tolerance, _LONG_ITERATIONS, target)

    def _run_batches(
        self, model: MixtureModel, rows: EncodedRows, state: EmState, tolerance: float, max_iter: int, target: float
    ) -> EmState:
        def run_batch(batch: slice) -> EmState:
            return run_em(model, rows, state.take_starts(batch), tolerance, min(max_iter, self.max_iter), target)

        return _map_batches(model, rows, run_batch, len(state.gains))


def _map_batches(model: MixtureModel, rows: EncodedRows, task: Callable[[slice], EmState], start_count: int) -> EmState:
    batch_size = max(1, int(_BATCH_COST / (model.row_cost * rows.points.point_count)))
    batches = [slice(*bounds) for bounds in split_range(start_count, batch_size)]
    return concatenate_states(rows.context.map(task, batches, f"trying starts for {model.k} classes"))


def _compute_scores(model: MixtureModel, rows: MixtureRows, state: EmState) -> Array:
    """Return [start]: the penalized log-likelihood per row."""
    return state.log_likelihoods / rows.total_weight - model.compute_lattice_penalties(state.parameters)


def _find_target(model: MixtureModel, rows: EncodedRows, state: EmState) -> float:
    """Return the log-likelihood that a start needs to replace the first of `state`, or −∞ if that is degenerate."""
    best = state.take_starts(slice(1))
    if model.find_degenerate_starts(best.parameters, rows.total_weight)[0]:
        return -np.inf
    return float(_compute_scores(model, rows, best)[0]) * rows.total_weight


def _select_best(model: MixtureModel, rows: MixtureRows, state: EmState, max_count: int) -> EmState:
    """Return distinct starts by descending penalized log-likelihood, with the degenerate ones last."""
    degenerate_mask = model.find_degenerate_starts(state.parameters, rows.total_weight)
    scores = _compute_scores(model, rows, state)
    selected: list[int] = []
    for index in np.lexsort((-scores, degenerate_mask)):
        if len(selected) < max_count and not (np.abs(scores[selected] - scores[index]) < _DUPLICATE_TOLERANCE).any():
            selected.append(index)
    return state.take_starts(selected)
