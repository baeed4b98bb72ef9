"""Follows a value down to the rows that it reads, noting on which cohort each part is computed."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ..plan.graph import COLLECTORS, Node, upstream
from ..plan.model import Plan, is_fit
from .relations import Relations
from .sources import cohorts_of, reads_truth, sources

IN_SAMPLE = ("training", "selection")


class Use(NamedTuple):
    node: Node
    cohort: tuple[str, ...]  # whose rows are being computed; empty above the first `on`
    scored: bool  # its rows are compared with truth, or decide a contrast or a choice


def uses(roots: Iterable[Node], cohort: tuple[str, ...], stop: Callable[[Use], bool]) -> Iterator[Use]:
    """Every use upstream. What `stop` accepts is yielded, but not looked into."""
    queue = [Use(root, cohort, False) for root in roots]
    seen = set(queue)
    for use in queue:
        yield use
        if not stop(use):
            for below in _below(use):
                if below not in seen:
                    seen.add(below)
                    queue.append(below)


def _below(use: Use) -> Iterator[Use]:
    node, cohort, scored = use
    if is_fit(node):  # what a fit learns from is not a prediction
        for arg in node.args:
            collected = arg.op in COLLECTORS
            yield from (
                Use(each, arg["cohort"] if collected else cohort, False) for each in (arg.args if collected else [arg])
            )
        return
    if node.op in COLLECTORS:
        cohort, scored = node["cohort"], scored or reads_truth(node)
    scored = scored or node.op in ("contrast", "choose", "verdict")
    for arg in node.args:
        yield Use(arg, cohort, scored)
    if node.op == "gather" and not node.args[0].type.axis:  # a policy applied to a cohort's statistic serves it
        analysed = sources(node.args[:1], lambda each: each.op in ("policy", "oracle", "predict") or is_fit(each))
        yield from (Use(node.args[1], source["cohort"], scored) for source in analysed if source.op != "given")


def is_applied(use: Use) -> Node | None:
    """The prediction, policy or fit that this use applies to its cohort's rows, if it does."""
    node = use.node
    if node.op == "gather" and node.args[1].op not in ("policy", "oracle") and use.cohort:
        return node.args[1]
    return node if use.cohort and (node.op in ("predict", "policy", "given") or is_fit(node)) else None


def in_sample(plan: Plan, relations: Relations, node: Node, name: str) -> bool:
    """Whether the node was fitted or chosen with the truth of this training or selection cohort."""
    learnt_on = cohorts_of(filter(reads_truth, sources([node])))
    return plan.cohorts[name].purpose in IN_SAMPLE and relations.overlap([name], learnt_on)


def marks(plan: Plan, relations: Relations, nodes: Iterable[Node]) -> list[str]:
    """The cautions that a report prints beside a result."""
    nodes = list(nodes)
    applied = ((is_applied(use), use.cohort) for use in uses(nodes, (), lambda use: bool(is_applied(use))))
    found = {
        "not deployable": any(node.op == "oracle" for node in upstream(nodes)),
        "in-sample": any(
            node and in_sample(plan, relations, node, name) for node, cohort in applied for name in cohort
        ),
    }
    return [mark for mark, holds in found.items() if holds]
