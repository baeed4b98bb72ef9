"""Build DepthSplat's network from the user's checkout and checkpoint. Nothing is downloaded or written there."""

import pickle
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch

from ..errors import InputError

WHERE = 'splat.encode: the encoder "depthsplat"'
DEPENDENCIES = ("einops", "jaxtyping", "e3nn.o3", "torchvision")
SOURCE = "_depthsplat"  # the checkout's `src`, under a name that no user's package has
# These packages are entered without their __init__.py, which would import the trainer and the CUDA rasteriser.
PACKAGES = {
    SOURCE: "src",
    f"{SOURCE}.dataset": "src/dataset",
    f"{SOURCE}.model.encoder": "src/model/encoder",
    "dinov2": "dinov2/dinov2",
}
WEIGHT_PREFIX = "encoder."
# What the released base model was built with. The cap on the scale is set for each call.
SETTINGS = {
    "monodepth_vit_type": "vitb",
    "num_scales": 2,
    "upsample_factor": 4,
    "lowest_feature_resolution": 8,
    "depth_unet_channels": 128,
    "gaussian_regressor_channels": 64,
    "local_mv_match": 2,
    "num_surfaces": 1,
    "init_sh_input_img": True,
    "grid_sample_disable_cudnn": False,
    "supervise_intermediate_depth": False,
    "train_depth_only": False,
    "return_depth": False,
}
ADAPTER_SETTINGS = {"sh_degree": 2, "gaussian_scale_min": 1e-10}

_loading = threading.Lock()


def load_network(checkout: Path, checkpoint: Path) -> Any:
    """The network in eval mode. It is loaded again only if its code or weights have changed on disk."""
    checkout, checkpoint = checkout.absolute(), checkpoint.absolute()
    files = [checkpoint, *(file for folder in ("src", "dinov2/dinov2") for file in (checkout / folder).rglob("*.py"))]
    stamps = frozenset((file, file.stat().st_mtime_ns, file.stat().st_size) for file in files)
    with _loading:
        return _load(checkout, checkpoint, stamps)


@lru_cache(maxsize=1)
def _load(checkout: Path, checkpoint: Path, _stamps: object) -> Any:
    _check_layout(checkout)
    _import_dependencies()
    weights = _read_weights(checkpoint)
    network = _build(checkout)
    needed, found = ({name: value.shape for name, value in each.items()} for each in (network.state_dict(), weights))
    if wrong := sorted(name for name in needed | found if needed.get(name) != found.get(name)):
        raise InputError(
            f"{WHERE} runs the base model (ViT-B, two scales), and {checkpoint} holds another: "
            f"{len(wrong)} weights are missing, spare or of another shape, such as {WEIGHT_PREFIX}{wrong[0]}"
        )
    network.load_state_dict(weights)
    return network.eval()


def _check_layout(checkout: Path) -> None:
    if not (checkout / (file := "src/model/encoder/encoder_depthsplat.py")).is_file():
        raise InputError(f"{WHERE} needs a checkout of github.com/cvg/depthsplat, but {checkout} has no {file}")
    if not (checkout / "dinov2/dinov2/hub/backbones.py").is_file():
        raise InputError(
            f"{WHERE} needs DINOv2's code inside its checkout, so that the lock covers it. "
            f"In {checkout}, run `git clone https://github.com/facebookresearch/dinov2`."
        )


def _import_dependencies() -> None:
    for name in DEPENDENCIES:
        try:
            import_module(name)
        except (ImportError, RuntimeError) as error:  # torchvision raises the second if built for another torch
            raise InputError(
                f"{WHERE} cannot import {name} ({error}). Install the `depthsplat` extra: "
                "`pip install -e '.[depthsplat]'` in caju-dsl's folder, with torch and torchvision from one index."
            ) from None


def _read_weights(checkpoint: Path) -> dict[str, torch.Tensor]:
    try:
        saved = torch.load(checkpoint, map_location="cpu", weights_only=True)
        weights = saved.get("state_dict", saved)
        ours = (name for name in weights if name.startswith(WEIGHT_PREFIX))
        return {name.removeprefix(WEIGHT_PREFIX): weights[name].detach() for name in ours}
    except (pickle.UnpicklingError, RuntimeError, OSError, EOFError, LookupError, AttributeError, ValueError):
        raise InputError(
            f"{WHERE} cannot read {checkpoint}: it is damaged, or holds more than named tensors. "
            "Code in a checkpoint is never run; download it again, or save its state_dict alone."
        ) from None


def _build(checkout: Path) -> torch.nn.Module:
    def backbone(_repository: str, name: str) -> Any:
        # DepthSplat asks torch.hub for DINOv2. Its weights are in the checkpoint too.
        return getattr(import_module("dinov2.hub.backbones"), name)(pretrained=False)

    settings = SimpleNamespace(**SETTINGS, gaussian_adapter=SimpleNamespace(**ADAPTER_SETTINGS))
    warnings.filterwarnings("ignore", "xFormers is")  # DINOv2 works without it
    try:
        with _importable(checkout), patch.object(torch.hub, "load", backbone):
            module = import_module(f"{SOURCE}.model.encoder.encoder_depthsplat")
            network: torch.nn.Module = module.EncoderDepthSplat(settings)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise InputError(f"{WHERE} cannot build its network from the code in {checkout}: {error}") from None
    return network


@contextmanager
def _importable(checkout: Path) -> Iterator[None]:
    """Lend the names in PACKAGES to the checkout. Its __pycache__, which the lock does not cover, is not used."""

    def take_out() -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in PACKAGES}

    displaced = take_out()
    for name, folder in PACKAGES.items():
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = [str(checkout / folder)]
    try:
        with TemporaryDirectory() as bytecode, patch.object(sys, "pycache_prefix", bytecode):
            yield
    finally:
        take_out()
        sys.modules.update(displaced)
