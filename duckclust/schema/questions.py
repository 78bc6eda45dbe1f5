"""The columns that a typing tool may ask, by name and SQL type."""

from dataclasses import replace

from duckclust.runtime.errors import ClusterError
from duckclust.schema.fields import Field, Schema
from duckclust.schema.options import Options
from duckclust.schema.selection import RESULT_COLUMN_PATTERN, Exclusion, find_exclusions


def list_question_fields(schema: Schema, options: Options) -> list[Field]:
    """Return the columns of `options` that a respondent can answer, whichever way they were selected."""
    exclusions = find_exclusions(schema, replace(options, metric="gower")) | _find_non_questions(schema, options)
    return [field for field in schema if field not in exclusions]


def list_included_fields(schema: Schema, options: Options, include: list[str]) -> list[Field]:
    """Resolve the argument `include`, without duplicates."""
    fields = list(dict.fromkeys(schema.get_field(name, "include") for name in include))
    reasons = {schema.get_field(name, "exclude"): str(Exclusion.EXCLUDED) for name in options.exclude}
    reasons |= _find_non_questions(schema, options)
    for field in fields:
        if reason := reasons.get(field):
            raise ClusterError(
                f"include names {field.name}, which is not a question ({reason}). Remove it from include."
            )
    return fields


def _find_non_questions(schema: Schema, options: Options) -> dict[Field, str]:
    automatic = find_exclusions(schema, Options(metric="gower", typing_version=options.typing_version))
    reasons = {field: reason for field, reason in automatic.items() if reason == Exclusion.IDENTIFIER_NAME}
    for name in options.categorical + options.ordinal:  # Codes such as brand_id are answers.
        reasons.pop(schema.get_field(name, "categorical"), None)
    reasons |= {field: "a list of numbers" for field in schema if field.kind == "vector"}
    reasons |= {field: Exclusion.RESULT for field in schema if RESULT_COLUMN_PATTERN.fullmatch(field.name)}
    return reasons | {schema.get_field(name, argument): Exclusion[argument.upper()] for argument, name in options.roles}
