"""`cutree`: the clusters of a stored tree."""

import numpy as np

from duckclust.functions.framework import validators
from duckclust.functions.framework.common_arguments import CLUSTER_OUTPUT
from duckclust.functions.framework.specs import ID_TYPE, Argument, FunctionCall, FunctionSpec, OutputColumn
from duckclust.functions.framework.tree_arguments import (
    HEIGHT_ARGUMENT,
    TREE_BY_ARGUMENT,
    check_k_or_height,
    plan_tree_transfer,
)
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import TooFewRowsError
lazy from duckclust.functions.framework import output
lazy from duckclust.ingest.collector import Table
lazy from duckclust.models.stored_tree import StoredTree, read_node_ids, read_trees


def _run_cutree(call: FunctionCall, table: Table, context: ExecutionContext) -> output.ResultTable:
    grouping, trees = read_trees(table, call["by"], context)

    def cut_tree(stored: StoredTree) -> dict[str, Array]:
        tree = stored.tree
        ks = np.atleast_1d(call["k"] or tree.count_clusters_at(call["height"]))
        distinct_count = 1 + int(np.count_nonzero(tree.heights))
        if ks[-1] > distinct_count and not call["by"]:
            raise TooFewRowsError(int(ks[-1]), distinct_count)
        labels = context.map(lambda k: tree.cut(int(min(k, distinct_count)), stored.weights), ks)
        return {
            "row": np.tile(stored.rows, len(ks)),
            "k": ks.repeat(tree.leaf_count),
            "cluster": np.concatenate(labels),
        }

    parts = context.map(cut_tree, trees)
    cuts = output.concatenate_columns(parts)
    columns = {
        "id": output.make_dictionary_column(cuts["row"], read_node_ids(table)),
        "k": output.make_number_column(cuts["k"]),
        "cluster": output.make_index_column(cuts["cluster"]),
    }
    return output.build_grouped_result(grouping, range(len(trees)), [len(part["k"]) for part in parts], columns)


def _resolve_columns(call: FunctionCall) -> list[OutputColumn]:
    return [column for column in call.function.columns if column.name != "k" or isinstance(call["k"], list)]


FUNCTION = FunctionSpec(
    "cutree",
    "Cuts a stored tree into clusters",
    "cutree(tree, 4)",
    [
        Argument(
            "k", validators.make_integer_list_validator(1), "The number of clusters, or a list of numbers", None, "none"
        ),
        HEIGHT_ARGUMENT,
        TREE_BY_ARGUMENT,
    ],
    [OutputColumn("id", ID_TYPE, "The leaf"), OutputColumn("k", "INTEGER", "Only when k is a list"), CLUSTER_OUTPUT],
    _run_cutree,
    source_argument="tree",
    checks=[check_k_or_height],
    resolve_columns=_resolve_columns,
    plan_transfer=plan_tree_transfer,
)
