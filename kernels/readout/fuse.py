"""The fusion networks' kernels. Torch is imported only when one is called."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..arguments import finite, whole
from ..errors import InputError
from ..signature import Cells, Device, Pixels, kernel
from .model import Model, checked_design, stacked_image


class Heads(NamedTuple):
    weight: Pixels
    correction: Pixels


class Training(NamedTuple):
    epoch: int
    val_epoch0: float
    val_best: float


@kernel(sweep="seed", gpu=True)
def fit_fuse(
    fit: Cells[Any],
    val: Cells[Any],
    *,
    dilations: Sequence[int],
    seed: list[int],
    max_correction: float,
    epochs: int,
    batch: int,
    lr: float,
    weight_decay: float,
    device: Device = "cpu",
) -> list[Model]:
    """Train a fusion network on `fit`, and keep the epoch with the lowest AbsRel on `val`; epoch 0 is a candidate.

    A cell is `[image, truth]`, or `[image, truth, weight]` to fix the blend weight and learn only the correction.
    The image is a list of 8 channels: log r7 is the first, log f7 the second and covered the seventh. A covered pixel
    predicts r7^(1 - weight) f7^weight, and any other r7 exp(correction). Each dilation makes one block of a 3 x 3
    convolution, GroupNorm and GELU. The optimiser is Adam, with `weight_decay` as an L2 term.

    A seed gives the same bits on the same device, whatever seeds are trained beside it. On a CPU each seed uses one
    core. On a GPU the convolutions use TF32, as PyTorch's do by default.
    """
    design = checked_design(dilations, max_correction, "fit_fuse")
    seeds = [whole(each, "fit_fuse: seed", least=0) for each in seed]
    epochs, batch = whole(epochs, "fit_fuse: epochs", least=0), whole(batch, "fit_fuse: batch", least=1)
    if finite([lr, weight_decay], "fit_fuse: lr or weight_decay").min() < 0:
        raise InputError("fit_fuse: lr and weight_decay cannot be negative")
    from .train import Recipe, fit_cells

    return fit_cells(fit, val, Recipe(*design, epochs, batch, float(lr), float(weight_decay)), seeds, device)


@kernel(cell=True)
def apply(model: Model, image: Sequence[Pixels]) -> Heads:
    """A network's blend weight and log-depth correction for each pixel, computed on the CPU in float32.

    A network that was trained with a fixed weight has learned none, and gives the even blend, 0.5.
    """
    stacked = stacked_image(image, "apply")
    from .network import infer

    return Heads(*infer(model, stacked))


@kernel(cell=True)
def training(model: Model) -> Training:
    """The epoch that was kept, and the validation AbsRel before training and at that epoch."""
    if model["epoch"] is None:
        raise InputError("training: this network was loaded from a file, which holds no record of its training")
    first, best = finite([model["validation"][epoch] for epoch in (0, model["epoch"])], "training: AbsRel").tolist()
    return Training(model["epoch"], first, best)
