"""Operations along an arm axis: stacking, picking, choosing and applying a choice."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..diagnostics import listed
from ..errors import RunError
from ..plan.graph import Node
from ..plan.operations import Array, OperandError, both, numbers
from .block import Block
from .reduce import selection
from .table import Table, make, spread

TIE_DECIMALS = 12
SAME_CELLS = "fill the gaps with default(x, value), or leave those cells out for every arm with `where`"
Names = Mapping[str, Sequence[str]]


def _without(table: Table, axis: str) -> tuple[int, tuple[str, ...]]:
    return table.arms.index(axis), tuple(name for name in table.arms if name != axis)


def stack(node: Node, tables: list[Table], block: Block) -> Table:
    tables = spread(tables, node.type.axis, block)
    arms = tuple(sorted((*tables[0].arms, node["axis"])))
    dim = arms.index(node["axis"])
    valid = np.stack([table.known for table in tables], dim) if any(t.valid is not None for t in tables) else None
    flags = all(table.values.dtype == bool or not table.known.any() for table in tables)
    values = np.stack([table.values.astype(bool) if flags else table.values for table in tables], dim)
    return make(node.type.axis, arms, values, valid)


def one_arm(node: Node) -> Table:
    return Table(None, node.type.arms, (np.arange(len(node["arms"])) == node["index"]).astype(np.float64)[:, None])


def pick(node: Node, table: Table) -> Table:
    dim, arms = _without(table, node["axis"])
    return table.change(lambda array: array[(*[slice(None)] * dim, node["index"])], arms=arms)


def gather(node: Node, tables: list[Table], block: Block) -> Table:
    value, weights = spread(tables, node.type.axis, block)
    dim, arms = _without(value, node["axis"])
    decided = None if weights.valid is None else np.asarray(weights.valid.all(dim))
    if node["pure"]:
        index = np.expand_dims(weights.values.argmax(dim), dim)
        taken = value.change(lambda array: np.take_along_axis(array, index, dim).squeeze(dim))
        return make(node.type.axis, arms, taken.values, both(taken.valid, decided))
    used = weights.values > 0
    with np.errstate(invalid="ignore"):
        terms = np.where(used, weights.values * numbers((value.values, value.valid), "a policy"), 0)
    total = sum(np.moveaxis(terms, dim, 0)[1:], start=terms.take(0, dim))
    return make(node.type.axis, arms, total, both(decided, np.asarray((value.known | ~used).all(dim))))


def chosen(node: Node, weights: Table) -> Table:
    dim, arms = _without(weights, node["axis"])
    names = np.array(node["arms"], dtype=object)[weights.values.argmax(dim)]
    return make(weights.axis, arms, names, ((weights.values == 1) & weights.known).any(dim))


def choose(node: Node, tables: list[Table], block: Block, names: Names) -> Table:
    """The best score, or for `cheapest` any score of 0 or more; then the lower cost; then the earlier arm."""
    score, *cost = spread(tables, node.type.axis, block)
    dim, _ = _without(score, node["axis"])
    if score.payload:
        raise OperandError("a choice needs one number an arm, but got arrays")
    _refuse_gaps(~score.known, score, node["axis"], block, names)
    with np.errstate(all="ignore"):
        values = numbers((score.values, score.valid), "a choice").astype(np.float64)
        values = np.where(np.abs(values) < 1e15, np.round(values, TIE_DECIMALS), values)
    eligible = values >= (0 if node["cheapest"] else values.max(dim, keepdims=True))
    if (score.known.all(dim) & ~eligible.any(dim)).any():
        raise OperandError("no arm is within the tolerance of the reference policy")
    if cost:
        costs = np.where(eligible & cost[0].known, numbers((cost[0].values, cost[0].valid), "cost"), np.inf)
        eligible &= costs == costs.min(dim, keepdims=True)
    weights = eligible & (eligible.cumsum(dim) == 1)
    return make(score.axis, score.arms, weights.astype(np.float64), score.valid)


def same_cells(node: Node, tables: list[Table], block: Block, names: Names) -> Table:
    count, axis = node["operands"], node["axis"]
    if any(table.valid is not None for table in tables[:count]):
        inner = max((table.axis for table in tables[:count] if table.axis), key=list(block.layout.parents).index)
        operands = spread(tables[:count], inner, block)
        _, lacking = selection(operands)
        taken = [np.moveaxis((w.values > 0) & w.known, w.arms.index(axis), 0) for w in tables[count:]]
        compared = np.any([each.reshape(len(each), -1).any(1) for each in taken], 0) if taken else None
        if lacking is not None:
            _refuse_gaps(lacking, operands[0], axis, block, names, compared)
    return Table(block.unit, (), np.ones(block.size(block.unit), bool))


def _refuse_gaps(
    lacking: Array, table: Table, axis: str, block: Block, names: Names, compared: Array | None = None
) -> None:
    arms = np.arange(len(names[axis])) if compared is None else np.flatnonzero(compared)
    lacking = np.moveaxis(lacking, [table.arms.index(axis), table.cell_dim], [0, 1])[arms]
    uneven = lacking & ~lacking.all(0)
    if uneven.any():
        gaps = np.argwhere(uneven.reshape(*uneven.shape[:2], -1).any(-1))
        places = (
            f"{names[axis][arms[arm]]} lacks {block.describe(table.axis, cell) if table.axis else 'its score'}"
            for arm, cell in gaps[:6]
        )
        more = f"; and {len(gaps) - 6:,} more" if len(gaps) > 6 else ""
        raise RunError(f"the arms of `{axis}` lack different cells: {'; '.join(places)}{more}", SAME_CELLS)


def describe_arms(arms: Sequence[str], index: Sequence[int], names: Names) -> str:
    return listed(names[axis][i] if axis in names else str(i) for axis, i in zip(arms, index, strict=True))
