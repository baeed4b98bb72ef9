"""Lowers a whole protocol, declaration by declaration, collecting every mistake."""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from caju_dsl.grammar import ParseError, Span, parse_expression
from caju_dsl.grammar import nodes as syntax

from ..diagnostics import AlreadyReported, Diagnostic, Mistake
from . import actions, build, contrasts
from .amend import amended, declared_names
from .cohorts import lower_cohort, lower_split
from .data import lower_data, lower_layout
from .expressions import MAX_DEPTH, Expressions
from .functions import FUNCTIONS, mark_prediction
from .graph import ExpansionError, Node, Type
from .library import NAMESPACES, Library
from .model import NOT_RUN, UNDETERMINED, Overrides, Plan, Target
from .names import unknown_names
from .policies import as_policy, lower_choice
from .stages import lower_stage
from .values import (
    Cohorts,
    Contrast,
    DataAxis,
    Function,
    Module,
    Policy,
    Value,
    as_node,
    describe,
    leaves,
    literal,
    map_leaves,
)

MAX_VALUE_NESTING = 32
FRAMES_A_LEVEL = 12
_START = Span(0, 4)


def lower(
    text: str, tree: syntax.File, folder: Path, overrides: Overrides, library: Library
) -> tuple[Plan, list[Diagnostic]]:
    """The plan holds all that could be lowered; it can be run only if there are no diagnostics."""
    plan = Plan(text, tree, library)
    lowering = _Lowering(plan, amended(tree), folder, overrides)
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + MAX_DEPTH * FRAMES_A_LEVEL)
    try:
        lowering.lower_all()
    except ExpansionError as error:
        return Plan(text, tree, library), [Diagnostic(error.code, error.span or _START, error.message, error.help)]
    finally:
        sys.setrecursionlimit(limit)
    return plan, lowering.diagnostics


def override_value(text: str) -> Any:
    """A literal, or else plain text."""

    def value(expression: syntax.Expression) -> Any:
        match expression:
            case syntax.Constant(value=constant):
                return constant
            case syntax.Operation(operator="negate", operands=(syntax.Constant(value=int() | float() as number),)):
                return -number
            case syntax.ListOf(items=items):
                return [value(item) for item in items]
        raise ValueError

    try:
        expression = parse_expression(text)
        return value(expression) if expression.span.end == len(text.rstrip()) else text
    except (ParseError, ValueError):
        return text


class _Lowering(Expressions):
    def lower_all(self) -> None:
        plan = self.plan
        plan.declarations = declarations = self.amended.declarations
        self._labels = self._verdict_labels()
        data = self.amended.by_name.get("<data>")
        with self.reporting(data.span if data else _START):
            if not isinstance(data, syntax.Data):
                raise Mistake(
                    "type", "the protocol names no data", 'add a line such as: data table("items.csv") { ... }'
                )
            self.graph.layout = lower_layout(self, data)
        if not self.graph.layout.parents:
            return
        known = {*self.amended.by_name, *self._labels, *self.graph.layout.parents, *FUNCTIONS, *NAMESPACES}
        self.diagnostics += unknown_names(declarations, known)
        for declaration in declarations:
            with self.reporting(declaration.span):
                self._lower_declaration(declaration)
        plan.successors = self.amended.successors
        self._instantiate_unused_verdicts()

    def _verdict_labels(self) -> set[str]:
        tables = (each.body for each in self.amended.declarations if isinstance(each, syntax.Definition))
        labels = [clause.label for table in tables if isinstance(table, syntax.Clauses) for clause in table.clauses]
        for label in labels:
            if label.text in (UNDETERMINED, NOT_RUN):
                message = f"`{label.text}` is kept for a verdict that cannot be reached"
                self.diagnostics.append(Diagnostic("type", label.span, message, "choose another label"))
        return {label.text for label in labels}

    def _lower_declaration(self, declaration: syntax.Declaration) -> None:
        if isinstance(declaration, syntax.Title):
            self.plan.title = declaration.text
        elif isinstance(declaration, syntax.Data):
            self.plan.data = lower_data(self, declaration)
        elif isinstance(declaration, syntax.Stage):
            self.plan.stages.append(lower_stage(self, declaration))
        elif declaration.kind == "inference":
            self._inference()
        else:
            self.declared(declared_names(declaration)[0].text)
        if isinstance(declaration, syntax.Actions):
            for name in actions.attributes(declaration):
                with self.reporting(declaration.span):
                    actions.attribute(self, declaration.name.text, name)

    def _instantiate_unused_verdicts(self) -> None:
        proven = {id(table) for table in self.plan.tables.values()}
        for each in self.amended.declarations:
            if (
                isinstance(each, syntax.Definition)
                and isinstance(each.body, syntax.Clauses)
                and id(each.body) not in proven
            ):
                free = {p.text: self.graph.node("free", (), Type(element="any"), name=p.text) for p in each.parameters}
                try:
                    self.body(each, free)
                except ExpansionError:
                    raise
                except (Mistake, AlreadyReported):
                    continue  # its parameters may be of any kind, so only a call can show a mistake

    def declared(self, name: str) -> Value:
        declaration = self.amended.by_name.get(name)
        if declaration is None:
            return self._undeclared(name)
        if isinstance(declaration, syntax.Split):
            self.once(id(declaration), name, declaration.span, partial(lower_split, self, declaration))
            return Cohorts((name,))
        value = self.once(id(declaration), name, declaration.span, partial(self._value, declaration))
        if isinstance(declaration, syntax.Actions) and name != declaration.name.text:
            axis = declaration.name.text
            return build.arm(self.graph, axis, self.graph.arms[axis].index(name))
        return value

    def _undeclared(self, name: str) -> Value:
        if name in self.graph.layout.parents:
            return DataAxis(name)
        if name in self._labels:
            return build.const(self.graph, name, "label")
        if name in NAMESPACES:
            return Module(name)
        if name in FUNCTIONS or name in ("table", "bootstrap", "numpy", "rgbd"):
            raise Mistake(
                "type", f"`{name}` cannot stand here as a value", "call it where it belongs, or declare the name"
            )
        raise AlreadyReported

    def _value(self, declaration: syntax.Declaration) -> Value:
        match declaration:
            case syntax.Use():
                self.plan.library.use(declaration.name.text, declaration.path)
                return Module(declaration.name.text)
            case syntax.Cohort():
                return lower_cohort(self, declaration)
            case syntax.Actions():
                return actions.lower_axis(self, declaration)
            case syntax.Definition(parameters=parameters) if parameters:
                if len({parameter.text for parameter in parameters}) < len(parameters):
                    raise Mistake("syntax", "a parameter is declared twice", "rename one of them")
                return Function(declaration)
            case syntax.Contrast():
                value: Value = self._contrast(declaration)
            case _:
                assert isinstance(declaration, syntax.Definition)
                with self.at(declaration.body.span):
                    value = self._definition(declaration)
        self._register(declaration, value)
        return value

    def _definition(self, definition: syntax.Definition) -> Value:
        kind, name, body = definition.kind, definition.name.text, definition.body
        if kind in ("policy", "oracle"):
            return self._policy(definition)
        if kind == "check" and isinstance(body, syntax.Expression):
            return self.condition(body, {}, "a check")
        value = self.body(definition, {})
        if kind == "param":
            return self._param(name, value)
        if kind == "predict":
            return mark_prediction(self, name, contrasts.as_tree(self.graph, value))
        if kind == "verdict" and as_node(value).type != Type(element="label"):
            raise Mistake("type", f"a verdict must be one label, but this is {describe(value)}", "write { A when ... }")
        if kind == "summary":
            self._check_summary(definition, value)
        return value

    def _check_summary(self, definition: syntax.Definition, record: Any) -> None:
        assert isinstance(definition.body, syntax.Record)
        for entry in definition.body.entries:
            with self.reporting(entry.value.span):
                for node in leaves(contrasts.as_tree(self.graph, record[entry.name.text])):
                    if node.type.axis:
                        message = f"a summary holds values of the whole study, but this has one per `{node.type.axis}`"
                        raise Mistake("axis", message, "reduce it, as in mean(... on COHORT)")

    def _param(self, name: str, default: Value) -> Value:
        last = self.overrides.last_amendment
        replaced = last is not None and self.amended.revisions.get(name, 0) > last
        value, folders = default, [self.folder]
        if name in self.overrides.texts and not replaced:
            given = override_value(self.overrides.texts[name])
            self._check_override(name, given, default)
            value = map_leaves(given, partial(build.const, self.graph), self.graph)
            folders = list(self.overrides.folders.get(name, [Path()]))
        parts = leaves(contrasts.as_tree(self.graph, value))
        if all(part.op == "const" for part in parts) and not isinstance(value, Policy):
            self.plan.params[name] = plain = literal(value, "a param")
            for index, text in enumerate(plain if isinstance(plain, list) else [plain]):
                if isinstance(text, str):
                    self.param_texts[text] = (f"{name}[{index}]" if isinstance(plain, list) else name, folders)
        return value

    def _check_override(self, name: str, given: Any, default: Value) -> None:
        element = default.type.element if isinstance(default, Node) else None
        if (
            element in ("number", "flag")
            and given is not None
            and build.const(self.graph, given).type.element != element
        ):
            message = f"--set {name}={self.overrides.texts[name]:.40} is not {describe(default)}"
            raise Mistake("type", message, "write a number, or true or false in small letters, as the default does")

    def _policy(self, definition: syntax.Definition) -> Policy:
        self.in_oracle = definition.kind == "oracle"
        if isinstance(definition.body, syntax.Choice):
            policy = lower_choice(self, definition.body, self._on_cohort, self._cost)
        else:
            policy = as_policy(self.body(definition, {}))
        attrs = {"name": definition.name.text, "axis": policy.axis}
        return replace(policy, weights=self.graph.node(definition.kind, [policy.weights], policy.weights.type, **attrs))

    def _on_cohort(self, function: Function, cohorts: Cohorts) -> Value:
        return self.apply(function, {function.definition.parameters[0].text: cohorts})

    def _cost(self, axis: str) -> Node | None:
        declaration = self.amended.by_name[axis]
        if not isinstance(declaration, syntax.Actions) or "cost" not in actions.attributes(declaration):
            return None
        cost = as_node(actions.attribute(self, axis, "cost"))
        build.expect(cost, ("number",), "`cost`")
        return cost

    def _inference(self) -> dict[str, Any]:
        declaration = self.amended.by_name.get("<inference>")
        if not isinstance(declaration, syntax.Definition):
            fix = "add: inference bootstrap(draws = 10000, seed = 1, level = 0.95)"
            raise Mistake("type", "a contrast needs the protocol's `inference`", fix)
        return self.once(
            "inference", "inference", declaration.span, partial(contrasts.lower_inference, self, declaration)
        )

    def _contrast(self, declaration: syntax.Contrast) -> Value:
        cohorts, value = self.cohorts(declaration.cohorts, {}), self.lower(declaration.value, {})
        with self.at(declaration.value.span):
            if isinstance(value, Function):
                value = self._on_cohort(value, replace(cohorts, resampled=True))
            return contrasts.lower_contrast(self.graph, as_node(value), cohorts, self._inference())

    def _register(self, declaration: syntax.Declaration, value: Value) -> None:
        name = declaration.name
        _check_nesting(value)
        if isinstance(value, Policy | Contrast):
            tree = value.weights if isinstance(value, Policy) else value.node
        else:
            try:
                tree = contrasts.as_tree(self.graph, value)  # type: ignore[assignment]
            except ExpansionError:
                raise
            except Mistake:
                return  # a name for a cohort, an axis or a function
        self.plan.targets[name.text] = target = Target(declaration.kind, name.text, name.span, tree)
        for node in target.nodes if declaration.kind != "summary" else ():
            if node.op not in ("const", "field"):
                self.graph.names.setdefault(node, name.text)


def _check_nesting(value: Any) -> None:
    for _ in range(MAX_VALUE_NESTING):
        level = value if isinstance(value, list) else [value]
        branches = {id(each): each for each in level if isinstance(each, list | dict)}.values()
        value = [item for each in branches for item in (each.values() if isinstance(each, dict) else each)]
        if not value:
            return
    raise Mistake("type", f"lists and records nest more than {MAX_VALUE_NESTING} deep", "flatten them")
