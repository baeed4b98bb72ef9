"""Computes blocks on a Ray cluster: those that are worth sending. Ray is imported only once a cluster is asked for."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

from caju_dsl.kernels.signature import Device

from ..errors import CajuError
from ..plan.graph import Node
from .calls import Tally
from .code import Kernels
from .compute import Job
from .table import Table
from .workers import Workers, local_gpu

if TYPE_CHECKING:
    from .pool import Pool

MAX_WORKERS = 256
# An analysis pass stays on the driver if one of its first blocks is this quick. The first may pay for imports.
TRIAL_BLOCKS = 2
CHEAP_SECONDS = 0.1


def on_ray(address: str | None, workers: int | None) -> Callable[[Kernels, str], AbstractContextManager[Workers]]:
    """Refuses what can be known to fail, before anything is locked."""
    if address is not None and workers is not None:
        raise CajuError("--ray joins a cluster and --workers starts one", "give only one of them")
    if workers is not None and not 1 <= workers <= MAX_WORKERS:
        raise CajuError(f"--workers is {workers}", f"give a number from 1 to {MAX_WORKERS}")
    if find_spec("ray") is None:
        raise CajuError("--ray and --workers need Ray, which is not installed", "pip install 'ray>=2.61,<2.62'")
    from . import connection
    from .pool import Pool

    found = None if address is None else connection.find(address)

    @contextmanager
    def start(kernels: Kernels, device: str) -> Iterator[Workers]:
        if not kernels.signatures:
            yield Workers(kernels, device)
            return
        size = workers or MAX_WORKERS
        session = connection.joined(found) if found else connection.local(size, min(size, _local_gpus(kernels, device)))
        with (
            session as shares,
            closing(Pool(kernels, "cpu", shares["cpu"], size)) as cpus,
            closing(Pool(kernels, "cuda", shares["cuda"], size)) as gpus,
        ):
            yield ClusterWorkers(kernels, device, {"cpu": cpus, "cuda": gpus})

    return start


def _local_gpus(kernels: Kernels, device: str) -> int:
    if device == "cpu" or not any(each.gpu for each in kernels.signatures.values()) or not local_gpu():
        return 0
    import torch

    return torch.cuda.device_count()


class ClusterWorkers(Workers):
    """Kernels that predict or use a GPU run on the cluster, other kernels if they prove slow, and the rest here."""

    def __init__(self, kernels: Kernels, requested: str, pools: "dict[Device, Pool]") -> None:
        super().__init__(kernels, requested)
        self._pools, self._turn = pools, threading.Lock()
        self._trials: dict[tuple[Node, ...], list[float]] = defaultdict(list)

    def has_gpu(self) -> bool:
        return self._pools["cuda"].size > 0

    def local_device(self, steps: Iterable[Node]) -> Device:
        try:
            return Workers(self.kernels, self.requested).device(steps)
        except CajuError:
            message = "with --device cuda a fit needs a GPU on the driver, and this machine has none that torch can use"
            raise CajuError(message, "run on a node that has one, or leave out --device") from None

    def lanes(self, steps: Sequence[Node], device: Device) -> int:
        if self._is_sent(steps) is False:
            return super().lanes(steps, device)
        return self._pools[device].size + 1  # one more is read and stored meanwhile

    def compute(self, job: Job) -> tuple[list[Table], Tally]:
        with self._turn:  # the user's code need not be safe on threads
            sent = self._is_sent(job.steps)
            if sent is None or (not sent and self.uses_user_code(job.steps)):
                start = time.perf_counter()
                result = super().compute(job)
                if sent is None:
                    self._trials[tuple(job.steps)].append(time.perf_counter() - start)
                return result
        return self._pools[job.device].compute(job) if sent else super().compute(job)

    def _is_sent(self, steps: Sequence[Node]) -> bool | None:
        """None while that is being tried out."""
        if not any(step.op == "call" for step in steps):
            return False
        if self.uses_gpu(steps) or any(step.op == "predict" for step in steps):
            return True
        seconds = self._trials[tuple(steps)]
        if any(each < CHEAP_SECONDS for each in seconds):
            return False
        return True if len(seconds) >= TRIAL_BLOCKS else None
