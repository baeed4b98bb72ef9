"""States to time TTT on, made from real records with the `lift` encoder."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import distance_transform_edt

from caju_dsl.kernels import splat
from caju_dsl.kernels.splat.gaussians import LOG_SCALE, LOGIT, Gaussians

SCALE_MAX = 0.1


def resized(frames, height, width):
    """The same views with another number of pixels, by nearest neighbour."""
    down, across = height / frames.depth.shape[1], width / frames.depth.shape[2]
    scale = np.array([[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2], [0, 0, 1]])
    cameras = tuple(replace(c, intrinsics=scale @ c.intrinsics, height=height, width=width) for c in frames.cameras)
    rows, columns = ((np.arange(height) + 0.5) / down).astype(int), ((np.arange(width) + 0.5) / across).astype(int)
    rgb, depth = (image.take(rows, 1).take(columns, 2) for image in (frames.rgb, frames.depth))
    return replace(frames, cameras=cameras, rgb=rgb, depth=depth)


def fine(frames, size):
    """`lift` with each hole filled from its nearest measurement, so that every encoder pixel has a Gaussian."""
    nearest = (distance_transform_edt(view <= 0, return_distances=False, return_indices=True) for view in frames.depth)
    depth = np.stack([view[tuple(source)] for view, source in zip(frames.depth, nearest, strict=True)])
    return splat.encode(replace(frames, depth=depth), encoder="lift", size=size, scale_max=SCALE_MAX)


def coarse(state, footprints=1):
    """Stands in for a learned encoder: skewed, turned, half-transparent Gaussians, about `footprints` pixels wide."""
    rng, parameters = np.random.default_rng(0), state.parameters.copy()
    log_scales = parameters[LOG_SCALE:LOGIT] + np.log(2 * footprints) + rng.normal(0, 0.7, (3, len(state)))
    opacities, rotations = rng.uniform(0.05, 0.6, len(state)), rng.normal(size=(4, len(state)))
    parameters[LOG_SCALE:LOGIT] = np.minimum(log_scales, np.log(SCALE_MAX))
    parameters[LOGIT] = np.log(opacities / (1 - opacities))
    return Gaussians(parameters, (rotations / np.linalg.norm(rotations, axis=0)).astype(np.float32))
