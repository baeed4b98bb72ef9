"""Reads an opened cohort's per-unit values through the gate, and logs the read in its record."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..diagnostics import did_you_mean, listed
from ..errors import CajuError
from ..plan.graph import COLLECTORS, Node, upstream
from ..plan.model import FORMAL, Plan, is_fit
from ..record.record import Record, held
from ..run.block import Block
from ..run.code import Kernels
from ..run.evaluate import Evaluator, Observer, World
from ..run.gate import Gate
from ..run.progress import Progress
from ..run.workers import Workers
from ..study.binding import kernels_of, rebind, world_of
from ..study.hashes import code_hashes, differences, file_hashes
from ..study.locked import recorded_plan
from ..study.paths import Study
from ..study.publish import publish
from .clauses import Clauses
from .population import Population
from .question import FEWEST_UNITS


class _Reads(Observer):
    def __init__(self, record: Record, gate: Gate, pilot: str, borrowed: set[str]) -> None:
        self.record, self.gate, self.pilot, self.borrowed = record, gate, pilot, borrowed

    def reading_truth(self, cohort: Sequence[str], fields: Sequence[Node], block: Block) -> None:
        self.record.log(
            "read",
            purpose=f"power, with {self.pilot} as the pilot",
            cohort=sorted({self.pilot if name in self.borrowed else name for name in cohort}),
            fields=sorted(str(self.gate.field(node)) for node in fields),
            files=self.gate.files_of(fields, block),
        )


def from_pilot(study: Study, clauses: Clauses, pilot: str) -> tuple[Population, Kernels]:
    """The protocol may differ from the record's in its clauses. What is still the same is loaded, not computed."""
    with held(study.folder):
        record = Record(study.folder)
        record.recover()
        plan, recorded, history = clauses.plan, recorded_plan(study, record), record.history
        _check(plan, recorded, record, pilot)
        bound = rebind(plan, history.binding)
        kernels = kernels_of(study, plan, bound.gate)
        world = world_of(bound, Progress(plan, history), record.store, Workers(kernels))
        borrowed = _borrowed(clauses, world)
        world = replace(world, members={**world.members, **dict.fromkeys(borrowed, world.members[pilot])})
        try:
            with kernels.importable():
                return _measure(clauses, Evaluator(world, _Reads(record, bound.gate, pilot, borrowed)), pilot), kernels
        finally:
            publish(record, Progress(recorded, history))


def _check(plan: Plan, recorded: Plan, record: Record, pilot: str) -> None:
    cohorts = record.history.binding["cohorts"]
    opened = [name for name, c in cohorts.items() if c["members"] and record.history.opened.keys() >= {*c["members"]}]
    if pilot not in opened:
        fix = f"the opened cohorts are {listed(opened)}" if opened else "none is yet: run a stage that opens one"
        raise CajuError(
            f"--pilot {pilot}: this record has not opened such a cohort",
            fix if pilot in cohorts else did_you_mean(pilot, opened, fix),
        )
    changes = list(differences(record.history.binding, {"sources": code_hashes(plan)["sources"]}))
    changes += differences(record.history.binding, {"files": file_hashes(plan)})
    changes += ["changed the `data` declaration"] * (plan.meaning()["data"] != recorded.meaning()["data"])
    if changes:
        fix = "a pilot needs the data, code and files that it ran with; the clauses may differ"
        raise CajuError(f"since the pilot's lock, something has {'; '.join(changes)}", fix)


def _borrowed(clauses: Clauses, world: World) -> set[str]:
    """The cohorts that the pilot stands in for: the one to size, and any unopened one that a choice is made on."""
    sized = {node["cohort"] for node in (*clauses.contrasts, *clauses.collected)}
    if len(sized) > 1:
        message = f"one pilot cannot stand for several cohorts: {listed(sorted(' + '.join(each) for each in sized))}"
        raise CajuError(message, "pick one --verdict, fix the rest with --assume, or use --effect and --spread alone")
    borrowed = {name for cohort in sized for name in cohort}
    for node in (node for node in _computed(clauses, world) if node.op in COLLECTORS):
        for name in sorted({*node["cohort"]} - borrowed):
            needs_truth = any(arg.label.truth for arg in node.args)
            if name in world.members and (not needs_truth or world.gate.is_open(world.members[name])):
                continue
            if world.plan.cohorts[name].purpose not in FORMAL:
                raise CajuError(f"the verdicts need `{name}`, which is not open", "run the stage that opens it")
            borrowed.add(name)
    return borrowed


def _computed(clauses: Clauses, world: World) -> list[Node]:
    """All that the verdicts need, down to what is frozen."""
    leaves = [*clauses.contrasts, *clauses.collected, *clauses.held]
    return upstream(leaves, lambda node: () if world.kept.is_frozen(node) else node.args)


def _measure(clauses: Clauses, evaluator: Evaluator, pilot: str) -> Population:
    world, unit = evaluator.world, clauses.plan.graph.unit
    means = {node: node.args[0] for node in clauses.contrasts if node["per_unit"]}
    functions = [node for node in clauses.contrasts if not node["per_unit"]]
    rows = [node for node in clauses.collected if node.op == "rows" and node["axis"] == unit and not node.type.pixels]
    strata = [node.args[-1] for node in clauses.contrasts if node["stratified"]][:1]
    wanted = [*means.values(), *functions, *rows, *strata, *clauses.held]
    values = dict(zip(wanted, evaluator.evaluate(wanted), strict=True))
    complete = np.ones(size := len(world.members[pilot]), bool)
    for node in (*means.values(), *strata):
        complete &= values[node].known
    if len(units := np.flatnonzero(complete)) < FEWEST_UNITS:
        raise CajuError(f"`{pilot}` has {len(units)} {unit}s with a value for each contrast", "use a larger pilot")
    found = Population(
        points={node: values[each].values[units].astype(np.float64) for node, each in means.items()},
        rows={node: values[node].take(units) for node in rows},
        held={node: values[node] for node in clauses.held},
        strata=np.unique(values[strata[0]].values[units] if strata else units * 0, return_inverse=True)[1],
        notes=[f"the {len(units):,} {unit}s of {pilot} are taken as the population; a small pilot can be far from it"],
    )
    for node in functions:
        if len(replicates := (estimate := values[node].item())["replicates"]):
            found.normal[node] = (estimate["mean"], float(replicates.std() * np.sqrt(size)))
            found.notes.append(
                f"`{clauses.name(node)}` is a function of a cohort, so it is simulated as a normal mean with the "
                "pilot's estimate and standard error, independent of the other contrasts"
            )
    found.notes += _caveats(clauses, world, pilot)
    return found


def _caveats(clauses: Clauses, world: World, pilot: str) -> Iterator[str]:
    for node in _computed(clauses, world):
        if node.type.axis is None and (node.op in ("policy", "oracle") or is_fit(node)):
            read = (each["cohort"] for each in upstream([node]) if each.op in COLLECTORS)
            names = {name for cohort in read for name in cohort if name in world.members}
            if any(np.isin(world.members[name], world.members[pilot]).any() for name in names):
                yield f"`{clauses.name(node)}` was chosen or fitted on the pilot itself, which flatters it"
