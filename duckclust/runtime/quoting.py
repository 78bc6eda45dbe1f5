"""Quoting of SQL literals and identifiers. All names and values enter SQL through these functions."""

import json
from typing import Any


def quote_literal(value: Any) -> str:
    """Return the SQL literal of a string, number, boolean, None or list of those."""
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    if isinstance(value, list):
        return "[" + ", ".join(map(quote_literal, value)) + "]"
    return "NULL" if value is None else json.dumps(value)


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
