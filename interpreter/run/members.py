"""Resolves cohorts and splits on the real ids."""

import random
from collections.abc import Mapping

import numpy as np

from caju_dsl.kernels.sources.base import Indices

from ..diagnostics import listed
from ..errors import CajuError
from ..plan.graph import Node, upstream
from ..plan.model import Cohort, Plan, Split
from ..plan.operations import Array
from .code import Kernels
from .compute import Job, compute
from .gate import Gate
from .table import concatenate, spread

Members = dict[str, Indices]


def resolve(plan: Plan, gate: Gate, kernels: Kernels) -> Members:
    """Each cohort's units in id order."""
    members: Members = {}
    everyone, unit = np.arange(len(gate.index.ids)), plan.graph.unit

    def values(node: Node, units: Indices, cohort: Cohort) -> Array:
        nodes, parts = upstream([node]), []
        for block in map(gate.index.block, gate.index.chunks(units)):
            leaves = {each: gate.serve(each, block) for each in nodes if each.op == "field"}
            job = Job([each for each in nodes if each not in leaves], leaves, [node], block, "cpu")
            parts += spread(compute(job, kernels)[0], unit, block)
        table = concatenate(parts)
        if not table.known.all():
            unknown = listed(gate.index.ids[units[~table.known]])
            fix = "fill in the data, or say what a missing value means with default(x, value)"
            raise CajuError(
                f"`{plan.source_of(node.span)}` is missing for {unit} {unknown}, so `{cohort.name}` is undefined", fix
            )
        return table.values

    for cohort in plan.cohorts.values():
        if cohort.name in members:
            continue
        units = union(members, cohort.parents) if cohort.parents else everyone
        if cohort.where and len(units):
            units = units[values(cohort.where, units, cohort).astype(bool)]
        if cohort.split:
            groups = values(cohort.split.by, units, cohort) if cohort.split.by and len(units) else None
            members |= _deal(cohort.split, units, groups, unit)
        elif cohort.first and cohort.first > len(units):
            message = f"too few {unit}s: `{cohort.name}` needs the first {cohort.first}, and there are {len(units)}"
            raise CajuError(message, "add data, or ask for fewer")
        else:
            members[cohort.name] = units[: cohort.first]
    _check(plan, members, gate)
    return members


def union(members: Mapping[str, Indices], names: tuple[str, ...]) -> Indices:
    return members[names[0]] if len(names) == 1 else np.unique(np.concatenate([members[name] for name in names]))


def _deal(split: Split, units: Indices, groups: Array | None, unit: str) -> Members:
    if split.numpy:
        order = np.random.default_rng(split.seed).permutation(len(units))
    else:
        random.Random(split.seed).shuffle(shuffled := list(range(len(units))))
        order = np.array(shuffled, np.int64)
    hands: list[tuple[str, Indices]] = [("", units[order])]
    if groups is not None:
        names, codes, sizes = np.unique(groups[order], return_inverse=True, return_counts=True)
        grouped = np.split(units[order][np.argsort(codes, kind="stable")], np.cumsum(sizes)[:-1])
        hands = [(f" in the group {name!r}", hand) for name, hand in zip(names.tolist(), grouped, strict=True)]
    dealt: dict[str, list[Indices]] = {part.name: [] for part in split.parts}
    for group, hand in hands:
        ends = np.cumsum(_sizes(split, len(hand)))
        if ends[-1] > len(hand):
            wanted = " + ".join(
                f"{part.name} {size}" for part, size in zip(split.parts, _sizes(split, len(hand)), strict=True) if size
            )
            message = f"too few {unit}s: the split needs {ends[-1]} ({wanted}), and there are {len(hand)}{group}"
            raise CajuError(message, "add data, or make the parts smaller (with --set, if their sizes are params)")
        for part, cards in zip(split.parts, np.split(hand, ends), strict=False):
            dealt[part.name].append(cards)
    return {name: np.sort(np.concatenate(parts)) for name, parts in dealt.items()}


def _sizes(split: Split, total: int) -> list[int]:
    shares = [part.size or 0 for part in split.parts if part.percent]
    whole = len(shares) == len(split.parts) and abs(sum(shares) - 100) < 1e-9
    sizes: list[int] = []
    for part in split.parts:
        left = max(total - sum(sizes), 0)
        if part.size is None or (whole and part is split.parts[-1]):
            sizes.append(left)
        else:  # rounding must not ask for more units than there are
            size = round(part.size * total / 100) if part.percent else int(part.size)
            sizes.append(min(size, left) if all(each.percent or not each.size for each in split.parts) else size)
    return sizes


def _check(plan: Plan, members: Members, gate: Gate) -> None:
    used = {name for node in plan.graph.nodes.values() if node.op != "given" for name in node.attrs.get("cohort", ())}
    used.update(name for stage in plan.stages for statement in stage.statements for name in statement.cohort)
    owner = np.full(len(gate.index.ids), -1)
    cohorts = list(plan.cohorts.values())
    for index, cohort in enumerate(cohorts):
        units = members[cohort.name]
        if cohort.name in used and not len(units):
            message = f"too few {plan.graph.unit}s: the cohort `{cohort.name}` has none"
            raise CajuError(message, "check its `where` against the data, or give it a larger share")
        if cohort.purpose:
            for other in (cohorts[each] for each in np.unique(owner[units]) if each >= 0):
                if other.purpose != cohort.purpose:
                    shared = listed(gate.index.ids[np.intersect1d(units, members[other.name])])
                    pair = f"`{other.name}` ({other.purpose}) and `{cohort.name}` ({cohort.purpose})"
                    message = f"cohort-misuse: {pair} share {shared}"
                    raise CajuError(message, "cohorts of different purposes must be disjoint")
            owner[units] = index
