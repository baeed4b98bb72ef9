"""Reducers. Sums are float64 in a fixed order, so that no result depends on how units are cut into blocks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from caju_dsl.kernels.sources.base import Indices

from ..plan.graph import Node, lineage
from ..plan.operations import Array, Mask, Masked, both, finite, flags, numbers
from .block import Block
from .table import Table, make, spread

_EXTREMES = {"min": (np.minimum, np.inf), "max": (np.maximum, -np.inf)}


def selection(tables: list[Table]) -> tuple[Mask, Mask]:
    """Of a value and its optional `where`, at one shape: the cells to use, and the wanted ones that are missing."""
    value = tables[0]
    if len(tables) == 1:
        return value.valid, None if value.valid is None else ~value.valid
    wanted = flags((tables[1].values, tables[1].valid), "where")
    if value.valid is None and tables[1].valid is None:
        return wanted, None
    return wanted & value.known & tables[1].known, (wanted & ~value.known) | ~tables[1].known


def per_axis(node: Node, tables: list[Table], block: Block, dropped: dict[str, int]) -> Table:
    name, outer = node["name"], str(node.type.axis)
    inner = max((table.axis or outer for table in tables), key=lambda axis: len(lineage(block.layout, axis)))
    tables = spread(tables, inner, block)
    value, (used, lacking) = tables[0], selection(tables)
    if lacking is not None and (count := int(lacking.any(tuple(range(value.cell_dim))).sum())):
        dropped["pixel" if value.payload else inner] = count
    lead = value.values.shape[: value.cell_dim]
    values = _operand(name, value)
    if value.payload:
        flat = (*lead, block.size(inner), int(np.prod(value.payload)))
        values, used = values.reshape(flat), None if used is None else used.reshape(flat)
    if name in ("median", "quantile"):
        owners = np.broadcast_to(
            block.owners(inner, outer).reshape(-1, *[1] * bool(value.payload)), values.shape[len(lead) :]
        )
        return make(
            outer, value.arms, *_quantiles(values, used, lead, owners, block.size(outer), node.attrs.get("q", 0.5))
        )
    if value.payload:
        values, used = along_last(name, values, used)
        name = "sum" if name == "count" else name
    axes = lineage(block.layout, inner)
    steps = axes[: axes.index(outer) + 1]
    # Only `mean` goes level by level; the others pool.
    steps = steps if name == "mean" and len(steps) > 1 else [inner, outer]
    for below, above in zip(steps, steps[1:], strict=False):  # noqa: RUF007
        values, used = _by_owner(name, values, used, block.owners(below, above), block.size(above))
    return make(outer, value.arms, values, None if node["name"] == "count" else used)


def over_arms(node: Node, tables: list[Table], block: Block) -> Table:
    tables = spread(tables, node.type.axis, block)
    value, (used, lacking) = tables[0], selection(tables)
    dim, name = value.arms.index(node["axis"]), node["name"]
    values = np.moveaxis(_operand(name, value), dim, -1)
    values, valid = along_last(name, values, None if used is None else np.moveaxis(used, dim, -1), node.attrs.get("q"))
    if name in ("any", "all") and lacking is not None:  # as `or` and `and`: an unknown arm leaves it open
        valid = both(valid, (values == (name == "any")) | ~lacking.any(dim))
    return make(node.type.axis, value.arms[:dim] + value.arms[dim + 1 :], values, valid)


def of_cohort(node: Node, rows: Table) -> Table:
    flat = (*rows.values.shape[: rows.cell_dim], 1, -1)
    used = None if rows.valid is None else rows.valid.reshape(flat)
    values = _operand(node["name"], rows).reshape(flat)
    return make(None, rows.arms, *along_last(node["name"], values, used, node.attrs.get("q")))


def _operand(name: str, table: Table) -> Array:
    if name == "count":
        return np.broadcast_to(True, table.values.shape)
    return (flags if name in ("any", "all") else numbers)((table.values, table.valid), name)


def along_last(name: str, values: Array, used: Mask, q: float | None = None) -> Masked:
    lead = values.shape[:-1]
    if name in ("median", "quantile"):
        found, valid = _quantiles(values, used, lead, np.zeros(values.shape[-1], np.int64), 1, 0.5 if q is None else q)
        return found[..., 0], valid[..., 0]
    counts = np.full(lead, values.shape[-1]) if used is None else np.count_nonzero(used, -1)
    if name in _EXTREMES:
        extreme, blank = _EXTREMES[name]
        return extreme.reduce(_filled(values, used, blank), -1, initial=blank), counts > 0
    return _from_sums(name, _filled(values, used, 0).sum(-1), counts, values.dtype)


def _by_owner(name: str, values: Array, used: Mask, owners: Indices, size: int) -> Masked:
    """Reduce the last dimension, whose cells are sorted by owner."""
    lead = values.shape[:-1]

    def sums(array: Array) -> Array:
        rows = array.reshape(int(np.prod(lead)), len(owners))
        slots = (np.arange(len(rows))[:, None] * size + owners).ravel()
        return np.bincount(slots, rows.ravel(), len(rows) * size).reshape(*lead, size)

    members = np.bincount(owners, minlength=size)
    if (members == 1).all():
        counts = np.ones(values.shape, np.int64) if used is None else used.astype(np.int64)
        return (values, used) if name in _EXTREMES else _from_sums(name, _filled(values, used, 0), counts, values.dtype)
    counts = np.broadcast_to(members, (*lead, size)) if used is None else sums(used)
    if name not in _EXTREMES:
        return _from_sums(name, sums(_filled(values, used, 0)), counts, values.dtype)
    extreme, blank = _EXTREMES[name]
    result = np.full((*lead, size), blank)
    if len(owners):  # `reduceat` is wrong on empty segments
        starts = (np.cumsum(members) - members)[members > 0]
        result[..., members > 0] = extreme.reduceat(_filled(values, used, blank), starts, -1)
    return result, counts > 0


def _filled(values: Array, used: Mask, blank: float) -> NDArray[np.float64]:
    return np.ascontiguousarray(values if used is None else np.where(used, values, blank), np.float64)


def _from_sums(name: str, sums: Array, counts: Array, kind: np.dtype[Any]) -> Masked:
    if name == "count":
        return counts.astype(np.int64), None
    if name in ("any", "all"):
        return sums > 0 if name == "any" else sums == counts, counts > 0
    if name == "sum" and kind.kind in "bi" and (np.abs(sums) < 2**53).all():
        return sums.astype(np.int64), counts > 0
    result = sums / np.maximum(counts, 1) if name == "mean" else sums
    return result, both(counts > 0, finite(result))


def _quantiles(
    values: Array, used: Mask, lead: tuple[int, ...], owners: Indices, size: int, q: float
) -> tuple[Array, NDArray[np.bool_]]:
    """numpy's linear quantile within each owner, for each arm."""
    arms = int(np.prod(lead))
    slots = (np.arange(arms)[:, None] * size + owners.ravel()).ravel()
    flat = values.astype(np.float64).ravel()
    if used is not None:
        slots, flat = slots[used.ravel()], flat[used.ravel()]
    counts = np.bincount(slots, minlength=arms * size)
    starts = np.cumsum(counts) - counts
    if len(flat) > 64 * len(counts):
        ordered = np.concatenate([np.sort(part) for part in np.split(flat, starts[1:])])
    else:
        ordered = flat[np.lexsort((flat, slots))]
    ordered, last = np.append(ordered, 0.0), np.maximum(counts - 1, 0)
    position = last * q
    below = position.astype(np.int64)
    a, b, share = ordered[starts + below], ordered[starts + np.minimum(below + 1, last)], position - below
    result = np.where(share < 0.5, a + (b - a) * share, b - (b - a) * (1 - share))
    return result.reshape(*lead, size), (counts > 0).reshape(*lead, size)
