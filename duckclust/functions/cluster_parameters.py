"""`cluster_parameters`: a stored model's estimates as rows."""

import numpy as np

from duckclust.functions.framework.common_arguments import CLUSTER_OUTPUT
from duckclust.functions.framework.specs import FunctionCall, FunctionSpec, OutputColumn
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import ClusterError
from duckclust.schema.fields import normalize_identifier
from duckclust.schema.transfer import TransferPlan
lazy from duckclust.functions.framework import output
lazy from duckclust.functions.framework.loading import load_model
lazy from duckclust.ingest.collector import Table

_COLUMNS = [
    CLUSTER_OUTPUT,
    OutputColumn("variable", "VARCHAR", "The source column. NULL for a proportion or an intercept"),
    OutputColumn("level", "VARCHAR", "A categorical column's level, or a correlation's second variable"),
    OutputColumn(
        "parameter",
        "VARCHAR",
        "center; or proportion, probability, mean, sd, log_mean, log_sd, correlation; "
        "or intercept, coefficient, score, missing",
    ),
    OutputColumn("value", "DOUBLE", "In the column's own units"),
]


def _run_parameters(call: FunctionCall, table: Table, context: ExecutionContext) -> output.ResultTable:
    stored = load_model(call, "model")
    parts = [list(model.list_estimates(stored.column_specs)) for model in stored.groups.values()]
    estimates = [estimate for part in parts for estimate in part]
    columns = {
        column.name: output.make_array_column([getattr(estimate, column.name) for estimate in estimates])
        for column in _COLUMNS
    }
    model_rows = np.repeat(stored.first_rows, list(map(len, parts)))
    for field in call.model_key_fields:
        columns[field.name] = output.make_dictionary_column(model_rows, table.keys[field.name].decode_values())
    return output.ResultTable(len(estimates), columns)


def _resolve_columns(call: FunctionCall) -> list[OutputColumn]:
    for field in call.model_key_fields:
        if normalize_identifier(field.name) in (column.name for column in _COLUMNS):
            raise ClusterError(
                f"the model's group column {field.name} is also a column of the result. Rename it, and fit again."
            )
    return [*(OutputColumn(field.name, field.type) for field in call.model_key_fields), *_COLUMNS]


FUNCTION = FunctionSpec(
    "cluster_parameters",
    "A model's estimates as rows, after its group columns",
    "cluster_parameters(model)",
    [],
    _COLUMNS,
    _run_parameters,
    source_argument="model",
    resolve_columns=_resolve_columns,
    plan_transfer=lambda call: TransferPlan.from_fields([], call.model_key_fields or call.schema.fields[:1]),
)
