"""The study's choice of anchor, contexts and queries among a record's eligible frames."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..frames import Camera
from ..sources.writer import Roles
from .images import unit_depth_rays
from .scan import Matrix

MIN_ELIGIBLE = 7
NEAR, FAR = 0.21425, 5.67204  # metres
BOX_GROWTH = 1.1
MIN_BOX_SIDE = 1.0
GRID, PROBES = 16, 128
MIN_SHARED_PROBES = 2

_CELLS = np.arange(PROBES) * (GRID**3 - 1) // (PROBES - 1)
_PROBE_SHARES = (np.column_stack([_CELLS % GRID, _CELLS // GRID % GRID, _CELLS // GRID**2]) + 0.5) / GRID


def assign_roles(eligible: Mapping[int, Camera]) -> Roles:
    """The contexts are the first two disjoint pairs of frames whose views overlap, each with the anchor."""
    anchor, *others, first_query, last_query = sorted(eligible)
    frusta = {frame: _Frustum(eligible[frame], eligible[anchor]) for frame in (anchor, *others)}
    feasible = [pair for pair in combinations(others, 2) if _overlap([frusta[frame] for frame in (anchor, *pair)])]
    for first, second in combinations(feasible, 2):
        if set(first).isdisjoint(second):
            return Roles((anchor, *first), (anchor, *second), (first_query, last_query))
    raise InputError("no two separate pairs of frames overlap enough to be the contexts")


class _Frustum:
    """A camera in the anchor's frame."""

    def __init__(self, camera: Camera, anchor: Camera) -> None:
        pose = np.linalg.inv(anchor.c2w) @ camera.c2w
        rays = pose[:3, :3] @ unit_depth_rays(camera.intrinsics, (camera.height, camera.width)).reshape(3, -1)
        rays /= np.linalg.norm(rays, axis=0)
        extremes = np.array([rays.min(axis=1), rays.max(axis=1)])
        self.bounds = pose[:3, 3] + np.concatenate([NEAR * extremes, FAR * extremes])
        self._projection = camera.intrinsics @ np.linalg.inv(pose)[:3]
        self._last_pixel = np.array([camera.width - 1, camera.height - 1])

    def sees(self, points: Matrix) -> NDArray[np.bool_]:
        seen = points @ self._projection[:, :3].T + self._projection[:, 3]
        lateral, forward = seen[:, :2], seen[:, 2:]
        inside = (forward > np.finfo(np.float64).eps) & (lateral >= 0) & (lateral <= self._last_pixel * forward)
        return np.asarray(inside.all(axis=1))


def _overlap(frusta: Sequence[_Frustum]) -> bool:
    bounds = np.concatenate([frustum.bounds for frustum in frusta])
    low, high = bounds.min(axis=0), bounds.max(axis=0)
    sides = np.maximum(BOX_GROWTH * (high - low), MIN_BOX_SIDE)
    probes = (low + high) / 2 + (_PROBE_SHARES - 0.5) * sides
    seen_by = np.sum([frustum.sees(probes) for frustum in frusta], axis=0)
    return int(np.count_nonzero(seen_by >= 2)) >= MIN_SHARED_PROBES
