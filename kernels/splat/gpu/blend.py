"""Draw a tile and, in training, take its loss and gradients. One warp does all of it."""

import triton
import triton.language as tl

from .backward import backward
from .forward import forward
from .layout import KEYS_NEEDED, LANES, LOSS_WEIGHTS, OVERFLOW, PIXELS, RECORD, TILE
from .leaves import pixel_loss
from .plan import list_extent
from .shared import allocate


@triton.jit(do_not_specialize=["views", "height", "width", "capacity", "training"])
def blend(
    status: tl.tensor,
    records: tl.tensor,
    keys: tl.tensor,
    trails: tl.tensor,
    lists: tl.tensor,
    order: tl.tensor,
    images: tl.tensor,
    settings: tl.tensor,
    tile_losses: tl.tensor,
    slots: tl.tensor,
    marks: tl.tensor,
    shared_stand_in: tl.tensor,
    views: int,
    height: int,
    width: int,
    capacity: int,
    training: int,
) -> None:
    """`images` holds every view's rgb, then depth, then alpha: the targets when training, and else the result."""
    index = tl.program_id(0)
    if training:
        if index == 0:
            tl.store(status + KEYS_NEEDED, 0)  # `plan` comes next, and counts them afresh
        index = tl.load(order + index)
    if tl.load(status + OVERFLOW) != 0:
        return
    lane, shared = tl.arange(0, LANES), allocate(shared_stand_in)
    tiles_across, tiles_down = tl.cdiv(width, TILE), tl.cdiv(height, TILE)
    view, row, column = index // tiles_across // tiles_down, index // tiles_across % tiles_down, index % tiles_across
    tile = records + view.to(tl.int64) * capacity * RECORD, column, row
    start, count = list_extent(lists, index)
    trail = trails + tl.multiple_of(2 * start, 8)
    x, y = column * TILE + lane % TILE, row * TILE + lane // TILE
    inside = (lane < PIXELS) & (x < width) & (y < height)
    channels, light, length = forward(shared, tile, keys + start, count, trail, inside, training)

    pixel, pixels = (view.to(tl.int64) * height + y) * width + x, tl.cast(views, tl.int64) * height * width
    rgb, depth = images + 3 * pixel, images + 3 * pixels + pixel
    if training:
        true_rgb = tl.load(rgb, inside, 0.0), tl.load(rgb + 1, inside, 0.0), tl.load(rgb + 2, inside, 0.0)
        weights = tl.load(settings + LOSS_WEIGHTS), tl.load(settings + LOSS_WEIGHTS + 1)
        loss, d_rgb, d_depth = pixel_loss(channels, channels[3], true_rgb, tl.load(depth, inside, 0.0), weights)
        tl.store(tile_losses + index, tl.sum(tl.where(inside, loss, 0.0)))
        backward(shared, tile, trail, length, d_rgb + (d_depth,), slots, marks)
    else:
        for channel in tl.static_range(3):
            tl.store(rgb + channel, channels[channel], inside)
        tl.store(depth, channels[3], inside)
        tl.store(depth + pixels, 1.0 - light, inside)
