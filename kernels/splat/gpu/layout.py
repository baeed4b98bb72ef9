"""The sizes and memory layouts that the kernels share. Changing a size may change the last bits of every result."""

import triton.language as tl

from .. import gaussians
from ..backend import CAMERA_COLUMNS as _CAMERA_COLUMNS

LANES = tl.constexpr(32)  # threads in a warp
TILE = tl.constexpr(4)  # pixels along a tile's side
PIXELS = tl.constexpr(16)
CAMERA_COLUMNS = tl.constexpr(_CAMERA_COLUMNS)

# `state` is (blocks, STATE_ROWS, LANES): the parameters, the rotations, then Adam's two moments.
MEAN, LOG_SCALE, LOGIT, SH, ROWS = map(
    tl.constexpr, (gaussians.MEAN, gaussians.LOG_SCALE, gaussians.LOGIT, gaussians.SH, gaussians.ROWS)
)
SH_COEFFICIENTS = tl.constexpr(gaussians.SH_COEFFICIENTS)
ROTATION = ROWS
FIRST_MOMENT = tl.constexpr(gaussians.ROWS + 4)
SECOND_MOMENT = tl.constexpr(2 * gaussians.ROWS + 4)
STATE_ROWS = tl.constexpr(3 * gaussians.ROWS + 4)

# `records` is (views, Gaussians, RECORD): what `blend` needs of a projected Gaussian.
RECORD = tl.constexpr(12)

# `keys` holds each tile's list, (depth << 32) | Gaussian, in room for a whole number of runs.
RUN_KEYS = tl.constexpr(16)  # keys that a lane holds while a run is sorted
RUN = LANES * RUN_KEYS
LONG_LIST = tl.constexpr(3072)  # a longer list is sorted by several warps
COUNTER = tl.constexpr(8)  # counters lie this far apart, so that their atomics do not queue on one sector

# `sums` is (slots, SLOT): a slot for each tile of each projected Gaussian's box, holding that tile's ten gradient sums.
SLOT = tl.constexpr(12)
POOLS = tl.constexpr(16)  # slots are handed out from this many equal pools, to spread the atomics

# `status` holds int64 numbers.
BLOCKS = tl.constexpr(0)  # blocks of Gaussians in use
STEP = tl.constexpr(1)  # attempts that succeeded
OVERFLOW = tl.constexpr(2)  # this attempt ran out of room, so its later stages do nothing
LONG_LISTS = tl.constexpr(3)
KEYS_NEEDED = tl.constexpr(4)
SLOTS_NEEDED = tl.constexpr(5)
STATUS = 6
