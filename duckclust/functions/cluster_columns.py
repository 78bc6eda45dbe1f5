"""`cluster_columns`: how a fit would type each column of the source."""

import json

import numpy as np

from duckclust.functions.framework.common_arguments import FEATURE_ARGUMENTS, check_common_arguments
from duckclust.functions.framework.specs import FunctionCall, FunctionSpec, OutputColumn, Record
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import ClusterError
from duckclust.schema.fields import ColumnMetadata, Field
from duckclust.schema.selection import Exclusion, find_exclusions
from duckclust.schema.transfer import TransferPlan, plan_feature_transfer
lazy from duckclust.dataset.grouping import Grouping
lazy from duckclust.dataset.precomputed import select_distance_columns
lazy from duckclust.functions.framework import output
lazy from duckclust.functions.framework.loading import resolve_options
lazy from duckclust.ingest.collector import Table
lazy from duckclust.ingest.columns import encode_dictionary
lazy from duckclust.preprocessing import text
lazy from duckclust.preprocessing.column_spec import ColumnSpec, format_level
lazy from duckclust.preprocessing.encoding import build_expression_sql
lazy from duckclust.preprocessing.inference import infer_columns
lazy from duckclust.preprocessing.reserved_columns import read_key_column
lazy from duckclust.preprocessing.screening import MAX_LISTED_LEVELS
lazy from duckclust.preprocessing.typed_column import TypedColumn


def _run_columns(call: FunctionCall, table: Table, context: ExecutionContext) -> output.ResultTable:
    if not table.row_count:
        raise ClusterError("the source has no rows. Check its filters.")
    options = resolve_options(call, table, allow_inherited_groups=True)
    columns = infer_columns(table, options, context, "list")
    if options.metric == "precomputed":
        ids = read_key_column(table, options.id, "id", context) if options.id else None
        candidates = [column for column in columns if column.spec.is_used]
        names = {column.spec.name for column in select_distance_columns(candidates, table, ids)}
        columns = [
            column.exclude(Exclusion.UNMATCHED) if column.spec.is_used and column.spec.name not in names else column
            for column in columns
        ]
    grouping = Grouping.from_table(table, call["by"], context)
    records = [_describe_column(column, table, context) for column in columns]
    counts = [_count_observed_rows(column, table, grouping) for column in columns]
    groups = range(len(grouping.sizes))
    parts = [[record | {"n": count[group]} for record, count in zip(records, counts, strict=True)] for group in groups]
    return output.build_record_result(call, grouping, groups, parts)


def _describe_column(column: TypedColumn, table: Table, context: ExecutionContext) -> Record:
    spec = column.spec
    type_name, levels = _get_type_name(spec, table), None
    if type_name == "ordinal" and spec.levels is None:
        labels = dict(spec.value_labels)
        numbers = {*labels, *encode_dictionary(column.values, context.memory).levels.to_pylist()}
        levels = [labels.get(number, format_level(number)) for number in sorted(numbers)]
    elif type_name in ("ordinal", "nominal", "multi_select"):
        enum_positions = {level: i for i, level in enumerate(Field(spec.name, spec.sql_type).levels)}
        levels = sorted(spec.level_labels, key=lambda level: enum_positions.get(level, 0))
    declared_codes = table.schema.metadata.get(spec.name, ColumnMetadata()).missing_values
    has_values = spec.role != "other" and type_name != "text" and (type_name != "identifier" or spec.levels is None)
    return {
        "column": spec.name,
        "label": spec.label,
        "type": type_name,
        "used": spec.is_used,
        "reason": spec.exclusion_reason and str(spec.exclusion_reason),
        "levels": None if levels is None else json.dumps(levels),
        "missing_values": json.dumps(sorted({*column.values.masked_codes, *declared_codes})),
        "expression": build_expression_sql(spec) if has_values else None,
        "reserved_codes": json.dumps(sorted({*spec.missing_codes, *declared_codes})),
    }


def _get_type_name(spec: ColumnSpec, table: Table) -> str:
    identifier_reasons = Exclusion.ID, Exclusion.IDENTIFIER_NAME, Exclusion.IDENTIFIER_VALUES, Exclusion.ROW_NUMBER
    if spec.exclusion_reason in identifier_reasons:
        return "identifier"
    if spec.role == "order" or (spec.role == "number" and (spec.levels is not None or spec.value_labels)):
        return "ordinal"
    if spec.is_boolean:
        return "boolean"
    if spec.role in ("category", "one_hot"):
        level_count = len(spec.levels or [])
        is_free_text = spec.exclusion_reason in (Exclusion.TIMESTAMP, Exclusion.FREE_TEXT.format(level_count))
        return "text" if is_free_text or (not spec.is_used and level_count > MAX_LISTED_LEVELS) else "nominal"
    if spec.role == "number" and spec.name in table.texts and text.contains_booleans(table.texts[spec.name].levels):
        return "boolean"
    return "list" if spec.role == "vector" else spec.role


def _count_observed_rows(column: TypedColumn, table: Table, grouping: Grouping) -> list[int | None]:
    """Return each group's count of rows with a value, or None if the column was not read."""
    name, group_count = column.spec.name, len(grouping.sizes)
    numbers = column.values if column.values.chunks else table.numbers.get(name)
    if strings := None if column.values.chunks else table.texts.get(name) or table.keys.get(name):
        masks = (chunk.codes >= 0 for chunk in strings.chunks)
    elif numbers and all(chunk.observed_count >= 0 for chunk in numbers.chunks):  # Ragged lists have a count of −1.
        if group_count == 1 and numbers.chunks[0].values.ndim == 1:
            return [numbers.observed_count]
        chunks = map(numbers.load_chunk, range(len(numbers.chunks)))
        masks = (~np.isnan(values).all(axis=tuple(range(1, values.ndim))) for values in chunks)
    else:
        return [None] * group_count
    counts = [np.bincount(grouping.get_group_indices(i)[mask], minlength=group_count) for i, mask in enumerate(masks)]
    return np.sum(counts, axis=0).tolist()


def _plan_transfer(call: FunctionCall) -> TransferPlan:
    """Transfer the unused columns too, as for inherited settings."""
    plan = plan_feature_transfer(call.schema, call.options, True, False)
    if call.inherits_settings:
        return plan
    exclusions = find_exclusions(call.schema, call.options)
    candidates = (field for field in call.schema if field not in exclusions)
    # Under hamming, every number is a code, which must arrive exactly.
    codes = [field.name for field in candidates if field.type == "BIGINT" and call["metric"] == "hamming"]
    return plan._replace(keys=list(dict.fromkeys(plan.keys + codes)))


FUNCTION = FunctionSpec(
    "cluster_columns",
    "Each column's type, and whether a fit would use it",
    "cluster_columns('survey')",
    FEATURE_ARGUMENTS,
    [
        OutputColumn("column", "VARCHAR"),
        OutputColumn("label", "VARCHAR", "The variable label, or NULL if the source has none"),
        OutputColumn(
            "type", "VARCHAR", "number, boolean, ordinal, nominal, multi_select, list, identifier, text or other"
        ),
        OutputColumn("used", "BOOLEAN", "Whether it is a feature"),
        OutputColumn("reason", "VARCHAR", "Why it is not used"),
        OutputColumn("levels", "VARCHAR[]", "Of an ordinal, nominal or multi-select column, in order", "VARCHAR[]"),
        OutputColumn(
            "missing_values", "DOUBLE[]", "The missing codes that occur, or that the file declares", "DOUBLE[]"
        ),
        OutputColumn("n", "BIGINT", "The rows with a value. NULL for an unused nested column"),
        OutputColumn(
            "expression",
            "VARCHAR",
            "SQL for the typed values in this source: a nominal column's level, DOUBLE[] for a list or multi-select, "
            "otherwise DOUBLE. NULL for text and other",
        ),
        OutputColumn(
            "reserved_codes", "DOUBLE[]", "The missing codes, with those that only a later wave may hold", "DOUBLE[]"
        ),
    ],
    _run_columns,
    inherits_settings=True,
    checks=[check_common_arguments],
    plan_transfer=_plan_transfer,
)
