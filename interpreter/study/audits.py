"""An amendment block as the record keeps it."""

from collections.abc import Sequence

from caju_dsl.grammar import nodes as syntax

from ..plan.amend import title_of
from ..plan.model import Plan
from ..record.files import FORMAT, Json
from .prefix import first_break


def audit_of(block: syntax.Amendment, text: str, *, before_lock: bool) -> Json:
    return {
        "format": FORMAT,
        "number": block.number,
        "kind": block.kind,
        "date": block.date,
        "reason": block.reason,
        "before_lock": before_lock,
        "text": text,
        "changes": [_in_words(change) for change in block.changes],
        "changed": {},
        "voided": [],
        "opened": [],
    }


def tell_of(audits: Sequence[Json], plan: Plan, locked_text: str) -> bool:
    """Whether these audits say of each of the plan's blocks what its text says."""
    blocks = (audit_of(each, "", before_lock=each.span.start < len(locked_text)) for each in plan.tree.amendments)
    stated, written = (
        [[each[key] for key in ("number", "kind", "date", "reason", "before_lock")] for each in side]
        for side in (audits, blocks)
    )
    return stated == written and first_break(locked_text, plan.text) is None


def _in_words(change: syntax.Declaration | syntax.Replace | syntax.Supersede) -> str:
    if isinstance(change, syntax.Supersede):
        return f"superseded {change.check.text} by {', '.join(name.text for name in change.successors)}"
    if isinstance(change, syntax.Replace):
        return f"replaced {title_of(change.declaration)}"
    return f"added {title_of(change)}"
