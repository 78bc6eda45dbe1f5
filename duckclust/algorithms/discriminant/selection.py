"""Forward selection with swaps, from class means and the pooled covariance alone.

The criterion is the rule's expected error on new rows, from the Mahalanobis distances between the class means. Unlike
Wilks' lambda, it gains nothing from separating classes that are already separate. Unlike a count of misclassified rows,
it is smooth, and its cost does not depend on the number of rows.
"""

import numpy as np

from duckclust.algorithms.discriminant.statistics import ClassStatistics
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import Cancellation
from duckclust.runtime.jit import inner_reduction_kernel, kernel

_MAX_SWAP_PASSES = 5
_MIN_RELATIVE_GAIN = 1e-6  # A smaller decrease in the error is a tie, which the earlier question wins.


def select_questions(
    statistics: ClassStatistics,
    offsets: Array,
    candidates: list[int],
    required: list[int],
    question_count: int,
    cancellation: Cancellation,
) -> list[int]:
    """Return `required`, then others of `candidates`, each part in the order of forward selection within it.

    `offsets` delimits each question's features.
    """

    def find_best(selected: list[int], options: list[int]) -> int:
        options = [question for question in options if question not in selected]
        questions = np.array(selected + options, np.int64)
        errors = _estimate_errors(statistics, offsets, questions, len(selected), cancellation.flag)
        cancellation.raise_if_cancelled()
        return options[np.argmax(errors <= errors.min() * (1 + _MIN_RELATIVE_GAIN))]

    def extend_selection(selected: list[int], options: list[int], size: int) -> list[int]:
        while len(selected) < size:
            selected = [*selected, find_best(selected, options)]
        return selected

    required = extend_selection([], required, len(required))
    selected = extend_selection(required, candidates, question_count)
    slots = range(len(required), question_count)
    stable_count = 1  # The consecutive slots whose question is the best, given the others. The last one added is.
    for step in range(_MAX_SWAP_PASSES * len(slots)):
        if stable_count >= len(slots):
            break
        slot = slots[step % len(slots)]
        alternatives = [question for question in candidates if question != selected[slot]]
        best = find_best(selected[:slot] + selected[slot + 1 :], [selected[slot], *alternatives])
        stable_count = stable_count + 1 if best == selected[slot] else 1
        selected[slot] = best
    return extend_selection(required, sorted(selected), question_count)


@kernel
def _estimate_errors(
    statistics: ClassStatistics, offsets: Array, questions: Array, selected_count: int, cancel_flag: Array
) -> Array:
    """Return float64[option]: the error with questions[:selected_count] and each later one of int64 `questions`.

    An option extends the Cholesky factor of the selected features by its own, in O(width × size²).
    """
    widths, k = offsets[questions + 1] - offsets[questions], len(statistics.classes)
    capacity = widths[:selected_count].sum() + widths[selected_count:].max()
    features, factor, whitened = np.empty(capacity, np.int64), np.empty((capacity, capacity)), np.empty((k, capacity))
    errors, base_size = np.zeros(len(questions) - selected_count), 0
    for index in range(len(questions)):
        if cancel_flag[0]:
            break
        size = base_size + widths[index]
        for row in range(base_size, size):
            features[row] = offsets[questions[index]] + row - base_size
            _append_feature(statistics, features, row, factor, whitened)
        if index < selected_count:
            base_size = size
        else:
            errors[index - selected_count] = _compute_error(statistics, whitened, size)
    return errors


@inner_reduction_kernel
def _append_feature(statistics: ClassStatistics, features: Array, row: int, factor: Array, whitened: Array) -> None:
    """Fill factor[row] (lower triangular) and whitened[class, row], the class means times its inverse."""
    feature = features[row]
    for column in range(row + 1):
        residual = statistics.covariance[feature, features[column]]
        for j in range(column):
            residual -= factor[row, j] * factor[column, j]
        factor[row, column] = residual / factor[column, column] if column < row else np.sqrt(max(residual, 1e-12))
    for label in range(len(whitened)):
        residual = statistics.means[feature, label]
        for j in range(row):
            residual -= factor[row, j] * whitened[label, j]
        whitened[label, row] = residual / factor[row, row]


@inner_reduction_kernel
def _compute_error(statistics: ClassStatistics, whitened: Array, size: int) -> float:
    """Return the expected error rate with the first `size` features of whitened float64[class, feature].

    A row of class a scores higher for b with probability Φ(−z), where z = (Δ²/2 + ln(π_a/π_b)) / D. Δ² is the squared
    distance D² less its sampling bias (Lachenbruch 1968), so a question gains nothing from having many levels.
    A class's odds of an error are the sum of its pairwise odds.
    """
    log_priors, inverse_sizes, error = statistics.log_priors, statistics.inverse_sizes, 0.0
    for a in range(len(whitened)):
        odds = 0.0
        for b in range(len(whitened)):
            if a == b:
                continue
            squared_distance = 1e-12
            for j in range(size):
                squared_distance += (whitened[a, j] - whitened[b, j]) ** 2
            unbiased = max(squared_distance - size * (inverse_sizes[a] + inverse_sizes[b]), 0.0)
            z = (0.5 * unbiased + log_priors[a] - log_priors[b]) / np.sqrt(squared_distance)
            odds += np.exp(min(-z * (1.5976 + 0.070566 * z * z), 100.0))  # Φ(−z) / Φ(z), after Page (1977).
        error += np.exp(log_priors[a]) * odds / (1 + odds)
    return error
