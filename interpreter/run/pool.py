"""The driver's workers on one kind of device: Ray actors, started when blocks wait and replaced when they die.

Actors, unlike Ray's tasks, keep their GPU and the user's imported modules from one block to the next.
"""

import pickle
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from caju_dsl.kernels.signature import Device

from ..errors import CajuError, RunError
from .calls import Tally
from .code import Kernels
from .compute import Job
from .connection import Share
from .parcel import Packer, unpack_result
from .remote import SAME_INSTALL, Worker, installation
from .table import Table

ATTEMPTS = 3
START_SECONDS = 600.0
THREAD_SETTINGS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")
RESUME = "nothing is lost: what was committed stays, and the next run goes on from there"


@dataclass(eq=False)
class _Member:
    actor: Any
    program: bytes | None = None  # the one that it holds


class Pool:
    def __init__(self, kernels: Kernels, device: Device, share: Share, most: int) -> None:
        self.size = min(share.workers, most)
        self._greeting = installation(), pickle.dumps(kernels)
        self._actor = ray.remote(
            num_cpus=int(device == "cpu"),  # a GPU worker takes none, or idle CPU workers would keep it out
            num_gpus=int(device == "cuda"),
            runtime_env={"env_vars": dict.fromkeys(THREAD_SETTINGS, str(share.threads))},
        )(Worker)
        self._packer, self._changed = Packer(), threading.Condition()
        self._members: set[_Member] = set()  # starting, idle or busy
        self._idle: list[_Member] = []
        self._waiting = self._busy = self._starting = self._false_starts = 0
        self._failure: CajuError | None = None

    def compute(self, job: Job) -> tuple[list[Table], Tally]:
        program, block = self._packer.pack(job)
        for _ in range(ATTEMPTS):
            try:
                with self._lease() as member:
                    new, member.program = None if member.program is program else program, None
                    result = unpack_result(job, ray.get(member.actor.compute.remote(new, block)))
                    member.program = program
                    return result
            except RayTaskError:
                raise
            except RayError as error:
                cause = _first_line(error)
        ends = dict.fromkeys(job.block.describe(job.block.unit, position) for position in (0, -1))
        fix = f"{RESUME}. A kernel may crash or run out of memory there: try fewer workers, or a run without Ray"
        raise RunError(f"a worker died {ATTEMPTS} times on {' to '.join(ends)}: {cause}", fix)

    def close(self) -> None:
        """Returns once no thread is inside Ray: a call after the shutdown would start a default cluster."""
        with self._changed:
            self._failure = RunError("the run was stopped", RESUME)
            self._changed.notify_all()
            if tidied := [member.actor.close.remote() for member in self._idle]:
                ray.wait(tidied, num_returns=len(tidied), timeout=5)
            for member in self._members:
                ray.kill(member.actor)
            self._changed.wait_for(lambda: not self._busy + self._starting, timeout=30)

    @contextmanager
    def _lease(self) -> Iterator[_Member]:
        member, dead = self._take(), False
        try:
            yield member
        except RayError:
            dead = True
            raise
        finally:
            with self._changed:
                self._busy -= 1
                self._release(member, dead)

    def _take(self) -> _Member:
        """Only a worker that has started gets a block, so a lost node holds nothing up."""
        with self._changed:
            self._waiting += 1
            try:
                while not (self._failure or self._idle):
                    if self._starting < self._waiting and len(self._members) < self.size:
                        self._add()
                    elif not self._changed.wait(START_SECONDS) and not self._busy:
                        message = (
                            f"no worker has started in {START_SECONDS:.0f} s: the cluster is full or has lost nodes"
                        )
                        self._failure = RunError(message, RESUME)
                        self._changed.notify_all()
            finally:
                self._waiting -= 1
            if self._failure:
                raise self._failure
            self._busy += 1
            return self._idle.pop()

    def _add(self) -> None:
        self._members.add(member := _Member(self._actor.remote()))
        self._starting += 1
        threading.Thread(target=self._admit, args=(member,), daemon=True).start()

    def _admit(self, member: _Member) -> None:
        died, refusal = None, None
        try:
            refusal = ray.get(member.actor.start.remote(*self._greeting))
        except RayError as error:
            died = error
        with self._changed:
            self._starting -= 1
            self._false_starts = self._false_starts + 1 if died else 0
            if refusal:
                self._failure = self._failure or RunError(refusal, SAME_INSTALL)
            elif died and self._false_starts >= ATTEMPTS * self.size:
                self._failure = self._failure or RunError(f"workers cannot start: {died}", SAME_INSTALL)
            self._release(member, bool(died or refusal))

    def _release(self, member: _Member, dead: bool) -> None:
        if dead:
            self._members.remove(member)
            ray.kill(member.actor)  # it may only be out of reach
        else:
            self._idle.append(member)
        self._changed.notify_all()


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
