"""Runs stages, logging each step so that a run can resume anywhere."""

import time
from collections.abc import Callable, Sequence

from .. import hashing
from ..diagnostics import listed
from ..errors import CajuError, CheckFailedError, RunError
from ..plan.graph import Node, upstream
from ..plan.model import FORMAL, Stage, Statement, Target, fitted_parts
from ..record import exposure
from ..record.files import Json
from ..record.record import Record
from .block import Block
from .evaluate import Due, Evaluator, Observer, World
from .kept import encode
from .outcomes import outcomes
from .progress import Progress
from .seal import Seal
from .table import Table
from .versions import versions
from .watch import ForbiddenReadError
from .workers import in_order

Listener = Callable[[str, int, int], None]  # a step's name, its work done and its work in all


def due_before(world: World, stage: Stage | None, position: int = 0) -> Due:
    """What is due at a statement of a stage; with no stage, at the end of the plan."""
    due = Due()
    for each in world.plan.stages:
        for statement in each.statements[: position if each is stage else None]:
            due.add(statement, world)
        if each is stage:
            break
    return due


def newly_settled(evaluator: Evaluator, progress: Progress) -> list[Json]:
    """The contrasts whose cohorts are open and the policies that are one arm, if all they need is there by now."""
    evaluator.expect(due := due_before(evaluator.world, None))
    candidates = (t for t in progress.plan.of_kind("contrast", "policy", "oracle") if _is_result(t, evaluator, due))
    pending = {key: t for t in candidates if (key := progress.keys.target(t)) not in progress.history.outcomes}
    found = zip(pending, outcomes(evaluator, list(pending.values())), strict=True)
    return [result | {"key": key} for key, result in found if result["value"]]


def _is_result(target: Target, evaluator: Evaluator, due: Due) -> bool:
    (node,) = target.nodes
    if target.kind == "contrast":
        return evaluator.world.gate.is_open(evaluator.world.units(node["cohort"]))
    if node.type.axis or len(node.type.arms) > 1:
        return False
    reached = upstream([node], lambda each: () if each in due.frozen or each.op == "predict" else each.args)
    unsealed = (each for each in reached if each.op == "predict" and each["name"] not in due.seals)
    needed = [*(each for each in reached if each not in due.frozen), *upstream(unsealed)]
    return not any(each.op == "call" and not each["metric"] for each in needed)


class Runner(Observer):
    def __init__(self, world: World, record: Record, progress: Progress, listener: Listener) -> None:
        self.world, self.record, self.state, self.listener = world, record, progress, listener
        self.plan, self.keys, self.history = world.plan, progress.keys, record.history
        self.evaluator = Evaluator(world, self)
        frozen = (target for statement in self.plan.statements("freeze") for target in statement.targets)
        self._freezes = {node: target.name for target in frozen for node in fitted_parts(target.nodes)}
        self._purpose, self._since, self._checked = "", time.perf_counter(), set[str]()

    def run(self, stages: Sequence[Stage]) -> None:
        if failed := self.state.failed():
            raise CheckFailedError(failed)
        self._check_store()
        try:
            for stage in stages:
                if not self.state.is_over(stage):
                    self._stage(stage)
            self._settle(stages[-1].name if stages else "")
        except ForbiddenReadError as error:
            self.record.log("refusal", kernel=error.kernel, file=error.file)
            raise

    def reading_truth(self, cohort: Sequence[str], fields: Sequence[Node], block: Block) -> None:
        gate = self.world.gate
        names = sorted(str(gate.field(node)) for node in fields)
        self.record.log(
            "read", purpose=self._purpose, cohort=list(cohort), fields=names, files=gate.files_of(fields, block)
        )

    def computed(self, node: Node, value: Table) -> Table:
        """A fit is frozen when it is first computed, and used as stored, so that a resumed run sees the same."""
        if node not in self._freezes or value.skipped:
            return value
        counts = (item for each in (node, *node.args) for item in self.evaluator.dropped.get(each, {}).items())
        dropped = dict(sorted(counts))  # the largest count for each axis
        part = {"key": self.keys.node(node), "file": self.record.store.put(encode([value])), "dropped": dropped}
        self.record.log("freeze", name=self._freezes[node], parts=[part], seconds=self._elapsed())
        return self.world.kept.frozen(node)

    def progress(self, label: str, done: int, total: int) -> None:
        self.listener(label, done, total)

    def _elapsed(self) -> float:
        before, self._since = self._since, time.perf_counter()
        return round(self._since - before, 6)

    def _check_store(self) -> None:
        unchecked = sorted(self.state.stored() - self._checked)
        for _ in in_order(self.record.store.get, unchecked, self.world.workers.lanes((), "cpu")):
            pass
        self._checked.update(unchecked)

    def _stage(self, stage: Stage) -> None:
        start = time.perf_counter()
        self.record.log("start", stage=stage.name, versions=versions())
        self.evaluator.expect(due := due_before(self.world, stage))
        runs = self._condition(stage)
        if not runs and (dodged := set(self.state.uncleared()) & {t.name for s in stage.statements for t in s.targets}):
            raise CheckFailedError(sorted(dodged))
        for position, statement in enumerate(stage.statements if runs else ()):
            self._purpose, self._since = str(statement), time.perf_counter()
            self.evaluator.expect(due)
            if statement.verb == "seal":
                Seal(stage, statement, self.evaluator, self.record, self.keys).run()
                self.evaluator = Evaluator(self.world, self)  # what came from unsealed predictions no longer holds
            else:
                self.listener(str(statement), 0, 1)
                self._step(stage, position, statement)
                self.listener(str(statement), 1, 1)
            due.add(statement, self.world)
        self._settle(stage.name)
        status, seconds = "done" if runs else "skipped", round(time.perf_counter() - start, 6)
        self.record.log("stage", stage=stage.name, key=self.keys.stage(stage), status=status, seconds=seconds)

    def _step(self, stage: Stage, position: int, statement: Statement) -> None:
        if statement.verb == "open":
            self._open(stage, statement)
        elif statement.verb == "freeze":
            self.evaluator.evaluate([node for target in statement.targets for node in fitted_parts(target.nodes)])
        else:
            self._evaluate(stage, position, statement)

    def _condition(self, stage: Stage) -> bool:
        if stage.when is None:
            return True
        self._purpose = f"the condition of stage {stage.name}"
        condition = self.evaluator.value(stage.when)
        if condition.item() is None and not condition.skipped:
            fix = "say what an unknown condition means, as in `when default(COND, false)`, in an amendment"
            raise RunError(
                f"the condition of stage `{stage.name}` is unknown, because it compares a missing value", fix
            )
        return bool(condition.item())

    def _open(self, stage: Stage, statement: Statement) -> None:
        gate, units = self.world.gate, self.world.units(statement.cohort)
        if gate.is_open(units) and any(
            set(statement.cohort) <= set(event["cohort"]) for event in self.history.of("open")
        ):
            return
        if self.plan.purposes(statement.cohort) & {*FORMAL} and (uncleared := self.state.uncleared()):
            message = f"`{statement}` comes before the failed check {listed(uncleared)} is cleared"
            raise CajuError(message, "in an amendment, require it in a stage that comes earlier")
        self._check_store()
        first = self.history.events[0]
        opening = {
            "run": first["hash"],
            "lock": first["digest"],
            "protocol": self.plan.title,
            "cohort": list(statement.cohort),
        }
        truth = gate.truth(units)
        earlier = exposure.earlier(truth, opening["run"])
        exposure.note(truth, opening)
        self.record.log("open", stage=stage.name, cohort=list(statement.cohort), prior_exposure=earlier)
        gate.opened[units] = True

    def _evaluate(self, stage: Stage, position: int, statement: Statement) -> None:
        targets = self.plan.with_successors(statement.targets)
        if pending := [target for target in targets if self.keys.target(target, stage) not in self.history.outcomes]:
            results, twice = outcomes(self.evaluator, pending), statement.verb != "require"
            if twice:
                again = Evaluator(self.world, self)
                again.expect(self.evaluator.due)
                for first, second in zip(results, outcomes(again, pending), strict=True):
                    if hashing.canonical(first) != hashing.canonical(second):
                        message = f"`{first['name']}` came out differently when it was evaluated a second time"
                        raise RunError(message, "seed whatever is random in its metric kernels")
            keyed = [each | {"key": self.keys.target(t, stage)} for t, each in zip(pending, results, strict=True)]
            self._log(stage.name, position, keyed, twice)
        if failed := self.state.failed():
            raise CheckFailedError(failed)

    def _settle(self, stage: str) -> None:
        self._purpose = "contrasts and policies"
        if results := newly_settled(self.evaluator, self.state):
            self._log(stage, None, results, False)

    def _log(self, stage: str, position: int | None, results: list[Json], twice: bool) -> None:
        seconds = self._elapsed()
        self.record.log("outcome", stage=stage, statement=position, results=results, twice=twice, seconds=seconds)
