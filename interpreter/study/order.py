"""Checks that the ledger's events follow the plan: nothing out of turn, nothing twice, nothing left out."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from ..diagnostics import listed
from ..plan.model import FORMAL, Stage, Statement, Target, fitted_parts
from ..record.files import Json
from ..run.progress import EVALUATING, Progress

Result = tuple[str, str, str]  # kind, name and key


class Order:
    """Follows one plan, from the lock or an amendment to the next amendment."""

    def __init__(self, progress: Progress) -> None:
        self.progress, self.plan, self.keys, self.history = progress, progress.plan, progress.keys, progress.history
        self._steps = [(stage, statement) for stage in self.plan.stages for statement in stage.statements]
        self._cursor = 0  # a resumed run skips what is done, so the events never go back to an earlier step
        self._stage: Stage | None = None
        self._sealed: dict[str, set[str]] = defaultdict(set)
        for key, commits in self.history.seals.items():
            self._sealed[key].update(unit for event, _ in commits for unit in event["units"])
        self._members: dict[tuple[str, ...], set[str]] = {}

    def faults(self, event: Json) -> Iterator[str]:
        """Before the event joins the history."""
        in_a_stage = event["event"] in ("seal", "open", "stage") or event.get("statement") is not None
        if in_a_stage and (self._stage is None or event["stage"] != self._stage.name):
            yield f"stage `{event['stage']}` is not the stage that was started"
            return
        match event["event"]:
            case "start":
                yield from self._start(event["stage"])
            case "seal":
                yield from self._seal(event)
            case "freeze":
                yield from self._freeze(event)
            case "open":
                yield from self._open(event)
            case "read" if not self._units(event["cohort"]) <= self.history.opened.keys():
                yield f"the truth of {listed(event['cohort'])} is read before it is open"
            case "outcome":
                yield from self._outcome(event)
            case "stage":
                yield from self._end(event)

    def _units(self, cohort: list[str]) -> set[str]:
        if (names := tuple(cohort)) not in self._members:
            cohorts = self.history.binding["cohorts"]
            self._members[names] = {unit for name in names if name in cohorts for unit in cohorts[name]["members"]}
        return self._members[names]

    def _frozen_by(self, statement: Statement) -> set[str]:
        targets = statement.targets if statement.verb == "freeze" else ()
        return {self.keys.node(node) for target in targets for node in fitted_parts(target.nodes)}

    def _start(self, name: str) -> Iterator[str]:
        self._stage = next((stage for stage in self.plan.stages if not self.progress.is_over(stage)), None)
        if self._stage is None or self._stage.name != name:
            yield f"stage `{name}` is started out of turn"

    def _advance(self, matches: Callable[[Statement], bool], what: str) -> Iterator[str]:
        ahead = list(enumerate(self._steps))[self._cursor :]
        found = next((index for index, (stage, each) in ahead if stage is self._stage and matches(each)), None)
        if found is None:
            yield f"this `{what}` is not in the plan, or comes after a step that the plan puts later"
        elif found != self._cursor:
            self._cursor = found
            yield from self._undone(found)
        yield from self._stopped()

    def _stopped(self) -> Iterator[str]:
        if failed := self.progress.failed():
            yield f"the run goes on after the failed check {listed(failed)}"

    def _end(self, event: Json) -> Iterator[str]:
        stage, done = self._stage, event["status"] == "done"
        assert stage
        if event["key"] != self.keys.stage(stage):
            yield f"stage `{stage.name}` ends, but not as the plan has it"
        elif stage.never_runs if done else stage.when is None:
            yield f"stage `{stage.name}` is recorded as {event['status']}, against its condition"
        elif done:
            yield from self._undone(len(self._steps))
        yield from self._stopped()
        self._stage = None

    def _freeze(self, event: Json) -> Iterator[str]:
        keys = {part["key"] for part in event["parts"]}
        if not any(keys <= self._frozen_by(statement) for _, statement in self._steps[self._cursor :]):
            yield f"`{event['name']}` is frozen later than the plan says, or not as it says"
        if not keys.isdisjoint(self.history.frozen):
            yield f"`{event['name']}` is frozen twice"

    def _open(self, event: Json) -> Iterator[str]:
        yield from self._advance(lambda each: (each.verb, [*each.cohort]) == ("open", event["cohort"]), "open")
        if self.plan.purposes(event["cohort"]) & {*FORMAL} and (uncleared := self.progress.uncleared()):
            yield f"formal truth is opened before the failed check {listed(uncleared)} is cleared"

    def _seal(self, event: Json) -> Iterator[str]:
        named = {(name, entry["key"]) for name, entry in event["predictions"].items()}

        def matches(statement: Statement) -> bool:
            planned = (statement.verb, [*statement.cohort]) == ("seal", event["cohort"])
            return planned and named <= {(target.name, self.keys.target(target)) for target in statement.targets}

        yield from self._advance(matches, "seal")
        if not self._units(event["cohort"]).issuperset(event["units"]):
            yield f"units are sealed that are not in {listed(event['cohort'])}"
        for name, entry in event["predictions"].items():
            if twice := self._sealed[entry["key"]].intersection(event["units"]):
                yield f"`{name}` is sealed a second time for {listed(sorted(twice))}"
            self._sealed[entry["key"]].update(event["units"])

    def _outcome(self, event: Json) -> Iterator[str]:
        results = {(each["kind"], each["name"], each["key"]) for each in event["results"]}
        if len(results) < len(event["results"]) or any(key in self.history.outcomes for *_, key in results):
            yield "a result is recorded a second time"
        if event["statement"] is not None:
            named = dict(enumerate(self._stage.statements if self._stage else ())).get(event["statement"])
            yield from self._advance(lambda each: each is named and results <= self._asked_by(each), "result")
        elif not results <= set(map(self._result, self.plan.of_kind("contrast", "policy", "oracle"))):
            yield "a result is recorded that the plan does not hold"

    def _result(self, target: Target, stage: Stage | None = None) -> Result:
        return "policy" if target.kind == "oracle" else target.kind, target.name, self.keys.target(target, stage)

    def _asked_by(self, statement: Statement) -> set[Result]:
        targets = self.plan.with_successors(statement.targets) if statement.verb in EVALUATING else ()
        return {self._result(target, self._stage) for target in targets}

    def _undone(self, end: int) -> Iterator[str]:
        """The present stage's steps before `end` that are not on record. A seal or a fit may need a skipped stage."""
        excused = any(self.progress.stage(stage) == "skipped" for stage in self.plan.stages)
        for statement in (each for stage, each in self._steps[:end] if stage is self._stage):
            units = self._units([*statement.cohort])
            if statement.verb == "seal":
                sealed = (self._sealed[self.keys.target(target)] for target in statement.targets if target.nodes)
                done = excused or all(units <= each for each in sealed)
            elif statement.verb == "freeze":
                done = excused or self._frozen_by(statement) <= self.history.frozen.keys()
            else:
                done = units <= self.history.opened.keys() and all(
                    key in self.history.outcomes for *_, key in self._asked_by(statement)
                )
            if not done:
                yield f"`{statement}` should be done by now, and is not on record"
