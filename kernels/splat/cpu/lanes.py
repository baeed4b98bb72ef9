"""Vector code for numba. A `@traced` function runs once, at compile time, and each operation emits an instruction.

Numba alone would promote float32 at every literal and leave vectorising to chance. Here every float is 16 float32
lanes, which LLVM maps to the vector registers that the machine has.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 16
FLOATS, BITS, INDEX = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES), ir.IntType(64)

MANTISSA_BITS, EXPONENT_BIAS = 23, 127
EXP_LIMITS = -87.0, 88.0  # where exp is a normal float32
ROUNDER = 1.5 * 2**MANTISSA_BITS + EXPONENT_BIAS  # adding it leaves a biased whole number in the lowest bits
LN2_HIGH = 0.693359375  # has few bits, so its whole multiples are exact
EXP_DEGREE, LOG_TERMS = 6, 5


def _operator(on_floats: str, on_integers: str, reflected: bool = False) -> Callable[[Value, Value | float], Value]:
    def emit(self: Value, other: Value | float) -> Value:
        operands = (self.like(other).code, self.code) if reflected else (self.code, self.like(other).code)
        if self.code.type == FLOATS:
            return Value(self.builder, getattr(self.builder, on_floats)(*operands, flags=["contract"]))
        return Value(self.builder, getattr(self.builder, on_integers)(*operands))

    return emit


def _comparison(symbol: str) -> Callable[[Value, Any], Any]:
    def emit(self: Value, other: Value | float) -> Value:
        on_floats = self.builder.fcmp_unordered if symbol == "!=" else self.builder.fcmp_ordered
        compare = on_floats if self.code.type == FLOATS else self.builder.icmp_signed
        return Value(self.builder, compare(symbol, self.code, self.like(other).code))

    return emit


class Value:
    """Lanes of floats, bits or truth values, or one integer."""

    def __init__(self, builder: Any, code: Any) -> None:
        self.builder, self.code = builder, code

    __add__ = __radd__ = _operator("fadd", "add")
    __mul__ = __rmul__ = _operator("fmul", "mul")
    __sub__, __rsub__ = _operator("fsub", "sub"), _operator("fsub", "sub", reflected=True)
    __truediv__, __rtruediv__ = _operator("fdiv", ""), _operator("fdiv", "", reflected=True)
    __and__, __or__ = _operator("", "and_"), _operator("", "or_")
    __lshift__, __rshift__ = _operator("", "shl"), _operator("", "lshr")
    __lt__, __le__, __gt__, __ge__ = _comparison("<"), _comparison("<="), _comparison(">"), _comparison(">=")
    __eq__, __ne__ = _comparison("=="), _comparison("!=")

    def __neg__(self) -> Value:
        return self * -1

    def __bool__(self) -> bool:
        raise TypeError("a traced value is not known at compile time: use `where` or `when`")

    def like(self, other: Value | float) -> Value:
        return other if isinstance(other, Value) else Value(self.builder, ir.Constant(self.code.type, other))

    def view(self, kind: Any) -> Value:
        return Value(self.builder, self.builder.bitcast(self.code, kind))

    def any(self) -> Value:
        """1 if any lane is true, else 0."""
        return Value(self.builder, self.builder.zext((self.view(ir.IntType(LANES)) != 0).code, INDEX))

    def shuffle(self, other: Value, lanes: Sequence[int]) -> Value:
        """Lanes picked from this value's, followed by the other's."""
        picks = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), list(lanes))
        return Value(self.builder, self.builder.shuffle_vector(self.code, other.code, picks))


class Variable:
    """A value that changes inside `loop` or `when`."""

    def __init__(self, first: Value) -> None:
        self._builder, self._slot = first.builder, cgutils.alloca_once_value(first.builder, first.code)

    def get(self) -> Value:
        return Value(self._builder, self._builder.load(self._slot))

    def set(self, value: Value) -> None:
        self._builder.store(value.code, self._slot)


class Memory:
    """A contiguous array, indexed flat and without bounds checks."""

    def __init__(self, builder: Any, data: Any) -> None:
        self._builder, self._data = builder, data

    def __add__(self, offset: Value | int) -> Memory:
        index = offset.code if isinstance(offset, Value) else INDEX(offset)
        return Memory(self._builder, self._builder.gep(self._data, [index]))

    def __getitem__(self, index: Value | int) -> Value:
        """One integer, or one float in every lane."""
        element = self._builder.load((self + index)._data)
        if isinstance(element.type, ir.IntType):
            return Value(self._builder, self._builder.sext(element, INDEX))
        first = Value(self._builder, self._builder.insert_element(FLOATS(ir.Undefined), element, INDEX(0)))
        return first.shuffle(first, [0] * LANES)

    def __setitem__(self, index: Value | int, integer: Value) -> None:
        self._builder.store(self._builder.trunc(integer.code, self._data.type.pointee), (self + index)._data)

    def load(self, row: Value | int = 0, width: int = LANES) -> Value:
        """A row of `width` floats; further lanes hold zero."""
        value = Value(self._builder, self._builder.load(self._row(row, width), align=4))
        return value.shuffle(value.like(0.0), [min(lane, width) for lane in range(LANES)])

    def store(self, row: Value | int, value: Value, width: int = LANES) -> None:
        floats = value.view(FLOATS)
        self._builder.store(floats.shuffle(floats, range(width)).code, self._row(row, width), align=4)

    def prefetch(self) -> None:
        """Start to bring the first element into the cache."""
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(self._builder.module, kind, "llvm.prefetch.p0")
        read, keep, data = word(0), word(3), word(1)
        self._builder.call(function, [self._builder.bitcast(self._data, cgutils.voidptr_t), read, keep, data])

    def _row(self, row: Value | int, width: int) -> Any:
        return self._builder.bitcast((self + row * width)._data, ir.VectorType(ir.FloatType(), width).as_pointer())


def traced(function: Callable[..., Value | None]) -> Any:
    """Make the function callable from numba. It gets arrays as `Memory`, and may return an integer."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        inputs = [
            Memory(builder, context.make_array(kind)(context, builder, argument).data)
            if isinstance(kind, types.Array)
            else Value(builder, context.cast(builder, argument, kind, types.int64))
            for kind, argument in zip(signature.args, arguments, strict=True)
        ]
        result = function(*inputs)
        return INDEX(0) if result is None else result.code

    def typed(_context: Any, *kinds: Any) -> Any:
        contiguous = all(kind.layout == "C" for kind in kinds if isinstance(kind, types.Array))
        return (types.int64(*kinds), emit) if contiguous else None

    parameters = inspect.signature(function).parameters.values()
    context = inspect.Parameter("_context", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    typed.__signature__ = inspect.Signature([context, *parameters])  # type: ignore[attr-defined]
    return intrinsic(typed)


def loop(count: Value, going: Callable[[], Value] | None = None) -> Iterator[Value]:
    """A run-time loop over range(count), left early once `going()` is 0. Python runs its body once."""
    with cgutils.for_range(count.builder, count.code) as iteration:
        yield Value(count.builder, iteration.index)
        if going:
            with when(going() == 0):
                iteration.do_break()


def when(condition: Value) -> AbstractContextManager[object]:
    context: AbstractContextManager[object] = condition.builder.if_then((condition != 0).code)
    return context


def where(condition: Value, yes: Value | float, no: Value | float) -> Value:
    floats = Value(condition.builder, FLOATS(0.0))
    return Value(
        condition.builder, condition.builder.select(condition.code, floats.like(yes).code, floats.like(no).code)
    )


def maximum(a: Value, b: Value | float) -> Value:
    return where(a < b, b, a)


def minimum(a: Value, b: Value | float) -> Value:
    return where(a > b, b, a)


def _builtin(name: str) -> Callable[[Value], Value]:
    def emit(x: Value) -> Value:
        kind = ir.FunctionType(FLOATS, [FLOATS])
        function = cgutils.get_or_insert_function(x.builder.module, kind, f"llvm.{name}.v{LANES}f32")
        return Value(x.builder, x.builder.call(function, [x.code]))

    return emit


sqrt, floor, ceil = _builtin("sqrt"), _builtin("floor"), _builtin("ceil")


def truncate(x: Value) -> Value:
    return Value(x.builder, x.builder.fptosi(x.code, BITS))


def exp(x: Value) -> Value:
    """2^n exp(r) with |r| <= ln(2) / 2, to float32's precision. It saturates beyond EXP_LIMITS."""
    x = minimum(maximum(x, EXP_LIMITS[0]), EXP_LIMITS[1])
    rounded = x * (1 / math.log(2)) + ROUNDER
    n = rounded - ROUNDER
    r = x - n * LN2_HIGH - n * (math.log(2) - LN2_HIGH)
    fit = np.polynomial.Chebyshev.interpolate(lambda r: np.expm1(r) / r, EXP_DEGREE - 1, [-0.35, 0.35])
    series = _polynomial([1.0, *map(float, fit.convert(kind=np.polynomial.Polynomial).coef)], r)
    power: Value = series * (rounded.view(BITS) << MANTISSA_BITS).view(FLOATS)
    return power


def log(x: Value) -> Value:
    """n ln(2) + 2 atanh((m - 1) / (m + 1)) for a positive x = 2^n m, to within 2e-6."""
    bits = x.view(BITS)
    n = Value(x.builder, x.builder.sitofp(((bits >> MANTISSA_BITS) - EXPONENT_BIAS).code, FLOATS))
    m = (bits & (2**MANTISSA_BITS - 1) | EXPONENT_BIAS << MANTISSA_BITS).view(FLOATS)
    s = (m - 1) / (m + 1)
    logarithm: Value = n * math.log(2) + s * _polynomial([2 / (2 * k + 1) for k in range(LOG_TERMS)], s * s)
    return logarithm


def _polynomial(coefficients: Sequence[float], x: Value) -> Value:
    first, *rest = coefficients
    return x * _polynomial(rest, x) + first if rest else x.like(first)


def _exchange(a: Value, b: Value, stride: int) -> tuple[Value, Value]:
    """Swap a's lanes that have the bit `stride` with b's lanes that lack it."""
    low = [LANES + lane - stride if lane & stride else lane for lane in range(LANES)]
    return a.shuffle(b, low), a.shuffle(b, [lane + stride for lane in low])


def transpose(rows: Sequence[Value]) -> list[Value]:
    """Lane j of result i is lane i of row j. Missing rows are zero."""
    square = [*rows, *[rows[0].like(0.0)] * (LANES - len(rows))]
    for stride in (1, 2, 4, 8):
        for row in range(LANES):
            if not row & stride:
                square[row], square[row + stride] = _exchange(square[row], square[row + stride], stride)
    return square


def totals(rows: Sequence[Value]) -> Value:
    """Lane i is the sum of the lanes of row i."""
    level = list(rows)
    for stride in (8, 4, 2, 1):
        level += [rows[0].like(0.0)] * (len(level) % 2)
        halves = [_exchange(a, b, stride) for a, b in zip(level[::2], level[1::2], strict=True)]
        level = [low + high for low, high in halves]
    return level[0].shuffle(level[0], [int(f"{lane:04b}"[::-1], 2) for lane in range(LANES)])
