"""The models that assign a row by its nearest fitted point, or call it noise. The rules are in `density.classifier`.

Points are stored before preprocessing, where answers take one byte each, and in the fit's order, which breaks ties.
"""

import threading
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from duckclust.algorithms.density.classifier import DbscanClassifier, DensityClassifier, HdbscanClassifier
from duckclust.algorithms.neighbors.index import NeighborIndex
from duckclust.algorithms.result import FitResult
from duckclust.dataset.groups import Group
from duckclust.distances import metrics
from duckclust.distances.codegen import UNDEFINED_INDEX
from duckclust.models.density_margins import estimate_share_margins
from duckclust.models.estimates import Estimate, list_center_estimates
from duckclust.models.model import Model, Prediction, make_block
from duckclust.models.packed_arrays import pack_array, unpack_array
from duckclust.models.reference import FeatureKinds
from duckclust.preprocessing.column_spec import ColumnSpec
from duckclust.preprocessing.column_transforms import MetricEmbedding
from duckclust.preprocessing.preprocessor import Preprocessor
from duckclust.preprocessing.sql_parameters import SqlParameters
from duckclust.preprocessing.transform import Stored, dump_array, load_array
from duckclust.runtime.arrays import Array, concatenate_arrays
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import ClusterError
from duckclust.runtime.memory import format_bytes
from duckclust.schema.options import Options
from duckclust.stats.cluster_sums import compute_cluster_sums, compute_means

_MAX_STORED_BYTES = 100_000_000  # Of all groups' points, before compression.
_TEXT_COPY_COUNT = 6  # A spec is Base64, and is copied on its way between JSON and DuckDB.
_INDEX_BYTES_PER_POINT = 100  # Besides the coordinates.


@dataclass
class DensityModel(Model):
    """Index 0 of `centers` is noise."""

    first_cluster_number = 0
    has_scores = False
    bytes_per_point: ClassVar[int]  # Besides its values.

    preprocessor: Preprocessor  # Its `has_missing` is the fit's, so that distances equal the fit's to the last bit.
    undefined_distance: float  # Of a pair with no observed column in common.
    centers: Array
    values: Array  # [point, feature], before preprocessing, as in `Block.values`
    labels: Array  # int32[point], as in `DensityClassifier`
    parameters: dict[str, Array]  # The classifier's other fields.
    margins: Array  # As `share_margins`.
    _context: ExecutionContext | None = field(default=None, init=False)
    _classifiers: dict[bool, DensityClassifier] = field(default_factory=dict, init=False)  # By `has_missing`.
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False)

    @classmethod
    def check_size(cls, groups: Sequence[Group], context: ExecutionContext) -> None:
        point_count = sum(group.points.point_count for group in groups)
        byte_count = sum(block.values.nbytes for group in groups for block in group.raw_blocks)
        byte_count += point_count * cls.bytes_per_point
        if byte_count > _MAX_STORED_BYTES:
            raise ClusterError(
                f"a model of method '{cls.kind}' stores its rows, and these {point_count:,} take "
                f"{format_bytes(byte_count)}, over the limit of {format_bytes(_MAX_STORED_BYTES)}. Fit a sample."
            )
        context.memory.require(_TEXT_COPY_COUNT * byte_count, f"storing {point_count:,} rows", "Fit a sample")

    @classmethod
    def from_fit(cls, group: Group, result: FitResult, specs: Sequence[ColumnSpec], context: ExecutionContext) -> Self:
        raw, labels = replace(group.points, blocks=group.raw_blocks), result.output_labels
        centers = compute_means(compute_cluster_sums(raw, labels, result.k + 1, context), np.nan)
        is_one_dtype = len({block.values.dtype for block in raw.blocks}) == 1
        values = concatenate_arrays([block.values for block in raw.blocks]) if is_one_dtype else raw.load_rows()
        for j in np.flatnonzero(FeatureKinds.from_specs(specs).nominal_mask):
            codes = make_block(np.ascontiguousarray(values[:, [j]])).load_coordinates()[:, 0]
            centers[:, j] = _compute_modes(codes, labels, raw.weights, len(centers))
        undefined_distance = float(np.nan_to_num(group.points.distance_kernel.params[UNDEFINED_INDEX], nan=1.0))
        selection, parameters = cls._extract_parameters(result.density)
        margins = estimate_share_margins(group.points, result, context)
        point_arrays = values[selection], result.labels[selection]
        return cls(group.preprocessor, undefined_distance, centers, *point_arrays, parameters, margins)

    @classmethod
    def from_dict(cls, stored: Stored, options: Options) -> Self:
        preprocessor = _set_has_missing(Preprocessor.from_stored(stored, options), stored["has_missing"])
        centers = load_array([cluster["center"] for cluster in stored["clusters"]])
        arrays = {name: unpack_array(array) for name, array in stored["clusters"][0]["points"].items()}
        values, labels = arrays.pop("values"), arrays.pop("labels")
        margins = load_array([cluster["share_margins"] for cluster in stored["clusters"]]).T
        return cls(preprocessor, stored["undefined"], centers, values, labels, arrays, margins)

    def to_dict(self) -> Stored:
        """Only the row of cluster 0 holds what grows with the points or the clusters."""
        pairs = zip(dump_array(self.centers), self.margins.T.round(6).tolist(), strict=True)
        clusters = [{"center": center, "share_margins": margins} for center, margins in pairs]
        arrays = {"values": self.values, "labels": self.labels} | self.parameters
        clusters[0]["points"] = {name: pack_array(array) for name, array in arrays.items()}
        shared = {"undefined": self.undefined_distance, "has_missing": bool(self.preprocessor.has_missing)}
        return shared | self.preprocessor.to_stored() | {"clusters": clusters}

    @property
    def share_margins(self) -> Array:
        return self.margins

    def bind_context(self, context: ExecutionContext) -> None:
        self._context = context

    def predict(self, rows: Array, cancel_flag: Array) -> Prediction:
        """A fit to complete rows compares complete rows as it did, and only the others pairwise."""
        assert self._context
        block = make_block(rows)
        for step in self.preprocessor.row_steps:
            block, _ = step.apply(block)
        pairwise_mask = np.isnan(block.values).any(axis=1) | self.preprocessor.has_missing
        labels, columns = np.full(len(rows), -1, np.int32), dict[str, Array]()
        for has_missing in (False, True):
            if not len(indices := np.flatnonzero(pairwise_mask == has_missing)):
                continue
            points, remaining = _set_has_missing(self.preprocessor, has_missing).finish_block(block.take_rows(indices))
            if not len(indices := indices if remaining is None else indices[remaining]):
                continue
            result = self._classify_points(points.load_coordinates(), has_missing, self._context)
            labels[indices] = result.output_labels
            for name, values in result.point_columns.items():
                columns.setdefault(name, np.zeros(len(rows)))[indices] = values
        return Prediction(labels, columns)

    def to_sql(self, parameters: SqlParameters) -> NoReturn:
        raise ClusterError(
            f"a model of method '{self.kind}' searches its fitted rows, so it has no SQL expression. "
            "Use cluster_predict, or pass its labels to cluster_typing for a rule that has one."
        )

    def list_estimates(self, specs: Sequence[ColumnSpec]) -> Iterator[Estimate]:
        return list_center_estimates(self.centers, specs, self.first_cluster_number)

    @classmethod
    @abstractmethod
    def _extract_parameters(cls, classifier: Any) -> tuple[Array | slice, dict[str, Array]]:
        """Return the points to store, and `parameters`."""

    @abstractmethod
    def _make_classifier(self, index: NeighborIndex) -> DensityClassifier: ...

    def _classify_points(self, rows: Array, has_missing: bool, context: ExecutionContext) -> FitResult:
        """`rows` is float64[row, coordinate], after preprocessing. The first call builds the index."""
        with self._lock:
            if has_missing not in self._classifiers:
                self._classifiers[has_missing] = self._build_classifier(has_missing, context)
        return self._classifiers[has_missing].predict_in_parallel(rows, context)

    def _build_classifier(self, has_missing: bool, context: ExecutionContext) -> DensityClassifier:
        point_count, width = self.values.shape
        byte_count = point_count * (24 * width + _INDEX_BYTES_PER_POINT)
        context.memory.require(byte_count, f"the index of the model's {point_count:,} rows", "Fit a sample")
        preprocessor = _set_has_missing(self.preprocessor, has_missing)
        points = preprocessor.make_points([preprocessor.apply(make_block(self.values))[0]])
        distance_kernel = metrics.set_undefined_distance(points.distance_kernel, self.undefined_distance)
        index = NeighborIndex(replace(points, distance_kernel=distance_kernel), points.load_rows(), context)
        return self._make_classifier(index)


class DbscanModel(DensityModel):
    """Stores only the core points."""

    kind = "dbscan"
    bytes_per_point = 4

    def get_cluster_values(self, index: int) -> dict[str, Any]:
        return {"noise": index == 0, "eps": self.parameters["eps"].item()}

    @classmethod
    def _extract_parameters(cls, classifier: DbscanClassifier) -> tuple[Array, dict[str, Array]]:
        return classifier.core_mask, {"eps": np.array([classifier.eps], np.float64)}

    def _make_classifier(self, index: NeighborIndex) -> DbscanClassifier:
        k, core_mask, eps = len(self.centers) - 1, np.ones(len(self.labels), bool), self.parameters["eps"].item()
        return DbscanClassifier(index, self.labels, k, core_mask, eps)

    def _classify_points(self, rows: Array, has_missing: bool, context: ExecutionContext) -> FitResult:
        if len(self.labels):
            return super()._classify_points(rows, has_missing, context)
        columns = {"cluster_core": np.zeros(len(rows))}  # An index needs at least one point.
        return FitResult(0, np.zeros(len(rows), np.int32), point_columns=columns, has_noise=True)


class HdbscanModel(DensityModel):
    kind = "hdbscan"
    bytes_per_point = 28

    def get_cluster_values(self, index: int) -> dict[str, Any]:
        distance = self.parameters["birth_level"][index - 1].item() if index else None
        return {"noise": index == 0, "split_distance": distance}

    @classmethod
    def _extract_parameters(cls, classifier: HdbscanClassifier) -> tuple[slice, dict[str, Array]]:
        names = "point_level", "peak_level", "birth_level", "death_level", "core_weights"
        return slice(None), {name: getattr(classifier, name) for name in names}

    def _make_classifier(self, index: NeighborIndex) -> HdbscanClassifier:
        k = len(self.centers) - 1
        return HdbscanClassifier(index, self.labels, k, **self.parameters)


def _set_has_missing(preprocessor: Preprocessor, has_missing: bool) -> Preprocessor:
    steps = [
        replace(step, has_missing=has_missing) if isinstance(step, MetricEmbedding) else step
        for step in preprocessor.metric_steps
    ]
    return replace(preprocessor, metric_steps=steps, has_missing=has_missing)


def _compute_modes(codes: Array, labels: Array, weights: Array, cluster_count: int) -> Array:
    """Return each cluster's code of the largest weight, the lowest if several tie, or NaN. Arguments are by point."""
    observed_mask, modes = ~np.isnan(codes), np.full(cluster_count, np.nan)
    levels, level_indices = np.unique(codes[observed_mask], return_inverse=True)
    cells, cell_indices = np.unique(labels[observed_mask] * np.int64(len(levels)) + level_indices, return_inverse=True)
    cells = cells[(-np.bincount(cell_indices, weights[observed_mask])).argsort(kind="stable")]
    clusters, first_indices = np.unique(cells // len(levels), return_index=True)
    modes[clusters] = levels[cells[first_indices] % len(levels)]
    return modes
