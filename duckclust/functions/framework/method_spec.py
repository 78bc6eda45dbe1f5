"""The declaration of a clustering method, from which every function that runs it is derived."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from duckclust.distances.catalog import METRICS
from duckclust.functions.framework import validators
from duckclust.functions.framework.common_arguments import CLUSTER_OUTPUT, K_ARGUMENT, make_max_rows_argument
from duckclust.functions.framework.specs import Argument, FunctionCall, OutputColumn, Validator
from duckclust.runtime.errors import ClusterError

if TYPE_CHECKING:
    from duckclust.algorithms.hierarchy.driver import Hierarchy
    from duckclust.algorithms.result import FitResult
    from duckclust.dataset.builder import Dataset
    from duckclust.distances.points import Points
    from duckclust.functions.framework.fitting import Fitter
    from duckclust.preprocessing.column_spec import ColumnSpec
    from duckclust.runtime.context import ExecutionContext


def declare_parameter(validator: Validator, description: str, default: Any = None, default_text: str = "") -> Any:
    """Declare a field of a `MethodParameters` dataclass, and with it the SQL argument of that name."""
    return field(default=default, metadata={"argument": (validator, description, default, default_text or None)})


@dataclass(frozen=True)
class MethodParameters:
    """The base of each method's parameters."""

    seed: int

    def bind_columns(self, specs: Sequence[ColumnSpec]) -> Self:
        """Return the parameters for these feature columns. A method that depends on their types overrides it."""
        return self


class RowLimit(NamedTuple):
    """The limit on the distinct rows that a method compares pairwise. `max_rows` overrides it."""

    max_rows: int
    advice: str = ""  # The call that fits a larger table. Empty if the method only ever compares a subset.
    subset_parameter: str = ""  # The parameter that, if set, gives the size of that subset.
    is_exempt: Callable[[Points], bool] = lambda points: False  # Whether these points avoid comparing all pairs.


@dataclass(frozen=True)
class MethodSpec[Parameters: MethodParameters = Any]:
    name: str
    title: str  # For prose, such as "partitioning around medoids".
    description: str
    parameters: type[Parameters]
    fit: Callable[[Points, int, Parameters, ExecutionContext], FitResult]
    columns: Sequence[OutputColumn] = ()  # The output columns besides `cluster`.
    metrics: Collection[str] = tuple(METRICS)
    default_metric: str | None = None  # If set, it also replaces an inherited metric.
    row_limit: RowLimit | None = None
    model_kind: str | None = "centroid"  # The `Model` that `cluster_fit` stores, or None if there is none.
    checks: Sequence[Callable[[FunctionCall], None]] = ()  # Of its parameters, in any function that runs it.
    needs_coordinates: bool = False  # It averages points, so transposed columns need coordinates.
    relative_cost: int = 1  # Of a fit to a small group. Above 1, parallel fits of groups pay sooner.
    max_refit_rows: int = 2_000  # The rows on which a report refits it for every k.
    # If all its partitions are cuts of one tree, a range of k needs only one fit.
    build_tree: Callable[[Points, Parameters, ExecutionContext], Hierarchy] | None = None
    # None if the method finds k itself. If it is optional and `fit_groups` is None, `fit` may also get None for k.
    k_argument: Argument | None = K_ARGUMENT

    # The remaining fields concern only the SQL function that has the method's name.
    example_argument: str = "5"
    cluster_column: OutputColumn = CLUSTER_OUTPUT
    function_arguments: Sequence[Argument] = ()
    function_checks: Sequence[Callable[[FunctionCall], None]] = ()
    fit_groups: Callable[[Fitter, Dataset], list[FitResult]] | None = None  # Where `function_arguments` replace k.

    @property
    def arguments(self) -> list[Argument]:
        """The SQL arguments of `parameters`, other than the seed."""
        declared = (member for member in fields(self.parameters) if "argument" in member.metadata)
        return [Argument(member.name, *member.metadata["argument"]) for member in declared]

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """By argument name. They take precedence over the defaults of a function that runs several methods."""
        defaults = {argument.name: argument.default for argument in self.arguments}
        return defaults | ({"metric": self.default_metric} if self.default_metric else {})


def list_method_arguments(methods: Sequence[MethodSpec]) -> list[Argument]:
    """Return the arguments of a function that runs whichever of `methods` its argument `method` selects."""
    names = [method.name for method in methods]
    selector = Argument("method", validators.make_choice_validator(names), "One of " + ", ".join(names), "kmeans")
    arguments: dict[str, Argument] = {}
    for argument in (argument for method in methods for argument in method.arguments):
        if (first := arguments.setdefault(argument.name, argument)).default != argument.default:
            arguments[argument.name] = replace(first, default_text="the method's own")
    return [selector, *arguments.values(), make_max_rows_argument(None, "the method's own")]


def check_method_arguments(call: FunctionCall) -> None:
    """Reject the arguments that the call's method does not support."""
    if call.may_inherit_method:
        return
    method = call.method
    supported_names = {argument.name for argument in method.arguments}
    for other in call.function.methods:
        for argument in other.arguments:
            if argument.name in call.explicit_arguments and argument.name not in supported_names:
                raise ClusterError(
                    f"{argument.name} belongs to method := '{other.name}'. Pass that too, or leave it out."
                )
    if call["metric"] not in method.metrics:
        raise ClusterError(
            f"{method.title} does not support metric '{call['metric']}'. Use pam, which takes any metric, "
            f"or one of {', '.join(method.metrics)}."
        )
    parameter = method.row_limit.subset_parameter if method.row_limit else ""
    max_k = max(call["k"]) if isinstance(call.get("k"), list) else call.get("k")
    if max_k and (subset_size := call.get(parameter)) and subset_size < max_k:
        raise ClusterError(
            f"{parameter} must be at least k = {max_k}, got {subset_size}. Use {parameter} := {40 + 2 * max_k} or more."
        )
    for check in method.checks:
        check(call)
