"""One pass over units: which nodes are computed, which are loaded, and the blocks to do it in."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from caju_dsl.kernels.signature import Device
from caju_dsl.kernels.sources.base import Indices

from ..plan.graph import Node, upstream
from .block import Block
from .compute import Job
from .gate import Gate
from .kept import Kept
from .table import Table


@dataclass(frozen=True, eq=False)
class Pass:
    """For units that have the same predictions sealed."""

    units: Indices
    targets: Sequence[Node]
    steps: Sequence[Node]
    loaded: Sequence[Node]  # fields, and sealed or recalled predictions
    constants: Sequence[Node]  # values of the whole study

    @property
    def fields(self) -> list[Node]:
        return [node for node in self.loaded if node.op == "field"]

    def job(self, block: Block, constants: Mapping[Node, Table], gate: Gate, kept: Kept, device: Device) -> Job:
        loaders: dict[str, Callable[[Node, Block], Table]] = {
            "field": gate.serve,
            "predict": kept.sealed,
            "recall": kept.recalled,
        }
        leaves = {node: loaders[node.op](node, block) for node in self.loaded}
        return Job(self.steps, leaves | {node: constants[node] for node in self.constants}, self.targets, block, device)


def passes(targets: Sequence[Node], units: Indices, kept: Kept) -> Iterator[Pass]:
    """A `rows` target is a step of its pass, though its value is one of the whole study."""
    own = {node for node in targets if node.op == "rows"}
    reached = upstream(targets, lambda node: node.args if node.type.axis or node in own else ())
    names = sorted({node["name"] for node in reached if node.op == "predict"})
    sealed = np.array([kept.sealed_units(name)[units] for name in names], bool).reshape(len(names), len(units))
    remaining = np.ones(len(units), bool)
    while remaining.any():
        pattern = sealed[:, int(remaining.argmax())]
        alike = (sealed == pattern[:, None]).all(0)
        remaining &= ~alike
        yield _pass(
            targets, own, units[alike], {name for name, is_sealed in zip(names, pattern, strict=True) if is_sealed}
        )


def _pass(targets: Sequence[Node], own: set[Node], units: Indices, sealed: set[str]) -> Pass:
    def is_loaded(node: Node) -> bool:
        return node.op in ("field", "recall") or (node.op == "predict" and node["name"] in sealed)

    def is_step(node: Node) -> bool:
        return node in own or (node.type.axis is not None and not is_loaded(node))

    nodes = upstream(targets, lambda node: node.args if is_step(node) else ())
    constants = [node for node in nodes if not is_step(node) and not is_loaded(node)]
    return Pass(units, targets, list(filter(is_step, nodes)), list(filter(is_loaded, nodes)), constants)
