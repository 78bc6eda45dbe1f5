"""The parameters, output columns and fit that the mixture methods share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from duckclust.functions.framework import validators
from duckclust.functions.framework.common_arguments import CONVERGED_OUTPUT, K_ARGUMENT, MEMBERSHIP_OUTPUT
from duckclust.functions.framework.method_spec import MethodParameters, declare_parameter
from duckclust.functions.framework.specs import FunctionCall, OutputColumn
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import ClusterError
lazy from duckclust.algorithms.mixture.driver import fit_mixture
lazy from duckclust.algorithms.mixture.layout import infer_layout
lazy from duckclust.algorithms.result import FitResult
lazy from duckclust.distances.points import Points
lazy from duckclust.preprocessing.column_spec import ColumnSpec

OPTIONAL_K_ARGUMENT = replace(K_ARGUMENT, required=False, default_text="the lowest BIC, up to 20")
POSTERIOR_OUTPUTS = (
    OutputColumn("cluster_probability", "DOUBLE", "The posterior probability of the row's cluster"),
    MEMBERSHIP_OUTPUT,
    OutputColumn("cluster_loglik", "DOUBLE", "The log density of the row's observed values: lowest for outliers"),
)
MIXTURE_OUTPUTS = (*POSTERIOR_OUTPUTS, CONVERGED_OUTPUT)


@dataclass(frozen=True)
class MixtureParameters(MethodParameters):
    nstart: int | None = declare_parameter(
        validators.make_integer_validator(1, 10**6),
        "Random starts, of which the best is kept",
        default_text="10, and up to 100 on a small table",
    )
    max_iter: int = declare_parameter(validators.make_integer_validator(1), "The limit on iterations", 500)
    nominal_names: Sequence[str | None] = ()  # By feature: its name if it holds the codes of unordered levels.

    def bind_columns(self, specs: Sequence[ColumnSpec]) -> Self:
        names = [name if spec.role == "category" else None for spec in specs for name in spec.feature_names]
        return replace(self, nominal_names=names)


def fit_mixture_points(
    points: Points,
    k: int | None,
    parameters: MixtureParameters,
    context: ExecutionContext,
    *,
    covariance: str | None,
    allow_categorical: bool,
) -> FitResult:
    layout = infer_layout(points, context, allow_categorical, parameters.nominal_names)
    seed, nstart, max_iter = parameters.seed, parameters.nstart, parameters.max_iter
    return fit_mixture(points, k, layout, context, covariance=covariance, seed=seed, nstart=nstart, max_iter=max_iter)


def reject_transpose(call: FunctionCall) -> None:
    if call["transpose"]:
        raise ClusterError(f"{call.method.title} models rows, so it cannot take transpose. Use hclust or kmeans.")
