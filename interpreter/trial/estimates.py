"""A contrast's fields in many simulated studies of one size."""

from collections.abc import Set
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np

from caju_dsl.kernels import bootstrap

from ..plan.contrasts import UNIT_FIELDS
from ..plan.graph import Node
from ..plan.operations import Array
from ..run.table import Table, pack
from .clauses import TRIAL

MOST_RESAMPLED = 1000  # units; with more, the replicates of a mean are as good as normal
MOST_DRAWS = 20_000


class Estimator:
    """The protocol's seed fixes its resamples, so all trials share them and their replicates are one product."""

    def __init__(self, contrast: Node, strata: Array, fields: Set[str]) -> None:
        self._plan = bootstrap.Bootstrap(min(contrast["draws"], MOST_DRAWS), contrast["seed"], contrast["level"])
        self._strata, self._fields, self._units = strata, fields, len(strata)

    @cached_property
    def _counts(self) -> Array:
        """How often each draw takes each unit."""
        strata = self._strata if self._strata.any() else None
        draws = np.concatenate([*bootstrap.resamples(self._units, self._plan, strata)])
        slots = draws + self._units * np.arange(len(draws))[:, None]
        return np.bincount(slots.ravel(), minlength=slots.size).reshape(slots.shape).astype(np.float64)

    @cached_property
    def _scores(self) -> Array:
        return np.array([NormalDist().inv_cdf((draw + 0.5) / self._plan.draws) for draw in range(self._plan.draws)])

    def _replicates(self, values: Array) -> Array:
        if self._units <= MOST_RESAMPLED:
            means: Array = values @ self._counts.T / self._units
            return means
        parts = np.split(values, np.flatnonzero(np.diff(self._strata)) + 1, axis=1)
        error = np.sqrt(sum(part.var(1) * part.shape[1] for part in parts)) / self._units
        replicates: Array = values.mean(1)[:, None] + error[:, None] * self._scores
        return replicates

    def __call__(self, values: Array) -> Table:
        """`values` is (trials, units), with the units in the order of their strata. Unread fields are left out."""
        estimates: list[dict[str, Any]] = []
        for points, replicates in zip(values, self._replicates(values), strict=True):
            estimates.append(estimate := {"mean": points.mean(), "n": self._units, "replicates": replicates})
            if not self._fields.isdisjoint(("low", "high")):
                estimate["low"], estimate["high"] = bootstrap.interval(replicates, self._plan.level)
            if not self._fields.isdisjoint(UNIT_FIELDS):
                estimate.update(bootstrap.describe(points))
        return Table(None, (TRIAL,), *pack(estimates, (len(values), 1)))
