"""Lowers expressions: names, operators, fields, indexing and calls."""

from functools import reduce

from caju_dsl.grammar import nodes as syntax

from ..diagnostics import AlreadyReported, Mistake, did_you_mean, listed
from . import actions, build, contrasts
from .arguments import bind
from .calls import lower_call
from .context import Context, Locals
from .functions import FUNCTIONS, elementwise
from .graph import ExpansionError, Label, Node, Type
from .library import NAMESPACES
from .values import ArmAxis, Cohorts, Contrast, DataAxis, Function, Module, Policy, Value, as_node, describe, map_leaves

MAX_DEPTH = 1500


class Expressions(Context):
    _depth = 0

    def lower(self, expression: syntax.Expression, scope: Locals) -> Value:
        self._depth += 1
        outer, self.graph.span = self.graph.span, expression.span
        try:
            self.graph.spend()
            if self._depth > MAX_DEPTH:
                message = f"definitions nest more than {MAX_DEPTH:,} deep"
                raise ExpansionError("type", message, "declare each step above the one that uses it")
            return self._lower(expression, scope)
        except Mistake as mistake:
            mistake.span = mistake.span or expression.span
            raise
        finally:
            self._depth, self.graph.span = self._depth - 1, outer

    def _lower(self, expression: syntax.Expression, scope: Locals) -> Value:
        match expression:
            case syntax.Constant(value=value):
                return build.const(self.graph, value)
            case syntax.Name(text=name):
                return scope[name] if name in scope else self.declared(name)
            case syntax.ListOf(items=items):
                return [self.lower(item, scope) for item in items]
            case syntax.Record(entries=entries):
                return self._record(entries, scope)
            case syntax.Operation(operator=operator, operands=operands):
                return self._operate(operator, [self.lower(operand, scope) for operand in operands])
            case syntax.Conditional():
                return self._conditional(expression, scope)
            case syntax.Attribute(owner=owner, name=name):
                found = self.lower(owner, scope)
                with self.at(expression.span if isinstance(found, ArmAxis | DataAxis) else name.span):
                    return self._attribute(found, name.text)
            case syntax.Index(owner=owner, index=index):
                return self._index(self.lower(owner, scope), self.lower(index, scope))
        assert isinstance(expression, syntax.Call)
        return self._call(expression, scope)

    def _record(self, entries: tuple[syntax.Entry, ...], scope: Locals) -> Value:
        record: dict[str, Value] = {}
        for entry in entries:
            with self.reporting(entry.span):
                if entry.name.text in record:
                    raise Mistake("syntax", f"`{entry.name.text}` is declared twice", "rename one", entry.name.span)
                record[entry.name.text] = self.lower(entry.value, scope)
        if len(record) < len(entries):
            raise AlreadyReported
        return record

    def _operate(self, operator: str, operands: list[Value]) -> Value:
        graph = self.graph
        if operator in ("not in", "!="):
            equal = self._operate({"not in": "in", "!=": "=="}[operator], operands)
            mixed = isinstance(equal, Node) and equal.type.element == "number"
            return elementwise(graph, *(("-", [build.const(graph, 1), equal]) if mixed else ("not", [equal])))
        if operator == "in":
            item, items = operands
            if not isinstance(items, list) or not items:
                raise Mistake("type", f"`in` needs a list of values, but got {describe(items)}", "write x in [a, b]")
            tests = [self._equal(item, each) for each in items]
            return reduce(lambda a, b: elementwise(graph, "or", [a, b]), tests)
        if operator == "==":
            return self._equal(*operands)
        if operator == "+" and isinstance(operands[0], Cohorts) and isinstance(operands[1], Cohorts):
            return Cohorts(tuple(sorted({*operands[0].names, *operands[1].names})))
        return elementwise(graph, operator, operands)

    def _equal(self, a: Value, b: Value) -> Value:
        graph = self.graph
        if all(isinstance(side, Node) and side.op == "const" for side in (a, b)) and None in (
            values := [as_node(side)["value"] for side in (a, b)]
        ):
            return build.const(graph, values[0] is values[1])
        if isinstance(b, Policy) and not isinstance(a, Policy):
            a, b = b, a
        if not isinstance(a, Policy):
            return elementwise(graph, "==", [a, b])
        if isinstance(b, ArmAxis | Policy) and (axis := b.name if isinstance(b, ArmAxis) else b.axis) != a.axis:
            raise Mistake("axis", f"an arm of `{a.axis}` is compared with one of `{axis}`", "compare along one axis")
        if isinstance(b, ArmAxis):
            return build.apply(graph, ">", a.weights, build.const(graph, 0)) if a.pure else a.weights
        if isinstance(b, Policy) and not (a.pure and b.pure):
            return build.over(graph, "sum", build.apply(graph, "*", a.weights, b.weights), None, a.axis)
        return elementwise(graph, "==", [build.chosen(graph, a), contrasts.as_tree(graph, b)])

    def _conditional(self, expression: syntax.Conditional, scope: Locals) -> Value:
        condition = self.node(expression.condition, scope)
        with self.at(expression.condition.span):
            build.expect(condition, ("flag",), "`if`")
        if condition.op == "const" and condition["value"] is not None:
            return self.lower(expression.then if condition["value"] else expression.otherwise, scope)
        return self._either(condition, self.lower(expression.then, scope), self.lower(expression.otherwise, scope))

    def _either(self, condition: Node, a: Value, b: Value) -> Value:
        if isinstance(a, dict) and isinstance(b, dict) and a.keys() == b.keys():
            self.graph.spend()
            return {name: self._either(condition, a[name], b[name]) for name in a}
        if not (isinstance(a, Policy) and isinstance(b, Policy)):
            return elementwise(self.graph, "if", [condition, a, b])
        if a.axis != b.axis:
            raise Mistake("axis", f"one branch chooses along `{a.axis}`, the other along `{b.axis}`", "use one axis")
        if a.axis in condition.type.arms or condition.type.pixels:
            fix = "pick an arm in the condition, as in x[A] > 0, and reduce images to a number"
            raise Mistake("axis", "a policy's condition needs one answer a row", fix)
        return Policy(a.axis, build.apply(self.graph, "if", condition, a.weights, b.weights), a.pure and b.pure)

    def _attribute(self, owner: Value, name: str) -> Value:
        if isinstance(owner, DataAxis):
            return self._field(owner.name, name)
        if isinstance(owner, ArmAxis):
            return actions.attribute(self, owner.name, name)
        if isinstance(owner, Contrast):
            return contrasts.field(self.graph, owner, name)
        if isinstance(owner, dict):
            if name not in owner:
                fix = did_you_mean(name, owner, f"it has {listed(owner, 12)}")
                raise Mistake("unknown-name", f"this record has no field `{name}`", fix)
            found: Value = owner[name]
            return found
        if isinstance(owner, Node) and owner.op == "free":
            return contrasts.field(self.graph, contrasts.free_contrast(self.graph, owner["name"]), name)
        if isinstance(owner, Node) and owner.type.element == "any":
            if owner.op == "call" and self.plan.kernels[owner["kernel"]].any_keyword and owner["metric"]:
                self._check_keyword(owner, name)
            return build.field_of(self.graph, owner, name)
        fix = "call it with (...)" if isinstance(owner, Module) else "only records, axes and contrasts have fields"
        raise Mistake("type", f"{describe(owner)} has no field `{name}`", fix)

    def _check_keyword(self, call: Node, name: str) -> None:
        """A built-in metric of any keywords, such as stats.holm, answers under the same names."""
        names = [keyword for keyword, _ in call["arguments"]]
        if self.plan.kernels[call["kernel"]].builtin and name not in names:
            fix = did_you_mean(name, names, f"it has {listed(names)}")
            raise Mistake("unknown-name", f"`{call['kernel']}` was given no `{name}`", fix)

    def _field(self, axis: str, name: str) -> Node:
        fields = self.graph.layout.fields
        for field in fields:
            if (field.axis, field.name) == (axis, name):
                pixels = field.element == "pixels"
                kind = Type(axis, (), "number" if pixels else field.element, pixels)
                label = Label(field.role == "truth", field.role == "future")
                return self.graph.node("field", (), kind, label, name=name, role=field.role)
        fix = did_you_mean(f"{axis}.{name}", map(str, fields), "declare it in `data`")
        raise Mistake("unknown-name", f"`{axis}` has no field `{name}`", fix)

    def _index(self, owner: Value, index: Value) -> Value:
        graph = self.graph
        if isinstance(index, Policy):
            picked: Value = map_leaves(owner, lambda leaf: build.under(graph, as_node(leaf), index), graph)
            return picked
        key = index["value"] if isinstance(index, Node) and index.op == "const" else None
        if isinstance(owner, list) and type(key) is int and 0 <= key < len(owner):
            item: Value = owner[key]
            return item
        if isinstance(owner, Node) and key is not None:
            name = actions.arm_name(key)
            axes = [axis for axis in owner.type.arms if name in graph.arms.get(axis, ())]
            array = type(key) is int and key >= 0 and owner.type.element == "any"
            if len(axes) + array > 1:
                fix = "pick the arm by name, declaring the arms as `actions NAME { A(...) B(...) }`"
                raise Mistake("axis", f"[{name}] could mean more than one axis here", fix)
            if axes:
                return build.pick(graph, owner, axes[0], graph.arms[axes[0]].index(name))
            if array:
                return build.field_of(graph, owner, key)
        fix = "write x[ARM] or x[POLICY]; lists and a kernel's columns count from 0"
        raise Mistake("type", f"{describe(owner)} cannot be indexed by this", fix)

    def _call(self, call: syntax.Call, scope: Locals) -> Value:
        match call.function:
            case syntax.Name(text=name) if name in FUNCTIONS and name not in scope and not self._is_function(name):
                return FUNCTIONS[name](self, name, call, scope)
            case syntax.Attribute(owner=owner, name=name):
                library = isinstance(owner, syntax.Name) and owner.text in NAMESPACES and not self._is_use(owner.text)
                found = Module(owner.text) if library and isinstance(owner, syntax.Name) else self.lower(owner, scope)
                if isinstance(found, Module):
                    with self.at(call.function.span):
                        known = self.plan.kernels.get(f"{found.name}.{name.text}")
                        signature = known or self.plan.library.signature(found.name, name.text)
                    return lower_call(self, signature, call, scope)
                if isinstance(found, Node) and found.op == "free":
                    found = contrasts.free_contrast(self.graph, found["name"])
                if isinstance(found, Contrast) and name.text in contrasts.TAILS:
                    margin = self.node(bind(name.text, call.arguments, ("margin",))["margin"], scope)
                    return contrasts.tail(self.graph, found, name.text, margin)
        function = self.lower(call.function, scope)
        if not isinstance(function, Function):
            raise Mistake("type", f"{describe(function)} cannot be called", "drop the (...)", call.function.span)
        definition = function.definition
        bound = bind(definition.name.text, call.arguments, [parameter.text for parameter in definition.parameters])
        return self.apply(function, {name: self.lower(value, scope) for name, value in bound.items()})

    def apply(self, function: Function, arguments: Locals) -> Value:
        definition = function.definition
        if set(arguments) != {parameter.text for parameter in definition.parameters}:
            raise Mistake("type", f"`{definition.name.text}` must take one parameter, a cohort", "write let f(C) = ...")
        with self.inside(("call", id(definition)), definition.name.text):
            return self.body(definition, arguments)

    def body(self, definition: syntax.Definition, scope: Locals) -> Value:
        if isinstance(definition.body, syntax.Expression):
            return self.lower(definition.body, scope)
        assert isinstance(definition.body, syntax.Clauses)
        table = definition.body
        conditions = [
            self.condition(clause.condition, scope, "a verdict") if clause.condition else build.const(self.graph, True)
            for clause in table.clauses
        ]
        labels, yields = [clause.label.text for clause in table.clauses], [clause.yields for clause in table.clauses]
        node = self.graph.node("verdict", conditions, Type(element="label"), labels=labels, yields=yields)
        self.plan.tables.setdefault(node, table)
        return node

    def condition(self, expression: syntax.Expression, scope: Locals, what: str) -> Node:
        with self.at(expression.span):
            node = self.node(expression, scope)
            build.expect(node, ("flag",), what)
            if node.type.axis or node.type.pixels:
                message = f"{what} needs one answer, but this has one per `{node.type.axis or 'pixel'}`"
                raise Mistake("axis", message, "reduce it, as in all(... on COHORT) or mean(... on COHORT) > 0")
            if node.type.arms:
                message = f"{what} needs one answer, but this has one for each arm of `{node.type.arms[0]}`"
                raise Mistake("axis", message, f"pick an arm, or write all(... over {node.type.arms[0]})")
        return node

    def _is_function(self, name: str) -> bool:
        declaration = self.amended.by_name.get(name)
        return isinstance(declaration, syntax.Definition) and bool(declaration.parameters)

    def _is_use(self, name: str) -> bool:
        return isinstance(self.amended.by_name.get(name), syntax.Use)
