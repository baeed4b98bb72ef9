"""A cohort's cells as tensors that stay on the device for the whole of training."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..arguments import finite
from ..errors import InputError, ResourceError
from ..signature import Cells, Device, Pixels
from .cells import images, is_valid, scored_weights
from .model import CHANNELS, stacked_image


class Examples(NamedTuple):
    image: Tensor  # (cells, height, width, channels)
    truth: Tensor  # (cells, height, width); 0 where invalid
    fixed_weight: Tensor | None  # (cells, height, width)
    cell_weight: Tensor  # (cells,); 0 for a cell with no valid truth


def load(cells: Cells[Any], device: Device, what: str) -> Examples:
    if not len(cells):
        raise InputError(f"{what}: the cohort has no cells")
    scored = []
    for index, (unit, cell) in enumerate(zip(cells.units, cells, strict=True)):
        planes = _planes(cell, f"{what}, unit {unit}")
        if index == 0:
            shape = planes.shape
            image, extra = _allocate(len(cells), shape, device)
        elif planes.shape != shape:
            raise InputError(f"{what}, unit {unit}: its images have shape {planes.shape}, but earlier ones had {shape}")
        moved = torch.from_numpy(planes).to(device)
        image[index], extra[:, index] = moved[:CHANNELS].permute(1, 2, 0), moved[CHANNELS:]
        scored.append(bool(planes[CHANNELS].any()))
    weights = torch.tensor(scored_weights(cells, scored, what), dtype=torch.float32, device=device)
    return Examples(image, extra[0], extra[1] if len(extra) > 1 else None, weights)


def _planes(cell: Any, what: str) -> Pixels:
    """The channels, the truth and any fixed weight, stacked."""
    if len(cell) not in (2, 3):
        raise InputError(f"{what}: a cell must be [image, truth] or [image, truth, weight], where image is a list")
    image = stacked_image(cell[0], what)
    _, truth, *fixed = images([image[0], *cell[1:]], f"{what}: the parts of a cell")
    extra = [np.where(is_valid(truth), truth, 0), *(finite(weight, f"{what}: the fixed weight") for weight in fixed)]
    return np.concatenate([image, extra], dtype=np.float32)


def _allocate(cells: int, shape: tuple[int, ...], device: Device) -> tuple[Tensor, Tensor]:
    planes, height, width = shape
    try:
        return (
            torch.empty((cells, height, width, CHANNELS), dtype=torch.float32, device=device),
            torch.empty((planes - CHANNELS, cells, height, width), dtype=torch.float32, device=device),
        )
    except RuntimeError as error:
        needed = cells * planes * height * width * torch.float32.itemsize
        raise ResourceError(f"fit_fuse: {cells:,} cells need {needed:,} bytes on the {device}: {error}") from error
