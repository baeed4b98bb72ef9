"""Seeded, ray-cast rooms in the manifest format, as a depth camera would record them."""

import re
import zlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from ..errors import InputError
from ..frames import Camera
from .manifest import MAX_IMAGE_SIDE, pinhole
from .raycast import CEILING, FLOOR, Image, cast, world_rays
from .rooms import Room, furnish, walk
from .writer import FRAMES_PER_RECORD, RECORD_FOCAL, RECORD_SIZE, ManifestWriter, Roles, View

ROLES = Roles(context_a=(0, 1, 2), context_b=(0, 3, 4), queries=(14, 15))
MIN_IMAGE_SIDE = 4
AMBIENT_LIGHT = 0.55
COLOUR_NOISE = 2.0  # of 255
DEPTH_NOISE = (0.001, 0.0012)  # metres: a constant, and a factor of the squared depth
GRAZING_COSINE = 0.1  # the sensor loses half of the returns from surfaces seen at a flatter angle
DROPOUT_SHARE = 0.002
TRACKING_ERROR = (0.02, 0.04)  # radians and metres in the worst room; most rooms have far less
DARK_PATCHES = 14  # spots in a room that return no depth from any side


class _Surfaces(NamedTuple):
    """One column a material."""

    colours: Image  # (2, 3, materials): a pattern blends these two
    waves: Image  # (2, 3, materials): the pattern is the product of two plane waves
    sharpness: Image  # (materials,): 1 is smooth, more is checked
    patches: Image  # (DARK_PATCHES, 4): centre and radius


def write_rooms(
    manifest: Path,
    *,
    places: Mapping[str, int],
    size: tuple[int, int] = RECORD_SIZE,
    seed: int = 0,
    prefix: str = "room",
    progress: Callable[[int, int], None] | None = None,
) -> None:
    """Write `places[split]` rooms for each split. Room i depends only on i, `seed`, `prefix` and `size`."""
    if not all(MIN_IMAGE_SIDE <= side <= MAX_IMAGE_SIDE for side in size):
        raise InputError(f"the image size {list(size)} must have sides from {MIN_IMAGE_SIDE} to {MAX_IMAGE_SIDE}")
    if seed < 0 or min(places.values(), default=0) < 0 or not any(places.values()):
        raise InputError(f"rooms need a seed of 0 or more and at least one place, not {seed} and {dict(places)}")
    if not re.fullmatch(r"[\w-]+", prefix):
        raise InputError(f"the prefix {prefix!r} names folders, so it may hold only letters, digits, _ and -")
    splits = [split for split, count in places.items() for _ in range(count)]
    with ManifestWriter(manifest, size) as writer:
        for index, split in enumerate(splits):
            rng = np.random.default_rng([seed, zlib.crc32(prefix.encode()), index])
            name = f"{prefix}_{index:03d}"
            writer.add(name, dict(enumerate(_record(rng, size))), ROLES, place=name, split=split)
            if progress:
                progress(index + 1, len(splits))
        writer.commit(generated=True)


def _record(rng: np.random.Generator, size: tuple[int, int]) -> list[View]:
    height, width = size
    fx, fy = RECORD_FOCAL[0] * width / RECORD_SIZE[1], RECORD_FOCAL[1] * height / RECORD_SIZE[0]
    intrinsics = pinhole(fx, fy, (width - 1) / 2, (height - 1) / 2)
    room = furnish(rng)
    surfaces = _paint(rng, room)
    views = [_view(rng, room, surfaces, Camera(intrinsics, pose, *size)) for pose in walk(rng, FRAMES_PER_RECORD)]
    error = rng.uniform() ** 2 * np.array(TRACKING_ERROR)
    return [view._replace(camera=_tracked(rng, view.camera, *error)) for view in views]


def _tracked(rng: np.random.Generator, camera: Camera, radians: float, metres: float) -> Camera:
    """The pose as a tracker reports it."""
    pose = camera.c2w.copy()
    pose[:3, :3] = pose[:3, :3] @ Rotation.from_rotvec(rng.normal(0, radians, 3)).as_matrix()
    pose[:3, 3] += rng.normal(0, metres, 3)
    return replace(camera, c2w=pose)


def _paint(rng: np.random.Generator, room: Room) -> _Surfaces:
    count = room.materials
    first = rng.uniform(0.3, 0.75, count) + rng.uniform(-0.2, 0.2, (3, count))
    first[:, : CEILING + 1] = 0.5 + first[:, : CEILING + 1] / 2
    contrast = rng.uniform(0.55, 0.9, count)
    contrast[: CEILING + 1] = 0.88
    colours = np.stack([first, first * contrast + rng.normal(0, 0.02, (3, count))])
    waves = rng.normal(0, 1, (2, 3, count)) * rng.uniform(4, 18, (2, 1, count))
    waves[:, :, FLOOR] = np.eye(2, 3) * rng.uniform(4, 14, (2, 1))
    sharpness = rng.choice((1, 2, 6), count)
    sharpness[FLOOR] = 8
    anchors = [room.solids[index].centre for index in rng.integers(len(room.solids), size=DARK_PATCHES)]
    patches = np.column_stack([rng.normal(anchors, 0.08), rng.uniform(0.06, 0.2, DARK_PATCHES)])
    return _Surfaces(*(part.astype(np.float32) for part in (colours, waves, sharpness, patches)))


def _view(rng: np.random.Generator, room: Room, surfaces: _Surfaces, camera: Camera) -> View:
    rays = world_rays(camera)
    planar, material = cast(room, camera, rays)
    points = camera.c2w[:3, 3, None, None].astype(np.float32) + planar * rays
    normals = _normals(points)
    lamp = np.array([0, 0, 1.8 * room.half[2]], dtype=np.float32)[:, None, None] - points
    light = AMBIENT_LIGHT + (1 - AMBIENT_LIGHT) * np.maximum(_dot(normals, lamp), 0) / np.sqrt(_dot(lamp, lamp))
    rgb = _albedo(surfaces, points, material) * (light * float(rng.normal(255, 4)))
    rgb += COLOUR_NOISE * rng.standard_normal(rgb.shape, dtype=np.float32)

    length = np.sqrt(_dot(rays, rays))
    chance = rng.random(planar.shape, dtype=np.float32)
    lost = (chance < DROPOUT_SHARE) | ((np.abs(_dot(normals, rays)) < GRAZING_COSINE * length) & (chance < 0.5))
    for patch in surfaces.patches:
        offset = points - patch[:3, None, None]
        lost |= _dot(offset, offset) < patch[3] ** 2
    planar += (DEPTH_NOISE[0] + DEPTH_NOISE[1] * planar**2) * rng.standard_normal(planar.shape, dtype=np.float32)
    depth = np.where(lost, np.float32(0), planar * length)
    return View(camera, np.moveaxis(rgb, 0, -1).round().clip(0, 255).astype(np.uint8), depth)


def _albedo(surfaces: _Surfaces, points: Image, material: NDArray[np.intp]) -> Image:
    first, second = (np.sin(_dot(wave.take(material, axis=1), points) + 1) for wave in surfaces.waves)
    blend = (first * second * surfaces.sharpness[material]).clip(-1, 1) / 2 + 0.5
    bright, dark = surfaces.colours.take(material, axis=2)
    albedo: Image = bright + (dark - bright) * blend
    return albedo


def _normals(points: Image) -> Image:
    """Facing the camera. Across a silhouette they come out grazing, which is where real sensors fail too."""
    down, right = np.asarray(np.gradient(points, axis=(1, 2)))
    normals = down[[1, 2, 0]] * right[[2, 0, 1]] - down[[2, 0, 1]] * right[[1, 2, 0]]
    unit: Image = normals / np.sqrt(np.maximum(_dot(normals, normals), np.finfo(np.float32).tiny))
    return unit


def _dot(first: Image, second: Image) -> Image:
    dot: Image = np.einsum("ihw,ihw->hw", first, second)
    return dot
