"""A few units of each cohort, and a gate that makes their truth up."""

import zlib
from collections.abc import Mapping, Sequence
from threading import RLock
from typing import Any

import numpy as np

from caju_dsl.kernels.sources.base import Indices

from ..plan.graph import Node
from ..plan.model import Plan
from ..run.block import Block
from ..run.gate import Gate
from ..run.kept import Kept
from ..run.members import Members
from ..run.table import Table, pack
from .guesses import labels_for

FRACTIONS = (0.2, 1.0)  # fit for a share, a colour, a distance, a divisor and a logarithm


def sample(plan: Plan, members: Members, count: int, everyone: int) -> list[Indices]:
    """Disjoint hands of units that together give each cohort `count`, if it has that many."""
    rank, taken, hands = np.random.default_rng(0).permutation(everyone), np.zeros(everyone, bool), []
    used = {name for node in plan.graph.nodes.values() if node.op != "given" for name in node.attrs.get("cohort", ())}
    used.update(name for stage in plan.stages for statement in stage.statements for name in statement.cohort)
    for name in sorted(used, key=lambda name: (len(members[name]), name)):
        free = members[name][~taken[members[name]]]
        lacking = max(count - (len(members[name]) - len(free)), 0)
        if len(hand := np.sort(free[np.argsort(rank[free])[:lacking]])):
            taken[hand] = True
            hands.append(hand)
    return hands


class MadeUpGate(Gate):
    """Serves the real inputs. No truth cell is loaded, so nothing that it serves can depend on one."""

    def __init__(self, plan: Plan, digests: Mapping[str, str], given: Mapping[str, Sequence[Any]]) -> None:
        super().__init__(plan, digests)
        self._plan, self._given, self._dealing = plan, given, RLock()
        self._dealt: dict[Node, Table] = {}
        self.described: dict[str, str] = {}

    def begin(self, hands: Sequence[Indices], kept: Kept) -> None:
        self._hands, self._kept, self._dealt, self.described = hands, kept, {}, {}

    def truth(self, units: Indices) -> dict[str, list[str] | None]:
        """None is exposed, so none goes to the exposure log."""
        return {}

    def serve(self, node: Node, block: Block) -> Table:
        field = self.field(node)
        if field.role != "truth":
            return super().serve(node, block)
        cells, seed = block.cells[field.axis], zlib.crc32(str(field).encode())
        if node.type.pixels:
            self.described[str(field)] = "images of noise from {} to {}".format(*FRACTIONS)
            shape = self.source.load(field, cells[:0], self.read).values.shape[1:]
            images = [np.random.default_rng([seed, cell]).uniform(*FRACTIONS, shape) for cell in cells.tolist()]
            return Table(field.axis, (), np.array(images).reshape(len(cells), *shape))
        with self._dealing:
            if node not in self._dealt:
                self._dealt[node] = self._deal(node, np.random.default_rng(seed))
        return self._dealt[node].take(cells)

    def _deal(self, node: Node, rng: np.random.Generator) -> Table:
        """Each hand gets each label equally often, so that a fit or a ranking metric meets them all."""
        field = self.field(node)
        size = len(self.source.axes[field.axis].ids)
        labels = list(self._given.get(str(field)) or labels_for(node, self._plan, self._values_of))
        if not labels:
            self.described[str(field)] = "fractions from {} to {}".format(*FRACTIONS)
            return Table(field.axis, (), rng.uniform(*FRACTIONS, size))
        labels = labels if field.element == "text" else [float(label) for label in labels]
        self.described[str(field)] = ", ".join(f"{each:g}" if type(each) is float else repr(each) for each in labels)
        codes = np.zeros(size, np.int64)
        for hand in self._hands:
            cells = self.index.block(hand).cells[field.axis]
            codes[cells] = rng.permutation(len(cells)) % len(labels)
        return Table(field.axis, (), pack(labels, (len(labels),))[0][codes])

    def _values_of(self, node: Node) -> list[Any]:
        units = np.sort(np.concatenate(self._hands))
        if node.op == "predict":
            units = units[self._kept.sealed_units(node["name"])[units]]
        if not len(units) or node.type.pixels or node.type.opaque or node.type.axis is None:
            return []
        table = (self._kept.sealed if node.op == "predict" else self.serve)(node, self.index.block(units))
        return [each for each in table.values[table.known].tolist() if isinstance(each, str | int | float)]
