"""Blocks of whole units, the unit of work."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from caju_dsl.kernels.sources.base import Axis, Indices
from caju_dsl.kernels.sources.layout import Layout

from ..plan.graph import lineage

BLOCK_ROWS = 65_536


@dataclass(frozen=True, eq=False)
class Block:
    layout: Layout
    cells: Mapping[str, Indices]  # each axis's cells, as indices into the whole data set
    parents: Mapping[str, Indices]  # each cell's parent within the block
    ids: Mapping[str, NDArray[Any]]

    @property
    def unit(self) -> str:
        return next(iter(self.layout.parents))

    @property
    def units(self) -> Indices:
        return self.cells[self.unit]

    def size(self, axis: str | None) -> int:
        return 1 if axis is None else len(self.cells[axis])

    def owners(self, inner: str, outer: str) -> Indices:
        """For each cell of `inner`, the cell of `outer` that holds it."""
        axes = lineage(self.layout, inner)
        owners = np.arange(self.size(inner)) if inner == outer else self.parents[inner]
        for axis in axes[1 : axes.index(outer)]:
            owners = self.parents[axis][owners]
        return owners

    def describe(self, axis: str, cell: int) -> str:
        axes = reversed(lineage(self.layout, axis))
        return ", ".join(f"{each} {self.ids[each][self.owners(axis, each)[cell]]!r}" for each in axes)


class Index:
    """The data's tree of cells."""

    def __init__(self, layout: Layout, axes: Mapping[str, Axis]) -> None:
        self.layout, self._axes = layout, axes
        self.ids = axes[next(iter(layout.parents))].ids
        self._starts = {
            axis: np.searchsorted(axes[axis].parents, np.arange(len(axes[parent].ids) + 1))
            for axis, parent in layout.parents.items()
            if parent
        }
        rows = max(len(axis.ids) for axis in axes.values()) / max(len(self.ids), 1)
        images = any(field.element not in ("number", "text") for field in layout.fields)
        # A power of two, so that smaller blocks nest in it.
        self.block_units = 1 if images else 1 << (max(1, int(BLOCK_ROWS / rows)).bit_length() - 1)
        self._positions: dict[str, int] | None = None

    @classmethod
    def of(cls, block: Block) -> "Index":
        """An index over a block's own cells, to take units from it."""
        empty = np.zeros(0, np.int64)
        return cls(block.layout, {axis: Axis(ids, block.parents.get(axis, empty)) for axis, ids in block.ids.items()})

    def positions(self, ids: Sequence[str]) -> Indices:
        if self._positions is None:
            self._positions = {unit: index for index, unit in enumerate(self.ids.tolist())}
        return np.fromiter(map(self._positions.__getitem__, ids), np.int64, len(ids))

    def block(self, units: Indices) -> Block:
        """Units may repeat, as in a resample."""
        cells: dict[str, Indices] = {}
        parents: dict[str, Indices] = {}
        for axis, parent in self.layout.parents.items():
            if parent is None:
                cells[axis] = units
                continue
            starts = self._starts[axis][cells[parent]]
            counts = self._starts[axis][cells[parent] + 1] - starts
            parents[axis] = np.repeat(np.arange(len(counts)), counts)
            cells[axis] = np.arange(len(parents[axis])) + (starts - np.cumsum(counts) + counts)[parents[axis]]
        return Block(self.layout, cells, parents, {axis: self._axes[axis].ids[cells[axis]] for axis in cells})

    def chunks(self, units: Indices) -> Iterator[Indices]:
        return (units[start : start + self.block_units] for start in range(0, len(units), self.block_units))
