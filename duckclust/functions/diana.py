"""`diana`: divisive hierarchical clustering. It is `hclust` with the linkage fixed."""

from dataclasses import replace

from duckclust.functions import hclust
from duckclust.functions.framework.method_spec import RowLimit
from duckclust.functions.framework.tree_arguments import HEIGHT_ARGUMENT

METHOD = replace(
    hclust.METHOD,
    name="diana",
    title="divisive hierarchical clustering",
    description="Splits the widest cluster in turn, and cuts the tree",
    parameters=hclust.TreeParameters,
    row_limit=RowLimit(100_000, "Pass prototypes := 5000", "prototypes"),
    function_arguments=[HEIGHT_ARGUMENT],
)
