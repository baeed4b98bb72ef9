"""Exact depth of a generated room. Images are channel-first and float32, which numpy vectorises best."""

from itertools import product

import numpy as np
from numpy.typing import NDArray

from ..frames import Camera
from .rooms import Room, Solid

Image = NDArray[np.float32]

CEILING, FLOOR = 2, 3
CORNERS = np.array(list(product((-1.0, 1.0), repeat=3)))
# The camera keeps further than this from all furniture.
NEAR = 0.05
# Stands for a step of zero, whose infinite inverse would give NaN.
PARALLEL_STEP = np.float32(1e-20)


def world_rays(camera: Camera) -> Image:
    """(3, height, width): the step in the world for one metre of planar depth."""
    rows, columns = np.mgrid[: camera.height, : camera.width]
    pixels = np.stack([columns, rows, np.ones_like(rows)]).astype(np.float32)
    return _transform(camera.c2w[:3, :3] @ np.linalg.inv(camera.intrinsics), pixels)


def _transform(matrix: NDArray[np.float64], vectors: Image) -> Image:
    turned: Image = np.einsum("ij,jhw->ihw", matrix.astype(np.float32), vectors)
    return turned


def cast(room: Room, camera: Camera, rays: Image) -> tuple[Image, NDArray[np.intp]]:
    """The planar depth and the material of the first surface along each ray."""
    eye = camera.c2w[:3, 3]
    with np.errstate(invalid="ignore"):
        exits = _slabs((eye - (0, 0, room.half[2])) / room.half, _transform(np.diag(1 / room.half), rays))[1]
        depth, material = exits.min(axis=0), np.where(exits[0] < exits[1], 0, 1)
        level = exits[2] == depth
        material[level] = np.where(rays[2][level] > 0, CEILING, FLOOR)
        for solid, window in zip(room.solids, _windows(room, camera), strict=True):
            if window:
                entry = _entry(solid, eye, rays[:, *window])
                nearer = (entry > 0) & (entry < depth[window])
                np.copyto(depth[window], entry, where=nearer)
                np.copyto(material[window], solid.material, where=nearer)
    return depth, material


def _windows(room: Room, camera: Camera) -> list[tuple[slice, slice] | None]:
    """For each solid, the pixels that can show it."""
    centres, halves, axes = (np.array(column) for column in list(zip(*room.solids, strict=True))[:3])
    corners = centres[:, None] + (CORNERS * halves[:, None]) @ axes.transpose(0, 2, 1)
    seen = (corners - camera.c2w[:3, 3]) @ camera.c2w[:3, :3] @ camera.intrinsics.T
    size = np.array([camera.width, camera.height])
    lateral, forward = seen[..., :2], seen[..., 2:]
    beside = (lateral < -forward).all(axis=1) | (lateral > size * forward).all(axis=1)
    hidden = beside.any(axis=1) | (forward < NEAR).all(axis=(1, 2))
    pixels = lateral / np.maximum(forward, NEAR)
    in_front = (forward >= NEAR).all(axis=1)  # else the corners do not bound its image
    low = np.where(in_front, np.floor(pixels.min(axis=1)), 0).clip(0, size).astype(int).tolist()
    high = np.where(in_front, np.ceil(pixels.max(axis=1)) + 1, size).clip(0, size).astype(int).tolist()
    return [
        None if skip else (slice(top, bottom), slice(left, right))
        for skip, (left, top), (right, bottom) in zip(hidden, low, high, strict=True)
    ]


def _entry(solid: Solid, eye: NDArray[np.float64], rays: Image) -> Image:
    """Where each ray enters the solid; NaN where it misses. The solid is first scaled to the unit cube or sphere."""
    to_unit = solid.axes.T / solid.half[:, None]
    origin, steps = to_unit @ (eye - solid.centre), _transform(to_unit, rays)
    if solid.rounded:
        square, towards = (steps * steps).sum(axis=0), -_transform(origin[None], steps)[0]
        entry: Image = (towards - np.sqrt(towards * towards - square * float(origin @ origin - 1))) / square
        return entry
    entries, exits = _slabs(origin, steps)
    entry = entries.max(axis=0)
    return np.where(entry <= exits.min(axis=0), entry, np.float32(np.nan))


def _slabs(origin: NDArray[np.float64], steps: Image) -> tuple[Image, Image]:
    """Where each ray enters and leaves the span from -1 to 1 on each axis."""
    inverse: Image = np.reciprocal(np.where(steps == 0, PARALLEL_STEP, steps))
    middle: Image = -origin.astype(np.float32)[:, None, None] * inverse
    reach: Image = np.abs(inverse)
    return middle - reach, middle + reach
