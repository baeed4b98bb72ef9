"""Lowers the `data` declaration to a source, its paths and its layout."""

from typing import Any, cast

from caju_dsl.grammar import nodes as syntax
from caju_dsl.kernels.sources.layout import RGBD, Field, Layout, Role

from ..diagnostics import Mistake, did_you_mean
from .arguments import bind
from .context import Context
from .model import Data
from .values import literal

MAX_AXES = 16
# Each source's first parameter, and the kind of each option.
SOURCES: dict[str, tuple[str, dict[str, type]]] = {
    "table": ("path", {}),
    "rgbd.episodes": ("manifest", {"contexts": list, "stream": int, "queries": str}),
}


def _source(context: Context, declaration: syntax.Data) -> tuple[str, syntax.Call]:
    call = declaration.source
    name = context.plan.source_of(call.function.span).replace(" ", "") if isinstance(call, syntax.Call) else ""
    if name not in SOURCES or not isinstance(call, syntax.Call):
        fix = did_you_mean(name, SOURCES, 'write table("file.csv") { ... } or rgbd.episodes("manifest.json")')
        raise Mistake("unknown-name", "this is not a data source", fix, call.span)
    return name, call


def lower_layout(context: Context, declaration: syntax.Data) -> Layout:
    name, _ = _source(context, declaration)
    if name != "table":
        if declaration.axes:
            raise Mistake("type", f"`{name}` brings its own axes and fields", "remove the { ... }")
        return RGBD
    if not 0 < len(declaration.axes) <= MAX_AXES:
        fix = "add { axes item  input item.x: number  truth item.y: number }"
        raise Mistake("type", f"a table needs 1 to {MAX_AXES} axes and its fields", fix)
    parents: dict[str, str | None] = {}
    for axis in declaration.axes:
        if axis.text in parents or axis.text in context.amended.by_name:
            raise Mistake("syntax", f"`{axis.text}` is declared twice", "rename one of them", axis.span)
        parents[axis.text] = next(reversed(parents), None)
    fields: dict[str, Field] = {}
    for column in declaration.columns:
        if column.axis.text not in parents:
            fix = did_you_mean(column.axis.text, parents, "list it after `axes`")
            raise Mistake("unknown-name", f"there is no axis `{column.axis.text}`", fix, column.axis.span)
        if column.element.text not in ("number", "text"):
            raise Mistake("type", "a column holds `number` or `text`", "write one of the two", column.element.span)
        # Headers match in any letter case, so `Y` as input beside `y` as truth would leak.
        key = column.name.text.casefold().strip("_")
        if key in fields or (column.role == "truth" and key in map(str.casefold, parents)):
            code = "truth-leak" if key not in fields or fields[key].role != column.role else "syntax"
            raise Mistake(code, f"the column `{column.name.text}` is declared twice", "keep one", column.name.span)
        fields[key] = Field(column.axis.text, column.name.text, cast(Role, column.role), column.element.text)
    return Layout(parents, tuple(fields.values()))


def lower_data(context: Context, declaration: syntax.Data) -> Data:
    name, call = _source(context, declaration)
    first, kinds = SOURCES[name]
    bound = bind(name, call.arguments, (first,), tuple(kinds))
    with context.at(bound[first].span):
        value = context.lower(bound.pop(first), {})
        paths = value if isinstance(value, list) and value and name != "table" else [value]
        located = tuple(context.path(path)[1] for path in paths)
    options: dict[str, Any] = {}
    for option, expression in bound.items():
        with context.at(expression.span):
            options[option] = given = literal(context.lower(expression, {}), f"`{option}`")
            if type(given) is not kinds[option] or (type(given) is list and {*map(type, given)} != {str}):
                noun = {list: "a list of names", int: "a whole number", str: "text"}[kinds[option]]
                raise Mistake("type", f"`{option}` must be {noun}", "change the value")
    return Data(name, located, options)
