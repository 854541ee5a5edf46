"""A SIMD vector type for Numba, built on LLVM's portable vectors.

Numba's own vectoriser leaves `exp` scalar and half of an AVX-512 register idle. A vector here spans one or
more registers, and LLVM lowers it to whatever the target has. Arrays are C-contiguous and indexed flat,
with no bounds check. In arithmetic a scalar stands for a vector of copies.
"""

import math
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.extending import models, register_model

from fastsvm._native.jit import helper
from fastsvm._native.machine import HAS_FLOAT_SCALING, REGISTER_BYTES

_INT32 = ir.IntType(32)
intrinsic: Any = extending.intrinsic  # its annotations miss that callers omit the first argument

# 2**r, constant term first: minimax fits for float32, and the Taylor series for float64. With one term fewer, the
# smooth part of the error would add up over the nearly equal values of a wide kernel.
_EXP2_SERIES = {  # on [-1/2, 1/2]
    32: [1.0, 0.693147188, 0.240226508, 0.0555035711, 0.00961808256, 0.00133908634, 0.000154531629],
    64: [math.log(2) ** power / math.factorial(power) for power in range(14)],
}
# The float32 fit on [0, 1].
_EXP2_SERIES_FROM_ZERO = [1.0, 0.69314706, 0.24022909, 0.055486184, 0.009673775, 0.0012482288, 0.00021565985]
# In float32, powers from 2**-36 down are exactly zero. That is far below the rounding error of any sum, lets
# far-apart rows be skipped without changing a bit, and keeps later products clear of slow subnormals.
VANISHING_EXPONENT = 36.0
_LEAST_EXPONENT = {32: -VANISHING_EXPONENT, 64: -1023.0}


class _Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(name=f"Vector({dtype}, {lanes})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _vector_of(array: Any, registers: Any) -> _Vector:
    return _Vector(array.dtype, registers.literal_value * REGISTER_BYTES * 8 // array.dtype.bitwidth)


def _bits(vector: Any) -> int:
    return 64 if isinstance(vector.type.element, ir.DoubleType) else 32


def _constant(kind: Any, value: float) -> Any:
    return ir.Constant(kind, [value] * kind.count)


def _lane_numbers(numbers: Any) -> Any:
    return ir.Constant(ir.VectorType(_INT32, len(numbers)), list(numbers))


def _as_vector(context: Any, builder: Any, value: Any, given: Any, wanted: _Vector) -> Any:
    if isinstance(given, _Vector):
        return value
    blank = ir.Constant(context.get_value_type(wanted), ir.Undefined)
    first = builder.insert_element(blank, context.cast(builder, value, given, wanted.dtype), _INT32(0))
    return builder.shuffle_vector(first, blank, _lane_numbers([0] * wanted.lanes))


def _address(context: Any, builder: Any, signature: Any, values: Any, kind: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    offset = context.cast(builder, values[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [offset]), kind.as_pointer())


def _call(builder: Any, name: str, *operands: Any) -> Any:
    return _call_named(builder, f"llvm.{name}.v{operands[0].type.count}f{_bits(operands[0])}", *operands)


def _call_named(builder: Any, name: str, *operands: Any) -> Any:
    signature = ir.FunctionType(operands[0].type, [operand.type for operand in operands])
    return builder.call(builder.module.globals.get(name) or ir.Function(builder.module, signature, name), operands)


@intrinsic(prefer_literal=True)
def lanes(_: Any, array: Any, registers: Any) -> Any:
    """How many of the array's elements fill `registers` registers."""
    count = _vector_of(array, registers).lanes
    return types.intp(array, registers), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, offset: Any, registers: Any) -> Any:
    vector = _vector_of(array, registers)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values, context.get_value_type(vector)), align=4)

    return vector(array, offset, registers), emit


@intrinsic(prefer_literal=True)
def filled(_: Any, array: Any, value: Any, registers: Any) -> Any:
    """Copies of `value`, in the array's dtype."""
    vector = _vector_of(array, registers)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _as_vector(context, builder, values[1], signature.args[1], vector)

    return vector(array, value, registers), emit


@intrinsic
def element(_: Any, array: Any, offset: Any) -> Any:
    """One element, without Numba's test for a negative index."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values, context.get_value_type(array.dtype)))

    return array.dtype(array, offset), emit


@intrinsic
def put(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """Set one `element`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        cast = context.cast(builder, values[2], value, array.dtype)
        builder.store(cast, _address(context, builder, signature, values, cast.type))

    return types.void(array, offset, value), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values, values[2].type), align=4)

    return (types.void(array, offset, vector), emit) if array.dtype == vector.dtype else None


def _prefetch(to_write: bool) -> Any:
    """Ask for a cache line that is soon to be used. The offset may be out of bounds."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature, values, ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(function, [address, _INT32(int(to_write)), _INT32(2), _INT32(1)])

    return intrinsic(lambda _, array, offset: (types.void(array, offset), emit))


prefetch, prefetch_to_read = _prefetch(to_write=True), _prefetch(to_write=False)


@intrinsic
def take_ticket(_: Any, counter: Any) -> Any:
    """Return counter[0] and add 1 to it, in one step that no other thread can come between."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = context.make_array(counter)(context, builder, values[0]).data
        return builder.atomic_rmw("add", address, context.get_constant(counter.dtype, 1), "monotonic")

    return counter.dtype(counter), emit


@intrinsic
def added_to(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """A vector plus as many elements of an array of the same or a greater precision. Integers become floats."""
    wide = _Vector(array.dtype, vector.lanes)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(wide)
        convert = builder.sitofp if isinstance(vector.dtype, types.Integer) else builder.fpext
        term = values[2] if vector.dtype == array.dtype else convert(values[2], kind)
        return builder.fadd(builder.load(_address(context, builder, signature, values, kind), align=4), term)

    return (wide(array, offset, vector), emit) if array.dtype.bitwidth >= vector.dtype.bitwidth else None


@partial(helper, inline=True)
def add_into(totals: Any, offset: int, vector: Any) -> None:
    store(totals, offset, added_to(totals, offset, vector))


def _lanewise(operation: Callable[..., Any]) -> Any:
    """Make `operation(builder, *vectors)` callable from compiled code, where some of the operands may be scalars."""

    @wraps(operation)  # Numba reads the operands from its signature
    def typed(_: Any, *given: Any) -> Any:
        vector = next(kind for kind in given if isinstance(kind, _Vector))

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pairs = zip(values, signature.args, strict=True)
            return operation(builder, *(_as_vector(context, builder, value, kind, vector) for value, kind in pairs))

        return vector(*given), emit

    return intrinsic(typed)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _series(builder: Any, x: Any, terms: list[float]) -> Any:
    *lower_terms, total = (_constant(x.type, term) for term in terms)
    for term in reversed(lower_terms):
        total = _call(builder, "fmuladd", total, x, term)
    return total


@_lanewise
def decay(builder: Any, x: Any, rate: Any) -> Any:
    """2**(rate * x) for rate <= 0 and x >= 0, but for rounding. NaN, from a distance that overflowed, gives 0."""
    bits = _bits(x)
    if bits == 32 and HAS_FLOAT_SCALING:
        return _by_register(builder, partial(_exp2_by_scaling, builder), builder.fmul(x, rate))
    mantissa, bias = (23, 127) if bits == 32 else (52, 1023)
    power = _larger(builder, builder.fmul(_call(builder, "fabs", x), rate), _constant(x.type, _LEAST_EXPONENT[bits]))
    # Adding this rounds to an integer and leaves the biased exponent in the low bits.
    rounder = _constant(x.type, 1.5 * 2**mantissa + bias)
    shifted = builder.fadd(power, rounder)
    series = _series(builder, builder.fsub(power, builder.fsub(shifted, rounder)), _EXP2_SERIES[bits])
    integers = ir.VectorType(ir.IntType(bits), x.type.count)
    power_of_two = builder.shl(builder.bitcast(shifted, integers), _constant(integers, mantissa))
    # In float32, subtract the least power, so that everything that was clamped to it becomes exactly 0.
    least = _constant(x.type, -(2.0**-VANISHING_EXPONENT) if bits == 32 else 0.0)
    return _call(builder, "fmuladd", series, builder.bitcast(power_of_two, x.type), least)


def _exp2_by_scaling(builder: Any, power: Any) -> Any:
    """2**power in one AVX-512 register of float32, in two thirds of the instructions that portable code needs."""
    mask = ir.IntType(16)

    def instruction(name: str, first: Any, second: Any, wanted_lanes: Any) -> Any:
        operands = first, second, _constant(power.type, 0.0), wanted_lanes, _INT32(4)  # 4 keeps the usual rounding
        return _call_named(builder, f"llvm.x86.avx512.mask.{name}.ps.512", *operands)

    fraction = instruction("reduce", power, _INT32(9), mask(-1))  # 9 asks for power - floor(power)
    is_nonzero = builder.bitcast(builder.fcmp_ordered(">", power, _constant(power.type, -VANISHING_EXPONENT)), mask)
    return instruction("scalef", _series(builder, fraction, _EXP2_SERIES_FROM_ZERO), power, is_nonzero)


def _by_register(builder: Any, operation: Callable[..., Any], *vectors: Any) -> Any:
    """Apply an operation that takes single registers to vectors of several."""
    count = vectors[0].type.count
    if count * _bits(vectors[0]) == 8 * REGISTER_BYTES:
        return operation(*vectors)
    halves = zip(*(_halves(builder, vector) for vector in vectors), strict=True)
    results = (_by_register(builder, operation, *half) for half in halves)
    return builder.shuffle_vector(*results, _lane_numbers(range(count)))


def _halves(builder: Any, vector: Any) -> list[Any]:
    count = vector.type.count
    return [builder.shuffle_vector(vector, vector, _lane_numbers(range(at, at + count // 2))) for at in (0, count // 2)]


add = _lanewise(lambda builder, a, b: builder.fadd(a, b))
subtract = _lanewise(lambda builder, a, b: builder.fsub(a, b))
multiply = _lanewise(lambda builder, a, b: builder.fmul(a, b))
divide = _lanewise(lambda builder, a, b: builder.fdiv(a, b))
maximum = _lanewise(_larger)
minimum = _lanewise(_smaller)
copy_sign = _lanewise(lambda builder, a, b: _call(builder, "copysign", a, b))
absolute = _lanewise(lambda builder, a: _call(builder, "fabs", a))
ramp = _lanewise(lambda builder, a: builder.fadd(a, ir.Constant(a.type, [float(n) for n in range(a.type.count)])))
add_product = _lanewise(lambda builder, total, x, y: _call(builder, "fmuladd", x, y, total))


@_lanewise
def add_absolute_difference(builder: Any, total: Any, x: Any, y: Any) -> Any:
    return builder.fadd(total, _call(builder, "fabs", builder.fsub(x, y)))


@_lanewise
def add_squared_difference(builder: Any, total: Any, x: Any, y: Any) -> Any:
    difference = builder.fsub(x, y)
    return _call(builder, "fmuladd", difference, difference, total)


@_lanewise
def add_chi_squared(builder: Any, total: Any, x: Any, y: Any) -> Any:
    """total + (x - y)^2 / (x + y), for x and y that are not negative. Two zeros add nothing."""
    difference = builder.fsub(x, y)
    divisor = _larger(builder, builder.fadd(x, y), _constant(x.type, 1e-30 if _bits(x) == 32 else 1e-300))
    return _call(builder, "fmuladd", difference, builder.fdiv(difference, divisor), total)


@_lanewise
def add_pair_products(builder: Any, total: Any, x: Any, y: Any) -> Any:
    """Each 32-bit lane of x and y holds two 16-bit integers. LLVM knows this pattern as x86's pmaddwd."""
    count = 2 * x.type.count
    halves, wide = (ir.VectorType(ir.IntType(bits), count) for bits in (16, 32))
    products = builder.mul(*(builder.sext(builder.bitcast(factor, halves), wide) for factor in (x, y)))
    even, odd = (builder.shuffle_vector(products, products, _lane_numbers(range(at, count, 2))) for at in (0, 1))
    return builder.add(total, builder.add(even, odd))


@_lanewise
def add_byte_products(builder: Any, total: Any, x: Any, y: Any) -> Any:
    """Each 32-bit lane holds four bytes, which have a sign in y but not in x. Only a CPU with VNNI has this."""
    name = f"llvm.x86.avx512.vpdpbusd.{8 * REGISTER_BYTES}"
    return _by_register(builder, partial(_call_named, builder, name), total, x, y)


@_lanewise
def where_greater(builder: Any, a: Any, b: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen` in the lanes where a > b."""
    return builder.select(builder.fcmp_ordered(">", a, b), chosen, otherwise)


def _reduction(operation: Callable[..., Any]) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = values[0]
        while vector.type.count > 1:
            vector = operation(builder, *_halves(builder, vector))
        return builder.extract_element(vector, _INT32(0))

    return intrinsic(lambda _, vector: (vector.dtype(vector), emit))


greatest = _reduction(_larger)
least = _reduction(_smaller)
total = _reduction(ir.IRBuilder.fadd)
