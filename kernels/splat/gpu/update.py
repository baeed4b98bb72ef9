"""Gather a block's sums in a fixed order, carry them back through the projection and SH, and apply Adam."""

import triton
import triton.language as tl

from .lanes import add_each, add_scaled, any_lane, from_below, from_lane, lowest_bit, zeros
from .layout import CORRECTIONS, EPS, LANES, LOSS_WEIGHTS, MOMENTS, ROWS, SH_COEFFICIENTS, SLOT, WORD, constant
from .leaves import adam, colour_backward, logit_backward, project_backward
from .memory import load_floats, load_row, prefetch, store_row
from .sort import join_key
from .state import load_camera

GATHERS = constant(3)  # slots that a lane has in flight
PREFETCHES = constant(6)  # and that it asks for a view ahead


@triton.jit
def _load_range(ranges: tl.tuple, view: tl.tensor, views: tl.tensor) -> tl.tuple:
    """The block's first slot in a view, or -1 if it has none; and where each lane's slots end, counted from there."""
    slot_bases, slot_ends = ranges
    entry = tl.program_id(0).to(tl.int64) * views + tl.minimum(view, views - 1)
    return tl.load(slot_bases + entry, view < views, -1), tl.load(slot_ends + entry * LANES + tl.arange(0, LANES))


@triton.jit
def _own_slots(base: tl.tensor, ends: tl.tensor) -> tl.tuple:
    """Each lane's first slot, and how many it has."""
    begins = tl.where(tl.arange(0, LANES) > 0, from_below(ends, 1), 0)
    return base + begins, tl.where(base >= 0, ends - begins, 0)


@triton.jit
def _load_marks(marks: tl.tensor, first: tl.tensor, count: tl.tensor) -> tl.tuple:
    """The two words that hold the marks of a range's first WORD slots."""
    word = marks + first.to(tl.uint32) // WORD
    return load_row(word, 1, tl.int32, count > 0) + load_row(word + 1, 1, tl.int32, count > 0)


@triton.jit
def _written(words: tl.tuple, first: tl.tensor, count: tl.tensor) -> tl.tensor:
    """A bit for each written slot among the first WORD of a range."""
    window = join_key(words[0], words[1]) >> (first & (WORD - 1))
    return window.to(tl.int32) & tl.where(count < WORD, (1 << (count & (WORD - 1))) - 1, -1)


@triton.jit
def _first_slot(slots: tl.tensor, first: tl.tensor, written: tl.tensor) -> tl.tensor:
    return slots + (first + lowest_bit(written)).to(tl.int64) * SLOT


@triton.jit
def _prefetch_slots(slots: tl.tensor, first: tl.tensor, written: tl.tensor) -> None:
    for _ in tl.static_range(PREFETCHES):
        prefetch(_first_slot(slots, first, written), written != 0)
        written &= written - 1


@triton.jit
def _gather(slots: tl.tensor, marks: tl.tensor, first: tl.tensor, count: tl.tensor, written: tl.tensor) -> tl.tuple:
    """The ten sums over each Gaussian's tiles in one view, and whether it has any."""
    sums, seen = zeros(10), tl.zeros((LANES,), tl.int32)
    for _ in range(0, tl.max(count), WORD):
        seen |= written
        words = _load_marks(marks, first + WORD, count - WORD)
        while any_lane(written != 0):
            loaded = ()
            for _turn in tl.static_range(GATHERS):
                slot, real = _first_slot(slots, first, written), written != 0
                head = load_row(slot, 4, tl.float32, real) + load_row(slot + 4, 4, tl.float32, real)
                loaded += (head + load_row(slot + 8, 2, tl.float32, real),)
                written &= written - 1
            for turn in tl.static_range(GATHERS):
                sums = add_each(sums, loaded[turn])
        first, count = first + WORD, count - WORD
        written = _written(words, first, count)
    return sums, seen != 0


@triton.jit
def _clear_marks(marks: tl.tensor, first: tl.tensor, count: tl.tensor) -> None:
    word, end = from_lane(first, 0) // WORD + tl.arange(0, LANES), from_lane(first + count, LANES - 1)
    while any_lane(word * WORD < end):
        tl.store(marks + word, 0, word * WORD < end)
        word += LANES


@triton.jit
def _add_where(totals: tl.tuple, terms: tl.tuple, condition: tl.tensor) -> tl.tuple:
    sums = ()
    for index in tl.static_range(len(totals)):
        sums += (tl.where(condition, totals[index] + terms[index], totals[index]),)
    return sums


@triton.jit
def gather_gradients(
    gaussians: tl.tuple, cameras: tl.tensor, ranges: tl.tuple, sources: tl.tuple, views: tl.tensor
) -> tl.tuple:
    """One for each row of the parameters. To hide their latency, slots and marks are read one view ahead."""
    mean, axes, opacity, sh = gaussians
    d_mean, d_log_scales, d_power = zeros(3), zeros(3), tl.zeros((LANES,), tl.float32)
    d_red, d_green, d_blue = zeros(SH_COEFFICIENTS), zeros(SH_COEFFICIENTS), zeros(SH_COEFFICIENTS)
    slots, marks = sources
    lane = tl.arange(0, LANES)
    prefetch(ranges[1] + (tl.program_id(0).to(tl.int64) * views + lane) * LANES, lane < views)
    first, count = _own_slots(*_load_range(ranges, 0, views))
    next_range = _load_range(ranges, 1, views)
    written = _written(_load_marks(marks, first, count), first, count)
    for view in range(views):
        next_first, next_count = _own_slots(*next_range)
        words, next_range = _load_marks(marks, next_first, next_count), _load_range(ranges, view + 2, views)
        sums, seen = _gather(slots, marks, first, count, written)
        written = _written(words, next_first, next_count)
        _prefetch_slots(slots, next_first, written)
        if any_lane(seen):
            _clear_marks(marks, first, count)
            camera = load_camera(cameras, view)
            by_shape, by_scales = project_backward(mean, axes, camera, sums[5:], sums[3])
            by_colour, d_shade, basis = colour_backward(mean, sh, camera, sums)
            # A culled Gaussian's terms need not be finite.
            d_mean = _add_where(d_mean, add_each(by_shape, by_colour), seen)
            d_log_scales = _add_where(d_log_scales, by_scales, seen)
            d_power += sums[4]
            d_red, d_green = add_scaled(d_red, basis, d_shade[0]), add_scaled(d_green, basis, d_shade[1])
            d_blue = add_scaled(d_blue, basis, d_shade[2])
        first, count = next_first, next_count
    return d_mean + d_log_scales + (logit_backward(opacity, d_power),) + d_red + d_green + d_blue


@triton.jit
def descend(
    block: tl.tensor, parameters: tl.tuple, gradients: tl.tuple, settings: tl.tensor, step: tl.tensor
) -> tl.tuple:
    """Make Adam's update number `step`, and give the new parameters."""
    lane = tl.arange(0, LANES)
    own_moments = block + MOMENTS * LANES + 4 * lane
    rates = load_floats(settings, LOSS_WEIGHTS + 1, 4, 4)  # and eps, and one more to fill a row
    eps, corrections = rates[EPS], load_floats(settings + CORRECTIONS + 2 * (step - 1), 2, 1, 1)
    moments, moved = load_floats(own_moments, 2 * ROWS, 4, 4 * LANES), ()
    for row in tl.static_range(0, ROWS, 2):
        kept = ()
        for own in tl.static_range(row, row + 2):
            value, first, second = adam(
                parameters[own], gradients[own], moments[2 * own], moments[2 * own + 1], rates[own], corrections, eps
            )
            store_row(block + own * LANES + lane, (value,))
            moved, kept = moved + (value,), kept + (first, second)
        store_row(own_moments + 2 * row * LANES, kept)
    return moved
