"""What the functions that build, cut or read a tree share."""

from dataclasses import replace

from duckclust.functions.framework import validators
from duckclust.functions.framework.common_arguments import K_ARGUMENT
from duckclust.functions.framework.specs import Argument, FunctionCall
from duckclust.runtime.errors import ClusterError
from duckclust.schema.transfer import TransferPlan

_NODE_COLUMNS = ("node", "parent", "height", "position")

CUT_K_ARGUMENT = replace(
    K_ARGUMENT, description="The number of clusters. Give this or height", default_text="none", required=False
)
HEIGHT_ARGUMENT = Argument(
    "height", validators.make_number_validator(0), "Keep the merges at or below this height", default_text="none"
)
TREE_BY_ARGUMENT = Argument("by", validators.validate_names, "The columns that the trees were grouped by", [], "none")
R_METHOD_ARGUMENT = Argument(
    "method",
    validators.make_rejecting_validator("R's method is called linkage here. Use linkage := {value}."),
    "",
    hidden=True,
)


def check_k_or_height(call: FunctionCall) -> None:
    if ("k" in call.explicit_arguments) == ("height" in call.explicit_arguments):
        raise ClusterError(f"give either k or height, as in {call.function.example}.")


def plan_tree_transfer(call: FunctionCall) -> TransferPlan:
    schema = call.schema
    for name in (*_NODE_COLUMNS, "id"):
        if name not in schema:
            raise ClusterError(f"the tree has no column {name}. Pass the result of hclust_tree, with all its columns.")
    numbers = [schema.get_field(name, "tree") for name in (*_NODE_COLUMNS, "weight") if name in schema]
    return TransferPlan.from_fields(numbers, [schema.get_field("id", "tree"), *call.group_fields])
