"""Puts arms and record fields back in their declared order, which the ledger's sorted keys lose."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..plan.model import Plan
from ..plan.values import Tree


class Order:
    def __init__(self, plan: Plan, tree: Tree | None = None, groups: Sequence[str] = ()) -> None:
        """`tree` is how the value was declared; `groups` orders the keys that came from the data."""
        declared = [*plan.graph.arms.values(), *_declared(plan, tree)]
        self._declared = {frozenset(keys): keys for keys in declared}
        self._groups = {name: place for place, name in enumerate(groups)}

    def __call__(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            keys = self._declared.get(frozenset(value)) or sorted(value, key=self._rank)
            return {key: self(value[key]) for key in keys}
        return [self(item) for item in value] if isinstance(value, list) else value

    def _rank(self, key: str) -> tuple[int, int, str]:
        return self._groups.get(key, len(self._groups)), len(key) if key.isdecimal() else 0, key


def _declared(plan: Plan, tree: Tree | None) -> Iterator[Sequence[str]]:
    if isinstance(tree, dict | list):
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from _declared(plan, item)
        if isinstance(tree, dict):
            yield list(tree)
    elif tree:
        yield from (plan.graph.arms[axis] for axis in tree.type.arms if axis in plan.graph.arms)
