"""`k_distance`: each row's distance to its `min_points`-th neighbor, from which DBSCAN's `eps` is chosen."""

from dataclasses import replace

import numpy as np

from duckclust.functions import dbscan
from duckclust.functions.framework.common_arguments import (
    FEATURE_ARGUMENTS,
    check_common_arguments,
    make_max_rows_argument,
)
from duckclust.functions.framework.density_arguments import DENSITY_ROW_LIMIT
from duckclust.functions.framework.specs import FunctionCall, FunctionSpec, OutputColumn
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
lazy from duckclust.algorithms.density.driver import compute_core_distances, find_knee
lazy from duckclust.dataset.groups import Group
lazy from duckclust.functions.framework import output
lazy from duckclust.functions.framework.density_loading import load_density_dataset
lazy from duckclust.ingest.collector import Table


def _run_k_distance(call: FunctionCall, table: Table, context: ExecutionContext) -> output.ResultTable:
    dataset, parameters = load_density_dataset(call, table, context)
    min_points = parameters.get("min_points") or parameters.get("min_size") or call["min_points"]

    def compute_columns(group: Group) -> list[tuple[Array, Array | None]]:
        """Return the distances, then the knee, each for (fitted, zero-weight) points."""
        points, extra_points = group.points, group.zero_weight_points
        distances, count = compute_core_distances(points, min_points, context, extra_points), points.point_count
        knees = np.full(len(distances), find_knee(distances[:count], points.weights))
        return [(values[:count], values[count:] if extra_points else None) for values in (distances, knees)]

    parts = zip(*dataset.map_groups(compute_columns), strict=True)
    columns = {
        column.name: output.make_number_column(dataset.scatter_to_items(values, np.nan))
        for column, values in zip(call.function.columns, parts, strict=True)
    }
    return output.build_item_result(dataset, columns)


FUNCTION = FunctionSpec(
    "k_distance",
    "The smallest eps at which each row is a core row of dbscan",
    "k_distance('survey', 5)",
    [
        *(
            replace(argument, description="The neighbour's rank, from the row itself", default_text="the fit's, or 5")
            for argument in dbscan.METHOD.arguments
            if argument.name == "min_points"
        ),
        make_max_rows_argument(DENSITY_ROW_LIMIT.max_rows),
        *FEATURE_ARGUMENTS,
    ],
    [
        OutputColumn("k_distance", "DOUBLE", "The radius that holds min_points rows; infinite if there are fewer"),
        OutputColumn("k_distance_knee", "DOUBLE", "The eps that dbscan chooses for the row's group"),
    ],
    _run_k_distance,
    adds_columns=True,
    inherits_settings=True,
    checks=[check_common_arguments],
)
