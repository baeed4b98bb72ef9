"""Encoders: from the frames that have arrived to a first state."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..frames import Frames
from ..signature import Device, kernel
from .backend import planar_depth
from .gaussians import LOG_SCALE, LOGIT, MEAN, ROWS, SH, SH_COEFFICIENTS, Array, Gaussians
from .maths import SH0

ENCODERS = ("depthsplat", "lift")
SIZE_MAX = 4096
LIFT_OPACITY = 0.9
LIFT_SIGMA = 0.5  # of an encoder pixel's footprint
DEPTHSPLAT_STRIDE = 32  # its coarsest features
DEPTHSPLAT_NEEDS = (
    "It needs a checkout of github.com/cvg/depthsplat, with github.com/facebookresearch/dinov2 cloned inside it, "
    "and the checkpoint "
    "depthsplat-gs-base-re10kdl3dv-448x768-randview2-6-f8ddd845.pth from huggingface.co/haofeixu/depthsplat. "
    "Pass `--set depthsplat_checkout=DIR --set depthsplat_checkpoint=FILE`, "
    "or choose the encoder that needs no weights with `--set encoder=lift`."
)


@kernel(cell=True, gpu=True)
def encode(
    frames: Frames,
    *,
    encoder: str,
    size: list[int],
    scale_max: float,
    checkout: Path | None = None,
    checkpoint: Path | None = None,
    device: Device = "cpu",
) -> Gaussians:
    """Turn the frames into Gaussians, one for each encoder pixel, with the encoder "depthsplat" or "lift"."""
    encode_ready(encoder=encoder, size=size, scale_max=scale_max, checkout=checkout, checkpoint=checkpoint)
    height, width = map(int, size)
    if encoder == "lift":
        return lift(frames, height, width, scale_max, device)
    from .depthsplat import encode_depthsplat

    assert checkout and checkpoint
    return encode_depthsplat(frames, [height, width], scale_max, Path(checkout), Path(checkpoint), device)


def encode_ready(
    *, encoder: str | None = None, checkout: Path | None = None, checkpoint: Path | None = None, **constants: Any
) -> None:
    """Raise InputError for constant arguments that `encode` would refuse."""
    if encoder is not None and encoder not in ENCODERS:
        raise InputError(f'splat.encode: unknown encoder {encoder!r}; the encoders are "depthsplat" and "lift"')
    size, scale_max = constants.get("size", [1, 1]), constants.get("scale_max", 1)
    if np.shape(size) != (2,) or any(side not in range(1, SIZE_MAX + 1) for side in size):
        raise InputError(f"splat.encode: size must be [height, width], whole numbers from 1 to {SIZE_MAX}, not {size}")
    if not (isinstance(scale_max, int | float) and scale_max > 0):
        raise InputError(f"splat.encode: scale_max must be a positive number of metres, not {scale_max!r}")
    if encoder == "depthsplat":
        _depthsplat_ready(constants.get("size", []), checkout, checkpoint)


def _depthsplat_ready(size: list[int], checkout: Path | None, checkpoint: Path | None) -> None:
    where = 'splat.encode: the encoder "depthsplat"'
    files = []
    for name, path, exists in (("checkout", checkout, Path.is_dir), ("checkpoint", checkpoint, Path.is_file)):
        if not (path and exists(Path(path))):
            cause = f"cannot find its {name} at {path}" if path else f"was given no {name}"
            raise InputError(f"{where} {cause}. {DEPTHSPLAT_NEEDS}")
        files.append(Path(path))
    if any(side % DEPTHSPLAT_STRIDE for side in size):
        raise InputError(f"{where} needs a size in multiples of {DEPTHSPLAT_STRIDE}, not {size}")
    from .depthsplat_checkout import load_network

    load_network(*files)  # now, so that a wrong checkpoint is refused before it is locked


def lift(frames: Frames, height: int, width: int, scale_max: float, device: Device) -> Gaussians:
    """One round Gaussian at each valid encoder pixel's measured point, in the order view, row, column."""
    xp: Any = np
    if device == "cuda":
        import torch as xp

    def put(array: Any) -> Array:
        return xp.asarray(np.array(array), device=device)

    views, source_height, source_width = frames.depth.shape
    rows, columns = _centres(source_height, height), _centres(source_width, width)
    depth = put(planar_depth(frames))[:, put(_nearest(rows))][:, :, put(_nearest(columns))]
    rgb = xp.asarray(put(frames.rgb.transpose(3, 0, 1, 2)), dtype=xp.float32)
    above, below, share = map(put, _neighbours(rows, source_height))
    rgb = rgb[:, :, above] + (rgb[:, :, below] - rgb[:, :, above]) * share[:, None]
    left, right, share = map(put, _neighbours(columns, source_width))
    rgb = rgb[..., left] + (rgb[..., right] - rgb[..., left]) * share

    # A pixel's ray, scaled to planar depth 1, is the sum of a part for its column and a part for its row.
    c2w = np.stack([camera.c2w for camera in frames.cameras], axis=-1)
    rays = np.stack([camera.c2w[:3, :3] @ np.linalg.inv(camera.intrinsics) for camera in frames.cameras], axis=-1)
    across = put(rays[:, 0, :, None, None] * columns)
    down = put(rays[:, 1, :, None, None] * rows[:, None] + rays[:, 2, :, None, None])
    means = put(c2w[:3, 3, :, None, None]) + depth * (across + down)
    focal = np.array([camera.intrinsics[0, 0] * width / source_width for camera in frames.cameras])
    sigma = depth * put(LIFT_SIGMA / focal)[:, None, None]

    (valid,) = xp.where(depth.reshape(views * height * width) > 0)
    parameters = xp.zeros((ROWS, len(valid)), dtype=xp.float32, device=device)
    parameters[MEAN:LOG_SCALE] = means.reshape(3, -1)[:, valid]
    parameters[LOG_SCALE:LOGIT] = xp.log(sigma.reshape(-1)[valid].clip(max=scale_max))
    parameters[LOGIT] = math.log(LIFT_OPACITY / (1 - LIFT_OPACITY))
    parameters[SH::SH_COEFFICIENTS] = (rgb.reshape(3, -1)[:, valid] / 255 - 0.5) / SH0
    rotations = xp.zeros((4, len(valid)), dtype=xp.float32, device=device)
    rotations[0] = 1
    return Gaussians(parameters, rotations)


def _centres(source: int, resized: int) -> Array:
    """The resized pixels' centres, in the source's pixel coordinates."""
    return (np.arange(resized) + 0.5) * source / resized - 0.5


def _nearest(centres: Array) -> Array:
    return np.floor(centres + 0.5).astype(np.int64)


def _neighbours(centres: Array, source: int) -> tuple[Array, Array, Array]:
    """The source pixels on either side of each centre, and the second one's share."""
    held = centres.clip(0, source - 1)
    first = held.astype(np.int64)
    return first, np.minimum(first + 1, source - 1), (held - first).astype(np.float32)
