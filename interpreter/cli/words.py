"""What each command says when it is not asked for JSON."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..diagnostics import Findings, listed
from ..report.layout import grid, plain

if TYPE_CHECKING:
    from ..study.diff import Difference
    from ..study.verification import Verification

Words = Iterator[Any]
MOST_LINES = 20


def findings(found: Findings) -> Words:
    severities = [each.severity for each in found.diagnostics]
    counts = [f"{n} {kind}{'s' * (n > 1)}" for kind in ("error", "warning") if (n := severities.count(kind))]
    if counts:
        yield f"{found}\n"
    yield f"{found.file}: {', '.join(['ok'] * found.ok + counts)}"


def status(found: Mapping[str, Any]) -> Words:
    rows = [
        (
            each["name"],
            each["purpose"] or "",
            f"{each['units']:,} units" if each["units"] else "",
            "open" * each["open"],
        )
        for each in found["cohorts"]
    ]
    yield from grid("Cohorts", ("",) * 4, rows)
    for stage in found["stages"]:
        when = "" if stage["when"] is None else f", when {stage['when']}" if stage["when"] else ", ruled out by params"
        title = f"Stage {stage['name']}{when}: {stage['status']}"
        yield from grid(title, ("", "units", "may read", "kernels"), map(_step, stage["steps"]))
    yield plain(f"Status: {found['status']}", "bold")
    notes = {
        "Protocol": found["protocol"],
        "Lock": found["lock"],
        "Overrides": ", ".join(f"{name}={text}" for name, text in found["overrides"].items()),
        "Amendments": found["amendments"],
    }
    yield from (plain(f"{label}: {note}") for label, note in notes.items() if note)
    yield from (plain(f"Before the next run: {note}", "yellow") for note in found["pending"])


def _step(step: Mapping[str, Any]) -> Sequence[str]:
    truth = f"truth of {' + '.join(step['truth_of'])}: {', '.join(step['truth'])}" if step["truth"] else ""
    units = f"{step['units_done']:,}/{step['units']:,}" if step["units"] else ""
    return (
        step["statement"],
        units,
        "; ".join(filter(None, [", ".join(step["reads"]), truth])),
        ", ".join(step["kernels"]),
    )


def amendments(audits: Sequence[Mapping[str, Any]]) -> Words:
    for audit in audits:
        yield plain(f"Recorded {audit['kind']} {audit['number']}: {audit['reason']}", "bold")
        yield from (plain(f"  {change}") for change in audit["changes"])
        if audit["voided"]:
            yield plain(f"  voided, and to be done again: {listed(audit['voided'], MOST_LINES)}")
    yield (
        "Go on with `caju-dsl run`." if audits else "Nothing to record: no block was appended, and nothing has changed."
    )


def difference(found: Difference) -> Words:
    yield plain(f"Prefix broken at {found.broken}", "red") if found.broken else plain("Prefix intact.", "green")
    if found.findings:
        yield f"\nThe new text has mistakes, so its meaning cannot be compared:\n\n{found.findings}"
        return
    yield from (plain(f"  {change}") for change in found.changes)
    yield f"Changed in meaning: {listed(found.affected, MOST_LINES) or 'nothing'}"
    yield f"Verdicts reached: {listed(found.verdicts, MOST_LINES) or 'none'}"


def verification(found: Verification) -> Words:
    colours = {"passed": "green", "failed": "red"}
    rows = [
        (
            part.name,
            plain(part.result, colours.get(part.result, "yellow")),
            f"{part.counts}: {part.count:,}" * bool(part.count),
        )
        for part in found.parts
    ]
    yield from grid("Checks", ("",) * 3, rows)
    for label, lines in (("Fault", found.faults), ("Not checked", found.omitted)):
        yield from (str(plain(f"{label}: {line}")) for line in lines[:MOST_LINES])
        if len(lines) > MOST_LINES:
            yield f"... and {len(lines) - MOST_LINES:,} more"
    if found.ok:
        yield plain(
            f"Verified{'' if found.complete else ', except as said above'}. Status: {found.status}", "bold green"
        )
        yield f"Lock: {found.lock}\nThe record is self-attested, unless this digest was published before the run."
    else:
        yield plain("Not verified.", "bold red")
