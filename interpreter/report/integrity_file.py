"""integrity.json: the status, and the evidence for it from the ledger."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from ..record.files import FORMAT, Json
from ..record.history import History
from ..run.progress import Progress

ATTESTATION = (
    "Self-attested: this record guards against mistakes and shows later edits, "
    "but proves when the plan was fixed only if its lock digest was published at the time."
)


def integrity(progress: Progress) -> Json:
    history = progress.history
    return {
        "format": FORMAT,
        "status": progress.status(),
        "attestation": ATTESTATION,
        "lock": history.events[0]["digest"],
        "ledger": {"events": len(history.events), "head": history.events[-1]["hash"]},
        "generated_data": history.binding["generated"],
        "overrides": history.lock["overrides"],
        "stages": [{"name": stage.name, "status": progress.stage(stage)} for stage in progress.plan.stages],
        "checks": _checks(progress),
        "amendments": _only(history.amendments, "number", "kind", "date", "reason", "before_lock", "voided"),
        "seals": _seals(history),
        "freezes": [
            {"name": event["name"], "seq": event["seq"], "files": [part["file"] for part in event["parts"]]}
            for event in history.of("freeze")
        ],
        "opens": _only(history.of("open"), "cohort", "seq", "time"),
        "truth_reads": [
            entry | {"files": len(entry["files"])}
            for entry in _only(history.of("read"), "purpose", "cohort", "fields", "files", "seq")
        ],
        "kernel_seconds": _kernel_seconds(history),
        "refusals": _only(history.of("refusal"), "kernel", "file", "seq"),
        "recoveries": _only(history.of("recover"), "dropped_bytes", "seq"),
        "prior_exposure": _prior_exposure(history),
    }


def _only(entries: Sequence[Json], *keys: str) -> list[Json]:
    return [{key: entry[key] for key in keys} for entry in entries]


def _checks(progress: Progress) -> Json:
    outcomes, failures = progress.outcomes(), Counter(each["name"] for each in progress.history.failures)
    return {
        name: {
            "result": outcomes[name]["value"] if name in outcomes else "failed" if failures[name] else "not run",
            "failures": failures[name],
            "superseded_by": list(progress.plan.successors.get(name, ())),
        }
        for name in (target.name for target in progress.plan.of_kind("check"))
    }


def _seals(history: History) -> list[Json]:
    """One entry for all the commits of a statement."""
    groups: dict[object, list[Json]] = defaultdict(list)
    for event in history.of("seal"):
        keys = sorted(entry["key"] for entry in event["predictions"].values())
        groups[event["stage"], *event["cohort"], *keys].append(event)
    return [
        {
            **_only(events[:1], "stage", "cohort", "device")[0],
            "predictions": sorted(events[0]["predictions"]),
            "units": sum(len(event["units"]) for event in events),
            "files_read": len({name for event in events for name in event["read"]}),
            "first": events[0]["seq"],
            "last": events[-1]["seq"],
        }
        for events in groups.values()
    ]


def _kernel_seconds(history: History) -> Json:
    totals: Json = {}
    for kernel, arms in (item for event in history.of("seal") for item in event["kernels"].items()):
        for arm, spent in arms.items():
            total = totals.setdefault(kernel, {}).setdefault(arm, {"seconds": 0, "cells": 0})
            total.update(seconds=round(total["seconds"] + spent["seconds"], 6), cells=total["cells"] + spent["cells"])
    return totals


def _prior_exposure(history: History) -> list[Json]:
    """As seen at the lock, and at each opening for what other runs opened since."""
    found: dict[object, Json] = {}
    for entry in (entry for event in history.events for entry in event.get("prior_exposure", ())):
        found.setdefault((entry["run"], *entry["cohort"]), entry)
    return list(found.values())
