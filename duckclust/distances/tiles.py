"""Entry points for computing distances. The metric is passed by address, so each caller compiles only once."""

from typing import NamedTuple

import numpy as np

from duckclust.distances.codegen import call_tile
from duckclust.runtime.arrays import Array
from duckclust.runtime.jit import inner_kernel, inner_reduction_kernel, kernel
from duckclust.simd.lanes import LANES
from duckclust.simd.transpose import transpose_block

_L1_PANEL_BYTES = 24 << 10  # size of the panels that stay in L1 cache across all rows


class DistanceKernel(NamedTuple):
    """A compiled metric: the address of its tile function, and its parameters."""

    address: int
    params: Array


@kernel
def pad_to_lanes(count: int) -> int:
    """Round `count` up to a multiple of LANES: the output width for `count` packed rows."""
    return (count + LANES - 1) // LANES * LANES


@kernel
def allocate_aligned(row_count: int, column_count: int) -> Array:
    """Return an uninitialized float64[row_count, column_count] array, aligned to the register size."""
    count = row_count * column_count
    buffer = np.empty(count + LANES)
    offset = -(np.intp(buffer.ctypes.data) // 8) % LANES
    return buffer[offset : offset + count].reshape((row_count, column_count))


@kernel
def pack_panels(rows: Array) -> Array:
    """Pack float64 rows[row, column] as panels[panel, column, lane]. Padding lanes repeat the last row."""
    row_count, width = rows.shape
    panels = allocate_aligned(pad_to_lanes(row_count), width).reshape((pad_to_lanes(row_count) // LANES, width, LANES))
    zero = np.intp(0)  # a literal would compile another specialization of `transpose_block`
    for panel in range(row_count // LANES):
        transpose_block(rows[panel * LANES :], np.intp(LANES), width, panels[panel], zero, zero)
    for i in range(row_count // LANES * LANES, pad_to_lanes(row_count)):
        set_packed_row(panels, i, rows[min(i, row_count - 1)])
    return panels


@inner_kernel
def set_packed_row(panels: Array, i: int, row: Array) -> None:
    """Overwrite the i-th packed row."""
    panel, lane = panels[i // LANES], i % LANES
    for j in range(len(row)):
        panel[j, lane] = row[j]


@inner_kernel
def take_rows(rows: Array, indices: Array, out: Array) -> None:
    """Copy the indexed rows to the first rows of `out`."""
    for out_row in range(len(indices)):
        i = np.uintp(indices[out_row])
        for j in range(rows.shape[1]):
            out[out_row, j] = rows[i, j]


@inner_reduction_kernel
def compute_squared_distance(a: Array, b: Array) -> float:
    """Sum over the columns observed in both a[column] and b[column]. Rounding may differ from `fill_distances`."""
    total = 0.0
    for j in range(len(a)):
        difference = a[j] - b[j]
        total += difference * difference if difference == difference else 0.0
    return total


@kernel
def fill_distances(distance_kernel: DistanceKernel, rows: Array, panels: Array, out: Array) -> None:
    """out[i, j] = the distance from rows[i] to the j-th packed row. All arrays are contiguous."""
    row_count, width = rows.shape
    step = len(panels) if row_count == 1 else 4 * max(1, _L1_PANEL_BYTES // (32 * LANES * width))
    for start in range(0, len(panels), max(step, 1)):
        invoke_tile(distance_kernel, rows, panels[start : start + step], out, start * LANES)


@inner_kernel
def invoke_tile(distance_kernel: DistanceKernel, rows: Array, panels: Array, out: Array, column_offset: int) -> None:
    """Call the tile function once, writing to out[:, column_offset:]."""
    arguments = (
        np.intp(rows.ctypes.data),
        len(rows),
        np.intp(panels.ctypes.data),
        len(panels),
        rows.shape[1],
        np.intp(distance_kernel.params.ctypes.data),
        np.intp(out.ctypes.data) + 8 * column_offset,
        out.shape[1],
    )
    call_tile(distance_kernel.address, arguments)


def compute_distances(distance_kernel: DistanceKernel, a: Array, b: Array) -> Array:
    """The matrix of distances from the rows of `a` to the rows of `b`."""
    out = np.empty((len(a), pad_to_lanes(len(b))))
    fill_distances(distance_kernel, np.ascontiguousarray(a), pack_panels(np.ascontiguousarray(b)), out)
    return out[:, : len(b)]
