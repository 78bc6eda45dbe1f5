"""Compares values that are transferred as text by their SQL value, across column types.

The rule is one SQL expression. `cluster_sql` embeds it, and `ValueMatcher` evaluates it on a
private connection for the distinct values that an equal spelling does not resolve.
"""

import re
import threading
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import duckdb
import numpy as np

from duckclust.preprocessing.list_sql import bind_variable, format_constant, format_table
from duckclust.preprocessing.text import build_missing_sql, build_number_sql
from duckclust.runtime.errors import ClusterError
from duckclust.runtime.quoting import quote_literal

UNSEEN, MISSING, AMBIGUOUS, INCOMPATIBLE = -1, -2, -3, -4

# Each domain's types. Two numeric types are compared in the less precise domain.
_DOMAINS = {
    "boolean": "BOOLEAN",
    "float": "FLOAT",
    "double": "DOUBLE",
    "exact": r"U?(TINYINT|SMALLINT|INTEGER|BIGINT|HUGEINT)|BIGNUM|DECIMAL\([\d, ]+\)",
    "timestamp": r"DATE|TIMESTAMP[\w ]*",
    "interval": "INTERVAL",
    "time": "TIME(_NS)?",
    "uuid": "UUID",
}
_NUMERIC_DOMAINS = ["boolean", "float", "double", "exact"]
NUMERIC_TYPES = "|".join(_DOMAINS[domain] for domain in _NUMERIC_DOMAINS)
_UTC_OFFSET = r"(\d:\d\d(?::\d\d)?(?:\.\d+)?) ?(?:Z|[-+]\d\d(?::?\d\d){0,2})$"
_MAX_CACHED_VALUES = 65_536
_MAX_LINEAR_KEYS, _KEYS_PER_BUCKET = 64, 4  # Hashing a value costs about as much as 64 comparisons.
_connection_lock = threading.Lock()


def get_domain(type_name: str) -> str:
    """A key of _DOMAINS, a nested type's own name, or 'text' for comparison by spelling."""
    matches = (name for name, pattern in _DOMAINS.items() if re.fullmatch(pattern, type_name))
    is_nested = type_name.endswith("]") or type_name.startswith(("STRUCT(", "MAP("))
    if is_nested and re.search("INTERVAL|FLOAT|DOUBLE|TIME ZONE", type_name):
        with _connection_lock:  # parsed, since the name may come from a model file
            return str(_get_connection().sqltype(type_name))
    return next(matches, "text")


def _build_parse_sql(domain: str, text_sql: str) -> str:
    """The text's value in the domain, or NULL."""
    if domain == "timestamp":
        return rf"TRY_CAST(regexp_replace({text_sql}, '{_UTC_OFFSET}', '\1') AS TIMESTAMP)"
    if domain not in _NUMERIC_DOMAINS:
        return f"TRY_CAST({text_sql} AS {domain})"
    number = build_number_sql(text_sql)
    double = f"TRY_CAST({number} AS DOUBLE)"
    return {
        "boolean": f"coalesce({double}, TRY_CAST({text_sql} AS BOOLEAN)::DOUBLE)",
        "float": f"TRY_CAST({double} AS FLOAT)",
        "double": double,
        "exact": f"({double} + 0)::VARCHAR || concat('/', TRY_CAST({number} AS HUGEINT))",
    }[domain]


def build_lookup_sql(results: Mapping[str, float], value: str, key_type: str = "VARCHAR") -> str:
    """Return SQL for the result of the first key that equals `value` once cast to `key_type`, or NULL.

    The keys are a hash table, since `list_position` and MAP search linearly,
    and a failed cast to an ENUM formats all of its values.
    """
    keys, numbers = list(results), np.array(list(results.values()))
    if not keys:
        return "NULL::INTEGER"
    if len(keys) <= _MAX_LINEAR_KEYS or (hash_input := _build_hash_input(key_type, "__h")) is None:
        return f"{format_constant(numbers)}[list_position({quote_literal(keys)}::{key_type}[], {value})]"
    buckets: list[list[int]] = [[] for _ in range(len(keys) // _KEYS_PER_BUCKET)]
    # Unlike `hash`, MD5 is the same in every release of DuckDB.
    bucket_sql = f"('0x' || left(md5({hash_input}), 7))::INTEGER % {len(buckets)} + 1"
    bucket_indices = _evaluate_sql(bind_variable("__h", f"v::{key_type}", bucket_sql), keys)
    for index, key in enumerate(keys):
        buckets[bucket_indices[key] - 1].append(index)
    key_table = f"({quote_literal([[keys[i] for i in bucket] for bucket in buckets])}::{key_type}[][])"
    result = f"{format_table([numbers[bucket] for bucket in buckets])}[__b][list_position({key_table}[__b], __h)]"
    return bind_variable("__h", value, bind_variable("__b", bucket_sql, result))


def _build_hash_input(key_type: str, value: str) -> str | None:
    """Return SQL for text that is the same for equal values, under any collation. None for a nested type."""
    match key_type.upper():
        case "VARCHAR":
            return rf"strip_accents(lower(regexp_replace(decode(encode({value})), '\pC', '', 'g')))"
        case "FLOAT" | "DOUBLE":
            return f"ltrim({value}::VARCHAR, '-')"  # Zero and NaN have two signs.
        case "TIMESTAMP" | "TIMESTAMPTZ":
            return f"concat(CASE WHEN isfinite({value}) THEN epoch_us({value}) END)"
        case "INTERVAL":  # A month equals 30 days, but `epoch` counts a year as 365.25.
            return f"round(epoch({value}) - year({value}) * 5.25e0 * 86400, 0)::BIGINT::VARCHAR"
        case "TIME" | "UUID":
            return f"{value}::VARCHAR"
    return None


@lru_cache(256)
def _parse_levels(domain: str, levels: tuple[str, ...]) -> dict[str, int]:
    """Return each level's index or AMBIGUOUS, by the text of its value in the domain, if it has one."""
    query = (
        f"SELECT min(parsed::VARCHAR), CASE WHEN count(*) > 1 THEN {AMBIGUOUS} ELSE min(i) - 1 END "
        f"FROM (SELECT {_build_parse_sql(domain, 'v')} AS parsed, i FROM unnest(?::VARCHAR[]) WITH ORDINALITY t(v, i)) "
        "WHERE parsed IS NOT NULL GROUP BY parsed ORDER BY min(i)"
    )
    with _connection_lock:
        return dict(_get_connection().execute(query, [list(levels)]).fetchall())


def _build_domain_match_sql(domain: str, levels: Sequence[str], text_sql: str) -> str:
    lookup = str(INCOMPATIBLE)
    if (indices := _parse_levels(domain, tuple(levels))) or not levels:
        index = build_lookup_sql(indices, "__p", {"boolean": "DOUBLE", "exact": "VARCHAR"}.get(domain, domain))
        outcome = f"CASE WHEN __p IS NULL THEN {INCOMPATIBLE} ELSE coalesce({index}, {UNSEEN}) END"
        lookup = bind_variable("__p", _build_parse_sql(domain, text_sql), outcome)
    if domain == "timestamp" and any(re.search(_UTC_OFFSET, level) for level in levels):
        # Instants if both sides have a UTC offset, and local times otherwise.
        instants = _build_domain_match_sql("timestamptz", levels, text_sql)
        has_offset = f"regexp_matches({text_sql}, '{_UTC_OFFSET}')"
        return f"CASE WHEN {has_offset} THEN {instants} ELSE {lookup} END"
    return lookup


def build_match_sql(levels: Sequence[str], level_type: str, text_sql: str, type_sql: str) -> str:
    """The value's index in `levels`, or UNSEEN, MISSING, AMBIGUOUS or INCOMPATIBLE.

    `text_sql` gives the value as VARCHAR, and `type_sql` the name of its type.
    """
    level_domain = get_domain(level_type)
    by_spelling = build_lookup_sql({level: index for index, level in enumerate(levels)}, text_sql)
    if level_domain == "text":
        domains = list(_DOMAINS)
        fallback = f"coalesce({by_spelling}, {UNSEEN})"
    else:
        domains = {"double": ["float"], "exact": ["float", "double"]}.get(level_domain, [])
        lookup = _build_domain_match_sql(level_domain, levels, text_sql)
        fallback = (
            f"coalesce(CASE WHEN {type_sql} = {quote_literal(level_type)} THEN {by_spelling} END, "
            f"list_transform([{lookup}], lambda __q: "
            f"CASE WHEN __q < 0 AND {build_missing_sql(text_sql)} AND "
            f"(__q <> {UNSEEN} OR {type_sql} = 'VARCHAR') THEN {MISSING} ELSE __q END)[1])"
        )
    branches = "".join(
        f"WHEN regexp_full_match({type_sql}, '{_DOMAINS[domain]}') "
        f"THEN {_build_domain_match_sql(domain, levels, text_sql)} "
        for domain in domains
    )
    return f"CASE WHEN {text_sql} IS NULL THEN {MISSING} {branches}ELSE {fallback} END"


def format_value(value: Any) -> str | None:
    """Text that DuckDB casts back to the value. Booleans are transferred as 0 and 1."""
    if isinstance(value, float):
        return repr(value + 0.0).removesuffix(".0")
    return None if value is None else str(int(value) if isinstance(value, bool) else value)


class ValueMatcher:
    """Finds the values of one source column among a model's levels or group values."""

    def __init__(self, name: str, levels: Sequence[str], level_type: str, source_type: str) -> None:
        self._name, self._level_type, self._source_type = name, level_type, source_type
        self._levels = levels
        domains = {get_domain(level_type), get_domain(source_type)}
        self._is_text = domains == {"text"}
        same_spelling = self._is_text or level_type == source_type or domains == {"exact"}
        self._spellings = {level: i for i, level in enumerate(levels)} if same_spelling else {}
        self._cache: dict[str, int] = {}

    def find_indices(self, values: Sequence[str | None]) -> list[int]:
        """Each value's index in the levels, UNSEEN or MISSING. Raises for any other outcome."""
        if self._is_text:
            return [MISSING if value is None else self._spellings.get(value, UNSEEN) for value in values]
        if len(self._cache) > _MAX_CACHED_VALUES:
            self._cache = {}
        indices = self._cache  # other threads may replace the attribute
        pending = {value for value in values if value is not None and value not in indices}
        indices.update({value: self._spellings[value] for value in pending if value in self._spellings})
        if unresolved := sorted(pending.difference(self._spellings)):
            indices.update(self._evaluate_match(unresolved))
        return [MISSING if value is None else indices[value] for value in values]

    def _evaluate_match(self, values: list[str]) -> dict[str, int]:
        match = build_match_sql(self._levels, self._level_type, "v", quote_literal(self._source_type))
        indices = _evaluate_sql(match, values)
        for value, index in indices.items():
            if index in (AMBIGUOUS, INCOMPATIBLE):
                problem = "equals several of" if index == AMBIGUOUS else "is not comparable with"
                raise ClusterError(
                    f"column {self._name} is {self._source_type}, and its value {value[:40]!r} "
                    f"{problem} the model's {self._level_type} values. "
                    "Read the column with the type and spelling that it had in the fit."
                )
        return indices


def rank_values(values: list[str], type_name: str) -> list[int]:
    """Dense ranks from 0, in the type's SQL order. Equal values share a rank."""
    try:
        ranks = _evaluate_sql(f"dense_rank() OVER (ORDER BY v::{type_name}) - 1", values)
    except duckdb.Error:  # an extension's type, or text that does not cast back
        ranks = {value: rank for rank, value in enumerate(sorted(values))}
    return [ranks[value] for value in values]


def _evaluate_sql(expression: str, values: list[str]) -> dict[str, int]:
    query = f"SELECT v, {expression} FROM (SELECT unnest(?::VARCHAR[]) AS v)"
    with _connection_lock:
        return dict(_get_connection().execute(query, [values]).fetchall())


@cache
def _get_connection() -> duckdb.DuckDBPyConnection:
    """In memory, with no worker threads and no file access."""
    return duckdb.connect(config={"threads": 1, "enable_external_access": False})
