"""The blocked layout of the Gaussians, where all of a warp's numbers lie together."""

import triton
import triton.language as tl

from .layout import (
    CAMERA_COLUMNS,
    COUNT,
    LANES,
    LOG_SCALE,
    LOGIT,
    MEAN,
    MOMENTS,
    PARAMETERS,
    ROTATION,
    ROTATIONS,
    ROWS,
    SH,
    SH_COEFFICIENTS,
    STATE_ROWS,
    constant,
)
from .leaves import scaled_axes, sigmoid, unpack_camera
from .memory import load_floats

ABSENT = constant(-50.0)  # every parameter of the Gaussians that pad the last block: they are transparent


@triton.jit
def block_address(state: tl.tensor) -> tl.tensor:
    return state + tl.program_id(0).to(tl.int64) * (STATE_ROWS * LANES)


@triton.jit
def to_gaussians(parameters: tl.tuple, rotation: tl.tuple) -> tl.tuple:
    """The mean, scaled axes, opacity and SH of each lane's Gaussian."""
    sh = ()
    for first in tl.static_range(SH, ROWS, SH_COEFFICIENTS):
        sh += (parameters[first : first + SH_COEFFICIENTS],)
    axes = scaled_axes(parameters[LOG_SCALE:LOGIT], rotation)
    return parameters[MEAN:LOG_SCALE], axes, sigmoid(parameters[LOGIT]), sh


@triton.jit
def load_camera(cameras: tl.tensor, view: tl.tensor) -> tl.tuple:
    return unpack_camera(load_floats(cameras + view * CAMERA_COLUMNS, CAMERA_COLUMNS, 4, 4))


@triton.jit
def _copy_rows(rows: tl.tensor, address: tl.tensor, count: tl.tensor, HEIGHT: tl.constexpr, padding: float) -> None:
    gaussian = tl.program_id(0) * LANES + tl.arange(0, LANES)
    source = tl.load(address).to(tl.pointer_type(tl.float32)) + gaussian
    values = ()
    for row in tl.static_range(HEIGHT):
        values += (tl.load(source + row * count, gaussian < count, padding),)
    for row in tl.static_range(HEIGHT):
        tl.store(rows + row * LANES, values[row])


@triton.jit(do_not_specialize=["training"])
def pack(state: tl.tensor, status: tl.tensor, training: int) -> None:
    """Copy the Gaussians in, and zero the moments. Their address is in `status`, so one graph serves every state."""
    block, count = block_address(state) + tl.arange(0, LANES), tl.load(status + COUNT)
    if tl.program_id(0) * LANES < count:
        _copy_rows(block, status + PARAMETERS, count, ROWS, ABSENT)
        _copy_rows(block + ROTATION * LANES, status + ROTATIONS, count, 4, 0.0)
        if training:
            for moment in range(MOMENTS, STATE_ROWS):
                tl.store(block + moment * LANES, 0.0)
