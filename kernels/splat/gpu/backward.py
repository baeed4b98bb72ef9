"""Walk a tile's trail back to front, and write each Gaussian's ten gradient sums to its slot.

Lanes lie along the trail, so a Gaussian's sums over pixels never leave its lane. A Gaussian's *worth* to a pixel is
its channels times their gradients, and `behind` is the blended worth of all that lies behind it. The loss's gradient
by its alpha is then light * (worth - behind). A pixel's words in PIXEL_AREA are x, y, behind and light.
"""

import triton
import triton.language as tl

from .lanes import add_scaled, from_above, from_lane, in_any_lane, lowest_bit, reciprocal, zeros
from .layout import CHUNK, HELD, LANES, PIXELS, SLOT, WORD, constant
from .leaves import ALPHA_MAX
from .memory import load_row, store_row
from .shared import GRADIENT_AREA, PIXEL_AREA, ROW, ROW_AREA
from .splats import load_splat, uncapped_alpha

SLOT_WORD = constant(10)  # in a row, the slot's number follows the ten sums; it is -1 past the trail's end
SLOT_LANES = SLOT // 4  # that write one slot together


@triton.jit
def _load_entries(trail: tl.tensor, length: tl.tensor, begin: tl.tensor) -> tl.tuple:
    """For each of a lane's places in the chunk, a Gaussian and its pixels' bits."""
    position = begin + tl.arange(0, LANES) * HELD
    entries = ()
    for held in tl.static_range(0, HELD, 2):
        entries += load_row(
            trail + 2 * (position + held).to(tl.int64), 4, tl.int32, (position >= 0) & (position < length)
        )
    return entries


@triton.jit
def _unblend_pixel(shared: tl.tensor, splats: tl.tuple, sums: tl.tuple, bit: tl.tensor) -> tl.tuple:
    """Add the pixel with this bit to a chunk's sums, and move its words from the chunk's back to its front."""
    lane, pixel = tl.arange(0, LANES), lowest_bit(bit)
    x, y, behind, light = load_row(shared + PIXEL_AREA + 4 * pixel, 4, tl.float32)
    d_channels = load_row(shared + GRADIENT_AREA + 4 * pixel, 4, tl.float32)
    terms, through, own = (), tl.full((LANES,), 1.0, tl.float32), tl.zeros((LANES,), tl.float32)
    for held in tl.static_range(HELD - 1, -1, -1):
        shape, channels, reached = splats[held]
        alpha = tl.where(reached & bit != 0, tl.minimum(uncapped_alpha(shape, x, y), ALPHA_MAX), 0.0)
        excess = channels[0] * d_channels[0] - own
        for channel in tl.static_range(1, 4):
            excess += channels[channel] * d_channels[channel]
        terms = ((alpha, excess, through),) + terms
        own, through = own + alpha * excess, through - alpha * through
    for level in tl.static_range(5):
        followed = lane < LANES - (1 << level)
        own = tl.where(followed, own + through * from_above(own, 1 << level), own)
        through = tl.where(followed, through * from_above(through, 1 << level), through)
    light, in_front = light * reciprocal(through), own + through * behind
    behind = tl.where(lane < LANES - 1, from_above(in_front, 1), behind)
    store_row(shared + PIXEL_AREA + 4 * pixel + 2, (in_front, light), lane == 0)
    added = ()
    for held in tl.static_range(HELD):
        alpha, excess, through = terms[held]
        weight = alpha * light
        light -= weight
        d_power = tl.where(alpha < ALPHA_MAX, weight * (excess - through * behind), 0.0)
        moments = add_scaled(sums[held][0], (1.0, x, y, x * x, x * y, y * y), d_power)
        added += ((moments, add_scaled(sums[held][1], d_channels, weight)),)
    return added


@triton.jit
def _own_row(shared: tl.tensor, held: tl.constexpr) -> tl.tensor:
    return shared + ROW_AREA + ROW * (held * LANES + tl.arange(0, LANES))


@triton.jit
def _load_chunk(shared: tl.tensor, tile: tl.tuple, entries: tl.tuple, size: tl.tensor) -> tl.tuple:
    """Each Gaussian's shape, channels and pixels. What `_store_sums` needs waits in its row, to spare the registers."""
    lane, stand_in = tl.arange(0, LANES), from_lane(entries[0], 0)
    splats, waiting = (), ()
    for held in tl.static_range(HELD):
        real = held < size - lane * HELD
        shape, channels, dx, dy, slot = load_splat(tile, tl.where(real, entries[2 * held], stand_in), True)
        splats += ((shape, channels, tl.where(real, entries[2 * held + 1], 0)),)
        waiting += ((dx, dy, tl.where(real, slot, -1), 0 * lane),)
    tl.debug_barrier()
    for held in tl.static_range(HELD):
        store_row(_own_row(shared, held) + SLOT_WORD - 2, waiting[held])
    return splats


@triton.jit
def _store_sums(shared: tl.tensor, sums: tl.tuple, slots: tl.tensor, marks: tl.tensor) -> None:
    """Move the moments' origin from the tile's middle to each Gaussian's centre, then write and mark its slot."""
    lane = tl.arange(0, LANES)
    for held in tl.static_range(HELD):
        row = _own_row(shared, held)
        dx, dy, slot, _ = load_row(row + SLOT_WORD - 2, 4, tl.float32)
        total, x, y, x_x, x_y, y_y = sums[held][0]
        moved_x, moved_y = x + dx * total, y + dy * total
        store_row(row, sums[held][1])
        store_row(row + 4, (total, moved_x, moved_y, x_x + dx * (x + moved_x)))
        store_row(row + 8, (x_y + dx * y + dy * moved_x, y_y + dy * (y + moved_y)))
        slot = slot.to(tl.int32, bitcast=True)
        tl.atomic_or(marks + slot.to(tl.uint32) // WORD, 1 << (slot & (WORD - 1)), slot >= 0, sem="relaxed")
    tl.debug_barrier()
    part = 4 * (lane % SLOT_LANES)
    for first in tl.static_range(0, CHUNK, LANES):
        turns = ()
        for turn in tl.static_range(first, first + LANES, LANES // SLOT_LANES):
            row = shared + ROW_AREA + ROW * (turn + lane // SLOT_LANES)
            turns += (load_row(row + SLOT_WORD, 1, tl.int32) + load_row(row + part, 4, tl.float32),)
        for turn in tl.static_range(SLOT_LANES):
            slot = turns[turn][0]
            store_row(slots + slot.to(tl.int64) * SLOT + part, turns[turn][1:], slot >= 0)


@triton.jit
def backward(
    shared: tl.tensor,
    tile: tl.tuple,
    trail: tl.tensor,
    length: tl.tensor,
    d_channels: tl.tuple,
    slots: tl.tensor,
    marks: tl.tensor,
) -> None:
    """Lane p gives pixel p's gradients by (red, green, blue, depth)."""
    lane = tl.arange(0, LANES)
    tl.debug_barrier()
    store_row(shared + GRADIENT_AREA + 4 * lane, d_channels, lane < PIXELS)
    store_row(shared + PIXEL_AREA + 4 * lane + 2, zeros(1), lane < PIXELS)
    begin = (tl.cdiv(length, CHUNK) - 1) * CHUNK
    entries = _load_entries(trail, length, begin)
    while begin >= 0:
        splats, sums, touched = _load_chunk(shared, tile, entries, length - begin), (), 0 * lane
        for held in tl.static_range(HELD):
            sums += ((zeros(6), zeros(4)),)
            touched |= splats[held][2]
        waiting = in_any_lane(touched)
        tl.assume(waiting != 0)  # or the compiler puts off some loads until it has checked
        while waiting != 0:
            sums = _unblend_pixel(shared, splats, sums, waiting & -waiting)
            waiting &= waiting - 1
        begin -= CHUNK
        entries = _load_entries(trail, length, begin)
        _store_sums(shared, sums, slots, marks)
