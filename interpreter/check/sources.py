"""Traces a value back to the cohorts that it was learnt from, and a leak back to its field."""

from collections.abc import Callable, Iterable, Sequence

from ..plan.graph import COLLECTORS, Node, upstream
from ..plan.model import Plan, fitted_parts


def reads_truth(source: Node) -> bool:
    return source.op == "given" or any(arg.label.truth for arg in source.args)


def sources(nodes: Iterable[Node], stop: Callable[[Node], bool] = lambda _: False) -> list[Node]:
    """The nodes upstream that stand for a cohort's rows, or for something fitted on them elsewhere."""
    reached = upstream(nodes, lambda node: () if stop(node) else node.args)
    return [node for node in reached if node.op in (*COLLECTORS, "given") and not stop(node)]


def cohorts_of(nodes: Iterable[Node]) -> set[str]:
    return {name for node in nodes for name in node["cohort"]}


def fixed_by(verb: str, nodes: Sequence[Node]) -> Sequence[Node]:
    """The nodes that are constants once a `freeze` or `decide` has run."""
    return fitted_parts(nodes) if verb == "freeze" else nodes


def fixed_nodes(plan: Plan, *verbs: str) -> set[Node]:
    targets = ((verb, target) for verb in verbs for statement in plan.statements(verb) for target in statement.targets)
    return {node for verb, target in targets for node in fixed_by(verb, target.nodes)}


def path(plan: Plan, start: Node, wanted: Callable[[Node], bool], through: Callable[[Node], bool] = bool) -> str:
    """The shortest chain of names from `start` to a wanted node."""
    previous: dict[Node, Node | None] = {start: None}
    queue = [start]
    for node in queue:
        if wanted(node):
            break
        for arg in filter(through, node.args):
            if arg not in previous:
                previous[arg] = node
                queue.append(arg)
    steps: list[str] = []
    step: Node | None = node
    while step:
        steps += _names(plan, step)
        step = previous[step]
    steps = list(dict.fromkeys(reversed(steps)))
    return " -> ".join(steps if len(steps) <= 12 else [*steps[:6], "...", *steps[-5:]])


def field_path(plan: Plan, start: Node, role: str) -> str:
    return path(plan, start, lambda node: node.op == "field", lambda node: getattr(node.label, role))


def truth_path(plan: Plan, start: Node, source: Node) -> str:
    """From `start` through a cohort's rows to the truth field that they read."""
    field = next((field_path(plan, arg, "truth") for arg in source.args if arg.label.truth), "given")
    return " -> ".join(filter(None, [path(plan, start, lambda node: node is source), field]))


def _names(plan: Plan, node: Node) -> list[str]:
    if node.op == "field":
        return [f"{node.type.axis}.{node['name']}"]
    kernel = [f"{node['kernel']}(...)"] if node.op == "call" else []
    return [*kernel, *filter(None, [plan.graph.names.get(node)])]
