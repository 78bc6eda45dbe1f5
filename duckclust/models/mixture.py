"""The model that assigns a row to the most probable class of a mixture."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from duckclust.algorithms.mixture.chunks import split_chunks
from duckclust.algorithms.mixture.emission import Parameters
from duckclust.algorithms.mixture.fitted import Mixture
from duckclust.algorithms.mixture.layout import ColumnLayout
from duckclust.algorithms.mixture.model import MixtureModel
from duckclust.algorithms.result import FitResult
from duckclust.dataset.groups import Group
from duckclust.distances.blocks import Block
from duckclust.distances.points import Points
from duckclust.models.estimates import Estimate
from duckclust.models.mixture_estimates import list_mixture_estimates, restore_levels
from duckclust.models.mixture_sql import build_mixture_sql
from duckclust.models.model import Model, Prediction, make_block
from duckclust.preprocessing.column_spec import ColumnSpec
from duckclust.preprocessing.list_sql import bind_transformed_row
from duckclust.preprocessing.preprocessor import Preprocessor
from duckclust.preprocessing.sql_parameters import SqlParameters
from duckclust.preprocessing.transform import Stored, dump_array, load_array
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.memory import release_mapped_pages
from duckclust.schema.options import Options

_CLUSTER_KEYS = ("proportion", "means", "covariances", "probabilities")  # In the order of `Parameters`.
# The fields of `ColumnLayout` that prediction reads. The others only constrain a fit.
_LAYOUT_DTYPES = {
    "gaussian_columns": np.int64,
    "centers": np.float64,
    "scales": np.float64,
    "categorical_columns": np.int64,
    "level_offsets": np.int64,
    "levels": np.float64,
}


@dataclass
class MixtureClassifier(Model):
    kind = "mixture"

    preprocessor: Preprocessor  # Only its `row_steps` apply: the mixture standardizes its own columns.
    mixture: Mixture
    centers: Array
    converged: bool

    @classmethod
    def from_fit(cls, group: Group, result: FitResult, specs: Sequence[ColumnSpec], context: ExecutionContext) -> Self:
        raw = replace(group.points, blocks=group.raw_blocks)
        sums = sum_by_membership(raw, result.point_columns["cluster_membership"], context)
        return cls.from_sums(group.preprocessor, result, sums)

    @classmethod
    def from_sums(cls, preprocessor: Preprocessor, result: FitResult, sums: Array) -> Self:
        """A center has each Gaussian column's membership-weighted mean, and each item's most probable level."""
        mixture, (totals, weights) = result.mixture, sums
        centers = np.divide(totals, weights, out=np.full(totals.shape, np.nan), where=weights > 0)
        if preprocessor.options.row_scale == "none":  # Otherwise a level has no value in the source's units.
            layout = mixture.model.layout
            for item, column in enumerate(layout.categorical_columns.tolist()):
                levels = slice(*layout.level_offsets[item : item + 2])
                modes = layout.levels[levels][mixture.probabilities[:, levels].argmax(axis=1)]
                centers[:, column] = restore_levels(preprocessor, column, modes)
        return cls(preprocessor, mixture, centers, result.converged)

    @classmethod
    def from_dict(cls, stored: Stored, options: Options) -> Self:
        clusters, covariance = stored["clusters"], stored["covariance"]
        model = MixtureModel(_load_layout(stored["layout"], len(clusters[0]["center"])), len(clusters), covariance)
        parameters = Parameters(*(load_array([[cluster[key] for cluster in clusters]]) for key in _CLUSTER_KEYS))
        if covariance == "tied":
            parameters = parameters._replace(covariances=parameters.covariances[:, :1])
        centers = load_array([cluster["center"] for cluster in clusters])
        return cls(Preprocessor.from_stored(stored, options), Mixture(model, parameters), centers, stored["converged"])

    def to_dict(self) -> Stored:
        """Means and covariances are those of z-scores, so that predictions equal the fit's to the last bit."""
        model = self.mixture.model
        layout = {name: getattr(model.layout, name).tolist() for name in _LAYOUT_DTYPES}
        arrays = [np.broadcast_to(array[0], (model.k, *array.shape[2:])) for array in self.mixture.parameters]
        clusters = [
            dict(zip(("center", *_CLUSTER_KEYS), values, strict=True))
            for values in zip(*map(dump_array, [self.centers, *arrays]), strict=True)
        ]
        shared = {"converged": self.converged, "covariance": model.covariance, "layout": layout}
        return self.preprocessor.to_stored() | shared | {"clusters": clusters}

    @property
    def table_values(self) -> dict[str, Any]:
        return {"cluster_converged": self.converged}

    def predict(self, rows: Array, cancel_flag: Array) -> Prediction:
        block = make_block(rows)
        for step in self.preprocessor.row_steps:
            block, _ = step.apply(block)
        prediction = self.mixture.predict_rows(block.values)
        return Prediction(prediction.labels, prediction.point_columns)

    def to_sql(self, parameters: SqlParameters) -> str:
        steps = [sql for step in self.preprocessor.row_steps for sql in step.to_sql(parameters)]
        return bind_transformed_row(steps, build_mixture_sql(self.mixture, parameters))

    def list_estimates(self, specs: Sequence[ColumnSpec]) -> Iterator[Estimate]:
        return list_mixture_estimates(self.mixture, self.preprocessor, specs)


def _load_layout(stored: Stored, column_count: int) -> ColumnLayout:
    arrays = {name: np.array(stored[name], dtype) for name, dtype in _LAYOUT_DTYPES.items()}
    unused = np.full(len(arrays["scales"]), np.nan)
    return ColumnLayout(
        column_count,
        rounding_variances=unused,
        variance_floors=unused,
        spherical_variances=unused,
        has_short_scales=False,
        **arrays,
    )


def sum_by_membership(raw: Points, memberships: Array, context: ExecutionContext) -> Array:
    """Return float64[2, class, feature]: the sums of the observed values and of weight × membership[point, class]."""

    def sum_block(block_slice: tuple[Block, slice]) -> Array:
        block, block_rows = block_slice
        sums = np.zeros((2, memberships.shape[1], block.values.shape[1]))
        for rows in split_chunks(*block.values.shape):
            chunk = block.take_rows(rows)
            values, weights = chunk.load_coordinates(), memberships[block_rows][rows] * chunk.weights[:, None]
            observed_mask = ~np.isnan(values)
            sums[0] += np.einsum("ic,ij->cj", weights, np.where(observed_mask, values, 0.0))
            sums[1] += np.einsum("ic,ij->cj", weights, observed_mask.astype(np.float64))
        release_mapped_pages()
        return sums

    return np.sum(context.map(sum_block, raw.block_slices), axis=0)
