"""The kernel that assembles Arrow columns into DataRow or binary CopyData messages.

It reads and writes by address, so one compiled signature serves every result.
"""

import math
from fractions import Fraction
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from duckclust.runtime.arrays import Array
from duckclust.runtime.jit import copy_bytes, inner_kernel, kernel

# Encodings of a column. The first two read variable-length values, and the others fixed-width ones.
BYTES, NUMERIC_BINARY, BIG_ENDIAN, INTEGER_TEXT, FLOAT_TEXT = range(5)
MAX_GROWTH = 12  # bytes by which an encoded variable-length value exceeds its source
MAX_TEXT_RATIO = 4  # characters per byte of a fixed-width value

_PLUS, _MINUS, _POINT, _ZERO, _EXPONENT = b"+-.0e"
_INFINITY, _NAN = int.from_bytes(b"Infinity"), int.from_bytes(b"NaN\0")
_MIN_POWER, _MAX_POWER = -292, 324


def _compute_power_of_ten(exponent: int) -> tuple[int, int]:
    """Return the leading 128 bits of 10^exponent, rounded up, as two words."""
    shift = 127 - (exponent * 1741647 >> 19)  # The product is floor(log2(10^exponent)).
    return divmod(math.ceil(Fraction(10) ** exponent * Fraction(2) ** shift), 1 << 64)


_POWERS_OF_TEN = np.array([_compute_power_of_ten(k) for k in range(_MIN_POWER, _MAX_POWER + 1)], np.uint64)


@intrinsic
def _load(typing_context: Any, address: Any, dtype: Any) -> Any:
    """Return the native-endian signed integer of `dtype` at `address`, as int64."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.inttoptr(args[0], ir.IntType(dtype.instance_type.bitwidth).as_pointer())
        return builder.sext(builder.load(pointer, align=1), ir.IntType(64))

    return numba.int64(numba.int64, dtype), generate


@intrinsic
def _store(typing_context: Any, address: Any, value: Any, dtype: Any) -> Any:
    """Write `value` at `address` as a big-endian integer of `dtype`. The host is little-endian."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        integer = builder.trunc(args[1], ir.IntType(dtype.instance_type.bitwidth))
        swapped = builder.bswap(integer) if integer.type.width > 8 else integer
        builder.store(swapped, builder.inttoptr(args[0], integer.type.as_pointer()), align=1)

    return numba.void(numba.int64, numba.int64, dtype), generate


@intrinsic
def _multiply_round_to_odd(typing_context: Any, high: Any, low: Any, factor: Any) -> Any:
    """Return (high × 2^64 + low) × factor / 2^128, with the lowest bit set if the quotient is inexact."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word, wide = ir.IntType(64), ir.IntType(128)
        high, low, factor = (builder.zext(argument, wide) for argument in args)
        product = builder.add(builder.mul(high, factor), builder.lshr(builder.mul(low, factor), wide(64)))
        is_inexact = builder.icmp_unsigned(">", builder.trunc(product, word), word(1))
        return builder.or_(builder.trunc(builder.lshr(product, wide(64)), word), builder.zext(is_inexact, word))

    return numba.int64(numba.uint64, numba.uint64, numba.int64), generate


@inner_kernel
def _count_digits(magnitude: Any) -> int:
    """`magnitude`: uint64, below 10^19."""
    count, limit = 1, np.uint64(10)
    while magnitude >= limit:
        count, limit = count + 1, limit * np.uint64(10)
    return count


@inner_kernel
def _write_digits(target: int, magnitude: Any, count: int) -> Any:
    """Write the last `count` digits of the uint64 `magnitude`, and return the number that precedes them."""
    while count:
        count -= 1
        _store(target + count, _ZERO + np.int64(magnitude % np.uint64(10)), np.int8)
        magnitude //= np.uint64(10)
    return magnitude


@inner_kernel
def _write_integer(target: int, value: int, min_digit_count: int) -> int:
    """Write `value` in decimal, and return the end address."""
    _store(target, _MINUS, np.int8)
    target, magnitude = target + (value < 0), np.uint64(abs(value))
    digit_count = max(_count_digits(magnitude), min_digit_count)
    _write_digits(target, magnitude, digit_count)
    return target + digit_count


@inner_kernel
def _find_shortest_decimal(significand: int, exponent: int, is_binade_start: bool) -> tuple[int, int]:
    """Return the shortest (digits, k) such that digits × 10^k rounds to significand × 2^exponent.

    Giulietti, "The Schubfach way to render doubles". As in PostgreSQL, the rounding interval is open.
    """
    k = exponent * 1262611 - 524031 * is_binade_start >> 22  # floor(log10(the interval's width))
    shift = exponent + (-k * 1741647 >> 19) + 1
    high, low = _POWERS_OF_TEN[-k - _MIN_POWER, 0], _POWERS_OF_TEN[-k - _MIN_POWER, 1]
    # The value and the interval's bounds, in units of 10^k / 4.
    value = _multiply_round_to_odd(high, low, 4 * significand << shift)
    lower = _multiply_round_to_odd(high, low, 4 * significand - 2 + is_binade_start << shift)
    upper = _multiply_round_to_odd(high, low, 4 * significand + 2 << shift)
    digits, tens = value >> 2, value // 40
    if digits >= 10 and (lower < 40 * tens) != (40 * tens + 40 < upper):
        digits, k = tens + (40 * tens + 40 < upper), k + 1
    elif (lower < 4 * digits) != (4 * digits + 4 < upper):
        digits += 4 * digits + 4 < upper
    else:
        digits += (value & 3) + (digits & 1) > 2  # to nearest, with ties to even
    while digits % 10 == 0:
        digits, k = digits // 10, k + 1
    return digits, k


@inner_kernel
def _write_float(target: int, bits: int, width: int) -> int:
    """Write the IEEE float of `width` bytes in PostgreSQL's notation, and return the end address."""
    fraction_bits, max_exponent, max_integer_digits = (52, 2047, 15) if width == 8 else (23, 255, 6)
    fraction, biased_exponent = bits & (1 << fraction_bits) - 1, bits >> fraction_bits & max_exponent
    if biased_exponent == max_exponent and fraction:
        _store(target, _NAN, np.int32)
        return target + 3
    _store(target, _MINUS, np.int8)
    target += bits < 0
    if biased_exponent == max_exponent:
        _store(target, _INFINITY, np.int64)
        return target + 8
    digits, k = 0, 0
    if biased_exponent or fraction:
        significand = fraction | (biased_exponent > 0) << fraction_bits
        exponent = max(biased_exponent, 1) - (max_exponent >> 1) - fraction_bits
        digits, k = _find_shortest_decimal(significand, exponent, fraction == 0 and biased_exponent > 1)
    point_index = k + _count_digits(np.uint64(digits))
    is_scientific = not -4 < point_index <= max_integer_digits
    while k > 0 and not is_scientific:
        digits, k = digits * 10, k - 1
    integer_count, fraction_count = (1, point_index - k - 1) if is_scientific else (max(point_index, 1), -k)
    end = target + integer_count
    _store(end, _POINT, np.int8)
    _write_digits(target, _write_digits(end + 1, np.uint64(digits), fraction_count), integer_count)
    end += fraction_count + (fraction_count > 0)
    if not is_scientific:
        return end
    _store(end, _EXPONENT << 8 | (_PLUS if point_index > 0 else _MINUS), np.int16)
    return _write_integer(end + 2, abs(point_index - 1), 2)


@inner_kernel
def _write_numeric(target: int, source: int, size: int) -> int:
    """Write a decimal text as a binary numeric, in base 10,000 without outer zeros. Return the end address."""
    is_negative = _load(source, np.int8) == _MINUS
    source, size = source + is_negative, size - is_negative
    point_index = 0
    while point_index < size and _load(source + point_index, np.int8) != _POINT:
        point_index += 1
    scale = max(size - point_index - 1, 0)
    weight, group, group_count, significant_count = (point_index + 3) // 4 - 1, 0, 0, 0
    for position in range(-point_index, (scale + 3) // 4 * 4):  # of a digit; 0 is the first after the point
        index = point_index + position + (position >= 0)
        group = group * 10 + (_load(source + index, np.int8) - _ZERO if index < size else 0)
        if position & 3 == 3:
            if group or group_count:
                _store(target + 8 + 2 * group_count, group, np.int16)
                group_count += 1
            else:
                weight -= 1
            significant_count, group = group_count if group else significant_count, 0
    header = significant_count << 48 | (weight & 0xFFFF) << 32 | is_negative << 30 if significant_count else 0
    _store(target, header | scale, np.int64)
    return target + 8 + 2 * significant_count


@kernel
def write_messages(layouts: Array, tag: int, output: int, message_offsets: Array) -> None:
    """Write one message per row at the address `output`, which needs 8 bytes of padding.

    layouts: int64 [column, 6], with the encoding, the bytes of a fixed-width value, the Arrow array's offset, and the
    addresses of its validity bitmap (or 0), its values or int32 offsets, and its variable-length data.
    message_offsets: int32 [row + 1], filled from index 1.
    """
    target = output
    for row in range(len(message_offsets) - 1):
        message = target
        target += 7
        for column in range(len(layouts)):
            encoding, width, validity = layouts[column, 0], layouts[column, 1], layouts[column, 3]
            index, values = layouts[column, 2] + row, layouts[column, 4]
            start = target + 4
            if validity and not _load(validity + (index >> 3), np.int8) >> (index & 7) & 1:
                _store(target, -1, np.int32)
                target = start
                continue
            if encoding < BIG_ENDIAN:
                offset = _load(values + 4 * index, np.int32)
                source, size = layouts[column, 5] + offset, _load(values + 4 * index + 4, np.int32) - offset
                if encoding == BYTES:
                    copy_bytes(start, source, size)
                    end = start + size
                else:
                    end = _write_numeric(start, source, size)
            else:
                source = values + width * index
                if width == 8:
                    value = _load(source, np.int64)
                elif width == 4:
                    value = _load(source, np.int32)
                else:
                    value = _load(source, np.int16) if width == 2 else _load(source, np.int8)
                if encoding == BIG_ENDIAN:
                    _store(start, value << (64 - 8 * width), np.int64)
                    end = start + width
                elif encoding == INTEGER_TEXT:
                    end = _write_integer(start, value, 1)
                else:
                    end = _write_float(start, value, width)
            _store(target, end - start, np.int32)
            target = end
        _store(message, tag, np.int8)
        _store(message + 1, target - message - 1, np.int32)
        _store(message + 5, len(layouts), np.int16)
        message_offsets[row + 1] = target - output
