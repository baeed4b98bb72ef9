"""The Triton back end; see `backend.Backend` and docs/splat-gpu.md."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch

from ...errors import InputError
from ..backend import Floats, Images, Objective, Schedule, Trajectory
from ..gaussians import ROWS, Gaussians
from ..maths import BETA1_REST
from .job import Job
from .layout import FIRST_MOMENT, INTERPRETED
from .workspace import Workspace

lock = threading.RLock()
workspace = Workspace("cpu" if INTERPRETED else "cuda")


@contextmanager
def _device() -> Iterator[Workspace]:
    if not (INTERPRETED or torch.cuda.is_available()):
        raise InputError("device: torch finds no CUDA GPU on this machine; use `--device cpu`")
    with lock:
        try:
            yield workspace
        except BaseException:
            workspace.clear()  # an attempt that was cut short leaves its counters dirty
            raise


def render(state: Gaussians, cameras: Floats, height: int, width: int) -> Images:
    with _device() as space:
        return Job(space, state, cameras, height, width).render()


def gradients(state: Gaussians, objective: Objective) -> tuple[float, Floats]:
    """Read from Adam's first moment after one update."""
    with _device() as space:
        job = Job(space, state, objective.cameras, *objective.depth.shape[1:], updates=1)
        job.aim(objective, Schedule(np.zeros(ROWS, np.float32), np.ones((1, 2), np.float32), 1.0))
        return float(job.advance(1)[0]), job.rows(int(FIRST_MOMENT)).cpu().numpy() / np.float32(BETA1_REST)


def optimise(state: Gaussians, objective: Objective, schedule: Schedule, steps: Sequence[int]) -> Trajectory:
    snapshots, seconds = [], []
    with _device() as space:
        start = time.perf_counter()
        job = Job(space, state, objective.cameras, *objective.depth.shape[1:], updates=len(schedule.corrections))
        job.aim(objective, schedule)
        for stop in steps:
            losses = job.advance(stop)
            if not np.isfinite(losses).all():
                return Trajectory(snapshots, seconds, losses[: np.isfinite(losses).argmin()])
            snapshots.append(Gaussians(job.rows(0).numpy() if INTERPRETED else job.rows(0), job.state.rotations))
            seconds.append(time.perf_counter() - start)
    return Trajectory(snapshots, seconds, losses)
