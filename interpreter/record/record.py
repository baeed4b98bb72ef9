"""One run folder: reading it with every hash checked, and adding to it under the folder's lock."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Lock
from typing import Any

from .. import hashing
from ..errors import CajuError, RecordError
from . import files, ledger
from .files import Json
from .history import History
from .store import Store

LOCK, TEXT, RESULTS, INTEGRITY, REPORT = "lock.json", "protocol.locked", "results.json", "integrity.json", "report.html"
BUSY, NEW_LEDGER = ".busy", ".ledger.new"
# Git must not convert the line ends of files that are known by their hashes.
FOR_GIT = {".gitattributes": b"* -text\n", ".gitignore": f"{BUSY}\n".encode()}


def audit_path(folder: Path, number: int) -> Path:
    return folder / "audit" / f"amendment_{number}.json"


def is_locked(folder: Path) -> bool:
    """A lock writes its ledger first and names it last, which tells a lock cut short from a lost ledger."""
    begun = any((folder / name).exists() for name in (LOCK, RESULTS, INTEGRITY))
    return (begun and not (folder / NEW_LEDGER).exists()) or (folder / ledger.NAME).exists()


def require_locked(folder: Path) -> None:
    if not is_locked(folder):
        raise CajuError(f"there is no record in {folder}", "start one with `caju-dsl lock` or `caju-dsl run`")


@contextmanager
def held(folder: Path) -> Iterator[None]:
    """The operating system frees this lock when its holder dies, so a crash never leaves it stale."""
    from filelock import FileLock, Timeout  # slow to import, and `status` does without it

    files.make_folder(folder)
    lock = FileLock(folder / BUSY, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise CajuError(
            f"another run is using {folder}", "wait for it to end; `caju-dsl status` shows how far it is"
        ) from None
    try:
        yield
    finally:
        lock.release()


def create(
    folder: Path, lock: Json, text: str, audits: Sequence[Json], sources: Mapping[str, bytes], **noted: Any
) -> None:
    events = [ledger.chained(None, "lock", {"digest": hashing.of_bytes(data := files.pretty(lock)), **noted})]
    if audits:
        events.append(ledger.chained(events[-1], "amend", {"audits": _entries(audits)}))
    files.write(folder / NEW_LEDGER, ledger.lines(events))
    _keep(folder, audits, sources)
    settings = {name: content for name, content in FOR_GIT.items() if not (folder / name).exists()}
    for name, content in (settings | {TEXT: text.encode(), LOCK: data}).items():
        files.write(folder / name, content)
    files.rename(folder / NEW_LEDGER, folder / ledger.NAME)


def _keep(folder: Path, audits: Sequence[Json], sources: Mapping[str, bytes]) -> None:
    for source in sources.values():
        Store(folder).put(source)
    for audit in audits:
        files.write(audit_path(folder, audit["number"]), files.pretty(audit))


def _entries(audits: Sequence[Json]) -> list[Json]:
    return [{"number": audit["number"], "digest": hashing.of_bytes(files.pretty(audit))} for audit in audits]


def _checked(path: Path, digest: str, holder: str) -> bytes:
    data = files.read(path)
    if hashing.of_bytes(data) != digest:
        raise RecordError(f"{path} was changed: it no longer has the hash that {holder} holds", files.RESTORE)
    return data


class Record:
    def __init__(self, folder: Path) -> None:
        self.folder, self.store, self._appending = folder, Store(folder), Lock()
        require_locked(folder)
        events, self.torn = ledger.read(folder / ledger.NAME)
        self._end = len(ledger.lines(events))
        self.digest: str = events[0]["digest"]
        self.lock = files.parse(_checked(folder / LOCK, self.digest, ledger.NAME), "lock", folder / LOCK)
        self.locked_text = _checked(folder / TEXT, self.lock["text"], LOCK).decode(errors="replace")
        self.audits: dict[int, Json] = {}
        for entry in (entry for event in events if event["event"] == "amend" for entry in event["audits"]):
            path = audit_path(folder, entry["number"])
            self.audits[entry["number"]] = files.parse(_checked(path, entry["digest"], ledger.NAME), "amendment", path)
        self.history = self.blank_history()
        for event in events:
            try:
                self.history.add(event)
            except KeyError as unknown:
                message = f"{folder / ledger.NAME}, line {event['seq']}, names {unknown}, which the lock does not hold"
                raise RecordError(message, files.RESTORE) from None

    def blank_history(self) -> History:
        return History(self.lock, self.locked_text, self.audits)

    def sources(self, history: History | None = None) -> dict[str, bytes]:
        """The user's Python as it was locked."""
        return {path: self.store.get(digest) for path, digest in (history or self.history).binding["sources"].items()}

    def log(self, event: str, **fields: Any) -> Json:
        with self._appending:
            entry = ledger.chained(self.history.events[-1], event, fields)
            line = ledger.lines([entry])
            ledger.append(self.folder / ledger.NAME, line, self._end)
            self._end += len(line)
            self.history.add(entry)
        return entry

    def amend(self, audits: Sequence[Json], sources: Mapping[str, bytes]) -> None:
        """One event for all the blocks, so that a crash records all or none."""
        _keep(self.folder, audits, sources)
        self.audits.update({audit["number"]: audit for audit in audits})
        self.log("amend", audits=_entries(audits))

    def recover(self) -> None:
        """Note a torn last line and clear away what a crash left unlogged. The folder must be held."""
        published = 0
        with suppress(RecordError):  # a derived file: if it is lost, it is written again
            published = files.parse(files.read(self.folder / INTEGRITY), "integrity", INTEGRITY)["ledger"]["events"]
        if published > len(self.history.events) + 1:  # the one line that may be torn only names the derived files
            message = f"{self.folder / ledger.NAME} has lost lines: {INTEGRITY} counts {published}"
            raise RecordError(message, files.RESTORE)
        if self.torn:
            self.log("recover", dropped_bytes=len(self.torn), digest=hashing.of_bytes(self.torn))
            self.torn = b""
        for path in self.unlogged():
            path.unlink()

    def unlogged(self) -> list[Path]:
        """Files of the record's own kinds that no event accounts for."""
        stored = (self.store.folder / name for name in self.store.names() - self.history.stored)
        audits = {*self.folder.glob("audit/amendment_*.json")} - {audit_path(self.folder, n) for n in self.audits}
        own = (path for path in stored if len(path.name) == len(self.digest))
        return sorted({*own, *audits, *self.folder.rglob(f".*{files.PARTIAL}")})
