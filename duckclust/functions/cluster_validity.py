"""`cluster_validity`: the validity indices of an existing labelling."""

from duckclust.functions.framework import validators
from duckclust.functions.framework.common_arguments import (
    EXACT_OUTPUT,
    FEATURE_ARGUMENTS,
    LABEL_ARGUMENTS,
    check_common_arguments,
    make_sample_argument,
)
from duckclust.functions.framework.specs import Argument, FunctionCall, FunctionSpec, OutputColumn, Record
from duckclust.runtime.context import ExecutionContext
from duckclust.validation.indices import VOTING_INDICES
lazy from duckclust.algorithms.kmeans.driver import fit_kmeans
lazy from duckclust.algorithms.result import FitResult
lazy from duckclust.dataset.contingency import compute_partition_coefficients
lazy from duckclust.dataset.groups import Group
lazy from duckclust.dataset.noise import exclude_noise
lazy from duckclust.distances.points import Points
lazy from duckclust.functions.framework import output
lazy from duckclust.functions.framework.fitting import fit_feasible_ks
lazy from duckclust.functions.framework.labelled_rows import (
    convert_labels_to_fit,
    find_noise_levels,
    resolve_noise_label,
)
lazy from duckclust.functions.framework.loading import load_dataset, resolve_options
lazy from duckclust.ingest.collector import Table
lazy from duckclust.validation.statistics import ValidationContext
lazy from duckclust.validation.voting import evaluate_index

_MAX_REFIT_K = 200  # The gap statistic fits k-means to every reference set.

INDICES_ARGUMENT = Argument(
    "indices",
    validators.make_choice_list_validator([*VOTING_INDICES, "vote"]),
    "The indices to compute",
    list(VOTING_INDICES),
    "all",
)
NREF_ARGUMENT = Argument(
    "nref", validators.make_integer_validator(2, 10**5), "Uniform data sets for the gap statistic", 20
)
INDEX_OUTPUTS = OutputColumn("index", "VARCHAR"), OutputColumn("value", "DOUBLE", "NULL where the index is undefined")


def _run_validity(call: FunctionCall, table: Table, context: ExecutionContext) -> output.ResultTable:
    options, noise_label = resolve_options(call, table), resolve_noise_label(call, table)
    partition_coefficients = compute_partition_coefficients(table, options, noise_label, context)
    dataset = load_dataset(call, table, context, needs_coordinates=True)
    noise_levels, names = find_noise_levels(call, table, dataset), [name for name in call["indices"] if name != "vote"]

    def refit_kmeans(points: Points, ks: list[int]) -> dict[int, FitResult]:
        ks = [k for k in ks if k <= _MAX_REFIT_K]
        return fit_feasible_ks(lambda k: fit_kmeans(points, k, context, seed=call["seed"]), points, ks, context)

    def evaluate_group(whole_group: Group) -> list[Record]:
        if not (group := exclude_noise(whole_group, noise_levels, context)):
            return [{"index": name, "exact": True} for name in names]
        fit, _ = convert_labels_to_fit(group, context)
        refit = refit_kmeans if group.points.formula == "euclidean" else None
        validation = ValidationContext(
            group.points,
            {fit.k: fit},
            call["sample"],
            call["seed"],
            context,
            refit=refit,
            reference_count=call["nref"],
            is_default_kmeans=True,
        )
        rows = {name: evaluate_index(validation, name, fit.k) for name in names}
        if "partition_coefficient" in rows:
            rows["partition_coefficient"]["value"] = partition_coefficients.get(group.index)
        return list(rows.values())

    return output.build_dataset_result(call, dataset, dataset.map_groups(evaluate_group))


FUNCTION = FunctionSpec(
    "cluster_validity",
    "Indices of how good a labelling is",
    "cluster_validity(segments)",
    [*LABEL_ARGUMENTS, INDICES_ARGUMENT, NREF_ARGUMENT, make_sample_argument(20_000), *FEATURE_ARGUMENTS],
    [*INDEX_OUTPUTS, EXACT_OUTPUT],
    _run_validity,
    inherits_settings=True,
    checks=[check_common_arguments],
)
