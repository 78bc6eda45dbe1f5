"""The declarations that the density methods share."""

from duckclust.functions.framework.common_arguments import CLUSTER_OUTPUT
from duckclust.functions.framework.method_spec import RowLimit
lazy from duckclust.algorithms.neighbors.index import uses_kdtree

NOISE_CLUSTER_OUTPUT = CLUSTER_OUTPUT._replace(description=f"{CLUSTER_OUTPUT.description}. 0 is noise")
DENSITY_ROW_LIMIT = RowLimit(
    250_000, "Fit a sample with cluster_fit, or use fewer columns", is_exempt=lambda points: uses_kdtree(points)
)
