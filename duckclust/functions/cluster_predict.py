"""`cluster_predict`: the clusters of new rows under a stored model."""

from duckclust.functions import dbscan, hdbscan
from duckclust.functions.framework import validators
from duckclust.functions.framework.common_arguments import (
    CLUSTER_OUTPUT,
    CONVERGED_OUTPUT,
    DISTANCE_OUTPUT,
    MODEL_ARGUMENTS,
)
from duckclust.functions.framework.mixture_arguments import POSTERIOR_OUTPUTS
from duckclust.functions.framework.specs import (
    Argument,
    FunctionCall,
    FunctionSpec,
    OutputColumn,
    find_density_kind,
    is_typing_model,
)
from duckclust.schema.transfer import TransferPlan, plan_feature_transfer
lazy from duckclust.functions.framework.prediction import Predictor

_NAME_OUTPUT = OutputColumn("cluster_name", "VARCHAR", "The model's name for the cluster")
# Each layout has a UDF of its own, since a UDF's return type is fixed.
OUTPUT_LAYOUTS = {
    "centroid": [CLUSTER_OUTPUT, DISTANCE_OUTPUT, _NAME_OUTPUT],
    "mixture": [CLUSTER_OUTPUT, *POSTERIOR_OUTPUTS, _NAME_OUTPUT],
    "dbscan": [CLUSTER_OUTPUT, *dbscan.METHOD.columns, _NAME_OUTPUT],
    "hdbscan": [CLUSTER_OUTPUT, *hdbscan.METHOD.columns, _NAME_OUTPUT],
}


def get_output_layout(call: FunctionCall) -> str:
    """The spec is unknown at bind time, but each kind of model has its own columns."""
    schema = call.table_schemas["model"]
    if kind := find_density_kind(schema):
        return kind
    return "mixture" if CONVERGED_OUTPUT.name in schema or is_typing_model(schema) else "centroid"


def _resolve_columns(call: FunctionCall) -> list[OutputColumn]:
    """A typing tool has a mixture's probabilities, but no density."""
    has_density = not is_typing_model(call.table_schemas["model"])
    return [
        column for column in OUTPUT_LAYOUTS[get_output_layout(call)] if has_density or column.name != "cluster_loglik"
    ]


def _plan_transfer(call: FunctionCall) -> TransferPlan:
    """The model's columns are unknown at bind time, so every usable column is transferred."""
    plan = plan_feature_transfer(call.schema, call.options, True, False)
    # Text is grouped by the model's spelling of it, and nested types are not transferred otherwise.
    keys = [field.name for field, _ in call.model_group_fields if field.kind != "number"]
    return plan._replace(keys=list(dict.fromkeys(plan.keys + keys)), collation_hashes=[])


FUNCTION = FunctionSpec(
    "cluster_predict",
    "Assigns each row to a stored model's nearest centre, most probable class or dense region, streamed",
    "cluster_predict('wave2', model)",
    [
        *MODEL_ARGUMENTS,
        Argument(
            "min_answered",
            validators.make_number_validator(0, 1),
            "The minimum fraction of the model's features that a row needs to be scored",
            default_text="the model's",
        ),
    ],
    [
        CLUSTER_OUTPUT,
        DISTANCE_OUTPUT._replace(description=f"Only from a model of centres. {DISTANCE_OUTPUT.description}"),
        *(
            column._replace(description=f"Only from a mixture{other_kind}. {column.description}")
            for column, other_kind in zip(POSTERIOR_OUTPUTS, [" or a typing tool"] * 2 + [""], strict=True)
        ),
        OutputColumn("cluster_core", "BOOLEAN", "Only from dbscan. True if the row equals one of the fit's core rows"),
        OutputColumn("cluster_outlier", "DOUBLE", "Only from hdbscan, which also gives cluster_probability"),
        _NAME_OUTPUT,
    ],
    lambda call, context: Predictor(call, OUTPUT_LAYOUTS[get_output_layout(call)], context),
    adds_columns=True,
    adds_settings=True,
    is_streaming=True,
    resolve_columns=_resolve_columns,
    plan_transfer=_plan_transfer,
)
