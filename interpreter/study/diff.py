"""Compares two protocols, or a protocol with its lock: in text, then in meaning."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .. import hashing
from ..diagnostics import CheckError, Findings
from ..plan.amend import title_of
from ..plan.model import Overrides, Plan
from ..protocol import compile_plan, read_text
from ..record.files import Json
from ..record.record import Record
from ..run.keys import Keys
from .hashes import code_hashes, differences, present_file_hashes
from .locked import recorded_plan
from .paths import Study
from .prefix import Break, first_break


@dataclass(frozen=True)
class Difference:
    broken: Break | None
    changes: list[str] = field(default_factory=list)  # what was written differently, and changed code and files
    affected: list[str] = field(default_factory=list)  # what no longer means the same
    verdicts: list[str] = field(default_factory=list)  # those among them
    findings: Findings | None = None  # why the new text could not be compared

    @property
    def ok(self) -> bool:
        return self.broken is None and self.findings is None

    def to_json(self) -> Json:
        return {
            "ok": self.ok,
            "prefix_intact": self.broken is None,
            "first_change": self.broken and self.broken._asdict(),
            "changes": self.changes,
            "affected": self.affected,
            "verdicts": self.verdicts,
            "diagnostics": self.findings.to_json()["diagnostics"] if self.findings else [],
        }


def diff_files(old_file: Path, new_file: Path) -> Difference:
    """Both texts are read as if they stood where the new one does, so only the texts can differ."""
    text = read_text(old_file)
    old = compile_plan(new_file.with_name(old_file.name), text, prove=False)
    return _compare(old, code_hashes(old) | {"files": {}}, new_file, Overrides())


def diff_lock(study: Study) -> Difference:
    record = Record(study.folder)
    return _compare(recorded_plan(study, record), record.history.binding, study.file, study.overrides(record.history))


def _compare(old: Plan, before: Json, file: Path, overrides: Overrides) -> Difference:
    broken = first_break(old.text, text := read_text(file))
    try:
        new = compile_plan(file, text, overrides, prove=False)
    except CheckError as error:
        return Difference(broken, findings=error.findings)
    before = {"data": {}, "cohorts": {}} | before
    after = code_hashes(new) | {"files": present_file_hashes(new) if before["files"] else {}}
    was, now = _reach(old, before), _reach(new, after)
    affected = [name for name in {**was, **now} if was.get(name) != now.get(name)]
    changes = [*_rewritten(old, new), *differences(before, after)]
    return Difference(broken, changes, affected, [name.split()[1] for name in affected if name.startswith("verdict ")])


def _reach(plan: Plan, hashes: Json) -> dict[str, Any]:
    """As `Plan.meaning`, but each entry also covers the cohorts, code, files and conditions behind it."""
    assert plan.data
    recipes: dict[str, str] = {}
    for name, cohort in plan.cohorts.items():
        recipes[name] = hashing.of_json([name, cohort.recipe(), [recipes[parent] for parent in cohort.parents]])
    data = [os.path.abspath(path) for path in plan.data.paths]  # noqa: PTH100 - also drops the ".."
    files = {key: [hashes["files"].get(key), os.path.abspath(path)] for key, path in plan.files.items()}  # noqa: PTH100
    cohorts = {name: {"members": recipe} for name, recipe in recipes.items()}
    keys = Keys(plan, {"code": hashes["code"], "files": files, "data": data, "cohorts": cohorts})
    stage_of = {target: stage for stage in plan.stages for each in stage.statements for target in each.targets}
    reach = plan.meaning()
    reach["data"] = [reach["data"], data]
    reach |= {f"cohort {name}": recipe for name, recipe in recipes.items()}
    for target in plan.targets.values():
        if (name := f"{target.kind} {target.name}") in reach:
            reach[name] = [keys.target(target, stage_of.get(target)), target in stage_of]
    return reach


def _rewritten(old: Plan, new: Plan) -> Iterator[str]:
    before, after = ({title_of(each): each for each in plan.declarations} for plan in (old, new))
    for title in {**before, **after}:
        if title not in before or title not in after:
            yield f"{'added' if title in after else 'removed'} {title}"
        elif before[title] != after[title]:
            sides = (old.source_of(before[title].span), new.source_of(after[title].span))
            yield f"changed {title}: " + " -> ".join(_around_the_change(*sides))
    yield from (f"superseded {name}" for name in new.successors if name not in old.successors)


def _around_the_change(old: str, new: str, margin: int = 24, most: int = 90) -> Iterator[str]:
    start = max(len(os.path.commonprefix([old, new])) - margin, 0)
    tail = max(len(os.path.commonprefix([old[::-1], new[::-1]])) - margin, 0)
    for text in (old, new):
        end = min(max(len(text) - tail, start + margin), start + most)
        yield f"`{'...' * bool(start)}{text[start:end]}{'...' * (end < len(text))}`"
