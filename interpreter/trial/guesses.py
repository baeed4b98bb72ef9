"""What a truth field may hold, judged from how the protocol uses it and never from the data."""

from collections.abc import Callable, Iterator
from typing import Any

from ..plan.graph import Node, upstream
from ..plan.model import Plan
from ..plan.operations import COMPARISONS

MOST_LABELS = 12
TEXTS = ("made-up A", "made-up B")
CARRIERS = ("stack", "pick", "gather", "rows", "after", "get")  # they hand on their first arguments' values
Values = Callable[[Node], list[Any]]  # of a prediction or an input, as far as they are known


def labels_for(field: Node, plan: Plan, values_of: Values) -> list[Any]:
    """The labels to deal out. Without any, the field is a measurement and any fraction will do."""
    is_text, uses = field.type.element == "text", list(_uses(field, plan))
    constants: list[Any] = []
    observed: list[Any] = []
    for user, others in uses:
        name = user.attrs.get("name") if user.op == "map" else None
        if name in ("==", "!=") or (is_text and user.op == "call" and user["metric"]):
            for source in upstream(others, _carried):
                if source.op == "const":
                    constants.append(source["value"])
                elif source.op == "predict" or (source.op == "field" and not source.label.truth):
                    observed += values_of(source)
        elif name in COMPARISONS and not is_text:
            bounds = (each["value"] for each in upstream(others, _carried) if each.op == "const")
            constants += [bound + step for bound in bounds if isinstance(bound, int | float) for step in (-1, 0, 1)]
    labels = [each for each in dict.fromkeys(constants + observed) if _fits(each, is_text)][:MOST_LABELS]
    if len(labels) > 1:
        return labels
    if is_text:
        return [*labels, *TEXTS][:2]
    if not labels and not any(user.op == "call" or user.attrs.get("name") in ("==", "!=") for user, _ in uses):
        return []
    positive = any(user.op == "map" and user["name"] in ("/", "log") for user, _ in uses)
    return list(dict.fromkeys([*labels, 1, 2 if positive else 0]))[:2]


def _fits(value: Any, is_text: bool) -> bool:
    return isinstance(value, str) and bool(value.strip()) if is_text else isinstance(value, int | float)


def _carried(node: Node) -> tuple[Node, ...]:
    if node.op == "map" and node["name"] == "if":
        return node.args[1:]
    return node.args if node.op == "stack" else node.args[:1] if node.op in CARRIERS else ()


def _uses(field: Node, plan: Plan) -> Iterator[tuple[Node, list[Node]]]:
    """Each node that takes the field's values as they are, with its other arguments."""
    carriers = {field}
    for node in plan.graph.nodes.values():
        if not carriers.isdisjoint(_carried(node)):
            carriers.add(node)
        elif not carriers.isdisjoint(node.args):
            yield node, [arg for arg in node.args if arg not in carriers]
