"""Lowers stages, checking that each statement names the right kind of thing."""

from caju_dsl.grammar import nodes as syntax

from ..diagnostics import AlreadyReported, Mistake
from .expressions import Expressions
from .model import Stage, Statement, Target
from .values import describe

TAKES = {
    "seal": ("predict",),
    "freeze": ("let", "param", "policy", "oracle"),
    "require": ("check",),
    "decide": ("verdict",),
    "report": ("summary",),
}


def lower_stage(context: Expressions, declaration: syntax.Stage) -> Stage:
    when, statements = None, []
    if declaration.when:
        with context.reporting(declaration.when.span):
            when = context.condition(declaration.when, {}, "a stage's `when`")
    for statement in declaration.statements:
        with context.reporting(statement.span):
            targets = tuple(dict.fromkeys(_target(context, statement.verb, name) for name in statement.targets))
            cohort = context.cohorts(statement.cohorts, {}).names if statement.cohorts else ()
            statements.append(Statement(statement.verb, statement.span, targets, cohort))
    if len(statements) < len(declaration.statements):
        raise AlreadyReported
    return Stage(declaration.name.text, declaration.name.span, when, tuple(statements))


def _target(context: Expressions, verb: str, name: syntax.Name) -> Target:
    value, target = context.lower(name, {}), context.plan.targets.get(name.text)
    if target is None or target.kind not in TAKES[verb]:
        wanted = "a policy or a fitted `let`" if verb == "freeze" else f"a `{TAKES[verb][0]}`"
        found = f"a `{target.kind}`" if target else describe(value)
        fix = f"declare it as {wanted}" + (", as in verdict v = gate(c)" if verb == "decide" else "")
        raise Mistake("type", f"`{verb}` takes {wanted}, and `{name.text}` is {found}", fix, name.span)
    return target
