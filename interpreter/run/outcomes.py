"""Turns checks, verdicts, summaries, contrasts and policies into plain data, with the reasons behind them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..check.relations import Relations
from ..check.uses import marks
from ..errors import RunError
from ..plan.actions import arm_name
from ..plan.contrasts import fields_of
from ..plan.graph import Node, upstream
from ..plan.model import NOT_RUN, UNDETERMINED, Target
from ..plan.values import Tree
from ..record.files import Json
from .conditions import MAX_REASONS, comparison, is_join, name_of, written
from .evaluate import Evaluator
from .table import Table

MAX_POINTS = 500


def outcomes(evaluator: Evaluator, targets: Sequence[Target]) -> list[Json]:
    """Evaluated together, so that they share their passes."""
    world = evaluator.world
    evaluator.evaluate([node for target in targets for node in target.nodes])
    relations, words = Relations(world.plan, world.members), _Words(evaluator)
    found = []
    for target in targets:
        value, detail = words.of(target)
        dropped: dict[str, int] = {}
        for axis, count in (item for node in target.nodes for item in evaluator.dropped.get(node, {}).items()):
            dropped[axis] = max(count, dropped.get(axis, 0))
        kind = "policy" if target.kind == "oracle" else target.kind
        entry = {"kind": kind, "name": target.name, "value": value, "detail": detail, "dropped": dropped}
        found.append(entry | {"marks": marks(world.plan, relations, target.nodes)})
    return found


class _Words:
    def __init__(self, evaluator: Evaluator) -> None:
        self.evaluator, self.plan = evaluator, evaluator.world.plan

    def of(self, target: Target) -> tuple[Any, Json]:
        if target.kind == "summary":
            assert isinstance(target.tree, dict)
            value = {name: self._tree(tree, f"{target.name}.{name}") for name, tree in target.tree.items()}
            return value, {"order": list(value), "arms": self._arm_names(target.nodes)}
        (node,) = target.nodes
        table = self.evaluator.value(node)
        if target.kind == "check":
            result = "not run" if table.skipped else "passed" if table.item() is True else "failed"
            return result, {"tests": self._tests(node, target.name)}
        if target.kind == "verdict":
            return self._plain(node), {"tables": self._tables(node)}
        if table.skipped:
            return None, {}
        if target.kind == "contrast":
            return self._contrast(node, table.item())
        weights = table.values.ravel()
        is_one_arm = table.valid is None and weights.max() == 1
        return self.plan.graph.arms[node["axis"]][int(weights.argmax())] if is_one_arm else None, {}

    def _contrast(self, node: Node, estimate: Json) -> tuple[Json, Json]:
        points = np.sort(estimate.get("points", []))
        shown = points[np.linspace(0, len(points) - 1, min(len(points), MAX_POINTS)).round().astype(int)]
        fields = {name: estimate[name] for name in fields_of(node)} | {
            "degenerate": estimate["low"] == estimate["high"]
        }
        return fields, {"cohort": list(node["cohort"]), "level": node["level"], "points": shown.tolist()}

    def _names(self, axis: str) -> Sequence[str]:
        if axis not in self.plan.graph.groupings:
            return self.plan.graph.arms[axis]
        groups = self.evaluator.value(self.plan.graph.groupings[axis]).item()
        return [arm_name(int(group) if isinstance(group, float) and group.is_integer() else group) for group in groups]

    def _arm_names(self, nodes: Sequence[Node]) -> list[str]:
        """Keys are stored sorted, so the order to show them in is kept beside them."""
        axes = {axis: None for node in nodes if not self.evaluator.value(node).skipped for axis in node.type.arms}
        return list(dict.fromkeys(name for axis in axes for name in self._names(axis)))

    def _tree(self, tree: Tree, name: str) -> Any:
        if isinstance(tree, Node):
            return self._plain(tree, name)
        if isinstance(tree, dict):
            return {key: self._tree(item, name) for key, item in tree.items()}
        items = [self._tree(item, name) for item in tree]
        arms = {item.type.arms if isinstance(item, Node) else () for item in tree}
        return _inside_out(items, len(arms.pop())) if len(arms) == 1 and NOT_RUN not in items else items

    def _plain(self, node: Node, name: str = "", along: Node | None = None) -> Any:
        """`along` is a value computed from this one, whose arms it is spread over."""
        table = self.evaluator.value(node)
        if table.skipped:
            return NOT_RUN
        # Groups first, then the arm axes as they were declared.
        arms = self.evaluator.value(along).arms if along and not self.evaluator.value(along).skipped else ()
        axes = sorted({*table.arms, *arms}, key=[*self.plan.graph.groupings, *self.plan.graph.arms].index)
        return self._along(table, axes, {}, UNDETERMINED if node.type.element == "label" else None, name)

    def _along(
        self, table: Table, axes: Sequence[str], index: Mapping[str, int], missing: str | None, name: str
    ) -> Any:
        if not axes:
            value = table.item(*(index[axis] for axis in table.arms))
            return missing if value is None else _json(value, name)
        return {
            arm: self._along(table, axes[1:], {**index, axes[0]: i}, missing, name)
            for i, arm in enumerate(self._names(axes[0]))
        }

    def _tables(self, root: Node) -> list[Json]:
        """Each verdict table that the answer went through, the outermost first."""
        evaluated = upstream(
            [root], lambda node: node.args if node.op in ("map", "verdict") and self._was_computed(node) else ()
        )
        tables = []
        for node in reversed([node for node in evaluated if node.op == "verdict" and self._was_computed(node)]):
            clauses = [
                {"label": clause.label.text, "otherwise": not clause.condition, "holds": self._plain(condition)}
                | {"tests": self._tests(condition) if clause.condition else []}
                for clause, condition in zip(self.plan.tables[node].clauses, node.args, strict=True)
            ]
            tables.append({"name": written(self.plan, node), "label": self._plain(node), "clauses": clauses})
        return tables[:MAX_REASONS]

    def _was_computed(self, node: Node) -> bool:
        return not self.evaluator.world.kept.is_frozen(node) and node not in self.evaluator.due.frozen

    def _tests(self, condition: Node, own_name: str = "") -> list[Json]:
        """A condition from the outside in: each join, then its parts one level deeper."""
        tests: list[Json] = []
        pending = [(condition, 0, "", False)]
        while pending and len(tests) < MAX_REASONS:
            node, depth, outer, is_filter = pending.pop()
            name = name_of(self.plan, node) or own_name
            test: Json = {"depth": depth, "holds": self._plain(node), "filter": is_filter}
            compared = comparison(node, self._was_computed)
            if compared:
                left, *right = (self._plain(side, along=node) for side in compared.sides)
                sides = {"left": left, "sign": compared.sign, "right": right if len(right) > 1 else right[0]}
                tests.append(test | {"text": compared.text(self.plan), **sides})
            elif not (is_join(node) and self._was_computed(node)):
                text = str(node["value"]).lower() if node.op == "const" else self.plan.source_of(node.span)
                tests.append(test | {"text": text})
            elif node["name"] == outer and outer in ("and", "or") and name == own_name:  # a chain is one join
                pending += [(arg, depth, outer, False) for arg in reversed(node.args)]
            else:
                axis = node.attrs.get("axis")
                axis = "group" if axis in self.plan.graph.groupings else axis
                tests.append(test | {"text": name * (name != own_name), "join": node["name"], "axis": axis})
                parts = [(arg, depth + 1, node["name"], bool(axis and i)) for i, arg in enumerate(node.args)]
                pending += reversed(parts)
        return tests


def _inside_out(items: list[Any], depth: int) -> Any:
    """A list of values along arms, as a list for each arm."""
    return {arm: _inside_out([item[arm] for item in items], depth - 1) for arm in items[0]} if depth else items


def _json(value: Any, name: str) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return _json(value.tolist(), name)
    if isinstance(value, float):
        return value + 0.0 if math.isfinite(value) else None
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, Mapping) or hasattr(value, "_asdict"):
        fields = value if isinstance(value, Mapping) else value._asdict()
        return {str(key): _json(item, name) for key, item in fields.items()}
    if isinstance(value, list | tuple):
        return [_json(item, name) for item in value]
    raise RunError(
        f"`{name}` is a {type(value).__name__}, which results cannot hold", "report numbers, text, lists or records"
    )
