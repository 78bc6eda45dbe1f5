"""Emits code that counts the columns observed in both rows of a pair, from bitmaps of observed values.

Counting in the accumulation loop would add two instructions per column and pair.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from duckclust.distances.operands import Operands
from duckclust.simd.lanes import LANES, VECTOR, TracedVector, call_intrinsic, emit_broadcast, masked_load

_WORD_BITS = 64
_MAX_STACK_WORDS = 512  # bitmap capacity, for each row of a block and each lane of the panels
_COUNT_BIAS = 2.0**52  # its unit in the last place is 1, so integer counts can be added to its bit pattern
_WORD = ir.IntType(_WORD_BITS)
_WORD_VECTOR = ir.VectorType(_WORD, LANES)


class OverlapCounter:
    def __init__(self, tile: Operands) -> None:
        self._tile, builder = tile, tile.builder
        self._word_count = builder.udiv(
            tile.compute_offset(tile.width, 1, _WORD_BITS - 1), tile.coerce_index(_WORD_BITS)
        )
        self._row_bitmaps = cgutils.alloca_once(builder, _WORD, 4 * _MAX_STACK_WORDS)
        self._panel_bitmaps = cgutils.alloca_once(builder, _WORD_VECTOR, _MAX_STACK_WORDS)
        self.fits_stack = builder.icmp_signed(
            "<=", tile.compute_offset(tile.panel_count, self._word_count), tile.coerce_index(_MAX_STACK_WORDS)
        )

    def record_panels(self, panel_count: Any) -> None:
        tile, builder = self._tile, self._tile.builder
        with (
            tile.emit_loop(0, panel_count) as (j, _),
            tile.emit_loop(0, tile.width, _WORD_BITS) as (first_column, word),
        ):
            slot = cgutils.alloca_once_value(builder, _WORD_VECTOR(None))
            with tile.emit_loop(first_column, self._get_word_stop(first_column)) as (column, bit):
                x, old = tile.load_panel(j, column), builder.load(slot)
                new = builder.or_(old, emit_broadcast(builder, builder.shl(_WORD(1), bit)))
                builder.store(builder.select(x.mask_both_observed(x).value, new, old), slot)
            builder.store(builder.load(slot), self._get_word_pointer(self._panel_bitmaps, j, word))

    def record_rows(self, rows: list[Any]) -> None:
        """Build the bitmaps of at most 4 rows. Bits past the last column are 1 here and 0 in panel bitmaps."""
        tile, builder = self._tile, self._tile.builder
        vector_type = ir.VectorType(ir.DoubleType(), _WORD_BITS)
        with tile.emit_loop(0, tile.width, _WORD_BITS) as (first_column, word):
            padding_count = builder.sub(
                tile.compute_offset(first_column, 1, _WORD_BITS), self._get_word_stop(first_column)
            )
            valid_bits = builder.lshr(_WORD(-1), padding_count)
            mask = builder.bitcast(valid_bits, ir.VectorType(ir.IntType(1), _WORD_BITS))
            for i, row in enumerate(rows):
                pointer = builder.bitcast(tile.get_row_pointer(row, first_column), vector_type.as_pointer())
                values = masked_load(builder, pointer, mask, vector_type)
                observed = builder.bitcast(builder.fcmp_ordered("ord", values, values), _WORD)
                builder.store(observed, self._get_word_pointer(self._row_bitmaps, i, word))

    def count_shared_columns(self, i: int, panels: list[Any]) -> list[TracedVector]:
        """Return the counts between recorded row `i` and each of `panels`."""
        tile, builder = self._tile, self._tile.builder
        initial_counts = builder.bitcast(VECTOR([_COUNT_BIAS] * LANES), _WORD_VECTOR)
        slots = [cgutils.alloca_once_value(builder, initial_counts) for _ in panels]
        with tile.emit_loop(0, self._word_count) as (word, _):
            row_bits = emit_broadcast(builder, builder.load(self._get_word_pointer(self._row_bitmaps, i, word)))
            for slot, j in zip(slots, panels, strict=True):
                shared_bits = builder.and_(row_bits, builder.load(self._get_word_pointer(self._panel_bitmaps, j, word)))
                bit_counts = call_intrinsic(builder, f"ctpop.v{LANES}i64", _WORD_VECTOR, shared_bits)
                builder.store(builder.add(builder.load(slot), bit_counts), slot)
        return [TracedVector(builder, builder.bitcast(builder.load(slot), VECTOR)) - _COUNT_BIAS for slot in slots]

    def _get_word_stop(self, first_column: Any) -> Any:
        return self._tile.emit_min(self._tile.compute_offset(first_column, 1, _WORD_BITS), self._tile.width)

    def _get_word_pointer(self, bitmaps: Any, bitmap_index: Any, word: Any) -> Any:
        return self._tile.get_element_pointer(bitmaps, self._tile.compute_offset(bitmap_index, self._word_count, word))
