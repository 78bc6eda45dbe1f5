"""The PostgreSQL settings that clients can show and set, with the parser of each one's value.

A setting is in one of three groups. An honored setting changes what the server does. An inert one
cannot affect a result here, and is only stored. A fixed one rejects any value but its default.
"""

import contextlib
import math
import string
from collections.abc import Callable, Mapping
from functools import cache
from typing import NamedTuple

import duckdb

from duckclust.serve.errors import PostgresError

SERVER_VERSION = "16.0"
INVALID_PARAMETER_VALUE, _CANNOT_CHANGE_SETTING = "22023", "55P02"
MILLISECOND_UNITS = {"d": 86_400_000, "h": 3_600_000, "min": 60_000, "s": 1000, "ms": 1, "us": 0.001}
ISOLATION_LEVELS = ("serializable", "repeatable read", "read committed", "read uncommitted")
_KILOBYTE_UNITS = {"TB": 1 << 30, "GB": 1 << 20, "MB": 1 << 10, "kB": 1, "B": 1 / 1024}
_MAX_INTEGER = 2**31 - 1
BOOLEANS = dict.fromkeys(("on", "true", "t", "yes", "y", "1"), "on")
BOOLEANS |= dict.fromkeys(("off", "false", "f", "no", "n", "0"), "off")

# Returns the value as SHOW prints it, or raises ValueError with a description of the valid values.
type ValueParser = Callable[[str], str]


def parse_quantity(text: str, units: Mapping[str, float]) -> int:
    """Return a number with an optional unit, such as "1.5s", in the unit whose factor is 1."""
    number = text.strip().rstrip(string.ascii_letters)
    unit = text.strip().removeprefix(number)
    return round(float(number) * (units[unit] if unit else 1))


def _make_integer_parser(min_value: int, max_value: int, units: Mapping[str, float]) -> ValueParser:
    def parse_integer(text: str) -> str:
        with contextlib.suppress(ValueError, KeyError, OverflowError):
            if min_value <= (value := parse_quantity(text, units)) <= max_value:
                exact_units = (unit for unit, factor in units.items() if value > 0 and value % factor == 0)
                return f"{value // units[unit]}{unit}" if (unit := next(exact_units, "")) else str(value)
        unit_hint = f", or a number with one of the units {', '.join(units)}" if units else ""
        raise ValueError(f"an integer from {min_value} to {max_value}{unit_hint}")

    return parse_integer


def _parse_real(text: str) -> str:
    with contextlib.suppress(ValueError):
        if math.isfinite(value := float(text)):
            return f"{value:g}"
    raise ValueError("a number")


def _parse_boolean(text: str) -> str:
    if text.lower() not in BOOLEANS:
        raise ValueError("on or off")
    return BOOLEANS[text.lower()]


def _make_choice_parser(*choices: str) -> ValueParser:
    def parse_choice(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"one of {', '.join(choices)}")
        return text.lower()

    return parse_choice


@cache
def _load_time_zones() -> dict[str, str]:
    with duckdb.connect(config={"threads": 1, "enable_external_access": False}) as connection:
        zones = {name.lower(): name for (name,) in connection.sql("SELECT name FROM pg_timezone_names()").fetchall()}
    # pgJDBC sends a fixed offset in POSIX notation, whose sign the Etc zones share.
    return zones | {f"gmt{hours:+03}:00": f"Etc/GMT{hours:+}" for hours in range(-14, 13)}


def _parse_time_zone(text: str) -> str:
    if text.lower() not in _load_time_zones():
        raise ValueError("a name from pg_timezone_names(), such as UTC or Europe/Paris")
    return _load_time_zones()[text.lower()]


def _parse_encoding(text: str) -> str:
    """SQL_ASCII requests no conversion, so the client receives UTF-8 under either name."""
    name = "".join(filter(str.isalnum, text.upper()))
    if name not in ("UTF8", "UNICODE", "SQLASCII"):
        raise ValueError("UTF8, the only encoding that the server sends")
    return "SQL_ASCII" if name == "SQLASCII" else "UTF8"


def _split_list(text: str) -> set[str]:
    return {item.strip(' "').lower() for item in text.split(",")}


def _normalize_date_style(text: str) -> str:
    return "ISO, MDY" if _split_list(text) <= {"iso", "mdy", "us"} else text


def _normalize_search_path(text: str) -> str:
    return "main" if _split_list(text) - {"$user", "pg_catalog", "pg_temp"} == {"main"} else text


class Setting(NamedTuple):
    name: str
    default: str
    parser: ValueParser = str
    is_fixed: bool = False
    is_reported: bool = False  # The client is sent ParameterStatus at login and after each change.

    def parse_value(self, text: str) -> str:
        try:
            value = self.parser(text)
        except ValueError as error:
            message = f'invalid value for parameter "{self.name}": "{text[:60]}". Use {error}.'
            raise PostgresError(INVALID_PARAMETER_VALUE, message) from None
        if self.is_fixed and value.lower() != self.default.lower():
            raise PostgresError(
                _CANNOT_CHANGE_SETTING,
                f'parameter "{self.name}" is locked: it stays at {self.default}, and cannot be "{text[:60]}".',
            )
        return self.default if self.is_fixed else value


_parse_duration = _make_integer_parser(0, _MAX_INTEGER, MILLISECOND_UNITS)
_parse_memory = _make_integer_parser(64, _MAX_INTEGER, _KILOBYTE_UNITS)
_parse_count = _make_integer_parser(0, _MAX_INTEGER, {})
_parse_isolation_level = _make_choice_parser(*ISOLATION_LEVELS)
_parse_message_level = _make_choice_parser(
    "debug5", "debug4", "debug3", "debug2", "debug1", "debug", "log", "info", "notice", "warning", "error"
)

_HONORED = [
    Setting("statement_timeout", "0", _parse_duration),
    Setting("TimeZone", "UTC", _parse_time_zone, is_reported=True),
    Setting("client_encoding", "UTF8", _parse_encoding, is_reported=True),
    Setting("extra_float_digits", "1", _make_integer_parser(1, 3, {})),  # Lower values request rounded output.
    # The file cannot change while it is served, which satisfies every isolation level.
    Setting("default_transaction_isolation", "read committed", _parse_isolation_level),
    Setting("transaction_isolation", "read committed", _parse_isolation_level),
]
_FIXED = [
    Setting("server_version", SERVER_VERSION, is_reported=True),
    Setting("server_encoding", "UTF8", is_reported=True),
    Setting("DateStyle", "ISO, MDY", _normalize_date_style, is_reported=True),
    Setting("IntervalStyle", "postgres", is_reported=True),
    Setting("integer_datetimes", "on", _parse_boolean, is_reported=True),
    Setting("standard_conforming_strings", "on", _parse_boolean, is_reported=True),
    Setting("search_path", "main", _normalize_search_path),
    Setting("server_version_num", "160000"),
    Setting("max_identifier_length", "63"),
    Setting("max_index_keys", "32"),
    Setting("default_table_access_method", "heap"),
    Setting("bytea_output", "hex"),
    Setting("role", "none"),
    Setting("transaction_read_only", "on", _parse_boolean),
    Setting("default_transaction_read_only", "on", _parse_boolean),
    Setting("array_nulls", "on", _parse_boolean),
    Setting("transform_null_equals", "off", _parse_boolean),
]
_PLANNER_FLAGS = """
    async_append bitmapscan gathermerge hashagg hashjoin incremental_sort indexonlyscan indexscan material memoize
    mergejoin nestloop parallel_append parallel_hash partition_pruning presorted_aggregate seqscan sort tidscan
"""
_INERT_DEFAULTS: dict[ValueParser, dict[str, str]] = {
    _parse_boolean: {f"enable_{name}": "on" for name in _PLANNER_FLAGS.split()}
    | dict.fromkeys(("geqo", "row_security", "synchronize_seqscans", "check_function_bodies"), "on")
    | dict.fromkeys(("enable_partitionwise_join", "enable_partitionwise_aggregate", "jit"), "off")
    | dict.fromkeys(("default_transaction_deferrable", "transaction_deferrable"), "off")
    | {"escape_string_warning": "on"},
    _parse_duration: dict.fromkeys(
        ("lock_timeout", "idle_in_transaction_session_timeout", "idle_session_timeout", "tcp_user_timeout"), "0"
    )
    | {"transaction_timeout": "0", "client_connection_check_interval": "0"},
    _parse_memory: {"work_mem": "4MB", "maintenance_work_mem": "64MB", "temp_buffers": "8MB"}
    | {"effective_cache_size": "4GB"},
    _parse_count: {"max_parallel_workers_per_gather": "2", "join_collapse_limit": "8", "from_collapse_limit": "8"}
    | {"geqo_threshold": "12", "default_statistics_target": "100", "effective_io_concurrency": "1"}
    | dict.fromkeys(("tcp_keepalives_idle", "tcp_keepalives_interval", "tcp_keepalives_count"), "0"),
    _parse_real: {"seq_page_cost": "1", "random_page_cost": "4", "cpu_tuple_cost": "0.01"}
    | {"cursor_tuple_fraction": "0.1", "jit_above_cost": "100000"},
    str: {"lc_messages": "C", "lc_monetary": "C", "default_tablespace": ""},
}
_INERT = [
    Setting("application_name", "", lambda text: text[:63], is_reported=True),
    Setting("client_min_messages", "notice", _parse_message_level),
    Setting("plan_cache_mode", "auto", _make_choice_parser("auto", "force_generic_plan", "force_custom_plan")),
    Setting("synchronous_commit", "on", _make_choice_parser("on", "off", "local", "remote_write", "remote_apply")),
    Setting("xmloption", "content", _make_choice_parser("content", "document")),
    *(Setting(name, value, parser) for parser, values in _INERT_DEFAULTS.items() for name, value in values.items()),
]
SETTINGS = {  # by lowercase name
    setting.name.lower(): setting
    for setting in (*_HONORED, *_INERT, *(setting._replace(is_fixed=True) for setting in _FIXED))
}
