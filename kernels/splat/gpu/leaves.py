"""The shared maths, compiled by Triton."""

import triton
import triton.language as tl

from .. import maths
from .layout import constant


@triton.jit
def _exp(x: tl.tensor) -> tl.tensor:
    return tl.exp(x)


@triton.jit
def _log(x: tl.tensor) -> tl.tensor:
    return tl.log(x)


@triton.jit
def _sqrt(x: tl.tensor) -> tl.tensor:
    return tl.sqrt(x)


@triton.jit
def _maximum(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return tl.maximum(x, y)


@triton.jit
def _minimum(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return tl.minimum(x, y)


@triton.jit
def _where(condition: tl.tensor, x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return tl.where(condition, x, y)


# The interpreter swaps the functions of `tl` while a kernel runs, so the leaves reach them through wrappers.
_NAMES = {"exp": _exp, "log": _log, "sqrt": _sqrt, "maximum": _maximum, "minimum": _minimum, "where": _where}
_built = maths.rebuild(triton.jit, {**_NAMES, "tl": tl, "Real": tl.tensor, "Reals": tl.tuple}, constant)

ALPHA_MAX, ALPHA_MIN, TRANSMITTANCE_MIN = _built.ALPHA_MAX, _built.ALPHA_MIN, _built.TRANSMITTANCE_MIN
adam, pixel_loss, unpack_camera = _built.adam, _built.pixel_loss, _built.unpack_camera
colour, colour_backward = _built.colour, _built.colour_backward
project, project_backward, reach = _built.project, _built.project_backward, _built.reach
scaled_axes, sigmoid, logit_backward = _built.scaled_axes, _built.sigmoid, _built.logit_backward
