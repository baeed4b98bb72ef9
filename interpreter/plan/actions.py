"""Lowers arm axes and their attributes."""

from typing import Any

from caju_dsl.grammar import nodes as syntax

from ..diagnostics import Mistake, did_you_mean, listed
from . import build
from .context import Context
from .graph import Node
from .values import ArmAxis, Value, as_node, literal, map_leaves

MAX_ARMS = 1000


def lower_axis(context: Context, declaration: syntax.Actions) -> ArmAxis:
    names = [arm.name.text for arm in declaration.arms]
    if declaration.values:
        with context.at(declaration.values.span):
            values = literal(context.lower(declaration.values, {}), "a list of arms")
            if not isinstance(values, list) or not values:
                raise Mistake("type", "arms need a list of one or more values", "write [1, 2, 3]")
            names = [arm_name(value) for value in values]
            if len(set(names)) < len(names):
                raise Mistake("type", "this list holds a value twice", "each arm must differ")
    if len(names) > MAX_ARMS:
        raise Mistake("axis", f"an axis has at most {MAX_ARMS:,} arms", "use fewer")
    context.graph.arms[declaration.name.text] = tuple(names)
    return ArmAxis(declaration.name.text)


def arm_name(value: Any) -> str:
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def attributes(declaration: syntax.Actions) -> list[str]:
    named = (entry.name.text for arm in declaration.arms for entry in arm.attributes)
    return ["value"] if declaration.values else list(dict.fromkeys(named))


def attribute(context: Context, axis: str, name: str) -> Value:
    declaration = context.amended.by_name[axis]
    assert isinstance(declaration, syntax.Actions)
    if name == "name" and name not in attributes(declaration):
        return build.stack(context.graph, axis, [build.const(context.graph, arm) for arm in context.graph.arms[axis]])
    if name not in (known := attributes(declaration)):
        fix = did_you_mean(name, known, f"they have {listed([*known, 'name'])}")
        raise Mistake("unknown-name", f"the arms of `{axis}` have no attribute `{name}`", fix)
    return context.once((axis, name), f"{axis}.{name}", declaration.span, lambda: _stacked(context, declaration, name))


def _stacked(context: Context, declaration: syntax.Actions, name: str) -> Value:
    values: Any = context.lower(declaration.values, {}) if declaration.values else []
    for arm in declaration.arms:
        entries = [entry for entry in arm.attributes if entry.name.text == name]
        if len(entries) != 1:
            message = f"the arm `{arm.name.text}` " + (f"has `{name}` twice" if entries else f"lacks `{name}`")
            raise Mistake("type", message, "give every arm each attribute once", arm.span)
        values.append(context.lower(entries[0].value, {}))
    stacked = _zip(context, declaration.name.text, values)
    map_leaves(stacked, lambda node: context.graph.names.setdefault(node, f"{declaration.name.text}.{name}"))
    return stacked


def _zip(context: Context, axis: str, values: list[Any]) -> Value:
    """Stack item by item and field by field. Constant lists of different lengths go to kernels whole."""
    graph, first = context.graph, values[0]
    graph.spend(len(values))
    if all(isinstance(value, dict) and value.keys() == first.keys() for value in values):
        return {key: _zip(context, axis, [value[key] for value in values]) for key in first}
    if not all(isinstance(value, list) for value in values):
        return build.stack(graph, axis, [as_node(value) for value in values])
    if len(set(map(len, values))) == 1:
        return [_zip(context, axis, list(items)) for items in zip(*values, strict=True)]
    whole: list[Node] = [
        build.const(graph, literal(value, "a list whose length varies by arm"), "List") for value in values
    ]
    return build.stack(graph, axis, whole)
