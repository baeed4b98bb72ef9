"""What `power` found."""

import math
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from rich.console import Group, RenderableType

from caju_dsl.kernels.errors import InputError

from ..errors import CajuError
from ..record import files
from ..report.layout import grid, plain
from .printed import Printed


@dataclass(frozen=True)
class Curve:
    shares: dict[str, list[float]]  # of each label, at each of the sizes
    needed: dict[str, int | None]  # for each label but that of `otherwise`: the fewest units that reach the target


@dataclass(frozen=True, repr=False)
class Power(Printed):
    unit: str
    units: list[int]
    verdicts: dict[str, Curve]
    contrasts: dict[str, dict[str, float]]  # the effect and spread that were simulated
    target: float
    trials: int
    seed: int
    notes: list[str]

    @property
    def standard_error(self) -> float:
        """The Monte Carlo error of a share of one half, which is the largest."""
        return 0.5 / math.sqrt(self.trials)

    def to_json(self) -> dict[str, Any]:
        return {"ok": True, **asdict(self), "standard_error": self.standard_error}

    def plot(self, path: str | os.PathLike[str]) -> Path:
        """Write the shares as stacked bars, to an .svg file."""
        from caju_dsl.kernels import drawing, plot

        bars = {
            name: {
                f"{units:,}": {label: round(100 * shares[index]) for label, shares in curve.shares.items()}
                for index, units in enumerate(self.units)
            }
            for name, curve in self.verdicts.items()
        }
        try:
            figure = plot.stacked(bars, x_label=f"{self.unit}s", y_label="% of simulated studies")
        except InputError as error:
            raise CajuError(f"the plot would be too full: {error}", "pick one --verdict, or fewer --units") from None
        files.write(svg_path(Path(path)), drawing.draw(figure))
        return Path(path)

    def __rich__(self) -> RenderableType:
        moments = ((name, f"{each['effect']:.4g}", f"{each['spread']:.4g}") for name, each in self.contrasts.items())
        error = f"{100 * self.standard_error:.1f} points (one standard error)"
        return Group(
            *grid("Contrasts", ("", "effect", "spread"), moments),
            *(part for name, curve in self.verdicts.items() for part in self._curve(name, curve)),
            *(plain(f"Note: {note}") for note in self.notes),
            plain(f"{self.trials:,} simulated studies a size, seed {self.seed}. Monte Carlo error: at most {error}."),
        )

    def _curve(self, name: str, curve: Curve) -> Iterator[RenderableType]:
        rows = zip(self.units, *curve.shares.values(), strict=True)
        cells = ([f"{units:,}", *(f"{share:6.1%}" for share in shares)] for units, *shares in rows)
        yield from grid(f"Verdict {name}", (f"{self.unit}s", *curve.shares), cells)
        reached = {label: units for label, units in curve.needed.items() if units}
        for label, units in reached.items():
            start = "already with" if units == self.units[0] else "with about"
            yield plain(f"  {label} reaches {self.target:.0%} {start} {units:,} {self.unit}s.", "bold")
        if curve.needed and not reached:
            labels = " or ".join(curve.needed) if len(curve.needed) < 3 else "any label that a condition leads to"
            yield plain(
                f"  No size up to {self.units[-1]:,} {self.unit}s gives {labels} a chance of {self.target:.0%}.", "bold"
            )
        yield ""


def svg_path(path: Path) -> Path:
    if path.suffix.lower() != ".svg":
        raise CajuError(f"--plot {path}: the plot is an SVG image", "end the name with .svg")
    return path
