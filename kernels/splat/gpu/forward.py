"""Blend a tile front to back.

A warp's lanes lie along a chunk of Gaussians, and it visits the pixels that are still open. A pixel's words in
PIXEL_AREA are x, y, the light that would pass if the pixel never stopped, and the light that does pass.
"""

import triton
import triton.language as tl

from .chunks import first_cursor, next_chunk
from .lanes import add_scaled, from_below, from_partner, in_any_lane, lowest_bit, times_below, zeros
from .layout import HELD, LANES, PIXELS, TILE, constant
from .leaves import ALPHA_MAX, ALPHA_MIN, TRANSMITTANCE_MIN
from .memory import load_row, store_row
from .shared import CHANNEL_AREA, CHANNEL_STRIDE, PIXEL_AREA
from .splats import load_splat, place, uncapped_alpha

VISITS = constant(2)  # pixels in flight, to hide the latency of their shuffles
BLANK = constant(1 << int(PIXELS))  # the bit of a pixel that no light reaches


@triton.jit
def _fold(a: tl.tensor, b: tl.tensor, BIT: tl.constexpr) -> tl.tensor:
    """Sums over pairs of lanes: of `a` where the lane's bit is clear, and of `b` where it is set."""
    upper = (tl.arange(0, LANES) & BIT) != 0
    return tl.where(upper, b, a) + from_partner(tl.where(upper, a, b), BIT)


@triton.jit
def _alphas(splats: tl.tuple, x: tl.tensor, y: tl.tensor) -> tl.tuple:
    """The alphas of a lane's Gaussians at a pixel, and the share of light that passes through them all."""
    alphas, through = (), tl.full((LANES,), 1.0, tl.float32)
    for held in tl.static_range(HELD):
        alpha = uncapped_alpha(splats[held][0], x, y)
        alphas += (tl.where(alpha >= ALPHA_MIN, tl.minimum(alpha, ALPHA_MAX), 0.0),)
        through -= alphas[held] * through
    return alphas, through


@triton.jit
def _products_before(factors: tl.tuple) -> tl.tuple:
    """For each factor, its product over the lanes before this one."""
    lane = tl.arange(0, LANES)
    for level in tl.static_range(5):
        products = ()
        for visit in tl.static_range(VISITS):
            products += (times_below(factors[visit], 1 << level),)
        factors = products
    products = ()
    for visit in tl.static_range(VISITS):
        products += (tl.where(lane > 0, from_below(factors[visit], 1), 1.0),)
    return products


@triton.jit
def _add_gaussians(
    splats: tl.tuple, alphas: tl.tuple, light: tl.tensor, left: tl.tensor, reached: tl.tuple, bit: tl.tensor
) -> tl.tuple:
    """Take a pixel through a lane's Gaussians, and set its bit in `reached` for each that it adds."""
    channels, marked = zeros(4), ()
    for held in tl.static_range(HELD):
        weight = alphas[held] * light
        light -= weight
        added = (light >= TRANSMITTANCE_MIN) & (alphas[held] > 0.0)
        weight, left = tl.where(added, weight, 0.0), tl.where(added, light, left)
        channels = add_scaled(channels, splats[held][1], weight)
        # As an integer, any weight but 0 exceeds the bit. This spares a predicate register.
        marked += (reached[held] | tl.minimum(weight.to(tl.int32, bitcast=True), bit),)
    least = tl.min(left.to(tl.int32, bitcast=True)) + 0 * tl.arange(0, LANES)  # positive floats order as integers do
    return channels, (light, least), marked


@triton.jit
def _blend_pixels(shared: tl.tensor, splats: tl.tuple, reached: tl.tuple, waiting: tl.tensor) -> tl.tuple:
    """Take the first VISITS waiting pixels through a chunk, side by side. The blank pixel makes up their number."""
    lane = tl.arange(0, LANES)
    visits, throughs = (), ()
    for _ in tl.static_range(VISITS):
        bit = (waiting | BLANK) & -(waiting | BLANK)
        waiting &= ~bit
        words = shared + PIXEL_AREA + 4 * lowest_bit(bit)
        partial_sums = shared + CHANNEL_AREA + CHANNEL_STRIDE * lowest_bit(bit) + lane
        x, y, light, left = load_row(words, 4, tl.float32)
        alphas, through = _alphas(splats, x, y)
        visits += ((bit, words, partial_sums, load_row(partial_sums, 1, tl.float32)[0], alphas, light, left),)
        throughs += (through,)
    shares, halves, lights = _products_before(throughs), (), ()
    for visit in tl.static_range(VISITS):
        bit, _words, _sums, _earlier, alphas, light, left = visits[visit]
        channels, passing, reached = _add_gaussians(splats, alphas, light * shares[visit], left, reached, bit)
        halves += ((_fold(channels[0], channels[2], 16), _fold(channels[1], channels[3], 16)),)
        lights += (passing,)
    gained = ()
    for visit in tl.static_range(VISITS):
        gained += (_fold(halves[visit][0], halves[visit][1], 8),)
    for visit in tl.static_range(VISITS):
        store_row(visits[visit][1] + 2, lights[visit], lane == LANES - 1)
        store_row(visits[visit][2], (visits[visit][3] + gained[visit],))
    return reached, waiting


@triton.jit
def _own_channels(shared: tl.tensor) -> tl.tuple:
    """Lane p's (red, green, blue, depth) for pixel p. `_fold` leaves channel c in words 8c to 8c + 7."""
    partial_sums = shared + CHANNEL_AREA + CHANNEL_STRIDE * (tl.arange(0, LANES) % PIXELS)
    channels = ()
    for channel in tl.static_range(4):
        a, b, c, d = load_row(partial_sums + 8 * channel, 4, tl.float32)
        e, f, g, h = load_row(partial_sums + 8 * channel + 4, 4, tl.float32)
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
        store_row(trail + 2 * position, (gaussians[held].to(tl.int32), reached[held]), reached[held] != 0)
        position += (reached[held] != 0).to(tl.int32)
    return tl.sum(own)


@triton.jit
def _pixels_where(condition: tl.tensor) -> tl.tensor:
    return in_any_lane(tl.where(condition, 1 << tl.arange(0, LANES), 0))


@triton.jit
def forward(
    shared: tl.tensor,
    tile: tl.tuple,
    keys: tl.tensor,
    count: tl.tensor,
    trail: tl.tensor,
    inside: tl.tensor,
    training: tl.tensor,
) -> tl.tuple:
    """In lane p, pixel p's (red, green, blue, depth) and the light that passes; and the length of the trail."""
    lane = tl.arange(0, LANES)
    own_words, full = shared + PIXEL_AREA + 4 * tl.minimum(lane, PIXELS), tl.where(lane < PIXELS, 1.0, 0.0)
    store_row(own_words, place(lane) + (full, full), lane <= PIXELS)
    for pixel in tl.static_range(PIXELS):
        store_row(shared + CHANNEL_AREA + CHANNEL_STRIDE * pixel + lane, zeros(1))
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
                reached, waiting = _blend_pixels(shared, splats, reached, waiting)
            if training:
                length += _extend_trail(trail + 2 * length.to(tl.int64), gaussians, reached)
            tl.debug_barrier()
            is_open = inside & (load_row(own_words + 2, 1, tl.float32)[0] >= TRANSMITTANCE_MIN)
            quadrants = in_any_lane(tl.where(is_open, own_quadrant, 0))
    return _own_channels(shared), load_row(own_words + 3, 1, tl.float32)[0], length
