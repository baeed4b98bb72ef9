"""The fusion network as functions of its parameters."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ..signature import Pixels
from .model import GROUPS, NORM_EPSILON, Model, parameter_shapes

EVEN_BLEND = 0.5


def initial_parameters(blocks: int, heads: int, seed: int) -> dict[str, Tensor]:
    """What PyTorch's layers hold after `torch.manual_seed(seed)`, with a zero head, drawn from a private generator."""
    generator = torch.Generator().manual_seed(seed)
    shapes = parameter_shapes(blocks, heads)
    parameters = {name: torch.zeros(shape, dtype=torch.float32) for name, shape in shapes.items()}
    for block in range(blocks):
        weight = parameters[f"conv{block}.weight"]
        torch.nn.init.kaiming_uniform_(weight, a=math.sqrt(5), generator=generator)
        bound = 1 / math.sqrt(weight[0].numel())
        parameters[f"conv{block}.bias"].uniform_(-bound, bound, generator=generator)
        parameters[f"norm{block}.weight"].fill_(1)
    return parameters


def forward(
    parameters: Mapping[str, Tensor], image: Tensor, dilations: Sequence[int], max_correction: float
) -> tuple[Tensor | None, Tensor]:
    """The blend weight, if the network has that head, and the correction, from (batch, channels, height, width)."""
    x = image
    for block, dilation in enumerate(dilations):
        kernel, bias, gain, shift = (
            parameters[f"{layer}{block}.{part}"] for layer in ("conv", "norm") for part in ("weight", "bias")
        )
        if x.is_cuda:
            from .fused_norm import bias_norm_gelu

            x = bias_norm_gelu(functional.conv2d(x, kernel, padding=dilation, dilation=dilation), bias, gain, shift)
        else:
            x = functional.conv2d(x, kernel, bias, padding=dilation, dilation=dilation)
            x = functional.gelu(functional.group_norm(x, GROUPS, gain, shift, NORM_EPSILON))
    # With one or two outputs, a product and a sum beat a convolution.
    features = x.permute(0, 2, 3, 1)
    *blend, correction = (
        (features * kernel.flatten()).sum(dim=3) + bias
        for kernel, bias in zip(parameters["head.weight"], parameters["head.bias"], strict=True)
    )
    return blend[0].sigmoid() if blend else None, max_correction * correction.tanh()


def infer(model: Model, image: Pixels) -> tuple[Pixels, Pixels]:
    parameters = {name: torch.tensor(array, dtype=torch.float32) for name, array in model["parameters"].items()}
    weight, correction = forward(parameters, torch.from_numpy(image)[None], model["dilations"], model["max_correction"])
    if weight is None:
        weight = torch.full_like(correction, EVEN_BLEND)
    return weight[0].numpy(), correction[0].numpy()
