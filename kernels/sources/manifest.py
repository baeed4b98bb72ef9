"""Parse and check a manifest of RGB-D records. No frame file is touched here."""

import json
import posixpath
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..frames import Camera
from .base import DataFile, Reader
from .reading import read_bytes

SCHEMA = "mcss.rgbd_arkit.data.v1"
DEPTH_SEMANTICS = "ray_distance_meters"
MAX_IMAGE_SIDE = 8192
# Tracked poses drift from orthonormal by about 1e-3; a scaled or garbled matrix is off by far more.
ROTATION_TOLERANCE = 1e-2
ROUNDING = 1e-6
# A shorter focal length means a view wider than 168 degrees: the intrinsics are not in pixels.
MIN_FOCAL_PER_PIXEL = 0.05

_KINDS = {str: "text", int: "a whole number", list: "a list", dict: "an object"}
_Kind = TypeVar("_Kind")


@dataclass(frozen=True, eq=False)
class Frame:
    where: str  # manifest, record and frame, for messages
    camera: Camera
    rgb: DataFile
    depth: DataFile


@dataclass(frozen=True, eq=False)
class Record:
    where: str
    scene: str
    place: str
    split: str
    roles: Mapping[str, tuple[int, ...]]
    frames: Mapping[int, Frame]


class Manifest:
    """One manifest's header. `records` parses the rest, once it is known which records are protected."""

    def __init__(self, file: DataFile, read: Reader) -> None:
        self.file = file
        where = str(file.path)
        document = _parse_json(read_bytes(read, file, "the manifest"), where)
        for key, expected in (("schema", SCHEMA), ("depth_semantics", DEPTH_SEMANTICS)):
            if (found := _entry(document, key, str, where)) != expected:
                raise InputError(f'{where}: "{key}" is {found!r}, but only {expected!r} is supported')
        size = _list_of(document, "image_size", int, where)
        if len(size) != 2 or not all(0 < side <= MAX_IMAGE_SIDE for side in size):
            raise InputError(f'{where}: "image_size" must be [height, width], each from 1 to {MAX_IMAGE_SIDE}')
        self.size = (size[0], size[1])
        self.generated = document.get("generated") is True
        document.setdefault("protected_scene_ids", [])
        self.protected = frozenset(_list_of(document, "protected_scene_ids", str, where))
        self._scenes = _list_of(document, "scenes", dict, where)

    def records(self, protected: frozenset[str]) -> list[Record]:
        records = []
        for number, scene in enumerate(self._scenes, 1):
            name = _name(scene, "scene_id", f"{self.file.path}, record number {number}")
            if name not in protected:
                where = f"{self.file.path}, record {name}"
                frames = self._frames(scene, where)
                place, split = _name(scene, "physical_scene_id", where), _name(scene, "split", where)
                records.append(Record(where, name, place, split, _roles(scene, frames, where), frames))
        return records

    def _frames(self, scene: dict[str, Any], record: str) -> dict[int, Frame]:
        frames: dict[int, Frame] = {}
        for number, entry in enumerate(_list_of(scene, "frames", dict, record), 1):
            frame_id = _entry(entry, "frame_id", int, f'{record}, entry {number} of "frames"')
            where = f"{record}, frame {frame_id}"
            if frame_id < 0:
                raise InputError(f"{where}: a frame id cannot be negative")
            if frame_id in frames:
                raise InputError(f"{where}: this frame id is listed twice")
            camera = _camera(entry, self.size, where)
            frames[frame_id] = Frame(where, camera, self._file(entry, "rgb", where), self._file(entry, "depth", where))
        return frames

    def _file(self, entry: dict[str, Any], key: str, where: str) -> DataFile:
        written = _name(entry, key, where)
        path = PureWindowsPath(written)  # reads both kinds of slash
        if path.anchor:
            raise InputError(f'{where}: "{key}" is the absolute path {written}; write it relative to the manifest')
        relative = posixpath.normpath(path.as_posix())
        return DataFile(f"{self.file.name}:{relative}", self.file.path.parent / relative)


def pinhole(fx: float, fy: float, cx: float, cy: float) -> NDArray[np.float64]:
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], dtype=np.float64)


def rotation_error(c2w: NDArray[np.float64]) -> float:
    """The largest entry of |R^T R - I|."""
    rotation = c2w[:3, :3]
    return float(np.abs(rotation.T @ rotation - np.eye(3)).max())


def pose_fault(c2w: NDArray[np.float64]) -> str | None:
    """Why a 4 x 4 matrix is no rigid motion, or None."""
    if not np.isfinite(c2w).all():
        return "it holds a non-finite number"
    if np.abs(c2w[3] - (0, 0, 0, 1)).max() > ROUNDING:
        return "its last row is not [0, 0, 0, 1]; is it transposed?"
    if (error := rotation_error(c2w)) > ROTATION_TOLERANCE:
        return f"its rotation is not orthonormal (off by {error:.2g}; the limit is {ROTATION_TOLERANCE})"
    if np.linalg.det(c2w[:3, :3]) < 0:
        return "its rotation is a reflection; the camera axes are x right, y down, z forward"
    return None


def intrinsics_fault(intrinsics: NDArray[np.float64], size: tuple[int, int]) -> str | None:
    """Why a 3 x 3 matrix is no pinhole camera for images of this (height, width), or None."""
    if not np.isfinite(intrinsics).all():
        return "they hold a non-finite number"
    (fx, skew, cx), (zero, fy, cy), (a, b, one) = intrinsics.tolist()
    height, width = size
    if max(map(abs, (skew, zero, a, b, one - 1))) > ROUNDING:
        return "they must have the form [[fx, 0, cx], [0, fy, cy], [0, 0, 1]]"
    if fx < MIN_FOCAL_PER_PIXEL * width or fy < MIN_FOCAL_PER_PIXEL * height:
        return f"the focal lengths {fx:g} and {fy:g} are too small; they must be positive and in pixels"
    if not (-0.5 <= cx <= width - 0.5 and -0.5 <= cy <= height - 0.5):
        return f"the principal point ({cx:g}, {cy:g}) lies outside the {height} x {width} image"
    return None


def _parse_json(data: bytes, where: str) -> dict[str, Any]:
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where}: the manifest is not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise InputError(f'{where}: a manifest is a JSON object with "schema", "image_size" and "scenes"')
    return document


def _entry(owner: dict[str, Any], key: str, kind: type[_Kind], where: str) -> _Kind:
    if key not in owner:
        raise InputError(f'{where}: "{key}" is missing')
    value = owner[key]
    if not isinstance(value, kind) or isinstance(value, bool):
        raise InputError(f'{where}: "{key}" must be {_KINDS[kind]}, not {reprlib.repr(value)}')
    return value


def _name(owner: dict[str, Any], key: str, where: str) -> str:
    name = _entry(owner, key, str, where)
    if not name or "\0" in name:
        raise InputError(f'{where}: "{key}" cannot be {name!r}')
    if name != name.strip():
        raise InputError(f'{where}: "{key}" is {name!r}, which would not equal {name.strip()!r}; remove the space')
    return name


def _list_of(owner: dict[str, Any], key: str, kind: type[_Kind], where: str) -> list[_Kind]:
    items = _entry(owner, key, list, where)
    for item in items:
        if type(item) is not kind:
            raise InputError(f'{where}: each entry of "{key}" must be {_KINDS[kind]}, not {reprlib.repr(item)}')
    return items


def _camera(entry: dict[str, Any], size: tuple[int, int], where: str) -> Camera:
    written, c2w = _matrix(entry, "intrinsics", 3, where), _matrix(entry, "c2w", 4, where)
    if fault := intrinsics_fault(written, size):
        raise InputError(f"{where}: bad intrinsics: {fault}")
    if fault := pose_fault(c2w):
        raise InputError(f"{where}: bad pose (c2w): {fault}")
    # A skew of rounding size passes the check, but the splat kernels take none at all.
    intrinsics = pinhole(*written.diagonal()[:2], *written[:2, 2])
    for matrix in (intrinsics, c2w):
        matrix.setflags(write=False)
    return Camera(intrinsics, c2w, *size)


def _matrix(entry: dict[str, Any], key: str, side: int, where: str) -> NDArray[np.float64]:
    rows = _list_of(entry, key, list, where)
    if [len(row) for row in rows] != [side] * side or not {type(x) for row in rows for x in row} <= {int, float}:
        raise InputError(f'{where}: "{key}" must be {side} rows of {side} numbers')
    return np.array(rows, dtype=np.float64)


def _roles(scene: dict[str, Any], frames: Mapping[int, Frame], where: str) -> dict[str, tuple[int, ...]]:
    listed = _entry(scene, "roles", dict, where)
    roles = {role: tuple(_list_of(listed, role, int, where)) for role in listed if role != "anchor"}
    for role, ids in roles.items():
        if len(set(ids)) < len(ids):
            raise InputError(f'{where}: the role "{role}" lists a frame twice: {list(ids)}')
        if absent := set(ids) - frames.keys():
            raise InputError(f'{where}: the role "{role}" names frame {min(absent)}, which is not in "frames"')
    return roles
