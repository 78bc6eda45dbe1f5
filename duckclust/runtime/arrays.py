"""The array type, and small helpers that every layer uses."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Index = Any  # unsigned in kernels, so that numba omits the negative-index check


def split_range(stop: int, step: int, start: int = 0) -> list[tuple[int, int]]:
    """Split [start, stop) into consecutive half-open ranges of at most `step` items."""
    return [(first, min(first + step, stop)) for first in range(start, stop, step)]


def compute_offsets(sizes: Any) -> Array:
    """Return the start offset of each of consecutive segments, followed by the total size."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.asarray(sizes, np.int64).cumsum(out=offsets[1:])
    return offsets


def concatenate_arrays(arrays: Sequence[Array]) -> Array:
    """Concatenate `arrays`, without a copy if there is only one."""
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def compute_sort_keys(rows: Array) -> Array:
    """Return one key per row that sorts the rows lexicographically, with NaN last."""
    # Big-endian bytes of the floats, made monotone, compare as the rows do at any width.
    bits = np.where(rows == rows, rows + 0.0, np.nan).view(np.uint64)
    keys = np.where(bits >> np.uint64(63), ~bits, bits | np.uint64(1 << 63))
    return np.ascontiguousarray(keys, ">u8").view(f"V{8 * rows.shape[1]}").ravel()


def argsort_rows(rows: Array) -> Array:
    return compute_sort_keys(rows).argsort(kind="stable")


def argsort_stable(values: Array) -> Array:
    """Return a stable argsort. The slower stable algorithm runs only if `values` has ties."""
    order = np.argsort(values)
    return order if np.diff(values[order]).all() else np.argsort(values, kind="stable")


def invert_permutation(order: Array) -> Array:
    inverse = np.empty(len(order), np.int64)
    inverse[order] = np.arange(len(order))
    return inverse
