"""Selects the candidate features by name and SQL type. Runs at bind time, before any value is known."""

import re
from dataclasses import replace
from enum import StrEnum

import pyarrow as pa
import pyarrow.compute as pc

from duckclust.runtime.errors import ClusterError, format_names
from duckclust.schema.fields import Field, Schema
from duckclust.schema.options import Options
from duckclust.schema.platform_columns import find_platform_fields

RESULT_COLUMN_PATTERN = re.compile(
    r"cluster(_converged|_core|_distance|_loglik|_medoid|_membership|_name|_outlier|_probability|_settings)?"
    r"|k_distance(_knee)?|silhouette(_neighbor)?|mds(\d+|_stress)",
    re.IGNORECASE,
)
# By typing version. From version 2, the values decide for a name such as CUSTID or AFRAID.
_IDENTIFIER_PATTERNS = {
    1: re.compile(r"(?i:id|rowid|.*_id)|.*(Id|ID)", re.DOTALL),
    2: re.compile(r"(?i:id|rowid|.*[\W_]id)|.*Id|.*[^A-Z]ID", re.DOTALL),
}
_GENERATED_NAME_PATTERN = re.compile(r"(column|C)\d+")  # DuckDB's names for columns without a header.
_INDEX_NAME_PATTERN = re.compile(r"(column|C)0+|Unnamed: 0|\.\.\.1|__index_level_0__")


class Exclusion(StrEnum):
    """Why a column is not a feature, as `cluster_columns` prints it."""

    WEIGHTS = "holds the sampling weights"
    ID = "names the rows"
    BY = "defines the groups"
    CLUSTER = "holds the cluster labels"
    EXCLUDED = "excluded on request"
    IDENTIFIER_NAME = "an identifier, by its name"
    ROW_NUMBER = "an identifier: it numbers the rows"
    IDENTIFIER_VALUES = "an identifier or timestamp, by its name and values"
    TIMESTAMP = "dates or timestamps"
    PLATFORM = "added by the survey platform"
    UNDECLARED_WEIGHTS = "looks like a sampling weight"
    CONSTANT = "the same text in every row"
    SINGLE_VALUE = "text in only one row"
    UNREADABLE = "holds infinite values or lists of different lengths"
    UNSUPPORTED_TYPE = "of type {}, neither number nor category"
    RESULT = "the result of an earlier clustering"
    UNREQUESTED = "not among the columns asked for"
    CATEGORIES = "categories, where this metric needs numbers"
    FREE_TEXT = "text, with {:,} different values"
    EMPTY = "empty"
    UNMATCHED = "matches no row of the distance table"


def find_exclusions(schema: Schema, options: Options) -> dict[Field, str]:
    """Return the reason for each column that is not a candidate. Raises if a candidate's type is unusable."""
    reserved = {schema.get_field(name, argument): Exclusion[argument.upper()] for argument, name in options.roles}
    excluded = {schema.get_field(name, "exclude") for name in options.exclude}
    categorical = {schema.get_field(name, "categorical") for name in options.categorical}
    ordinal = {schema.get_field(name, "ordinal") for name in options.ordinal}
    if conflicts := categorical & ordinal:
        name = min(conflicts, key=schema.fields.index).name
        raise ClusterError(f"{name} is both categorical and ordinal. Keep it in one.")
    if options.weights and (weights := schema.get_field(options.weights, "weights")).kind not in ("number", "text"):
        raise ClusterError(f"weights names {weights.name}, which is {weights.type}. Name a number.")
    coded = categorical | ordinal
    platform_fields = find_platform_fields(schema) - coded if options.typing_version > 1 else set()
    if options.columns is None:
        selected = _select_automatically(schema, options, coded) - reserved.keys() - platform_fields
    elif isinstance(options.columns, str):
        selected = _select_by_pattern(schema, options.columns) - reserved.keys()
        selected = selected - platform_fields or selected  # '^Q' means the questions, not their timers.
    else:
        selected = {schema.get_field(name, "columns") for name in options.columns}

    exclusions: dict[Field, str] = {}
    for field in schema:
        if field in selected and field not in excluded:
            _check_type(field, options, field in coded, field in categorical)
        elif field in reserved or field in excluded:
            exclusions[field] = reserved.get(field, Exclusion.EXCLUDED)
        elif field in platform_fields:
            exclusions[field] = Exclusion.PLATFORM
        else:
            exclusions[field] = _explain_omission(schema, field, options)
    return exclusions


def select_candidate_fields(schema: Schema, options: Options) -> list[Field]:
    """Return the candidates in source order. Their values may still exclude automatically selected ones."""
    exclusions = find_exclusions(schema, options)
    if not (fields := [field for field in schema if field not in exclusions]):
        raise make_no_features_error(schema, options)
    return fields


def select_profile_fields(schema: Schema, options: Options) -> list[Field]:
    """Return the candidates under a metric that accepts categories, except the label column."""
    labels = schema.get_field(options.cluster, "cluster")
    return [field for field in select_candidate_fields(schema, replace(options, metric="gower")) if field != labels]


def _is_named_identifier(schema: Schema, field: Field, options: Options) -> bool:
    if field is schema.fields[0] and _INDEX_NAME_PATTERN.fullmatch(field.name):
        return not all(_GENERATED_NAME_PATTERN.fullmatch(other.name) for other in schema)
    return bool(_IDENTIFIER_PATTERNS[options.typing_version].fullmatch(field.name))


def make_no_features_error(schema: Schema, options: Options) -> ClusterError:
    if options.columns is not None:
        return ClusterError("columns and exclude leave no column to use. Name at least one.")
    if len(schema.fields) == 1 and re.search(r"[;,\t|]", schema.fields[0].name):
        return ClusterError(
            f"the source is the one text column {schema.fields[0].name!r}. If it is a CSV file, "
            "give read_csv its delim, and skip for any lines above the header."
        )
    columns = format_names(f"{field.name} {field.type.split('(')[0]}" for field in schema)
    return ClusterError(
        f"there is no numeric column to use, other than identifiers; the source has {columns}. "
        "Name some with columns := [...], or use pam with metric := 'gower' for categories."
    )


def make_needs_gower_error(field: Field, options: Options) -> ClusterError:
    return ClusterError(
        f"column {field.name} holds categories, and metric '{options.metric}' needs numbers. "
        "Leave it out with exclude, or use pam, clara or hclust with metric := 'gower'."
    )


def _select_automatically(schema: Schema, options: Options, coded: set[Field]) -> set[Field]:
    reads_enums = options.metric_traits.accepts_categories or options.typing_version > 1
    kinds = {"number", "vector", "text"} | ({"enum"} if reads_enums else set())
    usable = {field for field in schema if field.kind in kinds and not RESULT_COLUMN_PATTERN.fullmatch(field.name)}
    if options.metric == "precomputed" and options.id:  # The values of `id` select among them.
        return usable
    return {field for field in usable if not _is_named_identifier(schema, field, options)} | coded


def _select_by_pattern(schema: Schema, pattern: str) -> set[Field]:
    names = [field.name for field in schema]
    try:  # Arrow and DuckDB both use RE2.
        match_mask = pc.match_substring_regex(pa.array(names), pattern).to_pylist()
    except pa.ArrowInvalid as error:
        raise ClusterError(
            f"columns is not a regular expression ({error}). Correct it, or give a list of names."
        ) from None
    if not any(match_mask):
        raise ClusterError(
            f"columns := {pattern!r} matches no column (letter case counts); the source has "
            f"{format_names(names)}. For names, give a list: columns := ['a', 'b']."
        )
    matches = (field for field, is_match in zip(schema, match_mask, strict=True) if is_match)
    return {field for field in matches if field.name != "cluster_settings"}


def _explain_omission(schema: Schema, field: Field, options: Options) -> str:
    if _is_named_identifier(schema, field, options):
        return Exclusion.IDENTIFIER_NAME
    if field.kind == "other":
        return Exclusion.UNSUPPORTED_TYPE.format(field.type.split("(")[0])
    if RESULT_COLUMN_PATTERN.fullmatch(field.name):
        return Exclusion.RESULT
    return Exclusion.CATEGORIES if options.columns is None else Exclusion.UNREQUESTED


def _check_type(field: Field, options: Options, is_coded: bool, is_categorical: bool) -> None:
    """`is_coded` means named in `categorical` or `ordinal`."""
    if field.kind == "vector" and is_coded:
        raise ClusterError(f"{field.name} is a list, so it cannot be categorical or ordinal.")
    if field.kind == "other" and not is_coded:
        raise ClusterError(
            f"column {field.name} is {field.type}, not a number. Leave it out, turn it into a "
            "number in a query (epoch() for dates), or list it in categorical or ordinal."
        )
    is_nominal = is_categorical or (field.kind == "enum" and not is_coded)
    if is_nominal and options.typing_version == 1 and not options.metric_traits.accepts_categories:
        raise make_needs_gower_error(field, options)
