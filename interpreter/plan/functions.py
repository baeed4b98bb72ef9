"""Lowers the functions that the language itself provides."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import count
from typing import Any

from caju_dsl.grammar import nodes as syntax

from ..diagnostics import Mistake
from . import build
from .arguments import bind
from .context import Context, Locals
from .graph import Graph, Node, Type, upstream
from .reducers import REDUCERS, lower_reducer
from .values import Cohorts, Value, as_node, describe, literal, map_leaves, whole_number

MAX_LIST = 1000
Lowerer = Callable[[Context, str, syntax.Call, Locals], Value]


def elementwise(graph: Graph, name: str, operands: Sequence[Value], **attrs: Any) -> Value:
    """An operation on single values, or item by item on lists."""
    lengths = {len(operand) for operand in operands if isinstance(operand, list)}
    if not lengths:
        return build.apply(graph, name, *map(as_node, operands), **attrs)
    if len(lengths) > 1:
        raise Mistake("type", f"lists of {min(lengths)} and {max(lengths)} items are combined", "make them one length")
    graph.spend()
    return [
        elementwise(graph, name, [each[index] if isinstance(each, list) else each for each in operands], **attrs)
        for index in range(lengths.pop())
    ]


def _values(
    context: Context, name: str, call: syntax.Call, scope: Locals, *required: str, optional: Sequence[str] = ()
) -> dict[str, Value]:
    return {key: context.lower(value, scope) for key, value in bind(name, call.arguments, required, optional).items()}


def _unary(context: Context, name: str, call: syntax.Call, scope: Locals) -> Value:
    return elementwise(context.graph, name, [_values(context, name, call, scope, "x")["x"]])


def _default(context: Context, name: str, call: syntax.Call, scope: Locals) -> Value:
    given = _values(context, name, call, scope, "x", "value")
    return elementwise(context.graph, name, [given["x"], given["value"]])


def _clip(context: Context, name: str, call: syntax.Call, scope: Locals) -> Value:
    given = _values(context, name, call, scope, "x", optional=("low", "high"))
    value = given["x"]
    for bound, operation in (("low", "max"), ("high", "min")):
        if bound in given:
            value = elementwise(context.graph, operation, [value, given[bound]])
    return value


def _extreme(context: Context, name: str, call: syntax.Call, scope: Locals) -> Value:
    if len(call.arguments) < 2:
        return lower_reducer(context, name, call, scope)
    operands = _values(context, name, call, scope, *map(str, range(len(call.arguments))))
    attrs = {"oracle": True} if context.in_oracle else {}
    return reduce(lambda a, b: elementwise(context.graph, name, [a, b], **attrs), operands.values())


def _logspace(context: Context, name: str, call: syntax.Call, scope: Locals) -> Value:
    given = _values(context, name, call, scope, "low", "high", "n")
    low, high = literal(given["low"], "`low`"), literal(given["high"], "`high`")
    size = whole_number(given["n"], "`n`", 2, MAX_LIST)
    if not all(isinstance(end, int | float) and 1e-100 < end < 1e100 for end in (low, high)):
        raise Mistake("type", "`logspace` runs between two positive numbers", "write logspace(1e-8, 1e-3, 51)")
    # Twelve digits, so that the plan's hash does not depend on the maths library.
    return [build.const(context.graph, float(f"{low * (high / low) ** (i / (size - 1)):.12g}")) for i in range(size)]


def _concat(context: Context, name: str, call: syntax.Call, scope: Locals) -> Value:
    parts = _values(context, name, call, scope, *map(str, range(len(call.arguments)))).values()
    items = [item for part in parts for item in (part if isinstance(part, list) else [part])]
    context.graph.spend(len(items))
    return items


def _outside(context: Context, path: Value, *inside: str) -> str | None:
    """Note a path for the lock and give its key; None for `none`."""
    if literal(path, "a path") is None:
        return None
    key, location = context.path(path)
    context.plan.files["/".join([key, *inside])] = location.joinpath(*inside)
    return "/".join([key, *inside])


def _file(context: Context, name: str, call: syntax.Call, scope: Locals) -> Value:
    def file(path: Value) -> Node:
        key = _outside(context, path)
        return (
            context.graph.node("file", (), Type(element="File"), file=key) if key else build.const(context.graph, None)
        )

    files: Value = map_leaves(_values(context, name, call, scope, "path")["path"], file, context.graph)
    return files


def _given(context: Context, name: str, call: syntax.Call, scope: Locals) -> Value:
    given = _values(context, name, call, scope, "value", "fitted_on")
    cohorts = given["fitted_on"]
    if not isinstance(cohorts, Cohorts):
        raise Mistake("type", f"`fitted_on` must be a cohort, but is {describe(cohorts)}", "name a cohort")

    def mark(leaf: Value) -> Node:
        node = as_node(leaf)
        if node.type.axis:
            raise Mistake("axis", "a given value cannot vary by row", "give a table or a model made elsewhere")
        return context.graph.node("given", [node], node.type, cohort=cohorts.names)

    marked: Value = map_leaves(given["value"], mark, context.graph)
    return marked


def _rerun(context: Context, name: str, call: syntax.Call, scope: Locals) -> Value:
    """Copy the computation with every kernel call salted, so that interning cannot merge it with the first."""
    given = _values(context, name, call, scope, "x", "k")
    salt, graph = whole_number(given["k"], "`k`", 0), context.graph

    def again(leaf: Value) -> Node:
        root = as_node(leaf)
        copies: dict[Node, Node] = {}
        # A value per row is redone from the same fitted models; a fitted model is fitted again.
        for node in upstream([root], lambda node: node.args if node.type.axis or not root.type.axis else ()):
            args = [copies.get(arg, arg) for arg in node.args]
            if node.op == "predict":
                copies[node] = args[0]
            elif node.type.axis or not root.type.axis:
                salts = {"salt": [*node.attrs.get("salt", ()), salt]} if node.op == "call" else {}
                copies[node] = graph.node(node.op, args, node.type, node.label, **{**node.attrs, **salts})
        return copies[root]

    copy: Value = map_leaves(given["x"], again, graph)
    return copy


def _recall(context: Context, name: str, call: syntax.Call, scope: Locals) -> Value:
    given = _values(context, name, call, scope, "prediction", "run")
    key = _outside(context, given["run"], "ledger.jsonl")

    def recall(leaf: Value) -> Node:
        node = as_node(leaf)
        if node.op != "predict":
            raise Mistake("type", "only a prediction can be recalled", "name a `predict` that the other run sealed")
        attrs = {"name": node["name"], "part": node["part"], "file": key}
        return context.graph.node("recall", (), node.type, node.label, **attrs)

    recalled: Value = map_leaves(given["prediction"], recall, context.graph)
    return recalled


def mark_prediction(context: Context, name: str, value: Value) -> Value:
    """Wrap each part of a prediction in the node that a seal stands in for."""
    graph, parts = context.graph, count()
    mark = partial(graph.node, name=name, revision=context.amended.revisions.get(name, 0))

    def marked(leaf: Value) -> Node:
        node = as_node(leaf)
        return mark("predict", [node], node.type._replace(axis=node.type.axis or graph.unit), part=next(parts))

    prediction: Value = map_leaves(value, marked, graph)
    return prediction


FUNCTIONS: dict[str, Lowerer] = {
    **dict.fromkeys(REDUCERS, lower_reducer),
    **dict.fromkeys(("abs", "sqrt", "exp", "log", "floor", "ceil", "round", "missing"), _unary),
    "min": _extreme,
    "max": _extreme,
    "default": _default,
    "clip": _clip,
    "logspace": _logspace,
    "concat": _concat,
    "file": _file,
    "given": _given,
    "rerun": _rerun,
    "recall": _recall,
}
