"""Places intervals and their per-unit points along a scale, in percent of its width, for the page to draw."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from caju_dsl.kernels.plot import jitter, spread

from ..plan.graph import Node
from ..plan.model import Plan
from ..plan.operations import COMPARISONS
from ..record.files import Json

MOST_TICKS = 5
MARGIN = 4  # percent
SMALLEST, LARGEST = 1e-300, 1e300


class Scale(NamedTuple):
    low: float
    high: float

    @classmethod
    def of(cls, estimates: Sequence[Json], marks: Sequence[float]) -> "Scale":
        """Wide enough for zero, the marks, the intervals and the points."""
        values = [0.0, *marks]
        for each in estimates:
            values += [value for value in (each["mean"], each["low"], each["high"], *each["points"]) if value]
        low, high = max(min(values), -LARGEST), min(max(values), LARGEST)
        return cls(low, high) if high - low > SMALLEST else cls(-1, 1)

    def at(self, value: float) -> str:
        share = min(max((value - self.low) / (self.high - self.low), 0), 1)
        return f"{MARGIN + share * (100 - 2 * MARGIN):.1f}%"

    def ticks(self) -> list[float]:
        least = (self.high - self.low) / MOST_TICKS
        power = 10.0 ** math.floor(math.log10(least))
        step = next(power * each for each in (1, 2, 5, 10, 20) if power * each >= least)
        return [step * count for count in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]

    def dots(self, points: Sequence[float]) -> list[tuple[str, str]]:
        return [(self.at(x), f"{50 + y:.0f}%") for x, y in zip(points, jitter(len(points), 36), strict=True)]


def thinned(points: Sequence[float], among: int) -> list[float]:
    """The contrasts of a page share one figure's worth of points."""
    return [points[index] for index in spread(len(points), among)]


def thresholds(plan: Plan) -> dict[Node, list[float]]:
    """For each contrast, the constants that the protocol compares its mean or its interval with."""
    found: dict[Node, set[float]] = {}
    for node in plan.graph.nodes.values():
        if node.op == "map" and node["name"] in COMPARISONS:
            for field, other in (node.args, node.args[::-1]):
                is_estimate = field.op == "get" and field["name"] in ("mean", "low", "high")
                if is_estimate and other.op == "const" and other["value"]:
                    found.setdefault(field.args[0], set()).add(other["value"])
    return {node: sorted(values) for node, values in found.items() if node.op == "contrast"}
