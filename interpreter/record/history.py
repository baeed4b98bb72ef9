"""What the ledger's events add up to."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from ..plan.model import FORMAL
from .files import Json

# What a lock ties a protocol to. An amendment restates the parts that it changes.
BINDING = ("plan", "code", "sources", "files", "data", "generated", "cohorts")


def work_name(outcome: Json) -> str:
    return f"{outcome['kind']} {outcome['name']}"


class History:
    """Work is filed under a hash of all that it depends on, so what an amendment voids is just no longer asked for."""

    def __init__(self, lock: Json, locked_text: str, audits: Mapping[int, Json]) -> None:
        self.lock, self.text, self._audits = lock, locked_text, audits
        self.binding: Json = {part: lock[part] for part in BINDING}
        self.events: list[Json] = []
        self.amendments: list[Json] = []
        self.location: Json = {}
        self.seals: dict[str, list[tuple[Json, str]]] = defaultdict(list)  # each commit, with its stored file
        self.frozen: dict[str, str] = {}
        self.frozen_dropped: dict[str, dict[str, int]] = {}  # the missing cells that each frozen value skipped
        self.outcomes: dict[str, Json] = {}
        self.failures: list[Json] = []
        self.before_deviation: dict[int, list[Json]] = {}  # the outcomes as they stood then
        self._latest: dict[str, Json] = {}
        self.stages: dict[str, str] = {}
        self.opened: dict[str, str] = {}  # each seen unit's purpose when it was first opened
        self.formal_open: Json | None = None
        self.stored: set[str] = set(lock["sources"].values())

    def add(self, event: Json) -> None:
        self.events.append(event)
        match event["event"]:
            case "lock" | "locate":
                self.location = event["location"]
            case "amend":
                self._amend([self._audits[entry["number"]] for entry in event["audits"]])
            case "seal":
                for entry in event["predictions"].values():
                    self.seals[entry["key"]].append((event, entry["file"]))
                    self.stored.add(entry["file"])
            case "freeze":
                self.frozen.update({part["key"]: part["file"] for part in event["parts"]})
                self.frozen_dropped.update({part["key"]: part["dropped"] for part in event["parts"]})
                self.stored.update(part["file"] for part in event["parts"])
            case "open":
                self._open(event)
            case "outcome":
                self.outcomes.update({result["key"]: result for result in event["results"]})
                self._latest.update({work_name(result): result for result in event["results"]})
                self.failures += [
                    each for each in event["results"] if (each["kind"], each["value"]) == ("check", "failed")
                ]
            case "stage":
                self.stages[event["key"]] = event["status"]

    def _amend(self, audits: Sequence[Json]) -> None:
        if self._latest and (deviations := [audit["number"] for audit in audits if audit["kind"] == "deviation"]):
            self.before_deviation[deviations[0]] = list(self._latest.values())
        for audit in audits:
            self.amendments.append(audit)
            self.text += "" if audit["before_lock"] else audit["text"]
            self.binding = self.binding | audit["changed"]
            for work in audit["voided"]:
                self._latest.pop(work, None)
        self.stored.update(self.binding["sources"].values())

    def _open(self, event: Json) -> None:
        for name in event["cohort"]:
            cohort: Any = self.binding["cohorts"][name]
            self.opened = dict.fromkeys(cohort["members"], cohort["purpose"]) | self.opened
            if cohort["purpose"] in FORMAL:
                self.formal_open = self.formal_open or event

    def barred(self, cohort: Json) -> list[str]:
        """The members of a selection or evaluation cohort whose truth was seen for another purpose."""
        purpose = cohort["purpose"]
        return [unit for unit in cohort["members"] if purpose in FORMAL and self.opened.get(unit, purpose) != purpose]

    def of(self, kind: str) -> list[Json]:
        return [event for event in self.events if event["event"] == kind]

    @property
    def deviated(self) -> bool:
        return any(audit["kind"] == "deviation" for audit in self.amendments)
