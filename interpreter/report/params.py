"""Each param's value, and where it came from."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from caju_dsl.grammar import nodes as syntax

from ..plan.model import Plan
from ..record.history import History


class Param(NamedTuple):
    name: str
    value: str
    default: str  # as written
    override: str | None  # as typed after --set
    replaced: bool  # by an amendment after the lock, which ends an override


def params(plan: Plan, history: History | None, overrides: Mapping[str, str]) -> Iterator[Param]:
    later = sum(not each["before_lock"] for each in history.amendments) if history else 0
    locked_end = plan.tree.amendments[-later].span.start if later else len(plan.text)
    for each in plan.declarations:
        if each.kind == "param" and isinstance(each, syntax.Definition):
            name, default = each.name.text, plan.source_of(each.body.span)
            value = _literal(plan.params[name]) if name in plan.params else default
            yield Param(name, value, default, overrides.get(name), each.span.start > locked_end)


def _literal(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key} = {_literal(item)}' for key, item in value.items())}}}"
    return "none" if value is None else json.dumps(value, ensure_ascii=False)
