"""What `power` is asked."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..errors import CajuError

FEWEST_UNITS, MOST_UNITS, MOST_SIZES = 2, 200_000, 30
FEWEST_TRIALS, MOST_TRIALS = 100, 100_000
LARGEST = 1e100  # so that squares stay finite


@dataclass(frozen=True)
class Question:
    effect: Mapping[str, float]
    spread: Mapping[str, float]
    correlation: float
    assume: Mapping[str, str]
    pilot: str | None
    verdict: str | None
    units: Sequence[int]
    target: float
    trials: int
    seed: int

    def __post_init__(self) -> None:
        ranges = [
            *((f"--effect {name}", value, -LARGEST, LARGEST) for name, value in self.effect.items()),
            *((f"--spread {name}", value, 0, LARGEST) for name, value in self.spread.items()),
            *(("--units", value, FEWEST_UNITS, MOST_UNITS) for value in self.units),
            ("the number of sizes in --units", len(self.units), 0, MOST_SIZES),
            ("--correlation", self.correlation, -1, 1),
            ("--target", self.target, 0.01, 1),
            ("--trials", self.trials, FEWEST_TRIALS, MOST_TRIALS),
            ("--seed", self.seed, 0, math.inf),
        ]
        for option, value, least, most in ranges:
            if not least <= value <= most:
                raise CajuError(f"{option} is {value}", f"give a number from {least:g} to {most:g}")
        if self.pilot and self.correlation:
            raise CajuError("a pilot brings its own correlations", "drop --correlation")
