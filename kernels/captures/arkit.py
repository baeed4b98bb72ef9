"""ARKitScenes 3dod: its folders, and the study's choice of scans from the split table."""

import csv
import re
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from ..errors import InputError
from ..sources.manifest import pinhole
from ..sources.writer import FRAMES_PER_RECORD
from .scan import Matrix, Rule, Scan, Shot, nearest, number_rows, rigid, timed_rows

RULE = Rule(size=(192, 256), valid_depth=0.95, rotation_error=1e-3, geometry_error=0.01)
SPACINGS = (4, 5, 6, 8, 10, 12, 15, 20)
POSE_TOLERANCE = 0.005  # seconds
THINNED_GAP = 0.25  # seconds between frames; a whole scan has about 0.1
TRAJECTORY = "lowres_wide.traj"
FOLDERS = {"lowres_wide": ".png", "lowres_depth": ".png", "lowres_wide_intrinsics": ".pincam"}

SPLIT_TABLE = "3dod_train_val_splits.csv"
SPLIT_COLUMNS = ("video_id", "visit_id", "fold")
SELECTION_SEED = 20261005
VISITS_KEPT = {"Training": 360, "Validation": 70}  # in the order in which they are drawn


class Pick(NamedTuple):
    place: str
    fold: str


class Selection(NamedTuple):
    picks: dict[str, Pick]  # by scan name, in the order of selection
    refusals: dict[str, str]  # why each other scan of the table is left out


def identify(folder: Path, entries: Collection[str]) -> Scan | None:
    if TRAJECTORY not in entries and FOLDERS.keys().isdisjoint(entries):
        return None
    name = f"arkit_{folder.name.removesuffix('_frames')}"
    return Scan(folder, name, name, rule=RULE, spacings=SPACINGS)


def read(scan: Scan, intrinsics: Matrix | None) -> None:
    form = "7 numbers (time, axis-angle, translation)"
    trajectory = timed_rows(scan.folder / TRAJECTORY, 7, form)
    stems = [_stems(scan.folder / name, suffix) for name, suffix in FOLDERS.items()]
    complete = set.intersection(*stems)
    scan.dropped["colour, depth or intrinsics file missing"] += len(set.union(*stems) - complete)
    times = []
    for time, stem in sorted((float(stem.rpartition("_")[2]), stem) for stem in complete):
        if (row := nearest(trajectory[:, 0], time, POSE_TOLERANCE)) is None:
            scan.dropped[f"no pose within {POSE_TOLERANCE} s"] += 1
            continue
        to_world = Rotation.from_rotvec(trajectory[row, 1:4]).as_matrix().T  # the file's poses are world-to-camera
        c2w = rigid(to_world, -to_world @ trajectory[row, 4:])
        rgb, depth, pincam = (scan.folder / name / f"{stem}{suffix}" for name, suffix in FOLDERS.items())
        scan.shots.append(Shot(rgb, depth, c2w, partial(_pincam, pincam)))
        times.append(time)
    too_short = FRAMES_PER_RECORD <= len(times) <= (FRAMES_PER_RECORD - 1) * min(SPACINGS)
    if too_short and (gap := np.median(np.diff(times))) > THINNED_GAP:
        scan.spacings = None
        scan.notes.append(
            f"it is already thinned ({len(times)} frames, {gap:.1f} s apart), so none of the study's spacings fits, "
            "and its record is not the one that the study would make from the whole scan"
        )
    if intrinsics is not None:
        scan.notes.append("its own intrinsics were used, not the given ones")


def select(table: Path) -> Selection:
    """The smallest video id of each of 360 Training and 70 Validation visits, drawn with a fixed seed."""
    rows = _split_rows(table)
    videos: dict[str, list[str]] = {}
    folds: dict[str, set[str]] = {}
    for video, visit, fold in rows:
        if visit.isdecimal():
            videos.setdefault(visit, []).append(video)
            folds.setdefault(visit, set()).add(fold)
    rng = np.random.default_rng(SELECTION_SEED)
    picks, drawn = {}, {}
    for fold, count in VISITS_KEPT.items():
        visits = sorted(visit for visit in folds if folds[visit] == {fold})
        for index in rng.permutation(len(visits))[:count]:
            visit = visits[index]
            drawn[visit] = min(videos[visit], key=int)
            picks[f"arkit_{drawn[visit]}"] = Pick(f"arkit_visit_{visit}", fold)

    def refusal(visit: str) -> str:
        if visit not in folds:
            return "the split table gives it no visit id"
        if len(folds[visit]) > 1:
            return f"its visit {visit} is listed in both folds"
        return f"its visit {visit} is represented by {drawn[visit]}" if visit in drawn else "its visit was not drawn"

    return Selection(picks, {f"arkit_{video}": refusal(visit) for video, visit, _ in rows if drawn.get(visit) != video})


def _split_rows(table: Path) -> list[tuple[str, str, str]]:
    rows = []
    try:
        with table.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            reader = csv.DictReader(file, restval="")
            if not set(SPLIT_COLUMNS) <= set(reader.fieldnames or ()):
                raise InputError(f"{table}, line 1: a split table has the columns {','.join(SPLIT_COLUMNS)}")
            for row in reader:
                video, visit, fold = (row[column].strip() for column in SPLIT_COLUMNS)
                if not (video.isdecimal() and (visit.isdecimal() or visit in ("NA", "")) and fold in VISITS_KEPT):
                    expected = "a video id, a visit id or NA, and Training or Validation"
                    raise InputError(
                        f"{table}, line {reader.line_num}: expected {expected}, not {video},{visit},{fold}"
                    )
                rows.append((video, visit, fold))
    except (OSError, csv.Error) as error:
        raise InputError(f"{table}: the split table cannot be read: {error}") from None
    return rows


def _stems(folder: Path, suffix: str) -> set[str]:
    named = (file for file in folder.iterdir() if file.suffix == suffix)
    return {file.stem for file in named if re.fullmatch(r"[^.].*_\d+(\.\d+)?", file.stem)}


def _pincam(path: Path) -> Matrix:
    return pinhole(*number_rows(path, 6, "6 numbers (width height fx fy cx cy)", height=1)[0, 2:])
