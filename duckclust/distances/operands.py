"""The arguments of a tile function during code generation, and index arithmetic on them."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from duckclust.simd.lanes import LANES, VECTOR, TracedVector


class Operands:
    """Indices are LLVM values or Python integers."""

    def __init__(self, builder: Any, args: Any) -> None:
        self.builder = builder
        self.rows, self.row_count, self.panels, self.panel_count, self.width, self.params, self.out, self.stride = args

    def load_parameter(self, offset: Any) -> TracedVector:
        return TracedVector.broadcast(self.builder, self.builder.load(self.get_element_pointer(self.params, offset)))

    def get_row_pointer(self, i: Any, column: Any) -> Any:
        return self.get_element_pointer(self.rows, self.compute_offset(i, self.width, column))

    def load_panel(self, j: Any, column: Any) -> TracedVector:
        address = self.get_element_pointer(
            self.panels, self.compute_offset(self.compute_offset(j, self.width, column), LANES)
        )
        return TracedVector(self.builder, self.builder.load(self._cast_to_vector(address), align=8))

    def store_panel(self, row: Any, j: Any, results: TracedVector) -> None:
        """Store the LANES results of panel `j` in output row `row`."""
        address = self.get_element_pointer(
            self.out, self.compute_offset(row, self.stride, self.compute_offset(j, LANES))
        )
        self.builder.store(results.value, self._cast_to_vector(address), align=8)

    def emit_loop(self, start: Any, stop: Any, step: int = 1) -> Any:
        """Return a context manager that emits a loop and yields (index, iteration number)."""
        return cgutils.for_range_slice(self.builder, *map(self.coerce_index, (start, stop, step)))

    def coerce_index(self, number: Any) -> Any:
        return self.row_count.type(number) if isinstance(number, int) else number

    def compute_offset(self, index: Any, step: Any, start: Any = 0) -> Any:
        product = self.builder.mul(self.coerce_index(index), self.coerce_index(step))
        return self.builder.add(product, self.coerce_index(start))

    def emit_min(self, a: Any, b: Any) -> Any:
        return self.builder.select(self.emit_less_than(a, b), a, b)

    def emit_less_than(self, a: Any, b: Any) -> Any:
        return self.builder.icmp_signed("<", self.coerce_index(a), self.coerce_index(b))

    def round_down(self, count: Any, step: int) -> Any:
        return self.builder.sub(count, self.builder.urem(count, self.coerce_index(step)))

    def get_element_pointer(self, pointer: Any, offset: Any) -> Any:
        return self.builder.gep(pointer, [self.coerce_index(offset)])

    def _cast_to_vector(self, address: Any) -> Any:
        return self.builder.bitcast(address, ir.PointerType(VECTOR))
