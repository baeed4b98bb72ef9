"""Calls a kernel across the arms and cells that its arguments have."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from caju_dsl.kernels.signature import Device, noted_seconds

from ..errors import CajuError, RunError
from ..plan.graph import Node
from ..plan.operations import Array, Masked, OperandError, flags
from .arguments import OutsideFile, as_column, column, fill, frozen, indices, stacked
from .arms import describe_arms
from .block import Block
from .code import Kernels, UserCodeRefusedError
from .table import Table, concatenate, make, pack

Arm = tuple[int, ...]


@dataclass
class Tally:
    """What a piece of work skipped and spent."""

    dropped: dict[Node, dict[str, int]] = field(default_factory=lambda: defaultdict(dict))
    seconds: dict[str, dict[str, list[float]]] = field(default_factory=dict)  # kernel, arm: [seconds, cells]

    def spend(self, kernel: str, arm: str, seconds: float, cells: int) -> None:
        spent = self.seconds.setdefault(kernel, {}).setdefault(arm, [0.0, 0])
        spent[0] += seconds
        spent[1] += cells


class _Call:
    def __init__(
        self, node: Node, tables: list[Table], block: Block, kernels: Kernels, device: Device, tally: Tally
    ) -> None:
        self.node, self.block, self.kernels, self.device, self.tally = node, block, kernels, device, tally
        self.name, self.axis = node["kernel"], node.type.axis
        self.signature = kernels.signatures[self.name]
        self.templates = dict(node["arguments"])
        self.tables = [
            table.take(block.owners(self.axis, table.axis))
            if self.axis and table.axis not in (None, self.axis)
            else table
            for table in tables
        ]
        sizes = {axis: size for table in tables for axis, size in zip(table.arms, table.values.shape, strict=False)}
        self.arms = tuple(sorted(sizes))
        self.shape = tuple(sizes[axis] for axis in self.arms)
        self.paths = {p.name for p in self.signature.parameters if p.wants_path}

    def run(self) -> Table:
        cells = self.block.size(self.axis)
        if self.axis and self.node["mode"] == "rows":
            parts = {
                arm: part for group in self._groups() for arm, part in zip(group, self._by_rows(group), strict=True)
            }
            whole = concatenate([Table(self.axis, (), *parts[arm]) for arm in np.ndindex(self.shape)])
            return whole.change(lambda array: array.reshape(*self.shape, cells, *array.shape[1:]), arms=self.arms)
        results: dict[tuple[Arm, int], Any] = {}
        for group in self._groups():
            columns = self._columns(group[0])
            for cell in range(cells):
                results.update(zip(((arm, cell) for arm in group), self._by_cell(group, columns, cell), strict=True))
        ordered = [results[arm, cell] for arm in np.ndindex(self.shape) for cell in range(cells)]
        return make(self.axis, self.arms, *pack(ordered, (*self.shape, cells)))

    def _own(self, index: int, arm: Arm) -> Arm:
        return tuple(arm[self.arms.index(axis)] for axis in self.tables[index].arms)

    def _groups(self) -> Iterator[list[Arm]]:
        """Arms that one call serves: those that differ only in the swept parameter. A rerun takes each on its own."""
        sweep = self.signature.sweep
        others = [i for name, template in self.templates.items() if name != sweep for i in indices(template)]
        groups = defaultdict(list)
        for arm in np.ndindex(self.shape):
            shared = sweep in self.templates and "salt" not in self.node.attrs
            groups[tuple(self._identity(index, arm) for index in others) if shared else arm].append(arm)
        return iter(groups.values())

    def _identity(self, index: int, arm: Arm) -> object:
        value = None if self.tables[index].axis else self._constant(index, arm)
        return (type(value), value) if isinstance(value, int | float | str) else self._own(index, arm)

    def _constant(self, index: int, arm: Arm) -> Any:
        written, own = self.node.args[index], self._own(index, arm)
        if written.op == "stack" and all(arg.op == "const" for arg in written.args):
            return written.args[own[0]]["value"]  # as written: 1 beside 0.5 stays a whole number
        value = self.tables[index].item(*own)
        return frozen(value) if isinstance(value, np.ndarray) else value

    def _columns(self, arm: Arm) -> dict[int, Array]:
        columns = {i: column(table, self._own(i, arm)) for i, table in enumerate(self.tables) if table.axis}
        for rule in self.node["filters"]:
            keep = self._complete(rule["needed"], arm, len(columns[rule["columns"][0]]))
            if not keep.all():
                self.tally.dropped[self.node][str(self.tables[rule["columns"][0]].axis)] = int((~keep).sum())
            for index in rule["where"]:
                where, own = self.tables[index], self._own(index, arm)
                keep &= flags((where.values[own], where.known[own]), "where") & where.known[own]
            columns |= {} if keep.all() else {index: frozen(columns[index][keep]) for index in rule["columns"]}
        return columns

    def _complete(self, needed: list[int], arm: Arm, rows: int) -> Array:
        keep = np.ones(rows, bool)
        for index in needed:
            if (valid := self.tables[index].valid) is not None and self.tables[index].axis:
                known = valid[self._own(index, arm)]
                keep &= known.all(tuple(range(1, known.ndim)))
        return keep

    def _by_cell(self, group: list[Arm], columns: dict[int, Array], cell: int) -> list[Any]:
        if not self.axis:
            return self._invoke(group, columns, stack=True, place=lambda: "")
        scalars = [index for index in columns if columns[index].ndim == 1]
        if self.signature.metric and not all(self.tables[i].known[(*self._own(i, group[0]), cell)] for i in scalars):
            return [None] * len(group)
        values = {
            i: each[cell].item() if i in scalars and each.dtype != object else each[cell] for i, each in columns.items()
        }
        return self._invoke(group, values, stack=False, place=lambda: self.block.describe(str(self.axis), cell))

    def _by_rows(self, group: list[Arm]) -> list[Masked]:
        columns, size = self._columns(group[0]), self.block.size(self.axis)
        rows = np.flatnonzero(self._complete(list(columns) if self.signature.metric else [], group[0], size))
        if not len(rows):
            return [pack([None] * size, (size,))] * len(group)

        def attempt(rows: Array, place: Callable[[], str]) -> list[Any]:
            given = columns if len(rows) == size else {index: frozen(each[rows]) for index, each in columns.items()}
            return self._invoke(group, given, stack=True, place=place, cells=len(rows))

        results = attempt(rows, lambda: self._culprit(rows, lambda part: attempt(part, str)))
        try:
            return [_scatter(as_column(result, len(rows)), rows, size) for result in results]
        except (OperandError, ValueError) as error:
            raise RunError(f"`{self.name}` returned something unusable: {error}", "return one value a row") from None

    def _culprit(self, rows: Array, attempt: Callable[[Array], object]) -> str:
        """Halve a failed batch until one unit is left, as long as it keeps failing."""
        owners = self.block.owners(str(self.axis), self.block.unit)
        while len(units := np.unique(owners[rows])) > 1:
            first = owners[rows] < units[len(units) // 2]
            failing = next((half for half in (rows[first], rows[~first]) if _fails(attempt, half)), None)
            if failing is None:
                break
            rows = failing
        ends = dict.fromkeys(self.block.describe(self.block.unit, unit) for unit in units[[0, -1]])
        return " to ".join(ends)

    def _invoke(
        self, group: list[Arm], given: dict[int, Any], *, stack: bool, place: Callable[[], str], cells: int = 1
    ) -> list[Any]:
        def argument(name: str, arm: Arm) -> Any:
            def leaf(index: int) -> Any:
                value = given[index] if index in given else self._constant(index, arm)
                if isinstance(value, OutsideFile):
                    return value.path if name in self.paths else value.text()
                return value

            return (
                stacked(self.templates[name], leaf, given.__contains__) if stack else fill(self.templates[name], leaf)
            )

        sweep = self.signature.sweep if self.signature.sweep in self.templates else None
        arguments = {name: argument(name, group[0]) for name in self.templates if name != sweep}
        if sweep:
            if any(index in given for index in indices(self.templates[sweep])):
                raise RunError(f"`{sweep}` of `{self.name}` varies by row", "give it one value an arm")
            arguments[sweep] = [argument(sweep, arm) for arm in group]
        start = time.perf_counter()
        try:
            with noted_seconds() as noted:
                result = self.kernels.call(self.name, arguments, self.device)
            results = list(result) if self.signature.sweep else [result]
        except (CajuError, UserCodeRefusedError):
            raise
        except (Exception, SystemExit) as error:
            arms = describe_arms(self.arms, group[0], self.kernels.arms) if len(group) == 1 else ""
            where = "" if isinstance(error, MemoryError) else place()
            raise self.kernels.failure(self.name, " for ".join(filter(None, [where, arms])), error) from None
        if len(results) != len(group):
            raise RunError(f"`{self.name}` returned {len(results)} results for {len(group)} swept values")
        for arm, seconds in zip(
            group, noted or [(time.perf_counter() - start) / len(group)] * len(group), strict=False
        ):
            self.tally.spend(self.name, describe_arms(self.arms, arm, self.kernels.arms), seconds, cells)
        return results


def _fails(attempt: Callable[[Array], object], rows: Array) -> bool:
    try:
        attempt(rows)
    except RunError:
        return True
    return False


def _scatter(found: Masked, rows: Array, size: int) -> Masked:
    """A result for some rows, with the others missing."""
    if len(rows) == size:
        return found
    values = np.zeros((size, *found[0].shape[1:]), found[0].dtype)
    valid = np.zeros(values.shape, bool)
    values[rows], valid[rows] = found[0], True if found[1] is None else found[1]
    return values, valid


def call(node: Node, tables: list[Table], block: Block, kernels: Kernels, device: Device, tally: Tally) -> Table:
    return _Call(node, tables, block, kernels, device, tally).run()
