"""One state and its views in a workspace, and the launches that render or optimise it.

A step is an *attempt*: `blend`, `plan`, `advance`. The lists get the room that their last lengths called for. If one
overflows, the next attempt changes no Gaussian but lays the lists out again from their exact lengths. The host only
steps in to grow a buffer that is too small.
"""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
import triton
from numpy.typing import NDArray

from ...errors import InputError
from ..backend import CAMERA_COLUMNS, Floats, Images, Objective, Schedule
from ..gaussians import ROWS
from . import layout, shared
from .advance import advance
from .blend import blend
from .plan import PLAN_TILES, plan
from .state import pack
from .workspace import Size, Workspace

LANES, TILE, LIST, WORD = int(layout.LANES), int(layout.TILE), int(layout.LIST), int(layout.WORD)
POOL, POOLS, STATUS = int(layout.POOL), int(layout.POOLS), int(layout.STATUS)
GAUSSIANS_MAX = 2 ** (32 - int(layout.QUADRANTS))  # a key has room for no more
SIDE_MAX = 2**14  # pixels, so that a block's tiles can be counted with int32
GRID_BITS = 4  # the number of blocks is rounded up to this many significant bits, so that states share graphs
HEADROOM = 1.15  # when the keys or slots must grow
STEPS_A_GRAPH = 10
STEPS_A_WAIT = 200
PATCH = 4  # tiles along the side of a square that is blended together, to share its records and slots in the cache
OPTIONS: dict[Any, dict[str, int]] = {
    pack: {"num_warps": 1},
    blend: {"num_warps": 1, "maxnreg": 128},
    plan: {"num_warps": 8},
    advance: {"num_warps": 1, "maxnreg": 168},
}


class Job:
    """What rendering and training share. `source` is the state's parameters and rotations on the device."""

    training, updates = False, 0

    def __init__(self, space: Workspace, source: list[torch.Tensor], cameras: Floats, height: int, width: int) -> None:
        self.space, self.source, self.count = space, source, source[0].shape[1]
        if self.count > GAUSSIANS_MAX or max(height, width) > SIDE_MAX:
            raise InputError(
                f"the splat kernels take at most {GAUSSIANS_MAX:,} Gaussians and {SIDE_MAX:,} pixels a side on a "
                f"GPU; found {self.count:,} Gaussians and {height} x {width} pixels"
            )
        self.shape = len(cameras), height, width
        self.tile_shape = len(cameras), math.ceil(height / TILE), math.ceil(width / TILE)
        self.pixels, self.tiles = math.prod(self.shape), math.prod(self.tile_shape)
        blocks = max(math.ceil(self.count / LANES), 1)
        grain = 1 << max(blocks.bit_length() - GRID_BITS, 0)
        self.blocks = math.ceil(blocks / grain) * grain
        self._reserve()
        space.mirrors["cameras"][: cameras.size] = cameras.ravel()

    def _reserve(self) -> None:
        views = self.shape[0]
        sizes = {
            "status": Size(torch.int64, STATUS, mirrored=True),
            "cameras": Size(torch.float32, views, CAMERA_COLUMNS, mirrored=True),
            "images": Size(torch.float32, self.pixels, 5, mirrored=True),
            "settings": Size(torch.float32, int(layout.CORRECTIONS) + 2 * self.updates, mirrored=True),
            "losses": Size(torch.float64, self.updates, mirrored=True),
            "lists": Size(torch.int64, self.tiles, LIST, mirrored=True),
            "order": Size(torch.int32, self.tiles, mirrored=True),
            "tile_losses": Size(torch.float32, self.tiles),
            "state": Size(torch.float32, self.blocks, int(layout.STATE_ROWS) * LANES),
            "records": Size(torch.float32, views * self.blocks, int(layout.RECORD) * LANES),
            "slot_bases": Size(torch.int32, views * self.blocks),
            "slot_ends": Size(torch.int32, views * self.blocks, LANES),
            "shared_stand_in": Size(torch.int32, int(shared.WORDS)),
        }
        self.space.reserve(sizes | self._pair_sizes(0, 0))

    def _pair_sizes(self, keys: int, slots: int) -> dict[str, Size]:
        return {
            "keys": Size(torch.int64, keys),
            "trails": Size(torch.int32, keys * self.training, 2),
            "slots": Size(torch.float32, slots, int(layout.SLOT)),
            "marks": Size(torch.int32, slots // WORD + 2),
        }

    def _launch(self, kernel: Any, programs: int) -> None:
        """A kernel's parameters are filled by name, from the buffers and the sizes."""
        views, height, width = self.shape
        known = {"views": views, "height": height, "width": width, "tiles": self.tiles, "training": int(self.training)}
        known |= {"capacity": self.blocks * LANES, "key_capacity": self._key_capacity, "pool_size": self._pool_size}
        arguments = ((known | self.space.buffers)[name] for name in kernel.arg_names)
        kernel[(programs,)](*arguments, enable_fp_fusion=True, **OPTIONS[kernel])

    @property
    def _key_capacity(self) -> int:
        return self.space.rows("keys")

    @property
    def _pool_size(self) -> int:
        return min(self.space.rows("slots") // WORD, self.space.rows("marks") - 1) // POOLS * WORD

    def _plan_and_advance(self) -> None:
        self._launch(plan, triton.cdiv(self.tiles, int(PLAN_TILES)) + 1)
        self._launch(advance, self.blocks)

    def _reset_status(self) -> None:
        status = self.space.mirrors["status"]
        status[:] = 0
        status[int(layout.COUNT)], status[int(layout.OVERFLOW)] = self.count, 1
        status[int(layout.PARAMETERS)], status[int(layout.ROTATIONS)] = (part.data_ptr() for part in self.source)

    def _begin(self) -> None:
        """Bring the Gaussians in, and bin them twice: the first time, with no room, only counts."""
        self.space.upload("status", STATUS)
        self.space.upload("cameras", self.shape[0] * CAMERA_COLUMNS)
        self.space.buffers["lists"][: self.tiles].zero_()
        self._launch(pack, self.blocks)
        self._launch(advance, self.blocks)
        self._plan_and_advance()
        self.space.download("status", STATUS)

    def _status(self, field: Any) -> int:
        return int(self.space.mirrors["status"][int(field)])

    def _grow(self) -> bool:
        """Whether the last attempt called for more room than there was, so that the lists are now gone."""
        keys, slots = self._status(layout.KEYS_NEEDED), POOLS * int(self.space.mirrors["status"][POOL::POOL].max())
        if keys <= self._key_capacity and slots <= POOLS * self._pool_size:
            return False
        self.space.reserve(self._pair_sizes(keys, slots), HEADROOM)
        return True


class Render(Job):
    def _draw(self) -> None:
        self._begin()
        self._launch(blend, self.tiles)
        self.space.download("images", 5 * self.pixels)

    def images(self) -> Images:
        while True:
            self._reset_status()
            self.space.replay((self.shape, self.blocks), self._draw)
            self.space.wait()
            if not self._grow():
                break
        flat = self.space.mirrors["images"][: 5 * self.pixels]
        rgb, depth, alpha = (part.copy() for part in np.split(flat, [3 * self.pixels, 4 * self.pixels]))
        return Images(depth.reshape(self.shape), alpha.reshape(self.shape), rgb.reshape(*self.shape, 3))


class Fit(Job):
    training = True

    def __init__(self, space: Workspace, source: list[torch.Tensor], objective: Objective, schedule: Schedule) -> None:
        self.updates = len(schedule.corrections)
        super().__init__(space, source, objective.cameras, *objective.depth.shape[1:])
        self._reset_status()
        space.replay((self.shape, self.blocks, "begin"), self._begin)
        space.download("lists", self.tiles * LIST)
        self._send("images", objective.rgb, objective.depth)
        self._send("settings", schedule.rates, np.array(schedule.eps), objective.weights, schedule.corrections)
        space.wait()
        self._send("order", self._order())

    def _send(self, name: str, *arrays: NDArray[Any]) -> None:
        count = sum(array.size for array in arrays)
        np.concatenate([array.ravel() for array in arrays], out=self.space.mirrors[name][:count])
        self.space.upload(name, count)

    def _order(self) -> NDArray[np.intp]:
        """Patch by patch, and those with the longest lists first, so that no warp is left to finish alone."""
        words = self.space.mirrors["lists"][: self.tiles * LIST]
        lengths = (words[::LIST] - words[1::LIST]).astype(np.int32)
        view, row, column = np.indices(self.tile_shape, sparse=True)
        patch = np.ravel_multi_index((view, row // PATCH, column // PATCH), self.tile_shape).ravel()
        longest = np.zeros(self.tiles, np.int32)
        np.maximum.at(longest, patch, lengths)
        return np.argsort(patch - longest[patch].astype(np.int64) * self.tiles, kind="stable")

    def _attempts(self, count: int) -> None:
        for _ in range(count):
            self._launch(blend, self.tiles)
            self._plan_and_advance()

    def run_to(self, stop: int) -> NDArray[np.float64]:
        """Make updates up to number `stop`, and give all the losses so far. Gives up early if one is not finite."""
        space = self.space
        while True:
            step = self._status(layout.STEP)
            losses = space.mirrors["losses"][:step]
            if step >= stop or not np.isfinite(losses).all():
                return losses.copy()
            if self._grow():
                space.mirrors["status"][int(layout.OVERFLOW)] = 1
                space.upload("status", STATUS)
            graphs, singles = divmod(min(stop - step, STEPS_A_WAIT) + self._status(layout.OVERFLOW), STEPS_A_GRAPH)
            for count in [STEPS_A_GRAPH] * graphs + [1] * singles:
                space.replay((self.shape, self.blocks, count), partial(self._attempts, count))
            space.download("status", STATUS)
            space.download("losses", stop)
            space.wait()

    def copy_parameters(self, rows: torch.Tensor) -> None:
        """Fill (ROWS, count)."""
        whole, rest = divmod(self.count, LANES)
        blocks = self.space.buffers["state"][:, : ROWS * LANES].unflatten(1, (ROWS, LANES))
        rows[:, : whole * LANES].unflatten(1, (whole, LANES)).copy_(blocks[:whole].transpose(0, 1))
        if rest:
            rows[:, -rest:] = blocks[whole, :, :rest]
        self.space.wait()

    def first_moments(self) -> Floats:
        moments = self.space.buffers["state"][: self.blocks, int(layout.MOMENTS) * LANES :].numpy(force=True)
        firsts = moments.reshape(self.blocks, ROWS // 2, LANES, 2, 2)[..., 0]
        return firsts.transpose(1, 3, 0, 2).reshape(ROWS, -1)[:, : self.count]
