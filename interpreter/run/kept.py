"""Sealed predictions and frozen values: loaded by their logged hashes, never computed again."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from caju_dsl.kernels.sources.base import Indices

from ..errors import RunError
from ..plan.graph import Node
from ..plan.model import Plan
from ..record import codec
from ..record.files import Json
from ..record.history import History
from ..record.record import Record
from ..record.store import Store
from .arguments import FileMissingError
from .block import Block, Index
from .keys import Keys
from .table import Table, merge

CACHED_FILES = 24


def encode(tables: Sequence[Table]) -> bytes:
    plain = [
        {"axis": t.axis, "arms": t.arms, "values": t.values, "valid": None if t.known.all() else t.valid}
        for t in tables
    ]
    return codec.encode(plain)


class _Commits(NamedTuple):
    files: list[str]
    units: list[Indices]
    of_unit: Indices  # each unit's commit, or -1


class Kept:
    def __init__(self, plan: Plan, keys: Keys, history: History, store: Store, index: Index, *, unpickle: bool) -> None:
        self._plan, self._keys, self._history, self._index = plan, keys, history, index
        self._store, self._unpickle = store, unpickle
        self._commits: dict[str, _Commits] = defaultdict(lambda: _Commits([], [], np.full(len(index.ids), -1)))
        self._seal_keys = {target.name: keys.target(target) for target in plan.of_kind("predict")}
        self._load = lru_cache(CACHED_FILES)(self._decode)
        self._others: dict[str, Record] = {}

    def _decode(self, digest: str) -> list[Table]:
        return [Table(**each) for each in codec.decode(self._store.get(digest), unpickle=self._unpickle)]

    def sealed_units(self, name: str) -> NDArray[np.bool_]:
        commits = self._commits[name]
        for event, file in self._history.seals.get(self._seal_keys[name], [])[len(commits.files) :]:
            commits.units.append(units := self._index.positions(event["units"]))
            commits.of_unit[units] = len(commits.files)
            commits.files.append(file)
        return commits.of_unit >= 0

    def sealed(self, node: Node, block: Block) -> Table:
        """`sealed_units` must have shown that the block's units are sealed."""
        commits = self._commits[node["name"]]
        held = ((commits.units[i], commits.files[i]) for i in np.unique(commits.of_unit[block.units]))
        return self._cells_of(block, [(units, self._load(file)[node["part"]]) for units, file in held])

    def _cells_of(self, block: Block, commits: Sequence[tuple[Indices, Table]]) -> Table:
        parts = []
        for units, table in commits:
            axis = str(table.axis)
            if np.array_equal(units, block.units):
                return table
            whole = self._index.block(units)
            wanted = np.flatnonzero(np.isin(units, block.units)[whole.owners(axis, whole.unit)])
            parts.append((whole.cells[axis][wanted], table.take(wanted)))
        return merge(parts)

    def is_frozen(self, node: Node) -> bool:
        return self._keys.node(node) in self._history.frozen

    def frozen(self, node: Node) -> Table:
        return self._load(self._history.frozen[self._keys.node(node)])[0]

    def dropped(self, node: Node) -> dict[str, int]:
        """The missing cells that were skipped when this value was frozen."""
        return self._history.frozen_dropped[self._keys.node(node)]

    def recalled(self, node: Node, block: Block) -> Table:
        """What another run sealed last under the same name, for the same units."""
        folder, name = self._plan.files[node["file"]].parent, node["name"]
        if not folder.is_dir():
            raise FileMissingError(f"the other run, {folder}, is not here")
        other = self._others.get(node["file"]) or self._others.setdefault(node["file"], Record(folder))
        lacking, parts = set(block.ids[block.unit].tolist()), []
        for event in reversed(other.history.of("seal")):
            if name in event["predictions"] and (found := lacking.intersection(event["units"])):
                lacking -= found
                part = self._index.block(self._index.positions(sorted(found)))
                commit = self._foreign(node, other, event)
                parts.append((part.cells[str(node.type.axis)], self._cells_of(part, [commit])))
        if lacking:
            raise RunError(f"{folder} has no `{name}` sealed for {block.unit} {min(lacking)!r}", "name a run that has")
        return merge(parts)

    def _foreign(self, node: Node, other: Record, event: Json) -> tuple[Indices, Table]:
        with suppress(codec.PickledError, IndexError, KeyError):
            stored = codec.decode(other.store.get(event["predictions"][node["name"]]["file"]), unpickle=False)
            table, units = Table(**stored[node["part"]]), self._index.positions(event["units"])
            shape = [len(self._plan.graph.arms[axis]) for axis in node.type.arms]
            shape.append(self._index.block(units).size(node.type.axis))
            if (table.axis, table.arms) == node.type[:2] and list(table.values.shape[: len(shape)]) == shape:
                return units, table
        message = f"`{node['name']}` in {other.folder} is not plain data with the same axes, arms and cells as here"
        raise RunError(message, "name a run of the same protocol on the same units")
