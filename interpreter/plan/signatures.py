"""A kernel's signature, read from its source with `ast` so that nothing is imported or run."""

import ast
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from ..diagnostics import Mistake

_SCALARS = {"float": "number", "int": "number", "bool": "flag", "str": "text"}
_ARRAYS = ("Pixels", "ndarray", "NDArray")

# A class that an annotation names, wherever it is defined.
FindClass = Callable[[str], ast.ClassDef | None]


class Kind(NamedTuple):
    element: str = "any"
    pixels: bool = False
    fields: tuple[tuple[str, "Kind"], ...] = ()
    optional: bool = False


class Parameter(NamedTuple):
    name: str
    kind: Kind
    required: bool
    positional: bool
    positional_only: bool
    wants_path: bool


@dataclass(frozen=True)
class Signature:
    name: str  # as a protocol writes it
    module: str
    function: str
    builtin: bool
    parameters: tuple[Parameter, ...]
    any_keyword: bool
    returns: Kind
    doc: str
    cell: bool = False
    sweep: str | None = None
    gpu: bool = False
    metric: bool = False
    has_readiness_check: bool = False


def decorator_of(function: ast.FunctionDef) -> ast.Call | None:
    calls = (decorator for decorator in function.decorator_list if isinstance(decorator, ast.Call))
    return next((call for call in calls if _head(call.func) == "kernel"), None)


def read_signature(name: str, module: str, function: ast.FunctionDef, builtin: bool, find: FindClass) -> Signature:
    decorator = decorator_of(function)
    try:
        options = {str(each.arg): ast.literal_eval(each.value) for each in decorator.keywords} if decorator else {}
    except ValueError:
        raise Mistake("type", f"the options of @kernel on `{name}` are not literals", "write True or text") from None
    if unknown := set(options) - {"cell", "sweep", "gpu", "metric"}:
        raise Mistake("type", f"@kernel on `{name}` has no option `{min(unknown)}`", "use cell, sweep, gpu or metric")
    arguments = function.args
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + [*arguments.defaults, *arguments.kw_defaults]
    parameters = tuple(
        Parameter(
            each.arg,
            _kind(_item(each.annotation) if each.arg == options.get("sweep") else each.annotation, find)
            if builtin
            else Kind(),
            default is None,
            each in positional,
            each in arguments.posonlyargs,
            each.annotation is not None and "Path" in ast.unparse(each.annotation),
        )
        for each, default in zip([*positional, *arguments.kwonlyargs], defaults, strict=True)
        if not (options.get("gpu") and each.arg == "device")
    )
    returns = _kind(_item(function.returns) if options.get("sweep") else function.returns, find)
    if not options.get("cell"):
        returns = _per_row(returns)
    doc = (ast.get_docstring(function) or "").partition("\n")[0]
    return Signature(name, module, function.name, builtin, parameters, bool(arguments.kwarg), returns, doc, **options)


def _per_row(kind: Kind) -> Kind:
    """Outside a cell kernel, an array holds rows, not pixels."""
    return Kind() if kind.pixels else kind._replace(fields=tuple((name, _per_row(sub)) for name, sub in kind.fields))


def _head(annotation: ast.expr | None) -> str:
    match annotation:
        case ast.Name(name) | ast.Attribute(attr=name) | ast.Constant(str(name)):
            return name
        case ast.Subscript(value) | ast.BinOp(value, right=ast.Constant(None)):
            return _head(value)
    return ""


def _item(annotation: ast.expr | None) -> ast.expr | None:
    return annotation.slice if isinstance(annotation, ast.Subscript) else None


def _kind(annotation: ast.expr | None, find: FindClass, depth: int = 0) -> Kind:
    head = _head(annotation)
    if head in _SCALARS:
        return Kind(_SCALARS[head], optional=isinstance(annotation, ast.BinOp))
    if head in _ARRAYS:
        return Kind("any", pixels=True)
    found = find(head) if head and head != "Cells" and depth < 3 else None
    if found is None:
        return Kind()
    if "NamedTuple" not in map(_head, found.bases):
        return Kind() if found.bases else Kind(head)
    fields = (entry for entry in found.body if isinstance(entry, ast.AnnAssign))
    return Kind(fields=tuple((_head(entry.target), _kind(entry.annotation, find, depth + 1)) for entry in fields))
