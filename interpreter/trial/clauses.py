"""The part of a plan between a study's statistics and its verdicts, evaluated for many simulated studies at once."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..diagnostics import did_you_mean, listed
from ..errors import CajuError
from ..plan.contrasts import UNIT_FIELDS
from ..plan.graph import COLLECTORS, Node, draw_inputs, upstream
from ..plan.model import UNDETERMINED, Plan, Target, fitted_parts, is_fit
from ..plan.operations import ARITHMETIC, COMPARISONS, LOGIC
from ..run.block import Block
from ..run.calls import Tally
from ..run.code import Kernels
from ..run.compute import apply, skipped
from ..run.evaluate import in_words
from ..run.table import Table, make, pack

TRIAL = "#trial"  # one more arm axis, which sorts before the others
THREE_VALUED = (*LOGIC, *COMPARISONS, *ARITHMETIC, "if")  # these answer only where the unknown does not matter


class Clauses:
    def __init__(self, plan: Plan, verdict: str | None, assume: Mapping[str, str]) -> None:
        self.plan, self.verdicts = plan, _verdicts(plan, verdict)
        self._roots = [target.nodes[0] for target in self.verdicts]
        self._frozen = {n for s in plan.statements("freeze") for each in s.targets for n in fitted_parts(each.nodes)}
        self.assumed: dict[Node, Table] = {}
        names = self._names()
        for name, text in assume.items():
            if (node := names.get("".join(name.split()))) is None:
                fix = did_you_mean(
                    name, names, "name a let or policy that a verdict reads, or write a statistic's text"
                )
                raise CajuError(f"--assume {name}: no verdict reads such a value of the whole study", fix)
            self.assumed[node] = _assumed(plan, name, node, text)
        self.steps = upstream(self._roots, self._inputs)
        leaves = [node for node in self.steps if self._is_leaf(node) and node not in self.assumed]
        self.contrasts = [node for node in leaves if node.op == "contrast"]
        self.collected = [node for node in leaves if node.op in COLLECTORS]
        self.held = [node for node in leaves if node.op not in ("contrast", *COLLECTORS)]  # choices, fits and files
        self.fields = {node["name"] for node in self.steps if node.op == "get" and node.args[0] in self.contrasts}
        self.unit_fields = sorted(self.fields & {*UNIT_FIELDS})

    def _is_leaf(self, node: Node) -> bool:
        if node.op in ("policy", "oracle"):
            return any(each.op in COLLECTORS for each in upstream([node]))
        return node.op in ("contrast", "file", *COLLECTORS) or is_fit(node) or node in self._frozen

    def _inputs(self, node: Node) -> Sequence[Node]:
        return () if node in self.assumed or self._is_leaf(node) else draw_inputs(node)

    def _names(self) -> dict[str, Node]:
        nodes = [
            node for node in upstream(self._roots, self._inputs) if node.op not in ("const", "contrast", *COLLECTORS)
        ]
        names = {self.plan.source_of(node.span).replace(" ", ""): node for node in nodes}
        return names | {name: each.nodes[0] for name, each in self.plan.targets.items() if each.tree in nodes}

    def name(self, node: Node) -> str:
        return self.plan.graph.names.get(node) or self.plan.source_of(node.span)

    def readers(self, leaves: Sequence[Node]) -> list[str]:
        """What a user would call these leaves: rows go by the statistic that is taken of them."""
        rows = {node for node in leaves if node.op in COLLECTORS}
        nodes = (n for n in self.steps if (n in leaves and n not in rows) or not rows.isdisjoint(self._inputs(n)))
        return list(dict.fromkeys(map(self.name, nodes)))

    def labels(self, verdict: Target) -> Iterator[tuple[str, bool]]:
        """Each label, and whether a condition leads to it, as none does to `otherwise`."""
        table = self.plan.tables.get(verdict.nodes[0])
        return ((clause.label.text, bool(clause.condition)) for clause in (table.clauses if table else ()))

    def decide(self, known: Mapping[Node, Table], trials: int, kernels: Kernels, block: Block) -> dict[str, list[str]]:
        """Each verdict's label in each trial. A leaf that is not `known` is unknown, as a missing value is."""
        values, unknown = {**known, **self.assumed}, set[Node]()
        with in_words(self.plan):
            for node in (node for node in self.steps if node not in values):
                inputs = self._inputs(node)
                if self._is_leaf(node) or not unknown.isdisjoint(inputs):
                    unknown.add(node)
                    # A reducer, a default or a kernel would take "unknown" for "absent", and answer all the same.
                    if node.op != "verdict" and not (node.op == "map" and node["name"] in THREE_VALUED):
                        values[node] = replace(skipped(node, kernels.arms), skipped=False)
                        continue

                def step(args: list[Table], node: Node = node) -> Table:
                    return apply(node, args, block, kernels, "cpu", Tally())

                args = [values[each] for each in inputs]
                values[node] = _one_by_one(step, args, trials) if node.op in ("verdict", "tail") else step(args)
        found = {target.name: values[target.nodes[0]] for target in self.verdicts}
        return {name: [_of(t, i).item() or UNDETERMINED for i in range(trials)] for name, t in found.items()}


def _of(table: Table, trial: int) -> Table:
    return table.change(lambda array: array[trial], arms=table.arms[1:]) if TRIAL in table.arms else table


def _one_by_one(step: Callable[[list[Table]], Table], args: list[Table], trials: int) -> Table:
    found = [step([_of(arg, trial) for arg in args]).item() for trial in range(trials)]
    return make(None, (TRIAL,), *pack(found, (trials, 1)))


def _verdicts(plan: Plan, name: str | None) -> list[Target]:
    decided = {target.name: target for statement in plan.statements("decide") for target in statement.targets}
    if not decided:
        raise CajuError("no stage decides a verdict, so there is nothing to simulate", "add `decide` to a stage")
    if name is not None and name not in decided:
        fix = did_you_mean(name, decided, f"the stages decide {listed(decided)}")
        raise CajuError(f"--verdict {name}: no stage decides it", fix)
    return [decided[name]] if name else list(decided.values())


def _assumed(plan: Plan, name: str, node: Node, text: str) -> Table:
    arms = [plan.graph.arms.get(axis, ()) for axis in node.type.arms]
    if node.op in ("policy", "oracle"):
        if len(arms) == 1 and text in arms[0]:
            return Table(None, node.type.arms, (np.array(arms[0]) == text).astype(np.float64)[:, None])
        raise CajuError(f"--assume {name}: {text!r} is not one of its arms", f"write one of {listed(arms[0])}")
    shape, element = tuple(map(len, arms)), node.type.element
    if element in ("text", "label") and not shape:
        return Table(None, (), *pack([text], (1,)))
    with suppress(ValueError, RecursionError):
        value = np.array(json.loads(text))
        kinds = {"flag": "b", "number": "if"}.get(element, "bif")
        if value.shape == shape and value.dtype.kind in kinds and np.isfinite(value).all():
            return Table(None, node.type.arms, value[..., None])
    one = "true or false" if element == "flag" else "a number"
    fix = f"write a list with {one} for each arm of {listed(node.type.arms)}" if shape else f"write {one}"
    raise CajuError(f"--assume {name}: {text!r} is not a value that it can have", fix)
