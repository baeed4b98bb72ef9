"""What a back end implements, and the plain arrays that it is given. `.cpu` and `.gpu` are the two back ends."""

from collections.abc import Sequence
from importlib import import_module
from typing import NamedTuple, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..frames import Camera, Frames
from ..signature import Device
from .gaussians import LOG_SCALE, LOGIT, MEAN, ROWS, SH, SH_COEFFICIENTS, Gaussians
from .maths import BETA1, BETA2, FRUSTUM_MARGIN

Floats = NDArray[np.float32]

CAMERA_COLUMNS = 24
MEAN_RATE = 1.6e-4  # times the scene's extent
LOG_SCALE_RATE = 5e-3
LOGIT_RATE = 2.5e-2
SH_DC_RATE = 2.5e-3
SH_HIGHER_RATE = 1.25e-4


class Images(NamedTuple):
    depth: Floats  # (views, height, width): the weighted sum of planar depths, not divided by alpha
    alpha: Floats  # (views, height, width)
    rgb: Floats  # (views, height, width, 3)


class Objective(NamedTuple):
    """The loss is the sum of `maths.pixel_loss` over every pixel of every view."""

    cameras: Floats  # from `camera_table`
    rgb: Floats  # (views, height, width, 3), in [0, 1]
    depth: Floats  # (views, height, width), planar; 0 where invalid
    weights: Floats  # (2,): 1 / valid pixels, and rgb_weight / (3 * pixels)


class Schedule(NamedTuple):
    """The arguments of `maths.adam`."""

    rates: Floats  # (ROWS,)
    corrections: Floats  # (updates, 2): for update k = 1, 2, ..., 1 / (1 - BETA1^k) and 1 / sqrt(1 - BETA2^k)
    eps: float


class Trajectory(NamedTuple):
    snapshots: list[Gaussians]  # one for each of the steps that was reached
    seconds: list[float]  # for each snapshot, the time from the call's start
    losses: NDArray[np.float64]  # the loss before each update that was made


class Backend(Protocol):
    """A module with these functions. All are thread-safe and bitwise deterministic, and leave their inputs unchanged.

    A state may arrive on either device, and may hold no Gaussians. Depth ties break by the Gaussians' order.
    """

    def render(self, state: Gaussians, cameras: Floats, height: int, width: int) -> Images:
        """One image for each row of a `camera_table`. A view's bits do not depend on the other views."""

    def gradients(self, state: Gaussians, objective: Objective) -> tuple[float, Floats]:
        """The loss, and its gradient in the shape of `state.parameters`."""

    def optimise(self, state: Gaussians, objective: Objective, schedule: Schedule, steps: Sequence[int]) -> Trajectory:
        """Run Adam, with a snapshot after each of `steps` (positive, increasing). Stop at a non-finite loss."""


def backend(device: Device) -> Backend:
    """Imported on first use, so that the CPU needs neither torch nor Triton."""
    if device not in ("cpu", "cuda"):
        raise InputError(f'device: expected "cpu" or "cuda", found {device!r}')
    return cast(Backend, import_module(".cpu" if device == "cpu" else ".gpu", __package__))


def camera_table(cameras: Sequence[Camera]) -> Floats:
    """A row a camera, for `maths.unpack_camera`.

    World-to-camera rotation (9) and translation (3); the centre (3); fx, fy, cx, cy; the least and greatest x/z, then
    y/z, that the Jacobian uses (the image's edges, and FRUSTUM_MARGIN half-images beyond); one unused column.
    """
    table = np.zeros((len(cameras), CAMERA_COLUMNS), np.float32)
    for row, camera in zip(table, cameras, strict=True):
        (fx, skew, cx), (_, fy, cy), _ = camera.intrinsics.tolist()
        if skew:
            raise InputError(f"intrinsics: the splat kernels need a camera without skew, found {skew}")
        w2c = np.linalg.inv(camera.c2w)
        row[:9], row[9:12], row[12:15] = w2c[:3, :3].ravel(), w2c[:3, 3], camera.c2w[:3, 3]
        row[15:23] = fx, fy, cx, cy, *_slope_limits(fx, cx, camera.width), *_slope_limits(fy, cy, camera.height)
    return table


def _slope_limits(focal: float, centre: float, size: int) -> tuple[float, float]:
    margin = FRUSTUM_MARGIN * size / 2
    return (-0.5 - margin - centre) / focal, (size - 0.5 + margin - centre) / focal


def planar_depth(frames: Frames) -> Floats:
    """The frames' ray distances as planar z; 0 where invalid."""
    planar = np.empty(frames.depth.shape, np.float32)
    ray_lengths: dict[tuple[float, ...], NDArray[np.float64]] = {}  # most views share a lens
    for view, camera in enumerate(frames.cameras):
        (fx, _, cx), (_, fy, cy), _ = camera.intrinsics.tolist()
        if (lens := (fx, fy, cx, cy)) not in ray_lengths:
            across, down = (np.arange(camera.width) - cx) / fx, (np.arange(camera.height)[:, None] - cy) / fy
            ray_lengths[lens] = np.sqrt(across**2 + (down**2 + 1))
        np.divide(frames.depth[view], ray_lengths[lens], out=planar[view])
    planar[~((planar > 0) & (planar < np.inf))] = 0
    return planar


def objective(frames: Frames, rgb_weight: float = 0.5) -> Objective:
    depth = planar_depth(frames)
    weights = np.array([1 / max(int(np.count_nonzero(depth > 0)), 1), rgb_weight / frames.rgb.size], np.float32)
    return Objective(camera_table(frames.cameras), np.divide(frames.rgb, 255, dtype=np.float32), depth, weights)


def schedule(target: Objective, updates: int, lr_scale: float = 1.0, eps: float = 1e-15) -> Schedule:
    valid = target.depth[target.depth > 0]
    middle = (len(valid) - 1) // 2
    extent = float(np.partition(valid, middle)[middle]) if len(valid) else 0.0
    rates = np.full(ROWS, SH_HIGHER_RATE)
    rates[MEAN:LOG_SCALE], rates[LOG_SCALE:LOGIT], rates[LOGIT] = MEAN_RATE * extent, LOG_SCALE_RATE, LOGIT_RATE
    rates[SH::SH_COEFFICIENTS] = SH_DC_RATE
    update = np.arange(1, updates + 1)
    corrections = np.stack([1 / (1 - BETA1**update), 1 / np.sqrt(1 - BETA2**update)], axis=1)
    return Schedule((rates * lr_scale).astype(np.float32), corrections.astype(np.float32), eps)
