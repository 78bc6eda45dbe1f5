"""`cluster_typing`: a model that assigns existing clusters from a few questions."""

import json
from dataclasses import replace

from duckclust.functions.framework import validators
from duckclust.functions.framework.common_arguments import CLUSTER_ARGUMENT, NOISE_ARGUMENT, select_common_arguments
from duckclust.functions.framework.specs import TYPING_OUTPUTS, Argument, FunctionCall, FunctionSpec, OutputColumn
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import ClusterError
from duckclust.schema.fields import normalize_identifier
from duckclust.schema.questions import list_included_fields, list_question_fields
from duckclust.schema.transfer import TransferPlan, plan_feature_transfer
lazy from duckclust.functions.framework import output
lazy from duckclust.functions.framework.typing_candidates import (
    clear_noise_labels,
    read_candidates,
    resolve_typing_options,
)
lazy from duckclust.ingest.collector import Table
lazy from duckclust.models.storage import write_model
lazy from duckclust.models.typing_tool import fit_typing_model

_MAX_QUESTIONS = 50
_CENTER_TYPE = "MAP(VARCHAR, DOUBLE)"


def _run_typing(call: FunctionCall, table: Table, context: ExecutionContext) -> output.ResultTable:
    if not table.row_count:
        raise ClusterError("the source has no rows. Check its filters.")
    context.report_progress("choosing columns")
    options = resolve_typing_options(call, table)
    clear_noise_labels(call, table, context)
    columns, required = read_candidates(call, table, options, context)
    stored, grouping, results = fit_typing_model(table, columns, required, call["questions"], options, context)
    parts = [
        [
            row | {"name": name, "n": int(count), "questions": json.dumps(row["questions"])}
            for row, name, count in zip(rows, result.names, result.row_counts, strict=True)
        ]
        for rows, result in zip(write_model(stored), results, strict=True)
    ]
    return output.build_record_result(call, grouping, [result.group_index for result in results], parts)


def _check_include_count(call: FunctionCall) -> None:
    if (count := len(set(map(normalize_identifier, call["include"])))) > call["questions"]:
        raise ClusterError(
            f"include names {count} columns, but questions is {call['questions']}. Raise questions, or include fewer."
        )


def _plan_transfer(call: FunctionCall) -> TransferPlan:
    schema, options = call.schema, call.options
    fields = list_question_fields(schema, options) + list_included_fields(schema, options, call["include"])
    if not fields:
        raise ClusterError("there is no candidate question. Name some with columns := [...].")
    options = replace(options, columns=[field.name for field in fields], metric="gower")
    plan = plan_feature_transfer(schema, options, call.inherits_settings, False)
    name_columns = [field.name for field in schema if normalize_identifier(field.name) == "cluster_name"]
    return plan._replace(vectors=[], keys=list(dict.fromkeys(plan.keys + name_columns)))


FUNCTION = FunctionSpec(
    "cluster_typing",
    "A typing tool: a model that assigns the clusters from a few questions, with its cross-validated accuracy",
    "cluster_typing(segments, questions := 8)",
    [
        Argument("questions", validators.make_integer_validator(1, _MAX_QUESTIONS), "The most questions to ask", 8),
        Argument("include", validators.validate_names, "Questions that must be among them", [], "none"),
        CLUSTER_ARGUMENT,
        NOISE_ARGUMENT,
        *select_common_arguments(
            "columns",
            "exclude",
            "categorical",
            "ordinal",
            "levels",
            "missing_values",
            "min_answered",
            "weights",
            "by",
            "id",
        ),
    ],
    [
        OutputColumn("cluster", "INTEGER", "An integer label; other labels are numbered by decreasing weighted size"),
        OutputColumn("name", "VARCHAR", "A label that is not an integer, or the rows' cluster_name"),
        OutputColumn("n", "BIGINT", "The rows fitted"),
        OutputColumn("center", _CENTER_TYPE, "The mean of each chosen question", _CENTER_TYPE),
        OutputColumn("format", "INTEGER", "The version of spec"),
        OutputColumn("spec", "VARCHAR", "What cluster_predict needs, as JSON"),
        *TYPING_OUTPUTS,
    ],
    _run_typing,
    inherits_settings=True,
    checks=[_check_include_count],
    plan_transfer=_plan_transfer,
)
