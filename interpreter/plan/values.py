"""What an expression can stand for while it is lowered. Lists and records are Python lists and dicts of values."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from caju_dsl.grammar import nodes as syntax

from ..diagnostics import Mistake
from .graph import Graph, Node


@dataclass(frozen=True)
class Policy:
    axis: str
    weights: Node
    pure: bool = True  # each row gets one arm, never a mixture

    @property
    def arm(self) -> int | None:
        return self.weights["index"] if self.weights.op == "arm" else None


@dataclass(frozen=True)
class ArmAxis:
    name: str


@dataclass(frozen=True)
class DataAxis:
    name: str


@dataclass(frozen=True)
class Cohorts:
    names: tuple[str, ...]  # sorted; their union
    resampled: bool = False


@dataclass(frozen=True, eq=False)
class Function:
    definition: syntax.Definition


@dataclass(frozen=True)
class Module:
    name: str


@dataclass(frozen=True)
class Contrast:
    node: Node


Tree: TypeAlias = "Node | list[Tree] | dict[str, Tree]"
Value: TypeAlias = (
    "Node | list[Any] | dict[str, Any] | Policy | ArmAxis | DataAxis | Cohorts | Function | Module | Contrast"
)

_NOUNS = {
    list: "a list",
    dict: "a record",
    Policy: "an arm or policy",
    ArmAxis: "an arm axis",
    DataAxis: "a data axis",
    Cohorts: "a cohort",
    Function: "a function",
    Module: "a module of kernels",
    Contrast: "a contrast",
}
_ELEMENTS = {"number": "a number", "flag": "true or false", "text": "text", "label": "a verdict", "any": "a value"}


def describe(value: Value) -> str:
    if isinstance(value, Node):
        return "an image" if value.type.pixels else _ELEMENTS.get(value.type.element, f"a {value.type.element}")
    return _NOUNS[type(value)]


def as_node(value: Value) -> Node:
    if isinstance(value, Node):
        return value
    fixes = {
        Contrast: "take one of its fields, such as .mean or .low",
        Policy: "apply it to a value, as in x[P]",
        ArmAxis: "take one of its attributes, such as .cost",
        DataAxis: "take one of its fields; a table's ids are one too, once declared, as in `input item.item: text`",
        Function: "call it",
        dict: "take one of its fields",
    }
    raise Mistake("type", f"expected one value, but this is {describe(value)}", fixes.get(type(value), "use a value"))


def leaves(tree: Tree) -> Iterator[Node]:
    if isinstance(tree, Node):
        yield tree
    else:
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from leaves(branch)


def map_leaves(tree: Any, change: Callable[[Any], Any], graph: Graph | None = None) -> Any:
    """The same lists and records around changed leaves. With a graph, the work counts towards its limit."""
    if graph:
        graph.spend()
    if isinstance(tree, list):
        return [map_leaves(item, change, graph) for item in tree]
    if isinstance(tree, dict):
        return {name: map_leaves(item, change, graph) for name, item in tree.items()}
    return change(tree)


def literal(value: Value, what: str) -> Any:
    """The Python value of a constant, or of a list of constants."""

    def constant(leaf: Value) -> Any:
        if not isinstance(leaf, Node) or leaf.op != "const":
            raise Mistake("type", f"{what} must be known when the plan is made", "use a constant or a `param`")
        return leaf["value"]

    return map_leaves(value, constant)


def whole_number(value: Value, what: str, low: int, high: int = 2**63) -> int:
    number = literal(value, what)
    if isinstance(number, bool) or not isinstance(number, int | float) or number % 1 or not low <= number <= high:
        bounds = f"from {low:,}" + (f" to {high:,}" if high < 2**63 else " up")
        raise Mistake("type", f"{what} must be a whole number {bounds}, but is {number!r:.40}", "change the value")
    return int(number)
