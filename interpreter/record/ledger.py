"""The hash-chained list of events."""

import os
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from .. import hashing
from ..errors import RecordError
from . import files
from .files import Json

NAME = "ledger.jsonl"
NO_PREVIOUS = "0" * 64


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def chained(previous: Json | None, event: str, fields: dict[str, Any]) -> Json:
    place = {"seq": previous["seq"] + 1 if previous else 1, "prev": previous["hash"] if previous else NO_PREVIOUS}
    entry = {"event": event, "time": now(), **place, **fields}
    return entry | {"hash": hashing.of_json(entry)}


def lines(events: Sequence[Json]) -> bytes:
    return b"".join(hashing.canonical(event) + b"\n" for event in events)


def read(path: Path) -> tuple[list[Json], bytes]:
    """The events, and the torn tail that a crash left after the last whole line."""
    *whole, torn = files.read(path).split(b"\n")
    events: list[Json] = []
    for number, line in enumerate(whole, 1):
        where = f"{path}, line {number},"
        event = files.parse(line, "ledger", where)
        try:
            intact = hashing.canonical(event) == line
        except ValueError:  # not a number
            intact = False
        if not intact or event["hash"] != hashing.of_json({key: event[key] for key in event if key != "hash"}):
            raise RecordError(f"{where} was changed: it no longer has its hash", files.RESTORE)
        if (event["seq"], event["prev"]) != (number, events[-1]["hash"] if events else NO_PREVIOUS):
            raise RecordError(f"{where} does not follow the line before it: the chain is broken", files.RESTORE)
        events.append(event)
    if not events or events[0]["event"] != "lock":
        raise RecordError(f"{path} does not start with the lock", files.RESTORE)
    return events, torn


def append(path: Path, line: bytes, end: int) -> None:
    """Write at `end`, over any torn tail. That is cut off only afterwards, so no crash drops it without a note."""
    with path.open("r+b") as file:
        file.seek(end)
        file.write(line)
        file.truncate()
        os.fsync(file.fileno())
