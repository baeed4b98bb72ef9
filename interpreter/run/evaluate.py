"""Evaluates values of the whole study, sharing one pass over a cohort among all that need it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from caju_dsl.grammar import Span
from caju_dsl.kernels.signature import Cells
from caju_dsl.kernels.sources.base import Indices

from ..errors import RunError
from ..plan.graph import COLLECTORS, Node, lineage, upstream
from ..plan.model import Plan, Statement, fitted_parts
from ..plan.operations import OperandError
from . import resample
from .arguments import FileMissingError, OutsideFile, column, fill
from .block import Block
from .calls import Tally
from .compute import NodeError, apply, skipped
from .gate import Gate
from .kept import Kept
from .members import union
from .passes import Pass, passes
from .table import Table, merge, pack, single, spread
from .workers import Workers, in_order

CACHED_UNITS = 2
Dropped = dict[str, int]


@dataclass
class Due:
    """What the plan should have sealed or frozen by now. If that is not on record, its stage was skipped."""

    seals: dict[str, NDArray[np.bool_]] = field(default_factory=dict)
    frozen: set[Node] = field(default_factory=set)

    def add(self, statement: Statement, world: "World") -> None:
        for target in statement.targets:
            if statement.verb == "freeze":
                self.frozen.update(fitted_parts(target.nodes))
            elif statement.verb == "seal":
                self.seals.setdefault(target.name, np.zeros_like(world.gate.opened))[world.units(statement.cohort)] = (
                    True
                )


@dataclass(frozen=True)
class World:
    """A plan bound to its data, its record and the machines that compute."""

    plan: Plan
    gate: Gate
    members: Mapping[str, Indices]
    kept: Kept
    files: Mapping[str, str]  # the locked digests of the plan's files
    workers: Workers

    def units(self, cohort: Sequence[str]) -> Indices:
        return union(self.members, tuple(cohort))


class Observer:
    """Hears what an evaluator does. The runner logs truth reads and freezes fits through it."""

    def reading_truth(self, cohort: Sequence[str], fields: Sequence[Node], block: Block) -> None:
        pass

    def computed(self, node: Node, value: Table) -> Table:
        return value

    def progress(self, label: str, done: int, total: int) -> None:
        pass


@contextmanager
def in_words(plan: Plan) -> Iterator[None]:
    try:
        yield
    except NodeError as error:
        line = plan.text.count("\n", 0, error.span[0]) + 1
        raise RunError(f"line {line}, `{plan.source_of(Span(*error.span))[:80]}`: {error.cause}") from None
    except OperandError as error:
        raise RunError(str(error)) from None


class Evaluator:
    def __init__(self, world: World, observer: Observer | None = None) -> None:
        self.world, self.observer, self.due = world, observer or Observer(), Due()
        self.values: dict[Node, Table] = {}
        self.dropped: dict[Node, Dropped] = {}  # the most missing cells that any one reduction upstream skipped
        self._block = lru_cache(4)(lambda cohort: world.gate.index.block(world.units(cohort)))
        self._no_rows = world.gate.index.block(np.zeros(0, np.int64))

    def expect(self, due: Due) -> None:
        """Move on to another point of the plan, where what was skipped may since have been made."""
        self.due = due
        self.values = {node: value for node, value in self.values.items() if not value.skipped}

    def value(self, node: Node) -> Table:
        return self.evaluate([node])[0]

    def evaluate(self, nodes: Sequence[Node]) -> list[Table]:
        inputs = cache(self._inputs)
        order = [node for node in upstream(nodes, inputs) if node not in self.values]
        # A node's level counts the passes and bootstraps beneath it; those of one level and cohort are done together.
        levels: dict[Node, int] = defaultdict(int)
        waves: dict[int, list[Node]] = defaultdict(list)
        for node in order:
            levels[node] = max((levels[each] for each in inputs(node)), default=0) + (node.op in ("rows", "contrast"))
            waves[levels[node]].append(node)
        users = Counter([*(each for node in order for each in inputs(node)), *nodes])
        with in_words(self.world.plan):
            for level in sorted(waves):
                self._wave(waves[level], inputs)
                for each in (each for node in waves[level] for each in inputs(node)):
                    users[each] -= 1
                    if each.op == "rows" and not users[each]:
                        del self.values[each]
        return [self.values[node] for node in nodes]

    def _inputs(self, node: Node) -> Sequence[Node]:
        if node in self.values or node in self.due.frozen or self.world.kept.is_frozen(node):
            return ()
        if node.op not in COLLECTORS:
            return node.args
        planned = self._passes([node], node["cohort"])
        return [] if self.is_blocked(planned) else [each for one in planned for each in one.constants]

    def _passes(self, collectors: Sequence[Node], cohort: Sequence[str]) -> list[Pass]:
        targets = [each for node in collectors for each in ([node] if node.op == "rows" else node.args)]
        return list(passes(targets, self.world.units(cohort), self.world.kept))

    def is_blocked(self, planned: Iterable[Pass]) -> bool:
        """Whether these passes need truth or a seal that a skipped stage would have provided."""
        for one in planned:
            if any(node.label.truth for node in one.fields) and not self.world.gate.is_open(one.units):
                return True
            unsealed = (self.due.seals.get(node["name"]) for node in one.steps if node.op == "predict")
            if any(due is not None and due[one.units].any() for due in unsealed):
                return True
        return False

    def _wave(self, nodes: list[Node], inputs: Callable[[Node], Sequence[Node]]) -> None:
        batches: dict[tuple[str, tuple[str, ...]], list[Node]] = defaultdict(list)
        names = self.world.plan.graph.arms
        for node in nodes:
            self.dropped[node] = {}
            if node.op in ("rows", "contrast") and self._can_run(node, inputs(node)):
                batches[node.op, node["cohort"]].append(node)
        for (op, cohort), batch in batches.items():
            (self._collect if op == "rows" else self._contrast)(batch, cohort)
        for node in nodes:
            if node not in self.values:
                if self.world.kept.is_frozen(node):
                    self.values[node] = self.world.kept.frozen(node)
                    self._note_dropped(node, self.world.kept.dropped(node))
                elif self._can_run(node, inputs(node)):
                    self.values[node] = self.observer.computed(node, self._one(node))
                else:
                    self.values[node] = skipped(node, names)
            self._note_dropped(node, *(self.dropped.get(each, {}) for each in inputs(node)))

    def _can_run(self, node: Node, inputs: Sequence[Node]) -> bool:
        if node in self.due.frozen or self.world.kept.is_frozen(node):
            return False
        if node.op in (*COLLECTORS, "contrast") and any(self.values[each].skipped for each in inputs):
            return False
        return node.op not in COLLECTORS or not self.is_blocked(self._passes([node], node["cohort"]))

    def _note_dropped(self, node: Node, *counts: Dropped) -> None:
        for axis, count in (item for each in counts for item in each.items()):
            self.dropped[node][axis] = max(count, self.dropped[node].get(axis, 0))

    def _one(self, node: Node) -> Table:
        if node.op == "file":
            if not (path := self.world.plan.files[node["file"]]).exists():
                raise FileMissingError(f"{path} is not here")
            return single(OutsideFile(path.resolve(), self.world.files[node["file"]]))
        if node.op == "cells":
            return self._cells(node)
        tally = Tally()
        value = self._apply(node, [self.values[arg] for arg in node.args], self._no_rows, tally)
        self._note_dropped(node, *tally.dropped.values())
        return value

    def _apply(self, node: Node, args: list[Table], block: Block, tally: Tally | None = None) -> Table:
        workers = self.world.workers
        return apply(node, args, block, workers.kernels, workers.local_device([node]), tally or Tally())

    def _run(self, planned: Pass, units: Indices) -> tuple[Block, list[Table], Tally]:
        world = self.world
        block = world.gate.index.block(units)
        job = planned.job(block, self.values, world.gate, world.kept, world.workers.device(planned.steps))
        return block, *world.workers.compute(job)

    def _announce(self, planned: Sequence[Pass], cohort: tuple[str, ...]) -> None:
        if truth := list({node: None for one in planned for node in one.fields if node.label.truth}):
            self.observer.reading_truth(cohort, truth, self._block(cohort))

    def _collect(self, nodes: list[Node], cohort: tuple[str, ...]) -> None:
        planned, workers = self._passes(nodes, cohort), self.world.workers
        self._announce(planned, cohort)
        parts: dict[Node, list[tuple[Indices, Table]]] = defaultdict(list)
        counts: dict[Node, Counter[str]] = defaultdict(Counter)
        done, total = 0, len(self.world.units(cohort))
        for one in planned:
            lanes = workers.lanes(one.steps, workers.device(one.steps))
            for block, tables, tally in in_order(
                partial(self._run, one), self.world.gate.index.chunks(one.units), lanes
            ):
                for node, table in zip(nodes, tables, strict=True):
                    parts[node].append((block.cells[node["axis"]], table))
                for step, dropped in tally.dropped.items():
                    counts[step].update(dropped)
                done += len(block.units)
                self.observer.progress(f"evaluate on {' + '.join(cohort)}", done, total)
        for node in nodes:
            self.values[node] = merge(parts.pop(node))
            self._note_dropped(node, *(counts[step] for step in upstream(node.args, _row_inputs) if step in counts))

    def _contrast(self, nodes: list[Node], cohort: tuple[str, ...]) -> None:
        args = {node: [self.values[arg] for arg in node.args] for node in nodes}
        block = self._block(cohort)
        estimates = resample.of_units({node: args[node] for node in nodes if node["per_unit"]}, block)
        for node in nodes:
            estimate = estimates.get(node) or resample.of_function(node, args[node], block, self._apply)
            self._note_dropped(node, estimate.pop("dropped"))
            self.values[node] = self.observer.computed(node, single(estimate))

    def _cells(self, node: Node) -> Table:
        """A cohort's images for a kernel, each unit computed when it is asked for."""
        planned, block, axis = self._passes([node], node["cohort"]), self._block(node["cohort"]), node["axis"]
        self._announce(planned, node["cohort"])
        owners, weights = block.owners(axis, block.unit), np.full(block.size(axis), 1.0)
        for level in lineage(block.layout, axis)[:-1]:
            holders = block.owners(axis, level)
            siblings = np.bincount(block.parents[level][np.unique(holders)])
            weights /= siblings[block.parents[level][holders]]
        weights /= len(np.unique(owners))

        @lru_cache(CACHED_UNITS)
        def unit_tables(position: int) -> list[Table]:
            units = block.units[position : position + 1]
            with in_words(self.world.plan):
                one, tables, _ = self._run(next(each for each in planned if units[0] in each.units), units)
            return [spread([table], axis, one)[0] for table in tables]

        def load(arm: dict[str, int], cell: int) -> Any:
            cell = range(len(owners))[cell]
            tables, first = unit_tables(int(owners[cell])), int(np.searchsorted(owners, owners[cell]))
            return fill(
                node["template"], lambda i: column(tables[i], tuple(arm[a] for a in tables[i].arms))[cell - first]
            )

        shape = tuple(len(self.world.plan.graph.arms[name]) for name in node.type.arms)
        units = block.ids[block.unit][owners].tolist()
        loaders = (partial(load, dict(zip(node.type.arms, arm, strict=True))) for arm in np.ndindex(shape))
        return Table(None, node.type.arms, *pack([Cells(units, weights, loader) for loader in loaders], (*shape, 1)))


def _row_inputs(node: Node) -> Sequence[Node]:
    return node.args if node.type.axis else ()
