"""TUM RGB-D: lists of colour and depth images and a trajectory, each on its own clock ticks."""

import re
from collections.abc import Collection
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from ..errors import InputError
from ..sources.manifest import pinhole
from .scan import Matrix, Scan, Shot, nearest, rigid, text_rows, timed_rows

UNITS_PER_METRE = 5000.0
TOLERANCE = 0.02  # seconds, from a depth image to its colour image and to its pose
QUATERNION_TOLERANCE = 0.01
# fx, fy, cx, cy of the three Freiburg cameras (Sturm et al. 2012).
CAMERAS = {"1": (517.3, 516.5, 318.6, 255.3), "2": (520.9, 521.0, 325.1, 249.7), "3": (535.4, 539.2, 320.1, 247.6)}


def identify(folder: Path, entries: Collection[str]) -> Scan | None:
    if sum(name in entries for name in ("rgb.txt", "depth.txt", "groundtruth.txt")) < 2:
        return None
    return Scan(folder, folder.name, folder.name, units_per_metre=UNITS_PER_METRE)


def read(scan: Scan, intrinsics: Matrix | None) -> None:
    camera = _published_camera(scan) if intrinsics is None else intrinsics
    trajectory = timed_rows(scan.folder / "groundtruth.txt", 8, "8 numbers (time tx ty tz qx qy qz qw)")
    colours = _images(scan.folder / "rgb.txt")
    colour_times = np.array([time for time, _ in colours])
    for time, depth in _images(scan.folder / "depth.txt"):
        colour, row = nearest(colour_times, time, TOLERANCE), nearest(trajectory[:, 0], time, TOLERANCE)
        if colour is None:
            scan.dropped[f"no colour image within {TOLERANCE} s"] += 1
        elif row is None:
            scan.dropped[f"no pose within {TOLERANCE} s"] += 1
        elif abs(np.linalg.norm(trajectory[row, 4:]) - 1) > QUATERNION_TOLERANCE:
            scan.dropped["pose is not a rigid motion"] += 1
        elif not (depth.is_file() and colours[colour][1].is_file()):
            scan.dropped["colour or depth file missing"] += 1
        else:
            c2w = rigid(Rotation.from_quat(trajectory[row, 4:]).as_matrix(), trajectory[row, 1:4])
            scan.shots.append(Shot(colours[colour][1], depth, c2w, lambda: camera))


def _published_camera(scan: Scan) -> Matrix:
    if not (named := re.search(r"(?<![a-z])(?:fr|freiburg)([123])(?!\d)", scan.folder.name.lower())):
        raise InputError("TUM folders hold no intrinsics, and its name has no fr1, fr2 or fr3; give --intrinsics")
    scan.notes.append(f"the published intrinsics of the Freiburg {named[1]} camera were used")
    return pinhole(*CAMERAS[named[1]])


def _images(listing: Path) -> list[tuple[float, Path]]:
    rows = text_rows(listing, 2, "a time and a file name", numbers=1)
    return sorted({(float(time), listing.parent / name) for time, name in rows})
