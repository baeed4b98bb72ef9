"""Blend a tile front to back.

A warp's lanes lie along a chunk of Gaussians, and it visits the pixels that are still open one at a time. A pixel's
words in PIXEL_AREA are x, y, the light that would pass if the pixel never stopped, and the light that does pass.
"""

import triton
import triton.language as tl

from .chunks import first_cursor, next_chunk
from .lanes import add_scaled, from_below, from_partner, in_any_lane, lowest_bit, store_row, zeros
from .layout import HELD, LANES, PIXELS, TILE
from .leaves import ALPHA_MAX, ALPHA_MIN, TRANSMITTANCE_MIN
from .shared import CHANNEL_AREA, CHANNEL_STRIDE, PIXEL_AREA, load_shared, store_shared
from .splats import load_splat, place, uncapped_alpha


@triton.jit
def _fold(a: tl.tensor, b: tl.tensor, BIT: tl.constexpr) -> tl.tensor:
    """Sums over pairs of lanes: of `a` where the lane's bit is clear, and of `b` where it is set."""
    upper = (tl.arange(0, LANES) & BIT) != 0
    return tl.where(upper, b, a) + from_partner(tl.where(upper, a, b), BIT)


@triton.jit
def _blend_pixel(shared: tl.tensor, splats: tl.tuple, reached: tl.tuple, bit: tl.tensor) -> tl.tuple:
    """Take the pixel with this bit through a chunk, and set the bit in `reached` for each Gaussian that it adds."""
    lane, pixel = tl.arange(0, LANES), lowest_bit(bit)
    words, partial_sums = shared + PIXEL_AREA + 4 * pixel, shared + CHANNEL_AREA + CHANNEL_STRIDE * pixel + lane
    x, y, light, left = load_shared(words, 4, tl.float32)
    earlier = load_shared(partial_sums, 1, tl.float32)[0]
    alphas, through = (), tl.full((LANES,), 1.0, tl.float32)
    for held in tl.static_range(HELD):
        alpha = uncapped_alpha(splats[held][0], x, y)
        alphas += (tl.where(alpha >= ALPHA_MIN, tl.minimum(alpha, ALPHA_MAX), 0.0),)
        through -= alphas[held] * through
    for level in tl.static_range(5):
        through = tl.where(lane >= 1 << level, through * from_below(through, 1 << level), through)
    light = tl.where(lane > 0, light * from_below(through, 1), light)
    channels, marked = zeros(4), ()
    for held in tl.static_range(HELD):
        weight = alphas[held] * light
        light -= weight
        added = (light >= TRANSMITTANCE_MIN) & (alphas[held] > 0.0)
        channels = add_scaled(channels, splats[held][1], tl.where(added, weight, 0.0))
        left = tl.where(added, light, left)
        marked += (tl.where(added, reached[held] | bit, reached[held]),)
    least = tl.min(left.to(tl.int32, bitcast=True)) + 0 * lane  # positive floats order as integers do
    gained = _fold(_fold(channels[0], channels[2], 16), _fold(channels[1], channels[3], 16), 8)
    store_shared(words + 2, (light, least), lane == LANES - 1)
    store_shared(partial_sums, (earlier + gained,))
    return marked


@triton.jit
def _own_channels(shared: tl.tensor) -> tl.tuple:
    """Lane p's (red, green, blue, depth) for pixel p. `_fold` leaves channel c in words 8c to 8c + 7."""
    partial_sums = shared + CHANNEL_AREA + CHANNEL_STRIDE * (tl.arange(0, LANES) % PIXELS)
    channels = ()
    for channel in tl.static_range(4):
        a, b, c, d = load_shared(partial_sums + 8 * channel, 4, tl.float32)
        e, f, g, h = load_shared(partial_sums + 8 * channel + 4, 4, tl.float32)
        channels += (((a + b) + (c + d)) + ((e + f) + (g + h)),)
    return channels


@triton.jit
def _extend_trail(trail: tl.tensor, gaussians: tl.tuple, reached: tl.tuple) -> tl.tensor:
    """Write (Gaussian, its pixels' bits) for those that reached a pixel, in order, and count them."""
    own = tl.zeros((LANES,), tl.int32)
    for held in tl.static_range(HELD):
        own += (reached[held] != 0).to(tl.int32)
    position = tl.cumsum(own, 0) - own
    for held in tl.static_range(HELD):
        store_row(trail + 2 * position, (gaussians[held].to(tl.int32), reached[held]), reached[held] != 0, 1)
        position += (reached[held] != 0).to(tl.int32)
    return tl.sum(own)


@triton.jit
def _pixels_where(condition: tl.tensor) -> tl.tensor:
    return in_any_lane(tl.where(condition, 1 << tl.arange(0, LANES), 0))


@triton.jit
def forward(
    shared: tl.tensor, tile: tl.tuple, keys: tl.tensor, count: tl.tensor, trail: tl.tensor, inside: tl.tensor
) -> tl.tuple:
    """In lane p, pixel p's (red, green, blue, depth) and the light that passes; and the length of the trail."""
    lane = tl.arange(0, LANES)
    own_words, full = shared + PIXEL_AREA + 4 * (lane % PIXELS), tl.full((LANES,), 1.0, tl.float32)
    store_shared(own_words, place(lane) + (full, full), lane < PIXELS)
    for pixel in tl.static_range(PIXELS):
        store_shared(shared + CHANNEL_AREA + CHANNEL_STRIDE * pixel + lane, zeros(1))
    own_quadrant = 1 << (lane % TILE // 2 + lane % PIXELS // (2 * TILE) * 2)
    is_open, cursor, length = inside, first_cursor(count), tl.zeros((), tl.int32)
    quadrants = in_any_lane(tl.where(is_open, own_quadrant, 0))
    while quadrants != 0:
        gaussians, taken, touched, cursor = next_chunk(shared, keys, count, cursor, quadrants)
        quadrants = tl.zeros((), tl.int32)
        if taken > 0:
            splats, reached = (), zeros(HELD, tl.int32)
            for held in tl.static_range(HELD):
                splats += (load_splat(tile, gaussians[held], held < taken - lane * HELD),)
            waiting = _pixels_where(is_open & (own_quadrant & touched != 0))
            tl.assume(waiting != 0)  # or the compiler puts off some loads until it has checked
            while waiting != 0:
                reached = _blend_pixel(shared, splats, reached, waiting & -waiting)
                waiting &= waiting - 1
            length += _extend_trail(trail + 2 * length.to(tl.int64), gaussians, reached)
            tl.debug_barrier()
            is_open = inside & (load_shared(own_words + 2, 1, tl.float32)[0] >= TRANSMITTANCE_MIN)
            quadrants = in_any_lane(tl.where(is_open, own_quadrant, 0))
    return _own_channels(shared), load_shared(own_words + 3, 1, tl.float32)[0], length
