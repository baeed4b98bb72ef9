"""Walk a tile's trail back to front, and write each Gaussian's ten gradient sums to its slot.

Lanes lie along the trail, so a Gaussian's sums over pixels never leave its lane. A Gaussian's *worth* to a pixel is
its channels times their gradients, and `behind` is the blended worth of all that lies behind it. The loss's gradient
by its alpha is then light * (worth - behind). A pixel's words in PIXEL_AREA are x, y, behind and light.
"""

import triton
import triton.language as tl

from .lanes import add_scaled, from_above, from_lane, in_any_lane, load_row, lowest_bit, reciprocal, store_row, zeros
from .layout import CHUNK, HELD, LANES, PIXELS, SLOT, SLOT_TAIL, WORD
from .leaves import ALPHA_MAX
from .shared import CHANNEL_AREA, PIXEL_AREA, RUN_AREA, load_shared, store_shared
from .splats import load_splat, uncapped_alpha


@triton.jit
def _load_entries(trail: tl.tensor, length: tl.tensor, begin: tl.tensor) -> tl.tuple:
    """For each of a lane's places in the chunk, a Gaussian and its pixels' bits."""
    position = begin + tl.arange(0, LANES) * HELD
    entries = ()
    for held in tl.static_range(0, HELD, 2):
        entries += load_row(trail + 2 * (position + held).to(tl.int64), 4, (position >= 0) & (position < length))
    return entries


@triton.jit
def _unblend_pixel(shared: tl.tensor, splats: tl.tuple, sums: tl.tuple, bit: tl.tensor) -> tl.tuple:
    """Add the pixel with this bit to a chunk's sums, and move its words from the chunk's back to its front."""
    lane, pixel = tl.arange(0, LANES), lowest_bit(bit)
    x, y, behind, light = load_shared(shared + PIXEL_AREA + 4 * pixel, 4, tl.float32)
    d_channels = load_shared(shared + CHANNEL_AREA + 4 * pixel, 4, tl.float32)
    terms, through, own = (), tl.full((LANES,), 1.0, tl.float32), tl.zeros((LANES,), tl.float32)
    for held in tl.static_range(HELD - 1, -1, -1):
        shape, channels, reached, _ = splats[held]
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
    store_shared(shared + PIXEL_AREA + 4 * pixel + 2, (in_front, light), lane == 0)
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
def _store_sums(outputs: tl.tuple, destination: tl.tuple, sums: tl.tuple, real: tl.tensor) -> None:
    """Move the moments' origin from the tile's middle to the Gaussian's centre, and mark the slot as written."""
    slots, slot_tails, marks = outputs
    slot, dx, dy = destination[0].to(tl.uint32, bitcast=True), destination[1], destination[2]
    total, x, y, x_x, x_y, y_y = sums[0]
    moved_x, moved_y = x + dx * total, y + dy * total
    x_x, x_y, y_y = x_x + dx * (x + moved_x), x_y + dx * y + dy * moved_x, y_y + dy * (y + moved_y)
    store_row(slots + slot.to(tl.int64) * SLOT, sums[1] + (total, moved_x, moved_y, x_x), real, 3)
    store_row(slot_tails + slot.to(tl.int64) * SLOT_TAIL, (x_y, y_y), real, 1)
    tl.atomic_or(marks + slot // WORD, 1 << (slot % WORD).to(tl.int32), real, sem="relaxed")


@triton.jit
def backward(
    shared: tl.tensor, tile: tl.tuple, trail: tl.tensor, length: tl.tensor, d_channels: tl.tuple, outputs: tl.tuple
) -> None:
    """Lane p gives pixel p's gradients by (red, green, blue, depth)."""
    lane = tl.arange(0, LANES)
    tl.debug_barrier()
    store_shared(shared + CHANNEL_AREA + 4 * lane, d_channels, lane < PIXELS)
    store_shared(shared + PIXEL_AREA + 4 * lane + 2, zeros(1), lane < PIXELS)
    begin = (tl.cdiv(length, CHUNK) - 1) * CHUNK
    entries = _load_entries(trail, length, begin)
    while begin >= 0:
        stand_in = from_lane(entries[0], 0)
        splats, sums, touched = (), (), 0 * lane
        for held in tl.static_range(HELD):
            real = held < length - begin - lane * HELD
            shape, channels, destination = load_splat(tile, tl.where(real, entries[2 * held], stand_in), True)
            splats += ((shape, channels, tl.where(real, entries[2 * held + 1], 0), destination),)
        for held in tl.static_range(HELD):
            # Parked in shared memory, to spare the registers.
            store_shared(shared + RUN_AREA + 4 * (held * LANES + lane), splats[held][3] + (splats[held][2],))
            sums += ((zeros(6), zeros(4)),)
            touched |= splats[held][2]
        entries = _load_entries(trail, length, begin - CHUNK)
        waiting = in_any_lane(touched)
        tl.debug_barrier()
        tl.assume(waiting != 0)
        while waiting != 0:
            sums = _unblend_pixel(shared, splats, sums, waiting & -waiting)
            waiting &= waiting - 1
        for held in tl.static_range(HELD):
            destination = load_shared(shared + RUN_AREA + 4 * (held * LANES + lane), 4, tl.float32)
            _store_sums(outputs, destination, sums[held], splats[held][2] != 0)
        begin -= CHUNK
