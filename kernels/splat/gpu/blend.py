"""Blend each tile front to back, take its loss, and walk back for the gradients.

A warp takes a tile. Its lanes lie along the list, a chunk of Gaussians at a time, and it visits only the pixels that
are still open in that chunk. So a Gaussian's sums over pixels never leave its lane. Lane p also keeps pixel p's state.
"""

import triton
import triton.language as tl

from .lanes import (
    add_scaled,
    ballot,
    from_above,
    from_below,
    from_lane,
    from_partner,
    load_four,
    lowest_bit,
    store_four,
    zeros,
)
from .layout import COUNTER, LANES, LONG_LIST, OVERFLOW, PIXELS, RECORD, SLOT, TILE, constant
from .leaves import ALPHA_MAX, ALPHA_MIN, TRANSMITTANCE_MIN, pixel_loss
from .sort import sort_list, sorted_address

HELD = constant(4)  # consecutive Gaussians in a lane
CHUNK = LANES * HELD
MIDDLE = constant((int(TILE) - 1) / 2)  # a tile's own coordinates are measured from here
TRANSPARENT = constant(-100.0)  # as log2(opacity)
FUSE = constant(False)
COOP = constant(False)


@triton.jit
def _load_ids(tile: tl.tuple, begin: tl.tensor) -> tl.tuple:
    """The chunk's Gaussians. Beyond either end of the list, its first Gaussian stands in."""
    ids, count, stand_in = tile[0]
    position = begin + tl.arange(0, LANES) * HELD
    address, left = ids + 2 * sorted_address(position), tl.where(begin < 0, 0, count - position)
    loaded = ()
    for held in tl.static_range(HELD):
        loaded += (tl.load(address + 2 * held * LANES, held < left, stand_in),)
    return loaded


@triton.jit
def _load_splats(tile: tl.tuple, begin: tl.tensor, ids: tl.tuple) -> tl.tuple:
    """For each Gaussian: its shape in the tile's coordinates, its (red, green, blue, depth), and its slot."""
    count, records, column, row = tile[0][1], tile[1], tile[2], tile[3]
    splats = ()
    for held in tl.static_range(HELD):
        record = records + ids[held].to(tl.int64) * RECORD
        u, v, xx, xy = load_four(record)
        yy, log_opacity, origin, width = load_four(record + 4)
        log_opacity = tl.where(begin + tl.arange(0, LANES) * HELD + held < count, log_opacity, TRANSPARENT)
        dx, dy = column * TILE + MIDDLE - u, row * TILE + MIDDLE - v
        slot = origin.to(tl.int32, bitcast=True) + row * width.to(tl.int32, bitcast=True) + column
        splats += (((xx, xy, xx * dx + xy * dy, yy, yy * dy, log_opacity), load_four(record + 8), slot, dx, dy),)
    return splats


@triton.jit
def _alpha(shape: tl.tuple, x: tl.tensor, y: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    xx, xy, p_middle, yy, q_middle, log_opacity = shape
    p, q = xx * x + (xy * y + p_middle), yy * y + q_middle
    alpha = tl.exp2(log_opacity - p * p - q * q)
    return tl.where((alpha >= ALPHA_MIN) & wanted, tl.minimum(alpha, ALPHA_MAX), 0.0)


@triton.jit
def _place(pixel: tl.tensor) -> tl.tuple:
    return (pixel & (TILE - 1)).to(tl.float32) - MIDDLE, (pixel.to(tl.uint32) // TILE).to(tl.float32) - MIDDLE


@triton.jit
def _fold(a: tl.tensor, b: tl.tensor, BIT: tl.constexpr) -> tl.tensor:
    """Sums over pairs of lanes: of `a` where the lane's bit is clear, and of `b` where it is set."""
    upper = (tl.arange(0, LANES) & BIT) != 0
    return tl.where(upper, b, a) + from_partner(tl.where(upper, a, b), BIT)


@triton.jit
def _sum_channels(channels: tl.tuple) -> tl.tensor:
    """Channel c's sum over the warp, in lanes 8c to 8c + 7."""
    total = _fold(_fold(channels[0], channels[2], 16), _fold(channels[1], channels[3], 16), 8)
    for level in tl.static_range(3):
        total += from_partner(total, 1 << level)
    return total


@triton.jit
def _blend_pixel(splats: tl.tuple, pixel: tl.tensor, light: tl.tensor) -> tl.tuple:
    """One pixel through one chunk: the channels that it gains, the light left, and how many Gaussians it passed."""
    lane = tl.arange(0, LANES)
    x, y = _place(pixel)
    alphas = ()
    through = tl.full((LANES,), 1.0, tl.float32)
    for held in tl.static_range(HELD):
        alphas += (_alpha(splats[held][0], x, y, True),)
        through -= alphas[held] * through
    for level in tl.static_range(5):
        through = tl.where(lane >= 1 << level, through * from_below(through, 1 << level), through)
    light = tl.where(lane > 0, light * from_below(through, 1), light)
    channels, left, passed = zeros(4), light, lane * HELD
    for held in tl.static_range(HELD):
        weight = alphas[held] * light
        light -= weight
        kept = light >= TRANSMITTANCE_MIN
        channels = add_scaled(channels, splats[held][1], tl.where(kept, weight, 0.0))
        left, passed = tl.where(kept, light, left), tl.where(kept, passed + 1, passed)
    end = tl.min(tl.where(kept, CHUNK, passed))
    return _sum_channels(channels), from_lane(left, tl.minimum(end.to(tl.uint32) // HELD, LANES - 1).to(tl.int32)), end


@triton.jit
def _forward(tile: tl.tuple, inside: tl.tensor) -> tl.tuple:
    """For each pixel: (red, green, blue, depth), the light left, and the position in the list where it stopped."""
    lane = tl.arange(0, LANES)
    lights, ends = tl.full((LANES,), 1.0, tl.float32), tl.zeros((LANES,), tl.int32)
    early, late = zeros(2)  # the channels of pixels 0 to 7 and 8 to 15, as `_sum_channels` lays them out
    still_open, begin = ballot(inside), tl.zeros((), tl.int32)
    ids = _load_ids(tile, begin)
    while (still_open != 0) & (begin < tile[0][1]):
        splats = _load_splats(tile, begin, ids)
        ids = _load_ids(tile, begin + CHUNK)
        waiting = still_open
        while waiting != 0:
            pixel = lowest_bit(waiting)
            waiting &= waiting - 1
            gained, light, end = _blend_pixel(splats, pixel, from_lane(lights, pixel))
            early, late = tl.where(lane % 8 == pixel, early + gained, early), tl.where(lane % 8 + 8 == pixel, late + gained, late)
            lights, ends = tl.where(lane == pixel, light, lights), tl.where(lane == pixel, begin + end, ends)
        begin += CHUNK
        still_open = ballot(ends == begin)
    channels = ()
    for channel in tl.static_range(4):
        source = 8 * channel + lane % 8
        channels += (tl.where(lane < 8, from_lane(early, source), from_lane(late, source)),)
    return channels, lights, ends


@triton.jit
def _unblend_pixel(splats: tl.tuple, sums: tl.tuple, pixel: tl.tensor, state: tl.tuple, d_channels: tl.tuple) -> tl.tuple:
    """Add one pixel to a chunk's sums, and move its `light` and `behind` from the chunk's back to its front.

    A Gaussian's worth is its channels times their gradients; `behind` is the blended worth of all that lies behind.
    The loss's gradient by a Gaussian's alpha is then light * (worth - behind).
    """
    lane = tl.arange(0, LANES)
    light, behind, passed = state
    x, y = _place(pixel)
    terms = ()
    through, own = tl.full((LANES,), 1.0, tl.float32), tl.zeros((LANES,), tl.float32)
    for held in tl.static_range(HELD - 1, -1, -1):
        alpha = _alpha(splats[held][0], x, y, held < passed - lane * HELD)
        excess = splats[held][1][0] * d_channels[0] - own
        for channel in tl.static_range(1, 4):
            excess += splats[held][1][channel] * d_channels[channel]
        terms = ((alpha, excess, through),) + terms  # noqa: RUF005 - Triton cannot unpack into a tuple
        own, through = own + alpha * excess, through - alpha * through
    for level in tl.static_range(5):
        followed = lane < LANES - (1 << level)
        own = tl.where(followed, own + through * from_above(own, 1 << level), own)
        through = tl.where(followed, through * from_above(through, 1 << level), through)
    light, in_front = light / through, own + through * behind
    behind = tl.where(lane < LANES - 1, from_above(in_front, 1), behind)
    front = (from_lane(light, 0), from_lane(in_front, 0))
    added = ()
    for held in tl.static_range(HELD):
        alpha, excess, through = terms[held]
        weight = alpha * light
        light -= weight
        d_power = tl.where(alpha < ALPHA_MAX, weight * (excess - through * behind), 0.0)
        moments = add_scaled(sums[held][0], (1.0, x, y, x * x, x * y, y * y), d_power)
        added += ((moments, add_scaled(sums[held][1], d_channels, weight)),)
    return added, front


@triton.jit
def _store_sums(splat: tl.tuple, sums: tl.tuple, slots: tl.tensor, marks: tl.tensor) -> None:
    """Move the moments' origin from the tile's middle to the Gaussian's centre, and mark the slot as written."""
    _shape, _channels, slot, dx, dy = splat
    total, x, y, x_x, x_y, y_y = sums[0]
    moved_x, moved_y = x + dx * total, y + dy * total
    x_x, x_y, y_y = x_x + dx * (x + moved_x), x_y + dx * y + dy * moved_x, y_y + dy * (y + moved_y)
    bits = tl.zeros((LANES,), tl.int32)
    for part in tl.static_range(2):
        for index in tl.static_range(len(sums[part])):
            bits |= sums[part][index].to(tl.int32, bitcast=True)
    used = bits != 0
    address = slots + slot.to(tl.int64) * SLOT
    if COOP:
        s = sums[1]
        a = tl.join(tl.join(tl.join(s[0], x_y), tl.join(total, total)), tl.join(tl.join(s[2], total), tl.join(moved_y, total)))
        b = tl.join(tl.join(tl.join(s[1], y_y), tl.join(moved_x, total)), tl.join(tl.join(s[3], total), tl.join(x_x, total)))
        col = tl.arange(0, 16)[None, :]
        tl.store(address[:, None] + col, tl.reshape(tl.join(a, b), (LANES, 16)), used[:, None] & (col < SLOT))
    else:
        store_four(address, sums[1], used)
        store_four(address + 4, (total, moved_x, moved_y, x_x), used)
        store_four(address + 8, (x_y, y_y, x_y, y_y), used)
        if SLOT == 16:
            store_four(address + 12, (x_y, y_y, x_y, y_y), used)
    tl.atomic_or(marks + (slot >> 5), 1 << (slot & 31), used, sem="relaxed")


@triton.jit
def _backward(
    tile: tl.tuple, lights: tl.tensor, ends: tl.tensor, d_channels: tl.tuple, slots: tl.tensor, marks: tl.tensor
) -> None:
    lane = tl.arange(0, LANES)
    behinds = tl.zeros((LANES,), tl.float32)
    begin = (tl.cdiv(tl.max(ends), CHUNK) - 1) * CHUNK
    ids = _load_ids(tile, begin)
    while begin >= 0:
        splats = _load_splats(tile, begin, ids)
        ids = _load_ids(tile, begin - CHUNK)
        sums = ()
        for _ in tl.static_range(HELD):
            sums += ((zeros(6), zeros(4)),)
        waiting = ballot(ends > begin)
        tl.assume(waiting != 0)  # or the compiler puts off some loads until it has checked
        while waiting != 0:
            pixel = lowest_bit(waiting)
            waiting &= waiting - 1
            d_pixel = ()
            for channel in tl.static_range(4):
                d_pixel += (from_lane(d_channels[channel], pixel),)
            state = (from_lane(lights, pixel), from_lane(behinds, pixel), from_lane(ends, pixel) - begin)
            sums, front = _unblend_pixel(splats, sums, pixel, state, d_pixel)
            lights, behinds = tl.where(lane == pixel, front[0], lights), tl.where(lane == pixel, front[1], behinds)
        for held in tl.static_range(HELD):
            _store_sums(splats[held], sums[held], slots, marks)
        begin -= CHUNK


@triton.jit(do_not_specialize=["height", "width", "capacity", "training"])
def blend(
    status: tl.tensor,
    records: tl.tensor,
    keys: tl.tensor,
    starts: tl.tensor,
    counts: tl.tensor,
    order: tl.tensor,
    images: tl.tensor,
    weights: tl.tensor,
    tile_losses: tl.tensor,
    slots: tl.tensor,
    marks: tl.tensor,
    height: int,
    width: int,
    capacity: int,
    training: int,
    AS_FLOATS: tl.constexpr,
) -> None:
    """`images` holds every view's rgb, then depth, then alpha: the targets when training, and else the result."""
    if tl.load(status + OVERFLOW) != 0:
        return
    lane = tl.arange(0, LANES)
    index = tl.load(order + tl.program_id(0))
    tiles_across, tiles_down = tl.cdiv(width, TILE), tl.cdiv(height, TILE)
    view, row, column = index // tiles_across // tiles_down, index // tiles_across % tiles_down, index % tiles_across
    own_records = records + view.to(tl.int64) * capacity * RECORD
    own_keys, count = keys + tl.load(starts + index), tl.load(counts + index * COUNTER)
    if FUSE:
        if count <= LONG_LIST:
            sort_list(own_keys, count, 1, AS_FLOATS)
    ids = own_keys.to(tl.pointer_type(tl.int32))  # every other word
    tile = ((ids, count, tl.load(ids, count > 0, 0)), own_records, column, row)
    x, y = column * TILE + lane % TILE, row * TILE + lane // TILE
    inside = (lane < PIXELS) & (x < width) & (y < height)
    channels, lights, ends = _forward(tile, inside)

    pixel = (view.to(tl.int64) * height + y) * width + x
    pixels = (tl.num_programs(0) // (tiles_across * tiles_down)).to(tl.int64) * height * width
    rgb, depth = images + 3 * pixel, images + 3 * pixels + pixel
    if training:
        true_rgb = (tl.load(rgb, inside, 0.0), tl.load(rgb + 1, inside, 0.0), tl.load(rgb + 2, inside, 0.0))
        both = (tl.load(weights), tl.load(weights + 1))
        loss, d_rgb, d_depth = pixel_loss(channels, channels[3], true_rgb, tl.load(depth, inside, 0.0), both)
        tl.store(tile_losses + index, tl.sum(tl.where(inside, loss, 0.0)))
        _backward(tile, lights, ends, (d_rgb[0], d_rgb[1], d_rgb[2], d_depth), slots, marks)
    else:
        for channel in tl.static_range(3):
            tl.store(rgb + channel, channels[channel], inside)
        tl.store(depth, channels[3], inside)
        tl.store(depth + pixels, 1.0 - lights, inside)
