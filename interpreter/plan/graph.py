"""The plan's graph: nodes interned by content hash, each with a type and a leak label."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from caju_dsl.grammar import Span
from caju_dsl.kernels.sources.layout import Layout

from .. import hashing
from ..diagnostics import Mistake

MAX_STEPS = 100_000
MAX_ARM_COMBINATIONS = 100_000
# Nodes that turn the rows of a cohort into one value.
COLLECTORS = ("rows", "cells")
NUMERIC = ("number", "flag", "any")
TEXTUAL = ("text", "label", "any")


class Type(NamedTuple):
    axis: str | None = None  # one data axis, implying its ancestors; None for a value of the whole study
    arms: tuple[str, ...] = ()  # sorted
    element: str = "number"  # number, flag, text, label, any (known only at run time), or an opaque class
    pixels: bool = False

    @property
    def opaque(self) -> bool:
        return self.element not in NUMERIC + TEXTUAL


class Label(NamedTuple):
    truth: bool = False  # depends on its own row's truth
    future: bool = False  # depends on its own row's future
    resampled: bool = False  # recomputed on each bootstrap draw


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    op: str
    args: tuple[Node, ...]
    attrs: Mapping[str, Any]
    type: Type
    label: Label
    digest: str
    span: Span  # where it was first written; no part of the digest

    def __getitem__(self, attribute: str) -> Any:
        return self.attrs[attribute]

    def __repr__(self) -> str:
        return f"Node({self.op}, {dict(self.attrs)})"


class ExpansionError(Mistake):
    """The protocol expands past a limit; lowering stops at once."""


@dataclass
class Graph:
    layout: Layout = field(default_factory=lambda: Layout({}, ()))
    arms: dict[str, tuple[str, ...]] = field(default_factory=dict)  # each arm axis's arm names
    groupings: dict[str, Node] = field(default_factory=dict)  # arm axes whose names come from the data (`by`)
    nodes: dict[str, Node] = field(default_factory=dict)  # arguments come before their users
    names: dict[Node, str] = field(default_factory=dict)  # the declaration that first named a node
    span: Span = Span(0, 0)  # noqa: RUF009 - a tuple
    steps: int = 0

    def spend(self, steps: int = 1) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS:
            message = f"the protocol expands to more than {MAX_STEPS:,} steps"
            raise ExpansionError("type", message, "use fewer nested functions and lists, or move the work to a kernel")

    def node(self, op: str, args: Sequence[Node], kind: Type, label: Label | None = None, /, **attrs: Any) -> Node:
        self.spend(1 + len(args) // 4)
        digest = hashing.of_json([op, [arg.digest for arg in args], attrs, kind])
        if digest not in self.nodes:
            self._check_size(kind.arms)
            if label is None:
                label = Label(*map(any, zip(*(arg.label for arg in args), strict=True)))
            self.nodes[digest] = Node(op, tuple(args), attrs, kind, label, digest, self.span)
        return self.nodes[digest]

    @property
    def unit(self) -> str:
        return next(iter(self.layout.parents))

    def contains(self, outer: str | None, inner: str | None) -> bool:
        return outer is None or outer in lineage(self.layout, inner)

    def join(self, nodes: Iterable[Node], element: str = "number") -> Type:
        """The type that these values broadcast to."""
        axis, arms, pixels = None, set[str](), False
        for kind in (node.type for node in nodes):
            axis = self.deeper(axis, kind.axis)
            arms.update(kind.arms)
            pixels |= kind.pixels
        return Type(axis, tuple(sorted(arms)), element, pixels)

    def deeper(self, a: str | None, b: str | None) -> str | None:
        if self.contains(a, b):
            return b
        if self.contains(b, a):
            return a
        shared = next(axis for axis in lineage(self.layout, a) if self.contains(axis, b))
        message = f"a value per `{a}` is mixed with a value per `{b}`, and neither axis lies inside the other"
        raise Mistake("axis", message, f"reduce one of them first, as in mean(x per {shared})")

    def _check_size(self, arms: Sequence[str]) -> None:
        combinations = 1
        for axis in arms:
            combinations *= len(self.arms.get(axis, "?"))
        if combinations > MAX_ARM_COMBINATIONS:
            message = f"this value has more than {MAX_ARM_COMBINATIONS:,} combinations of arms"
            raise Mistake("axis", message, "reduce over an arm axis sooner")


def lineage(layout: Layout, axis: str | None) -> list[str]:
    """The axis, then its ancestors up to the unit."""
    axes = []
    while axis is not None:
        axes.append(axis)
        axis = layout.parents[axis]
    return axes


def upstream(roots: Iterable[Node], inputs: Callable[[Node], Iterable[Node]] = lambda node: node.args) -> list[Node]:
    """The roots and all that they need, each after its inputs."""
    order: dict[Node, None] = {}
    entered: set[Node] = set()
    pending = list(roots)[::-1]
    while pending:
        node = pending[-1]
        if node in entered:
            order[pending.pop()] = None
        else:
            entered.add(node)
            pending.extend([arg for arg in inputs(node) if arg not in entered][::-1])
    return list(order)


def resampled_part(estimate: Node) -> tuple[list[Node], list[Node]]:
    """The nodes to compute again on each draw, in order, and the fixed nodes that they read."""
    nodes = upstream([estimate], lambda node: draw_inputs(node) if node.label.resampled else ())
    return [node for node in nodes if node.label.resampled], [node for node in nodes if not node.label.resampled]


def draw_inputs(node: Node) -> tuple[Node, ...]:
    """Guards have run on the whole cohort, so a draw leaves them out."""
    return node.args[:1] if node.op == "after" else node.args
