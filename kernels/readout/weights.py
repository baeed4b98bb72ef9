"""Fusion networks that were trained elsewhere."""

import hashlib
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..signature import Pixels, kernel
from .model import KERNEL, Model, checked_design, parameter_shapes

NUMBER = re.compile(r"\d+")


@kernel(cell=True)
def load_fuse(weights: Path, *, sha256: str, dilations: Sequence[int], max_correction: float) -> Model:
    """A fusion network from a `.safetensors` file or a torch state dict, refused unless it has this SHA-256.

    Layers are recognised by their shapes and ordered by the numbers in their names, as in `trunk.0.weight`,
    `trunk.3.weight`. No code in the file is run.
    """
    blocks, reach = checked_design(dilations, max_correction, "load_fuse")
    try:
        content = weights.read_bytes()
    except OSError as error:
        raise InputError(f"{weights}: {error.strerror}") from error
    if (digest := hashlib.sha256(content).hexdigest()) != sha256.lower():
        raise InputError(f"{weights}: its SHA-256 is {digest}, but the protocol expects {sha256}")
    parameters = _parameters(_arrays(content, weights), len(blocks), weights)
    return Model(dilations=blocks, max_correction=reach, parameters=parameters, validation=[], epoch=None)


def load_fuse_ready(**constants: Any) -> None:
    """Refuse a wrong file before the lock."""
    if constants.keys() == {"weights", "sha256", "dilations", "max_correction"}:
        if not (isinstance(constants["weights"], Path) and isinstance(constants["sha256"], str)):
            raise InputError("load_fuse: each network needs a file(...) and its sha256")
        load_fuse(**constants)


def _arrays(content: bytes, path: Path) -> dict[str, Pixels]:
    import safetensors.torch
    import torch

    try:
        if path.suffix == ".safetensors":
            state = safetensors.torch.load(content)
        else:
            state = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except Exception as error:  # the loaders raise many kinds
        kind = "a safetensors file" if path.suffix == ".safetensors" else "a torch file of tensors only"
        raise InputError(f"{path}: cannot be read as {kind}") from error
    if not (isinstance(state, Mapping) and all(map(torch.is_tensor, state.values()))):
        raise InputError(f"{path}: must hold one network's state dict and nothing else")
    return {str(name): tensor.detach().float().contiguous().numpy() for name, tensor in state.items()}


def _parameters(arrays: dict[str, Pixels], blocks: int, path: Path) -> dict[str, Pixels]:
    layers = {name.removesuffix("weight"): array.shape for name, array in arrays.items() if name.endswith("weight")}
    convs = _in_order([name for name, shape in layers.items() if shape[2:] == (KERNEL, KERNEL)], path)
    norms = _in_order([name for name, shape in layers.items() if len(shape) == 1], path)
    heads = [name for name, shape in layers.items() if shape[2:] == (1, 1) and shape[0] in (1, 2)]
    if (len(convs), len(norms), len(heads)) != (blocks, blocks, 1):
        raise InputError(
            f"{path}: {blocks} dilations need as many convolutions and norms, and one head of 1 or 2 outputs, "
            f"but it holds {len(convs)}, {len(norms)} and {len(heads)}"
        )
    ordered = [*(layer for block in zip(convs, norms, strict=True) for layer in block), *heads]
    names = [layer + part for layer in ordered for part in ("weight", "bias")]
    if odd := sorted(arrays.keys() ^ set(names)):
        raise InputError(f"{path}: the tensor {odd[0]} is {'not expected' if odd[0] in arrays else 'missing'}")
    shapes = parameter_shapes(blocks, layers[heads[0]][0])
    for name, shape in zip(names, shapes.values(), strict=True):
        if arrays[name].shape != shape:
            raise InputError(f"{path}: the tensor {name} has shape {arrays[name].shape}, not {shape}")
        if not np.isfinite(arrays[name]).all():
            raise InputError(f"{path}: the tensor {name} holds a value that is not finite")
    return {ours: arrays[theirs] for ours, theirs in zip(shapes, names, strict=True)}


def _in_order(layers: list[str], path: Path) -> list[str]:
    if len({NUMBER.sub("0", layer) for layer in layers}) > 1:
        raise InputError(
            f"{path}: cannot tell the order of the layers {layers}; names may differ only in their numbers"
        )
    return sorted(layers, key=lambda layer: [int(number) for number in NUMBER.findall(layer)])
