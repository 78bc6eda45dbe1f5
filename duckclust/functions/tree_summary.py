"""`tree_summary`: the size, coefficient and Newick text of a stored tree."""

import pyarrow as pa

from duckclust.functions.framework.specs import FunctionCall, FunctionSpec, OutputColumn, Record
from duckclust.functions.framework.tree_arguments import TREE_BY_ARGUMENT, plan_tree_transfer
from duckclust.runtime.context import ExecutionContext
lazy from duckclust.algorithms.hierarchy.tree_statistics import compute_coefficient, format_newick
lazy from duckclust.functions.framework import output
lazy from duckclust.ingest.collector import Table
lazy from duckclust.models.stored_tree import StoredTree, read_node_ids, read_trees


def _run_tree_summary(call: FunctionCall, table: Table, context: ExecutionContext) -> output.ResultTable:
    grouping, trees = read_trees(table, call["by"], context)
    ids = read_node_ids(table).cast(pa.large_string()).fill_null("")

    def summarize_tree(stored: StoredTree) -> list[Record]:
        coefficient = compute_coefficient(stored.tree, stored.weights)
        newick = format_newick(stored.tree, ids.take(stored.rows).to_pylist())
        return [{"leaves": stored.tree.leaf_count, "coefficient": coefficient, "newick": newick}]

    return output.build_record_result(call, grouping, range(len(trees)), context.map(summarize_tree, trees))


FUNCTION = FunctionSpec(
    "tree_summary",
    "A tree's size, coefficient and Newick text",
    "tree_summary(tree)",
    [TREE_BY_ARGUMENT],
    [
        OutputColumn("leaves", "BIGINT"),
        OutputColumn("coefficient", "DOUBLE", "Agglomerative or divisive: near 1 for clear clusters"),
        OutputColumn("newick", "VARCHAR", "The path between two leaves is as long as their cophenetic distance"),
    ],
    _run_tree_summary,
    source_argument="tree",
    plan_transfer=plan_tree_transfer,
)
