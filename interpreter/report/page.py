"""What the page shows: each declaration with its prose and, once there is one, its outcome."""

from collections.abc import Iterator, Mapping
from math import fsum
from typing import Any, NamedTuple

from caju_dsl.grammar import nodes as syntax

from .. import hashing
from ..plan.model import Plan
from ..record.files import Json
from ..run.conditions import written
from ..run.progress import Progress
from .integrity_file import integrity
from .marks import Marks
from .ordering import Order
from .params import params
from .prose import Prose
from .results_file import results

BEFORE_ANY_WORK = ("lock", "amend", "locate", "publish")


class Item(NamedTuple):
    name: str
    prose: list[str]
    source: str
    outcome: Json | None


class Entry(NamedTuple):
    name: str
    prose: list[str]
    source: str
    value: Any
    marks: list[str]


class Page:
    def __init__(self, plan: Plan, progress: Progress | None, overrides: Mapping[str, str]) -> None:
        self.plan, self.progress, self.prose, self.order = plan, progress, Prose(plan), Order(plan)
        self.history = history = progress.history if progress else None
        self.marks = Marks(plan, history)
        self.events = [event for event in history.events if event["event"] != "publish"] if history else []
        self.has_run = any(event["event"] not in BEFORE_ANY_WORK for event in self.events)
        self.outcomes = progress.outcomes() if progress else {}
        self.evidence = integrity(progress) if progress else {}
        self.results = results(progress) if progress else {}
        self.params = list(params(plan, history, history.lock["overrides"] if history else overrides))
        self.text_digest = history.lock["text"] if history else hashing.of_bytes(plan.text.encode())

    def introduction(self) -> list[str]:
        return [*self.prose.opening, *(line for title in self.items("protocol") for line in title.prose)]

    def items(self, *kinds: str) -> list[Item]:
        return [self._item(each) for each in self.plan.declarations if each.kind in kinds]

    def _item(self, declaration: syntax.Declaration) -> Item:
        name = declaration.name.text
        outcome = self.outcomes.get(name) if declaration.kind != "stage" else None
        return Item(name, self.prose.before(declaration), self.prose.source(declaration), outcome)

    def decided(self) -> list[Item]:
        """The verdicts that some stage decides."""
        names = {target.name for statement in self.plan.statements("decide") for target in statement.targets}
        return [item for item in self.items("verdict") if item.name in names]

    def table_prose(self, name: str) -> tuple[list[str], list[list[str]]]:
        """The prose before a verdict table, and before each of its clauses."""
        for node, table in self.plan.tables.items():
            if name == written(self.plan, node):
                owner = next(each for each in self.plan.declarations if getattr(each, "body", None) is table)
                return self.prose.before(owner), [self.prose.before(clause) for clause in table.clauses]
        return [], []

    def amendments(self) -> list[tuple[syntax.Amendment, Json | None]]:
        audits = self.history.amendments if self.history else [None] * len(self.plan.tree.amendments)
        return list(zip(self.plan.tree.amendments, audits, strict=True))

    def entries(self, outcome: Json, is_current: bool = True) -> Iterator[Entry]:
        """A summary from before a deviation may have been declared otherwise, so it gets only its values."""
        detail, declared = outcome["detail"], {}
        for each in self.plan.declarations if is_current else ():
            if each.kind == "summary" and each.name.text == outcome["name"] and isinstance(each, syntax.Definition):
                assert isinstance(each.body, syntax.Record)
                declared = {entry.name.text: entry for entry in each.body.entries}
        for name in declared or detail["order"]:
            entry, tree = declared.get(name), None
            if entry and isinstance(trees := self.plan.targets[outcome["name"]].tree, dict):
                tree = trees[name]
            value = Order(self.plan, tree, detail["arms"])(outcome["value"][name])
            source = self.plan.source_of(entry.value.span) if entry else ""
            found = self.marks(tree) if tree and outcome["marks"] else []
            yield Entry(name, self.prose.before(entry), source * (source != name), value, found)

    def changed_by(self, deviation: int) -> list[Json]:
        """The outcomes from before a deviation that no longer stood at the next one, or now."""
        before = self.history.before_deviation if self.history else {}
        after = next((before[number] for number in before if number > deviation), self.outcomes.values())
        keys = {outcome["key"] for outcome in after}
        return [outcome for outcome in before[deviation] if outcome["key"] not in keys]

    def seconds(self) -> Iterator[tuple[str, str, Json]]:
        """By kernel and arm; the kernel that took longest comes first."""
        kernels = self.evidence["kernel_seconds"]
        for kernel in sorted(kernels, key=lambda name: (-fsum(a["seconds"] for a in kernels[name].values()), name)):
            yield from ((kernel, arm, spent) for arm, spent in self.order(kernels[kernel]).items())
