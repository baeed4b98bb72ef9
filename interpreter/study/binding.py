"""Ties a plan to its data, code and files: what a lock or an amendment records."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from ..check.relations import Relations
from ..check.stages import check_stages
from ..diagnostics import CheckError, listed
from ..errors import CajuError, RecordError
from ..plan.model import Plan
from ..protocol import findings
from ..record.files import Json
from ..record.history import History
from ..record.store import Store
from ..run.code import Kernels
from ..run.evaluate import World
from ..run.gate import MOVED, Gate
from ..run.kept import Kept
from ..run.members import Members, resolve
from ..run.progress import Progress
from ..run.workers import Workers
from .hashes import code_hashes, file_hashes
from .paths import Study
from .readiness import check_readiness


class Bound(NamedTuple):
    plan: Plan
    gate: Gate
    members: Members
    binding: Json


def bind(study: Study, plan: Plan) -> Bound:
    """Refuses whatever is known by now to fail later. Nothing is written."""
    faults: list[CajuError] = []

    def attempt(step: Callable[[Study, Plan], Any]) -> Any:
        try:
            return step(study, plan)
        except CajuError as fault:
            faults.append(fault)

    data, files = attempt(_bind_data), attempt(_bind_files)
    if len(faults) > 1:
        raise CajuError("\n\n".join(map(str, faults)))
    if faults:
        raise faults[0]
    gate, members = data
    _refuse_data_as_files(study, plan, gate)
    cohorts = {
        name: {"purpose": cohort.purpose, "members": gate.index.ids[members[name]].tolist()}
        for name, cohort in plan.cohorts.items()
    }
    hashes = {"plan": plan.digest, **code_hashes(plan), "files": files, "data": dict(gate.digests)}
    return Bound(plan, gate, members, hashes | {"generated": gate.generated, "cohorts": cohorts})


def rebind(plan: Plan, binding: Json, gate: Gate | None = None) -> Bound:
    """To the data as it was locked. `gate` is one that is open on the same data already."""
    gate = gate or Gate(plan, binding["data"])
    try:
        members = {name: gate.index.positions(cohort["members"]) for name, cohort in binding["cohorts"].items()}
    except KeyError as unit:
        raise RecordError(f"the data no longer holds the locked {plan.graph.unit} {unit}", MOVED) from None
    return Bound(plan, gate, members, binding)


def kernels_of(study: Study, plan: Plan, gate: Gate, *, user_code: bool = True) -> Kernels:
    return Kernels.of(plan, study.file.parent, [file.path for file in gate.source.files], user_code)


def world_of(bound: Bound, progress: Progress, store: Store, workers: Workers) -> World:
    plan, gate, members, binding = bound
    mark_opened(gate, progress.history)
    kept = Kept(plan, progress.keys, progress.history, store, gate.index, unpickle=workers.kernels.user_code)
    return World(plan, gate, members, kept, binding["files"], workers)


def mark_opened(gate: Gate, history: History) -> None:
    gate.opened[:] = [unit in history.opened for unit in gate.index.ids.tolist()] if history.opened else False


def _bind_data(study: Study, plan: Plan) -> tuple[Gate, Members]:
    gate = Gate(plan)
    members = resolve(plan, gate, kernels_of(study, plan, gate))
    # The declarations cannot show whether two cohorts of one purpose share units.
    if diagnostics := check_stages(plan, Relations(plan, members)):
        raise CheckError(findings(study.file, plan.text, diagnostics))
    return gate, members


def _bind_files(study: Study, plan: Plan) -> dict[str, str]:
    check_readiness(study, plan)
    return file_hashes(plan)


def _refuse_data_as_files(study: Study, plan: Plan, gate: Gate) -> None:
    data = [file.path.resolve() for file in gate.source.files] if plan.files else []
    for path in map(Path.resolve, plan.files.values()):
        if inside := [file.name for file in data if file.is_relative_to(path)]:
            message = f"truth-leak: file() names {path}, which would hand a kernel the data file {listed(inside, 1)}"
            raise CajuError(message, "pass fields as arguments, and keep other files apart from the data")
        if study.folder.resolve().is_relative_to(path):
            raise CajuError(
                f"file() names {path}, which holds this study's record", "name a folder that stays the same"
            )
