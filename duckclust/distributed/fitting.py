"""Fits a method to a distributed dataset, and summarizes its clusters over all rows in one last pass."""

from dataclasses import asdict, replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from duckclust.algorithms.mixture.driver import MAX_AUTOMATIC_K, add_statistics, search_mixture, sum_fit_terms
from duckclust.algorithms.mixture.fitted import Mixture
from duckclust.algorithms.mixture.layout import infer_layout
from duckclust.algorithms.mixture.rows import BackendRows, EncodedRows
from duckclust.algorithms.mixture.search import MixtureSearch
from duckclust.algorithms.result import FitResult, rank_clusters
from duckclust.distances.points import Points, split_blocks
from duckclust.distributed.centers import compute_cluster_medians, find_centers
from duckclust.distributed.columns import EncodedChunk
from duckclust.distributed.dataset import DistributedDataset
from duckclust.distributed.medoids import assign_to_nearest_medoid, find_medoids
from duckclust.distributed.samples import draw_start_sample
from duckclust.distributed.space import BlockPair, PointSpace, get_prepared_block
from duckclust.ingest.columns import widen_values
from duckclust.models.centroid import CentroidModel
from duckclust.models.mixture import MixtureClassifier, sum_by_membership
from duckclust.models.model import Model
from duckclust.models.reference import FeatureKinds, RowCounts, Sample, compute_reference, compute_scores
from duckclust.models.stored_model import StoredModel, make_group_key
from duckclust.preprocessing.transform import Stored
from duckclust.runtime.arrays import Array, argsort_rows
from duckclust.runtime.backend import add_fields, add_results
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import TooFewRowsError
from duckclust.schema.options import Options
from duckclust.stats.cluster_sums import compute_cluster_sums, compute_means


class Method(Protocol):
    """The part of a `MethodSpec` that this layer reads."""

    @property
    def name(self) -> str: ...


class DistributedFit(NamedTuple):
    """Weights have a mean of 1 over the rows with positive weight."""

    # The objective and a mixture's statistics cover all rows. `labels` and `point_columns` are those of the sample.
    result: FitResult
    model: Model
    cluster_weights: Array  # float64[cluster]
    row_counts: Array  # float64[cluster], of the rows with positive weight


class _ClusterTotals(NamedTuple):
    weights: Array  # float64[cluster]
    row_counts: Array
    raw_sums: Array  # float64[2, cluster, feature]: the weighted sums of the source's values, then their weights
    objective_terms: Array  # The objective, or a mixture's `sum_fit_terms`.


def fit_distributed(
    dataset: DistributedDataset, method: Method, k: int | None, parameters: Any, context: ExecutionContext
) -> DistributedFit:
    """`parameters` is the method's `MethodParameters`. A mixture chooses k if it is None."""
    parameters = parameters.bind_columns(dataset.column_specs)
    if method.name in ("gmm", "latent_class"):
        fit = _fit_mixture(dataset, k, parameters, method.name == "latent_class", context)
    elif method.name == "clara":
        assert k
        raw_medoids, medoids = find_medoids(dataset, k, context, **asdict(parameters))
        fit = _summarize_centers(dataset, medoids, raw_medoids, context)
    else:
        assert k
        fit = _summarize_centers(dataset, find_centers(dataset, k, context, **asdict(parameters)), None, context)
    points = dataset.sample.groups[0].points
    sample = fit.result.assign_points(points, points, context)
    return fit._replace(result=replace(fit.result, labels=sample.labels, point_columns=sample.point_columns))


def build_stored_model(dataset: DistributedDataset, fit: DistributedFit) -> tuple[StoredModel, list[Array]]:
    """Return the model and its row count in each cluster, as `fit_stored_model` does."""
    result, model, cluster_weights, row_counts = fit
    totals, weighted_count = dataset.totals, float(row_counts.sum())
    if totals.zero_weight_count:
        task = partial(_count_zero_weight_rows, type(model), model.to_dict(), dataset.options)
        row_counts = row_counts + dataset.chunks.map_reduce(task, add_results, "assigning rows")
    unassigned_count = dataset.row_count - round(row_counts.sum())
    counts = RowCounts(dataset.row_count, unassigned_count, weighted_count, totals.design_effect)
    sample = Sample.from_blocks(dataset.sample.groups[0].raw_blocks)
    if dataset.sample.item_count < totals.weighted_count:
        draw_count = max(round(dataset.sample.item_count / totals.design_effect), 1)
        sample = sample._replace(draw_count=min(sample.draw_count or draw_count, draw_count))
    columns = {name: values[sample.indices] for name, values in result.point_columns.items()}
    scores, kinds = (
        compute_scores(result.labels[sample.indices], columns),
        FeatureKinds.from_specs(dataset.column_specs),
    )
    reference, key = compute_reference(sample, scores, cluster_weights, model, kinds, counts), make_group_key(())
    stored = StoredModel(
        dataset.options, dataset.column_specs, {key: model}, [], references={key: reference.to_stored()}
    )
    return stored, [row_counts]


def _summarize_centers(
    dataset: DistributedDataset, centers: Array, raw_medoids: Array | None, context: ExecutionContext
) -> DistributedFit:
    """Number the clusters by descending weight, and express their centers in the source's units."""
    space, k = dataset.space, len(centers)
    task = partial(_sum_clusters, space, centers, raw_medoids is not None)
    totals = dataset.pairs.map_reduce(task, add_fields, "assigning rows")
    nonempty_count = int(np.count_nonzero(totals.weights))
    if dataset.options.metric_traits.is_angular:  # Angular centers can differ only by rounding error.
        nonempty_count = min(nonempty_count, len(np.unique(centers.round(12), axis=0)))
    if nonempty_count < k:
        raise TooFewRowsError(k, nonempty_count)
    raw_centers = compute_means(totals.raw_sums, np.nan) if raw_medoids is None else raw_medoids
    if raw_medoids is None and dataset.options.metric == "manhattan":
        guess = space.preprocessor.scaling.unscale_rows(centers)
        radius = 1e-9 * np.abs(guess)
        raw_centers = compute_cluster_medians(dataset, space, centers, (guess - radius, guess + radius), True)
    order = rank_clusters(totals.weights, argsort_rows(centers))
    result = FitResult(k, np.empty(0, np.int32), float(totals.objective_terms), centers=centers[order])
    undefined_distance = float(np.nan_to_num(space.undefined_distance, nan=1.0))
    model = CentroidModel(space.preprocessor, undefined_distance, centers[order], raw_centers[order])
    return DistributedFit(result, model, totals.weights[order], totals.row_counts[order])


def _fit_mixture(
    dataset: DistributedDataset, k: int | None, parameters: Any, is_latent_class: bool, context: ExecutionContext
) -> DistributedFit:
    space, row_count, seed = dataset.space, dataset.totals.weighted_count, parameters.seed
    sample = draw_start_sample(dataset.pairs, space, row_count, k or MAX_AUTOMATIC_K, seed, context)
    points, blocks = space.make_points(split_blocks([sample.prepared])), dataset.pairs.map_blocks(get_prepared_block)
    if k and k > points.point_count:
        raise TooFewRowsError(k, points.point_count)
    layout = infer_layout(points, context, is_latent_class, parameters.nominal_names, blocks)
    rows, sample_rows = BackendRows(blocks, row_count, layout, context), EncodedRows(points, layout, context)
    search = MixtureSearch(rows, seed, parameters.nstart, parameters.max_iter, sample_rows)
    result = search_mixture(search, k, "diag" if is_latent_class else parameters.covariance)
    totals = dataset.pairs.map_reduce(partial(_sum_classes, space, result.mixture), add_fields, "assigning rows")
    result = add_statistics(result, totals.objective_terms, rows.total_weight)
    model = MixtureClassifier.from_sums(space.preprocessor, result, totals.raw_sums)
    return DistributedFit(result, model, totals.weights, totals.row_counts)


def _sum_clusters(
    space: PointSpace, centers: Array, are_medoids: bool, pair: BlockPair, context: ExecutionContext
) -> _ClusterTotals:
    points, k = space.make_points([pair.prepared]), len(centers)
    assign = assign_to_nearest_medoid if are_medoids else Points.find_nearest
    labels, distances = assign(points, centers, context)
    power = 2 if points.formula == "euclidean" and not are_medoids else 1
    raw_sums = compute_cluster_sums(replace(points, blocks=[pair.raw]), labels, k, context)
    return _make_totals(pair, labels, raw_sums, (pair.raw.weights * distances**power).sum())


def _sum_classes(space: PointSpace, mixture: Mixture, pair: BlockPair, context: ExecutionContext) -> _ClusterTotals:
    points = space.make_points([pair.prepared])
    prediction = mixture.predict_points(points, context)
    raw_sums = sum_by_membership(replace(points, blocks=[pair.raw]), prediction.memberships, context)
    return _make_totals(pair, prediction.labels, raw_sums, sum_fit_terms(points, prediction, context))


def _make_totals(pair: BlockPair, labels: Array, raw_sums: Array, objective_terms: Array) -> _ClusterTotals:
    k = raw_sums.shape[1]
    weights, row_counts = np.bincount(labels, pair.raw.weights, k), np.bincount(labels, minlength=k).astype(np.float64)
    return _ClusterTotals(weights, row_counts, raw_sums, objective_terms)


def _count_zero_weight_rows(
    model_class: type[Model], stored: Stored, options: Options, chunk: EncodedChunk, context: ExecutionContext
) -> Array:
    model = model_class.from_dict(stored, options)
    if not len(chunk.zero_weight_values):
        return np.zeros(len(model.centers))
    labels = model.predict(widen_values(chunk.zero_weight_values), context.cancellation.flag)[0]
    return np.bincount(labels[labels >= 0], minlength=len(model.centers))
