"""Where a study's protocol, record and overridden paths lie."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ..plan.model import Overrides, Plan
from ..protocol import DEFAULT_NAME, find_protocol
from ..record.files import Json
from ..record.history import History
from ..record.record import is_locked

SUFFIX = ".run"


@dataclass(frozen=True)
class Study:
    file: Path  # may be absent, when only the record was handed over
    folder: Path

    @classmethod
    def find(cls, file: Path | None, run_dir: Path | None = None) -> "Study":
        """`file` is a protocol, a folder that holds one, or a record."""
        place = file or Path()
        if place.is_dir() and not any(place.glob("*.proto")):
            records = [run_dir] if run_dir else [place.resolve()] if is_locked(place) else [*place.glob(f"*{SUFFIX}")]
            if len(records) == 1:
                named = records[0].suffix == SUFFIX
                return cls(records[0].with_suffix(".proto") if named else place / DEFAULT_NAME, records[0])
        found = find_protocol(file)
        return cls(found, run_dir or found.with_name(found.stem + SUFFIX))

    def location(self, plan: Plan, texts: Mapping[str, str]) -> Json:
        """A path typed here is later sought from the protocol, which may move with its data, and then from here."""
        here = {"relative": os.path.relpath(Path.cwd(), self.file.resolve().parent), "absolute": str(Path.cwd())}
        return {name: {"text": text, **here} for name, text in texts.items() if name in plan.path_params}

    def overrides(self, history: History, location: Json | None = None) -> Overrides:
        places = history.location if location is None else location
        start = self.file.resolve().parent
        return Overrides(
            history.lock["overrides"] | {name: place["text"] for name, place in places.items()},
            {name: [(start / each["relative"]).resolve(), Path(each["absolute"])] for name, each in places.items()},
            sum(audit["before_lock"] for audit in history.amendments),
        )
