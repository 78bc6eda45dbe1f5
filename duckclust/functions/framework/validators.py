"""Validators of single argument values. Each returns the normalized value, or raises."""

import json
import math
from collections.abc import Collection, Mapping
from typing import Any

from duckclust.functions.framework.specs import Validator
from duckclust.runtime.errors import ClusterError, format_suggestion
from duckclust.runtime.quoting import quote_literal

_MAX_INTEGER = 2**31 - 1


def _make_value_error(name: str, value: Any, expected: str) -> ClusterError:
    return ClusterError(f"{name} is {quote_literal(value)[:60]}, but must be {expected}.")


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def make_integer_validator(min_value: int, max_value: int = _MAX_INTEGER) -> Validator:
    def validate_integer(name: str, value: Any) -> int:
        if not _is_number(value) or value != int(value) or value < min_value:
            raise _make_value_error(name, value, f"a whole number, {min_value} or more")
        if value > max_value:
            raise _make_value_error(name, value, f"{max_value:,} or less")
        return int(value)

    return validate_integer


def make_integer_list_validator(min_value: int, max_value: int = _MAX_INTEGER) -> Validator:
    """Accept one integer, or a list of integers, which is returned sorted and distinct."""
    validate_integer = make_integer_validator(min_value, max_value)

    def validate_integers(name: str, value: Any) -> int | list[int]:
        if not isinstance(value, list):
            return validate_integer(name, value)
        if not value:
            raise _make_value_error(name, value, "a number or a non-empty list")
        return sorted({validate_integer(name, item) for item in value})

    return validate_integers


def make_number_validator(min_value: float, max_value: float = math.inf, exclusive: bool = False) -> Validator:
    """Accept `min_value` (unless `exclusive`) to `max_value`."""
    expected = f"a number above {min_value:g}" if exclusive else f"a number, {min_value:g} or more"
    expected += f", up to {max_value:g}" if max_value < math.inf else ""

    def validate_number(name: str, value: Any) -> float:
        if not _is_number(value) or not min_value <= value <= max_value or (exclusive and value == min_value):
            raise _make_value_error(name, value, expected)
        return float(value)

    return validate_number


def make_choice_validator(choices: Collection[str], aliases: Mapping[str, str] | None = None) -> Validator:
    """Accept one of `choices` or `aliases`, case-insensitively."""
    spellings = {choice: choice for choice in choices} | dict(aliases or {})
    spellings = {spelling.lower(): choice for spelling, choice in spellings.items()}

    def validate_choice(name: str, value: Any) -> str:
        if not isinstance(value, str) or value.lower() not in spellings:
            raise ClusterError(
                f"{name} {quote_literal(value)[:60]} is not known.{format_suggestion(str(value), choices)} "
                f"Use one of {', '.join(choices)}."
            )
        return spellings[value.lower()]

    return validate_choice


def make_choice_list_validator(choices: Collection[str]) -> Validator:
    validate_choice = make_choice_validator(choices)

    def validate_choices(name: str, value: Any) -> list[str]:
        if value == []:
            raise _make_value_error(name, value, "a list of one or more")
        return list(dict.fromkeys(validate_choice(name, item) for item in validate_names(name, value)))

    return validate_choices


def make_rejecting_validator(message_template: str) -> Validator:
    def reject_value(name: str, value: Any) -> None:
        raise ClusterError(message_template.format(value=quote_literal(value)))

    return reject_value


def validate_seed(name: str, value: Any) -> int:
    if not _is_number(value) or value != int(value):
        raise _make_value_error(name, value, "a whole number")
    return int(value) % 2**64


def validate_boolean(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise _make_value_error(name, value, "true or false")
    return value


def validate_name(name: str, value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise _make_value_error(name, value, "a name, in single quotes")
    return value


def validate_names(name: str, value: Any) -> list[str]:
    """Accept a column name, or a list of names."""
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise _make_value_error(name, value, "a column's name or a list of names, as in ['a', 'b']")
    return items


def validate_optional_name(name: str, value: Any) -> str:
    """Accept a column name, or [] for none."""
    if isinstance(value, list) and len(value) <= 1:
        return validate_name(name, value[0]) if value else ""
    return validate_name(name, value)


def validate_selection(name: str, value: Any) -> list[str] | str:
    """Accept a regular expression, or a list of names."""
    return value if isinstance(value, str) else validate_names(name, value)


def make_column_map_validator(validate_item: Validator, allows_plain_value: bool = True) -> Validator:
    """Accept a MAP or struct from column name to value. With `allows_plain_value`, also one value for all columns.

    A map or a list can be JSON text, for command-line flags and front ends.
    """

    def validate_column_map(name: str, value: Any) -> Any:
        if isinstance(value, str) and value.startswith(("{", "[")):
            try:
                value = json.loads(value)
            except ValueError:
                raise _make_value_error(name, value, "a list or a map, without quotes around it") from None
        if isinstance(value, dict):
            return {column: validate_item(f"{name}[{quote_literal(column)}]", item) for column, item in value.items()}
        if not allows_plain_value:
            raise _make_value_error(name, value, "a map from column to value, as in MAP {'q1': 2}")
        return validate_item(name, value)

    return validate_column_map


def validate_levels(name: str, value: Any) -> list[str]:
    if (
        not isinstance(value, list)
        or len(value) < 2
        or not all(isinstance(item, str) and item.strip() for item in value)
    ):
        raise _make_value_error(name, value, "a list of two or more words, from low to high")
    if len({" ".join(item.casefold().split()) for item in value}) < len(value):
        raise _make_value_error(name, value, "a list without duplicates")
    return value


def validate_missing_codes(name: str, value: Any) -> list[float]:
    """Accept a number, or a list of numbers, which is returned sorted and distinct."""
    codes = value if isinstance(value, list) else [value]
    if not all(map(_is_number, codes)):
        raise _make_value_error(name, value, "a list of numbers, as in [98, 99]")
    return sorted({code + 0.0 for code in codes})
