"""The sizes and memory layouts that the kernels share. Changing a size may change the last bits of every result."""

from typing import Any

import triton
import triton.language as tl

from .. import gaussians
from ..backend import CAMERA_COLUMNS as _CAMERA_COLUMNS


def constant(value: float) -> Any:
    """A number that kernels may read. The interpreter mixes up `constexpr * tensor`, so there it stays plain."""
    return value if triton.knobs.runtime.interpret else tl.constexpr(value)


INTERPRETED = constant(triton.knobs.runtime.interpret)
LANES = constant(32)  # threads in a warp
TILE = constant(4)  # pixels along a tile's side
PIXELS = constant(16)
CAMERA_COLUMNS = constant(_CAMERA_COLUMNS)

# `state` is (blocks, STATE_ROWS, LANES): the parameters, the rotations, then Adam's two moments.
MEAN, LOG_SCALE, LOGIT, SH, ROWS = map(
    constant, (gaussians.MEAN, gaussians.LOG_SCALE, gaussians.LOGIT, gaussians.SH, gaussians.ROWS)
)
SH_COEFFICIENTS = constant(gaussians.SH_COEFFICIENTS)
ROTATION = ROWS
FIRST_MOMENT = constant(gaussians.ROWS + 4)
SECOND_MOMENT = constant(2 * gaussians.ROWS + 4)
STATE_ROWS = constant(3 * gaussians.ROWS + 4)

# `records` is (views, Gaussians, RECORD): what `blend` needs of a projected Gaussian.
RECORD = constant(12)

# `keys` holds each tile's list, (depth << 32) | Gaussian, in room for a whole number of runs.
RUN_KEYS = constant(16)  # keys that a lane holds while a run is sorted
RUN = LANES * RUN_KEYS
LONG_LIST = constant(3072)  # a longer list is sorted by several warps
COUNTER = constant(8)  # counters lie this far apart, so that their atomics do not queue on one sector

# `sums` is (slots, SLOT): a slot for each tile of each projected Gaussian's box, holding that tile's ten gradient sums.
SLOT = constant(12)
POOLS = constant(16)  # slots are handed out from this many equal pools, to spread the atomics

# `status` holds int64 numbers.
BLOCKS = constant(0)  # blocks of Gaussians in use
STEP = constant(1)  # attempts that succeeded
OVERFLOW = constant(2)  # this attempt ran out of room, so its later stages do nothing
LONG_LISTS = constant(3)
KEYS_NEEDED = constant(4)
SLOTS_NEEDED = constant(5)
STATUS = 6
