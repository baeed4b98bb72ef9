"""A convolution's bias, GroupNorm and exact GELU in one GPU operation, on channels-last images.

The network's time goes to moving activations. PyTorch's GroupNorm wants channels first and its fast convolutions want
them last, so the separate layers pass over memory about three times as often. There are no atomics: each tile writes
its own sums, and PyTorch adds those in a fixed order.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .model import GROUPS, NORM_EPSILON, WIDTH

TILE = tl.constexpr(128)  # pixels a program
CHANNELS = tl.constexpr(WIDTH)
GROUP_SIZE = tl.constexpr(WIDTH // GROUPS)
SQRT_HALF = tl.constexpr(0.7071067811865476)
NORMAL_PEAK = tl.constexpr(0.3989422804014327)
WARPS = 8


def bias_norm_gelu(x: Tensor, bias: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    """`gelu(group_norm(x + bias, gain, shift))` for float32 (batch, channels, height, width)."""
    result: Tensor = _BiasNormGelu.apply(x, bias, gain, shift)  # type: ignore[no-untyped-call]
    return result


class _BiasNormGelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, bias: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
        x = x.contiguous(memory_format=torch.channels_last)
        sums, result = _tile_sums(x, 2), torch.empty_like(x)
        _launch(_moments, x, bias, sums)
        mean, square = _group_means(sums.sum(dim=2, dtype=torch.float64), x)
        scale = (square - mean * mean).clamp(min=0).add(NORM_EPSILON).rsqrt()
        norm = (bias, mean.float(), scale.float(), gain, shift)
        _launch(_activate, x, *norm, result)
        ctx.save_for_backward(x, *norm)
        return result

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        x, bias, mean, scale, gain, shift = ctx.saved_tensors
        inputs = (x, bias, mean, scale, gain, shift, outer[0].contiguous(memory_format=torch.channels_last))
        sums, bias_sums, x_grad = _tile_sums(x, 2), _tile_sums(x, 1), torch.empty_like(x)
        _launch(_affine_gradients, *inputs, sums)
        by_image = sums.sum(dim=2)
        _launch(_input_gradient, *inputs, *_group_means(by_image * gain, x), x_grad, bias_sums)
        return x_grad, bias_sums.sum(dim=(0, 1, 2)), by_image[1].sum(dim=0), by_image[0].sum(dim=0)


def _tiles(x: Tensor) -> int:
    return int(triton.cdiv(x.shape[2] * x.shape[3], TILE.value))


def _tile_sums(x: Tensor, count: int) -> Tensor:
    return x.new_empty((count, len(x), _tiles(x), WIDTH))


def _group_means(sums: Tensor, x: Tensor) -> tuple[Tensor, ...]:
    """Two means of shape (batch, groups), from sums over pixels of shape (2, batch, channels)."""
    return (sums.view(2, len(x), GROUPS, -1).sum(dim=3) / (x[0].numel() // GROUPS)).unbind()


def _launch(kernel: Any, x: Tensor, *tensors: Tensor) -> None:
    kernel[_tiles(x), len(x)](x.shape[2] * x.shape[3], x, *tensors, num_warps=WARPS)


@triton.jit
def _tile(pixels: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """This program's offsets, as (pixels, channels), and which of them lie inside its image."""
    pixel = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    offsets = (tl.program_id(1).to(tl.int64) * pixels + pixel) * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    return offsets, pixel < pixels


@triton.jit
def _of_channel(values: tl.tensor) -> tl.tensor:
    return tl.load(values + tl.arange(0, CHANNELS))[None, :]


@triton.jit
def _of_group(values: tl.tensor) -> tl.tensor:
    return tl.load(values + (tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)) // GROUP_SIZE)[None, :]


@triton.jit
def _store_sum(sums: tl.tensor, which: tl.tensor, values: tl.tensor, inside: tl.tensor) -> None:
    tile = (which * tl.num_programs(1) + tl.program_id(1)) * tl.num_programs(0) + tl.program_id(0)
    tl.store(sums + tile * CHANNELS + tl.arange(0, CHANNELS), tl.sum(tl.where(inside, values, 0.0), axis=0))


@triton.jit
def _normalised(
    x: tl.tensor, bias: tl.tensor, mean: tl.tensor, scale: tl.tensor, gain: tl.tensor, shift: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """The values after the norm, and after its gain and shift."""
    unit = (x + _of_channel(bias) - _of_group(mean)) * _of_group(scale)
    return unit, unit * _of_channel(gain) + _of_channel(shift)


@triton.jit
def _normal_cdf(z: tl.tensor) -> tl.tensor:
    return 0.5 + 0.5 * tl.erf(z * SQRT_HALF)


@triton.jit
def _gelu_slope(z: tl.tensor) -> tl.tensor:
    return _normal_cdf(z) + z * NORMAL_PEAK * tl.exp(-0.5 * z * z)


@triton.jit
def _moments(pixels: tl.tensor, x: tl.tensor, bias: tl.tensor, sums: tl.tensor) -> None:
    offsets, inside = _tile(pixels)
    biased = tl.load(x + offsets, inside, 0.0) + _of_channel(bias)
    _store_sum(sums, 0, biased, inside)
    _store_sum(sums, 1, biased * biased, inside)


@triton.jit
def _activate(
    pixels: tl.tensor,
    x: tl.tensor,
    bias: tl.tensor,
    mean: tl.tensor,
    scale: tl.tensor,
    gain: tl.tensor,
    shift: tl.tensor,
    result: tl.tensor,
) -> None:
    offsets, inside = _tile(pixels)
    _, z = _normalised(tl.load(x + offsets, inside, 0.0), bias, mean, scale, gain, shift)
    tl.store(result + offsets, z * _normal_cdf(z), inside)


@triton.jit
def _affine_gradients(
    pixels: tl.tensor,
    x: tl.tensor,
    bias: tl.tensor,
    mean: tl.tensor,
    scale: tl.tensor,
    gain: tl.tensor,
    shift: tl.tensor,
    outer: tl.tensor,
    sums: tl.tensor,
) -> None:
    offsets, inside = _tile(pixels)
    unit, z = _normalised(tl.load(x + offsets, inside, 0.0), bias, mean, scale, gain, shift)
    z_grad = tl.load(outer + offsets, inside, 0.0) * _gelu_slope(z)
    _store_sum(sums, 0, z_grad, inside)
    _store_sum(sums, 1, z_grad * unit, inside)


@triton.jit
def _input_gradient(
    pixels: tl.tensor,
    x: tl.tensor,
    bias: tl.tensor,
    mean: tl.tensor,
    scale: tl.tensor,
    gain: tl.tensor,
    shift: tl.tensor,
    outer: tl.tensor,
    mean_grad: tl.tensor,
    mean_product: tl.tensor,
    x_grad: tl.tensor,
    bias_sums: tl.tensor,
) -> None:
    offsets, inside = _tile(pixels)
    unit, z = _normalised(tl.load(x + offsets, inside, 0.0), bias, mean, scale, gain, shift)
    unit_grad = tl.load(outer + offsets, inside, 0.0) * _gelu_slope(z) * _of_channel(gain)
    gradient = (unit_grad - _of_group(mean_grad) - unit * _of_group(mean_product)) * _of_group(scale)
    tl.store(x_grad + offsets, gradient, inside)
    _store_sum(bias_sums, 0, gradient, inside)
