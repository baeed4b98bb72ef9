"""7-Scenes and 3DMatch: frame-N.color, .depth and .pose files, in a scene's folder or in its seq-N folders."""

import re
from collections.abc import Collection
from pathlib import Path

from ..errors import InputError
from ..sources.manifest import pinhole, pose_fault
from .scan import Matrix, Scan, Shot, number_rows

FRAME_FILE = re.compile(r"frame-(\d+)\.(color(?=\.(?:png|jpe?g)$)|depth(?=\.png$)|pose(?=\.txt$))")
INTRINSICS_FILE = "camera-intrinsics.txt"
# The official download has no intrinsics file; these are its depth camera's (Shotton et al. 2013).
CAMERA = (585.0, 585.0, 320.0, 240.0)
SCENES = ("chess", "fire", "heads", "office", "pumpkin", "redkitchen", "stairs")


def identify(folder: Path, entries: Collection[str]) -> Scan | None:
    if not any(map(FRAME_FILE.match, entries)):
        return None
    if re.fullmatch(r"seq-?\d+", folder.name):
        return Scan(folder, f"{folder.parent.name}_{folder.name}", folder.parent.name)
    return Scan(folder, folder.name, folder.name)


def read(scan: Scan, intrinsics: Matrix | None) -> None:
    camera = _camera(scan, intrinsics)
    frames: dict[int, dict[str, Path]] = {}
    for file in sorted(scan.folder.iterdir()):
        if named := FRAME_FILE.match(file.name):
            frames.setdefault(int(named[1]), {})[named[2]] = file
    for _, files in sorted(frames.items()):
        if files.keys() != {"color", "depth", "pose"}:
            scan.dropped["colour, depth or pose file missing"] += 1
        elif pose_fault(c2w := number_rows(files["pose"], 4, "4 numbers", height=4)):
            scan.dropped["pose is not a rigid motion"] += 1
        else:
            scan.shots.append(Shot(files["color"], files["depth"], c2w, lambda: camera))


def _camera(scan: Scan, given: Matrix | None) -> Matrix:
    for folder in (scan.folder, scan.folder.parent):
        if (folder / INTRINSICS_FILE).is_file():
            if given is not None:
                scan.notes.append("its own intrinsics were used, not the given ones")
            return number_rows(folder / INTRINSICS_FILE, 3, "3 numbers", height=3)
    if given is not None:
        return given
    if re.sub(r"^7-?scenes[-_]", "", scan.place.lower()) not in SCENES:
        raise InputError(f"there is no {INTRINSICS_FILE} in or above {scan.folder}; add it or give --intrinsics")
    scan.notes.append("the published intrinsics of 7-Scenes were used")
    return pinhole(*CAMERA)
