"""The plan: what is locked, checked and run."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from caju_dsl.grammar import Span
from caju_dsl.grammar import nodes as syntax

from .. import hashing
from .graph import COLLECTORS, Graph, Node, upstream
from .library import Library
from .signatures import Signature
from .values import Tree, leaves, map_leaves

FORMAL = ("selection", "evaluation")
UNDETERMINED, NOT_RUN = "UNDETERMINED", "NOT_RUN"  # verdicts that no protocol may declare
PURPOSES = ("engineering", "training", *FORMAL, "protected")


class Overrides(NamedTuple):
    texts: Mapping[str, str] = {}  # as typed after --set
    folders: Mapping[str, Sequence[Path]] = {}  # where a param's relative paths may start from; else the caller's
    last_amendment: int | None = None  # a param replaced after this amendment is no longer overridden


class Data(NamedTuple):
    source: str
    paths: tuple[Path, ...]
    options: Mapping[str, Any]


class Part(NamedTuple):
    name: str
    size: float | None  # None for the rest
    percent: bool


class Split(NamedTuple):
    seed: int
    numpy: bool
    by: Node | None
    parts: tuple[Part, ...]


@dataclass(frozen=True)
class Cohort:
    name: str
    span: Span
    purpose: str | None  # None for a pool that only other cohorts draw from
    parents: tuple[str, ...]  # empty for all units
    where: Node | None
    first: int | None = None
    split: Split | None = None

    def recipe(self) -> list[Any]:
        split = self.split and self.split._replace(by=None)
        filters = [node and node.digest for node in (self.where, self.split.by if self.split else None)]
        return [self.purpose, self.parents, self.first, split, filters]


@dataclass(frozen=True, eq=False)
class Target:
    """A declaration that a stage or the results can name."""

    kind: str
    name: str
    span: Span
    tree: Tree

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        return tuple(leaves(self.tree))

    @property
    def digest(self) -> str:
        return hashing.of_json([self.kind, self.name, map_leaves(self.tree, lambda node: node.digest)])


@dataclass(frozen=True, eq=False)
class Statement:
    verb: str
    span: Span
    targets: tuple[Target, ...]
    cohort: tuple[str, ...]

    def __str__(self) -> str:
        parts = [", ".join(target.name for target in self.targets), " + ".join(self.cohort)]
        return f"{self.verb} {' on '.join(filter(None, parts))}"


@dataclass(frozen=True, eq=False)
class Stage:
    name: str
    span: Span
    when: Node | None
    statements: tuple[Statement, ...]

    @property
    def never_runs(self) -> bool:
        return self.when is not None and self.when.op == "const" and not self.when["value"]


@dataclass(eq=False)
class Plan:
    text: str
    tree: syntax.File
    library: Library
    graph: Graph = field(default_factory=Graph)
    declarations: list[syntax.Declaration] = field(default_factory=list)  # as amended
    title: str = ""
    data: Data | None = None
    params: dict[str, Any] = field(default_factory=dict)
    path_params: set[str] = field(default_factory=set)  # params that say where something lies
    cohorts: dict[str, Cohort] = field(default_factory=dict)  # each after its parents
    targets: dict[str, Target] = field(default_factory=dict)
    stages: list[Stage] = field(default_factory=list)
    successors: dict[str, tuple[str, ...]] = field(default_factory=dict)  # of each superseded check
    kernels: dict[str, Signature] = field(default_factory=dict)
    files: dict[str, Path] = field(default_factory=dict)
    tables: dict[Node, syntax.Clauses] = field(default_factory=dict)  # how each verdict node was written

    def of_kind(self, *kinds: str) -> list[Target]:
        return [target for target in self.targets.values() if target.kind in kinds]

    def statements(self, verb: str) -> Iterator[Statement]:
        return (statement for stage in self.stages for statement in stage.statements if statement.verb == verb)

    def with_successors(self, checks: Iterable[Target]) -> list[Target]:
        """The checks, then those that supersede them, and so on."""
        found = list(checks)
        for check in found:
            successors = (self.targets.get(name) for name in self.successors.get(check.name, ()))
            found.extend(successor for successor in successors if successor and successor not in found)
        return found

    def purposes(self, cohort: Iterable[str]) -> set[str | None]:
        return {self.cohorts[name].purpose for name in cohort}

    def source_of(self, span: Span) -> str:
        return " ".join(self.text[span.start : span.end].split())

    def meaning(self) -> dict[str, Any]:
        """Each thing that bears on the results, free of layout, comments, paths and the names of lets."""
        layout = self.graph.layout
        data = self.data and [self.data.source, self.data.options, list(layout.parents.items())]
        named = [target for statement in self.statements("freeze") for target in statement.targets]
        named += [target for target in self.targets.values() if target.kind not in ("let", "param")]
        return {
            "protocol": self.title,
            "data": [data, sorted([str(each), each.role, each.element] for each in layout.fields)],
            "order of stages": [stage.name for stage in self.stages],
            **{f"cohort {name}": cohort.recipe() for name, cohort in self.cohorts.items()},
            **{f"{target.kind} {target.name}": target.digest for target in named},
            **{f"supersede {name}": successors for name, successors in self.successors.items()},
            **{f"stage {s.name}": [s.when and s.when.digest, [*map(str, s.statements)]] for s in self.stages},
        }

    @cached_property
    def digest(self) -> str:
        return hashing.of_json(self.meaning())


def is_fit(node: Node) -> bool:
    return node.op == "call" and node["mode"] == "cohort" and not node["metric"]


def fitted_parts(nodes: Sequence[Node]) -> list[Node]:
    """What `freeze` stores: the outermost values of the whole study that were learnt from a cohort."""
    learnt: set[Node] = set()
    for node in upstream(nodes):
        if node.op in (*COLLECTORS, "given") or not learnt.isdisjoint(node.args):
            learnt.add(node)

    def is_part(node: Node) -> bool:
        return node in learnt and node.type.axis is None and node.op not in ("stack", "get", *COLLECTORS)

    return [node for node in upstream(nodes, lambda node: () if is_part(node) else node.args) if is_part(node)]
