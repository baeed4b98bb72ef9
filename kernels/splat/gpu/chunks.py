"""Hand out a tile's list front to back, a chunk at a time, sorting only as much of it as is asked for.

A chunk is the next CHUNK Gaussians that touch a quadrant with an open pixel. They come from a *run*: the nearest keys
that are left, picked by a limit that is estimated from a sample. Runs depend on the order in which the keys arrived,
but chunks do not.
"""

import triton
import triton.language as tl

from .lanes import count_lanes, in_any_lane
from .layout import CHUNK, HELD, LANES, QUADRANTS, constant
from .memory import load_row, prefetch, store_row
from .shared import CHUNK_AREA, RUN, RUN_AREA
from .sort import LAST_WORD, join_key, load_key, sort_run, split_key

LAST_KEY = constant(2**63 - 1)
SAMPLE_ROWS = constant(8)
SAMPLES = SAMPLE_ROWS * LANES
RUN_TARGET = constant(464)  # keys; this far under RUN, an estimate is seldom too large and a second one is smaller
TOLERANCE = constant(16)  # a limit may fall short of its target by one part in this many
SELECT_ROWS = constant(8)  # keys that a lane has in flight
LINE_KEYS = constant(16)  # in a cache line
PREFETCH_KEYS = LINE_KEYS * LANES
TAKE_ROWS = constant(5)  # enough to fill most chunks at once


@triton.jit
def _is_wanted(key: tl.tensor, after: tl.tensor, quadrants: tl.tensor) -> tl.tensor:
    return (key > after) & (key.to(tl.int32) & quadrants != 0)


@triton.jit
def _sample_list(keys: tl.tensor, count: tl.tensor, after: tl.tensor, quadrants: tl.tensor) -> tl.tuple:
    """Evenly spaced keys, with LAST_KEY for those that are not wanted."""
    samples = ()
    for row in tl.static_range(SAMPLE_ROWS):
        share = (row * LANES + tl.arange(0, LANES)).to(tl.uint32) * (2**32 // SAMPLES)
        key = join_key(*load_row(keys + tl.umulhi(share, count.to(tl.uint32)), 2, tl.int32, count > RUN + 0 * share))
        samples += (tl.where(_is_wanted(key, after, quadrants), key, LAST_KEY),)
    return samples


@triton.jit
def _sample_run(shared: tl.tensor) -> tl.tuple:
    samples = ()
    for row in tl.static_range(SAMPLE_ROWS):
        low, depth = load_key(shared, (row * LANES + tl.arange(0, LANES)) * (RUN // SAMPLES))
        samples += (join_key(low, depth),)
    return samples


@triton.jit
def _count_up_to(samples: tl.tuple, limit: tl.tensor) -> tl.tensor:
    found = tl.zeros((LANES,), tl.int32)
    for row in tl.static_range(SAMPLE_ROWS):
        found += (samples[row] <= limit).to(tl.int32)
    return tl.sum(found)


@triton.jit
def _estimate_limit(samples: tl.tuple, population: tl.tensor) -> tl.tensor:
    """A key that about RUN_TARGET of the population do not exceed, by bisection. The samples are all different."""
    target = tl.maximum(RUN_TARGET * SAMPLES // population, 1)
    nearest, farthest = tl.full((LANES,), LAST_WORD, tl.int32), tl.zeros((LANES,), tl.int32)
    for row in tl.static_range(SAMPLE_ROWS):
        depth = split_key(samples[row])[1]
        nearest, farthest = tl.minimum(nearest, depth), tl.maximum(farthest, tl.where(depth == LAST_WORD, 0, depth))
    low, high = (tl.min(nearest).to(tl.int64) << 32) - 1, (tl.max(farthest) + 1).to(tl.int64) << 32
    limit = tl.full((), LAST_KEY, tl.int64)
    searching = _count_up_to(samples, high) > target
    while searching:
        limit = low + ((high - low) >> 1)
        found = _count_up_to(samples, limit)
        low, high = tl.where(found > target, low, limit), tl.where(found > target, limit, high)
        searching = (found > target) | (found < target - target // TOLERANCE)
    return limit


@triton.jit
def _load_keys(keys: tl.tensor, count: tl.tensor, begin: tl.tensor) -> tl.tuple:
    first = begin + tl.arange(0, LANES)
    loaded = ()
    for row in tl.static_range(SELECT_ROWS):
        loaded += (join_key(*load_row(keys + first + row * LANES, 2, tl.int32, row * LANES < count - first)),)
    return loaded


@triton.jit
def _prefetch_keys(keys: tl.tensor, count: tl.tensor, begin: tl.tensor) -> None:
    position = begin + tl.arange(0, LANES) * LINE_KEYS
    prefetch(keys + position, position < count)


@triton.jit
def _select(
    shared: tl.tensor, keys: tl.tensor, count: tl.tensor, after: tl.tensor, limit: tl.tensor, quadrants: tl.tensor
) -> tl.tensor:
    """Copy the wanted keys up to the limit into RUN_AREA, and count them. Too many overwrite each other."""
    _prefetch_keys(keys, count, 0)
    _prefetch_keys(keys, count, PREFETCH_KEYS)
    size, following = tl.zeros((LANES,), tl.int32), _load_keys(keys, count, 0)
    tl.debug_barrier()
    for begin in range(0, count, SELECT_ROWS * LANES):
        if begin % PREFETCH_KEYS == 0:
            _prefetch_keys(keys, count, begin + 2 * PREFETCH_KEYS)
        loaded, following = following, _load_keys(keys, count, begin + SELECT_ROWS * LANES)
        for row in tl.static_range(SELECT_ROWS):
            chosen = _is_wanted(loaded[row], after, quadrants) & (loaded[row] <= limit)
            before, total = count_lanes(chosen)
            store_row(shared + RUN_AREA + 2 * ((size + before) & (RUN - 1)), split_key(loaded[row]), chosen)
            size += total
    tl.debug_barrier()
    return tl.max(size)


@triton.jit
def _next_run(shared: tl.tensor, keys: tl.tensor, count: tl.tensor, after: tl.tensor, quadrants: tl.tensor) -> tl.tuple:
    """Sort the next run into RUN_AREA, and give its limit and size."""
    samples, size = _sample_list(keys, count, after, quadrants), count
    limit, too_many = tl.full((), LAST_KEY, tl.int64), tl.full((), 1, tl.int1)
    while too_many:
        if size > RUN:
            limit = _estimate_limit(samples, size)
        size = _select(shared, keys, count, after, limit, quadrants)
        samples, too_many = _sample_run(shared), size > RUN
    if size > 0:
        sort_run(shared, size)
    return limit, size


@triton.jit
def first_cursor(count: tl.tensor) -> tl.tuple:
    """A cursor is the present run's limit, its size, and how much of it has been read."""
    return tl.where(count > 0, tl.zeros((), tl.int64), LAST_KEY), tl.zeros((), tl.int32), tl.zeros((), tl.int32)


@triton.jit
def next_chunk(
    shared: tl.tensor, keys: tl.tensor, count: tl.tensor, cursor: tl.tuple, quadrants: tl.tensor
) -> tl.tuple:
    """Each lane's Gaussians, their number, the quadrants that they touch (in the low bits), and the next cursor.

    Past the chunk's end, its first Gaussian stands in.
    """
    lane = tl.arange(0, LANES)
    limit, size, read = cursor
    taken = tl.zeros((), tl.int32)
    while (taken < CHUNK) & ((read < size) | (limit != LAST_KEY)):
        if read >= size:
            limit, size = _next_run(shared, keys, count, limit, quadrants)
            read = tl.zeros((), tl.int32)
        filled, passed, lows = taken + 0 * lane, 0 * lane, ()
        for row in tl.static_range(TAKE_ROWS):
            lows += load_row(shared + RUN_AREA + read + lane + row * LANES, 1, tl.int32)
        for row in tl.static_range(TAKE_ROWS):
            wanted = (row * LANES < size - read - lane) & (lows[row] & quadrants != 0)
            before, total = count_lanes(wanted)
            fits = filled + before < CHUNK
            store_row(shared + CHUNK_AREA + filled + before, (lows[row],), wanted & fits)
            filled, passed = filled + total, passed + fits.to(tl.int32)
        taken, read = tl.minimum(tl.max(filled), CHUNK), read + tl.sum(passed)
    tl.debug_barrier()
    own = load_row(shared + CHUNK_AREA + lane * HELD, HELD, tl.int32)
    stand_in = load_row(shared + CHUNK_AREA, 1, tl.int32)[0]
    gaussians, touched = (), 0 * lane
    for held in tl.static_range(HELD):
        low = tl.where(held < taken - lane * HELD, own[held], stand_in)
        gaussians += (low.to(tl.uint32, bitcast=True) >> QUADRANTS,)
        touched |= low
    return gaussians, taken, in_any_lane(touched), (limit, size, read)
