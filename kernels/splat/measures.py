"""Numbers about a state, from the frames that have arrived. They use no truth. An undefined one is None."""

import hashlib
import math
from functools import lru_cache
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from ..frames import Frames
from ..signature import Device, kernel
from .backend import Floats, Objective, backend, objective
from .gaussians import Array, Gaussians
from .maths import DEPTH_FLOOR

COVERED_ALPHA = 0.5
TOP_SHARE = 0.1
MIXERS = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB  # SplitMix64's


class Features(NamedTuple):
    residual_raw_mean: float | None
    residual_norm_covered_mean: float | None
    residual_norm_covered_p90: float | None
    coverage: float | None
    valid_fraction: float
    rgb_l1: float | None
    residual_top10_mass_share: float | None
    residual_stream_mean: float | None
    depthsplat_vs_measured_absrel: float | None
    measured_depth_spread: float | None
    camera_baseline_max_m: float
    camera_angle_max_deg: float
    # The method logs the rest, but does not correlate them with utility.
    residual_raw_p50: float | None
    residual_raw_p90: float | None
    residual_raw_p99: float | None
    residual_norm_covered_p50: float | None
    residual_norm_covered_p99: float | None
    residual_view_min: float | None
    residual_view_max: float | None
    residual_view_std: float | None
    residual_context_mean: float | None
    measured_depth_p10: float | None
    measured_depth_p50: float | None
    measured_depth_p90: float | None
    extent: float | None
    measured_over_predicted_median: float | None


class Damage(NamedTuple):
    error_increase: float | None
    broken_share: float | None


class _Residuals(NamedTuple):
    """A state against the frames. The arrays hold the valid pixels, view after view."""

    raw: Floats  # |D - z| / z
    normalised: Floats  # |D / A - z| / z where covered
    covered: NDArray[np.bool_]
    rgb_l1: float


class _Measured:
    """What the measures share for one episode, so that each state is rendered once."""

    def __init__(self, frames: Frames) -> None:
        self.target: Objective = objective(frames)
        self.valid = self.target.depth > 0
        self.depths = self.target.depth[self.valid]
        self._residuals: dict[Device, WeakKeyDictionary[Gaussians, _Residuals]] = {}

    def residuals(self, state: Gaussians, device: Device) -> _Residuals:
        known = self._residuals.setdefault(device, WeakKeyDictionary())
        if state not in known:
            images = backend(device).render(state, self.target.cameras, *self.valid.shape[1:])
            depth, alpha, floored = images.depth[self.valid], images.alpha[self.valid], self.depths.clip(DEPTH_FLOOR)
            known[state] = _Residuals(
                np.abs(depth - self.depths) / floored,
                np.abs(depth / alpha.clip(COVERED_ALPHA) - self.depths) / floored,
                alpha >= COVERED_ALPHA,
                float(np.abs(images.rgb - self.target.rgb).mean(dtype=np.float64)),
            )
        return known[state]


_episodes: WeakKeyDictionary[Frames, _Measured] = WeakKeyDictionary()


def _measured(frames: Frames) -> _Measured:
    return _episodes.get(frames) or _episodes.setdefault(frames, _Measured(frames))


@kernel(cell=True, gpu=True)
def loss(state: Gaussians, frames: Frames, *, rgb_weight: float = 0.5, device: Device = "cpu") -> float:
    """The loss that `ttt` minimises: the mean relative depth error plus `rgb_weight` times the mean colour error."""
    residuals = _measured(frames).residuals(state, device)
    return float(residuals.raw.sum(dtype=np.float64)) / max(len(residuals.raw), 1) + rgb_weight * residuals.rgb_l1


@kernel(cell=True, gpu=True)
def reverted(state: Gaussians, *, device: Device = "cpu") -> bool:
    """Whether `ttt` met a non-finite number and fell back to the cache."""
    return state.reverted


@kernel(cell=True, gpu=True)
def fingerprint(state: Gaussians, *, device: Device = "cpu") -> str:
    """A digest of the state's bits, the same on every device. It shows accidents; it does not resist forgery."""
    integer: Any = np.int32
    if state.device == "cuda":
        from torch import int32 as integer
    weights = _position_weights(len(state), state.device)
    # Sums that wrap around are exact in any order, and an odd weight lets no single change cancel.
    sums = [(part.view(integer) * weights).sum(1).tolist() for part in (state.parameters, state.rotations)]
    return hashlib.sha256(repr((len(state), sums)).encode()).hexdigest()


def _position_weights(count: int, device: Device) -> Array:
    return _odd_numbers(1 << count.bit_length(), device)[:count]


@lru_cache(maxsize=4)
def _odd_numbers(count: int, device: Device) -> Array:
    mixed = np.arange(1, count + 1, dtype=np.uint64)
    for mixer in MIXERS:
        mixed *= mixer
        mixed ^= mixed >> 31
    numbers = mixed.view(np.int64) | 1
    if device == "cpu":
        return numbers
    import torch

    return torch.tensor(numbers, device=device)


@kernel(cell=True, gpu=True)
def features(cache: Gaussians, frames: Frames, *, device: Device = "cpu") -> Features:
    """What is known before any update: the cache's residuals at the frames, their depths and the cameras' spread."""
    measured = _measured(frames)
    residuals = measured.residuals(cache, device)
    raw, normalised, depths = map(np.sort, (residuals.raw, residuals.normalised[residuals.covered], measured.depths))
    by_view = [_mean(view) for view in np.split(residuals.raw, measured.valid.sum(axis=(1, 2)).cumsum()[:-1])]
    context, stream = (_present(views) for views in (by_view[: frames.context], by_view[frames.context :]))
    views = np.sort(_present(by_view))
    top = raw[-max(1, round(TOP_SHARE * len(raw))) :]
    p10, p50, p90 = (_quantile(depths, share) for share in (0.1, 0.5, 0.9))
    network_error, network_ratio = _against_network(cache, measured.target.depth)

    poses = np.array([camera.c2w for camera in frames.cameras])
    centres, axes = poses[:, :3, 3], poses[:, :3, 2]
    angles = np.arctan2(np.linalg.norm(np.cross(axes[:, None], axes), axis=-1), axes @ axes.T)
    values: dict[str, Any] = {
        "residual_raw_mean": _mean(raw),
        "residual_norm_covered_mean": _mean(normalised),
        **{f"residual_raw_p{rank}": _quantile(raw, rank / 100) for rank in (50, 90, 99)},
        **{f"residual_norm_covered_p{rank}": _quantile(normalised, rank / 100) for rank in (50, 90, 99)},
        "coverage": _mean(residuals.covered),
        "valid_fraction": len(depths) / measured.valid.size,
        "rgb_l1": residuals.rgb_l1,
        "residual_top10_mass_share": top.sum(dtype=np.float64) / raw.sum(dtype=np.float64) if raw.any() else math.nan,
        "residual_stream_mean": _mean(stream),
        "residual_context_mean": _mean(context),
        "residual_view_min": _quantile(views, 0),
        "residual_view_max": _quantile(views, 1),
        "residual_view_std": math.sqrt(_mean((views - _mean(views)) ** 2)),
        "depthsplat_vs_measured_absrel": network_error,
        "measured_over_predicted_median": network_ratio,
        "measured_depth_spread": (p90 - p10) / p50,
        "measured_depth_p10": p10,
        "measured_depth_p50": p50,
        "measured_depth_p90": p90,
        "extent": depths[(len(depths) - 1) // 2] if len(depths) else math.nan,
        "camera_baseline_max_m": np.linalg.norm(centres[:, None] - centres, axis=-1).max(),
        "camera_angle_max_deg": math.degrees(angles.max()),
    }
    return Features._make(_defined(values[name]) for name in Features._fields)


@kernel(cell=True, gpu=True)
def damage(
    cache: Gaussians, state: Gaussians, frames: Frames, *, reliable: float = 0.05, device: Device = "cpu"
) -> Damage:
    """What an update did to the pixels that the cache covered with a relative depth error of at most `reliable`."""
    before, after = (_measured(frames).residuals(each, device) for each in (cache, state))
    trusted = before.covered & (before.normalised <= reliable)
    increase = _mean((after.normalised - before.normalised)[trusted & after.covered])
    intact = after.covered & (after.normalised <= reliable)
    return Damage(_defined(increase), _defined(_mean(~intact[trusted])))


def _against_network(cache: Gaussians, depth: Floats) -> tuple[float, float]:
    """The AbsRel of the encoder's own depth, and the median of measured over predicted, at the encoder's size."""
    predicted = getattr(cache, "network_depth", None)
    if predicted is None:
        return math.nan, math.nan
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new)
        for old, new in zip(depth.shape[1:], predicted.shape[1:], strict=True)
    )
    depth = depth[:, rows][:, :, columns]
    predicted, depth = predicted[depth > 0], depth[depth > 0]
    return _mean(np.abs(predicted - depth) / depth), _quantile(np.sort(depth / predicted.clip(DEPTH_FLOOR)), 0.5)


def _mean(values: NDArray[Any]) -> float:
    return float(values.mean(dtype=np.float64)) if len(values) else math.nan


def _quantile(ordered: NDArray[Any], share: float) -> float:
    if not len(ordered):
        return math.nan
    position = share * (len(ordered) - 1)
    low, high = float(ordered[math.floor(position)]), float(ordered[math.ceil(position)])
    return low + (high - low) * (position % 1)


def _present(values: list[float]) -> NDArray[np.float64]:
    return np.array([value for value in values if not math.isnan(value)])


def _defined(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
