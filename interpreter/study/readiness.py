"""Lets each built-in kernel refuse its constant arguments before anything is locked."""

from collections.abc import Iterator
from itertools import product
from typing import Any

from caju_dsl.kernels.errors import InputError

from ..errors import CajuError
from ..plan.graph import Node, upstream
from ..plan.model import Plan
from ..run.arguments import fill, indices
from ..run.code import readiness_check
from .paths import Study

KNOWN = ("const", "file")


def planned_calls(plan: Plan) -> list[Node]:
    """The kernel calls that a run can reach."""
    statements = (each for stage in plan.stages if not stage.never_runs for each in stage.statements)
    targets = [target for statement in statements for target in plan.with_successors(statement.targets)]
    roots = (node for target in (*targets, *plan.of_kind("contrast")) for node in target.nodes)
    return [node for node in upstream(roots) if node.op == "call"]


def check_readiness(study: Study, plan: Plan) -> None:
    for call in planned_calls(plan):
        if check := readiness_check(plan.kernels[call["kernel"]]):
            try:
                for arguments in _constant_arguments(plan, call):
                    check(**arguments)
            except InputError as error:
                line = plan.text.count("\n", 0, call.span.start) + 1
                raise CajuError(f"{study.file}, line {line}: {error}") from None


def _constant_arguments(plan: Plan, call: Node) -> Iterator[dict[str, Any]]:
    """For each combination of arms, the arguments that are known by now."""
    axes = sorted({arg["axis"] for arg in call.args if arg.op == "stack"})
    for arms in product(*(range(len(plan.graph.arms[axis])) for axis in axes)):
        nodes = [arg.args[arms[axes.index(arg["axis"])]] if arg.op == "stack" else arg for arg in call.args]
        values = {
            index: plan.files[node["file"]] if node.op == "file" else node["value"]
            for index, node in enumerate(nodes)
            if node.op in KNOWN
        }
        known = ((name, template) for name, template in call["arguments"] if values.keys() >= {*indices(template)})
        yield {name: fill(template, values.__getitem__) for name, template in known}
