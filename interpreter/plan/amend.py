"""Applies the amendments to the declarations, so that lowering sees one protocol."""

from dataclasses import dataclass, field

from caju_dsl.grammar import Span
from caju_dsl.grammar import nodes as syntax

from ..diagnostics import Diagnostic, did_you_mean

ONE_OF_A_KIND = ("protocol", "data", "inference")


def declared_names(declaration: syntax.Declaration) -> list[syntax.Name]:
    if isinstance(declaration, syntax.Split):
        return [part.name for part in declaration.parts]
    if isinstance(declaration, syntax.Actions):
        return [declaration.name, *(arm.name for arm in declaration.arms)]
    return [declaration.name]


def title_of(declaration: syntax.Declaration) -> str:
    return declaration.kind if declaration.kind in ONE_OF_A_KIND else f"{declaration.kind} {declaration.name.text}"


def _key(declaration: syntax.Declaration, name: syntax.Name) -> str:
    """Stages and the declarations that stand once have names of their own."""
    if declaration.kind in ONE_OF_A_KIND:
        return f"<{declaration.kind}>"
    return f"stage {name.text}" if declaration.kind == "stage" else name.text


@dataclass
class Amended:
    declarations: list[syntax.Declaration] = field(default_factory=list)
    by_name: dict[str, syntax.Declaration] = field(default_factory=dict)
    revisions: dict[str, int] = field(default_factory=dict)  # the last amendment that replaced a name
    successors: dict[str, tuple[str, ...]] = field(default_factory=dict)
    diagnostics: list[Diagnostic] = field(default_factory=list)

    def add(self, declaration: syntax.Declaration, amending: bool, position: int | None = None) -> None:
        names = declared_names(declaration)
        keys = [_key(declaration, name) for name in names]
        for index, (name, key) in enumerate(zip(names, keys, strict=True)):
            if key in self.by_name or key in keys[:index]:
                fix = "write `replace` before it to change it" if amending else "rename or remove one of them"
                code = "amendment" if amending else "syntax"
                self.diagnostics.append(Diagnostic(code, name.span, f"`{name.text}` is declared twice", fix))
                return
        if isinstance(declaration, syntax.Stage) and declaration.before:
            later = self.by_name.get(f"stage {declaration.before.text}")
            if later is None:
                stages = [each.name.text for each in self.declarations if each.kind == "stage"]
                fix = did_you_mean(declaration.before.text, stages, "name a stage that is declared above")
                self._refuse(declaration.before.span, f"there is no stage `{declaration.before.text}`", fix)
                return
            position = self._position(later)
        self.declarations.insert(len(self.declarations) if position is None else position, declaration)
        self.by_name.update(dict.fromkeys(keys, declaration))

    def replace(self, declaration: syntax.Declaration, number: int) -> None:
        names = declared_names(declaration) if declaration.kind == "split" else [declaration.name]
        old = next(filter(None, (self.by_name.get(_key(declaration, name)) for name in names)), None)
        if old is None:
            fix = did_you_mean(declaration.name.text, self.by_name, "drop `replace` to add it")
            self._refuse(declaration.name.span, f"there is no `{declaration.name.text}` to replace", fix)
        elif (old.kind == "check") != (declaration.kind == "check"):
            message = f"`{declaration.name.text}` is a {old.kind}, and cannot become a {declaration.kind}"
            self._refuse(declaration.name.span, message, "declare it under a new name")
        else:
            position = self._position(old)
            del self.declarations[position]
            for name in declared_names(old):
                del self.by_name[_key(old, name)]
            self.add(declaration, True, position)
            self.revisions[declaration.name.text] = number

    def supersede(self, change: syntax.Supersede) -> None:
        checks = [each.name.text for each in self.declarations if each.kind == "check"]
        for name in (change.check, *change.successors):
            if name.text not in checks:
                fix = did_you_mean(name.text, checks, "name a `check`")
                self._refuse(name.span, f"there is no check `{name.text}`", fix)
                return
        successors = tuple(name.text for name in change.successors)
        if change.check.text in self.successors:
            self._refuse(change.span, f"`{change.check.text}` is already superseded", "supersede its successor")
        elif stale := [name for name in successors if name in self.successors or name == change.check.text]:
            self._refuse(change.span, f"`{stale[0]}` is itself superseded", "declare a new check and name that")
        else:
            self.successors[change.check.text] = successors

    def apply(self, amendment: syntax.Amendment, number: int, deviated: bool) -> None:
        if amendment.number != number:
            message = f"this is block {number}, but it is numbered {amendment.number}"
            self._refuse(amendment.heading, message, "number the blocks 1, 2, 3, ... in order")
        if deviated and amendment.kind == "amendment":
            self._refuse(amendment.heading, "an amendment follows a deviation", "head this block `deviation`")
        if not amendment.reason.strip():
            self._refuse(amendment.heading, "this block gives no reason", "say why after `because`")
        for change in amendment.changes:
            if isinstance(change, syntax.Replace):
                self.replace(change.declaration, number)
            elif isinstance(change, syntax.Declaration):
                self.add(change, True)
        for change in amendment.changes:
            if isinstance(change, syntax.Supersede):
                self.supersede(change)

    def _position(self, declaration: syntax.Declaration) -> int:
        return next(index for index, each in enumerate(self.declarations) if each is declaration)

    def _refuse(self, span: Span, message: str, fix: str) -> None:
        self.diagnostics.append(Diagnostic("amendment", span, message, fix))


def amended(tree: syntax.File) -> Amended:
    result = Amended()
    for declaration in tree.declarations:
        result.add(declaration, False)
    for index, amendment in enumerate(tree.amendments):
        result.apply(amendment, index + 1, any(earlier.kind == "deviation" for earlier in tree.amendments[:index]))
    return result
