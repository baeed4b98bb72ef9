"""The sizes and memory layouts that the kernels share. Changing a size may change the last bits of every result."""

from typing import Any

import triton
import triton.language as tl

from .. import backend, gaussians


def constant(value: Any) -> Any:
    """A value that kernels may read. The interpreter mixes up `constexpr * tensor`, so there it stays plain."""
    return value if triton.knobs.runtime.interpret else tl.constexpr(value)


INTERPRETED = constant(triton.knobs.runtime.interpret)
LANES = constant(32)  # threads in a warp, and Gaussians in a block
TILE = constant(4)  # pixels along a tile's side
PIXELS = TILE * TILE
HELD = constant(4)  # consecutive Gaussians in a lane while a tile is blended
CHUNK = LANES * HELD
CAMERA_COLUMNS = constant(backend.CAMERA_COLUMNS)

# `state` is (blocks, STATE_ROWS, LANES): the parameters and the rotations. Then come Adam's moments, as
# (ROWS / 2, LANES, 4): the first and second of one row, and of the next.
MEAN, LOG_SCALE, LOGIT, SH, ROWS = map(
    constant, (gaussians.MEAN, gaussians.LOG_SCALE, gaussians.LOGIT, gaussians.SH, gaussians.ROWS)
)
SH_COEFFICIENTS = constant(gaussians.SH_COEFFICIENTS)
ROTATION = ROWS
MOMENTS = ROTATION + 4
STATE_ROWS = MOMENTS + 2 * ROWS

# `settings` holds the rows' learning rates, and then these.
EPS = ROWS
LOSS_WEIGHTS = EPS + 1
CORRECTIONS = LOSS_WEIGHTS + 2

# `records` is (views, Gaussians, RECORD): what `blend` needs of a projected Gaussian.
RECORD = constant(12)

# `keys` holds each tile's list. From its high bits down, a key is a depth (32 bits), a Gaussian's index, and a bit for
# each 2 x 2 quadrant of the tile that the Gaussian's box touches.
QUADRANTS = constant(4)
# `trails` has the same layout. Its entries are the Gaussians that reached a pixel, each with a bit for those pixels.
# `lists` is (tiles, LIST) int64: (end << 32) | cursor, and the start. The padding keeps atomics on separate sectors.
LIST = constant(4)

# A projected Gaussian has a slot for each tile of its box, to hold that tile's ten gradient sums. A slot is padded to
# whole sectors, since a partly written one must be read from memory first. `marks` has a bit for each written slot.
SLOT = constant(16)
WORD = constant(32)  # marks in a word

# `status` holds int64 numbers.
COUNT = constant(0)  # of Gaussians
PARAMETERS, ROTATIONS = constant(1), constant(2)  # the addresses that `pack` reads
STEP = constant(3)  # attempts that were blended
BLENDED = constant(4)  # this attempt was blended, so there are gradients
OVERFLOW = constant(5)  # the lists are incomplete, so `blend` does nothing
KEYS_NEEDED = constant(6)
POOLS = constant(16)  # slots are handed out from this many equal pools, to spread the atomics
POOL = constant(16)  # pool p's counter is number POOL * (p + 1)
STATUS = POOL * (POOLS + 1)
