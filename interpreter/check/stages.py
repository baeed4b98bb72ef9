"""Plays the stages in order, refusing any step that comes too early or too late."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from caju_dsl.grammar import Span

from ..diagnostics import Diagnostic
from ..plan.graph import Node, upstream
from ..plan.model import FORMAL, Plan, Stage, Statement, is_fit
from .relations import Relations
from .sources import cohorts_of, fixed_by, reads_truth, sources, truth_path
from .uses import IN_SAMPLE, Use, in_sample, is_applied, uses

CODE = "stage-order"


def check_stages(plan: Plan, relations: Relations) -> list[Diagnostic]:
    return list(_Timeline(plan, relations).play())


class _Timeline:
    def __init__(self, plan: Plan, relations: Relations) -> None:
        self.plan, self.relations = plan, relations
        self.opened: list[str] = []
        self.readable: set[str] = set()
        self.sealed: dict[Node, set[str]] = defaultdict(set)
        self.fixed: set[Node] = set()
        self.fixed_at_open: list[tuple[tuple[str, ...], frozenset[Node]]] = []
        self.applied: dict[tuple[Node, str], Span] = {}

    def play(self) -> Iterator[Diagnostic]:
        for stage in self.plan.stages:
            if stage.when:
                yield from self._compute([stage.when], (), stage.span, f"the condition of stage `{stage.name}`")
            for statement in stage.statements:
                yield from self._step(stage, statement)
        for target in self.plan.of_kind("contrast"):
            if self.readable.issuperset(target.nodes[0]["cohort"]):
                yield from self._compute(target.nodes, (), target.span, f"the contrast `{target.name}`")
        for (node, name), span in self.applied.items():
            yield from self._application(node, name, span)

    def _step(self, stage: Stage, statement: Statement) -> Iterator[Diagnostic]:
        verb, cohort = statement.verb, statement.cohort
        if verb == "open":
            self.opened += cohort
            self.readable = self.relations.covered(self.opened)
            self.fixed_at_open.append((cohort, frozenset(self.fixed)))
        for target in self.plan.with_successors(statement.targets):
            computed = fixed_by(verb, target.nodes)
            yield from self._compute(computed, cohort, statement.span, f"`{target.name}`")
            if verb == "decide" and stage.when:
                yield from self._conditional(stage.when, target.nodes, target.name, statement.span)
            if verb in ("freeze", "decide"):
                self.fixed.update(computed)
            if verb == "seal":
                yield from self._seal(target.name, target.nodes, statement)

    def _seal(self, name: str, nodes: Sequence[Node], statement: Statement) -> Iterator[Diagnostic]:
        for cohort in statement.cohort:
            own_fit = any(in_sample(self.plan, self.relations, node, cohort) for node in nodes)
            if self.relations.overlap([cohort], self.opened) and not own_fit:
                message = f"`{name}` is sealed on `{cohort}` after that cohort's truth is open"
                yield Diagnostic(CODE, statement.span, message, f"seal it before `open {cohort}`")
        for node in nodes:
            self.sealed[node] = self.relations.covered({*self.sealed[node], *statement.cohort})

    def _is_sealed(self, use: Use) -> bool:
        return use.node.op == "predict" and bool(use.cohort) and self.sealed[use.node].issuperset(use.cohort)

    def _is_own_fit(self, use: Use) -> bool:
        """An in-sample prediction cannot be sealed before the truth that it was fitted on is open."""
        return _is_prediction(use) and all(in_sample(self.plan, self.relations, use.node, name) for name in use.cohort)

    def _compute(self, roots: Sequence[Node], cohort: tuple[str, ...], span: Span, what: str) -> Iterator[Diagnostic]:
        def settled(use: Use) -> bool:
            return use.node in self.fixed or self._is_sealed(use) or _is_prediction(use)

        reached = list(uses(roots, cohort, settled))
        for use in filter(self._is_own_fit, list(reached)):
            reached.extend(uses([use.node], use.cohort, settled))
        names = {use.node["name"] for use in reached if use.node.op == "predict" and not self._is_sealed(use)}
        for use in reached:
            node, on = use.node, " + ".join(use.cohort)
            # A seal that reads its own cohort's truth is a leak, and is reported as one.
            if node.op == "field" and node.label.truth and (shut := set(use.cohort) - self.readable - set(cohort)):
                message = f"{what} reads the truth `{node.type.axis}.{node['name']}` of `{min(shut)}` before it is open"
                yield Diagnostic(CODE, span, message, f"put `open {min(shut)}` before this")
            elif _is_prediction(use) and use.cohort != cohort and not self._is_own_fit(use):
                owner = next((name for name in sorted(names) if node in upstream(self.plan.targets[name].nodes)), None)
                fix = f"add `seal {owner} on {on}` before `open`" if owner else "name it with `predict`, and seal that"
                message = f"{what} scores the output of `{node['kernel']}` on `{on}`, which is not sealed there"
                yield Diagnostic(CODE, span, message, fix)
            elif node.op == "recall" and self.plan.purposes(use.cohort) != {"engineering"}:
                message = f"another run's predictions are used on `{on}`, and this plan cannot vouch for them"
                yield Diagnostic("cohort-misuse", span, message, "compare them on an engineering cohort")
            for served in [is_applied(use), *self._frozen_parts(use)]:
                if served:
                    self.applied.update(
                        {(served, name): span for name in use.cohort if (served, name) not in self.applied}
                    )

    def _frozen_parts(self, use: Use) -> list[Node]:
        """A frozen value that rows read is applied to them, whatever made it."""
        fits = use.node in self.fixed and use.cohort and any(map(is_fit, upstream([use.node])))
        return [use.node] if fits else []

    def _application(self, node: Node, name: str, span: Span) -> Iterator[Diagnostic]:
        plan, purpose = self.plan, self.plan.cohorts[name].purpose
        noun = f"`{plan.graph.names.get(node, plan.source_of(node.span)[:60])}`"
        for source in filter(reads_truth, sources([node])):
            if purpose not in IN_SAMPLE and self.relations.overlap([name], source["cohort"]):
                message = f"{noun} is applied to `{name}` and depends on its truth: {truth_path(plan, node, source)}"
                place = plan.targets[plan.graph.names[node]].span if node.op in ("predict", "policy") else node.span
                yield Diagnostic("truth-leak", place, message, "fit or choose on a cohort that shares no unit with it")
                return
        opens = (fixed for cohort, fixed in self.fixed_at_open if self.relations.overlap([name], cohort))
        if purpose not in FORMAL or (fixed := next(opens, None)) is None:
            return

        def stop(each: Node) -> bool:
            return each in fixed or each.op == "given"

        loose = upstream([node], lambda each: () if stop(each) else each.args)
        learning = [each for each in loose if each not in fixed and (is_fit(each) or each.op == "choose")]
        learnt = [*filter(reads_truth, sources([node], stop)), *sources(learning, stop)]
        if any(not self.relations.overlap([name], source["cohort"]) for source in learnt):
            named = [
                plan.graph.names[each] for each in loose if each in plan.graph.names and _is_freezable(each, fixed)
            ]
            fix = f"put `freeze {named[-1]}` before" if named else "name the fit with `let`, and freeze it before"
            message = f"{noun} serves `{name}`, but its fit or choice is not frozen before that cohort is opened"
            yield Diagnostic(CODE, span, message, f"{fix} `open {name}`")

    def _conditional(self, condition: Node, verdict: Sequence[Node], name: str, span: Span) -> Iterator[Diagnostic]:
        def constant(node: Node) -> bool:
            return node.op in ("policy", "predict") or (node.op == "verdict" and node in self.fixed)

        own = cohorts_of(sources(verdict, constant) or sources(verdict))
        for cohort in sorted(cohorts_of(filter(reads_truth, sources([condition])))):
            if self.relations.overlap([cohort], own):
                message = f"whether `{name}` is decided depends on the truth of its own cohort, `{cohort}`"
                yield Diagnostic(CODE, span, message, "decide it always, and put the condition in its clauses")


def _is_prediction(use: Use) -> bool:
    return use.scored and use.node.op == "call" and use.node.type.axis is not None and not use.node["metric"]


def _is_freezable(node: Node, fixed: frozenset[Node]) -> bool:
    return node.type.axis is None and node not in fixed and bool(sources([node], fixed.__contains__))
