"""Refuses the use of a cohort against its purpose."""

from collections.abc import Iterable, Iterator

from caju_dsl.grammar import Span

from ..diagnostics import Diagnostic
from ..plan.graph import COLLECTORS, upstream
from ..plan.model import Plan, is_fit
from .sources import cohorts_of, fixed_nodes, reads_truth, sources

CODE = "cohort-misuse"


def check_purposes(plan: Plan) -> Iterator[Diagnostic]:
    for stage in plan.stages:
        for statement in stage.statements:
            yield from _usable(plan, statement.cohort, statement.span)
    for node in plan.graph.nodes.values():
        if node.op in (*COLLECTORS, "given"):
            yield from _usable(plan, node["cohort"], node.span)
        if node.op == "given" or is_fit(node):
            rows = [node] if node.op == "given" else [arg for arg in node.args if arg.op in COLLECTORS]
            if name := _one_for(plan, cohorts_of(rows), "evaluation"):
                fix = "fit on a training cohort or, if the function scores predictions, declare it @kernel(metric=True)"
                yield Diagnostic(CODE, node.span, f"this is fitted on the evaluation cohort `{name}`", fix)
    fixed = fixed_nodes(plan, "freeze", "decide")
    for target in plan.of_kind("predict", "policy"):
        reached = upstream(target.nodes, lambda node: () if node.op == "oracle" else node.args)
        choices = [node for node in reached if node.op == "choose"]
        chosen_on = sources(
            choices, lambda node: node.op in ("verdict", "predict") or (node in fixed and node.op == "total")
        )
        learnt_on = filter(reads_truth, sources(target.nodes, lambda node: node in fixed or is_fit(node)))
        if name := _one_for(plan, cohorts_of([*chosen_on, *learnt_on]), "evaluation"):
            message = f"`{target.name}` is chosen or fitted on the evaluation cohort `{name}`"
            yield Diagnostic(CODE, target.span, message, "use a selection or training cohort, or declare an `oracle`")
    for target in plan.of_kind("verdict"):
        # A frozen value is a constant beside other evidence, but is never the evidence itself.
        evidence = sources(target.nodes, fixed.difference(target.nodes).__contains__) or sources(target.nodes)
        if name := _one_for(plan, cohorts_of(evidence), "engineering"):
            message = f"the verdict `{target.name}` rests on a statistic of the engineering cohort `{name}`"
            yield Diagnostic(CODE, target.span, message, "use an evaluation cohort, or make this a `check`")


def _one_for(plan: Plan, names: Iterable[str], purpose: str) -> str | None:
    return min((name for name in names if plan.cohorts[name].purpose == purpose), default=None)


def _usable(plan: Plan, names: Iterable[str], span: Span) -> Iterator[Diagnostic]:
    for name in names:
        if plan.cohorts[name].purpose == "protected":
            yield Diagnostic(CODE, span, f"`{name}` is protected, so nothing may use it", "use another cohort")
        elif plan.cohorts[name].purpose is None:
            fix = f"declare it as `cohort {name} for evaluation = ...`, or split it"
            yield Diagnostic(CODE, span, f"`{name}` has no one purpose, so it can only be divided", fix)
