"""Computes nodes from their inputs. Nothing here reads data or the record, so a worker can run it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from caju_dsl.kernels import bootstrap
from caju_dsl.kernels.signature import Device

from ..errors import RunError
from ..plan import operations
from ..plan.graph import Node
from ..plan.operations import OperandError
from . import arms, reduce
from .block import Block
from .calls import Tally, call
from .code import Kernels
from .table import Table, align, make, pack, single, spread

MAX_GROUPS = 1000


@dataclass(frozen=True)
class Job:
    """One block's work: `steps` in order, from `leaves`, to give `targets`."""

    steps: Sequence[Node]
    leaves: Mapping[Node, Table]
    targets: Sequence[Node]
    block: Block
    device: Device


class NodeError(Exception):
    """A fault at a node, which only the plan's text can put into words."""

    def __init__(self, span: tuple[int, int], cause: str) -> None:
        super().__init__(span, cause)
        self.span, self.cause = span, cause


def compute(job: Job, kernels: Kernels) -> tuple[list[Table], Tally]:
    values, tally = dict(job.leaves), Tally()
    users = Counter([*(arg for node in job.steps for arg in node.args), *job.targets])
    for node in job.steps:
        values[node] = apply(node, [values[arg] for arg in node.args], job.block, kernels, job.device, tally)
        for arg in node.args:
            users[arg] -= 1
            if not users[arg]:
                del values[arg]
    return [values[node] for node in job.targets], tally


def skipped(node: Node, names: arms.Names) -> Table:
    shape = (*(len(names.get(axis, "?")) for axis in node.type.arms), 1)
    return Table(None, node.type.arms, np.zeros(shape), np.zeros(shape, bool), skipped=True)


def apply(node: Node, args: list[Table], block: Block, kernels: Kernels, device: Device, tally: Tally) -> Table:
    if any(arg.skipped for arg in args) and node.op != "verdict":
        # `false and x` and the branch not taken are known without x.
        if node.op != "map" or node["name"] not in ("and", "or", "if") or len({arg.arms for arg in args} - {()}) > 1:
            return skipped(node, kernels.arms)
        result = _map(node, args, block)
        return result if result.valid is None else skipped(node, kernels.arms)
    try:
        if node.op == "call":
            return call(node, args, block, kernels, device, tally)
        return _apply(node, args, block, kernels.arms, tally)
    except OperandError as error:
        raise NodeError(node.span, str(error)) from None


def _apply(node: Node, args: list[Table], block: Block, names: arms.Names, tally: Tally) -> Table:
    match node.op:
        case "const":
            return single(node["value"])
        case "map":
            return _map(node, args, block)
        case "get":
            return _get(args[0], node["name"])
        case "reduce":
            return reduce.per_axis(node, args, block, tally.dropped[node])
        case "fold":
            return reduce.over_arms(node, args, block)
        case "total":
            return reduce.of_cohort(node, args[0])
        case "rows":
            return spread(args, node["axis"], block)[0]
        case "arm":
            return arms.one_arm(node)
        case "stack":
            return arms.stack(node, args, block)
        case "pick":
            return arms.pick(node, args[0])
        case "gather":
            return arms.gather(node, args, block)
        case "choose":
            return arms.choose(node, args, block, names)
        case "chosen":
            return arms.chosen(node, args[0])
        case "same":
            return arms.same_cells(node, args, block, names)
        case "groups":
            return _groups(args[0])
        case "member":
            return _member(node, *args)
        case "verdict":
            return _verdict(node, args, names)
        case "tail":
            return _tail(node, args[0].item(), args[1].item())
        case "predict" | "policy":
            return _complete(node, spread(args, node.type.axis, block)[0], block, names)
    assert node.op in ("after", "oracle", "given"), node.op
    return args[0]


def _map(node: Node, args: list[Table], block: Block) -> Table:
    names, operands = align(args, node.type.axis, block)
    values, valid = operations.apply(node["name"], operands)
    return make(node.type.axis, names, values, valid)


def _get(record: Table, name: str | int) -> Table:
    values = record.values
    if values.dtype.names and name in values.dtype.names:
        found = values[name]
        found, valid = (
            pack(found.ravel().tolist(), found.shape) if found.dtype == object else (found, operations.finite(found))
        )
        known = record.known.reshape(*values.shape, *[1] * (found.ndim - values.ndim))
        return make(record.axis, record.arms, found, operations.both(valid, known))
    if isinstance(name, int) and record.payload and name < record.payload[0]:
        return record.change(lambda array: array.take(name, record.cell_dim + 1))
    if values.dtype != object and record.known.any():
        raise OperandError(f"this value has no field or column `{name}`")
    items = [_field(item, name) if known else None for item, known in zip(values.flat, record.known.flat, strict=True)]
    return make(record.axis, record.arms, *pack(items, values.shape))


def _field(record: Any, name: str | int) -> Any:
    try:
        return record[name] if isinstance(record, Mapping) or isinstance(name, int) else getattr(record, name)
    except (LookupError, AttributeError, TypeError):
        has = f"; it has {', '.join(map(str, record))[:200]}" if isinstance(record, Mapping) else ""
        raise OperandError(f"this {type(record).__name__} has no field `{name}`{has}") from None


def _groups(key: Table) -> Table:
    if key.payload:
        raise OperandError("`by` needs one number or text a row, but got arrays")
    groups = sorted(set(key.values[key.known].tolist()))
    if len(groups) > MAX_GROUPS:
        raise OperandError(f"`by` makes {len(groups):,} groups, and at most {MAX_GROUPS:,} are allowed")
    return single(groups or [None])


def _member(node: Node, key: Table, groups: Table) -> Table:
    codes = {group: code for code, group in enumerate(groups.item())}
    found = np.array([codes.get(value, -1) for value in key.values.tolist()], np.int64)
    return make(key.axis, node.type.arms, found == np.arange(len(codes))[:, None], key.valid)


def _verdict(node: Node, conditions: list[Table], names: arms.Names) -> Table:
    for label, condition in zip(node["labels"], conditions, strict=True):
        if condition.skipped:
            return skipped(node, names)
        if condition.item() is None:
            break
        if operations.flags((condition.values, None), "when").all():
            return single(label)
    return single(None)


def _tail(node: Node, estimate: Mapping[str, Any], margin: float | None) -> Table:
    if margin is None or not len(estimate["replicates"]):
        return single(None)
    return single(getattr(bootstrap, node["name"])(estimate["replicates"], margin))


def _complete(node: Node, table: Table, block: Block, names: arms.Names) -> Table:
    """A prediction or policy must answer for every cell. A kernel's field annotated `| None` may be missing."""
    if table.valid is None or table.valid.all() or node.args[0].attrs.get("optional"):
        return table
    first = np.unravel_index(int(table.valid.argmin()), table.valid.shape)
    place = f" for {block.describe(table.axis, int(first[table.cell_dim]))}" if table.axis else ""
    if node.op == "predict" and table.arms:
        place += f", arm {arms.describe_arms(table.arms, [*map(int, first[: table.cell_dim])], names)}"
    noun = "prediction" if node.op == "predict" else "policy"
    fix = "if that is expected, say what stands in for it, with default(x, value)"
    raise RunError(f"the {noun} `{node['name']}` is missing or not finite{place}", fix)
