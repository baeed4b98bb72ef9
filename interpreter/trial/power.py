"""Simulates studies of growing size, and counts the labels that the protocol's own clauses give them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from ..diagnostics import did_you_mean, listed
from ..errors import CajuError
from ..plan.graph import Node
from ..plan.model import UNDETERMINED, Target
from ..record.record import require_locked
from ..run.block import Block
from ..run.code import Kernels
from ..run.stages import Listener
from ..study.paths import Study
from .clauses import Clauses
from .curves import Curve, Power
from .estimates import MOST_DRAWS, Estimator
from .pilot import from_pilot
from .population import Population
from .question import Question
from .rehearse import present_plan

GROUP = 100  # trials evaluated together
LADDER = [10 * 2**step for step in range(14)]
SORTED_RUNGS = 10  # medians, shares and leave-one-out means sort each trial's units, so their ladder ends sooner
NEARLY_ALWAYS = 0.95
PRECISION = 0.03  # of the number of units needed; the Monte Carlo error is larger


class _Simulation:
    def __init__(
        self, clauses: Clauses, population: Population, kernels: Kernels, question: Question, listener: Listener
    ) -> None:
        self.clauses, self.population, self.kernels = clauses, population, kernels
        self.question, self.listener = question, listener
        self._counts: dict[int, dict[str, Counter[str]]] = {}

    def counts(self, units: int) -> dict[str, Counter[str]]:
        if units in self._counts:
            return self._counts[units]
        clauses, population, trials = self.clauses, self.population, self.question.trials
        counts = {verdict.name: Counter[str]() for verdict in clauses.verdicts}
        slots, no_rows = population.slots(units), Block(clauses.plan.graph.layout, {}, {}, {})
        estimators: dict[bool, Estimator] = {}
        for done in range(0, trials, GROUP):
            self.listener("simulate", done, trials)
            size = min(GROUP, trials - done)
            values, known = population.draw(units, size, [self.question.seed, done])
            for node, points in values.items():
                # An assumed spread is the one within strata.
                strata = node in population.points
                fresh = Estimator(node, slots * strata, clauses.fields)
                known[node] = estimators.setdefault(strata, fresh)(points)
            for name, labels in clauses.decide({**known, **population.held}, size, self.kernels, no_rows).items():
                counts[name].update(labels)
        self.listener("simulate", trials, trials)
        return self._counts.setdefault(units, counts)

    def share(self, verdict: Target, label: str, units: int) -> float:
        return self.counts(units)[verdict.name][label] / self.question.trials

    def sizes(self) -> Iterator[int]:
        """Doubling, until each verdict has a label that nearly always comes out."""
        enough = max(self.question.target, NEARLY_ALWAYS)
        for units in LADDER[: SORTED_RUNGS if self.clauses.unit_fields else None]:
            yield units
            if all(
                any(
                    tested and self.share(verdict, label, units) >= enough
                    for label, tested in self.clauses.labels(verdict)
                )
                for verdict in self.clauses.verdicts
            ):
                return

    def curve(self, verdict: Target, sizes: Sequence[int]) -> Curve:
        written = list(self.clauses.labels(verdict))
        seen = (label for units in sizes for label in self.counts(units)[verdict.name])
        labels = dict.fromkeys([*(label for label, _ in written), *seen])
        shares = {label: [self.share(verdict, label, units) for units in sizes] for label in labels}
        return Curve(shares, {label: self._needed(verdict, label, sizes) for label, tested in written if tested})

    def _needed(self, verdict: Target, label: str, sizes: Sequence[int]) -> int | None:
        def reaches(units: int) -> bool:
            return self.share(verdict, label, units) >= self.question.target

        if (enough := next(filter(reaches, sizes), None)) is None:
            return None
        short = max((units for units in sizes if units < enough), default=enough)
        while enough - short > max(1, PRECISION * enough):
            middle = (short + enough) // 2
            short, enough = (short, middle) if reaches(middle) else (middle, enough)
        return enough


def power(study: Study, texts: Mapping[str, str], question: Question, listener: Listener) -> Power:
    plan = present_plan(study, texts)
    clauses = Clauses(plan, question.verdict, question.assume)
    contrasts = _contrasts(clauses, question)
    if question.pilot:
        require_locked(study.folder)
        population, kernels = from_pilot(study, clauses, question.pilot)
    else:
        population = Population(correlation=question.correlation)
        kernels = Kernels.of(plan, study.file.parent, plan.data.paths if plan.data else ())
    for name, node in contrasts.items():
        _assume(population, name, node, question)
    _require_units(clauses, population)
    simulation = _Simulation(clauses, population, kernels, question, listener)
    with kernels.importable():
        sizes = sorted({*map(int, question.units)}) or list(simulation.sizes())
        curves = {verdict.name: simulation.curve(verdict, sizes) for verdict in clauses.verdicts}
    moments = {clauses.name(node): {"effect": e, "spread": s} for node, (e, s) in population.moments().items()}
    notes = [*population.notes, *_notes(clauses, population, curves)]
    return Power(plan.graph.unit, sizes, curves, moments, question.target, question.trials, question.seed, notes)


def _contrasts(clauses: Clauses, question: Question) -> dict[str, Node]:
    """Those that the question says something about."""
    read = {each.name: each.nodes[0] for each in clauses.plan.of_kind("contrast") if each.nodes[0] in clauses.contrasts}
    for name in (name for name in (*question.effect, *question.spread) if name not in read):
        fix = did_you_mean(name, read, f"they read {listed(read) or 'none'}")
        raise CajuError(f"the verdicts read no contrast `{name}`", fix)
    return {name: node for name, node in read.items() if name in question.effect or name in question.spread}


def _assume(population: Population, name: str, node: Node, question: Question) -> None:
    """With a pilot, an effect shifts its values and a spread stretches them."""
    mean, spread = population.moments().get(node, (None, None))
    effect, wanted = question.effect.get(name, mean), question.spread.get(name, spread)
    if effect is None or wanted is None:
        raise CajuError(f"`{name}` needs both an effect and a spread", _how_to_assume([node], [name]))
    if node not in population.points:
        population.normal[node] = (effect, wanted)
    elif wanted and not spread:
        raise CajuError(f"`{name}` is the same on every unit of the pilot, so it cannot be stretched", "drop --spread")
    else:
        population.points[node] = effect + (population.points[node] - mean) * (wanted / spread if spread else 0)


def _how_to_assume(nodes: Sequence[Node], names: Sequence[str]) -> str:
    options = " ".join(f"--effect {name}=MEAN --spread {name}=SD" for name in names)
    functions = [name for name, node in zip(names, nodes, strict=True) if not node["per_unit"]]
    aside = f". For {listed(functions)}, a function of a cohort, SD is its standard error times the root of the units"
    return f"give {options}, the mean and standard deviation of the per-unit values{aside if functions else ''}"


def _require_units(clauses: Clauses, population: Population) -> None:
    if not (population.normal or population.points or population.rows):
        assumed = _how_to_assume(clauses.contrasts, [*map(clauses.name, clauses.contrasts)])
        fix = "name an opened cohort with --pilot" + (f", or {assumed}" if clauses.contrasts else "")
        raise CajuError("there is nothing to draw simulated units from", fix)


def _notes(clauses: Clauses, population: Population, curves: Mapping[str, Curve]) -> Iterator[str]:
    if any(UNDETERMINED in curve.shares for curve in curves.values()):
        if lacking := [node for node in clauses.contrasts if node not in population]:
            names = [*map(clauses.name, lacking)]
            yield f"{UNDETERMINED} for want of {listed(names)}: {_how_to_assume(lacking, names)}"
        if others := clauses.readers([n for n in (*clauses.held, *clauses.collected) if n not in population]):
            fix = "--assume NAME=VALUE fixes one, by this text or by any let that is made from it"
            yield f"{UNDETERMINED} for want of {listed(f'`{each}`' for each in others)}: {fix}"
    if population.normal and clauses.unit_fields:
        yield f"per-unit values are taken as normal; skew or ties would change {listed(clauses.unit_fields)}"
    if len({node["cohort"] for node in population.normal}) > 1:
        yield "each cohort is given this many units, and the cohorts are taken as independent"
    if any(node["draws"] > MOST_DRAWS for node in clauses.contrasts):
        yield f"the bootstrap is simulated with {MOST_DRAWS:,} draws"
    for stage in clauses.plan.stages:
        if stage.when and any(each in clauses.verdicts for statement in stage.statements for each in statement.targets):
            yield f"these shares hold if stage `{stage.name}` runs; its `when` is not simulated"
