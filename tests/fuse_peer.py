"""The fusion network and its training as one would write them in plain PyTorch, and generated cells to train on."""

import copy

import numpy as np
import torch
from torch import nn


def plain_network(dilations, heads, seed):
    torch.manual_seed(seed)
    layers = []
    for block, dilation in enumerate(dilations):
        layers += [nn.Conv2d(32 if block else 8, 32, 3, padding=dilation, dilation=dilation), nn.GroupNorm(8, 32)]
        layers += [nn.GELU()]
    head = nn.Conv2d(32, heads, 1)
    nn.init.zeros_(head.weight)
    nn.init.zeros_(head.bias)
    return nn.Sequential(*layers, head)


def plain_absrel(network, image, truth, fixed, max_correction):
    heads = network(image)
    weight = heads[:, 0].sigmoid() if fixed is None else fixed
    blended = (1 - weight) * image[:, 0] + weight * image[:, 1]
    depth = torch.where(image[:, 6] > 0, blended, image[:, 0] + max_correction * heads[:, -1].tanh()).exp()
    valid = truth > 0
    return ((depth - truth).abs() / truth.clamp(min=1e-6) * valid).sum((1, 2)) / valid.sum((1, 2))


def plain_training(fit, val, *, dilations, seed, max_correction, epochs, batch, lr, weight_decay):
    """`fit` and `val` are (image, truth, fixed weight or None, cell weight). Gives the best network and the history."""
    device = fit[0].device
    network = plain_network(dilations, 2 if fit[2] is None else 1, seed).to(device)
    optimiser = torch.optim.Adam(network.parameters(), lr=lr, weight_decay=weight_decay)
    shuffler = torch.Generator().manual_seed(seed)

    def summed_error(data, cells):
        image, truth, fixed, weight = (None if part is None else part[cells] for part in data)
        return (weight * plain_absrel(network, image, truth, fixed, max_correction)).sum()

    history, best = [], None
    for epoch in range(epochs + 1):
        if epoch:
            for cells in torch.randperm(len(fit[0]), generator=shuffler).to(device).split(batch):
                optimiser.zero_grad()
                (summed_error(fit, cells) / fit[3][cells].sum()).backward()
                optimiser.step()
        with torch.no_grad():
            batches = torch.arange(len(val[0]), device=device).split(batch)
            history.append(float(sum(summed_error(val, cells) for cells in batches) / val[3].sum()))
        if history[-1] < min(history[:-1], default=np.inf):
            best = copy.deepcopy(network)
    return best, history


def generated(count, height, width, seed, device="cpu", fixed=True):
    """Cells whose uncovered depth is off by an amount that the alpha channel gives away."""
    generator = torch.Generator(device).manual_seed(seed)
    image = torch.rand((count, 8, height, width), generator=generator, device=device)
    noise, holes, weight = torch.rand((3, count, height, width), generator=generator, device=device)
    image[:, 1] = image[:, 0] + 0.2 * (image[:, 1] - 0.5)
    image[:, 6] = image[:, 6] > 0.5
    log_truth = torch.where(image[:, 6] > 0, image[:, 1], image[:, 0] + 0.5 * image[:, 3]) + 0.1 * (noise - 0.5)
    cell_weight = 1.0 + torch.arange(count, device=device) % 3
    return image, log_truth.exp() * (holes > 0.1), weight if fixed else None, cell_weight / cell_weight.sum()
