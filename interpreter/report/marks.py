"""Which part of a result is "not deployable" or "in-sample": the ledger marks only the whole."""

from functools import cached_property

import numpy as np

from ..check.relations import Relations
from ..check.uses import marks
from ..plan.model import Plan
from ..plan.values import Tree, leaves
from ..record.history import History


class Marks:
    def __init__(self, plan: Plan, history: History | None) -> None:
        self._plan, self._cohorts = plan, history.binding["cohorts"] if history else {}

    def __call__(self, tree: Tree) -> list[str]:
        return marks(self._plan, self._relations, leaves(tree))

    @cached_property
    def _relations(self) -> Relations:
        return Relations(self._plan, {name: np.array(each["members"]) for name, each in self._cohorts.items()} or None)
