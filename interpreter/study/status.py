"""The plan's stages, what each step may read, and how far the run is. No data is opened."""

from collections.abc import Iterator, Mapping

from ..check.sources import fixed_by
from ..check.uses import uses
from ..plan.graph import Node
from ..plan.model import Overrides, Plan, Statement
from ..protocol import compile_plan, read_text
from ..record.files import Json
from ..record.record import Record, is_locked
from ..run.progress import Progress
from .locked import code_changes, recorded_plan, relocated
from .paths import Study
from .prefix import first_break, has_blocks


def status(study: Study, texts: Mapping[str, str]) -> Json:
    if not is_locked(study.folder):
        plan = compile_plan(study.file, read_text(study.file), Overrides(texts), prove=False)
        state: Json = {"lock": None, "status": "NOT_LOCKED", "overrides": dict(texts), "amendments": 0, "pending": []}
        return _describe(study, plan, None) | state
    record = Record(study.folder)
    plan, _ = relocated(study, record, recorded_plan(study, record), texts)
    progress = Progress(plan, record.history)
    return _describe(study, plan, progress) | {
        "lock": record.digest,
        "status": progress.status(),
        "overrides": record.lock["overrides"],
        "amendments": len(record.history.amendments),
        "pending": list(_pending(study, record, progress)),
    }


def _pending(study: Study, record: Record, progress: Progress) -> Iterator[str]:
    """What stands in the way of the next run."""
    history = record.history
    text = read_text(study.file) if study.file.exists() else history.text
    if broken := first_break(history.text, text):
        yield f"{study.file} no longer starts with the locked text (line {broken.line}): see `caju-dsl diff`"
    elif has_blocks(history.text, text):
        yield "an appended block is not on record: run `caju-dsl amend`"
    yield from (f"something has {change}" for change in code_changes(study, progress.plan, history.binding))
    yield from (f"the check `{name}` failed: only `supersede` clears it" for name in progress.failed())
    if record.torn:
        yield "the ledger's last line is torn: the next run drops it and notes that"


def _describe(study: Study, plan: Plan, progress: Progress | None) -> Json:
    history, fixed = progress and progress.history, set[Node]()
    cohorts = []
    for name, cohort in plan.cohorts.items():
        members = history.binding["cohorts"][name]["members"] if history else None
        seen = bool(history and members and all(unit in history.opened for unit in members))
        cohorts.append({"name": name, "purpose": cohort.purpose, "units": members and len(members), "open": seen})
    stages = [
        {
            "name": stage.name,
            "status": progress.stage(stage) if progress else "waiting",
            "when": None if stage.when is None else not stage.never_runs and plan.source_of(stage.when.span),
            "steps": [_step(plan, statement, fixed) | _work(statement, progress) for statement in stage.statements],
        }
        for stage in plan.stages
    ]
    return {"protocol": plan.title, "record": str(study.folder), "cohorts": cohorts, "stages": stages}


def _step(plan: Plan, statement: Statement, fixed: set[Node]) -> Json:
    """`fixed` gathers what earlier statements sealed and froze, which is loaded and not computed."""
    own = [n for target in plan.with_successors(statement.targets) for n in fixed_by(statement.verb, target.nodes)]

    def is_loaded(node: Node) -> bool:
        return node in fixed and node not in own

    reached = list(uses(own, statement.cohort, lambda use: is_loaded(use.node)))
    fields = [use for use in reached if use.node.op == "field"]
    truth = [use for use in fields if use.node.label.truth]
    step = {
        "statement": str(statement),
        "kernels": sorted({u.node["kernel"] for u in reached if u.node.op == "call" and not is_loaded(u.node)}),
        "reads": sorted({f"{use.node.type.axis}.{use.node['name']}" for use in fields if use not in truth}),
        "truth": sorted({f"{use.node.type.axis}.{use.node['name']}" for use in truth}),
        "truth_of": sorted({name for use in truth for name in use.cohort}),
    }
    fixed.update(own)
    return step


def _work(statement: Statement, progress: Progress | None) -> Json:
    if progress is None or statement.verb != "seal":
        return {"units": None, "units_done": None}
    history = progress.history
    done = units = {unit for name in statement.cohort for unit in history.binding["cohorts"][name]["members"]}
    for target in statement.targets:
        commits = history.seals.get(progress.keys.target(target), [])
        done = done & {unit for event, _ in commits for unit in event["units"]}
    return {"units": len(units), "units_done": len(done)}
