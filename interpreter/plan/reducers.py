"""Lowers mean, sum and the other reducers."""

from typing import Any

from caju_dsl.grammar import nodes as syntax

from ..diagnostics import Mistake
from . import build
from .arguments import match_arguments
from .context import Context, Locals
from .graph import Graph, Node, Type
from .values import ArmAxis, Cohorts, DataAxis, Value, as_node, literal, map_leaves

REDUCERS = ("mean", "pooled_mean", "sum", "count", "min", "max", "median", "quantile", "any", "all")


def lower_reducer(context: Context, name: str, call: syntax.Call, scope: Locals) -> Value:
    parameters = ["x", "q"] if name == "quantile" else ["x"]
    bound = match_arguments(name, call.arguments, parameters, parameters, parameters)
    argument, graph = bound["x"], context.graph
    if len(argument.scopes) != 1:
        message = f"`{name}` needs one scope" + (", and has several" if argument.scopes else "")
        raise Mistake("axis", message, "add `per AXIS`, `on COHORT` or `over ARMS`; nest reducers for several")
    (target,) = argument.scopes
    value, where = context.lower(argument.value, scope), context.optional(argument.where, scope)
    if argument.by and target.kind != "on":
        raise Mistake("axis", "`by` groups the rows of a cohort", "use it with `on COHORT`", argument.by.span)
    within: Any
    if target.kind == "on":
        within = context.cohorts(target.names, scope)
        if argument.by:
            member = _member(graph, context.node(argument.by, scope), within)
            where = build.apply(graph, "and", where, member) if where else member
    elif target.kind == "per":
        within = context.axis(target.names[0], scope, DataAxis)
    else:
        within = context.axis(target.names[0], scope, ArmAxis)

    def reduced(node: Node, reducer: str = name, **attrs: Any) -> Node:
        if reducer == "pooled_mean":
            return build.apply(graph, "/", reduced(node, "sum"), reduced(node, "count"))
        if reducer == "quantile" and not attrs:
            levels: Node = map_leaves(_levels(context, bound["q"].value, scope), lambda q: reduced(node, q=q), graph)
            return levels
        if context.in_oracle and reducer in ("min", "max"):
            attrs["oracle"] = True
        construct: Any = {"on": build.on, "per": build.per, "over": build.over}[target.kind]
        result: Node = construct(graph, reducer, node, where, within, **attrs)
        return result

    lowered: Value = map_leaves(value, lambda leaf: reduced(as_node(leaf)), graph)
    return lowered


def _levels(context: Context, expression: syntax.Expression, scope: Locals) -> Any:
    with context.at(expression.span):
        levels = literal(context.lower(expression, scope), "`q`")
        if not all(isinstance(q, int | float) and 0 <= q <= 1 for q in (levels if type(levels) is list else [levels])):
            raise Mistake("type", "`q` must lie between 0 and 1", "write 0.9 for the 90th percentile")
    return levels


def _member(graph: Graph, key: Node, cohorts: Cohorts) -> Node:
    """Whether a row is in each group, along a new arm axis whose arms are the key's values in the cohort."""
    if key.type.arms or key.type.pixels or key.type.opaque or key.type.axis is None:
        raise Mistake("axis", "`by` needs one number or text a row, the same for every arm", "pick an arm, or a field")
    groups = graph.node("groups", [build.rows(graph, key, Cohorts(cohorts.names))], Type(element="Groups"))
    axis = f"by {groups.digest[:12]}"
    graph.groupings[axis] = groups
    return graph.node("member", [key, groups], Type(key.type.axis, (axis,), "flag"))
