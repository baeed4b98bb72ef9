"""Lowers `best` and `cheapest` to weights over arms."""

from collections.abc import Callable
from functools import partial

from caju_dsl.grammar import nodes as syntax

from ..diagnostics import Mistake, listed
from . import build
from .context import Context
from .graph import NUMERIC, Graph, Node
from .guards import same_cells
from .values import ArmAxis, Cohorts, DataAxis, Function, Policy, Value, as_node, describe

CallFunction = Callable[[Function, Cohorts], Value]
Cost = Callable[[str], Node | None]


def as_policy(value: Value) -> Policy:
    if not isinstance(value, Policy):
        fix = "write an arm, `if c then A else B`, or `best x on COHORT`"
        raise Mistake("type", f"expected an arm or policy, but this is {describe(value)}", fix)
    return value


def lower_choice(context: Context, choice: syntax.Choice, call: CallFunction, cost_of: Cost) -> Policy:
    graph = context.graph
    overs = [scope for scope in choice.scopes if scope.kind == "over"]
    places = [scope for scope in choice.scopes if scope.kind != "over"]
    if len(places) != 1 or len(overs) > 1 or (choice.across and places[0].kind != "per"):
        fix = "write `on COHORT`, `per AXIS` or `per AXIS across INNER else POLICY`"
        raise Mistake("axis", "a choice needs one place to be made in", fix)
    value = context.lower(choice.score, {})
    if places[0].kind == "on":
        cohorts = context.cohorts(places[0].names, {})
        average = partial(_mean_on, graph, cohorts)
        value = call(value, cohorts) if isinstance(value, Function) else value
    else:
        outer = context.axis(places[0].names[0], {}, DataAxis)
        inner = context.axis(choice.across[0], {}, DataAxis) if choice.across else outer
        if choice.across and (inner == outer or not graph.contains(outer, inner)):
            message = f"`{inner}` does not lie inside `{outer}`"
            raise Mistake("axis", message, f"name an axis inside `{outer}`", choice.across[0].span)
        average = partial(_mean_per, graph, inner)
    with context.at(choice.score.span):
        score = as_node(value)
        build.expect(score, NUMERIC, "a choice")
        axis = _chosen_axis(score, context.axis(overs[0].names[0], {}, ArmAxis) if overs else None)
        means = same_cells(graph, average(score), axis)
    cost = cost_of(axis)
    if choice.margin:
        if cost is None:
            raise Mistake("type", f"`cheapest` needs a `cost` for the arms of `{axis}`", "declare them as A(cost = 1)")
        tolerance, reference = context.node(choice.margin[0], {}), _policy_on(context, choice.margin[1], axis)
        floor = build.apply(graph, "-", average(build.under(graph, score, reference)), tolerance)
        means = build.apply(graph, "-", means, floor)
    operands = [means] if cost is None else [means, average(cost)]
    weights = graph.node("choose", operands, graph.join(operands), axis=axis, cheapest=bool(choice.margin))
    if not choice.across:
        return Policy(axis, weights)
    return Policy(axis, _across(graph, weights, outer, _policy_on(context, choice.across[1], axis)), pure=False)


def _mean_on(graph: Graph, cohorts: Cohorts, value: Node) -> Node:
    return build.on(graph, "mean", value, None, cohorts) if value.type.axis else value


def _mean_per(graph: Graph, axis: str, value: Node) -> Node:
    return build.per(graph, "mean", value, None, axis) if value.type.axis else value


def _chosen_axis(score: Node, named: str | None) -> str:
    arms = score.type.arms
    if named in arms or (named is None and len(arms) == 1 and not arms[0].startswith("by ")):
        return named or arms[0]
    if named is None and len(arms) > 1:
        raise Mistake("axis", f"this score varies along {listed(arms)}", f"say which to choose, as in `over {arms[0]}`")
    raise Mistake("axis", "this score is the same for every arm", "score something that depends on the arms")


def _policy_on(context: Context, expression: syntax.Expression, axis: str) -> Policy:
    with context.at(expression.span):
        policy = as_policy(context.lower(expression, {}))
        if policy.axis != axis:
            raise Mistake("axis", f"this chooses along `{policy.axis}`, not `{axis}`", f"name an arm of `{axis}`")
    return policy


def _across(graph: Graph, weights: Node, outer: str, alone: Policy) -> Node:
    """Each cell gets the mean of the choices made on its siblings, which averages over the choices."""
    do = partial(build.apply, graph)
    others = do("-", build.per(graph, "count", weights, None, outer), build.const(graph, 1))
    theirs = do("/", do("-", build.per(graph, "sum", weights, None, outer), weights), others)
    mixed = do("if", do(">", others, build.const(graph, 0)), theirs, alone.weights)
    return do("if", do("missing", weights), build.const(graph, None), mixed)
