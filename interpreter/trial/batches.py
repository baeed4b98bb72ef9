"""Splits a batch and compares, to catch a row kernel whose answer for one row depends on the others."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from caju_dsl.kernels.signature import Device

from ..errors import CajuError, RunError
from ..plan.graph import Node
from ..run.block import Block
from ..run.calls import Tally, call
from ..run.code import Kernels
from ..run.compute import Job
from ..run.table import Table, spread
from ..run.workers import Workers

# Float32 products round differently in batches of different sizes.
RELATIVE, OF_LARGEST = 1e-3, 1e-5


class _Batch(NamedTuple):
    block: Block
    device: Device
    result: Table
    args: list[Table]


class BatchKeeper(Workers):
    """Keeps the largest batch that each of the user's row kernels was given."""

    def __init__(self, kernels: Kernels, requested: str) -> None:
        super().__init__(kernels, requested)
        self._batches: dict[Node, _Batch] = {}

    def compute(self, job: Job) -> tuple[list[Table], Tally]:
        watched = [node for node in job.steps if self._is_larger(node, job.block)]
        targets = [*job.targets, *(each for node in watched for each in (node, *node.args))]
        try:
            tables, tally = super().compute(replace(job, targets=targets))
        except RunError as error:
            alone = any(self._is_row_kernel(node) and job.block.size(node.type.axis) == 1 for node in job.steps)
            if alone and "not finite" in error.message:
                error.message += "\nThis batch had one row: a kernel that scales by its batch's spread fails on that."
            raise
        values = dict(zip(targets, tables, strict=True))
        for node in watched:
            self._batches[node] = _Batch(job.block, job.device, values[node], [values[arg] for arg in node.args])
        return tables[: len(job.targets)], tally

    def _is_row_kernel(self, node: Node) -> bool:
        return self.uses_user_code([node]) and node["mode"] == "rows"

    def _is_larger(self, node: Node, block: Block) -> bool:
        rows = self._batches[node].block.size(node.type.axis) if node in self._batches else 1
        return self._is_row_kernel(node) and block.size(node.type.axis) > rows

    def compare(self) -> list[str]:
        """Refuses a kernel that mixes rows, and names those that never answer the same twice."""
        unsteady = []
        for node, batch in self._batches.items():
            rows = np.arange(batch.block.size(node.type.axis))
            parts = filter(len, np.split(rows, [1, (len(rows) + 1) // 2]))
            if all(self._agrees(node, batch, part) for part in parts):
                continue
            if self._agrees(node, batch, rows):
                message = f"`{node['kernel']}` mixes rows: it gave other answers when a batch of {len(rows)} was split"
                fix = (
                    "a row's answer must follow from that row alone. Learn what is shared (a mean, a scale) in a fit "
                    "`on` a training cohort, and seed what is random from the row's own inputs"
                )
                raise CajuError(message, fix)
            unsteady.append(node["kernel"])
        return list(dict.fromkeys(unsteady))

    def _agrees(self, node: Node, batch: _Batch, rows: Any) -> bool:
        axis, block = str(node.type.axis), batch.block
        args = [spread([arg], axis, block)[0].take(rows) if arg.axis else arg for arg in batch.args]
        cells, parents, ids = (
            {name: each[rows] if name == axis else each for name, each in part.items()}
            for part in (block.cells, block.parents, block.ids)
        )
        found = call(node, args, Block(block.layout, cells, parents, ids), self.kernels, batch.device, Tally())
        wanted = batch.result.take(rows)
        return np.array_equal(found.known, wanted.known) and _same(*(t.values[t.known] for t in (found, wanted)))


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    if isinstance(a, np.ndarray) and a.dtype.names:
        return a.dtype.names == b.dtype.names and all(_same(a[name], b[name]) for name in a.dtype.names)
    if isinstance(a, np.ndarray) and a.dtype == object:
        return _same(a.tolist(), b.tolist())
    a, b = np.asarray(a), np.asarray(b)
    if a.shape == b.shape and a.dtype.kind == b.dtype.kind == "f":
        slack = OF_LARGEST * np.abs(b[np.isfinite(b)]).max(initial=0)
        return bool(np.allclose(a, b, RELATIVE, slack, equal_nan=True))
    return bool(np.array_equal(a, b))
