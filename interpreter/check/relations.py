"""Which cohorts share units: as far as their declarations show, or exactly once the ids are known."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..plan.model import Plan


class Relations:
    def __init__(self, plan: Plan, members: Mapping[str, NDArray[Any]] | None = None) -> None:
        self._cohorts, self._members = plan.cohorts, members
        self._ancestors: dict[str, set[str]] = {}
        for name, cohort in plan.cohorts.items():
            self._ancestors[name] = {name}.union(*(self._ancestors[parent] for parent in cohort.parents))
        self._known: dict[tuple[str, str], bool] = {}

    def overlap(self, these: Iterable[str], those: Iterable[str]) -> bool:
        return any(self._share(a, b) for b in those for a in these)

    def _share(self, a: str, b: str) -> bool:
        if self._members is None:
            return a in self._ancestors[b] or b in self._ancestors[a] or self._is_all(a) or self._is_all(b)
        if (a, b) not in self._known:
            self._known[a, b] = bool(np.isin(self._members[a], self._members[b]).any())
        return self._known[a, b]

    def _is_all(self, name: str) -> bool:
        cohort = self._cohorts[name]
        return not (cohort.parents or cohort.where or cohort.first or cohort.split)

    def covered(self, names: Iterable[str]) -> set[str]:
        """Every cohort that surely lies within the union of these."""
        known, size = set(names), -1
        if any(map(self._is_all, known)):
            return set(self._cohorts)
        while size < len(known):
            size = len(known)
            for name, cohort in self._cohorts.items():
                if cohort.parents and known.issuperset(cohort.parents):
                    known.add(name)
                if (split := cohort.split) and not cohort.where and known.issuperset(part.name for part in split.parts):
                    shares = sum(part.size or 0 for part in split.parts if part.percent)
                    if split.parts[-1].size is None or (shares == 100 and all(part.percent for part in split.parts)):
                        known.update(cohort.parents)
        return known
