"""The errors for infinite and missing values, shared by fits and predictions."""

import math

from duckclust.ingest.buffers import MAX_MAGNITUDE
from duckclust.ingest.columns import NumericColumn
from duckclust.runtime.errors import ClusterError


def check_finite(name: str, column: NumericColumn) -> None:
    low, high = column.value_range
    check_magnitude(name, max(-low, high, 0.0))


def check_magnitude(name: str, magnitude: float) -> None:
    if math.isinf(magnitude):
        raise ClusterError(
            f"column {name} holds an infinite value. Make it NULL, as with "
            f"if(isfinite({name}), {name}, NULL), or leave those rows out."
        )
    if magnitude > MAX_MAGNITUDE:
        raise ClusterError(f"column {name} holds {magnitude:g}, too large to square. Rescale it.")


def make_missing_value_error(name: str) -> ClusterError:
    return ClusterError(
        f"column {name} has missing values, and missing is 'error'. Use missing := 'pairwise', 'drop' or 'mean'."
    )
