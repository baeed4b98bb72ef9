"""Update a block of Gaussians and project it for the next attempt.

The update waits on memory and the projection on arithmetic, so in one kernel each hides part of the other.
"""

import triton
import triton.language as tl

from .binning import project_and_bin
from .layout import BLENDED, COUNT, LANES, STEP
from .state import block_address
from .update import update


@triton.jit(do_not_specialize=["views", "height", "width", "pool_size", "training"])
def advance(
    state: tl.tensor,
    status: tl.tensor,
    cameras: tl.tensor,
    settings: tl.tensor,
    records: tl.tensor,
    keys: tl.tensor,
    lists: tl.tensor,
    slot_bases: tl.tensor,
    slot_ends: tl.tensor,
    slots: tl.tensor,
    slot_tails: tl.tensor,
    marks: tl.tensor,
    views: int,
    height: int,
    width: int,
    pool_size: int,
    training: int,
) -> None:
    count, blended, step = tl.load(status + COUNT), tl.load(status + BLENDED), tl.load(status + STEP)
    if tl.program_id(0) * LANES >= count:
        return
    block, ranges = block_address(state), (slot_bases, slot_ends)
    if blended != 0:
        update(block, cameras, ranges, (slots, slot_tails, marks), settings, views, step)
    project_and_bin(
        block, status, cameras, (records, keys, lists) + ranges, (views, height, width, pool_size), training
    )
