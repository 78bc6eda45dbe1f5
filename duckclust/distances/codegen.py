"""Generates the loop nest that evaluates a formula between two blocks of rows.

The first block is row-major. The second is packed in column-major panels of LANES rows, so one load serves LANES
pairs. Each pair accumulates its columns in order in one lane, so its distance is bitwise independent of its
position.
"""

from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from duckclust.distances.formulas import FORMULAS, PairTotals, add_rescaled
from duckclust.distances.operands import Operands
from duckclust.distances.overlap import OverlapCounter
from duckclust.runtime.jit import compile_callback
from duckclust.simd.lanes import LANES, VECTOR, TracedVector

_POINTER, _SIZE = types.CPointer(types.float64), types.intp
# rows, row_count, panels, panel_count, width, params, out, row stride of out
TILE_SIGNATURE = types.void(_POINTER, _SIZE, _POINTER, _SIZE, _SIZE, _POINTER, _POINTER, _SIZE)

# Layout of params: the distance of an undefined pair, Minkowski's p, the absolute tie tolerance,
# then a metric-specific table.
UNDEFINED_INDEX, POWER_INDEX, TIE_TOLERANCE_INDEX, TABLE_OFFSET = 0, 1, 2, 3


@cache
def compile_tile(formula_name: str, has_missing: bool, partial: bool = False) -> Any:
    """Compile the tile function of a formula.

    With `partial`, the table in params holds column weights and the output is one plane per running sum, plus one
    of observed counts if `has_missing`, so that very wide rows can be accumulated in chunks.
    """

    def compute_tile(
        rows: Any, row_count: int, panels: Any, panel_count: int, width: int, params: Any, out: Any, stride: int
    ) -> None:
        _run_loop_nest(variant, rows, row_count, panels, panel_count, width, params, out, stride)

    variant = f"{formula_name}_{has_missing:d}_{partial:d}"
    compute_tile.__qualname__ = compute_tile.__name__ = f"tile_{variant}"  # unique cache file and symbol
    return compile_callback(compute_tile, TILE_SIGNATURE)


@intrinsic(prefer_literal=True)
def _run_loop_nest(
    typing_context: Any,
    variant: Any,
    rows: Any,
    row_count: Any,
    panels: Any,
    panel_count: Any,
    width: Any,
    params: Any,
    out: Any,
    stride: Any,
) -> Any:
    formula_name, has_missing, partial = variant.literal_value.split("_")

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _LoopNest(Operands(builder, args[1:]), formula_name, has_missing == "1", partial == "1").emit_loops()

    return types.void(variant, rows, row_count, panels, panel_count, width, params, out, stride), generate


@intrinsic
def call_tile(typing_context: Any, address: Any, arguments: Any) -> Any:
    """Call the tile function at `address`. `arguments` follow TILE_SIGNATURE, with integers for pointers."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        argument_types = [context.get_value_type(argument_type) for argument_type in TILE_SIGNATURE.args]
        values = [
            builder.inttoptr(value, argument_type) if isinstance(argument_type, ir.PointerType) else value
            for value, argument_type in zip(cgutils.unpack_tuple(builder, args[1]), argument_types, strict=True)
        ]
        function_type = ir.FunctionType(ir.VoidType(), argument_types).as_pointer()
        builder.call(builder.inttoptr(args[0], function_type), values)

    return types.void(address, arguments), generate


class _LoopNest:
    def __init__(self, tile: Operands, formula_name: str, has_missing: bool, partial: bool) -> None:
        self.tile, self.builder = tile, tile.builder
        self.formula, self.has_missing, self.partial = FORMULAS[formula_name], has_missing, partial
        self.p = tile.load_parameter(POWER_INDEX)
        self.term_count = len(self.formula.compute_terms(self.p, self.p, self.p))

    def emit_loops(self) -> None:
        """Emit blocks whose sums fit in registers: square ones, which need the fewest loads, then the remainder."""
        tile = self.tile
        accumulator_count = max(2, 2 * LANES // (self.term_count + (self.has_missing and self.partial)))
        block_rows = 4 if accumulator_count >= 4 else 2
        block_panels = accumulator_count // block_rows
        # A nearly full block is padded by repeating its last row.
        row_stop = tile.emit_min(
            tile.round_down(tile.compute_offset(tile.row_count, 1, block_rows // 4), block_rows), tile.row_count
        )
        panel_stop = tile.round_down(tile.panel_count, block_panels)
        # Bitmaps are slower for a single row or panel, and do not support column weights.
        counter = OverlapCounter(tile) if self.has_missing and not self.partial and block_panels > 1 else None
        if counter:
            use_bitmaps = self.builder.and_(counter.fits_stack, tile.emit_less_than(0, row_stop))
            panel_stop = self.builder.select(use_bitmaps, panel_stop, tile.coerce_index(0))
            counter.record_panels(panel_stop)
        self._emit_region(0, row_stop, block_rows, 0, panel_stop, block_panels, counter)
        if block_panels > 1:
            self._emit_region(0, row_stop, min(8, accumulator_count), panel_stop, tile.panel_count, 1, None)
        self._emit_region(row_stop, tile.row_count, 1, 0, tile.panel_count, 4, None)

    def _emit_region(
        self,
        row_start: Any,
        row_stop: Any,
        block_rows: int,
        panel_start: Any,
        panel_stop: Any,
        block_panels: int,
        counter: OverlapCounter | None,
    ) -> None:
        with (
            self.builder.if_then(self.tile.emit_less_than(panel_start, panel_stop)),
            self.tile.emit_loop(row_start, row_stop, block_rows) as (i, _),
        ):
            rows = self._make_indices(i, block_rows, row_stop)
            if counter:
                counter.record_rows(rows)
            with self.tile.emit_loop(panel_start, panel_stop, block_panels) as (j, _):
                self._emit_block(rows, self._make_indices(j, block_panels, panel_stop), counter)

    def _make_indices(self, first: Any, count: int, stop: Any) -> list[Any]:
        """Return `count` consecutive indices, clamped to stop − 1. A repeated index rewrites the same result."""
        last = self.tile.compute_offset(stop, 1, -1)
        return [self.tile.emit_min(self.tile.compute_offset(first, 1, i), last) for i in range(count)]

    def _emit_block(self, row_indices: list[Any], panel_indices: list[Any], counter: OverlapCounter | None) -> None:
        builder, tile = self.builder, self.tile
        cells = [(i, j) for i in range(len(row_indices)) for j in range(len(panel_indices))]
        counts_in_loop = self.has_missing and not counter
        slots = {
            cell: [cgutils.alloca_once_value(builder, VECTOR(None)) for _ in range(self.term_count + counts_in_loop)]
            for cell in cells
        }
        with tile.emit_loop(0, tile.width) as (column, _):
            a = [TracedVector.broadcast(builder, builder.load(tile.get_row_pointer(i, column))) for i in row_indices]
            b = [tile.load_panel(j, column) for j in panel_indices]
            for i, j in cells:
                self._accumulate_column(slots[i, j], a[i], b[j], column, bool(counter))
        for i, row in enumerate(row_indices):
            observed_counts = counter.count_shared_columns(i, panel_indices) if counter else []
            for j, panel in enumerate(panel_indices):
                totals = [TracedVector(builder, builder.load(slot)) for slot in slots[i, j]]
                totals += observed_counts[j : j + 1]
                for plane, result in enumerate(totals if self.partial else [self._finish_distance(totals)]):
                    tile.store_panel(tile.compute_offset(tile.row_count, plane, row), panel, result)

    def _accumulate_column(self, slots: list[Any], a: Any, b: Any, column: Any, has_bitmaps: bool) -> None:
        observed = a.mask_both_observed(b)
        if has_bitmaps and self.formula.is_difference_based:
            # Apply the two masks separately, so that each is reused across a row or panel of the block.
            a, b, observed = np.where(b.mask_both_observed(b), a - b, 0.0), 0.0, a.mask_both_observed(a)
        terms = [*self.formula.compute_terms(a, b, self.p), 1.0]
        sums: list[Any] = [TracedVector(self.builder, self.builder.load(slot)) for slot in slots]
        weight = self.tile.load_parameter(self.tile.compute_offset(column, 1, TABLE_OFFSET)) if self.partial else 1.0
        rescaled: tuple[Any, ...] = ()
        if self.formula.is_rescaled:
            rescaled = add_rescaled(sums[0], sums[1], terms[0], weight, self.p)
        for index, (slot, old, term) in enumerate(zip(slots, sums, terms, strict=False)):
            if index < len(rescaled):
                new = rescaled[index]
            elif self.formula.reduces_by_max and index < self.term_count:
                new = np.maximum(term, old)
            elif self.partial:
                new = old + weight * term
            else:
                new = old + term
            self.builder.store((np.where(observed, new, old) if self.has_missing else new).value, slot)

    def _finish_distance(self, sums: list[Any]) -> Any:
        width = TracedVector.broadcast(self.builder, self.builder.sitofp(self.tile.width, ir.DoubleType()))
        if not self.has_missing:
            return self.formula.compute_distance(PairTotals(tuple(sums), width, 1.0, width, self.p))
        observed_count = sums.pop()
        distance = self.formula.compute_distance(
            PairTotals(tuple(sums), observed_count, width / observed_count, width, self.p)
        )
        undefined: Any = self.tile.load_parameter(UNDEFINED_INDEX)
        return np.where((observed_count > 0) & (distance == distance), distance, undefined)
