"""The arguments and output columns that several functions share."""

import math
from typing import Any

from duckclust.distances.catalog import ALIASES, METRICS
from duckclust.functions.framework import validators
from duckclust.functions.framework.specs import ID_TYPE, LABEL_TYPE, Argument, FunctionCall, OutputColumn, Validator
from duckclust.runtime.errors import ClusterError
from duckclust.runtime.quoting import quote_literal
from duckclust.schema.options import OPTION_CHOICES, Options

_DEFAULT_OPTIONS = Options()


def _declare_option(
    name: str, description: str, validator: Validator | None = None, default_text: str | None = None
) -> Argument:
    validator = validator or validators.make_choice_validator(OPTION_CHOICES[name])
    return Argument(name, validator, description, getattr(_DEFAULT_OPTIONS, name), default_text)


def _declare_column_set(name: str, description: str) -> Argument:
    description += ": names, or a regular expression"
    return Argument(name, validators.validate_names, description, [], accepts_pattern=True)


def _validate_noise_label(name: str, value: Any) -> Any:
    if isinstance(value, str) or value == [] or (isinstance(value, int | float) and math.isfinite(value)):
        return value
    raise ClusterError(f"{name} is {quote_literal(value)[:60]}, but must be one label, as in {name} := -1, or [].")


FEATURE_ARGUMENTS = (
    _declare_option(
        "columns",
        "The features: a list of names, a range first..last, or a regular expression",
        validators.validate_selection,
        "automatic",
    ),
    _declare_column_set("exclude", "Columns to leave out"),
    _declare_column_set("categorical", "Columns whose values are codes, not amounts"),
    _declare_column_set("ordinal", "Columns of ordered levels"),
    _declare_option(
        "levels",
        "Words from low to high, for every column whose values they cover; or a map from column to list",
        validators.make_column_map_validator(validators.validate_levels),
        "the known scales",
    ),
    _declare_option(
        "missing_values",
        "The codes that mean no answer, or a map from column to list. [] keeps every number",
        validators.make_column_map_validator(validators.validate_missing_codes),
        "automatic",
    ),
    _declare_option(
        "transform",
        "'log' is ln(1 + x) of every amount, before scaling; or a map from column to 'log' or 'none'",
        validators.make_column_map_validator(validators.make_choice_validator(OPTION_CHOICES["transform"])),
    ),
    _declare_option(
        "column_weights",
        "A map from column to multiplier, after scaling",
        validators.make_column_map_validator(validators.make_number_validator(1e-6, 1e6), allows_plain_value=False),
        "none",
    ),
    _declare_option(
        "metric",
        "The distance between two rows: " + ", ".join(METRICS),
        validators.make_choice_validator(METRICS, ALIASES),
    ),
    _declare_option("p", "The power of metric 'minkowski'", validators.make_number_validator(0, exclusive=True), "2"),
    _declare_option("scale", "Each column's scaling: auto, zscore, range, mad or none"),
    _declare_option("row_scale", "Each row's scaling, before the columns': none, center or zscore"),
    _declare_option("missing", "Missing values: pairwise (use the observed ones), drop, mean or error"),
    _declare_option(
        "min_answered",
        "The minimum fraction of observed features that a row needs to be assigned",
        validators.make_number_validator(0, 1),
    ),
    _declare_option("weights", "A column of sampling weights", validators.validate_optional_name, "none"),
    _declare_option("by", "One or more columns: a separate fit for each group", validators.validate_names, "none"),
    _declare_option("transpose", "Work on the columns instead of the rows", validators.validate_boolean),
    _declare_option("id", "The column that names rows", validators.validate_optional_name, "none"),
    Argument("seed", validators.validate_seed, "The seed of random starts and samples", 0),
    _declare_option(
        "typing_version",
        "The rules that type columns. Settings and models stored before 0.7.0 imply 1",
        validators.make_integer_validator(1, 2),
    ),
)

K_ARGUMENT = Argument(
    "k", validators.make_integer_validator(1), "The number of clusters", default_text="required", required=True
)
CLUSTER_ARGUMENT = Argument("cluster", validators.validate_name, "The column of labels", "cluster")
NOISE_ARGUMENT = Argument(
    "noise",
    _validate_noise_label,
    "The label that marks noise, or [] for none",
    default_text="0 after dbscan or hdbscan",
)
LABEL_ARGUMENTS = (
    CLUSTER_ARGUMENT,
    NOISE_ARGUMENT,
    Argument(
        "labels",
        validators.validate_name,
        "With transpose: the table of columns and their labels",
        default_text="none",
        is_table=True,
    ),
)
MODEL_ARGUMENTS = (
    Argument(
        "model",
        validators.validate_name,
        "The result of cluster_fit or cluster_typing",
        None,
        "required",
        required=True,
        is_table=True,
    ),
    Argument("by", validators.validate_names, "The source's group columns", [], "the model's"),
)

CLUSTER_OUTPUT = OutputColumn("cluster", "INTEGER", "From 1, by decreasing weighted size")
DISTANCE_OUTPUT = OutputColumn("cluster_distance", "DOUBLE", "To the cluster's centre, in scaled units")
MEMBERSHIP_OUTPUT = OutputColumn("cluster_membership", "DOUBLE[]", "In each cluster, in their order; sums to 1")
MEDOID_OUTPUT = OutputColumn("cluster_medoid", "BOOLEAN", "True for the one row that is the cluster's centre")
CONVERGED_OUTPUT = OutputColumn("cluster_converged", "BOOLEAN", "False if the fit stopped at max_iter")
LABEL_OUTPUT = OutputColumn("cluster", LABEL_TYPE)
NOISE_OUTPUT = OutputColumn("noise", "BOOLEAN", "True if the label marks noise, which is no cluster")
EXACT_OUTPUT = OutputColumn("exact", "BOOLEAN", "False where a value is estimated from a sample")
PAIR_OUTPUTS = (
    OutputColumn("a", ID_TYPE, "The earlier row of the pair"),
    OutputColumn("b", ID_TYPE, "The later row"),
    OutputColumn("distance", "DOUBLE"),
)


def select_common_arguments(*names: str) -> list[Argument]:
    return [argument for argument in FEATURE_ARGUMENTS if argument.name in names]


def make_max_rows_argument(default: int | None, default_text: str | None = None) -> Argument:
    description = "The limit on distinct rows, since time grows with their square"
    return Argument("max_rows", validators.make_integer_validator(1, 2**62), description, default, default_text)


def make_sample_argument(
    default: int | None,
    description: str = "Beyond this many distinct rows, pairwise statistics use a sample of this size",
) -> Argument:
    return Argument("sample", validators.make_integer_validator(2), description, default, None if default else "none")


def check_common_arguments(call: FunctionCall) -> None:
    """Reject common arguments that contradict each other."""
    explicit, metric = call.explicit_arguments, call["metric"]
    if "p" in explicit and metric != "minkowski" and ("metric" in explicit or not call.function.inherits_settings):
        raise ClusterError("p belongs to metric := 'minkowski'. Pass that too, or leave p out.")
    if call["transpose"] and metric in ("mahalanobis", "precomputed"):
        raise ClusterError(f"metric '{metric}' has no meaning with transpose. Use another metric.")
    if metric == "precomputed":
        for name in ("scale", "row_scale", "transform"):
            if call[name] not in ("auto", "none"):
                raise ClusterError(f"a precomputed table cannot be scaled. Leave {name} out.")
    if "labels" in call.function.arguments_by_name and call["transpose"] != ("labels" in explicit):
        raise ClusterError(
            "transpose and labels go together: pass the original source, transpose := true, and "
            "labels := the result of clustering it with transpose."
        )
