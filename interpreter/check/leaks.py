"""Refuses any use of a row's own truth or future where only its inputs may be used."""

from collections.abc import Iterator

from ..diagnostics import Diagnostic
from ..plan.graph import Node
from ..plan.model import Plan, Target
from .sources import field_path


def check_leaks(plan: Plan) -> Iterator[Diagnostic]:
    for target in plan.of_kind("predict", "policy"):
        noun = "the prediction" if target.kind == "predict" else "the policy"
        if leak := next((node for node in target.nodes if node.label.truth), None):
            message = f"{noun} `{target.name}` depends on the truth of its own rows: {field_path(plan, leak, 'truth')}"
            fix = "use inputs, or a fit on another cohort"
            fix += "; a choice made in hindsight is an `oracle`" if target.kind == "policy" else ""
            yield Diagnostic("truth-leak", target.span, message, fix)
        if target.kind == "policy":
            yield from _future(plan, target.nodes[0], f"{noun} `{target.name}`", target)
    for node in plan.graph.nodes.values():
        if node.op == "call" and node.label.truth and not node["metric"] and not _already_leaks(node):
            message = f"`{node['kernel']}` is given the truth of its own rows: {field_path(plan, node, 'truth')}"
            fix = "fit it with `x on COHORT` or, if it scores predictions, declare it @kernel(metric=True)"
            yield Diagnostic("truth-leak", node.span, message, fix)
        elif node.label.truth and _picks_an_arm(node) and not node.attrs.get("oracle"):
            message = f"`{node['name']}` over arms chooses by each row's truth: {field_path(plan, node, 'truth')}"
            yield Diagnostic("truth-leak", node.span, message, "declare `oracle O = best x per AXIS` and write x[O]")
        elif node.op == "gather" and node.args[1].op not in ("policy", "oracle"):
            if node.args[1].label.truth:
                message = f"this picks arms by each row's truth: {field_path(plan, node.args[1], 'truth')}"
                yield Diagnostic("truth-leak", node.span, message, "declare the choice as an `oracle`")
            yield from _future(plan, node.args[1], "this choice of arm", node)


def _future(plan: Plan, weights: Node, noun: str, place: Node | Target) -> Iterator[Diagnostic]:
    if weights.label.future:
        message = f"{noun} depends on its own row's future: {field_path(plan, weights, 'future')}"
        yield Diagnostic("future-leak", place.span, message, "choose from `input` fields only, or declare an `oracle`")


def _already_leaks(call: Node) -> bool:
    return any(arg.op == "call" and arg.label.truth and not arg["metric"] for arg in call.args)


def _picks_an_arm(node: Node) -> bool:
    if node.op == "fold":
        return bool(node["name"] in ("min", "max") or node.attrs.get("q") in (0, 1))
    if node.op != "map" or node["name"] not in ("min", "max"):
        return False
    return all(arg.op in ("pick", "gather") and arg.label.truth for arg in node.args)
