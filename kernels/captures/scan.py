"""What every kind of capture is read into, and the text formats that the kinds share."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError

Matrix = NDArray[np.float64]

MILLIMETRES = 1000.0
SHOWN_CHARACTERS = 40
# Times are written in decimals, so a gap of exactly the tolerance may come out a hair above it.
TIME_ROUNDING = 1e-6


class Shot(NamedTuple):
    rgb: Path
    depth: Path
    c2w: Matrix
    intrinsics: Callable[[], Matrix]  # read only if the frame is chosen


class Rule(NamedTuple):
    """The limits that differ between sensors."""

    size: tuple[int, int] | None  # the frame size required, which also makes the field of view a requirement
    valid_depth: float  # the least share of an eligible frame
    rotation_error: float  # the most for an eligible frame
    geometry_error: float  # the most for the median over neighbouring frames


# Structured-light sensors leave more holes than ARKit's filled LiDAR maps, and are noisier.
KINECT_RULE = Rule(size=None, valid_depth=0.5, rotation_error=1e-2, geometry_error=0.03)


@dataclass
class Scan:
    """A reader fills this in as it goes, so that its counts outlive an exclusion."""

    folder: Path
    name: str
    place: str
    units_per_metre: float = MILLIMETRES
    rule: Rule = KINECT_RULE
    spacings: tuple[int, ...] | None = None  # None: every spacing that fits
    shots: list[Shot] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)


def text_rows(path: Path, width: int, form: str, *, numbers: int | None = None) -> Iterator[list[str]]:
    """Each line's `width` words, less blank lines and comments. The first `numbers` (or all) must be numbers."""
    for line_number, line in enumerate(path.read_text("utf-8-sig", errors="replace").splitlines(), 1):
        words = line.split()
        if words and not words[0].startswith("#"):
            if len(words) != width or not all(map(_is_number, words[:numbers])):
                raise InputError(f"{path}, line {line_number}: expected {form}, but found {line[:SHOWN_CHARACTERS]!r}")
            yield words


def number_rows(path: Path, width: int, form: str, *, height: int | None = None) -> Matrix:
    rows = np.array(list(text_rows(path, width, form)), dtype=np.float64)
    if len(rows) == 0 or height not in (None, len(rows)):
        raise InputError(f"{path}: expected {form} on each of {height or 'its'} line(s), but found {len(rows)} lines")
    return rows


def timed_rows(path: Path, width: int, form: str) -> Matrix:
    """The finite rows of a trajectory, in order of their first number."""
    rows = number_rows(path, width, form)
    finite: Matrix = rows[np.isfinite(rows).all(axis=1)]
    return finite[np.argsort(finite[:, 0], kind="stable")]


def nearest(times: Matrix, time: float, tolerance: float) -> int | None:
    """The index of the closest of the sorted times, if it is within the tolerance."""
    after = int(np.searchsorted(times, time))
    near = [index for index in (after - 1, after) if 0 <= index < len(times)]
    gap, index = min(((abs(times[index] - time), index) for index in near), default=(np.inf, None))
    return index if gap <= tolerance + TIME_ROUNDING else None


def rigid(rotation: Matrix, translation: Matrix) -> Matrix:
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = rotation, translation
    return pose


def _is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True
