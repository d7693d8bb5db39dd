"""What Numba lacks and the pass needs: short vectors that stay in registers, and a float's bits.

Numba vectorises only innermost loops, which is not enough for a matrix product. LLVM turns these
vectors into whatever instructions the processor has.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic, models, register_model

# Two registers' worth. The features are those in the key of Numba's cache, not the host's, so a
# cached loop is only ever found by a process that has the same LANES.
LANES = 16 if "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2] else 8
_VECTOR, _BITS = ir.VectorType(ir.DoubleType(), LANES), ir.VectorType(ir.IntType(64), LANES)


class _Lanes(types.Type):
    """Numba's type for LANES floats."""


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_lanes = _Lanes("lanes")
lowest_bit: Any = trailing_zeros
_instruction: Any = intrinsic  # its own annotations do not drop the first argument


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, arguments[0])
    cell = cgutils.get_item_pointer(context, builder, kind, array, arguments[1:3])
    return builder.bitcast(cell, _VECTOR.as_pointer())


@_instruction
def load(_context: Any, A: Any, i: Any, j: Any) -> Any:
    """A[i, j : j + LANES] of a C-ordered matrix, with no check of the bounds."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=8)

    return _lanes(A, types.intp, types.intp), emit


@_instruction
def store(_context: Any, A: Any, i: Any, j: Any, values: Any) -> Any:
    """A[i, j : j + LANES] = values."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[3], _address(context, builder, signature, arguments), align=8)

    return types.void(A, types.intp, types.intp, _lanes), emit


def _spread(builder: Any, value: Any) -> Any:
    if value.type == _VECTOR:
        return value
    index = ir.IntType(32)
    first = builder.insert_element(_VECTOR(ir.Undefined), value, index(0))
    return builder.shuffle_vector(first, first, ir.VectorType(index, LANES)([0] * LANES))


def _by_lane(formula: Callable[..., Any]) -> Any:
    """An instruction on two operands, of which a float counts as the same in every lane."""

    def typer(_context: Any, a: Any, b: Any) -> Any:
        def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            return formula(builder, *(_spread(builder, value) for value in arguments))

        return _lanes(*(x if x == _lanes else types.float64 for x in (a, b))), emit

    return intrinsic(typer)


# A product that is then added becomes one instruction.
plus = _by_lane(lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
minus = _by_lane(lambda builder, a, b: builder.fsub(a, b, flags=["contract"]))
times = _by_lane(lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
over = _by_lane(lambda builder, a, b: builder.fdiv(a, b))
larger = _by_lane(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@_instruction
def repeated(_context: Any, value: Any) -> Any:
    """One float in every lane."""
    return _lanes(types.float64), lambda _context, builder, _, values: _spread(builder, *values)


@_instruction
def fma(_context: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        a, b, c = (_spread(builder, value) for value in arguments)
        return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])

    return _lanes(*(x if x == _lanes else types.float64 for x in (a, b, c))), emit


@_instruction
def if_less(_context: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where a < b."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        a, b, *both = (_spread(builder, value) for value in arguments)
        return builder.select(builder.fcmp_ordered("<", a, b), *both)

    return _lanes(*(x if x == _lanes else types.float64 for x in (a, b, then, otherwise))), emit


@_instruction
def lanes_below(_context: Any, a: Any, limit: Any) -> Any:
    """A whole number with a bit for each lane, which is set where a < limit."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        below = builder.fcmp_ordered("<", arguments[0], _spread(builder, arguments[1]))
        return builder.zext(builder.bitcast(below, ir.IntType(LANES)), ir.IntType(64))

    return types.int64(_lanes, types.float64), emit


@_instruction
def sum_of(_context: Any, a: Any) -> Any:
    """Over the lanes."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.DoubleType(), [ir.DoubleType(), _VECTOR])
        name = f"llvm.vector.reduce.fadd.v{LANES}f64"
        add = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(add, [ir.DoubleType()(-0.0), *arguments], fastmath=("reassoc",))

    return types.float64(_lanes), emit


@_instruction
def as_exponent(_context: Any, a: Any) -> Any:
    """The floats whose exponent fields are the last bits of `a`."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        moved = builder.shl(builder.bitcast(arguments[0], _BITS), _BITS([52] * LANES))
        return builder.bitcast(moved, _VECTOR)

    return _lanes(_lanes), emit


@_instruction
def exponent_of(_context: Any, a: Any) -> Any:
    """The exponent fields of positive floats, as floats."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        field = builder.lshr(builder.bitcast(arguments[0], _BITS), _BITS([52] * LANES))
        # In the last bits of 2^52, since few processors convert 64-bit integers in vectors.
        base = _VECTOR([2.0**52] * LANES)
        placed = builder.or_(field, builder.bitcast(base, _BITS))
        return builder.fsub(builder.bitcast(placed, _VECTOR), base)

    return _lanes(_lanes), emit


@_instruction
def rounded(_context: Any, a: Any) -> Any:
    """To the nearest whole numbers."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        kind, name = ir.FunctionType(_VECTOR, [_VECTOR]), f"llvm.rint.v{LANES}f64"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)

    return _lanes(_lanes), emit


@_instruction
def prefetch(_context: Any, A: Any, i: Any, j: Any) -> Any:
    """Start to bring A[i, j] into the cache. An address beyond the matrix does no harm."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, flag = _address(context, builder, signature, arguments), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [address, flag(0), flag(2), flag(1)])  # a read of data, needed soon

    return types.void(A, types.intp, types.intp), emit
