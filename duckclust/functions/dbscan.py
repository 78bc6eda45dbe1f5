"""`dbscan`: clusters of any shape at one density, and noise."""

from dataclasses import dataclass

from duckclust.functions.framework import validators
from duckclust.functions.framework.density_arguments import DENSITY_ROW_LIMIT, NOISE_CLUSTER_OUTPUT
from duckclust.functions.framework.method_spec import MethodParameters, MethodSpec, declare_parameter
from duckclust.functions.framework.specs import OutputColumn
lazy from duckclust.algorithms.density.driver import fit_dbscan


@dataclass(frozen=True)
class DbscanParameters(MethodParameters):
    eps: float | None = declare_parameter(
        validators.make_number_validator(0),
        "The radius of a row's neighbourhood, in scaled units",
        default_text="the knee of the k-distance curve",
    )
    min_points: int = declare_parameter(
        validators.make_integer_validator(1), "The rows that a core row has within eps, itself included", 5
    )


METHOD = MethodSpec(
    "dbscan",
    "DBSCAN",
    "Joins rows that are densely connected into clusters of any shape, and calls the others noise",
    DbscanParameters,
    lambda points, k, parameters, context: fit_dbscan(points, parameters.eps, parameters.min_points, context),
    columns=[OutputColumn("cluster_core", "BOOLEAN", "True if the row has min_points rows within eps")],
    cluster_column=NOISE_CLUSTER_OUTPUT,
    row_limit=DENSITY_ROW_LIMIT,
    model_kind="dbscan",
    k_argument=None,
    example_argument="0.5",
)
