"""A SIMD register that NumPy arithmetic can be applied to, emitting LLVM instructions."""

import math
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils
from numpy.lib.mixins import NDArrayOperatorsMixin

LANES = 8 if binding.get_host_cpu_features().get("avx512f") else 4
VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_FLOAT32_VECTOR = ir.VectorType(ir.FloatType(), 2 * LANES)
_INT32 = ir.IntType(32)
_INT64_VECTOR = ir.VectorType(ir.IntType(64), LANES)

_BINARY_INSTRUCTIONS = {
    "subtract": "fsub",
    "divide": "fdiv",
    "bitwise_and": "and_",
    "bitwise_or": "or_",
    "bitwise_xor": "xor",
}
_COMPARISONS = {"less": "<", "less_equal": "<=", "greater": ">", "equal": "==", "not_equal": "!="}
_INTRINSICS = {"absolute": "fabs", "sqrt": "sqrt", "rint": "rint"}


def call_intrinsic(builder: Any, name: str, return_type: Any, *values: Any) -> Any:
    """Emit a call of the intrinsic `llvm.<name>`."""
    function_type = ir.FunctionType(return_type, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}"), values)


def emit_broadcast(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(ir.VectorType(scalar.type, LANES)(None), scalar, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, LANES)(None))


def masked_load(builder: Any, pointer: Any, mask: Any, vector_type: Any) -> Any:
    """Emit a load of the lanes in `mask`. The other lanes are 0."""
    return call_intrinsic(
        builder, _format_masked_name("load", vector_type), vector_type, pointer, _INT32(1), mask, vector_type(None)
    )


def masked_store(builder: Any, pointer: Any, mask: Any, values: Any) -> None:
    call_intrinsic(builder, _format_masked_name("store", values.type), ir.VoidType(), values, pointer, _INT32(1), mask)


def _format_masked_name(operation: str, vector_type: Any) -> str:
    name = f"v{vector_type.count}{vector_type.element.intrinsic_name}"
    return f"masked.{operation}.{name}.p0{name}"


class TracedVector(NDArrayOperatorsMixin):
    """LANES doubles, or the LANES booleans of a comparison."""

    def __init__(self, builder: Any, value: Any, factors: tuple[Any, ...] = ()) -> None:
        self.builder = builder
        self.value = value
        self.factors = factors  # set for a product, which a later sum fuses

    @classmethod
    def broadcast(cls, builder: Any, scalar: Any) -> TracedVector:
        """Repeat the double `scalar` in every lane."""
        return cls(builder, emit_broadcast(builder, scalar))

    def mask_both_observed(self, other: TracedVector) -> TracedVector:
        return self._wrap_value(self.builder.fcmp_ordered("ord", self.value, other.value))

    def view_float32(self) -> TracedVector:
        """Reinterpret each lane as two float32 values."""
        return self._wrap_value(self.builder.bitcast(self.value, _FLOAT32_VECTOR))

    def split_float32(self) -> tuple[TracedVector, ...]:
        """Return the first and the second float32 of each lane, as two vectors of doubles."""
        packed, builder = self.view_float32().value, self.builder
        shuffle_masks = (ir.VectorType(_INT32, LANES)([*range(i, 2 * LANES, 2)]) for i in (0, 1))
        parts = (builder.shuffle_vector(packed, packed, shuffle_mask) for shuffle_mask in shuffle_masks)
        return tuple(self._wrap_value(builder.fpext(part, VECTOR)) for part in parts)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> TracedVector:
        name, builder = ufunc.__name__, self.builder
        operands = [self._coerce_operand(operand) for operand in inputs]
        values = [operand.value for operand in operands]
        if name in _BINARY_INSTRUCTIONS:
            return self._wrap_value(getattr(builder, _BINARY_INSTRUCTIONS[name])(*values))
        if name in _COMPARISONS:
            return self._wrap_value(builder.fcmp_ordered(_COMPARISONS[name], *values))
        if name in _INTRINSICS:
            return self._emit_intrinsic(_INTRINSICS[name], *values)
        a, b = operands
        if name == "multiply":
            return TracedVector(builder, builder.fmul(*values), tuple(values))
        if name == "add":
            if b.factors:
                return a._emit_multiply_add(*b.factors)
            return self._wrap_value(builder.fadd(*values))
        if name in ("minimum", "maximum"):
            return a._emit_select(a < b if name == "minimum" else a > b, a, b)
        return _emit_power(a, b) if name == "power" else NotImplemented

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> TracedVector:
        return self._emit_select(*args) if function is np.where else NotImplemented

    def _emit_multiply_add(self, x: Any, y: Any) -> TracedVector:
        """Emit the fused self + x × y. Products of `view_float32` vectors are accumulated in float32."""
        builder, vector_type = self.builder, x.type
        name = f"fmuladd.v{vector_type.count}{vector_type.element.intrinsic_name}"
        sums = call_intrinsic(builder, name, vector_type, x, y, builder.bitcast(self.value, vector_type))
        return self._wrap_value(builder.bitcast(sums, VECTOR))

    def _emit_select(self, condition: Any, if_true: Any, if_false: Any) -> TracedVector:
        selected = self.builder.select(
            condition.value, self._coerce_operand(if_true).value, self._coerce_operand(if_false).value
        )
        return self._wrap_value(selected)

    def _emit_intrinsic(self, name: str, *values: Any) -> TracedVector:
        return self._wrap_value(call_intrinsic(self.builder, f"{name}.v{LANES}f64", VECTOR, *values))

    def _coerce_operand(self, operand: Any) -> TracedVector:
        if isinstance(operand, TracedVector):
            return operand
        return self._wrap_value(ir.Constant(VECTOR, [float(operand)] * LANES))

    def _wrap_value(self, value: Any) -> TracedVector:
        return TracedVector(self.builder, value)


def _make_int64_vector(number: int) -> Any:
    return ir.Constant(_INT64_VECTOR, [number] * LANES)


def _evaluate_polynomial(x: Any, coefficients: list[float]) -> Any:
    total: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = coefficient + x * total
    return total


def _emit_power(x: Any, p: Any) -> Any:
    """x ** p for x ≥ 0, to about 1e-14. LLVM would call the C library one lane at a time."""
    builder = x.builder
    # x = m × 2^e with m in [√½, √2), and ln m = 2 atanh((m − 1) / (m + 1)).
    bits = builder.bitcast(x.value, _INT64_VECTOR)
    e = builder.ashr(builder.sub(bits, _make_int64_vector(0x3FE6A09E667F3BCD)), _make_int64_vector(52))
    m = TracedVector(builder, builder.bitcast(builder.sub(bits, builder.shl(e, _make_int64_vector(52))), VECTOR))
    z = (m - 1.0) / (m + 1.0)
    log2 = z * _evaluate_polynomial(z * z, [2 / math.log(2) / (2 * i + 1) for i in range(10)])
    y = np.minimum(p * (TracedVector(builder, builder.sitofp(e, VECTOR)) + log2), 1023.0)
    y = np.maximum(y, -1023.0)
    # 2^y = 2^n × exp((y − n) ln 2), with n the nearest integer.
    n = np.rint(y)
    exponent = builder.shl(
        builder.add(builder.fptosi(n.value, _INT64_VECTOR), _make_int64_vector(1023)), _make_int64_vector(52)
    )
    fraction = _evaluate_polynomial(y - n, [math.log(2) ** i / math.factorial(i) for i in range(13)])
    return np.where(x > 0, fraction * TracedVector(builder, builder.bitcast(exponent, VECTOR)), 0.0)
