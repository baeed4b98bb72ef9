"""A record's results as objects."""

from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import Any

from rich.console import Console, RenderableType

from ..record.files import Json
from ..record.record import REPORT
from ..run.progress import Progress
from .integrity_file import integrity
from .results_file import results
from .terminal import closing_table


@dataclass(frozen=True)
class Contrast:
    """None stands for a missing value, and for the per-unit fields of a contrast that is a function of a cohort."""

    mean: float | None
    low: float | None
    high: float | None
    n: int
    degenerate: bool
    median: float | None = None
    loo_min: float | None = None
    loo_max: float | None = None
    top1: float | None = None
    top3: float | None = None
    abs_top1: float | None = None
    abs_top3: float | None = None
    positive: int | None = None
    tied: int | None = None
    negative: int | None = None


@dataclass(frozen=True)
class Results:
    status: str
    verdicts: dict[str, str]
    contrasts: dict[str, Contrast]
    policies: dict[str, str]
    summaries: dict[str, dict[str, Any]]
    dropped: dict[str, dict[str, int]]
    marks: dict[str, list[str]]
    folder: Path
    integrity: Json = field(repr=False)  # as in integrity.json
    _progress: Progress = field(repr=False, compare=False)

    @classmethod
    def of(cls, progress: Progress, folder: Path) -> "Results":
        found, evidence = results(progress), integrity(progress)
        contrasts = {name: Contrast(**fields) for name, fields in found["contrasts"].items()}
        plain = {name: found[name] for name in ("verdicts", "policies", "summaries", "dropped", "marks")}
        return cls(
            evidence["status"], contrasts=contrasts, folder=folder, integrity=evidence, _progress=progress, **plain
        )

    @property
    def report(self) -> Path:
        return self.folder / REPORT

    def to_json(self) -> Json:
        """What results.json holds, and the status."""
        return results(self._progress) | {"status": self.status}

    def __rich__(self) -> RenderableType:
        return closing_table(self._progress, self.report)

    def __str__(self) -> str:
        console = Console(width=120, color_system=None, force_jupyter=False)
        with console.capture() as captured:
            console.print(self)
        return captured.get()

    def _repr_html_(self) -> str:
        """The report in a frame, which keeps its styles and the notebook's apart. Its links would leave the frame."""
        from .html import render

        page = render(self._progress.plan, self._progress) + "<style>nav { display: none }</style>"
        verdicts = "".join(f"{escape(name)}: <b>{escape(label)}</b>; " for name, label in self.verdicts.items())
        style = "width: 100%; height: 40rem; border: 1px solid #8884; resize: vertical"
        frame = f'<iframe sandbox title="report" style="{style}" srcdoc="{escape(page)}"></iframe>'
        return f"<p>{verdicts}status <b>{self.status}</b></p>{frame}"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))
