"""SQL fragments for computing on lists of doubles. By convention, __x is the current row."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from duckclust.runtime.arrays import Array


def format_doubles(values: Any) -> str:
    """Format a number or nested array. An exponent makes a literal an exact DOUBLE, and NaN becomes NULL."""
    if np.ndim(values):
        return f"[{', '.join(map(format_doubles, values))}]"
    text = repr(float(values))
    return "NULL::DOUBLE" if text == "nan" else text if "e" in text else f"{text}e0"


def format_constant(values: Any) -> str:
    """Format a NumPy array of integers or floats."""
    return str(values.tolist()) if values.dtype.kind == "i" else format_doubles(values)


def format_table(rows: Sequence[Any] | Array) -> str:
    """Format NumPy arrays of one dtype and dimension as a list. DuckDB parses a string faster than a list literal.

    Only index the result: slicing a constant list copies all of it for every row.
    """
    type_name = ("BIGINT" if rows[0].dtype.kind == "i" else "DOUBLE") + "[]" * (rows[0].ndim + 1)
    return f"('{str([row.tolist() for row in rows]).replace('nan', 'NULL')}'::{type_name})"


def bind_variable(name: str, value: str, body: str) -> str:
    return f"list_transform([{value}], lambda {name}: {body})[1]"


def map_elements(values: str, body: str) -> str:
    """Evaluate `body` for each element __v, whose index from 1 is __j."""
    return f"list_transform({values}, lambda __v, __j: {body})"


# Subtracting the minimum first makes a constant row exactly 0.
CENTERING_STEPS = tuple(
    bind_variable("__m", f"list_{statistic}(__x)", map_elements("__x", "__v - __m")) for statistic in ("min", "avg")
)


def bind_transformed_row(steps: Sequence[str], body: str) -> str:
    """Evaluate `body` once each of `steps` in turn has replaced __x. The result is NULL if __x becomes NULL.

    The steps are the branches of one fold, since each nested lambda doubles DuckDB's planning time.
    """
    if not steps:
        return body
    row, *later_steps = steps
    if later_steps:
        indices = ", ".join(f"[{index}e0]" for index in range(len(later_steps)))
        branches = " ".join(f"WHEN {index} THEN {step}" for index, step in enumerate(later_steps))
        row = f"list_reduce([{row}, {indices}], lambda __x, __t: CASE __t[1] {branches} END)"
    return bind_variable("__x", row, f"CASE WHEN __x IS NOT NULL THEN {body} END")
