"""TTT on a GPU through the public kernel, beside gsplat 1.5.3 at its best tile size; and whole episodes on threads."""

import importlib.util
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import geometric_mean
from typing import NamedTuple

import torch

from caju_dsl.kernels import splat
from caju_dsl.kernels.splat.backend import backend

from . import _gsplat_peer
from ._records import episodes
from ._splat_states import SCALE_MAX, coarse, fine, resized
from .harness import Row, UnavailableError

DEVICE = "cuda"
STEPS, ENCODER_SIZE = 100, [256, 320]
TILE_SIZES, TRIAL_STEPS = (4, 8, 16), 5
# gsplat caps alpha at 0.999 where we cap it at 0.99, and its sums come in another order on every run.
LOSS_TOLERANCE = 0.02
EPISODES, THREADS, RENDERS = 100, 6, 7  # renders of each of an episode's three states


class Result(NamedTuple):
    seconds: float
    peer_seconds: float
    tile_size: int
    loss_gap: float
    peak_bytes: int


def timed(work):
    """Both sides end by reading a result, so they have waited for the device."""
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def compare(state, frames, tile_sizes):
    state = state.to(DEVICE)
    ours = partial(splat.ttt, state, frames, steps=[STEPS], device=DEVICE)
    backend(DEVICE).rendering.clear()
    torch.cuda.reset_peak_memory_stats()
    (first,) = ours()
    seconds, (fitted,) = timed(ours)
    peak_bytes = torch.cuda.max_memory_allocated()
    assert torch.equal(first.parameters, fitted.parameters), "two runs gave different bits"

    peer = partial(_gsplat_peer.ttt, state, frames)
    trials = {size: min(timed(partial(peer, TRIAL_STEPS, size))[0] for _ in range(2)) for size in tile_sizes}
    tile_size = min(trials, key=trials.get)
    peer_seconds, losses = timed(partial(peer, STEPS, tile_size))
    # The peer's last loss is the one before its last update.
    (before_last,) = splat.ttt(state, frames, steps=[STEPS - 1], device=DEVICE)
    loss_gap = abs(splat.loss(before_last, frames, device=DEVICE) / losses[-1] - 1)
    assert loss_gap < LOSS_TOLERANCE, "the two fits disagree"
    return Result(seconds, peer_seconds, tile_size, loss_gap, peak_bytes)


def row(job, results):
    speed_ups = [result.peer_seconds / result.seconds for result in results]
    spread = f"geometric mean of {len(results)}, {min(speed_ups):.1f}x to {max(speed_ups):.1f}x; "
    return Row(
        f"GPU TTT, {STEPS} steps, {job}",
        geometric_mean(result.seconds for result in results),
        f"gsplat, tile {results[0].tile_size}",
        geometric_mean(result.peer_seconds for result in results),
        f"{spread if len(results) > 1 else ''}{max(result.peak_bytes for result in results) / 1e9:.2f} GB; the same "
        f"bits twice; final loss within {max(result.loss_gap for result in results):.2%} of the peer's",
    )


def episode(record):
    """The splat kernels that a protocol calls for one episode."""
    frames, cameras = record
    cache = splat.encode(frames, encoder="lift", size=ENCODER_SIZE, scale_max=SCALE_MAX, device=DEVICE)
    splat.features(cache, frames, device=DEVICE)
    for state in splat.ttt(cache, frames, steps=[0, 10, STEPS], device=DEVICE):
        for camera in [*cameras, *frames.cameras][:RENDERS]:
            splat.render(state, camera, device=DEVICE)
        splat.damage(cache, state, frames, device=DEVICE)
        splat.loss(state, frames, device=DEVICE)
        splat.fingerprint(state, device=DEVICE)


def episodes_row(records):
    with ThreadPoolExecutor(THREADS) as pool:
        seconds, _ = timed(lambda: list(pool.map(episode, (records[i % len(records)] for i in range(EPISODES)))))
    return Row(
        f"{EPISODES} episodes' splat kernels on {THREADS} threads: lift, TTT, {3 * RENDERS} renders and the measures",
        seconds,
        note=torch.cuda.get_device_name(),
    )


def rows() -> Iterator[Row]:
    if not (torch.cuda.is_available() and importlib.util.find_spec("gsplat")):
        raise UnavailableError("needs a CUDA device, and `pip install gsplat==1.5.3`")
    records = list(episodes())
    results = {"fine": [], "coarse": []}
    for frames, _ in records:
        state = fine(frames, ENCODER_SIZE)
        results["fine"].append(compare(state, frames, TILE_SIZES[:1]))
        results["coarse"].append(compare(coarse(state), frames, TILE_SIZES[:1]))
    for kind, each in {**results, "fine and coarse": results["fine"] + results["coarse"]}.items():
        yield row(f"{len(state):,} Gaussians, 7 x 128 x 160, {kind}", each)
    yield episodes_row(records)

    small, large = resized(records[0][0], 97, 131), resized(records[0][0], 480, 640)
    for state, frames, kind in (
        (coarse(fine(small, [97, 131]), footprints=4), small, "7 x 97 x 131, large splats"),
        (fine(large, [480, 600]), large, "7 x 480 x 640"),
    ):
        backend(DEVICE).fitting.clear()
        yield row(f"{len(state):,} Gaussians, {kind}", [compare(state, frames, TILE_SIZES)])
