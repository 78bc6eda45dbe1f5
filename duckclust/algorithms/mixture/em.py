"""EM, accelerated by SQUAREM (Varadhan and Roland 2008, scheme S3).

An iteration is one EM step, then an extrapolation that is accepted only if it raises the log-likelihood further. It
costs at most three passes over the rows.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from duckclust.algorithms.mixture.chunks import Chunk
from duckclust.algorithms.mixture.emission import Parameters
from duckclust.algorithms.mixture.model import MixtureModel, Statistics, Tables
from duckclust.algorithms.mixture.rows import MixtureRows
from duckclust.runtime.arrays import Array

TOLERANCE = 1e-9  # The gain in log-likelihood per row and iteration at which a fit to a small table has converged.
_MIN_STEP_GAIN = 0.1  # Times the tolerance. After an EM step that gains less, the extrapolation is skipped.
_STEP_GROWTH = 4.0  # The factor by which the limit on the step length adapts.


class EmState(NamedTuple):
    """Every array has a leading axis of starts."""

    parameters: Parameters
    successors: Parameters  # The result of one EM step from `parameters`.
    log_likelihoods: Array  # Of `parameters`.
    gains: Array  # Per row, in the last iteration.
    max_steps: Array
    iteration_counts: Array

    def list_arrays(self) -> list[Array]:
        return [*self.parameters, *self.successors, *self[2:]]

    @classmethod
    def from_arrays(cls, arrays: Sequence[Array]) -> EmState:
        count = len(Parameters._fields)
        return cls(Parameters(*arrays[:count]), Parameters(*arrays[count : 2 * count]), *arrays[2 * count :])

    def take_starts(self, selection: Any) -> EmState:
        return EmState.from_arrays([array[selection] for array in self.list_arrays()])

    def replace_starts(self, indices: Array, other: EmState) -> EmState:
        """Return a copy with the starts at the ascending `indices` replaced by those of `other`."""
        if len(indices) == len(self.gains):
            return other
        arrays = [array.copy() for array in self.list_arrays()]
        for array, replacement in zip(arrays, other.list_arrays(), strict=True):
            array[indices] = replacement
        return EmState.from_arrays(arrays)


def compute_tolerance(model: MixtureModel, rows: MixtureRows) -> float:
    """Return the gain per row at convergence. It rises with the cost of a pass, to 1e-6 at half a second."""
    return float(np.clip(2e-15 * (model.row_cost * rows.point_count + rows.pass_overhead), TOLERANCE, 1e-6))


def concatenate_states(states: Sequence[EmState]) -> EmState:
    return EmState.from_arrays(
        [np.concatenate(arrays) for arrays in zip(*map(EmState.list_arrays, states), strict=True)]
    )


def initialize_state(model: MixtureModel, rows: MixtureRows, parameters: Parameters) -> EmState:
    log_likelihoods, successors = _run_step(model, rows, parameters)
    count = len(log_likelihoods)
    gains, max_steps = np.full(count, np.inf), np.full(count, _STEP_GROWTH)
    return EmState(parameters, successors, log_likelihoods, gains, max_steps, np.zeros(count, np.int64))


def run_em(
    model: MixtureModel,
    rows: MixtureRows,
    state: EmState,
    tolerance: float,
    max_iter: int,
    target_log_likelihood: float = -np.inf,
) -> EmState:
    """Iterate each start until its gain is at most `tolerance`, or its iteration count reaches `max_iter`.

    A start also stops if, at its current gain, it would not reach `target_log_likelihood` within `max_iter`.
    """
    while True:
        deficits = (target_log_likelihood - state.log_likelihoods) / rows.total_weight
        remaining_counts = max_iter - state.iteration_counts
        min_gains = np.maximum(tolerance, deficits / np.maximum(remaining_counts, 1))
        if not len(active := np.flatnonzero((state.gains > min_gains) & (remaining_counts > 0))):
            return state
        fraction = np.log(min(state.gains[active].max(), 0.5)) / np.log(tolerance)
        rows.context.report_progress(f"fitting {model.k} classes", float(fraction))
        state = state.replace_starts(active, _run_iteration(model, rows, state.take_starts(active), tolerance))


def _run_step(model: MixtureModel, rows: MixtureRows, parameters: Parameters) -> tuple[Array, Parameters]:
    """Return the log-likelihoods of `parameters`, and the result of one EM step."""
    task = partial(_accumulate_chunk, model, model.build_tables(parameters))
    statistics = rows.reduce_chunks(task, Statistics.merge_with)
    return statistics.log_likelihoods, model.update_parameters(parameters, statistics)


def _accumulate_chunk(model: MixtureModel, tables: Tables, chunk: Chunk) -> Statistics:
    return model.accumulate_statistics(tables, chunk, *model.compute_posteriors(tables, chunk))


def _run_iteration(model: MixtureModel, rows: MixtureRows, state: EmState, tolerance: float) -> EmState:
    run_step = partial(_run_step, model, rows)

    def accept_improvements(current: EmState, candidates: Parameters) -> tuple[EmState, Array]:
        log_likelihoods, successors = run_step(candidates)
        accepted_mask = log_likelihoods >= current.log_likelihoods
        proposed = current._replace(parameters=candidates, successors=successors, log_likelihoods=log_likelihoods)
        if not accepted_mask.all():
            proposed = current.replace_starts(np.flatnonzero(accepted_mask), proposed.take_starts(accepted_mask))
        return proposed, accepted_mask

    # Only rounding error can make this step lower the log-likelihood.
    result, _ = accept_improvements(state, state.successors)
    if (result.log_likelihoods - state.log_likelihoods).max() > _MIN_STEP_GAIN * tolerance * rows.total_weight:
        extrapolated, steps = _extrapolate_path(state.parameters, result.parameters, result.successors, state.max_steps)
        result, accepted_mask = accept_improvements(result, run_step(model.constrain_parameters(extrapolated))[1])
        raised_limits = np.maximum(state.max_steps, _STEP_GROWTH * steps)
        result = result._replace(max_steps=np.where(accepted_mask, raised_limits, np.maximum(steps / _STEP_GROWTH, 1)))
    gains = (result.log_likelihoods - state.log_likelihoods) / rows.total_weight
    return result._replace(gains=gains, iteration_counts=state.iteration_counts + 1)


def _extrapolate_path(
    first: Parameters, second: Parameters, third: Parameters, max_steps: Array
) -> tuple[Parameters, Array]:
    """Extrapolate three successive iterates. Return the result and steps[start], where 1 gives `third`.

    Probabilities are extrapolated as square roots, so that they stay positive.
    """
    start_count = len(max_steps)

    def flatten_parameters(parameters: Parameters) -> Array:
        arrays = (
            np.sqrt(parameters.proportions),
            parameters.means,
            parameters.covariances,
            np.sqrt(parameters.probabilities),
        )
        return np.concatenate([array.reshape(start_count, -1) for array in arrays], axis=1)

    origin, middle, end = map(flatten_parameters, (first, second, third))
    velocity, curvature = middle - origin, end - 2 * middle + origin
    steps = np.sqrt((velocity**2).sum(axis=1) / ((curvature**2).sum(axis=1) + 1e-200)).clip(1.0, max_steps)
    extrapolated = origin + steps[:, None] * (2 * velocity + steps[:, None] * curvature)
    parts = np.split(extrapolated, np.cumsum([array[0].size for array in first[:-1]]), axis=1)
    result = Parameters(*(part.reshape(array.shape) for part, array in zip(parts, first, strict=True)))
    return result._replace(proportions=result.proportions**2, probabilities=result.probabilities**2), steps
