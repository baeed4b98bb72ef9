"""Computes again, from the seals and the data, each result, choice and condition that the ledger holds."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

from caju_dsl.kernels.signature import Device

from .. import hashing
from ..errors import CajuError
from ..plan.graph import Node, upstream
from ..plan.model import Stage, fitted_parts, is_fit
from ..record import codec
from ..record.files import Json
from ..record.store import Store
from ..run.arguments import FileMissingError
from ..run.code import UserCodeRefusedError
from ..run.evaluate import Evaluator
from ..run.outcomes import outcomes
from ..run.progress import Progress
from ..run.stages import due_before
from ..run.workers import Workers
from .binding import Bound, kernels_of, mark_opened, world_of
from .paths import Study
from .verification import Part

# Other processors and library versions round the last digits differently.
RELATIVE, ABSOLUTE = 1e-9, 1e-12


class _CpuOnly(Workers):
    stood_in = False  # for a GPU, whose bits are its own

    def device(self, steps: Any, begun_on: Device | None = None) -> Device:
        self.stood_in |= self.uses_gpu(steps)
        return "cpu"


class Replay(ExitStack):
    """Follows one plan, from the lock or an amendment to the next amendment."""

    def __init__(
        self, study: Study, bound: Bound, progress: Progress, store: Store, part: Part, run_code: bool
    ) -> None:
        super().__init__()
        self.plan, self.progress, self.part, self.store = bound.plan, progress, part, store
        self.workers = _CpuOnly(kernels_of(study, self.plan, bound.gate, user_code=run_code), "cpu")
        self.enter_context(self.workers.kernels.importable())
        self.world = world_of(bound, progress, store, self.workers)
        self.evaluator = Evaluator(self.world)
        self._stages = {stage.name: stage for stage in self.plan.stages}
        self._runs: dict[str, bool] = {}

    def check(self, event: Json) -> None:
        """Before the event joins the history. Its place in the plan has been checked."""
        if event["event"] in ("start", "freeze", "outcome"):
            mark_opened(self.world.gate, self.progress.history)
        match event["event"]:
            case "start" if (stage := self._stages[event["stage"]]).when:
                self._attempt(f"the condition of stage `{stage.name}`", lambda: self._condition(stage))
            case "stage":
                always = self._stages[event["stage"]].when is None
                if self._runs.pop(event["stage"], always or event["status"] == "done") != (event["status"] == "done"):
                    self.part.fail(f"stage `{event['stage']}` is recorded as {event['status']}, against its condition")
            case "freeze":
                self._attempt(f"the frozen `{event['name']}`", lambda: self._freeze(event))
            case "outcome":
                self._outcomes(event)

    def _attempt(self, what: str, work: Callable[[], None]) -> None:
        self.workers.stood_in = False
        try:
            work()
        except (UserCodeRefusedError, codec.PickledError):
            self.part.omit(f"{what} needs the study's own Python: pass --run-code if you trust it")
        except FileMissingError as error:
            self.part.omit(f"{what}: {error.message}")
        except CajuError as error:
            self.part.fail(f"{what} cannot be computed again: {error.message}")

    def _condition(self, stage: Stage) -> None:
        assert stage.when
        self.evaluator.expect(due_before(self.world, stage))
        self._runs[stage.name] = bool(self.evaluator.value(stage.when).item())

    def _freeze(self, event: Json) -> None:
        """A choice is made again. A fit is not: its hash, logged before truth opened, is the evidence."""
        stored = {part["key"]: part["file"] for part in event["parts"]}
        for stage, position, node in self._frozen_parts():
            if file := stored.pop(self.progress.keys.node(node), None):
                kept = self.world.kept
                if not any(
                    is_fit(each) and not kept.is_frozen(each) for each in upstream([node], _unless(kept.is_frozen))
                ):
                    self.evaluator.expect(due_before(self.world, stage, position))
                    found = self.evaluator.evaluate([node])[0]
                    (logged,) = codec.decode(self.store.get(file), unpickle=self.workers.kernels.user_code)
                    if found.values.dtype.kind in "biuf":
                        self._compare(f"the frozen `{event['name']}`", logged["values"].tolist(), found.values.tolist())

    def _frozen_parts(self) -> Iterator[tuple[Stage, int, Node]]:
        for stage in self.plan.stages:
            for position, statement in enumerate(stage.statements):
                targets = statement.targets if statement.verb == "freeze" else ()
                yield from ((stage, position, node) for target in targets for node in fitted_parts(target.nodes))

    def _outcomes(self, event: Json) -> None:
        stage = None if event["statement"] is None else self._stages[event["stage"]]
        self.evaluator.expect(due_before(self.world, stage, event["statement"] or 0))

        def compare(logged: Sequence[Json]) -> None:
            found = outcomes(self.evaluator, [self.plan.targets[each["name"]] for each in logged])
            for old, new in zip(logged, found, strict=True):
                self._compare(f"the {old['kind']} `{old['name']}`", old, new | {"key": old["key"]})

        try:
            self.workers.stood_in = False
            compare(event["results"])  # together they share their passes
        except (UserCodeRefusedError, codec.PickledError, CajuError):
            for each in event["results"]:
                self._attempt(f"the {each['kind']} `{each['name']}`", lambda: compare([each]))  # noqa: B023

    def _compare(self, what: str, logged: Any, found: Any) -> None:
        if repr(logged) == repr(found) or (
            isinstance(found, dict) and hashing.of_json(logged) == hashing.of_json(found)
        ):
            self.part.count += 1
        elif _close(logged, found):
            self.part.omit(f"{what} agrees to {RELATIVE:g} but not to the last digit, as on another processor or numpy")
        elif self.workers.stood_in:
            self.part.omit(f"{what} comes out differently, but needs an unsealed GPU kernel that ran here on the CPU")
        else:
            was, now = (each["value"] if isinstance(each, dict) else each for each in (logged, found))
            self.part.fail(f"{what} does not follow from the seals: recorded {was!r:.200}, computed {now!r:.200}")


def _unless(stop: Callable[[Node], bool]) -> Callable[[Node], Sequence[Node]]:
    return lambda node: () if stop(node) else node.args


def _close(a: Any, b: Any) -> bool:
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_close(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_close, a, b))
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=RELATIVE, abs_tol=ABSOLUTE)
    return bool(a == b)
