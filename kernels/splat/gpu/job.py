"""One state and its views in the workspace, and the launches that render or optimise it.

A step is an *attempt*. Its lists get the room that the last attempt's counts called for. If one overflows, the attempt
changes nothing but leaves exact counts, so the next has room, once the host has grown any buffer that is too small.
"""

from typing import Any

import numpy as np
import torch
import triton
from numpy.typing import NDArray

from ..backend import CAMERA_COLUMNS, Floats, Images, Objective, Schedule
from ..gaussians import ROWS, Gaussians
from . import layout
from .binning import project_and_bin
from .blend import FUSE, blend
from .plan import plan
from .sort import LONG_LIST_WARPS, sort_long_lists, sort_short_lists
from .state import pack
from .update import WORD, update
from .workspace import Workspace

LANES, TILE = int(layout.LANES), int(layout.TILE)
STEPS_A_GRAPH = 10
LONG_LIST_PROGRAMS = 256
FAST_FLOAT64 = ((8, 0), (9, 0), (10, 0))  # compute capabilities
FORK = False
OPTIONS: dict[Any, dict[str, int]] = {
    pack: {"num_warps": 1},
    project_and_bin: {"num_warps": 1, "maxnreg": 96},
    sort_short_lists: {"num_warps": 1, "maxnreg": 96},
    sort_long_lists: {"num_warps": int(LONG_LIST_WARPS), "maxnreg": 128},
    blend: {"num_warps": 1, "maxnreg": 128},
    update: {"num_warps": 1, "maxnreg": 168},
    plan: {"num_warps": 32},
}


class Job:
    def __init__(
        self, space: Workspace, state: Gaussians, cameras: Floats, height: int, width: int, updates: int = 0
    ) -> None:
        """With no `updates`, the job only renders."""
        self.space, self.count, self.shape = space, len(state), (len(cameras), height, width)
        self.tiles = len(cameras) * triton.cdiv(height, TILE) * triton.cdiv(width, TILE)
        self.blocks = max(triton.cdiv(len(state), LANES), 1)
        self.training = int(updates > 0)
        self.as_floats = space.device.type != "cuda" or torch.cuda.get_device_capability() in FAST_FLOAT64
        self._reserve(updates)
        self.state = state.to("cuda" if space.device.type == "cuda" else "cpu")
        parameters, rotations = map(torch.as_tensor, (self.state.parameters, self.state.rotations))
        space.write("cameras", cameras)
        self._launch(pack, self.blocks, parameters=parameters, rotations=rotations)

    def _reserve(self, updates: int) -> None:
        views, height, width = self.shape
        self.space.reserve(state=(torch.float32, self.blocks, int(layout.STATE_ROWS) * LANES))
        projected = views * self.space.rows("state") * LANES
        self.space.reserve(
            status=(torch.int64, layout.STATUS, 1),
            cameras=(torch.float32, views, CAMERA_COLUMNS),
            records=(torch.float32, projected, int(layout.RECORD)),
            slot_ranges=(torch.int64, projected * self.training, 1),
            images=(torch.float32, views * height * width, 5),
            weights=(torch.float32, 2, 1),
            settings=(torch.float32, ROWS + 1, 1),
            corrections=(torch.float32, updates, 2),
            losses=(torch.float64, updates, 1),
            pools=(torch.int64, int(layout.POOLS), int(layout.COUNTER)),
            starts=(torch.int32, self.tiles + 1, 1),
            counts=(torch.int32, self.tiles, int(layout.COUNTER)),
            order=(torch.int32, self.tiles, 1),
            long_lists=(torch.int32, self.tiles, 1),
            tile_losses=(torch.float32, self.tiles, 1),
        )
        self._grow(0, 0)

    def _grow(self, keys: int, slots: int) -> None:
        self.space.reserve(keys=(torch.int64, keys, 1), slots=(torch.float32, slots, int(layout.SLOT)))
        self.space.reserve(marks=(torch.int32, self.space.rows("slots") // int(WORD) + 2, 1))

    def _launch(self, kernel: Any, programs: int, **given: Any) -> None:
        """A kernel's parameters are filled by name, from the buffers and the sizes."""
        space = self.space
        known: dict[str, Any] = dict(zip(("views", "height", "width"), self.shape, strict=True))
        known |= {"count": self.count, "tiles": self.tiles, "training": self.training, "AS_FLOATS": self.as_floats}
        known |= {"capacity": space.rows("state") * LANES, "key_capacity": space.rows("keys")}
        known |= {"pool_size": space.rows("slots") // int(layout.POOLS), **space.buffers, **given}
        kernel[(programs,)](*(known[name] for name in kernel.arg_names), **OPTIONS[kernel])

    def _count(self) -> None:
        """Lay out the lists for this state, and order the tiles so that the longest start first."""
        starts, order = self.space.buffers["starts"][: self.tiles + 1, 0], self.space.buffers["order"][: self.tiles, 0]
        starts.zero_()
        self._launch(project_and_bin, self.space.rows("state"))
        self._launch(plan, 1, counted=0)
        order.copy_(starts.diff().argsort(descending=True, stable=True))

    def _attempt(self) -> None:
        self._launch(project_and_bin, self.space.rows("state"))
        fork = FORK and self.space.device.type == "cuda"
        if fork:
            side, main = torch.cuda.Stream(priority=-1), torch.cuda.current_stream()
            side.wait_stream(main)
            torch.cuda.set_stream(side)
        self._launch(sort_long_lists, min(self.tiles, LONG_LIST_PROGRAMS))
        if self.training:
            self.space.buffers["marks"].zero_()
        if fork:
            torch.cuda.set_stream(main)
        if not FUSE:
            self._launch(sort_short_lists, self.tiles)
        if fork:
            main.wait_stream(side)
        self._launch(blend, self.tiles)
        if self.training:
            self._launch(update, self.space.rows("state"))
        self._launch(plan, 1, counted=1)

    def _make_room(self) -> int:
        """Wait for the device, grow what was too small, and give the number of attempts that have succeeded."""
        status = self.space.read("status", layout.STATUS).tolist()
        keys, slots = status[int(layout.KEYS_NEEDED)], status[int(layout.SLOTS_NEEDED)]
        if keys > self.space.rows("keys") or slots > self.space.rows("slots"):
            self._grow(keys, slots)
            self._count()
        return int(status[int(layout.STEP)])

    def render(self) -> Images:
        while True:
            self.space.replay((self.shape, "render"), lambda: (self._count(), self._attempt()))
            if self._make_room():
                break
        pixels = int(np.prod(self.shape))
        rgb, depth, alpha = np.split(self.space.read("images", 5 * pixels), [3 * pixels, 4 * pixels])
        return Images(depth.reshape(self.shape), alpha.reshape(self.shape), rgb.reshape(*self.shape, 3))

    def aim(self, objective: Objective, schedule: Schedule) -> None:
        self.space.write("images", objective.rgb, objective.depth)
        self.space.write("weights", objective.weights)
        self.space.write("settings", schedule.rates, np.array(schedule.eps, np.float32))
        self.space.write("corrections", schedule.corrections)
        self._count()

    def advance(self, stop: int) -> NDArray[np.float64]:
        """Make updates up to number `stop`, and give all the losses so far. Gives up early if one is not finite."""
        while True:
            step = self._make_room()
            losses = self.space.read("losses", step)
            if step == stop or not np.isfinite(losses).all():
                return losses
            graphs, singles = divmod(stop - step, STEPS_A_GRAPH)
            for attempts in [STEPS_A_GRAPH] * graphs + [1] * singles:
                self.space.replay((self.shape, attempts), lambda attempts=attempts: [self._attempt() for _ in range(attempts)])

    def rows(self, first: int) -> torch.Tensor:
        """A copy of ROWS rows of the state, as (ROWS, count)."""
        blocks = self.space.buffers["state"][: self.blocks].view(self.blocks, -1, LANES)[:, first : first + ROWS]
        rows = blocks.permute(1, 0, 2).clone(memory_format=torch.contiguous_format)
        return rows.view(ROWS, -1)[:, : self.count].contiguous()
