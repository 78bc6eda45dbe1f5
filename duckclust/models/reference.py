"""The statistics of one group's fitted rows that a model stores for `cluster_drift`.

They are weighted, and come from a sample of bounded size, so their cost does not grow with the rows. Each describes
one column: no row is stored.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from duckclust.dataset.grouping import Grouping
from duckclust.distances.blocks import Block
from duckclust.ingest.columns import NumericColumn
from duckclust.models.model import Model
from duckclust.preprocessing.column_spec import ColumnSpec
from duckclust.preprocessing.transform import Stored, dump_array, load_array
from duckclust.runtime.arrays import Array, concatenate_arrays
from duckclust.runtime.memory import release_mapped_pages
from duckclust.stats import distributions

# The bounds on a sample. A share has a standard error of at most 0.008 in the largest, and 0.016 in the smallest.
_MIN_POINTS, _MAX_POINTS, _MAX_CELLS = 1024, 4096, 400_000
_CUT_SAMPLE_SIZE = 256  # The points whose quantiles become the cuts. Any cuts give a valid test.
_MIN_CORRELATION_T = 3.0  # The centers were fitted to these rows, which raises their correlations.
_SHARE_DECIMALS = 4
_DESCRIPTION_KEYS = ("min", "max", "mean", "sd")


class Sample(NamedTuple):
    rows: Array  # float64[point, feature], before preprocessing
    weights: Array  # Positive.
    row_counts: Array  # float64[point]: the independent rows that each point represents
    indices: Array  # Among all the blocks' points.
    draw_count: int | None  # None if it holds every point.

    @classmethod
    def from_blocks(cls, blocks: Sequence[Block]) -> Sample:
        """If there are too many points, draw systematically by weight. Their canonical order is a random one."""
        size = min(max(_MAX_CELLS // blocks[0].values.shape[1], _MIN_POINTS), _MAX_POINTS)
        if sum(len(block.weights) for block in blocks) <= size:
            parts = [(block.load_coordinates(), block.weights, block.row_counts) for block in blocks]
            rows, weights, row_counts = map(concatenate_arrays, zip(*parts, strict=True))
            sample = cls(rows, weights, row_counts.astype(np.float64), np.arange(len(rows)), None)
            return sample if weights.all() else sample.take_points(weights > 0)
        totals = np.cumsum([0.0, *(block.weights.sum() for block in blocks)])
        targets = (np.arange(size) + 0.5) * (totals[-1] / size)
        draws, offset = [], 0
        block_targets = np.split(targets, np.searchsorted(targets, totals[1:-1]))
        for block, start, values in zip(blocks, totals, block_targets, strict=False):
            indices = np.searchsorted(block.weights.cumsum(), values - start).clip(max=len(block.weights) - 1)
            indices, counts = np.unique(indices, return_counts=True)
            part = block.take_rows(indices)
            draws.append((part.load_coordinates(), counts * 1.0, np.fmin(counts, part.row_counts), indices + offset))
            offset += len(block.weights)
            release_mapped_pages()
        rows, weights, row_counts, indices = map(concatenate_arrays, zip(*draws, strict=True))
        return cls(rows, weights, row_counts.astype(np.float64), indices, size)

    def take_points(self, mask: Array) -> Sample:
        return Sample(self.rows[mask], self.weights[mask], self.row_counts[mask], self.indices[mask], self.draw_count)

    def reduce_count(self, effective_count: float) -> float:
        """Return the effective size of this sample, given that of the rows that it was drawn from."""
        return effective_count if self.draw_count is None else 1 / (1 / effective_count + 1 / self.draw_count)


class FeatureKinds(NamedTuple):
    """bool[feature + 1]. The last entry is for the score."""

    nominal_mask: Array  # Holds the codes of unordered levels.
    ordered_mask: Array  # Neither that, nor an indicator.

    @classmethod
    def from_specs(cls, specs: Sequence[ColumnSpec]) -> FeatureKinds:
        kinds = [(spec.role == "category", spec.role != "category" and not spec.has_indicators) for spec in specs]
        return cls(*np.repeat([*kinds, (False, True)], [*(spec.width for spec in specs), 1], axis=0).T.copy())


@dataclass(frozen=True)
class Reference:
    """A column is a feature or, last, the score: a row's distance to its center, or its negative log-likelihood.

    All but the row counts describe the rows that the fit assigned.
    """

    row_count: int
    unassigned_count: int
    unlabelled_count: int  # As in `RowCounts`.
    effective_count: float  # Kish's, reduced by sampling.
    design_effect: float
    cluster_shares: Array
    description: Array  # float64[4, column], as from `describe_columns`
    correlations: Array  # float64[feature], as from `correlate_with_loadings`. 0 unless clearly positive.
    missing_shares: Array  # float64[column]
    cuts: Array  # float64[column, cut], as from `choose_cuts`
    cut_shares: Array  # float64[column, cut]: among the observed values, the share up to (or equal to) each cut

    @classmethod
    def from_stored(cls, stored: Stored) -> Reference:
        cuts, cut_shares = (
            load_array([row + [None] * (distributions.MAX_CUT_COUNT - len(row)) for row in stored[key]])
            for key in ("cuts", "cut_shares")
        )
        return cls(
            stored["n"],
            stored["unassigned"],
            stored["unlabelled"],
            stored["effective_n"],
            stored["design_effect"],
            load_array(stored["cluster_shares"]),
            load_array([stored[key] for key in _DESCRIPTION_KEYS]),
            load_array(stored["correlation"]),
            load_array(stored["missing"]),
            cuts,
            cut_shares,
        )

    def to_stored(self) -> Stored:
        lengths = (self.cuts == self.cuts).sum(axis=1).tolist()
        cuts, cut_shares = (
            [row[:length] for row, length in zip(matrix.tolist(), lengths, strict=True)]
            for matrix in (self.cuts, self.cut_shares.round(_SHARE_DECIMALS))
        )
        return {
            "n": self.row_count,
            "unassigned": self.unassigned_count,
            "unlabelled": self.unlabelled_count,
            "effective_n": round(self.effective_count, 2),
            "design_effect": round(self.design_effect, 3),
            "cluster_shares": self.cluster_shares.round(_SHARE_DECIMALS).tolist(),
            **dict(zip(_DESCRIPTION_KEYS, dump_array(self.description), strict=True)),
            "correlation": self.correlations.round(2).tolist(),
            "missing": self.missing_shares.round(_SHARE_DECIMALS).tolist(),
            "cuts": cuts,
            "cut_shares": cut_shares,
        }


class RowCounts(NamedTuple):
    """Of one group of the source."""

    total: int
    unassigned: int
    weighted: float  # The assigned rows with positive weight.
    design_effect: float
    unlabelled: int = 0  # The rows that a typing tool could not learn from. It may assign them nonetheless.


def compute_reference(
    sample: Sample, scores: Array, cluster_weights: Array, model: Model, kinds: FeatureKinds, counts: RowCounts
) -> Reference:
    """`sample` holds assigned rows, and `scores` is float64[point], as from `compute_scores`."""
    columns = np.empty((sample.rows.shape[1] + 1, len(scores)))
    columns[:-1], columns[-1] = sample.rows.T, scores
    cluster_shares = cluster_weights / cluster_weights.sum()
    description = distributions.describe_columns(columns, sample.weights)
    distributions.round_description(description)
    cuts = distributions.choose_cuts(np.sort(columns[:, :_CUT_SAMPLE_SIZE]), kinds.nominal_mask)
    sums = distributions.sum_weights_at_cuts(columns, sample.weights, cuts, kinds.nominal_mask)
    loadings = compute_loadings(model.centers, cluster_shares, description[3], kinds)
    correlations, t_values = distributions.correlate_with_loadings(
        columns[:-1], sample.weights, sample.row_counts, description[2], description[3], loadings
    )
    return Reference(
        counts.total,
        counts.unassigned,
        counts.unlabelled,
        sample.reduce_count(counts.weighted / counts.design_effect),
        counts.design_effect,
        cluster_shares,
        description,
        np.where(t_values >= _MIN_CORRELATION_T, correlations, 0.0),
        np.maximum(1 - sums[:, -1] / sample.weights.sum(), 0.0),
        cuts,
        sums[:, :-1] / sums[:, -1:],
    )


def predict_reference(
    sample: Sample, model: Model, kinds: FeatureKinds, counts: RowCounts, cancel_flag: Array
) -> Reference | None:
    """For a model whose predictions can differ from the labels that it was fitted to. None if it assigns no row."""
    labels, columns = model.predict(sample.rows, cancel_flag)
    if not (mask := labels >= 0).any():
        return None
    fraction = sample.row_counts[mask].sum() / sample.row_counts.sum()
    unassigned_count = counts.unassigned + round((1 - fraction) * (counts.total - counts.unassigned))
    counts = counts._replace(unassigned=unassigned_count, weighted=float(fraction * counts.weighted))
    cluster_weights = np.bincount(labels[mask], sample.weights[mask], len(model.centers))
    scores = compute_scores(labels, columns)[mask]
    return compute_reference(sample.take_points(mask), scores, cluster_weights, model, kinds, counts)


def compute_scores(labels: Array, columns: dict[str, Array]) -> Array:
    """Return each row's distance or negative log-likelihood. NaN if it is unassigned, or the model gives neither."""
    scores = -columns["cluster_loglik"] if "cluster_loglik" in columns else columns.get("cluster_distance", np.nan)
    return np.where((labels >= 0) & np.isfinite(scores), scores, np.nan)


def compute_loadings(centers: Array, cluster_shares: Array, sds: Array, kinds: FeatureKinds) -> Array:
    """Return float64[cluster, feature], a square root of the ordered features' between-cluster correlations."""
    scales = np.where(kinds.ordered_mask & (sds > 0), sds, np.nan)[:-1]
    centers = np.where(cluster_shares[:, None] > 0, centers, 0.0)  # Noise without rows has no center.
    loadings = np.sqrt(cluster_shares)[:, None] * (centers - cluster_shares @ centers) / scales
    return np.where(loadings == loadings, loadings, 0.0)


def compute_design_effects(weights: NumericColumn | None, grouping: Grouping) -> Array:
    """Return Kish's n × Σw² / (Σw)² over each group's positive weights.

    Points merge the weights of equal rows, so this reads the rows'. Sums of integers do not depend on their order.
    """
    group_count = len(grouping.sizes)
    if weights is None:
        return np.ones(group_count)
    maxima, sums = np.full(group_count, np.finfo(np.float64).tiny), np.zeros((3, group_count))
    if group_count == 1:
        maxima = np.maximum(maxima, weights.value_range[1])
    for index in range(len(weights.chunks) if group_count > 1 else 0):
        np.maximum.at(maxima, grouping.get_group_indices(index), weights.load_chunk(index))
    scale = 2.0 ** (53 - int(grouping.sizes.max()).bit_length())
    for index in range(len(weights.chunks)):
        values = np.ascontiguousarray(weights.load_chunk(index))
        distributions.add_weight_sums(values, grouping.get_group_indices(index), maxima, scale, sums)
        release_mapped_pages()
    return np.maximum(sums[0] * scale * sums[2] / np.maximum(sums[1], 1) ** 2, 1.0)
