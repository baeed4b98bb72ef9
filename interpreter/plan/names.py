"""Finds every unknown name, also in functions that nothing calls and in branches that are not taken."""

from collections.abc import Collection, Iterator, Sequence

from caju_dsl.grammar import nodes as syntax

from ..diagnostics import Diagnostic, did_you_mean

MAX_SUGGESTIONS = 20


def references(declaration: syntax.Declaration) -> Iterator[syntax.Name]:
    """The names that a declaration reads."""
    local = {name.text for name in declaration.parameters} if isinstance(declaration, syntax.Definition) else set()
    pending: list[syntax.Syntax] = [declaration]
    while pending:
        node = pending.pop()
        if not isinstance(node, syntax.Name):
            own = {id(name) for name in _declared_by(node)}
            pending.extend(child for child in node.children() if id(child) not in own)
        elif node.text not in local:
            yield node


def _declared_by(node: syntax.Syntax) -> list[syntax.Syntax | None]:
    """The children that name something, or that are no expression of the protocol's own."""
    own = [getattr(node, part, None) for part in ("name", "keyword", "label", "purpose", "before")]
    match node:
        case syntax.Data(source=source, axes=axes, columns=columns):
            return [*own, *axes, *columns, source if not isinstance(source, syntax.Call) else None]
        case syntax.Call(function=syntax.Name(text="table" | "bootstrap" | "numpy") as function):
            return [function]
        case syntax.Call(function=syntax.Attribute(owner=syntax.Name(text="rgbd")) as function):
            return [function]
    return own


def unknown_names(declarations: Sequence[syntax.Declaration], known: Collection[str]) -> list[Diagnostic]:
    unknown = [name for declaration in declarations for name in references(declaration) if name.text not in known]
    return [
        Diagnostic(
            "unknown-name",
            name.span,
            f"`{name.text}` is not declared",
            did_you_mean(name.text, known, "declare it, or put text in quotes"),
        )
        for name in sorted(unknown, key=lambda name: name.span)[:MAX_SUGGESTIONS]
    ]
