"""What `verify` found."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ..errors import CajuError
from ..record.files import Json


@dataclass
class Part:
    name: str
    counts: str  # what is counted, in words
    count: int = 0
    faults: list[str] = field(default_factory=list)
    omitted: list[str] = field(default_factory=list)  # what could not be checked, and why

    def fail(self, fault: str) -> None:
        self.faults += [fault] * (fault not in self.faults[-1:])

    def omit(self, reason: str) -> None:
        self.omitted += [reason] * (reason not in self.omitted)

    @contextmanager
    def catching(self) -> Iterator[None]:
        try:
            yield
        except CajuError as error:
            self.fail(error.message)

    @property
    def result(self) -> str:
        return "failed" if self.faults else "passed" if not self.omitted else "partly" if self.count else "not checked"


@dataclass
class Verification:
    parts: list[Part]
    lock: str | None = None
    status: str | None = None  # the record's own, from its ledger

    @property
    def faults(self) -> list[str]:
        return [fault for part in self.parts for fault in part.faults]

    @property
    def omitted(self) -> list[str]:
        return [reason for part in self.parts for reason in part.omitted]

    @property
    def ok(self) -> bool:
        return not self.faults

    @property
    def complete(self) -> bool:
        return self.ok and not self.omitted

    def to_json(self) -> Json:
        parts = [
            {"name": p.name, "result": p.result, "count": p.count, "faults": p.faults, "not_checked": p.omitted}
            for p in self.parts
        ]
        return {"ok": self.ok, "complete": self.complete, "lock": self.lock, "status": self.status, "parts": parts}
