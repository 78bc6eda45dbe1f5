"""The candidate questions of `cluster_typing`, typed so that each has an additive term in its own units."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from duckclust.dataset.noise import match_noise_levels
from duckclust.functions.framework.labelled_rows import resolve_noise_label
from duckclust.functions.framework.loading import read_settings_texts, resolve_options
from duckclust.functions.framework.specs import FunctionCall
from duckclust.ingest.collector import Table
from duckclust.ingest.columns import DictionaryChunk, DictionaryColumn, encode_dictionary
from duckclust.preprocessing.categories import encode_levels, expand_one_hot
from duckclust.preprocessing.indicators import MAX_INDICATOR_LEVELS
from duckclust.preprocessing.inference import infer_columns
from duckclust.preprocessing.reserved_columns import read_label_column
from duckclust.preprocessing.typed_column import TypedColumn
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import ClusterError
from duckclust.schema.options import Options
from duckclust.schema.questions import list_included_fields, list_question_fields
from duckclust.schema.settings import read_arguments, read_fitted_columns, read_method_arguments

MAX_FEATURES = 2000  # Each fold holds a covariance matrix of them.
_MAX_LATENT_CLASS_LEVELS = 12  # With more distinct numbers, latent_class reads a column as an amount.


def resolve_typing_options(call: FunctionCall, table: Table) -> Options:
    """Inherit how the fit read its columns, but not how it scaled, transformed or compared them."""
    options = resolve_options(call, table)
    if options.metric == "precomputed" and "columns" not in call.explicit_arguments:
        raise ClusterError("these rows were fitted on a table of distances. Name the questions in columns.")
    # Under gower, automatic selection keeps nominal columns. A numeric fit's columns are parsed as in that fit.
    is_numeric = isinstance(options.columns, list) and not options.metric_traits.accepts_categories
    return Options(
        columns=options.columns,
        exclude=options.exclude,
        categorical=options.categorical,
        ordinal=options.ordinal,
        levels=options.levels,
        missing_values=options.missing_values,
        metric="euclidean" if is_numeric else "gower",
        min_answered=options.min_answered,
        weights=options.weights,
        by=options.by,
        id=options.id,
        cluster=options.cluster,
        typing_version=options.typing_version,
    )


def clear_noise_labels(call: FunctionCall, table: Table, context: ExecutionContext) -> None:
    """Set the noise label in `table` to NULL, so that its rows are left out of the fit."""
    name = table.schema.get_field(call["cluster"], "cluster").name
    column, cluster_mask = read_label_column(table, name, context)
    noise_levels = match_noise_levels(column.levels, resolve_noise_label(call, table))
    if not noise_levels.any():
        return
    if (cluster_count := (cluster_mask & ~noise_levels).sum()) < (1 if call["by"] else 2):
        raise ClusterError(
            f"column {name} has {'only 1 cluster' if cluster_count else 'no cluster'} besides noise. "
            "Pass rows of at least 2 clusters, or noise := [] to treat noise as a cluster."
        )
    levels = pc.if_else(pa.array(noise_levels), None, column.levels)
    code_chunks = map(column.get_codes, range(len(column.chunks)))
    label_chunks = (levels.take(pa.array(codes, mask=codes < 0)) for codes in code_chunks)
    table.keys[name] = DictionaryColumn([DictionaryChunk.from_array(labels, context.memory) for labels in label_chunks])


def read_candidates(
    call: FunctionCall, table: Table, options: Options, context: ExecutionContext
) -> tuple[list[TypedColumn], list[int]]:
    """Return the candidates in source order, and the indices of those in `include`."""
    schema = table.schema
    included_names = [field.name for field in list_included_fields(schema, options, call["include"])]
    names = [field.name for field in list_question_fields(schema, options)]

    def infer_used_columns(**selection: list[str] | None) -> dict[str, TypedColumn]:
        columns = infer_columns(table, replace(options, **selection), context)  # type: ignore[arg-type]
        return {column.spec.name: column for column in columns if column.spec.is_used}

    if isinstance(options.columns, list):
        columns = infer_used_columns(columns=names + included_names)
    else:  # Automatic selection also screens the values of the columns that a pattern matches.
        columns = infer_used_columns(columns=None, exclude=list({field.name for field in schema}.difference(names)))
        if missing_names := [name for name in included_names if name not in columns]:
            columns |= infer_used_columns(columns=missing_names)
    if not (names := sorted(columns, key=schema.get_index)):
        raise ClusterError("there is no candidate question. Name some with columns := [...].")
    for name, max_level_count in _find_coded_columns(call, table).items():
        if name in columns:
            columns[name] = _convert_codes(columns[name], max_level_count, context)
    width = sum(len(spec.levels or [0]) if spec.role == "category" else spec.width for spec, _ in columns.values())
    if width > MAX_FEATURES:
        raise ClusterError(
            f"the candidates have {width:,} numeric columns and levels; the limit is {MAX_FEATURES:,}. "
            "Name fewer in columns."
        )
    return [_expand_categories(columns[name], context) for name in names], list(map(names.index, included_names))


def _find_coded_columns(call: FunctionCall, table: Table) -> dict[str, int]:
    """Return the fit's columns if its method treats numbers as unordered codes, each with the most that it does."""
    if not (texts := read_settings_texts(call, table)):
        return {}
    arguments = read_arguments(texts, table.schema, call.explicit_arguments)
    if arguments.get("metric") == "hamming":
        max_level_count = MAX_INDICATOR_LEVELS
    elif read_method_arguments(texts[:1]).get("method") == "latent_class":
        max_level_count = _MAX_LATENT_CLASS_LEVELS
    else:
        return {}
    return {name: max_level_count for name, is_used in read_fitted_columns(texts[0], table.schema).items() if is_used}


def _convert_codes(column: TypedColumn, max_level_count: int, context: ExecutionContext) -> TypedColumn:
    """Make plain numbers categorical if they have 3 to `max_level_count` distinct values. Words keep their order."""
    spec, values = column
    is_plain = spec.role == "number" and spec.notation == "plain" and spec.levels is None and not spec.number_format
    if not is_plain or len(values.list_distinct_values(max_level_count) or []) < 3:
        return column
    return encode_levels(replace(spec, role="category"), encode_dictionary(values, context.memory), context.memory)


def _expand_categories(column: TypedColumn, context: ExecutionContext) -> TypedColumn:
    spec = column.spec
    if spec.role != "category":
        return column
    if spec.is_boolean and spec.levels == [0, 1]:
        return TypedColumn(replace(spec, role="number", levels=None), column.values)
    if (level_count := len(spec.levels or [])) > MAX_INDICATOR_LEVELS:
        raise ClusterError(
            f"column {spec.name} has {level_count:,} levels; the limit is {MAX_INDICATOR_LEVELS}. "
            "Merge rare levels, or leave it out with exclude."
        )
    return expand_one_hot(column, context.memory)
