"""Adds the run-time proof that the arms compared in a contrast or a choice lack the same cells."""

from collections.abc import Sequence

from . import build
from .graph import COLLECTORS, Graph, Node
from .values import Cohorts

_BOUNDARIES = ("predict", "policy", "oracle", "choose", "same", "contrast", "groups")


def _scored(graph: Graph, value: Node) -> list[tuple[Node, tuple[str, ...] | None]]:
    """The nodes that a score is made from, each with the cohort that it is taken on."""
    found: list[tuple[Node, tuple[str, ...] | None]] = [(value, None)]
    seen = set(found)
    for node, cohort in found:
        graph.spend()
        if node.op in _BOUNDARIES or (node.op == "call" and not node["metric"]):
            continue
        inner = node["cohort"] if node.op in COLLECTORS else cohort
        for arg in node.args[:1] if node.op in ("after", "gather") else node.args:
            if (arg, inner) not in seen:
                seen.add((arg, inner))
                found.append((arg, inner))
    return found


def same_cells(graph: Graph, value: Node, choice_axis: str | None = None) -> Node:
    """A choice compares every arm of its axis; a contrast, the arms that it picks."""
    scored = _scored(graph, value)
    compared: dict[str, list[Node]] = {choice_axis: []} if choice_axis else {}
    for node, _ in () if choice_axis else scored:
        if node.op in ("pick", "gather") and node["axis"] in graph.arms:
            weights = node.args[1] if node.op == "gather" else build.arm(graph, node["axis"], node["index"]).weights
            compared.setdefault(node["axis"], []).append(weights)
    guards: dict[Node, None] = {}
    for node, cohort in scored:
        operands = {"reduce": node.args, "pick": node.args, "fold": node.args, "gather": node.args[:1]}.get(node.op)
        if operands and operands[0].type.axis and not any(operand.label.resampled for operand in operands):
            for axis in sorted(set(compared) & set(operands[0].type.arms)):
                guards[_guard(graph, operands, axis, compared[axis], cohort)] = None
    return graph.node("after", [value, *guards], value.type, value.label) if guards else value


def _guard(
    graph: Graph, operands: Sequence[Node], axis: str, weights: Sequence[Node], cohort: tuple[str, ...] | None
) -> Node:
    # A policy that varies by row may take any arm.
    fixed = [] if any(each.type.axis for each in weights) else list(dict.fromkeys(weights))
    kind = graph.join(operands, "flag")._replace(axis=graph.unit, arms=(), pixels=False)
    guard = graph.node("same", [*operands, *fixed], kind, axis=axis, operands=len(operands))
    return build.rows(graph, guard, Cohorts(cohort)) if cohort else guard
