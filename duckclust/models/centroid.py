"""The model that assigns a row to the nearest mean, median or medoid."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from duckclust.algorithms.representatives import add_centers
from duckclust.algorithms.result import FitResult
from duckclust.dataset.groups import Group
from duckclust.distances import metrics
from duckclust.distances.blocks import Block
from duckclust.distances.codegen import UNDEFINED_INDEX
from duckclust.distances.points import TIE_TOLERANCE, SortedCenters, assign_block
from duckclust.distances.tiles import DistanceKernel
from duckclust.models.centroid_kernel import StackedCentroids
from duckclust.models.distance_sql import build_distance_sql
from duckclust.models.model import BufferInputs, BufferScorer, Model, Prediction, make_block
from duckclust.preprocessing.column_spec import ColumnSpec
from duckclust.preprocessing.list_sql import bind_variable, format_doubles, map_elements
from duckclust.preprocessing.preprocessor import Preprocessor
from duckclust.preprocessing.sql_parameters import SqlParameters
from duckclust.preprocessing.transform import Stored, dump_array, load_array
from duckclust.runtime.arrays import Array, argsort_rows, compute_sort_keys
from duckclust.runtime.context import ExecutionContext
from duckclust.schema.options import Options
from duckclust.stats.cluster_sums import compute_cluster_sums, compute_means
from duckclust.stats.medians import compute_medians

_MAX_SELF_DISTANCE = 1e-9  # Above the rounding error in a row's distance to itself.


@dataclass
class CentroidModel(Model):
    kind = "centroid"

    preprocessor: Preprocessor
    undefined_distance: float  # Of a pair with no observed column in common.
    points: Array  # float64[cluster, coordinate], after preprocessing.
    centers: Array

    @classmethod
    def complete_result(cls, group: Group, result: FitResult, context: ExecutionContext) -> FitResult:
        return add_centers(group.points, result, context)

    @classmethod
    def from_fit(cls, group: Group, result: FitResult, specs: Sequence[ColumnSpec], context: ExecutionContext) -> Self:
        assert result.centers is not None
        raw = replace(group.points, blocks=group.raw_blocks)
        if result.medoids is not None:
            centers = raw.load_coordinates(result.medoids)
        elif raw.metric == "manhattan":
            centers = compute_medians(raw.blocks, result.labels, result.k, context)
        else:
            centers = compute_means(compute_cluster_sums(raw, result.labels, result.k, context), np.nan)
        undefined_distance = float(np.nan_to_num(group.points.distance_kernel.params[UNDEFINED_INDEX], nan=1.0))
        return cls(group.preprocessor, undefined_distance, result.centers, centers)

    @classmethod
    def from_dict(cls, stored: Stored, options: Options) -> Self:
        points, centers = (load_array([cluster[key] for cluster in stored["clusters"]]) for key in ("point", "center"))
        return cls(Preprocessor.from_stored(stored, options), stored["undefined"], points, centers)

    def to_dict(self) -> Stored:
        pairs = zip(dump_array(self.points), dump_array(self.centers), strict=True)
        clusters = [{"point": point, "center": center} for point, center in pairs]
        return {"undefined": self.undefined_distance, **self.preprocessor.to_stored(), "clusters": clusters}

    def predict(self, rows: Array, cancel_flag: Array) -> Prediction:
        block, indices = self.preprocessor.apply(make_block(rows))
        labels, distances = self._find_nearest(block, cancel_flag)
        if indices is not None:
            nearest = labels, distances
            labels, distances = np.full(len(rows), -1, np.int32), np.full(len(rows), np.nan)
            labels[indices], distances[indices] = nearest
        if self._shadowed_clusters and len(candidates := np.flatnonzero(distances <= _MAX_SELF_DISTANCE)):
            keys = compute_sort_keys(rows[candidates])
            for cluster in self._shadowed_clusters:
                labels[candidates[keys == compute_sort_keys(self.centers[[cluster]])]] = cluster
        return Prediction(labels, {"cluster_distance": distances})

    def to_sql(self, parameters: SqlParameters) -> str:
        options, order = self.preprocessor.options, argsort_rows(self.points)
        distance = build_distance_sql(
            options, self.points.shape[1], self.undefined_distance, self.preprocessor.term_weights, parameters
        )
        distances = f"list_transform({parameters.add_array(self.points[order])}, lambda __c: {distance})"
        tolerance = format_doubles(metrics.get_tie_tolerance(options.metric))
        is_nearest = map_elements("__d", f"__v <= list_min(__d) * {format_doubles(1 + TIE_TOLERANCE)} + {tolerance}")
        nearest = f"{parameters.add_array(order + 1)}[list_position({is_nearest}, true)]"
        sql = self.preprocessor.to_sql(bind_variable("__d", distances, nearest), parameters)
        if not self._shadowed_clusters:
            return sql
        clusters = np.array(self._shadowed_clusters[::-1])  # The last match wins, as in `predict`.
        is_center = map_elements(parameters.add_array(self.centers[clusters]), "__x IS NOT DISTINCT FROM __v")
        return f"coalesce({parameters.add_array(clusters + 1)}[list_position({is_center}, true)], {sql})"

    @classmethod
    def make_buffer_scorer(
        cls, models: Sequence[Self], inputs: BufferInputs, min_observed_count: int, cancel_flag: Array
    ) -> BufferScorer | None:
        if any(len(model.preprocessor.steps) > 1 or model._shadowed_clusters for model in models):
            return None
        if models[0].preprocessor.term_weights is not None:
            return None
        groups = [(model.preprocessor.scaling, model._distance_kernel, model._sorted_centers) for model in models]
        options = models[0].preprocessor.options
        return StackedCentroids(groups, options, inputs, min_observed_count, cancel_flag).score_buffers

    @cached_property
    def _distance_kernel(self) -> DistanceKernel:
        distance_kernel = self.preprocessor.make_distance_kernel(self.points.shape[1])
        return metrics.set_undefined_distance(distance_kernel, self.undefined_distance)

    @cached_property
    def _sorted_centers(self) -> SortedCenters:
        """Ties are broken by the order of the stored points, as in the fit."""
        embedded = metrics.embed_rows(self.preprocessor.options.metric, self.points.copy(), True)
        return SortedCenters.from_rows(self.points, embedded)

    @cached_property
    def _shadowed_clusters(self) -> list[int]:
        """The clusters whose center ties with another for itself, and loses: missing values allow distance 0.

        A row that equals such a center belongs to that cluster, as in the fit.
        """
        order, rows = self._sorted_centers
        labels, _ = self._find_nearest(make_block(rows), np.zeros(1, np.uint8))
        return order[labels != order].tolist()

    def _find_nearest(self, block: Block, cancel_flag: Array) -> tuple[Array, Array]:
        labels, distances = np.empty(len(block.values), np.int32), np.empty(len(block.values))
        assign_block(self._distance_kernel, block, self._sorted_centers, labels, distances, cancel_flag)
        return labels, distances
