"""A Numba number type that is LANES float32 values wide, so one kernel line is one SIMD operation.

LLVM maps it to whatever the processor has (AVX-512, AVX2, NEON). Spelling the vectors out keeps
the kernels' speed from depending on the auto-vectoriser, and lets exp be ten inline operations.
Nothing here checks bounds. An index names the first of LANES neighbouring floats; axes that it
leaves out are 0.
"""

import inspect
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16  # one cache line
LOG2_E = 1.4426950408889634
BOUND = 125.0  # 2ˣ is an ordinary float for |x| below this
_MAGIC = 1.5 * 2**23  # floats are one apart here, so adding a whole number sets the lowest bits
_INT = ir.IntType(32)
_FLOATS, _INTS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(_INT, LANES)


class Lanes(types.Type):
    """The type of LANES floats held in registers."""


lanes = Lanes("lanes")
register_model(Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _shuffle(builder: Any, a: Any, b: Any, order: Any) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(_INT, len(order))(list(order)))


def _call(builder: Any, name: str, *args: Any) -> Any:
    """One of LLVM's own functions, on vectors of one type."""
    kind = args[0].type
    signature = ir.FunctionType(kind, [kind] * len(args))
    name = f"llvm.{name}.v{kind.count}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _elementwise(emit: Callable[..., Any], result: Any = lanes) -> Any:
    """A kernel function of one to three vectors; a plain number stands for itself in every lane."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def widen(value: Any, kind: Any) -> Any:
            if kind == lanes:
                return value
            number = context.cast(builder, value, kind, types.float32)
            first = builder.insert_element(_FLOATS(None), number, _INT(0))
            return _shuffle(builder, first, first, [0] * LANES)

        return emit(builder, *map(widen, args, signature.args))

    by_arity = {
        2: lambda _, a: (result(a), codegen),
        3: lambda _, a, b: (result(a, b), codegen),
        4: lambda _, a, b, c: (result(a, b, c), codegen),
    }
    return intrinsic(by_arity[len(inspect.signature(emit).parameters)])


def _arithmetic(symbol: Any, instruction: str) -> None:
    # `contract` allows fused multiply-adds, but no reordering.
    apply = _elementwise(lambda ir_, a, b: getattr(ir_, instruction)(a, b, flags=["contract"]))
    overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if lanes in (a, b) else None)


def _add_exponent(builder: Any, x: Any, low_bits: Any) -> Any:
    field = builder.shl(builder.bitcast(low_bits, _INTS), _INTS([23] * LANES))
    return builder.bitcast(builder.add(builder.bitcast(x, _INTS), field), _FLOATS)


def _add_pairs(builder: Any, a: Any, b: Any) -> Any:
    return builder.fadd(*(_shuffle(builder, a, b, range(k, 2 * LANES, 2)) for k in (0, 1)))


def _all_below(builder: Any, x: Any, limit: Any) -> Any:
    mask = builder.bitcast(builder.fcmp_ordered("<", x, limit), ir.IntType(LANES))
    return builder.icmp_signed("==", mask, mask.type(-1))


_arithmetic(operator.add, "fadd")
_arithmetic(operator.iadd, "fadd")
_arithmetic(operator.sub, "fsub")
_arithmetic(operator.mul, "fmul")
_arithmetic(operator.truediv, "fdiv")

spread = _elementwise(lambda _, x: x)
at_least = _elementwise(lambda ir_, x, low: ir_.select(ir_.fcmp_ordered(">", low, x), low, x))
at_most = _elementwise(lambda ir_, x, high: ir_.select(ir_.fcmp_ordered("<", high, x), high, x))
magnitude = _elementwise(lambda ir_, x: _call(ir_, "fabs", x))
ceil = _elementwise(lambda ir_, x: _call(ir_, "ceil", x))
fma = _elementwise(lambda ir_, a, b, c: _call(ir_, "fmuladd", a, b, c))  # a b + c as one step
add_pairs = _elementwise(_add_pairs)  # a[0] + a[1], a[2] + a[3], ..., then the same of b
all_below = _elementwise(_all_below, types.boolean)  # false for NaN
_scale = _elementwise(_add_exponent)


def _at_address(emit: Callable[..., Any], result: Any = types.void) -> Any:
    """A kernel function of (array, index, ...); `emit` gets the address in place of those two."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array_type, index_type = signature.args[:2]
        array = context.make_array(array_type)(context, builder, args[0])
        index = [
            context.cast(builder, value, kind, types.intp)
            for value, kind in zip(cgutils.unpack_tuple(builder, args[1]), index_type, strict=True)
        ]
        index += [context.get_constant(types.intp, 0)] * (array_type.ndim - len(index))
        address = cgutils.get_item_pointer(context, builder, array_type, array, index)
        value = emit(builder, address, *args[2:])
        return None if result == types.void else value

    by_arity = {
        2: lambda _, x, at: (result(x, at), codegen),
        3: lambda _, x, at, a: (result(x, at, a), codegen),
        4: lambda _, x, at, a, b: (result(x, at, a, b), codegen),
    }
    return intrinsic(by_arity[len(inspect.signature(emit).parameters)])


def _load(builder: Any, address: Any, count: int = LANES) -> Any:
    kind = ir.VectorType(ir.FloatType(), count)
    return builder.load(builder.bitcast(address, kind.as_pointer()), align=4)


def _store(builder: Any, address: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(address, vector.type.as_pointer()), align=4)


def _add_folded(builder: Any, address: Any, a: Any, b: Any) -> None:
    result = _load(builder, address, LANES // 2)
    for half in (range(LANES // 2), range(LANES // 2, LANES)):
        result = _call(builder, "fmuladd", *(_shuffle(builder, x, x, half) for x in (a, b)), result)
    _store(builder, address, result)


def _prefetch(builder: Any, address: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [builder.bitcast(address, cgutils.voidptr_t), _INT(0), _INT(2), _INT(1)])


load = _at_address(lambda ir_, at: _load(ir_, at), lanes)
store = _at_address(_store)
add_to = _at_address(
    lambda ir_, at, x: _store(ir_, at, ir_.fadd(_load(ir_, at), x, flags=["contract"]))
)
add_folded = _at_address(_add_folded)  # adds both halves of a × b to LANES / 2 floats
prefetch = _at_address(_prefetch)  # a hint: it is harmless out of bounds


@intrinsic(prefer_literal=True)
def stack_memory(_: Any, vectors: Any) -> Any:
    """A pointer to a constant number of vectors, each on one cache line, until the caller ends."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        memory = cgutils.alloca_once(builder, ir.ArrayType(_FLOATS, vectors.literal_value))
        memory.align = 4 * LANES
        return builder.bitcast(memory, ir.FloatType().as_pointer())

    return types.CPointer(types.float32)(vectors), codegen


@intrinsic
def transpose_4x4(_: Any, source: Any, target: Any, i: Any, j: Any) -> Any:
    """target[j:j+4, i:i+4] = source[i:i+4, j:j+4].T, for matrices with contiguous rows."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def rows(which: int, row: Any, column: Any) -> list[Any]:
            kind = signature.args[which]
            array = context.make_array(kind)(context, builder, args[which])
            places = ([builder.add(row, row.type(k)), column] for k in range(4))
            return [cgutils.get_item_pointer(context, builder, kind, array, at) for at in places]

        vectors = [_load(builder, address, 4) for address in rows(0, args[2], args[3])]
        for _ in range(2):  # two perfect shuffles of 16 cards turn the square over
            pairs, orders = (vectors[0::2], vectors[1::2]), ([0, 4, 1, 5], [2, 6, 3, 7])
            vectors = [_shuffle(builder, a, b, order) for a, b in pairs for order in orders]
        for address, vector in zip(rows(1, args[3], args[2]), vectors, strict=True):
            _store(builder, address, vector)

    return types.void(source, target, types.intp, types.intp), codegen


@njit(forceinline=True)
def exp2(x: Any, bounded: bool) -> Any:
    """2ˣ = 2^⌈x⌉ · 2^rest, to about 2e-7, and exactly 1 at x = 0.

    `bounded` promises that |x| < BOUND. Without it, any x will do, and NaN gives NaN.
    """
    if not bounded:
        x = at_most(at_least(x, -127.0), 128.0)  # the exponents of 0 and of infinity
    whole = ceil(x)
    f = x - whole
    # 2^(10 + f): at this scale the leading coefficient is 1, which saves a multiplication.
    rest = 1024.0 + f * (709.7826 + f * (245.97299 + f * (56.701595 + f * (9.511115 + f))))
    if bounded:
        return _scale(rest, whole + (_MAGIC - 10))
    return rest * 2.0**-10 * _scale(0.0, whole + (_MAGIC + 127))


@njit(forceinline=True)
def sigmoid(x: Any) -> Any:
    return 1.0 / (1.0 + exp2(x * -LOG2_E, False))


@njit(forceinline=True)
def softplus(x: Any) -> Any:
    """max(x, 0) + ln(1 + e), with e = exp(-|x|), by the series of 2 artanh(e / (2 + e))."""
    e = exp2(magnitude(x) * -LOG2_E, False)
    s = e / (2.0 + e)
    q = s * s
    series = 2 + q * (2 / 3 + q * (2 / 5 + q * (2 / 7 + q * (2 / 9 + q * (2 / 11 + q * (2 / 13))))))
    return at_least(x, 0.0) + s * series
