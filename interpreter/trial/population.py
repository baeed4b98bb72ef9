"""Where the units of a simulated study come from."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ..errors import CajuError
from ..plan.graph import Node
from ..plan.operations import Array
from ..run.table import Table
from .clauses import TRIAL


@dataclass
class Population:
    normal: dict[Node, tuple[float, float]] = field(default_factory=dict)  # each contrast's mean and spread
    correlation: float = 0.0  # between the normal contrasts of one cohort
    points: dict[Node, Array] = field(default_factory=dict)  # each contrast's value on each pilot unit
    rows: dict[Node, Table] = field(default_factory=dict)  # whatever else is read from each pilot unit
    held: Mapping[Node, Table] = field(default_factory=dict)
    strata: Array = field(default_factory=lambda: np.zeros(1, np.int64))  # of each pilot unit
    notes: list[str] = field(default_factory=list)

    def __contains__(self, node: Node) -> bool:
        return any(node in each for each in (self.normal, self.points, self.rows, self.held))

    def moments(self) -> dict[Node, tuple[float, float]]:
        return {node: (float(x.mean()), float(x.std())) for node, x in self.points.items()} | self.normal

    def slots(self, units: int) -> Array:
        """Each simulated unit's stratum, ascending, in the pilot's proportions."""
        return np.sort(self.strata)[(2 * np.arange(units) + 1) * len(self.strata) // (2 * units)]

    def draw(self, units: int, trials: int, seed: list[int]) -> tuple[dict[Node, Array], dict[Node, Table]]:
        """Per-unit values as (trials, units), and rows. A larger study extends a smaller one, to steady the curve."""
        values, rows = {}, {}
        if self.normal:
            scores = np.random.default_rng([*seed, 0]).standard_normal((units, trials, len(self.normal)))
            for (node, (mean, spread)), mix in zip(self.normal.items(), self._mixing(), strict=True):
                values[node] = np.ascontiguousarray((mean + spread * (scores @ mix)).T)
        if self.points or self.rows:
            slots, sizes = self.slots(units), np.bincount(self.strata)
            within = np.random.default_rng([*seed, 1]).random((units, trials)).T * sizes[slots]
            taken = np.argsort(self.strata, kind="stable")[(np.cumsum(sizes) - sizes)[slots] + within.astype(np.int64)]
            values |= {node: np.ascontiguousarray(points[taken]) for node, points in self.points.items()}
            rows = {node: _resampled(table, taken) for node, table in self.rows.items()}
        return values, rows

    def _mixing(self) -> Array:
        cohorts = [node["cohort"] for node in self.normal]
        matrix = np.array([[self.correlation * (a == b) for a in cohorts] for b in cohorts], np.float64)
        np.fill_diagonal(matrix, 1)
        variances, axes = np.linalg.eigh(matrix)
        if variances.min() < -1e-9:
            message = f"{len(cohorts)} contrasts cannot all have a correlation of {self.correlation} with each other"
            raise CajuError(message, f"give {-1 / (len(cohorts) - 1):.2g} or more")
        root: Array = axes * np.sqrt(variances.clip(0)) @ axes.T
        return root


def _resampled(table: Table, taken: Array) -> Table:
    dim = table.cell_dim
    return table.change(lambda array: np.moveaxis(array.take(taken, dim), dim, 0), arms=(TRIAL, *table.arms))
