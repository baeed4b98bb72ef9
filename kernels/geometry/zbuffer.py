"""The one-pixel z-buffer."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

Floats = NDArray[np.float64]

MIN_DEPTH = 2.2e-16


@njit(cache=True, nogil=True, error_model="numpy")
def keep_nearest(hits: Floats, depth: Floats, pixel_to_ray: Floats, projection: Floats, centres: Floats) -> None:
    """Lower `hits` with one frame's points. `centres` holds the frame's camera centre, then the target's."""
    height, width = hits.shape
    # A row is projected first and scattered afterwards, so that the arithmetic vectorises.
    cells, distances = np.empty(depth.shape[1]), np.empty(depth.shape[1])
    for row in range(depth.shape[0]):
        for column in range(depth.shape[1]):
            x = pixel_to_ray[0, 0] * column + pixel_to_ray[0, 1] * row + pixel_to_ray[0, 2]
            y = pixel_to_ray[1, 0] * column + pixel_to_ray[1, 1] * row + pixel_to_ray[1, 2]
            z = pixel_to_ray[2, 0] * column + pixel_to_ray[2, 1] * row + pixel_to_ray[2, 2]
            reach = depth[row, column] / np.sqrt(x * x + y * y + z * z)
            x, y, z = centres[0, 0] + reach * x, centres[0, 1] + reach * y, centres[0, 2] + reach * z
            planar = projection[2, 0] * x + projection[2, 1] * y + projection[2, 2] * z + projection[2, 3]
            u = (projection[0, 0] * x + projection[0, 1] * y + projection[0, 2] * z + projection[0, 3]) / planar
            v = (projection[1, 0] * x + projection[1, 1] * y + projection[1, 2] * z + projection[1, 3]) / planar
            x, y, z = x - centres[1, 0], y - centres[1, 1], z - centres[1, 2]
            # An infinite or NaN depth makes u NaN, which fails these tests.
            seen = (reach > 0) & (planar > MIN_DEPTH) & (u >= 0) & (u <= width - 1) & (v >= 0) & (v <= height - 1)
            nearest = np.rint(v) * width + np.rint(u)
            cells[column] = nearest if seen else -1.0
            distances[column] = np.sqrt(x * x + y * y + z * z)
        for column in range(depth.shape[1]):
            cell = int(cells[column])
            if cell >= 0:
                hits.flat[cell] = min(hits.flat[cell], distances[column])
