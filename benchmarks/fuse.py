"""FUSE_V2's training at the study's size on a GPU, beside a plain eager loop.

Both find their generated data already on the device and compute in float32 with TF32 convolutions, PyTorch's default.
Ours is also deterministic, and its time includes capturing the CUDA graphs.
"""

import time
from collections.abc import Iterator

import numpy as np
import torch

from caju_dsl.kernels.readout.examples import Examples
from caju_dsl.kernels.readout.train import Recipe, train
from tests.fuse_peer import generated, plain_training

from .harness import Row, UnavailableError

DEVICE = "cuda"
QUERIES, SIZE = (1648, 184), (128, 160)
SEEDS = [20261201, 20261202, 20261203]
RECIPE = Recipe(dilations=[1, 2, 4, 8, 16, 1], max_correction=0.7, epochs=2, batch=8, lr=1e-3, weight_decay=1e-4)
WARM_UP_QUERIES = 24
# Rounding differences grow over hundreds of Adam steps, so the tight comparison is made on the short warm-up.
WARM_UP_TOLERANCE, TOLERANCE = 0.01, 0.1


def ours(data):
    return train(*data, RECIPE, SEEDS)


def peer(data):
    return [plain_training(*data, seed=seed, **RECIPE._asdict())[1] for seed in SEEDS]


def channels_last(data):
    return [Examples(image.permute(0, 2, 3, 1).contiguous(), *rest) for image, *rest in data]


def timed(work, data):
    """Both loops end by reading their last validation error, so they have waited for the device."""
    data[-1][0].sum().item()
    start = time.perf_counter()
    result = work(data)
    return time.perf_counter() - start, result


def gap(models, histories):
    return np.abs(np.array([model["validation"] for model in models], dtype=float) / histories - 1).max()


def bits(models):
    return [(model["validation"], [array.tobytes() for array in model["parameters"].values()]) for model in models]


def rows() -> Iterator[Row]:
    if DEVICE == "cuda" and not torch.cuda.is_available():
        raise UnavailableError("needs a CUDA device")
    few = [generated(WARM_UP_QUERIES, *SIZE, seed, DEVICE) for seed in (2, 3)]
    early_gap = gap(ours(channels_last(few)), peer(few))

    data = [generated(count, *SIZE, seed, DEVICE) for seed, count in enumerate(QUERIES)]
    examples = channels_last(data)
    (first_seconds, models), (second_seconds, again) = (timed(ours, examples) for _ in range(2))
    peer_seconds, histories = timed(peer, data)
    same, late_gap = bits(models) == bits(again), gap(models, histories)
    yield Row(
        f"FUSE_V2 training, {len(SEEDS)} seeds, {QUERIES[0]:,} + {QUERIES[1]} queries of {SIZE[0]} x {SIZE[1]}, "
        f"{RECIPE.epochs} epochs",
        (first_seconds + second_seconds) / 2,
        "plain eager torch",
        peer_seconds,
        f"two runs give {'the same' if same else 'DIFFERENT'} bits; validation AbsRel differs from the peer's by "
        f"{early_gap:.1e} of its value on a short run, and {late_gap:.1e} on this one",
    )
    assert same, "two runs gave different networks"
    assert early_gap < WARM_UP_TOLERANCE and late_gap < TOLERANCE, "the two loops disagree"
