"""Test-time training and rendering of Gaussians, on whichever back end the device has."""

import math
import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from ..frames import Camera, Frames
from ..signature import Device, Pixels, kernel, note_seconds
from .backend import backend, camera_table, objective, schedule
from .gaussians import Gaussians

NUMBERS = (int, float, np.integer, np.floating)
STEPS_MAX = 1_000_000
EPS_MIN = 1e-37  # anything smaller is zero in float32, and a Gaussian that no pixel sees would divide 0 by 0


class View(NamedTuple):
    depth: Pixels  # the weighted sum of planar depths, not divided by alpha
    alpha: Pixels
    rgb: Pixels  # (height, width, 3)


@kernel(cell=True, sweep="steps", gpu=True)
def ttt(
    cache: Gaussians,
    frames: Frames,
    *,
    steps: list[int],
    rgb_weight: float = 0.5,
    lr_scale: float = 1.0,
    eps: float = 1e-15,
    device: Device = "cpu",
) -> list[Gaussians]:
    """Fit the Gaussians to the frames with Adam, and give the state after each number of steps.

    The states are snapshots of one trajectory. Once it meets a non-finite number, that snapshot and all later ones
    are the cache, marked `reverted`.
    """
    ttt_ready(steps=steps, rgb_weight=rgb_weight, lr_scale=lr_scale, eps=eps)
    start = time.perf_counter()
    states, seconds = {0: cache}, {0: 0.0}
    if stops := sorted({int(count) for count in steps} - {0}):
        target = objective(frames, rgb_weight)
        adam = schedule(target, stops[-1], lr_scale, eps)
        set_up = time.perf_counter() - start
        trajectory = backend(device).optimise(cache, target, adam, stops)
        # Adam never makes a non-finite parameter finite again, so checking the snapshots checks every step.
        for stop, state, elapsed in zip(stops, trajectory.snapshots, trajectory.seconds, strict=False):
            if state.finite():
                states[stop], seconds[stop] = state, set_up + elapsed
    note_seconds([seconds.get(count, time.perf_counter() - start) for count in steps])
    return [states.get(count, replace(cache, reverted=True)) for count in steps]


def ttt_ready(
    *, steps: object = 0, rgb_weight: object = 0, lr_scale: object = 0, eps: object = EPS_MIN, **constants: object
) -> None:
    """Raise InputError for constant arguments that `ttt` would refuse."""
    for count in steps if isinstance(steps, list | tuple) else [steps]:
        if not (isinstance(count, NUMBERS) and 0 <= count <= STEPS_MAX and count == int(count)):
            raise InputError(f"splat.ttt: steps must be whole numbers from 0 to {STEPS_MAX}, found {count!r}")
    for name, value, least in (("rgb_weight", rgb_weight, 0), ("lr_scale", lr_scale, 0), ("eps", eps, EPS_MIN)):
        if not (isinstance(value, NUMBERS) and least <= value < math.inf):
            raise InputError(f"splat.ttt: {name} must be a finite number of at least {least}, found {value!r}")


@kernel(cell=True, gpu=True)
def render(state: Gaussians, camera: Camera, *, device: Device = "cpu") -> View:
    """Render the Gaussians from a camera: raw depth, alpha and colour."""
    images = backend(device).render(state, camera_table([camera]), camera.height, camera.width)
    return View(images.depth[0], images.alpha[0], images.rgb[0])
