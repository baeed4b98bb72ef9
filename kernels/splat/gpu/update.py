"""Gather a block's sums in a fixed order, carry them back through the projection and SH, and apply Adam."""

import triton
import triton.language as tl

from .lanes import add_each, add_scaled, any_lane, from_below, load_each, load_row, lowest_bit, prefetch, zeros
from .layout import (
    CORRECTIONS,
    EPS,
    FIRST_MOMENT,
    LANES,
    ROWS,
    SECOND_MOMENT,
    SH_COEFFICIENTS,
    SLOT,
    SLOT_TAIL,
    STATE_ROWS,
    WORD,
    constant,
)
from .leaves import adam, colour_backward, logit_backward, project_backward
from .state import load_camera, load_gaussians

GATHERS = constant(4)  # slots that a lane has in flight
ADAM_ROWS = constant(17)  # rows that a lane has in flight


@triton.jit
def _load_range(slot_bases: tl.tensor, slot_ends: tl.tensor, view: tl.tensor, views: tl.tensor) -> tl.tuple:
    """The block's first slot in a view, or -1 if it has none; and where each lane's slots end, counted from there."""
    lane = tl.arange(0, LANES)
    entry = tl.program_id(0).to(tl.int64) * views + tl.minimum(view, views - 1)
    return tl.load(slot_bases + entry), tl.load(slot_ends + entry * LANES + lane)


@triton.jit
def _load_marks(marks: tl.tensor, first: tl.tensor, count: tl.tensor) -> tl.tensor:
    """A bit for each written slot among the first WORD of a range."""
    word = marks + first.to(tl.uint32) // WORD
    low = tl.load(word, count > 0, 0).to(tl.uint32, bitcast=True).to(tl.int64)
    window = (tl.load(word + 1, count > 0, 0).to(tl.int64) << WORD | low) >> (first & (WORD - 1))
    return window.to(tl.int32) & tl.where(count < WORD, (1 << (count & (WORD - 1))) - 1, -1)


@triton.jit
def _gather(sources: tl.tuple, base: tl.tensor, ends: tl.tensor) -> tl.tuple:
    """The ten sums over each Gaussian's tiles in one view, and whether it has any. Clears the marks."""
    slots, slot_tails, marks = sources
    lane = tl.arange(0, LANES)
    begins = tl.where(lane > 0, from_below(ends, 1), 0)
    sums, seen = zeros(10), tl.zeros((LANES,), tl.int32)
    for offset in range(0, tl.max(ends - begins), WORD):
        written = _load_marks(marks, base + begins + offset, ends - begins - offset)
        seen |= written
        while any_lane(written != 0):
            loaded = ()
            for _ in tl.static_range(GATHERS):
                slot, real = (base + begins + offset + lowest_bit(written)).to(tl.int64), written != 0
                head = load_row(slots + slot * SLOT, 4, real) + load_row(slots + slot * SLOT + 4, 4, real)
                loaded += (head + load_row(slot_tails + slot * SLOT_TAIL, 2, real),)
                written &= written - 1
            for turn in tl.static_range(GATHERS):
                sums = add_each(sums, loaded[turn])
    words = tl.cdiv(tl.max(ends), WORD)
    for cleared in range(0, words, LANES):
        tl.store(marks + base // WORD + cleared + lane, 0, cleared + lane < words)
    return sums, seen != 0


@triton.jit
def _add_where(totals: tl.tuple, terms: tl.tuple, condition: tl.tensor) -> tl.tuple:
    sums = ()
    for index in tl.static_range(len(totals)):
        sums += (tl.where(condition, totals[index] + terms[index], totals[index]),)
    return sums


@triton.jit
def _gradients(block: tl.tensor, cameras: tl.tensor, ranges: tl.tuple, sources: tl.tuple, views: tl.tensor) -> tl.tuple:
    following = _load_range(ranges[0], ranges[1], 0, views)
    mean, axes, opacity, sh = load_gaussians(block)
    d_mean, d_log_scales, d_power = zeros(3), zeros(3), tl.zeros((LANES,), tl.float32)
    d_red, d_green, d_blue = zeros(SH_COEFFICIENTS), zeros(SH_COEFFICIENTS), zeros(SH_COEFFICIENTS)
    for view in range(views):
        base, ends = following
        following = _load_range(ranges[0], ranges[1], view + 1, views)
        if base >= 0:
            sums, seen = _gather(sources, base, ends)
            if any_lane(seen):
                camera = load_camera(cameras, view)
                by_shape, by_scales = project_backward(mean, axes, camera, sums[5:], sums[3])
                by_colour, d_shade, basis = colour_backward(mean, sh, camera, sums)
                # A culled Gaussian's terms need not be finite.
                d_mean = _add_where(d_mean, add_each(by_shape, by_colour), seen)
                d_log_scales = _add_where(d_log_scales, by_scales, seen)
                d_power += sums[4]
                d_red, d_green = add_scaled(d_red, basis, d_shade[0]), add_scaled(d_green, basis, d_shade[1])
                d_blue = add_scaled(d_blue, basis, d_shade[2])
    return d_mean + d_log_scales + (logit_backward(opacity, d_power),) + d_red + d_green + d_blue


@triton.jit
def _adam(block: tl.tensor, gradients: tl.tuple, settings: tl.tensor, step: tl.tensor) -> None:
    eps, corrections = tl.load(settings + EPS), load_each(settings + CORRECTIONS + 2 * (step - 1), 2, 1)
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


@triton.jit
def update(
    block: tl.tensor,
    cameras: tl.tensor,
    ranges: tl.tuple,
    sources: tl.tuple,
    settings: tl.tensor,
    views: tl.tensor,
    step: tl.tensor,
) -> None:
    lane = tl.arange(0, LANES)
    prefetch(ranges[1] + (tl.program_id(0).to(tl.int64) * views + tl.minimum(lane, views - 1)) * LANES)
    for row in tl.static_range(FIRST_MOMENT, STATE_ROWS, LANES):
        prefetch(block - lane + tl.minimum(row + lane, STATE_ROWS - 1) * LANES)
    _adam(block, _gradients(block, cameras, ranges, sources, views), settings, step)
