"""Warp-level steps. A value is a vector with one element a thread, and a tuple of values is that many registers.

Triton's interpreter runs no PTX, so each instruction has a plain form beside it.
"""

import triton
import triton.language as tl

from .layout import INTERPRETED, LANES


@triton.jit
def _shuffle(value: tl.tensor, operand: tl.tensor, source: tl.tensor, PTX: tl.constexpr) -> tl.tensor:
    if INTERPRETED:
        moved = tl.gather(value, source & (LANES - 1), 0)
    else:
        moved = tl.inline_asm_elementwise(PTX, "=r,r,r", [value, operand], value.dtype, False, 1)
    return moved


@triton.jit
def from_lane(value: tl.tensor, lane: tl.tensor) -> tl.tensor:
    source = tl.zeros((LANES,), tl.int32) + lane
    return _shuffle(value, source, source, "shfl.sync.idx.b32 $0, $1, $2, 31, -1;")


@triton.jit
def from_partner(value: tl.tensor, bits: tl.tensor) -> tl.tensor:
    """The value of the lane whose number differs in these bits."""
    return _shuffle(value, bits, tl.arange(0, LANES) ^ bits, "shfl.sync.bfly.b32 $0, $1, $2, 31, -1;")


@triton.jit
def from_below(value: tl.tensor, distance: tl.constexpr) -> tl.tensor:
    """The value of lane - distance; meaningless where there is no such lane."""
    return _shuffle(value, distance, tl.arange(0, LANES) - distance, "shfl.sync.up.b32 $0, $1, $2, 0, -1;")


@triton.jit
def times_below(value: tl.tensor, distance: tl.constexpr) -> tl.tensor:
    """The value times that of lane - distance, where there is such a lane."""
    if INTERPRETED:
        product = tl.where(tl.arange(0, LANES) >= distance, value * from_below(value, distance), value)
    else:
        product = tl.inline_asm_elementwise(
            "{ .reg .pred p; .reg .f32 below; shfl.sync.up.b32 below|p, $1, $2, 0, -1; mov.b32 $0, $1;"
            "@p mul.f32 $0, $0, below; }",
            "=r,r,r",
            [value, distance],
            tl.float32,
            False,
            1,
        )
    return product


@triton.jit
def from_above(value: tl.tensor, distance: tl.constexpr) -> tl.tensor:
    return _shuffle(value, distance, tl.arange(0, LANES) + distance, "shfl.sync.down.b32 $0, $1, $2, 31, -1;")


@triton.jit
def equal_lanes(key: tl.tensor) -> tl.tuple:
    """Of the lanes that hold the same key: the last one, how many come before this one, and how many there are."""
    if INTERPRETED:
        lane = tl.arange(0, LANES)
        same = (key[:, None] == key[None, :]).to(tl.int32)
        found = tl.max(same * lane[None, :], 1), tl.sum(same * (lane[None, :] < lane[:, None]), 1), tl.sum(same, 1)
    else:
        found = tl.inline_asm_elementwise(
            "{ .reg .b32 same, before; match.any.sync.b32 same, $3, -1; mov.u32 before, %lanemask_lt;"
            "and.b32 before, before, same; bfind.u32 $0, same; popc.b32 $1, before; popc.b32 $2, same; }",
            "=r,=r,=r,r",
            [key],
            (tl.int32, tl.int32, tl.int32),
            False,
            1,
        )
    return found


@triton.jit
def count_lanes(condition: tl.tensor) -> tl.tuple:
    """Of the lanes where the condition holds: how many come before this one, and how many there are."""
    ones = condition.to(tl.int32)
    if INTERPRETED:
        found = tl.cumsum(ones, 0) - ones, tl.sum(ones)
    else:
        found = tl.inline_asm_elementwise(
            "{ .reg .pred p; .reg .b32 all, before; setp.ne.b32 p, $2, 0; vote.sync.ballot.b32 all, p, -1;"
            "mov.u32 before, %lanemask_lt; and.b32 before, before, all; popc.b32 $0, before; popc.b32 $1, all; }",
            "=r,=r,r",
            [ones],
            (tl.int32, tl.int32),
            False,
            1,
        )
    return found


@triton.jit
def any_lane(condition: tl.tensor) -> tl.tensor:
    return tl.max(condition.to(tl.int32)) != 0


@triton.jit
def _either(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a | b


@triton.jit
def in_any_lane(bits: tl.tensor) -> tl.tensor:
    return tl.reduce(bits, 0, _either)


@triton.jit
def lowest_bit(bits: tl.tensor) -> tl.tensor:
    """The position of the lowest set bit; meaningless for zero."""
    if INTERPRETED:
        position = (((bits & -bits).to(tl.float32).to(tl.int32, bitcast=True) >> 23) & 255) - 127
    else:
        position = tl.inline_asm_elementwise("bfind.u32 $0, $1;", "=r,r", [bits & -bits], tl.int32, True, 1)
    return position


@triton.jit
def reciprocal(value: tl.tensor) -> tl.tensor:
    """As exact as `/`, without its care for numbers at the ends of float32's range."""
    if INTERPRETED:
        result = 1.0 / value
    else:
        result = tl.inline_asm_elementwise("rcp.approx.ftz.f32 $0, $1;", "=r,r", [value], tl.float32, True, 1)
    return result


@triton.jit
def zeros(COUNT: tl.constexpr, dtype: tl.constexpr = tl.float32) -> tl.tuple:
    values = ()
    for _ in tl.static_range(COUNT):
        values += (tl.zeros((LANES,), dtype),)
    return values


@triton.jit
def add_each(totals: tl.tuple, terms: tl.tuple) -> tl.tuple:
    sums = ()
    for index in tl.static_range(len(totals)):
        sums += (totals[index] + terms[index],)
    return sums


@triton.jit
def add_scaled(totals: tl.tuple, terms: tl.tuple, factor: tl.tensor) -> tl.tuple:
    sums = ()
    for index in tl.static_range(len(totals)):
        sums += (totals[index] + terms[index] * factor,)
    return sums
