"""A fusion network as plain data, and the layout of its input and parameters."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from ..arguments import finite, whole
from ..errors import InputError
from ..signature import Pixels
from .cells import images

CHANNELS = 8
LOG_R7, LOG_F7, COVERED = 0, 1, 6  # the channels that the blend reads
WIDTH = 32
GROUPS = 8
NORM_EPSILON = 1e-5
KERNEL = 3


class Model(TypedDict):
    dilations: list[int]
    max_correction: float
    parameters: dict[str, Pixels]  # float32, named and shaped as by `parameter_shapes`
    validation: list[float | None]  # AbsRel from epoch 0 on; None where not finite; empty if fitted elsewhere
    epoch: int | None  # the one kept


def parameter_shapes(blocks: int, heads: int) -> dict[str, tuple[int, ...]]:
    """In the order in which PyTorch would initialise them. The last head is the correction."""
    shapes: dict[str, tuple[int, ...]] = {}
    for block in range(blocks):
        shapes[f"conv{block}.weight"] = (WIDTH, WIDTH if block else CHANNELS, KERNEL, KERNEL)
        shapes |= dict.fromkeys([f"conv{block}.bias", f"norm{block}.weight", f"norm{block}.bias"], (WIDTH,))
    return shapes | {"head.weight": (heads, WIDTH, 1, 1), "head.bias": (heads,)}


def checked_design(dilations: Sequence[int], max_correction: float, what: str) -> tuple[list[int], float]:
    if np.ndim(dilations) != 1 or not len(dilations):
        raise InputError(f"{what}: dilations must be a list with one number a block, such as [1, 2, 4]")
    if not finite(max_correction, f"{what}: max_correction") >= 0:
        raise InputError(f"{what}: max_correction cannot be negative")
    return [whole(dilation, f"{what}: a dilation", least=1) for dilation in dilations], float(max_correction)


def stacked_image(channels: Sequence[Pixels], what: str) -> Pixels:
    """The network's input as float32 (channels, height, width)."""
    if len(channels) != CHANNELS:
        raise InputError(f"{what}: the image must be a list of {CHANNELS} channels, not {len(channels)}")
    image = np.array(images(channels, f"{what}: the channels"), dtype=np.float32)
    if image.ndim != 3:
        raise InputError(f"{what}: a channel must have a height and a width, not shape {image.shape[1:]}")
    if not (usable := np.isfinite(image).all(axis=(1, 2))).all():
        raise InputError(f"{what}: channel {usable.argmin() + 1} of {CHANNELS} holds a missing or infinite value")
    if not ((image[COVERED] == 0) | (image[COVERED] == 1)).all():
        raise InputError(f"{what}: channel {COVERED + 1} says whether a pixel is covered, so it must be true or false")
    return image
