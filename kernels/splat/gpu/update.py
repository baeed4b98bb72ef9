"""Gather each Gaussian's sums in a fixed order, carry them back through the projection and SH, and apply Adam."""

import triton
import triton.language as tl

from .lanes import add_each, add_scaled, load_each, load_four, lowest_bit, zeros
from .layout import BLOCKS, FIRST_MOMENT, LANES, OVERFLOW, ROWS, SECOND_MOMENT, SH_COEFFICIENTS, SLOT, STEP, constant
from .leaves import adam, colour_backward, logit_backward, project_backward
from .state import block_address, load_camera, load_gaussians

GATHERS = constant(4)  # slots that a lane has in flight
ADAM_ROWS = constant(17)  # rows that a lane has in flight
WORD = constant(32)  # marks in a word


@triton.jit
def _load_marks(marks: tl.tensor, first: tl.tensor, count: tl.tensor) -> tl.tensor:
    """A bit for each written slot among the first 32 of a range."""
    word = marks + (first >> 5)
    low = tl.load(word, count > 0, 0).to(tl.uint32).to(tl.int64)
    window = (tl.load(word + 1, count > 0, 0).to(tl.int64) << WORD | low) >> (first & (WORD - 1))
    wanted = tl.where(count < WORD, (1 << (count & (WORD - 1))) - 1, -1)
    return window.to(tl.int32) & wanted


@triton.jit
def _gather(slots: tl.tensor, marks: tl.tensor, first: tl.tensor, count: tl.tensor) -> tl.tuple:
    """The ten sums over a Gaussian's tiles in one view, and whether it has any."""
    sums, seen = zeros(10), tl.zeros((LANES,), tl.int32)
    for offset in range(0, tl.max(count), WORD):
        written = _load_marks(marks, first + offset, count - offset)
        seen |= written
        while tl.max((written != 0).to(tl.int32)) != 0:
            loaded = ()
            for _ in tl.static_range(GATHERS):
                slot, real = slots + (first + offset + lowest_bit(written)).to(tl.int64) * SLOT, written != 0
                loaded += (load_four(slot, real) + load_four(slot + 4, real) + load_four(slot + 8, real),)
                written &= written - 1
            for turn in tl.static_range(GATHERS):
                sums = add_each(sums, loaded[turn])
    return sums, seen != 0


@triton.jit
def _add_where(totals: tl.tuple, terms: tl.tuple, condition: tl.tensor) -> tl.tuple:
    sums = ()
    for index in tl.static_range(len(totals)):
        sums += (tl.where(condition, totals[index] + terms[index], totals[index]),)
    return sums


@triton.jit
def _adam(block: tl.tensor, gradients: tl.tuple, settings: tl.tensor, corrections: tl.tuple) -> None:
    eps = tl.load(settings + ROWS)
    for begin in tl.static_range(0, ROWS, ADAM_ROWS):
        rows = block + begin * LANES
        values = load_each(rows, ADAM_ROWS, LANES)
        firsts = load_each(rows + FIRST_MOMENT * LANES, ADAM_ROWS, LANES)
        seconds = load_each(rows + SECOND_MOMENT * LANES, ADAM_ROWS, LANES)
        rates = load_each(settings + begin, ADAM_ROWS, 1)
        for row in tl.static_range(ADAM_ROWS):
            gradient = gradients[begin + row]
            value, first, second = adam(values[row], gradient, firsts[row], seconds[row], rates[row], corrections, eps)
            tl.store(rows + row * LANES, value)
            tl.store(rows + (FIRST_MOMENT + row) * LANES, first)
            tl.store(rows + (SECOND_MOMENT + row) * LANES, second)


@triton.jit(do_not_specialize=["views"])
def update(
    state: tl.tensor,
    status: tl.tensor,
    cameras: tl.tensor,
    slot_ranges: tl.tensor,
    slots: tl.tensor,
    marks: tl.tensor,
    settings: tl.tensor,
    corrections: tl.tensor,
    views: int,
) -> None:
    """A warp a block of Gaussians. `settings` holds the rows' learning rates, then eps."""
    if (tl.program_id(0) >= tl.load(status + BLOCKS)) | (tl.load(status + OVERFLOW) != 0):
        return
    block = block_address(state)
    ranges = slot_ranges + tl.program_id(0) * LANES + tl.arange(0, LANES)
    following = tl.load(ranges)
    mean, axes, opacity, sh = load_gaussians(block)
    d_mean, d_log_scales, d_power = zeros(3), zeros(3), tl.zeros((LANES,), tl.float32)
    d_red, d_green, d_blue = zeros(SH_COEFFICIENTS), zeros(SH_COEFFICIENTS), zeros(SH_COEFFICIENTS)
    for view in range(views):
        first, count = following.to(tl.int32), (following >> 32).to(tl.int32)
        following = tl.load(ranges + tl.num_programs(0).to(tl.int64) * (view + 1) * LANES, view + 1 + 0 * count < views, 0)
        sums, seen = _gather(slots, marks, first, count)
        if tl.max(seen.to(tl.int32)) != 0:
            camera = load_camera(cameras, view)
            moments = (sums[5], sums[6], sums[7], sums[8], sums[9])
            by_shape, by_scales = project_backward(mean, axes, camera, moments, sums[3])
            by_colour, d_shade, basis = colour_backward(mean, sh, camera, sums)
            # A culled Gaussian's terms need not be finite.
            d_mean = _add_where(d_mean, add_each(by_shape, by_colour), seen)
            d_log_scales = _add_where(d_log_scales, by_scales, seen)
            d_power += sums[4]
            d_red, d_green = add_scaled(d_red, basis, d_shade[0]), add_scaled(d_green, basis, d_shade[1])
            d_blue = add_scaled(d_blue, basis, d_shade[2])
    gradients = d_mean + d_log_scales + (logit_backward(opacity, d_power),) + d_red + d_green + d_blue
    _adam(block, gradients, settings, load_each(corrections + 2 * tl.load(status + STEP), 2, 1))
