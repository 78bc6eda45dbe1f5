"""`latent_class`: latent class analysis of categorical and continuous columns."""

from duckclust.functions.framework.method_spec import MethodSpec
from duckclust.functions.framework.mixture_arguments import (
    MIXTURE_OUTPUTS,
    OPTIONAL_K_ARGUMENT,
    MixtureParameters,
    fit_mixture_points,
    reject_transpose,
)
from duckclust.runtime.context import ExecutionContext
lazy from duckclust.algorithms.result import FitResult
lazy from duckclust.distances.points import Points


def _fit_points(points: Points, k: int | None, parameters: MixtureParameters, context: ExecutionContext) -> FitResult:
    return fit_mixture_points(points, k, parameters, context, covariance="diag", allow_categorical=True)


METHOD = MethodSpec(
    "latent_class",
    "latent class analysis",
    "Fits classes within which categorical and continuous columns are independent",
    MixtureParameters,
    _fit_points,
    columns=MIXTURE_OUTPUTS,
    metrics=["gower"],  # It keeps a nominal column as one column of codes. Only later steps use the distance.
    default_metric="gower",
    model_kind="mixture",
    checks=[reject_transpose],
    relative_cost=5,
    k_argument=OPTIONAL_K_ARGUMENT,
)
