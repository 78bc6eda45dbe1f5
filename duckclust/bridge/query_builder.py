"""Builds the SQL that transfers a call's rows to Python and reads its results."""

import json

from duckclust.bridge.request import ADDRESSES_PER_JOB, Request
from duckclust.functions.cluster_predict import get_output_layout
from duckclust.functions.framework.engine_arguments import check_dask_support
from duckclust.functions.framework.specs import MODEL_COLUMNS, SETTINGS_OUTPUT, FunctionCall, OutputColumn
from duckclust.runtime.quoting import quote_identifier, quote_literal
from duckclust.runtime.templates import render_template
from duckclust.schema.fields import Schema, normalize_identifier
from duckclust.schema.transfer import LEADING_MEMBER, get_key_transfer_type, get_number_transfer_type

# The __dc_read_* UDF for each result type. Other types are transferred as BIGINT, DOUBLE or VARCHAR keys.
_READER_SUFFIXES = {"BIGINT": "bigint", "DOUBLE": "double", "VARCHAR": "varchar", "DOUBLE[]": "list"}


def build_call_query(request: Request, preserves_order: bool) -> str:
    call = request.build_call()
    if call.paths:
        check_dask_support(call, call.options)
    numbers, others = _build_transfer_structs(call)
    output_columns = call.resolve_columns()
    results = [
        _build_streamed_value(column) if call.function.is_streaming else f"__dc_{i}"
        for i, column in enumerate(output_columns)
    ]
    added_columns = [
        f"{_build_output_cast(value, column)} AS {quote_identifier(column.name)}"
        for value, column in zip(results, output_columns, strict=True)
    ]
    replaced_names = {normalize_identifier(column.name) for column in output_columns}
    source_columns = [
        quote_identifier(field.name)
        for field in call.schema
        if call.returns_source_rows and normalize_identifier(field.name) not in replaced_names
    ]
    tables = (_build_table_json(name, schema) for name, schema in call.table_schemas.items())
    transfer_parameters = {
        "open": render_template("open", call=quote_literal(json.dumps(request)), tables=", ".join(tables)),
        "numbers": numbers,
        "others": others,
        "source_columns": "".join(f", {name}" for name in source_columns),
    }
    columns = ", ".join([f"__dc_rows.{name}" for name in source_columns] + added_columns)
    if call.function.is_streaming:
        group_values = "".join(
            f", (SELECT list(DISTINCT {quote_identifier(key_field.name)}::VARCHAR) FROM __dc_model) AS __dc_groups_{i}"
            for i, (field, key_field) in enumerate(call.model_group_fields)
            if field.kind == "text"
        )
        layout = get_output_layout(call)
        return render_template(
            "stream", layout=layout, columns=columns, group_values=group_values, **transfer_parameters
        )
    job_ctes = render_template(
        "job",
        **transfer_parameters,
        last_offset=quote_literal(ADDRESSES_PER_JOB - 1),
        results=", ".join(
            f"__dc_read_{_get_reader_suffix(column)}({i}, __dc_address) AS __dc_{i}"
            for i, column in enumerate(output_columns)
        ),
    )
    return render_template(
        "rows" if call.returns_source_rows else "summary",
        job=job_ctes,
        columns=columns,
        order="" if preserves_order else "ORDER BY __dc_row ASC",
        order_error=quote_literal(
            f"{request.function}: the result rows are not in the order of the source rows. Please report this."
        ),
    )


def _build_table_json(name: str, schema: Schema) -> str:
    """A table argument's rows as JSON. A model's group values get the same casts as the source's keys."""
    casts = ", ".join(
        f"{quote_identifier(field.name)}::{get_key_transfer_type(field.type)} AS {quote_identifier(field.name)}"
        for field in schema
        if name in ("model", "init") and normalize_identifier(field.name) not in MODEL_COLUMNS
    )
    rows = f"(SELECT * REPLACE ({casts}) FROM __dc_{name})" if casts else f"__dc_{name}"
    return f"(SELECT to_json(list(__dc_table_row)) FROM {rows} AS __dc_table_row)"


def _build_collation_test(column: str) -> str:
    """Whether a text column has a collation, which typeof omits. Folds to a constant."""
    return f"hash(cast_to_type('Aée\u0301', {column})) <> hash(encode('Aée\u0301'))"


def _build_streamed_value(column: OutputColumn) -> str:
    value, accessor = ("__dc_settings", "") if column == SETTINGS_OUTPUT else ("__dc_prediction", f".{column.name}")
    return f"CASE WHEN {value} IS NULL THEN error(__dc_get_error(__dc_job_id)) ELSE {value}{accessor} END"


def _get_reader_suffix(column: OutputColumn) -> str:
    if column.json_type:
        return "varchar"
    return _READER_SUFFIXES.get(column.type) or _READER_SUFFIXES[get_key_transfer_type(column.type)]


def _build_output_cast(value: str, column: OutputColumn) -> str:
    type_name = column.type.replace('"NULL"', "INTEGER") if "ENUM" not in column.type else column.type
    value = f"{value}::JSON::{column.json_type}" if column.json_type else value
    return f"CAST({value} AS {type_name})"


def _build_transfer_structs(call: FunctionCall) -> tuple[str, str]:
    """The two struct expressions that transfer a row: its numeric columns, and all other columns."""

    def get_type(name: str) -> str:
        return call.schema.get_field(name, "columns").type

    def build_cast(name: str, type_name: str) -> str:
        return quote_identifier(name) if type_name == get_type(name) else f"{quote_identifier(name)}::{type_name}"

    def build_struct(columns: list[str], *leading_members: str) -> str:
        members = (f"c{i} := {column}" for i, column in enumerate(columns))
        return f"struct_pack({', '.join([*leading_members, *members])})" if columns else "false"

    plan = call.transfer_plan
    numbers = [(name, get_number_transfer_type(get_type(name))) for name in plan.numbers]
    others = [(name, "DOUBLE") for name in plan.weights]
    others += [(name, "FLOAT[]" if get_type(name).startswith("FLOAT") else "DOUBLE[]") for name in plan.vectors]
    others += [(name, "VARCHAR") for name in plan.texts]
    keys = {name: build_cast(name, get_key_transfer_type(get_type(name))) for name in plan.keys}
    for i, (field, _) in enumerate(call.model_group_fields if call.function.is_streaming else []):
        if field.kind == "text":
            column, values = quote_identifier(field.name), f"__dc_groups_{i}"
            keys[field.name] = (
                f"CASE WHEN {_build_collation_test(column)} "
                f"THEN coalesce({values}[list_position({values}, {column})], {column}) "
                f"ELSE {column} END"
            )
    hashes = [
        f"CASE WHEN {_build_collation_test(column)} THEN hash({column}) END"
        for column in map(quote_identifier, plan.collation_hashes)
    ]
    return (
        build_struct([build_cast(*column) for column in numbers], LEADING_MEMBER),
        build_struct([*(build_cast(*column) for column in others), *keys.values(), *hashes]),
    )
