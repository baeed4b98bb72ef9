"""The `depthsplat` encoder: DepthSplat's network (Xu et al. 2025), with the measured depth put in place of its own."""

import math
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.functional import interpolate

from ..errors import InputError, ResourceError
from ..frames import Camera, Frames
from ..signature import Device
from .backend import Floats, planar_depth
from .depthsplat_checkout import load_network
from .gaussians import Gaussians

NEAR, FAR = 0.5, 200.0  # metres: the range in which the network looks for matches
MIN_VIEWS = 2

# DepthSplat's rasteriser evaluates the usual basis at (z, x, y). Row k writes that term k in the usual axes.
_SINE = math.sqrt(3) / 2
TO_USUAL_AXES = np.array(
    [
        [1, 0, 0, 0, 0, 0, 0, 0, 0],
        [0, 0, 0, 1, 0, 0, 0, 0, 0],
        [0, -1, 0, 0, 0, 0, 0, 0, 0],
        [0, 0, -1, 0, 0, 0, 0, 0, 0],
        [0, 0, 0, 0, 0, 0, 0, -1, 0],
        [0, 0, 0, 0, -1, 0, 0, 0, 0],
        [0, 0, 0, 0, 0, 0, -0.5, 0, -_SINE],
        [0, 0, 0, 0, 0, 1, 0, 0, 0],
        [0, 0, 0, 0, 0, 0, _SINE, 0, -0.5],
    ]
)

# A forward pass writes to the network (its number of views, our hook and cap), so one runs at a time.
_running = threading.Lock()


@dataclass(frozen=True, eq=False)
class EncodedGaussians(Gaussians):
    network_depth: Floats = field(kw_only=True)  # (views, height, width): planar, before the measured depth went in


def encode_depthsplat(
    frames: Frames, size: list[int], scale_max: float, checkout: Path, checkpoint: Path, device: Device
) -> EncodedGaussians:
    """One Gaussian for each encoder pixel, in the order view, row, column."""
    where = f'splat.encode: the encoder "depthsplat", on the episode {frames.key!r},'
    if len(frames.cameras) < MIN_VIEWS:
        raise InputError(f"{where} needs at least {MIN_VIEWS} arrived frames to match")
    network = load_network(checkout, checkpoint)
    measured = interpolate(torch.tensor(planar_depth(frames))[None], size, mode="nearest-exact")
    try:
        splats, network_depth = _run(network, _context(frames, size), measured, scale_max, device)
    except torch.OutOfMemoryError as error:
        raise ResourceError(f"{where} ran out of memory: {error}") from None
    means, covariances, opacities, harmonics = splats
    try:
        state = Gaussians.from_covariances(means, covariances, opacities, (harmonics @ TO_USUAL_AXES).swapaxes(1, 2))
    except InputError as error:
        raise InputError(f"{where} gave unusable {error}") from None
    state = state.to(device)
    return EncodedGaussians(state.parameters, state.rotations, network_depth=network_depth)


def _context(frames: Frames, size: list[int]) -> dict[str, torch.Tensor]:
    """The frames as the network takes them: a batch of one."""
    rgb = torch.tensor(frames.rgb).permute(0, 3, 1, 2).contiguous() / 255
    parts = {
        "image": interpolate(rgb, size, mode="bilinear"),
        "intrinsics": np.array([_normalised_intrinsics(camera) for camera in frames.cameras]),
        "extrinsics": np.array([_nearest_rigid(camera) for camera in frames.cameras]),
        "near": [NEAR] * len(rgb),
        "far": [FAR] * len(rgb),
    }
    return {name: torch.as_tensor(part, dtype=torch.float32)[None] for name, part in parts.items()}


def _normalised_intrinsics(camera: Camera) -> Any:
    """For an image that spans 0 to 1, edge to edge."""
    return np.diag([1 / camera.width, 1 / camera.height, 1]) @ [[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]] @ camera.intrinsics


def _nearest_rigid(camera: Camera) -> Any:
    """The network rotates its harmonics by the pose, and refuses a rotation that has drifted."""
    left, _, right = np.linalg.svd(camera.c2w[:3, :3])
    pose = camera.c2w.copy()
    pose[:3, :3] = left @ right
    return pose


def _run(
    network: Any, context: dict[str, torch.Tensor], measured: torch.Tensor, scale_max: float, device: Device
) -> tuple[list[Floats], Floats]:
    """The means, covariances, opacities and harmonics, and the depth that the network had found by itself."""
    own_depths = []

    def inject(_module: object, _arguments: object, results: dict[str, list[torch.Tensor]]) -> None:
        own, known = results["depth_preds"][-1], measured.to(device)
        own_depths.append(own[0].cpu().numpy())
        results["depth_preds"][-1] = torch.where(known > 0, known, own)

    with (
        _running,
        torch.no_grad(),
        torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True, allow_tf32=False),
        network.depth_predictor.register_forward_hook(inject),
    ):
        network.cfg.gaussian_adapter.gaussian_scale_max = scale_max
        splats = network.to(device)({name: part.to(device) for name, part in context.items()}, global_step=0)
        parts = (splats.means, splats.covariances, splats.opacities, splats.harmonics)
        return [part[0].cpu().numpy() for part in parts], own_depths[0]
