"""`hclust_tree`: a whole hierarchy as a table of nodes."""

import numpy as np

from duckclust.functions import hclust
from duckclust.functions.framework.common_arguments import (
    FEATURE_ARGUMENTS,
    check_common_arguments,
    make_max_rows_argument,
)
from duckclust.functions.framework.method_spec import check_method_arguments
from duckclust.functions.framework.specs import ID_TYPE, FunctionCall, FunctionSpec, OutputColumn
from duckclust.functions.framework.tree_arguments import R_METHOD_ARGUMENT
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
lazy from duckclust.dataset.builder import GroupMembers
lazy from duckclust.dataset.groups import Group
lazy from duckclust.functions.framework import output
lazy from duckclust.functions.framework.fitting import Fitter
lazy from duckclust.ingest.collector import Table


def _run_tree(call: FunctionCall, table: Table, context: ExecutionContext) -> output.ResultTable:
    fitter = Fitter(call, context)
    dataset = fitter.load_dataset(table)
    leaf_count = dataset.item_count
    context.memory.require(400 * leaf_count, f"a tree of {leaf_count:,} leaves", "Use hclust for the labels alone")
    members = dict(zip((group.index for group in dataset.groups), dataset.list_members(), strict=True))
    parts = dataset.map_groups(lambda group: _build_nodes(fitter, group, members[group.index]))
    nodes = output.concatenate_columns(parts)
    items = nodes["item"]
    columns = {name: output.make_number_column(nodes[name]) for name in ("height", "size", "weight")}
    columns |= {name: output.make_index_column(nodes[name]) for name in ("node", "parent", "position")}
    ids = dataset.make_id_lookup()(np.maximum(items, 0))
    columns["id"] = output.make_dictionary_column(np.where(items < 0, -1, np.arange(len(items))), ids)
    return output.build_grouped_result(dataset.grouping, members, [len(part["node"]) for part in parts], columns)


def _build_nodes(fitter: Fitter, group: Group, members: GroupMembers) -> dict[str, Array]:
    """Build the tree of the group's points, and expand it to one leaf per row."""
    points, context = group.points, fitter.context
    hierarchy = hclust.build_tree(points, fitter.parameters, context)
    fitted_indices, row_weights = np.arange(points.point_count), points.weights / points.row_counts
    if group.zero_weight_points:
        nearest, _ = group.zero_weight_points.find_identical_or_nearest(points.pack_rows(context).rows, context)
        fitted_indices, row_weights = np.append(fitted_indices, nearest), np.append(row_weights, np.zeros(len(nearest)))
    leaves = fitted_indices if hierarchy.prototype_index is None else hierarchy.prototype_index[fitted_indices]
    tree, leaf_count = hierarchy.tree.expand_duplicates(leaves[members.point_indices]), len(members.item_indices)
    merge_nulls = np.full(leaf_count - 1, -1)
    return {
        "node": np.arange(2 * leaf_count - 1),
        "parent": tree.compute_parents(),
        "height": np.append(np.zeros(leaf_count), tree.heights),
        "size": tree.sum_subtrees(np.ones(leaf_count)).astype(np.int64),
        "item": np.append(members.item_indices, merge_nulls),
        "position": np.append(tree.compute_positions()[:leaf_count], merge_nulls),
        "weight": tree.sum_subtrees(row_weights[members.point_indices]),
    }


FUNCTION = FunctionSpec(
    "hclust_tree",
    "The whole tree, a row for each leaf and merge, to store once and cut many times",
    "hclust_tree('sites', 'average', id := 'name')",
    [*hclust.METHOD.arguments, make_max_rows_argument(hclust.MAX_HCLUST_ROWS), *FEATURE_ARGUMENTS, R_METHOD_ARGUMENT],
    [
        OutputColumn("node", "BIGINT", "From 1: leaves in the source's order, then merges in theirs"),
        OutputColumn("parent", "BIGINT", "NULL for the root"),
        OutputColumn("height", "DOUBLE", "0 for a leaf"),
        OutputColumn("size", "BIGINT", "The leaves below"),
        OutputColumn("id", ID_TYPE, "A leaf's name; NULL for a merge"),
        OutputColumn("position", "BIGINT", "A leaf's position from left to right; NULL for a merge"),
        OutputColumn("weight", "DOUBLE", "The normalised weight of the leaves below"),
    ],
    _run_tree,
    methods=[hclust.METHOD],
    checks=[check_common_arguments, check_method_arguments],
)
