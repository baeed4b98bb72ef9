"""The compiled stages. Lanes hold a chunk of 16 Gaussians, or the 16 pixels of a 4 x 4 tile.

chunks   (chunks, CHUNK_ROWS, LANES): the parameters, then the rotations
records  (Gaussians, FIELDS): u, v, z, the conic, opacity and colour in one view
sums     (Gaussians, FIELDS): over a view's pixels, the five moments, and the gradients of power, colour and depth
grid     (tiles, 3, LANES): each pixel's column, its row, and 1 if it lies in the image
images   (tiles, CHANNELS, LANES): red, green, blue, depth and alpha; a target has no alpha
"""

import hashlib
import operator
from collections.abc import Callable
from functools import reduce
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numba import njit, uintp
from numpy.typing import NDArray

from .. import gaussians, maths
from ..backend import CAMERA_COLUMNS, Floats
from ..gaussians import LOG_SCALE, LOGIT, MEAN, ROWS, SH, SH_COEFFICIENTS
from . import lanes
from .lanes import LANES, Memory, Value, Variable, loop, maximum, minimum, traced, when, where

Integers = NDArray[np.int32]
Offsets = NDArray[np.int64]

TILE = 4
CHUNK_ROWS = ROWS + 4
FIELDS = 10
CHANNELS = 5
ID_BITS = 32
LOOK_AHEAD = 12  # how far down a list its Gaussians are fetched into the cache; the lists end in as many spare slots

leaves = maths.rebuild(
    lambda leaf: leaf,
    {name: getattr(lanes, name) for name in ("exp", "log", "maximum", "minimum", "sqrt", "where")},
    float,
)
_SOURCES = b"".join(Path(str(module.__file__)).read_bytes() for module in (gaussians, lanes, maths))


def _compiled(function: Callable[..., Any]) -> Any:
    # Numba's disk cache watches only this file, so the name that it files a function under carries the others.
    function.__qualname__ += "_" + hashlib.sha256(_SOURCES + bytes([CAMERA_COLUMNS])).hexdigest()[:16]
    return njit(cache=True, nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)


def _rows(memory: Memory, first: int, count: int) -> list[Value]:
    return [memory.load(row) for row in range(first, first + count)]


def _shape(chunk: Memory) -> tuple[list[Value], Any, Value]:
    """The means, scaled axes and opacities."""
    axes = leaves.scaled_axes(_rows(chunk, LOG_SCALE, 3), _rows(chunk, ROWS, 4))
    return _rows(chunk, MEAN, 3), axes, leaves.sigmoid(chunk.load(LOGIT))


def _harmonics(chunk: Memory) -> list[list[Value]]:
    return [_rows(chunk, first, SH_COEFFICIENTS) for first in range(SH, ROWS, SH_COEFFICIENTS)]


def _camera(row: Memory) -> Any:
    return leaves.unpack_camera([row[column] for column in range(CAMERA_COLUMNS)])


@traced
def _project_chunk(chunks: Memory, index: Value, row: Memory, size: Memory, records: Memory, bounds: Memory) -> Value:
    """Whether any Gaussian reaches the image. If so, `bounds` gets z (0 for those that do not) and the box."""
    chunk, camera = chunks + index * (CHUNK_ROWS * LANES), _camera(row)
    for row_ahead in range(CHUNK_ROWS):
        (chunk + (CHUNK_ROWS + row_ahead) * LANES).prefetch()
    mean, axes, opacity = _shape(chunk)
    visible, u, v, z, conic, half_width, half_height = leaves.project(mean, axes, opacity, camera)
    top, bottom = maximum(lanes.ceil(v - half_height), 0), minimum(lanes.floor(v + half_height), size[0] - 1)
    left, right = maximum(lanes.ceil(u - half_width), 0), minimum(lanes.floor(u + half_width), size[1] - 1)
    seen: Value = visible & (left <= right) & (top <= bottom)
    with when(seen.any()):
        bounds.store(0, where(seen, z, 0))  # positive floats sort as their bits do
        for field, pixel in enumerate([top, left, bottom + TILE, right + TILE], start=1):
            bounds.store(field, lanes.truncate(where(seen, pixel, 0) / TILE))
        fields = [u, v, z, *conic, opacity, *leaves.colour(mean, _harmonics(chunk), camera)]
        for lane, record in enumerate(lanes.transpose(fields)):
            records.store(index * LANES + lane, record, FIELDS)
    return seen.any()


@_compiled
def project(
    chunks: Floats, camera: Floats, size: Floats, records: Floats, keys: Offsets, boxes: Integers, corners: Integers
) -> int:
    """Count the Gaussians that reach the image, and give each a sort key, a record and a box of tiles.

    Summing `corners` along both axes then gives the number of boxes over each tile.
    """
    bounds = np.empty((5, LANES), np.uint32)
    count = 0
    for chunk in range(len(chunks)):
        if _project_chunk(chunks, chunk, camera, size, records, bounds):
            for lane in range(LANES):
                if bounds[0, lane] > 0:
                    gaussian = uintp(chunk * LANES + lane)
                    top, left, bottom, right = bounds[1, lane], bounds[2, lane], bounds[3, lane], bounds[4, lane]
                    boxes[gaussian, 0], boxes[gaussian, 1] = top, left
                    boxes[gaussian, 2], boxes[gaussian, 3] = bottom, right
                    corners[top, left] += 1
                    corners[top, right] -= 1
                    corners[bottom, left] -= 1
                    corners[bottom, right] += 1
                    keys[uintp(count)] = (bounds[0, lane] << ID_BITS) + gaussian
                    count += 1
    return count


@traced
def _prefetch(table: Memory, index: Value) -> None:
    (table + index).prefetch()


@_compiled
def distribute(keys: Offsets, boxes: Integers, cursors: Offsets, pairs: Integers) -> None:
    """In the order of the keys, append each Gaussian to the list of every tile in its box."""
    for rank in range(len(keys)):
        _prefetch(boxes, 4 * np.uint32(keys[uintp(min(rank + LOOK_AHEAD, len(keys) - 1))]))
        gaussian = np.uint32(keys[rank])
        columns = range(boxes[gaussian, 1], boxes[gaussian, 3])
        for row in range(boxes[gaussian, 0], boxes[gaussian, 2]):
            for column in columns:
                cursor = cursors[uintp(row), uintp(column)]
                cursors[uintp(row), uintp(column)] = cursor + 1
                pairs[uintp(cursor)] = gaussian


def _record(records: Memory, gaussian: Value) -> list[Value]:
    return [(records + gaussian * FIELDS)[field] for field in range(FIELDS)]


@traced
def _blend_tile(
    records: Memory, members: Memory, count: Value, pixels: Memory, image: Memory, trail: Memory, sums: Memory
) -> Value:
    """Blend front to back. The members that contribute move to the front, with their weights and alphas in `trail`."""
    columns, rows, inside = _rows(pixels, 0, 3)
    transmittance, kept = Variable(inside), Variable(count.like(0))  # a finished pixel has transmittance 0
    channels = [Variable(inside.like(0.0)) for _ in range(CHANNELS)]
    for position in loop(count, going=lambda: (transmittance.get() > 0).any()):
        gaussian = members[position]
        for table, field in product((records, sums), (0, FIELDS - 1)):
            (table + members[position + LOOK_AHEAD] * FIELDS + field).prefetch()
        u, v, z, a, b, c, opacity, *colour = _record(records, gaussian)
        alpha = minimum(opacity * lanes.exp(leaves.power((a, b, c), columns - u, rows - v)), maths.ALPHA_MAX)
        alpha = where(alpha >= maths.ALPHA_MIN, alpha, 0)
        after = transmittance.get() * (1 - alpha)
        alpha = where(after >= maths.TRANSMITTANCE_MIN, alpha, 0)
        weight = alpha * transmittance.get()
        transmittance.set(where(after >= maths.TRANSMITTANCE_MIN, after, 0))
        for channel, value in zip(channels, [*colour, z, z.like(1.0)], strict=True):
            channel.set(channel.get() + weight * value)
        members[kept.get()] = gaussian
        trail.store(2 * kept.get(), weight)
        trail.store(2 * kept.get() + 1, alpha)
        kept.set(kept.get() + (alpha > 0).any())
    for row, channel in enumerate(channels):
        image.store(row, channel.get())
    return kept.get()


@traced
def _unblend_tile(
    records: Memory,
    members: Memory,
    count: Value,
    pixels: Memory,
    image: Memory,
    trail: Memory,
    target: Memory,
    weights: Memory,
    sums: Memory,
) -> None:
    """Add the tile's gradients to `sums`, back to front. Each pixel's loss replaces its alpha in `image`."""
    columns, rows, inside = _rows(pixels, 0, 3)
    loss, d_rgb, d_depth = leaves.pixel_loss(
        _rows(image, 0, 3), image.load(3), _rows(target, 0, 3), target.load(3), (weights[0], weights[1])
    )
    image.store(CHANNELS - 1, loss)
    behind = Variable(inside.like(0.0))
    for step in loop(count):
        position = count - 1 - step
        gaussian, weight, alpha = members[position], trail.load(2 * position), trail.load(2 * position + 1)
        u, v, z, _a, _b, _c, _opacity, *colour = _record(records, gaussian)
        own = weight * (d_depth * z + leaves.dot(d_rgb, colour))
        d_power = where(alpha < maths.ALPHA_MAX, own - behind.get() * (alpha / (1 - alpha)), 0)
        behind.set(behind.get() + own)
        dx, dy = columns - u, rows - v
        x, y = d_power * dx, d_power * dy
        terms = [x, y, x * dx, x * dy, y * dy, d_power, *(weight * d for d in (*d_rgb, d_depth))]
        sums.store(gaussian, sums.load(gaussian, FIELDS) + lanes.totals(terms), FIELDS)


@_compiled
def blend(
    records: Floats,
    pairs: Integers,
    starts: Offsets,
    grid: Floats,
    images: Floats,
    trail: Floats,
    target: Floats,
    weights: Floats,
    sums: Floats,
) -> None:
    """Render one view. Given a target, go backward through each tile at once, while it is still in the cache."""
    for tile in range(len(grid)):
        members = pairs[starts[tile] :]
        kept = _blend_tile(records, members, starts[tile + 1] - starts[tile], grid[tile], images[tile], trail, sums)
        if len(target):
            _unblend_tile(records, members, kept, grid[tile], images[tile], trail, target[tile], weights, sums)


def _add_view(chunk: Memory, shape: Any, row: Memory, sums: Memory, gradient: list[Variable]) -> None:
    """Add one view's share to a chunk's gradient, and clear its sums."""
    (mean, axes, opacity), camera = shape, _camera(row)
    fields = lanes.transpose([sums.load(lane, FIELDS) for lane in range(LANES)])[:FIELDS]
    for field in range(FIELDS):
        sums.store(field, opacity.like(0.0))
    *moments, d_power, d_red, d_green, d_blue, d_z = fields
    by_shape, d_log_scales = leaves.project_backward(mean, axes, camera, moments, d_z)
    by_colour, d_shade, basis = leaves.colour_backward(mean, _harmonics(chunk), camera, (d_red, d_green, d_blue))
    touched = _any_nonzero(fields)  # what the leaves give for a culled Gaussian may not be finite
    shares = [where(touched, share, 0) for share in (*map(operator.add, by_shape, by_colour), *d_log_scales)]
    shares += [leaves.logit_backward(opacity, d_power), *(d * term for d in d_shade for term in basis)]
    for total, share in zip(gradient, shares, strict=True):
        total.set(total.get() + share)


def _any_nonzero(values: list[Value]) -> Value:
    flags: list[Value] = [value != 0 for value in values]
    return reduce(operator.or_, flags)


@traced
def _descend_chunk(
    chunk: Memory, moments: Memory, cameras: Memory, views: Value, sums: Memory, stride: Value, step: Memory
) -> None:
    shape = _shape(chunk)
    gradient = [Variable(chunk.load().like(0.0)) for _ in range(ROWS)]
    for view in loop(views):
        with when(_any_nonzero(_rows(sums + view * stride, 0, FIELDS)).any()):
            _add_view(chunk, shape, cameras + view * CAMERA_COLUMNS, sums + view * stride, gradient)
    corrections, eps = (step[ROWS], step[ROWS + 1]), step[ROWS + 2]
    for row, total in enumerate(gradient):
        before = _rows(moments, 2 * row, 2)
        value, first, second = leaves.adam(chunk.load(row), total.get(), *before, step[row], corrections, eps)
        chunk.store(row, value)
        moments.store(2 * row, first)
        moments.store(2 * row + 1, second)


@_compiled
def descend(
    chunks: Floats, moments: Floats, cameras: Floats, sums: Floats, step: Floats, start: int, stop: int
) -> None:
    """Turn the views' sums into gradients, in view order, and make one Adam update of a range of chunks.

    `step` holds the rates, the two corrections and eps.
    """
    views, count, _ = sums.shape
    for chunk in range(start, stop):
        _descend_chunk(chunks[chunk], moments[chunk], cameras, views, sums[0, chunk * LANES], count * FIELDS, step)
