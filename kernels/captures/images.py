"""One captured frame at full size: load it, turn it upright, and crop and resize it into a record's view."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import map_coordinates

from ..errors import InputError
from ..frames import Camera
from ..sources.manifest import intrinsics_fault, pinhole
from ..sources.writer import RECORD_FOCAL, RECORD_SIZE, View
from .scan import Matrix, Shot

SATURATED_DEPTH = 65535  # Kinect's other mark for no reading
QUARTER_TURN = np.array([[0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])


class Raw(NamedTuple):
    path: Path
    rgb: NDArray[np.uint8]
    planar: Matrix  # metres; 0 where invalid
    intrinsics: Matrix
    c2w: Matrix


class Crop(NamedTuple):
    left: int
    top: int
    width: int
    height: int

    def of(self, image: NDArray[Any]) -> NDArray[Any]:
        return image[self.top : self.top + self.height, self.left : self.left + self.width]


def load(shot: Shot, units_per_metre: float) -> Raw:
    rgb = _pixels(shot.rgb, ("RGB", "RGBA"), "8-bit colour")[..., :3]
    stored = _pixels(shot.depth, ("I;16", "I"), "16-bit depth")
    if rgb.shape[:2] != stored.shape:
        raise InputError(f"{shot.rgb} is {describe(rgb)}, but its depth image is {describe(stored)}")
    intrinsics = shot.intrinsics()
    if fault := intrinsics_fault(intrinsics, (stored.shape[0], stored.shape[1])):
        raise InputError(f"the intrinsics of {shot.depth} are unusable: {fault}")
    planar = np.where(stored == SATURATED_DEPTH, 0, stored) / units_per_metre
    return Raw(shot.depth, rgb, planar, intrinsics, shot.c2w)


def describe(image: NDArray[Any]) -> str:
    return f"{image.shape[0]} x {image.shape[1]}"


def quarter_turn(raw: Raw) -> Raw:
    """The image turned anticlockwise, with the camera that sees the same 3D points in it."""
    (fx, _, cx), (_, fy, cy), _ = raw.intrinsics
    intrinsics = pinhole(fy, fx, cy, raw.planar.shape[1] - 1 - cx)
    return Raw(raw.path, np.rot90(raw.rgb), np.rot90(raw.planar), intrinsics, raw.c2w @ QUARTER_TURN)


def unit_depth_rays(intrinsics: Matrix, shape: tuple[int, ...], stride: int = 1) -> Matrix:
    """(3, rows, columns): each pixel's point at planar depth 1."""
    rows, columns = np.ogrid[: shape[0] : stride, : shape[1] : stride]
    (fx, _, cx), (_, fy, cy), _ = intrinsics
    return np.stack(np.broadcast_arrays((columns - cx) / fx, (rows - cy) / fy, 1.0))


def choose_crop(raw: Raw, *, may_narrow: bool) -> Crop:
    """The study's field of view about the principal point, or as much of it as the camera sees."""
    focal, centre = raw.intrinsics.diagonal()[:2], raw.intrinsics[:2, 2] + 0.5
    size = np.array(raw.planar.shape[::-1])
    wanted = np.array(RECORD_SIZE[::-1]) * focal / RECORD_FOCAL
    room = np.floor(2 * np.minimum(centre, size - centre))
    extent = np.round(wanted * (min(1, *(room / wanted)) if may_narrow else 1))
    corner = np.round(centre - extent / 2)
    if (corner < 0).any() or (corner + extent > size).any() or not extent.all():
        raise InputError(f"the study's field of view, {extent[1]:.0f} x {extent[0]:.0f} pixels, leaves the image")
    return Crop(*map(int, (*corner, *extent)))


def to_view(raw: Raw, crop: Crop) -> View:
    (fx, _, cx), (_, fy, cy), _ = raw.intrinsics
    across, down = RECORD_SIZE[1] / crop.width, RECORD_SIZE[0] / crop.height
    centre = (cx - crop.left + 0.5) * across - 0.5, (cy - crop.top + 0.5) * down - 0.5
    camera = Camera(pinhole(fx * across, fy * down, *centre), raw.c2w, *RECORD_SIZE)
    rows, columns = np.indices(RECORD_SIZE) + 0.5
    positions = np.array([rows / down, columns / across]) - 0.5

    def resize(image: NDArray[Any]) -> Matrix:
        resized: Matrix = map_coordinates(crop.of(image), positions, np.float64, order=1, mode="nearest")
        return resized

    rgb = np.stack([resize(raw.rgb[..., channel]) for channel in range(3)], axis=-1).round().astype(np.uint8)
    distance = raw.planar * np.linalg.norm(unit_depth_rays(raw.intrinsics, raw.planar.shape), axis=0)
    weight = resize(raw.planar > 0)
    depth = np.divide(resize(distance), weight, out=np.zeros(RECORD_SIZE), where=weight > 0)
    return View(camera, rgb, depth.astype(np.float32))


def _pixels(path: Path, modes: tuple[str, ...], kind: str) -> NDArray[Any]:
    try:
        with Image.open(path, formats=["PNG", "JPEG"]) as image:
            if image.mode in modes:
                return np.asarray(image)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as an image: {error}") from None
    raise InputError(f"{path} has the mode {image.mode}, but must be {kind}")
