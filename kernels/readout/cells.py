"""What both fits read from a cohort's cells."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arguments import numbers
from ..errors import InputError
from ..signature import Cells, Column, Pixels


def images(channels: Sequence[Any], what: str) -> Sequence[Pixels]:
    """The channels in float64 and in one shape. A number stands for a constant image."""
    arrays = [numbers(channel, what) for channel in channels]
    shapes = {array.shape for array in arrays if array.ndim}
    if len(shapes) != 1:
        raise InputError(f"{what} must be images of one shape, not {sorted(shapes)}")
    return np.broadcast_arrays(*arrays)


def is_valid(truth: Pixels) -> Pixels:
    valid: Pixels = np.isfinite(truth) & (truth > 0)
    return valid


def scored_weights(cells: Cells[Any], scored: Sequence[bool], what: str) -> Column:
    """The cells' weights once those with no valid truth are dropped. A unit keeps its share while it has a cell."""
    if not any(scored):
        raise InputError(f"{what}: no cell has a pixel of valid truth")
    weights = np.where(scored, cells.weights, 0.0)
    unit = np.unique(cells.units, return_inverse=True)[1]
    kept = np.bincount(unit, weights) / np.bincount(unit, cells.weights)
    weights = np.divide(weights, kept[unit], out=weights, where=weights > 0)
    return np.asarray(weights / weights.sum())
