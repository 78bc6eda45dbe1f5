"""Column scaling and the steps after it: whitening and metric embedding."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from duckclust.distances import metrics
from duckclust.distances.blocks import Block
from duckclust.distances.catalog import METRICS
from duckclust.distances.tiles import compute_distances
from duckclust.preprocessing.column_spec import ColumnSpec
from duckclust.preprocessing.list_sql import CENTERING_STEPS, map_elements
from duckclust.preprocessing.rounding import DOUBLE_TOLERANCE, is_rounding_error
from duckclust.preprocessing.rows import ASSIGNABLE, RowRequirements
from duckclust.preprocessing.sql_parameters import SqlParameters
from duckclust.preprocessing.transform import Stored, TrainingRows, Transform, Transformed, dump_array, load_array
from duckclust.runtime.arrays import Array, compute_offsets
from duckclust.runtime.backend import add_results
from duckclust.runtime.context import ExecutionContext
from duckclust.schema.options import Options
from duckclust.stats.cluster_sums import compute_scatter_matrix
from duckclust.stats.medians import LabeledBlocks, search_medians


@dataclass(frozen=True)
class ColumnScaling(Transform):
    """(value − shift) × factor. `apply` only records it in the block, whose values stay compact."""

    shift: Array
    factor: Array  # 0 for a constant column.

    @classmethod
    def fit(cls, rows: TrainingRows) -> Self:
        shift, spread = _compute_location_and_spread(rows)
        factor = np.divide(1.0, spread, out=np.zeros(len(spread)), where=spread > 1e-300)
        if rows.options.metric_traits.accepts_categories:  # The weights apply to the terms of the distance.
            return cls(shift, factor)
        if rows.options.metric != "mahalanobis":
            return cls(shift, factor * rows.column_weights)
        moments = rows.moments  # Whitening needs z-scores, whatever `scale` is.
        varying_mask = (factor > 0) & ~is_rounding_error(moments.minimum, moments.maximum)
        sd = np.where(varying_mask, np.nan_to_num(moments.sd), 0.0)
        return cls(moments.mean, np.divide(1.0, sd, out=np.zeros(len(sd)), where=sd > 0))

    @classmethod
    def from_stored(cls, stored: Stored, options: Options) -> Self:
        return cls(load_array(stored["shift"]), load_array(stored["factor"]))

    def to_stored(self) -> Stored:
        return {"shift": dump_array(self.shift), "factor": dump_array(self.factor)}

    def apply(self, block: Block) -> Transformed:
        return block._replace(shift=self.shift, factor=self.factor), None

    def unscale_rows(self, rows: Array) -> Array:
        return np.divide(rows, self.factor, out=np.zeros(rows.shape), where=self.factor > 0) + self.shift

    def to_sql(self, parameters: SqlParameters) -> list[str]:
        shift, factor = parameters.add_array(self.shift), parameters.add_array(self.factor)
        return [map_elements("__x", f"(__v - {shift}[__j]) * {factor}[__j]")]


@dataclass(frozen=True)
class Whitening(Transform):
    """Maps z-scores to coordinates in which Mahalanobis distance is Euclidean. Collinear directions are dropped."""

    matrix: Array  # float64[column, coordinate]

    @classmethod
    def fit(cls, rows: TrainingRows) -> Self | None:
        if rows.options.metric != "mahalanobis":
            return None
        correlation = rows.blocks.map_reduce(_compute_block_scatter, add_results) / max(rows.row_count - 1, 1)
        variances, axes = np.linalg.eigh(correlation)
        keep_mask = variances > 1e-11 * max(variances[-1], 1.0)
        return cls(axes[:, keep_mask] / np.sqrt(variances[keep_mask]) if keep_mask.any() else np.zeros((len(axes), 1)))

    @classmethod
    def from_stored(cls, stored: Stored, options: Options) -> Self | None:
        return None if stored["whitening"] is None else cls(load_array(stored["whitening"]))

    def to_stored(self) -> Stored:
        return {"whitening": dump_array(self.matrix)}

    def apply(self, block: Block) -> Transformed:
        """BLAS would round by the shape of its operands, so a row's result would depend on its batch."""
        products = metrics.make_distance_kernel("products", False, len(self.matrix))
        rows = np.ascontiguousarray(compute_distances(products, block.load_coordinates(), self.matrix.T))
        return Block.from_values(rows, block.weights, block.row_counts), None

    def to_sql(self, parameters: SqlParameters) -> list[str]:
        axes = parameters.add_array(self.matrix.T)
        return [map_elements(axes, "list_dot_product(__x, __v)")]


@dataclass(frozen=True)
class MetricEmbedding(Transform):
    """Gives rows the form that an angular metric's kernel expects, and drops those left without a direction."""

    metric: str
    has_missing: bool

    @classmethod
    def fit(cls, rows: TrainingRows) -> Self | None:
        is_needed = rows.options.metric_traits.is_angular and not rows.options.transpose
        return cls(rows.options.metric, rows.has_missing) if is_needed else None

    @classmethod
    def from_stored(cls, stored: Stored, options: Options) -> Self | None:
        return cls(options.metric, True) if options.metric_traits.is_angular else None

    @property
    def _requirements(self) -> RowRequirements:
        return RowRequirements(1, True, METRICS[self.metric].is_centered)

    def apply(self, block: Block) -> Transformed:
        block = Block.from_values(block.load_coordinates(), block.weights, block.row_counts)
        keep_mask = self._requirements.classify_rows(block.values) == ASSIGNABLE
        indices = None if keep_mask.all() else np.flatnonzero(keep_mask)
        block = block if indices is None else block.take_rows(indices)
        return block._replace(values=metrics.embed_rows(self.metric, block.values, self.has_missing)), indices

    def to_sql(self, parameters: SqlParameters) -> list[str]:
        """The distance's SQL does the ranking and normalizing."""
        centering_steps = CENTERING_STEPS if METRICS[self.metric].is_centered else ()
        return [*centering_steps, f"CASE WHEN {self._requirements.to_sql()} THEN __x END"]


def _compute_location_and_spread(rows: TrainingRows) -> tuple[Array, Array]:
    """Return what to subtract from each column, and what to divide it by (0 for a constant)."""
    options, moments, observed_mask = rows.options, rows.moments, rows.moments.row_count > 0
    scales = np.where(rows.roles == "vector", options.resolve_scale(True), options.resolve_scale(False))
    scales[(rows.roles == "category") | rows.indicator_mask] = "none"
    ranges = np.where(observed_mask, moments.maximum - moments.minimum, 0.0)
    # Under a translation-invariant metric, a large offset would only cost the centers their precision.
    is_invariant = options.metric_traits.standardizes and not options.transpose
    shift = np.where(is_invariant & (np.abs(moments.mean) > 1e3 * ranges), moments.minimum, 0.0)
    spread = np.ones(len(scales))
    for scale in set(scales.tolist()) - {"none"}:
        if scale == "zscore":
            estimates = moments.mean, np.fmax(moments.sd, 0.0)
        else:
            estimates = (moments.minimum, ranges) if scale == "range" else _compute_median_and_mad(rows, ranges)
        shift, spread = np.where(scales == scale, estimates, (shift, spread))
    constant_mask = is_rounding_error(moments.minimum, moments.maximum)
    if options.row_scale != "none":  # Row scaling leaves errors relative to the largest value in any column.
        magnitude = np.fmax.reduce(
            np.abs([moments.minimum, moments.maximum]), axis=None, where=observed_mask, initial=0
        )
        constant_mask |= ranges < 1e-12 * magnitude
    spread[(scales != "none") & constant_mask] = 0.0
    if not options.metric_traits.accepts_categories:
        offsets = compute_offsets([spec.width for spec in rows.specs])
        for spec, start, stop in zip(rows.specs, offsets, offsets[1:], strict=False):
            if spec.has_indicators:
                shift[start:stop], spread[start:stop] = _compute_indicator_scaling(rows, spec, slice(start, stop))
    return np.where(observed_mask, shift, 0.0), spread


def _compute_indicator_scaling(rows: TrainingRows, spec: ColumnSpec, features: slice) -> tuple[Array | float, float]:
    """Return the location and the common spread with which a question's indicators count as one numeric column.

    Two answers differ in at most `count` indicators, so their distance is at most count ** (1 / power), which the
    spread cancels. A question of two levels then gives the distances of a boolean column under 'zscore' and 'range'.
    """
    options, count = rows.options, 2 if spec.role == "one_hot" else spec.width
    powers = {"manhattan": 1.0, "bray": 1.0, "maximum": np.inf, "minkowski": options.p}
    max_distance = count ** min(1 / powers.get(options.metric, 2.0), 32.0)  # The cap prevents overflow for tiny p.
    if options.resolve_scale(False) in ("none", "range"):
        return 0.0, max_distance
    pooled_sd = np.sqrt(np.nansum(rows.moments.sd[features] ** 2) / count)  # Also for 'mad', which is mostly 0 here.
    return rows.moments.mean[features], max_distance * pooled_sd


def _compute_median_and_mad(rows: TrainingRows, ranges: Array) -> tuple[Array, Array]:
    """As R's `mad`. Where most values tie, the scaled mean absolute deviation replaces it."""
    bounds = rows.moments.minimum[None], rows.moments.maximum[None]
    median = search_medians(rows.blocks, _label_one_cluster, rows.row_count, bounds)[0]
    bounds = np.zeros((1, len(ranges))), ranges[None]
    deviation = search_medians(rows.blocks, _label_one_cluster, rows.row_count, bounds, median)[0]
    # A median near 0 can be the residue of a subtraction, whose error follows the column's range.
    # The cap keeps an extreme outlier from making a real deviation look like rounding error.
    is_residue = deviation <= DOUBLE_TOLERANCE * np.minimum(ranges, 1e3)
    spread = np.where(is_residue | is_rounding_error(median, median + deviation), 0.0, 1.4826 * deviation)
    if (spread == 0).any():
        total, weight = rows.blocks.map_reduce(partial(_sum_deviations, median), add_results)
        spread = np.where(spread == 0, np.sqrt(np.pi / 2) * total / np.maximum(weight, 1e-300), spread)
    return median, np.nan_to_num(spread)


def _compute_block_scatter(block: Block, context: ExecutionContext) -> Array:
    return compute_scatter_matrix([block], 0.0, context)


def _label_one_cluster(block: Block, context: ExecutionContext) -> LabeledBlocks:
    return [(block, None)]


def _sum_deviations(median: Array, block: Block, context: ExecutionContext) -> Array:
    """Return float64[2, column]: Σ weight × |value − median|, and the observed weight."""
    deviations = np.abs(block.load_coordinates() - median)
    return np.array([block.weights @ np.nan_to_num(deviations), block.weights @ ~np.isnan(deviations)])
