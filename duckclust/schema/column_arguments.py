"""Resolves the arguments that refer to columns to the source's own column names."""

import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from duckclust.runtime.errors import ClusterError, format_names
from duckclust.schema.fields import Schema, normalize_identifier
from duckclust.schema.options import COLUMN_MAP_OPTIONS, Options
from duckclust.schema.selection import RESULT_COLUMN_PATTERN


def build_options(arguments: dict[str, Any], schema: Schema) -> Options:
    """Expand patterns and ranges. Only `columns` can remain a regular expression."""
    resolved = dict(arguments)
    for argument in COLUMN_MAP_OPTIONS:
        if isinstance(value := arguments.get(argument), dict):
            resolved[argument] = _resolve_keys(value, schema, argument)
    for argument in ("exclude", "categorical", "ordinal"):
        if isinstance(value := arguments.get(argument), str):
            resolved[argument] = [value] if value in schema else _match_names(value, schema, argument)
    if columns := arguments.get("columns"):
        reserved_names = {normalize_identifier(name) for _, name in Options.from_arguments(resolved).roles}
        if isinstance(columns, list):
            ranges = ((name, _expand_range(name, schema, reserved_names)) for name in columns)
            resolved["columns"] = [name for item, names in ranges for name in ([item] if names is None else names)]
        elif (names := _expand_range(columns, schema, reserved_names)) is not None:
            resolved["columns"] = names
    return Options.from_arguments(resolved)


def resolve_column_names(value: str | list[str], schema: Schema, argument: str) -> list[str]:
    """Return the source's names for a list of names and ranges, for one of those, or for a regular expression."""
    names = []
    for item in [value] if isinstance(value, str) else value:
        if (run := _expand_range(item, schema, set(), argument)) is not None:
            names += run
        elif isinstance(value, str) and item not in schema:
            names += _match_names(item, schema, argument)
        else:
            names.append(schema.get_field(item, argument).name)
    return names


def _resolve_keys(mapping: dict[str, Any], schema: Schema, argument: str) -> dict[str, Any]:
    resolved = {}
    for key, value in mapping.items():
        if (name := schema.get_field(key, argument).name) in resolved:
            raise ClusterError(f"{argument} names the column {name} twice. Keep one entry.")
        resolved[name] = value
    return resolved


def _match_names(pattern: str, schema: Schema, argument: str) -> list[str]:
    names = [field.name for field in schema]
    try:
        matches = pc.filter(pa.array(names), pc.match_substring_regex(pa.array(names), pattern)).to_pylist()
    except pa.ArrowInvalid as error:
        raise ClusterError(
            f"{argument} is neither a column's name nor a regular expression ({error}). Correct it, or give a list."
        ) from None
    if not matches and re.fullmatch(r"[\w ]+", pattern):  # A misspelled name, for which the error has a suggestion.
        schema.get_field(pattern, argument)
    if not matches:
        raise ClusterError(
            f"{argument} := {pattern!r} matches no column (letter case counts); the source has {format_names(names)}."
        )
    # `categorical` and `ordinal` add to the automatic selection, which never includes an earlier result.
    return [name for name in matches if argument == "exclude" or not RESULT_COLUMN_PATTERN.fullmatch(name)]


def _expand_range(text: str, schema: Schema, reserved_names: set[str], argument: str = "columns") -> list[str] | None:
    """Return the columns of `first..last` that have no other role, or None if `text` is not a range."""
    if text in schema:
        return None
    endpoint_pairs = [(text[: match.start()], text[match.start() + 2 :]) for match in re.finditer(r"(?=\.\.)", text)]
    endpoints = next((pair for pair in endpoint_pairs if all(name in schema for name in pair)), None)
    if endpoints is None:
        if not (re.fullmatch(r"\w+\.\.\w+", text) and any(name in schema for name in endpoint_pairs[0])):
            return None
        endpoints = endpoint_pairs[0]  # One of them is misspelled.
    first, last = (schema.get_index(schema.get_field(name, argument).name) for name in endpoints)
    if first > last:
        raise ClusterError(
            f"{argument} has the range {text}, but {endpoints[0]} comes after {endpoints[1]}. "
            f"Use {endpoints[1]}..{endpoints[0]}."
        )
    return [
        field.name
        for field in schema.fields[first : last + 1]
        if normalize_identifier(field.name) not in reserved_names and not RESULT_COLUMN_PATTERN.fullmatch(field.name)
    ]
