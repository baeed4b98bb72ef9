"""Cameras and RGB-D frames. OpenCV axes, pixel centres at integers, depth as ray distance in metres."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Camera:
    intrinsics: NDArray[np.float64]  # (3, 3), in pixels
    c2w: NDArray[np.float64]  # (4, 4)
    height: int
    width: int


@dataclass(frozen=True, eq=False)
class Frames:
    """The frames that have arrived: the context frames, then the stream."""

    cameras: tuple[Camera, ...]
    rgb: NDArray[np.uint8]  # (views, height, width, 3)
    depth: NDArray[np.float32]  # (views, height, width); 0 where invalid
    context: int  # how many of the views are context frames
    key: str = ""  # the episode's id, "<scene_id>/<context role>"
