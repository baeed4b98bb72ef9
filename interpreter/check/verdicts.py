"""Proves with z3 that each verdict table is exclusive and total, and finds a witness where it is not."""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import Any

import z3

from caju_dsl.grammar import nodes as syntax

from ..diagnostics import Diagnostic
from ..plan.contrasts import fields_of
from ..plan.graph import Node, upstream
from ..plan.model import Plan

MAX_CLAUSES = 200
# A count of solver steps, so that a proof succeeds or fails alike on every machine; the timeout is a backstop.
EFFORT, TIMEOUT_MS = 2_000_000, 10_000
COUNTS = ("n", "positive", "tied", "negative")

_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "negate": operator.neg,
    "abs": lambda x: z3.If(x < 0, -x, x),
    "min": lambda a, b: z3.If(a < b, a, b),
    "max": lambda a, b: z3.If(a < b, b, a),
    "==": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_ON_FLAGS: dict[str, Callable[..., Any]] = {"and": z3.And, "or": z3.Or, "not": z3.Not}


def check_verdicts(plan: Plan) -> Iterator[Diagnostic]:
    fires: dict[syntax.Span, list[bool]] = defaultdict(list)
    labels = {}
    for node, table in plan.tables.items():
        if len(table.clauses) > MAX_CLAUSES:
            yield Diagnostic("type", table.span, f"a verdict has at most {MAX_CLAUSES} clauses", "split the table")
            continue
        proof = _Proof(plan, node)
        yield from proof.faults(table)
        for index, clause in enumerate(table.clauses):
            fires[clause.span].append(any(fires[clause.span]) or proof.can_fire(index))
            labels[clause.span] = clause.label.text
    for span in (span for span, fired in fires.items() if not any(fired)):
        fix = "its condition is impossible, or the clauses above take all its cases: reorder or remove it"
        yield Diagnostic("verdict-overlap", span, f"the clause {labels[span]} can never fire", fix, "warning")


class _Proof:
    def __init__(self, plan: Plan, verdict: Node) -> None:
        self.plan, self.verdict = plan, verdict
        self.solver = z3.SimpleSolver()
        self.solver.set(rlimit=EFFORT, timeout=TIMEOUT_MS)
        self.codes: dict[str, int] = {}  # text stands as a number
        self.terms: dict[Node, Any] = {}
        self.contrasts: dict[Node, dict[str, Any]] = {}
        for node in upstream(verdict.args, _modelled_inputs):
            self.terms[node] = self._term(node)
        self.conditions = [self._flag(arg) for arg in verdict.args]

    def faults(self, table: syntax.Clauses) -> Iterator[Diagnostic]:
        for index, clause in enumerate(table.clauses):
            if clause.yields or not index:
                continue
            found = self.solver.check(self.conditions[index], z3.Or(self.conditions[:index]))
            fix = f"if the earlier clause wins, write `else {clause.label.text} when ...`; or tighten the conditions"
            if found == z3.sat:
                model = self.solver.model()
                other = next(i for i in range(index) if z3.is_true(model.eval(self.conditions[i], True)))
                witness = self._witness([self.verdict.args[other], self.verdict.args[index]])
                message = f"{table.clauses[other].label.text} and {clause.label.text} both hold{witness}"
                yield Diagnostic("verdict-overlap", clause.span, message, fix)
            elif found == z3.unknown:
                message = f"{clause.label.text} could not be proven to exclude the clauses above it"
                yield Diagnostic("verdict-overlap", clause.span, message, fix)
        if table.clauses[-1].condition and (found := self.solver.check(z3.Not(z3.Or(self.conditions)))) != z3.unsat:
            message = "this table could not be proven to cover every case"
            if found == z3.sat:
                message = f"no clause holds{self._witness(self.verdict.args)}"
            yield Diagnostic("verdict-gap", table.span, message, "add a clause, or end with `otherwise LABEL`")

    def can_fire(self, index: int) -> bool:
        return bool(self.solver.check(self.conditions[index], *map(z3.Not, self.conditions[:index])) != z3.unsat)

    def _witness(self, conditions: Sequence[Node]) -> str:
        model, texts = self.solver.model(), {code: text for text, code in self.codes.items()}
        shown = {}
        for node in upstream(conditions, lambda node: () if node.op == "verdict" else _modelled_inputs(node)):
            if node.op != "const" and (node.op == "verdict" or not _modelled_inputs(node)):
                value = model.eval(self.terms[node], True)
                if z3.is_bool(value):
                    shown[self._name(node)] = str(value).lower()
                elif node.type.element in ("text", "label"):
                    shown[self._name(node)] = texts.get(int(_float(value)), "any other text")
                else:
                    shown[self._name(node)] = f"{_float(value):.6g}"
        return " when " + ", ".join(f"{name} = {value}" for name, value in shown.items()) if shown else ""

    def _name(self, node: Node) -> str:
        if node.op == "get" and node.args[0].type.element == "Contrast":
            return f"{self._name(node.args[0])}.{node['name']}"
        if node.op == "chosen":
            return self._name(node.args[0])
        return str(
            node["name"] if node.op == "free" else self.plan.graph.names.get(node) or self.plan.source_of(node.span)
        )

    def _code(self, text: str) -> Any:
        return z3.RealVal(self.codes.setdefault(text, len(self.codes)))

    def _number(self, node: Node) -> Any:
        term = self.terms[node]
        return z3.If(term, z3.RealVal(1), z3.RealVal(0)) if z3.is_bool(term) else term

    def _flag(self, node: Node) -> Any:
        term = self.terms[node]
        return term if z3.is_bool(term) else term != 0

    def _term(self, node: Node) -> Any:
        if node.op == "const" and isinstance(value := node["value"], bool | int | float | str):
            if isinstance(value, bool | str):
                return z3.BoolVal(value) if isinstance(value, bool) else self._code(value)
            return z3.RealVal(str(Fraction(repr(value))))
        if node.op == "verdict":
            result = self._code(node["labels"][-1])
            for condition, label in zip(node.args[-2::-1], node["labels"][-2::-1], strict=True):
                result = z3.If(self._flag(condition), self._code(label), result)
            return result
        if _modelled_inputs(node):
            return self._operation(node)
        if node.op == "get" and node.args[0].type.element == "Contrast":
            return self._fields(node.args[0])[node["name"]]
        term = z3.Bool(node.digest) if node.type.element == "flag" else z3.Real(node.digest)
        if node.op == "chosen":
            self.solver.add(z3.Or([term == self._code(name) for name in node["arms"]]))
        elif node.op == "tail" or _is_share(node):
            self.solver.add(term >= 0, term <= 1)
        elif _is_count(node):
            self.solver.add(term >= 0, term == z3.ToReal(z3.Int(f"{node.digest} whole")))
        return term

    def _operation(self, node: Node) -> Any:
        name, args = node["name"], node.args
        if name in _ON_FLAGS:
            return _ON_FLAGS[name](*map(self._flag, args))
        if name == "if":
            return z3.If(
                self._flag(args[0]), *map(self._flag if node.type.element == "flag" else self._number, args[1:])
            )
        return _ON_NUMBERS[name](*map(self._number, args))

    def _fields(self, contrast: Node) -> dict[str, Any]:
        if contrast not in self.contrasts:
            self.contrasts[contrast] = f = {
                name: z3.ToReal(z3.Int(contrast.digest + name)) if name in COUNTS else z3.Real(contrast.digest + name)
                for name in fields_of(contrast)
            }
            # A percentile interval need not hold the mean, so that is not assumed.
            self.solver.add(f["low"] <= f["high"], f["n"] >= 1)
            if contrast["per_unit"]:
                self.solver.add(f["positive"] + f["tied"] + f["negative"] == f["n"], *(f[name] >= 0 for name in COUNTS))
                self.solver.add(f["loo_min"] <= f["mean"], f["mean"] <= f["loo_max"])
                for one, three in (("top1", "top3"), ("abs_top1", "abs_top3")):
                    self.solver.add(f[one] >= 0, f[one] <= f[three], f[three] <= 1)
        return self.contrasts[contrast]


def _modelled_inputs(node: Node) -> Sequence[Node]:
    """What z3 does not model, it treats as a free variable."""
    if node.op == "map" and node["name"] in ("<", "<=", ">", ">=") and any(a.type.element == "text" for a in node.args):
        return ()
    modelled = node.op == "verdict" or (node.op == "map" and node["name"] in (*_ON_NUMBERS, *_ON_FLAGS, "if"))
    return node.args if modelled else ()


def _reduced(node: Node) -> Node | None:
    """The reduction to units behind a statistic of a cohort."""
    inner = node.args[0].args[0] if node.op == "total" else None
    return inner if inner and inner.op == "reduce" else None


def _is_share(node: Node) -> bool:
    inner = _reduced(node)
    return bool(inner and inner["name"] == node["name"] == "mean" and inner.args[0].type.element == "flag")


def _is_count(node: Node) -> bool:
    inner = _reduced(node)
    return bool(inner and node["name"] == "sum" and (inner["name"] == "count" or inner.args[0].type.element == "flag"))


def _float(value: Any) -> float:
    return float((value.approx(12) if z3.is_algebraic_value(value) else value).as_fraction())
