"""SIMD searches for the minima of contiguous 1-D arrays. NaN is never a minimum."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from duckclust.runtime.arrays import Array
from duckclust.runtime.jit import inner_kernel
from duckclust.simd.lanes import LANES
from duckclust.simd.registers import (
    broadcast_scalar,
    load_lanes,
    mask_to_bits,
    max_lanes,
    min_lanes,
    reduce_min,
    select_lanes,
)


@inner_kernel
def find_min(values: Array) -> float:
    minimum = broadcast_scalar(np.inf)
    for offset in range(0, len(values), LANES):
        minimum = min_lanes(load_lanes(values, offset, np.inf), minimum)
    return reduce_min(minimum)


@inner_kernel
def find_two_smallest(values: Array) -> tuple[float, float]:
    """Return the smallest and the second smallest value, which may be equal."""
    minimum = second_minimum = broadcast_scalar(np.inf)
    for offset in range(0, len(values), LANES):
        x = load_lanes(values, offset, np.inf)
        minimum, second_minimum = min_lanes(x, minimum), min_lanes(max_lanes(minimum, x), second_minimum)
    first = reduce_min(minimum)
    minimum_bits = mask_to_bits(minimum == first)
    second = reduce_min(select_lanes(minimum == first, second_minimum, minimum))
    return first, first if minimum_bits & (minimum_bits - 1) else second


@inner_kernel
def find_first_at_most(values: Array, limit: float) -> int:
    """Return the index of the first value that is at most `limit`, or 0 if there is none."""
    for start in range(0, len(values), 32):
        match_bits = 0
        for offset in range(start, min(start + 32, len(values)), LANES):
            match_bits |= mask_to_bits(load_lanes(values, offset, np.nan) <= limit) << (offset - start)
        if match_bits:
            return start + trailing_zeros(match_bits)
    return 0


@inner_kernel
def find_argmin(values: Array) -> int:
    """Return the index of the first minimum. Intended for long arrays."""
    best_start, minimum = 0, np.inf
    for start in range(0, len(values), 16 * LANES):
        chunk_minimum = find_min(values[start : start + 16 * LANES])
        best_start, minimum = (start, chunk_minimum) if chunk_minimum < minimum else (best_start, minimum)
    return best_start + find_first_at_most(values[best_start : best_start + 16 * LANES], minimum)


@inner_kernel
def find_k_smallest(distances: Array, indices: Array, values: Array) -> None:
    """Write the k smallest of distances[n] to values[k] in ascending order, and their indices to indices[k]."""
    values.fill(np.inf)
    threshold = np.inf
    for start in range(0, len(distances), LANES):
        match_bits = mask_to_bits(load_lanes(distances, start, np.inf) < threshold)
        while match_bits:
            index = start + trailing_zeros(match_bits)
            match_bits &= match_bits - 1
            threshold = insert_sorted(indices, values, index, distances[np.uintp(index)])


@inner_kernel
def insert_sorted(indices: Array, values: Array, index: int, value: float) -> float:
    """Insert into a top-k list sorted by (value, index), dropping the largest. Return the new values[k − 1]."""
    last_slot = len(values) - 1
    slot = last_slot + 1
    while slot > 0:
        previous = np.uintp(slot - 1)
        if value > values[previous] or (value == values[previous] and index > indices[previous]):
            break
        if slot <= last_slot:
            indices[np.uintp(slot)], values[np.uintp(slot)] = indices[previous], values[previous]
        slot -= 1
    if slot <= last_slot:
        indices[np.uintp(slot)], values[np.uintp(slot)] = index, value
    return values[np.uintp(last_slot)]
