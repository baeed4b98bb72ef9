"""The oracle for the splat back ends: a dense rasteriser and TTT in plain torch, with gradients from autograd.

It shares no code with the product. It works in the dtype and on the device of the tensors that it is given.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial.transform import Rotation

NEAR = 0.1
BLUR = 0.3
FRUSTUM_MARGIN = 1.3
ALPHA_MIN, ALPHA_MAX = 1 / 255, 0.99
TRANSMITTANCE_MIN = 1e-4


class Splats(NamedTuple):
    means: torch.Tensor  # (n, 3)
    axes: torch.Tensor  # (n, 3, 3): column j is the direction of scale j
    log_scales: torch.Tensor  # (n, 3)
    logits: torch.Tensor  # (n,)
    sh: torch.Tensor  # (n, 9, 3)


class Images(NamedTuple):
    rgb: torch.Tensor  # (views, height, width, 3)
    depth: torch.Tensor  # (views, height, width): the weighted sum of planar depths, not divided by alpha
    alpha: torch.Tensor  # (views, height, width)


def sh_basis(direction):
    x, y, z = direction.unbind(-1)
    band_1, band_2 = (3 / (4 * torch.pi)) ** 0.5, (15 / (4 * torch.pi)) ** 0.5
    terms = [
        torch.full_like(x, (1 / (4 * torch.pi)) ** 0.5),
        -band_1 * y,
        band_1 * z,
        -band_1 * x,
        band_2 * x * y,
        -band_2 * y * z,
        (5 / (16 * torch.pi)) ** 0.5 * (2 * z * z - x * x - y * y),
        -band_2 * x * z,
        band_2 / 2 * (x * x - y * y),
    ]
    return torch.stack(terms, -1)


def held(slope, focal, centre, size):
    """The slope, clamped to a frustum FRUSTUM_MARGIN times as wide as the image, about the image's middle."""
    middle, half = ((size - 1) / 2 - centre) / focal, FRUSTUM_MARGIN * size / (2 * focal)
    return slope.clamp(middle - half, middle + half)


def render_view(splats, intrinsics, c2w, height, width):
    w2c = torch.linalg.inv(c2w)
    points = splats.means @ w2c[:3, :3].T + w2c[:3, 3]
    order = torch.argsort(points[:, 2].detach(), stable=True)
    order = order[points[order, 2] > NEAR]
    means, axes, log_scales, logits, sh = (field[order] for field in splats)
    x, y, z = points[order].unbind(-1)

    fx, fy, cx, cy = intrinsics[0, 0], intrinsics[1, 1], intrinsics[0, 2], intrinsics[1, 2]
    slope_x, slope_y, zero = held(x / z, fx, cx, width), held(y / z, fy, cy, height), torch.zeros_like(z)
    jacobian = torch.stack([fx / z, zero, -fx * slope_x / z, zero, fy / z, -fy * slope_y / z], -1).reshape(-1, 2, 3)
    root = jacobian @ w2c[:3, :3] @ (axes * log_scales.exp()[:, None, :])
    conic = torch.linalg.inv(root @ root.mT + BLUR * torch.eye(2).to(z))

    du = torch.arange(width).to(z)[None, :, None] - (fx * x / z + cx)
    dv = torch.arange(height).to(z)[:, None, None] - (fy * y / z + cy)
    distance = conic[:, 0, 0] * du**2 + 2 * conic[:, 0, 1] * du * dv + conic[:, 1, 1] * dv**2
    alpha = (logits.sigmoid() * torch.exp(-distance / 2)).clamp(max=ALPHA_MAX)
    alpha = torch.where(alpha >= ALPHA_MIN, alpha, 0)
    after = torch.cumprod(1 - alpha, -1)
    weights = torch.where(after >= TRANSMITTANCE_MIN, alpha * after / (1 - alpha), 0)

    direction = torch.nn.functional.normalize(means - c2w[:3, 3], dim=-1)
    colours = ((sh_basis(direction)[:, :, None] * sh).sum(1) + 0.5).clamp(min=0)
    return weights @ colours, weights @ z, weights.sum(-1)


def render(splats, intrinsics, c2w, height, width):
    """`intrinsics` is (views, 3, 3) and `c2w` is (views, 4, 4)."""
    views = [render_view(splats, *camera, height, width) for camera in zip(intrinsics, c2w, strict=True)]
    return Images(*map(torch.stack, zip(*views, strict=True)))


def planar(ray_depth, intrinsics):
    """Planar z from ray distances (views, height, width), with 0 where they are invalid."""
    rows, columns = torch.meshgrid(*(torch.arange(size).to(intrinsics) for size in ray_depth.shape[1:]), indexing="ij")
    rays = torch.einsum("vij,hwj->vhwi", intrinsics.inverse(), torch.stack([columns, rows, torch.ones_like(rows)], -1))
    return torch.where(ray_depth.isfinite() & (ray_depth > 0), ray_depth / rays.norm(dim=-1), 0)


def loss(splats, intrinsics, c2w, rgb, z, rgb_weight=0.5):
    """`rgb` is (views, height, width, 3) in [0, 1]; `z` is planar depth, 0 where invalid."""
    images = render(splats, intrinsics, c2w, *z.shape[1:])
    valid = z > 0
    depth_errors = (images.depth - z).abs()[valid] / z[valid].clamp(min=1e-6)
    return depth_errors.sum() / valid.sum().clamp(min=1) + rgb_weight * (images.rgb - rgb).abs().mean()


def gradients(splats, intrinsics, c2w, rgb, z, rgb_weight=0.5):
    """The loss, and its gradient for each field of `splats`."""
    leaves = Splats(*(field.detach().requires_grad_() for field in splats))
    value = loss(leaves, intrinsics, c2w, rgb, z, rgb_weight)
    return value.item(), Splats(*torch.autograd.grad(value, leaves))


def ttt(splats, intrinsics, c2w, rgb, z, *, steps, rgb_weight=0.5, lr_scale=1.0, eps=1e-15):
    """The state after `steps` updates, and the loss before each. A non-finite loss gives back `splats`."""
    starts = [splats.means, splats.log_scales, splats.logits, splats.sh[:, :1], splats.sh[:, 1:]]
    rates = [1.6e-4 * z[z > 0].median().item(), 5e-3, 2.5e-2, 2.5e-3, 1.25e-4]
    increments = [torch.zeros_like(start, requires_grad=True) for start in starts]
    groups = [{"params": [step], "lr": rate * lr_scale} for step, rate in zip(increments, rates, strict=True)]
    adam = torch.optim.Adam(groups, betas=(0.9, 0.999), eps=eps)

    def state():
        means, log_scales, logits, *sh = (start + step for start, step in zip(starts, increments, strict=True))
        return Splats(means, splats.axes, log_scales, logits, torch.cat(sh, 1))

    losses = []
    for _ in range(steps):
        value = loss(state(), intrinsics, c2w, rgb, z, rgb_weight)
        losses.append(value.item())
        if not value.isfinite():
            return splats, losses
        adam.zero_grad()
        value.backward()
        adam.step()
    return Splats(*(field.detach() for field in state())), losses


def from_state(state, dtype=torch.float64):
    """The product's `Gaussians` as `Splats`."""
    state = state.to("cpu")
    rows = torch.tensor(state.parameters.T, dtype=dtype)
    axes = torch.tensor(Rotation.from_quat(np.roll(state.rotations.T, -1, axis=1)).as_matrix(), dtype=dtype)
    sh = rows[:, 7:].reshape(-1, 3, 9).mT
    return Splats(rows[:, :3], axes, rows[:, 3:6], rows[:, 6], sh)


def poses(views, dtype=torch.float64):
    return [
        torch.tensor(np.array([getattr(view, name) for view in views]), dtype=dtype) for name in ("intrinsics", "c2w")
    ]


def targets(arrived, dtype=torch.float64):
    """The arguments of `loss` after the splats, from the product's `Frames`."""
    intrinsics, c2w = poses(arrived.cameras, dtype)
    depth = planar(torch.tensor(arrived.depth, dtype=dtype), intrinsics)
    return intrinsics, c2w, torch.tensor(arrived.rgb / 255, dtype=dtype), depth
