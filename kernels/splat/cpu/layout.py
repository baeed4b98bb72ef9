"""Between the public arrays and the stages' chunks of Gaussians and tiles of pixels."""

import math

import numpy as np

from ..backend import Floats
from ..gaussians import LOGIT, ROWS, Gaussians
from .lanes import LANES
from .stages import CHUNK_ROWS, TILE

PADDING_LOGIT = -100  # of the Gaussians that fill up the last chunk, so that they reach no pixel


def aligned_zeros(*shape: int) -> Floats:
    """Zeros that start on a cache line, so that no row of lanes straddles two."""
    spare = np.zeros(math.prod(shape) + LANES, np.float32)
    start = -(spare.ctypes.data // spare.itemsize) % LANES
    return spare[start : start + math.prod(shape)].reshape(shape)


def to_chunks(state: Gaussians) -> Floats:
    chunks = aligned_zeros(math.ceil(len(state) / LANES), CHUNK_ROWS, LANES)
    whole, rest = divmod(len(state), LANES)
    chunks[whole:, LOGIT] = PADDING_LOGIT
    for rows, values in ((chunks[:, :ROWS], state.parameters), (chunks[:, ROWS:], state.rotations)):
        rows[:whole] = values[:, : whole * LANES].reshape(len(values), whole, LANES).swapaxes(0, 1)
        rows[whole:, :, :rest] = values[:, whole * LANES :]
    return chunks


def from_chunks(chunks: Floats, count: int) -> Floats:
    return np.ascontiguousarray(chunks.swapaxes(0, 1).copy().reshape(ROWS, -1)[:, :count])


def tile_counts(height: int, width: int) -> tuple[int, int]:
    return math.ceil(height / TILE), math.ceil(width / TILE)


def to_tiles(images: Floats) -> Floats:
    """From (views, height, width, channels) to (views, tiles, channels, LANES), with zeros outside the image."""
    views, height, width, channels = images.shape
    down, across = tile_counts(height, width)
    padded = np.zeros((views, down * TILE, across * TILE, channels), np.float32)
    padded[:, :height, :width] = images
    tiles = padded.reshape(views, down, TILE, across, TILE, channels).transpose(0, 1, 3, 5, 2, 4)
    return tiles.copy().reshape(views, down * across, channels, LANES)


def from_tiles(tiles: Floats, height: int, width: int) -> Floats:
    (views, _, channels, _), (down, across) = tiles.shape, tile_counts(height, width)
    images = tiles.reshape(views, down, across, channels, TILE, TILE).transpose(0, 1, 4, 2, 5, 3)
    return images.reshape(views, down * TILE, across * TILE, channels)[:, :height, :width]
