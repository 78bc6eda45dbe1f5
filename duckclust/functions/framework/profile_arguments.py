"""The arguments and output columns that `cluster_profile` and `cluster_crosstab` share."""

from duckclust.functions.framework import validators
from duckclust.functions.framework.common_arguments import CLUSTER_ARGUMENT, NOISE_ARGUMENT, select_common_arguments
from duckclust.functions.framework.specs import Argument, FunctionCall, OutputColumn
from duckclust.schema import transfer
from duckclust.schema.column_arguments import resolve_column_names

PROFILE_ARGUMENTS = (
    CLUSTER_ARGUMENT,
    NOISE_ARGUMENT,
    *select_common_arguments(
        "columns", "exclude", "categorical", "ordinal", "levels", "missing_values", "weights", "by", "id"
    ),
    Argument(
        "fitted",
        validators.validate_selection,
        "The columns that made the clusters, which get no test: names, a range or a regular expression",
        default_text="the fit's columns",
    ),
    Argument(
        "codebook",
        validators.validate_name,
        "The survey file that the rows came from, for its variable labels and value labels",
        default_text="the source, if it is a file",
    ),
)
QUESTION_OUTPUT = OutputColumn("label", "VARCHAR", "The variable label, or NULL if the source has none")
FITTED_OUTPUT = OutputColumn("fitted", "BOOLEAN", "Whether the column made the clusters")
WEIGHTS_OUTPUT = OutputColumn("weights", "VARCHAR", "The weight column that was used, or NULL")


def plan_profile_transfer(call: FunctionCall) -> transfer.TransferPlan:
    resolve_column_names(call["fitted"] or [], call.schema, "fitted")  # An unknown name fails at bind time.
    return transfer.plan_profile_transfer(call.schema, call.options, call.inherits_settings)
