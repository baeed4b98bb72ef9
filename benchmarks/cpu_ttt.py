"""TTT on the CPU with the `lift` encoder: beside the dense torch twin, and at the size of the real run."""

import time
from collections.abc import Iterator
from functools import partial

import torch

from caju_dsl.kernels import splat
from tests import twin

from ._records import episodes
from ._splat_states import resized
from .harness import Row, median_seconds

TWIN_SIZE = 32, 40  # autograd keeps about 3 GB; at 64 x 80 it would keep 16 times that
STEPS = 100


def lifted(frames):
    return splat.encode(frames, encoder="lift", size=list(frames.depth.shape[1:]), scale_max=0.1)


def rows() -> Iterator[Row]:
    records = [frames for frames, _ in episodes()]
    small = resized(records[0], *TWIN_SIZE)
    cache = lifted(small)
    arguments = twin.from_state(cache, torch.float32), *twin.targets(small, torch.float32)
    yield Row(
        f"CPU TTT, {len(cache):,} Gaussians, 7 x {small.depth.shape[1]} x {small.depth.shape[2]}, one step",
        median_seconds(partial(splat.ttt, cache, small, steps=[1])),
        "dense torch twin, float32",
        median_seconds(partial(twin.ttt, *arguments, steps=1), repeats=1),
    )

    start, busy = time.perf_counter(), time.process_time()
    for frames in records[::3]:
        splat.ttt(lifted(frames), frames, steps=[STEPS])
    seconds = time.perf_counter() - start
    yield Row(
        f"CPU TTT, up to 143,360 Gaussians, 7 x 128 x 160, {STEPS} steps, mean of {len(records[::3])} real records",
        seconds / len(records[::3]),
        note=f"{(time.process_time() - busy) / seconds:.2f} cores busy",
    )
