"""Lowers a call of a kernel. Each argument becomes a template: its lists and records around indices of leaves."""

from dataclasses import dataclass
from typing import Any

from caju_dsl.grammar import nodes as syntax

from ..diagnostics import Mistake
from . import build
from .arguments import match_arguments
from .context import Context, Locals
from .contrasts import as_tree
from .graph import NUMERIC, TEXTUAL, Graph, Label, Node, Type
from .signatures import Kind, Parameter, Signature
from .values import ArmAxis, Cohorts, Tree, Value, describe, leaves, map_leaves


@dataclass
class _Argument:
    tree: Tree
    cohorts: Cohorts | None
    where: Node | None


def lower_call(context: Context, signature: Signature, call: syntax.Call, scope: Locals) -> Value:
    graph, parameters = context.graph, {parameter.name: parameter for parameter in signature.parameters}
    bound = match_arguments(
        signature.name,
        call.arguments,
        [name for name, parameter in parameters.items() if parameter.positional],
        None if signature.any_keyword else list(parameters),
        [name for name, parameter in parameters.items() if parameter.required],
    )
    arguments = {}
    # In the signature's order, so that the order of keywords does not change the plan.
    for name in [*(name for name in parameters if name in bound), *(name for name in bound if name not in parameters)]:
        with context.at(bound[name].span):
            arguments[name] = _lower_argument(context, bound[name], scope)
            if name in parameters and not bound[name].scopes:
                _check_kind(signature, parameters[name], arguments[name].tree)
    context.plan.kernels[signature.name] = signature
    node = _call(graph, signature, arguments)
    return _result(graph, node, signature.returns)


def _lower_argument(context: Context, argument: syntax.Argument, scope: Locals) -> _Argument:
    graph = context.graph
    tree = as_tree(graph, context.lower(argument.value, scope))
    on = [each for each in argument.scopes if each.kind == "on"]
    if argument.by or len(on) > 1 or any(each.kind == "per" for each in argument.scopes) or (argument.where and not on):
        fix = "write `x`, `x [where c] on COHORT` or `x over ARMS`; reduce first for anything else"
        raise Mistake("axis", "a kernel's argument cannot take this scope", fix)
    for each in reversed(argument.scopes):
        if each.kind == "over":
            tree = _by_arm(graph, tree, context.axis(each.names[0], scope, ArmAxis))
    where = context.optional(argument.where, scope)
    if where:
        build.expect(where, ("flag",), "`where`")
    return _Argument(tree, context.cohorts(on[0].names, scope) if on else None, where)


def _by_arm(graph: Graph, tree: Tree, axis: str) -> Tree:
    if not any(axis in leaf.type.arms for leaf in leaves(tree)):
        raise Mistake("axis", f"this value does not vary along `{axis}`", f"drop `over {axis}`")

    def picked(index: int) -> Any:
        return map_leaves(tree, lambda leaf: build.pick(graph, leaf, axis, index), graph)

    return {name: picked(index) for index, name in enumerate(graph.arms[axis])}


def _check_kind(signature: Signature, parameter: Parameter, tree: Tree) -> None:
    wanted = parameter.kind.element
    if wanted == "any" or (isinstance(tree, Node) and tree.type.element == "any"):
        return
    family = {"number": NUMERIC, "flag": NUMERIC, "text": (*TEXTUAL, "File")}.get(wanted, (wanted,))
    if not isinstance(tree, Node) or tree.type.element not in family:
        noun = {"number": "a number", "flag": "true or false", "text": "text"}.get(wanted, f"a {wanted}")
        message = f"`{signature.name}` needs {noun} as `{parameter.name}`, but got {describe(tree)}"
        raise Mistake("type", message, "check the order and names of the arguments")


def _call(graph: Graph, signature: Signature, arguments: dict[str, _Argument]) -> Node:
    args: list[Node] = []

    def place(node: Node) -> int:
        args.append(node)
        return len(args) - 1

    filters = []
    templates = {name: map_leaves(each.tree, place) for name, each in arguments.items() if not each.cohorts}
    cohorts = list(dict.fromkeys(each.cohorts for each in arguments.values() if each.cohorts))
    if cohorts and (stray := next((node for node in args if node.type.axis), None)):
        message = f"`{signature.name}` gets a whole cohort and also a value per `{stray.type.axis}`"
        raise Mistake("axis", message, "add `on COHORT` to every argument that varies by row")
    for cohort in cohorts:
        group = {name: each for name, each in arguments.items() if each.cohorts == cohort}
        wheres = [each.where for each in group.values() if each.where]
        kind = graph.join([*wheres, *(leaf for each in group.values() for leaf in leaves(each.tree))])
        axis, start = kind.axis or graph.unit, len(args)
        if kind.pixels or any(leaf.type.opaque for each in group.values() for leaf in leaves(each.tree)):
            if wheres or cohort.resampled:
                raise Mistake("type", "images reach a kernel whole", "reduce them to one number a row first")
            templates |= {name: place(_cells(graph, each.tree, cohort, axis)) for name, each in group.items()}
            continue
        for name, each in group.items():
            templates[name] = map_leaves(each.tree, lambda leaf: place(build.rows(graph, leaf, cohort, axis)))  # noqa: B023
        # The arguments of one cohort lose the same rows: those that lack truth or, for a metric, anything.
        needed = [i for i in range(start, len(args)) if signature.metric or args[i].args[0].label.truth]
        columns = list(range(start, len(args)))
        kept = [place(build.rows(graph, where, cohort, axis)) for where in wheres]
        filters.append({"columns": columns, "needed": needed, "where": kept})
    mode = "cohort" if cohorts else "cell" if signature.cell else "rows"
    kind = graph.join(args)._replace(element=signature.returns.element, pixels=signature.returns.pixels)
    ordered = [[name, _ordered(templates[name])] for name in arguments]
    attrs = {"kernel": signature.name, "mode": mode, "metric": signature.metric, "filters": filters}
    return graph.node("call", args, kind, arguments=ordered, **attrs)


def _ordered(template: Any) -> Any:
    """Records as tagged lists of pairs, because a node's digest sorts keys and a kernel sees their order."""
    if isinstance(template, dict):
        return {"record": [[name, _ordered(item)] for name, item in template.items()]}
    return [_ordered(item) for item in template] if isinstance(template, list) else template


def _cells(graph: Graph, tree: Tree, cohort: Cohorts, axis: str) -> Node:
    parts = list(leaves(tree))
    indices = iter(range(len(parts)))
    template = _ordered(map_leaves(tree, lambda _: next(indices)))
    kind = Type(None, graph.join(parts).arms, "Cells")
    return graph.node("cells", parts, kind, Label(), cohort=cohort.names, axis=axis, template=template)


def _result(graph: Graph, node: Node, kind: Kind) -> Value:
    if not kind.fields:
        return node
    return {
        name: _result(graph, build.field_of(graph, node, name, sub.element, sub.pixels, optional=sub.optional), sub)
        for name, sub in kind.fields
    }
