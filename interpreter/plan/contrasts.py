"""Lowers contrasts and their fields."""

from typing import Any

from caju_dsl.grammar import nodes as syntax

from ..diagnostics import Mistake, did_you_mean, listed
from . import build
from .arguments import bind
from .context import Context
from .graph import NUMERIC, Graph, Label, Node, Type, resampled_part
from .guards import same_cells
from .values import Cohorts, Contrast, Policy, Tree, Value, as_node, literal, map_leaves, whole_number

MAX_DRAWS = 1_000_000
FIELDS = ("mean", "low", "high", "n")
UNIT_FIELDS = ("median", "loo_min", "loo_max", "top1", "top3", "abs_top1", "abs_top3", "positive", "tied", "negative")
TAILS = ("p_above", "p_below")


def fields_of(contrast: Node) -> tuple[str, ...]:
    return FIELDS + UNIT_FIELDS if contrast["per_unit"] else FIELDS


def field(graph: Graph, contrast: Contrast, name: str) -> Node:
    known = fields_of(contrast.node)
    if name in known:
        return build.field_of(graph, contrast.node, name, "number")
    if name in TAILS:
        raise Mistake("type", f"`{name}` needs a margin", f"write {name}(0)")
    if name in UNIT_FIELDS:
        message = f"`{name}` needs one value a unit, and this contrast is a function of the whole cohort"
        raise Mistake("type", message, f"it has {listed(FIELDS + TAILS)}")
    fix = did_you_mean(name, known + TAILS, f"it has {listed(known + TAILS, 20)}")
    raise Mistake("unknown-name", f"a contrast has no field `{name}`", fix)


def tail(graph: Graph, contrast: Contrast, name: str, margin: Node) -> Node:
    build.expect(margin, NUMERIC, f"`{name}`")
    if margin.type.axis or margin.type.arms:
        raise Mistake("axis", "a margin must be one number", "reduce it first")
    return graph.node("tail", [contrast.node, margin], Type(), name=name)


def as_tree(graph: Graph, value: Value) -> Tree:
    """Plain data for a kernel or the results: a contrast as its fields, a policy as its arm's name."""

    def plain(leaf: Value) -> Tree:
        if isinstance(leaf, Contrast):
            return {name: field(graph, leaf, name) for name in fields_of(leaf.node)}
        return build.chosen(graph, leaf) if isinstance(leaf, Policy) else as_node(leaf)

    tree: Tree = map_leaves(value, plain, graph)
    return tree


def lower_inference(context: Context, declaration: syntax.Definition) -> dict[str, Any]:
    call = declaration.body
    if not isinstance(call, syntax.Call) or call.function != syntax.Name(call.span, "bootstrap"):
        fix = "write inference bootstrap(draws = 10000, seed = 1, level = 0.95)"
        raise Mistake("unknown-name", "the only kind of inference is `bootstrap`", fix, call.span)
    bound = bind("bootstrap", call.arguments, ("seed",), ("draws", "level", "strata"))
    settings: dict[str, Any] = {"draws": 10_000, "level": 0.95, "strata": None}
    for name, expression in bound.items():
        with context.at(expression.span):
            settings[name] = _setting(context.graph, name, context.node(expression, {}))
    return settings


def _setting(graph: Graph, name: str, value: Node) -> Any:
    if name == "strata":
        if value.type.axis != graph.unit or value.type.arms or value.type.pixels or value.type.opaque:
            raise Mistake("axis", f"`strata` needs one number or text a `{graph.unit}`", "use a field of the unit")
        return value
    if name != "level":
        return whole_number(value, f"`{name}`", *((1, MAX_DRAWS) if name == "draws" else (0,)))
    level = literal(value, "`level`")
    if not isinstance(level, float) or not 0 < level < 1:
        raise Mistake("type", "`level` must lie between 0 and 1", "write 0.95 for a 95% interval")
    return level


def lower_contrast(graph: Graph, value: Node, cohorts: Cohorts, inference: dict[str, Any]) -> Contrast:
    """`value` is per row, or else the result of a function of the resampled cohort."""
    build.expect(value, NUMERIC, "a contrast")
    if value.type.arms:
        axis = value.type.arms[0]
        raise Mistake("axis", f"this contrast still varies along `{axis}`", "pick arms, as in x[B] - x[A]")
    per_unit = not value.label.resampled
    if per_unit == (value.type.axis is None):
        fix = "give a value per row, or the name of a function of a cohort that returns one number"
        raise Mistake("axis", "this contrast has nothing to resample", fix)
    if per_unit:
        args = [build.rows(graph, same_cells(graph, build.per(graph, "mean", value, None, graph.unit)), cohorts)]
    else:
        estimate = same_cells(graph, value)
        _, fixed = resampled_part(estimate)
        args = [estimate, *(build.rows(graph, node, cohorts) if node.type.axis else node for node in fixed)]
    settings = {name: inference[name] for name in ("draws", "seed", "level")}
    if strata := inference["strata"]:
        args.append(build.rows(graph, strata, cohorts))
    attrs = {"cohort": cohorts.names, "per_unit": per_unit, "stratified": bool(strata), **settings}
    return Contrast(graph.node("contrast", args, Type(element="Contrast"), Label(), **attrs))


def free_contrast(graph: Graph, name: str) -> Contrast:
    """Stands for any contrast, to prove a verdict that nothing calls."""
    return Contrast(graph.node("free", (), Type(element="Contrast"), name=name, per_unit=True))
