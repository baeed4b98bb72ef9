"""Typed constructors of nodes. Each checks its operands and folds constants."""

from collections.abc import Sequence
from typing import Any

from ..diagnostics import Mistake, did_you_mean, listed
from . import operations
from .graph import NUMERIC, TEXTUAL, Graph, Label, Node, Type
from .values import Cohorts, Policy, describe

POOLED_BY_UNIT = {"sum": "sum", "count": "sum", "min": "min", "max": "max", "any": "any", "all": "all", "mean": "mean"}


def const(graph: Graph, value: Any, element: str | None = None) -> Node:
    elements = {bool: "flag", str: "text", type(None): "any"}
    return graph.node("const", (), Type(element=element or elements.get(type(value), "number")), value=value)


def expect(node: Node, elements: Sequence[str], what: str) -> None:
    if node.type.element not in (*elements, "any"):
        if "number" in elements:
            raise Mistake("type", f"{what} needs a number, but got {describe(node)}", "give it a number")
        message = f"{what} needs true or false, but got {describe(node)}"
        raise Mistake("type", message, "compare the value with something, as in x > 0")


def apply(graph: Graph, name: str, *operands: Node, **attrs: Any) -> Node:
    element = _element(name, operands)
    if all(operand.op == "const" for operand in operands):
        values, valid = operations.apply(name, [operations.scalar(operand["value"]) for operand in operands])
        return const(graph, values.item() if valid is None or valid else None, element)
    return graph.node("map", operands, graph.join(operands, element), name=name, **attrs)


def _element(name: str, operands: Sequence[Node]) -> str:
    if name in operations.ARITHMETIC or name in operations.LOGIC:
        for operand in operands:
            expect(operand, ("flag",) if name in operations.LOGIC else NUMERIC, f"`{name.replace('negate', '-')}`")
        return "flag" if name in operations.LOGIC else "number"
    if name == "missing":
        return "flag"
    if name in operations.COMPARISONS:
        _check_comparison(*operands)
        return "flag"
    if name == "if":
        expect(operands[0], ("flag",), "`if`")
    return common_element(operands[-2:], "the two branches")


def _check_comparison(a: Node, b: Node) -> None:
    if not any(a.type.element in family and b.type.element in family for family in (NUMERIC, TEXTUAL)):
        raise Mistake("type", f"{describe(a)} is compared with {describe(b)}", "compare like with like")
    for one, other in ((a, b), (b, a)):
        if other.op == "const" and other["value"] is None and one.op != "const":
            raise Mistake("type", "a comparison with `none` is always unknown", "write missing(x)")
        if one.op == "verdict" and other.op == "const" and other["value"] not in one["labels"]:
            fix = did_you_mean(str(other["value"]), one["labels"], f"its labels are {listed(one['labels'])}")
            raise Mistake("type", f"this verdict is never {other['value']}", fix)


def common_element(nodes: Sequence[Node], what: str) -> str:
    elements = {node.type.element for node in nodes if node.op != "const" or node["value"] is not None} or {"any"}
    if len(elements) == 1 or "any" in elements:
        return min(elements, key=lambda element: element != "any")
    if elements in ({"number", "flag"}, {"text", "label"}):
        return max(elements)
    kinds = " and ".join(sorted({describe(node) for node in nodes}))
    raise Mistake("type", f"{what} are of different kinds: {kinds}", "make them of one kind")


def _without(kind: Type, axis: str) -> Type:
    return kind._replace(arms=tuple(name for name in kind.arms if name != axis))


def _along(kind: Type, axis: str) -> Type:
    return kind._replace(arms=tuple(sorted({*kind.arms, axis})))


def stack(graph: Graph, axis: str, values: Sequence[Node]) -> Node:
    """One value an arm."""
    values = [pick(graph, value, axis, index) for index, value in enumerate(values)]
    constants = all(value.op == "const" for value in values)
    mixed = constants and len({type(value["value"]) for value in values} & {str, int, float}) > 1
    element = "any" if mixed and any(isinstance(value["value"], str) for value in values) else None
    kind = graph.join(values, element or common_element(values, "the arms' values"))
    return graph.node("stack", values, _along(kind, axis), axis=axis, arms=graph.arms[axis])


def arm(graph: Graph, axis: str, index: int) -> Policy:
    return Policy(axis, graph.node("arm", (), Type(arms=(axis,)), axis=axis, index=index, arms=graph.arms[axis]))


def pick(graph: Graph, value: Node, axis: str, index: int) -> Node:
    if axis not in value.type.arms:
        return value
    if value.op == "stack" and value["axis"] == axis:
        own = value.args[index]
        # An arm keeps its own label: what another arm reads is not read for it.
        if own.op == "const" or (own.label != value.label and not own.label.truth):
            return own
    return graph.node("pick", [value], _without(value.type, axis), axis=axis, index=index)


def under(graph: Graph, value: Node, policy: Policy) -> Node:
    """The expectation of a value under a policy."""
    if policy.axis not in value.type.arms:
        message = f"this value does not vary along `{policy.axis}`, so there is no arm to pick"
        raise Mistake("axis", message, "drop the [...], or pick from a value that depends on the arms")
    if policy.arm is not None:
        return pick(graph, value, policy.axis, policy.arm)
    if not policy.pure:
        expect(value, NUMERIC, "a policy that mixes arms")
    kind = graph.join([value, policy.weights], value.type.element if policy.pure else "number")
    return graph.node(
        "gather", [value, policy.weights], _without(kind, policy.axis), axis=policy.axis, pure=policy.pure
    )


def chosen(graph: Graph, policy: Policy) -> Node:
    """The name of a policy's arm; missing where it mixes arms."""
    names = graph.arms[policy.axis]
    if policy.arm is not None:
        return const(graph, names[policy.arm])
    kind = _without(policy.weights.type, policy.axis)._replace(element="text")
    return graph.node("chosen", [policy.weights], kind, axis=policy.axis, arms=names)


def _reduced_element(name: str, value: Node, where: Node | None) -> str:
    if where:
        expect(where, ("flag",), "`where`")
    if name != "count":
        expect(value, ("flag",) if name in ("any", "all") else NUMERIC, f"`{name}`")
    return "flag" if name in ("any", "all") else "number"


def per(graph: Graph, name: str, value: Node, where: Node | None, axis: str, **attrs: Any) -> Node:
    """Reduce everything inside `axis`."""
    operands = [value, where] if where else [value]
    kind = graph.join(operands, _reduced_element(name, value, where))
    if kind.axis is not None and not graph.contains(axis, kind.axis):
        message = f"this value is per `{kind.axis}`, which does not lie inside `{axis}`"
        raise Mistake("axis", message, f"reduce per `{kind.axis}` or per an axis that holds it")
    return graph.node("reduce", operands, kind._replace(axis=axis, pixels=False), name=name, **attrs)


def over(graph: Graph, name: str, value: Node, where: Node | None, axis: str, **attrs: Any) -> Node:
    operands = [value, where] if where else [value]
    kind = graph.join(operands, _reduced_element(name, value, where))
    if axis not in kind.arms:
        raise Mistake("axis", f"this value does not vary along `{axis}`", f"drop `over {axis}`")
    return graph.node("fold", operands, _without(kind, axis), name=name, axis=axis, **attrs)


def rows(graph: Graph, value: Node, cohorts: Cohorts, axis: str | None = None) -> Node:
    """Every cell of a cohort along an axis, as one value."""
    label = Label(resampled=cohorts.resampled or value.label.resampled)
    if value.label.resampled and not cohorts.resampled:
        message = "a resampled cohort's statistic is used inside a reduction over another cohort"
        raise Mistake("type", message, "take it outside that reduction")
    axis = axis or value.type.axis or graph.unit
    kind = value.type._replace(axis=None)
    return graph.node("rows", [value], kind, label, cohort=cohorts.names, axis=axis, resampled=cohorts.resampled)


def on(graph: Graph, name: str, value: Node, where: Node | None, cohorts: Cohorts, **attrs: Any) -> Node:
    """Reduce a cohort to one number an arm, through one partial result a unit where the reducer allows it."""
    element = _reduced_element(name, value, where)
    if name in POOLED_BY_UNIT:
        value, name = per(graph, name, value, where, graph.unit), POOLED_BY_UNIT[name]
    elif where:
        value = apply(graph, "if", where, value, const(graph, None))
    collected = rows(graph, value, cohorts)
    return graph.node("total", [collected], Type(None, collected.type.arms, element), name=name, **attrs)


def field_of(
    graph: Graph, record: Node, name: str | int, element: str = "any", pixels: bool = False, **attrs: Any
) -> Node:
    return graph.node("get", [record], record.type._replace(element=element, pixels=pixels), name=name, **attrs)
