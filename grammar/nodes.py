"""The syntax tree. Spans are character offsets into the text and take no part in equality."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

Scalar = bool | int | float | str | None


class Span(NamedTuple):
    start: int
    end: int


@dataclass(frozen=True)
class Syntax:
    span: Span = field(compare=False, repr=False)

    def children(self) -> Iterator[Syntax]:
        for value in vars(self).values():
            for item in value if type(value) is tuple else (value,):
                if isinstance(item, Syntax):
                    yield item


@dataclass(frozen=True)
class Expression(Syntax):
    pass


@dataclass(frozen=True)
class Name(Expression):
    text: str


@dataclass(frozen=True)
class Constant(Expression):
    value: Scalar


@dataclass(frozen=True)
class Operation(Expression):
    operator: str  # as written; "negate" for unary minus
    operands: tuple[Expression, ...]


@dataclass(frozen=True)
class Conditional(Expression):
    condition: Expression
    then: Expression
    otherwise: Expression


@dataclass(frozen=True)
class Attribute(Expression):
    owner: Expression
    name: Name


@dataclass(frozen=True)
class Index(Expression):
    owner: Expression
    index: Expression


@dataclass(frozen=True)
class ListOf(Expression):
    items: tuple[Expression, ...]


@dataclass(frozen=True)
class Entry(Syntax):
    name: Name
    value: Expression


@dataclass(frozen=True)
class Record(Expression):
    entries: tuple[Entry, ...]


@dataclass(frozen=True)
class Scope(Syntax):
    kind: str  # "on", "per" or "over"
    names: tuple[Name, ...]


@dataclass(frozen=True)
class Argument(Syntax):
    keyword: Name | None
    value: Expression
    where: Expression | None
    scopes: tuple[Scope, ...]
    by: Expression | None


@dataclass(frozen=True)
class Call(Expression):
    function: Expression
    arguments: tuple[Argument, ...]


@dataclass(frozen=True)
class Choice(Syntax):
    score: Expression
    margin: tuple[Expression, Expression] | None  # the tolerance and the reference policy of `cheapest`
    scopes: tuple[Scope, ...]
    across: tuple[Name, Expression] | None


@dataclass(frozen=True)
class Declaration(Syntax):
    kind: str  # the keyword that starts it
    name: Name  # the keyword again, where a protocol has only one of the kind


@dataclass(frozen=True)
class Title(Declaration):
    text: str


@dataclass(frozen=True)
class Use(Declaration):
    path: str


@dataclass(frozen=True)
class Clause(Syntax):
    label: Name
    condition: Expression | None  # None for `otherwise`
    yields: bool  # earlier clauses win


@dataclass(frozen=True)
class Clauses(Syntax):
    clauses: tuple[Clause, ...]


@dataclass(frozen=True)
class Definition(Declaration):
    """A let, param, predict, check, policy, oracle, verdict, summary or inference."""

    parameters: tuple[Name, ...]
    body: Expression | Choice | Clauses


@dataclass(frozen=True)
class Column(Syntax):
    role: str
    axis: Name
    name: Name
    element: Name


@dataclass(frozen=True)
class Data(Declaration):
    source: Expression
    axes: tuple[Name, ...]
    columns: tuple[Column, ...]


@dataclass(frozen=True)
class Cohort(Declaration):
    purpose: Name | None
    first: Expression | None
    parents: tuple[Name, ...]
    where: Expression | None


@dataclass(frozen=True)
class Part(Syntax):
    name: Name
    purpose: Name
    size: Expression | None  # None for `rest`
    percent: bool


@dataclass(frozen=True)
class Split(Declaration):
    """Named after its first part."""

    parents: tuple[Name, ...]
    where: Expression | None
    seed: Expression
    by: Expression | None
    parts: tuple[Part, ...]


@dataclass(frozen=True)
class Arm(Syntax):
    name: Name
    attributes: tuple[Entry, ...]


@dataclass(frozen=True)
class Actions(Declaration):
    arms: tuple[Arm, ...]
    values: Expression | None


@dataclass(frozen=True)
class Contrast(Declaration):
    value: Expression
    cohorts: tuple[Name, ...]


@dataclass(frozen=True)
class Statement(Syntax):
    verb: str
    targets: tuple[Name, ...]
    cohorts: tuple[Name, ...]


@dataclass(frozen=True)
class Stage(Declaration):
    before: Name | None
    when: Expression | None
    statements: tuple[Statement, ...]


@dataclass(frozen=True)
class Replace(Syntax):
    declaration: Declaration


@dataclass(frozen=True)
class Supersede(Syntax):
    check: Name
    successors: tuple[Name, ...]


@dataclass(frozen=True)
class Amendment(Syntax):
    kind: str  # "amendment" or "deviation"
    number: int
    date: str
    reason: str
    changes: tuple[Declaration | Replace | Supersede, ...]
    heading: Span = field(compare=False, repr=False)


@dataclass(frozen=True)
class Prose(Syntax):
    text: str


@dataclass(frozen=True)
class File:
    declarations: tuple[Declaration, ...]
    amendments: tuple[Amendment, ...]
    prose: tuple[Prose, ...] = field(default=(), compare=False)  # `##` lines; each belongs to what follows it

    def up_to(self, end: int) -> File:
        """The tree of the text as it stood before later blocks were appended."""
        parts = (self.declarations, self.amendments, self.prose)
        return File(*(tuple(each for each in part if each.span.end <= end) for part in parts))  # type: ignore[arg-type]
