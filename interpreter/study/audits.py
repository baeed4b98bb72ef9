"""An amendment block as the record keeps it."""

from caju_dsl.grammar import nodes as syntax

from ..plan.amend import title_of
from ..record.files import FORMAT, Json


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


def _in_words(change: syntax.Declaration | syntax.Replace | syntax.Supersede) -> str:
    if isinstance(change, syntax.Supersede):
        return f"superseded {change.check.text} by {', '.join(name.text for name in change.successors)}"
    if isinstance(change, syntax.Replace):
        return f"replaced {title_of(change.declaration)}"
    return f"added {title_of(change)}"
