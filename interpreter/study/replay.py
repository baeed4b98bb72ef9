"""Computes again, from the seals and the data, each result, choice and condition that the ledger holds."""

import json
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from caju_dsl.kernels.signature import Device

from .. import hashing
from ..diagnostics import listed
from ..errors import CajuError
from ..plan.graph import Node, upstream
from ..plan.model import Stage, fitted_parts, is_fit
from ..record import codec
from ..record.files import Json
from ..record.store import Store
from ..run.arguments import FileMissingError
from ..run.code import Kernels, UserCodeRefusedError
from ..run.evaluate import Evaluator
from ..run.kept import encode
from ..run.outcomes import outcomes
from ..run.progress import Progress
from ..run.stages import due_before, newly_settled
from ..run.workers import Workers
from .binding import Bound, mark_opened, world_of
from .hashes import changed_library
from .paths import Study
from .verification import Part

# Other processors and library versions round the last digits differently.
RELATIVE, ABSOLUTE = 1e-9, 1e-12


class _Wary(Kernels):
    def call(self, name: str, arguments: Mapping[str, Any], device: Device) -> Any:
        """A built-in kernel that is given a folder may import the code in it."""
        places = (Path(value) for value in arguments.values() if isinstance(value, str | Path))
        if not self.user_code and any(map(os.path.isdir, places)):
            raise UserCodeRefusedError(name)
        return super().call(name, arguments, device)


class _CpuOnly(Workers):
    """Notes whether any kernel ran, and whether one ran in place of a GPU, whose bits are its own."""

    called = stood_in = False

    def device(self, steps: Any, begun_on: Device | None = None) -> Device:
        self.called |= any(step.op == "call" for step in steps)
        self.stood_in |= self.uses_gpu(steps)
        return "cpu"


class Replay(ExitStack):
    """Follows one plan, from the lock or an amendment to the next amendment."""

    def __init__(
        self, study: Study, bound: Bound, progress: Progress, store: Store, part: Part, run_code: bool
    ) -> None:
        super().__init__()
        self.plan, self.progress, self.part, self.store = bound.plan, progress, part, store
        data = [file.path for file in bound.gate.source.files]
        self.workers = _CpuOnly(_Wary.of(self.plan, study.file.parent, data, run_code), "cpu")
        self._changed = changed_library(self.plan, bound.binding["code"])
        self.enter_context(self.workers.kernels.importable())
        self.world = world_of(bound, progress, store, self.workers)
        self.evaluator = Evaluator(self.world)
        self._stages = {stage.name: stage for stage in self.plan.stages}
        self._runs: dict[str, str] = {}

    def check(self, event: Json) -> None:
        """Before the event joins the history. Its place in the plan has been checked."""
        if event["event"] in ("start", "freeze", "outcome", "stage"):
            mark_opened(self.world.gate, self.progress.history)
        match event["event"]:
            case "start" if (stage := self._stages[event["stage"]]).when:
                self._attempt(f"the condition of stage `{stage.name}`", partial(self._condition, stage))
            case "seal":
                self.evaluator = Evaluator(self.world)  # as in a run
            case "freeze":
                self._attempt(f"the frozen `{event['name']}`", partial(self._freeze, event))
            case "outcome":
                self._outcomes(event)
            case "stage":
                if self._runs.pop(event["stage"], event["status"]) != event["status"]:
                    self.part.fail(f"stage `{event['stage']}` is recorded as {event['status']}, against its condition")
                self._attempt(f"what stage `{event['stage']}` settles", self._nothing_left_out)

    def _attempt(self, what: str, work: Callable[[], None]) -> None:
        try:
            work()
        except (UserCodeRefusedError, codec.PickledError):
            self.part.omit(f"{what} needs the study's own Python: pass --run-code if you trust it")
        except FileMissingError as error:
            self.part.omit(f"{what}: {error.message}")
        except (OSError, MemoryError):
            raise
        except Exception as error:  # a forged record may store anything under a hash that fits
            cause = error.message if isinstance(error, CajuError) else repr(error)
            self.part.fail(f"{what} cannot be computed again: {cause:.300}")

    def _condition(self, stage: Stage) -> None:
        assert stage.when
        self.evaluator.expect(due_before(self.world, stage))
        self._runs[stage.name] = "done" if self.evaluator.value(stage.when).item() else "skipped"

    def _nothing_left_out(self) -> None:
        for result in newly_settled(self.evaluator, self.progress):
            self.part.fail(f"the {result['kind']} `{result['name']}` follows from the plan, and is left out")

    def _freeze(self, event: Json) -> None:
        """A choice is made again. A fit is not: its hash, logged before truth opened, is the evidence."""
        stored, kept = {part["key"]: part for part in event["parts"]}, self.world.kept
        for stage, position, node in self._frozen_parts():
            part = stored.pop(self.progress.keys.node(node), None)
            unfrozen = (each for each in upstream([node], _unless(kept.is_frozen)) if not kept.is_frozen(each))
            if part and not any(map(is_fit, unfrozen)):
                self.evaluator.expect(due_before(self.world, stage, position))
                logged = self._stored_form(self.store.get(part["file"]), part["dropped"])
                self._compare(f"the frozen `{event['name']}`", logged, partial(self._choice, node))

    def _choice(self, node: Node, evaluator: Evaluator) -> Json:
        return self._stored_form(encode(evaluator.evaluate([node])), evaluator.dropped[node])

    def _stored_form(self, data: bytes, dropped: Mapping[str, int]) -> Json:
        (table,) = _plain(codec.decode(data, unpickle=self.workers.kernels.user_code))
        return {"value": table.pop("values"), "dropped": dropped, **table}

    def _frozen_parts(self) -> Iterator[tuple[Stage, int, Node]]:
        for stage in self.plan.stages:
            for position, statement in enumerate(stage.statements):
                targets = statement.targets if statement.verb == "freeze" else ()
                yield from ((stage, position, node) for target in targets for node in fitted_parts(target.nodes))

    def _outcomes(self, event: Json) -> None:
        stage = None if event["statement"] is None else self._stages[event["stage"]]
        self.evaluator.expect(due_before(self.world, stage, event["statement"] or 0))
        with suppress(Exception):  # together they share their passes; each then meets its own fault
            self.evaluator.evaluate([n for each in event["results"] for n in self.plan.targets[each["name"]].nodes])
        for logged in event["results"]:
            what = f"the {logged['kind']} `{logged['name']}`"
            self._attempt(what, partial(self._compare, what, logged, partial(self._outcome, logged)))

    def _outcome(self, logged: Json, evaluator: Evaluator) -> Json:
        return outcomes(evaluator, [self.plan.targets[logged["name"]]])[0] | {"key": logged["key"]}

    def _compare(self, what: str, logged: Json, compute: Callable[[Evaluator], Json]) -> None:
        found = compute(self.evaluator)
        if _text(logged) == _text(found):
            self.part.count += 1
            return
        if _close(logged, found):
            self.part.omit(f"{what} agrees to {RELATIVE:g} but not to the last digit, as on another processor or numpy")
            return
        (fresh := Evaluator(self.world)).expect(self.evaluator.due)
        self.workers.called = self.workers.stood_in = False
        if not _close(found, compute(fresh)) and self.workers.called:
            self.part.omit(f"{what} needs an unsealed kernel that gives another value each time")
        elif self.workers.stood_in:
            self.part.omit(f"{what} comes out differently, but needs an unsealed GPU kernel that ran here on the CPU")
        else:
            key = next(key for key in ("value", *found) if not _close(logged.get(key), found[key]))
            values = f"{key} recorded {logged.get(key)!r:.200}, computed {found[key]!r:.200}"
            release = f" (this release has other kernels for {listed(self._changed)})" if self._changed else ""
            self.part.fail(f"{what} does not follow from the seals: {values}{release}")


def _unless(stop: Callable[[Node], bool]) -> Callable[[Node], Sequence[Node]]:
    return lambda node: () if stop(node) else node.args


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if value is None or isinstance(value, int | float | str) else hashing.of_bytes(codec.encode(value))


def _text(value: Json) -> str:
    return json.dumps(value, sort_keys=True)


def _close(a: Any, b: Any) -> bool:
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_close(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_close, a, b))
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=RELATIVE, abs_tol=ABSOLUTE) or (math.isnan(a) and math.isnan(b))
    return bool(a == b)
