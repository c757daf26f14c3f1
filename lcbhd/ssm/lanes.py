"""A Numba number type that is LANES float32 values wide, so one kernel line is one SIMD operation.

LLVM maps it to whatever the processor has (AVX-512, AVX2, NEON). Spelling the vectors out keeps
the kernels' speed from depending on the auto-vectoriser, and lets exp be ten inline operations.
Nothing here checks bounds. NaN in gives NaN out.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16  # one cache line
LOG2_E = 1.4426950408889634
_FLOATS, _INTS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)


class Lanes(types.Type):
    """The type of LANES floats held in registers."""


lanes = Lanes("lanes")
register_model(Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(order)), order)
    return builder.shuffle_vector(vector, vector, mask)


def _elementwise(emit: Callable[..., Any]) -> Any:
    """A kernel function of two arguments; a plain number stands for itself in every lane."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def widen(value: Any, kind: Any) -> Any:
            if kind == lanes:
                return value
            number = context.cast(builder, value, kind, types.float32)
            first = builder.insert_element(_FLOATS(None), number, ir.IntType(32)(0))
            return _shuffle(builder, first, [0] * LANES)

        return emit(builder, *map(widen, args, signature.args))

    return intrinsic(lambda _, a, b: (lanes(a, b), codegen))


def _arithmetic(symbol: Any, instruction: str) -> None:
    # `contract` allows fused multiply-adds but no reordering, which would undo exp2's rounding.
    apply = _elementwise(lambda ir_, a, b: getattr(ir_, instruction)(a, b, flags=["contract"]))
    overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if lanes in (a, b) else None)


_arithmetic(operator.add, "fadd")
_arithmetic(operator.iadd, "fadd")
_arithmetic(operator.sub, "fsub")
_arithmetic(operator.mul, "fmul")
_arithmetic(operator.truediv, "fdiv")

at_least = _elementwise(lambda ir_, x, low: ir_.select(ir_.fcmp_ordered(">", low, x), low, x))
at_most = _elementwise(lambda ir_, x, high: ir_.select(ir_.fcmp_ordered("<", high, x), high, x))
_shift_bits = _elementwise(
    lambda ir_, x, by: ir_.bitcast(ir_.shl(ir_.bitcast(x, _INTS), ir_.fptosi(by, _INTS)), _FLOATS)
)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, args[0])
    index = [
        context.cast(builder, value, kind, types.intp)
        for value, kind in zip(cgutils.unpack_tuple(builder, args[1]), index_type, strict=True)
    ]
    index.append(context.get_constant(types.intp, 0))
    first = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return builder.bitcast(first, _FLOATS.as_pointer())


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """array[*index, :], where the array's last axis is LANES contiguous floats."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=4)

    return lanes(array, index), codegen


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """array[*index, :] = value."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args), align=4)

    return types.void(array, index, lanes), codegen


@intrinsic
def add_to(_: Any, array: Any, index: Any, value: Any) -> Any:
    """array[*index, :] += value."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args)
        result = builder.fadd(builder.load(address, align=4), args[2], flags=["contract"])
        builder.store(result, address, align=4)

    return types.void(array, index, lanes), codegen


@intrinsic
def total(_: Any, x: Any) -> Any:
    """The sum of the lanes."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = args[0]
        while half := vector.type.count // 2:
            parts = (list(range(start, start + half)) for start in (0, half))
            vector = builder.fadd(*(_shuffle(builder, vector, part) for part in parts))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return types.float32(lanes), codegen


@intrinsic
def zeros(_: Any) -> Any:
    return lanes(), lambda *_: _FLOATS(None)


@njit(forceinline=True)
def exp2(x: Any) -> Any:
    """2ˣ = 2^round(x) · 2^rest, to about 2e-7, and exactly 1 at x = 0."""
    x = at_most(at_least(x, -127.0), 128.0)  # the exponents of 0 and of infinity
    # At 1.5 · 2²³ floats are one apart, so the sum rounds x and leaves round(x) + 127, which is
    # the exponent field of 2^round(x), in the lowest bits.
    magic = 1.5 * 2**23 + 127
    rounded = x + magic
    f = x - (rounded - magic)
    rest = 1.0 + f * (
        0.69314698 + f * (0.24022242 + f * (0.05550734 + f * (0.00967152 + f * 0.00132647)))
    )
    return rest * _shift_bits(rounded, 23.0)


@njit(forceinline=True)
def sigmoid(x: Any) -> Any:
    return 1.0 / (1.0 + exp2(x * -LOG2_E))


@njit(forceinline=True)
def softplus(x: Any) -> Any:
    """max(x, 0) + ln(1 + e), with e = exp(-|x|), by the series of 2 artanh(e / (2 + e))."""
    e = exp2(at_most(x, 0.0 - x) * LOG2_E)
    s = e / (2.0 + e)
    q = s * s
    series = 2 + q * (2 / 3 + q * (2 / 5 + q * (2 / 7 + q * (2 / 9 + q * (2 / 11 + q * (2 / 13))))))
    return at_least(x, 0.0) + s * series
