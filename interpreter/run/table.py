"""Values at run time, and how they broadcast by axis name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from caju_dsl.kernels.sources.base import Indices

from ..plan.operations import Array, Mask, Masked, OperandError, finite
from .block import Block


@dataclass(frozen=True, eq=False)
class Table:
    axis: str | None
    arms: tuple[str, ...]
    values: Array  # (arms..., cells, payload...); one cell if there is no axis
    valid: Mask = None  # the shape of `values`
    skipped: bool = False  # missing because a stage was skipped

    @property
    def cell_dim(self) -> int:
        return len(self.arms)

    @property
    def payload(self) -> tuple[int, ...]:
        return self.values.shape[self.cell_dim + 1 :]

    @property
    def known(self) -> NDArray[np.bool_]:
        return np.broadcast_to(True, self.values.shape) if self.valid is None else self.valid

    def change(self, how: Callable[[Array], Array], **fields: Any) -> "Table":
        return replace(self, values=how(self.values), valid=None if self.valid is None else how(self.valid), **fields)

    def take(self, cells: Indices) -> "Table":
        return self.change(lambda array: array.take(cells, self.cell_dim))

    def item(self, *arm: int) -> Any:
        """The one cell of a value of the whole study; None if it is missing."""
        value = self.values[(*arm, 0)]
        if self.payload:
            return value
        return None if not self.known[(*arm, 0)] else value.item() if isinstance(value, np.generic) else value


def make(axis: str | None, arms: tuple[str, ...], values: Array, valid: Mask) -> Table:
    if valid is None or valid.all():
        return Table(axis, arms, values)
    values, valid = np.broadcast_arrays(values, valid)
    return Table(axis, arms, values, valid)


def align(tables: Sequence[Table], axis: str | None, block: Block) -> tuple[tuple[str, ...], list[Masked]]:
    """Arrays that broadcast to (all their arms..., the cells of `axis`, payload...)."""
    arms = tuple(sorted({name for table in tables for name in table.arms}))
    payload = max((table.payload for table in tables), key=len)
    aligned = []
    for table in tables:
        if table.payload != payload[: len(table.payload)]:
            raise OperandError(f"arrays of shapes {table.payload} and {payload} are combined")
        if table.axis and axis and table.axis != axis:
            table = table.take(block.owners(axis, table.axis))
        index = (*(slice(None) if name in table.arms else None for name in arms), ...)
        index += (None,) * (len(payload) - len(table.payload))
        aligned.append((table.values[index], None if table.valid is None else table.valid[index]))
    return arms, aligned


def spread(tables: Sequence[Table], axis: str | None, block: Block) -> list[Table]:
    """The tables at one full shape, without copying."""
    arms, aligned = align(tables, axis, block)
    shape = list(np.broadcast_shapes(*(values.shape for values, _ in aligned)))
    shape[len(arms)] = block.size(axis)
    return [Table(axis, arms, *each).change(lambda array: np.broadcast_to(array, shape)) for each in aligned]


def concatenate(tables: Sequence[Table]) -> Table:
    # A block with no cells, or none known, cannot tell what kind of value it would hold.
    model = next((table for table in tables if table.known.any()), tables[0])
    filled = [table for table in tables if table.values.shape[table.cell_dim]] or [model]
    if len(filled) == 1:
        return filled[0]
    parts = [table.values if table.known.any() else np.zeros_like(table.values, model.values.dtype) for table in filled]
    if len({(part.dtype == object, part.shape[model.cell_dim + 1 :]) for part in parts}) > 1:
        raise OperandError("a kernel returned one kind or shape of value for some units, and another for others")
    valid = None
    if any(table.valid is not None for table in filled):
        valid = np.concatenate([table.known for table in filled], model.cell_dim)
    return Table(model.axis, model.arms, np.concatenate(parts, model.cell_dim), valid)


def merge(parts: Sequence[tuple[Indices, Table]]) -> Table:
    """Tables of disjoint cells as one, in the cells' order."""
    cells, whole = np.concatenate([cells for cells, _ in parts]), concatenate([table for _, table in parts])
    return whole if (cells[1:] > cells[:-1]).all() else whole.take(np.argsort(cells, kind="stable"))


def pack(items: Sequence[Any], shape: tuple[int, ...]) -> Masked:
    """Python values as an array: numbers, text, arrays of one shape, or else objects. None is missing."""
    kinds = set(map(type, items))
    absent = type(None) in kinds
    kinds.discard(type(None))
    known = np.array([item is not None for item in items]).reshape(shape) if absent else None
    if all(issubclass(kind, int | float | np.number | np.bool_) for kind in kinds):
        blank = False if kinds and kinds <= {bool, np.bool_} else np.nan
        values = np.array([blank if item is None else item for item in items] if absent else items).reshape(shape)
        return values, known if values.dtype == bool else finite(values)
    if (
        kinds == {np.ndarray}
        and not absent
        and len({item.shape for item in items}) == 1
        and items[0].dtype.kind in "biuf"
    ):
        values = np.stack(items).reshape(*shape, *items[0].shape)
        return values, finite(values)
    if np.str_ in kinds:
        items = [str(item) if isinstance(item, np.str_) else item for item in items]
    if str in kinds and any(issubclass(kind, int | float) for kind in kinds):  # pandas marks missing text with NaN
        known = np.array([item is not None and item == item for item in items]).reshape(shape)
    return np.fromiter(items, object, len(items)).reshape(shape), known


def single(value: Any) -> Table:
    return Table(None, (), *pack([value], (1,)))
