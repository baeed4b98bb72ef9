"""Update a block of Gaussians and project it for the next attempt.

The update waits on memory and the projection on arithmetic, so in one kernel each hides part of the other.
"""

import triton
import triton.language as tl

from .binning import project_and_bin
from .layout import BLENDED, COUNT, LANES, ROTATION, ROWS, STEP
from .memory import load_floats
from .state import block_address, to_gaussians
from .update import descend, gather_gradients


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
    own = block + tl.arange(0, LANES)
    parameters, rotation = load_floats(own, ROWS, 1, LANES), load_floats(own + ROTATION * LANES, 4, 1, LANES)
    if blended != 0:
        sources = slots, marks
        gradients = gather_gradients(to_gaussians(parameters, rotation), cameras, ranges, sources, views)
        parameters = descend(block, parameters, gradients, settings, step)
    outputs, sizes = (records, keys, lists) + ranges, (views, height, width, pool_size)
    project_and_bin(to_gaussians(parameters, rotation), status, cameras, outputs, sizes, training)
