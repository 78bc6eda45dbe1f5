"""`fanny`: fuzzy clustering."""

from dataclasses import asdict, dataclass

from duckclust.functions.framework import validators
from duckclust.functions.framework.common_arguments import MEMBERSHIP_OUTPUT
from duckclust.functions.framework.method_spec import MethodParameters, MethodSpec, RowLimit, declare_parameter
lazy from duckclust.algorithms.fanny import fit_fanny


@dataclass(frozen=True)
class FannyParameters(MethodParameters):
    fuzziness: float | None = declare_parameter(
        validators.make_number_validator(1, exclusive=True),
        "The memberships' exponent: nearer 1 is crisper",
        default_text="2, lowered if the memberships collapse",
    )


METHOD = MethodSpec(
    "fanny",
    "fuzzy clustering",
    "Gives each row a degree of membership in every cluster",
    FannyParameters,
    lambda points, k, parameters, context: fit_fanny(points, k, context, **asdict(parameters)),
    columns=[MEMBERSHIP_OUTPUT],
    row_limit=RowLimit(20_000, "Use kmeans or clara"),
    model_kind=None,
)
