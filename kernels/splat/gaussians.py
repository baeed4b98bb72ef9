"""The state of a scene: 3D Gaussians with spherical harmonics of degree 2, in the form that is optimised."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import InputError
from ..signature import Device
from .maths import OPACITY_MARGIN, VARIANCE_FLOOR

# A contiguous float32 array that is never written again: numpy on the CPU, a torch tensor on the GPU.
Array: TypeAlias = Any

# The first row of each part of `Gaussians.parameters`. Coefficient k of a channel is row SH + 9 * channel + k.
MEAN, LOG_SCALE, LOGIT, SH, ROWS = 0, 3, 6, 7, 34
SH_COEFFICIENTS = 9


@dataclass(frozen=True, eq=False)
class Gaussians:
    parameters: Array  # (ROWS, count), in world axes and metres
    rotations: Array  # (4, count): unit quaternions (w, x, y, z) from a Gaussian's axes to the world's; never optimised
    reverted: bool = False  # optimisation met a non-finite number, so this is the state that it began with

    def __len__(self) -> int:
        return int(self.parameters.shape[1])

    @property
    def device(self) -> Device:
        return "cpu" if isinstance(self.parameters, np.ndarray) else "cuda"

    def to(self, device: Device) -> Gaussians:
        if device == self.device:
            return self
        if device == "cpu":
            return replace(self, parameters=self.parameters.cpu().numpy(), rotations=self.rotations.cpu().numpy())
        import torch

        parameters, rotations = (torch.tensor(array, device=device) for array in (self.parameters, self.rotations))
        return replace(self, parameters=parameters, rotations=rotations)

    def finite(self) -> bool:
        return bool((np.isfinite(self.parameters) if self.device == "cpu" else self.parameters.isfinite()).all())

    @classmethod
    def from_scales(
        cls, means: ArrayLike, scales: ArrayLike, rotations: ArrayLike, opacities: ArrayLike, sh: ArrayLike
    ) -> Gaussians:
        """From means (N, 3), sigmas (N, 3), quaternions wxyz (N, 4), opacities (N,) and SH (N, 1, 4 or 9, 3)."""
        count = len(np.atleast_1d(means))
        quaternions = _checked("rotations", rotations, (count, 4))
        lengths = np.linalg.norm(quaternions, axis=1)
        if not lengths.all():
            raise InputError(f"rotations: the quaternion of Gaussian {np.argmin(lengths)} is zero")
        opacity = _checked("opacities", opacities, (count,)).clip(OPACITY_MARGIN, 1 - OPACITY_MARGIN)
        harmonics = _checked("sh", sh, *((count, bands**2, 3) for bands in (1, 2, 3)))
        parameters = np.zeros((ROWS, count), np.float32)
        parameters[MEAN:LOG_SCALE] = _checked("means", means, (count, 3)).T
        parameters[LOG_SCALE:LOGIT] = np.log(np.maximum(_checked("scales", scales, (count, 3)).T, VARIANCE_FLOOR**0.5))
        parameters[LOGIT] = np.log(opacity / (1 - opacity))
        parameters[SH:].reshape(3, SH_COEFFICIENTS, count)[:, : harmonics.shape[1]] = harmonics.T
        return cls(parameters, np.ascontiguousarray(quaternions.T / lengths, np.float32))

    @classmethod
    def from_covariances(
        cls, means: ArrayLike, covariances: ArrayLike, opacities: ArrayLike, sh: ArrayLike
    ) -> Gaussians:
        """As `from_scales`, with covariances (N, 3, 3), which are decomposed in float64."""
        from scipy.spatial.transform import Rotation

        variances, axes = np.linalg.eigh(_checked("covariances", covariances, (len(np.atleast_1d(means)), 3, 3)))
        axes *= np.sign(np.linalg.det(axes))[:, None, None]  # a mirror image has no quaternion
        rotations = np.roll(Rotation.from_matrix(axes).as_quat(), 1, axis=1) if len(axes) else np.zeros((0, 4))
        return cls.from_scales(means, np.sqrt(np.maximum(variances, 0)), rotations, opacities, sh)


def _checked(name: str, values: ArrayLike, *shapes: tuple[int, ...]) -> NDArray[np.float64]:
    array = np.asarray(values, np.float64)
    if array.shape not in shapes:
        raise InputError(f"{name}: expected the shape {' or '.join(map(str, shapes))}, found {array.shape}")
    if not np.isfinite(array).all():
        raise InputError(f"{name}: Gaussian {np.argwhere(~np.isfinite(array))[0, 0]} holds a non-finite number")
    return array
