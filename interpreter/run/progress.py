"""How far a record is with its plan. This needs neither the data nor the user's code."""

from collections.abc import Iterator

from ..plan.model import Plan, Stage, Target, fitted_parts
from ..record.files import Json
from ..record.history import History, work_name
from .keys import Keys

EVALUATING = ("require", "decide", "report")


class Progress:
    def __init__(self, plan: Plan, history: History, binding: Json | None = None) -> None:
        """`binding` is that of an amendment that is not yet recorded."""
        self.plan, self.history, self.keys = plan, history, Keys(plan, binding or history.binding)
        self._stage_keys = {stage: self.keys.stage(stage) for stage in plan.stages}

    def stage(self, stage: Stage) -> str:
        """One of done, skipped, started and waiting."""
        started = any(event["stage"] == stage.name for event in self.history.of("start"))
        return self.history.stages.get(self._stage_keys[stage]) or ("started" if started else "waiting")

    def is_over(self, stage: Stage) -> bool:
        return self._stage_keys[stage] in self.history.stages

    def evaluated(self) -> Iterator[tuple[Stage, Target]]:
        """Every check, verdict and summary that a stage asks for, in order."""
        for stage in self.plan.stages:
            for statement in (each for each in stage.statements if each.verb in EVALUATING):
                yield from ((stage, target) for target in self.plan.with_successors(statement.targets))

    def outcomes(self) -> dict[str, Json]:
        """The results that hold under the present plan, by name."""
        keys = [self.keys.target(target, stage) for stage, target in self.evaluated()]
        keys += [self.keys.target(target) for target in self.plan.of_kind("contrast", "policy", "oracle")]
        return {found["name"]: found for key in keys if (found := self.history.outcomes.get(key))}

    def failed(self) -> list[str]:
        """Checks that ever failed and that no amendment has superseded."""
        return list({each["name"]: None for each in self.history.failures if each["name"] not in self.plan.successors})

    def uncleared(self) -> list[str]:
        """Checks that ever failed, and whose successors have not all passed."""
        outcomes, failures = self.outcomes(), {each["name"] for each in self.history.failures}

        def holds(name: str) -> bool:
            if name in self.plan.successors:
                return all(map(holds, self.plan.successors[name]))
            return name not in failures and name in outcomes and outcomes[name]["value"] == "passed"

        return sorted(name for name in failures if not holds(name))

    def status(self) -> str:
        complete = all(map(self.is_over, self.plan.stages))
        if self.failed() or (complete and self.uncleared()):
            return "FAIL"
        if self.history.deviated:
            return "DEVIATED"
        amended = f"_WITH_AMENDMENT_{len(self.history.amendments)}" if self.history.amendments else ""
        return f"PASS{amended}" if complete else "INCOMPLETE"

    def done(self) -> dict[str, str]:
        """All finished work that holds under the present plan, in words by key."""
        history, keys = self.history, self.keys
        work = {each["key"]: work_name(each) for each in self.outcomes().values()}
        work |= {
            key: f"seal {t.name}" for t in self.plan.of_kind("predict") if history.seals.get(key := keys.target(t))
        }
        for target in (target for statement in self.plan.statements("freeze") for target in statement.targets):
            work |= {
                key: f"freeze {target.name}"
                for n in fitted_parts(target.nodes)
                if (key := keys.node(n)) in history.frozen
            }
        return work

    def stored(self) -> set[str]:
        """The stored files that the present plan reads."""
        done = self.done()
        sealed = {file for key in done for _, file in self.history.seals.get(key, [])}
        return sealed | {self.history.frozen[key] for key in done if key in self.history.frozen}
