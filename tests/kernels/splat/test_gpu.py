"""What only a real GPU can show. test_backends.py holds the comparisons with the twin."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import splat_cases
import torch
from splat_cases import cloud, frames

from caju_dsl.kernels import splat
from caju_dsl.kernels.errors import ResourceError
from caju_dsl.kernels.splat.backend import backend, camera_table, objective, schedule
from caju_dsl.kernels.splat.gaussians import LOG_SCALE, LOGIT

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

WORKER = """
from splat_cases import cloud, frames
from caju_dsl.kernels import splat
print(splat.fingerprint(*splat.ttt(cloud(50_000, 0.01), frames(3, 45, 61), steps=[20], device="cuda")))
"""


def test_three_workers_on_an_empty_compile_cache_give_the_same_bits(tmp_path):
    paths = os.pathsep.join([str(Path(splat_cases.__file__).parent), *sys.path])
    environment = os.environ | {"TRITON_CACHE_DIR": str(tmp_path), "PYTHONPATH": paths}
    command = [sys.executable, "-c", WORKER]
    workers = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    (state,) = splat.ttt(cloud(50_000, 0.01), frames(3, 45, 61), steps=[20], device="cuda")
    assert [worker.communicate()[0].strip() for worker in workers] == [splat.fingerprint(state)] * 3


def test_lists_that_outgrow_their_room_lose_nothing(monkeypatch):
    gpu, state, target = backend("cuda"), cloud(20_000, 0.003), objective(frames(2, 40, 52))
    state.parameters[LOGIT] = -4  # faint, so that every Gaussian gains by growing
    adam = schedule(target, 6, lr_scale=0)
    adam.rates[LOG_SCALE:LOGIT] = 1
    attempts, replay = [], gpu.fitting.replay
    monkeypatch.setattr(gpu.fitting, "replay", lambda key, launch: (attempts.append(key[-1]), replay(key, launch)))
    gpu.fitting.clear()
    growing = gpu.optimise(state, target, adam, [6])
    assert attempts.count(1) > 6
    roomy = gpu.optimise(state, target, adam, [2, 6])
    assert torch.equal(growing.snapshots[0].parameters, roomy.snapshots[1].parameters)
    np.testing.assert_allclose(growing.losses, backend("cpu").optimise(state, target, adam, [6]).losses, rtol=2e-3)


@pytest.mark.parametrize(
    ("count", "sigma", "height", "width"), [(300_000, 0.004, 243, 322), (30_000, 0.2, 97, 131), (200_000, 0.001, 5, 7)]
)
def test_large_scenes_match_the_cpu(count, sigma, height, width):
    state, arrived = cloud(count, sigma), frames(3, height, width)
    cameras, target = camera_table(arrived.cameras), objective(arrived)
    images = (backend(device).render(state, cameras, height, width) for device in ("cuda", "cpu"))
    for found, expected in zip(*images, strict=True):
        assert np.abs(found - expected).mean() < 1e-5
    (loss, gradient), (expected_loss, expected) = (
        backend(device).gradients(state, target) for device in ("cuda", "cpu")
    )
    assert loss == pytest.approx(expected_loss, rel=1e-5)
    # A rounding can flip the sign of a pixel's error, or put an alpha on the other side of its threshold.
    assert np.abs(gradient - expected).sum() < 1e-3 * np.abs(expected).sum()


def test_a_full_gpu_gives_the_bytes_needed_and_recovers():
    state, arrived = cloud(20_000, 1), frames(2, 128, 160)
    backend("cuda").fitting.clear()
    torch.cuda.empty_cache()
    total = torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 2**27) / total)
    try:
        with pytest.raises(ResourceError, match=r"need [\d,]{11,} bytes"):
            splat.ttt(state, arrived, steps=[1], device="cuda")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert not splat.ttt(state, arrived, steps=[1], device="cuda")[0].reverted
