"""The sequence of transforms from raw rows to points: fitted to one group's rows, then applied to any others."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from duckclust.distances import metrics
from duckclust.distances.blocks import Block
from duckclust.distances.formulas import MAX_UNSCALED_POWER
from duckclust.distances.points import Points
from duckclust.distances.tiles import DistanceKernel
from duckclust.distances.weighted_mean import make_weighted_mean_kernel
from duckclust.preprocessing.column_spec import list_feature_names
from duckclust.preprocessing.column_transforms import ColumnScaling, MetricEmbedding, Whitening
from duckclust.preprocessing.list_sql import bind_transformed_row
from duckclust.preprocessing.row_transforms import Imputation, Logarithm, OrdinalRanks, RowScaling
from duckclust.preprocessing.sql_parameters import SqlParameters
from duckclust.preprocessing.transform import Stored, TrainingRows, Transform, Transformed, dump_array, load_array
from duckclust.runtime.arrays import Array
from duckclust.runtime.backend import Backend
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import ClusterError
from duckclust.schema.options import Options

# The steps before and after column scaling, in order. At most one of the latter applies.
_ROW_TRANSFORMS: list[type[Transform]] = [Logarithm, OrdinalRanks, Imputation, RowScaling]
_METRIC_TRANSFORMS: list[type[Transform]] = [Whitening, MetricEmbedding]
# A stored model has each of these keys, also for an absent step.
_STORED_DEFAULTS: Stored = {"ranks": [], "shift": None, "factor": None, "fill": None, "whitening": None}


@dataclass(frozen=True)
class Preprocessor:
    options: Options
    row_steps: list[Transform]
    scaling: ColumnScaling
    metric_steps: list[Transform]
    has_missing: bool  # Whether points can have missing coordinates.
    term_weights: Array | None = None  # float64[feature], if gower or hamming is a weighted mean.

    @classmethod
    def from_stored(cls, stored: Stored, options: Options) -> Preprocessor:
        row_steps, metric_steps = (
            [step for transform in transforms if (step := transform.from_stored(stored, options))]
            for transforms in (_ROW_TRANSFORMS, _METRIC_TRANSFORMS)
        )
        scaling = ColumnScaling.from_stored(stored, options)
        term_weights = load_array(stored["term_weights"]) if "term_weights" in stored else None
        return cls(options, row_steps, scaling, metric_steps, options.metric != "mahalanobis", term_weights)

    def to_stored(self) -> Stored:
        stored = _STORED_DEFAULTS | {key: value for step in self.steps for key, value in step.to_stored().items()}
        return stored if self.term_weights is None else stored | {"term_weights": dump_array(self.term_weights)}

    @property
    def steps(self) -> list[Transform]:
        return [*self.row_steps, self.scaling, *self.metric_steps]

    @property
    def shift(self) -> Array:
        return self.scaling.shift

    @property
    def factor(self) -> Array:
        return self.scaling.factor

    def apply(self, block: Block) -> Transformed:
        return _apply_steps(self.steps, block)

    def finish_block(self, block: Block) -> Transformed:
        """Apply the steps that follow `row_steps`."""
        return _apply_steps([self.scaling, *self.metric_steps], block)

    def to_sql(self, body: str, parameters: SqlParameters) -> str:
        """Return SQL that evaluates `body` with the raw row __x replaced by its point."""
        return bind_transformed_row([sql for step in self.steps for sql in step.to_sql(parameters)], body)

    def allow_missing_values(self, blocks: list[Block]) -> Preprocessor:
        """Adapt a preprocessor that was fitted to complete rows to the raw `blocks`, which may not be complete."""
        if self.options.metric == "mahalanobis":
            row_steps = [*self.row_steps, Imputation(self.shift)]
            return replace(self, row_steps=sorted(row_steps, key=lambda step: _ROW_TRANSFORMS.index(type(step))))
        if not any(np.isnan(block.load_coordinates()).any() for block in blocks):
            return self
        metric_steps: list[Transform] = [MetricEmbedding(self.options.metric, True) for _ in self.metric_steps]
        return replace(self, metric_steps=metric_steps, has_missing=True)

    def make_points(self, blocks: list[Block]) -> Points:
        distance_kernel = self.make_distance_kernel(len(blocks[0].shift))
        return Points(blocks, distance_kernel, self.options.metric, self._formula, self.has_missing)

    def make_distance_kernel(self, width: int) -> DistanceKernel:
        """Undefined distances are NaN until `set_undefined_distance` replaces them."""
        if self.term_weights is not None:
            return make_weighted_mean_kernel(self._formula, self.term_weights)
        return metrics.make_distance_kernel(self._formula, self.has_missing, width, self.options.p)

    @property
    def _formula(self) -> str:
        # Rows are never compared if transposed, so they are not embedded for the metric.
        return "euclidean" if self.options.transpose else metrics.select_formula(self.options.metric, self.has_missing)


def fit_preprocessor(raw: TrainingRows) -> tuple[Preprocessor, Backend[Block]]:
    """Return the preprocessor, and the blocks after its `row_steps`."""
    row_steps: list[Transform] = []
    prepared = raw
    for transforms in (_ROW_TRANSFORMS[:1], _ROW_TRANSFORMS[1:]):  # Imputation needs the mean of the logarithms.
        if steps := [step for transform in transforms if (step := transform.fit(prepared))]:
            prepared = _transform_rows(steps, prepared)
            row_steps += steps
    scaling = ColumnScaling.fit(prepared)
    _check_metric_domain(scaling, prepared)
    metric_steps: list[Transform] = []
    if embedding := MetricEmbedding.fit(prepared):
        metric_steps.append(embedding)
    elif raw.options.metric == "mahalanobis" and (whitening := Whitening.fit(_transform_rows([scaling], prepared))):
        metric_steps.append(whitening)
    term_weights = _compute_term_weights(raw)
    return Preprocessor(
        raw.options, row_steps, scaling, metric_steps, prepared.has_missing, term_weights
    ), prepared.blocks


def _transform_rows(steps: list[Transform], rows: TrainingRows) -> TrainingRows:
    return replace(rows, blocks=rows.blocks.map_blocks(partial(_transform_block, steps), "scaling"))


def _transform_block(steps: list[Transform], block: Block, context: ExecutionContext) -> Block:
    result, _ = _apply_steps(steps, block)
    return result._replace(values=context.memory.retain(result.values))


def _compute_term_weights(rows: TrainingRows) -> Array | None:
    """A question's indicators share its weight."""
    if not rows.options.metric_traits.accepts_categories:
        return None
    indicator_counts = rows.repeat_by_feature([spec.width if spec.has_indicators else 1 for spec in rows.specs])
    weights = rows.column_weights / indicator_counts
    return None if (weights == weights[0]).all() else weights


def _apply_steps(steps: Iterable[Transform], block: Block) -> Transformed:
    indices = None  # Only the last step can drop rows.
    for step in steps:
        block, indices = step.apply(block)
    return block, indices


def _check_metric_domain(scaling: ColumnScaling, rows: TrainingRows) -> None:
    options, moments, observed_mask = rows.options, rows.moments, rows.moments.row_count > 0
    minima = (np.where(observed_mask, moments.minimum, scaling.shift) - scaling.shift) * scaling.factor
    if options.metric == "bray" and (minima < 0).any():
        name = list_feature_names(rows.specs)[minima.argmin()]
        is_scaled = options.scale not in ("auto", "none") or options.row_scale != "none"
        raise ClusterError(
            f"metric 'bray' needs values of 0 or more, but {name} has the negative {minima.min():g}"
            + (" once scaled. Leave scale and row_scale out." if is_scaled else ". Use another metric.")
        )
    max_range = (np.where(observed_mask, moments.maximum - moments.minimum, 0.0) * scaling.factor).max()
    is_unscaled_power = options.metric == "minkowski" and options.p <= MAX_UNSCALED_POWER
    if is_unscaled_power and max_range > 0 and abs(options.p * np.log10(max_range)) > 250:
        raise ClusterError(f"p is {options.p:g}, too large to compute. Use metric := 'maximum'.")
    if options.metric == "mahalanobis" and rows.has_missing:
        name = list_feature_names(rows.specs)[moments.row_count.argmin()]
        raise ClusterError(
            f"metric 'mahalanobis' needs complete rows, but {name} has missing values. "
            "Pass missing := 'drop' or missing := 'mean'."
        )
