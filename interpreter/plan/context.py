"""The state that every part of lowering shares."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from caju_dsl.grammar import Span
from caju_dsl.grammar import nodes as syntax

from ..diagnostics import AlreadyReported, Diagnostic, Mistake
from .amend import Amended
from .graph import ExpansionError, Node
from .model import Overrides, Plan
from .values import ArmAxis, Cohorts, DataAxis, Value, as_node, describe, literal

Locals = Mapping[str, Value]
Result = TypeVar("Result")
Axis = TypeVar("Axis", ArmAxis, DataAxis)


class Context(ABC):
    def __init__(self, plan: Plan, amended: Amended, folder: Path, overrides: Overrides) -> None:
        self.plan, self.graph, self.amended = plan, plan.graph, amended
        self.folder, self.overrides = folder, overrides
        self.diagnostics = list(amended.diagnostics)
        self.param_texts: dict[str, tuple[str, Sequence[Path]]] = {}  # whose text this is, and where it starts from
        self.in_oracle = False
        self._memo: dict[Hashable, Any] = {}
        self._open: dict[Hashable, str] = {}

    @abstractmethod
    def lower(self, expression: syntax.Expression, scope: Locals) -> Value: ...

    @abstractmethod
    def declared(self, name: str) -> Value:
        """The value of a name outside any function."""

    def node(self, expression: syntax.Expression, scope: Locals) -> Node:
        with self.at(expression.span):
            return as_node(self.lower(expression, scope))

    def optional(self, expression: syntax.Expression | None, scope: Locals) -> Node | None:
        return self.node(expression, scope) if expression else None

    @contextmanager
    def at(self, span: Span) -> Iterator[None]:
        """New nodes and mistakes belong to this span."""
        outer, self.graph.span = self.graph.span, span
        try:
            yield
        except Mistake as mistake:
            mistake.span = mistake.span or span
            raise
        finally:
            self.graph.span = outer

    @contextmanager
    def reporting(self, span: Span) -> Iterator[None]:
        """A mistake in here is reported, and lowering goes on after it."""
        try:
            with self.at(span):
                yield
        except ExpansionError:
            raise
        except Mistake as mistake:
            self.diagnostics.append(Diagnostic(mistake.code, mistake.span or span, mistake.message, mistake.help))
        except AlreadyReported:
            pass

    @contextmanager
    def inside(self, key: Hashable, name: str) -> Iterator[None]:
        if key in self._open:
            path = [*list(self._open.values())[list(self._open).index(key) :], name]
            message = f"`{name}` depends on itself: {' -> '.join(path[:12])}"
            raise Mistake("cycle", message, "definitions are not recursive; break the chain")
        self._open[key] = name
        try:
            yield
        finally:
            del self._open[key]

    def once(self, key: Hashable, name: str, span: Span, compute: Callable[[], Result]) -> Result:
        """Lower a declaration the first time it is needed."""
        if key not in self._memo:
            result: Any = AlreadyReported
            outer, self.in_oracle = self.in_oracle, False
            with self.inside(key, name), self.reporting(span):
                result = compute()
            self._memo[key], self.in_oracle = result, outer
        if self._memo[key] is AlreadyReported:
            raise AlreadyReported
        found: Result = self._memo[key]
        return found

    def cohorts(self, names: Sequence[syntax.Name], scope: Locals) -> Cohorts:
        parts = []
        for name in names:
            value = self.lower(name, scope)
            if not isinstance(value, Cohorts):
                message = f"`{name.text}` is {describe(value)}, not a cohort"
                raise Mistake("type", message, "name a cohort or a part of a split", name.span)
            parts.append(value)
        if len({part.resampled for part in parts}) > 1:
            raise Mistake("type", "the cohort being resampled is joined with another", "join them in the contrast")
        return Cohorts(tuple(sorted({name for part in parts for name in part.names})), parts[0].resampled)

    def axis(self, name: syntax.Name, scope: Locals, kind: type[Axis]) -> str:
        value = self.lower(name, scope)
        if not isinstance(value, kind):
            message = f"`{name.text}` is {describe(value)}, not {describe(kind(name.text))}"
            raise Mistake("axis", message, "`per` takes a data axis, `over` an arm axis and `on` a cohort", name.span)
        return value.name

    def path(self, value: Value) -> tuple[str, Path]:
        """A path's name in the lock, and where it lies now."""
        text = literal(value, "a path")
        if not isinstance(text, str) or not text or "\0" in text:
            raise Mistake("type", f"a path must be text, but this is {text!r:.40}", 'write it in quotes: "data.csv"')
        if text not in self.param_texts:
            return text, self.folder / text
        param, folders = self.param_texts[text]
        self.plan.path_params.add(param.partition("[")[0])
        places = [folder / os.path.expanduser(text) for folder in folders]  # noqa: PTH111 - pathlib raises on ~unknown
        return f"param {param}", next(filter(os.path.exists, places), places[0])
