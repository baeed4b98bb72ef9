"""End an attempt: record its loss if it succeeded, and lay out the next attempt's lists from its counts."""

import triton
import triton.language as tl

from .layout import COUNTER, KEYS_NEEDED, LONG_LISTS, OVERFLOW, POOLS, RUN, SLOTS_NEEDED, STEP, constant

PLAN_TILES = constant(4096)
SPARE_SHARE = constant(4)  # a list may grow by one part in this many from one step to the next,
SPARE_KEYS = constant(128)  # and by this many keys


@triton.jit(do_not_specialize=["tiles", "key_capacity", "counted"])
def plan(
    status: tl.tensor,
    starts: tl.tensor,
    counts: tl.tensor,
    pools: tl.tensor,
    tile_losses: tl.tensor,
    losses: tl.tensor,
    tiles: int,
    key_capacity: int,
    counted: int,
) -> None:
    """One program. A list that does not fit in `keys` gets no room, so the next attempt overflows too."""
    step, succeeded = tl.load(status + STEP), (tl.load(status + OVERFLOW) == 0) & (counted != 0)
    needed, loss = tl.zeros((), tl.int64), tl.zeros((PLAN_TILES,), tl.float64)
    for begin in range(0, tiles, PLAN_TILES):
        tile = begin + tl.arange(0, PLAN_TILES)
        count = tl.load(counts + tile * COUNTER, tile < tiles, 0)
        loss += tl.load(tile_losses + tile, tile < tiles, 0.0).to(tl.float64)
        runs = tl.where(tile < tiles, tl.cdiv(count + count // SPARE_SHARE + SPARE_KEYS, RUN), 0).to(tl.int64)
        ends = tl.minimum(needed + tl.cumsum(runs, 0) * RUN, key_capacity // RUN * RUN)
        tl.store(starts + tile + 1, ends, tile < tiles)
        tl.store(counts + tile * COUNTER, 0, tile < tiles)
        needed += tl.sum(runs) * RUN
    pool = pools + tl.arange(0, POOLS) * COUNTER
    fullest = tl.max(tl.load(pool))
    tl.debug_barrier()
    tl.store(pool, 0)
    tl.store(losses + step, tl.sum(loss), succeeded)
    tl.store(status + STEP, step + 1, succeeded)
    tl.store(status + OVERFLOW, 0)
    tl.store(status + LONG_LISTS, 0)
    tl.store(status + KEYS_NEEDED, needed)
    tl.store(status + SLOTS_NEEDED, fullest * POOLS)
