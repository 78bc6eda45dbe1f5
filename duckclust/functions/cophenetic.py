"""`cophenetic`: the cophenetic distance of every pair of leaves of a stored tree."""

from duckclust.functions.framework.common_arguments import PAIR_OUTPUTS
from duckclust.functions.framework.specs import FunctionCall, FunctionSpec
from duckclust.functions.framework.tree_arguments import TREE_BY_ARGUMENT, plan_tree_transfer
from duckclust.runtime.context import ExecutionContext
lazy from duckclust.algorithms.hierarchy.tree_statistics import make_cophenetic_function
lazy from duckclust.functions.framework import output
lazy from duckclust.functions.framework.pair_output import PairGroup, PairReader
lazy from duckclust.ingest.collector import Table
lazy from duckclust.models.stored_tree import read_node_ids, read_trees


def _run_cophenetic(call: FunctionCall, table: Table, context: ExecutionContext) -> output.ResultTable:
    grouping, trees = read_trees(table, call["by"], context)
    groups = [
        PairGroup(index, stored.rows, make_cophenetic_function(stored.tree)) for index, stored in enumerate(trees)
    ]
    groups[0].compute_strip(0, 0)  # Compile the kernel here, where the query can be interrupted.
    return PairReader(groups).build_result(read_node_ids(table).take, grouping.keys)


FUNCTION = FunctionSpec(
    "cophenetic",
    "The height at which each pair of leaves joins, streamed",
    "cophenetic(tree)",
    [TREE_BY_ARGUMENT],
    PAIR_OUTPUTS,
    _run_cophenetic,
    source_argument="tree",
    plan_transfer=plan_tree_transfer,
)
