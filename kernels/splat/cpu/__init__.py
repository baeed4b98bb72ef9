"""The CPU back end. One thread draws a whole view and each sum has a fixed order, so threads cannot change a bit."""

import math
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

from ..backend import Floats, Images, Objective, Schedule, Trajectory
from ..gaussians import ROWS, Gaussians
from ..maths import BETA1_REST
from .layout import from_chunks, from_tiles
from .scene import Fit, Scene

THREADS: int = numba.config.NUMBA_NUM_THREADS


def render(state: Gaussians, cameras: Floats, height: int, width: int) -> Images:
    scene = Scene(state, cameras, height, width, THREADS)
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(scene.draw, range(len(cameras))))
    images = from_tiles(scene.images, height, width)
    return Images(images[..., 3].copy(), images[..., 4].copy(), images[..., :3].copy())


def gradients(state: Gaussians, objective: Objective) -> tuple[float, Floats]:
    fit = Fit(state, objective, THREADS)
    with ThreadPoolExecutor(THREADS) as pool:
        loss = fit.measure(pool)
        fit.update(pool, rates=np.zeros(ROWS, np.float32), corrections=np.ones(2, np.float32), eps=1)
    # After one update, Adam's first moment is a fixed multiple of the gradient.
    return loss, from_chunks(fit.moments[:, :, 0], len(state)) / np.float32(BETA1_REST)


def optimise(state: Gaussians, objective: Objective, schedule: Schedule, steps: Sequence[int]) -> Trajectory:
    start = time.perf_counter()
    fit = Fit(state, objective, THREADS)
    snapshots, seconds, losses = [], [], []
    with ThreadPoolExecutor(THREADS) as pool:
        for update in range(max(steps, default=0)):
            if not math.isfinite(loss := fit.measure(pool)):
                break
            losses.append(loss)
            fit.update(pool, schedule.rates, schedule.corrections[update], schedule.eps)
            if update + 1 in steps:
                snapshots.append(Gaussians(from_chunks(fit.chunks[:, :ROWS], len(state)), fit.rotations))
                seconds.append(time.perf_counter() - start)
    return Trajectory(snapshots, seconds, np.array(losses))
