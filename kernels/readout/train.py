"""Trains one network a seed, side by side."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim.adam import adam

from ..errors import InputError, ResourceError
from ..signature import Cells, Device
from .examples import Examples, load
from .lanes import GraphLane, ThreadLane
from .model import COVERED, LOG_F7, LOG_R7, Model
from .network import forward, initial_parameters

ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False, "fused": True}

_settings_lock = threading.Lock()  # torch's settings belong to the process


class Recipe(NamedTuple):
    dilations: list[int]
    max_correction: float
    epochs: int
    batch: int
    lr: float
    weight_decay: float


def fit_cells(fit: Cells[Any], val: Cells[Any], recipe: Recipe, seeds: Sequence[int], device: Device) -> list[Model]:
    examples = load(fit, device, "fit_fuse, fit"), load(val, device, "fit_fuse, val")
    if len({each.fixed_weight is None for each in examples}) > 1:
        raise InputError("fit_fuse: either both fit and val have a fixed weight, or neither")
    try:
        return train(*examples, recipe, seeds)
    except torch.OutOfMemoryError as error:
        raise ResourceError(f"fit_fuse: {error}") from error


def train(fit: Examples, val: Examples, recipe: Recipe, seeds: Sequence[int]) -> list[Model]:
    with _reproducible_settings():
        replicas = [_Replica(fit, val, recipe, seed) for seed in seeds]
        for epoch in range(recipe.epochs + 1):
            # Taking turns keeps every lane busy. The host waits for the device once an epoch.
            for _ in zip_longest(*(replica.run_epoch(learn=epoch > 0) for replica in replicas)):
                pass
            for replica in replicas:
                replica.keep_if_best()
        return [replica.model for replica in replicas]


@contextmanager
def _reproducible_settings() -> Iterator[None]:
    cudnn = torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True, allow_tf32=True)
    with _settings_lock, cudnn, torch.enable_grad():
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)


def absrel(parameters: dict[str, Tensor], examples: Examples, cells: Tensor, recipe: Recipe) -> Tensor:
    """Each of these cells' mean error over its valid pixels."""
    image, truth = examples.image.index_select(0, cells).permute(0, 3, 1, 2), examples.truth.index_select(0, cells)
    weight, correction = forward(parameters, image, recipe.dilations, recipe.max_correction)
    if weight is None:
        assert examples.fixed_weight is not None
        weight = examples.fixed_weight.index_select(0, cells)
    log_r7 = image[:, LOG_R7]
    depth = (log_r7 + correction.lerp(weight * (image[:, LOG_F7] - log_r7), image[:, COVERED])).exp()
    valid = truth > 0
    errors = (depth - truth).abs() / truth.masked_fill(~valid, math.inf)
    return errors.sum(dim=(1, 2)) / valid.sum(dim=(1, 2))


class _Replica:
    """One seed's network, optimiser and best epoch so far."""

    def __init__(self, fit: Examples, val: Examples, recipe: Recipe, seed: int) -> None:
        self.fit, self.val, self.recipe = fit, val, recipe
        device = fit.image.device
        self.shuffler = torch.Generator().manual_seed(seed)
        self.fit_cells, self.val_cells = (each.cell_weight.nonzero()[:, 0] for each in (fit, val))
        self.val_errors = torch.zeros_like(val.cell_weight)
        initial = initial_parameters(len(recipe.dilations), 2 if fit.fixed_weight is None else 1, seed)
        self.parameters = {name: tensor.to(device).requires_grad_() for name, tensor in initial.items()}
        self.leaves = list(self.parameters.values())
        self.means, self.squares = ([torch.zeros_like(leaf) for leaf in self.leaves] for _ in range(2))
        self.steps = [leaf.new_zeros(()) for leaf in self.leaves]
        self.lane = GraphLane() if device.type == "cuda" else ThreadLane()
        self.best = math.inf
        self.model = Model(
            dilations=recipe.dilations, max_correction=recipe.max_correction, parameters={}, validation=[], epoch=None
        )

    def run_epoch(self, learn: bool) -> Iterator[None]:
        """Yields after each batch."""
        if learn:
            with self.lane.entered():
                order = torch.randperm(len(self.fit_cells), generator=self.shuffler)
                shuffled = self.fit_cells[order.to(self.fit_cells.device)]
            for cells in shuffled.split(self.recipe.batch):
                self.lane.run(self._learn, cells)
                yield
        for cells in self.val_cells.split(self.recipe.batch):
            self.lane.run(self._validate, cells)
            yield

    def keep_if_best(self) -> None:
        with self.lane.entered():
            weights = self.val.cell_weight.double()
            error = float((self.val_errors * weights).sum() / weights.sum())
            if error < self.best:
                self.best, self.model["epoch"] = error, len(self.model["validation"])
                self.model["parameters"] = {
                    name: leaf.numpy(force=True).copy() for name, leaf in self.parameters.items()
                }
        if self.model["epoch"] is None:
            raise InputError("fit_fuse: AbsRel overflows before training; the first two channels must be log depths")
        self.model["validation"].append(error if math.isfinite(error) else None)

    def _learn(self, cells: Tensor) -> None:
        weights = self.fit.cell_weight.index_select(0, cells)
        loss = (weights * absrel(self.parameters, self.fit, cells, self.recipe)).sum() / weights.sum()
        gradients = [gradient.contiguous() for gradient in torch.autograd.grad(loss, self.leaves)]
        state = (self.leaves, gradients, self.means, self.squares, [], self.steps)  # type: ignore[var-annotated]
        with torch.no_grad():
            adam(*state, lr=self.recipe.lr, weight_decay=self.recipe.weight_decay, **ADAM)

    def _validate(self, cells: Tensor) -> None:
        with torch.no_grad():
            self.val_errors.index_copy_(0, cells, absrel(self.parameters, self.val, cells, self.recipe))
