"""What only the CPU back end has: its threads, its vector maths and its compile cache."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from numba import njit
from splat_cases import cloud, frames

from caju_dsl import kernels
from caju_dsl.kernels import splat
from caju_dsl.kernels.splat import cpu
from caju_dsl.kernels.splat.cpu import lanes

WORKER = """
import sys
import numpy as np
from kernels import splat
from kernels.frames import Camera, Frames
from kernels.splat.cpu import stages

camera = Camera(np.array([[9, 0, 4], [0, 9, 3], [0, 0, 1.0]]), np.eye(4), 7, 9)
frames = Frames((camera,), np.full((1, 7, 9, 3), 99, np.uint8), np.ones((1, 7, 9), np.float32), 1)
cache = splat.encode(frames, encoder="lift", size=[7, 9], scale_max=0.1)
print(splat.fingerprint(*splat.ttt(cache, frames, steps=[3])), len(stages.project.stats.cache_hits))
assert "torch" not in sys.modules
"""


def test_the_thread_count_changes_no_bit(monkeypatch):
    state, arrived, digests = cloud(2000, 0.03), frames(5, 30, 41), set()
    for threads in (1, 2, 3, 16):
        monkeypatch.setattr(cpu, "THREADS", threads)
        digests.add(splat.ttt(state, arrived, steps=[10])[0].parameters.tobytes())
    assert len(digests) == 1


def test_exp_and_log_keep_their_precision():
    @lanes.traced
    def both(row):
        row.store(1, lanes.exp(row.load(0)))
        row.store(2, lanes.log(row.load(1)))

    @njit
    def apply(rows):
        for index in range(len(rows)):
            both(rows[index])

    rows = np.zeros((1000, 3, lanes.LANES), np.float32)
    rows[:, 0] = np.linspace(*lanes.EXP_LIMITS, 1000 * lanes.LANES).reshape(1000, -1)
    apply(rows)
    x, exp, log = rows.swapaxes(0, 1).astype(np.float64)
    np.testing.assert_allclose(exp, np.exp(x), rtol=1.2e-7)
    np.testing.assert_allclose(log, np.log(exp), rtol=1.2e-7, atol=2e-6)


def test_three_workers_fill_an_empty_cache_and_a_change_to_the_maths_is_noticed(tmp_path):
    shutil.copytree(Path(kernels.__file__).parent, tmp_path / "kernels", ignore=shutil.ignore_patterns("__pycache__"))
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}

    def run(count):
        command = [sys.executable, "-B", "-c", WORKER]
        workers = [
            subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE) for _ in range(count)
        ]
        outputs = [worker.communicate()[0].split() for worker in workers]
        assert [worker.returncode for worker in workers] == [0] * count
        return outputs

    (digest,) = {digest for digest, _ in run(3)}
    assert run(1) == [[digest, b"1"]]
    maths = tmp_path / "kernels" / "splat" / "maths.py"
    maths.write_text(maths.read_text().replace("BLUR = 0.3", "BLUR = 0.4"))
    assert run(1)[0][0] != digest
