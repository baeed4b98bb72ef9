"""Sort a run of keys in one warp's registers. The total order erases the order in which the atomics arrived.

A bitonic network sorts 32-bit stand-ins, which costs less than half as much. Then neighbours are exchanged by their
whole keys until none is out of order, which seldom takes more than two rounds.
"""

import triton
import triton.language as tl

from .lanes import any_lane, from_above, from_below, from_partner
from .layout import LANES, constant
from .memory import load_row, store_row
from .shared import RUN, RUN_AREA, RUN_KEYS

LANE_LEVELS = constant(int(RUN_KEYS).bit_length() - 1)
PLACE_BITS = constant(int(RUN).bit_length() - 1)  # a stand-in is a rounded depth, then its key's place in the run
LAST_WORD = constant(2**31 - 1)


@triton.jit
def join_key(low: tl.tensor, depth: tl.tensor) -> tl.tensor:
    return (depth.to(tl.int64) << 32) | low.to(tl.uint32, bitcast=True).to(tl.int64)


@triton.jit
def split_key(key: tl.tensor) -> tl.tuple:
    return key.to(tl.int32), (key >> 32).to(tl.int32)


@triton.jit
def load_key(shared: tl.tensor, place: tl.tensor) -> tl.tuple:
    return load_row(shared + RUN_AREA + 2 * place, 2, tl.int32)


@triton.jit
def _stand_ins(shared: tl.tensor, size: tl.tensor) -> tl.tuple:
    lane = tl.arange(0, LANES)
    first = lane * RUN_KEYS + (lane & (RUN_KEYS - 1))  # each lane starts on another bank
    depths, nearest, farthest = (), tl.full((LANES,), LAST_WORD, tl.int32), tl.zeros((LANES,), tl.int32)
    for index in tl.static_range(RUN_KEYS):
        depths += (load_key(shared, tl.where(first ^ index < size, first ^ index, 0))[1],)
        nearest, farthest = tl.minimum(nearest, depths[index]), tl.maximum(farthest, depths[index])
    origin = tl.min(nearest)
    span_bits = ((tl.max(farthest) - origin).to(tl.float32).to(tl.int32, bitcast=True) >> 23) - 126
    shift = tl.maximum(span_bits + PLACE_BITS - 31, 0)
    stand_ins = ()
    for index in tl.static_range(RUN_KEYS):
        stand_in = ((depths[index] - origin) >> shift) * RUN + (first ^ index)
        stand_ins += (tl.where(first ^ index < size, stand_in, LAST_WORD),)
    return stand_ins


@triton.jit
def _exchange(words: tl.tuple, BITS: tl.constexpr) -> tl.tuple:
    """Order each lane's pairs of words whose indices differ in these bits."""
    ordered = ()
    for index in tl.static_range(RUN_KEYS):
        if index < index ^ BITS:
            ordered += (tl.minimum(words[index], words[index ^ BITS]),)
        else:
            ordered += (tl.maximum(words[index], words[index ^ BITS]),)
    return ordered


@triton.jit
def _exchange_lanes(words: tl.tuple, bits: tl.tensor, MIRROR: tl.constexpr) -> tl.tuple:
    lane = tl.arange(0, LANES)
    upper = lane > lane ^ bits
    ordered = ()
    for index in tl.static_range(RUN_KEYS):
        other = from_partner(words[index ^ MIRROR], bits)
        ordered += (tl.where((other < words[index]) ^ upper, other, words[index]),)
    return ordered


@triton.jit
def _network(words: tl.tuple, size: tl.tensor) -> tl.tuple:
    """Lane l ends with positions l * RUN_KEYS onward."""
    for level in tl.static_range(LANE_LEVELS):
        words = _exchange(words, (2 << level) - 1)
        for lower in tl.static_range(level - 1, -1, -1):
            words = _exchange(words, 1 << lower)
    lanes = tl.full((), 1, tl.int32)  # in each sorted group
    while lanes * RUN_KEYS < size:
        words = _exchange_lanes(words, 2 * lanes - 1, RUN_KEYS - 1)
        distance = lanes >> 1
        while distance > 0:
            words = _exchange_lanes(words, distance, 0)
            distance >>= 1
        for level in tl.static_range(LANE_LEVELS - 1, -1, -1):
            words = _exchange(words, 1 << level)
        lanes *= 2
    return words


@triton.jit
def _exchange_neighbours(keys: tl.tuple) -> tl.tuple:
    """Order keys 0 and 1, 2 and 3, and so on, and say whether any moved."""
    ordered, moved = (), tl.zeros((LANES,), tl.int1)
    for index in tl.static_range(0, len(keys), 2):
        first, second = keys[index], keys[index + 1]
        swap = second < first
        ordered += (tl.where(swap, second, first), tl.where(swap, first, second))
        moved |= swap
    return ordered, moved


@triton.jit
def _settle_ties(keys: tl.tuple) -> tl.tuple:
    lane = tl.arange(0, LANES)
    unsettled = tl.full((), 1, tl.int1)
    while unsettled:
        keys, _ = _exchange_neighbours(keys)
        last, first = split_key(keys[RUN_KEYS - 1]), split_key(keys[0])
        below = tl.where(lane > 0, join_key(from_below(last[0], 1), from_below(last[1], 1)), keys[0])
        above = tl.where(lane < LANES - 1, join_key(from_above(first[0], 1), from_above(first[1], 1)), keys[-1])
        widened, moved = _exchange_neighbours((below,) + keys + (above,))
        keys, unsettled = widened[1 : RUN_KEYS + 1], any_lane(moved)
    return keys


@triton.jit
def sort_run(shared: tl.tensor, size: tl.tensor) -> None:
    """Replace the keys in RUN_AREA with their low words, in order."""
    position = tl.arange(0, LANES) * RUN_KEYS
    stand_ins = _network(_stand_ins(shared, size), size)
    keys = ()
    for index in tl.static_range(RUN_KEYS):
        low, depth = load_key(shared, stand_ins[index] & (RUN - 1))
        keys += (join_key(low, tl.where(index < size - position, depth, LAST_WORD)),)
    keys = _settle_ties(keys)
    lows = ()
    for index in tl.static_range(RUN_KEYS):
        lows += (split_key(keys[index])[0],)
    tl.debug_barrier()
    for index in tl.static_range(0, RUN_KEYS, 4):
        store_row(shared + RUN_AREA + position + index, lows[index : index + 4])
    tl.debug_barrier()
