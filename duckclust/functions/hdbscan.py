"""`hdbscan`: clusters of any shape and density, and noise."""

from dataclasses import dataclass

from duckclust.functions.framework import validators
from duckclust.functions.framework.density_arguments import DENSITY_ROW_LIMIT, NOISE_CLUSTER_OUTPUT
from duckclust.functions.framework.method_spec import MethodParameters, MethodSpec, declare_parameter
from duckclust.functions.framework.specs import OutputColumn
lazy from duckclust.algorithms.density.driver import fit_hdbscan


@dataclass(frozen=True)
class HdbscanParameters(MethodParameters):
    min_size: int = declare_parameter(validators.make_integer_validator(2), "The rows of the smallest cluster", 5)
    min_points: int | None = declare_parameter(
        validators.make_integer_validator(1),
        "The rows, itself included, whose radius measures the density at a row",
        default_text="min_size",
    )


METHOD = MethodSpec(
    "hdbscan",
    "HDBSCAN",
    "Finds the most stable clusters over all densities, and calls the other rows noise",
    HdbscanParameters,
    lambda points, k, parameters, context: fit_hdbscan(points, parameters.min_size, parameters.min_points, context),
    columns=[
        OutputColumn("cluster_probability", "DOUBLE", "The row's density over its cluster's highest; 0 for noise"),
        OutputColumn("cluster_outlier", "DOUBLE", "GLOSH: from 0 at a density peak to 1 far from every peak"),
    ],
    cluster_column=NOISE_CLUSTER_OUTPUT,
    row_limit=DENSITY_ROW_LIMIT,
    model_kind="hdbscan",
    k_argument=None,
    example_argument="25",
)
