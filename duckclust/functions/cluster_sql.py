"""`cluster_sql`: a stored model as one SQL expression."""

import numpy as np

from duckclust.functions.framework import validators
from duckclust.functions.framework.specs import Argument, FunctionCall, FunctionSpec, OutputColumn
from duckclust.runtime.context import ExecutionContext
from duckclust.schema.fields import normalize_identifier
from duckclust.schema.transfer import TransferPlan
lazy from duckclust.functions.framework import output
lazy from duckclust.functions.framework.loading import load_model, make_group_mismatch_error
lazy from duckclust.ingest.collector import Table
lazy from duckclust.models.sql_export import build_sql_expression


def _run_sql(call: FunctionCall, table: Table, context: ExecutionContext) -> output.ResultTable:
    stored = load_model(call, "model")
    if call["by"] and list(map(normalize_identifier, call["by"])) != list(map(normalize_identifier, stored.options.by)):
        raise make_group_mismatch_error(stored)
    key_lists = [[key] for key in stored.groups] if call["by"] else [list(stored.groups)]
    columns = {"sql": output.make_array_column([build_sql_expression(stored, keys) for keys in key_lists])}
    for field in call.group_fields:
        values = table.keys[field.name].decode_values()
        columns[field.name] = output.make_dictionary_column(np.array(stored.first_rows), values)
    return output.ResultTable(len(key_lists), columns)


FUNCTION = FunctionSpec(
    "cluster_sql",
    "A model as one SQL expression, for clients without Python",
    "cluster_sql(model)",
    [
        Argument(
            "by", validators.validate_names, "The model's group columns, for a row for each group", [], "one for all"
        )
    ],
    [OutputColumn("sql", "VARCHAR", "Gives cluster from the source's columns")],
    _run_sql,
    source_argument="model",
    plan_transfer=lambda call: TransferPlan.from_fields([], call.group_fields or call.schema.fields[:1]),
)
