"""Lowers cohorts and splits to recipes that the lock resolves on the real ids."""

from collections.abc import Sequence

from caju_dsl.grammar import nodes as syntax

from ..diagnostics import Mistake, did_you_mean
from . import build
from .arguments import bind
from .context import Context
from .graph import COLLECTORS, Node, upstream
from .model import PURPOSES, Cohort, Part, Split
from .values import Cohorts, DataAxis, literal, whole_number


def lower_cohort(context: Context, declaration: syntax.Cohort) -> Cohorts:
    name, parents = declaration.name, _parents(context, declaration.parents)
    if parents and not (declaration.purpose or declaration.first or declaration.where):
        return Cohorts(parents)
    where, first = _filter(context, declaration.where, flag=True), None
    if declaration.first:
        with context.at(declaration.first.span):
            first = whole_number(context.lower(declaration.first, {}), "`first`", 1)
    purpose = _purpose(context, declaration.purpose, parents)
    context.plan.cohorts[name.text] = Cohort(name.text, name.span, purpose, parents, where, first)
    return Cohorts((name.text,))


def lower_split(context: Context, declaration: syntax.Split) -> None:
    parents = _parents(context, declaration.parents)
    where, by = _filter(context, declaration.where, flag=True), _filter(context, declaration.by, flag=False)
    seed = declaration.seed
    numpy = isinstance(seed, syntax.Call) and seed.function == syntax.Name(seed.span, "numpy")
    with context.at(seed.span):
        if numpy and isinstance(seed, syntax.Call):
            seed = bind("numpy", seed.arguments, ("seed",))["seed"]
        number = whole_number(context.lower(seed, {}), "a seed", 0)
    parts = tuple(_part(context, part, part is declaration.parts[-1]) for part in declaration.parts)
    if (total := sum(part.size or 0 for part in parts if part.percent)) > 100 + 1e-9:
        raise Mistake("type", f"these parts add up to {total:g}%", "keep them to 100%, or end with `rest`")
    split = Split(number, numpy, by, parts)
    purposes = [_purpose(context, part.purpose, parents) for part in declaration.parts]
    for part, purpose in zip(declaration.parts, purposes, strict=True):
        context.plan.cohorts[part.name.text] = Cohort(
            part.name.text, part.name.span, purpose, parents, where, None, split
        )


def _part(context: Context, part: syntax.Part, last: bool) -> Part:
    with context.at(part.span):
        if part.size is None:
            if not last:
                raise Mistake("type", "only the last part can take the `rest`", "move it to the end")
            return Part(part.name.text, None, False)
        size = context.lower(part.size, {})
        if not part.percent:
            return Part(part.name.text, whole_number(size, "a part's size", 1), False)
        share = literal(size, "a percentage")
        if not isinstance(share, int | float) or not 0 < share <= 100:
            raise Mistake("type", "a percentage must be above 0 and at most 100", "change the value")
        return Part(part.name.text, share, True)


def _parents(context: Context, names: Sequence[syntax.Name]) -> tuple[str, ...]:
    if len(names) == 1 and isinstance(axis := context.lower(names[0], {}), DataAxis):
        if axis.name != context.graph.unit:
            message = f"a cohort is a set of units, and the unit is `{context.graph.unit}`, not `{axis.name}`"
            raise Mistake("axis", message, f"write `{context.graph.unit}`", names[0].span)
        return ()
    return context.cohorts(names, {}).names


def _purpose(context: Context, stated: syntax.Name | None, parents: Sequence[str]) -> str | None:
    inherited = context.plan.purposes(parents)
    if stated is None:
        return inherited.pop() if len(inherited) == 1 else None
    if stated.text not in PURPOSES:
        fix = did_you_mean(stated.text, PURPOSES, f"the purposes are {', '.join(PURPOSES)}")
        raise Mistake("unknown-name", f"`{stated.text}` is not a purpose", fix, stated.span)
    for parent in parents:
        if (purpose := context.plan.cohorts[parent].purpose) not in (None, stated.text):
            message = f"a subset keeps its parent's purpose, and `{parent}` is {purpose}, not {stated.text}"
            fix = "purposes do not overlap: draw both from the units, or from a cohort with no purpose"
            raise Mistake("cohort-misuse", message, fix, stated.span)
    return stated.text


def _filter(context: Context, expression: syntax.Expression | None, flag: bool) -> Node | None:
    if expression is None:
        return None
    with context.at(expression.span):
        node, unit = context.node(expression, {}), context.graph.unit
        inputs = upstream([node])
        if truth := next((each for each in inputs if each.op == "field" and each.label.truth), None):
            message = f"a cohort is chosen by the truth `{truth.type.axis}.{truth['name']}`"
            raise Mistake("truth-leak", message, "choose units by their inputs only")
        if flag:
            build.expect(node, ("flag",), "`where`")
        if node.type.axis not in (None, unit) or node.type.arms or node.type.pixels or node.type.opaque:
            raise Mistake("axis", f"this needs one value a `{unit}`", f"reduce it, as in any(... per {unit})")
        if any(each.op in ("call", "file", "recall", *COLLECTORS) for each in inputs):
            raise Mistake("type", "cohorts are fixed before any kernel or statistic is computed", "use fields only")
    return node
