"""`hclust`: agglomerative hierarchical clustering."""

from dataclasses import asdict, dataclass

from duckclust.functions.framework import validators
from duckclust.functions.framework.method_spec import MethodParameters, MethodSpec, RowLimit, declare_parameter
from duckclust.functions.framework.specs import FunctionCall
from duckclust.functions.framework.tree_arguments import (
    CUT_K_ARGUMENT,
    HEIGHT_ARGUMENT,
    R_METHOD_ARGUMENT,
    check_k_or_height,
)
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import ClusterError
lazy from duckclust.algorithms.hierarchy.driver import Hierarchy
lazy from duckclust.algorithms.result import FitResult
lazy from duckclust.dataset.builder import Dataset
lazy from duckclust.dataset.groups import Group
lazy from duckclust.distances.points import Points
lazy from duckclust.functions.framework.fitting import Fitter

LINKAGES = (
    "single", "complete", "average", "weighted", "centroid", "median", "ward", "ward.D", "flexible", "gaverage", "diana"
)  # fmt: skip
MAX_HCLUST_ROWS = 250_000


@dataclass(frozen=True)
class TreeParameters(MethodParameters):
    prototypes: int | None = declare_parameter(
        validators.make_integer_validator(1),
        "Build the tree on this many k-means centres, for large tables",
        default_text="none",
    )


@dataclass(frozen=True)
class LinkageParameters(MethodParameters):
    linkage: str = declare_parameter(
        validators.make_choice_validator(LINKAGES, {"ward.D2": "ward", "mcquitty": "weighted"}),
        "The distance between two clusters: " + ", ".join(LINKAGES),
        "complete",
    )
    alpha: float = declare_parameter(
        validators.make_number_validator(0, 1, exclusive=True), "For linkage 'flexible': each part's coefficient", 0.625
    )
    beta: float = declare_parameter(
        validators.make_number_validator(-1, 0.999), "For linkage 'gaverage': the merge height's coefficient", -0.1
    )


@dataclass(frozen=True)
class HclustParameters(TreeParameters, LinkageParameters):
    """`linkage` comes first, since it is the positional argument of `hclust_tree`."""


def build_tree(points: Points, parameters: TreeParameters, context: ExecutionContext) -> Hierarchy:
    return Hierarchy(points, context, **asdict(parameters))


def _fit_groups(fitter: Fitter, dataset: Dataset) -> list[FitResult]:
    def cut_at_height(group: Group) -> FitResult:
        hierarchy = build_tree(group.points, fitter.parameters, fitter.context)
        return hierarchy.cut(hierarchy.tree.count_clusters_at(fitter.call["height"]))

    return fitter.fit_groups(dataset) if fitter.call["k"] else dataset.map_groups(cut_at_height)


def _check_linkage_parameters(call: FunctionCall) -> None:
    for name, linkage in (("alpha", "flexible"), ("beta", "gaverage")):
        if name in call.explicit_arguments and call["linkage"] != linkage:
            raise ClusterError(f"{name} belongs to linkage := '{linkage}'. Pass that too, or leave it out.")


METHOD: MethodSpec = MethodSpec(
    "hclust",
    "agglomerative hierarchical clustering",
    "Merges the closest clusters in turn, and cuts the tree",
    HclustParameters,
    lambda points, k, parameters, context: build_tree(points, parameters, context).cut(k),
    row_limit=RowLimit(MAX_HCLUST_ROWS, "Pass prototypes := 5000", "prototypes"),
    checks=[_check_linkage_parameters],
    build_tree=build_tree,
    k_argument=CUT_K_ARGUMENT,
    function_arguments=[HEIGHT_ARGUMENT, R_METHOD_ARGUMENT],
    function_checks=[check_k_or_height],
    fit_groups=_fit_groups,
)
