"""Map DuckDB types to PostgreSQL types, with the SQL that prepares each value for `cells`."""

import re
from decimal import Decimal, InvalidOperation
from typing import Any, NamedTuple

from duckclust.serve import temporal
from duckclust.serve.errors import PostgresError

_MAX_DECIMAL_DIGITS = 38


class PostgresType(NamedTuple):
    name: str  # as in pg_type
    display_name: str  # as returned by format_type
    oid: int
    array_oid: int
    size: int
    duckdb_types: str  # space-separated; a parameter is cast to the first
    text_sql: str = "CAST({0} AS VARCHAR)"  # the encoder's input, for each format
    binary_sql: str = "{0}"


_TEXT_SQL, _JSON_SQL = "CAST({0} AS VARCHAR)", "CAST(to_json({0}) AS VARCHAR)"
_INTERVAL_PARTS_SQL = (
    "CASE WHEN {0} IS NOT NULL THEN "
    "[hour({0}) * 3600000000 + minute({0}) * 60000000 + microsecond({0}), "
    "day({0}), year({0}) * 12 + month({0})] END"
)
_TIMESTAMP_SQL = "CAST({0} AS TIMESTAMP)"

TEXT = PostgresType("text", "text", 25, 1009, -1, "VARCHAR", binary_sql=_TEXT_SQL)
JSON = PostgresType("json", "json", 114, 199, -1, "JSON", _JSON_SQL, _JSON_SQL)
BYTEA = PostgresType("bytea", "bytea", 17, 1001, -1, "BLOB", "'\\x' || lower(hex({0}))")
NUMERIC = PostgresType(
    "numeric", "numeric", 1700, 1231, -1, "DECIMAL UBIGINT HUGEINT UHUGEINT BIGNUM", binary_sql=_TEXT_SQL
)
INTERVAL = PostgresType("interval", "interval", 1186, 1187, 16, "INTERVAL", _INTERVAL_PARTS_SQL, _INTERVAL_PARTS_SQL)
TYPES = [
    PostgresType("bool", "boolean", 16, 1000, 1, "BOOLEAN", "{0}"),
    PostgresType("int2", "smallint", 21, 1005, 2, "SMALLINT TINYINT UTINYINT", "{0}"),
    PostgresType("int4", "integer", 23, 1007, 4, "INTEGER USMALLINT", "{0}"),
    PostgresType("int8", "bigint", 20, 1016, 8, "BIGINT UINTEGER", "{0}"),
    PostgresType("float4", "real", 700, 1021, 4, "FLOAT", "{0}"),
    PostgresType("float8", "double precision", 701, 1022, 8, "DOUBLE", "{0}"),
    PostgresType("date", "date", 1082, 1182, 4, "DATE", "{0}"),
    PostgresType("time", "time without time zone", 1083, 1183, 8, "TIME"),
    PostgresType(
        "timestamp", "timestamp without time zone", 1114, 1115, 8,
        "TIMESTAMP TIMESTAMP_S TIMESTAMP_MS TIMESTAMP_NS", _TIMESTAMP_SQL, _TIMESTAMP_SQL,
    ),
    PostgresType("timestamptz", "timestamp with time zone", 1184, 1185, 8, "TIMESTAMPTZ", "{0}"),
    PostgresType("uuid", "uuid", 2950, 2951, 16, "UUID", binary_sql="unhex(replace(CAST({0} AS VARCHAR), '-', ''))"),
    TEXT, JSON, BYTEA, NUMERIC, INTERVAL,
]  # fmt: skip

TYPES_BY_DUCKDB_NAME = {name: pg_type for pg_type in TYPES for name in pg_type.duckdb_types.split()}
TYPES_BY_DUCKDB_NAME["TIMESTAMP WITH TIME ZONE"] = TYPES_BY_DUCKDB_NAME["TIMESTAMPTZ"]
_TYPES_BY_OID = {oid: pg_type for pg_type in TYPES for oid in (pg_type.oid, pg_type.array_oid)}

_LIST_PATTERN = r"\[\d*\]$"
_NESTED_PATTERN = r"^(STRUCT|TUPLE|MAP|UNION|VARIANT)|\]\[\d*\]$"
_DECIMAL_PATTERN = r"^DECIMAL\((\d+), ?(\d+)\)"


class Column(NamedTuple):
    name: str
    type: PostgresType = TEXT
    is_list: bool = False
    modifier: int = -1

    @classmethod
    def from_duckdb_type(cls, name: str, duckdb_type: str) -> Column:
        """PostgreSQL arrays cannot be ragged, so nested lists map to JSON, as maps and structs do."""
        if re.search(_NESTED_PATTERN, duckdb_type):
            return cls(name, JSON)
        element, list_depth = re.subn(_LIST_PATTERN, "", duckdb_type)
        precision_match = re.match(_DECIMAL_PATTERN, element)
        modifier = (int(precision_match[1]) << 16 | int(precision_match[2])) + 4 if precision_match else -1
        return cls(name, TYPES_BY_DUCKDB_NAME.get(element.split("(")[0], TEXT), bool(list_depth), modifier)

    @property
    def oid(self) -> int:
        return self.type.array_oid if self.is_list else self.type.oid

    def build_expression(self, position: int, binary: bool) -> str:
        template = self.type.binary_sql if binary else self.type.text_sql
        if self.is_list:
            return f"list_transform(#{position}, lambda element: {template.format('element')})"
        return template.format(f"#{position}")


def get_parameter_cast(oid: int) -> str | None:
    """Return the type to cast a parameter to, or None to let DuckDB infer it from the context."""
    pg_type = _TYPES_BY_OID.get(oid)
    if pg_type is None or pg_type in (TEXT, NUMERIC):
        return None
    return pg_type.duckdb_types.split()[0] + ("[]" if oid == pg_type.array_oid else "")


def convert_parameter(oid: int, value: Any) -> Any:
    pg_type = _TYPES_BY_OID.get(oid)
    if isinstance(value, list):
        return [convert_parameter(oid, element) for element in value]
    if value is not None and pg_type is NUMERIC:
        return _parse_numeric(value)
    if value is not None and pg_type is BYTEA and value.startswith("\\x"):
        return bytes.fromhex(value[2:])
    if value is not None and pg_type and pg_type.name in temporal.FORMATS:
        return temporal.convert_literal(value)
    if value is not None and pg_type is INTERVAL:
        return " ".join(word.removeprefix("+") for word in value.split())  # DuckDB rejects a plus sign.
    return value


def _parse_numeric(text: str) -> Decimal | str:
    """Keep a number of over 38 integer digits as text: DuckDB would round such a Decimal to DOUBLE."""
    try:
        value = Decimal(text)
    except InvalidOperation:
        raise PostgresError("22P02", f'invalid input syntax for type numeric: "{text}"') from None
    return text if value.is_finite() and value.adjusted() >= _MAX_DECIMAL_DIGITS else value


def parse_if_numeric(value: Any) -> Any:
    """Return a numeric string as an int or float, and any other value unchanged."""
    if not isinstance(value, str) or not re.fullmatch(r"-?\d+(\.\d+)?([eE][-+]?\d+)?", value):
        return value
    return int(value) if value.lstrip("-").isdigit() else float(value)
