"""`gmm`: Gaussian mixtures."""

from dataclasses import dataclass

from duckclust.functions.framework import validators
from duckclust.functions.framework.method_spec import MethodSpec, declare_parameter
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


@dataclass(frozen=True)
class GmmParameters(MixtureParameters):
    covariance: str | None = declare_parameter(
        validators.make_choice_validator(("full", "tied", "diag", "spherical")),
        "The clusters' covariances: full, tied (one for all), diag or spherical",
        default_text="the lowest BIC; 'tied' on short scales",
    )


def _fit_points(points: Points, k: int | None, parameters: GmmParameters, context: ExecutionContext) -> FitResult:
    return fit_mixture_points(points, k, parameters, context, covariance=parameters.covariance, allow_categorical=False)


METHOD = MethodSpec(
    "gmm",
    "a Gaussian mixture",
    "Fits a mixture of Gaussians, and gives each row its probability of every cluster",
    GmmParameters,
    _fit_points,
    columns=MIXTURE_OUTPUTS,
    metrics=["euclidean"],
    model_kind="mixture",
    checks=[reject_transpose],
    relative_cost=5,
    k_argument=OPTIONAL_K_ARGUMENT,
)
