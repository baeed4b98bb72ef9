"""Names each piece of work by a hash of all that it depends on: the plan, code, files, data and cohort members."""

from collections.abc import Iterable
from typing import Any

from .. import hashing
from ..plan.graph import Node
from ..plan.model import Plan, Stage, Target
from ..record.files import Json


class Keys:
    def __init__(self, plan: Plan, binding: Json) -> None:
        assert plan.data
        self._plan, self._binding = plan, binding
        self._members = {name: hashing.of_json(cohort["members"]) for name, cohort in binding["cohorts"].items()}
        self._data = hashing.of_json([binding["data"], plan.data.options, list(plan.graph.layout.parents)])
        self._nodes: dict[Node, str] = {}
        for node in plan.graph.nodes.values():
            self._nodes[node] = hashing.of_json([node.digest, self._outside(node), self._of(node.args)])
        # From the first stage that may be skipped, the conditions and the steps decide whether a result is NOT_RUN.
        self._conditions: dict[Stage, str] = {}
        conditions = ""
        for stage in plan.stages:
            steps = [str(each) for each in stage.statements if each.verb in ("seal", "freeze", "open")]
            if stage.when or (conditions and steps):
                conditions = hashing.of_json([conditions, stage.when and self._nodes[stage.when], steps])
            self._conditions[stage] = conditions

    def _outside(self, node: Node) -> Any:
        if node.op in ("field", "predict"):
            return self._data
        if node.op == "call":
            return self._binding["code"].get(node["kernel"].partition(".")[0])
        return [self._binding["files"].get(node.attrs.get("file")), self._cohort(node.attrs.get("cohort", ()))]

    def _cohort(self, names: Iterable[str]) -> list[str | None]:
        return [self._members.get(name) for name in names]

    def _of(self, nodes: Iterable[Node]) -> list[str]:
        return [self._nodes[node] for node in nodes]

    def node(self, node: Node) -> str:
        return self._nodes[node]

    def target(self, target: Target, stage: Stage | None = None) -> str:
        """With a stage: the key of a check, verdict or summary evaluated there."""
        return hashing.of_json([target.digest, self._of(target.nodes), self._conditions[stage] if stage else ""])

    def stage(self, stage: Stage) -> str:
        statements = [
            [each.verb, self._cohort(each.cohort), [*map(self.target, self._plan.with_successors(each.targets))]]
            for each in stage.statements
        ]
        return hashing.of_json([stage.name, self._conditions[stage], self._data, statements])
