"""Scales the seconds in a rehearsal's ledger up to the real cohorts."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..record.files import Json
from ..run.members import Members, union


@dataclass
class Spent:
    """What one stage took."""

    seconds: float = 0.0
    commits: dict[tuple[str, ...], list[Json]] = field(default_factory=lambda: defaultdict(list))  # of each seal
    read: set[str] = field(default_factory=set)

    @property
    def sealing(self) -> float:
        return float(sum(commit["seconds"] for commits in self.commits.values() for commit in commits))

    def units(self, members: Members) -> int:
        cohorts = self.read.union(*(commits[0]["cohort"] for commits in self.commits.values()))
        return len(union(members, tuple(cohorts))) if cohorts else 0


@dataclass(frozen=True)
class Timed:
    members: Members
    stages: Mapping[str, Spent]

    @classmethod
    def of(cls, members: Members, events: Sequence[Json]) -> "Timed":
        stages, spent = {}, Spent()
        for event in events:
            if event["event"] == "seal":
                spent.commits[*event["cohort"], *event["predictions"]].append(event)
            elif event["event"] == "read":
                spent.read.update(event["cohort"])
            elif event["event"] == "stage":
                spent.seconds, stages[event["stage"]], spent = event["seconds"], spent, Spent()
        return cls(members, stages)


def estimate(stage: str, runs: Sequence[Timed], real: Members) -> float:
    """`runs` grow in size. The last two give the cost of a unit apart from the fixed cost."""
    last = runs[-1].stages[stage]
    units, wanted = last.units(runs[-1].members), last.units(real)
    if len(runs) > 1 and (added := units - last.units(runs[-2].members)):
        return last.seconds + max(last.seconds - runs[-2].stages[stage].seconds, 0) * (wanted - units) / added
    overlap = min(1.0, last.seconds / last.sealing) if last.sealing else 1.0  # of blocks computed side by side
    sealing = sum(_whole_seal(commits, runs[-1].members, real) for commits in last.commits.values())
    growth = len(union(real, read)) / len(union(runs[-1].members, read)) if (read := tuple(last.read)) else 1
    return overlap * sealing + max(last.seconds - last.sealing, 0) * growth


def _whole_seal(commits: Sequence[Json], members: Members, real: Members) -> float:
    """The first block also pays for loading and compiling, which happens once."""
    warm, cohort = commits[1:] or commits, tuple(commits[0]["cohort"])
    pace = sum(commit["seconds"] for commit in warm) / sum(len(commit["units"]) for commit in warm)
    more = len(union(real, cohort)) - len(union(members, cohort))
    return float(sum(commit["seconds"] for commit in commits) + pace * more)
