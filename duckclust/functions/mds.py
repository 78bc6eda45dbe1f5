"""`mds`: classical and nonmetric multidimensional scaling."""

import numpy as np

from duckclust.functions.framework import validators
from duckclust.functions.framework.common_arguments import (
    FEATURE_ARGUMENTS,
    check_common_arguments,
    make_max_rows_argument,
)
from duckclust.functions.framework.specs import Argument, FunctionCall, FunctionSpec, OutputColumn
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
lazy from duckclust.algorithms.mds.classical import fit_classical_mds, fit_principal_components
lazy from duckclust.algorithms.mds.nonmetric import fit_nonmetric_mds
lazy from duckclust.dataset.groups import Group
lazy from duckclust.functions.framework import output
lazy from duckclust.functions.framework.loading import check_row_limit, load_dataset
lazy from duckclust.ingest.collector import Table

_MAX_ROWS = {"classical": 50_000, "nonmetric": 3_000}
_ADVICE = {"classical": "Use metric := 'euclidean' with missing := 'mean'", "nonmetric": "Use method := 'classical'"}
_MAX_PCA_COLUMNS = 4000  # Beyond this, decomposing the covariance costs more than iterating on distances.
_STRESS_OUTPUT = OutputColumn("mds_stress", "DOUBLE", "Only when nonmetric: Kruskal's stress-1, from 0 to 1")


def _run_mds(call: FunctionCall, table: Table, context: ExecutionContext) -> output.ResultTable:
    dataset, dims, method = load_dataset(call, table, context), call["dims"], call["method"]

    def can_use_pca(group: Group) -> bool:
        points = group.points
        return (
            method == "classical"
            and points.is_euclidean
            and points.column_count <= min(points.point_count, _MAX_PCA_COLUMNS)
        )

    def embed_group(group: Group) -> tuple[Array, Array | None]:
        points, extra_points = group.points, group.zero_weight_points
        if can_use_pca(group):
            project_points = fit_principal_components(points, dims, context)
            return project_points(points), project_points(extra_points) if extra_points else None
        if method == "classical":
            embedding = fit_classical_mds(points, dims, context)
        else:
            embedding, stress = fit_nonmetric_mds(points, dims, context)
            embedding = np.column_stack([embedding, np.full(points.point_count, stress)])
        if not extra_points:
            return embedding, None
        nearest, _ = extra_points.find_identical_or_nearest(points.pack_rows(context).rows, context)
        return embedding, embedding[nearest]

    check_row_limit(dataset, call["max_rows"] or _MAX_ROWS[method], _ADVICE[method], can_use_pca)
    values = dataset.scatter_to_items(dataset.map_groups(embed_group), np.nan)
    names = [column.name for column in _resolve_columns(call)]
    return output.build_item_result(dataset, dict(zip(names, map(output.make_number_column, values.T), strict=True)))


def _resolve_columns(call: FunctionCall) -> list[OutputColumn]:
    axes = [OutputColumn(f"mds{axis + 1}", "DOUBLE") for axis in range(call["dims"])]
    return axes + [_STRESS_OUTPUT] * (call["method"] == "nonmetric")


FUNCTION = FunctionSpec(
    "mds",
    "Coordinates that keep the rows' distances as well as a few dimensions can",
    "mds('survey', 2)",
    [
        Argument("dims", validators.make_integer_validator(1, 1000), "The number of axes", 2),
        Argument(
            "method", validators.make_choice_validator(_MAX_ROWS), "classical, or Kruskal's nonmetric", "classical"
        ),
        make_max_rows_argument(None, "50,000 (none for complete Euclidean rows); 3,000 when nonmetric"),
        *FEATURE_ARGUMENTS,
    ],
    [OutputColumn("mds1, mds2, ...", "DOUBLE", "Axes by decreasing variance"), _STRESS_OUTPUT],
    _run_mds,
    adds_columns=True,
    inherits_settings=True,
    checks=[check_common_arguments],
    resolve_columns=_resolve_columns,
)
