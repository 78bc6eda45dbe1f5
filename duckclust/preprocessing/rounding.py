"""Tells a real spread of values from rounding error, in NumPy and in SQL."""

import numpy as np

from duckclust.runtime.arrays import Array

DOUBLE_TOLERANCE = 1e-14  # Relative: 45 times the machine epsilon.
FLOAT_TOLERANCE = 5e-7  # 4 times the machine epsilon of FLOAT.
# Halves and quarters fit a FLOAT too, and are no sign of single-precision arithmetic.
_MAX_FLOAT_ERROR = 1e-3


def is_rounding_error(low: Array, high: Array) -> Array:
    """Return where `high` − `low` is 0, or within the rounding error of values of that size."""
    with np.errstate(invalid="ignore", over="ignore"):
        bounds, difference = np.array([low, high]), high - low
        magnitude = np.abs(bounds).max(axis=0)
        is_exact = (bounds == np.rint(bounds)).all(axis=0) & (magnitude <= 2.0**53)
        is_float = (bounds == bounds.astype(np.float32)).all(axis=0) & (difference < _MAX_FLOAT_ERROR)
        tolerance = np.select([is_exact, is_float], [0.0, FLOAT_TOLERANCE], DOUBLE_TOLERANCE)
        return difference <= tolerance * magnitude


def build_rounding_error_sql(low: str, high: str) -> str:
    magnitude, difference = f"greatest(abs({low}), abs({high}))", f"{high} - {low}"
    is_exact = f"{low} = floor({low}) AND {high} = floor({high}) AND {magnitude} <= {2**53}"
    is_float = " AND ".join(f"TRY_CAST({bound} AS FLOAT)::DOUBLE = {bound}" for bound in (low, high))
    return (
        f"{difference} <= {magnitude} * CASE WHEN {is_exact} THEN 0e0 "
        f"WHEN {is_float} AND {difference} < {_MAX_FLOAT_ERROR} THEN {FLOAT_TOLERANCE} ELSE {DOUBLE_TOLERANCE} END"
    )
