"""`cluster_drift`: whether new rows still resemble the rows that a stored model was fitted on."""

from duckclust.functions.framework import validators
from duckclust.functions.framework.common_arguments import MODEL_ARGUMENTS
from duckclust.functions.framework.specs import Argument, FunctionCall, FunctionSpec, OutputColumn
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import ClusterError
from duckclust.schema.fields import normalize_identifier
from duckclust.schema.transfer import TransferPlan, plan_feature_transfer
lazy from duckclust.dataset.grouping import Grouping
lazy from duckclust.functions.framework import output
lazy from duckclust.functions.framework.loading import load_model, make_group_mismatch_error
lazy from duckclust.ingest.collector import Table
lazy from duckclust.models.drift.records import build_drift_records
lazy from duckclust.models.drift.wave import read_wave

_COLUMNS = [
    OutputColumn(
        "variable",
        "VARCHAR",
        "A column; or (cluster shares), (distances), (log-likelihoods), (unassigned rows), (group)",
    ),
    OutputColumn("label", "VARCHAR", "The question's text"),
    OutputColumn("drifted", "BOOLEAN", "The change is both significant and material. NULL if nothing can be compared"),
    OutputColumn("reason", "VARCHAR", "What changed and what to do, if drifted"),
    OutputColumn("test", "VARCHAR", "The comparison that is reported, such as units, range, unseen or missing"),
    OutputColumn("statistic", "DOUBLE", "Its effect size: Cohen's h for shares, q for correlations, d for means"),
    OutputColumn("expected", "DOUBLE", "The share, correlation or mean that it compares, in the fit"),
    OutputColumn("observed", "DOUBLE", "The same in the source"),
    OutputColumn("p_value", "DOUBLE", "Corrected for the row's comparisons (Bonferroni)"),
    OutputColumn("q_value", "DOUBLE", "Also corrected for the result's rows (Benjamini-Hochberg)"),
    OutputColumn("n", "BIGINT", "The source's rows that have a value"),
    OutputColumn("fitted_mean", "DOUBLE", "A number's or a scale's weighted mean in the fit"),
    OutputColumn("mean", "DOUBLE", "The same in the source"),
    OutputColumn("weights", "VARCHAR", "The weight column that was used, or NULL"),
]


def _run_drift(call: FunctionCall, table: Table, context: ExecutionContext) -> output.ResultTable:
    stored = load_model(call, "model")
    if not table.row_count:
        raise ClusterError("the source has no rows. Check its filters.")
    if len(by := call["by"] or stored.options.by) != len(stored.options.by):
        raise make_group_mismatch_error(stored)
    for name in by:
        if name not in call.schema:
            raise ClusterError(f"the model's groups are by {name}, which the source lacks. Name its column in by.")
    model_weights = stored.options.weights if stored.options.weights in call.schema else ""
    weights = call.explicit_arguments.get("weights", model_weights)
    grouping = Grouping.from_table(table, by, context)
    parts = build_drift_records(stored, grouping, read_wave(table, stored, grouping, weights, context), context)
    for record in (record for part in parts for record in part):
        record["weights"] = weights or None
        if record.get("drifted") and stored.options.weights and not weights:
            record["reason"] += f" The fit was weighted by {stored.options.weights}, and these rows are not."
    return output.build_record_result(call, grouping, range(len(parts)), parts)


def _resolve_columns(call: FunctionCall) -> list[OutputColumn]:
    """The framework adds the group columns if `by` names them."""
    fields = [] if call["by"] else [field for field, _ in call.model_group_fields]
    for field in fields:
        if normalize_identifier(field.name) in (column.name for column in _COLUMNS):
            raise ClusterError(
                f"the model's group column {field.name} is also a column of the result. "
                "Rename it in a query, and name it in by."
            )
    return [*(OutputColumn(field.name, field.type) for field in fields), *_COLUMNS]


def _plan_transfer(call: FunctionCall) -> TransferPlan:
    """The model's columns are unknown at bind time, so every usable column is transferred."""
    plan = plan_feature_transfer(call.schema, call.options, True, False)
    fields = [field for field, _ in call.model_group_fields]
    keys = list(dict.fromkeys(plan.keys + [field.name for field in fields]))
    return plan._replace(keys=keys, collation_hashes=[field.name for field in fields if field.kind == "text"])


FUNCTION = FunctionSpec(
    "cluster_drift",
    "Whether new rows still resemble those that a stored model was fitted on: a row per variable",
    "cluster_drift('wave2', model)",
    [
        *MODEL_ARGUMENTS,
        Argument("weights", validators.validate_optional_name, "The source's weight column", "", "the model's"),
    ],
    _COLUMNS,
    _run_drift,
    resolve_columns=_resolve_columns,
    plan_transfer=_plan_transfer,
)
