"""The Triton back end; see `backend.Backend` and docs/splat.md."""

import time
from collections.abc import Sequence

import numpy as np
import torch

from ...errors import InputError
from ..backend import Floats, Images, Objective, Schedule, Trajectory
from ..gaussians import ROWS, Gaussians
from ..maths import BETA1_REST
from .job import Fit, Render
from .layout import INTERPRETED
from .workspace import Workspace

# Renders are short, so they do not queue behind another thread's fit.
fitting, rendering = Workspace(), Workspace(priority=-1)


def _on_device(space: Workspace, state: Gaussians, results: int = 0) -> list[torch.Tensor]:
    """The parameters, the rotations, and room for results. They belong to the caller's stream, not the workspace's."""
    if not (INTERPRETED or torch.cuda.is_available()):
        raise InputError("device: torch finds no CUDA GPU on this machine; use `--device cpu`")
    try:
        moved = state.to("cpu" if INTERPRETED else "cuda")
        parts = [torch.as_tensor(part).float().contiguous() for part in (moved.parameters, moved.rotations)]
        return parts + [torch.empty_like(parts[0]) for _ in range(results)]
    except torch.OutOfMemoryError as error:
        raise space.shortage((1 + results) * state.parameters.nbytes + state.rotations.nbytes) from error


def render(state: Gaussians, cameras: Floats, height: int, width: int) -> Images:
    source = _on_device(rendering, state)
    with rendering.entered():
        return Render(rendering, source, cameras, height, width).images()


def gradients(state: Gaussians, objective: Objective) -> tuple[float, Floats]:
    """After one update, Adam's first moment is a fixed multiple of the gradient."""
    source = _on_device(fitting, state)
    with fitting.entered():
        fit = Fit(fitting, source, objective, Schedule(np.zeros(ROWS, np.float32), np.ones((1, 2), np.float32), 1.0))
        (loss,) = fit.run_to(1)
        return float(loss), fit.first_moments() / np.float32(BETA1_REST)


def optimise(state: Gaussians, objective: Objective, schedule: Schedule, steps: Sequence[int]) -> Trajectory:
    """The seconds leave out the wait for another thread's fit."""
    snapshots, seconds, losses = [], [], np.zeros(0)
    parameters, rotations, *copies = _on_device(fitting, state, results=len(steps))
    with fitting.entered():
        start = time.perf_counter()
        fit = Fit(fitting, [parameters, rotations], objective, schedule)
        for stop, copy in zip(steps, copies, strict=True):
            losses = fit.run_to(stop)
            if not np.isfinite(losses).all():
                return Trajectory(snapshots, seconds, losses[: np.isfinite(losses).argmin()])
            fit.copy_parameters(copy)
            snapshots.append(Gaussians(copy.numpy(), state.rotations) if INTERPRETED else Gaussians(copy, rotations))
            seconds.append(time.perf_counter() - start)
    return Trajectory(snapshots, seconds, losses)
