"""Validate the options of COPY ... TO STDOUT."""

from collections.abc import Mapping

from duckclust.serve.errors import FEATURE_NOT_SUPPORTED, SYNTAX_ERROR, PostgresError
from duckclust.serve.rows import CopyFormat
from duckclust.serve.setting_table import BOOLEANS, INVALID_PARAMETER_VALUE, SETTINGS

_OPTIONS_BY_FORMAT = {
    "binary": ("format", "encoding"),
    "text": ("format", "encoding", "header", "delimiter", "null"),
    "csv": ("format", "encoding", "header", "delimiter", "null", "quote", "escape"),
}
_TEXT_ESCAPE_CHARACTERS = "\\.abcdefghijklmnopqrstuvwxyz0123456789"  # These have a meaning after a backslash.


def build_copy_format(options: Mapping[str, str]) -> CopyFormat:
    name = options.get("format", "text").lower()
    if name not in _OPTIONS_BY_FORMAT:
        raise PostgresError(INVALID_PARAMETER_VALUE, f'COPY format "{name}" not recognized. Use text, csv or binary.')
    header = BOOLEANS.get(options.get("header", "off").lower())
    if header is None:
        raise PostgresError(SYNTAX_ERROR, f'COPY option HEADER is "{options["header"]}". Use true or false.')
    for option, value in options.items():
        if option not in _OPTIONS_BY_FORMAT[name] and (option, header) != ("header", "off"):
            supported_options = ", ".join(_OPTIONS_BY_FORMAT[name]).upper()
            message = f"COPY option {option.upper()} is not supported with FORMAT {name}. Use {supported_options}."
            raise PostgresError(FEATURE_NOT_SUPPORTED, message)
        if option in ("delimiter", "quote", "escape") and len(value.encode()) != 1:
            message = f"COPY option {option.upper()} is {value[:20]!r}, but must be a single one-byte character."
            raise PostgresError(FEATURE_NOT_SUPPORTED, message)
    SETTINGS["client_encoding"].parse_value(options.get("encoding", "UTF8"))
    is_csv = name == "csv"
    delimiter, null = options.get("delimiter", "," if is_csv else "\t"), options.get("null", "" if is_csv else r"\N")
    quote = options.get("quote", '"')
    if delimiter in "\r\n" + (quote if is_csv else _TEXT_ESCAPE_CHARACTERS):
        raise PostgresError(INVALID_PARAMETER_VALUE, f"COPY option DELIMITER cannot be {delimiter!r} in {name} format.")
    if len(null) > 100 or set(null) & {"\r", "\n", delimiter, quote if is_csv else ""}:
        raise PostgresError(
            INVALID_PARAMETER_VALUE,
            f"COPY option NULL is {null[:20]!r}. Use up to 100 characters, without a newline, delimiter or quote.",
        )
    return CopyFormat(name, header == "on", delimiter, null, quote, options.get("escape"))
