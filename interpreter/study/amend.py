"""Records the blocks that were appended to a locked protocol."""

from collections.abc import Iterator, Mapping, Sequence

from caju_dsl.grammar import nodes as syntax

from ..diagnostics import CheckError, Diagnostic, listed
from ..errors import CajuError
from ..plan.model import Plan
from ..protocol import compile_plan, findings
from ..record.files import Json
from ..record.history import History
from ..record.record import Record, held, require_locked
from ..run.progress import Progress
from .audits import audit_of
from .binding import bind
from .hashes import differences
from .locked import OTHER_PLAN, grown_text, how_to_amend, recorded_plan, relocated
from .paths import Study
from .publish import publish

CODE = "amendment"


def amend(study: Study, texts: Mapping[str, str]) -> list[Json]:
    """The new audits; none if nothing has changed."""
    require_locked(study.folder)
    with held(study.folder):
        record = Record(study.folder)
        record.recover()
        history = record.history
        text = grown_text(study, history)
        old, location = relocated(study, record, recorded_plan(study, record), texts)
        plan = compile_plan(study.file, text, study.overrides(history, location))
        blocks = plan.tree.amendments[len(history.amendments) :]
        _refuse(
            study,
            plan,
            [*_too_late(blocks, history), *_dodged(plan, old, blocks, history), *_recast(plan, old, blocks)],
        )
        binding = bind(study, plan).binding
        changes = list(differences(history.binding, binding))
        if not blocks:
            changes += [OTHER_PLAN] if binding["plan"] != history.binding["plan"] else []
            if changes:
                raise CajuError(f"something has {'; '.join(changes)}, and no new block says why", how_to_amend(history))
            return []
        _refuse(study, plan, list(_seen_units(plan, binding, history)))
        done, kept = Progress(old, history).done(), Progress(plan, history, binding).done()
        audits = _audits(blocks, text, history)
        audits[-1]["changes"] += changes
        audits[-1]["changed"] = {part: value for part, value in binding.items() if value != history.binding[part]}
        audits[-1]["voided"] = list(dict.fromkeys(work for key, work in done.items() if key not in kept))
        if location != history.location:
            record.log("locate", location=location)
        record.amend(audits, plan.library.sources)
        if history.of("publish"):
            publish(record, Progress(plan, history))
        return audits


def _audits(blocks: Sequence[syntax.Amendment], text: str, history: History) -> list[Json]:
    """Their texts join up to all that was appended."""
    cuts = [len(history.text), *(block.span.end for block in blocks[:-1]), len(text)]
    opened = list(dict.fromkeys(name for event in history.of("open") for name in event["cohort"]))
    return [
        audit_of(block, text[start:end], before_lock=False) | {"opened": opened}
        for block, start, end in zip(blocks, cuts, cuts[1:], strict=False)
    ]


def _refuse(study: Study, plan: Plan, diagnostics: Sequence[Diagnostic]) -> None:
    if diagnostics:
        raise CheckError(findings(study.file, plan.text, diagnostics))


def _too_late(blocks: Sequence[syntax.Amendment], history: History) -> Iterator[Diagnostic]:
    for block in blocks:
        if history.formal_open and block.kind == "amendment":
            message = f"amendments ended when the truth of {listed(history.formal_open['cohort'])} was opened"
            fix = "head this block `deviation`: the run goes on as DEVIATED, and keeps its earlier results"
            yield Diagnostic(CODE, block.heading, message, fix)


def _dodged(plan: Plan, old: Plan, blocks: Sequence[syntax.Amendment], history: History) -> Iterator[Diagnostic]:
    stages = (stage for stage in plan.stages if not stage.never_runs)
    asked = (target for stage in stages for each in stage.statements for target in plan.with_successors(each.targets))
    for name in sorted({each["name"] for each in history.failures} - {target.name for target in asked}):
        fix = f"keep `require {name}`, and clear it with `supersede {name} by NEW_CHECK`"
        yield Diagnostic(CODE, blocks[-1].heading, f"the failed check `{name}` is no longer required", fix)
    if history.opened and plan.graph.unit != old.graph.unit:
        message = f"the unit changes from `{old.graph.unit}` to `{plan.graph.unit}` after truth was opened"
        yield Diagnostic(CODE, blocks[-1].heading, message, "the record knows seen truth by unit: start a new study")


def _recast(plan: Plan, old: Plan, blocks: Sequence[syntax.Amendment]) -> Iterator[Diagnostic]:
    """A field that is truth under only one of two plans can be read under the other with no `open`."""
    was_truth = {str(field): field.role == "truth" for field in old.graph.layout.fields}
    for field in plan.graph.layout.fields:
        if was_truth.get(str(field)) == (field.role != "truth") and blocks[-1].kind == "amendment":
            message = f"this changes whether `{field}` is truth, so the record cannot vouch that it stayed shut"
            yield Diagnostic(CODE, blocks[-1].heading, message, "head this block `deviation`, or start a new study")


def _seen_units(plan: Plan, binding: Json, history: History) -> Iterator[Diagnostic]:
    for name, cohort in binding["cohorts"].items():
        if units := history.barred(cohort):
            message = (
                f"the truth of {listed(units)} was seen, so it cannot enter the {cohort['purpose']} cohort `{name}`"
            )
            yield Diagnostic(
                "cohort-misuse", plan.cohorts[name].span, message, "draw it from units that are still shut"
            )
