"""Finds the comparisons in a condition as they were written, before `!=` and `in` became `not` and `or`."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..plan.graph import Node, upstream
from ..plan.model import Plan
from ..plan.operations import COMPARISONS, LOGIC

MAX_REASONS = 60
MIRRORED = str.maketrans("<>", "><")


class Comparison(NamedTuple):
    node: Node
    sign: str
    sides: Sequence[Node]  # the measured value, then its threshold, or each option of an `in`

    def text(self, plan: Plan) -> str:
        """A node keeps the span where it was first written, which for `x == A` may be that of `x not in [A, B]`."""
        source = plan.source_of(self.node.span)
        if self.sign not in ("==", "in") or not re.search(r"!=|\bin\b", source):
            return source
        left, *right = (written(plan, side) for side in self.sides)
        return f"{left} == {right[0]}" if self.sign == "==" else f"{left} in [{', '.join(right)}]"


def name_of(plan: Plan, node: Node) -> str:
    """The declaration that is just this node, and not a list or record that holds it; else nothing."""
    name = plan.graph.names.get(node, "")
    return name if name and plan.targets[name].tree is node else ""


def is_join(node: Node) -> bool:
    return _is(node, *LOGIC) or (node.op == "fold" and node["name"] in ("any", "all"))


def comparison(node: Node, was_computed: Callable[[Node], bool]) -> Comparison | None:
    if not was_computed(node):
        return None
    if _is(node, "not") and not _is(node.args[0], "not") and (inner := comparison(node.args[0], was_computed)):
        return Comparison(node, f"not {inner.sign}".replace("not ==", "!="), inner.sides)
    if _is(node, *COMPARISONS):
        if node.args[0].op == "const":
            return Comparison(node, node["name"].translate(MIRRORED), node.args[::-1])
        return Comparison(node, node["name"], node.args)
    if not _is(node, "or"):
        return None
    parts = upstream([node], lambda each: each.args if _is(each, "or") else ())
    options = [part for part in parts if not _is(part, "or")]
    is_listing = len(options) > 1 and all(_is(each, "==") and each.args[0] is options[0].args[0] for each in options)
    if is_listing and all(map(was_computed, parts)):
        return Comparison(node, "in", [options[0].args[0], *(each.args[1] for each in options)])
    return None


def _is(node: Node, *names: str) -> bool:
    return node.op == "map" and node["name"] in names


def written(plan: Plan, node: Node) -> str:
    if node.op == "const":
        return str(node["value"])
    if node.op == "get" and not name_of(plan, node):  # its span is only the field's name
        return f"{written(plan, node.args[0])}.{node['name']}"
    node = node.args[0] if node.op == "chosen" else node
    return name_of(plan, node) or plan.source_of(node.span)
