"""Warp-level steps. A value is a vector with one element a thread, and a tuple of values is that many registers.

Triton's interpreter runs no PTX, so each instruction has a plain form beside it.
"""

import triton
import triton.language as tl

from .layout import INTERPRETED, LANES


@triton.jit
def _shuffle(value: tl.tensor, operand: tl.tensor, source: tl.tensor, PTX: tl.constexpr) -> tl.tensor:
    if INTERPRETED:
        return tl.gather(value, tl.arange(0, value.shape[0]) // LANES * LANES + (source & (LANES - 1)), 0)
    elif value.dtype.primitive_bitwidth == 64:
        bits = value.to(tl.uint64, bitcast=True)
        low = tl.inline_asm_elementwise(PTX, "=r,r,r", [bits.to(tl.uint32), operand], tl.uint32, False, 1)
        high = tl.inline_asm_elementwise(PTX, "=r,r,r", [(bits >> 32).to(tl.uint32), operand], tl.uint32, False, 1)
        return tl.inline_asm_elementwise("mov.b64 $0, {$1, $2};", "=l,r,r", [low, high], value.dtype, True, 1)
    else:
        return tl.inline_asm_elementwise(PTX, "=r,r,r", [value, operand], value.dtype, False, 1)


@triton.jit
def from_lane(value: tl.tensor, lane: tl.tensor) -> tl.tensor:
    source = tl.zeros(value.shape, tl.int32) + lane
    return _shuffle(value, source, source, "shfl.sync.idx.b32 $0, $1, $2, 31, -1;")


@triton.jit
def from_partner(value: tl.tensor, bits: tl.tensor) -> tl.tensor:
    """The value of the lane whose number differs in these bits."""
    operand = tl.zeros(value.shape, tl.int32) + bits
    return _shuffle(value, operand, tl.arange(0, value.shape[0]) ^ bits, "shfl.sync.bfly.b32 $0, $1, $2, 31, -1;")


@triton.jit
def from_below(value: tl.tensor, distance: tl.constexpr) -> tl.tensor:
    """The value of lane - distance; meaningless where there is no such lane."""
    operand = tl.full(value.shape, distance, tl.int32)
    return _shuffle(value, operand, tl.arange(0, LANES) - distance, "shfl.sync.up.b32 $0, $1, $2, 0, -1;")


@triton.jit
def from_above(value: tl.tensor, distance: tl.constexpr) -> tl.tensor:
    operand = tl.full(value.shape, distance, tl.int32)
    return _shuffle(value, operand, tl.arange(0, LANES) + distance, "shfl.sync.down.b32 $0, $1, $2, 31, -1;")


@triton.jit
def equal_lanes(key: tl.tensor) -> tl.tuple:
    """Of the lanes that hold the same key: the last one, how many come before this one, and how many there are."""
    if INTERPRETED:
        lane = tl.arange(0, LANES)
        same = (key[:, None] == key[None, :]).to(tl.int32)
        return tl.max(same * lane[None, :], 1), tl.sum(same * (lane[None, :] < lane[:, None]), 1), tl.sum(same, 1)
    else:
        return tl.inline_asm_elementwise(
            "{ .reg .b32 same, before; match.any.sync.b32 same, $3, -1; mov.u32 before, %lanemask_lt;"
            "and.b32 before, before, same; bfind.u32 $0, same; popc.b32 $1, before; popc.b32 $2, same; }",
            "=r,=r,=r,r",
            [key],
            (tl.int32, tl.int32, tl.int32),
            False,
            1,
        )


@triton.jit
def ballot(condition: tl.tensor) -> tl.tensor:
    """A scalar with one bit for each lane where the condition holds."""
    return tl.sum(tl.where(condition, 1 << tl.arange(0, LANES), 0))


@triton.jit
def lowest_bit(bits: tl.tensor) -> tl.tensor:
    """The position of the lowest set bit, read from its float's exponent."""
    return (((bits & -bits).to(tl.float32).to(tl.int32, bitcast=True) >> 23) & 255) - 127


@triton.jit
def load_four(address: tl.tensor, mask: tl.tensor = None) -> tl.tuple:
    """Four adjacent floats for each lane, in one instruction."""
    addresses = address[:, None] + tl.arange(0, 4)[None, :]
    block = tl.load(addresses) if mask is None else tl.load(addresses, mask[:, None], 0.0)
    even, odd = tl.split(tl.reshape(block, (LANES, 2, 2)))
    first, third = tl.split(even)
    second, fourth = tl.split(odd)
    return first, second, third, fourth


@triton.jit
def store_four(address: tl.tensor, values: tl.tuple, mask: tl.tensor) -> None:
    block = tl.reshape(tl.join(tl.join(values[0], values[2]), tl.join(values[1], values[3])), (LANES, 4))
    tl.store(address[:, None] + tl.arange(0, 4)[None, :], block, mask[:, None])


@triton.jit
def load_each(address: tl.tensor, COUNT: tl.constexpr, STRIDE: tl.constexpr) -> tl.tuple:
    values = ()
    for index in tl.static_range(COUNT):
        values += (tl.load(address + index * STRIDE),)
    return values


@triton.jit
def zeros(COUNT: tl.constexpr) -> tl.tuple:
    values = ()
    for _ in tl.static_range(COUNT):
        values += (tl.zeros((LANES,), tl.float32),)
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
