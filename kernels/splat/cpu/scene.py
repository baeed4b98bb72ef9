"""The buffers of one render or one fit, and the order in which the stages run."""

import math
import os
import threading
from concurrent.futures import Executor
from functools import partial

import numpy as np

from ...errors import ResourceError
from ..backend import Floats, Objective
from ..gaussians import ROWS, Gaussians
from . import stages
from .lanes import LANES
from .layout import aligned_zeros, tile_counts, to_chunks, to_tiles
from .stages import CHANNELS, CHUNK_ROWS, FIELDS, LOOK_AHEAD

MEMORY_BUDGET = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2
WORD = 4  # bytes
SCRATCH_WORDS = FIELDS + 6  # a thread's record, key and box, for each Gaussian
PIXEL_WORDS = 4 * CHANNELS  # an image and a target, each in two layouts
RANGES_A_THREAD = 4  # of chunks, in an update, so that a slow thread does not hold up the rest


class Scene:
    """A working copy of the Gaussians, and their images. Different views may be drawn at once."""

    def __init__(
        self, state: Gaussians, cameras: Floats, height: int, width: int, threads: int, more_words: int = 0
    ) -> None:
        self._drawers, self._tile_counts = min(threads, len(cameras)), tile_counts(height, width)
        words_a_gaussian = CHUNK_ROWS + more_words + self._drawers * SCRATCH_WORDS
        self._words = len(state) * words_a_gaussian + len(cameras) * height * width * PIXEL_WORDS
        self._require(0)
        state = state.to("cpu")
        self.chunks, self.rotations, self.cameras = to_chunks(state), state.rotations, np.array(cameras, np.float32)
        self.images = aligned_zeros(len(cameras), math.prod(self._tile_counts), CHANNELS, LANES)
        rows, columns = np.indices((1, height, width), np.float32)[1:]
        self._grid = to_tiles(np.stack([columns, rows, np.ones_like(rows)], axis=-1))[0]
        self._size, self._scratch = np.array([height, width], np.float32), threading.local()

    def draw(self, view: int, backward: tuple[Floats, Floats, Floats] | None = None) -> int:
        """Fill `images[view]`; `backward` is the target, weights and sums. Counts the tile-Gaussian pairs."""
        if not hasattr(self._scratch, "records"):
            count = len(self.chunks) * LANES
            self._scratch.records = aligned_zeros(count, FIELDS)
            self._scratch.keys, self._scratch.boxes = np.empty(count, np.int64), np.empty((count, 4), np.int32)
        records, keys, boxes = self._scratch.records, self._scratch.keys, self._scratch.boxes

        corners = np.zeros(np.add(self._tile_counts, 1), np.int32)
        keys = keys[: stages.project(self.chunks, self.cameras[view], self._size, records, keys, boxes, corners)]
        keys.sort()

        lengths = corners.cumsum(axis=0).cumsum(axis=1)[:-1, :-1]
        starts, longest = np.append(0, lengths.cumsum()), int(lengths.max())
        self._require(int(starts[-1]) + longest * 2 * LANES)
        pairs, trail = np.empty(starts[-1] + LOOK_AHEAD, np.int32), aligned_zeros(longest, 2, LANES)
        stages.distribute(keys, boxes, starts[:-1].reshape(lengths.shape).copy(), pairs)

        forward_only = self._grid[:0], self._size[:0], records  # with no target, the sums are only prefetched
        stages.blend(records, pairs, starts, self._grid, self.images[view], trail, *(backward or forward_only))
        return len(pairs)

    def _require(self, words_a_view: int) -> None:
        needed = WORD * (self._words + self._drawers * words_a_view)
        if needed > MEMORY_BUDGET:
            raise ResourceError(
                f"these Gaussians and views need {needed:,} bytes of memory, but the budget is {MEMORY_BUDGET:,}"
            )


class Fit(Scene):
    """A scene with its targets and Adam's moments."""

    def __init__(self, state: Gaussians, objective: Objective, threads: int) -> None:
        views, height, width = objective.depth.shape
        super().__init__(state, objective.cameras, height, width, threads, more_words=2 * ROWS + views * FIELDS)
        self.moments = aligned_zeros(len(self.chunks), ROWS, 2, LANES)
        self._sums = aligned_zeros(views, len(self.chunks) * LANES, FIELDS)
        targets = to_tiles(np.concatenate([objective.rgb, objective.depth[..., None]], axis=-1))
        weights = np.array(objective.weights, np.float32)
        self._backward = [(target, weights, sums) for target, sums in zip(targets, self._sums, strict=True)]
        self._heaviest_first = list(range(views))
        self._cuts = np.linspace(0, len(self.chunks), threads * RANGES_A_THREAD + 1).astype(int).tolist()

    def measure(self, pool: Executor) -> float:
        """The loss. It leaves behind the sums that `update` needs."""
        views = self._heaviest_first
        pairs = dict(zip(views, pool.map(lambda view: self.draw(view, self._backward[view]), views), strict=True))
        views.sort(key=lambda view: -pairs[view])
        return float(self.images[:, :, -1].sum(dtype=np.float64))

    def update(self, pool: Executor, rates: Floats, corrections: Floats, eps: float) -> None:
        step = np.array([*rates, *corrections, eps], np.float32)
        descend = partial(stages.descend, self.chunks, self.moments, self.cameras, self._sums, step)
        list(pool.map(descend, self._cuts, self._cuts[1:]))
