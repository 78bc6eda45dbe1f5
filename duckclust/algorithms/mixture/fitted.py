"""A fitted mixture: its estimates, fit statistics, predictions and simulation."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from duckclust.algorithms.mixture.chunks import encode_chunk, split_chunks, unpack_tiles
from duckclust.algorithms.mixture.emission import Parameters
from duckclust.algorithms.mixture.model import MixtureModel, Tables
from duckclust.distances.blocks import Block
from duckclust.distances.points import Points
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.memory import release_mapped_pages

TIE_TOLERANCE = 1e-9  # Classes whose log posteriors are this close are tied, and the first wins, in SQL too.


class Prediction(NamedTuple):
    labels: Array  # int32[point]: the most probable class
    probabilities: Array  # float64[point]: its posterior
    memberships: Array  # float64[point, class]
    log_densities: Array  # float64[point], in original units

    @property
    def point_columns(self) -> dict[str, Array]:
        return {
            "cluster_probability": self.probabilities,
            "cluster_membership": self.memberships,
            "cluster_loglik": self.log_densities,
        }


class FitStatistics(NamedTuple):
    """Sums are weighted. Lower is better for `aic`, `bic` and `icl`."""

    log_likelihood: float
    parameter_count: int
    row_count: float
    posterior_entropy: float = np.nan  # −Σ posterior × ln posterior
    assignment_loss: float = np.nan  # −Σ ln max posterior
    k: int = 1

    @property
    def aic(self) -> float:
        return -2 * self.log_likelihood + 2 * self.parameter_count

    @property
    def bic(self) -> float:
        return -2 * self.log_likelihood + self.parameter_count * float(np.log(self.row_count))

    @property
    def icl(self) -> float:
        """With hard assignments, as in mclust, whose sign is the opposite."""
        return self.bic + 2 * self.assignment_loss

    @property
    def entropy(self) -> float:
        """The relative entropy of Ramaswamy and others (1993): 1 if every assignment is certain. NaN if k is 1."""
        return 1 - self.posterior_entropy / (self.row_count * float(np.log(self.k))) if self.k > 1 else np.nan


@dataclass(frozen=True)
class Mixture:
    """Raw rows are in the units of `Block.values`: after any row transforms, and before column scaling."""

    model: MixtureModel
    parameters: Parameters  # One start.
    statistics: FitStatistics | None = None  # Of the fitted rows. Prediction does not need them.

    @property
    def proportions(self) -> Array:
        return self.parameters.proportions[0]

    @property
    def means(self) -> Array:
        """float64[class, dimension], in original units."""
        return self.model.layout.centers + self.parameters.means[0] * self.model.layout.scales

    @property
    def covariances(self) -> Array:
        """float64[class, dimension, dimension] for every covariance structure, in original units."""
        scales = self.model.layout.scales
        return self._expand_covariances() * np.outer(scales, scales)

    @property
    def probabilities(self) -> Array:
        """float64[class, level], in the order of `ColumnLayout.levels`."""
        return self.parameters.probabilities[0]

    @cached_property
    def _tables(self) -> Tables:
        return self.model.build_tables(self.parameters)

    def reorder_classes(self, order: Array) -> Mixture:
        arrays = (array[:, order] if array.shape[1] == len(order) else array for array in self.parameters)
        return Mixture(self.model, Parameters(*map(np.ascontiguousarray, arrays)), self.statistics)

    def predict_rows(self, values: Array) -> Prediction:
        """Predict raw values[row, column] of any stored dtype. Missing values and unseen levels are marginalized."""
        count = len(values)
        out = Prediction(np.empty(count, np.int32), np.empty(count), np.empty((count, self.model.k)), np.empty(count))
        for rows in split_chunks(*values.shape):
            self._predict_chunk(values[rows], out, rows.start)
        return out

    def predict_points(self, points: Points, context: ExecutionContext) -> Prediction:
        """Like `predict_rows`, in parallel and within the memory budget."""
        count, allocate = points.point_count, context.memory.allocate_zeros
        shapes = count, (count, self.model.k), count
        out = Prediction(allocate(count, np.int32), *(allocate(shape, np.float64) for shape in shapes))

        def predict_block(block_slice: tuple[Block, slice]) -> None:
            block, block_rows = block_slice
            for rows in split_chunks(*block.values.shape):
                context.cancellation.raise_if_cancelled()
                self._predict_chunk(block.values[rows], out, block_rows.start + rows.start)
                release_mapped_pages()

        context.map(predict_block, points.block_slices, "assigning rows")
        return out

    def draw_rows(self, row_count: int, rng: np.random.Generator) -> Array:
        """Return complete raw rows as float64[row, column]. Columns outside the model are 0."""
        layout, labels = self.model.layout, rng.choice(self.model.k, row_count, p=self.proportions)
        rows = np.zeros((row_count, layout.column_count))
        for c, factor in enumerate(np.linalg.cholesky(self._expand_covariances())):
            members = np.flatnonzero(labels == c)
            deviations = rng.standard_normal((len(members), layout.dimension_count)) @ factor.T
            rows[np.ix_(members, layout.gaussian_columns)] = self.means[c] + deviations * layout.scales
        for item, column in enumerate(layout.categorical_columns):
            start, stop = layout.level_offsets[item : item + 2]
            thresholds = self.probabilities[:, start : stop - 1].cumsum(axis=1)
            rows[:, column] = layout.levels[start + (rng.random((row_count, 1)) >= thresholds[labels]).sum(axis=1)]
        return rows

    def _expand_covariances(self) -> Array:
        covariances, size = self.parameters.covariances[0], self.model.layout.dimension_count
        matrices = covariances if self.model.is_correlated else covariances[:, :, None] * np.eye(size)
        return np.broadcast_to(matrices, (self.model.k, size, size))

    def _predict_chunk(self, values: Array, out: Prediction, offset: int) -> None:
        count, rows = len(values), slice(offset, offset + len(values))
        chunk = encode_chunk(self.model.layout, values, np.ones(count))
        posteriors, log_densities = self.model.compute_posteriors(self._tables, chunk)
        out.memberships[rows] = memberships = unpack_tiles(posteriors, count)
        out.probabilities[rows] = maxima = posteriors.max(axis=1).ravel()[:count]
        out.labels[rows] = (memberships >= maxima[:, None] * (1 - TIE_TOLERANCE)).argmax(axis=1)
        out.log_densities[rows] = log_densities.ravel()[:count]
