"""Lower bounds on Ward's distances among rows with missing values, from a few means for each cluster.

The squared distance is D = S / t, where S sums the squared differences over the fraction t of
columns that both rows have. Let f be 1 over a row's observed fraction, o the fraction missing in both, and N
a row's sum of squares. Then t ≤ 1 / ff' + o, and since 1 / t is convex, D ≥ ff' S (1 − ff' o).
As S ≤ 2N + 2N', also ff' S ≤ g + g', where g = f² (N² + 1). So

    D ≥ ff' (S − o (g + g')),

which is a sum of products of one row's terms with the other's. Its mean over two clusters needs
only their terms' means. It holds for any missing pattern, and is tight where o is small.

Rows that skip a block of questions have a large o. So each row on the left of the products has a
column subset that includes all of its observed columns. The bound is computed within that subset.
"""

from typing import NamedTuple

import numpy as np

from duckclust.algorithms.hierarchy.clusters import Clusters
from duckclust.algorithms.hierarchy.missing_patterns import MissingPatterns
from duckclust.distances.metrics import make_distance_kernel
from duckclust.distances.points import PackedPoints
from duckclust.distances.tiles import allocate_aligned, compute_squared_distance, pad_to_lanes, set_packed_row
from duckclust.runtime.arrays import Array, split_range
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.jit import inner_kernel, kernel
from duckclust.simd.lanes import LANES
from duckclust.stats.moments import Moments


class WardBounds(NamedTuple):
    center: Array  # [subset, column]: the mean, or NaN if skipped. A row uses the first matching subset
    variance_scale: float  # the bound is tightest where N is near 1
    term_mask: Array  # [subset, left term (value, square, missing), column]: products that are not all 0
    cell_count: int  # float64 cells per cluster, each holding two float32 terms

    @classmethod
    def from_rows(cls, rows: Array, patterns: MissingPatterns) -> WardBounds:
        ones = np.ones(len(rows), np.int64)
        moments = Moments.from_values(rows, ones * 1.0, ones, np.empty(0, np.int32), 1).take_clusters(0)
        skipped, missing_mask = patterns.select_column_subsets(rows)
        term_mask = np.stack([~skipped, ~skipped & missing_mask.any(axis=0), ~skipped & missing_mask], axis=1)
        center, cell_count = np.where(skipped, np.nan, moments.mean), (term_mask.sum() + 1) // 2 + len(term_mask)
        return cls(center, moments.sum_of_squares.sum() / len(rows), term_mask, int(cell_count))

    def summarize_clusters(self, clusters: Clusters, context: ExecutionContext) -> Clusters | None:
        """One point per cluster, whose pairwise distances are lower bounds on the clusters' distances.

        None if the points would need over twice the memory of `clusters.rows`, and so save little time.
        """
        m, cell_count = len(clusters.weight), self.cell_count
        if m * cell_count > 2 * clusters.rows.size:
            return None
        rows = np.zeros((m, cell_count))
        panels = allocate_aligned(pad_to_lanes(m), cell_count).reshape(-1, cell_count, LANES)
        panels[-1] = 0.0
        terms, parts = rows.view(np.float32), split_range(m, pad_to_lanes(m // 8 + 1))
        context.map(lambda span: _compute_terms(self, clusters, *span, terms, panels), parts)
        packed = PackedPoints(
            make_distance_kernel("rough", False, cell_count, self.variance_scale), rows, panels, clusters.weight
        )
        return Clusters.from_singletons(packed)._replace(spread=clusters.spread)


@kernel
def _compute_terms(bounds: WardBounds, clusters: Clusters, start: int, end: int, rows: Array, panels: Array) -> None:
    """Write each cluster's left product terms to `rows` float32[m, 2 × cell_count], its right terms to `panels`."""
    width, assigned_mask = clusters.rows.shape[1], np.zeros(len(clusters.rows), np.bool_)
    means, right = np.empty((2, 3, width + 1)), np.zeros(rows.shape[1], np.float32)
    subset_means, other_means = means[0], means[1]
    for a in range(start, end):
        left, offset = rows[a], 0
        for subset in range(len(bounds.term_mask)):
            column_factor = _compute_term_means(bounds, subset, clusters, a, assigned_mask, means)
            for term, partner, sign in ((0, 0, -2.0), (1, 2, -1.0), (2, 1, -1.0)):
                for j in range(width + (term > 0)):
                    if j == width or bounds.term_mask[subset, term, j]:
                        left[offset] = column_factor * subset_means[term, j]
                        right[offset] = (sign if j < width else 1.0) * (
                            subset_means[partner, j] + other_means[partner, j]
                        )
                        offset += 1
        set_packed_row(panels, a, right.view(np.float64))


@inner_kernel
def _compute_term_means(
    bounds: WardBounds, subset: int, clusters: Clusters, a: int, assigned_mask: Array, means: Array
) -> float:
    """Fill `means` float64[2, 3, width + 1] with the means of f × (value, square, missing indicator) per column.

    means[0] covers the subset's rows and means[1] the others. The last column holds f N after the squares
    and f after the indicators. Returns 1 / the subset's fraction of the columns.
    """
    center, scale = bounds.center[subset], 1 / np.sqrt(bounds.variance_scale)
    width, subset_width = len(center), _count_shared_columns(center, center)
    rounding = (bounds.cell_count + 4) * 2.0**-22  # × g: maximum float32 summation error
    means.fill(0.0)
    for i in range(clusters.starts[a], clusters.starts[a + 1]):
        row = clusters.rows[i]
        observed_count = _count_shared_columns(row, center)
        in_subset = not assigned_mask[i] and observed_count == _count_shared_columns(row, row)
        assigned_mask[i] |= in_subset
        f = subset_width / max(observed_count, 1)
        squares = compute_squared_distance(row, center) / bounds.variance_scale
        g, weight = f * f * (squares * squares + 1.0), clusters.fractions[i] * f
        value, square, missing = means[1 - in_subset, 0], means[1 - in_subset, 1], means[1 - in_subset, 2]
        for j in range(width):
            x = (row[j] - center[j]) * scale
            value[j] += weight * x if x == x else 0.0
            square[j] += weight * (x * x if x == x else g / subset_width)
            missing[j] += 0.0 if x == x else weight
        square[width] += weight * (squares - rounding * g)
        missing[width] += weight
    return width / subset_width


@inner_kernel
def _count_shared_columns(a: Array, b: Array) -> int:
    count = 0
    for j in range(len(a)):
        count += (a[j] == a[j]) & (b[j] == b[j])
    return count
