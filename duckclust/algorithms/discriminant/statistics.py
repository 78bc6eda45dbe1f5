"""The sufficient statistics of linear discriminant analysis, and the rule that they give for a set of features."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from duckclust.distances.blocks import Block
from duckclust.runtime.arrays import Array

_MIN_VARIANCE = 1e-8  # Of a z-score within the classes. Keeps a perfectly separating feature's coefficients finite.


class ClassSums(NamedTuple):
    """Weighted sums of z-scores. Those of disjoint rows add up."""

    weights: Array  # [class]
    squared_weights: Array  # [class], over units
    sums: Array  # [class, feature]
    products: Array  # [feature, feature], over all classes

    @classmethod
    def from_chunks(cls, chunks: Iterable[tuple[Block, Array]], k: int, width: int) -> ClassSums:
        weights, squared_weights, sums, products = (
            np.zeros(k),
            np.zeros(k),
            np.zeros((k, width)),
            np.zeros((width,) * 2),
        )
        for chunk, labels in chunks:
            z_scores, root_weights = load_z_scores(chunk)[0], np.sqrt(chunk.weights)
            z_scores *= root_weights[:, None]
            weights += np.bincount(labels, chunk.weights, k)
            squared_weights += np.bincount(labels, chunk.weights**2 / chunk.row_counts, k)
            sums += ((labels == np.arange(k)[:, None]) * root_weights) @ z_scores
            products += z_scores.T @ z_scores
        return cls(weights, squared_weights, sums, products)


class Rule(NamedTuple):
    """Fisher's classification functions of z-scores."""

    coefficients: Array  # [feature, class]
    intercepts: Array  # [class]
    missing_terms: Array  # [question, class]


class ClassStatistics(NamedTuple):
    """Of the classes that have rows."""

    classes: Array  # int64[class]: the labels
    log_priors: Array  # [class]
    inverse_sizes: Array  # [class]: 1 / Kish's effective size
    means: Array  # [feature, class]
    covariance: Array  # [feature, feature]: pooled within the classes, and positive definite

    @classmethod
    def from_sums(cls, parts: list[ClassSums]) -> ClassStatistics:
        weights, squared_weights, sums, covariance = (
            sum(field[1:], field[0].copy()) for field in zip(*parts, strict=True)
        )
        classes, total_weight = np.flatnonzero(weights), weights.sum()
        weights, squared_weights, sums = weights[classes], squared_weights[classes], sums[classes]
        means = np.ascontiguousarray(sums.T / weights)
        size = total_weight**2 / squared_weights.sum()
        covariance -= means @ sums
        covariance *= size / max(size - len(classes), 1) / total_weight
        # Shrinkage towards the diagonal, by one row's share, resolves collinear features.
        np.fill_diagonal(covariance, covariance.diagonal() * (1 + 1 / size) + _MIN_VARIANCE)
        return cls(classes, np.log(weights / total_weight), squared_weights / weights**2, means, covariance)

    def solve_rule(self, features: Array, widths: Array) -> Rule:
        """`features` are those of consecutive questions of `widths`.

        Imputing the mean for a missing answer would count as evidence for the classes near the mean. Marginalizing
        question q instead adds b_q' P_qq⁻¹ b_q / 2, for coefficients b and the precision matrix P. It also adds a
        term in the other answers, which is omitted: it is not additive, and it is 0 on average.
        """
        means, precision = self.means[features], np.linalg.inv(self.covariance[features[:, None], features])
        coefficients, questions = precision @ means, np.arange(len(widths)).repeat(widths)
        precision *= questions[:, None] == questions
        missing_terms = np.add.reduceat(
            coefficients * np.linalg.solve(precision, coefficients), widths.cumsum() - widths
        )
        return Rule(coefficients, self.log_priors - 0.5 * (means * coefficients).sum(axis=0), 0.5 * missing_terms)


def load_z_scores(block: Block) -> tuple[Array, Array]:
    """Return float64[row, feature], in which a missing value is 0, the mean, and the mask of those."""
    z_scores = block.load_coordinates()
    np.copyto(z_scores, 0.0, where=(missing_mask := np.isnan(z_scores)))
    return z_scores, missing_mask
