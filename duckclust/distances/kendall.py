"""Kendall's tau-b between narrow rows, by population counts.

Each row is encoded as three bitsets over its column pairs: observed, untied and increasing. Tau-b needs only the
sizes of their intersections with those of another row.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from duckclust.runtime.arrays import Array
from duckclust.runtime.jit import inner_kernel, kernel
from duckclust.simd.lanes import LANES

_OBSERVED, _UNTIED, _INCREASING = range(3)


@kernel
def fill_kendall_tau(rows: Array, panels: Array, out: Array) -> None:
    """Set out[i, j] to tau-b, or NaN, of rows[i, column] and packed row j of panels[panel, column, lane]."""
    width, packed_count = rows.shape[1], len(panels) * LANES
    row_columns, panel_columns = np.empty((width, len(rows))), np.empty((width, packed_count))
    for j in range(width):
        for i in range(len(rows)):
            row_columns[j, i] = rows[i, j]
        for i in range(packed_count):
            panel_columns[j, i] = panels[i // LANES, j, i % LANES]
    a, b, pair_counts = (
        _build_bitsets(row_columns),
        _build_bitsets(panel_columns),
        np.empty((3, packed_count), np.int64),
    )
    for i in range(len(rows)):
        _count_pairs(a[:, :, i], b, pair_counts)
        for j in range(packed_count):
            out[i, j] = pair_counts[0, j] / np.sqrt(pair_counts[1, j] * pair_counts[2, j])


@kernel
def _build_bitsets(columns: Array) -> Array:
    """Convert float64 columns[column, row] to int64 bitsets[word, set, row]."""
    width, row_count = columns.shape
    bitsets, pair_index = np.zeros((-(-width * (width - 1) // 128), 3, row_count), np.int64), 0
    for first in range(width):
        for second in range(first):
            word, bit = np.uintp(pair_index // 64), np.int64(1) << (pair_index % 64)
            for i in range(row_count):
                difference = columns[first, i] - columns[second, i]
                bitsets[word, _OBSERVED, i] |= bit if difference == difference else 0
                bitsets[word, _UNTIED, i] |= bit if abs(difference) > 0 else 0
                bitsets[word, _INCREASING, i] |= bit if difference > 0 else 0
            pair_index += 1
    return bitsets


@inner_kernel
def _count_pairs(a: Array, b: Array, pair_counts: Array) -> None:
    """Fill pair_counts[3, row] from a[word, set], b[word, set, row]: concordant − discordant, untied in a, in b."""
    pair_counts.fill(0)
    for word in range(len(a)):
        observed, untied, increasing = a[word, _OBSERVED], a[word, _UNTIED], a[word, _INCREASING]
        for j in range(b.shape[2]):
            both_untied = untied & b[word, _UNTIED, j]
            pair_counts[0, j] += _count_set_bits(both_untied) - 2 * _count_set_bits(
                both_untied & (increasing ^ b[word, _INCREASING, j])
            )
        for j in range(b.shape[2]):
            pair_counts[1, j] += _count_set_bits(untied & b[word, _OBSERVED, j])
        for j in range(b.shape[2]):
            pair_counts[2, j] += _count_set_bits(observed & b[word, _UNTIED, j])


@intrinsic
def _count_set_bits(typing_context: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: builder.ctpop(args[0])
