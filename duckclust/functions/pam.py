"""`pam`: partitioning around medoids."""

from duckclust.functions.framework.common_arguments import DISTANCE_OUTPUT, MEDOID_OUTPUT
from duckclust.functions.framework.method_spec import MethodParameters, MethodSpec, RowLimit
lazy from duckclust.algorithms.medoids.pam import fit_pam

MAX_PAM_ROWS = 200_000

METHOD = MethodSpec(
    "pam",
    "partitioning around medoids",
    "Clusters around k of the rows, which no single swap improves",
    MethodParameters,
    lambda points, k, parameters, context: fit_pam(points, k, context, seed=parameters.seed),
    columns=[DISTANCE_OUTPUT, MEDOID_OUTPUT],
    row_limit=RowLimit(MAX_PAM_ROWS, "Use clara with the same arguments"),
)
