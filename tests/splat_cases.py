"""Small seeded scenes for the splat tests."""

import numpy as np
from scipy.spatial.transform import Rotation

from caju_dsl.kernels.frames import Camera, Frames
from caju_dsl.kernels.splat.gaussians import Gaussians


def cameras(views, height, width, seed=0):
    """Looking along z, a little apart, with unequal focal lengths and the principal point off centre."""
    rng, side, made = np.random.default_rng(seed), max(height, width), []
    for _ in range(views):
        c2w = np.eye(4)
        c2w[:3, :3], c2w[:3, 3] = Rotation.from_rotvec(rng.normal(0, 0.1, 3)).as_matrix(), rng.normal(0, 0.1, 3)
        intrinsics = np.array([[0.9 * side, 0, 0.43 * width], [0, side, 0.55 * height], [0, 0, 1]])
        made.append(Camera(intrinsics, c2w, height, width))
    return tuple(made)


def frames(views, height, width, seed=0):
    """A slanted, striped wall about 2 m away, with a tenth of its depth missing."""
    rng, (rows, columns) = np.random.default_rng(seed), np.indices((height, width))
    depth = (2 + 0.4 * columns / width + rng.normal(0, 0.01, (views, height, width))).astype(np.float32)
    depth[rng.random(depth.shape) < 0.1] = 0
    rgb = 128 + 100 * np.sin((rows + 2 * columns)[..., None] / 5 + rng.normal(0, 1, (views, 1, 1, 3)))
    return Frames(cameras(views, height, width, seed), rgb.astype(np.uint8), depth, context=1)


def cloud(count, sigma=0.08, seed=0):
    """Skewed, view-dependent Gaussians; some are behind the cameras, outside the frusta, opaque or clamped to black."""
    rng = np.random.default_rng(seed)
    return Gaussians.from_scales(
        rng.normal([0, 0, 2], [0.8, 0.6, 0.8], (count, 3)),
        sigma * np.exp(rng.normal(0, 0.7, (count, 3))),
        rng.normal(size=(count, 4)),
        rng.uniform(0.02, 1.1, count).clip(max=0.999),
        rng.normal(0, 0.6, (count, 9, 3)),
    )
