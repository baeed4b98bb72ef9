"""Sort each tile's list by (depth, Gaussian). This total order erases the order in which the atomics arrived.

A bitonic network: a run is sorted in one warp's registers, and runs are merged through memory. Every comparison
puts the smaller key first, so the missing keys past a list's end can stay imaginary.
"""

import triton
import triton.language as tl

from .lanes import from_partner
from .layout import COUNTER, LANES, LONG_LIST, LONG_LISTS, OVERFLOW, RUN, RUN_KEYS, constant

LONG_LIST_WARPS = constant(8)
RUN_LEVELS = constant(int(RUN_KEYS).bit_length() - 1)
LAST_KEY = constant(0x7FF0 << 48)  # as a float64, infinity


@triton.jit
def sorted_address(position: tl.tensor) -> tl.tensor:
    """Where a sorted list keeps a position. Runs stay transposed, as the lanes hold them."""
    position = position.to(tl.uint32)
    return (position // RUN * RUN + position % RUN_KEYS * LANES + position % RUN // RUN_KEYS).to(tl.int32)


@triton.jit
def _less(a: tl.tensor, b: tl.tensor, AS_FLOATS: tl.constexpr) -> tl.tensor:
    """Keys order alike as integers and as floats. Where float64 is fast, that takes one instruction in place of two."""
    return a.to(tl.float64, bitcast=True) < b.to(tl.float64, bitcast=True) if AS_FLOATS else a < b


@triton.jit
def _exchange(keys: tl.tuple, BITS: tl.constexpr, AS_FLOATS: tl.constexpr) -> tl.tuple:
    """Order each lane's pairs of keys whose indices differ in these bits."""
    ordered = ()
    for index in tl.static_range(RUN_KEYS):
        if index < index ^ BITS:
            swap = _less(keys[index ^ BITS], keys[index], AS_FLOATS)
        else:
            swap = _less(keys[index], keys[index ^ BITS], AS_FLOATS)
        ordered += (tl.where(swap, keys[index ^ BITS], keys[index]),)
    return ordered


@triton.jit
def _exchange_lanes(keys: tl.tuple, bits: tl.tensor, MIRROR: tl.constexpr, AS_FLOATS: tl.constexpr) -> tl.tuple:
    thread = tl.arange(0, keys[0].shape[0])
    upper = thread > thread ^ bits
    ordered = ()
    for index in tl.static_range(RUN_KEYS):
        other = from_partner(keys[index ^ MIRROR], bits)
        ordered += (tl.where(_less(other, keys[index], AS_FLOATS) ^ upper, other, keys[index]),)
    return ordered


@triton.jit
def _finish_merge(keys: tl.tuple, lanes: tl.tensor, AS_FLOATS: tl.constexpr) -> tl.tuple:
    """Sort the bitonic sequence that each group of `lanes` lanes holds."""
    distance = lanes >> 1
    while distance > 0:
        keys = _exchange_lanes(keys, distance, 0, AS_FLOATS)
        distance >>= 1
    for level in tl.static_range(RUN_LEVELS - 1, -1, -1):
        keys = _exchange(keys, 1 << level, AS_FLOATS)
    return keys


@triton.jit
def _sort_run(keys: tl.tuple, AS_FLOATS: tl.constexpr) -> tl.tuple:
    for level in tl.static_range(RUN_LEVELS):
        keys = _exchange(keys, (2 << level) - 1, AS_FLOATS)
        for lower in tl.static_range(level - 1, -1, -1):
            keys = _exchange(keys, 1 << lower, AS_FLOATS)
    lanes = tl.full((), 1, tl.int32)
    while lanes < LANES:
        keys = _finish_merge(_exchange_lanes(keys, 2 * lanes - 1, RUN_KEYS - 1, AS_FLOATS), lanes, AS_FLOATS)
        lanes *= 2
    return keys


@triton.jit
def _load_run(address: tl.tensor, left: tl.tensor, STEP: tl.constexpr) -> tl.tuple:
    keys = ()
    for index in tl.static_range(RUN_KEYS):
        keys += (tl.load(address + index * LANES, index * STEP < left, LAST_KEY),)
    return keys


@triton.jit
def _store_run(address: tl.tensor, left: tl.tensor, keys: tl.tuple) -> None:
    for index in tl.static_range(RUN_KEYS):
        tl.store(address + index * LANES, keys[index], index < left)


@triton.jit
def _exchange_runs(
    keys: tl.tensor, count: tl.tensor, distance: tl.tensor, mirror: tl.tensor, WARPS: tl.constexpr
) -> None:
    """Order the keys of runs that lie `distance` apart, or mirrored within groups of twice that many runs."""
    thread = tl.arange(0, WARPS * LANES)
    lane = thread % LANES
    upper_lane, flip = tl.where(mirror, LANES - 1 - lane, lane), tl.where(mirror, RUN_KEYS - 1, 0)
    for first in range(0, tl.cdiv(count, 2 * distance * RUN) * distance, WARPS):
        pair = first + thread // LANES
        lower = 2 * pair - (pair & (distance - 1))
        upper = lower ^ tl.where(mirror, 2 * distance - 1, distance)
        left = count - upper * RUN - upper_lane * RUN_KEYS
        lows, highs = keys + lower * RUN + lane, keys + upper * RUN + upper_lane
        loaded = ()
        for index in tl.static_range(RUN_KEYS):
            real = index ^ flip < left
            loaded += ((tl.load(lows + index * LANES, real, 0), tl.load(highs + (index ^ flip) * LANES, real, 0)),)
        for index in tl.static_range(RUN_KEYS):
            low, high = loaded[index]
            tl.store(lows + index * LANES, high, high < low)
            tl.store(highs + (index ^ flip) * LANES, low, high < low)


@triton.jit
def sort_list(keys: tl.tensor, count: tl.tensor, WARPS: tl.constexpr, AS_FLOATS: tl.constexpr) -> None:
    thread = tl.arange(0, WARPS * LANES)
    lane, offset = thread % LANES, thread // LANES * RUN
    for begin in range(0, count, WARPS * RUN):
        address, left = keys + (begin + offset + lane), count - begin - offset
        _store_run(address, left - lane * RUN_KEYS, _sort_run(_load_run(address, left - lane, LANES), AS_FLOATS))
    span = tl.full((), 1, tl.int32)  # runs in each sorted stretch
    while span * RUN < count:
        distance = span
        while distance > 0:
            tl.debug_barrier()
            _exchange_runs(keys, count, distance, distance == span, WARPS)
            distance >>= 1
        tl.debug_barrier()
        # A last stretch that had no partner is still sorted.
        merged = tl.minimum(count, tl.cdiv(count - span * RUN, 2 * span * RUN) * 2 * span * RUN)
        for begin in range(0, merged, WARPS * RUN):
            address, left = keys + (begin + offset + lane), merged - begin - offset - lane * RUN_KEYS
            _store_run(address, left, _finish_merge(_load_run(address, left, 1), tl.full((), LANES, tl.int32), AS_FLOATS))
        span *= 2
    tl.debug_barrier()


@triton.jit
def sort_short_lists(
    status: tl.tensor, keys: tl.tensor, starts: tl.tensor, counts: tl.tensor, order: tl.tensor, AS_FLOATS: tl.constexpr
) -> None:
    tile = tl.load(order + tl.program_id(0))
    count = tl.load(counts + tile * COUNTER)
    if (tl.load(status + OVERFLOW) == 0) & (count <= LONG_LIST):
        sort_list(keys + tl.load(starts + tile), count, 1, AS_FLOATS)


@triton.jit
def sort_long_lists(
    status: tl.tensor,
    keys: tl.tensor,
    starts: tl.tensor,
    counts: tl.tensor,
    long_lists: tl.tensor,
    AS_FLOATS: tl.constexpr,
) -> None:
    if tl.load(status + OVERFLOW) == 0:
        for entry in range(tl.program_id(0), tl.load(status + LONG_LISTS).to(tl.int32), tl.num_programs(0)):
            tile = tl.load(long_lists + entry)
            sort_list(keys + tl.load(starts + tile), tl.load(counts + tile * COUNTER), LONG_LIST_WARPS, AS_FLOATS)
