"""Reads a locked study, refusing whatever has changed without an amendment."""

from collections.abc import Mapping

from ..diagnostics import listed
from ..errors import CajuError, RecordError
from ..plan.model import Plan
from ..protocol import compile_plan, read_text
from ..record.files import Json
from ..record.history import History
from ..record.record import Record
from ..run.progress import Progress
from .hashes import changed_library, code_hashes, differences, file_hashes, present_source_hashes
from .paths import Study
from .prefix import first_break, has_blocks

OTHER_PLAN = "changed the plan that this text compiles to (another release of caju-dsl)"


def recorded_plan(study: Study, record: Record) -> Plan:
    """From the record alone: its text, and its copy of the user's Python."""
    history = record.history
    return compile_plan(study.file, history.text, study.overrides(history), prove=False, stored=record.sources())


def recorded_progress(study: Study, record: Record) -> Progress:
    """Under another plan than the recorded one, finished work would look undone."""
    plan = recorded_plan(study, record)
    if plan.digest != record.history.binding["plan"]:
        raise RecordError(f"since the lock, something has {OTHER_PLAN}", "use the release that locked it")
    return Progress(plan, record.history)


def grown_text(study: Study, history: History) -> str:
    """The protocol file, which must start with the recorded text."""
    text = read_text(study.file)
    if broken := first_break(history.text, text):
        fix = f"put that back (`caju-dsl diff` shows what it changes), and {how_to_amend(history)}"
        raise RecordError(f"{study.file} no longer starts with the locked text, at {broken}", fix)
    return text


def how_to_amend(history: History) -> str:
    kind = "deviation" if history.formal_open or history.deviated else "amendment"
    block = f'{kind} {len(history.amendments) + 1} on YYYY-MM-DD because "..." {{ ... }}'
    return f"append `{block}` and run `caju-dsl amend`"


def relocated(study: Study, record: Record, plan: Plan, texts: Mapping[str, str]) -> tuple[Plan, Json]:
    """After the lock, --set may repeat a value or say where a file has moved."""
    history = record.history
    if not texts:
        return plan, history.location
    location = history.location | study.location(plan, texts)
    wanted = study.overrides(history, location)
    wanted = wanted._replace(texts={**wanted.texts, **texts})
    moved = compile_plan(study.file, history.text, wanted, prove=False, stored=record.sources())
    changed = [name for name in texts if name not in location and moved.params.get(name) != plan.params.get(name)]
    if changed or moved.digest != plan.digest:
        message = f"--set {listed(changed or texts)}: the study is locked with another value"
        raise CajuError(message, f"drop the option; to change it with `replace param`, {how_to_amend(history)}")
    return moved, location


def code_changes(study: Study, plan: Plan, binding: Json) -> list[str]:
    changes = list(differences(binding, {"sources": present_source_hashes(study, binding["sources"])}))
    if namespaces := changed_library(plan, binding["code"]):
        changes.append(f"changed the built-in kernels of {listed(namespaces)} (another release of caju-dsl)")
    return changes


def unchanged_plan(study: Study, record: Record, texts: Mapping[str, str]) -> tuple[Plan, Json]:
    """The plan to run, and where its paths lie. The data is the gate's to check."""
    history = record.history
    if has_blocks(history.text, grown_text(study, history)):
        raise CajuError(f"{study.file} has an appended block that is not on record", "run `caju-dsl amend`")
    plan, location = relocated(study, record, recorded_plan(study, record), texts)
    changes = code_changes(study, plan, history.binding)
    if not changes and plan.library.sources:  # a new file beside the code may now be what an import finds
        live = compile_plan(study.file, history.text, study.overrides(history, location), prove=False)
        changes += differences(history.binding, code_hashes(live))
    changes += differences(history.binding, {"files": file_hashes(plan)})
    if plan.digest != history.binding["plan"]:
        changes.append(OTHER_PLAN)
    if changes:
        fix = f"undo that, or {how_to_amend(history)}; the block may be empty"
        raise RecordError(f"since the lock, something has {'; '.join(changes)}", fix)
    return plan, location
