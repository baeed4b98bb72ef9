"""The same TTT on gsplat at its fastest: unpacked, all views and depth in one call, fused Adam, and no waiting."""

import numpy as np
import torch

from caju_dsl.kernels.splat import maths
from caju_dsl.kernels.splat.backend import objective, schedule
from caju_dsl.kernels.splat.gaussians import LOG_SCALE, LOGIT, MEAN, SH


def ttt(cache, frames, steps, tile_size):
    """The loss before each update. `cache` is on the GPU."""
    from gsplat import rasterization

    target, rows = objective(frames), cache.parameters.T
    rates = schedule(target, steps).rates[[MEAN, LOG_SCALE, LOGIT, SH, SH + 1]].tolist()
    sh = rows[:, SH:].reshape(-1, 3, 9).mT
    parts = [rows[:, MEAN:LOG_SCALE], rows[:, LOG_SCALE:LOGIT], rows[:, LOGIT], sh[:, :1], sh[:, 1:]]
    parts = [part.clone(memory_format=torch.contiguous_format).requires_grad_() for part in parts]
    groups = [{"params": [part], "lr": rate} for part, rate in zip(parts, rates, strict=True)]
    adam = torch.optim.Adam(groups, eps=1e-15, fused=True)

    def put(array):
        return torch.tensor(np.array(array), dtype=torch.float32, device="cuda")

    half_pixel = np.array([[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]])  # gsplat's pixel centres
    intrinsics = put([camera.intrinsics + half_pixel for camera in frames.cameras])
    w2c = put([np.linalg.inv(camera.c2w) for camera in frames.cameras])
    depth_weights = np.where(target.depth > 0, target.weights[0] / np.maximum(target.depth, maths.DEPTH_FLOOR), 0)
    weights = put(np.concatenate([np.full_like(target.rgb, target.weights[1]), depth_weights[..., None]], -1))
    truth = put(np.concatenate([target.rgb, target.depth[..., None]], -1))
    (means, log_scales, logits, *sh), rotations = parts, cache.rotations.T.contiguous()
    height, width = target.depth.shape[1:]
    options = {"near_plane": maths.NEAR, "sh_degree": 2, "packed": False, "render_mode": "RGB+D"}
    losses = []
    for _ in range(steps):
        splats = means, rotations, log_scales.exp(), logits.sigmoid(), torch.cat(sh, 1)
        images = rasterization(*splats, w2c, intrinsics, width, height, tile_size=tile_size, **options)[0]
        loss = ((images - truth).abs() * weights).sum()
        adam.zero_grad()
        loss.backward()
        adam.step()
        losses.append(loss.detach())
    return torch.stack(losses).tolist()
