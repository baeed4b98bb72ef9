"""What a rehearsal found."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from rich.console import Group, RenderableType

from ..report.layout import grid, plain
from ..report.wording import shown
from .printed import Printed

MOST_CHARACTERS = 200


@dataclass(frozen=True)
class StageTime:
    units: int
    seconds: float
    real_units: int
    estimated_seconds: float


@dataclass(frozen=True, repr=False)
class Rehearsal(Printed):
    made_up_truth: dict[str, str]  # what stood in for each field
    made_up_results: dict[str, dict[str, Any]]  # checks, policies, contrasts, summaries and verdicts
    stages: dict[str, StageTime]
    estimated_seconds: float
    notes: list[str]

    def to_json(self) -> dict[str, Any]:
        return {"ok": True, **asdict(self)}

    def __rich__(self) -> RenderableType:
        stages = (
            (name, f"{each.units:,}", duration(each.seconds), f"{each.real_units:,}", duration(each.estimated_seconds))
            for name, each in self.stages.items()
        )
        return Group(
            *grid("Made-up truth", ("", ""), self.made_up_truth.items()),
            *grid("Made-up results: they show that the analysis runs, and say nothing else", ("",) * 3, self._rows()),
            *grid("Stages", ("", "units", "took", "real units", "estimate"), stages),
            *(plain(f"Note: {note}") for note in self.notes),
            plain("The rehearsal reached the end. No real truth was used, and nothing was kept.", "bold"),
            plain(f"The real run should take roughly {duration(self.estimated_seconds)} on this machine."),
        )

    def _rows(self) -> Iterator[tuple[str, str, str]]:
        for section, results in self.made_up_results.items():
            for index, (name, value) in enumerate(results.items()):
                brief = {key: value[key] for key in ("mean", "low", "high", "n")} if section == "contrasts" else value
                text = shown(brief)
                yield section * (not index), name, text[:MOST_CHARACTERS] + " ..." * (len(text) > MOST_CHARACTERS)


def duration(seconds: float) -> str:
    size, unit = (3600, "h") if seconds >= 5400 else (60, "min") if seconds >= 90 else (1, "s")
    return f"{seconds / size:,.{int(seconds < 10 * size)}f} {unit}"
