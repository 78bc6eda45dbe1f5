"""Selects questions and fits their discriminant rule. Each fold repeats the selection without its own rows."""

from typing import NamedTuple

import numpy as np

from duckclust.algorithms.discriminant.folds import FOLD_COUNT, Folds
from duckclust.algorithms.discriminant.selection import select_questions
from duckclust.algorithms.discriminant.statistics import ClassStatistics, ClassSums, load_z_scores
from duckclust.distances.blocks import Block
from duckclust.runtime.arrays import Array, compute_offsets
from duckclust.runtime.context import ExecutionContext
from duckclust.stats.moments import compute_cluster_moments

_MIN_PARALLEL_CELLS = 200_000  # Below this, the folds' tasks mostly hold the GIL.
_MIN_SUM_OF_SQUARES = 1e-300  # The inverse of a smaller one could overflow.


class DiscriminantFit(NamedTuple):
    """Features are those of all candidates, in the source's units. The unselected ones have coefficients of 0."""

    questions: list[int]  # In order of importance.
    coefficients: Array  # [class, feature]
    intercepts: Array  # [class]
    missing_terms: Array  # [class, question], in the order of `questions`
    centers: Array  # [class, feature]: the means of the observed values
    confusion: Array  # [class, predicted class]: the cross-validated fractions of each class's weight
    accuracy_by_size: Array  # [question]: cross-validated, with that question and those before it


def fit_discriminant(
    blocks: list[Block],
    labels: list[Array],
    k: int,
    offsets: Array,
    required: list[int],
    question_count: int,
    context: ExecutionContext,
) -> DiscriminantFit | None:
    """Return None if no question varies. Selects fewer than `question_count` if fewer vary.

    `blocks` hold distinct rows with positive weights, and `labels` their classes from 0, without holes. `offsets`
    delimits each question's features.
    """
    width = int(offsets[-1])
    class_moments = compute_cluster_moments(blocks, np.concatenate(labels), k, context)
    moments = class_moments.pool_clusters()
    varying_mask, means = moments.sum_of_squares > _MIN_SUM_OF_SQUARES, np.nan_to_num(moments.mean)
    candidates = np.flatnonzero(np.logical_or.reduceat(varying_mask, offsets[:-1])).tolist()
    if not candidates:
        return None
    question_count = min(question_count, len({*candidates, *required}))
    factors = np.sqrt(np.divide(moments.weight, moments.sum_of_squares, out=np.zeros(width), where=varying_mask))
    blocks = [block._replace(shift=means, factor=factors) for block in blocks]
    folds = Folds.from_blocks(blocks, labels, k, offsets, context)
    is_serial = sum(map(len, labels)) * width + (k * k + width) * width * question_count < _MIN_PARALLEL_CELLS

    def sum_fold(fold: int) -> ClassSums:
        return ClassSums.from_chunks(folds.iterate_chunks(fold, width + k), k, width)

    fold_sums = context.map(sum_fold, range(FOLD_COUNT), "adding up", is_serial)

    def train_rule(parts: list[ClassSums]) -> tuple[ClassStatistics, list[int]]:
        statistics = ClassStatistics.from_sums(parts)
        return statistics, select_questions(
            statistics, offsets, candidates, required, question_count, context.cancellation
        )

    def evaluate_fold(fold: int) -> Array:
        if not fold_sums[fold].weights.any():
            return np.zeros((question_count, k, k))
        statistics, questions = train_rule(fold_sums[:fold] + fold_sums[fold + 1 :])
        return _compute_confusions(folds, fold, statistics, offsets, questions, k)

    confusions = np.sum(context.map(evaluate_fold, range(FOLD_COUNT), "cross-validating", is_serial), axis=0)
    statistics, questions = train_rule(fold_sums)
    features, coefficients = _list_features(offsets, questions), np.zeros((width, k))
    rule = statistics.solve_rule(features, np.diff(offsets)[questions])
    coefficients[features] = rule.coefficients * factors[features, None]
    mean_terms = np.add.reduceat(coefficients * means[:, None], offsets[:-1])[questions]
    return DiscriminantFit(
        questions,
        coefficients.T,
        rule.intercepts - mean_terms.sum(axis=0),
        (rule.missing_terms + mean_terms).T,
        class_moments.mean,
        confusions[-1] / confusions[-1].sum(axis=1, keepdims=True),
        np.minimum(confusions.trace(axis1=1, axis2=2) / confusions.sum(axis=(1, 2)), 1.0),
    )


def _list_features(offsets: Array, questions: list[int]) -> Array:
    return np.concatenate([np.arange(offsets[question], offsets[question + 1]) for question in questions])


def _compute_confusions(
    folds: Folds, fold: int, statistics: ClassStatistics, offsets: Array, questions: list[int], k: int
) -> Array:
    """Return the weights float64[size, class, predicted class] of the fold's rows, under each prefix of `questions`."""
    features, size_count, class_count = _list_features(offsets, questions), len(questions), len(statistics.classes)
    coefficients, intercepts = np.zeros((len(features), size_count, class_count)), np.empty((size_count, class_count))
    missing_terms, widths = np.zeros((size_count, *intercepts.shape)), np.diff(offsets)[questions]
    feature_offsets = compute_offsets(widths)
    for index, stop in enumerate(feature_offsets[1:]):
        folds.context.cancellation.raise_if_cancelled()
        rule = statistics.solve_rule(features[:stop], widths[: index + 1])
        coefficients[:stop, index], intercepts[index], missing_terms[: index + 1, index] = rule
    confusions = np.zeros(size_count * k * k)
    for chunk, labels in folds.iterate_chunks(fold, len(features) + intercepts.size):
        values = chunk.values.take(features, axis=1)
        chunk = chunk._replace(values=values, shift=chunk.shift[features], factor=chunk.factor[features])
        z_scores, missing_mask = load_z_scores(chunk)
        scores = z_scores @ coefficients.reshape(len(features), -1)
        if missing_mask.any():
            scores += missing_mask[:, feature_offsets[:-1]].astype(np.float64) @ missing_terms.reshape(size_count, -1)
        scores += intercepts.ravel()
        predicted = statistics.classes[scores.reshape(-1, *intercepts.shape).argmax(axis=2)]
        cells = (np.arange(size_count) * k + labels[:, None]) * k + predicted
        confusions += np.bincount(cells.ravel(), chunk.weights.repeat(size_count), len(confusions))
    return confusions.reshape(size_count, k, k)
