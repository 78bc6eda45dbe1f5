"""A numba type for a register of LANES doubles, with lane-wise arithmetic and comparisons.

LLVM vectorizes long loops well, but a short one, such as a row of 44 columns, is several times faster with explicit
registers. `load_lanes` and `store_lanes` mask the lanes past the end of the array.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from duckclust.simd.lanes import LANES, VECTOR, TracedVector, masked_load, masked_store

MISSING_INT8 = -128  # a missing value among int8 values; floats use NaN

_MASK_VECTOR, _INT32 = ir.VectorType(ir.IntType(1), LANES), ir.IntType(32)


class _SimdType(types.Type):
    def __init__(self, name: str) -> None:
        super().__init__(name)


_REGISTER, _MASK = _SimdType("duckclust.register"), _SimdType("duckclust.mask")


@register_model(_SimdType)
class _SimdModel(models.PrimitiveModel):
    def __init__(self, manager: Any, value_type: Any) -> None:
        super().__init__(manager, value_type, VECTOR if value_type == _REGISTER else _MASK_VECTOR)


def _trace_formula(formula: Callable[..., Any]) -> Callable[..., Any]:
    """Return the code generator of a formula on `TracedVector`s. Scalar arguments are broadcast."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = (
            TracedVector(builder, value)
            if isinstance(value_type, _SimdType)
            else TracedVector.broadcast(builder, context.cast(builder, value, value_type, types.float64))
            for value_type, value in zip(signature.args, args, strict=True)
        )
        return formula(*operands).value

    return generate


def _register_operator(symbol: Any, formula: Callable[..., Any], operand_type: Any, result_type: Any) -> None:
    type_callable(symbol)(lambda context: lambda a, b: result_type if operand_type in (a, b) else None)
    for operand_types in ((_SimdType, _SimdType), (_SimdType, types.Number), (types.Number, _SimdType)):
        lower_builtin(symbol, *operand_types)(_trace_formula(formula))


for _name in ("add", "sub", "mul", "truediv"):
    for _prefix in ("", "i"):
        _register_operator(getattr(operator, _prefix + _name), getattr(operator, _name), _REGISTER, _REGISTER)
for _symbol in (operator.lt, operator.le, operator.gt, operator.eq):
    _register_operator(_symbol, _symbol, _REGISTER, _MASK)
for _symbol in (operator.and_, operator.or_):
    _register_operator(_symbol, _symbol, _MASK, _MASK)


@intrinsic
def broadcast_scalar(typing_context: Any, number: Any) -> Any:
    return _REGISTER(number), _trace_formula(lambda x: x)


@intrinsic
def select_lanes(typing_context: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    return _REGISTER(mask, if_true, if_false), _trace_formula(np.where)


@intrinsic
def min_lanes(typing_context: Any, a: Any, b: Any) -> Any:
    """Return the lane-wise minimum, or `b` where either is NaN, as `max_lanes` does."""
    return _REGISTER(a, b), _trace_formula(np.minimum)


@intrinsic
def max_lanes(typing_context: Any, a: Any, b: Any) -> Any:
    return _REGISTER(a, b), _trace_formula(np.maximum)


@intrinsic
def round_to_integer(typing_context: Any, a: Any) -> Any:
    return _REGISTER(a), _trace_formula(np.rint)


@intrinsic
def round_to_float32(typing_context: Any, a: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fpext(builder.fptrunc(args[0], ir.VectorType(ir.FloatType(), LANES)), VECTOR)

    return _REGISTER(a), generate


@intrinsic
def abs_lanes(typing_context: Any, a: Any) -> Any:
    return _REGISTER(a), _trace_formula(abs)


@intrinsic
def multiply_add(typing_context: Any, addend: Any, a: Any, b: Any) -> Any:
    """Return the fused addend + a × b."""
    return _REGISTER(addend, a, b), _trace_formula(lambda addend, a, b: addend + a * b)


@intrinsic
def reduce_sum(typing_context: Any, register: Any) -> Any:
    return types.float64(register), _make_reduction(np.add)


@intrinsic
def reduce_min(typing_context: Any, register: Any) -> Any:
    return types.float64(register), _make_reduction(np.minimum)


def _make_reduction(combine: Any) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = TracedVector(builder, args[0])
        for level in range(1, LANES.bit_length()):
            shuffle_mask = _make_constant(_INT32, [lane ^ (LANES >> level) for lane in range(LANES)])
            swapped = builder.shuffle_vector(lanes.value, lanes.value, shuffle_mask)
            lanes = combine(TracedVector(builder, swapped), lanes)
        return builder.extract_element(lanes.value, _INT32(0))

    return generate


@intrinsic
def mask_to_bits(typing_context: Any, mask: Any) -> Any:
    """Lane i is bit i."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(LANES)), ir.IntType(64))

    return types.int64(mask), generate


@intrinsic
def bits_to_mask(typing_context: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.trunc(args[0], ir.IntType(LANES)), _MASK_VECTOR)

    return _MASK(types.int64), generate


@intrinsic
def load_lanes(typing_context: Any, array: Any, offset: Any, fill_value: Any) -> Any:
    """Load array[offset : offset + LANES] as doubles, with `fill_value` past the end of `array`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        access = _VectorAccess(context, builder, array, args)
        slot = cgutils.alloca_once(builder, VECTOR)
        with builder.if_else(access.is_full) as (full, tail):
            with full:
                builder.store(_widen_to_double(builder, builder.load(access.pointer, align=1)), slot)
            with tail:
                mask = access.emit_tail_mask()
                values = masked_load(builder, access.pointer, mask, access.vector_type)
                fill_vector = TracedVector.broadcast(builder, args[2]).value
                builder.store(builder.select(mask, _widen_to_double(builder, values), fill_vector), slot)
        return builder.load(slot)

    return _REGISTER(array, types.intp, types.float64), generate


@intrinsic
def store_lanes(typing_context: Any, array: Any, offset: Any, register: Any) -> Any:
    """Store to array[offset : offset + LANES]. In an integer array, NaN becomes MISSING_INT8."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        access = _VectorAccess(context, builder, array, args)
        values = _narrow_from_double(builder, args[2], access.vector_type)
        with builder.if_else(access.is_full) as (full, tail):
            with full:
                builder.store(values, access.pointer, align=1)
            with tail:
                masked_store(builder, access.pointer, access.emit_tail_mask(), values)

    return types.void(array, types.intp, register), generate


class _VectorAccess:
    def __init__(self, context: Any, builder: Any, array_type: Any, args: Any) -> None:
        assert (array_type.ndim, array_type.layout) == (1, "C")
        array_struct, offset = context.make_array(array_type)(context, builder, args[0]), args[1]
        self._builder, self.vector_type = (builder, ir.VectorType(context.get_data_type(array_type.dtype), LANES))
        self.pointer = builder.bitcast(builder.gep(array_struct.data, [offset]), self.vector_type.as_pointer())
        self._remaining_count = builder.sub(builder.extract_value(array_struct.shape, 0), offset)
        self.is_full = builder.icmp_signed(">=", self._remaining_count, offset.type(LANES))

    def emit_tail_mask(self) -> Any:
        builder, one = self._builder, self._remaining_count.type(1)
        low_bits = builder.sub(builder.shl(one, self._remaining_count), one)
        return builder.bitcast(builder.trunc(low_bits, ir.IntType(LANES)), _MASK_VECTOR)


def _widen_to_double(builder: Any, values: Any) -> Any:
    if not isinstance(values.type.element, ir.IntType):
        return values if values.type == VECTOR else builder.fpext(values, VECTOR)
    if values.type.element.width > 8:
        return builder.sitofp(values, VECTOR)
    missing_mask = builder.icmp_signed("==", values, _make_constant(values.type.element, [MISSING_INT8] * LANES))
    nan_vector = _make_constant(ir.DoubleType(), [np.nan] * LANES)
    return builder.select(missing_mask, nan_vector, builder.sitofp(values, VECTOR))


def _narrow_from_double(builder: Any, values: Any, vector_type: Any) -> Any:
    if not isinstance(vector_type.element, ir.IntType):
        return values if vector_type == VECTOR else builder.fptrunc(values, vector_type)
    x: Any = TracedVector(builder, values)
    encoded: Any = np.where(x == x, x, MISSING_INT8)
    return builder.fptosi(encoded.value, vector_type)


def _make_constant(element_type: Any, values: list[Any]) -> Any:
    return ir.Constant(ir.VectorType(element_type, LANES), values)
