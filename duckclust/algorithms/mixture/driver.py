"""Fits a mixture, and selects by BIC the number of classes and the covariance structure if they are not given."""

from dataclasses import replace
from functools import partial

import numpy as np

from duckclust.algorithms.mixture.chunks import Chunk, split_chunks
from duckclust.algorithms.mixture.em import compute_tolerance
from duckclust.algorithms.mixture.fitted import FitStatistics, Mixture, Prediction
from duckclust.algorithms.mixture.layout import ColumnLayout
from duckclust.algorithms.mixture.model import MixtureModel, Tables
from duckclust.algorithms.mixture.rows import EncodedRows, MixtureRows
from duckclust.algorithms.mixture.search import MixtureSearch, Solution
from duckclust.algorithms.result import FitResult, rank_clusters
from duckclust.distances.blocks import Block
from duckclust.distances.points import Points
from duckclust.runtime.arrays import Array, argsort_rows
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import InfeasibleClusterCountError, TooFewRowsError

MAX_AUTOMATIC_K = 20
_MAX_STALLED_KS = 3  # The selection of k stops after this many values that do not lower BIC.
_COVARIANCES = ("spherical", "diag", "tied", "full")  # The simplest first, which wins a tie.
_MATRIX_COPIES = 64  # The copies of one start's covariance matrices that a search holds at most.


class UnidentifiedModelError(TooFewRowsError):
    """`distinct_count` is the largest identifiable k, to which the k of a small `by` group is lowered."""

    def __init__(self, message: str, max_k: int) -> None:
        InfeasibleClusterCountError.__init__(self, message)
        self.distinct_count = max_k


def fit_mixture(
    points: Points,
    k: int | None,
    layout: ColumnLayout,
    context: ExecutionContext,
    *,
    covariance: str | None,
    seed: int,
    nstart: int | None = None,
    max_iter: int = 500,
) -> FitResult:
    """The objective is the negative log-likelihood."""
    rows = EncodedRows(points, layout, context)
    result = search_mixture(MixtureSearch(rows, seed, nstart, max_iter), k, covariance)
    prediction = result.mixture.predict_points(points, context)
    result = add_statistics(result, sum_fit_terms(points, prediction, context), rows.total_weight)
    return replace(result, labels=prediction.labels, point_columns=prediction.point_columns)


def search_mixture(search: MixtureSearch, k: int | None, covariance: str | None) -> FitResult:
    """Return the best converged mixture, without labels or statistics."""
    rows, layout, points = search.rows, search.local_rows.layout, search.local_rows.points
    models = _list_models(layout, k or 1, covariance, points.point_count)
    if not models:
        raise _make_identification_error(MixtureModel(layout, k or 1, covariance or "diag"), points.point_count)
    best = _select_solution(search, models)
    while k is None and models[0].k < min(MAX_AUTOMATIC_K, best.model.k + _MAX_STALLED_KS):
        if not (models := _list_models(layout, models[0].k + 1, covariance, points.point_count)):
            break
        best = _select_solution(search, models, best)
    model, state, _ = search.finish_solution(best)
    resolved: dict[str, float | str] = {"k": model.k} if k is None else {}
    return FitResult(
        model.k,
        np.empty(0, np.int32),
        resolved_parameters=resolved | ({"covariance": model.covariance} if covariance is None else {}),
        converged=bool(state.gains[0] <= compute_tolerance(model, rows)),
        iteration_count=int(state.iteration_counts[0]),
        mixture=_number_classes(Mixture(model, state.parameters), rows),
    )


def add_statistics(result: FitResult, fit_terms: Array, total_weight: float) -> FitResult:
    """`fit_terms` is the result of `sum_fit_terms` over all rows."""
    model, (log_likelihood, entropy, loss) = result.mixture.model, fit_terms.tolist()
    statistics = FitStatistics(log_likelihood, model.parameter_count, total_weight, entropy, loss, model.k)
    return replace(result, objective=-log_likelihood, mixture=replace(result.mixture, statistics=statistics))


def _list_models(layout: ColumnLayout, k: int, covariance: str | None, point_count: int) -> list[MixtureModel]:
    """Return the identifiable candidates with k classes."""
    models = [MixtureModel(layout, k, name) for name in ([covariance] if covariance else _COVARIANCES)]
    models = [model for model in models if k <= model.compute_max_k(point_count)]
    # At the end of a short scale, a class's variance reflects the truncation rather than the class.
    tied_models = [model for model in models if model.covariance == "tied"]
    return tied_models if layout.has_short_scales and tied_models else models


def _select_solution(search: MixtureSearch, models: list[MixtureModel], best: Solution | None = None) -> Solution:
    """Return the solution with the lowest BIC among `best` and those of `models`, preferring non-degenerate ones."""

    def compute_sort_key(solution: Solution) -> tuple[bool, float]:
        penalty = solution.model.compute_lattice_penalties(solution.state.parameters) * search.rows.total_weight
        log_likelihood = float((solution.state.log_likelihoods - penalty)[0])
        bic = FitStatistics(log_likelihood, solution.model.parameter_count, search.rows.total_weight).bic
        return solution.is_degenerate, float(f"{bic:.9e}")  # Equivalent models differ by rounding error.

    solutions = [best] if best else []
    for model in models:
        size = model.layout.dimension_count
        if model.is_correlated:
            search.rows.context.memory.require(
                _MATRIX_COPIES * 8 * size**2 * (model.k if model.covariance == "full" else 1),
                f"fitting '{model.covariance}' covariances of {size:,} columns",
                "Pass covariance := 'diag'",
            )
        solutions.append(search.find_solution(model))
    return min(solutions, key=compute_sort_key)


def _number_classes(mixture: Mixture, rows: MixtureRows) -> Mixture:
    """Order the classes by the descending weight of the rows that are assigned to them."""
    sum_weights = partial(_sum_class_weights, mixture.model, mixture.model.build_tables(mixture.parameters))
    sort_rows = np.hstack([mixture.parameters.means[0], -mixture.probabilities, mixture.proportions[:, None]])
    return mixture.reorder_classes(
        rank_clusters(rows.reduce_chunks(sum_weights, np.add), argsort_rows(sort_rows.round(6)))
    )


def _sum_class_weights(model: MixtureModel, tables: Tables, chunk: Chunk) -> Array:
    labels = model.compute_log_joint(tables, chunk).argmax(axis=1)
    return np.bincount(labels.ravel(), chunk.weights.ravel(), model.k)


def sum_fit_terms(points: Points, prediction: Prediction, context: ExecutionContext) -> Array:
    """Return float64[3]: the log-likelihood, posterior entropy and assignment loss of `FitStatistics`."""

    def sum_block(block_slice: tuple[Block, slice]) -> Array:
        block, block_rows = block_slice
        sums = np.zeros(3)
        for chunk_rows in split_chunks(*block.values.shape):
            _, probabilities, memberships, log_densities = (array[block_rows][chunk_rows] for array in prediction)
            entropies = -np.einsum("ij,ij->i", memberships, np.log(np.maximum(memberships, 1e-300)))
            sums += (np.array([log_densities, entropies, -np.log(probabilities)]) * block.weights[chunk_rows]).sum(
                axis=1
            )
        return sums

    return sum(context.map(sum_block, points.block_slices), np.zeros(3))


def _make_identification_error(model: MixtureModel, point_count: int) -> InfeasibleClusterCountError:
    max_k, layout = model.compute_max_k(point_count), model.layout
    if layout.dimension_count or model.k > point_count:
        data, alternative = (
            f"{point_count:,} distinct rows",
            "covariance := 'diag'" if model.is_correlated else "more rows",
        )
    else:
        data, alternative = f"the {len(layout.categorical_columns)} varying categorical columns", "more columns"
    problem = f"k = {model.k} needs {model.parameter_count:,} parameters, more than {data} can identify."
    if not max_k:
        return InfeasibleClusterCountError(f"{problem} Use fewer columns, or {alternative}.")
    return UnidentifiedModelError(f"{problem} Use k := {max_k} or less, or {alternative}.", max_k)
