"""Reads and validates tree tables."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from duckclust.algorithms.hierarchy.tree import Tree
from duckclust.dataset.grouping import Grouping
from duckclust.ingest.collector import Table
from duckclust.preprocessing import text
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import ClusterError


class StoredTree(NamedTuple):
    tree: Tree
    rows: Array  # Each leaf's row in the table.
    weights: Array


def read_trees(table: Table, by: list[str], context: ExecutionContext) -> tuple[Grouping, list[StoredTree]]:
    if not table.row_count:
        raise ClusterError("the tree has no rows. Pass the result of hclust_tree.")
    columns = {name: _read_numbers(table, name, context) for name in ("node", "parent", "height", "position")}
    columns["weight"] = (
        _read_numbers(table, "weight", context) if "weight" in table.schema else np.ones(table.row_count)
    )
    grouping = Grouping.from_table(table, by, context)
    groups = np.concatenate([grouping.get_group_indices(i) for i in range(len(table.chunk_sizes))])
    order = np.lexsort((columns["node"], groups))
    trees = []
    for index, rows in enumerate(np.split(order, np.cumsum(grouping.sizes)[:-1])):
        try:
            trees.append(_build_tree(rows, **{name: values[rows] for name, values in columns.items()}))
        except ValueError as error:
            raise ClusterError(f"the tree{grouping.describe_group(index)} is damaged: {error}") from None
    return grouping, trees


def _read_numbers(table: Table, name: str, context: ExecutionContext) -> Array:
    field = table.schema.get_field(name, "tree")
    column = table.numbers.get(field.name) if field.kind == "number" else None
    if field.kind == "text":  # as from a CSV file that spells NULL as NA
        column = text.parse_numeric_column(name, table.texts[field.name], context.memory)
    if column is None:
        raise ClusterError(f"the tree's column {name} is {field.type}. It must hold numbers.")
    return column.all_values


def _build_tree(rows: Array, node: Array, parent: Array, height: Array, position: Array, weight: Array) -> StoredTree:
    advice = "Use all the rows of hclust_tree as they were."
    if (repeated := node[1:][node[1:] == node[:-1]]).size:
        raise ValueError(f"node {repeated[0]:.0f} appears twice. If it holds a tree for each group, pass by.")
    node_count, leaf_count = len(node), (len(node) + 1) // 2
    if (invalid := np.flatnonzero(node != np.arange(1, node_count + 1))).size:
        raise ValueError(f"node {invalid[0] + 1} is missing. {advice}")
    if node_count % 2 == 0 or not np.isnan(parent[-1]):
        raise ValueError(f"the root is missing. {advice}")
    parents = parent[:-1]
    if (
        invalid := np.flatnonzero(
            ~((parents > np.maximum(node[:-1], leaf_count)) & (parents <= node_count) & (parents % 1 == 0))
        )
    ).size:
        raise ValueError(f"the parent of node {invalid[0] + 1} is not a later merge. {advice}")
    merge_indices = parents.astype(np.int64) - leaf_count - 1
    if (invalid := np.flatnonzero(np.bincount(merge_indices, minlength=leaf_count - 1) != 2)).size:
        raise ValueError(f"node {leaf_count + invalid[0] + 1} does not have two children. {advice}")
    for name, values in (("height", height), ("weight", weight)):
        if (invalid := np.flatnonzero(~np.isfinite(values) | (values < 0))).size:
            raise ValueError(f"node {invalid[0] + 1} has no valid {name}. {advice}")
    children = np.argsort(merge_indices, kind="stable").reshape(-1, 2)
    tree = Tree(children, height[leaf_count:]).orient_children(position[:leaf_count, None].copy())
    if (tree.compute_positions()[:leaf_count] + 1 != position[:leaf_count]).any() or not weight[:leaf_count].any():
        raise ValueError(f"the leaves' positions or weights do not fit its merges. {advice}")
    return StoredTree(tree, rows[:leaf_count], weight[:leaf_count])


def read_node_ids(table: Table) -> pa.Array:
    return table.keys[table.schema.get_field("id", "tree").name].decode_values()
