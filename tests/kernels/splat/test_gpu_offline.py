"""The Triton back end without a GPU: its kernels run in Triton's interpreter, and compile for a Hopper card.

Triton reads TRITON_INTERPRET once, so each case is a function of this file that runs in a process of its own.
"""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import splat_cases
from splat_cases import cloud, frames

from caju_dsl.kernels.errors import InputError, ResourceError
from caju_dsl.kernels.frames import Camera
from caju_dsl.kernels.splat.backend import backend, camera_table, objective, schedule
from caju_dsl.kernels.splat.gaussians import LOG_SCALE, LOGIT, Gaussians

triton = pytest.importorskip("triton")


def small_scene():
    from test_backends import assert_gradients_match, assert_images_match

    state, arrived = cloud(45, 0.2), frames(2, 5, 6)
    assert assert_images_match("cuda", state, arrived.cameras).alpha.max() > 0.9
    assert_gradients_match("cuda", state, arrived)


def long_list():
    """More than one run, with ties. The sampled keys are the farthest, so the first limit lets in too many."""
    from test_backends import assert_gradients_match

    count, rng = 640, np.random.default_rng(0)
    depths = 2 + rng.integers(0, 200, count) / 1024
    depths[np.arange(256) * count // 256] += 1
    # The crowd stands over the left pixels, which close long before the right ones.
    means = np.column_stack([rng.uniform([0, 0], [2, 2], (count, 2)) / 20 * depths[:, None], depths])
    sigmas, colours = rng.uniform(0.02, 0.08, (count, 3)), rng.normal(size=(count, 1, 3))
    state = Gaussians.from_scales(means, sigmas, rng.normal(size=(count, 4)), np.full(count, 0.1), colours)
    camera = Camera(np.diag([20.0, 20, 1]), np.eye(4), 3, 4)
    assert_gradients_match("cuda", state, replace(frames(1, 3, 4), cameras=(camera,)))


def overflowing_lists():
    from caju_dsl.kernels.splat.gpu import job, plan

    plan.SPARE_KEYS, plan.SPARE_SHARE = 0, 1000  # so that any growth overflows
    attempts, attempt = [], job.Fit._attempts
    job.Fit._attempts = lambda fit, count: (attempts.append(count), attempt(fit, count))
    state, target = cloud(30, 0.1), objective(frames(1, 4, 12))
    adam = schedule(target, 3)
    adam.rates[LOG_SCALE:LOGIT] = 1
    found, expected = (backend(device).optimise(state, target, adam, [1, 3]) for device in ("cuda", "cpu"))
    assert sum(attempts) > 4  # three updates, and one for the first buffers to grow
    np.testing.assert_allclose(found.losses, expected.losses, rtol=1e-4)
    for ours, theirs in zip(found.snapshots, expected.snapshots, strict=True):
        np.testing.assert_allclose(ours.parameters, theirs.parameters, atol=1e-3)


def refusals():
    gpu, state, cameras = backend("cuda"), cloud(3), camera_table(frames(1, 4, 4).cameras)
    with pytest.raises(InputError, match="16,384 pixels a side"):
        gpu.render(state, cameras, 1, 20_000)
    gpu.rendering.budget = 1000
    with pytest.raises(ResourceError, match=r"need [\d,]+ bytes"):
        gpu.render(state, cameras, 4, 4)
    gpu.rendering.budget = 10**6
    assert gpu.render(state, cameras, 4, 4).alpha.any()


def interpreted():
    from triton.runtime.interpreter import InterpretedFunction

    # The interpreter patches the language again at every call, which doubles its time. Once a module is enough.
    call, patched = InterpretedFunction.__call__, set()

    def call_quickly(function, *arguments, **keywords):
        if function.fn.__module__ in patched:
            return function.rewrite()(*arguments, **keywords)
        patched.add(function.fn.__module__)
        return call(function, *arguments, **keywords)

    InterpretedFunction.__call__ = call_quickly
    with np.errstate(all="ignore"):  # masked lanes compute on whatever they hold
        for case in (small_scene, long_list, overflowing_lists, refusals):
            case()


def compiled():
    import torch
    from triton.backends.compiler import GPUTarget

    from caju_dsl.kernels.splat.gpu import job, workspace

    class Hopper:
        def get_current_target(self):
            return GPUTarget("cuda", 90, 32)

        def get_current_device(self):
            return 0

        def get_current_stream(self, device):
            return 0

    binaries = {kernel: set() for kernel in job.OPTIONS}

    def compile_only(kernel, grid):
        return lambda *arguments, **options: binaries[kernel].add(kernel.warmup(*arguments, grid=grid, **options))

    triton.runtime.driver.set_active(Hopper())
    triton.JITFunction.__getitem__ = compile_only
    workspace.INTERPRETED = True  # buffers on the host, and no graphs
    for count, size in ((1, (1, 1, 1)), (5000, (3, 32, 47))):
        source, target = [torch.zeros(34, count), torch.zeros(4, count)], objective(frames(*size))
        job.Render(workspace.Workspace(), source, target.cameras, *size[1:])._draw()
        job.Fit(workspace.Workspace(), source, target, schedule(target, 1))._attempts(1)
    for kernel, found in binaries.items():
        assert len(found) == 1, f"{kernel.__name__} is compiled again for another size"
        assert ".target sm_90" in found.pop().asm["ptx"]


@pytest.mark.parametrize("case", [interpreted, compiled], ids=lambda case: case.__name__)
def test_the_kernels(case):
    paths = os.pathsep.join([str(Path(splat_cases.__file__).parent), *sys.path])
    environment = os.environ | {"TRITON_INTERPRET": str(int(case is interpreted)), "PYTHONPATH": paths}
    subprocess.run([sys.executable, __file__, case.__name__], env=environment, check=True)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
