"""Runs the whole protocol on a few units with made-up truth, in a store that is thrown away."""

import importlib
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from ..api import silent
from ..diagnostics import did_you_mean, listed
from ..errors import CajuError, RunError
from ..plan.model import UNDETERMINED, Overrides, Plan, Stage
from ..protocol import DEFAULT_NAME, compile_plan, read_text
from ..record.record import Record, is_locked
from ..report.results_file import SECTIONS
from ..run.code import AMEND, Kernels
from ..run.progress import Progress
from ..run.stages import Listener, Runner
from ..run.watch import ForbiddenReadError
from ..run.workers import Workers
from ..study.binding import Bound, bind, kernels_of, world_of
from ..study.lock import write_lock
from ..study.paths import Study
from ..study.publish import publish
from ..study.readiness import planned_calls
from .batches import BatchKeeper
from .made_up import MadeUpGate, sample
from .rehearsal import Rehearsal, StageTime
from .timing import Timed, estimate

UNITS, UNITS_WITH_IMAGES = 30, 2  # of each cohort
# A few units of a quick study show only its fixed costs, so it is timed again on more, while that is a small share.
GROWTH, LARGEST_SHARE = 8, 4
QUICK_SEALS, QUICK_RUN = 0.5, 5.0  # seconds


class _Unstoppable(Progress):
    """On made-up truth a failed check means nothing, and must not hide the later stages."""

    def failed(self) -> list[str]:
        return []

    def uncleared(self) -> list[str]:
        return []


class _EveryStage(Runner):
    def _condition(self, stage: Stage) -> bool:
        if stage.when:
            self.evaluator.value(stage.when)
        return not stage.never_runs


def rehearse(
    study: Study,
    texts: Mapping[str, str],
    units: int | None,
    truth: Mapping[str, Sequence[Any]],
    device: str,
    listener: Listener,
) -> Rehearsal:
    start = time.perf_counter()
    plan = present_plan(study, texts)
    labels = {name: _labels(plan, name, values) for name, values in truth.items()}
    real = bind(study, plan)
    bound = real._replace(gate=(gate := MadeUpGate(plan, real.binding["data"], labels)))
    kernels = kernels_of(study, plan, gate)
    count = units or (UNITS if gate.index.block_units > 1 else UNITS_WITH_IMAGES)
    with kernels.importable():
        _import_early(plan, kernels)
        fixed, workers = time.perf_counter() - start, BatchKeeper(kernels, device)
        try:
            progress, timed = _run(bound, gate, count, workers, listener, report=True)
            unsteady, made_up = workers.compare(), gate.described
            runs = [timed] if units else _timed_on_more(bound, gate, count, timed, workers)
        except RunError as error:
            raise RunError(f"in the rehearsal, {error.message}", _advice(error, gate)) from None
    stages = {
        name: StageTime(
            spent.units(timed.members), spent.seconds, spent.units(bound.members), estimate(name, runs, bound.members)
        )
        for name, spent in timed.stages.items()
        if name in {stage.name for stage in plan.stages if not stage.never_runs}
    }
    results: dict[str, dict[str, Any]] = {}
    for outcome in progress.outcomes().values():
        results.setdefault(SECTIONS.get(outcome["kind"], "checks"), {})[outcome["name"]] = outcome["value"]
    seconds = fixed + sum(each.estimated_seconds for each in stages.values())
    return Rehearsal(made_up, results, stages, seconds, [*_notes(plan, results, unsteady)])


def present_plan(study: Study, texts: Mapping[str, str]) -> Plan:
    """The file as it stands, with any block not yet on record. A lock's overrides hold unless they are set anew."""
    locked = study.overrides(Record(study.folder).history) if is_locked(study.folder) else Overrides()
    folders = {name: places for name, places in locked.folders.items() if name not in texts}
    return compile_plan(
        study.file, read_text(study.file), locked._replace(texts={**locked.texts, **texts}, folders=folders)
    )


def _labels(plan: Plan, name: str, values: Sequence[Any]) -> list[Any]:
    fields = {str(each): each for each in plan.graph.layout.fields if each.role == "truth" and each.element != "pixels"}
    if name not in fields:
        fix = did_you_mean(name, fields, f"the fields that can be given are {listed(fields) or 'none'}")
        raise CajuError(f"--truth {name}: there is no such truth field of numbers or text", fix)
    if fields[name].element == "text":
        return [str(value) for value in values]
    with suppress(ValueError, TypeError):
        if all(map(math.isfinite, numbers := [float(value) for value in values])):
            return numbers
    raise CajuError(f"--truth {name}: this field holds numbers", f"write, for example, {name}=0,1,2")


def _import_early(plan: Plan, kernels: Kernels) -> None:
    """Imports cost the same for any number of units, so they stay out of the stages' times."""
    for name in dict.fromkeys(call["kernel"] for call in planned_calls(plan)):
        try:
            with kernels.watch.over(name):
                importlib.import_module(kernels.signatures[name].module)
        except ForbiddenReadError:
            raise
        except (Exception, SystemExit) as error:
            raise RunError(kernels.failure(name, "import", error).message, "correct it, and rehearse again") from None


def _run(
    bound: Bound, gate: MadeUpGate, count: int, workers: Workers, listener: Listener, *, report: bool
) -> tuple[Progress, Timed]:
    plan = bound.plan
    hands = sample(plan, bound.members, count, len(gate.index.ids))
    taken = np.concatenate([np.zeros(0, np.int64), *hands])
    members = {name: np.intersect1d(units, taken) for name, units in bound.members.items()}
    cohorts = {
        name: {"purpose": plan.cohorts[name].purpose, "members": gate.index.ids[units].tolist()}
        for name, units in members.items()
    }
    small = Bound(plan, gate, members, bound.binding | {"cohorts": cohorts})
    with TemporaryDirectory(prefix="caju-rehearsal-") as folder:
        write_lock(Study(Path(folder, DEFAULT_NAME), Path(folder)), small, {})
        record = Record(Path(folder))
        progress = _Unstoppable(plan, record.history)
        world = world_of(small, progress, record.store, workers)
        gate.begin(hands, world.kept)
        _EveryStage(world, record, progress, listener).run(plan.stages)
        if report:  # a figure that cannot be drawn is a bug to find now
            publish(record, progress)
    return progress, Timed.of(members, record.history.events)


def _timed_on_more(bound: Bound, gate: MadeUpGate, count: int, first: Timed, workers: Workers) -> list[Timed]:
    runs, plain = [first], Workers(workers.kernels, workers.requested)
    largest = max((spent.units(bound.members) for spent in first.stages.values()), default=0)
    while _is_quick(runs[-1]) and (count := count * GROWTH) * LARGEST_SHARE <= largest:
        runs.append(_run(bound, gate, count, plain, silent, report=False)[1])
    return runs


def _is_quick(run: Timed) -> bool:
    stages = run.stages.values()
    return sum(each.sealing for each in stages) < QUICK_SEALS and sum(each.seconds for each in stages) < QUICK_RUN


def _advice(error: RunError, gate: MadeUpGate) -> str:
    fix = "if the code is at fault, correct it and rehearse again" if error.fix == AMEND else error.fix
    truth = "; ".join(f"{name} was {words}" for name, words in gate.described.items())
    made_up = f"The truth was made up: {truth}. If that is the cause, give --truth FIELD=A,B,... or more --units"
    return ". ".join(filter(None, [fix, made_up if truth else ""]))


def _notes(plan: Plan, results: Mapping[str, Mapping[str, Any]], unsteady: Sequence[str]) -> Iterator[str]:
    for name in unsteady:
        yield f"`{name}` answered the same batch in two ways, so it could not be tested for mixing rows"
    for stage in plan.stages:
        if stage.never_runs:
            yield f"stage `{stage.name}` was not rehearsed, because its `when` is false whatever the data"
        elif stage.when and stage.when.op != "const":
            yield f"stage `{stage.name}` was rehearsed whatever its `when` said; the real run may skip it"
    if failed := [name for name, result in results.get("checks", {}).items() if result == "failed"]:
        yield f"{listed(failed)} failed here, and the rehearsal went on; a real run stops at a failed check"
    for name in (name for name, label in results.get("verdicts", {}).items() if label == UNDETERMINED):
        yield f"`{name}` is {UNDETERMINED}: it compares a missing value, which may happen on real truth too"
