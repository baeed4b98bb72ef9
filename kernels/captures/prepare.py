"""From a scan's usable frames to one record, by the study's preparation rule."""

from collections import Counter
from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from ..sources.manifest import rotation_error
from ..sources.writer import FRAMES_PER_RECORD, Roles, View
from .images import Crop, Raw, choose_crop, describe, load, quarter_turn, to_view, unit_depth_rays
from .roles import MIN_ELIGIBLE, assign_roles
from .scan import Matrix, Rule, Scan, Shot

TARGET_DEGREES = 15.4  # between neighbouring frames of a record
DEGREE_DECIMALS = 9  # closer than this is a tie
INTRINSICS_DRIFT = 0.5  # pixels
DARK_LEVEL, MAX_DARK_SHARE = 2, 0.999
CHECK_STRIDE = 4
MIN_CHECK_DEPTH = 1e-6
MIN_LANDING = 0.05
STREAM_FRAMES = 4


class Prepared(NamedTuple):
    views: dict[int, View]
    roles: Roles
    spacing: int
    sources: list[str]  # the name of each frame's depth image


def prepare(scan: Scan, spacings: Sequence[int] | None) -> Prepared:
    """Raises InputError with the reason for excluding the scan."""
    spacing = choose_spacing(scan.shots, spacings)
    raws = _upright([load(shot, scan.units_per_metre) for shot in _spaced(scan.shots, spacing)], scan)
    _check_one_camera(raws, scan.rule)
    crop = choose_crop(raws[0], may_narrow=scan.rule.size is None)
    _check_geometry(raws, scan.rule)
    faults = [_ineligibility(raw, crop, scan.rule) for raw in raws]
    if (count := faults.count(None)) < MIN_ELIGIBLE:
        causes = ", ".join(f"{times} with {fault}" for fault, times in Counter(filter(None, faults)).items())
        raise InputError(
            f"only {count} of its {len(raws)} frames are eligible, and {MIN_ELIGIBLE} are needed ({causes})"
        )
    views = {frame: to_view(raw, crop) for frame, raw in enumerate(raws)}
    roles = assign_roles({frame: view.camera for frame, view in views.items() if faults[frame] is None})
    # Left in, such a frame would join the stream and arrive after the query that it helps to predict.
    for frame in set(range(roles.queries[0], len(raws))) - set(roles.queries):
        del views[frame]
        scan.dropped["ineligible, and later than the first query"] += 1
    if len(views.keys() - set().union(*roles)) < STREAM_FRAMES:
        raise InputError(f"fewer than {STREAM_FRAMES} frames are left for the stream before the first query")
    return Prepared(views, roles, spacing, [raws[frame].path.name for frame in views])


def choose_spacing(shots: Sequence[Shot], spacings: Sequence[int] | None) -> int:
    """The spacing whose median turn between frames is nearest the target; the smaller one at a tie."""
    steps = FRAMES_PER_RECORD - 1
    fitting = range(1, (len(shots) - 1) // steps + 1)
    if not (candidates := [spacing for spacing in fitting if spacings is None or spacing in spacings]):
        least = min(spacings or [1])
        hint = "; smaller ones can be given with --spacings" if fitting else ""
        need = f"{FRAMES_PER_RECORD} frames at a spacing of {least} need {least * steps + 1}"
        raise InputError(f"it has {len(shots)} usable frames, and {need}{hint}")

    def miss(spacing: int) -> float:
        turns = [_degrees(first.c2w, second.c2w) for first, second in pairwise(_spaced(shots, spacing))]
        return round(abs(float(np.median(turns)) - TARGET_DEGREES), DEGREE_DECIMALS)

    return min(candidates, key=miss)


def _spaced(shots: Sequence[Shot], spacing: int) -> Sequence[Shot]:
    return shots[: spacing * FRAMES_PER_RECORD : spacing]


def _degrees(first: Matrix, second: Matrix) -> float:
    cosine = (np.sum(first[:3, :3] * second[:3, :3]) - 1) / 2
    return float(np.degrees(np.arccos(np.clip(cosine, -1, 1))))


def _upright(raws: list[Raw], scan: Scan) -> list[Raw]:
    """Turn back any frame that was rolled by 90 degrees, to the side on which its nearest neighbour lies."""
    usual = Counter(raw.planar.shape for raw in raws).most_common(1)[0][0]
    upright = [frame for frame, raw in enumerate(raws) if raw.planar.shape == usual]
    for frame, raw in enumerate(raws):
        if frame not in upright and raw.planar.shape == usual[::-1]:
            neighbour = raws[min((abs(other - frame), other) for other in upright)[1]].c2w
            left = quarter_turn(raw)
            right = quarter_turn(quarter_turn(left))
            raws[frame] = left if _degrees(left.c2w, neighbour) < _degrees(right.c2w, neighbour) else right
            scan.notes.append(f"{raw.path.name} was rolled by 90 degrees, and was turned back with its camera")
    return raws


def _check_one_camera(raws: Sequence[Raw], rule: Rule) -> None:
    height, width = rule.size or raws[0].planar.shape
    for raw in raws:
        if raw.planar.shape != (height, width):
            raise InputError(f"{raw.path} is {describe(raw.planar)}, not {height} x {width}")
        if (drift := np.abs(raw.intrinsics - raws[0].intrinsics).max()) > INTRINSICS_DRIFT:
            limit = f"the limit is {INTRINSICS_DRIFT}"
            raise InputError(f"the intrinsics of {raw.path} differ from the first frame's by {drift:.3g}; {limit}")


def _ineligibility(raw: Raw, crop: Crop, rule: Rule) -> str | None:
    if (reduce(np.maximum, crop.of(raw.rgb).T) <= DARK_LEVEL).mean() > MAX_DARK_SHARE:
        return "a black image"
    if (crop.of(raw.planar) > 0).mean() < rule.valid_depth:
        return f"under {rule.valid_depth:.0%} valid depth"
    if rotation_error(raw.c2w) > rule.rotation_error:
        return "a distorted pose"
    return None


def _check_geometry(raws: Sequence[Raw], rule: Rule) -> None:
    """Depth carried into the next frame must agree with it. Wrong units, poses or intrinsics show here."""
    errors, landings = zip(*(_agreement(first, second) for first, second in pairwise(raws)), strict=True)
    if (landing := np.median(landings)) < MIN_LANDING:
        overlap = f"{landing:.1%} of a frame's points land in the next, and {MIN_LANDING:.0%} must"
        raise InputError(f"its frames hardly overlap: {overlap}")
    if (error := np.nanmedian(errors)) > rule.geometry_error:
        mismatch = f"neighbouring frames differ by {error:.2%} in depth, and the limit is {rule.geometry_error:.0%}"
        raise InputError(f"its depth, poses and intrinsics do not agree: {mismatch}")


def _agreement(first: Raw, second: Raw) -> tuple[float, float]:
    """The median relative depth error of the first frame's points in the second, and the share that land there."""
    planar = first.planar[::CHECK_STRIDE, ::CHECK_STRIDE]
    points = (unit_depth_rays(first.intrinsics, first.planar.shape, CHECK_STRIDE) * planar)[:, planar > 0].T
    motion = first.intrinsics @ (np.linalg.inv(second.c2w) @ first.c2w)[:3]
    seen = points @ motion[:, :3].T + motion[:, 3]
    seen = seen[seen[:, 2] > MIN_CHECK_DEPTH]
    pixels = np.round(seen[:, :2] / seen[:, 2:])
    inside = ((pixels >= 0) & (pixels < second.planar.shape[::-1])).all(axis=1)
    columns, rows = pixels[inside].astype(np.intp).T
    measured = second.planar[rows, columns]
    errors = np.abs(seen[inside, 2] - measured)[measured > 0] / measured[measured > 0]
    return (float(np.median(errors)), len(errors) / len(points)) if len(errors) else (np.nan, 0.0)
