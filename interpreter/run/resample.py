"""Contrasts: a point estimate and its bootstrap replicates."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from caju_dsl.kernels import bootstrap

from ..errors import RunError
from ..plan.contrasts import fields_of
from ..plan.graph import Node, draw_inputs, resampled_part
from ..plan.operations import Array, numbers
from .block import Block, Index
from .table import Table, make

DRAW = "#draw"  # sorts before every arm axis
Estimate = dict[str, Any]  # a contrast's fields, with its `replicates` and the `points` of its units
Apply = Callable[[Node, list[Table], Block], Table]


def _plan(node: Node) -> bootstrap.Bootstrap:
    return bootstrap.Bootstrap(node["draws"], node["seed"], node["level"])


def _strata(node: Node, args: Sequence[Table], block: Block) -> Array | None:
    if not node["stratified"]:
        return None
    if not (known := args[-1].known).all():
        unit = block.describe(block.unit, int(known.argmin()))
        raise RunError(f"the stratum of {unit} is missing", 'give it one, as in strata = default(x, "other")')
    codes: Array = np.unique(args[-1].values, return_inverse=True)[1]
    return codes


def _estimate(node: Node, fields: Mapping[str, Any], replicates: Array, dropped: dict[str, int]) -> Estimate:
    low, high = bootstrap.interval(replicates, node["level"]) if len(replicates) else (None, None)
    extra = {"replicates": replicates, "dropped": {axis: count for axis, count in dropped.items() if count}}
    return dict.fromkeys(fields_of(node)) | {**fields, "low": low, "high": high, **extra}


def of_units(contrasts: Mapping[Node, Sequence[Table]], block: Block) -> dict[Node, Estimate]:
    """Contrasts of one cohort. Those with the same units share one stream of draws."""
    batches = defaultdict(list)
    for node, args in contrasts.items():
        batches[args[0].known.tobytes()].append(node)
    estimates: dict[Node, Estimate] = {}
    for nodes in batches.values():
        known = contrasts[nodes[0]][0].known
        dropped = {block.unit: int((~known).sum())}
        if not known.any():
            estimates |= {node: _estimate(node, {"n": 0}, np.zeros(0), dropped) for node in nodes}
            continue
        values = np.array([contrasts[node][0].values[known] for node in nodes], np.float64)
        strata = _strata(nodes[0], contrasts[nodes[0]], block)
        sums = bootstrap.resampled_sums(values, _plan(nodes[0]), None if strata is None else strata[known])
        for node, points, replicates in zip(nodes, values, sums / values.shape[1], strict=True):
            estimates[node] = _estimate(node, bootstrap.describe(points), replicates, dropped) | {"points": points}
    return estimates


def of_function(node: Node, args: Sequence[Table], block: Block, apply: Apply) -> Estimate:
    """A function of the whole cohort, computed again on each resample."""
    root, size = node.args[0], block.size(block.unit)
    if args[0].payload:
        raise RunError("a contrast's function returned an array", "make it return one number")
    if (point := args[0].item()) is None:
        return _estimate(node, {"n": size}, np.zeros(0), {})
    steps, fixed = resampled_part(root)
    given, strata = dict(zip(fixed, args[1:], strict=False)), _strata(node, args, block)

    def evaluate(values: dict[Node, Table], within: Block) -> Table:
        for step in steps:
            if step not in values:
                values[step] = apply(step, [values[arg] for arg in draw_inputs(step)], within)
        return values[root]

    if totals := _additive_totals(steps):
        summed = _resample_totals({total: given[total.args[0].args[0]] for total in totals}, _plan(node), strata)
        results = [evaluate(given | summed | {total.args[0]: summed[total] for total in totals}, block)]
    else:
        index, results = Index.of(block), []
        for draw in (draw for chunk in bootstrap.resamples(size, _plan(node), strata) for draw in chunk):
            within = index.block(draw.astype(np.int64))
            drawn = {
                each: table.take(within.cells[table.axis])
                for each, table in given.items()
                if each.type.axis and table.axis
            }
            results.append(evaluate(given | drawn, within))
    replicates = np.concatenate([numbers((r.values, r.valid), "a contrast")[r.known] for r in results]).astype(
        np.float64
    )
    return _estimate(node, {"mean": float(point), "n": size}, replicates, {"draw": node["draws"] - len(replicates)})


def _additive_totals(steps: Sequence[Node]) -> list[Node]:
    """The sums and means over units, if the function reads the cohort through nothing else."""
    collected = {step for step in steps if step.op == "rows"}
    users = [step for step in steps if not collected.isdisjoint(draw_inputs(step))]
    plain = all(step.op == "total" and step["name"] in ("sum", "mean") for step in users)
    return users if plain and not any(step.type.axis for step in steps) else []


def _resample_totals(
    partials: Mapping[Node, Table], plan: bootstrap.Bootstrap, strata: Array | None
) -> dict[Node, Table]:
    """Every draw at once, as one more arm axis."""
    rows: dict[bytes, Array] = {}  # distinct rows only: counts of valid units are mostly the same

    def enter(array: Array) -> list[bytes]:
        flat = np.ascontiguousarray(array, np.float64).reshape(-1, array.shape[-1])
        keys = [row.tobytes() for row in flat]
        rows.update(zip(keys, flat, strict=True))
        return keys

    keys = {
        node: (enter(np.where(table.known, table.values, 0)), enter(table.known)) for node, table in partials.items()
    }
    sums = dict(zip(rows, bootstrap.resampled_sums(np.array(list(rows.values())), plan, strata), strict=True))
    totals = {}
    for node, table in partials.items():
        shape = (plan.draws, *table.values.shape[:-1], 1)
        total, count = (np.array([sums[key] for key in each]).T.reshape(shape) for each in keys[node])
        values = total / np.maximum(count, 1) if node["name"] == "mean" else total
        totals[node] = make(None, (DRAW, *table.arms), values, count > 0)
    return totals
