"""The text of `cluster_settings`, which carries a fit's choices to later steps.

    columns=q1..q44,age; check=1c291ca3; metric=euclidean; scale=zscore; missing=pairwise;
    missing_values=q1..q44:(98,99); typing=2; method=kmeans; nstart=50

Entries are `key=value,value`. A value that is not a plain word is in double quotes, as in SQL. An option that can
differ by column is `(values)` for all columns, or `ranges:(values)` for each distinct list. The entries after `method`
are its parameters. `check` is the CRC-32 of the columns' names in order, so a range cannot silently resolve to other
columns. Without `typing`, the typing version is 1. Stored tables hold this text: later releases must read it.
"""

import json
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from itertools import dropwhile, takewhile
from typing import Any

from duckclust.runtime.errors import ClusterError
from duckclust.runtime.quoting import quote_identifier
from duckclust.schema.fields import Schema, normalize_identifier
from duckclust.schema.options import COLUMN_MAP_OPTIONS, OPTION_CHOICES, Options

SETTINGS_COLUMN = "cluster_settings"

_QUOTED_PATTERN = r'"(?:[^"]|"")*+"'
_NAME_PATTERN = rf"{_QUOTED_PATTERN}|\w++"
_NUMBER_PATTERN = r"-?\d+(?:\.\d+)?(?:e[-+]\d+)?"
_SCALAR_PATTERN = rf"{_QUOTED_PATTERN}|[-+.\w]++"
_RANGE_PATTERN = rf"(?:{_NAME_PATTERN})(?:\.\.(?:{_NAME_PATTERN}))?"
_RANGES_PATTERN = rf"{_RANGE_PATTERN}(?:,{_RANGE_PATTERN})*"
_LIST_PATTERN = rf"\((?:(?:{_SCALAR_PATTERN}),?)*\)"
_MAP_ITEM = re.compile(rf"({_RANGES_PATTERN}):({_LIST_PATTERN}),?")
_ENTRY = re.compile(
    rf"(\w+)=({_RANGES_PATTERN}|{_SCALAR_PATTERN}|{_LIST_PATTERN}|(?:{_RANGES_PATTERN}:{_LIST_PATTERN},?)+)(?:; |$)"
)
_RANGE_KEYS = ("columns", "categorical", "ordinal")
_DENSITY_METHODS = ("dbscan", "hdbscan")


def format_settings(schema: Schema, options: Options, missing_codes: Mapping[str, Sequence[float]]) -> str:
    """`missing_codes` has the resolved codes of every feature column, in source order."""
    feature_names = list(missing_codes)

    def format_features(names: list[str]) -> str:
        requested = {normalize_identifier(name) for name in names}
        return _format_ranges(schema, [name for name in feature_names if normalize_identifier(name) in requested])

    def format_columns(names: list[str]) -> str:
        return ",".join(_quote_name(schema.get_field(name, SETTINGS_COLUMN).name) for name in names if name)

    missing_values = options.missing_values
    if not isinstance(missing_values, list):  # A feature that is not listed has no codes.
        missing_values = dict(missing_values or {}) | {name: [*codes] for name, codes in missing_codes.items()}
        missing_values = {name: codes for name, codes in missing_values.items() if codes or name not in missing_codes}
    scales = {options.resolve_scale(schema.get_field(name, SETTINGS_COLUMN).kind == "vector") for name in feature_names}
    entries = {
        "columns": _format_ranges(schema, feature_names),
        "check": _compute_checksum(feature_names),
        "metric": options.metric,
        "p": options.metric == "minkowski" and repr(options.p),
        "scale": scales.pop() if len(scales) == 1 else "auto",
        "row_scale": options.row_scale != "none" and options.row_scale,
        "missing": options.missing,
        "min_answered": options.min_answered != Options.min_answered and repr(options.min_answered),
        "categorical": format_features(options.categorical),
        "ordinal": format_features(options.ordinal),
        "levels": options.levels and _format_column_option(schema, options.levels),
        "missing_values": _format_column_option(schema, missing_values),
        "transform": options.transform != "none" and _format_column_option(schema, options.transform),
        "column_weights": _format_column_option(schema, options.column_weights),
        "weights": format_columns([options.weights]),
        "by": format_columns(options.by),
        "id": options.metric == "precomputed" and format_columns([options.id]),
        "transpose": options.transpose and "true",
        "typing": options.typing_version > 1 and str(options.typing_version),
    }
    return "; ".join(f"{key}={value}" for key, value in entries.items() if value)


def format_method(method_arguments: Mapping[str, Any]) -> str:
    """Return the entries to append to `format_settings`. The first of `method_arguments` is `method`."""
    return "".join(f"; {key}={_format_scalar(value)}" for key, value in method_arguments.items())


def read_arguments(texts: Iterable[str], schema: Schema, explicit_arguments: dict[str, Any]) -> dict[str, Any]:
    """The common arguments stored in the settings `texts`, overridden by `explicit_arguments`."""
    inherited = [_inherit_arguments(_parse_entries(text), schema, explicit_arguments) for text in texts]
    return _get_unique_arguments(inherited, "columns, metric and scale") | explicit_arguments


def read_method_arguments(texts: Iterable[str]) -> dict[str, Any]:
    """`method` and its parameters, which are not yet validated. Empty if the settings name no method."""
    entry_lists = (dropwhile(lambda entry: entry[0] != "method", _parse_entries(text).items()) for text in texts)
    inherited = [{key: _parse_scalar(value) for key, value in entries} for entries in entry_lists]
    return _get_unique_arguments(inherited, "columns, metric, scale and method")


def read_fitted_columns(text: str, schema: Schema) -> dict[str, bool | None]:
    """Return whether the fit used each column of `schema`, which may have lost some of the fit's columns.

    A range with a missing endpoint is resolved by number if it is like q1..q44. Otherwise it counts as dropped if
    both endpoints are missing. With one left, its members are unknown, and so None replaces False.
    """
    names: set[str] = set()
    default: bool | None = False
    for item in re.findall(_RANGE_PATTERN, _parse_entries(text)["columns"]):
        endpoints = [normalize_identifier(_unquote_name(name)) for name in re.findall(_NAME_PATTERN, item)]
        names.update(endpoints)
        if members := _expand_ranges(item, schema):
            names.update(map(normalize_identifier, members))
        elif match := re.fullmatch(r"(.*?)(\d{1,4})\n\1(\d{1,4})", "\n".join(endpoints)):
            numbers = range(int(match[2]), int(match[3]) + 1)
            names.update(f"{match[1]}{number:0{len(match[2])}}" for number in numbers)
        elif any(name in schema for name in endpoints):
            default = None
    return {field.name: normalize_identifier(field.name) in names or default for field in schema}


def is_transposed(text: str) -> bool:
    return "transpose" in _parse_entries(text)


def implies_noise(text: str) -> bool:
    """Whether the settings name a density method, for which the label 0 in the column `cluster` is noise."""
    return _parse_entries(text).get("method") in _DENSITY_METHODS


def _get_unique_arguments(candidates: list[dict[str, Any]], argument_names: str) -> dict[str, Any]:
    if any(other != candidates[0] for other in candidates):
        raise ClusterError(
            f"the rows come from fits with different {SETTINGS_COLUMN}. Pass the rows of one fit, or drop "
            f"that column and pass {argument_names} explicitly."
        )
    return candidates[0] if candidates else {}


def _inherit_arguments(entries: dict[str, str], schema: Schema, explicit_arguments: dict[str, Any]) -> dict[str, Any]:
    if entries.get("typing", "2") != "2":
        raise _make_parse_error(f"typing={entries['typing']}")
    arguments: dict[str, Any] = {"typing_version": 2 if "typing" in entries else 1}
    for key, value in takewhile(lambda entry: entry[0] != "method", entries.items()):
        if key in explicit_arguments or key in ("check", "fuzziness", "typing"):
            continue
        if key == "columns":
            arguments[key] = _verify_columns(value, entries["check"], schema)
        elif key in _RANGE_KEYS:
            arguments[key] = _expand_ranges(value, schema)
        elif key in ("weights", "by", "id"):
            names = [_unquote_name(name) for name in re.findall(_NAME_PATTERN, value)]
            for name in names:
                if name not in schema:
                    raise ClusterError(
                        f"these rows were fitted with {key} := '{name}', and that column is gone. "
                        f"Keep it, or pass {key} := [] to ignore it."
                    )
            arguments[key] = names if key == "by" else names[0]
        elif key in COLUMN_MAP_OPTIONS:
            arguments[key] = _parse_column_option(key, value, schema)
        else:
            arguments[key] = _parse_value(key, value)
    if "typing" in entries and isinstance(codes := arguments.get("missing_values", {}), dict):
        # A subset of the rows must not infer codes that the fit did not.
        arguments["missing_values"] = {name: [] for name in _expand_ranges(entries["columns"], schema)} | codes
    return arguments


def _format_column_option(schema: Schema, value: Any) -> str:
    def format_list(item: Any) -> str:
        return f"({','.join(map(_format_scalar, item if isinstance(item, list) else [item]))})"

    if not isinstance(value, dict):
        return value if isinstance(value, str) else format_list(value)
    items = {schema.get_index(name): item for name, item in value.items() if name in schema}
    names_by_list: dict[str, list[str]] = {}
    for index in sorted(items):
        names_by_list.setdefault(format_list(items[index]), []).append(schema.fields[index].name)
    return ",".join(f"{_format_ranges(schema, names)}:{text}" for text, names in names_by_list.items())


def _parse_column_option(key: str, text: str, schema: Schema) -> Any:
    def parse_list(list_text: str) -> Any:
        items = re.findall(_SCALAR_PATTERN, list_text)
        if key == "levels" and items:
            return list(map(_unquote_name, items))
        if key == "missing_values" and all(re.fullmatch(_NUMBER_PATTERN, item) for item in items):
            return list(map(float, items))
        return _parse_value(key, list_text[1:-1])

    if text.startswith("(") and key != "column_weights":
        return parse_list(text)
    if not _MAP_ITEM.match(text):
        if key != "transform":
            raise _make_parse_error(f"{key}={text}")
        return _parse_value(key, text)
    items = ((ranges, parse_list(list_text)) for ranges, list_text in _MAP_ITEM.findall(text))
    return {name: item for ranges, item in items for name in _expand_ranges(ranges, schema)}


def _format_scalar(value: Any) -> str:
    """Text is quoted unless it is a word that cannot be read as a number or a boolean."""
    if not isinstance(value, str):
        return json.dumps(value).removesuffix(".0")
    return value if re.fullmatch(r"(?!true$|false$)[^\W\d]\w*", value) else quote_identifier(value)


def _parse_scalar(text: str) -> Any:
    if re.fullmatch(_NUMBER_PATTERN, text):
        return int(text) if text.isdecimal() else float(text)
    return {"true": True, "false": False}.get(text, _unquote_name(text))


def _parse_value(key: str, text: str) -> Any:
    if text in OPTION_CHOICES.get(key, ()):
        return text
    if key in ("p", "min_answered", "column_weights") and re.fullmatch(r"\d+(\.\d+)?(e[-+]\d+)?", text):
        return float(text)
    if (key, text) == ("transpose", "true"):
        return True
    raise _make_parse_error(f"{key}={text}")


def _parse_entries(text: str) -> dict[str, str]:
    entries, offset = {}, 0
    while match := _ENTRY.match(text, offset):
        entries[match[1]], offset = match[2], match.end()
    if offset < len(text) or not {"columns", "check"} <= entries.keys():
        raise _make_parse_error(text)
    return entries


def _make_parse_error(text: str) -> ClusterError:
    return ClusterError(
        f"{SETTINGS_COLUMN} holds {text[:60]!r}, which is damaged or from a newer duckclust. "
        "Upgrade, or drop that column and pass columns, metric and scale explicitly."
    )


def _verify_columns(value: str, checksum: str, schema: Schema) -> list[str]:
    names = _expand_ranges(value, schema)
    indices = [schema.get_index(name) for name in names]
    if _compute_checksum(names) != checksum or indices != sorted(indices):
        raise ClusterError(
            f"the fit used the columns {value}, and some have since been dropped, renamed, added "
            "or reordered. Keep them as they were, or pass columns := [...]."
        )
    return names


def _expand_ranges(value: str, schema: Schema) -> list[str]:
    """The column names in the ranges of `value`, skipping ranges with an endpoint missing from `schema`."""
    names = []
    for item in re.findall(_RANGE_PATTERN, value):
        endpoints = [_unquote_name(name) for name in re.findall(_NAME_PATTERN, item)]
        if all(name in schema for name in endpoints):
            run = schema.fields[schema.get_index(endpoints[0]) : schema.get_index(endpoints[-1]) + 1]
            names += [field.name for field in run]
    return names


def _format_ranges(schema: Schema, names: list[str]) -> str:
    runs: list[list[str]] = []
    for name in names:
        if runs and schema.get_index(name) == schema.get_index(runs[-1][-1]) + 1:
            runs[-1].append(name)
        else:
            runs.append([name])
    endpoints = (run if len(run) == 1 else (run[0], run[-1]) for run in runs)
    return ",".join("..".join(map(_quote_name, names)) for names in endpoints)


def _compute_checksum(names: list[str]) -> str:
    return f"{zlib.crc32(chr(0).join(map(normalize_identifier, names)).encode()):08x}"


def _quote_name(name: str) -> str:
    return name if re.fullmatch(r"\w+", name) else quote_identifier(name)


def _unquote_name(name: str) -> str:
    return name[1:-1].replace('""', '"') if name.startswith('"') else name
