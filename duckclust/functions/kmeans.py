"""`kmeans`: k-means, k-medians and spherical k-means."""

from dataclasses import asdict, dataclass, replace

from duckclust.distances.catalog import CENTROID_METRICS
from duckclust.functions.framework import validators
from duckclust.functions.framework.common_arguments import DISTANCE_OUTPUT, K_ARGUMENT
from duckclust.functions.framework.method_spec import MethodParameters, MethodSpec, declare_parameter
from duckclust.functions.framework.specs import Argument, FunctionCall
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import ClusterError, TooFewRowsError
lazy from duckclust.algorithms.kmeans.driver import fit_kmeans
lazy from duckclust.algorithms.result import FitResult
lazy from duckclust.dataset.builder import Dataset
lazy from duckclust.dataset.groups import Group
lazy from duckclust.distances.points import Points
lazy from duckclust.functions.framework.fitting import Fitter
lazy from duckclust.functions.framework.loading import load_model
lazy from duckclust.models.warm_start import make_initial_centers


@dataclass(frozen=True)
class KMeansParameters(MethodParameters):
    nstart: int = declare_parameter(
        validators.make_integer_validator(1, 10**6), "Random starts, of which the best is kept", 10
    )
    max_iter: int = declare_parameter(validators.make_integer_validator(1), "The limit on iterations", 300)


def _fit_points(points: Points, k: int, parameters: KMeansParameters, context: ExecutionContext) -> FitResult:
    return fit_kmeans(points, k, context, **asdict(parameters))


def _fit_groups(fitter: Fitter, dataset: Dataset) -> list[FitResult]:
    """With `init`, each group that the model has starts from that group's centers."""
    if "init" not in fitter.call.explicit_arguments:
        return fitter.fit_groups(dataset)
    get_centers, k = make_initial_centers(load_model(fitter.call, "init"), dataset, fitter.call["k"])

    def fit_group(group: Group) -> FitResult:
        points, centers = group.points, get_centers(group)
        if centers is None:
            return fitter.fit_points(points, k, bool(dataset.options.by))
        if len(centers) > points.point_count:
            raise TooFewRowsError(len(centers), points.point_count)
        return fit_kmeans(points, len(centers), fitter.context, init=centers, **asdict(fitter.parameters))

    return dataset.map_groups(fit_group)


def _check_k_or_init(call: FunctionCall) -> None:
    if "k" not in call.explicit_arguments and "init" not in call.explicit_arguments:
        raise ClusterError(f"k is missing. Give it as in {call.function.example}.")
    if "init" in call.explicit_arguments and call["transpose"]:
        raise ClusterError("a model's centres are rows, so init cannot go with transpose. Leave one out.")


_INIT_ARGUMENT = Argument(
    "init", validators.validate_name, "A stored model to start from, keeping its numbering", None, "none", is_table=True
)

METHOD = MethodSpec(
    "kmeans",
    "k-means",
    "Clusters around means, for tables of any size",
    KMeansParameters,
    _fit_points,
    columns=[DISTANCE_OUTPUT],
    metrics=CENTROID_METRICS,
    needs_coordinates=True,
    relative_cost=5,
    max_refit_rows=20_000,
    k_argument=replace(K_ARGUMENT, required=False, default_text="required, unless init is given"),
    function_arguments=[_INIT_ARGUMENT],
    function_checks=[_check_k_or_init],
    fit_groups=_fit_groups,
)
