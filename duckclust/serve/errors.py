"""Errors as a PostgreSQL client expects them: an SQLSTATE code and one line."""

from fnmatch import fnmatchcase

import duckdb

from duckclust.runtime.errors import format_single_line

INSUFFICIENT_PRIVILEGE, READ_ONLY_TRANSACTION, SYNTAX_ERROR = "42501", "25006", "42601"
FEATURE_NOT_SUPPORTED, PROTOCOL_VIOLATION, LIMIT_EXCEEDED = "0A000", "08P01", "54000"
QUERY_CANCELED = "57014"
READ_ONLY_MESSAGE = "the server is read-only and runs only queries. Make changes in the file itself."

_SQLSTATE_BY_EXCEPTION: dict[type, str] = {
    duckdb.ParserException: SYNTAX_ERROR,
    duckdb.CatalogException: "42P01",
    duckdb.BinderException: "42000",
    duckdb.PermissionException: INSUFFICIENT_PRIVILEGE,
    duckdb.ConversionException: "22P02",
    duckdb.OutOfRangeException: "22003",
    duckdb.InvalidInputException: "22023",
    duckdb.InterruptException: QUERY_CANCELED,
    duckdb.OutOfMemoryException: "53200",
    duckdb.NotImplementedException: FEATURE_NOT_SUPPORTED,
}
# DuckDB's exception types are coarser than SQLSTATE. The first glob that matches the message's start decides.
_SQLSTATE_BY_MESSAGE = {
    "Catalog Error: Table with name ": "42P01",  # undefined_table
    "Catalog Error: *Function with name ": "42883",  # undefined_function
    "Catalog Error: Type with name ": "42704",  # undefined_object
    "Catalog Error: Collation with name ": "42704",
    "Catalog Error: unrecognized configuration parameter ": "42704",
    "Binder Error: No function matches ": "42883",
    "Binder Error: Macro *does not support the supplied arguments": "42883",
    "Binder Error: Invalid named parameter ": "42883",
    "Binder Error: Cannot compare values of type ": "42883",
    "Binder Error: Could not choose a best candidate function ": "42725",  # ambiguous_function
    "Binder Error: Referenced column ": "42703",  # undefined_column
    "Binder Error: * does not have a column named ": "42703",
    "Binder Error: Column * does not exist on ": "42703",
    "Binder Error: Column * not found in FROM clause": "42703",
    "Binder Error: Could not find key ": "42703",
    "Binder Error: Referenced table ": "42P01",
    "Binder Error: Ambiguous reference to column ": "42702",  # ambiguous_column
    "Binder Error: Ambiguous reference to table ": "42712",  # duplicate_alias
    "Binder Error: * must appear in the GROUP BY clause": "42803",  # grouping_error
    "Binder Error: * cannot contain aggregates": "42803",
    "Binder Error: aggregate function calls cannot be nested": "42803",
    "Binder Error: * cannot contain window functions": "42P20",  # windowing_error
    "Binder Error: * term out of range": "42P10",  # invalid_column_reference
    "Binder Error: Set operations can only apply ": SYNTAX_ERROR,
    "Binder Error: Subquery returns ": SYNTAX_ERROR,
    "Binder Error: Cannot mix values of type ": "42804",  # datatype_mismatch
    "Conversion Error: Unimplemented type for cast": "42846",  # cannot_coerce
    "Conversion Error: invalid * field format": "22007",  # invalid_datetime_format
    "Conversion Error: * field value out of range": "22008",  # datetime_field_overflow
    "Conversion Error: * out of range for the destination type": "22003",  # numeric_value_out_of_range
    "Serialization Error: * maximum nesting depth": "54001",  # statement_too_complex
    "Division by zero": "22012",
    "More than one row returned by a subquery": "21000",  # cardinality_violation
    # Raised by sql/serve/catalog/functions.sql.
    'relation "*" does not exist': "42P01",
    'function "*" does not exist': "42883",
    'schema "*" does not exist': "3F000",
    'type "*" does not exist': "42704",
    'role "*" does not exist': "42704",
    "unrecognized configuration parameter ": "42704",
    "set_config cannot change ": FEATURE_NOT_SUPPORTED,
}


class PostgresError(Exception):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code

    @classmethod
    def from_duckdb(cls, error: duckdb.Error) -> PostgresError:
        message = format_single_line(error)
        codes = (code for pattern, code in _SQLSTATE_BY_MESSAGE.items() if fnmatchcase(message, f"{pattern}*"))
        return cls(next(codes, _SQLSTATE_BY_EXCEPTION.get(type(error), "XX000")), message)
