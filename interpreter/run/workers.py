"""Where blocks are computed: in this process, on threads where that is safe, or elsewhere."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from caju_dsl.kernels.signature import Device

from ..errors import CajuError
from ..plan.graph import Node
from .calls import Tally
from .code import Kernels
from .compute import Job, compute
from .table import Table

MAX_THREADS = 6
Item = TypeVar("Item")
Result = TypeVar("Result")


class Workers:
    """Computes in this process. `requested` is "auto", "cpu" or "cuda"."""

    def __init__(self, kernels: Kernels, requested: str = "auto") -> None:
        self.kernels, self.requested = kernels, requested

    def has_gpu(self) -> bool:
        return local_gpu()

    def uses_gpu(self, steps: Iterable[Node]) -> bool:
        return any(step.op == "call" and self.kernels.signatures[step["kernel"]].gpu for step in steps)

    def uses_user_code(self, steps: Iterable[Node]) -> bool:
        return any(step.op == "call" and not self.kernels.signatures[step["kernel"]].builtin for step in steps)

    def device(self, steps: Iterable[Node], begun_on: Device | None = None) -> Device:
        """`begun_on` is the device of a seal's earlier commits, which it must finish on."""
        if not self.uses_gpu(steps):
            return "cpu"
        if begun_on and self.requested not in ("auto", begun_on):
            raise CajuError(
                f"this seal was begun on {begun_on}, and is made on one kind of device", f"use --device {begun_on}"
            )
        wanted = begun_on or self.requested
        if wanted == "cuda" and not self.has_gpu():
            fix = "finish this seal on a machine with a GPU" if begun_on else "use --device cpu"
            raise CajuError("there is no CUDA device that torch can use", fix)
        return "cuda" if wanted == "cuda" or (wanted == "auto" and self.has_gpu()) else "cpu"

    def local_device(self, steps: Iterable[Node]) -> Device:
        """For values of the whole study, such as fits, which this process computes."""
        return self.device(steps)

    def lanes(self, steps: Sequence[Node], device: Device) -> int:
        """How many blocks may be under way at once. The CPU splat kernels use every core themselves."""
        if self.uses_user_code(steps) or (device == "cpu" and self.uses_gpu(steps)):
            return 1
        return min(MAX_THREADS, os.cpu_count() or 1)

    def compute(self, job: Job) -> tuple[list[Table], Tally]:
        return compute(job, self.kernels)


def local_gpu() -> bool:
    if not any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg"))):  # spares importing torch
        return False
    import torch

    return torch.cuda.is_available()


def in_order(work: Callable[[Item], Result], items: Iterable[Item], lanes: int) -> Iterator[Result]:
    """Results in the items' order, with a bounded number under way, so that memory does not grow with the job."""
    if lanes == 1:
        yield from map(work, items)
        return
    pool, interrupted = ThreadPoolExecutor(lanes), False
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > lanes:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except (KeyboardInterrupt, SystemExit):  # a block on a cluster may take minutes, or still wait for a worker
        interrupted = True
        raise
    finally:
        pool.shutdown(wait=not interrupted, cancel_futures=True)
