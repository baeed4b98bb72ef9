"""Depth at a new camera from geometry alone: reproject what was measured, then fill the holes."""

import numpy as np
from scipy import ndimage

from ..errors import InputError
from ..frames import Camera, Frames
from ..signature import Pixels, kernel
from .harmonic import fill_holes
from .zbuffer import keep_nearest


@kernel(cell=True)
def reproject(frames: Frames, camera: Camera) -> Pixels:
    """The ray distance of the nearest measured point in each pixel of `camera`; infinity where none falls."""
    intrinsics, c2w = _rounded(camera)
    projection = intrinsics @ np.linalg.inv(c2w)[:3]
    hits = np.full((camera.height, camera.width), np.inf)
    for source, depth in zip(frames.cameras, frames.depth, strict=True):
        source_intrinsics, source_c2w = _rounded(source)
        pixel_to_ray = source_c2w[:3, :3] @ np.linalg.inv(source_intrinsics)
        centres = np.stack([source_c2w[:3, 3], c2w[:3, 3]])
        keep_nearest(hits, np.array(depth, np.float64, order="C"), pixel_to_ray, projection, centres)
    return hits


@kernel(cell=True)
def fill(hits: Pixels, camera: Camera, *, no_hit: float) -> Pixels:
    """Ray distances with every hole filled harmonically in inverse planar depth; `no_hit` if nothing was hit."""
    if np.shape(hits) != (camera.height, camera.width):
        raise InputError(
            f"geometry.fill: `hits` has shape {np.shape(hits)}, but the camera is {camera.height} x {camera.width}"
        )
    hit = _is_hit(hits)
    if not hit.any():
        return np.full(hit.shape, float(no_hit))
    cosines = cosine(camera)
    inverse_depth = 1 / (np.where(hit, hits, np.inf) * cosines)
    return np.where(hit, hits, 1 / (fill_holes(inverse_depth, ~hit) * cosines))


@kernel(cell=True)
def near(hits: Pixels, *, pixels: float) -> Pixels:
    """True where the nearest hit is at most `pixels` away."""
    if np.ndim(hits) != 2:
        raise InputError(f"geometry.near: `hits` must be one image, but has shape {np.shape(hits)}")
    hit = _is_hit(hits)
    return np.asarray(ndimage.distance_transform_edt(~hit) <= pixels) if hit.any() else hit


@kernel(cell=True)
def cosine(camera: Camera) -> Pixels:
    """The cosine between each pixel's ray and the optical axis: planar depth over ray distance."""
    columns, rows = np.arange(camera.width), np.arange(camera.height)[:, None]
    x, y, z = (a * columns + (b * rows + c) for a, b, c in np.linalg.inv(_rounded(camera)[0]))
    return np.asarray(1 / np.sqrt(x * x + y * y + z * z))


def _is_hit(hits: Pixels) -> Pixels:
    return np.asarray(np.isfinite(hits) & (hits > 0))


def _rounded(camera: Camera) -> tuple[Pixels, Pixels]:
    """The method holds cameras in float32 and computes in float64."""
    return camera.intrinsics.astype(np.float32).astype(np.float64), camera.c2w.astype(np.float32).astype(np.float64)
