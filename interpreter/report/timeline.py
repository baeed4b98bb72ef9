"""The ledger in words: one line for all the commits of a seal, and one for all the reads with one purpose."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from ..diagnostics import listed
from ..record.files import Json
from ..record.history import History
from .wording import counted, cut

MOST_LINES = 400
ALWAYS_SHOWN = ("lock", "open")


class Line(NamedTuple):
    entries: str  # of the ledger
    time: str
    kind: str
    text: str


def timeline(history: History) -> list[Line]:
    """In a very long one, the first and last lines, and every opening between them."""
    lines = [_line(history, events) for events in _grouped(history.events)]
    half, shown = MOST_LINES // 2, []
    for kept, run in groupby(
        enumerate(lines), lambda each: not half <= each[0] < len(lines) - half or each[1].kind in ALWAYS_SHOWN
    ):
        part = [line for _, line in run]
        shown += part if kept else [Line("", "", "gap", f"{counted(len(part), 'more line')}, in ledger.jsonl")]
    return shown


def _grouped(events: Sequence[Json]) -> Iterator[list[Json]]:
    """Nothing is joined across another kind of event, so the order of seals, openings and reads stays plain."""
    for kind, run in groupby((each for each in events if each["event"] != "publish"), lambda each: each["event"]):
        groups: dict[object, list[Json]] = {}
        for event in run:
            same = (event.get("purpose"), *event.get("cohort", ()), *sorted(event.get("predictions", ())))
            groups.setdefault(same if kind in ("seal", "read") else event["seq"], []).append(event)
        yield from groups.values()


def _line(history: History, events: Sequence[Json]) -> Line:
    first, last = events[0], events[-1]
    entries = f"{first['seq']}\N{EN DASH}{last['seq']}" if len(events) > 1 else str(first["seq"])
    return Line(entries, last["time"][:19].replace("T", " "), first["event"], cut(_words(history, events), 600))


def _words(history: History, events: Sequence[Json]) -> str:
    event = events[0]
    cohort = " + ".join(event.get("cohort", ()))

    def gathered(key: str) -> set[str]:
        return {name for each in events for name in each[key]}

    match event["event"]:
        case "lock":
            return f"the protocol, its code and {counted(len(history.lock['data']), 'data file')}"
        case "amend":
            audits = [history.amendments[each["number"] - 1] for each in event["audits"]]
            blocks = listed(f"{each['kind']} {each['number']}" for each in audits)
            return f"{blocks}, made before the lock" if audits[0]["before_lock"] else blocks
        case "locate":
            return f"a new place for {listed(sorted(event['location']))}"
        case "start":
            return f"stage {event['stage']}"
        case "stage":
            return f"{event['stage']} {event['status']}, {event['seconds']:,.1f} s"
        case "seal":
            work = f"{counted(len(gathered('units')), 'unit')}, {counted(len(gathered('read')), 'file')} read"
            return f"{listed(sorted(event['predictions']))} on {cohort}: {work}, on {event['device']}"
        case "freeze":
            return f"{event['name']}, hash {listed(part['file'][:12] for part in event['parts'])}"
        case "open":
            return f"the truth of {cohort}"
        case "read":
            files = counted(len(gathered("files")), "file")
            return f"{listed(sorted(gathered('fields')))} of {cohort} ({files}), for {event['purpose']}"
        case "outcome":
            return listed(map(_result, event["results"]))
        case "refusal":
            return f"{event['kernel']} tried to open {event['file']}"
    return f"dropped a torn last line of {counted(event['dropped_bytes'], 'byte')}"


def _result(result: Json) -> str:
    has_word = isinstance(result["value"], str)
    return f"{result['kind']} {result['name']}" + (f": {result['value']}" if has_word else "")
