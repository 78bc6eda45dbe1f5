"""The registry of methods and functions. Macros, help and the reference are all generated from it."""

from collections.abc import Sequence

from duckclust.functions import (
    choose_k,
    clara,
    cluster_columns,
    cluster_compare,
    cluster_crosstab,
    cluster_drift,
    cluster_fit,
    cluster_parameters,
    cluster_predict,
    cluster_profile,
    cluster_sql,
    cluster_stability,
    cluster_summary,
    cluster_typing,
    cluster_validity,
    cophenetic,
    cutree,
    dbscan,
    diana,
    dist,
    fanny,
    gmm,
    hclust,
    hclust_tree,
    hdbscan,
    hdbscan_tree,
    k_distance,
    kmeans,
    latent_class,
    mds,
    pam,
    read_survey,
    silhouette,
    tree_summary,
)
from duckclust.functions.framework.method_function import declare_method_function
from duckclust.functions.framework.method_spec import MethodSpec
from duckclust.functions.framework.specs import FunctionSpec


def declare_functions(methods: Sequence[MethodSpec]) -> dict[str, FunctionSpec]:
    """Return every function by name, in the order of the reference."""
    functions = [
        *map(declare_method_function, methods),
        read_survey.FUNCTION,
        cluster_columns.FUNCTION,
        silhouette.FUNCTION,
        choose_k.declare_function(methods),
        cluster_validity.FUNCTION,
        cluster_summary.FUNCTION,
        cluster_profile.FUNCTION,
        cluster_crosstab.FUNCTION,
        cluster_stability.declare_function(methods),
        cluster_compare.FUNCTION,
        mds.FUNCTION,
        dist.FUNCTION,
        hclust_tree.FUNCTION,
        cutree.FUNCTION,
        cophenetic.FUNCTION,
        tree_summary.FUNCTION,
        k_distance.FUNCTION,
        hdbscan_tree.FUNCTION,
        cluster_fit.declare_function(methods),
        cluster_typing.FUNCTION,
        cluster_predict.FUNCTION,
        cluster_drift.FUNCTION,
        cluster_sql.FUNCTION,
        cluster_parameters.FUNCTION,
    ]
    return {function.name: function for function in functions}


METHODS: list[MethodSpec] = [
    kmeans.METHOD,
    pam.METHOD,
    clara.METHOD,
    hclust.METHOD,
    diana.METHOD,
    fanny.METHOD,
    gmm.METHOD,
    latent_class.METHOD,
    dbscan.METHOD,
    hdbscan.METHOD,
]
FUNCTIONS = declare_functions(METHODS)
