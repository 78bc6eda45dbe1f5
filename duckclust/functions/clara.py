"""`clara`: medoids from samples."""

from dataclasses import asdict, dataclass

from duckclust.functions.framework import validators
from duckclust.functions.framework.common_arguments import DISTANCE_OUTPUT, MEDOID_OUTPUT
from duckclust.functions.framework.method_spec import MethodParameters, MethodSpec, RowLimit, declare_parameter
from duckclust.functions.pam import MAX_PAM_ROWS
lazy from duckclust.algorithms.medoids.clara import fit_clara


@dataclass(frozen=True)
class ClaraParameters(MethodParameters):
    samples: int = declare_parameter(
        validators.make_integer_validator(1, 10**4), "Samples to solve, of which the best is refined", 5
    )
    sample_size: int | None = declare_parameter(
        validators.make_integer_validator(1), "Distinct rows in a sample", default_text="max(1000, 10 × k)"
    )


METHOD = MethodSpec(
    "clara",
    "partitioning around medoids, from samples",
    "As pam, from samples, for tables of any size",
    ClaraParameters,
    lambda points, k, parameters, context: fit_clara(points, k, context, **asdict(parameters)),
    columns=[DISTANCE_OUTPUT, MEDOID_OUTPUT],
    row_limit=RowLimit(MAX_PAM_ROWS, subset_parameter="sample_size"),
    max_refit_rows=5_000,
)
