"""A projected Gaussian's record, and its alpha at a tile's pixels."""

import math

import triton
import triton.language as tl

from .layout import LANES, RECORD, TILE, constant
from .leaves import reach
from .memory import load_row

HALF_LOG2_E = constant(math.log2(math.e) / 2)
MIDDLE = constant((int(TILE) - 1) / 2)  # a tile's own coordinates are measured from here
TRANSPARENT = constant(-100.0)  # as log2(opacity)


@triton.jit
def _store_together(address: tl.tensor, record: tl.tuple) -> None:
    """As one block, which Triton deals out so that the lanes write whole sectors."""
    parts = record + record[:4]
    for level in tl.static_range(3, -1, -1):
        joined = ()
        for index in tl.static_range(1 << level):
            joined += (tl.join(parts[index], parts[index + (1 << level)]),)
        parts = joined
    column = tl.arange(0, 16)[None, :]
    tl.store(address[:, None] + column, tl.reshape(parts[0], (LANES, 16)), column < RECORD)


@triton.jit
def store_record(address: tl.tensor, splat: tl.tuple, rgb: tl.tuple, slots: tl.tuple) -> None:
    """log2(alpha) = log2(opacity) - (xx dx + xy dy)^2 - (yy dy)^2: the conic as a sum of squares.

    The slot for the tile at (row, column) is slots[0] + row * slots[1] + column.
    """
    u, v, z, conic, half_height, opacity = splat
    xx = tl.sqrt(HALF_LOG2_E * conic[0])
    xy, yy = HALF_LOG2_E * conic[1] / xx, tl.sqrt(HALF_LOG2_E * reach(opacity)) / half_height
    origin, width = slots[0].to(tl.float32, bitcast=True), slots[1].to(tl.float32, bitcast=True)
    _store_together(address, (u, v, xx, xy, yy, tl.log2(opacity), origin, width) + rgb + (z,))


@triton.jit
def load_splat(tile: tl.tuple, gaussian: tl.tensor, real: tl.tensor) -> tl.tuple:
    """Its shape in the tile's coordinates; its (red, green, blue, depth); the tile's offset from it; its slot."""
    records, column, row = tile
    record = records + gaussian.to(tl.int64) * RECORD
    u, v, xx, xy = load_row(record, 4, tl.float32)
    yy, log_opacity, origin, width = load_row(record + 4, 4, tl.float32)
    dx, dy = column * TILE + MIDDLE - u, row * TILE + MIDDLE - v
    shape = xx, xy, xx * dx + xy * dy, yy, yy * dy, tl.where(real, log_opacity, TRANSPARENT)
    slot = origin.to(tl.int32, bitcast=True) + row * width.to(tl.int32, bitcast=True) + column
    return shape, load_row(record + 8, 4, tl.float32), dx, dy, slot


@triton.jit
def uncapped_alpha(shape: tl.tuple, x: tl.tensor, y: tl.tensor) -> tl.tensor:
    xx, xy, p_middle, yy, q_middle, log_opacity = shape
    p, q = xx * x + (xy * y + p_middle), yy * y + q_middle
    return tl.exp2(log_opacity - p * p - q * q)


@triton.jit
def place(pixel: tl.tensor) -> tl.tuple:
    """A pixel's x and y in its tile's coordinates."""
    return (pixel % TILE).to(tl.float32) - MIDDLE, (pixel // TILE).to(tl.float32) - MIDDLE
