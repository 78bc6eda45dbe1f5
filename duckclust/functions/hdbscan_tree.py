"""`hdbscan_tree`: HDBSCAN's condensed tree as a table of nodes."""

from dataclasses import replace

import numpy as np

from duckclust.functions import hdbscan
from duckclust.functions.framework.common_arguments import (
    FEATURE_ARGUMENTS,
    check_common_arguments,
    make_max_rows_argument,
)
from duckclust.functions.framework.density_arguments import DENSITY_ROW_LIMIT
from duckclust.functions.framework.specs import FunctionCall, FunctionSpec, OutputColumn
from duckclust.runtime.arrays import Array, invert_permutation
from duckclust.runtime.context import ExecutionContext
lazy from duckclust.algorithms.density.condensed_tree import select_clusters
lazy from duckclust.algorithms.density.driver import build_hdbscan_tree, number_selected_clusters
lazy from duckclust.distances.points import Points
lazy from duckclust.functions.framework import output
lazy from duckclust.functions.framework.density_loading import load_density_dataset
lazy from duckclust.ingest.collector import Table

_INDEX_COLUMNS = ("node", "parent", "cluster")


def _run_tree(call: FunctionCall, table: Table, context: ExecutionContext) -> output.ResultTable:
    dataset, parameters = load_density_dataset(call, table, context)
    min_size, min_points = parameters.get("min_size", call["min_size"]), parameters.get("min_points")
    parts = dataset.map_groups(lambda group: _build_nodes(group.points, min_size, min_points, context))
    columns = {
        name: output.make_index_column(values) if name in _INDEX_COLUMNS else output.make_number_column(values)
        for name, values in output.concatenate_columns(parts).items()
    }
    group_indices, node_counts = [group.index for group in dataset.groups], [len(part["node"]) for part in parts]
    return output.build_grouped_result(dataset.grouping, group_indices, node_counts, columns)


def _build_nodes(points: Points, min_size: int, min_points: int | None, context: ExecutionContext) -> dict[str, Array]:
    """Return the result's columns, with indices from 0 and −1 for NULL."""
    tree = build_hdbscan_tree(points, min_size, min_points, context)[1]
    selected = select_clusters(tree)[0]
    cluster_nodes, nodes = number_selected_clusters(tree, selected, points.weights)[1], np.arange(len(selected))
    node_clusters = np.full(len(nodes) + 1, -1)  # The last is for the index −1.
    node_clusters[cluster_nodes] = np.arange(len(cluster_nodes))
    order = np.lexsort((-tree.weight.astype(np.float32), -tree.birth_level))  # float32 hides the sums' rounding.
    columns = {
        "parent": np.append(invert_permutation(order), -1)[tree.parent],
        "size": tree.weight * points.weight_unit,
        "birth_level": np.where(tree.parent < 0, np.nan, tree.birth_level),
        "death_level": tree.death_level,
        "stability": tree.stability * points.weight_unit,
        "selected": selected == nodes,
        "cluster": node_clusters[selected],
    }
    return {"node": nodes} | {name: values[order] for name, values in columns.items()}


FUNCTION = FunctionSpec(
    "hdbscan_tree",
    "HDBSCAN's condensed tree, a row for each candidate cluster",
    "hdbscan_tree('survey', 25)",
    [
        *(
            replace(argument, default_text=f"the fit's, or {argument.default_text or argument.default}")
            for argument in hdbscan.METHOD.arguments
        ),
        make_max_rows_argument(DENSITY_ROW_LIMIT.max_rows),
        *FEATURE_ARGUMENTS,
    ],
    [
        OutputColumn("node", "BIGINT", "From 1, by descending birth_level"),
        OutputColumn("parent", "BIGINT", "NULL for the root"),
        OutputColumn("size", "DOUBLE", "Its rows at birth, or the sum of their weights"),
        OutputColumn("birth_level", "DOUBLE", "The distance at which it splits from its parent; NULL for the root"),
        OutputColumn("death_level", "DOUBLE", "The distance at which it splits, or loses its last row"),
        OutputColumn("stability", "DOUBLE", "The integral of its size over the density, 1 / distance"),
        OutputColumn("selected", "BOOLEAN", "True if it is one of hdbscan's clusters"),
        OutputColumn("cluster", "INTEGER", "hdbscan's number for the selected node that it is or lies in, else NULL"),
    ],
    _run_tree,
    inherits_settings=True,
    checks=[check_common_arguments],
)
