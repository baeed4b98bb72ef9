"""Moving Gaussians into and out of the blocked layout, where all of a warp's numbers lie together."""

import triton
import triton.language as tl

from .lanes import load_each
from .layout import (
    BLOCKS,
    CAMERA_COLUMNS,
    FIRST_MOMENT,
    LANES,
    LOG_SCALE,
    LOGIT,
    MEAN,
    ROTATION,
    ROWS,
    SH,
    SH_COEFFICIENTS,
    STATE_ROWS,
    STEP,
    constant,
)
from .leaves import scaled_axes, sigmoid, unpack_camera

ABSENT = constant(-50.0)  # every parameter of the Gaussians that pad the last block: they are transparent


@triton.jit
def block_address(state: tl.tensor) -> tl.tensor:
    return state + tl.program_id(0).to(tl.int64) * (STATE_ROWS * LANES) + tl.arange(0, LANES)


@triton.jit
def load_gaussians(block: tl.tensor) -> tl.tuple:
    """The mean, scaled axes, opacity and SH of each lane's Gaussian."""
    sh = ()
    for channel in tl.static_range(3):
        sh += (load_each(block + (SH + channel * SH_COEFFICIENTS) * LANES, SH_COEFFICIENTS, LANES),)
    axes = scaled_axes(load_each(block + LOG_SCALE * LANES, 3, LANES), load_each(block + ROTATION * LANES, 4, LANES))
    return load_each(block + MEAN * LANES, 3, LANES), axes, sigmoid(tl.load(block + LOGIT * LANES)), sh


@triton.jit
def load_camera(cameras: tl.tensor, view: tl.tensor) -> tl.tuple:
    return unpack_camera(load_each(cameras + view * CAMERA_COLUMNS, CAMERA_COLUMNS, 1))


@triton.jit(do_not_specialize=["count", "training"], do_not_specialize_on_alignment=["parameters", "rotations"])
def pack(
    state: tl.tensor, status: tl.tensor, parameters: tl.tensor, rotations: tl.tensor, count: int, training: int
) -> None:
    """Begin a job: copy the Gaussians in, and zero the step and the moments."""
    block = block_address(state)
    gaussian = tl.program_id(0).to(tl.int64) * LANES + tl.arange(0, LANES)
    for row in tl.static_range(ROWS):
        tl.store(block + row * LANES, tl.load(parameters + row * count.to(tl.int64) + gaussian, gaussian < count, ABSENT))
    for row in tl.static_range(4):
        rotation = tl.load(rotations + row * count.to(tl.int64) + gaussian, gaussian < count, 0.0)
        tl.store(block + (ROTATION + row) * LANES, rotation)
    if training:
        for moment in range(FIRST_MOMENT, STATE_ROWS):
            tl.store(block + moment * LANES, 0.0)
    if tl.program_id(0) == 0:
        tl.store(status + BLOCKS, tl.num_programs(0))
        tl.store(status + STEP, 0)
