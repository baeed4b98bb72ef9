"""Record an attempt's loss if it was blended, and lay out the next lists from the lengths of the last."""

import triton
import triton.language as tl

from .layout import BLENDED, HELD, KEYS_NEEDED, LIST, OVERFLOW, POOL, POOLS, STEP, constant

PLAN_TILES = constant(256)  # a program
LOSS_TILES = constant(4096)  # added at once
SPARE_SHARE = constant(4)  # a list may grow by one part in this many from one step to the next,
SPARE_KEYS = constant(128)  # and by this many keys


@triton.jit
def list_extent(lists: tl.tensor, tile: tl.tensor) -> tl.tuple:
    """A list's start, and how many keys it was offered."""
    words = lists + tile.to(tl.int64) * LIST
    start = tl.load(words + 1)
    return start, (tl.load(words) - start).to(tl.int32)


@triton.jit
def _lay_out(status: tl.tensor, lists: tl.tensor, tiles: tl.tensor, key_capacity: tl.tensor) -> None:
    """A list that does not fit in `keys` gets no room, so that the next attempt overflows too."""
    tile = tl.program_id(0) * PLAN_TILES + tl.arange(0, PLAN_TILES)
    count = list_extent(lists, tl.minimum(tile, tiles - 1))[1]
    room = tl.where(tile < tiles, tl.cdiv(count + count // SPARE_SHARE + SPARE_KEYS, HELD) * HELD, 0).to(tl.int64)
    end = tl.atomic_add(status + KEYS_NEEDED, tl.sum(room), sem="relaxed") + tl.cumsum(room, 0)
    start, end = tl.where(end <= key_capacity, end - room, 0), tl.where(end <= key_capacity, end, 0)
    tl.store(lists + tile.to(tl.int64) * LIST, (end << 32) | start, tile < tiles)
    tl.store(lists + tile.to(tl.int64) * LIST + 1, start, tile < tiles)


@triton.jit
def _close_attempt(status: tl.tensor, tile_losses: tl.tensor, losses: tl.tensor, tiles: tl.tensor) -> None:
    step, blended = tl.load(status + STEP), tl.load(status + OVERFLOW) == 0
    loss = tl.zeros((LOSS_TILES,), tl.float64)
    for begin in range(0, tiles, LOSS_TILES):
        tile = begin + tl.arange(0, LOSS_TILES)
        loss += tl.load(tile_losses + tile, tile < tiles, 0.0).to(tl.float64)
    tl.debug_barrier()
    if blended:
        tl.store(losses + step, tl.sum(loss))
        tl.store(status + STEP, step + 1)
    tl.store(status + BLENDED, blended.to(tl.int64))
    tl.store(status + OVERFLOW, 0)
    tl.store(status + POOL * (tl.arange(0, POOLS) + 1), 0)


@triton.jit(do_not_specialize=["tiles", "key_capacity"])
def plan(
    status: tl.tensor, lists: tl.tensor, tile_losses: tl.tensor, losses: tl.tensor, tiles: int, key_capacity: int
) -> None:
    """One program for each PLAN_TILES tiles, and one more."""
    if tl.program_id(0) * PLAN_TILES < tiles:
        _lay_out(status, lists, tiles, key_capacity)
    else:
        _close_attempt(status, tile_losses, losses, tiles)
