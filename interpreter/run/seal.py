"""Computes and commits predictions, block by block."""

import time
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from caju_dsl.kernels.signature import Device
from caju_dsl.kernels.sources.base import Indices

from ..errors import RunError
from ..plan.model import Stage, Statement, Target
from ..record.files import Json
from ..record.record import Record
from .evaluate import Evaluator, in_words
from .kept import encode
from .keys import Keys
from .passes import Pass, passes
from .workers import in_order

# A third of the minute of work that a crash may cost, in case a kernel slows down.
BLOCK_SECONDS = 20.0
# A block is at most this part of the units before it, so that the last ones can still be shared among workers.
GROWTH = 1 / 4
UNTIMED_UNITS = 8  # many lanes take their blocks before the first one is timed


class Seal:
    def __init__(self, stage: Stage, statement: Statement, evaluator: Evaluator, record: Record, keys: Keys) -> None:
        self.stage, self.statement, self.evaluator, self.record = stage, statement, evaluator, record
        self.world, self.units = evaluator.world, evaluator.world.units(statement.cohort)
        self.keys = {target.name: keys.target(target) for target in statement.targets}
        earlier = [event for key in self.keys.values() for event, _ in record.history.seals.get(key, [])]
        own = [event for event in earlier if event["cohort"] == list(statement.cohort)]
        self.begun_on: list[Device] = [event["device"] for event in own]
        self.pace = _pace(own[-1]) if own else None

    def run(self) -> None:
        """Does nothing if the predictions need something from a skipped stage."""
        nodes = [node for target in self.statement.targets for node in target.nodes]
        planned = [one for one in passes(nodes, self.units, self.world.kept) if one.steps]
        constants = [node for one in planned for node in one.constants]
        if self.evaluator.is_blocked(planned) or any(each.skipped for each in self.evaluator.evaluate(constants)):
            return
        done = len(self.units) - sum(len(one.units) for one in planned)
        for one in planned:
            if any(field.label.truth for field in one.fields):
                raise RunError(f"the gate refuses truth to `{self.statement}`")
            workers = self.world.workers
            device = workers.device(one.steps, "cuda" if "cuda" in self.begun_on else next(iter(self.begun_on), None))
            targets = [target for target in self.statement.targets if target.nodes and target.nodes[0] in one.steps]
            self.evaluator.observer.progress(str(self.statement), done, len(self.units))
            with in_words(self.world.plan):
                work = partial(self._compute, one, targets, device)
                for commit in in_order(work, self._blocks(one), workers.lanes(one.steps, device)):
                    self.record.log("seal", **commit)
                    self.pace = _pace(commit)
                    done += len(commit["units"])
                    self.evaluator.observer.progress(str(self.statement), done, len(self.units))

    def _blocks(self, one: Pass) -> Iterator[Indices]:
        """Blocks lie on a grid over the whole cohort, so that a resumed or parallel run cuts them as a serial one does.

        The speed of the user's code is unknown, so its blocks grow from one unit until they take too long.
        """
        most, start = self.world.gate.index.block_units, 0
        cautious = self.world.workers.uses_user_code(one.steps)
        pending = np.isin(self.units, one.units)
        while start < len(self.units):
            size = min(most, start & -start or 1) if cautious else most
            while cautious and size > 1 and (size > start * GROWTH or self._is_too_long(size)):
                size //= 2
            if pending[start : start + size].any():
                yield self.units[start : start + size][pending[start : start + size]]
            start += size

    def _is_too_long(self, size: int) -> bool:
        return size > UNTIMED_UNITS if self.pace is None else size * self.pace > BLOCK_SECONDS

    def _compute(self, one: Pass, targets: Sequence[Target], device: Device, units: Indices) -> Json:
        world, start = self.world, time.perf_counter()
        block = world.gate.index.block(units)
        tables, tally = world.workers.compute(one.job(block, self.evaluator.values, world.gate, world.kept, device))
        values = dict(zip(one.targets, tables, strict=True))
        files = {
            target.name: self.record.store.put(encode([values[node] for node in target.nodes])) for target in targets
        }
        return {
            "stage": self.stage.name,
            "cohort": list(self.statement.cohort),
            "units": block.ids[block.unit].tolist(),
            "predictions": {name: {"key": self.keys[name], "file": file} for name, file in files.items()},
            "device": device,
            "read": world.gate.files_of(one.fields, block),
            "seconds": round(time.perf_counter() - start, 6),
            "kernels": {
                kernel: {arm: {"seconds": round(seconds, 6), "cells": cells} for arm, (seconds, cells) in arms.items()}
                for kernel, arms in tally.seconds.items()
            },
        }


def _pace(commit: Json) -> float:
    """The kernels' seconds a unit. A commit's own seconds include the wait for a worker."""
    seconds: float = sum(arm["seconds"] for arms in commit["kernels"].values() for arm in arms.values())
    return seconds / len(commit["units"])
