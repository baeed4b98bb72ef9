"""Saved Gaussians, from the binary PLY files that 3D Gaussian splatting tools write."""

import re
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError
from ..frames import Frames
from ..signature import kernel
from .gaussians import Gaussians

SH_DEGREES = (0, 1, 2)
DEGREE_BY_REST = {3 * ((degree + 1) ** 2 - 1): degree for degree in range(5)}  # by the number of f_rest properties
MAX_GAUSSIANS = 20_000_000
HEADER_BYTES = 2**16
BYTE_ORDERS = {"binary_little_endian": "<", "binary_big_endian": ">"}
TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4", "float": "f4"}
TYPES |= {"double": "f8"}
TYPES |= {np.dtype(code).name: code for code in TYPES.values()}

MEANS = ("x", "y", "z")
LOG_SCALES = ("scale_0", "scale_1", "scale_2")
ROTATIONS = ("rot_0", "rot_1", "rot_2", "rot_3")
SH_DC = ("f_dc_0", "f_dc_1", "f_dc_2")


class _Header(NamedTuple):
    vertices: int
    row: np.dtype[np.void]
    offset: int  # of the first row
    sh: list[str]  # the properties to load: coefficient after coefficient, each as red, green, blue


@kernel(cell=True)
def load(frames: Frames, folder: Path, *, sh_degree: int | None = None) -> Gaussians:
    """The episode's saved Gaussians, from `folder/<scene_id>/<role>.ply`. `sh_degree` drops the bands above it."""
    _check_degree(sh_degree)
    relative = PurePosixPath(f"{frames.key}.ply")
    if relative.is_absolute() or any(part.startswith(".") for part in relative.parts):
        raise InputError(f"splat.load: the episode id {frames.key!r} names no file that the lock covers in {folder}")
    if not (path := Path(folder, relative)).is_file():
        raise InputError(f"splat.load: the episode {frames.key} needs the file {path}, which does not exist")
    header = _read_header(path, sh_degree)
    rows = np.fromfile(path, header.row, header.vertices, offset=header.offset)

    def columns(*names: str) -> Any:
        return np.stack([rows[name] for name in names], axis=1, dtype=np.float64)

    with np.errstate(over="ignore"):
        scales, opacities = np.exp(columns(*LOG_SCALES)), 1 / (1 + np.exp(-columns("opacity")[:, 0]))
    sh = columns(*header.sh).reshape(len(rows), len(header.sh) // 3, 3)
    try:
        return Gaussians.from_scales(columns(*MEANS), scales, columns(*ROTATIONS), opacities, sh)
    except InputError as error:
        raise InputError(f"{path}, {error}") from None


def load_ready(*, folder: Path | None = None, sh_degree: int | None = None, **constants: object) -> None:
    """Raise InputError unless the folder holds PLY files, and `load` would take the header and length of each."""
    _check_degree(sh_degree)
    if folder is None:
        return
    files = sorted(Path(folder).glob("[!.]*/**/[!.]*.ply"))
    if not files:
        raise InputError(f"splat.load: {folder} must be a folder with <scene_id>/<role>.ply for each episode")
    for path in files:
        _read_header(path, sh_degree)


def _check_degree(sh_degree: int | None) -> None:
    if sh_degree not in (None, *SH_DEGREES):
        raise InputError(f"splat.load: sh_degree must be 0, 1 or 2, not {sh_degree!r}")


def _read_header(path: Path, sh_degree: int | None) -> _Header:
    try:
        with path.open("rb") as file:
            found = re.match(rb"ply\r?\n(.*?\n)end_header\r?\n", file.read(HEADER_BYTES), re.DOTALL)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    if not found:
        raise InputError(f"{path} is not a PLY file: it must start with `ply` and a header that ends in `end_header`")
    vertices, properties = _parse_header(path, found[1].decode("latin-1").splitlines())
    sh = _sh_properties(path, sum(name.startswith("f_rest_") for name in properties), sh_degree)
    if missing := [name for name in (*MEANS, *LOG_SCALES, *ROTATIONS, "opacity", *sh) if name not in properties]:
        raise InputError(f"{path} holds no 3D Gaussians: its vertices have no {', '.join(missing)}")
    if vertices > MAX_GAUSSIANS:
        raise InputError(f"{path} has {vertices:,} Gaussians, and the limit is {MAX_GAUSSIANS:,}")
    row = np.dtype(list(properties.items()))
    if (size := path.stat().st_size) != (needed := found.end() + vertices * row.itemsize):
        raise InputError(f"{path} is damaged: {vertices:,} Gaussians make {needed:,} bytes, but it has {size:,}")
    return _Header(vertices, row, found.end(), sh)


def _parse_header(path: Path, lines: list[str]) -> tuple[int, dict[str, str]]:
    """The number of vertices, and the numpy type of each property."""
    order, vertices = "", None
    properties: dict[str, str] = {}
    for number, line in enumerate(lines, 2):
        match line.split():
            case [] | ["comment" | "obj_info", *_]:
                pass
            case ["format", name, _] if name in BYTE_ORDERS:
                order = BYTE_ORDERS[name]
            case ["element", "vertex", count] if order and vertices is None and count.isdecimal():
                vertices = int(count)
            case ["property", kind, name] if vertices is not None and kind in TYPES and name not in properties:
                properties[name] = order + TYPES[kind]
            case _:
                rule = "Gaussians are read from binary, uncompressed PLY with one element, `vertex`"
                raise InputError(f"{path}, line {number}: cannot use {line[:60]!r}; {rule}")
    return vertices or 0, properties


def _sh_properties(path: Path, rest: int, sh_degree: int | None) -> list[str]:
    """The file keeps the higher coefficients channel after channel."""
    if (saved := DEGREE_BY_REST.get(rest)) is None:
        raise InputError(f"{path} has {rest} f_rest properties, which is no whole degree of spherical harmonics")
    if sh_degree is None and saved not in SH_DEGREES:
        raise InputError(
            f"{path} has spherical harmonics of degree {saved}, and a state holds degree 2. "
            "Write `sh_degree = 2` in splat.load to drop the higher bands, which changes view-dependent colour."
        )
    degree = saved if sh_degree is None else min(saved, int(sh_degree))
    higher = range((degree + 1) ** 2 - 1)
    return [*SH_DC, *(f"f_rest_{channel * rest // 3 + k}" for k in higher for channel in range(3))]
